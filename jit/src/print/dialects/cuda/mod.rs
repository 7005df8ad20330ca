use super::{Dialect, SharedBlock, WideAccess};

/// Up to this many bytes, shared arrays are declared one by one. Beyond it the launch provides them.
pub const STATIC_SHARED: usize = 48 << 10;

/// CUDA C++ that needs no headers.
pub const CUDA: Dialect = Dialect {
    prelude: concat!(
        include_str!("prelude.cuh"),
        "\n",
        include_str!("../narrow_floats.h"),
        "\n",
        include_str!("packed.cuh")
    ),
    fragments: include_str!("fragments.cuh"),
    copies: include_str!("copies.cuh"),
    passes: &[],
    kernel: "extern \"C\" __global__ void __launch_bounds__({threads}{resident})",
    parameter: "{qualifier}{type} *{restrict}{name}",
    binding: None,
    numbers: Some([
        "struct Numbers { u32 at[{len}]; __device__ u32 operator[](u32 nth) const { return at[nth]; } };",
        "const Numbers {name}",
    ]),
    last_parameters: &[],
    restrict: "__restrict__ ",
    own_space: Some(""),
    opening: Some("AWAIT_EARLIER_KERNELS();"),
    prefetch: Some("prefetch_array({array}, {bytes});"),
    shared_array: "__shared__ __align__(16) {type} {name}[{len}];",
    shared_block: Some(SharedBlock {
        beyond: STATIC_SHARED,
        declaration: "extern __shared__ __align__(16) u8 shared_block[];",
        array: "{type} *const {name} = ({type} *)(shared_block + {offset});",
    }),
    wide_access: WideAccess::Templates,
    atomic: "{operation}_{type}",
    barrier: "__syncthreads();",
    group_index: "blockIdx.x",
    thread_index: "threadIdx.x",
    unroll: "#pragma unroll",
    simd: None,
    has_goto: true,
    print: "printf(",
    math_prefix: "",
    f32_suffix: "f",
    own_math: &["rounded_mulf", "rounded_mul"],
    u64_suffix: "ull",
    signed_wraps: false,
    repeats_products: false,
    host_loop: false,
};
