use super::{Dialect, WideAccess};
use crate::lower;

/// OpenCL C 1.2, which has no warps. Each argument is a buffer and then a `ulong` offset in bytes.
pub const OPENCL: Dialect = Dialect {
    prelude: concat!(
        include_str!("prelude.cl"),
        "\n",
        include_str!("atomics.cl"),
        "\n",
        include_str!("portable.cl"),
        "\n",
        include_str!("../narrow_floats.h")
    ),
    fragments: "",
    copies: "",
    passes: &[lower::prints, lower::copies, lower::fragments, lower::warps, lower::votes],
    kernel: "__kernel __attribute__((reqd_work_group_size({threads}, 1, 1))) void",
    parameter: "__global {qualifier}u8 *{restrict}{name}_buffer, u64 {name}_offset",
    binding: Some(
        "__global {qualifier}{type} *const {name} = \
         (__global {qualifier}{type} *)({name}_buffer + {name}_offset);",
    ),
    numbers: None,
    last_parameters: &[],
    restrict: "restrict ",
    own_space: None,
    opening: None,
    prefetch: None,
    shared_array: "__local {type} {name}[{len}] __attribute__((aligned(16)));",
    shared_block: None,
    wide_access: WideAccess::Vectors,
    atomic: "{space}_{operation}_{type}",
    barrier: "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);",
    group_index: "(u32)get_group_id(0)",
    thread_index: "(u32)get_local_id(0)",
    unroll: "#pragma unroll",
    simd: None,
    // Whether a compiler takes every flow that `goto` can make is left to it.
    has_goto: false,
    print: "",
    math_prefix: "",
    f32_suffix: "",
    own_math: &[],
    u64_suffix: "ul",
    signed_wraps: false,
    repeats_products: true,
    host_loop: false,
};

/// The same for a CPU, whose compiler makes loops over a group's threads between the barriers.
pub const OPENCL_CPU: Dialect = Dialect {
    passes: &[
        lower::prints,
        lower::copies,
        lower::fragments,
        lower::branches,
        lower::warps,
        lower::votes,
    ],
    // PoCL takes twice as long over an unrolled product.
    unroll: "",
    // With contraction, the vectoriser of PoCL 3.1 gets some Fourier transforms wrong.
    repeats_products: false,
    ..OPENCL
};

/// The same for NVIDIA's compiler, which reaches the GPU's warps through inline PTX.
pub const OPENCL_PTX: Dialect = Dialect {
    prelude: concat!(
        include_str!("prelude.cl"),
        "\n",
        include_str!("atomics.cl"),
        "\n",
        include_str!("ptx.cl"),
        "\n",
        include_str!("../narrow_floats.h")
    ),
    passes: &[lower::prints, lower::copies, lower::fragments, lower::votes],
    ..OPENCL
};
