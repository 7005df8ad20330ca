//! The sizes of attention's tiles and blocks, and a guess at which are fastest.

use std::fmt;

use kernweave_provider::Target;
use kernweave_provider::network::ScoreInput;
use serde::{Deserialize, Serialize};

use super::problem::{AttentionProblem, has_whole_pieces};
use crate::scheduler::{HOPPER_SHARED, OUT_OF_PLACE};

/// The queries of one consumer warpgroup.
pub(super) const WARPGROUP_ROWS: usize = 64;

/// One row of a panel in shared memory.
pub(super) const LINE_BYTES: usize = 128;

/// For each score. Any further inputs are loaded straight into registers.
const MOST_STAGED_BYTES: usize = 5;

/// Room for the messages and the mbarriers.
const CONTROL_BYTES: usize = 512;

/// What the system takes of each group's shared memory.
const RESERVED_BYTES: usize = 1024;

const MOST_STAGES: usize = 4;

/// A group's consumers, the groups on a multiprocessor, the registers of a lane that can hold scores,
/// weights and sums, and the speed on an H200 as a share of the best.
const SHAPES: [(usize, usize, usize, f64); 4] =
    [(1, 1, 196, 0.7), (1, 2, 176, 0.85), (2, 1, 196, 0.97), (3, 1, 128, 1.0)];

/// The registers that are kept for a function's inputs.
const INPUT_REGISTERS: usize = 32;

/// What a block costs beside its products, in keys.
const BLOCK_OVERHEAD: usize = 16;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum MainLoop {
    Wgmma,
    MmaSync,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Schedule {
    pub main_loop: MainLoop,
    /// The queries in a tile.
    pub rows: usize,
    /// The keys in a block.
    pub keys: usize,
    /// The persistent groups on one multiprocessor.
    pub residents: usize,
}

impl Schedule {
    /// Those that can run the `problem`, the likeliest to be fastest first. There is at least one.
    pub fn ranked(problem: &AttentionProblem, target: &Target) -> Vec<Self> {
        let is_wide = problem.widths().iter().any(|&width| width > 128);
        let shapes: &[_] = if is_wide { &[(64, 32)] } else { &[(64, 64), (128, 64)] };
        let with_mma =
            |&(rows, keys)| Self { main_loop: MainLoop::MmaSync, rows, keys, residents: 1 };
        // `wgmma` exists only on compute capability 9.0.
        if target.architecture().major() != 9 {
            return shapes.iter().map(with_mma).collect();
        }
        let loads = problem.inputs().iter().any(|it| it.operand.is_some());
        let taken = problem.widths()[1] / 2 + if loads { INPUT_REGISTERS } else { 0 };
        let mut schedules = Vec::new();
        for (consumers, residents, registers, speed) in SHAPES {
            let (main_loop, rows) = (MainLoop::Wgmma, consumers * WARPGROUP_ROWS);
            let all = (16..=256).step_by(16).map(|keys| Self { main_loop, rows, keys, residents });
            let is_useful = |it: &Self| residents == 1 || it.tiles(problem) > target.units();
            // A choice must be there at other sizes too, so a few blocks are offered at all of them.
            let all = all.filter(|it| match problem.has_free_sizes {
                true => it.keys.is_power_of_two(),
                false => is_useful(it),
            });
            let fitting =
                all.filter(|it| taken + it.keys * 3 / 4 <= registers && it.stages(problem)[1] >= 2);
            let speed = |it: &Self| if is_useful(it) { speed } else { speed / OUT_OF_PLACE };
            let mut timed =
                Vec::from_iter(fitting.map(|it| (it.cost(problem, target) / speed(&it), it)));
            timed.sort_by(|a, b| a.0.total_cmp(&b.0));
            // Another tile is more worth a try than another block for the same one.
            let rest = std::iter::repeat(OUT_OF_PLACE).take_while(|_| problem.has_free_sizes);
            let timed = timed.into_iter().zip([1.0, 1.1].into_iter().chain(rest));
            schedules.extend(timed.map(|((cost, it), handicap)| (cost * handicap, it)));
        }
        schedules.sort_by(|a, b| a.0.total_cmp(&b.0));
        schedules.into_iter().map(|(_, schedule)| schedule).chain([with_mma(&shapes[0])]).collect()
    }

    /// An estimate of the time. It only has to put the best few first.
    fn cost(self, problem: &AttentionProblem, target: &Target) -> f64 {
        let [.., queries, keys] = problem.sizes();
        let (tiles, in_head) = (self.tiles(problem), queries.div_ceil(self.rows));
        let longest = keys.div_ceil(self.keys) as f64;
        let waves = if problem.attention.causal || problem.hides_keys() {
            // As if the tiles ended on a diagonal.
            let blocks = |nth: usize| {
                ((nth + 1) * self.rows + keys).saturating_sub(queries).min(keys).div_ceil(self.keys)
            };
            let mean = (0..in_head).map(blocks).sum::<usize>() as f64 / in_head as f64;
            (mean / longest * tiles as f64 / target.units() as f64).max(1.0)
        } else {
            tiles.div_ceil(target.units()) as f64
        };
        // With one stage of queries, each tile waits for its own.
        let stall = if self.stages(problem)[0] == 1 { 128.0 } else { 0.0 };
        waves * self.rows as f64 * (longest * (self.keys + BLOCK_OVERHEAD) as f64 + stall)
    }

    fn tiles(self, problem: &AttentionProblem) -> usize {
        let [batch, heads, queries, _] = problem.sizes();
        batch * heads * queries.div_ceil(self.rows)
    }

    pub fn groups(self, problem: &AttentionProblem, target: &Target) -> usize {
        match self.main_loop {
            MainLoop::Wgmma => self.tiles(problem).min(self.residents * target.units()),
            MainLoop::MmaSync => self.tiles(problem),
        }
    }

    /// A warp has 16 queries, and a warpgroup more holds the producer.
    pub fn threads(self) -> usize {
        2 * self.rows + if self.main_loop == MainLoop::Wgmma { 128 } else { 0 }
    }

    /// The bytes in the block mask, or zero without a mask function.
    pub fn masked_blocks(self, problem: &AttentionProblem) -> usize {
        let [batch, heads, queries, keys] = problem.sizes();
        let axes =
            [batch, heads, queries.div_ceil(self.rows)].into_iter().zip(problem.mask_varies());
        let tiles: usize = axes.filter(|axis| axis.1).map(|axis| axis.0).product();
        if problem.hides_keys() { tiles * keys.div_ceil(self.keys) } else { 0 }
    }

    /// Of the queries, and of the keys and values.
    pub fn stages(self, problem: &AttentionProblem) -> [usize; 2] {
        let [tile, block] = self.stage_bytes(problem);
        let room =
            (HOPPER_SHARED + RESERVED_BYTES) / self.residents - RESERVED_BYTES - CONTROL_BYTES;
        let blocks_beside = |tiles: usize| room.saturating_sub(tiles * tile) / block;
        let tiles = if blocks_beside(2) >= 2 { 2 } else { 1 };
        match self.main_loop {
            MainLoop::Wgmma => [tiles, blocks_beside(tiles).min(MOST_STAGES)],
            MainLoop::MmaSync => [1, 1],
        }
    }

    pub fn shared_bytes(self, problem: &AttentionProblem) -> usize {
        let ([tiles, blocks], [tile, block]) = (self.stages(problem), self.stage_bytes(problem));
        tiles * tile
            + blocks * block
            + if self.main_loop == MainLoop::Wgmma { CONTROL_BYTES } else { 0 }
    }

    fn stage_bytes(self, problem: &AttentionProblem) -> [usize; 2] {
        let [key, value] = problem.widths().map(|width| (2 * width).next_multiple_of(LINE_BYTES));
        let inputs: usize = self.staged_inputs(problem).iter().map(|it| self.input_bytes(it)).sum();
        [self.rows * key, self.keys * (key + value) + inputs]
    }

    /// The matrices among the functions' inputs that TMA copies to shared memory.
    pub fn staged_inputs(self, problem: &AttentionProblem) -> Vec<ScoreInput> {
        // Under dynamic limits, a block does not start on 16 bytes.
        let has_tma = self.main_loop == MainLoop::Wgmma && !problem.is_dynamic();
        let mut room = if has_tma { MOST_STAGED_BYTES } else { 0 };
        let takes = |it: &ScoreInput| {
            let fits =
                it.operand.is_some() && has_whole_pieces(&it.view) && it.view.dtype.size() <= room;
            room -= if fits { it.view.dtype.size() } else { 0 };
            fits
        };
        problem.inputs().iter().copied().filter(takes).collect()
    }

    /// What a staged `input` takes of a stage.
    pub fn input_bytes(self, input: &ScoreInput) -> usize {
        self.rows * (self.keys * input.view.dtype.size()).next_multiple_of(LINE_BYTES)
    }

    /// The kernel's name, as a profiler shows it.
    pub fn symbol(self) -> String {
        let instruction = if self.main_loop == MainLoop::MmaSync { "mma" } else { "wgmma" };
        format!("attention_{instruction}_{}x{}", self.rows, self.keys)
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let instruction = if self.main_loop == MainLoop::MmaSync { "mma.sync" } else { "wgmma" };
        let residents = if self.residents > 1 { ", two to a multiprocessor" } else { "" };
        write!(f, "{instruction} attention {}×{}{residents}", self.rows, self.keys)
    }
}
