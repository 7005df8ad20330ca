//! Operations that put a tensor's elements in other places. Each is a load, so it moves no data of its own.

use kernweave_jit::build::Value;
use kernweave_provider::{Attributes, DType, Error, ErrorKind, Number, Result};

use super::Definition;
use super::indexing::computed;
use super::operands::{Along, call, integers_of, one_of, sizes_of, view};
use super::reduce::reduced_axes;
use super::take::{counting, take};
use super::views::resolve_axis;
use crate::{Graph, Tensor};

pub(super) fn definitions() -> Vec<Definition> {
    let op = |name, body| Definition::written(name, 1..=1, body);
    vec![
        op("pad", pad)
            .attribute("pad_width", None)
            .attribute("mode", Some("constant".into()))
            .attribute("constant_values", None),
        op("flip", flip).attribute("axis", None),
        op("roll", roll).attribute("shift", None).attribute("axis", None),
        op("repeat", repeat).attribute("repeats", None).attribute("axis", None),
        op("tile", tile).attribute("reps", None),
        op("sliding_window_view", windows).attribute("window_shape", None).attribute("axis", None),
        Definition::written("stack", 1..=usize::MAX, stack).attribute("axis", Some(0.into())),
    ]
}

fn refuse(problem: String, help: &str) -> Error {
    Error::new(ErrorKind::Shape, problem).with_help(help)
}

/// `x` with `len` elements along an `axis`, each from where a function of its position says.
fn picked<'g>(
    x: Tensor<'g>,
    axis: usize,
    len: usize,
    source: impl FnOnce(Tensor<'g>) -> Result<Tensor<'g>>,
) -> Result<Tensor<'g>> {
    let along = Along { shape: view(x)?.layout.shape().to_vec(), axis };
    take(x, &along, along.spread(source(counting(x.graph(), len))?), &[len])
}

/// `x[0] + x[1]` modulo `x[2]`, where `x[0]` is below `x[3]` and `x[1]` below the modulus.
fn wrapped<'b>(x: &[Value<'b>]) -> Value<'b> {
    let (at, period) = (x[0] + x[1], x[2]);
    // A division would be too costly to repeat, and so would not fuse.
    match x[3].known().zip(period.known()).is_some_and(|(end, period)| end <= 3 * period) {
        true => (0..3).fold(at, |at, _| at.ge(period).select(at - period, at)),
        false => at % period,
    }
}

fn pad<'g>(
    graph: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let (x, shape) = (operands[0], view(operands[0])?.layout.shape().to_vec());
    let widths = sizes_of(attributes, "pad_width")?;
    if ![1, 2, 2 * shape.len()].contains(&widths.len()) {
        let help =
            "give one width for every side, one pair for every axis, or a pair for each axis";
        return Err(refuse(format!("`pad_width` has {} numbers, for {x:?}", widths.len()), help));
    }
    let before = |axis: usize| widths[2 * axis % widths.len()];
    let len = |axis: usize| {
        before(axis)
            .saturating_add(shape[axis])
            .saturating_add(widths[(2 * axis + 1) % widths.len()])
    };
    let mode = one_of(attributes, "mode", &["constant", "edge", "reflect", "wrap"])?;
    if mode == "constant" {
        let lens = Vec::from_iter((0..shape.len()).map(len));
        let padded = graph.full(x.dtype(), lens, filling(x.dtype(), attributes)?);
        let inside = |part: Tensor<'g>, axis| {
            part.slice(axis, before(axis)..before(axis).saturating_add(shape[axis]))
        };
        (0..shape.len()).fold(padded, inside).assign(x);
        return Ok(vec![padded]);
    } else if attributes.get("constant_values").is_some() {
        let problem = format!("`constant_values` has no effect on the mode {mode:?}");
        return Err(Error::new(ErrorKind::Argument, problem).with_help("remove one of the two"));
    }
    let along_one = |x: Tensor<'g>, axis: usize| {
        let (size, before, len) = (shape[axis], before(axis), len(axis));
        if size == 0 {
            return Err(refuse(
                format!("axis {axis} has no element to pad with"),
                "use `mode=\"constant\"`",
            ));
        }
        let period = if mode == "wrap" { size } else { (2 * size - 2).max(1) };
        let numbers = [(period - before % period) % period, period, len];
        picked(x, axis, len, |at| match mode {
            "edge" => computed("kernweave::edge", &[at], &[before, size - 1], |x| {
                x[0].ge(x[1]).select(x[0] - x[1], 0).at_most(x[2])
            }),
            "wrap" => computed("kernweave::wrap", &[at], &numbers, wrapped),
            _ => computed("kernweave::reflect", &[at], &numbers, |x| {
                wrapped(x).at_most(x[2] - wrapped(x))
            }),
        })
    };
    let mut padded = (0..shape.len()).filter(|&axis| len(axis) > shape[axis]).peekable();
    let first = if padded.peek().is_some() { x } else { x.copy() };
    Ok(vec![padded.try_fold(first, along_one)?])
}

/// What a tensor of this `dtype` is padded with. As in NumPy, 0 and 1 serve for flags.
fn filling(dtype: DType, attributes: &Attributes) -> Result<Number> {
    let given = attributes.get("constant_values").map(|_| attributes.number("constant_values"));
    Ok(match given.transpose()?.unwrap_or(Number::Int(0)) {
        Number::Int(flag @ 0..=1) if dtype == DType::Bool => Number::Bool(flag == 1),
        number => number,
    })
}

fn flip<'g>(
    _: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let (flipped, shape) = (reduced_axes(&view(operands[0])?, attributes)?, operands[0].shape());
    let along_one = |x, axis: usize| picked(x, axis, shape[axis], |at| Ok(-at + (shape[axis] - 1)));
    let mut axes = (0..shape.len()).filter(|&axis| flipped[axis] && shape[axis] > 1).peekable();
    let first = if axes.peek().is_some() { operands[0] } else { operands[0].copy() };
    Ok(vec![axes.try_fold(first, along_one)?])
}

fn roll<'g>(
    _: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let ((x, axes), shifts) =
        (flat_unless_named(operands[0], attributes)?, integers_of(attributes, "shift")?);
    if axes.is_empty() || ![1, axes.len()].contains(&shifts.len()) {
        let problem = format!("there are {} shifts for {} axes", shifts.len(), axes.len());
        return Err(refuse(
            problem,
            "name one axis or more, with one shift for all or one for each",
        ));
    }
    let shape = x.shape();
    let along_one = |x, (axis, shift): (usize, &i64)| {
        let size = shape[axis].max(1);
        let back = (size - shift.rem_euclid(size as i64) as usize) % size;
        picked(x, axis, shape[axis], |at| {
            computed("kernweave::wrap", &[at], &[back, size, size], wrapped)
        })
    };
    let rolled = axes.into_iter().zip(shifts.iter().cycle()).try_fold(x, along_one)?;
    Ok(vec![rolled.reshape(operands[0].shape())])
}

/// `x` and the axes that `axis` names, or with none its elements on one axis.
fn flat_unless_named<'g>(
    x: Tensor<'g>,
    attributes: &Attributes,
) -> Result<(Tensor<'g>, Vec<usize>)> {
    let whole = view(x)?;
    if attributes.get("axis").is_none() {
        return Ok((x.flatten(), vec![0]));
    }
    let axes = integers_of(attributes, "axis")?.into_iter().map(|axis| resolve_axis(&whole, axis));
    Ok((x, axes.collect::<Result<_>>()?))
}

fn repeat<'g>(
    _: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let (x, axes) = flat_unless_named(operands[0], attributes)?;
    let (&[axis], &[repeats]) = (&axes[..], &sizes_of(attributes, "repeats")?[..]) else {
        return Err(refuse(
            "it takes one `axis` and one count".into(),
            "`gather` to repeat elements unevenly",
        ));
    };
    let along = Along { shape: view(x)?.layout.shape().to_vec(), axis };
    let repeated =
        x.insert_axis(axis + 1).broadcast(along.replaced(&[along.size(), repeats])).copy();
    Ok(vec![repeated.reshape(along.replaced(&[along.size().saturating_mul(repeats)]))])
}

fn tile<'g>(
    _: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let (shape, reps) = (view(operands[0])?.layout.shape().to_vec(), sizes_of(attributes, "reps")?);
    let rank = shape.len().max(reps.len());
    let [shape, reps] = [shape, reps].map(|sizes| [vec![1; rank - sizes.len()], sizes].concat());
    // An axis that is not repeated needs no second one, of which a tensor has only so many.
    let with_reps = |count: fn(usize) -> usize| {
        let pairs = reps
            .iter()
            .zip(&shape)
            .map(|(&reps, &size)| (reps != 1).then(|| count(reps)).into_iter().chain([size]));
        Vec::from_iter(pairs.flatten())
    };
    let tiled = operands[0].reshape(with_reps(|_| 1)).broadcast(with_reps(|reps| reps)).copy();
    Ok(vec![tiled.reshape(Vec::from_iter(
        reps.iter().zip(&shape).map(|(reps, &size)| reps.saturating_mul(size)),
    ))])
}

fn windows<'g>(
    _: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let (x, widths) = (operands[0], sizes_of(attributes, "window_shape")?);
    let axes = match attributes.get("axis") {
        Some(_) => flat_unless_named(x, attributes)?.1,
        None => (0..view(x)?.layout.rank()).collect(),
    };
    if axes.is_empty() || axes.len() != widths.len() {
        let problem = format!("`window_shape` has {} sizes, for {} axes", widths.len(), axes.len());
        return Err(refuse(problem, "give a size for each axis, or name the axes with `axis`"));
    }
    let along_one = |x: Tensor<'g>, (axis, width): (usize, usize)| {
        let size = view(x)?.layout.shape()[axis];
        if width > size {
            return Err(refuse(
                format!("a window of {width} does not fit axis {axis} of {x:?}"),
                "`pad` it first",
            ));
        }
        let (taken, rank) = (sliding(x, axis, [size - width + 1, width], [1, 1])?, x.shape().len());
        Ok(taken.permute(Vec::from_iter((0..=rank).filter(|&it| it != axis + 1).chain([axis + 1]))))
    };
    Ok(vec![axes.into_iter().zip(widths).try_fold(x, along_one)?])
}

/// `x` with two axes of these `sizes` in the place of one, along which they take these `steps`.
pub(super) fn sliding(
    x: Tensor<'_>,
    axis: usize,
    sizes: [usize; 2],
    steps: [usize; 2],
) -> Result<Tensor<'_>> {
    let along = Along { shape: view(x)?.layout.shape().to_vec(), axis };
    let [starts, taps] = sizes.map(|size| counting(x.graph(), size));
    let positions = computed("kernweave::slide", &[starts.insert_axis(1), taps], &steps, |x| {
        x[0] * x[2] + x[1] * x[3]
    })?;
    take(x, &along, along.spread(positions), &sizes)
}

fn stack<'g>(
    _: &'g Graph,
    parts: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let shape = view(parts[0])?.layout.shape().to_vec();
    if let Some(other) = parts.iter().find(|part| part.shape() != shape) {
        return Err(refuse(
            format!("the shapes of {:?} and {other:?} differ", parts[0]),
            "`concat` them, or `pad` one",
        ));
    }
    let axis = Along::of(parts[0].insert_axis(0), attributes)?.axis;
    let parts = Vec::from_iter(parts.iter().map(|part| part.insert_axis(axis)));
    Ok(vec![call("concat", &parts, Attributes::new().with("axis", axis as i64))?])
}
