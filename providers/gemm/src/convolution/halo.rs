//! How the convolution of few channels is cut into tiles, and how its halo lies in shared memory.

use kernweave_provider::Target;
use kernweave_provider::network::{Convolution, Strided, Window};
use serde::{Deserialize, Serialize};

use super::most_rows;
use super::pack::TAP_BY_TAP;
use super::patches::Patches;
use crate::WIDEST_ACCESS;
use crate::epilogue::STEP;
use crate::fused::{FusedGemm, WarpTile};
use crate::scheduler::{AMPERE_SHARED, K_BLOCK_BYTES, RING_BYTES, SUB_TILE, k_blocks};

pub(super) const WARPS: usize = 4;
/// The rows of a tile. A large one copies the weights less often, and fewer lines twice.
const TILES: [usize; 5] = [1024, 512, 256, 128, 64];
/// A warp takes up to so many blocks of 16 rows at a time, which share their fragments of the weights.
const MOST_BLOCKS: usize = 4;
/// Tiles shrink until each multiprocessor has this many, so that their loads overlap other work.
const TILES_ON_A_UNIT: usize = 4;

/// A quad's loads reach up to three lines of taps. Each lies this many bytes further round the banks.
const BANK_SHIFT: usize = 48;
const BANKS_BYTES: usize = 128;

/// Sizes are in elements. `halo.cuh` says what they mean.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Halo {
    pub rows: usize,
    pub pixel: usize,
    pub pitch: usize,
    planes: usize,
    pub run: usize,
    pub lead: usize,
    pub line: usize,
    /// What the windows of a tile touch in one plane, and the step to the next plane.
    pub len: usize,
    pub plane: usize,
}

impl Halo {
    /// Those that fit in shared memory, the likeliest to be fastest first.
    pub fn ranked(convolution: &Convolution, gemm: &FusedGemm, target: &Target) -> Vec<Self> {
        let patches = Patches::of(convolution);
        let all = TILES.into_iter().filter_map(|rows| Self::new(patches, rows, most_rows(gemm)));
        let mut all = Vec::from_iter(all.filter(|it| it.shared_bytes(gemm) <= AMPERE_SHARED));
        all.sort_by_key(|it| (TILES_ON_A_UNIT * target.units()).div_ceil(it.groups(gemm)));
        all
    }

    /// `None` if a place in the padded images would need over 31 bits.
    fn new(patches: Patches, rows: usize, all_rows: usize) -> Option<Self> {
        let Patches { images, positions: [down, across], .. } = patches;
        let Window { size, stride, pad, dilation, .. } = patches.window;
        let pixel = if patches.is_interleaved() { patches.channels() } else { 1 };
        let run = longest_run(patches, pixel);
        // An odd number of pieces keeps `ldmatrix` from conflicts.
        let pitch =
            pixel + if pixel.is_multiple_of(2 * patches.piece()) { patches.piece() } else { 0 };
        let lead = (pad[1] * pitch).next_multiple_of(run);
        // The least size from `len` on that lies so many shifts round the banks.
        let shifted = |len: usize, shifts: usize| {
            let [banks, shift] = [BANKS_BYTES, BANK_SHIFT].map(|it| it / images.dtype.size());
            len + (shifts * shift % banks + banks - len % banks) % banks
        };
        let line = shifted(lead + (images.shape[3] + pad[1]) * pitch, 1);
        let [last_line, last_pixel] = [0, 1].map(|axis| (size[axis] - 1) * dilation[axis]);
        let lines = (down - 1) * stride[0] + last_line + 1;
        (images.shape[0].checked_mul(lines)?.checked_mul(line)? < 1 << 31).then_some(())?;

        let corner = |row: usize| {
            let y = row / (down * across) * lines + row / across % down * stride[0];
            y * line + row % across * stride[1] * pitch
        };
        let reach = |first| corner(all_rows.min(first + rows) - 1) - corner(first);
        // After this many tiles, each has started at every place in an image that any will.
        let reach = (0..all_rows).step_by(rows).take(down * across).map(reach).max()?;
        let window = last_line * line + last_pixel * pitch + pixel;
        let len = (run - 1 + reach + window).next_multiple_of(run);
        let plane = shifted(len, size[0] * dilation[0]);
        let planes = patches.channels() / pixel;
        Some(Self { rows, pixel, pitch, planes, run, lead, line, len, plane })
    }

    /// The order in which the weights' axes must be packed, for K to run as the halo does.
    pub fn order_of_weights(self) -> [usize; 4] {
        if self.pixel > 1 { TAP_BY_TAP } else { [0, 3, 1, 2] }
    }

    pub fn groups(self, gemm: &FusedGemm) -> usize {
        gemm.batch * gemm.m.div_ceil(self.rows) * gemm.n.div_ceil(SUB_TILE)
    }

    pub fn warp_tile(self, gemm: &FusedGemm) -> WarpTile {
        let columns = gemm.n.next_multiple_of(STEP[1]).min(SUB_TILE);
        let blocks = (self.rows / WARPS / STEP[0]).min(MOST_BLOCKS);
        // A bias is better left to the L1 cache: staging would ask one slice of the L2 for it at every step.
        let ring_bytes = if gemm.reads_matrices() { gemm.ring_bytes(4).min(RING_BYTES) } else { 0 };
        WarpTile::new(blocks, STEP[0], columns, ring_bytes)
    }

    pub fn shared_bytes(self, gemm: &FusedGemm) -> usize {
        let size = gemm.a.dtype.size();
        let offsets_bytes = gemm.k.next_multiple_of(32 / size) * size_of::<u32>();
        k_blocks(gemm) * SUB_TILE * K_BLOCK_BYTES
            + WARPS * self.warp_tile(gemm).ring_bytes
            + offsets_bytes
            + self.planes * self.plane * size
            + WIDEST_ACCESS
    }
}

/// The elements of a line that one aligned access can take.
fn longest_run(patches: Patches, pixel: usize) -> usize {
    let Strided { dtype, shape, strides, alignment, .. } = patches.images;
    let mut steps = vec![alignment / dtype.size(), patches.piece()];
    steps.extend([0, 2].into_iter().filter(|&axis| shape[axis] > 1).map(|axis| strides[axis]));
    steps.extend((shape[1] > pixel).then_some(pixel * strides[1]));
    match strides[3] == pixel {
        _ if pixel > 1 && strides[1] != 1 => steps.push(1),
        true => steps.push(shape[3] * pixel),
        false => steps.extend([pixel, strides[3]]),
    }
    crate::common_power(steps)
}
