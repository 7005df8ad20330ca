//! Element-wise kernels that take a box of elements at a time, where memory order matters.
//!
//! Threads walk a tile in the order of the result. An operand that lies in another order is read in its
//! own first, and staged in shared memory. A stencil needs no staging: its tile is compact, so most of
//! an element's neighbours are in the L1 cache.

use std::collections::BTreeSet;
use std::sync::Arc;

use kernweave_core::backend::Capabilities;
use kernweave_core::provider::Layout;
use kernweave_jit::build::{IntoValue, Value};
use kernweave_jit::ir::Kernel;

use super::{THREADS, by_turns, largest_type};
use crate::addressing::{Argument, Run, common_multiple};
use crate::emit::{Emitter, launch};
use crate::operand::{Kind, Operand, WIDEST_ACCESS};
use crate::region::Region;

/// What a thread has of a tile, at most.
const THREAD_BYTES: usize = 32;
const THREAD_PIECES: usize = 16;
const STAGED_BYTES: usize = 16 << 10;

/// An operand whose runs have so many bytes in the result's order is read as it lies.
const LONG_RUN: usize = 64;

/// So many views with the same strides are taken for neighbours.
const STENCIL_POINTS: usize = 3;

/// A stencil's tile is so much longer than it is deep, since its rows cost whole cache lines.
const STENCIL_ASPECT: usize = 16;

pub(super) struct Tiles<'r> {
    region: &'r Region,
    /// Axes on which every operand has one stride, and each one's layout on those.
    shape: Vec<usize>,
    layouts: Vec<Layout>,
    extents: Vec<usize>,
    walk: Walk,
    staged: Vec<Staged>,
}

/// An order in which threads take a tile's elements.
struct Walk {
    /// Innermost first.
    axes: Vec<usize>,
    lanes: usize,
}

struct Staged {
    operand: usize,
    walk: Walk,
}

/// A staged operand's tile, dense in its own order but for a gap after each `period`.
struct SharedTile {
    operand: Operand,
    strides: Vec<usize>,
    period: usize,
    gap: usize,
}

impl<'r> Tiles<'r> {
    /// `None` if taking the elements in row-major order does as well.
    pub fn new(region: &'r Region, capabilities: Capabilities) -> Option<Self> {
        let shape = common_shape(region)
            .filter(|it| it.len() > 1 && region.len() >= 1024 * capabilities.units)?;
        let layouts: Vec<_> =
            region.operands.iter().map(|it| it.layout.reshaped(&shape)).collect::<Option<_>>()?;
        let stored = region.stores.iter().map(|&(operand, _)| operand);
        let result = stored.max_by_key(|&it| region.operands[it].memory_bytes())?;
        // A scatter's layout does not say where its elements go.
        let axes = if layouts[result].repeats() {
            (0..shape.len()).rev().collect()
        } else {
            order_of(&layouts[result])
        };
        let (extents, walk) = (vec![1; shape.len()], Walk { axes, lanes: 1 });
        let mut tiles = Self { region, shape, layouts, extents, walk, staged: Vec::new() };

        // A load comes after its parts, and is staged whole.
        let mut unstaged = BTreeSet::from_iter(0..region.operands.len());
        for operand in (0..region.operands.len()).rev() {
            if unstaged.contains(&operand) && tiles.lies_crosswise(operand) {
                region.parts_of(operand).for_each(|part| _ = unstaged.remove(&part));
                let axes = order_of(&tiles.layouts[operand]);
                let lanes = tiles.lanes(axes[0], region.parts_of(operand));
                tiles.staged.push(Staged { operand, walk: Walk { axes, lanes } });
            }
        }
        tiles.walk.lanes = tiles.lanes(tiles.walk.axes[0], unstaged.into_iter());
        let is_stencil = tiles.staged.is_empty() && tiles.is_stencil();
        let is_row_major = tiles.walk.axes.is_sorted_by(|inner, outer| inner > outer);
        (is_stencil || !tiles.staged.is_empty() || !is_row_major).then(|| tiles.grown(is_stencil))
    }

    pub fn kernel(&self) -> Arc<Kernel> {
        let counts = Vec::from_iter(
            self.shape.iter().zip(&self.extents).map(|(len, &extent)| len.div_ceil(extent)),
        );
        let shared = Vec::from_iter(self.staged.iter().map(|staged| self.shared_tile(staged)));
        launch(self.region, counts.iter().product(), THREADS, |emitter| {
            let builder = emitter.builder;
            let tile =
                coordinates(builder.group_index().cast(emitter.index), &self.walk.axes, &counts);
            let corner = Vec::from_iter(
                tile.into_iter().zip(&self.extents).map(|(tile, &extent)| tile * extent),
            );
            let mut arguments = emitter.arguments.clone();
            for (Staged { operand, walk }, tile) in self.staged.iter().zip(&shared) {
                let memory = Argument::shared(builder, &tile.operand);
                self.for_each_piece(emitter, &corner, walk, |within, at| {
                    let lanes =
                        emitter.load(*operand, walk.lanes, &|part, _| self.run(part, walk, at));
                    memory.store(tile.run(walk, within), &lanes);
                });
                arguments[*operand] = memory;
            }
            if !shared.is_empty() {
                builder.barrier();
            }
            let emitter = emitter.for_region(self.region, arguments);
            self.for_each_piece(&emitter, &corner, &self.walk, |within, at| {
                emitter.evaluate(self.walk.lanes, &[], |operand, _| {
                    match self.staged.iter().position(|it| it.operand == operand) {
                        Some(nth) => shared[nth].run(&self.walk, within),
                        None => self.run(operand, &self.walk, at),
                    }
                });
            });
        })
    }

    /// Calls `work` with each piece's coordinates in the tile and in the region.
    fn for_each_piece<'b>(
        &self,
        emitter: &Emitter<'b>,
        corner: &[Value<'b>],
        walk: &Walk,
        work: impl Fn(&[Value<'b>], &[Value<'b>]),
    ) {
        let mut counts = self.extents.clone();
        counts[walk.axes[0]] /= walk.lanes;
        let locate = |piece| {
            let mut within = coordinates(piece, &walk.axes, &counts);
            within[walk.axes[0]] = within[walk.axes[0]] * walk.lanes;
            let at = Vec::from_iter(
                corner.iter().zip(&within).map(|(&corner, &within)| corner + within),
            );
            (within, at)
        };
        let is_real = |piece| {
            let inside = locate(piece).1.into_iter().zip(&self.shape).map(|(at, &len)| at.lt(len));
            inside.reduce(|all, inside| all & inside).expect("it has axes")
        };
        by_turns(emitter, counts.iter().product(), is_real, |piece| {
            let (within, at) = locate(piece);
            work(&within, &at);
        });
    }

    fn run<'b>(&self, operand: usize, walk: &Walk, at: &[Value<'b>]) -> Run<'b> {
        let (strides, inner) = (self.layouts[operand].strides(), walk.axes[0]);
        let multiple = common_multiple([walk.lanes, start_multiple(strides, inner)]);
        Run { start: dot(at, strides), stride: strides[inner], count: walk.lanes, multiple }
    }

    /// Whether an operand's runs are short in the result's order, and longer in its own.
    fn lies_crosswise(&self, index: usize) -> bool {
        let (operand, layout) = (&self.region.operands[index], &self.layouts[index]);
        let moves = |axis: &usize| layout.strides()[*axis] > 0;
        let pairs = self.walk.axes.iter().copied().filter(moves).zip(order_of(layout));
        let in_common: usize =
            pairs.take_while(|(ours, its)| ours == its).map(|(axis, _)| self.shape[axis]).product();
        let can_be_staged =
            matches!(operand.kind, Kind::Load(_)) || (operand.is_plain() && !operand.written);
        can_be_staged
            && self.staged.len() < STAGED_BYTES / (THREADS * WIDEST_ACCESS)
            && in_common * operand.dtype.size() < LONG_RUN
            && layout.distinct_len() > in_common.max(THREADS)
    }

    fn is_stencil(&self) -> bool {
        let reads =
            self.region.operands.iter().zip(&self.layouts).filter(
                |(operand, layout)| match operand.kind {
                    Kind::Memory => !operand.written && !layout.is_dense() && !layout.repeats(),
                    Kind::Shifted { .. } | Kind::Again { .. } => {
                        !operand.written && !layout.repeats()
                    }
                    _ => false,
                },
            );
        let layouts = Vec::from_iter(reads.map(|(_, layout)| layout));
        layouts
            .iter()
            .any(|one| layouts.iter().filter(|other| one == *other).count() >= STENCIL_POINTS)
    }

    /// The widest piece along `axis` that half of these `operands` take in one access.
    fn lanes(&self, axis: usize, operands: impl Iterator<Item = usize>) -> usize {
        let width = |index: usize| {
            let (operand, strides) = (&self.region.operands[index], self.layouts[index].strides());
            let is_streamed = strides[axis] > 0
                && (operand.memory_len().is_some() || matches!(operand.kind, Kind::Again { .. }));
            let most = WIDEST_ACCESS / operand.dtype.size();
            is_streamed
                .then(|| operand.access_width(strides[axis], most, start_multiple(strides, axis)))
        };
        let mut widths = Vec::from_iter(operands.filter_map(width));
        widths.sort_unstable();
        let median = widths.get(widths.len() / 2).copied().unwrap_or(1);
        common_multiple([median, self.shape[axis], 2 * WIDEST_ACCESS / largest_type(self.region)])
    }

    /// With the largest tile that fits, in which each walk has about as long a run as the others.
    fn grown(mut self, is_stencil: bool) -> Self {
        let walks = Vec::from_iter(self.staged.iter().map(|it| &it.walk).chain([&self.walk]));
        let staged: usize =
            self.staged.iter().map(|it| self.region.operands[it.operand].dtype.size()).sum();
        let pieces = walks.iter().map(|walk| walk.lanes * THREAD_PIECES);
        let for_a_thread = pieces.fold(THREAD_BYTES / largest_type(self.region), usize::min);
        let most = (THREADS * for_a_thread).min(STAGED_BYTES / staged.max(1));

        let mut extents = vec![1; self.shape.len()];
        walks.iter().for_each(|walk| extents[walk.axes[0]] = walk.lanes.max(extents[walk.axes[0]]));
        loop {
            let is_open = |axis: &usize| extents[*axis] < self.shape[*axis];
            // The axis that ends a walk's run, and the run's length.
            let run = |walk: &&Walk| {
                let end = walk.axes.iter().position(is_open)?;
                Some((
                    walk.axes[..=end].iter().map(|&axis| extents[axis]).product::<usize>(),
                    walk.axes[end],
                ))
            };
            let depth = |axis: &usize| {
                extents[*axis] * if *axis == self.walk.axes[0] { 1 } else { STENCIL_ASPECT }
            };
            let shallowest =
                self.walk.axes.iter().copied().take(3).filter(is_open).min_by_key(depth);
            let shortest = || walks.iter().filter_map(run).min().map(|(_, axis)| axis);
            let Some(axis) = shallowest.filter(|_| is_stencil).or_else(shortest) else { break };
            let wider = (2 * extents[axis]).min(self.shape[axis]);
            if extents.iter().product::<usize>() / extents[axis] * wider > most {
                break;
            }
            extents[axis] = wider;
        }
        self.extents = extents;
        self
    }

    fn shared_tile(&self, Staged { operand, walk }: &Staged) -> SharedTile {
        let (mut strides, mut len) = (vec![0; self.shape.len()], 1);
        for &axis in &walk.axes {
            (strides[axis], len) = (len, len * self.extents[axis]);
        }
        // Neighbouring threads read a period apart. With an odd number of accesses in it, they use every bank.
        let period = match self.walk.axes[..] {
            [inner, next, ..] if inner == walk.axes[0] => strides[next],
            // A thread's piece is all of its axis, so its neighbour is along the next.
            [inner, next, ..] if self.extents[inner] == self.walk.lanes && next != walk.axes[0] => {
                strides[next]
            }
            _ => strides[self.walk.axes[0]] * self.walk.lanes,
        };
        let access = if self.walk.axes[0] == walk.axes[0] {
            walk.lanes.max(self.walk.lanes)
        } else {
            walk.lanes
        };
        let gap = if (period / access).is_multiple_of(2) { access } else { 0 };
        let layout = Layout::dense(&[len + len / period * gap]);
        SharedTile {
            operand: Operand::scratch(self.region.operands[*operand].dtype, layout),
            strides,
            period,
            gap,
        }
    }
}

impl SharedTile {
    fn run<'b>(&self, walk: &Walk, within: &[Value<'b>]) -> Run<'b> {
        let (dense, inner) = (dot(within, &self.strides), walk.axes[0]);
        let multiple =
            common_multiple([walk.lanes, self.gap, start_multiple(&self.strides, inner)]);
        Run {
            start: dense + dense / self.period * self.gap,
            stride: self.strides[inner] + self.strides[inner] / self.period * self.gap,
            count: walk.lanes,
            multiple,
        }
    }
}

/// The fewest axes that every operand's own can be cut into.
fn common_shape(region: &Region) -> Option<Vec<usize>> {
    let mut cuts = BTreeSet::from([1, region.len()]);
    for shape in region.operands.iter().map(|operand| operand.layout.shape()) {
        cuts.extend((0..shape.len()).map(|axis| shape[axis..].iter().product::<usize>()));
    }
    let cuts = Vec::from_iter(cuts);
    cuts.windows(2)
        .rev()
        .map(|pair| pair[1].is_multiple_of(pair[0]).then(|| pair[1] / pair[0]))
        .collect()
}

/// A layout's axes from the nearest, with those of a broadcast last.
fn order_of(layout: &Layout) -> Vec<usize> {
    let mut axes = Vec::from_iter((0..layout.rank()).rev());
    axes.sort_by_key(|&axis| layout.strides()[axis].wrapping_sub(1));
    axes
}

/// The place of the one with this `number` in a grid of these `counts`, whose `axes` come innermost first.
fn coordinates<'b>(number: Value<'b>, axes: &[usize], counts: &[usize]) -> Vec<Value<'b>> {
    let (mut coordinates, mut inner) = (vec![number; counts.len()], 1);
    for &axis in axes {
        (coordinates[axis], inner) = (number / inner % counts[axis], inner * counts[axis]);
    }
    coordinates
}

fn dot<'b>(coordinates: &[Value<'b>], strides: &[usize]) -> Value<'b> {
    let terms = coordinates.iter().zip(strides).map(|(&coordinate, &stride)| coordinate * stride);
    terms.fold(0.like(coordinates[0]), |sum, term| sum + term)
}

/// What the start of every run along `axis` is a multiple of.
fn start_multiple(strides: &[usize], axis: usize) -> usize {
    common_multiple((0..strides.len()).filter(|&other| other != axis).map(|other| strides[other]))
}
