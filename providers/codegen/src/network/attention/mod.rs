//! Attention with a running softmax, which never stores the scores.

mod blocked;
mod few_queries;
mod fragments;
mod join;
mod scores;
mod softmax;
mod stages;
mod teams;

use kernweave_core::backend::Capabilities;
use kernweave_core::planner::Program;
use kernweave_core::provider::network::Attention;

use crate::region::Region;

/// One task, as all of its kernels see it.
#[derive(Clone, Copy)]
struct AttentionProblem<'p> {
    region: &'p Region,
    attention: &'p Attention,
    /// The region's operand for each of the task's inputs.
    inputs: &'p [usize],
    batch: usize,
    heads: usize,
    queries: usize,
    keys: usize,
    /// Of a key and of a value.
    widths: [usize; 2],
}

impl AttentionProblem<'_> {
    /// The query heads that share their keys.
    fn sharing_heads(self) -> usize {
        self.heads / self.attention.key.shape[1]
    }
}

pub(super) fn program(
    region: &Region,
    attention: &Attention,
    inputs: &[usize],
    capabilities: Capabilities,
) -> Program {
    let ([batch, heads, queries, width], [.., keys, value_width]) =
        (attention.query.shape, attention.value.shape);
    let problem = AttentionProblem {
        region,
        attention,
        inputs,
        batch,
        heads,
        queries,
        keys,
        widths: [width, value_width],
    };
    if capabilities.fast_fragments && fragments::suit(problem, capabilities) {
        fragments::program(problem, capabilities)
    } else if let Some(few) = few_queries::FewQueries::new(problem, capabilities) {
        Program { kernels: vec![few.kernel()], ..Program::default() }
    } else if let Some(blocked) = blocked::Blocked::new(problem, capabilities) {
        Program { kernels: vec![blocked.kernel()], ..Program::default() }
    } else {
        teams::program(problem, capabilities)
    }
}
