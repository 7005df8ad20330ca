//! The planner's border with the JIT provider, the one provider that reads the IR.

use std::sync::Arc;

use kernweave_jit::ir::Kernel;
use kernweave_provider::fusion::{LoadFunction, LoadRequest};

use super::Ordered;
use crate::backend::{Capabilities, ForeignLaunch};
use crate::cache::Digest;
use crate::graph::{TaskId, View};

/// The JIT provider's name.
pub const JIT: &str = "jit";

pub trait Generator: Send + Sync {
    /// Splits primitive `tasks`, given in order, into groups that each run as one step. No task
    /// outside a group may depend on it and come before its last task.
    fn cover<'g>(
        &self,
        graph: &'g Ordered,
        tasks: &[TaskId],
        fuse: bool,
        device: Capabilities,
    ) -> Vec<Lowered<'g>>;

    /// A load, for the kernel of one of the JIT's offers.
    fn load_function<'g>(
        &self,
        graph: &'g Ordered,
        request: &LoadRequest<'_, 'g>,
    ) -> Option<LoadFunction<'g>>;
}

/// A group of tasks, the memory that it touches, and its work with the addresses left out.
pub struct Lowered<'g> {
    /// In order.
    pub tasks: Vec<TaskId>,
    pub operands: Vec<Access>,
    pub problem: Box<dyn Problem + 'g>,
}

pub trait Problem {
    /// Equal for problems that have the same kernels.
    fn digest(&self) -> Digest;

    fn program(&self, capabilities: Capabilities) -> Program;
}

#[derive(Default)]
pub struct Program {
    /// They run in order. Each takes an argument for every access, and then the workspace if there
    /// is one. The origin of a fault is its task's place in the group.
    pub kernels: Vec<Arc<Kernel>>,
    pub workspace_bytes: usize,
    /// A kernel that has no IR, in place of those.
    pub foreign: Option<Arc<ForeignLaunch>>,
}

/// An operand of a step.
#[derive(Clone, Debug)]
pub struct Access {
    pub view: View,
    pub reads: bool,
    pub writes: bool,
}
