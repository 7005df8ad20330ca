//! Which schedules can run a product, and a guess at which is fastest.

use kernweave_provider::{DType, Target};

use super::{MainLoop, Partition, SUB_TILE, Schedule, k_blocks, needs_simt};
use crate::fused::{FusedGemm, Prologue};
use crate::loader::{Packing, Side};

/// Quick tuning times this many. Only half of them share tiles along K, whose gain is harder to guess.
pub(crate) const LIKELY_SCHEDULES: usize = 4;

/// A main loop, a tile's rows and columns, and its speed on an H100, alone and in clusters of two, as a
/// share of the best. Small tiles are bound by the L2 cache.
const SHAPES: &[(MainLoop, usize, usize, [f64; 2])] = &[
    (MainLoop::Cooperative, 128, 256, [1.0, 1.01]),
    (MainLoop::Cooperative, 256, 128, [0.94, 0.98]),
    (MainLoop::Cooperative, 128, 192, [0.97, 0.98]),
    (MainLoop::Cooperative, 128, 128, [0.81, 0.85]),
    (MainLoop::Cooperative, 128, 64, [0.46, 0.51]),
    (MainLoop::PingPong, 128, 192, [0.97, 0.96]),
    (MainLoop::PingPong, 64, 256, [0.97, 0.81]),
    (MainLoop::PingPong, 128, 128, [0.85, 0.98]),
    (MainLoop::PingPong, 64, 128, [0.59, 0.62]),
    (MainLoop::PingPong, 128, 64, [0.45, 0.50]),
    (MainLoop::PingPong, 64, 64, [0.39, 0.42]),
    (MainLoop::MmaSync, 128, 256, [0.44, 0.0]),
    (MainLoop::MmaSync, 128, 128, [0.43, 0.0]),
    (MainLoop::MmaSync, 64, 128, [0.39, 0.0]),
    (MainLoop::MmaSync, 128, 64, [0.38, 0.0]),
    (MainLoop::MmaSync, 64, 64, [0.33, 0.0]),
    (MainLoop::Simt, 128, 128, [0.105, 0.0]),
    (MainLoop::Simt, 64, 128, [0.09, 0.0]),
    (MainLoop::Simt, 128, 64, [0.095, 0.0]),
    (MainLoop::Simt, 64, 64, [0.08, 0.0]),
];

/// For each cycle: what the GPU's memory gives, and what one multiprocessor can take in.
const MEMORY_BYTES: f64 = 1800.0;
pub(crate) const MULTIPROCESSOR_BYTES: f64 = 48.0;
/// The cycles of starting a tile, of one more launch, of parts going through memory, and of a warp that
/// fills a sub-tile, through registers or with copies.
const TILE: f64 = 200.0;
const LAUNCH: f64 = 4000.0;
const FIX_UP: f64 = 2500.0;
const FILLING: f64 = 2000.0;
const COPYING: f64 = 600.0;
/// However small the parts are, a warp waits for them two at a time.
const PART_LATENCY: f64 = 300.0;

/// Ranks a kernel low that is offered only because it suits other sizes.
pub(crate) const OUT_OF_PLACE: f64 = 4.0;

/// A schedule and its cycles.
type Estimate = (f64, Schedule);

impl Schedule {
    /// Those that can run `gemm`, the likeliest to be fastest first. It says which sides are `constant`.
    pub fn ranked(gemm: &FusedGemm, constant: [bool; 4], target: &Target) -> Vec<Self> {
        let (mut likely, mut others) = (Vec::<Self>::new(), Vec::new());
        for (_, schedule) in Self::estimates(gemm, constant, target) {
            let is_shared = |it: &&Self| it.partition.streamed > 0;
            let shared = likely.iter().chain([&schedule]).filter(is_shared).count();
            let has_room = likely.len() < LIKELY_SCHEDULES && shared <= LIKELY_SCHEDULES / 2;
            if has_room { &mut likely } else { &mut others }.push(schedule);
        }
        [likely, others].concat()
    }

    /// A guess at the time with `gemm`'s loads fused, over that with those sides stored first.
    pub fn cost_of_fusing(gemm: &FusedGemm, target: &Target) -> f64 {
        let (mut stored, mut before) = (gemm.clone(), 0.0);
        for side in gemm.sides().into_iter().filter(|side| side.is_virtual()) {
            stored.prologues[side.nth] = Prologue::None;
            before += (gemm.siblings * side.sources()) as f64 * storing(side);
        }
        let least = |gemm| Self::estimates(gemm, [false; 4], target).first().map_or(1.0, |it| it.0);
        if before == 0.0 { 0.0 } else { least(gemm) / (before + least(&stored)) }
    }

    /// The least first.
    fn estimates(gemm: &FusedGemm, constant: [bool; 4], target: &Target) -> Vec<Estimate> {
        let (mut estimates, second) = (Vec::new(), gemm.second_product());
        for packing in gemm.packings(constant) {
            let packed = gemm.packed(packing);
            if !has_one_main_loop(&packed) {
                continue;
            }
            let sides = gemm.sides_with(second.as_ref()).zip(packing);
            let before: f64 =
                sides.filter(|it| it.1 == Packing::EachRun).map(|it| storing(it.0)).sum();
            for &(main_loop, rows, columns, speeds) in SHAPES {
                let partition = Partition::whole(0);
                let shape = Self { main_loop, rows, columns, cluster: 1, partition, packing };
                let forms = shape.forms(&packed, target, speeds).into_iter();
                estimates.extend(forms.map(|(cycles, form)| (before + cycles, form)));
            }
        }
        estimates.sort_by(|a, b| a.0.total_cmp(&b.0));
        estimates
    }

    /// This shape alone, in clusters, and shared along K.
    fn forms(self, gemm: &FusedGemm, target: &Target, speeds: [f64; 2]) -> Vec<Estimate> {
        let estimate = |form: Self| (form.cycles(gemm, target, speeds[form.cluster - 1]), form);
        let whole = |cluster| {
            let form = Self { cluster, ..self };
            let tiles = form.cluster_tiles(gemm);
            let persists = !self.main_loop.is_multistage();
            let clusters = if persists { tiles.min(form.slots(target)) } else { tiles };
            Self { partition: Partition::whole(clusters), ..form }
        };
        let suitable = [1, 2].map(whole).into_iter().filter(|form| form.suits(gemm, target));
        let mut forms = Vec::from_iter(suitable.map(estimate));
        forms.sort_by(|a, b| a.0.total_cmp(&b.0));
        let Some(&best) = forms.first() else { return forms };
        let sharing = |whole: Estimate| {
            let shared = whole.1.partitions(gemm, target).map(estimate);
            shared.min_by(|a, b| a.0.total_cmp(&b.0)).filter(|it| it.0 < 0.97 * whole.0)
        };
        // A choice must be there at other sizes too, so these are offered even where they share nothing.
        let adaptive = |whole: Estimate| {
            let (cycles, form) = sharing(whole).unwrap_or((OUT_OF_PLACE * whole.0, whole.1));
            (cycles, Self { partition: form.partition.adaptive(), ..form })
        };
        let mut shared = match gemm.has_free_sizes() {
            _ if !best.1.can_share(gemm) => Vec::new(),
            true => forms.iter().copied().map(adaptive).collect(),
            false => Vec::from_iter(sharing(best)),
        };
        // Another tile is more worth a try than another form of the same one.
        forms.iter_mut().skip(1).chain(shared.iter_mut().skip(1)).for_each(|form| form.0 *= 1.25);
        [forms, shared].concat()
    }

    fn can_share(self, gemm: &FusedGemm) -> bool {
        gemm.groups.is_none()
            && gemm.summand.is_none_or(|it| it.scale() == 1.0)
            && self.accumulator_registers(gemm) <= 128
    }

    /// This form with each way to share its tiles along K.
    fn partitions(self, gemm: &FusedGemm, target: &Target) -> impl Iterator<Item = Self> {
        let tiles = self.cluster_tiles(gemm);
        let is_possible = move |it: &Partition| {
            !self.main_loop.is_multistage() || (it.streamed == tiles && it.is_split_k())
        };
        let partitions = Partition::shared(tiles, [k_blocks(gemm), 1], self.slots(target));
        partitions.into_iter().filter(is_possible).map(move |partition| Self { partition, ..self })
    }

    fn suits(self, gemm: &FusedGemm, target: &Target) -> bool {
        let (accumulators, filled) =
            (self.accumulator_registers(gemm), self.filled_sub_tiles(gemm));
        let is_loadable = |side: Side<'_>| side.has_whole_pieces() || side.is_virtual();
        let has_main_loop = match self.main_loop {
            main_loop if (main_loop == MainLoop::Simt) != needs_simt(gemm, target) => false,
            MainLoop::Simt => self.cluster == 1,
            MainLoop::MmaSync => {
                let capability = (target.architecture().major(), target.architecture().minor());
                self.cluster == 1 && (!self.is_wide() || matches!(capability, (8, 0) | (9..=10, _)))
            }
            // `wgmma` exists only on compute capability 9.0.
            _ if target.architecture().major() != 9 || gemm.sum_type == DType::F64 => false,
            _ if !gemm.sides().into_iter().all(is_loadable) => false,
            // It would truncate what a copy has not rounded to TF32.
            _ if gemm.a.dtype == DType::F32 && gemm.sides().into_iter().any(Side::is_gathered) => {
                false
            }
            // While it promotes, nothing would multiply.
            MainLoop::PingPong if self.rows > SUB_TILE && self.main_loop.promotes(gemm) => false,
            // The producer's warps wait for few of the stages, so those must be freed in order.
            _ if filled > 0 => {
                (self.main_loop, self.cluster) == (MainLoop::Cooperative, 1)
                    && accumulators <= 128
                    && filled * self.stages(gemm) >= 4
            }
            _ if self.cluster == 1 => true,
            _ => gemm.groups.is_none() && (gemm.m > self.rows || gemm.has_free_sizes()),
        };
        // Products that fill the GPU many times over gain nothing from one launch.
        let waves = self.cluster_tiles(gemm) / gemm.siblings * self.cluster / target.units();
        let in_the_epilogue = self.rows * self.columns / 32 / self.warps_on_a_tile();
        let can_sum = self.main_loop == MainLoop::Simt || !self.main_loop.promotes(gemm);
        has_main_loop
            && (gemm.summand.is_none() || can_sum)
            && self.columns.is_multiple_of(gemm.products * SUB_TILE)
            && self.stages(gemm) >= 2
            && gemm.fits_in_a_warp(self.warp_tile(gemm).columns)
            && accumulators <= 192
            && (in_the_epilogue <= 128 || gemm.operands.len() + gemm.spans.combines.len() <= 2)
            && (gemm.siblings == 1 || waves < 8)
            && self.cluster_tiles(gemm) < 1 << 30
    }

    /// The clusters that run at one time.
    fn slots(self, target: &Target) -> usize {
        let on_a_multiprocessor =
            if self.main_loop.is_multistage() && !self.is_wide() { 2 } else { 1 };
        (target.units() * on_a_multiprocessor / self.cluster).max(1)
    }

    /// A cluster tile has one tile for each group of the cluster. For a grouped product, the most there can be.
    fn cluster_tiles(self, gemm: &FusedGemm) -> usize {
        let down = match gemm.groups {
            Some(groups) => {
                ((gemm.m + (groups.count + 1) * (self.rows - 1)) / self.rows).min(gemm.m)
            }
            None => gemm.m.div_ceil(self.rows * self.cluster),
        };
        gemm.siblings * gemm.batch * down * gemm.n.div_ceil(self.columns / gemm.products)
    }

    /// An estimate of the time. It only has to put the best few first.
    fn cycles(self, gemm: &FusedGemm, target: &Target, speed: f64) -> f64 {
        let Partition { clusters, streamed, share, .. } = self.partition;
        let at_once = (target.units() / self.cluster).max(1);
        let area = (self.rows * self.columns) as f64;
        let of_side = |(side, sub_tiles): (Side<'_>, usize)| {
            sub_tiles as f64 * if side.is_gathered() { COPYING } else { FILLING }
        };
        let filling =
            self.filled_sides(gemm).map(of_side).sum::<f64>() / f64::from(4 * self.producers(gemm));
        // A K block of f64 takes about twice as long.
        let speed = if gemm.sum_type == DType::F64 { speed / 2.0 } else { speed };
        let k_block = match self.main_loop {
            // While one group waits for its loads, another on its multiprocessor goes on.
            MainLoop::MmaSync | MainLoop::Simt => {
                area / 32.0 / speed
                    + filling / clusters.min(self.slots(target)).div_ceil(at_once) as f64
            }
            _ => (area / 32.0 / speed).max(filling),
        };
        let multiplying = k_block * k_blocks(gemm) as f64;
        let epilogue = TILE + area * (gemm.operands.len() + 1) as f64 / gemm.products as f64 / 20.0;
        // Beyond so many accumulators, the later products of a chain spill some.
        let spills = !gemm.links.is_empty() && self.accumulator_registers(gemm) > 128;
        let epilogue = if spills { 3.0 * epilogue } else { epilogue };
        let waves = (self.cluster_tiles(gemm) - streamed).div_ceil(at_once) as f64;
        let mut computing = match self.main_loop {
            MainLoop::PingPong if waves > 0.0 => {
                waves * multiplying.max(epilogue) + multiplying.min(2.0 * epilogue)
            }
            _ => waves * (multiplying + epilogue),
        };
        let beside = self.fix_up_cycles(gemm) + if self.cluster > 1 { 600.0 } else { 0.0 };
        if streamed > 0 {
            computing += (clusters.div_ceil(at_once) * share) as f64 * k_block + epilogue;
        }
        let stored = gemm.sides().into_iter().filter(|side| !side.is_virtual());
        let bytes: usize = stored.map(|it| gemm.siblings * it.sources() * it.packed_bytes()).sum();
        let streaming = bytes as f64 / MEMORY_BYTES;
        let cycles = beside + computing.max(streaming) + 0.25 * computing.min(streaming);
        if self.cluster > 1 && gemm.m <= self.rows { OUT_OF_PLACE * cycles } else { cycles }
    }

    /// Those of adding up the parts of shared tiles.
    pub fn fix_up_cycles(self, gemm: &FusedGemm) -> f64 {
        let part = (gemm.m.next_multiple_of(16).min(self.rows) * self.columns * 4) as f64;
        match self.partition.streamed {
            0 => 0.0,
            _ => {
                let parts = self.partition.parts() as f64;
                (FIX_UP + (parts + 1.0) * part / MULTIPROCESSOR_BYTES).max(parts * PART_LATENCY)
            }
        }
    }
}

/// The cycles of a kernel that writes a `side` to memory.
fn storing(side: Side<'_>) -> f64 {
    LAUNCH + 2.0 * side.packed_bytes() as f64 / MEMORY_BYTES
}

/// Whether the two products of a sum look alike in shared memory, and get there without registers.
fn has_one_main_loop(gemm: &FusedGemm) -> bool {
    let is_alike = |(ours, theirs): (Side<'_>, Side<'_>)| {
        ours.has_whole_pieces() && theirs.has_whole_pieces() && ours.along_k() == theirs.along_k()
    };
    gemm.second_product().is_none_or(|it| gemm.sides().into_iter().zip(it.sides()).all(is_alike))
}
