//! Reads and writes at positions that are known only at run time.

use std::sync::Arc;

use kernweave_jit::build::Value;
use kernweave_jit::ir::{Bound, Type};
use kernweave_provider::{Attributes, DType, Error, ErrorKind, Number, Result};

use super::map::{Domain, RealFn};
use super::operands::{Along, argument, integers, one_integer, size_of};
use super::take::{counting, put, take};
use super::views::resolve_axis;
use super::{Body, Definition, TrialValues, is_named_axis};
use crate::graph::{Argument, Task};
use crate::{Atomic, Graph, Index1, Numeric, Tensor, View, kernel};

pub(super) fn definitions() -> Vec<Definition> {
    // Any of a scatter's indices may land on any place, and the last one wins.
    let scatters = |task: &_, nth, axis| nth == 1 || is_named_axis(task, nth, axis);
    [
        Definition::written("gather", 2..=2, gather).along_axis(0),
        Definition::written("scatter", 3..=3, scatter).along_axis(0).mixing(scatters),
        Definition::written("take_along_axis", 2..=2, take_along_axis).along_axis(-1),
        Definition::written("slice_at", 2..=2, slice_at).attribute("len", None).along_axis(0),
    ]
    .map(|definition| Definition { trial_values: valid_indices, ..definition })
    .into_iter()
    .chain([
        Definition::written("one_hot", 1..=1, one_hot)
            .attribute("num_classes", None)
            .mixing(|_, _, _| false),
        Definition::new("arange", 0, Body::Inlined(arange)).attribute("len", None),
    ])
    .collect()
}

/// The values that the second operand of a call may have.
pub(super) fn valid_indices(call: &Task) -> TrialValues {
    let valid = || {
        let (table, indices) = (call.inputs[0].view()?, call.inputs[1].view()?);
        let axis = resolve_axis(table, call.attributes.integer("axis").ok()?).ok()?;
        let size = table.layout.shape()[axis] as i64;
        let range = match call.attributes.integer("len") {
            Ok(len) => 0..size - len + 1,
            Err(_) => -size..size,
        };
        Some((indices.storage, range))
    };
    valid().into_iter().collect()
}

/// An element-wise `function` of `i64` tensors and then numbers, which may fault.
pub(super) fn computed<'g>(
    name: &str,
    tensors: &[Tensor<'g>],
    numbers: &[usize],
    function: RealFn,
) -> Result<Tensor<'g>> {
    let numbers = numbers.iter().map(|&it| Ok(Argument::Literal(Number::Int(it as i128))));
    let arguments = tensors.iter().map(|&tensor| argument(tensor)).chain(numbers);
    let arguments: Vec<_> = arguments.collect::<Result<_>>()?;
    let operation =
        Arc::new(Definition::function(name, arguments.len(), Domain::Numbers, function));
    Ok(tensors[0].graph().tensor(name, Some(tensors[0]), |draft| {
        let result = draft.apply(&operation, arguments, Attributes::new())?.remove(0);
        draft.materialize(result).map(Argument::strong)
    }))
}

/// The positions that `indices` stand for.
pub(super) fn positions<'g>(indices: Tensor<'g>, along: &Along) -> Result<Tensor<'g>> {
    if indices.dtype() == DType::Bool {
        return Err(Error::new(ErrorKind::Type, "`indices` must have an integer type, not bool")
            .with_help("a mask cannot pick elements, since shapes are fixed; replace the others with `where`"));
    }
    checked(indices, along.size(), if indices.dtype() == DType::U64 { 0 } else { along.size() })
}

/// The same along an axis of this `size`, where no index counts from the end.
pub(super) fn within(indices: Tensor<'_>, size: usize) -> Result<Tensor<'_>> {
    checked(indices, size, 0)
}

fn checked(indices: Tensor<'_>, size: usize, wraps_by: usize) -> Result<Tensor<'_>> {
    let wide = integers(indices, "indices")?;
    if size == 0 && !indices.is_empty() {
        let problem = "the axis is empty, so every index is out of range";
        return Err(
            Error::new(ErrorKind::Shape, problem).with_help("index an axis that has elements")
        );
    }
    let check: RealFn = match indices.dtype() {
        DType::U64 => |x| check_index(x, true),
        _ => |x| check_index(x, false),
    };
    computed("check_index", &[wide], &[size, wraps_by], check)
}

/// The `len` positions from `start` on. If they do not all fit, each is out of range.
pub(super) fn window<'g>(start: Tensor<'g>, len: usize, along: &Along) -> Result<Tensor<'g>> {
    let steps = counting(start.graph(), len);
    computed("check_slice", &[steps, start], &[along.size() - len, along.size()], |x| {
        let fits = x[1].ge(0) & x[1].le(x[2]);
        let bound = Bound::new(&x[1..2], format!("the last start that fits is {}", x[2].range().1));
        x[0].builder().index_fault_if(!fits, "the slice is out of range", vec![bound]);
        fits.select(x[1] + x[0], x[3])
    })
}

fn gather<'g>(
    _: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let (table, indices) = (operands[0], operands[1]);
    let along = Along::of(table, attributes)?;
    Ok(vec![take(table, &along, along.spread(positions(indices, &along)?), &indices.shape())?])
}

/// The shape of `indices` that have every axis of a tensor, once they are broadcast along its others.
pub(super) fn one_for_each(indices: Tensor<'_>, along: &Along) -> Result<Vec<usize>> {
    let given = indices.shape();
    let fits = |shape: &Vec<usize>| {
        shape.len() == given.len()
            && shape.iter().zip(&given).all(|(size, it)| [1, *size].contains(it))
    };
    given.get(along.axis).map(|&len| along.replaced(&[len])).filter(fits).ok_or_else(|| {
        let problem = format!("the indices {indices:?} do not fit the shape {:?}", along.shape);
        Error::new(ErrorKind::Shape, problem)
            .with_help("give them as many axes, and its size or 1 on all but `axis`")
    })
}

fn take_along_axis<'g>(
    _: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let (table, indices, along) = (operands[0], operands[1], Along::of(operands[0], attributes)?);
    let len = one_for_each(indices, &along)?[along.axis];
    Ok(vec![take(table, &along, positions(indices, &along)?, &[len])?])
}

fn one_hot<'g>(
    graph: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let classes = size_of(attributes, "num_classes")?;
    let chosen = within(operands[0], classes)?.insert_axis(operands[0].shape().len());
    Ok(vec![chosen.eq(counting(graph, classes)).cast(DType::I64)])
}

fn arange<'g>(
    graph: &'g Graph,
    _: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let range = counting(graph, size_of(attributes, "len")?);
    graph.mistake().map_or_else(|| Ok(vec![graph.note_range(range)]), Err)
}

#[kernel]
fn claim_positions<T: Atomic>(positions: &View<i64>, winners: &mut View<T>, at: Index1) {
    winners.atomic_max(positions[at] as usize, at.cast::<T>());
}

/// Only the last of the values that claim a position is written, whatever the order of the threads.
fn scatter<'g>(
    graph: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let (target, indices, values) = (operands[0], operands[1], operands[2]);
    let along = Along::of(target, attributes)?;
    let (size, count, positions) =
        (along.size(), indices.len(), positions(indices, &along)?.flatten());
    // Not every device has 64-bit atomics.
    let is_narrow = u32::try_from(count).is_ok();
    let winners = graph.full(if is_narrow { DType::U32 } else { DType::I64 }, [size], 0);
    match is_narrow {
        true => claim_positions::launch::<u32>(count, positions, winners),
        false => claim_positions::launch::<i64>(count, positions, winners),
    }
    let result = graph.full(target.dtype(), &along.shape, target);
    let winner = take(winners, &Along { shape: vec![size], axis: 0 }, positions, &[count])?;
    let wins = winner.cast(DType::I64).eq(counting(graph, count));
    let values = graph.full(target.dtype(), along.replaced(&indices.shape()), values);
    let values = values.reshape(along.replaced(&[count]));
    put(result, &along, wins.select(positions, -1), values).map(|()| vec![result])
}

fn slice_at<'g>(
    _: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let (x, start) = (operands[0], one_integer(operands[1], "start")?);
    let along = Along::of(x, attributes)?;
    let len = along.count(attributes, "len")?;
    Ok(vec![take(x, &along, along.spread(window(start, len, &along)?), &[len])?])
}

/// Takes an index, the axis's size, and what to add to a negative index.
fn check_index<'b>(x: &[Value<'b>], is_unsigned: bool) -> Value<'b> {
    let position = x[0].lt(0).select(x[0] + x[2], x[0]);
    // A negative one is huge without its sign.
    let fits = position.cast(Type::U64).lt(x[1].cast(Type::U64));
    let size = x[1].range().1;
    let bound = Bound { is_unsigned, ..Bound::new(&x[..1], format!("the size is {size}")) };
    x[0].builder().index_fault_if(!fits, "an index is out of range", vec![bound]);
    fits.select(position, 0).within((0, size - 1))
}
