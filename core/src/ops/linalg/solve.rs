//! Systems of equations.

use kernweave_provider::linalg::Routine;
use kernweave_provider::{Attributes, Error, ErrorKind, Result};

use super::batch::{Batch, is_dense, run, sizes};
use super::checks::{Failure, scaled, unless};
use super::factor::{pivoted, singular};
use crate::ops::operands::{Along, converted, view};
use crate::ops::take::take;
use crate::ops::typing::mismatch;
use crate::{Graph, Tensor};

/// Gives `solver` the matrices and their right sides, each with three axes and all of one type. The axes
/// that only the right sides have become more columns, so that each matrix is factored once.
fn solved<'g>(
    (of_a, a): (Batch, Tensor<'g>),
    given: Tensor<'g>,
    solver: impl FnOnce(Tensor<'g>, Tensor<'g>) -> Result<Tensor<'g>>,
) -> Result<Vec<Tensor<'g>>> {
    let is_vector = view(given)?.layout.rank() == 1;
    if given.dtype().real() != a.dtype().real() {
        return Err(mismatch(a.dtype(), given.dtype()));
    }
    let dtype = if given.dtype().is_complex() { given.dtype() } else { a.dtype() };
    let b = converted(if is_vector { given.insert_axis(1) } else { given }, dtype);
    let ([count, rows, unknowns], (of_b, folded)) = (sizes(a)?, Batch::of(b)?);
    let ([_, given_rows, columns], rank) = (sizes(folded)?, of_a.0.len().max(of_b.0.len()));
    let [ours, theirs] =
        [&of_a, &of_b].map(|it| [vec![1; rank - it.0.len()], it.0.clone()].concat());
    if given_rows != rows || ours.iter().zip(&theirs).any(|(&a, &b)| a != b && a != 1 && b != 1) {
        let shape = [&of_a.0[..], &[rows, unknowns]].concat();
        return Err(Error::new(
            ErrorKind::Shape,
            format!("{given:?} is no right side for {shape:?}"),
        )
        .with_help(format!(
            "give a vector of {rows}, or matrices of {rows} rows whose leading axes broadcast; \
                 a batch of vectors needs a last axis of size 1"
        )));
    }
    let leading = Vec::from_iter(ours.iter().zip(theirs).map(|(&a, b)| if a == 1 { b } else { a }));
    let (shared, own): (Vec<_>, Vec<_>) = (0..rank).partition(|&axis| ours[axis] == 1);
    let sides = shared.iter().map(|&axis| leading[axis]).fold(columns, usize::saturating_mul);
    let order = [&own[..], &[rank], &shared, &[rank + 1]].concat();
    let b = b.broadcast([&leading[..], &[rows, columns]].concat()).permute(&order);

    let x = solver(converted(a, dtype), b.reshape([count, rows, sides]))?;
    let shape = [&leading[..], &[unknowns, columns]].concat();
    let back = (0..rank + 2).filter_map(|axis| order.iter().position(|&it| it == axis));
    let x = x.reshape(Vec::from_iter(order.iter().map(|&axis| shape[axis])));
    let x = x.permute(Vec::from_iter(back));
    Ok(vec![if is_vector { x.index(rank + 1, 0) } else { x }])
}

fn substituted<'g>(
    a: Tensor<'g>,
    b: Tensor<'g>,
    upper: bool,
    unit_diagonal: bool,
) -> Result<Tensor<'g>> {
    let by_rows = is_dense(a)?;
    let routine = Routine::Trsm { upper, unit_diagonal, by_rows };
    let [x] = run(routine, &[if by_rows { a.t() } else { a }, b])?;
    if unit_diagonal { Ok(x) } else { unless(a.diagonal(0, [1, 2]).eq(0), Failure::Singular, x) }
}

pub(super) fn triangular<'g>(
    _: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let (upper, unit_diagonal) = (attributes.flag("upper")?, attributes.flag("unitriangular")?);
    solved(Batch::of_square(operands[0])?, operands[1], |a, b| {
        substituted(a, b, upper, unit_diagonal)
    })
}

pub(super) fn general<'g>(
    _: &'g Graph,
    operands: &[Tensor<'g>],
    _: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    solved(Batch::of_square(operands[0])?, operands[1], |a, b| {
        let ([factors, sources], along) = (pivoted(a)?, Along { shape: sizes(b)?.into(), axis: 1 });
        let b = take(b, &along, along.spread(sources), &[along.size()])?;
        substituted(factors, substituted(factors, b, false, true)?, true, false)
    })
}

/// The shortest of the best solutions, from the singular values that are not lost in rounding.
pub(super) fn least_squares<'g>(
    _: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    solved(Batch::of(operands[0])?, operands[1], |a, b| {
        let [_, rows, columns] = sizes(a)?;
        let epsilon = a.dtype().real().epsilon();
        // NumPy's `max(rows, columns)` would drop real directions of a tall f32 matrix.
        let noise = epsilon * (rows.min(columns) as f64 + (rows.max(columns) as f64).sqrt());
        let rcond = attributes.get("rcond").map_or(Ok(noise), |_| attributes.float("rcond"))?;
        if !(0.0..=1.0).contains(&rcond) {
            return Err(Error::new(ErrorKind::Argument, format!("`rcond` is {rcond}")).with_help(
                "give the share of the greatest singular value, from 0 to 1, that is noise",
            ));
        }
        let [a, scale] = scaled(a, &[1, 2])?;
        let [u, values, vh] = singular(a)?;
        let values = values.insert_axis(2);
        let is_kept = values.gt(values.slice(1, ..rows.min(columns).min(1)) * rcond);
        Ok(vh.conj().t().matmul(is_kept.select(u.conj().t().matmul(b) / values, 0)) / scale)
    })
}
