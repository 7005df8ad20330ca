//! What a plan runs, and why.

mod render;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use kernweave_jit::ir::Kernel;
use kernweave_jit::print::{Dialect, print};
use serde::{Deserialize, Serialize};

use crate::cache::Digest;
use crate::planner::{Library, Ordered, Schedule, Work};
use crate::{Rival, Runtime, Sizes};

/// What a plan runs, and why. `Display` gives the text form.
///
/// ```
/// # use kernweave::prelude::*;
/// # let device = Device::best()?;
/// let graph = Graph::new();
/// graph.output("y", (graph.input("x", DType::F32, [1024]) + 1.0).sqrt());
///
/// let plan = device.compile(&graph)?;
/// assert_eq!(plan.explain().tasks[0].ops, ["add", "sqrt"]);
/// # kernweave::Result::<()>::Ok(())
/// ```
#[derive(Clone, Serialize)]
pub struct Explanation {
    /// The device's name.
    pub device: String,
    /// What is launched, in an order that it can run in. A loop or a branch precedes its body.
    pub tasks: Vec<TaskExplanation>,
    /// The size of the block that temporaries and workspaces share.
    pub arena_bytes: usize,
    /// Fallbacks, and decisions that concern the whole plan.
    pub notes: Vec<String>,
    /// The free sizes that the tasks are for.
    #[serde(skip_serializing_if = "Sizes::is_empty")]
    pub sizes: Sizes,
    /// Where sizes are free: what was chosen for each range of them, rising.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    pub ranges: Arc<[SizeRange]>,
    #[serde(skip)]
    kernels: Vec<Arc<Kernel>>,
    #[serde(skip)]
    offers: Vec<Arc<Library>>,
    #[serde(skip)]
    dialect: &'static Dialect,
}

/// The operations that one provider runs together.
#[derive(Clone, Debug, Serialize, Deserialize)]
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
    /// The position of the loop or the branch whose body it is in.
    pub within: Option<usize>,
    /// Its time alone, in microseconds, if it was timed.
    pub time_us: Option<f64>,
    /// What else was considered for these operations.
    pub rivals: Vec<Rival>,
}

/// Sizes that share one choice of providers. With several free sizes, ranges go by their product.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SizeRange {
    /// Its greatest sizes. It starts after those of the range before.
    pub up_to: Sizes,
    /// Where the providers were timed.
    pub tuned_at: Sizes,
    /// What won there, with its rivals.
    pub tasks: Vec<TaskExplanation>,
    /// Fallbacks and decisions of that choice, such as a trial that failed or a step that is unchecked.
    pub notes: Vec<String>,
}

impl SizeRange {
    /// Which of the rising `ranges` these `sizes` are in.
    pub(crate) fn position(ranges: &[Self], sizes: &Sizes) -> usize {
        ranges
            .partition_point(|range| range.up_to.product() < sizes.product())
            .min(ranges.len() - 1)
    }
}

/// The sources and the notes that have been given, and are not given again.
struct Seen {
    works: HashSet<Digest>,
    notes: HashSet<String>,
}

impl Explanation {
    pub(crate) fn new(runtime: &Runtime, graph: &Ordered, schedule: &Schedule) -> Self {
        let device = runtime.backend.info();
        let mut explanation = Self {
            device: device.name.clone(),
            tasks: Vec::new(),
            arena_bytes: schedule.arena.bytes,
            notes: runtime.notes.clone(),
            kernels: Vec::new(),
            offers: Vec::new(),
            sizes: Sizes::default(),
            ranges: Arc::new([]),
            dialect: device.dialect,
        };
        let notes = runtime.notes.iter().cloned().collect();
        explanation.add(graph, schedule, None, &mut Seen { works: HashSet::new(), notes });
        explanation
    }

    /// Adds the steps of a plan, or of the body of the task `within`.
    fn add(
        &mut self,
        graph: &Ordered,
        schedule: &Schedule,
        within: Option<usize>,
        seen: &mut Seen,
    ) {
        let (log, mut positions) = (&schedule.log, Vec::<Vec<usize>>::new());
        for note in &log.notes {
            if seen.notes.insert(note.clone()) {
                let place = within.map(|task| format!("in the body of task {task}, "));
                self.notes.push(place.unwrap_or_default() + note);
            }
        }
        // The tasks of the steps that are not shown. Their rivals go with the first that follows.
        let mut unreported = HashMap::new();
        for (id, entry) in schedule.entries.iter().enumerate() {
            let (step, position) = (&entry.step, self.tasks.len());
            let mut after =
                Vec::from_iter(entry.after.iter().flat_map(|&id| &positions[id]).copied());
            after.sort_unstable();
            after.dedup();
            // What waits for it is shown to wait for what it does.
            if step.is_idle(graph) {
                positions.push(after);
                unreported.insert(id, &step.tasks);
                continue;
            }
            let adopted = entry.after.iter().filter_map(|id| unreported.remove(id));
            let reported: Vec<_> = adopted.flatten().chain(&step.tasks).copied().collect();
            positions.push(vec![position]);
            self.tasks.push(TaskExplanation {
                provider: step.work.provider().to_owned(),
                label: step.work.label(),
                ops: graph.operation_names(&step.tasks),
                location: graph.task(step.tasks[0]).location.to_string(),
                after,
                within,
                time_us: log.time_us(&step.work),
                rivals: log.rivals(graph, &reported, Some(&step.work)),
            });
            match &step.work {
                Work::Repeat(body) => self.add(&body.graph, &body.schedule, Some(position), seen),
                work if !seen.works.insert(work.digest()) => {}
                Work::Generated(generated) => self.kernels.extend(generated.kernels().cloned()),
                Work::Library(library) => self.offers.push(Arc::new(library.uncompiled())),
            }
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
            .chain(
                self.offers.iter().map(|offer| offer.source()).filter(|source| !source.is_empty()),
            )
            .collect::<Vec<_>>()
            .join("\n")
    }
}
