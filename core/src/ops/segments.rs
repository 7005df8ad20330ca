//! Operations that sort indices into segments, so that sums need no atomics and their bits repeat.

use kernweave_provider::{Attributes, DType, Error, ErrorKind, Layout, Result};

use super::Definition;
use super::indexing::{one_for_each, positions, valid_indices, within};
use super::operands::{Along, converted, one_of, size_of, view, wrong_type};
use super::sort::sorted_along;
use super::take::{counting, take};
use crate::{Element, Graph, Index1, Index3, Numeric, Out, Tensor, View, kernel};

/// The terms that make one term of the next level of a sum.
const BLOCK: usize = 32;

pub(super) fn definitions() -> Vec<Definition> {
    let scatter_add =
        Definition::written("scatter_add", 3..=3, scatter_add).attribute("axis", Some(0.into()));
    vec![
        Definition { trial_values: valid_indices, ..scatter_add },
        Definition::written("bincount", 1..=2, bincount).attribute("length", None),
        Definition::written("searchsorted", 2..=2, searchsorted)
            .attribute("side", Some("left".into())),
    ]
}

#[kernel]
fn count_before<T: Numeric>(
    sorted: &View<T>,
    values: &View<T>,
    counts_equals: &View<bool>,
    counts: &mut Out<i64>,
    at: Index1,
) {
    let (value, counts_equal) = (values[at], counts_equals[at]);
    let mut low = 0_usize;
    let mut high = sorted.shape()[0];
    while low < high {
        let probe = (low + high) / 2;
        if sorted[probe] < value || (counts_equal && sorted[probe] == value) {
            low = probe + 1;
        } else {
            high = probe;
        }
    }
    counts[at] = low as i64;
}

/// For each of a list of `values`: the elements of `sorted` that are less, or equal where a flag says so.
fn ranks<'g>(sorted: Tensor<'g>, values: Tensor<'g>, counts_equals: Tensor<'g>) -> Tensor<'g> {
    fn launch<'g, T: Numeric + Element>([sorted, values, flags]: [Tensor<'g>; 3]) -> Tensor<'g> {
        let (len, counts) = (values.len(), values.graph().empty(DType::I64, [values.len()]));
        count_before::launch::<T>(
            len,
            converted(sorted, T::DTYPE),
            converted(values, T::DTYPE),
            flags.broadcast([len]),
            counts,
        );
        counts
    }
    let operands = [sorted, values, counts_equals];
    match sorted.dtype() {
        _ if sorted.is_empty() => values.graph().full(DType::I64, [values.len()], 0),
        DType::F64 => launch::<f64>(operands),
        DType::U64 => launch::<u64>(operands),
        DType::I64 | DType::U32 => launch::<i64>(operands),
        dtype if dtype.is_float() => launch::<f32>(operands),
        _ => launch::<i32>(operands),
    }
}

fn searchsorted<'g>(
    graph: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let (sorted, is_right) =
        (operands[0], one_of(attributes, "side", &["left", "right"])? == "right");
    let (dtype, shape) = (view(sorted)?.dtype, operands[1].shape());
    if sorted.shape().len() != 1 {
        return Err(Error::new(ErrorKind::Shape, format!("{sorted:?} is no list"))
            .with_help("search a tensor with one axis"));
    } else if dtype.is_complex() {
        return Err(wrong_type("real types", dtype));
    }
    let values = graph.full(dtype, &shape, operands[1]).flatten();
    if !dtype.is_float() {
        return Ok(vec![
            ranks(sorted, values, graph.full(DType::Bool, [], is_right)).reshape(shape),
        ]);
    }
    // NaNs come last: after all that is up to infinity, and before the end.
    let (values, is_nan) = (converted(values, dtype.computed_in()), values.is_nan());
    let found = ranks(sorted, is_nan.select(f64::INFINITY, values), is_nan | is_right);
    Ok(vec![if is_right { is_nan.select(sorted.len(), found) } else { found }.reshape(shape)])
}

/// For a list of `positions` below `size`: an order that sorts them, and where in it those of each place start.
fn segments(positions: Tensor<'_>, size: usize) -> Result<[Tensor<'_>; 2]> {
    let graph = positions.graph();
    // A sort takes a pass for each byte.
    let holds = |dtype: &DType| size < 1 << (8 * dtype.size());
    let key = [DType::U8, DType::U16, DType::U32].into_iter().find(holds).unwrap_or(DType::U64);
    let [sorted, order] =
        sorted_along(positions.cast(key), &Along { shape: vec![positions.len()], axis: 0 })?;
    let places = counting(graph, size.saturating_add(1)).cast(key);
    Ok([order, ranks(sorted, places, graph.full(DType::Bool, [], false))])
}

/// Adds the terms of a segment that fill no whole block. Each stands for `unit` of the first level's.
#[kernel]
fn add_edges<T: Numeric>(
    terms: &View<T, 3>,
    starts: &View<i64>,
    unit: i64,
    sums: &mut Out<T, 3>,
    [outer, place, inner]: Index3,
) {
    let (start, end) =
        (((starts[place] + unit - 1) / unit) as usize, (starts[place + 1] / unit) as usize);
    let blocks_start = ((start + BLOCK - 1) & !(BLOCK - 1)).min(end);
    let blocks_end = (end & !(BLOCK - 1)).max(blocks_start).max(start);
    let mut sum = T::ZERO;
    for at in start..blocks_start {
        sum += terms[[outer, at, inner]];
    }
    for at in blocks_end..end {
        sum += terms[[outer, at, inner]];
    }
    sums[[outer, place, inner]] = sum;
}

/// `target` plus `values`, at `positions` on the middle of their three axes. However long a segment is,
/// a thread adds few terms at each level of a tree of blocks.
fn added<'g>(target: Tensor<'g>, positions: Tensor<'g>, values: Tensor<'g>) -> Result<Tensor<'g>> {
    let (graph, dtype, along) = (
        target.graph(),
        target.dtype(),
        Along { shape: view(values)?.layout.shape().to_vec(), axis: 1 },
    );
    let wide = match dtype.computed_in() {
        float @ (DType::F32 | DType::F64) => float,
        // The low bits of a wrapping sum depend on neither its width nor its sign.
        _ if dtype.is_integer() => DType::I64,
        _ => return Err(wrong_type("integers and floats", dtype)),
    };
    let extent = [along.shape[0], view(target)?.layout.shape()[1], along.shape[2]];
    let [order, starts] = segments(positions, extent[1])?;
    let mut terms = converted(take(values, &along, along.spread(order), &[along.size()])?, wide);
    let (mut total, mut count, mut unit) = (converted(target, wide), along.size(), 1_i64);
    while count > 0 {
        let sums = graph.empty(wide, extent);
        match wide {
            DType::F32 => add_edges::launch::<f32>(extent, terms, starts, unit, sums),
            DType::F64 => add_edges::launch::<f64>(extent, terms, starts, unit, sums),
            _ => add_edges::launch::<i64>(extent, terms, starts, unit, sums),
        }
        (total, count, unit) = (total + sums, count / BLOCK, unit * BLOCK as i64);
        terms = terms.slice(1, ..count * BLOCK).reshape(along.replaced(&[count, BLOCK])).sum([2]);
    }
    Ok(total.cast(dtype))
}

fn scatter_add<'g>(
    graph: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let (target, indices) = (operands[0], operands[1]);
    let along = Along::of(target, attributes)?;
    let (found, dtype) = (positions(indices, &along)?, target.dtype());
    let sums = if indices.shape().len() <= 1 {
        let (before, after) = (&along.shape[..along.axis], &along.shape[along.axis + 1..]);
        let folded = |size| [before.iter().product(), size, after.iter().product()];
        let values = graph.full(dtype, along.replaced(&indices.shape()), operands[2]);
        added(
            target.reshape(folded(along.size())),
            found.flatten(),
            values.reshape(folded(indices.len())),
        )
    } else {
        let shape = one_for_each(indices, &along)?;
        let place = |(axis, (size, stride)): (usize, (usize, usize))| {
            let spread = || Along { shape: shape.clone(), axis }.spread(counting(graph, size));
            (if axis == along.axis { found } else { spread() }) * stride
        };
        let places = Layout::dense(&along.shape).axes().enumerate().map(place).reduce(|a, b| a + b);
        let (places, values) = (
            places.expect("it has an axis").broadcast(&shape).flatten(),
            graph.full(dtype, &shape, operands[2]),
        );
        added(target.reshape([1, target.len(), 1]), places, values.reshape([1, places.len(), 1]))
    };
    Ok(vec![sums?.reshape(&along.shape)])
}

fn bincount<'g>(
    graph: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let length = size_of(attributes, "length")?;
    let bins = within(operands[0], length)?.flatten();
    let Some(&weights) = operands.get(1) else {
        let [_, starts] = segments(bins, length)?;
        return Ok(vec![starts.slice(0, 1..) - starts.slice(0, ..length)]);
    };
    let dtype = view(weights)?.dtype;
    if !dtype.is_float() {
        return Err(wrong_type("weights that are floats", dtype));
    }
    let weights = weights.broadcast(operands[0].shape()).reshape([1, bins.len(), 1]);
    Ok(vec![added(graph.full(dtype, [1, length, 1], 0), bins, weights)?.flatten()])
}
