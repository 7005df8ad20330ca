//! What every kernel shares: its arguments, and the element-wise part of its region.

use std::sync::Arc;

use kernweave_core::ops::Lane;
use kernweave_core::provider::Number;
use kernweave_jit::build::{Builder, Memory};
use kernweave_jit::ir::{Kernel, Space, Type};

use crate::addressing::{Argument, Run};
use crate::cursor::{Cursor, Locate};
use crate::operand::Operand;
use crate::region::{Node, Region, Source};

/// The inputs that are loaded before anything is computed.
const EARLY_LOADS: usize = 4;

pub(crate) struct Emitter<'b> {
    pub builder: &'b Builder,
    pub arguments: Vec<Argument<'b>>,
    /// Those of the region's prologue.
    pub prologue_arguments: Vec<Argument<'b>>,
    /// The type of positions and counts.
    pub index: Type,
    pub region: &'b Region,
}

/// Builds the one kernel of a region, whose `body` runs in each of `groups` groups of `threads`.
pub(crate) fn launch(
    region: &Region,
    groups: usize,
    threads: usize,
    body: impl FnOnce(&Emitter<'_>),
) -> Arc<Kernel> {
    kernel(region, "", groups, threads, 0, body)
}

/// Builds one of a region's kernels, which share a workspace of this many `u64` words.
pub(crate) fn kernel(
    region: &Region,
    suffix: &str,
    groups: usize,
    threads: usize,
    workspace: usize,
    body: impl FnOnce(&Emitter<'_>),
) -> Arc<Kernel> {
    kernel_with_workspace(region, suffix, groups, threads, (Type::U64, workspace), body)
}

/// The same with a workspace of so many elements of any type.
pub(crate) fn kernel_with_workspace(
    region: &Region,
    suffix: &str,
    groups: usize,
    threads: usize,
    (word, workspace): (Type, usize),
    body: impl FnOnce(&Emitter<'_>),
) -> Arc<Kernel> {
    // More groups than this would need more memory than any device has, so they are never run.
    let builder = Builder::new(
        &(region.name() + suffix),
        groups.try_into().unwrap_or(u32::MAX),
        threads as u32,
    );
    let prologue = region.prologue.as_ref().map_or(&[][..], |prologue| &prologue.region.operands);
    let skip = |count| {
        (0..count).for_each(|_| _ = builder.array(Space::Argument { writable: false }, Type::U8, 0))
    };
    skip(region.unused_arguments[0]);
    let [arguments, prologue_arguments] = [&region.operands[..], prologue].map(|operands| {
        operands.iter().map(|operand| Argument::declare(&builder, operand)).collect()
    });
    skip(region.unused_arguments[1]);
    if workspace > 0 {
        builder.array(Space::Argument { writable: true }, word, workspace);
    }
    // A GPU is quicker with 32 bits; half the range is left for threads that overshoot. A C
    // compiler vectorises only with 64, where it need not allow for wrapping.
    let small = region
        .operands
        .iter()
        .chain(prologue)
        .map(Operand::reach)
        .chain([groups * threads, region.len(), workspace])
        .all(|size| size < 1 << 31);
    let index = if small && threads > 1 { Type::U32 } else { Type::U64 };
    body(&Emitter { builder: &builder, arguments, prologue_arguments, index, region });
    Arc::new(builder.finish())
}

impl<'b> Emitter<'b> {
    pub fn workspace(&self) -> Memory<'b> {
        let all = self.arguments.iter().chain(&self.prologue_arguments);
        self.builder.memory(all.filter_map(|argument| argument.operand.memory_len()).count())
    }

    /// Emits another region into the same kernel.
    pub fn for_region(&self, region: &'b Region, arguments: Vec<Argument<'b>>) -> Self {
        Self { region, arguments, prologue_arguments: Vec::new(), ..*self }
    }

    /// `count` elements of an operand, which may be a load. `locate` says where they lie in each operand.
    pub fn load(&self, operand: usize, count: usize, locate: Locate<'_, 'b>) -> Vec<Lane<'b>> {
        Cursor::new(self, count, locate).load(operand)
    }

    pub fn store(&self, operand: usize, lanes: &[Lane<'b>], locate: Locate<'_, 'b>) {
        Cursor::new(self, lanes.len(), locate).store(operand, lanes);
    }

    /// Carries `count` elements through the region's nodes and stores the results. `run` says where
    /// they lie in each operand, and `sums` are their values in each result of the core.
    pub fn evaluate(
        &self,
        count: usize,
        sums: &[Lane<'b>],
        run: impl Fn(usize, &Operand) -> Run<'b>,
    ) {
        self.node_values(count, sums, run);
    }

    /// As [`evaluate`](Self::evaluate), and gives the elements of each node.
    pub fn node_values(
        &self,
        count: usize,
        sums: &[Lane<'b>],
        run: impl Fn(usize, &Operand) -> Run<'b>,
    ) -> Vec<Vec<Lane<'b>>> {
        let mut cursor = Cursor::new(self, count, &run);
        // A function with a branch in it, such as a division, would hold back the loads after it.
        let element_wise = self.region.nodes.iter().filter(|node| node.map().is_some());
        element_wise.flat_map(Node::operands).take(EARLY_LOADS).for_each(|it| _ = cursor.load(it));
        let mut values = Vec::<Vec<Lane<'b>>>::new();
        for node in &self.region.nodes {
            if node.map().is_none() {
                let own = sums.iter().skip(node.result * count).take(count);
                values.push(own.map(|&sum| node.settled(sum)).collect());
                continue;
            }
            let lanes_of = |(input, source): (usize, &Source)| match *source {
                Source::Node(earlier) => values[earlier].clone(),
                Source::Literal(number) => vec![node.literal(self.builder, input, number); count],
                Source::Operand(operand) => cursor.load(operand),
            };
            let inputs: Vec<_> = node.inputs.iter().enumerate().map(lanes_of).collect();
            values.push(node.apply(self.builder, &inputs));
        }
        for &(operand, node) in &self.region.stores {
            cursor.store(operand, &values[node]);
        }
        values
    }

    /// A literal as one `input` of an element-wise node.
    pub fn literal(&self, node: usize, input: usize, number: Number) -> Lane<'b> {
        self.region.nodes[node].literal(self.builder, input, number)
    }

    /// Applies an element-wise node to each lane of its `inputs`.
    pub fn apply(&self, node: usize, inputs: &[Vec<Lane<'b>>]) -> Vec<Lane<'b>> {
        self.region.nodes[node].apply(self.builder, inputs)
    }
}
