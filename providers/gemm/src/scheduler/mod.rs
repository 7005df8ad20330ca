//! The ways of cutting a product into tiles, and what each needs of a multiprocessor.

mod grid;
mod loaded;
mod partition;
mod ranking;

use std::fmt;

pub(crate) use grid::{Grid, TEMPLATES};
use kernweave_provider::{DType, Target};
pub(crate) use loaded::LoadedScheduler;
pub(crate) use partition::Partition;
pub(crate) use ranking::{LIKELY_SCHEDULES, MULTIPROCESSOR_BYTES, OUT_OF_PLACE};
use serde::{Deserialize, Serialize};

use crate::fused::{FusedGemm, WarpTile};
use crate::loader::{Packings, Side, UNPACKED};

/// The rows or columns of a sub-tile, and the bytes of K in a K block.
pub(crate) const SUB_TILE: usize = 64;
pub(crate) const K_BLOCK_BYTES: usize = 128;

/// A group's shared memory on Hopper, on an A100, and on the other GPUs that run `mma.sync`.
pub(crate) const HOPPER_SHARED: usize = 227 << 10;
const A100_SHARED: usize = 163 << 10;
pub(crate) const AMPERE_SHARED: usize = 99 << 10;
/// Each stage has two barriers.
const BARRIER_BYTES: usize = 16;
pub(crate) const CONSUMER_WARPS: usize = 8;
/// The most that a consumer warp's epilogue ring may take from the pipeline's stages.
pub(crate) const RING_BYTES: usize = 4096;

#[derive(Clone, Copy, Hash, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum MainLoop {
    /// `wgmma`, with two warpgroups on each tile.
    Cooperative,
    /// `wgmma`, with the two warpgroups on alternate tiles.
    PingPong,
    /// `mma.sync`.
    MmaSync,
    /// FMAs, for f32 that must not be rounded to TF32.
    Simt,
}

impl MainLoop {
    /// Whether a group takes one tile, and all its warps both load and multiply.
    pub fn is_multistage(self) -> bool {
        matches!(self, Self::MmaSync | Self::Simt)
    }

    /// Whether the accumulators are promoted: added into other `f32` registers at intervals. Tensor cores
    /// keep only 14 bits of an FP8 sum, and truncate any other, which adds up along a deep K. So do the
    /// roundings of FMAs, of which there are more.
    pub fn promotes(self, gemm: &FusedGemm) -> bool {
        let deepest_unpromoted = if self == Self::Simt { 1 << 12 } else { 1 << 16 };
        gemm.sum_type == DType::F32
            && (gemm.a.dtype.size() == 1 || depths(gemm).sum::<usize>() > deepest_unpromoted)
    }
}

#[derive(Clone, Copy, Hash, Serialize, Deserialize)]
pub(crate) struct Schedule {
    pub main_loop: MainLoop,
    pub rows: usize,
    /// Of all the products together.
    pub columns: usize,
    /// The groups that share a right operand.
    pub cluster: usize,
    pub partition: Partition,
    pub packing: Packings,
}

impl Schedule {
    pub fn warp_tile(self, gemm: &FusedGemm) -> WarpTile {
        let columns = self.columns / gemm.products;
        let stages_bytes = self.stages(gemm) * self.stage_bytes(gemm);
        if self.main_loop.is_multistage() {
            // Square parts load the fewest fragments, but a warp must hold whole spans, and the whole rows of a chain.
            let warps = self.warps_on_a_tile();
            let across =
                if gemm.fits_in_a_warp(columns / (warps / 2)) { warps / 2 } else { warps / 4 };
            let ring = self.stages(gemm) * self.tiles_bytes() / warps;
            return WarpTile::new(self.rows / (warps / across) / 16, 16, columns / across, ring);
        }
        let spare = (self.room(gemm) - stages_bytes) / CONSUMER_WARPS / 128 * 128;
        let blocks = self.rows / 16 / self.warps_on_a_tile();
        WarpTile::new(blocks, SUB_TILE, columns, spare.min(gemm.ring_bytes(4))).with_copy_engine()
    }

    pub fn warps_on_a_tile(self) -> usize {
        match self.main_loop {
            MainLoop::Cooperative => 8,
            MainLoop::MmaSync if self.is_wide() => 8,
            _ => 4,
        }
    }

    pub fn groups(self) -> u32 {
        (self.partition.clusters * self.cluster) as u32
    }

    pub fn threads(self, gemm: &FusedGemm) -> u32 {
        if self.main_loop.is_multistage() {
            32 * self.warps_on_a_tile() as u32
        } else {
            128 * (2 + self.producers(gemm))
        }
    }

    /// The warpgroups that fill the pipeline. Loads through registers need all that the accumulators leave
    /// room for. But a warp must not get a whole pipeline ahead, or it would take one phase for another.
    pub fn producers(self, gemm: &FusedGemm) -> u32 {
        let has_turns = self.filled_sub_tiles(gemm) * self.stages(gemm) >= 8;
        if has_turns && self.accumulator_registers(gemm) <= 64 { 2 } else { 1 }
    }

    /// For each thread of a producer, and of a consumer.
    pub fn registers(self, gemm: &FusedGemm) -> [usize; 2] {
        match (self.filled_sub_tiles(gemm), self.producers(gemm)) {
            (0, _)
                if !self.partition.shares_tiles()
                    && gemm.groups.is_none()
                    && !is_block_scaled(gemm) =>
            {
                [24, 240]
            }
            (0, _) => [40, 232],
            (_, 1) => [104, 200],
            _ => [96, 160],
        }
    }

    pub fn stages(self, gemm: &FusedGemm) -> usize {
        let (rings, most) = match self.main_loop {
            MainLoop::MmaSync | MainLoop::Simt => (0, 4),
            _ => (CONSUMER_WARPS * gemm.ring_bytes(2).min(RING_BYTES), 12),
        };
        (self.room(gemm).saturating_sub(rings) / self.stage_bytes(gemm)).min(most)
    }

    /// What the kernel does not declare itself.
    pub fn shared_bytes(self, gemm: &FusedGemm) -> usize {
        let rings = match self.main_loop {
            MainLoop::MmaSync | MainLoop::Simt => 0,
            _ => CONSUMER_WARPS * self.warp_tile(gemm).ring_bytes,
        };
        self.stages(gemm) * self.stage_bytes(gemm) + gemm.link_bytes() + rings
    }

    /// The kernel's name, as a profiler shows it.
    pub fn symbol(self) -> String {
        let instruction = match self.main_loop {
            MainLoop::Cooperative | MainLoop::PingPong => "wgmma",
            MainLoop::MmaSync => "mma",
            MainLoop::Simt => "simt",
        };
        format!("matmul_{instruction}_{}x{}", self.rows, self.columns)
    }

    /// The shared memory for the stages and the rings. Those start on 1 KiB, after any table of groups.
    fn room(self, gemm: &FusedGemm) -> usize {
        let table = gemm.groups.map_or(0, |it| 2 * (it.count + 2) * size_of::<u32>());
        let all = match self.main_loop {
            MainLoop::MmaSync if self.is_wide() => A100_SHARED,
            MainLoop::MmaSync | MainLoop::Simt => AMPERE_SHARED,
            _ => HOPPER_SHARED,
        };
        all.saturating_sub(table.next_multiple_of(1024) + gemm.link_bytes())
    }

    /// Whether its tile is too large for four warps.
    fn is_wide(self) -> bool {
        self.rows * self.columns > 128 * 128
    }

    fn tiles_bytes(self) -> usize {
        (self.rows + self.columns) * K_BLOCK_BYTES
    }

    fn stage_bytes(self, gemm: &FusedGemm) -> usize {
        let scales = if is_block_scaled(gemm) { self.rows + self.columns } else { 0 };
        let barriers = if self.main_loop.is_multistage() { 0 } else { BARRIER_BYTES };
        self.tiles_bytes() + scales * size_of::<f32>() + barriers
    }

    /// The sides that TMA cannot load, each with its sub-tiles in a stage.
    fn filled_sides(self, gemm: &FusedGemm) -> impl Iterator<Item = (Side<'_>, usize)> {
        let sides = gemm.sides().into_iter().zip([self.rows, self.columns].map(|it| it / SUB_TILE));
        sides.filter(|(side, _)| !side.has_whole_pieces())
    }

    fn filled_sub_tiles(self, gemm: &FusedGemm) -> usize {
        self.filled_sides(gemm).map(|(_, sub_tiles)| sub_tiles).sum()
    }

    /// Of each thread. The more they are, the fewer the epilogue has.
    fn accumulator_registers(self, gemm: &FusedGemm) -> usize {
        let sums = self.rows * self.columns / 32 / self.warps_on_a_tile();
        // A chain also holds the next product's left side.
        let left = if gemm.links.is_empty() { 0 } else { sums / 2 };
        let unpromoted = match self.main_loop {
            _ if !self.main_loop.promotes(gemm) => 0,
            MainLoop::Cooperative | MainLoop::PingPong => SUB_TILE * self.columns / 128,
            MainLoop::MmaSync => 0,
            MainLoop::Simt => sums,
        };
        left + sums * gemm.sum_type.size() / 4 + unpromoted
    }
}

fn is_block_scaled(gemm: &FusedGemm) -> bool {
    gemm.sides().iter().any(|side| side.is_block_scaled())
}

pub(crate) fn k_blocks(gemm: &FusedGemm) -> usize {
    depths(gemm).map(|k| (k * gemm.a.dtype.size()).div_ceil(K_BLOCK_BYTES)).sum()
}

/// Of each product of a sum.
fn depths(gemm: &FusedGemm) -> impl Iterator<Item = usize> {
    gemm.summand.map(|it| it.k).into_iter().chain([gemm.k])
}

/// Whether `gemm` is of f32 that tensor cores may not round.
pub(crate) fn needs_simt(gemm: &FusedGemm, target: &Target) -> bool {
    gemm.a.dtype == DType::F32 && !target.tf32()
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.main_loop {
            MainLoop::Cooperative => "wgmma",
            MainLoop::PingPong => "wgmma ping-pong",
            MainLoop::MmaSync => "mma.sync",
            MainLoop::Simt => "SIMT",
        };
        let cluster = if self.cluster > 1 { " in pairs" } else { "" };
        let packed = if self.packing == UNPACKED { "" } else { ", repacked" };
        write!(f, "{name} {}×{}{cluster}{}{packed}", self.rows, self.columns, self.partition)
    }
}
