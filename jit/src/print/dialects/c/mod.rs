use super::{Dialect, SharedBlock, Simd, WideAccess};
use crate::lower;

/// The function that C source exports: `bool (void *const *arguments, u32 first, u32 end)`. It runs
/// that range of groups, and returns false if there is no memory for their threads.
pub const C_ENTRY: &str = "kernweave_run";

/// C11 with GNU built-ins. It must be compiled with `-fwrapv`.
pub const C: Dialect = Dialect {
    prelude: concat!(
        include_str!("prelude.h"),
        "\n",
        include_str!("exponentials.h"),
        "\n",
        include_str!("logarithms.h"),
        "\n",
        include_str!("sines.h"),
        "\n",
        include_str!("../erf.h"),
        "\n",
        include_str!("threads.h"),
        "\n",
        include_str!("../narrow_floats.h"),
        "\n",
        include_str!("rounding.h")
    ),
    fragments: include_str!("fragments.h"),
    copies: include_str!("copies.h"),
    passes: &[lower::sines],
    kernel: "static inline u32",
    parameter: "{qualifier}{type} *{restrict}{name}",
    binding: None,
    numbers: None,
    last_parameters: &["u32 group"],
    restrict: "restrict ",
    own_space: None,
    opening: None,
    prefetch: None,
    shared_array: "{type} {name}[{len}];",
    shared_block: Some(SharedBlock {
        beyond: 0,
        declaration: "u8 *const shared_block = team->shared;",
        array: "{type} *const {name} = ({type} *)(shared_block + {offset});",
    }),
    wide_access: WideAccess::Elements,
    atomic: "{operation}_{type}",
    barrier: "",
    group_index: "group",
    thread_index: "thread",
    unroll: "#pragma GCC unroll 64",
    simd: Some(Simd {
        loop_hint: "KW_SIMD",
        private_array: "_Alignas(64) {type} {name}[{len}];",
        routines: include_str!("routines.h"),
    }),
    has_goto: true,
    print: "dprintf(1, ",
    math_prefix: "__builtin_",
    f32_suffix: "f",
    #[rustfmt::skip]
    own_math: &[
        "expf", "exp", "exp2f", "exp2", "expm1f", "expm1", "erff", "erf",
        "sinhf", "sinh", "coshf", "cosh", "tanhf", "tanh",
        "logf", "log", "log2f", "log2", "log10f", "log10", "log1pf", "log1p",
        "asinhf", "asinh", "acoshf", "acosh", "atanhf", "atanh", "cbrtf", "powf", "hypotf",
        "sinf", "sin", "cosf", "cos", "tanf", "asinf", "acosf", "atanf", "atan", "atan2f",
        "near_sinf", "near_sin", "near_cosf", "near_cos", "near_tanf", "rsqrtf", "rsqrt", "as_f16",
    ],
    u64_suffix: "ull",
    // GCC 12 vectorises some sums wrongly where they go through unsigned types.
    signed_wraps: true,
    repeats_products: false,
    host_loop: true,
};
