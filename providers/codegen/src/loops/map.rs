//! Element-wise regions, tile by tile.
//!
//! A tile spans two axes along which every operand has a single stride. Where the operands lie in
//! different orders, those are their two innermost, and what lies across the loop is transposed first.

use std::sync::Arc;

use kernweave_core::backend::Capabilities;
use kernweave_core::provider::Layout;
use kernweave_jit::build::{IntoValue, Rows, Value};
use kernweave_jit::ir::Kernel;

use super::{GRAIN, Pieces, even_part};
use crate::addressing::{Argument, Run, gcd, position};
use crate::emit::{Emitter, launch};
use crate::operand::{Kind, Operand};
use crate::region::Region;

/// A shorter axis fills no vector, and no block of a transposition.
const SHORT: usize = 8;
/// The side of a tile whose operands lie in different orders.
const TILE_SIDE: usize = 128;
/// Short rows are unrolled while a loop's body has no more operations than this.
const MOST_UNROLLED: usize = 128;

/// Elements of the region that are a `step` apart in row-major order, and evenly spaced in every operand.
#[derive(Clone, Copy)]
struct Axis {
    step: usize,
    size: usize,
}

struct Tiling {
    /// The outer one, and the region's innermost.
    axes: [Axis; 2],
    pieces: [Pieces; 2],
    /// The axis that the inner loop runs along.
    along: usize,
    /// Each trip of that loop takes all of the other axis.
    is_unrolled: bool,
    /// The operands that are transposed first, each with its copy of a tile.
    transposed: Vec<(usize, Operand)>,
}

pub(crate) fn kernel(region: &Region, capabilities: Capabilities) -> Arc<Kernel> {
    let tiling = Tiling::new(region, capabilities);
    let Tiling { axes: [outer, inner], pieces, .. } = tiling;
    let (span, between) = (outer.step * outer.size, outer.step / inner.size);
    let tiles = region.len() / span * pieces[0].count() * between * pieces[1].count();
    let in_group = (GRAIN / (pieces[0].len * pieces[1].len)).clamp(1, tiles);
    launch(region, tiles.div_ceil(in_group), 1, |emitter| {
        let first_tile = emitter.builder.group_index().cast(emitter.index) * in_group;
        emitter.builder.repeat((tiles.like(first_tile) - first_tile).at_most(in_group), |nth| {
            let mut rest = first_tile + nth;
            let [across, middle, down] =
                [pieces[1].count(), between, pieces[0].count()].map(|count| {
                    let digit = rest % count;
                    rest = rest / count;
                    digit
                });
            let ([top, height], [left, width]) = (pieces[0].locate(down), pieces[1].locate(across));
            let first = rest * span + top * outer.step + middle * inner.size + left;
            tiling.tile(emitter, first, [height, width]);
        });
    })
}

impl Tiling {
    fn new(region: &Region, capabilities: Capabilities) -> Self {
        let operands = &region.operands;
        let inner = Axis::at(region, 1).expect("neighbours are evenly spaced");
        let crosswise = operands.iter().filter(|operand| inner.stride_in(operand) > 1);
        let crossing = crosswise.filter_map(|it| Some((it, Axis::innermost_of(region, it)?)));
        let crossing = crossing.max_by_key(|(operand, _)| operand.memory_bytes()).map(|it| it.1);
        let next = || Axis::at(region, inner.size).unwrap_or(Axis { step: inner.size, size: 1 });
        let outer = crossing.filter(|axis| axis.size >= SHORT).unwrap_or_else(next);
        let axes = [outer, inner];

        let is_unrolled = inner.size < SHORT.min(outer.size)
            && inner.size * (region.nodes.len() + operands.len()) <= MOST_UNROLLED;
        let result = &operands[region.stores[0].0];
        let is_stored_across = outer.size >= SHORT && outer.stride_in(result) == 1;
        let along = usize::from(!is_unrolled && !is_stored_across);
        let is_crosswise = |id: &usize| {
            let it = &operands[*id];
            let is_read_again =
                |it: &Operand| matches!(it.kind, Kind::Again { first, .. } if first == *id);
            it.is_plain()
                && !it.written
                && it.dtype.size() <= size_of::<u64>()
                && !operands.iter().any(is_read_again)
                && axes[1 - along].stride_in(it) == 1
                && axes[along].stride_in(it) > 1
                && axes.iter().all(|axis| axis.size >= SHORT)
        };
        let transposed = Vec::from_iter((0..operands.len()).filter(is_crosswise));

        let bytes: usize = transposed.iter().map(|&id| operands[id].dtype.size()).sum();
        let is_square = along == 0 || crossing.is_some_and(|axis| axis.size >= SHORT);
        let most = if is_square && !is_unrolled {
            let side = TILE_SIDE.min((capabilities.private_bytes / bytes.max(1)).isqrt());
            axes.map(|axis| even_part(axis.size, side, SHORT))
        } else {
            [GRAIN / inner.size, GRAIN]
        };
        let pieces = [0, 1].map(|nth| Pieces::new(axes[nth].size, axes[nth].size, most[nth]));
        let tile = Layout::dense(&[pieces[0].len * pieces[1].len]);
        let with_copy = |id: usize| (id, Operand::scratch(operands[id].dtype, tile.clone()));
        let transposed = transposed.into_iter().map(with_copy).collect();
        Self { axes, pieces, along, is_unrolled, transposed }
    }

    /// The tile of this `shape` whose `first` element has that number in the region.
    fn tile<'b>(&'b self, emitter: &Emitter<'b>, first: Value<'b>, shape: [Value<'b>; 2]) {
        let (builder, [across, along]) = (emitter.builder, [1 - self.along, self.along]);
        let place = |operand: &Operand| {
            let start = position(&Vec::from_iter(operand.layout.axes()), first);
            (start, [across, along].map(|axis| self.axes[axis].stride_in(operand)))
        };
        let mut places = Vec::from_iter(emitter.region.operands.iter().map(place));
        let mut arguments = emitter.arguments.clone();
        for &(id, ref copy) in &self.transposed {
            let (parts, (start, [_, stride])) = (copy.dtype.parts(), places[id]);
            let (memory, width) = (arguments[id].memory(), self.pieces[along].len);
            let from = Rows { memory, start: start * parts, stride: stride * parts };
            (arguments[id], places[id]) =
                (Argument::private(builder, copy), (0.like(first), [width, 1]));
            Rows { memory: arguments[id].memory(), start: 0.like(first), stride: width * parts }
                .transpose_from(from, [shape[along], shape[across]], parts);
        }

        let emitter = emitter.for_region(emitter.region, arguments);
        let (lines, count) = match self.is_unrolled {
            true => (1.like(first), self.axes[across].size),
            false => (shape[across], 1),
        };
        builder.repeat(lines, |line| {
            builder.repeat_simd(shape[along], |nth| {
                emitter.evaluate(count, &[], |id, _| {
                    let (start, [stride, step]) = places[id];
                    Run { start: start + line * stride + nth * step, stride, count, multiple: 1 }
                });
            });
        });
    }
}

impl Axis {
    /// The longest one with this `step`, unless the operands' axes do not nest there.
    fn at(region: &Region, step: usize) -> Option<Self> {
        let edges = || region.operands.iter().flat_map(|it| steps(it).map(|(step, _)| step));
        let end = edges().filter(|&edge| edge > step).fold(region.len(), gcd);
        let nests = edges().all(|edge| edge > step || step.is_multiple_of(edge));
        (nests && end.is_multiple_of(step)).then(|| Self { step, size: end / step })
    }

    /// The one along which an `operand` has no gaps.
    fn innermost_of(region: &Region, operand: &Operand) -> Option<Self> {
        steps(operand).find(|&(_, stride)| stride == 1).and_then(|(step, _)| Self::at(region, step))
    }

    fn stride_in(self, operand: &Operand) -> usize {
        let within = steps(operand).take_while(|&(step, _)| step <= self.step).last();
        within.map_or(0, |(step, stride)| self.step / step * stride)
    }
}

/// An operand's axes from the innermost on: the region's elements in a step along each, and its stride.
fn steps(operand: &Operand) -> impl Iterator<Item = (usize, usize)> {
    operand
        .layout
        .axes()
        .rev()
        .filter(|&(size, _)| size > 1)
        .scan(1, |step, (size, stride)| Some((std::mem::replace(step, *step * size), stride)))
}
