//! What was considered for each task and how it fared, for `explain` and for errors.

use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::autotuner::{Outcome, Verdict};
use super::offers::ValidatedOffer;
use crate::cache::Digest;
use crate::graph::TaskId;
use crate::planner::{Ordered, Step, Work};

/// A way to run some operations that was not chosen.
#[derive(Clone, Debug, Serialize, Deserialize)]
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
    /// Whether it gave wrong results, did not compile or broke, as against being declined.
    pub failed: bool,
}

#[derive(Clone, Default)]
pub(crate) struct DecisionLog {
    /// By the task that they are reported under.
    entries: HashMap<TaskId, Vec<Entry>>,
    /// The microseconds that each piece of work took on its own.
    pub(super) times: HashMap<Digest, Option<f64>>,
    /// What was wrong with the results of the JIT's steps, where anything was.
    pub(super) flaws: HashMap<Digest, String>,
    pub tune_time: Duration,
    pub notes: Vec<String>,
}

#[derive(Clone)]
struct Entry {
    provider: String,
    tasks: Vec<TaskId>,
    fate: Fate,
}

#[derive(Clone)]
enum Fate {
    Refused(String),
    Tuned(Rc<Verdict>),
    /// A step that stood in a cover, or would have beside an offer.
    Weighed(Work),
}

impl DecisionLog {
    pub(super) fn refuse(
        &mut self,
        anchor: TaskId,
        provider: &str,
        tasks: &[TaskId],
        reason: String,
    ) {
        self.add(anchor, provider, tasks, Fate::Refused(reason));
    }

    pub(super) fn tuned(&mut self, offer: &ValidatedOffer, verdict: &Rc<Verdict>) {
        let is_outdated = |entry: &Entry| {
            let candidate = |verdict: &Verdict| verdict.outcomes.first().map(|outcome| outcome.1);
            matches!(&entry.fate, Fate::Tuned(old) if candidate(old) == candidate(verdict))
                && entry.tasks == offer.tasks
        };
        self.entries.entry(offer.anchor).or_default().retain(|entry| !is_outdated(entry));
        self.add(offer.anchor, &offer.provider.name, &offer.tasks, Fate::Tuned(verdict.clone()));
    }

    /// Notes a step of the JIT's that was weighed against an offer.
    pub(super) fn weighed(&mut self, step: &Step) {
        let mut known = self.entries.get(&step.tasks[0]).into_iter().flatten();
        let same =
            |entry: &Entry| matches!(entry.fate, Fate::Weighed(_)) && entry.tasks == step.tasks;
        if matches!(step.work, Work::Generated(_)) && !known.any(same) {
            self.add(
                step.tasks[0],
                step.work.provider(),
                &step.tasks,
                Fate::Weighed(step.work.clone()),
            );
        }
    }

    pub fn time_us(&self, work: &Work) -> Option<f64> {
        self.times.get(&work.digest()).copied().flatten()
    }

    /// All that was considered for `tasks`, apart from the work that was `chosen`.
    pub fn rivals(&self, graph: &Ordered, tasks: &[TaskId], chosen: Option<&Work>) -> Vec<Rival> {
        let is_rival = |digest| chosen.is_none_or(|work| work.digest() != digest);
        let mut rivals = Vec::new();
        for entry in tasks.iter().filter_map(|task| self.entries.get(task)).flatten() {
            let mut add = |label: &str, time_us, reason: Option<&String>, failed| {
                let (provider, ops) = (entry.provider.clone(), graph.operation_names(&entry.tasks));
                let (label, reason) = (label.to_owned(), reason.cloned());
                rivals.push(Rival { provider, label, ops, time_us, reason, failed });
            };
            match &entry.fate {
                Fate::Refused(reason) => add("", None, Some(reason), false),
                Fate::Weighed(work) if is_rival(work.digest()) => {
                    let flaw = self.flaws.get(&work.digest());
                    add(&work.label(), self.time_us(work), flaw, flaw.is_some())
                }
                Fate::Weighed(_) => {}
                Fate::Tuned(verdict) => {
                    for (label, _, outcome) in
                        verdict.outcomes.iter().filter(|(_, id, _)| is_rival(*id))
                    {
                        match outcome {
                            Outcome::Took(time) => add(label, Some(*time), None, false),
                            Outcome::Untimed(why) | Outcome::Refused(why) => {
                                add(label, None, Some(why), false)
                            }
                            Outcome::Failed(why) => add(label, None, Some(why), true),
                        }
                    }
                }
            }
        }
        rivals
    }

    fn add(&mut self, anchor: TaskId, provider: &str, tasks: &[TaskId], fate: Fate) {
        let entry = Entry { provider: provider.to_owned(), tasks: tasks.to_vec(), fate };
        self.entries.entry(anchor).or_default().push(entry);
    }
}
