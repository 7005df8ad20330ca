//! All that differs between the languages that the printer writes.

/// One language's spellings.
pub struct Dialect {
    /// The types and helpers that every kernel's source starts with.
    pub prelude: &'static str,
    /// What precedes a kernel's name. `{threads}` stands for the size of a group.
    pub(super) kernel: &'static str,
    pub(super) restrict: &'static str,
    pub(super) shared: &'static str,
    pub(super) barrier: &'static str,
    pub(super) group_index: &'static str,
    pub(super) thread_index: &'static str,
    pub(super) unroll: &'static str,
    /// What precedes the name of a mathematical function.
    pub(super) math_prefix: &'static str,
    /// Functions that the prelude defines under this name with `kw_` before it.
    pub(super) own_math: &'static [&'static str],
    /// Whether the prelude has `load_lanes` and `store_lanes`.
    pub(super) wide_access: bool,
    /// Whether the host calls [`C_ENTRY`] with a range of groups, in place of a launch.
    pub(super) host_loop: bool,
}

/// The function that C source exports: `void (void *const *arguments, u32 first, u32 end)`.
pub const C_ENTRY: &str = "kernweave_run";

/// C11 with GNU built-ins, for groups of one thread.
pub const C: Dialect = Dialect {
    prelude: concat!(include_str!("c.h"), "\n", include_str!("narrow_floats.h")),
    kernel: "static inline void",
    restrict: "restrict",
    shared: "_Alignas(16)",
    barrier: "",
    group_index: "group",
    thread_index: "0u",
    unroll: "#pragma GCC unroll 64",
    math_prefix: "__builtin_",
    own_math: &["expf", "tanhf", "erff"],
    wide_access: false,
    host_loop: true,
};

/// CUDA C++ that needs no headers.
pub const CUDA: Dialect = Dialect {
    prelude: concat!(include_str!("cuda.cuh"), "\n", include_str!("narrow_floats.h")),
    kernel: "extern \"C\" __global__ void __launch_bounds__({threads})",
    restrict: "__restrict__",
    shared: "__shared__ __align__(16)",
    barrier: "__syncthreads();",
    group_index: "blockIdx.x",
    thread_index: "threadIdx.x",
    unroll: "#pragma unroll",
    math_prefix: "",
    own_math: &[],
    wide_access: true,
    host_loop: false,
};
