//! The plans of one graph at all its sizes, which a plan and its forks share.

use std::num::NonZero;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kernweave_provider::{Error, Result};
use lru::LruCache;
use parking_lot::Mutex;
use rayon::prelude::*;

use super::shapes::Shapes;
use super::sizes::{Bounds, Sizes};
use crate::cache::Digest;
use crate::explain::SizeRange;
use crate::plan::compiled::{Compiled, hold_constants};
use crate::plan::ports::Interface;
use crate::planner::{Choices, SharedCode, Survey};
use crate::{Explanation, Graph, Options, Planner};

/// The sizes whose plans are kept. Each has some kilobytes for a step.
pub(super) const KEPT_SIZES: NonZero<usize> = NonZero::new(1024).unwrap();

/// The survey plans about so many tasks in all, at no fewer and no more sizes than these.
const SURVEYED_TASKS: usize = 1 << 18;
const SURVEYED_SIZES: [usize; 2] = [256, 4096];

/// Makes a graph for exact sizes.
pub type Build = dyn Fn(&Graph, &Sizes) -> Result<()> + Send + Sync;

pub(super) struct Family {
    source: Source,
    pub shapes: Shapes,
    /// It holds the constants for as long as any size may be planned.
    pub largest: Arc<Compiled>,
    kept: Mutex<LruCache<Sizes, Arc<Compiled>>>,
}

/// All that goes into the plan for a size.
struct Source {
    planner: Arc<Planner>,
    options: Options,
    bounds: Bounds,
    build: Box<Build>,
    code: Arc<SharedCode>,
    /// Rising, with the `choices` of each.
    ranges: Arc<[SizeRange]>,
    choices: Vec<Arc<Choices>>,
    notes: Vec<String>,
}

impl Family {
    pub fn compile(
        planner: &Arc<Planner>,
        bounds: Bounds,
        options: &Options,
        build: Box<Build>,
    ) -> Result<Self> {
        let (began, arena) = (Instant::now(), options.arena.clone());
        let arena = arena.unwrap_or_else(|| planner.runtime.arena());
        arena.check_device(&planner.runtime.heap)?;
        let (planner, options) = (planner.clone(), options.clone().arena(&arena));
        let (code, ranges, choices, notes) = Default::default();
        let mut source = Source { planner, options, bounds, build, code, ranges, choices, notes };

        let graph = source.graph(&source.bounds.most)?;
        let _constants = hold_constants(&source.planner, &graph)?;
        let shapes = source.shapes(&Interface::of(&graph.finished()?.storages))?;
        let tune_time = source.choose()?;
        if std::env::var_os("KWDEBUG").is_some() {
            eprintln!("chosen {:?}", began.elapsed());
        }
        source.survey(graph.finished()?.tasks.len())?;
        if std::env::var_os("KWDEBUG").is_some() {
            eprintln!("surveyed {:?}", began.elapsed());
        }
        source.notes.iter().for_each(|note| (source.planner.runtime.progress)(note));
        let mut largest = source.plan(&source.bounds.most, None)?;
        (largest.compile_time, largest.tune_time) = (began.elapsed(), tune_time);
        Ok(Self {
            source,
            shapes,
            largest: Arc::new(largest),
            kept: Mutex::new(LruCache::new(KEPT_SIZES)),
        })
    }

    pub fn bounds(&self) -> &Bounds {
        &self.source.bounds
    }

    pub fn at(&self, sizes: &Sizes) -> Result<Arc<Compiled>> {
        if *sizes == self.source.bounds.most {
            return Ok(self.largest.clone());
        }
        if let Some(kept) = self.kept.lock().get(sizes) {
            return Ok(kept.clone());
        }
        // Without the lock, so that other threads go on with the sizes that they know.
        let mut new = self.source.plan(sizes, Some(&self.largest.interface))?;
        (new.compile_time, new.tune_time) = (self.largest.compile_time, self.largest.tune_time);
        let new = Arc::new(new);
        // Dropping one may wait for the device.
        let _oldest = self.kept.lock().push(sizes.clone(), new.clone());
        Ok(new)
    }
}

impl Source {
    fn graph(&self, sizes: &Sizes) -> Result<Graph> {
        let graph = self.planner.graph();
        let built = (self.build)(&graph, sizes).and_then(|()| graph.finished().map(drop));
        built.map(|()| graph).map_err(|error| at(sizes, error))
    }

    /// Its ports are in the order of those of the `largest`.
    fn plan(&self, sizes: &Sizes, largest: Option<&Interface>) -> Result<Compiled> {
        let (graph, options) = (self.graph(sizes)?, self.replaying(sizes));
        let mut compiled =
            Compiled::new(&self.planner, &graph, &options).map_err(|error| at(sizes, error))?;
        if let Some(largest) = largest {
            Arc::make_mut(&mut compiled.interface)
                .order_like(largest)
                .map_err(|error| at(sizes, error))?;
        }
        let explanation = &mut compiled.explanation;
        (explanation.sizes, explanation.ranges) = (sizes.clone(), self.ranges.clone());
        explanation.notes.extend(self.notes.iter().cloned());
        Ok(compiled)
    }

    fn replaying(&self, sizes: &Sizes) -> Options {
        self.options.replaying(&self.choices[SizeRange::position(&self.ranges, sizes)], &self.code)
    }

    fn shapes(&self, largest: &Interface) -> Result<Shapes> {
        let Bounds { least, most } = &self.bounds;
        let lowered = |nth: usize, to: usize| {
            most.with(
                most.values.iter().enumerate().map(|(at, &it)| if at == nth { to } else { it }),
            )
        };
        let one_lower = (0..most.values.len()).flat_map(|nth| {
            let (least, most) = (least.values[nth], most.values[nth]);
            [least, least.midpoint(most), most.saturating_sub(1).max(least)]
                .map(|to| lowered(nth, to))
        });
        let mut samples = Vec::new();
        for sizes in one_lower.chain(self.bounds.range_tops()) {
            // A size at which the graph is refused says so when it is run.
            let Ok(graph) = self.graph(&sizes) else { continue };
            let mut interface = Interface::of(&graph.finished()?.storages);
            interface.order_like(largest).map_err(|error| at(&sizes, error))?;
            samples.push((sizes, interface));
        }
        Ok(Shapes::fit(&samples))
    }

    /// Makes the ranges and their choices. Returns the time that went into trials.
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
        if std::env::var_os("KWDEBUG").is_some() {
            eprintln!("prepared");
        }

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
    fn survey(&mut self, tasks: usize) -> Result<()> {
        let runtime = &self.planner.runtime;
        let chosen =
            self.ranges.iter().flat_map(|range| &range.tasks).map(|it| (&it.label, &it.ops));
        let key = (&runtime.backend.info().fingerprint, &self.bounds, Vec::from_iter(chosen));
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
        if std::env::var_os("KWDEBUG").is_some() {
            eprintln!("sighted {} telling {}", sample.len(), telling.len());
        }
        if cached.is_none() {
            runtime
                .cache
                .put(key, &serde_json::to_vec(&telling).expect("numbers are serialisable"));
        }
        self.notes = survey.compile(&self.planner, &self.replaying(&self.bounds.most));
        Ok(())
    }
}

fn at(sizes: &Sizes, error: Error) -> Error {
    let help = error.help().map(|help| format!("{help}; ")).unwrap_or_default();
    error.with_help(format!("{help}the sizes were {sizes}"))
}
