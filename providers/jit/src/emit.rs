//! What every kernel shares: its arguments, and the element-wise part of its region.

use std::sync::Arc;

use kernweave_core::ops::{Lane, Primitive};
use kernweave_core::planner::Launch;
use kernweave_jit::build::Builder;
use kernweave_jit::ir::Type;

use crate::addressing::{Argument, Run, parts};
use crate::region::{Operand, Region, Source};

pub(crate) struct Emitter<'b> {
    pub builder: &'b Builder,
    pub arguments: Vec<Argument<'b>>,
    /// The type of positions and counts.
    pub index: Type,
    region: &'b Region,
}

/// Builds the kernel of a region, whose `body` runs in each of `groups` groups of `threads`.
pub(crate) fn launch(
    region: &Region,
    groups: usize,
    threads: usize,
    body: impl FnOnce(&Emitter<'_>),
) -> Launch {
    let builder = Builder::new(&region.name(), threads as u32);
    let arguments =
        region.operands.iter().map(|operand| Argument::declare(&builder, operand)).collect();
    // A GPU is quicker with 32 bits; half the range is left for threads that overshoot. A C
    // compiler vectorises only with 64, where it need not allow for wrapping.
    let reach = |operand: &Operand| {
        operand.layout.span().end.max(operand.layout.len()) * parts(operand.dtype)
    };
    let small =
        region.operands.iter().map(reach).chain([groups * threads]).all(|size| size < 1 << 31);
    let index = if small && threads > 1 { Type::U32 } else { Type::U64 };
    body(&Emitter { builder: &builder, arguments, index, region });
    // More groups than this would need more memory than any device has, so they are never run.
    Launch { kernel: Arc::new(builder.finish()), groups: groups.try_into().unwrap_or(u32::MAX) }
}

impl<'b> Emitter<'b> {
    /// Carries `count` elements through the region's nodes and stores the results. `run` says where
    /// they are in the operand of an index, and `sums` are their values in the product, if there is one.
    pub fn evaluate(
        &self,
        count: usize,
        sums: &[Lane<'b>],
        run: impl Fn(usize, &Operand) -> Run<'b>,
    ) {
        let mut runs = vec![None; self.arguments.len()];
        let mut run_of = |index: usize| {
            *runs[index].get_or_insert_with(|| run(index, self.arguments[index].operand))
        };
        let mut loaded = vec![None; self.arguments.len()];
        let mut values = Vec::<Vec<Lane<'b>>>::new();
        for (origin, node) in self.region.nodes.iter().enumerate() {
            let Some(Primitive::Map(map)) = node.operation.primitive() else {
                values.push(sums.to_vec());
                continue;
            };
            let lanes_of = |source: &Source| match *source {
                Source::Node(earlier) => values[earlier].clone(),
                Source::Literal(number) => {
                    vec![Lane::literal(self.builder, number, node.operand_type); count]
                }
                Source::Operand(index) => loaded[index]
                    .get_or_insert_with(|| self.arguments[index].load(run_of(index)))
                    .clone(),
            };
            let inputs: Vec<_> = node.inputs.iter().map(lanes_of).collect();
            self.builder.set_origin(origin);
            let apply = |lane: usize| {
                let operands: Vec<_> = inputs.iter().map(|input| input[lane]).collect();
                map.apply(&operands, node.operand_type, node.result_type)
            };
            values.push((0..count).map(apply).collect());
        }
        for &(index, node) in &self.region.stores {
            self.arguments[index].store(run_of(index), &values[node]);
        }
    }
}
