//! What a device has and lacks.

use kernweave_jit::ir::{Expression, Kernel, Statement, Type};
use kernweave_provider::{Error, ErrorKind, Result};

/// What the planner and the JIT may ask about a device. Neither asks its name.
#[derive(Clone, Copy, Debug, Hash)]
pub struct Capabilities {
    /// Commands that do not wait for one another may run at once or in any order.
    pub concurrent: bool,
    /// The JIT's groups have many threads, with shared memory and barriers. Otherwise they have one.
    /// It needs [`LEAST_THREADS`](Self::LEAST_THREADS) and [`LEAST_SHARED_BYTES`](Self::LEAST_SHARED_BYTES).
    pub thread_groups: bool,
    /// The multiprocessors or cores to keep busy.
    pub units: usize,
    /// The most threads in a group.
    pub group_threads: usize,
    /// The shared memory that the JIT may plan a group to have, beside what its dialect adds.
    pub shared_bytes: usize,
    /// The arrays that the JIT may plan a group of one thread to have.
    pub private_bytes: usize,
    /// The most tensors that a kernel can take, beside a workspace, a log and a fault word.
    pub operands: usize,
    /// The most groups in a cluster, which is one where there are no clusters.
    pub cluster_groups: usize,
    /// Groups start in order, and one that has started goes on. So a group may wait for an earlier one.
    pub forward_progress: bool,
    /// Shuffles and ballots are instructions, and need no barrier.
    pub fast_warps: bool,
    /// Fragments are multiplied by matrix hardware, and so are worth using.
    pub fast_fragments: bool,
    /// A group of one thread has an instruction that multiplies pairs of `bf16` into `f32` sums.
    pub bf16_pairs: bool,
    /// Arithmetic on `f64`, and so on `c64`.
    pub f64: bool,
    /// Atomics on elements of 8 bytes.
    pub wide_atomics: bool,
}

impl Capabilities {
    /// The threads in a group that the JIT counts on.
    pub const LEAST_THREADS: usize = 256;
    /// The shared memory that the JIT counts on.
    pub const LEAST_SHARED_BYTES: usize = 24 << 10;

    /// A GPU that lacks nothing. A back end starts from it, and lowers what its device has less of.
    pub const fn unlimited(units: usize) -> Self {
        Self {
            concurrent: true,
            thread_groups: true,
            units,
            group_threads: 1024,
            shared_bytes: usize::MAX,
            private_bytes: 64 << 10,
            operands: usize::MAX,
            cluster_groups: 8,
            forward_progress: true,
            fast_warps: true,
            fast_fragments: true,
            bf16_pairs: false,
            f64: true,
            wide_atomics: true,
        }
    }

    /// The same without what only CUDA promises.
    pub const fn portable(units: usize) -> Self {
        Self {
            cluster_groups: 1,
            forward_progress: false,
            fast_fragments: false,
            ..Self::unlimited(units)
        }
    }

    /// `wanted` threads, or the greatest power of two that a group can have if that is less.
    pub fn threads_up_to(&self, wanted: usize) -> usize {
        wanted.min(1 << self.group_threads.ilog2())
    }

    /// Says what a `kernel` needs that the `device` lacks. Shared memory is left to the back end,
    /// which knows how much its dialect adds.
    pub(crate) fn admit(&self, kernel: &Kernel, device: &str) -> Result<()> {
        let refuse = |problem: String, help: &str| {
            Err(Error::new(ErrorKind::Unavailable, format!("{device} {problem}")).with_help(help))
        };
        let arrays = kernel.arrays.iter().map(|array| array.ty);
        let mut types = kernel.registers.iter().map(|register| register.ty).chain(arrays);
        let is_wide_atomic = |statement: &Statement| match statement {
            Statement::Let(id, Expression::Atomic { .. } | Expression::CompareExchange { .. }) => {
                kernel.registers[*id].ty.bytes() == 8
            }
            _ => false,
        };
        // All but the fault word count, since the workspace is not told apart.
        let (threads, arguments) = (kernel.group_size as usize, kernel.arguments().count());
        if !self.f64 && types.any(|ty| ty == Type::F64) {
            refuse("has no f64 or c64".into(), "use f32 or c32, or another device such as `cpu`")
        } else if !self.wide_atomics && kernel.contains(is_wide_atomic) {
            refuse("has no 64-bit atomics".into(), "use 32-bit elements, or another device")
        } else if threads > self.group_threads {
            let most = self.group_threads;
            refuse(
                format!("has groups of up to {most} threads, not {threads}"),
                "use smaller groups",
            )
        } else if arguments.saturating_sub(1) > self.operands {
            let problem = format!("passes a kernel up to {} tensors", self.operands);
            refuse(problem, "join some into one tensor, or split the kernel")
        } else {
            Ok(())
        }
    }
}
