//! The accessors through which providers read an ordered graph.

use std::sync::LazyLock;

use kernweave_provider::host::{FunctionParts, GraphAccess, Side, TaskFacts, ValueFacts, ValueId};
use kernweave_provider::{Layout, Result};

use super::Ordered;
use super::hazards::Uses;
use crate::graph::{Input, View};

impl Ordered {
    /// `None` for a literal.
    pub(in crate::planner) fn view(&self, value: ValueId) -> Option<&View> {
        let (task, _) = self.call(value.task);
        match value.side {
            Side::Input => task.inputs[value.index].view(),
            Side::Result => Some(&task.results[value.index]),
        }
    }

    /// The same value as a task has it, where `value` may be that of a decomposed call.
    pub(super) fn in_task(&self, value: ValueId) -> Option<ValueId> {
        if value.task < self.tasks.len() {
            return Some(value);
        }
        let (wanted, (_, parts)) = (self.view(value)?, self.call(value.task));
        let mut candidates = parts.flat_map(|task| {
            let count = match value.side {
                Side::Input => self.tasks[task].inputs.len(),
                Side::Result => self.tasks[task].results.len(),
            };
            (0..count).map(move |index| ValueId { task, index, ..value })
        });
        let holds = |other, test: fn(&View, &View) -> bool| {
            self.view(other).is_some_and(|view| test(view, wanted))
        };
        match value.side {
            Side::Input => candidates.find(|&other| holds(other, View::coincides)),
            // Several parts may write it, and only the last one's result is seen.
            Side::Result => candidates
                .rfind(|&other| holds(other, View::may_overlap))
                .filter(|&last| holds(last, View::coincides)),
        }
    }

    fn uses_of(&self, result: ValueId) -> Option<&Uses> {
        let result = self.in_task(result).filter(|result| result.side == Side::Result)?;
        Some(&self.flows[result.task].uses[result.index])
    }
}

impl GraphAccess for Ordered {
    fn task_count(&self) -> usize {
        self.tasks.len() + self.composites.len()
    }

    fn task_facts(&self, task: usize) -> TaskFacts<'_> {
        let (task, parts) = self.call(task);
        let (inputs, results) = (task.inputs.len(), task.results.len());
        let depth = parts.clone().map(|part| self.depth(part)).max().unwrap_or(0);
        TaskFacts {
            operation: &task.operation.name,
            attributes: &task.attributes,
            inputs,
            results,
            depth,
            parts,
        }
    }

    fn value_facts(&self, value: ValueId) -> ValueFacts<'_> {
        static NO_AXES: LazyLock<Layout> = LazyLock::new(|| Layout::dense(&[]));
        if let Some(view) = self.view(value) {
            let View { dtype, ref layout, storage, .. } = *view;
            let constant = self.storages[storage].constant().is_some();
            return ValueFacts {
                dtype,
                layout,
                literal: None,
                alignment: view.alignment(),
                constant,
            };
        }
        let (task, _) = self.call(value.task);
        let literal = match task.inputs[value.index] {
            Input::Literal(number) => Some(number),
            Input::View(_) => None,
        };
        ValueFacts {
            dtype: task.operand_type,
            layout: &NO_AXES,
            literal,
            alignment: 1,
            constant: true,
        }
    }

    fn producer(&self, input: ValueId) -> Option<ValueId> {
        let input = self.in_task(input).filter(|input| input.side == Side::Input)?;
        self.flows[input.task].producers[input.index]
    }

    fn sole_use(&self, result: ValueId) -> Option<ValueId> {
        let result = self.in_task(result).filter(|result| result.side == Side::Result)?;
        let uses = &self.flows[result.task].uses[result.index];
        match uses.readers[..] {
            // A library's built-in epilogue would take the value on without rounding it.
            _ if self.tasks[result.task].must_round => None,
            [reader] if !uses.observed && self.producer(reader) == Some(result) => Some(reader),
            _ => None,
        }
    }

    fn may_overlap(&self, a: ValueId, b: ValueId) -> bool {
        self.view(a).zip(self.view(b)).is_some_and(|(a, b)| a.may_overlap(b))
    }

    fn coincide(&self, a: ValueId, b: ValueId) -> bool {
        self.view(a).zip(self.view(b)).is_some_and(|(a, b)| a.coincides(b))
    }

    fn uses(&self, result: ValueId) -> Vec<ValueId> {
        self.uses_of(result).map_or_else(Vec::new, |uses| uses.readers.to_vec())
    }

    fn is_observed(&self, result: ValueId) -> bool {
        self.uses_of(result).is_none_or(|uses| uses.observed)
    }

    fn earlier_tasks(&self, task: usize) -> Vec<usize> {
        let parts = self.call(task).1;
        let earlier = parts.clone().flat_map(|part| self.predecessors(part));
        earlier.filter(|other| !parts.contains(other)).collect()
    }

    fn later_tasks(&self, task: usize) -> Vec<usize> {
        self.successors(task).collect()
    }

    fn storage(&self, value: ValueId) -> usize {
        self.view(value).map_or(0, |view| view.storage)
    }

    fn is_pure_map(&self, task: usize) -> bool {
        let trace = || super::function::is_pure_map(&self.tasks[task]);
        self.pure_maps.get(task).is_some_and(|known| *known.get_or_init(trace))
    }

    fn device_function(&self, function: &FunctionParts<'_>) -> Result<String> {
        self.print_function(function)
    }
}
