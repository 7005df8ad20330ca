//! Puts a convolution's kernels together from its sizes and the templates.

use kernweave_provider::network::Convolution;

use super::halo::{Halo, WARPS};
use super::pack::{self, PACK};
use super::patches::Patches;
use super::spans::{Spans, backward_step};
use super::{Convolved, Kernel};
use crate::fused::FusedGemm;
use crate::hopper::{Left, Wgmma};
use crate::loader::{CP_ASYNC, Loader, REGISTERS, STAGES, TMA};
use crate::main_loop::{FRAGMENTS, Mma, PIPELINE};
use crate::scheduler::{CONSUMER_WARPS, SUB_TILE};
use crate::source::with_left;

const PATCHES: &str = include_str!("patches.cuh");
const GATHER: &str = include_str!("gather.cuh");
const HALO: &str = include_str!("halo.cuh");
const SPANS: &str = include_str!("spans.cuh");
pub const TEMPLATES: [&str; 5] = [PATCHES, GATHER, HALO, SPANS, PACK];

impl Convolved {
    pub fn source(&self, given: &FusedGemm) -> String {
        let ((convolution, gemm), symbol) = (self.packed(given), self.kernel.symbol());
        let patches = Patches::of(&convolution);
        let images = format!(
            "typedef {} Images;\n\
             typedef Images::Down Down;\n\
             typedef Images::Across Across;\n\
             constexpr bool CHANNELS_IN_PIECES = {}, PIXELS_IN_PIECES = {};\n\
             #define KW_IMAGE_NUMBERS{}\n",
            patches.declaration(),
            patches.has_whole_pieces(),
            patches.has_pieces_of_pixels(),
            gemm.sides()[0].extents().members(),
        );
        let kernel = match self.kernel {
            Kernel::Gathering(schedule) => with_left(&gemm, schedule, &symbol, GATHER),
            Kernel::Halo(halo) => with_halo(&gemm, halo, &symbol),
            Kernel::Spanning(spans) => spanning(&convolution, &gemm, spans, &symbol),
        };
        [PATCHES, &images, &kernel, &pack::source(self.packings(), &gemm)].join("\n")
    }
}

/// What `stages.cuh` and `tiles.cuh` need.
fn tile_sizes(gemm: &FusedGemm, [rows, columns]: [usize; 2], symbol: &str) -> String {
    format!(
        "typedef {} Element;\n\
         constexpr int TILE_ROWS = {rows}, TILE_COLUMNS = {columns}, CLUSTER = 1;\n\
         #define KW_SUMMAND_K 0\n\
         #define KW_NAME {symbol}\n",
        gemm.a.dtype,
    )
}

fn with_halo(gemm: &FusedGemm, halo: Halo, symbol: &str) -> String {
    let (Halo { rows, pixel, pitch, run, lead, line, len, plane, .. }, tile) =
        (halo, halo.warp_tile(gemm));
    let sizes = format!(
        "{}constexpr u32 PIXEL = {pixel}, PITCH = {pitch}, RUN = {run}, LEAD = {lead}, LINE = {line}, HALO = {len}, PLANE = {plane};\n\
         constexpr int WARPS = {WARPS}, RING_BYTES = {}, RESIDENT_GROUPS = {};\n",
        tile_sizes(gemm, [rows, SUB_TILE], symbol),
        tile.ring_bytes,
        if tile.blocks * tile.columns > 128 { 2 } else { 4 },
    );
    let right = gemm.sides()[1].declaration("Right", Loader::CpAsync);
    let (epilogue, mma) = (gemm.epilogue_source(tile), Mma::of([gemm.a.dtype; 2]).macros());
    [&epilogue, &sizes, STAGES, REGISTERS, CP_ASYNC, &right, &mma, FRAGMENTS, HALO].join("\n")
}

fn spanning(convolution: &Convolution, gemm: &FusedGemm, spans: Spans, symbol: &str) -> String {
    let Spans {
        rows,
        columns,
        tap_rows,
        span_sub_tiles,
        span_stages,
        weight_stages,
        weights_stay,
        ring_bytes,
        ..
    } = spans;
    let sizes = format!(
        "{}constexpr int SPAN_TAP_ROWS = {tap_rows}, SPAN_SUB_TILES = {span_sub_tiles}, SPAN_STAGES = {span_stages};\n\
         constexpr int WEIGHT_STAGES = {weight_stages}, RING_BYTES = {ring_bytes}, WARPS_ON_A_TILE = {CONSUMER_WARPS};\n\
         constexpr int BACKWARD_STEP = {};\n\
         constexpr bool WEIGHTS_STAY = {weights_stay};\n",
        tile_sizes(gemm, [rows, columns], symbol),
        backward_step(convolution, gemm),
    );
    let scheduler = spans.grid(convolution, gemm).source();
    let (tile, [_, right]) = (spans.warp_tile(gemm), gemm.sides());
    let (epilogue, columns) = (gemm.epilogue_source(tile), tile.columns);
    let wgmma =
        Wgmma { types: [gemm.a.dtype; 2], columns, left: Left::Registers, right_along_k: true };
    let (right, instruction) =
        (right.declaration("Right", Loader::Tma), wgmma.function("multiply"));
    [&epilogue, &sizes, STAGES, &right, &instruction, &scheduler, TMA, PIPELINE, SPANS].join("\n")
}
