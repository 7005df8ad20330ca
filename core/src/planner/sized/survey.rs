//! Looks at a graph at many sizes before any of them runs, to find the code that they need.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use kernweave_jit::general::{Form, General, Instance};
use kernweave_provider::host::CandidateParts;
use kernweave_provider::{ErrorKind, Result};
use rayon::prelude::*;

use super::{Images, OfferKey, OfferKeys, runs_general_kernels};
use crate::cache::Digest;
use crate::graph::Task;
use crate::ops::Primitive;
use crate::planner::order::{order, order_body};
use crate::planner::{Ordered, Step, Work, choose};
use crate::registered::Registered;
use crate::{Graph, Options, Planner};

/// A step with more kinds of code than this needs new code for each size, in effect.
const MOST_KINDS: usize = 1024;
/// A transform has other stages for each length, so it is known to sooner.
const MOST_LENGTHS: usize = 16;

/// Tells a step from the others of its graph, at any size: where it was called, its operations, and
/// how many steps before it have the same.
type Site = (String, Vec<String>, usize);

/// The code of a graph at one size.
pub(crate) struct Sighting(Vec<(Site, Code)>);

enum Code {
    Kernel(Box<Instance>),
    /// With its [identity](Images::identity).
    Candidate(Digest, Arc<Registered>, Vec<u8>),
    Transform {
        len: usize,
    },
}

/// The code of all the sizes so far.
#[derive(Default)]
pub(crate) struct Survey(BTreeMap<Site, Kinds>);

#[derive(Default)]
struct Kinds {
    kernels: HashMap<Form, General>,
    candidates: HashMap<Digest, (Arc<Registered>, Vec<u8>)>,
    lengths: HashSet<usize>,
}

impl Kinds {
    fn are_endless(&self) -> bool {
        self.kernels.len() + self.candidates.len() > MOST_KINDS || self.lengths.len() > MOST_LENGTHS
    }
}

impl Survey {
    /// Returns whether it had anything new.
    pub fn add(&mut self, sighting: Sighting) -> bool {
        let mut is_new = false;
        for (site, code) in sighting.0 {
            let kinds = self.0.entry(site).or_default();
            is_new |= match code {
                _ if kinds.are_endless() => false,
                Code::Kernel(instance) => match kinds.kernels.get_mut(&instance.form) {
                    Some(general) => general.widen(&instance),
                    None => {
                        let general = General::new(&instance);
                        kinds.kernels.insert(instance.form, general).is_none()
                    }
                },
                Code::Transform { len } => kinds.lengths.insert(len),
                Code::Candidate(identity, provider, config) => {
                    kinds.candidates.insert(identity, (provider, config)).is_none()
                }
            };
        }
        is_new
    }

    /// Compiles it all into the shared code of the `options`. Returns a note for each step that
    /// needs new code for each size.
    pub fn compile(self, planner: &Planner, options: &Options) -> Result<Vec<String>> {
        let (runtime, code) = (&planner.runtime, options.shared_code().expect("these replay"));
        let (mut notes, mut kernels, mut candidates) = (Vec::new(), Vec::new(), HashMap::new());
        for ((location, operations, _), kinds) in self.0 {
            tracing::debug!(
                ?operations,
                forms = kinds.kernels.len(),
                sources = kinds.candidates.len()
            );
            if kinds.are_endless() {
                let operations = operations.join(", ");
                let why = format!("{operations} at {location} needs new code for each size");
                runtime.bundling().miss(&why)?;
                notes.push(format!("{why}, so a size's first run compiles"));
            } else {
                kernels.extend(kinds.kernels);
                candidates.extend(kinds.candidates);
            }
        }
        // A candidate that fails is passed over by the size that would take it.
        let compile = |(_, (provider, config)): (_, (Arc<Registered>, Vec<u8>))| match code
            .images
            .compile((&provider, &config), runtime, options)
        {
            Err(error) if error.kind() == ErrorKind::Compile => {
                runtime.bundling().miss("a kernel is not in the bundle")
            }
            _ => Ok(()),
        };
        let (offered, generated) = rayon::join(
            || candidates.into_par_iter().try_for_each(compile),
            || code.kernels.add(kernels, runtime, &options.codegen()),
        );
        offered.and(generated)?;
        code.images.load_all(&runtime.heap);
        notes.dedup();
        Ok(notes)
    }
}

fn transform_len(task: &Task) -> Option<usize> {
    matches!(task.operation.primitive(), Some(Primitive::Fourier(_))).then_some(())?;
    let axis = *task.attributes.list("axes").ok()?.first()? as usize;
    task.views().map(|view| view.layout.shape()[axis]).max()
}

impl Planner {
    /// The code that `graph` would run under `options` that replay.
    pub(crate) fn sight(&self, graph: &Graph, options: &Options) -> Result<Sighting> {
        let (mut sites, mut seen, mut found) = (HashMap::new(), HashSet::new(), Vec::new());
        let device = self.runtime.backend.info();
        for (graph, options) in self.with_bodies(graph, options)? {
            for Step { tasks, work, .. } in choose::sketch(&graph, self, &options)? {
                let place =
                    (graph.task(tasks[0]).location.to_string(), graph.operation_names(&tasks));
                let earlier =
                    sites.entry(place.clone()).and_modify(|count| *count += 1).or_insert(0);
                let site = (place.0, place.1, *earlier);
                let lengths = tasks.iter().filter_map(|&id| transform_len(graph.task(id)));
                found.extend(lengths.map(|len| (site.clone(), Code::Transform { len })));
                match work {
                    Work::Generated(code)
                        if runs_general_kernels(device) && seen.insert(code.digest) =>
                    {
                        let instances = code.program.kernels.iter().map(Instance::of);
                        found
                            .extend(instances.map(|it| (site.clone(), Code::Kernel(Box::new(it)))));
                    }
                    Work::Library(library) if seen.insert(Digest::of(&library.candidate)) => {
                        let (provider, config) = (&library.provider, &library.candidate.config);
                        let identity = Images::identity(provider, config, &library.target);
                        found.push((
                            site,
                            Code::Candidate(identity, provider.clone(), config.clone()),
                        ));
                    }
                    _ => {}
                }
            }
        }
        Ok(Sighting(found))
    }

    /// Marks the offers that have other code in each of some `graphs` of nearby sizes, so that the
    /// choices of the `options` pass them over. An offer may well have two or three kinds of code,
    /// as for rows that are aligned and those that are not.
    pub(crate) fn find_size_bound_offers(&self, graphs: &[Graph], options: &Options) -> Result<()> {
        type Offered = (Arc<Registered>, Vec<CandidateParts>);
        let mut offered = HashMap::<(_, OfferKey), Vec<Offered>>::new();
        for (nth, graph) in graphs.iter().enumerate() {
            for (graph, options) in self.with_bodies(graph, options)? {
                let (keys, path) =
                    (OfferKeys::new(&graph), &options.sizing.as_ref().expect("these choose").path);
                for (provider, tasks, candidates) in choose::all_offers(&graph, self, &options)? {
                    let sizes =
                        offered.entry((path.clone(), keys.of(&provider.name, &tasks))).or_default();
                    match sizes.get_mut(nth) {
                        Some((_, same_size)) => same_size.extend(candidates),
                        None => sizes.push((provider, candidates)),
                    }
                }
            }
        }
        let (target, mut known) =
            (options.target(&self.runtime.backend.info().target), HashMap::new());
        let mut code = |provider: &Registered, candidate: &CandidateParts| {
            let whole = Digest::of(&(&provider.name, candidate));
            let identity = || Images::identity(provider, &candidate.config, &target);
            if candidate.slow_to_prepare {
                whole
            } else {
                *known.entry(whole).or_insert_with(identity)
            }
        };
        offered.retain(|_, sizes| {
            let alike = |first: &CandidateParts| -> Option<Vec<_>> {
                let labelled =
                    sizes.iter().map(|(_, all)| all.iter().find(|it| it.label == first.label));
                labelled.collect()
            };
            let alike = sizes[0].1.iter().find_map(alike).unwrap_or_default();
            HashSet::<_>::from_iter(alike.into_iter().map(|it| code(&sizes[0].0, it))).len()
                == graphs.len()
        });
        let choices = &options.sizing.as_ref().expect("these choose").choices;
        *choices.size_bound.write() = offered.into_keys().collect();
        Ok(())
    }

    /// Compiles what choosing will time, so that several ranges can do that at once, and then time
    /// on a quiet device.
    pub(crate) fn compile_ahead(&self, graph: &Graph, options: &Options) -> Result<()> {
        let graphs = self.with_bodies(graph, options)?;
        graphs.iter().try_for_each(|(graph, options)| choose::compile_ahead(graph, self, options))
    }

    /// What a bundle knows `graph` and its `options` by.
    pub(crate) fn bundle_key(&self, graph: &Graph, options: &Options) -> Result<Digest> {
        let graphs = self.with_bodies(graph, options)?;
        let keys = graphs.iter().map(|(graph, options)| choose::bundle_key(graph, self, options));
        Ok(Digest::of(&Vec::from_iter(keys)))
    }

    /// The `graph` in order, and its bodies at every depth, each with its options.
    fn with_bodies(&self, graph: &Graph, options: &Options) -> Result<Vec<(Ordered, Options)>> {
        let dialect = self.runtime.backend.info().dialect;
        let (mut pending, mut all) =
            (vec![(order(&*graph.finished()?, dialect), options.clone())], Vec::new());
        while let Some((graph, options)) = pending.pop() {
            let tasks = graph.task_ids().map(|id| graph.task(id));
            let bodies = tasks
                .filter_map(|task| Some(order_body(task, task.operation.body_graph()?, dialect)));
            pending.extend(bodies.enumerate().map(|(nth, body)| (body, options.for_body(nth))));
            all.push((graph, options));
        }
        Ok(all)
    }
}
