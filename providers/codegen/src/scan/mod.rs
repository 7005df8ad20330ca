//! Running sums and products along any axis.
//!
//! A team takes a strip of rows a tile at a time. If there are too few strips to fill the device, they
//! are split, and each part starts from the sum of those before it. A GPU that lets a group wait for
//! an earlier one finds that by [`look_back`], in one pass. Elsewhere an earlier kernel sums the parts.

mod look_back;
mod tile;

use std::sync::Arc;

use kernweave_core::backend::Capabilities;
use kernweave_core::ops::{Reduction, ir_type};
use kernweave_core::planner::Program;
use kernweave_jit::build::{IntoValue, Value};
use kernweave_jit::ir::{Kernel, Type};
use look_back::Tree;
use tile::Tile;

use crate::emit::{Emitter, kernel};
use crate::reduction::{Fold, Matrix, Place, RowAxes, Team, words};
use crate::region::Region;

/// The threads in a team, and the bytes of sums that each holds, at most.
const THREADS: usize = 256;
const HELD_BYTES: usize = 128;

/// The elements that make it worth waking a CPU core.
const CPU_GRAIN: usize = 16_384;

struct Scan<'r> {
    region: &'r Region,
    input: usize,
    fold: Fold,
    sum_type: Type,
    matrix: Matrix,
    team: Team,
    /// The pieces that a thread has of a tile.
    batch: usize,
    /// The parts of a strip, and the tiles in each.
    splits: usize,
    passes: usize,
}

pub(crate) fn program(
    region: &Region,
    input: usize,
    axis: usize,
    reduction: Reduction,
    capabilities: Capabilities,
) -> Program {
    let fold = if reduction == Reduction::Sum { Fold::Sum } else { Fold::Product };
    let mut scan = Scan::new(region, input, axis, fold, capabilities);
    let (tiles, groups) = (scan.passes, scan.team.groups(scan.matrix.strips()));
    let wanted = 4 * capabilities.units / groups;
    let is_worth_splitting =
        wanted > 1 && tiles > 2 && (capabilities.thread_groups || region.len() > CPU_GRAIN);
    if is_worth_splitting && capabilities.forward_progress {
        (scan.splits, scan.passes) = (tiles, 1);
        return Tree::new(&scan).program();
    }
    if !is_worth_splitting {
        let whole = scan.kernel("", 0, |emitter, place| {
            _ = scan.sweep(emitter, place, scan.identities(emitter), true)
        });
        return Program { kernels: vec![whole], ..Program::default() };
    }
    scan.passes = tiles.div_ceil(wanted);
    scan.splits = tiles.div_ceil(scan.passes);
    let words = scan.matrix.rows * scan.splits;
    let totals = scan.kernel("_totals", words, |emitter, place| {
        let totals = scan.sweep(emitter, place, scan.identities(emitter), false);
        emitter.builder.when(place.live & place.member.eq(0), || {
            words::store(emitter, scan.slot(place, place.split), &totals);
        });
    });
    let sums = scan.kernel("", words, |emitter, place| {
        scan.sweep(emitter, place, scan.earlier_totals(emitter, place), true);
    });
    Program {
        kernels: vec![totals, sums],
        workspace_bytes: words * size_of::<u64>(),
        foreign: None,
    }
}

impl<'r> Scan<'r> {
    fn new(
        region: &'r Region,
        input: usize,
        axis: usize,
        fold: Fold,
        capabilities: Capabilities,
    ) -> Self {
        let matrix = Matrix::new(
            region,
            &region.shape,
            &RowAxes::one(axis, region.shape.len()),
            capabilities,
        );
        let sum_type = ir_type(region.operands[input].dtype.computed_in());
        let (pieces, strips) = (matrix.pieces(), matrix.strips());
        // Each piece along a row costs shuffles, and those may cost barriers.
        let most =
            match capabilities.thread_groups && !capabilities.fast_warps && !matrix.goes_across() {
                true => 2,
                false => (HELD_BYTES / (matrix.lanes * sum_type.bytes().max(4))).clamp(2, 16),
            };
        let team = match capabilities.thread_groups {
            true => matrix
                .team(pieces.div_ceil(matrix.least_batch().min(most)).min(THREADS), capabilities),
            false => Team::of_one(strips.min(CPU_GRAIN.div_ceil(pieces * matrix.lanes))),
        };
        let passes = pieces.div_ceil(team.size * most);
        let batch = pieces.div_ceil(team.size * passes);
        // Across rows, a thread's pieces may be one wide access for each row.
        let batch = if matrix.goes_across() { batch.next_power_of_two() } else { batch };
        Self { region, input, fold, sum_type, matrix, team, batch, splits: 1, passes }
    }

    /// A kernel with a team for each part of each strip.
    fn kernel(
        &self,
        suffix: &str,
        words: usize,
        body: impl for<'b> FnOnce(&'b Emitter<'b>, Place<'b>),
    ) -> Arc<Kernel> {
        let Self { region, team, splits, .. } = *self;
        let strips = self.matrix.strips();
        kernel(region, suffix, team.groups(strips) * splits, team.threads(), words, |emitter| {
            team.each_row(emitter, strips, splits, |place| body(emitter, place));
        })
    }

    /// Goes over a part's tiles from the sums at its `start`, and gives those at its end.
    fn sweep<'b>(
        &'b self,
        emitter: &'b Emitter<'b>,
        place: Place<'b>,
        start: Vec<Value<'b>>,
        stores: bool,
    ) -> Vec<Value<'b>> {
        let builder = emitter.builder;
        // A sum, and what rounding has left out of it.
        let carries = Vec::from_iter(
            start.into_iter().map(|it| [it, 0.like(it)].map(|it| builder.variable(it))),
        );
        let sums = || Vec::from_iter(carries.iter().map(|[sum, rest]| sum.get() + rest.get()));
        builder.repeat(builder.integer(emitter.index, self.passes), |pass| {
            let tile = Tile::new(self, emitter, place, place.split * self.passes + pass);
            if stores {
                tile.store(&sums());
            }
            for ([sum, rest], &more) in carries.iter().zip(&tile.totals) {
                if self.sum_type.is_float() && self.fold == Fold::Sum {
                    let (carried, left) = sum.get().carry(rest.get() + more);
                    sum.set(carried);
                    rest.set(left);
                } else {
                    sum.set(self.fold.of(sum.get(), more));
                }
            }
            if self.passes > 1 && self.team.spans_warps() {
                builder.barrier();
            }
        });
        sums()
    }

    /// The sum of what an earlier kernel has stored for the parts before this one.
    fn earlier_totals<'b>(&self, emitter: &Emitter<'b>, place: Place<'b>) -> Vec<Value<'b>> {
        let (builder, identities) = (emitter.builder, self.identities(emitter));
        let sums = Vec::from_iter(identities.iter().map(|&zero| builder.variable(zero)));
        let so_far = || Vec::from_iter(sums.iter().map(|sum| sum.get()));
        builder.repeat(
            builder.integer(emitter.index, self.splits.div_ceil(self.team.size)),
            |pass| {
                let split = pass * self.team.size + place.member;
                builder.when(split.lt(place.split), || {
                    let more = self.fold.each(
                        &so_far(),
                        &words::load(emitter, self.slot(place, split), &identities),
                    );
                    sums.iter().zip(more).for_each(|(sum, more)| sum.set(more));
                });
            },
        );
        self.team.total(self.fold, so_far())
    }

    fn slot<'b>(&self, place: Place<'b>, split: Value<'b>) -> Value<'b> {
        (place.row * self.splits + split) * self.matrix.width()
    }

    /// One for each row of a strip.
    fn identities<'b>(&self, emitter: &Emitter<'b>) -> Vec<Value<'b>> {
        vec![self.fold.identity(emitter.builder.integer(self.sum_type, 0)); self.matrix.width()]
    }
}
