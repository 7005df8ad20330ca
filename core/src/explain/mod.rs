//! What a plan runs, and why.

mod render;

use std::collections::HashSet;
use std::sync::Arc;

use kernweave_jit::ir::Kernel;
use kernweave_jit::print::{Dialect, print};
use serde::Serialize;

use crate::Runtime;
use crate::planner::{Ordered, Schedule, Work};

/// What a plan runs, and why. `Display` gives the text form.
#[derive(Clone, Serialize)]
pub struct Explanation {
    /// The device's name.
    pub device: String,
    /// What is launched, in an order that it can run in.
    pub tasks: Vec<TaskExplanation>,
    /// The size of the block that temporaries and workspaces share.
    pub arena_bytes: usize,
    /// Fallbacks, and decisions that concern the whole plan.
    pub notes: Vec<String>,
    #[serde(skip)]
    kernels: Vec<Arc<Kernel>>,
    #[serde(skip)]
    offered_sources: Vec<String>,
    #[serde(skip)]
    dialect: &'static Dialect,
}

/// The operations that one provider runs together.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TaskExplanation {
    /// The provider's name.
    pub provider: String,
    /// The provider's name for its kernel or algorithm.
    pub label: String,
    /// The operations fused into it.
    pub ops: Vec<String>,
    /// The file and line of the first of them.
    pub location: String,
    /// The positions in [`Explanation::tasks`] of those that it waits for.
    pub after: Vec<usize>,
    /// Its time alone, in microseconds, if it was timed.
    pub time_us: Option<f64>,
    /// What else was considered for these operations.
    pub rivals: Vec<Rival>,
}

/// A way to run some operations that was not chosen.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Rival {
    /// The provider's name.
    pub provider: String,
    /// The provider's name for its kernel or algorithm. It is empty if there was none.
    pub label: String,
    /// The operations that it would have run.
    pub ops: Vec<String>,
    /// Its time alone, in microseconds, if it was timed.
    pub time_us: Option<f64>,
    /// Why it was declined, ruled out or not timed.
    pub reason: Option<String>,
}

impl Explanation {
    pub(crate) fn new(runtime: &Runtime, graph: &Ordered, schedule: &Schedule) -> Self {
        let (device, ledger) = (runtime.backend.info(), &schedule.ledger);
        let (mut tasks, mut kernels, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        let mut offered_sources = Vec::new();
        for entry in &schedule.entries {
            let step = &entry.step;
            tasks.push(TaskExplanation {
                provider: step.work.provider().to_owned(),
                label: step.work.label(),
                ops: graph.operation_names(&step.tasks),
                location: graph.task(step.tasks[0]).location.to_string(),
                after: entry.after.clone(),
                time_us: ledger.time_us(&step.work),
                rivals: ledger.rivals(graph, &step.tasks, Some(&step.work)),
            });
            match &step.work {
                work if !seen.insert(work.digest()) => {}
                Work::Generated(generated) => {
                    kernels.extend(generated.program.kernels.iter().cloned())
                }
                Work::Library(library) => offered_sources.push(library.source()),
            }
        }
        let notes = [&runtime.notes[..], &ledger.notes].concat();
        let (arena_bytes, dialect) = (schedule.arena.bytes, device.dialect);
        Self {
            device: device.name.clone(),
            tasks,
            arena_bytes,
            notes,
            kernels,
            offered_sources,
            dialect,
        }
    }

    /// The public fields, as one JSON object.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("strings and numbers are serialisable")
    }

    /// The generated source: the helpers that all kernels share, then each distinct kernel, and
    /// last those of offers, each of which is compiled on its own after the helpers.
    pub fn source(&self) -> String {
        let kernels = self.kernels.iter().map(|kernel| print(kernel, self.dialect));
        std::iter::once(self.dialect.prelude.to_owned())
            .chain(kernels)
            .chain(self.offered_sources.iter().filter(|source| !source.is_empty()).cloned())
            .collect::<Vec<_>>()
            .join("\n")
    }
}
