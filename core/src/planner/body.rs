//! Plans the bodies of loops and branches, each as a graph of its own.

use std::rc::Rc;

use kernweave_provider::Result;

use super::order::order_body;
use super::place::{Budget, place_serially};
use super::{Access, Chosen, Dag, Ordered, Schedule, Step, Work, choose, place, schedule};
use crate::backend::{Function, Replay};
use crate::graph::{Nested, Task};
use crate::{Options, Planner};

/// A planned body. Its arena is the workspace of the step that repeats it.
pub(crate) struct Body {
    pub graph: Rc<Ordered>,
    pub schedule: Schedule,
    pub max_trips: u32,
    /// The kernel that tests the condition on the device, or else why the host does.
    pub test: Result<Function, &'static str>,
}

/// The step of each task that has a body.
pub(super) fn steps(graph: &Ordered, planner: &Planner, options: &Options) -> Result<Vec<Step>> {
    let mut steps = Vec::new();
    for id in graph.task_ids() {
        let task = graph.task(id);
        let Some(nested) = task.operation.body_graph() else { continue };
        let options = &options.for_body(steps.len());
        let body =
            Body::plan(task, nested, planner, options).map_err(|e| task.origin().blame(e))?;
        let operands = task.reads().map(|view| {
            let writes = task.results.iter().any(|result| result.storage == view.storage);
            Access { view: view.clone(), reads: true, writes }
        });
        let (operands, work) = (operands.collect(), Work::Repeat(Rc::new(body)));
        steps.push(Step { tasks: vec![id], operands, work });
    }
    Ok(steps)
}

/// Makes the bodies among `steps`, at every depth, run their steps one at a time.
pub(super) fn serialise(steps: &mut [Step]) {
    for step in steps {
        if let Work::Repeat(body) = &mut step.work {
            *body = Rc::new(body.serial());
        }
    }
}

impl Body {
    fn plan(task: &Task, nested: &Nested, planner: &Planner, options: &Options) -> Result<Self> {
        let runtime = &planner.runtime;
        let graph = Rc::new(order_body(task, nested, runtime.backend.info().dialect));
        // Only the outermost graph knows how much of the memory limit is left for a body.
        let schedule =
            schedule(place(&graph, choose(&graph, planner, options)?, runtime, Budget::default())?);
        let can_be_captured = schedule.entries.iter().all(|entry| match &entry.step.work {
            Work::Generated(_) => true,
            Work::Library(library) => library.candidate.capturable,
            Work::Repeat(body) => body.test.is_ok(),
        });
        let test = match runtime.backend.load_loop_test(&options.codegen(), &runtime.cache)? {
            None => Err("driven by the host"),
            Some(_) if options.replay() != Replay::Captured => {
                Err("driven by the host, since capture is off")
            }
            // A conditional node refuses NCCL's event and host nodes, and could not tell other ranks of a fault.
            Some(_) if nested.body.tasks.iter().any(|task| task.operation.has_collective()) => {
                Err("driven by the host, since it has a collective")
            }
            Some(_) if !can_be_captured => {
                Err("driven by the host, since a task in it cannot be captured")
            }
            Some(test) => Ok(test),
        };
        Ok(Self { graph, schedule, max_trips: nested.max_trips, test })
    }

    /// The same steps, run one at a time so that they share more memory.
    fn serial(&self) -> Self {
        let mut steps = Vec::from_iter(self.schedule.steps().cloned());
        serialise(&mut steps);
        let chosen = Chosen { steps, dag: Dag::new(), log: self.schedule.log.clone() };
        let schedule = schedule(place_serially(self.graph.storages(), chosen));
        Self { graph: self.graph.clone(), schedule, test: self.test.clone(), ..*self }
    }

    /// The steps that write the condition.
    pub fn deciders(&self) -> Vec<usize> {
        let decides = |access: &Access| access.writes && access.view.storage == Nested::CONDITION;
        let entries = &self.schedule.entries;
        (0..entries.len()).filter(|&id| entries[id].step.operands.iter().any(decides)).collect()
    }

    pub fn label(&self) -> &'static str {
        self.test.as_ref().map_or_else(|why| *why, |_| "conditional node")
    }
}
