//! Cholesky's factor, LU and substitution. Each works in place, a column at a time.

use kernweave_core::provider::DType;
use kernweave_jit::ir::{Function, Type};

use super::matrix::Matrix;

pub(super) fn cholesky(a: Matrix<'_>) -> Vec<Matrix<'_>> {
    let (loops, n) = (a.loops, a.rows);
    let failed = loops.builder.variable(loops.builder.constant(false.into()));
    loops.each(0, n, |k| {
        let pivot = a.get(k, k).re;
        failed.set(failed.get() | !pivot.gt(0.0));
        let root = pivot.apply(Function::Sqrt);
        a.set(k, k, root);
        loops.each(k + 1, n, |row| a.set(row, k, a.get(row, k) / root));
        loops.each(k + 1, n, |column| {
            let factor = a.get(column, k).conj();
            loops.each(column, n, |row| {
                a.set(row, column, a.get(row, column) - a.get(row, k) * factor)
            });
        });
    });
    vec![a, a.info(failed.get())]
}

pub(super) fn lu(a: Matrix<'_>) -> Vec<Matrix<'_>> {
    let (loops, builder, steps) = (a.loops, a.loops.builder, a.rows.min(a.columns));
    let pivots = a.list(DType::I32, steps);
    loops.each(0, steps, |k| {
        let [best, greatest] = [k, a.get(k, k).abs_of_parts()].map(|it| builder.variable(it));
        loops.each(k + 1, a.rows, |row| {
            let size = a.get(row, k).abs_of_parts();
            let is_greater = size.gt(greatest.get());
            best.set(is_greater.select(row, best.get()));
            greatest.set(is_greater.select(size, greatest.get()));
        });
        pivots.set(k, 0, (best.get() + 1).cast(Type::I32));
        if loops.unrolls {
            // An index that is known only at run time would move the matrix to local memory.
            loops.each(k + 1, a.rows, |row| {
                builder.when(row.eq(best.get()), || a.swap_rows(k, row))
            });
        } else {
            a.swap_rows(k, best.get());
        }
        let pivot = a.get(k, k);
        loops.each(k + 1, a.rows, |row| {
            let factor = a.get(row, k) / pivot;
            a.set(row, k, factor);
            loops.each(k + 1, a.columns, |column| {
                a.set(row, column, a.get(row, column) - a.get(k, column) * factor);
            });
        });
    });
    vec![a, pivots]
}

/// Turns one right side `x` into the solution.
pub(super) fn substitute<'b>(
    a: Matrix<'b>,
    x: Matrix<'b>,
    upper: bool,
    unit_diagonal: bool,
) -> Matrix<'b> {
    let (loops, n) = (a.loops, a.rows);
    let in_order = |step| if upper { loops.index(n - 1) - step } else { step };
    loops.each(0, n, |step| {
        let k = in_order(step);
        let known = if unit_diagonal { x.get(k, 0) } else { x.get(k, 0) / a.get(k, k) };
        x.set(k, 0, known);
        loops.each(step + 1, n, |later| {
            let row = in_order(later);
            x.set(row, 0, x.get(row, 0) - a.get(row, k) * known);
        });
    });
    x
}
