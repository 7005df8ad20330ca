//! Factorisations. Where a factor's signs are free, they are fixed here, so that every provider agrees.

use kernweave_provider::linalg::Routine;
use kernweave_provider::{Attributes, DType, Result};

use super::batch::{Batch, run, sizes};
use super::checks::{Failure, least_normal, scaled, unless};
use crate::ops::indexing::within;
use crate::ops::operands::{converted, one_of};
use crate::ops::take::counting;
use crate::{Graph, Index2, Out, Tensor, View, kernel};

pub(super) fn cholesky<'g>(
    _: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let ((batch, a), upper) = (Batch::of_square(operands[0])?, attributes.flag("upper")?);
    let mirrored = |x: Tensor<'g>| if upper { x.t() } else { x };
    let [factor, info] = run(Routine::Potrf, &[lower_half(mirrored(a))?])?;
    let factor = factor.tril(0);
    // Not every library counts a NaN as a failure.
    let failed = info.ne(0).insert_axis(1).insert_axis(2) | !factor.abs().is_finite();
    batch.unfolded(&[mirrored(unless(failed, Failure::Indefinite, factor)?)])
}

fn is_diagonal(a: Tensor<'_>) -> Result<Tensor<'_>> {
    let [_, rows, columns] = sizes(a)?;
    Ok(counting(a.graph(), rows).insert_axis(1).eq(counting(a.graph(), columns)))
}

/// What is read of a Hermitian matrix: its lower triangle, with a real diagonal.
fn lower_half(a: Tensor<'_>) -> Result<Tensor<'_>> {
    Ok(if a.dtype().is_complex() { is_diagonal(a)?.select(a.real(), a.tril(0)) } else { a.tril(0) })
}

/// Follows a row back through the swaps, so that no thread waits for another.
#[kernel]
fn undo_swaps(pivots: &View<i32, 2>, sources: &mut Out<i32, 2>, [matrix, row]: Index2) {
    let mut at = row as i32;
    for step in (0..pivots.shape()[1]).rev() {
        let pivot = pivots[[matrix, step]] - 1;
        if at == step as i32 {
            at = pivot;
        } else if at == pivot {
            at = step as i32;
        }
    }
    sources[[matrix, row]] = at;
}

/// L and U in one matrix, and for each row of their product, the row of `a` that it is.
pub(super) fn pivoted(a: Tensor<'_>) -> Result<[Tensor<'_>; 2]> {
    let ([batch, rows, _], [factors, pivots]) = (sizes(a)?, run(Routine::Getrf, &[a])?);
    let sources = a.graph().empty(DType::I32, [batch, rows]);
    undo_swaps::launch([batch, rows], pivots, sources);
    Ok([factors, within(sources, rows)?])
}

pub(super) fn lu<'g>(
    graph: &'g Graph,
    operands: &[Tensor<'g>],
    _: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let (batch, a) = Batch::of(operands[0])?;
    let ([_, rows, columns], [factors, sources]) = (sizes(a)?, pivoted(a)?);
    let (steps, row) = (rows.min(columns), counting(graph, rows).insert_axis(1));
    let is_zero = factors.diagonal(0, [1, 2]).eq(0);
    let lower = factors.slice(2, ..steps);
    let lower = is_diagonal(lower)?.select(1, lower.tril(-1));
    batch.unfolded(&[
        row.eq(sources.insert_axis(1)).cast(a.dtype()),
        unless(is_zero.insert_axis(1), Failure::Singular, lower)?,
        unless(is_zero, Failure::Singular, factors.slice(1, ..steps).triu(0))?,
    ])
}

/// A row of numbers of size one for each matrix.
fn signs(x: Tensor<'_>) -> Tensor<'_> {
    // The size of a subnormal complex number is too rough to divide by.
    x.abs().lt(least_normal(x.dtype())).select(1, x / x.abs()).insert_axis(1)
}

/// Sums of the columns of `vectors`, whose signs decide theirs. The weights are random, so that no
/// symmetry of a matrix leaves a sum at zero, for rounding to decide.
fn weighted_sums(vectors: Tensor<'_>) -> Result<Tensor<'_>> {
    let weights = vectors.graph().uniform([sizes(vectors)?[1], 1], 0);
    Ok((vectors * converted(weights, vectors.dtype().real())).sum([1]))
}

pub(super) fn qr<'g>(
    _: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let (batch, a) = Batch::of(operands[0])?;
    let full = one_of(attributes, "mode", &["reduced", "complete"])? == "complete";
    let [q, r] = reduced_qr(a)?;
    let [_, rows, steps] = sizes(q)?;
    match full && steps < rows {
        true => batch.unfolded(&[completed(q)?, r.pad([[0, 0], [0, rows - steps], [0, 0]], 0)]),
        false => batch.unfolded(&[q, r]),
    }
}

fn reduced_qr(a: Tensor<'_>) -> Result<[Tensor<'_>; 2]> {
    let [a, scales] = scaled(a, &[1])?;
    let [r, q] = run(Routine::Geqr, &[a])?;
    let (r, signs) = (r.slice(1, ..sizes(q)?[2]), signs(r.diagonal(0, [1, 2])));
    let turned = is_diagonal(r)?.select(r.abs(), r * signs.t().conj());
    Ok([q * signs, (turned * scales).triu(0)])
}

/// Orthonormal columns, and as many more as make them square. Those come from fixed random ones, so they
/// are the same on every provider, and cost nothing unless they are used.
fn completed(basis: Tensor<'_>) -> Result<Tensor<'_>> {
    let [batch, rows, columns] = sizes(basis)?;
    if rows == columns {
        return Ok(basis);
    }
    let more = converted(basis.graph().uniform([rows, rows - columns], 0) - 0.5, basis.dtype());
    let [square, _] =
        reduced_qr(basis.concat(&[more.broadcast([batch, rows, rows - columns])], 2))?;
    Ok(basis.concat(&[square.slice(2, columns..)], 2))
}

pub(super) fn eigh<'g>(
    _: &'g Graph,
    operands: &[Tensor<'g>],
    _: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let (batch, a) = Batch::of_square(operands[0])?;
    let [a, scale] = scaled(lower_half(a)?, &[1, 2])?;
    let [values, vectors, info] = run(Routine::Heev, &[a])?;
    let vectors = vectors * signs(weighted_sums(vectors)?).conj();
    batch.unfolded(&converged(info, [values * scale.index(2, 0), vectors])?)
}

pub(super) fn svd<'g>(
    _: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let (batch, a) = Batch::of(operands[0])?;
    let [a, scale] = scaled(a, &[1, 2])?;
    let [mut u, values, mut vh] = singular(a)?;
    if attributes.flag("full_matrices")? {
        (u, vh) = (completed(u)?, completed(vh.t())?.t());
    }
    batch.unfolded(&[u, values * scale.index(2, 0), vh])
}

/// The reduced U, the singular values and Vᴴ of matrices that have been [`scaled`].
pub(super) fn singular(a: Tensor<'_>) -> Result<[Tensor<'_>; 3]> {
    let [_, rows, columns] = sizes(a)?;
    if rows < columns {
        return singular(a.t()).map(|[u, values, vh]| [vh.t(), values, u.t()]);
    }
    let [u, values, v, info] = run(Routine::Gesvd, &[a])?;
    let signs = signs(weighted_sums(v)?);
    converged(info, [u * signs.conj(), values, (v.conj() * signs).t()])
}

fn converged<'g, const N: usize>(
    info: Tensor<'g>,
    mut results: [Tensor<'g>; N],
) -> Result<[Tensor<'g>; N]> {
    for result in &mut results {
        *result = unless(info.ne(0), Failure::Unconverged, *result)?;
    }
    Ok(results)
}
