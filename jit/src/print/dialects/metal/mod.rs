use super::{Dialect, WideAccess};
use crate::lower;

/// The Metal Shading Language 3.0, for Apple's GPUs. A warp is a simdgroup, and each argument is
/// the buffer of its index.
pub const METAL: Dialect = Dialect {
    prelude: concat!(
        include_str!("prelude.metal"),
        "\n",
        include_str!("atomics.metal"),
        "\n",
        include_str!("math.metal"),
        "\n",
        include_str!("../erf.h"),
        "\n",
        include_str!("../narrow_floats.h")
    ),
    fragments: include_str!("fragments.metal"),
    copies: "",
    passes: &[lower::prints, lower::copies, lower::row_loads, lower::votes],
    // Without the limit, a kernel may get so many registers that its group does not fit.
    kernel: "[[max_total_threads_per_threadgroup({threads})]] kernel void",
    parameter: "device {qualifier}{type} *{name} [[buffer({index})]]",
    binding: None,
    numbers: None,
    last_parameters: &[
        "u32 group_index [[threadgroup_position_in_grid]]",
        "u32 thread_index [[thread_position_in_threadgroup]]",
    ],
    restrict: "",
    own_space: Some("thread "),
    opening: None,
    prefetch: None,
    shared_array: "threadgroup {type} {name}[{len}] __attribute__((aligned(16)));",
    shared_block: None,
    wide_access: WideAccess::Templates,
    atomic: "{operation}_{type}",
    barrier: "BARRIER();",
    group_index: "group_index",
    thread_index: "thread_index",
    unroll: "#pragma unroll",
    simd: None,
    has_goto: false,
    print: "",
    math_prefix: "metal::precise::",
    f32_suffix: "",
    own_math: &[
        "exp", "exp2", "log", "log2", "log10", "sin", "cos", "sqrt", "rsqrt", "copysign", "cbrt",
        "expm1", "log1p", "hypot", "erf",
    ],
    u64_suffix: "ul",
    signed_wraps: false,
    repeats_products: true,
    host_loop: false,
};
