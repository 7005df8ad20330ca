//! The `jit` provider: generated kernels for every primitive, on every device.
//!
//! This crate is internal to Kernweave and has no stable API.

mod addressing;
mod elementwise;
mod emit;
mod fusion;
mod matmul;
mod region;

use kernweave_core::backend::Capabilities;
use kernweave_core::cache::Digest;
use kernweave_core::graph::TaskId;
use kernweave_core::planner::{Access, Generator, Launch, Ordered, Problem};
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

    fn pose(&self, graph: &Ordered, group: &[TaskId]) -> (Vec<Access>, Box<dyn Problem>) {
        let (accesses, region) = Region::cut(graph, group);
        (accesses, Box::new(region))
    }
}

impl Problem for Region {
    fn digest(&self) -> Digest {
        Digest::of(self)
    }

    fn launches(&self, capabilities: Capabilities) -> Vec<Launch> {
        match (self.product(), capabilities.thread_groups) {
            _ if self.stores.is_empty() => Vec::new(),
            (Some(product), true) => vec![matmul::tiled(self, &product, capabilities)],
            (Some(product), false) => vec![matmul::blocked(self, &product)],
            (None, true) => vec![elementwise::by_lanes(self)],
            (None, false) => vec![elementwise::by_loops(self)],
        }
    }
}
