//! QR by Householder's reflections, and eigenvalues and singular values by Jacobi's rotations. The
//! matrices have been scaled, so that their greatest elements are near one.

use kernweave_jit::build::{IntoValue, Value};
use kernweave_jit::ir::{Function, Type};

use super::matrix::{Element, Matrix};

/// Rotations converge quadratically, and usually take fewer than ten.
const MOST_SWEEPS: usize = 60;

/// A type's epsilon, and the least sum of squares that underflow has not spoilt.
fn limits(ty: Type) -> [f64; 2] {
    let [epsilon, least] = match ty {
        Type::F32 => [f32::EPSILON, f32::MIN_POSITIVE].map(f64::from),
        _ => [f64::EPSILON, f64::MIN_POSITIVE],
    };
    [epsilon, least / (epsilon * epsilon)]
}

/// `a`, with R above the reflections' vectors, and the reduced Q.
pub(super) fn qr(a: Matrix<'_>) -> [Matrix<'_>; 2] {
    let (loops, builder, steps) = (a.loops, a.loops.builder, a.rows.min(a.columns));
    let taus = a.list(a.dtype.real(), steps);
    loops.each(0, steps, |k| {
        let (head, tail) =
            (a.get(k, k), a.sum_down(k + 1, |row| a.get(row, k).norm_sqr().into()).re);
        taus.set(k, 0, 0.like(tail));
        builder.when(tail.gt(limits(a.ty())[1]), || {
            let (norm, sign) = ((head.norm_sqr() + tail).apply(Function::Sqrt), head.sign());
            let first = head.abs() + norm;
            let scale = sign.conj() / first;
            taus.set(k, 0, first / norm);
            a.set(k, k, sign * -norm);
            loops.each(k + 1, a.rows, |row| a.set(row, k, a.get(row, k) * scale));
            loops.each(k + 1, a.columns, |column| reflect([a, taus], k, a, column));
        });
    });
    let q = a.identity(a.dtype, [a.rows, steps]);
    loops.each(0, steps, |step| {
        let k = loops.index(steps - 1) - step;
        loops.each(k, steps, |column| reflect([a, taus], k, q, column));
    });
    [a, q]
}

/// Applies `I - tau v vᴴ` to a `column` of `x`. `v` is a one and then column `k` of `a` below the diagonal.
fn reflect<'b>([a, taus]: [Matrix<'b>; 2], k: Value<'b>, x: Matrix<'b>, column: Value<'b>) {
    let along =
        x.get(k, column) + x.sum_down(k + 1, |row| a.get(row, k).conj() * x.get(row, column));
    let along = along * taus.get(k, 0);
    x.set(k, column, x.get(k, column) - along);
    x.loops
        .each(k + 1, x.rows, |row| x.set(row, column, x.get(row, column) - a.get(row, k) * along));
}

/// The rotation of columns `p` and `q` that makes a Hermitian matrix of two rows diagonal.
#[derive(Clone, Copy)]
struct Rotation<'b> {
    p: Value<'b>,
    q: Value<'b>,
    cosine: Value<'b>,
    sine: Element<'b>,
    /// What it moves from the first element of the diagonal to the second.
    shift: Value<'b>,
}

impl<'b> Rotation<'b> {
    fn apply(self, x: Matrix<'b>) {
        let Self { p, q, cosine, sine, .. } = self;
        x.loops.each(0, x.rows, |row| {
            let (first, second) = (x.get(row, p), x.get(row, q));
            x.set(row, p, first * cosine - second * sine.conj());
            x.set(row, q, first * sine + second * cosine);
        });
    }
}

/// Rotates each pair of columns of `a` until none needs it, and tells whether that failed. `block` gives a
/// pair's diagonal, and the element above that.
fn sweep<'b>(
    a: Matrix<'b>,
    block: impl FnOnce(Value<'b>, Value<'b>) -> ([Value<'b>; 2], Element<'b>),
    rotate: impl FnOnce(Rotation<'b>),
) -> Value<'b> {
    let (builder, [epsilon, least]) = (a.loops.builder, limits(a.ty()));
    let tolerance = epsilon * (a.rows as f64).sqrt();
    let has_rotated = builder.variable(builder.constant(true.into()));
    let one_pair = |p, q| {
        let ([first, second], above) = block(p, q);
        let (size, root) = (above.abs(), |it: Value<'b>| it.abs().apply(Function::Sqrt));
        builder.when(size.gt(root(first) * root(second) * tolerance) & size.gt(least), || {
            has_rotated.set(builder.constant(true.into()));
            let half_gap = (second - first) * 0.5;
            let radius = half_gap.call(Function::Hypot, &[size]);
            let tangent = size / (half_gap + radius.call(Function::Copysign, &[half_gap]));
            let cosine = (tangent * tangent + 1.0).apply(Function::Sqrt).recip();
            let sine = above / size * (tangent * cosine);
            rotate(Rotation { p, q, cosine, sine, shift: tangent * size });
        });
    };
    builder.repeat(a.loops.index(MOST_SWEEPS), |_| {
        builder.when(has_rotated.get(), || {
            has_rotated.set(builder.constant(false.into()));
            a.loops.each_pair(a.columns, one_pair);
        });
    });
    has_rotated.get()
}

/// Sorts the `values`, and the columns of some `vectors` with them.
fn sort<'b>(values: Matrix<'b>, vectors: &[Matrix<'b>], ascends: bool) {
    values.loops.each_pair(values.rows, |p, q| {
        let [first, second] = [p, q].map(|at| values.get(at, 0).re);
        values.loops.builder.when(
            if ascends { second.lt(first) } else { first.lt(second) },
            || {
                values.swap_rows(p, q);
                vectors.iter().for_each(|it| it.transposed().swap_rows(p, q));
            },
        );
    });
}

pub(super) fn eigh(a: Matrix<'_>) -> Vec<Matrix<'_>> {
    let (loops, n) = (a.loops, a.rows);
    let (values, vectors) = (a.list(a.dtype.real(), n), a.identity(a.dtype, [n, n]));
    loops.each(0, n, |k| values.set(k, 0, a.get(k, k).re));
    loops.each_pair(n, |p, q| a.set(p, q, a.get(q, p).conj()));
    let block = |p, q| ([p, q].map(|at| values.get(at, 0).re), a.get(p, q));
    // The diagonal is kept in `values`, where it gathers less rounding.
    let failed = sweep(a, block, |rotation| {
        let Rotation { p, q, shift, .. } = rotation;
        [a, vectors].into_iter().for_each(|it| rotation.apply(it));
        a.set(p, q, 0.like(shift));
        a.set(q, p, 0.like(shift));
        loops
            .each(0, n, |k| [p, q].into_iter().for_each(|row| a.set(row, k, a.get(k, row).conj())));
        values.set(p, 0, values.get(p, 0).re - shift);
        values.set(q, 0, values.get(q, 0).re + shift);
    });
    sort(values, &[vectors], true);
    vec![values, vectors, a.info(failed)]
}

/// Rotations make the columns orthogonal. Their QR then gives a U that is orthonormal at any rank.
pub(super) fn svd(a: Matrix<'_>) -> Vec<Matrix<'_>> {
    let (loops, n) = (a.loops, a.columns);
    let (values, v) = (a.list(a.dtype.real(), n), a.identity(a.dtype, [n, n]));
    let squares = |column| a.sum_down(0, |row| a.get(row, column).norm_sqr().into()).re;
    let [epsilon, least] = limits(a.ty());
    let block = |p, q| {
        let [first, second] = [p, q].map(squares);
        // A column of rounding errors would shrink without end, and never become orthogonal.
        let matters = first.at_most(second).gt(least.max(epsilon.powi(4))).cast(a.ty());
        ([first, second], a.sum_down(0, |row| a.get(row, p).conj() * a.get(row, q)) * matters)
    };
    let failed = sweep(a, block, |rotation| [a, v].into_iter().for_each(|it| rotation.apply(it)));
    loops.each(0, n, |k| values.set(k, 0, squares(k).apply(Function::Sqrt)));
    sort(values, &[a, v], false);
    let [r, u] = qr(a);
    loops.each(0, n, |k| {
        let sign = r.get(k, k).sign();
        loops.each(0, u.rows, |row| u.set(row, k, u.get(row, k) * sign));
    });
    vec![u, values, v, a.info(failed)]
}
