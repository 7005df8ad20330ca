//! Puts a kernel together from its scheduler, loader, main loop and epilogue.

use crate::fused::FusedGemm;
use crate::hopper::{Left, Wgmma};
use crate::loader::{CP_ASYNC, PRODUCER, REGISTERS, STAGES, TMA};
use crate::main_loop::{
    ARGUMENTS, CHAIN, FRAGMENTS, MMA_SYNC, MULTISTAGE, Mma, PIPELINE, SCALES, SIMT, WGMMA,
};
use crate::scheduler::{Grid, MainLoop, Schedule};

pub(crate) fn source(given: &FusedGemm, schedule: Schedule) -> String {
    let gemm = given.packed(schedule.packing);
    let [left, _] = gemm.sides();
    let left = left.declaration("Left", left.loader(schedule.main_loop));
    with_left(&gemm, schedule, &schedule.symbol(), &left) + &given.packing_source(schedule.packing)
}

/// The kernel called `symbol`, whose left operand is the struct `Left` in `declaration`.
pub(crate) fn with_left(
    gemm: &FusedGemm,
    schedule: Schedule,
    symbol: &str,
    declaration: &str,
) -> String {
    let ([left, right], Schedule { main_loop, rows, columns, cluster, .. }) =
        (gemm.sides(), schedule);
    let cluster_dims = if cluster > 1 { "__cluster_dims__(CLUSTER, 1, 1)" } else { "" };
    let [producer_registers, consumer_registers] = schedule.registers(gemm);
    let sizes = format!(
        "typedef {} Element;\n\
         constexpr int TILE_ROWS = {rows}, TILE_COLUMNS = {}, STAGES = {}, RIGHT_SOURCES = {};\n\
         constexpr int CLUSTER = {cluster}, WARPS_ON_A_TILE = {}, RING_BYTES = {};\n\
         constexpr int PRODUCERS = {}, PRODUCER_REGISTERS = {producer_registers}, CONSUMER_REGISTERS = {consumer_registers};\n\
         constexpr bool PING_PONG = {}, PROMOTED = {};\n\
         constexpr int LINK_BYTES = {};\n\
         #define KW_LINK_COUNT {}\n\
         #define KW_SUMMAND_K {}\n\
         #define KW_NAME {symbol}\n\
         #define KW_CLUSTER_DIMS {cluster_dims}\n",
        gemm.a.dtype,
        columns / gemm.products,
        schedule.stages(gemm),
        right.sources(),
        schedule.warps_on_a_tile(),
        schedule.warp_tile(gemm).ring_bytes,
        schedule.producers(gemm),
        main_loop == MainLoop::PingPong,
        main_loop.promotes(gemm),
        gemm.link_bytes(),
        gemm.links.len(),
        gemm.summand.map_or(0, |it| it.k),
    );
    let types = [gemm.a.dtype, gemm.b.dtype];
    let kernel = match main_loop {
        MainLoop::MmaSync => [MULTISTAGE, MMA_SYNC].join("\n"),
        MainLoop::Simt => [MULTISTAGE, SIMT].join("\n"),
        _ => {
            let left = Left::Shared { along_k: left.along_k() };
            let wgmma = Wgmma { types, columns, left, right_along_k: right.along_k() };
            [&wgmma.function("multiply"), TMA, PIPELINE, PRODUCER, WGMMA].join("\n")
        }
    };
    let epilogue = gemm.epilogue_source(schedule.warp_tile(gemm));
    let sides = [
        STAGES,
        REGISTERS,
        declaration,
        &right.declaration("Right", right.loader(main_loop)),
        &summand(gemm, main_loop),
    ];
    let scheduler = Grid::new(gemm, schedule).source();
    let by_warps =
        [&Mma::of(types).macros(), CP_ASYNC, FRAGMENTS, &gemm.links_source(), CHAIN].join("\n");
    [&epilogue, &sizes, &sides.join("\n"), &scheduler, ARGUMENTS, SCALES, &by_warps, &kernel]
        .join("\n")
}

/// The sides and the factor of the second product of a sum.
fn summand(gemm: &FusedGemm, main_loop: MainLoop) -> String {
    let scale = gemm.summand.map_or(1.0, |it| it.scale());
    let mut source = format!("constexpr Sum SUMMAND_SCALE = {scale:e};\n");
    for side in gemm.second_product().iter().flat_map(FusedGemm::sides) {
        source +=
            &side.declaration(["SummandLeft", "SummandRight"][side.nth], side.loader(main_loop));
    }
    source
}
