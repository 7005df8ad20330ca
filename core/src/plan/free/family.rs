//! The plans of one graph at all its sizes, which a plan and its forks share.

use std::collections::{BTreeSet, HashMap};
use std::num::NonZero;
use std::sync::Arc;
use std::time::Instant;

use kernweave_provider::{Error, ErrorKind, Result};
use lru::LruCache;
use parking_lot::{Mutex, RwLock};
use rayon::prelude::*;

use super::shapes::Shapes;
use super::sizes::{Bounds, Sizes};
use crate::cache::Digest;
use crate::explain::SizeRange;
use crate::plan::compiled::{Compiled, hold_constants};
use crate::plan::ports::Interface;
use crate::planner::{Choices, SharedCode};
use crate::{Explanation, Graph, Options, Planner};

/// The sizes whose plans are kept. Each has some kilobytes for a step.
pub(super) const KEPT_SIZES: NonZero<usize> = NonZero::new(1024).unwrap();

/// The steps of all the sizes that are planned ahead.
const MOST_STEPS_AHEAD: usize = 1 << 20;
/// A plan itself takes about as much memory as so many steps.
const STEPS_OF_A_PLAN: usize = 5;

/// Shapes are fitted to so many sizes, and to some just below the greatest, for which so many are tried.
const SHAPE_SAMPLES: usize = 32;
const SEARCHED_SIZES: usize = 1024;

/// Makes a graph for exact sizes.
pub type Build = dyn Fn(&Graph, &Sizes) -> Result<()> + Send + Sync;

pub(super) struct Family {
    source: Source,
    pub shapes: Shapes,
    /// It holds the constants for as long as any size may be planned.
    pub largest: Arc<Compiled>,
    /// These stay.
    ahead: RwLock<HashMap<Sizes, Arc<Compiled>>>,
    recent: Mutex<LruCache<Sizes, Arc<Compiled>>>,
}

/// All that goes into the plan for a size.
pub(super) struct Source {
    pub planner: Arc<Planner>,
    pub options: Options,
    pub bounds: Bounds,
    build: Box<Build>,
    pub code: Arc<SharedCode>,
    /// Rising, with the `choices` of each.
    pub ranges: Arc<[SizeRange]>,
    pub choices: Vec<Arc<Choices>>,
    pub notes: Vec<String>,
}

impl Family {
    pub fn compile(
        planner: &Arc<Planner>,
        bounds: Bounds,
        options: &Options,
        build: Box<Build>,
    ) -> Result<Self> {
        let (began, arena) = (Instant::now(), options.arena.clone());
        let (runtime, bundling) = (&planner.runtime, planner.runtime.bundling());
        let arena = arena.unwrap_or_else(|| runtime.arena());
        arena.check_device(&runtime.heap)?;
        let (planner, options) = (planner.clone(), options.clone().arena(&arena));
        let (code, ranges, choices, notes) = Default::default();
        let mut source = Source { planner, options, bounds, build, code, ranges, choices, notes };

        let graph = source.graph(&source.bounds.most)?;
        let _constants = hold_constants(&source.planner, &graph)?;
        let (shapes, key) = source.shapes_and_key(&graph)?;
        let misses = bundling.misses();
        let tune_time = source.choose_or_recall(key)?;
        source.survey(key, graph.finished()?.tasks.len())?;
        if bundling.has_bundle() && bundling.misses() > misses {
            source.notes.extend(runtime.backend.platform().missing_compiler);
        }
        source.notes.iter().for_each(|note| (runtime.progress)(note));
        let mut largest = source.plan(&source.bounds.most, None)?;
        (largest.compile_time, largest.tune_time) = (began.elapsed(), tune_time);
        Ok(Self {
            source,
            shapes,
            largest: Arc::new(largest),
            ahead: RwLock::default(),
            recent: Mutex::new(LruCache::new(KEPT_SIZES)),
        })
    }

    pub fn bounds(&self) -> &Bounds {
        &self.source.bounds
    }

    pub fn at(&self, sizes: &Sizes) -> Result<Arc<Compiled>> {
        if *sizes == self.source.bounds.most {
            return Ok(self.largest.clone());
        }
        let ahead = self.ahead.read().get(sizes).cloned();
        if let Some(known) = ahead.or_else(|| self.recent.lock().get(sizes).cloned()) {
            return Ok(known);
        }
        // Without the lock, so that other threads go on with the sizes that they know.
        let new = self.plan(sizes)?;
        // Dropping one may wait for the device.
        let _oldest = self.recent.lock().push(sizes.clone(), new.clone());
        Ok(new)
    }

    /// Plans all the sizes `within` some of its bounds, and keeps them. After a failure it keeps none.
    pub fn plan_ahead(&self, within: &Bounds) -> Result<()> {
        let (count, steps) = (within.combinations(), self.largest.explanation.tasks.len());
        let others = self.ahead.read().keys().filter(|sizes| !within.admits(sizes)).count();
        let room = (MOST_STEPS_AHEAD / (steps + STEPS_OF_A_PLAN)).saturating_sub(others);
        if count > room {
            let problem = format!(
                "those are {count} combinations of sizes, and there is room for {room} of {steps} steps"
            );
            return Err(Error::new(ErrorKind::Argument, problem)
                .with_help("give narrower bounds, around the sizes that come most"));
        }
        let mut missing = within.all();
        missing.retain(|it| *it != self.source.bounds.most && !self.ahead.read().contains_key(it));
        let plan = |sizes: Sizes| {
            self.source.options.check_cancelled()?;
            let recent = self.recent.lock().pop(&sizes);
            match recent.map_or_else(|| self.plan(&sizes), Ok) {
                // A run at such a size says why.
                Err(_) if self.source.graph(&sizes).is_err() => Ok(None),
                planned => Ok(Some((sizes, planned?))),
            }
        };
        let planned = missing.into_par_iter().map(plan).collect::<Result<Vec<_>>>()?;
        self.ahead.write().extend(planned.into_iter().flatten());
        Ok(())
    }

    /// The explanation of the largest sizes, with the notes of all that are planned ahead.
    pub fn explain(&self) -> Explanation {
        let mut explanation = self.largest.explanation.clone();
        let ahead = self.ahead.read();
        let mut notes = BTreeSet::from_iter(ahead.values().flat_map(|it| &it.explanation.notes));
        notes.retain(|note| !explanation.notes.contains(note));
        explanation.notes.extend(notes.into_iter().cloned());
        explanation
    }

    fn plan(&self, sizes: &Sizes) -> Result<Arc<Compiled>> {
        let mut new = self.source.plan(sizes, Some(&self.largest.interface))?;
        (new.compile_time, new.tune_time) = (self.largest.compile_time, self.largest.tune_time);
        Ok(Arc::new(new))
    }
}

impl Source {
    pub fn graph(&self, sizes: &Sizes) -> Result<Graph> {
        if !self.bounds.admits(sizes) {
            return Err(at(sizes, Error::new(ErrorKind::Shape, "the plan is not for these sizes")));
        }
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
        let SizeRange { tuned_at, notes, .. } =
            &self.ranges[SizeRange::position(&self.ranges, sizes)];
        explanation.notes.extend(notes.iter().map(|note| format!("at {tuned_at}, {note}")));
        explanation.notes.extend(self.notes.iter().cloned());
        Ok(compiled)
    }

    pub fn replaying(&self, sizes: &Sizes) -> Options {
        self.options.replaying(&self.choices[SizeRange::position(&self.ranges, sizes)], &self.code)
    }

    /// The greatest sizes, with one at a time at its least, in its middle, and just below its greatest.
    fn each_size_lowered(&self) -> impl Iterator<Item = (Sizes, Graph)> {
        let Bounds { least, most, .. } = &self.bounds;
        let lowered = |nth: usize, to: usize| {
            most.with(
                most.values.iter().enumerate().map(|(at, &it)| if at == nth { to } else { it }),
            )
        };
        let near = move |(nth, size): (usize, usize)| {
            let below = (least.values[nth]..=size).rev().take(SEARCHED_SIZES);
            below.map(|to| lowered(nth, to)).find_map(|sizes| self.with_graph(sizes))
        };
        let one_lower = (0..most.values.len()).flat_map(|nth| {
            let (least, most) = (least.values[nth], most.values[nth]);
            [least, least.midpoint(most), most.saturating_sub(1)].map(|size| (nth, size))
        });
        one_lower.filter_map(near)
    }

    /// The graph may be refused at most sizes, which say so when they are run.
    fn with_graph(&self, sizes: Sizes) -> Option<(Sizes, Graph)> {
        self.graph(&sizes).ok().map(|graph| (sizes, graph))
    }

    /// The key is what a bundle and the cache know the family by. The `largest` graph alone does not
    /// tell `[n, 64]` from `[64, n]`, where `n` goes up to 64.
    fn shapes_and_key(&self, largest: &Graph) -> Result<(Shapes, Digest)> {
        let key = |graph: &Graph| self.planner.bundle_key(graph, &self.options);
        let ports = Interface::of(&largest.finished()?.storages);
        let sample = |sizes: Sizes, graph: Graph| -> Result<_> {
            let mut interface = Interface::of(&graph.finished()?.storages);
            interface.order_like(&ports).map_err(|error| at(&sizes, error))?;
            Ok((sizes, interface))
        };
        let (mut samples, mut keys) = (Vec::new(), Vec::new());
        for (sizes, graph) in self.each_size_lowered() {
            keys.push(key(&graph)?);
            samples.push(sample(sizes, graph)?);
        }
        let drawn = self.bounds.sample(SHAPE_SAMPLES).into_iter();
        for (sizes, graph) in drawn.filter_map(|sizes| self.with_graph(sizes)) {
            samples.push(sample(sizes, graph)?);
        }
        Ok((Shapes::fit(&samples), Digest::of(&(&self.bounds, key(largest)?, keys))))
    }
}

pub(super) fn at(sizes: &Sizes, error: Error) -> Error {
    let help = error.help().map(|help| format!("{help}; ")).unwrap_or_default();
    error.with_help(format!("{help}the sizes were {sizes}"))
}
