//! Shares a narrow product out among groups and threads.
//!
//! A thread takes tiles of the matrix, which are one access wide along its contiguous axis. In a
//! step it loads several tiles and then multiplies them. A slab of the rows lasts for some steps.

use kernweave_core::backend::Capabilities;
use kernweave_jit::build::Value;
use kernweave_jit::ir::WARP;
use kernweave_jit::ir::fragment::QUAD;

use super::SLAB_BYTES;
use super::axes::Axes;
use crate::operand::{LINE_BYTES, Operand, SECTOR_BYTES, WIDEST_ACCESS};

/// What depends on the number of rows, each of which costs a thread registers.
struct Budget {
    threads: usize,
    /// The groups to aim for on each multiprocessor.
    groups: usize,
    /// The most threads to put along a contiguous K while there are groups enough. With fewer, a
    /// group takes more columns for each slab that it stages.
    along_k: usize,
}

pub(super) const FEW_ROWS: usize = 4;
const WITH_FEW_ROWS: Budget = Budget { threads: 256, groups: 3, along_k: 64 };
const WITH_MORE_ROWS: Budget = Budget { threads: 128, groups: 2, along_k: 16 };

/// The loads of the matrix that a thread has in flight.
const LOADS: usize = 8;
/// The columns that share each element of a row that a thread reads, where K is contiguous.
const COLUMNS: usize = 4;
/// Unless multiprocessors would stand idle, a group takes this many columns for each row it stages.
const COLUMNS_PER_ROW: usize = 4;
/// The most registers for a thread's sums. Only the need for wide loads takes more than half.
const SUM_REGISTERS: usize = 128;
/// The shared memory in which a group's warps add their sums.
const TOTALS_BYTES: usize = 32 << 10;

/// A matrix is small up to this many bytes for each multiprocessor.
const SMALL_BYTES: usize = 32 << 10;
/// Up to this many steps take less time than a second kernel does.
const UNSPLIT_STEPS: usize = 4;

/// Pairs are along K, then along a row of the matrix.
#[derive(Clone, Copy)]
pub(super) struct Tiling {
    /// The axis that accesses run along, and that neighbouring threads do.
    pub along: usize,
    pub tile: [usize; 2],
    pub threads: [usize; 2],
    /// The tiles in a step, the steps in a slab, the slabs in a split, and the splits of K.
    pub tiles: usize,
    pub steps: usize,
    pub slabs: usize,
    pub splits: usize,
    /// If its warps multiply fragments: the quads of a warp that lie side by side along K.
    pub quads: Option<usize>,
}

impl Tiling {
    pub fn new(axes: &Axes, wide: &Operand, capabilities: Capabilities) -> Self {
        let units = capabilities.units;
        let budget = if axes.rows <= FEW_ROWS { WITH_FEW_ROWS } else { WITH_MORE_ROWS };
        let (along, size) = (axes.closest_axis(wide), wide.dtype.size());
        let lanes = axes.access_width(wide, along, WIDEST_ACCESS / size);
        let mut tiling = Self {
            along,
            tile: [lanes; 2],
            threads: [1; 2],
            tiles: 1,
            steps: 1,
            slabs: 1,
            splits: 1,
            quads: None,
        };
        match along {
            0 => tiling.arrange_along_k(axes, &budget, units),
            _ => tiling.arrange_along_rows(axes, size, &budget, capabilities),
        }
        // Whole warps, since they shuffle.
        tiling.threads[0] = tiling.threads[0].max(WARP.div_ceil(tiling.threads[1]));
        tiling.divide_k(axes, size, &budget, units);
        tiling
    }

    pub fn threads(&self) -> usize {
        self.threads[0] * self.threads[1]
    }

    /// The columns that a group takes.
    pub fn columns(&self) -> usize {
        self.threads[1] * self.tile[1]
    }

    pub fn groups(&self, axes: &Axes) -> usize {
        axes.batch * self.splits * axes.columns.div_ceil(self.columns())
    }

    /// The length of a step along K.
    pub fn step_len(&self) -> usize {
        self.tiles * self.threads[0] * self.tile[0]
    }

    /// The part of a step that one quad takes.
    pub fn quad_len(&self) -> usize {
        self.tiles * QUAD * self.tile[0]
    }

    pub fn slab_len(&self) -> usize {
        self.steps * self.step_len()
    }

    /// The batch, K and column of the `nth` run of the tile that begins `at` those. Past the last
    /// column, that one is read again. Those sums are never stored.
    pub fn run_start<'b>(&self, axes: &Axes, at: [Value<'b>; 3], nth: usize) -> [Value<'b>; 3] {
        let [batch, k, column] = at;
        match self.along {
            0 => [batch, k, (column + nth).at_most(axes.columns - 1)],
            _ => [batch, k + nth, column.at_most(axes.columns - self.tile[1])],
        }
    }

    /// For rows that are staged whole.
    pub fn use_one_slab(&mut self) {
        (self.steps, self.slabs) = (self.steps * self.slabs, 1);
    }

    fn arrange_along_k(&mut self, axes: &Axes, budget: &Budget, units: usize) {
        let pieces = axes.k / self.tile[0];
        let most = budget.threads.min(pieces.next_power_of_two());
        let least = (pieces / LOADS).clamp(LINE_BYTES / WIDEST_ACCESS, budget.along_k);
        let columns = columns_within(axes, SUM_REGISTERS / 2).min(COLUMNS);
        self.tile[1] = columns.min(axes.columns.next_power_of_two());
        self.threads[0] = most.min(1 << least.ilog2());
        loop {
            let across = axes.columns.div_ceil(self.tile[1]).next_power_of_two();
            self.threads[1] = across.min(budget.threads / self.threads[0]);
            let amortised = self.columns() / 2 >= COLUMNS_PER_ROW * axes.rows;
            let wanted = if amortised { budget.groups * units } else { units };
            if self.groups(axes) < wanted && self.threads[0] < most {
                self.threads[0] *= 2;
            } else if self.groups(axes) < units && self.tile[1] >= 2 * axes.rows {
                self.tile[1] /= 2;
            } else {
                return;
            }
        }
    }

    fn arrange_along_rows(
        &mut self,
        axes: &Axes,
        size: usize,
        budget: &Budget,
        capabilities: Capabilities,
    ) {
        let Capabilities { units, shared_bytes, .. } = capabilities;
        let lanes = self.tile[1].min(columns_within(axes, SUM_REGISTERS));
        // Consecutive values of K, so that one access to the slab serves a tile.
        let depth = (WIDEST_ACCESS / size).min(1 << axes.k.trailing_zeros());
        self.tile = [depth.min(loads(axes, lanes)), lanes];

        let totals = budget.threads / WARP * axes.rows * lanes * axes.sum_type.size();
        let most = (axes.columns / lanes).next_power_of_two().min(WARP);
        let room = TOTALS_BYTES.min(shared_bytes - SLAB_BYTES);
        let most = most.min(1 << (room / totals).max(1).ilog2());
        let small = axes.batch * axes.k * axes.columns * size <= units * SMALL_BYTES;
        // Neighbours should read a line together, or a sector where only latency counts.
        let least = most.min(if small { SECTOR_BYTES } else { LINE_BYTES } / (lanes * size));
        let fills = |&across: &usize| {
            axes.batch * axes.columns.div_ceil(across * lanes) >= budget.groups * units
        };
        let mut choices = (least.ilog2()..=most.ilog2()).rev().map(|power| 1 << power);
        // A large matrix with few columns is better read in long runs, with K split.
        let across = choices.find(fills).unwrap_or(if small { least } else { most });
        let down = (axes.k / self.tile[0]).next_power_of_two().min(budget.threads / across);
        self.threads = [down, across];
    }

    fn divide_k(&mut self, axes: &Axes, size: usize, budget: &Budget, units: usize) {
        // A "turn" is one tile for each thread.
        let turn = self.threads[0] * self.tile[0];
        let (turns, in_slab) =
            (axes.k.div_ceil(turn), (SLAB_BYTES / (axes.rows * turn * size)).max(1));
        let tiles = (loads(axes, self.tile[1]) / self.tile[1 - self.along]).clamp(1, in_slab);
        let steps = turns.div_ceil(tiles);
        self.tiles = turns.div_ceil(steps);

        let groups = self.groups(axes);
        let splits = if groups < units && steps > UNSPLIT_STEPS {
            (2 * budget.groups * units).div_ceil(groups).min(steps / 2)
        } else {
            1
        };
        let in_split = steps.div_ceil(splits);
        self.slabs = in_split.div_ceil(in_slab / self.tiles);
        self.steps = in_split.div_ceil(self.slabs);
        self.splits = steps.div_ceil(self.steps * self.slabs);
    }
}

/// The greatest power of two of columns whose sums fit in this many registers, and at least one.
fn columns_within(axes: &Axes, registers: usize) -> usize {
    1 << (registers / (axes.rows * axes.sum_type.size().div_ceil(4))).max(1).ilog2()
}

/// The loads that a thread has registers for, beside the sums of this many columns.
fn loads(axes: &Axes, columns: usize) -> usize {
    if columns > columns_within(axes, SUM_REGISTERS / 2) { LOADS / 2 } else { LOADS }
}
