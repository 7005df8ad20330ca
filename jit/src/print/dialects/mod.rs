//! All that differs between the languages that the printer writes: one table, and one folder, each.

mod c;
mod cuda;
mod metal;
mod opencl;

use std::borrow::Cow;

pub use c::{C, C_ENTRY};
pub use cuda::{CUDA, STATIC_SHARED};
pub use metal::METAL;
pub use opencl::{OPENCL, OPENCL_CPU, OPENCL_PTX};

use crate::ir::Kernel;
use crate::lower::Pass;

/// One language's spellings. A word in braces stands for what the printer puts there.
pub struct Dialect {
    /// The types and helpers that every kernel's source starts with.
    pub prelude: &'static str,
    /// More helpers, which only the kernels that use them start with.
    pub(super) fragments: &'static str,
    pub(super) copies: &'static str,
    /// They rewrite, in this order, what the language has no spelling for.
    pub(super) passes: &'static [Pass],

    /// What precedes a kernel's name, with the `{threads}` in a group. `{resident}` is empty, or
    /// a comma and the groups that should fit a multiprocessor.
    pub(super) kernel: &'static str,
    /// The parameters for the `{index}`th argument, if it has any of its own. Its `{name}` must
    /// become a pointer to `{qualifier}{type}`, here or in the `binding`. `{restrict}` may be empty.
    pub(super) parameter: &'static str,
    /// What the kernel declares first for each argument, with the same words.
    pub(super) binding: Option<&'static str>,
    /// Where a general kernel takes its numbers by value: the type of `{len}` of them, and the parameter.
    pub(super) numbers: Option<[&'static str; 2]>,
    /// The parameters after those of the arguments, such as the thread's position.
    pub(super) last_parameters: &'static [&'static str],
    pub(super) restrict: &'static str,
    /// What precedes a pointer or a reference to a thread's own variable, if there are references.
    pub(super) own_space: Option<&'static str>,
    /// What a kernel starts with, where it may be launched before the one that it follows has ended.
    pub(super) opening: Option<&'static str>,
    /// Comes before that, with the `{array}` and `{bytes}` of the kernel's prefetch.
    pub(super) prefetch: Option<&'static str>,

    /// Declares `{name}` as `{len}` shared elements of `{type}`, aligned to 16 bytes.
    pub(super) shared_array: &'static str,
    /// Where shared arrays lie in one block instead.
    pub(super) shared_block: Option<SharedBlock>,
    pub(super) wide_access: WideAccess,
    /// The prelude's helper for the atomic `{operation}` on a `{type}` in a `{space}`, which is
    /// `global` or `shared`.
    pub(super) atomic: &'static str,

    /// It also orders the group's accesses to arguments.
    pub(super) barrier: &'static str,
    pub(super) group_index: &'static str,
    pub(super) thread_index: &'static str,
    pub(super) unroll: &'static str,
    /// Where a thread has vectors of its own.
    pub(super) simd: Option<Simd>,
    /// Without `goto`, a jump out of several blocks sets a flag and breaks out of each.
    pub(super) has_goto: bool,
    /// What precedes the arguments of `printf`, unless a pass leaves nothing that prints.
    pub(super) print: &'static str,

    /// What precedes the name of a mathematical function, and what follows it for `f32`.
    pub(super) math_prefix: &'static str,
    pub(super) f32_suffix: &'static str,
    /// Functions that the prelude defines under this name with `kw_` before it.
    pub(super) own_math: &'static [&'static str],
    /// What follows a `u64` literal.
    pub(super) u64_suffix: &'static str,
    /// Whether signed arithmetic wraps, because the compiler is told so.
    pub(super) signed_wraps: bool,
    /// Whether a product is written out again in each sum that takes it, because the compiler may
    /// round the two once only within one expression.
    pub(super) repeats_products: bool,
    /// Whether the host calls [`C_ENTRY`] with a range of groups, in place of a launch.
    pub(super) host_loop: bool,
}

pub(super) struct Simd {
    /// Precedes a loop that is to be vectorised.
    pub loop_hint: &'static str,
    /// Declares `{name}` as a thread's own `{len}` elements of `{type}`.
    pub private_array: &'static str,
    /// Defines the IR's routines with `kw_` before their names, for the kernels that use them.
    pub routines: &'static str,
}

pub(super) struct SharedBlock {
    /// It is used for more than this many bytes in all.
    pub beyond: usize,
    /// Declares the bytes `shared_block`.
    pub declaration: &'static str,
    /// Declares `{name}` as a pointer to the `{type}` at an `{offset}` in them.
    pub array: &'static str,
}

/// How several neighbouring elements are loaded or stored at once.
#[derive(Clone, Copy)]
pub(super) enum WideAccess {
    /// One at a time, for the compiler to join.
    Elements,
    /// With the prelude's `load_lanes<N>` and `store_lanes<N>`.
    Templates,
    /// Through pointers to OpenCL's vector types.
    Vectors,
}

impl Dialect {
    /// Whether a launch passes a general kernel's numbers themselves, and not their address.
    pub fn takes_numbers_by_value(&self) -> bool {
        self.numbers.is_some()
    }

    /// The kernel as it is printed. It may have more shared memory, and a [log](crate::lower::Log).
    pub fn lower<'k>(&self, kernel: &'k Kernel) -> Cow<'k, Kernel> {
        let apply = |kernel: Cow<'k, Kernel>, pass: &Pass| pass(&kernel).map_or(kernel, Cow::Owned);
        self.passes.iter().fold(Cow::Borrowed(kernel), apply)
    }
}

/// A `template` with each of the `words` in braces replaced.
pub(super) fn fill(template: &str, words: &[(&str, &dyn std::fmt::Display)]) -> String {
    words.iter().fold(template.to_owned(), |text, (word, value)| {
        text.replace(&format!("{{{word}}}"), &value.to_string())
    })
}
