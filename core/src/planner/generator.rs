//! The planner's border with the JIT provider, the one provider that reads the IR.

use std::sync::Arc;

use kernweave_jit::ir::Kernel;

use super::Ordered;
use crate::backend::Capabilities;
use crate::cache::Digest;
use crate::graph::{TaskId, View};

/// The JIT provider's name.
pub const JIT: &str = "jit";

pub trait Generator: Send + Sync {
    /// Splits primitive `tasks`, given in order, into groups that each run as one step. No task
    /// outside a group may depend on it and come before its last task.
    fn cover(&self, graph: &Ordered, tasks: &[TaskId], fuse: bool) -> Vec<Vec<TaskId>>;

    /// The memory that a group touches, and its work with the addresses left out.
    fn pose(&self, graph: &Ordered, group: &[TaskId]) -> (Vec<Access>, Box<dyn Problem>);
}

pub trait Problem {
    /// Equal for problems that have the same kernels.
    fn digest(&self) -> Digest;

    /// The kernels to run, in order. Each takes one argument for every access.
    fn launches(&self, capabilities: Capabilities) -> Vec<Launch>;
}

/// The origin of a fault in the kernel is its task's place in the group.
pub struct Launch {
    pub kernel: Arc<Kernel>,
    pub groups: u32,
}

/// An operand of a step.
#[derive(Clone, Debug)]
pub struct Access {
    pub view: View,
    pub reads: bool,
    pub writes: bool,
}
