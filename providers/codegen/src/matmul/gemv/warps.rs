//! Shares a narrow product out among the warps that multiply [fragments](super::fragments).
//!
//! Wide groups stage the rows less often, narrow ones fill the device more evenly, and splitting K
//! gives both for the price of a second kernel. A rough count of cycles decides between them.

use kernweave_core::backend::Capabilities;
use kernweave_jit::ir::WARP;
use kernweave_jit::ir::fragment::{QUAD, SIDE};

use super::accumulators::{DEPTH, QUADS, SUMS_STORED};
use super::axes::Axes;
use super::runs::Runs;
use super::slab_shape::LINE;
use super::tiling::Tiling;
use crate::addressing::common_multiple;
use crate::operand::WIDEST_ACCESS;

/// The warps in a group, and on a multiprocessor.
const LEAST_WARPS: usize = 4;
const MOST_WARPS: usize = 16;

/// Shared memory comes out of the L1 cache, which must keep room for the loads in flight.
const MOST_SHARED_BYTES: usize = 168 << 10;
/// Nothing hides the wait for the first slab, so one of several is no larger unless a step is.
const RING_SLAB_BYTES: usize = 32 << 10;

/// The cycles that a multiprocessor takes, as measured on Hopper with 4-bit weights. The first three
/// are for each element of the matrix, and the second and third for each row too.
const DECODE_CYCLES: f64 = 0.03;
const MULTIPLY_CYCLES: f64 = 0.0005;
/// A lane's columns share this.
const READ_ROW_CYCLES: f64 = 0.002;
/// Each step visits a column anew. Short visits use the memory poorly.
const VISIT_CYCLES: f64 = 1.2;
/// For each element that it stages or computes, and for each sum that it hands on.
const STAGE_CYCLES: f64 = 0.022;
const PROLOGUE_CYCLES: f64 = 0.2;
const SUM_CYCLES: f64 = 0.1;
const LAUNCH_CYCLES: f64 = 3000.0;
/// Nothing hides the first loads of groups that start once others have ended.
const WAVE_CYCLES: f64 = 2000.0;

/// The bytes in an element of either factor.
const SIZE: usize = 2;

pub(super) struct Planner<'a> {
    pub axes: &'a Axes,
    pub runs: Runs,
    pub has_prologue: bool,
    pub capabilities: Capabilities,
}

impl Planner<'_> {
    /// `None` if no slab fits.
    pub fn tiling(&self) -> Option<Tiling> {
        let Self { axes, ref runs, .. } = *self;
        let powers = |most: usize| (0..=most.ilog2()).map(|power| 1 << power);
        let tiles = match runs.along {
            0 => [4, 2]
                .map(|columns| [common_multiple([runs.len.max(DEPTH), axes.k]), columns])
                .to_vec(),
            _ => {
                let columns = runs.len.clamp(2, if axes.rows > SIDE { 4 } else { 8 });
                vec![[
                    common_multiple([2 * DEPTH, axes.k]),
                    common_multiple([columns, axes.columns]),
                ]]
            }
        };
        let mut choices = Vec::new();
        for warps in powers(self.most_warps()).filter(|&warps| warps >= LEAST_WARPS) {
            for (tile, down) in
                tiles.iter().flat_map(|&tile| powers(warps).map(move |it| (tile, it)))
            {
                let whole = self.arranged(tile, [down, warps / down]);
                let splits = powers(axes.k.div_ceil(whole.step_len()));
                choices.extend(splits.filter_map(|splits| self.divided(whole, splits)));
            }
        }
        choices.into_iter().min_by_key(|tiling| self.cycles(tiling) as u64)
    }

    fn most_warps(&self) -> usize {
        if is_light(self.axes, self.runs.along) { MOST_WARPS } else { MOST_WARPS / 2 }
    }

    /// A group of so many `warps` along K and along a row.
    fn arranged(&self, tile: [usize; 2], warps: [usize; 2]) -> Tiling {
        let Self { axes, ref runs, .. } = *self;
        // A quad reads whole lines of the slab.
        let quad_len = (QUAD * tile[0]).max(LINE * WIDEST_ACCESS / SIZE).max(runs.period);
        // Quads lie along K only as far as they divide it, since a ragged end costs every step a select.
        let room =
            if runs.along == 0 && axes.k.is_multiple_of(quad_len) { QUADS / axes.rows } else { 1 };
        let quads = common_multiple([1 << room.max(1).ilog2(), axes.k / quad_len]);
        Tiling {
            along: runs.along,
            tile,
            threads: [warps[0] * quads * QUAD, warps[1] * QUADS / quads],
            tiles: quad_len / (QUAD * tile[0]),
            steps: 1,
            slabs: 1,
            splits: 1,
            quads: Some(quads),
        }
    }

    /// With K in up to so many `splits`, and those in slabs.
    fn divided(&self, mut tiling: Tiling, splits: usize) -> Option<Tiling> {
        let Self { axes, capabilities, .. } = *self;
        let steps = axes.k.div_ceil(tiling.step_len());
        let (in_split, step_bytes) = (steps.div_ceil(splits), axes.rows * tiling.step_len() * SIZE);
        tiling.splits = splits;
        let totals = tiling.threads[0] / QUAD * axes.rows * (tiling.columns() + SUMS_STORED);
        let shared = MOST_SHARED_BYTES.min(capabilities.shared_bytes / 4 * 3);
        let room =
            (shared / self.resident_groups(&tiling)).checked_sub(totals * size_of::<f32>())?;
        let in_slab = match in_split * step_bytes <= room {
            true => in_split,
            false => (room / 2 / step_bytes).min((RING_SLAB_BYTES / step_bytes).max(1)),
        };
        (in_slab > 0).then_some(())?;
        tiling.slabs = in_split.div_ceil(in_slab);
        tiling.steps = in_split.div_ceil(tiling.slabs);
        tiling.splits = steps.div_ceil(tiling.steps * tiling.slabs);
        Some(tiling)
    }

    /// Those of the busiest multiprocessor.
    fn groups(&self, tiling: &Tiling) -> usize {
        tiling.groups(self.axes).div_ceil(self.capabilities.units)
    }

    fn resident_groups(&self, tiling: &Tiling) -> usize {
        self.groups(tiling).min(self.most_warps() * WARP / tiling.threads())
    }

    fn cycles(&self, tiling: &Tiling) -> f64 {
        let (axes, groups) = (self.axes, self.groups(tiling) as f64);
        let (rows, columns) = (axes.rows as f64, tiling.columns() as f64);
        let k = groups * (tiling.slabs * tiling.slab_len()) as f64;

        let for_row = MULTIPLY_CYCLES + READ_ROW_CYCLES / tiling.tile[1] as f64;
        let multiplying =
            k * columns * (DECODE_CYCLES + axes.rows.next_multiple_of(QUADS) as f64 * for_row);
        // A scheduler with one warp idles about a third of the time, and one with two much less.
        let warps = (self.resident_groups(tiling) * tiling.threads() / WARP) as f64;
        let stalls = multiplying * 0.5 * (LEAST_WARPS as f64 / warps).powi(2);
        let visits = k / tiling.step_len() as f64 * columns * VISIT_CYCLES;
        let prologue =
            if self.has_prologue { (k * rows * PROLOGUE_CYCLES).min(LAUNCH_CYCLES) } else { 0.0 };
        let sums = groups * rows * columns * SUM_CYCLES;
        let join = if tiling.splits > 1 { LAUNCH_CYCLES + 4.0 * sums } else { 0.0 };
        let waves = self.groups(tiling).div_ceil(self.resident_groups(tiling)) as f64;
        multiplying
            + waves * WAVE_CYCLES
            + stalls
            + visits
            + k * rows * STAGE_CYCLES
            + prologue
            + sums * (tiling.threads[0] / QUAD) as f64
            + join
    }
}

/// Whether a lane has so few sums and loads that the most warps have registers for them.
fn is_light(axes: &Axes, along: usize) -> bool {
    axes.rows <= SIDE && along == 0
}

/// The groups that a multiprocessor should hold, where a compiler would try for more and spill registers.
pub(super) fn groups_to_hold(axes: &Axes, tiling: &Tiling) -> Option<usize> {
    is_light(axes, tiling.along).then(|| MOST_WARPS * WARP / tiling.threads())
}
