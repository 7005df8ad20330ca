//! Operations that sort indices into segments, so that sums need no atomics and their bits repeat.

use kernweave_provider::{Attributes, DType, Error, ErrorKind, Layout, Result};

use super::Definition;
use super::indexing::{one_for_each, positions, valid_indices, within};
use super::operands::{Along, converted, one_of, size_of, view, wrong_type};
use super::sort::sorted_along;
use super::take::counting;
use crate::{Element, Graph, Index1, Index3, Numeric, Out, Tensor, View, device, kernel};

/// The terms that make one term of the next level of a sum.
const BLOCK: usize = 32;

/// The terms that a thread loads before it adds any.
const AHEAD: usize = 4;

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

/// For a list of `positions` below `size`: those sorted, their order, and where in it those of each place start.
fn segments(positions: Tensor<'_>, size: usize) -> Result<[Tensor<'_>; 3]> {
    let graph = positions.graph();
    // A sort takes a pass for each byte.
    let holds = |dtype: &DType| size < 1 << (8 * dtype.size());
    let key = [DType::U8, DType::U16, DType::U32].into_iter().find(holds).unwrap_or(DType::U64);
    let [sorted, order] =
        sorted_along(positions.cast(key), &Along { shape: vec![positions.len()], axis: 0 })?;
    let places = counting(graph, size.saturating_add(1)).cast(key);
    Ok([sorted, order, ranks(sorted, places, graph.full(DType::Bool, [], false))])
}

/// The sums of the blocks that lie within one segment. No other is ever used, so its terms are not read.
#[kernel]
fn add_blocks<T: Numeric, const RUN: usize>(
    terms: &View<[T; RUN], 3>,
    sorted: &View<i64>,
    order: &View<i64>,
    sums: &mut Out<[T; RUN], 3>,
    [outer, block, inner]: Index3,
) {
    let (first, mut sum) = (block * BLOCK, [T::ZERO; RUN]);
    if sorted[first] == sorted[first + BLOCK - 1] {
        for nth in 0..BLOCK {
            sum = plus(sum, terms[[outer, order[first + nth] as usize, inner]]);
        }
    }
    sums[[outer, block, inner]] = sum;
}

/// Adds up each segment from the bottom of the tree: at each level, what fills no block of the next.
#[kernel]
fn add_segments<T: Numeric, const RUN: usize>(
    terms: &View<[T; RUN], 3>,
    order: &View<i64>,
    starts: &View<i64>,
    tree: &View<[T; RUN], 3>,
    sums: &mut View<[T; RUN], 3>,
    [outer, place, inner]: Index3,
) {
    let (mut start, mut end) = (starts[place] as usize, starts[place + 1] as usize);
    let (mut sum, mut level, mut len) = ([T::ZERO; RUN], 0_usize, order.len());
    while start < end {
        let (first_block, end_block) = (start.div_ceil(BLOCK), end / BLOCK);
        let skipped = end_block.saturating_sub(first_block) * BLOCK;
        let (gap, last) = (first_block * BLOCK, end - skipped);
        for first in (start..last).step_by(AHEAD) {
            // With no branch between them, these loads overlap.
            let mut at = [0_usize; AHEAD];
            for step in 0..AHEAD {
                let nth = (first + step).min(last - 1);
                at[step] = if nth < gap { nth } else { nth + skipped };
            }
            let mut loaded = [[T::ZERO; RUN]; AHEAD];
            if len == order.len() {
                for step in 0..AHEAD {
                    loaded[step] = terms[[outer, order[at[step]] as usize, inner]];
                }
            } else {
                for step in 0..AHEAD {
                    loaded[step] = tree[[outer, level + at[step], inner]];
                }
            }
            for step in 0..AHEAD {
                sum = if first + step < last { plus(sum, loaded[step]) } else { sum };
            }
        }
        level += if len == order.len() { 0 } else { len };
        (start, end, len) = (first_block, end_block, len / BLOCK);
    }
    sums[[outer, place, inner]] = plus(sums[[outer, place, inner]], sum);
}

#[device]
fn plus<T: Numeric, const RUN: usize>(mut sum: [T; RUN], term: [T; RUN]) -> [T; RUN] {
    for lane in 0..RUN {
        sum[lane] += term[lane];
    }
    sum
}

/// Adds `terms` to `sums`, by the [`segments`] of their middle axis. A thread takes a `RUN` of the last.
fn add_by_tree<'g, T: Numeric + Element, const RUN: usize>(
    sums: Tensor<'g>,
    terms: Tensor<'g>,
    [sorted, order, starts]: [Tensor<'g>; 3],
) {
    let ([outer, inner], graph) = ([sums.shape()[0], sums.shape()[2] / RUN], sums.graph());
    // A run of one is a number, which has no axis.
    let in_runs = |it: Tensor<'g>| {
        it.reshape(&[outer, it.shape()[1], inner, RUN][..3 + usize::from(RUN > 1)])
    };
    let lens = std::iter::successors(Some(order.len() / BLOCK), |len| Some(len / BLOCK));
    let lens = Vec::from_iter(lens.take_while(|&len| len > 0));
    let mut rest = graph.empty(T::DTYPE, [outer, lens.iter().sum::<usize>().max(1), inner * RUN]);
    let (tree, mut below) = (rest, None::<Tensor<'g>>);
    for len in lens {
        let level = rest.slice(1, ..len);
        match below.replace(level) {
            None => add_blocks::launch::<T, RUN>(
                [outer, len, inner],
                in_runs(terms),
                converted(sorted, DType::I64),
                order,
                in_runs(level),
            ),
            Some(below) => level.assign(
                below.slice(1, ..len * BLOCK).reshape([outer, len, BLOCK, inner * RUN]).sum([2]),
            ),
        }
        rest = rest.slice(1, len..);
    }
    add_segments::launch::<T, RUN>(
        [outer, starts.len() - 1, inner],
        in_runs(terms),
        order,
        starts,
        in_runs(tree),
        in_runs(sums),
    );
}

/// `target` plus `values`, at `positions` on the middle of their three axes. However long a segment is,
/// a thread adds few terms at each level of a tree of blocks.
fn added<'g>(target: Tensor<'g>, positions: Tensor<'g>, values: Tensor<'g>) -> Result<Tensor<'g>> {
    let (dtype, given) = (view(target)?.dtype, view(values)?);
    let wide = match dtype.computed_in() {
        float @ (DType::F32 | DType::F64) => float,
        // The low bits of a wrapping sum depend on neither its width nor its sign.
        _ if dtype.is_integer() => DType::I64,
        _ => return Err(wrong_type("integers and floats", dtype)),
    };
    let (sums, segments) = (target.cast(wide), segments(positions, target.shape()[1])?);
    let terms = if dtype == wide && given.layout.is_dense() { values } else { values.cast(wide) };
    let add = match (wide, given.layout.shape()[2].is_multiple_of(4)) {
        (DType::F32, true) => add_by_tree::<f32, 4>,
        (DType::F32, false) => add_by_tree::<f32, 1>,
        (DType::F64, _) => add_by_tree::<f64, 1>,
        _ => add_by_tree::<i64, 1>,
    };
    if !values.is_empty() {
        add(sums, terms, segments);
    }
    Ok(converted(sums, dtype))
}

fn scatter_add<'g>(
    graph: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let (target, indices) = (operands[0], operands[1]);
    let along = Along::of(target, attributes)?;
    let (found, dtype) = (positions(indices, &along)?, target.dtype());
    let is_ready = |shape: &[usize]| {
        view(operands[2]).is_ok_and(|it| it.dtype == dtype && it.layout.shape() == shape)
    };
    let values = |shape: Vec<usize>| {
        if is_ready(&shape) { operands[2] } else { graph.full(dtype, shape, operands[2]) }
    };
    let sums = if indices.shape().len() <= 1 {
        let (before, after) = (&along.shape[..along.axis], &along.shape[along.axis + 1..]);
        let folded = |size| [before.iter().product(), size, after.iter().product()];
        let values = values(along.replaced(&indices.shape()));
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
        let (places, values) =
            (places.expect("it has an axis").broadcast(&shape).flatten(), values(shape.clone()));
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
        let [_, _, starts] = segments(bins, length)?;
        return Ok(vec![starts.slice(0, 1..) - starts.slice(0, ..length)]);
    };
    let dtype = view(weights)?.dtype;
    if !dtype.is_float() {
        return Err(wrong_type("weights that are floats", dtype));
    }
    let weights = weights.broadcast(operands[0].shape()).reshape([1, bins.len(), 1]);
    Ok(vec![added(graph.full(dtype, [1, length, 1], 0), bins, weights)?.flatten()])
}
