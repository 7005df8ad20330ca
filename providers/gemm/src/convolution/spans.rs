//! How the convolution on Hopper is cut into tiles, and how it shares out a group's memory.

use kernweave_provider::network::{Convolution, Window};
use kernweave_provider::services::Tiling;
use kernweave_provider::{Layout, Target};
use serde::{Deserialize, Serialize};

use super::most_rows;
use super::patches::Patches;
use crate::epilogue::STEP;
use crate::fused::{FusedGemm, WarpTile};
use crate::loader::UNPACKED;
use crate::numbers::Number;
use crate::scheduler::{
    CONSUMER_WARPS, Grid, HOPPER_SHARED, K_BLOCK_BYTES, MULTIPROCESSOR_BYTES, MainLoop,
    OUT_OF_PLACE, Partition, RING_BYTES, SUB_TILE, Schedule,
};

/// Along each axis, where a lane has a bit for each, and in a span, whose loop over them is unrolled.
const MAX_TAPS: usize = 32;
/// The channels in a K block.
const K_BLOCK: usize = K_BLOCK_BYTES / 2;
const SUB_TILE_BYTES: usize = SUB_TILE * K_BLOCK_BYTES;
/// Room for a line of zeros, and for two barriers for each stage.
const TAIL_BYTES: usize = 1024;
const FEWEST_SPAN_STAGES: usize = 2;
const MOST_SPAN_STAGES: usize = 4;
/// Where the weights do not stay: two stages are being multiplied, and the rest are on their way.
const FEWEST_WEIGHT_STAGES: usize = 3;
const MOST_WEIGHT_STAGES: usize = 8;
/// Adding up the parts of a larger one takes longer than sharing it saves.
const LARGEST_SHARED_TILE: usize = 128 * 128;

/// Rows and columns, and a guess at the speed of their main loop as a share of the best. A narrow tile
/// is bound by shared memory, and a short one loads more for each accumulator.
const TILES: &[(usize, usize, f64)] =
    &[(128, 256, 0.98), (256, 128, 1.0), (128, 128, 0.93), (256, 64, 0.8), (128, 64, 0.73)];

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Spans {
    pub rows: usize,
    pub columns: usize,
    /// It counts spans for K blocks.
    pub partition: Partition,
    /// The rows of taps that a span serves: all, or one.
    pub tap_rows: usize,
    /// The sub-tiles that hold all the pixels which those taps touch in a tile.
    pub span_sub_tiles: usize,
    pub span_stages: usize,
    pub weight_stages: usize,
    /// Every K block of the weights has its own stage, and is fetched once for all tiles.
    pub weights_stay: bool,
    pub ring_bytes: usize,
}

impl Spans {
    /// Those that can run `convolution`, the likeliest to be fastest first.
    pub fn ranked(convolution: &Convolution, gemm: &FusedGemm, target: &Target) -> Vec<Self> {
        // `wgmma` exists only on compute capability 9.0.
        let suits = target.architecture().major() == 9
            && gemm.a.dtype.size() == 2
            // A K block must not reach into the next group.
            && (gemm.batch == 1 || convolution.weights.shape[1].is_multiple_of(K_BLOCK))
            && convolution.window.size.iter().all(|&taps| taps <= MAX_TAPS)
            && !MainLoop::Cooperative.promotes(gemm)
            && image_tiling(convolution).is_some();
        let mut all = Vec::new();
        for &(rows, columns, speed) in TILES {
            if !suits || (columns > SUB_TILE && gemm.n <= columns / 2) {
                continue;
            }
            let tiles = tiles(gemm, rows, columns);
            let whole = Partition::whole(tiles.min(target.units()));
            let least = |all: &mut dyn Iterator<Item = Self>| {
                let estimate = |it: Self| (it.cycles(convolution, gemm, target, speed), it);
                all.map(estimate).min_by(|a, b| a.0.total_cmp(&b.0))
            };
            let with = |tap_rows, partition| {
                Self::new(convolution, gemm, [rows, columns], tap_rows, partition)
            };
            let tap_rows = [convolution.window.size[0], 1].into_iter();
            let Some((cycles, best)) = least(&mut tap_rows.filter_map(|it| with(it, whole))) else {
                continue;
            };
            all.push((cycles, best));
            if rows * columns > LARGEST_SHARED_TILE {
                continue;
            }
            let (spans, taps) = (best.count(convolution), best.taps(convolution));
            let shared = Partition::shared(tiles, [spans, taps], target.units()).into_iter();
            let shared = shared.map(|it| Partition { is_adaptive: gemm.has_free_sizes(), ..it });
            let shared = least(&mut shared.filter_map(|it| with(best.tap_rows, it)));
            // A choice must be there at other sizes too.
            let idle = gemm.has_free_sizes().then(|| with(best.tap_rows, whole.adaptive()));
            let idle = idle.flatten().map(|it| (OUT_OF_PLACE * cycles, it));
            all.extend(shared.filter(|it| it.0 < 0.97 * cycles).or(idle));
        }
        all.sort_by(|a, b| a.0.total_cmp(&b.0));
        all.into_iter().map(|(_, spans)| spans).collect()
    }

    /// `None` if it does not fit in shared memory.
    fn new(
        convolution: &Convolution,
        gemm: &FusedGemm,
        [rows, columns]: [usize; 2],
        tap_rows: usize,
        partition: Partition,
    ) -> Option<Self> {
        let [_, channels, down, across] = convolution.weights.shape;
        let taps = Some(tap_rows * across).filter(|&taps| taps <= MAX_TAPS)?;
        let span_sub_tiles = longest_span(convolution, gemm, rows, tap_rows).div_ceil(SUB_TILE);
        let (span_bytes, weight_bytes) = (span_sub_tiles * SUB_TILE_BYTES, columns * K_BLOCK_BYTES);
        let room = HOPPER_SHARED - TAIL_BYTES - CONSUMER_WARPS * gemm.ring_bytes(2).min(RING_BYTES);
        let fitting = room.checked_sub(FEWEST_SPAN_STAGES * span_bytes)? / weight_bytes;
        let k_blocks = down * across * channels.div_ceil(K_BLOCK);
        let weights_stay = gemm.batch == 1
            && gemm.n <= columns
            && k_blocks <= fitting
            && !partition.shares_tiles();
        // With one tap, a span lasts no longer than a K block of weights does.
        let most = (MOST_SPAN_STAGES * taps).min(MOST_WEIGHT_STAGES);
        let weight_stages = if weights_stay { k_blocks } else { fitting.min(most) };
        let span_stages =
            ((room - weight_stages * weight_bytes) / span_bytes).min(MOST_SPAN_STAGES);

        let spans = Self {
            rows,
            columns,
            partition,
            tap_rows,
            span_sub_tiles,
            span_stages,
            weight_stages,
            weights_stay,
            ring_bytes: 0,
        };
        let spare = (HOPPER_SHARED - spans.shared_bytes()) / CONSUMER_WARPS / 128 * 128;
        let spans = Self { ring_bytes: spare.min(gemm.ring_bytes(4)), ..spans };
        (weights_stay || weight_stages >= FEWEST_WEIGHT_STAGES).then_some(spans)
    }

    /// The spans of a tile.
    fn count(self, convolution: &Convolution) -> usize {
        let [_, channels, down, _] = convolution.weights.shape;
        channels.div_ceil(K_BLOCK) * down / self.tap_rows
    }

    /// Those of one span.
    fn taps(self, convolution: &Convolution) -> usize {
        self.tap_rows * convolution.window.size[1]
    }

    /// An estimate of the time. It only has to put the best few first.
    fn cycles(
        self,
        convolution: &Convolution,
        gemm: &FusedGemm,
        target: &Target,
        speed: f64,
    ) -> f64 {
        let (Partition { streamed, share, .. }, taps) = (self.partition, self.taps(convolution));
        let weights = if self.weights_stay { 0 } else { taps * self.columns * K_BLOCK_BYTES };
        let loading =
            (self.span_sub_tiles * SUB_TILE_BYTES + weights) as f64 / MULTIPROCESSOR_BYTES;
        let multiplying = (taps * self.rows * self.warp_tile(gemm).columns) as f64 / 32.0 / speed;
        let tiles = tiles(gemm, self.rows, self.columns);
        let whole = (tiles - streamed).div_ceil(target.units()) * self.count(convolution);
        let spans = whole + if streamed > 0 { share } else { 0 };
        spans as f64 * (loading.max(multiplying) + 0.1 * loading.min(multiplying))
            + self.schedule().fix_up_cycles(gemm)
    }

    /// How its tiles are dealt out.
    pub fn schedule(self) -> Schedule {
        let Self { rows, columns, partition, .. } = self;
        let (main_loop, packing) = (MainLoop::Cooperative, UNPACKED);
        Schedule { main_loop, rows, columns, cluster: 1, partition, packing }
    }

    /// The scheduler takes a tile's spans for its K blocks. It sees the filters of all groups of channels
    /// side by side, so that the tiles which share lines of the images run together.
    pub fn grid<'a>(self, convolution: &Convolution, gemm: &'a FusedGemm) -> Grid<'a> {
        let n = gemm.batch * gemm.n.next_multiple_of(self.columns);
        let [batch, n, k_blocks] = [1, n, self.count(convolution)].map(Number::fixed);
        Grid { gemm, schedule: self.schedule(), batch, n, k_blocks }
    }

    /// It leaves out the columns that no filter has.
    pub fn warp_tile(self, gemm: &FusedGemm) -> WarpTile {
        let columns = self.columns.min(gemm.n.next_multiple_of(STEP[1]));
        WarpTile::new(self.rows / SUB_TILE / 2, SUB_TILE, columns, self.ring_bytes)
            .with_copy_engine()
    }

    pub fn shared_bytes(self) -> usize {
        self.span_stages * self.span_sub_tiles * SUB_TILE_BYTES
            + self.weight_stages * self.columns * K_BLOCK_BYTES
            + CONSUMER_WARPS * self.ring_bytes
            + TAIL_BYTES
    }
}

/// All the images as one matrix with a row for each pixel, in sub-tiles, if they lie so in memory.
pub(super) fn image_tiling(convolution: &Convolution) -> Option<Tiling> {
    let (input, channels) = (convolution.input, convolution.input.shape[1]);
    let pixels =
        Layout::from_axes([0, 2, 3].map(|axis| (input.shape[axis], input.strides[axis])), 0);
    let pitch = match *pixels.merged().strides() {
        [] => channels,
        [pitch] => pitch,
        _ => return None,
    };
    let axes = vec![[channels, 1, K_BLOCK], [pixels.len(), pitch, SUB_TILE], [1, pitch, 1]];
    let is_usable = Patches::of(convolution).has_whole_pieces() && pitch >= channels;
    is_usable.then(|| Tiling::new(input.dtype.size(), axes, K_BLOCK_BYTES))
}

/// The packed weights by channel, tap and filter. With an axis for the taps, TMA pads a K block with zeros
/// and not with the next tap's weights, which might be infinite.
pub(super) fn weight_tiling(convolution: &Convolution, gemm: &FusedGemm) -> Tiling {
    let [filters, channels, down, across] = convolution.weights.shape;
    let axes = vec![
        [channels, 1, K_BLOCK],
        [down * across, channels, 1],
        [filters, gemm.b.column_stride, SUB_TILE],
    ];
    Tiling::new(gemm.b.dtype.size(), axes, K_BLOCK_BYTES)
}

fn tiles(gemm: &FusedGemm, rows: usize, columns: usize) -> usize {
    gemm.batch * gemm.m.div_ceil(rows) * gemm.n.div_ceil(columns)
}

/// The row of that matrix at which the window of an output `pixel` would start without padding.
fn corner(convolution: &Convolution, pixel: usize) -> usize {
    let ([.., height, width], [.., down, across]) =
        (convolution.input.shape, convolution.output.shape);
    let (image, y, x) = (pixel / (down * across), pixel / across % down, pixel % across);
    let [step_down, step_across] = convolution.window.stride;
    (image * height + y * step_down) * width + x * step_across
}

/// How far a window can start before an earlier one, as it can where the output is larger than the input.
pub(super) fn backward_step(convolution: &Convolution, gemm: &FusedGemm) -> usize {
    let [.., down, across] = convolution.output.shape;
    let starts = [across, down * across].into_iter().filter(|&pixel| pixel < most_rows(gemm));
    let step = |pixel| corner(convolution, pixel - 1).saturating_sub(corner(convolution, pixel));
    starts.map(step).max().unwrap_or(0)
}

/// The most pixels from the first tap of a tile of so many `rows` to the last of so many `tap_rows`.
fn longest_span(
    convolution: &Convolution,
    gemm: &FusedGemm,
    rows: usize,
    tap_rows: usize,
) -> usize {
    let ([.., down, across], width) = (convolution.output.shape, convolution.input.shape[3]);
    let (Window { size, dilation, .. }, pixels) = (convolution.window, most_rows(gemm));
    let last_tap = (tap_rows - 1) * dilation[0] * width + (size[1] - 1) * dilation[1];
    let slack = 2 * backward_step(convolution, gemm);
    let reach = |first| {
        corner(convolution, pixels.min(first + rows) - 1) + slack - corner(convolution, first)
    };
    // After this many tiles, each has started at every place in an image that any will.
    (0..pixels).step_by(rows).take(down * across).map(reach).max().unwrap_or(0) + last_tap + 1
}
