//! Prints element-wise tasks as a device function, for a provider to fuse into its own kernel.

use std::collections::HashMap;

use kernweave_jit::build::{Builder, Memory};
use kernweave_jit::ir::{BinaryOp, Expression, Kernel, Space, Statement, Type};
use kernweave_jit::print::print_function;
use kernweave_provider::host::{FunctionParts, GraphAccess, Side, ValueId};
use kernweave_provider::{DType, Error, ErrorKind, GraphView, Result, Value};

use super::Ordered;
use crate::graph::{Input, Task};
use crate::ops::{Lane, Primitive, ir_type};

/// The most values that a cheap task computes for each element.
const CHEAP_REGISTERS: usize = 24;

pub(super) fn is_pure_map(task: &Task) -> bool {
    traced(task).is_some_and(|kernel| kernel.faults.is_empty() && !kernel.contains(is_loop))
}

/// An element-wise `task` on one element.
fn traced(task: &Task) -> Option<Kernel> {
    let builder = Builder::new("", 1, 1);
    let any = |_, dtype: DType| {
        let part = || parameter(&builder, dtype.real(), false).load(builder.integer(Type::U32, 0));
        Ok(Lane::Real(part()).to(dtype))
    };
    apply(&builder, task, any).ok()?;
    Some(builder.finish())
}

fn is_loop(statement: &Statement) -> bool {
    matches!(statement, Statement::Block { repeats: true, .. })
}

/// Whether a task is element-wise and takes a few instructions, which is less than loading its result.
pub fn is_cheap(task: &Task) -> bool {
    let is_slow = |statement: &Statement| match statement {
        Statement::Let(_, Expression::Call(function, _)) => !function.is_cheap(),
        Statement::Let(_, Expression::Binary(op, ..)) => {
            matches!(op, BinaryOp::Div | BinaryOp::Rem)
        }
        other => is_loop(other),
    };
    let is_short =
        |kernel: Kernel| kernel.registers.len() <= CHEAP_REGISTERS && !kernel.contains(is_slow);
    matches!(task.operation.primitive(), Some(Primitive::Positional(_) | Primitive::Empty))
        || traced(task).is_some_and(is_short)
}

impl Ordered {
    pub(super) fn print_function(&self, function: &FunctionParts<'_>) -> Result<String> {
        let builder = Builder::new(function.name, 1, 1);
        let zero = builder.integer(Type::U32, 0);
        let declare = |values: &[(ValueId, DType)], written| {
            let one = |&(id, dtype): &(ValueId, DType)| match self.in_task(id) {
                Some(id) if dtype.is_complex() == self.value_facts(id).dtype.is_complex() => {
                    let parts = 0..dtype.parts();
                    let part = |_| parameter(&builder, dtype.real(), written);
                    Ok((id, dtype, parts.map(part).collect::<Vec<_>>()))
                }
                _ => Err(misuse("a parameter or a result is not a tensor of its kind of number")),
            };
            values.iter().map(one).collect::<Result<Vec<_>>>()
        };
        let (parameters, results) =
            (declare(&function.parameters, false)?, declare(&function.results, true)?);

        let (mut computed, mut read) = (HashMap::new(), Vec::new());
        for (id, dtype, parts) in parameters {
            let parts: Vec<_> = parts.iter().map(|part| part.load(zero)).collect();
            let lane = Lane::from_parts(&parts).to(dtype);
            // An integer may come wider than its tensor's type, and wraps to that.
            let own = self.value_facts(id).dtype;
            let lane = if own.is_float() { lane } else { lane.to(own) };
            match id.side {
                Side::Result => {
                    computed.insert(id, lane.settled(own, self.tasks[id.task].must_round));
                }
                Side::Input => read.push((id, lane)),
            }
        }
        let value_of = |computed: &HashMap<_, _>, id: ValueId| {
            let viewed = || {
                let input = GraphView::new(self).task(id.task).inputs()[id.index];
                input.writers().pop().filter(|_| function.through_views).map(Value::id)
            };
            let source =
                if id.side == Side::Result { Some(id) } else { self.producer(id).or_else(viewed) };
            let given = || read.iter().find(|(other, _)| self.coincide(*other, id)).map(|it| it.1);
            let found = source.and_then(|source| computed.get(&source).copied()).or_else(given);
            found.ok_or_else(|| misuse("a value is neither a parameter nor computed by its tasks"))
        };
        let mut tasks = function.tasks.clone();
        tasks.sort_unstable();
        for task in tasks {
            if !self.is_pure_map(task) {
                return Err(misuse("a task is not a pure element-wise one"));
            }
            let input = |index, _| value_of(&computed, ValueId { task, side: Side::Input, index });
            let lane = apply(&builder, &self.tasks[task], input)?;
            computed.insert(ValueId { task, side: Side::Result, index: 0 }, lane);
        }
        for (id, dtype, parts) in results {
            for (part, value) in parts.iter().zip(value_of(&computed, id)?.to(dtype).parts()) {
                part.store(zero, &[value.cast(part.ty())]);
            }
        }
        Ok(print_function(&builder.finish(), self.dialect))
    }
}

fn parameter(builder: &Builder, dtype: DType, writable: bool) -> Memory<'_> {
    // A C `bool` that is neither zero nor one is undefined, and a buffer may hold any byte.
    let ty = if dtype == DType::Bool { Type::U8 } else { ir_type(dtype) };
    builder.array(Space::Argument { writable }, ty, 1)
}

/// Emits an element-wise `task`. `tensor` gives the element of the input of an index and a type.
fn apply<'b>(
    builder: &'b Builder,
    task: &Task,
    tensor: impl Fn(usize, DType) -> Result<Lane<'b>>,
) -> Result<Lane<'b>> {
    let Some(Primitive::Map(map)) = task.operation.primitive() else {
        return Err(misuse("a task is not element-wise"));
    };
    let lane = |(index, input): (usize, &Input)| match *input {
        Input::View(ref view) => tensor(index, view.dtype),
        Input::Literal(number) => Ok(map.literal(builder, index, number, task.operand_type)),
    };
    let inputs: Vec<_> = task.inputs.iter().enumerate().map(lane).collect::<Result<_>>()?;
    let result = task.results[0].dtype;
    Ok(map.apply(&inputs, task.operand_type, result).settled(result, task.must_round))
}

fn misuse(problem: &str) -> Error {
    Error::new(ErrorKind::Provider, format!("no device function can be printed: {problem}"))
}
