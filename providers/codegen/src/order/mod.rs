//! Sorts and top-k along any axis. All are stable.
//!
//! | Lists | Method |
//! | --- | --- |
//! | Short, of which few elements are wanted | [`extract`]: a team picks the next one, again and again |
//! | Long, of which few are wanted | [`chunks`]: narrowed to the chunks that hold them |
//! | Any that fit in a tile | [`in_tile`]: a sorting network, once for each part of the keys |
//! | The longer of those, with keys of a digit or two | [`narrow_keys`]: a radix sort in shared memory |
//! | Longer ones | [`passes`]: a radix sort through the workspace |
//! | Any, where a group is one thread | [`serial`]: a radix sort in one kernel |

mod chunks;
mod extract;
mod in_tile;
mod keys;
mod lists;
mod narrow_keys;
mod network;
mod passes;
mod ranking;
mod serial;

use std::sync::Arc;

use kernweave_core::backend::Capabilities;
use kernweave_core::ops::{Order, ir_type};
use kernweave_core::planner::Program;
use kernweave_jit::ir::{Kernel, Type};
use keys::Keys;
use lists::{Buffer, Format, Lists, Sink, Source};

use crate::emit::kernel_with_workspace;
use crate::reduction::{Matrix, RowAxes};
use crate::region::{self, Region};

/// The first `count` in order of each list of `len`.
#[derive(Clone)]
struct Job {
    source: Source,
    sink: Sink,
    /// What the sink needs of each record.
    format: Format,
    len: usize,
    count: usize,
}

/// The kernels of a region, as they are added.
struct Sorter<'r> {
    region: &'r Region,
    input: usize,
    matrix: Matrix,
    capabilities: Capabilities,
    kernels: Vec<Arc<Kernel>>,
    /// The workspace so far, in words of 32 bits.
    words: usize,
}

pub(crate) fn program(
    region: &Region,
    input: usize,
    axis: usize,
    order: Order,
    capabilities: Capabilities,
) -> Program {
    let operand = &region.operands[input];
    let shape = operand.layout.shape();
    let matrix = Matrix::new(region, shape, &RowAxes::one(axis, shape.len()), capabilities);
    let keys = Keys::new(ir_type(operand.dtype), order == Order::Descending);
    let keys = region.keys_end.map_or(keys, |end| keys.below(end));
    let format = Format { keys, has_position: uses_positions(region) };
    let job = Job {
        source: Source::Input,
        sink: Sink::Results,
        format,
        len: shape[axis],
        count: region.shape[axis],
    };
    // Every kernel takes the workspace, or none does. A job that needs one asks before its first kernel.
    let mut sorter = Sorter { region, input, matrix, capabilities, kernels: Vec::new(), words: 0 };
    sorter.order(job);
    Program {
        kernels: sorter.kernels,
        workspace_bytes: sorter.words * size_of::<u32>(),
        foreign: None,
    }
}

fn uses_positions(region: &Region) -> bool {
    let inputs = region.nodes.iter().flat_map(|node| &node.inputs);
    let read = inputs
        .filter_map(|&it| if let region::Source::Node(node) = it { Some(node) } else { None });
    read.chain(region.stores.iter().map(|&(_, node)| node))
        .any(|node| region.nodes[node].result == 1)
}

impl Sorter<'_> {
    fn order(&mut self, job: Job) {
        if self.extracts(&job) {
            self.extract(&job);
        } else if self.narrows(&job) {
            self.narrow(job);
        } else if !self.capabilities.thread_groups {
            self.sort_serially(&job);
        } else if self.has_narrow_keys(&job) {
            self.sort_narrow_keys(&job);
        } else if self.fits_in_a_tile(&job) {
            self.sort_in_tiles(&job);
        } else {
            self.sort_in_passes(&job);
        }
    }

    /// Adds so many words to the workspace, and gives the first.
    fn reserve(&mut self, words: usize) -> usize {
        self.words += words;
        self.words - words
    }

    fn buffer(&mut self, format: Format, lists: usize, len: usize) -> Buffer {
        let buffer = Buffer { format, start: self.words, lists, len };
        self.reserve(buffer.words());
        buffer
    }

    /// A kernel that sees the workspace as far as it has been reserved.
    fn kernel(
        &self,
        job: &Job,
        method: &str,
        [groups, threads]: [usize; 2],
        body: impl FnOnce(&Lists<'_>),
    ) -> Arc<Kernel> {
        let suffix = format!("_{}_{method}", self.kernels.len());
        kernel_with_workspace(
            self.region,
            &suffix,
            groups,
            threads,
            (Type::U32, self.words),
            |emitter| {
                body(&Lists {
                    emitter,
                    matrix: &self.matrix,
                    input: self.input,
                    keys: job.format.keys,
                });
            },
        )
    }
}
