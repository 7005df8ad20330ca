//! All that is done ahead for a graph's sizes: choosing providers for each range, and compiling.

use std::sync::Arc;
use std::time::Duration;

use kernweave_provider::Result;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::family::{Source, at};
use super::sizes::Sizes;
use crate::cache::Digest;
use crate::plan::compiled::hold_constants;
use crate::planner::{Choices, SavedChoices, Survey};
use crate::{Explanation, Graph, SizeRange, TaskExplanation};

/// The survey plans about so many tasks in all, at no fewer and no more sizes than these.
const SURVEYED_TASKS: usize = 1 << 18;
const SURVEYED_SIZES: [usize; 2] = [256, 4096];

/// A range as a bundle holds it.
#[derive(Serialize, Deserialize)]
struct SavedRange {
    /// Its greatest sizes, and those that it was tuned at.
    sizes: [Vec<usize>; 2],
    tasks: Vec<TaskExplanation>,
    choices: SavedChoices,
}

impl Source {
    /// Makes the ranges and their choices, unless a bundle has them for the `largest` graph. Returns
    /// the time that went into trials.
    pub fn choose_or_recall(&mut self, largest: &Graph) -> Result<Duration> {
        let planner = self.planner.clone();
        let bundling = planner.runtime.bundling();
        let key = Digest::of(&(&self.bounds, planner.bundle_key(largest, &self.options)?));
        if let Some((json, saved)) =
            bundling.get(key).and_then(|json| Some((json, serde_json::from_slice(json).ok()?)))
        {
            bundling.put(key, json);
            self.recall(saved);
            return Ok(Duration::ZERO);
        }
        if bundling.has_bundle() {
            let why = "the bundle has no plan for this graph with these sizes and options";
            bundling.miss(why)?;
            self.notes.push(format!("{why}, so it is compiled afresh"));
        } else {
            bundling.miss("there is no bundle")?;
        }
        let tune_time = self.choose()?;
        let saved = self.ranges.iter().zip(&self.choices).map(|(range, choices)| SavedRange {
            sizes: [&range.up_to, &range.tuned_at].map(|sizes| sizes.values.to_vec()),
            tasks: range.tasks.clone(),
            choices: choices.saved(),
        });
        if bundling.collects() {
            bundling.put(key, &serde_json::to_vec(&Vec::from_iter(saved)).expect("it has no maps"));
        }
        Ok(tune_time)
    }

    fn recall(&mut self, saved: Vec<SavedRange>) {
        let range = |SavedRange { sizes, tasks, choices }| {
            let [up_to, tuned_at] = sizes.map(|values| self.bounds.most.with(values));
            (SizeRange { up_to, tuned_at, tasks }, Arc::new(Choices::from(choices)))
        };
        let (ranges, choices): (Vec<_>, _) = saved.into_iter().map(range).unzip();
        (self.ranges, self.choices) = (ranges.into(), choices);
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
        let prepared: Result<Vec<_>> =
            self.bounds.range_tops().into_par_iter().map(prepare).collect();

        let (mut ranges, mut tune_time, mut arena_bytes) = (Vec::new(), Duration::ZERO, 0);
        for (up_to, tuned_at, choices) in prepared?.into_iter().flatten() {
            let graph = self.graph(&tuned_at)?;
            let _constants = hold_constants(&self.planner, &graph)?;
            let planned = self.planner.plan(&graph, &self.options.choosing(&choices));
            let (ordered, schedule) = planned.map_err(|error| at(&tuned_at, error))?;
            let Explanation { tasks, .. } =
                Explanation::new(&self.planner.runtime, &ordered, &schedule);
            tune_time += schedule.tune_time();
            arena_bytes = arena_bytes.max(schedule.arena.bytes);
            ranges.push(SizeRange { up_to, tuned_at, tasks });
            self.choices.push(choices);
        }
        self.ranges = ranges.into();
        self.options.arena.iter().try_for_each(|arena| arena.reserve(arena_bytes))?;
        Ok(tune_time)
    }

    /// Compiles the code that the sizes need. The few sizes that showed something new are cached, and
    /// stand for all the others next time.
    pub fn survey(&mut self, tasks: usize) -> Result<()> {
        let runtime = &self.planner.runtime;
        let chosen =
            self.ranges.iter().flat_map(|range| &range.tasks).map(|it| (&it.label, &it.ops));
        let key = (&self.bounds, Vec::from_iter(chosen));
        let key = Digest::of(&("survey", key));
        let cached = runtime
            .cache
            .get(key)
            .and_then(|json| serde_json::from_slice::<Vec<Vec<usize>>>(&json).ok());
        let sample = match &cached {
            Some(cached) => {
                cached.iter().map(|it| self.bounds.most.with(it.iter().copied())).collect()
            }
            None => self.bounds.sample(
                (SURVEYED_TASKS / tasks.max(1)).clamp(SURVEYED_SIZES[0], SURVEYED_SIZES[1]),
            ),
        };

        let (mut survey, mut telling) = (Survey::default(), Vec::new());
        let sight = |sizes: &Sizes| self.planner.sight(&self.graph(sizes)?, &self.replaying(sizes));
        for batch in sample.chunks(8 * rayon::current_num_threads()) {
            self.options.check_cancelled()?;
            let sightings: Vec<_> = batch.par_iter().map(sight).collect();
            for (sizes, sighting) in batch.iter().zip(sightings) {
                telling
                    .extend(sighting.is_ok_and(|it| survey.add(it)).then_some(&sizes.values[..]));
            }
        }
        if cached.is_none() {
            runtime
                .cache
                .put(key, &serde_json::to_vec(&telling).expect("numbers are serialisable"));
        }
        let notes = survey.compile(&self.planner, &self.replaying(&self.bounds.most));
        self.notes.extend(notes);
        Ok(())
    }
}
