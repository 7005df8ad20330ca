//! Kernels for element-wise regions.
//!
//! The elements are cut into rows along which every operand has a single stride, and the rows into
//! pieces. A piece needs one division for each operand's axis, and none for each element.

mod tiles;

use std::sync::Arc;

use kernweave_core::backend::Capabilities;
use kernweave_jit::build::{IntoValue, Value};
use kernweave_jit::ir::Kernel;
use tiles::Tiles;

use crate::addressing::{Run, common_multiple, gcd, position};
use crate::emit::{Emitter, launch};
use crate::operand::{Operand, WIDEST_ACCESS};
use crate::region::{Node, Region};

const THREADS: usize = 256;

/// The kernel for a GPU.
pub(crate) fn by_threads(region: &Region, capabilities: Capabilities) -> Arc<Kernel> {
    Tiles::new(region, capabilities)
        .map_or_else(|| by_lanes(region, capabilities), |tiles| tiles.kernel())
}

/// Each thread takes a piece that fills a 16-byte access of its narrowest operand, or several smaller ones.
fn by_lanes(region: &Region, capabilities: Capabilities) -> Arc<Kernel> {
    let row = row_len(region);
    let widest = |operand: &Operand| {
        let most = WIDEST_ACCESS / operand.dtype.size();
        operand.access_width(inner_stride(operand), most, row_multiple(operand, row))
    };
    // Bounded by the largest type too, so that one `bool` does not cost 16 doubles of registers.
    let largest = largest_type(region);
    // Wide pieces would spread the accesses of any operand that cannot take them, so small ones have no say.
    let most = region.operands.iter().map(Operand::streamed_bytes).max().unwrap_or(0);
    let large = region.operands.iter().filter(|operand| operand.streamed_bytes() >= most / 16);
    let lanes = large.map(widest).max().unwrap_or(1).min(2 * WIDEST_ACCESS / largest);
    let pieces = Pieces { rows: region.len() / row, row, len: lanes.min(1 << row.ilog2()) };
    let spare = pieces.count() / (8 * THREADS * capabilities.units);
    let in_group = THREADS * (WIDEST_ACCESS / (pieces.len * largest)).min(spare).clamp(1, 8);

    launch(region, pieces.count().div_ceil(in_group), THREADS, |emitter| {
        let builder = emitter.builder;
        let first_piece = builder.group_index().cast(emitter.index) * in_group;
        let is_real = |piece| (first_piece + piece).lt(pieces.count());
        by_turns(emitter, in_group, is_real, |piece| {
            let (first, len) = pieces.locate(first_piece + piece);
            let wide = |_, operand: &Operand| self::piece(operand, row, first, pieces.len);
            let whole = || emitter.evaluate(pieces.len, &[], wide);
            builder.branch(len.eq(pieces.len), whole, || one_by_one(emitter, first, len));
        });
    })
}

/// Has a group's threads `work` on those of `count` pieces that are real.
fn by_turns<'b>(
    emitter: &Emitter<'b>,
    count: usize,
    is_real: impl Fn(Value<'b>) -> Value<'b>,
    work: impl Fn(Value<'b>),
) {
    let (builder, turns) = (emitter.builder, count / THREADS);
    let thread = builder.thread_index().cast(emitter.index);
    let pieces = Vec::from_iter((0..turns).map(|turn| thread + turn * THREADS));
    let if_real = |piece| builder.when(is_real(piece), || work(piece));
    if turns > 1 {
        // With no branch between them, the loads of all pieces overlap.
        let all_are_real =
            pieces.iter().fold(builder.constant(true.into()), |all, &it| all & is_real(it));
        let each_apart =
            || builder.repeat(turns.like(thread), |turn| if_real(turn * THREADS + thread));
        builder.branch(all_are_real, || pieces.iter().copied().for_each(&work), each_apart);
    } else {
        pieces.into_iter().for_each(if_real);
    }
    builder.when(thread.lt(count % THREADS), || if_real(thread + turns * THREADS));
}

/// The size of the largest element that the region reads or stores.
fn largest_type(region: &Region) -> usize {
    let stored = region.stores.iter().map(|&(operand, _)| operand);
    let tensors = region.nodes.iter().flat_map(Node::operands).chain(stored);
    tensors.map(|operand| region.operands[operand].dtype.size()).max().unwrap_or(1)
}

struct Pieces {
    rows: usize,
    row: usize,
    /// The last piece of each row may be shorter.
    len: usize,
}

impl Pieces {
    fn count(&self) -> usize {
        self.rows * self.row.div_ceil(self.len)
    }

    /// A piece's first element in row-major order, and its length.
    fn locate<'b>(&self, piece: Value<'b>) -> (Value<'b>, Value<'b>) {
        if self.row.is_multiple_of(self.len) {
            return (piece * self.len, self.len.like(piece));
        }
        let in_row = self.row.div_ceil(self.len);
        let column = piece % in_row * self.len;
        (piece / in_row * self.row + column, (self.row.like(piece) - column).at_most(self.len))
    }
}

fn one_by_one<'b>(emitter: &Emitter<'b>, first: Value<'b>, len: Value<'b>) {
    let operands = || emitter.arguments.iter().map(|argument| argument.operand);
    let starts: Vec<_> = operands().map(|operand| start(operand, first)).collect();
    emitter.builder.repeat(len, |element| {
        emitter.evaluate(1, &[], |index, operand| {
            Run::single(starts[index] + element * inner_stride(operand))
        });
    });
}

/// The `count` elements from the region's `first`, which is a multiple of `count` into a `row`.
pub(crate) fn piece<'b>(operand: &Operand, row: usize, first: Value<'b>, count: usize) -> Run<'b> {
    let multiple = common_multiple([count, row_multiple(operand, row)]);
    Run { start: start(operand, first), stride: inner_stride(operand), count, multiple }
}

pub(crate) fn row_len(region: &Region) -> usize {
    let inner_sizes = region.operands.iter().filter_map(|operand| operand.layout.shape().last());
    inner_sizes.copied().fold(region.len(), gcd)
}

fn inner_stride(operand: &Operand) -> usize {
    operand.layout.strides().last().copied().unwrap_or(0)
}

/// What the start of every row is a multiple of, in an operand whose inner stride is one.
fn row_multiple(operand: &Operand, row: usize) -> usize {
    let mut axes = operand.layout.axes().rev();
    let split = axes.next().is_some_and(|(size, _)| size > row);
    common_multiple(axes.map(|(_, stride)| stride).chain(split.then_some(row)))
}

fn start<'b>(operand: &Operand, element: Value<'b>) -> Value<'b> {
    position(&operand.layout.axes().collect::<Vec<_>>(), element)
}
