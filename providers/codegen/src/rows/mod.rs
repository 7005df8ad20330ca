//! Kernels for reductions, with the element-wise work before, between and after them.
//!
//! A "row" is the elements that reduce to one value. A team of threads sweeps over it once for each
//! stage of reductions. If each thread's share is small, it stays in registers from sweep to sweep.
//! So does a longer row that a cluster of groups can hold. If there are too few rows to fill the
//! device, they are split, and after each sweep a kernel joins the parts.

mod sweep;
mod turn;

use kernweave_core::backend::Capabilities;
use kernweave_core::ops::{Primitive, Reduction};
use kernweave_core::planner::Program;
use sweep::Rows;

use crate::emit::{Emitter, kernel};
use crate::operand::Operand;
use crate::reduction::{Matrix, RowAxes, Team};
use crate::region::{Node, Region, Source};

/// So few elements are added in the order of their axes, however they lie in memory.
const FEW_ELEMENTS: usize = 1024;

/// What a thread keeps of its row from sweep to sweep, at most.
const RESIDENT_BYTES: usize = 128;

/// Reading so short a row again, mostly from the caches, takes less time than a cluster's barriers.
const CACHED_ROW_BYTES: usize = 128 << 10;

/// How a region's rows are shared out.
struct Shape<'r> {
    region: &'r Region,
    matrix: Matrix,
    /// By node: the reductions that must finish one after another before it has its value.
    stages: Vec<usize>,
    /// The pieces that a thread loads before it uses any.
    batch: usize,
    /// The parts that a row is split into, and the batches that each thread takes of one.
    splits: usize,
    passes: usize,
}

/// What one of a region's kernels does.
#[derive(Clone, Copy)]
enum Work {
    /// Everything. The parts of a split row are a cluster.
    Whole,
    /// The sweep of this stage, over a part of each row.
    Part(usize),
    Join(usize),
}

pub(crate) fn program(region: &Region, kept: &[usize], capabilities: Capabilities) -> Program {
    // A team that goes across rows shares a partial result for each, of every reduction.
    let across = program_for(region, Shape::new(region, kept, true, capabilities), capabilities);
    match across.kernels.iter().all(|it| it.shared_layout().1 <= capabilities.shared_bytes) {
        true => across,
        false => program_for(region, Shape::new(region, kept, false, capabilities), capabilities),
    }
}

fn program_for(region: &Region, mut shape: Shape<'_>, capabilities: Capabilities) -> Program {
    let rows = shape.matrix.rows;
    let mut team = shape.matrix.team(shape.matrix.pieces().div_ceil(shape.batch), capabilities);
    shape.share_among(team);
    let (mut works, mut is_resident) = (vec![Work::Whole], false);
    // A prologue has no workspace: that is its product's.
    if region.unused_arguments == [0; 2] {
        match shape.make_resident(team, capabilities) {
            Some(holders) => (team, is_resident) = (holders, true),
            None => works = shape.split(team, capabilities),
        }
    }

    let slots = if shape.splits > 1 { shape.splits + 1 } else { 0 };
    let (strips, words) =
        (shape.matrix.strips(), shape.reductions().count() * Reduction::STATE_LEN * rows * slots);
    let joiners = Team::of_threads(shape.splits, strips, capabilities);
    let launch = |work| {
        let (suffix, team, splits) = match work {
            Work::Whole => (String::new(), team, shape.splits),
            Work::Part(stage) => (format!("_parts{stage}"), team, shape.splits),
            Work::Join(stage) => (format!("_join{stage}"), joiners, 1),
        };
        kernel(region, &suffix, team.groups(strips) * splits, team.threads(), words, |emitter| {
            // One group's loads should overlap another's reductions.
            if is_resident && team.threads() == 512 {
                emitter.builder.set_resident_groups(2);
            }
            team.each_row(emitter, strips, splits, |place| {
                let mut rows = Rows::new(emitter, &shape, team, place);
                match work {
                    Work::Whole => rows.whole(),
                    Work::Part(stage) => rows.part(stage),
                    Work::Join(stage) => rows.join(stage),
                }
            });
        })
    };
    let kernels = works.into_iter().map(launch).collect();
    Program { kernels, workspace_bytes: words * size_of::<u64>(), foreign: None }
}

/// Has each group of `threads`, in a kernel that does other work too, run all of a region's rows.
pub(crate) fn within_group(emitter: &Emitter<'_>, threads: usize, capabilities: Capabilities) {
    let kept = emitter.region.kept.as_ref().expect("the region reduces");
    let mut shape = Shape::new(emitter.region, kept, false, capabilities);
    let (count, zero) = (shape.matrix.rows, emitter.builder.integer(emitter.index, 0));
    let team = Team::sharing(threads, count);
    shape.share_among(team);
    let mut rows = Rows::new(emitter, &shape, team, team.place(zero, count, zero));
    rows.load_ahead();
    rows.whole();
}

impl<'r> Shape<'r> {
    fn new(
        region: &'r Region,
        kept: &[usize],
        may_go_across: bool,
        capabilities: Capabilities,
    ) -> Self {
        let follows_memory = region.len() > FEW_ELEMENTS;
        let (mut stages, mut commute) = (Vec::new(), follows_memory);
        for node in &region.nodes {
            let inputs = node
                .inputs
                .iter()
                .map(|input| if let Source::Node(earlier) = *input { stages[earlier] } else { 0 });
            let primitive = node.operation.primitive();
            stages.push(
                inputs.max().unwrap_or(0)
                    + usize::from(matches!(primitive, Some(Primitive::Reduce(_)))),
            );
            commute &= !matches!(primitive, Some(Primitive::Reduce(Reduction::ArgMax)));
        }
        let row = RowAxes {
            is_along: kept.iter().map(|&size| size == 1).collect(),
            commute,
            may_go_across: may_go_across && follows_memory,
        };
        let matrix = Matrix::new(region, &region.shape, &row, capabilities);
        let batch = matrix.least_batch();
        Self { region, matrix, stages, batch, splits: 1, passes: 1 }
    }

    fn share_among(&mut self, team: Team) {
        let pieces = self.matrix.pieces();
        self.batch = self.batch.min(pieces.div_ceil(team.size));
        self.passes = pieces.div_ceil(team.size * self.batch);
    }

    /// Has rows that are swept again stay in registers, if a larger share, team or cluster holds them.
    fn make_resident(&mut self, usual: Team, capabilities: Capabilities) -> Option<Team> {
        (capabilities.fast_warps && self.passes > 1 && self.last_sweep() > 0).then_some(())?;
        let sizes = self
            .reductions()
            .map(|(node, _)| self.region.nodes[node].operand_type.computed_in().size());
        let most = (RESIDENT_BYTES / (self.matrix.lanes * sizes.fold(4, usize::max))).max(1);
        let (pieces, widest) =
            (self.matrix.pieces(), Team::of_group(capabilities.threads_up_to(1024)));
        let splits = |team: &Team| pieces.div_ceil(team.size * most);
        let teams = [usual].into_iter().chain((!self.matrix.goes_across()).then_some(widest));
        // A cluster's barriers cost microseconds, which pays only if it also brings in idle units.
        let is_busy = self.matrix.strips() >= capabilities.units;
        let fitting = teams.filter(|team| splits(team) <= capabilities.cluster_groups);
        let team = fitting.min_by_key(|team| is_busy && splits(team) > 1)?;
        let streamed = self.region.operands.iter().map(Operand::streamed_bytes).max()?;
        if is_busy && splits(&team) > 1 && streamed / self.matrix.rows <= CACHED_ROW_BYTES {
            return None;
        }
        (self.splits, self.passes) = (splits(&team), 1);
        self.batch = pieces.div_ceil(team.size * self.splits);
        Some(team)
    }

    /// Splits the rows if they are too few to fill the device, and gives the kernels that they then need.
    fn split(&mut self, team: Team, capabilities: Capabilities) -> Vec<Work> {
        let (passes, sweeps) = (self.passes, self.last_sweep() + 1);
        let least = 2 * sweeps * sweeps;
        let wanted = 4 * capabilities.units / team.groups(self.matrix.strips());
        self.passes = passes.div_ceil(wanted.clamp(1, passes.div_ceil(least)));
        self.splits = passes.div_ceil(self.passes);
        if self.splits == 1 {
            return vec![Work::Whole];
        }
        let reducing =
            (0..self.last_stage()).flat_map(|stage| [Work::Part(stage), Work::Join(stage)]);
        reducing
            .chain((sweeps > self.last_stage()).then(|| Work::Part(self.last_stage())))
            .collect()
    }

    fn last_stage(&self) -> usize {
        self.stages.iter().copied().max().unwrap_or(0)
    }

    /// The last stage that goes over the rows' elements.
    fn last_sweep(&self) -> usize {
        let swept = self.region.nodes.iter().zip(&self.stages).filter(|(node, _)| !node.per_row);
        swept
            .map(|(_, &stage)| stage)
            .chain([self.last_stage().saturating_sub(1)])
            .max()
            .unwrap_or(0)
    }

    /// The nodes that are reductions.
    fn reductions(&self) -> impl Iterator<Item = (usize, Reduction)> {
        self.region.nodes.iter().enumerate().filter_map(|(index, node)| {
            match node.operation.primitive() {
                Some(Primitive::Reduce(reduction)) => Some((index, reduction)),
                _ => None,
            }
        })
    }

    /// Whether this operand is updated in place.
    fn is_updated(&self, operand: usize) -> bool {
        let mut read = self.region.nodes.iter().flat_map(Node::operands);
        self.region.operands[operand].written && read.any(|other| other == operand)
    }

    /// The sweep that makes a store. What is updated in place waits for the last, since each
    /// may read it again.
    fn sweep_of(&self, (operand, node): (usize, usize)) -> usize {
        if self.is_updated(operand) { self.last_sweep() } else { self.stages[node] }
    }
}
