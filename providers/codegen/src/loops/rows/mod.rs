//! Reductions, with the element-wise work before, between and after them.
//!
//! A "row" is the elements that reduce to one value. A core takes a tile of rows, and sweeps over it
//! once for each stage of reductions. The vectors lie along the rows or across them, as memory does.
//! If there are too few tiles to keep the cores busy, rows are split, and each sweep is a kernel.

mod sweeps;
mod tile;

use std::cmp::Reverse;

use kernweave_core::backend::Capabilities;
use kernweave_core::ops::Reduction;
use kernweave_core::planner::Program;
use kernweave_core::provider::Layout;
use kernweave_jit::build::{IntoValue, LONGEST_CHAIN};
use sweeps::Sweeps;
use tile::Tile;

use super::{FOLDED_LANES, GRAIN, Pieces, even_part};
use crate::addressing::gcd;
use crate::emit::kernel;
use crate::operand::Operand;
use crate::region::Region;

/// The accumulators along a row. They lie in memory, and with so many no addition waits for the last.
const LANES: usize = 128;
/// The most rows in a tile, with vectors along them and across them.
const ROWS_ALONG: usize = 64;
const ROWS_ACROSS: usize = 2048;
/// A tile that is swept again should stay in the first-level cache.
const SWEPT_ELEMENTS: usize = 4096;
/// No value or state that a row keeps has more bytes.
const STATE_BYTES: usize = Reduction::STATE_LEN * size_of::<f64>();

/// A region as a matrix that is reduced along its rows.
struct Tiling<'r> {
    region: &'r Region,
    sweeps: Sweeps,
    /// By operand: its axes from row to row, and along a row.
    axes: Vec<[Layout; 2]>,
    /// The rows of a tile, and the columns that one loop takes.
    rows: Pieces,
    columns: Pieces,
    /// A vector holds an element of each of several rows.
    is_across: bool,
    /// Elements that a later sweep needs are kept for it, and not computed again.
    keeps_elements: bool,
    /// The parts that a row is split into.
    splits: usize,
}

pub(crate) fn program(region: &Region, kept: &[usize], capabilities: Capabilities) -> Program {
    let tiling = Tiling::new(region, kept, capabilities);
    let Tiling { rows, splits, .. } = tiling;
    let reductions = tiling.sweeps.reductions_before(tiling.sweeps.all.len());
    let words =
        if splits > 1 { reductions * Reduction::STATE_LEN * splits * rows.total } else { 0 };
    let launch = |suffix: &str, splits: usize, elements: usize, body: &dyn Fn(&mut Tile<'_>)| {
        let count = rows.count() * splits;
        let in_group = (GRAIN / (rows.len * elements)).clamp(1, count);
        kernel(region, suffix, count.div_ceil(in_group), 1, words, |emitter| {
            let first = emitter.builder.group_index().cast(emitter.index) * in_group;
            emitter.builder.repeat((count.like(first) - first).at_most(in_group), |nth| {
                let number = first + nth;
                body(&mut Tile::new(emitter, &tiling, number / splits, number % splits));
            });
        })
    };
    let columns = tiling.columns.total.div_ceil(splits);
    let kernels = if splits == 1 {
        vec![launch("", 1, columns, &|tile| tile.whole())]
    } else {
        let sweeps = tiling.sweeps.all.iter().enumerate().filter(|(_, sweep)| !sweep.is_empty());
        let part = |stage| launch(&format!("_parts{stage}"), splits, columns, &|it| it.part(stage));
        let has_row_results = region.stores.iter().any(|&(_, node)| region.nodes[node].per_row);
        let join = has_row_results.then(|| launch("_join", 1, splits, &|tile| tile.join()));
        sweeps.map(|(stage, _)| part(stage)).chain(join).collect()
    };
    Program { kernels, workspace_bytes: words * size_of::<u64>(), ..Program::default() }
}

impl<'r> Tiling<'r> {
    fn new(region: &'r Region, kept: &[usize], capabilities: Capabilities) -> Self {
        let (sweeps, rows) = (Sweeps::new(region), kept.iter().product::<usize>());
        let sizes = [rows, region.len() / rows];
        let largest =
            (0..region.operands.len()).max_by_key(|&id| region.operands[id].memory_bytes());
        // A long row is taken in memory's order, unless positions in it matter. A broadcast axis comes first.
        let mut order = Vec::from_iter(0..kept.len());
        let mut reductions = sweeps.all.iter().flat_map(|sweep| &sweep.reductions);
        if let Some(id) = largest
            && sizes[1] > LANES
            && reductions.all(|&(_, it)| it != Reduction::ArgMax)
        {
            order.sort_by_key(|&axis| {
                Reverse(region.operands[id].layout.strides()[axis].wrapping_sub(1))
            });
        }
        let split = |operand: &Operand| {
            let all = Vec::from_iter(operand.layout.axes());
            [false, true].map(|along| {
                let side = order.iter().filter(|&&axis| (kept[axis] == 1) == along);
                Layout::from_axes(side.map(|&axis| all[axis]), 0).merged()
            })
        };
        let axes = Vec::from_iter(region.operands.iter().map(split));
        let runs = [0, 1].map(|side| {
            axes.iter().filter_map(|it| it[side].shape().last()).copied().fold(sizes[side], gcd)
        });
        let lies_across = largest.is_some_and(|id| {
            let [across, along] = axes[id].each_ref().map(inner_stride);
            across == 1 && along != 1
        });
        let is_across = (lies_across && runs[0] >= FOLDED_LANES / 2)
            || (runs[1] < FOLDED_LANES && runs[0] > runs[1]);

        // A quarter of the room is for what each row has one of, and the rest for the kept elements.
        let room = capabilities.private_bytes;
        let states = region.nodes.iter().filter(|node| node.per_row).count() * STATE_BYTES;
        let fitting = room / 4 / (states * if is_across { 2 } else { FOLDED_LANES / 2 });
        let kept_rows = (room * 3 / 4).checked_div(sweeps.kept_bytes(region) * sizes[1]);
        let least = if is_across { FOLDED_LANES.min(runs[0]) } else { 1 };
        let keeps_elements = kept_rows.is_some_and(|rows| rows >= least);
        // A prologue has no workspace: that is its product's.
        let can_split = region.unused_arguments == [0; 2];
        let wanted = match is_across {
            true if can_split && !keeps_elements && sizes[1] >= FOLDED_LANES => ROWS_ACROSS,
            true => (GRAIN / sizes[1]).max(ROWS_ALONG).min(rows.div_ceil(capabilities.units)),
            // The lanes of a vector of rows are folded together.
            false if sweeps.is_single() => (GRAIN / sizes[1])
                .max((rows / (8 * capabilities.units)).min(FOLDED_LANES))
                .min(ROWS_ALONG),
            false => (SWEPT_ELEMENTS / sizes[1]).min(ROWS_ALONG),
        };
        let most = wanted.min(fitting).min(kept_rows.filter(|_| keeps_elements).unwrap_or(wanted));
        let unit = if is_across || most >= FOLDED_LANES { FOLDED_LANES } else { 1 };
        let rows = Pieces::new(rows, runs[0], even_part(runs[0], most, unit));
        let longest = if is_across { LONGEST_CHAIN / 4 } else { LANES };
        let columns = Pieces::new(sizes[1], runs[1], longest);

        let worthwhile = (rows.len * sizes[1] / (2 * GRAIN)).clamp(1, columns.count());
        let is_busy = !sweeps.is_single() && rows.count() >= capabilities.units;
        let splits = if can_split && !is_busy { 4 * capabilities.units / rows.count() } else { 1 };
        let splits =
            columns.count().div_ceil(columns.count().div_ceil(splits.clamp(1, worthwhile)));
        let keeps_elements = keeps_elements && splits == 1;
        Self { region, sweeps, axes, rows, columns, is_across, keeps_elements, splits }
    }
}

fn inner_stride(layout: &Layout) -> usize {
    layout.strides().last().copied().unwrap_or(0)
}
