//! Joins the parts of a query whose keys were split over several groups.

use std::sync::Arc;

use kernweave_core::planner::Program;
use kernweave_jit::build::Value;
use kernweave_jit::ir::Kernel;

use super::AttentionProblem;
use super::scores::finish;
use super::softmax::{Partial, normalizer};
use crate::emit::{Emitter, kernel};
use crate::network::coordinates;
use crate::reduction::words;

const THREADS: usize = 128;

/// The workspace. Each part of each query has its sums there, and then its peak and its total.
#[derive(Clone, Copy)]
pub(super) struct Parts<'p> {
    pub problem: AttentionProblem<'p>,
    /// For each query.
    pub count: usize,
}

impl Parts<'_> {
    /// A kernel of so many `groups` of `threads`, and the join if it leaves parts.
    pub fn program(
        self,
        [groups, threads]: [usize; 2],
        body: impl FnOnce(&Emitter<'_>),
    ) -> Program {
        let mut kernels =
            vec![kernel(self.problem.region, "", groups, threads, self.words(), body)];
        kernels.extend((self.count > 1).then(|| self.join()));
        Program { kernels, workspace_bytes: self.words() * size_of::<u64>(), ..Program::default() }
    }

    fn words(self) -> usize {
        let AttentionProblem { batch, heads, queries, .. } = self.problem;
        if self.count == 1 { 0 } else { batch * heads * queries * self.count * self.pitch() }
    }

    /// Leaves one `column` of the `nth` part, counting through those of all queries.
    pub fn store<'b>(
        self,
        emitter: &Emitter<'b>,
        nth: Value<'b>,
        column: Value<'b>,
        partial: Partial<'b>,
    ) {
        let (start, width) = (nth * self.pitch(), self.problem.widths[1]);
        let put = |at, value| words::store_one(emitter, at, value);
        put(start + column, partial.sum);
        emitter.builder.when(column.eq(0), || {
            put(start + width, partial.peak);
            put(start + width + 1, partial.total);
        });
    }

    /// A thread for each element of the result.
    fn join(self) -> Arc<Kernel> {
        let AttentionProblem { region, batch, heads, queries, widths: [_, width], .. } =
            self.problem;
        let ty = self.problem.sum_type();
        kernel(region, "_join", region.len().div_ceil(THREADS), THREADS, self.words(), |emitter| {
            let Emitter { builder, index, .. } = *emitter;
            let element =
                builder.group_index().cast(index) * THREADS + builder.thread_index().cast(index);
            builder.when(element.lt(region.len()), || {
                let at = coordinates(element, [batch, heads, queries, width]);
                let whole = Partial::join(builder.integer(index, self.count), ty, |nth| {
                    let start = (element / width * self.count + nth) * self.pitch();
                    let [sum, peak, total] = [start + at[3], start + width, start + width + 1]
                        .map(|at| words::load_one(emitter, at, ty));
                    Partial { peak, total, sum }
                });
                finish(emitter, at, &[normalizer(whole.total)(whole.sum)]);
            });
        })
    }

    fn pitch(self) -> usize {
        self.problem.widths[1] + 2
    }
}
