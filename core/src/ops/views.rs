//! Operations that give another view of the same memory.

use kernweave_provider::{Attributes, Error, ErrorKind, Layout, Result, TensorType};

use super::{Body, Definition};
use crate::graph::{Draft, View};
use crate::size::checked_bytes;

pub(super) fn definitions() -> Vec<Definition> {
    let op = |name, build| Definition::new(name, 1, Body::View(build));
    vec![
        op("reshape", reshape).attribute("shape", None),
        op("permute", permute).attribute("axes", None),
        op("transpose", transpose),
        op("broadcast", broadcast).attribute("shape", None),
        op("slice", slice)
            .attribute("axis", Some(0.into()))
            .attribute("start", Some(0.into()))
            .attribute("end", None)
            .attribute("step", Some(1.into())),
        op("index", index).attribute("axis", Some(0.into())).attribute("at", None),
        op("diagonal", diagonal)
            .attribute("offset", Some(0.into()))
            .attribute("axis1", Some(0.into()))
            .attribute("axis2", Some(1.into())),
    ]
}

fn refuse(problem: String, help: impl Into<String>) -> Error {
    Error::new(ErrorKind::Shape, problem).with_help(help)
}

fn reshape(draft: &mut Draft, view: View, attributes: &Attributes) -> Result<View> {
    let (asked, len) = (attributes.list("shape")?, view.layout.len());
    let impossible = || {
        let problem = format!("{} cannot take the shape {asked:?}", view.tensor_type());
        refuse(
            problem,
            format!("the sizes must multiply to {len}; one may be -1, to be worked out"),
        )
    };
    let given = asked.iter().filter(|&&size| size != -1).map(|&size| usize::try_from(size).ok());
    let mut shape: Vec<_> = given.collect::<Option<_>>().ok_or_else(impossible)?;
    checked_bytes(&TensorType::new(view.dtype, &shape))?;
    if let Some(open) = asked.iter().position(|&size| size == -1) {
        shape.insert(open, len.checked_div(shape.iter().product()).ok_or_else(impossible)?);
    }
    if shape.len() != asked.len() || shape.iter().product::<usize>() != len {
        return Err(impossible());
    }
    Ok(match view.layout.reshaped(&shape) {
        Some(layout) => view.with_layout(layout),
        None => draft.reshaped_copy(view)?.with_layout(Layout::dense(&shape)),
    })
}

fn permute(_: &mut Draft, view: View, attributes: &Attributes) -> Result<View> {
    let (asked, rank) = (attributes.list("axes")?, view.layout.rank());
    let order: Vec<_> =
        asked.iter().map(|&axis| resolve_axis(&view, axis)).collect::<Result<_>>()?;
    if order.len() != rank || (0..rank).any(|axis| !order.contains(&axis)) {
        let problem = format!("{asked:?} is no order of the axes of {}", view.tensor_type());
        return Err(refuse(problem, format!("name each of the {rank} axes once")));
    }
    Ok(with_axes(&view, 0, |axes| *axes = order.iter().map(|&axis| axes[axis]).collect()))
}

fn transpose(_: &mut Draft, view: View, _: &Attributes) -> Result<View> {
    let rank = view.layout.rank();
    Ok(if rank < 2 { view } else { with_axes(&view, 0, |axes| axes.swap(rank - 2, rank - 1)) })
}

fn broadcast(_: &mut Draft, view: View, attributes: &Attributes) -> Result<View> {
    let asked = attributes.list("shape")?;
    let shape: Option<Vec<_>> = asked.iter().map(|&size| usize::try_from(size).ok()).collect();
    let layout = shape.and_then(|shape| view.layout.broadcast(&shape)).ok_or_else(|| {
        let problem = format!("{} does not broadcast to {asked:?}", view.tensor_type());
        refuse(problem, "from the last axis back, each size must be the new one or 1")
    })?;
    let view = view.with_layout(layout);
    checked_bytes(&view.tensor_type()).map(|_| view)
}

fn slice(_: &mut Draft, view: View, attributes: &Attributes) -> Result<View> {
    let axis = resolve_axis(&view, attributes.integer("axis")?)?;
    let (size, stride) = (view.layout.shape()[axis], view.layout.strides()[axis]);
    let (start, step) = (attributes.integer("start")?, attributes.integer("step")?);
    let end = attributes.get("end").map_or(Ok(size as i64), |_| attributes.integer("end"))?;
    if step < 1 {
        return Err(refuse(format!("the step is {step}"), "use a step of 1 or more"));
    }
    let bounds = from_either_end(start, size).zip(from_either_end(end, size));
    let (first, last) = bounds.filter(|(first, last)| first <= last).ok_or_else(|| {
        let problem = format!("{start}..{end} is not within axis {axis} of {}", view.tensor_type());
        refuse(problem, format!("use a range inside 0..{size}"))
    })?;
    let step = (step as usize).min(size.max(1));
    let kept = ((last - first).div_ceil(step), stride * step);
    Ok(with_axes(&view, first * stride, |axes| axes[axis] = kept))
}

fn index(_: &mut Draft, view: View, attributes: &Attributes) -> Result<View> {
    let (axis, at) = (resolve_axis(&view, attributes.integer("axis")?)?, attributes.integer("at")?);
    let size = view.layout.shape()[axis];
    let position =
        from_either_end(at, size).filter(|&position| position < size).ok_or_else(|| {
            let problem = format!("{at} is not within axis {axis} of {}", view.tensor_type());
            refuse(problem, format!("use an index below {size}"))
        })?;
    Ok(with_axes(&view, position * view.layout.strides()[axis], |axes| _ = axes.remove(axis)))
}

fn diagonal(_: &mut Draft, view: View, attributes: &Attributes) -> Result<View> {
    let axis = |name| resolve_axis(&view, attributes.integer(name)?);
    let (pair, offset) = ([axis("axis1")?, axis("axis2")?], attributes.integer("offset")?);
    if pair[0] == pair[1] {
        return Err(refuse(format!("both axes are {}", pair[0]), "name two different axes"));
    }
    let [moved, other] = if offset < 0 { pair } else { [pair[1], pair[0]] };
    let (shape, strides) = (view.layout.shape(), view.layout.strides());
    let skipped = shape[moved].min(offset.unsigned_abs() as usize);
    let kept = (shape[other].min(shape[moved] - skipped), strides[moved] + strides[other]);
    Ok(with_axes(&view, skipped * strides[moved], |axes| {
        *axes = (0..axes.len())
            .filter(|axis| !pair.contains(axis))
            .map(|axis| axes[axis])
            .chain([kept])
            .collect();
    }))
}

/// A position in `0..=size`, where negative ones count from the end.
fn from_either_end(position: i64, size: usize) -> Option<usize> {
    let position = if position < 0 { position + size as i64 } else { position };
    usize::try_from(position).ok().filter(|&position| position <= size)
}

pub(super) fn resolve_axis(view: &View, axis: i64) -> Result<usize> {
    let rank = view.layout.rank();
    from_either_end(axis, rank).filter(|&axis| axis < rank).ok_or_else(|| {
        let help = match rank {
            0 => "it has no axes at all; `reshape` it to [1]".to_owned(),
            _ => format!("use one from -{rank} to {}", rank - 1),
        };
        refuse(format!("{} has no axis {axis}", view.tensor_type()), help)
    })
}

/// `view` with its axes changed, starting `skipped` elements later.
fn with_axes(view: &View, skipped: usize, change: impl FnOnce(&mut Vec<(usize, usize)>)) -> View {
    let mut axes = view.layout.axes().collect();
    change(&mut axes);
    // An axis of one element never steps, and an empty view must not point past its storage.
    axes.iter_mut().filter(|axis| axis.0 <= 1).for_each(|axis| axis.1 = 1);
    let empty = axes.iter().any(|axis| axis.0 == 0);
    view.with_layout(Layout::from_axes(
        axes,
        if empty { 0 } else { view.layout.offset() + skipped },
    ))
}
