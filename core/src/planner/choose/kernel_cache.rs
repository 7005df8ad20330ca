//! The JIT's steps for one plan. Identical problems are generated and compiled once.

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use kernweave_jit::ir::Kernel;
use kernweave_jit::print::print;
use kernweave_provider::{DeviceKind, Result};
use rayon::prelude::*;

use crate::backend::Codegen;
use crate::cache::Digest;
use crate::graph::TaskId;
use crate::planner::sized::runs_general_kernels;
use crate::planner::step::Generated;
use crate::planner::{
    Generator, Loaded, Lowered, Ordered, Problem, Program, SharedCode, Step, Work,
};
use crate::{Options, Planner, Runtime};

pub(super) struct KernelCache<'a> {
    graph: &'a Ordered,
    runtime: &'a Runtime,
    generator: &'a dyn Generator,
    codegen: Codegen,
    /// Where sizes are free: the general kernels to run in place of exact ones.
    shared: Option<Arc<SharedCode>>,
    known: Rc<RefCell<HashMap<Digest, Arc<Generated>>>>,
}

impl<'a> KernelCache<'a> {
    pub fn new(graph: &'a Ordered, planner: &'a Planner, options: &Options) -> Self {
        let (runtime, generator) = (&planner.runtime, &*planner.generator);
        let (codegen, shared) = (options.codegen(), options.shared_code().cloned());
        Self { graph, runtime, generator, codegen, shared, known: Rc::default() }
    }

    /// A cache for another `graph`, which shares this one's code.
    pub fn for_graph<'g>(&self, graph: &'g Ordered) -> KernelCache<'g>
    where
        'a: 'g,
    {
        KernelCache {
            graph,
            runtime: self.runtime,
            generator: self.generator,
            codegen: self.codegen.clone(),
            shared: self.shared.clone(),
            known: self.known.clone(),
        }
    }

    /// The steps for those of the sorted `tasks` that are primitive, by last task.
    pub fn cover(&self, tasks: impl IntoIterator<Item = TaskId>, fuse: bool) -> Vec<Step> {
        let primitive = |&task: &TaskId| self.graph.task(task).operation.primitive().is_some();
        // Fused with its readers, an `empty` has no memory in which to see what was never written.
        let is_checked = self.runtime.backend.info().target.kind() == DeviceKind::Check;
        let is_apart = |&task: &TaskId| is_checked && self.graph.task(task).is_users_empty();
        let (apart, tasks): (Vec<_>, Vec<_>) =
            tasks.into_iter().filter(primitive).partition(is_apart);
        let mut device = self.runtime.backend.info().capabilities;
        // A general kernel's numbers take the place of one.
        device.operands -= usize::from(self.shared.is_some());
        let cover = |tasks: &[TaskId]| self.generator.cover(self.graph, tasks, fuse, device);
        let (mut groups, mut steps) = (cover(&tasks), Vec::new());
        groups.extend(apart.chunks(1).flat_map(cover));
        while let Some(Lowered { tasks: group, operands, problem }) = groups.pop() {
            if operands.len() > device.operands && group.len() > 1 {
                groups.extend(group.chunks(group.len().div_ceil(2)).flat_map(cover));
            } else {
                steps.push(Step { operands, work: self.solve(&*problem), tasks: group });
            }
        }
        steps.sort_by_key(|step| step.tasks.last().copied());
        steps
    }

    /// Compiles and loads, in parallel, whatever of `steps` is not loaded yet.
    pub fn load<'s>(&self, steps: impl IntoIterator<Item = &'s Step>) -> Result<()> {
        self.load_from(steps.into_iter().map(|step| (self.graph, step)))
    }

    /// As [`load`](Self::load), for steps that each come with their graph.
    pub fn load_from<'g, 's>(
        &self,
        steps: impl IntoIterator<Item = (&'g Ordered, &'s Step)>,
    ) -> Result<()> {
        let mut seen = HashSet::new();
        let missing = |(graph, step): (&Ordered, &'s Step)| match &step.work {
            Work::Generated(code) if code.loaded.get().is_none() => {
                seen.insert(Arc::as_ptr(code)).then(|| (code, graph.task(step.tasks[0]).origin()))
            }
            _ => None,
        };
        let missing: Vec<_> = steps.into_iter().filter_map(missing).collect();
        let (runtime @ Runtime { backend, cache, .. }, codegen) = (self.runtime, &self.codegen);
        let general = self.shared.as_ref().map(|shared| &shared.kernels);
        let general = general.filter(|_| runs_general_kernels(backend.info()));
        if general.is_none() {
            let kernels = missing.iter().flat_map(|(code, _)| &code.program.kernels);
            backend.precompile(&Vec::from_iter(kernels), codegen, cache);
        }
        // General kernels are loaded already, and waking a thread takes longer than finding them.
        let at_a_time = if general.is_some() { usize::MAX } else { 1 };
        missing.into_par_iter().with_min_len(at_a_time).try_for_each(|(code, origin)| {
            let load = |kernel: &Arc<Kernel>| match general {
                Some(general) => general.load(kernel, runtime, codegen),
                None => runtime.load(kernel, codegen).map(Loaded::exact),
            };
            let foreign = code.program.foreign.iter();
            let foreign = foreign
                .map(|launch| backend.load_foreign(launch, codegen, cache).map(Loaded::exact));
            // A program may run one kernel many times, as a sort does for each digit.
            let kernels = &code.program.kernels;
            let first = |nth| kernels.iter().position(|it| Arc::ptr_eq(it, &kernels[nth]));
            let all = (0..kernels.len()).into_par_iter().with_min_len(at_a_time);
            let distinct = all.filter(|&nth| first(nth) == Some(nth));
            let loaded: Result<HashMap<_, _>> =
                distinct.map(|nth| Ok((Some(nth), load(&kernels[nth])?))).collect();
            let functions: Result<_> = loaded.and_then(|loaded| {
                (0..kernels.len())
                    .map(|nth| Ok(loaded[&first(nth)].clone()))
                    .chain(foreign)
                    .collect()
            });
            let functions = functions.map_err(|error| origin.blame(error))?;
            code.loaded.get_or_init(|| functions);
            Ok(())
        })
    }

    fn solve(&self, problem: &dyn Problem) -> Work {
        self.work(problem.digest(), || problem.program(self.runtime.backend.info().capabilities))
    }

    /// The work for the problem that `key` identifies, which has this `program` if it is new.
    pub fn work(&self, key: Digest, program: impl FnOnce() -> Program) -> Work {
        let mut known = self.known.borrow_mut();
        let generated = known.entry(key).or_insert_with(|| {
            let (device, program) = (self.runtime.backend.info(), program());
            let source = |kernel: &Arc<Kernel>| (print(kernel, device.dialect), kernel.groups);
            // What replays times nothing, and has no time to print its kernels.
            let digest = if self.shared.is_some() {
                key
            } else {
                let sources: Vec<_> = program.kernels.iter().map(source).collect();
                Digest::of(&(device.dialect.prelude, sources, &program.foreign, &self.codegen))
            };
            Arc::new(Generated { digest, program, loaded: OnceLock::new() })
        });
        Work::Generated(generated.clone())
    }
}
