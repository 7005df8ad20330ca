//! The product of a few rows and a large matrix on a GPU, which memory bandwidth bounds. A few
//! columns on the right are the same product with every operand transposed.
//!
//! A group takes some columns of the matrix and walks along K. It stages the rows a slab at a time
//! in shared memory, computing them on the way if they have a prologue. The matrix goes straight to
//! registers. Where there are too few columns to fill the device, groups split K between them, and a
//! second kernel adds their sums in a fixed order.
//!
//! There are two main loops. In [`stream`], each thread multiplies on its own. A matrix that is a
//! load, such as quantised weights, has many more elements for each byte, and so [`fragments`] takes
//! it to tensor cores where those serve its type.

mod accumulators;
mod ahead;
mod axes;
mod fragments;
mod runs;
mod share;
mod slab;
mod slab_shape;
mod stream;
mod sums;
mod tiling;
mod warps;

use std::sync::Arc;

use accumulators::{DEPTH, SUMS_STORED};
use axes::Axes;
use fragments::Fragments;
use kernweave_core::backend::Capabilities;
use kernweave_core::ops::Lane;
use kernweave_core::planner::Program;
use kernweave_core::provider::{DType, Layout};
use kernweave_jit::build::Value;
use kernweave_jit::ir::WARP;
use kernweave_jit::lower;
use runs::Runs;
use share::Share;
use slab::{Slab, Staging};
use stream::Stream;
use tiling::Tiling;

use crate::addressing::{Argument, Run, common_multiple};
use crate::emit::{Emitter, kernel};
use crate::operand::Operand;
use crate::reduction::sum_of_lanes;
use crate::region::{Product, Region};

/// The most rows for which a thread can keep a sum each.
pub(crate) const MAX_ROWS: usize = 16;
/// The most for fragments. Beyond them the tensor cores bound a product, and not the memory.
const MAX_FRAGMENT_ROWS: usize = 96;

/// The shared memory for the rows. Several groups must fit on a multiprocessor.
pub(crate) const SLAB_BYTES: usize = 16 << 10;

/// Up to this size the matrix's latency counts for more than its bandwidth, and it fits any cache.
const PREFETCHED_BYTES: usize = 4 << 20;

const JOIN_THREADS: usize = 128;
/// The sums that a thread of the second kernel loads at once.
const JOIN_LOADS: usize = 8;
/// From this many results on, it has threads enough to give each several.
const JOIN_IN_RUNS: usize = 64 << 10;

/// The side of an `m × n` result that has few enough rows or columns: 0 for the left, 1 for the right.
pub(crate) fn narrow_side(m: usize, n: usize) -> Option<usize> {
    (m.min(n) <= MAX_ROWS).then_some(usize::from(n < m))
}

/// The same for fragments, which take more rows, but only factors of some types and lengths.
pub(crate) fn side_for_fragments([m, n, k]: [usize; 3], dtype: DType) -> Option<usize> {
    let suits = matches!(dtype, DType::F16 | DType::BF16) && k.is_multiple_of(DEPTH);
    (suits && m.min(n) <= MAX_FRAGMENT_ROWS).then_some(usize::from(n < m))
}

/// The product as fragments take it, if its matrix is a load and they are faster.
fn on_fragments(
    region: &Region,
    product: &Product,
    capabilities: Capabilities,
) -> Option<(Axes, Tiling)> {
    let Product { m, n, k, sides, .. } = *product;
    let [left, right] = sides.map(|side| region.operands[side].dtype);
    (capabilities.fast_fragments && left == right && product.sum_type == DType::F32)
        .then_some(())?;
    let axes = Axes::new(region, product, side_for_fragments([m, n, k], left)?, MAX_FRAGMENT_ROWS);
    let runs = Runs::new(region, &axes);
    let is_faster = runs.is_compressed || axes.rows > tiling::FEW_ROWS;
    (is_faster && !region.operands[axes.wide].is_plain()).then_some(())?;
    let has_prologue = region.prologue.is_some();
    let tiling = warps::Planner { axes: &axes, runs, has_prologue, capabilities }.tiling()?;
    Some((axes, tiling))
}

/// A narrow product, and how a device runs it.
pub(crate) struct Gemv<'r> {
    region: &'r Region,
    capabilities: Capabilities,
    axes: Axes,
    tiling: Tiling,
    /// The prologue, if this kernel runs it.
    staging: Option<Staging>,
    slab: Operand,
    /// The workspace, as `[split][batch][row][column]`, if K is split.
    parts: Option<Operand>,
}

impl<'r> Gemv<'r> {
    /// `None` if neither side is narrow.
    pub fn new(region: &'r Region, product: &Product, capabilities: Capabilities) -> Option<Self> {
        let (axes, mut tiling) = on_fragments(region, product, capabilities).or_else(|| {
            let axes = Axes::new(region, product, narrow_side(product.m, product.n)?, MAX_ROWS);
            let tiling = Tiling::new(&axes, &region.operands[axes.wide], capabilities);
            Some((axes, tiling))
        })?;
        let staging = Staging::new(region, &axes, &tiling, capabilities.units);
        let whole = staging.as_ref().is_some_and(Staging::is_whole);
        if whole {
            tiling.use_one_slab();
        }
        let slab = Slab::operand(region, &axes, &tiling, whole);
        let layout = || Layout::dense(&[tiling.splits * region.len()]);
        let parts = (tiling.splits > 1).then(|| Operand::scratch(product.sum_type, layout()));
        Some(Self { region, capabilities, axes, tiling, staging, slab, parts })
    }

    /// If not, the prologue must have run before.
    pub fn runs_prologue(&self) -> bool {
        self.staging.is_some()
    }

    pub fn program(&self) -> Program {
        let Self { region, ref axes, ref tiling, .. } = *self;
        let mut first =
            kernel(region, "_gemv", tiling.groups(axes), tiling.threads(), 0, |emitter| {
                let parts =
                    self.parts.as_ref().map(|parts| Argument::declare(emitter.builder, parts));
                if !region.is_gathered(axes.wide) {
                    let matrix = emitter.arguments[region.largest_part(axes.wide)];
                    matrix.prefetch_if_within(emitter.builder, PREFETCHED_BYTES);
                }
                self.multiply(emitter, parts);
            });
        if self.capabilities.fast_fragments && !region.operands[axes.wide].is_plain() {
            first = Arc::new(lower::packing(lower::tables(&first).as_ref().unwrap_or(&first)));
        }
        let Some(parts) = &self.parts else {
            return Program { kernels: vec![first], ..Program::default() };
        };
        let team = tiling.splits.div_ceil(JOIN_LOADS).next_power_of_two().min(WARP);
        let count = if region.len() < JOIN_IN_RUNS {
            1
        } else {
            common_multiple([axes.columns, SUMS_STORED])
        };
        let groups = (region.len() / count * team).div_ceil(JOIN_THREADS);
        let join = kernel(region, "_join", groups, JOIN_THREADS, 0, |emitter| {
            self.join(emitter, Argument::declare(emitter.builder, parts), team, count);
        });
        let workspace_bytes = parts.layout.len() * parts.dtype.size();
        Program { kernels: vec![first, join], workspace_bytes, foreign: None }
    }

    /// One group's work. It stores its sums among the `parts`, if there are any.
    fn multiply<'b>(&'b self, emitter: &'b Emitter<'b>, parts: Option<Argument<'b>>) {
        let (axes, share) = (&self.axes, Share::new(emitter, self));
        let finish = |row, column, sum| {
            let column = share.column + column;
            emitter.builder.when(column.lt(axes.columns), || match parts {
                None => self.finish(emitter, [share.batch, row, column], &[sum]),
                Some(parts) => {
                    let row = (share.split * axes.batch + share.batch) * axes.rows + row;
                    parts.store(Run::single(row * axes.columns + column), &[sum]);
                }
            });
        };
        match self.tiling.quads {
            Some(quads) => Fragments::new(emitter, self, share, quads).each_total(finish),
            None => Stream::new(emitter, self, share).each_total(finish),
        }
    }

    /// A `team` of neighbouring threads adds the `parts` of each `count` results.
    fn join<'b>(&self, emitter: &Emitter<'b>, parts: Argument<'b>, team: usize, count: usize) {
        let Emitter { builder, index, .. } = *emitter;
        let (&Axes { rows, columns, .. }, splits) = (&self.axes, self.tiling.splits);
        let (thread, len) = (builder.thread_index(), self.region.len());
        let number = builder.group_index().cast(index) * JOIN_THREADS + thread.cast(index);
        let (result, member) = (number / team * count, number % team);

        let mut totals = vec![super::zero(builder, self.axes.sum_type); count];
        for split in (0..splits).step_by(team).map(|first| member + first) {
            let start = split.at_most(splits - 1) * len + result.at_most(len - count);
            let loaded = parts.load(Run { start, stride: 1, count, multiple: count });
            for (total, part) in totals.iter_mut().zip(loaded) {
                *total = sums::select(split.lt(splits), sums::add(*total, part), *total);
            }
        }
        let shared = |total: &Lane<'b>| Lane::from_parts(&sum_of_lanes(team, total.parts()));
        let totals = Vec::from_iter(totals.iter().map(shared));
        builder.when(result.lt(len) & member.eq(0), || {
            let at = [result / (rows * columns), result / columns % rows, result % columns];
            self.finish(emitter, at, &totals);
        });
    }

    /// Runs the epilogue for the results from this batch, row and column on.
    fn finish<'b>(&self, emitter: &Emitter<'b>, at: [Value<'b>; 3], sums: &[Lane<'b>]) {
        emitter
            .evaluate(sums.len(), sums, |_, operand| self.axes.along_row(operand, at, sums.len()));
    }
}
