//! Puts a kernel together from its scheduler, loader, main loop and epilogue.

use kernweave_provider::Target;

use crate::fused::FusedGemm;
use crate::hopper::{Left, Wgmma};
use crate::loader::{CP_ASYNC, GemmOperand, STAGES, TMA};
use crate::main_loop::{MMA_SYNC, Mma, PIPELINE, WGMMA};
use crate::scheduler::{MainLoop, Schedule, TILES, needs_promotion};

pub(crate) fn source(gemm: &FusedGemm, schedule: Schedule, target: &Target) -> String {
    let left = GemmOperand::both(gemm)[0].declaration("Left");
    with_left(gemm, schedule, target, &schedule.symbol(), &left)
}

/// The kernel called `symbol`, whose left operand is the struct `Left` in `declaration`.
pub(crate) fn with_left(
    gemm: &FusedGemm,
    schedule: Schedule,
    target: &Target,
    symbol: &str,
    declaration: &str,
) -> String {
    let [left, right] = GemmOperand::both(gemm);
    let Schedule { main_loop, rows, columns, cluster } = schedule;
    let cluster_dims = if cluster > 1 { "__cluster_dims__(CLUSTER, 1, 1)" } else { "" };
    let sizes = format!(
        "typedef {} Element;\n\
         constexpr int TILE_ROWS = {rows}, TILE_COLUMNS = {}, STAGES = {};\n\
         constexpr int CLUSTER = {cluster}, CLUSTERS = {}, RING_BYTES = {};\n\
         constexpr bool PING_PONG = {}, PROMOTED = {};\n\
         #define KW_NAME {symbol}\n\
         #define KW_CLUSTER_DIMS {cluster_dims}\n",
        gemm.a.dtype,
        columns / gemm.products,
        schedule.stages(gemm),
        schedule.clusters(gemm, target),
        schedule.warp_tile(gemm).ring_bytes,
        main_loop == MainLoop::PingPong,
        needs_promotion(gemm),
    );
    let types = [gemm.a.dtype, gemm.b.dtype];
    let (instruction, kernel) = match main_loop {
        MainLoop::MmaSync => (Mma::of(types).macros(), [CP_ASYNC, MMA_SYNC].join("\n")),
        _ => {
            let left = Left::Shared { along_k: left.along_k() };
            let wgmma = Wgmma { types, columns, left, right_along_k: right.along_k() };
            (wgmma.function("multiply"), [TMA, PIPELINE, WGMMA].join("\n"))
        }
    };
    let epilogue = gemm.epilogue_source(schedule.warp_tile(gemm));
    let right = right.declaration("Right");
    [&epilogue, &sizes, declaration, &right, &instruction, STAGES, TILES, &kernel].join("\n")
}
