//! The least that each step must move and compute.

use kernweave_provider::DType;

use crate::graph::{Task, View};
use crate::ops::Primitive;
use crate::planner::{Access, Ordered, Schedule, Step, Work};

#[derive(Clone, Copy, Default)]
pub(crate) struct Cost {
    pub bytes: f64,
    pub flops: f64,
    /// The type whose matrix products set the limit for its arithmetic, if that can be its limit.
    pub arithmetic: Option<DType>,
}

impl Cost {
    pub fn times(self, count: u64) -> Self {
        Self { bytes: self.bytes * count as f64, flops: self.flops * count as f64, ..self }
    }
}

/// One for each step, with a loop before its body. A step that launches nothing has none.
pub(crate) fn costs(graph: &Ordered, schedule: &Schedule) -> Vec<Option<Cost>> {
    let of_step = |step: &Step| match &step.work {
        Work::Repeat(body) => {
            [vec![Some(Cost::default())], costs(&body.graph, &body.schedule)].concat()
        }
        _ => vec![(!step.is_idle(graph)).then(|| cost(graph, step))],
    };
    schedule.steps().flat_map(of_step).collect()
}

fn cost(graph: &Ordered, step: &Step) -> Cost {
    let tasks = || step.tasks.iter().map(|&id| graph.task(id));
    let is_dense_arithmetic = |task: &&Task| {
        let kind = task.operation.primitive();
        matches!(kind, Some(Primitive::Matmul | Primitive::Layer | Primitive::Fourier(_)))
    };
    let arithmetic = tasks().find(is_dense_arithmetic).map(|task| task.operand_type.real());

    let of_operand = |Access { view, reads, writes }: &Access| {
        let whole = elements(view) * (usize::from(*reads) + usize::from(*writes)) as f64;
        let indexed = tasks().filter_map(|task| indexed_elements(task, view)).reduce(f64::max);
        indexed.map_or(whole, |it| it.min(whole)) * view.dtype.size() as f64
    };
    Cost {
        bytes: step.operands.iter().map(of_operand).sum::<f64>().min(tasks().map(bytes).sum()),
        flops: tasks().map(flops).sum(),
        arithmetic: arithmetic.filter(|dtype| dtype.is_float()),
    }
}

/// What a task moves on its own.
fn bytes(task: &Task) -> f64 {
    let most = moved_elements(task).unwrap_or(f64::INFINITY);
    task.views().map(|view| elements(view).min(most) * view.dtype.size() as f64).sum()
}

/// The elements of `view` that a task takes or puts, if it is that task's table or target.
fn indexed_elements(task: &Task, view: &View) -> Option<f64> {
    let (table, positions) = (task.reads().next()?, task.reads().nth(1)?);
    let is_indexed = matches!(task.operation.primitive(), Some(Primitive::Positional(_)));
    (is_indexed && table.may_overlap(view)).then(|| positions.layout.len() as f64)
}

/// The kernels of a standard operation read an element for each that they write.
fn moved_elements(task: &Task) -> Option<f64> {
    let (Some(Primitive::Kernel(kernel)), Some(_)) =
        (task.operation.primitive(), &task.standard_call)
    else {
        return None;
    };
    let sources = task.reads().filter(|view| !task.results.contains(view)).map(elements);
    let supplied = sources.fold(kernel.indices().unwrap_or(f64::INFINITY), f64::max);
    task.results.iter().map(elements).reduce(f64::max).map(|written| written.min(supplied))
}

/// Those that a broadcast repeats count once.
fn elements(view: &View) -> f64 {
    view.layout.distinct_len() as f64
}

fn flops(task: &Task) -> f64 {
    let (inputs, Some(result)) = (Vec::from_iter(task.reads()), task.results.first()) else {
        return 0.0;
    };
    let last_size = |view: &View| view.layout.shape().last().map_or(1.0, |&size| size as f64);
    let len = |view: &View| view.layout.len() as f64;
    let multiply_add = if result.dtype.is_complex() { 8.0 } else { 2.0 };
    match task.operation.primitive() {
        Some(Primitive::Map(map)) if !map.is_copy() => len(result),
        Some(Primitive::Reduce(_) | Primitive::Scan(_)) => len(inputs[0]),
        Some(Primitive::Matmul) => multiply_add * len(result) * last_size(inputs[0]),
        Some(Primitive::Sparse) => multiply_add * len(inputs[2]) * last_size(result),
        Some(Primitive::Fourier(kind)) => {
            let signal = if kind.inverse { result } else { inputs[0] };
            let axis = task.attributes.list("axes").map_or(0, |axes| axes[0] as usize);
            let per_element = if kind.real { 2.5 } else { 5.0 };
            per_element * len(signal) * (signal.layout.shape()[axis] as f64).log2()
        }
        _ => len(result) * (task.operation.flops_per_result)(task),
    }
}
