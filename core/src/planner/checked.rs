//! Describes steps to the checking device.

use super::{Access, Ordered, Step, Work};
use crate::backend::{CheckedStep, CheckedTensor};
use crate::graph::{Nested, Storage};

/// One for each storage of a `graph`. A body's first are those that are `carried` into it, and
/// the others are numbered from `count` on.
pub(super) fn tensors(
    graph: &Ordered,
    carried: Vec<CheckedTensor>,
    count: &mut usize,
) -> Vec<CheckedTensor> {
    let mut tensors = carried;
    for Storage { ty, origin, .. } in graph.storages().iter().skip(tensors.len()) {
        let (element_bytes, origin) = (ty.dtype().size(), origin.clone());
        tensors.push(CheckedTensor { number: *count, element_bytes, origin });
        *count += 1;
    }
    // An output may have taken the place of one.
    for task in graph.task_ids().map(|id| graph.task(id)).filter(|task| task.is_users_empty()) {
        tensors[task.results[0].storage].origin = task.origin();
    }
    tensors
}

pub(super) fn step(graph: &Ordered, step: &Step, tensors: &[CheckedTensor]) -> CheckedStep {
    let operand = |Access { view, .. }: &Access| {
        let bytes = view.byte_offset()..view.layout.span().end * view.dtype.size();
        (tensors[view.storage].clone(), bytes)
    };
    let operands = Vec::from_iter(step.operands.iter().map(operand));
    let is_written_unseen = |nth: &usize| match step.work {
        Work::Generated(_) => false,
        Work::Library(_) => step.operands[*nth].writes,
        Work::Repeat(_) => *nth == Nested::TRIPS,
    };
    let written = (0..operands.len()).filter(is_written_unseen).map(|nth| &operands[nth]);
    let written = written.map(|(tensor, bytes)| (tensor.number, bytes.clone(), false));

    let tasks = || step.tasks.iter().map(|&id| graph.task(id));
    let empties = tasks().filter(|task| task.is_users_empty()).map(|task| task.results[0].storage);
    let empties = empties.map(|id| (tensors[id].number, 0..graph.storage(id).bytes, true));
    let marks = empties.chain(written).collect();
    let tasks = tasks()
        .map(|task| (task.origin(), task.reads().map(|it| tensors[it.storage].number).collect()));
    CheckedStep { tasks: tasks.collect(), operands, marks }
}
