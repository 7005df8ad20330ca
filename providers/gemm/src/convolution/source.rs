//! Puts a convolution's kernels together from its sizes and the templates.

use kernweave_provider::Target;
use kernweave_provider::network::{Convolution, Window};

use super::spans::Spans;
use super::{Convolved, Kernel, has_whole_pieces};
use crate::fused::FusedGemm;
use crate::hopper::{Left, Wgmma};
use crate::loader::{Loader, STAGES, TMA};
use crate::main_loop::PIPELINE;
use crate::scheduler::TILES;
use crate::source::with_left;

const PATCHES: &str = include_str!("patches.cuh");
const SPANS: &str = include_str!("spans.cuh");
const PACK: &str = include_str!("pack.cuh");
pub const TEMPLATES: [&str; 3] = [PATCHES, SPANS, PACK];

impl Convolved {
    pub fn source(&self, gemm: &FusedGemm, target: &Target) -> String {
        let (shapes, symbol) = (shapes(&self.convolution, gemm), self.kernel.symbol());
        let kernel = match self.kernel {
            Kernel::Gathering(schedule) => with_left(gemm, schedule, &symbol, PATCHES),
            Kernel::Spanning(spans) => spanning(gemm, spans, target, &symbol),
        };
        [shapes.as_str(), &kernel, if self.packs_weights(gemm) { PACK } else { "" }].join("\n")
    }
}

fn shapes(convolution: &Convolution, gemm: &FusedGemm) -> String {
    let Convolution { input, weights, output, window, .. } = convolution;
    let Window { size, stride, pad, dilation, .. } = window;
    let axis = |(nth, name): (usize, &str)| {
        format!(
            "struct {name} {{\n    \
             static constexpr u32 PIXELS = {}, POSITIONS = {}, TAPS = {}, STRIDE = {}, PAD = {}, DILATION = {};\n    \
             static constexpr u64 PIXEL_STEP = {}, WEIGHT_STEP = {};\n\
             }};\n",
            input.shape[2 + nth],
            output.shape[2 + nth],
            size[nth],
            stride[nth],
            pad[nth],
            dilation[nth],
            input.strides[2 + nth],
            weights.strides[2 + nth],
        )
    };
    let axes: String = ["Down", "Across"].into_iter().enumerate().map(axis).collect();
    format!(
        "{axes}constexpr u32 CHANNELS = {}, FILTER_PITCH = {};\n\
         constexpr u64 IMAGE_STEP = {}, CHANNEL_STEP = {}, FILTER_STEP = {}, WEIGHT_CHANNEL_STEP = {};\n\
         constexpr bool CHANNELS_IN_PIECES = {};\n",
        weights.shape[1],
        gemm.b.column_stride,
        input.strides[0],
        input.strides[1],
        weights.strides[0],
        weights.strides[1],
        has_whole_pieces(convolution),
    )
}

fn spanning(gemm: &FusedGemm, spans: Spans, target: &Target, symbol: &str) -> String {
    let Spans {
        rows,
        columns,
        span_sub_tiles,
        span_stages,
        weight_stages,
        weights_stay,
        ring_bytes,
    } = spans;
    let sizes = format!(
        "typedef {} Element;\n\
         constexpr int TILE_ROWS = {rows}, TILE_COLUMNS = {columns}, CLUSTER = 1, GROUPS = {};\n\
         constexpr int SPAN_SUB_TILES = {span_sub_tiles}, SPAN_STAGES = {span_stages}, WEIGHT_STAGES = {weight_stages};\n\
         constexpr int RING_BYTES = {ring_bytes};\n\
         constexpr bool WEIGHTS_STAY = {weights_stay};\n\
         #define KW_SUMMAND_K 0\n\
         #define KW_NAME {symbol}\n",
        gemm.a.dtype,
        spans.groups(gemm, target),
    );
    let (epilogue, [_, right]) = (gemm.epilogue_source(spans.warp_tile()), gemm.sides());
    let wgmma =
        Wgmma { types: [gemm.a.dtype; 2], columns, left: Left::Registers, right_along_k: true };
    let (right, instruction) =
        (right.declaration("Right", Loader::Tma), wgmma.function("multiply"));
    [&epilogue, &sizes, STAGES, &right, &instruction, TILES, TMA, PIPELINE, SPANS].join("\n")
}
