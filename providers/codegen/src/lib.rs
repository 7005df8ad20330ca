//! The `jit` provider: generated kernels for every primitive, on every device.
//!
//! `cover` groups the tasks, `lower` makes each group a region of loads, a core and stores, and
//! the core's family emits it. This crate is internal to Kernweave and has no stable API.

mod addressing;
mod cover;
mod cursor;
mod elementwise;
mod emit;
mod fft;
mod frame;
mod given;
mod linalg;
mod loops;
mod lower;
mod matmul;
mod network;
mod operand;
mod order;
mod planes;
mod program;
mod reduction;
mod region;
mod rows;
mod scan;
mod sparse;

use cover::Group;
use kernweave_core::backend::Capabilities;
use kernweave_core::graph::TaskId;
use kernweave_core::planner::{Generator, Lowered, Ordered};
use kernweave_core::provider::fusion::{LoadFunction, LoadRequest};

/// The JIT, as the planner sees it.
pub struct Jit;

impl Generator for Jit {
    fn cover<'g>(
        &self,
        graph: &'g Ordered,
        tasks: &[TaskId],
        fuse: bool,
        device: Capabilities,
    ) -> Vec<Lowered<'g>> {
        let groups = match fuse {
            true => cover::cover(graph, tasks, device),
            false => tasks.iter().map(|&task| Group::alone(graph, task, device)).collect(),
        };
        groups
            .iter()
            .map(|group| group.lower().expect("it grew only as far as a kernel goes"))
            .collect()
    }

    fn load_function<'g>(
        &self,
        graph: &'g Ordered,
        request: &LoadRequest<'_, 'g>,
    ) -> Option<LoadFunction<'g>> {
        lower::load_function(graph, request)
    }
}
