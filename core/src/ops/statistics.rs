//! Reductions that are made of others. Floats are computed in at least `f32`, and each fuses into one kernel.

use kernweave_provider::{Attributes, DType, Error, ErrorKind, Result};

use super::Definition;
use super::operands::{call, converted, view, wrong_type};
use super::reduce::reduced_axes;
use crate::graph::Task;
use crate::{Graph, Tensor};

pub(super) fn definitions() -> Vec<Definition> {
    let op = |name, body| {
        let op = Definition::written(name, 1..=1, body).attribute("axis", None);
        op.attribute("keepdims", Some(false.into())).mixing(is_reduced)
    };
    vec![
        op("var", |_, x, it| spread(x[0], it, |variance| variance))
            .attribute("ddof", Some(0.into())),
        op("std", |_, x, it| spread(x[0], it, Tensor::sqrt)).attribute("ddof", Some(0.into())),
        op("argmin", argmin),
        op("any", |_, x, it| truth(x[0], it, ["max", "sum"])),
        op("all", |_, x, it| truth(x[0], it, ["min", "prod"])),
        op("logsumexp", logsumexp),
        Definition::written("log_softmax", 1..=1, log_softmax)
            .attribute("axis", Some((-1).into()))
            .mixing(is_reduced),
    ]
}

fn is_reduced(task: &Task, _: usize, axis: usize) -> bool {
    let reduced = task.reads().next().and_then(|x| reduced_axes(x, &task.attributes).ok());
    reduced.is_none_or(|reduced| reduced[axis])
}

/// The axes that a call reduces.
pub(super) struct Axes {
    axes: Vec<i64>,
    /// The elements behind each result.
    pub count: usize,
    result: Vec<usize>,
}

impl Axes {
    pub fn new(shape: &[usize], is_reduced: &[bool], keepdims: bool) -> Self {
        let reduced = Vec::from_iter((0..shape.len()).filter(|&axis| is_reduced[axis]));
        let size =
            |axis: usize| if is_reduced[axis] { keepdims.then_some(1) } else { Some(shape[axis]) };
        Self {
            axes: reduced.iter().map(|&axis| axis as i64).collect(),
            count: reduced.iter().map(|&axis| shape[axis]).fold(1, usize::saturating_mul),
            result: (0..shape.len()).filter_map(size).collect(),
        }
    }

    fn of(x: Tensor<'_>, attributes: &Attributes) -> Result<Self> {
        let keepdims =
            attributes.get("keepdims").map_or(Ok(true), |_| attributes.flag("keepdims"))?;
        Ok(Self::new(&x.shape(), &reduced_axes(&view(x)?, attributes)?, keepdims))
    }

    /// The result has size one along them, so that it broadcasts to `x`.
    pub fn reduce<'g>(&self, name: &str, x: Tensor<'g>) -> Result<Tensor<'g>> {
        call(name, &[x], Attributes::new().with("axis", self.axes.clone()).with("keepdims", true))
    }

    /// `x` less its mean. It is centred twice, since the first mean's rounding error may be greater than the spread.
    fn centred<'g>(&self, x: Tensor<'g>) -> Result<Tensor<'g>> {
        (0..2).try_fold(x, |x, _| Ok(x - self.reduce("mean", x)?))
    }

    fn finish<'g>(&self, kept: Tensor<'g>, to: DType) -> Result<Vec<Tensor<'g>>> {
        Ok(vec![converted(kept, to).reshape(&self.result)])
    }
}

/// `x` in the type that it is computed in, if it is of floats.
pub(super) fn wide_floats(x: Tensor<'_>) -> Result<Tensor<'_>> {
    match view(x)?.dtype {
        dtype if dtype.is_float() => Ok(converted(x, dtype.computed_in())),
        other => Err(wrong_type("floats", other)),
    }
}

fn spread<'g>(
    x: Tensor<'g>,
    attributes: &Attributes,
    finish: fn(Tensor<'g>) -> Tensor<'g>,
) -> Result<Vec<Tensor<'g>>> {
    let (axes, is_complex) = (Axes::of(x, attributes)?, x.dtype().is_complex());
    let centred = axes.centred(if is_complex { x } else { wide_floats(x)? })?;
    let squares = if is_complex { (centred * centred.conj()).real() } else { centred * centred };
    let ddof = attributes.float("ddof")?;
    if !ddof.is_finite() {
        return Err(Error::new(ErrorKind::Argument, format!("`ddof` is {ddof}"))
            .with_help("use a finite number, such as 1 for a sample's variance"));
    }
    let freedom = (axes.count as f64 - ddof).max(0.0);
    axes.finish(finish(axes.reduce("sum", squares)? / freedom), x.dtype().real())
}

fn argmin<'g>(_: &'g Graph, x: &[Tensor<'g>], attributes: &Attributes) -> Result<Vec<Tensor<'g>>> {
    // Negating the least integer would leave it the least.
    let reversed = if view(x[0])?.dtype.real().is_float() { -x[0] } else { !x[0] };
    Ok(vec![call("argmax", &[reversed], attributes.clone())?])
}

/// The second of the reductions is for no elements, of which the first has no answer.
fn truth<'g>(
    x: Tensor<'g>,
    attributes: &Attributes,
    [usual, of_none]: [&str; 2],
) -> Result<Vec<Tensor<'g>>> {
    let (axes, flags) =
        (Axes::of(x, attributes)?, if x.dtype() == DType::Bool { x } else { x.ne(0) });
    let found = if axes.count > 0 {
        axes.reduce(usual, flags)?
    } else {
        axes.reduce(of_none, flags)?.ne(0)
    };
    axes.finish(found, DType::Bool)
}

fn logsumexp<'g>(
    _: &'g Graph,
    x: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let (axes, wide) = (Axes::of(x[0], attributes)?, wide_floats(x[0])?);
    if axes.count == 0 {
        return axes.finish(axes.reduce("sum", wide)?.ln(), x[0].dtype());
    }
    let greatest = axes.reduce("max", wide)?;
    let logarithm = greatest + axes.reduce("sum", (wide - greatest).exp())?.ln();
    axes.finish(greatest.is_infinite().select(greatest, logarithm), x[0].dtype())
}

fn log_softmax<'g>(
    _: &'g Graph,
    x: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let (axes, wide) = (Axes::of(x[0], attributes)?, wide_floats(x[0])?);
    if x[0].is_empty() {
        return Ok(vec![x[0].copy()]);
    }
    let shifted = wide - axes.reduce("max", wide)?;
    Ok(vec![converted(shifted - axes.reduce("sum", shifted.exp())?.ln(), x[0].dtype())])
}
