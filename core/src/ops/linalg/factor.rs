//! Factorisations. Where a factor's signs are free, they are fixed here, so that every provider agrees.

use kernweave_provider::linalg::Routine;
use kernweave_provider::{Attributes, DType, Result};

use super::batch::{Batch, run, sizes};
use super::checks::{Failure, scaled, unless};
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

/// The lower triangle, with a real diagonal: what is read of a Hermitian matrix.
fn lower_half(a: Tensor<'_>) -> Result<Tensor<'_>> {
    if !a.dtype().is_complex() {
        return Ok(a.tril(0));
    }
    let [_, rows, columns] = sizes(a)?;
    let is_diagonal = counting(a.graph(), rows).insert_axis(1).eq(counting(a.graph(), columns));
    Ok(is_diagonal.select(a.real(), a.tril(0)))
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
    let lower = row.eq(counting(graph, steps)).select(1, factors.slice(2, ..steps).tril(-1));
    batch.unfolded(&[
        row.eq(sources.insert_axis(1)).cast(a.dtype()),
        unless(is_zero.insert_axis(1), Failure::Singular, lower)?,
        unless(is_zero, Failure::Singular, factors.slice(1, ..steps).triu(0))?,
    ])
}

/// A row of `len` numbers of size one for each matrix: the signs of `x`, and then ones.
fn signs(x: Tensor<'_>, len: usize) -> Tensor<'_> {
    let size = x.abs();
    // The size of a subnormal complex number is too rough to divide by.
    let signs = size.lt(f32::MIN_POSITIVE).select(1, x / size);
    let more = len.saturating_sub(x.shape().pop().unwrap_or(0));
    (if more > 0 { signs.pad([[0, 0], [0, more]], 1) } else { signs }).insert_axis(1)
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
    let [a, scales] = scaled(a, &[1])?;
    let [r, q] = run(Routine::Geqr { full }, &[a])?;
    let basis = sizes(q)?[2];
    let signs = signs(r.diagonal(0, [1, 2]), basis);
    let r = r.slice(1, ..basis) * signs.t().conj() * scales;
    batch.unfolded(&[q * signs, lower_half(r.t())?.t()])
}

pub(super) fn eigh<'g>(
    _: &'g Graph,
    operands: &[Tensor<'g>],
    _: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let (batch, a) = Batch::of_square(operands[0])?;
    let [a, scale] = scaled(lower_half(a)?, &[1, 2])?;
    let [values, vectors, info] = run(Routine::Heev, &[a])?;
    let vectors = vectors * signs(weighted_sums(vectors)?, 0).conj();
    batch.unfolded(&converged(info, [values * scale.index(2, 0), vectors])?)
}

pub(super) fn svd<'g>(
    _: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let (batch, a) = Batch::of(operands[0])?;
    batch.unfolded(&singular(a, attributes.flag("full_matrices")?)?)
}

/// U, the singular values and Vᴴ.
pub(super) fn singular(a: Tensor<'_>, full: bool) -> Result<[Tensor<'_>; 3]> {
    let [_, rows, columns] = sizes(a)?;
    if rows < columns {
        return singular(a.t(), full).map(|[u, values, vh]| [vh.t(), values, u.t()]);
    }
    let [a, scale] = scaled(a, &[1, 2])?;
    let [u, values, v, info] = run(Routine::Gesvd { full }, &[a])?;
    let signs = signs(weighted_sums(v)?, sizes(u)?[2]);
    let vh = (v.conj() * signs.slice(2, ..columns)).t();
    converged(info, [u * signs.conj(), values * scale.index(2, 0), vh])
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
