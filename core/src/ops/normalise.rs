//! Softmax and the norms. Each is decomposed into reductions and element-wise steps in at least
//! `f32`, which the JIT fuses into one kernel.

use kernweave_provider::{
    Attributes, Decomposer, Error, ErrorKind, Operation, Result, TensorType, Term,
};

use super::Definition;
use super::reduce::reduced_axes;
use super::widening::widened;
use crate::graph::View;

pub(super) fn definitions() -> Vec<Definition> {
    let norm = |name, operands| {
        Operation::new(name, operands..=operands, norm_type).attribute_or("eps", 1e-5)
    };
    let operations = [
        Operation::new("softmax", 1..=1, softmax_type)
            .attribute_or("axis", -1)
            .decomposition(|graph, x, attributes| normalised(graph, x, attributes, softmax)),
        norm("layer_norm", 3)
            .decomposition(|graph, x, attributes| normalised(graph, x, attributes, layer_norm)),
        norm("rms_norm", 2)
            .decomposition(|graph, x, attributes| normalised(graph, x, attributes, rms_norm)),
    ];
    operations.map(Definition::standard_custom).into()
}

// The shape rules check the attributes, since an empty tensor never reaches a formula.

fn softmax_type(x: &[TensorType], attributes: &Attributes) -> Result<Vec<TensorType>> {
    reduced_axes(&View::of_type(&x[0]), attributes)?;
    same_as_first(x)
}

fn norm_type(operands: &[TensorType], attributes: &Attributes) -> Result<Vec<TensorType>> {
    attributes.float("eps")?;
    same_as_first(operands)
}

/// The operands after the first are parameters, which have its type and its last axes.
fn same_as_first(operands: &[TensorType]) -> Result<Vec<TensorType>> {
    let (x, parameters) = (&operands[0], &operands[1..]);
    if !x.dtype().is_float() {
        return Err(Error::new(ErrorKind::Type, format!("it takes floats, not {}", x.dtype()))
            .with_help("`cast` the operand"));
    }
    for parameter in parameters {
        if parameter.dtype() != x.dtype() {
            return Err(super::typing::mismatch(x.dtype(), parameter.dtype()));
        }
        if !x.shape().ends_with(parameter.shape()) || parameter.shape() != parameters[0].shape() {
            return Err(Error::new(
                ErrorKind::Shape,
                format!("{parameter} is not the last axes of {x}, or not like the gain"),
            )
            .with_help("give the gain and the bias the shape of the axes to normalise over"));
        }
    }
    Ok(vec![x.clone()])
}

type Formula = fn(&mut dyn Decomposer, &[Term], &Attributes) -> Result<Term>;

/// Applies a `formula` to operands of one shape, with the axes to normalise over as `axis`.
fn normalised(
    graph: &mut dyn Decomposer,
    operands: &[Term],
    attributes: &Attributes,
    formula: Formula,
) -> Result<Vec<Term>> {
    let ty = graph.type_of(operands[0])?;
    if ty.shape().contains(&0) {
        return Ok(vec![operands[0]]);
    }
    // Broadcast first, so that a parameter's cast has the size of the steps that it fuses with.
    let full = Attributes::new()
        .with("shape", ty.shape().iter().map(|&size| size as i64).collect::<Vec<_>>());
    let mut terms = Vec::new();
    for &operand in operands {
        terms.extend(graph.call("broadcast", &[operand], full.clone())?);
    }
    let gain_rank = operands
        .get(1)
        .map(|&gain| graph.type_of(gain))
        .transpose()?
        .map(|gain| gain.shape().len() as i64);
    let attributes = gain_rank
        .into_iter()
        .fold(attributes.clone(), |all, rank| all.with("axis", (-rank..0).collect::<Vec<_>>()));
    widened(graph, &terms, |graph, terms| formula(graph, terms, &attributes))
}

fn reduce(
    graph: &mut dyn Decomposer,
    name: &str,
    x: Term,
    attributes: &Attributes,
) -> Result<Term> {
    let axis = attributes.get("axis").cloned().into_iter();
    Ok(graph.call(
        name,
        &[x],
        axis.fold(Attributes::new().with("keepdims", true), |all, axis| all.with("axis", axis)),
    )?[0])
}

fn softmax(graph: &mut dyn Decomposer, x: &[Term], attributes: &Attributes) -> Result<Term> {
    let greatest = reduce(graph, "max", x[0], attributes)?;
    let shifted = graph.apply("sub", &[x[0], greatest])?;
    let powers = graph.apply("exp", &[shifted])?;
    let total = reduce(graph, "sum", powers, attributes)?;
    let scale = graph.apply("recip", &[total])?;
    graph.apply("mul", &[powers, scale])
}

fn rms_norm(graph: &mut dyn Decomposer, x: &[Term], attributes: &Attributes) -> Result<Term> {
    let squares = graph.apply("mul", &[x[0], x[0]])?;
    let (mean, eps) = (
        reduce(graph, "mean", squares, attributes)?,
        graph.literal(attributes.float("eps")?.into()),
    );
    let padded = graph.apply("add", &[mean, eps])?;
    let scale = graph.apply("rsqrt", &[padded])?;
    let scaled = graph.apply("mul", &[x[0], scale])?;
    graph.apply("mul", &[scaled, x[1]])
}

/// The variance is that of the centred values, which does not cancel where the mean is large. They are
/// centred twice, since the first mean's rounding error may be greater than their spread.
fn layer_norm(graph: &mut dyn Decomposer, x: &[Term], attributes: &Attributes) -> Result<Term> {
    let mut centred = x[0];
    for _ in 0..2 {
        let mean = reduce(graph, "mean", centred, attributes)?;
        centred = graph.apply("sub", &[centred, mean])?;
    }
    let scaled = rms_norm(graph, &[centred, x[1]], attributes)?;
    graph.apply("add", &[scaled, x[2]])
}
