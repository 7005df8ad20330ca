//! The `jit` provider: generated kernels for every primitive, on every device.
//!
//! This crate is internal to Kernweave and has no stable API.

mod addressing;
mod elementwise;
mod emit;
mod frame;
mod fusion;
mod matmul;
mod region;
mod rows;

use std::sync::Arc;

use kernweave_core::backend::Capabilities;
use kernweave_core::cache::Digest;
use kernweave_core::graph::TaskId;
use kernweave_core::ops::{Primitive, UserKernel};
use kernweave_core::planner::{Access, Generator, Ordered, Problem, Program};
use region::Region;

/// The JIT, as the planner sees it.
pub struct Jit;

impl Generator for Jit {
    fn cover(&self, graph: &Ordered, tasks: &[TaskId], fuse: bool) -> Vec<Vec<TaskId>> {
        if fuse {
            fusion::fuse(graph, tasks)
        } else {
            tasks.iter().map(|&task| vec![task]).collect()
        }
    }

    fn pose<'g>(
        &self,
        graph: &'g Ordered,
        group: &[TaskId],
    ) -> (Vec<Access>, Box<dyn Problem + 'g>) {
        let task = graph.task(group[0]);
        match task.operation.primitive() {
            Some(Primitive::Kernel(kernel)) => {
                let accesses = task.reads().zip(kernel.writes()).map(|(view, writes)| Access {
                    view: view.clone(),
                    reads: true,
                    writes,
                });
                (accesses.collect(), Box::new(Written(Some(kernel))))
            }
            Some(Primitive::Empty) => (
                vec![Access { view: task.results[0].clone(), reads: false, writes: true }],
                Box::new(Written(None)),
            ),
            _ => {
                let (accesses, region) = Region::cut(graph, group);
                (accesses, Box::new(region))
            }
        }
    }
}

/// A kernel that the user wrote, or none.
struct Written<'g>(Option<&'g UserKernel>);

impl Problem for Written<'_> {
    fn digest(&self) -> Digest {
        self.0.map_or_else(|| Digest::of(&()), |kernel| kernel.digest)
    }

    fn program(&self, capabilities: Capabilities) -> Program {
        Program {
            kernels: self.0.iter().map(|kernel| Arc::new(kernel.build(capabilities))).collect(),
            workspace_bytes: 0,
        }
    }
}

impl Problem for Region {
    fn digest(&self) -> Digest {
        Digest::of(self)
    }

    fn program(&self, capabilities: Capabilities) -> Program {
        let kernels = match (&self.kept, self.product(), capabilities.thread_groups) {
            _ if self.stores.is_empty() => Vec::new(),
            (Some(kept), ..) => return rows::program(self, kept, capabilities),
            (_, Some(product), true) => vec![matmul::tiled(self, &product, capabilities)],
            (_, Some(product), false) => vec![matmul::blocked(self, &product)],
            (_, None, true) => vec![elementwise::by_lanes(self)],
            (_, None, false) => vec![elementwise::by_loops(self)],
        };
        Program { kernels, workspace_bytes: 0 }
    }
}
