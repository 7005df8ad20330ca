//! All that is done ahead for a graph's sizes: choosing providers for each range, and compiling.

use std::sync::Arc;
use std::time::Duration;

use kernweave_provider::Result;
use rayon::ThreadPoolBuilder;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::family::{Source, at};
use super::sizes::Sizes;
use crate::cache::Digest;
use crate::plan::compiled::hold_constants;
use crate::planner::{Choices, SavedChoices, Survey};
use crate::{Explanation, SizeRange, TaskExplanation};

/// The survey looks at every combination of sizes if they are so few, and have so few tasks in all.
const EVERY_SIZE: usize = 8192;
const EVERY_SIZE_TASKS: usize = 1 << 19;
/// Otherwise it goes on until so many in a row, and half of all so far, have shown nothing new,
const QUIET_SIZES: usize = 512;
/// or until it has planned so many tasks.
const MOST_TASKS: usize = 1 << 21;

/// A range as a bundle holds it.
#[derive(Serialize, Deserialize)]
struct SavedRange {
    /// Its greatest sizes, and those that it was tuned at.
    sizes: [Vec<usize>; 2],
    tasks: Vec<TaskExplanation>,
    notes: Vec<String>,
    choices: SavedChoices,
}

impl Source {
    /// Makes the ranges and their choices, unless a bundle has them under this `key`. Returns the time
    /// that went into trials.
    pub fn choose_or_recall(&mut self, key: Digest) -> Result<Duration> {
        let planner = self.planner.clone();
        let bundling = planner.runtime.bundling();
        let json = bundling.get(key).unwrap_or_default();
        match self.recall(json) {
            Ok(()) => {
                bundling.put(key, json);
                return Ok(Duration::ZERO);
            }
            Err(why) if bundling.has_bundle() => {
                bundling.miss(&why)?;
                self.notes.push(format!("{why}, so it is compiled afresh"));
            }
            Err(_) => bundling.miss("there is no bundle")?,
        }
        let tune_time = self.choose()?;
        let saved = self.ranges.iter().zip(&self.choices).map(|(range, choices)| SavedRange {
            sizes: [&range.up_to, &range.tuned_at].map(|sizes| sizes.values.to_vec()),
            tasks: range.tasks.clone(),
            notes: range.notes.clone(),
            choices: choices.saved(),
        });
        if bundling.collects() {
            bundling.put(key, &serde_json::to_vec(&Vec::from_iter(saved)).expect("it has no maps"));
        }
        Ok(tune_time)
    }

    /// Fails with the reason why a bundle's `json` does not serve.
    fn recall(&mut self, json: &[u8]) -> Result<(), String> {
        let saved: Vec<SavedRange> = serde_json::from_slice(json)
            .or(Err("the bundle has no plan for this graph with these sizes and options"))?;
        for TaskExplanation { provider, ops, .. } in saved.iter().flat_map(|range| &range.tasks) {
            if let Some(why) = self.planner.why_absent(provider) {
                return Err(format!(
                    "the bundle has `{provider}` run {}, and {why}",
                    ops.join(", ")
                ));
            }
        }
        let range = |SavedRange { sizes, tasks, notes, choices }| {
            let [up_to, tuned_at] = sizes.map(|values| self.bounds.most.with(values));
            (SizeRange { up_to, tuned_at, tasks, notes }, Arc::new(Choices::from(choices)))
        };
        let (ranges, choices): (Vec<_>, _) = saved.into_iter().map(range).unzip();
        (self.ranges, self.choices) = (ranges.into(), choices);
        Ok(())
    }

    fn choose(&mut self) -> Result<Duration> {
        let prepare = |top: Sizes| {
            let Some((sizes, graph)) = [self.bounds.ragged(&top), top.clone()]
                .into_iter()
                .find_map(|it| Some((it.clone(), self.graph(&it).ok()?)))
            else {
                return Ok(None);
            };
            let choices = Arc::<Choices>::default();
            let options = self.options.choosing(&choices);
            let nearby = |step| -> Option<Vec<_>> {
                let others = self.bounds.neighbours(&sizes, step)?;
                others.iter().chain([&sizes]).map(|it| self.graph(it).ok()).collect()
            };
            if let Some(graphs) = [2, 1, 8, 64].into_iter().find_map(nearby) {
                self.planner.find_size_bound_offers(&graphs, &options)?;
            }
            self.planner.compile_ahead(&graph, &options).map_err(|error| at(&sizes, error))?;
            Ok(Some((top, sizes, choices)))
        };
        let tops = self.bounds.range_tops();
        // Ranges ask for the same code, and a thread that waits for another's compile does nothing.
        let threads = tops.len().min(4) * rayon::current_num_threads();
        let prepare_all = || tops.into_par_iter().map(prepare).collect::<Result<Vec<_>>>();
        let prepared = match ThreadPoolBuilder::new().num_threads(threads).build() {
            Ok(pool) => pool.install(prepare_all),
            Err(_) => prepare_all(),
        };

        let (mut ranges, mut tune_time, mut arena_bytes) = (Vec::new(), Duration::ZERO, 0);
        for (up_to, tuned_at, choices) in prepared?.into_iter().flatten() {
            let graph = self.graph(&tuned_at)?;
            let _constants = hold_constants(&self.planner, &graph)?;
            let planned = self.planner.plan(&graph, &self.options.choosing(&choices));
            let (ordered, schedule) = planned.map_err(|error| at(&tuned_at, error))?;
            let Explanation { tasks, mut notes, .. } =
                Explanation::new(&self.planner.runtime, &ordered, &schedule);
            notes.retain(|note| !self.planner.runtime.notes.contains(note));
            tune_time += schedule.tune_time();
            arena_bytes = arena_bytes.max(schedule.arena.bytes);
            ranges.push(SizeRange { up_to, tuned_at, tasks, notes });
            self.choices.push(choices);
        }
        self.ranges = ranges.into();
        self.options.arena.iter().try_for_each(|arena| arena.reserve(arena_bytes, 0))?;
        Ok(tune_time)
    }

    /// Compiles the code that the sizes need. The few sizes that showed something new are cached, and
    /// stand for all the others next time.
    pub fn survey(&mut self, graph: Digest, tasks: usize) -> Result<()> {
        let (cache, most) = (&self.planner.runtime.cache, &self.bounds.most);
        let chosen =
            self.ranges.iter().flat_map(|range| &range.tasks).map(|it| (&it.label, &it.ops));
        let key = Digest::of(&("survey", graph, Vec::from_iter(chosen)));
        let mut survey = Survey::default();
        match cache.get(key).and_then(|json| serde_json::from_slice::<Vec<Vec<usize>>>(&json).ok())
        {
            Some(telling) => {
                let telling = Vec::from_iter(telling.into_iter().map(|it| most.with(it)));
                self.look_at(&telling, usize::MAX, &mut survey)?;
            }
            None => {
                let (all, tasks) = (self.bounds.combinations(), tasks.max(1));
                let telling = if all <= (EVERY_SIZE_TASKS / tasks).clamp(QUIET_SIZES, EVERY_SIZE) {
                    self.look_at(&self.bounds.all(), usize::MAX, &mut survey)?
                } else {
                    let count = (MOST_TASKS / tasks).clamp(QUIET_SIZES, 2 * EVERY_SIZE);
                    self.look_at(&self.bounds.sample(count), QUIET_SIZES, &mut survey)?
                };
                cache.put(key, &serde_json::to_vec(&telling).expect("numbers are serialisable"));
            }
        }
        let notes = survey.compile(&self.planner, &self.replaying(most))?;
        self.notes.extend(notes);
        Ok(())
    }

    /// Returns those of the `sample` that showed something new. It may stop after `patience` that did not.
    fn look_at(
        &self,
        sample: &[Sizes],
        patience: usize,
        survey: &mut Survey,
    ) -> Result<Vec<Vec<usize>>> {
        let sight = |sizes: &Sizes| self.planner.sight(&self.graph(sizes)?, &self.replaying(sizes));
        let (mut telling, mut seen, mut quiet) = (Vec::new(), 0, 0);
        for batch in sample.chunks(8 * rayon::current_num_threads()) {
            self.options.check_cancelled()?;
            let sightings: Vec<_> = batch.par_iter().map(sight).collect();
            // A size at which the graph is refused says nothing either way.
            for (sizes, sighting) in
                batch.iter().zip(sightings).filter_map(|(sizes, it)| Some((sizes, it.ok()?)))
            {
                (seen, quiet) = (seen + 1, quiet + 1);
                if survey.add(sighting) {
                    telling.push(sizes.values.to_vec());
                    quiet = 0;
                } else if quiet >= patience.max(seen / 2) {
                    return Ok(telling);
                }
            }
        }
        Ok(telling)
    }
}
