//! The reference for a user's pipeline: the same pipeline in `f64`, as unfused generated code.
//!
//! It runs twice. The first run rounds only at casts and comparisons, and gives the expected values. The
//! second rounds every result to the pipeline's own type, and shows how much that can matter.

use std::slice;

use kernweave::{Attribute, Attributes, DType, Graph, Operand, SparseTensor, Tensor};
use kernweave_formats::Array;

use super::reference::{Basis, Expected, Precision, Reference, run_unfused};
use crate::Result;
use crate::pipeline::{Job, Semantics};

/// A right path may be this many times as far from the expected values as the second run is.
const ROUNDING_MARGIN: f64 = 4.0;

/// In `f64` these would mean something else: a comparison rounds a literal or a scalar to its tensor's type.
const IN_OWN_TYPE: &[&str] = &["eq", "ne", "lt", "le", "gt", "ge", "searchsorted", "bitcast"];

/// Their `to` is part of the meaning. Elsewhere it only picks a precision.
const CONVERSIONS: &[&str] = &["cast", "bitcast"];

/// The operations that round nothing, so that a narrow operand of theirs loosens no tolerance.
const VIEWS: &[&str] =
    &["transpose", "permute", "reshape", "broadcast", "slice", "index", "diagonal"];

/// It is computed in the pipeline's own types if some operation refuses `f64`.
pub fn widest_reference(job: &Job, tf32: bool) -> Result<Reference> {
    let mut survey = Survey::default();
    let program = job.program_with(&job.pipeline().last_names(), &mut survey)?;
    reference(job, &survey, tf32).or_else(|_| {
        let (results, basis) = run_unfused(&program, Basis::OwnTypes)?;
        // Here both sides round.
        Ok(Reference { basis, ..Reference::to(&results, 2.0 * survey.precision.allowance(tf32)) })
    })
}

fn reference(job: &Job, survey: &Survey, tf32: bool) -> Result<Reference> {
    let run = |round_to| {
        run_unfused(
            &job.program_with(
                &job.pipeline().last_names(),
                &mut Widened { round_to, own_types: survey.own_types.iter() },
            )?,
            Basis::Widened,
        )
    };
    let ((exact, basis), (rounded, _)) = (run([].iter())?, run(survey.types.iter())?);
    let outputs = exact.iter().zip(&rounded).map(|(exact, rounded)| expected(exact, rounded));
    let mut reference = Reference { outputs: outputs.collect(), tolerance: 0.0, basis };
    let rounding = ROUNDING_MARGIN * reference.error(&rounded);
    // An infinite tolerance would pass an output that was never written.
    reference.tolerance = survey.precision.allowance(tf32).max(rounding).min(f64::MAX);
    Ok(reference)
}

/// Where a narrow type overflows, a fused path may rightly keep the value that another loses.
fn expected(exact: &Array, rounded: &Array) -> Expected {
    let values = exact.values();
    let agree = |(&exact, rounded): (&f64, f64)| {
        (exact.is_finite() && rounded.is_finite())
            || (exact.is_nan() && rounded.is_nan())
            || exact == rounded
    };
    Expected { known: values.iter().zip(rounded.values()).map(agree).collect(), values }
}

/// Builds the pipeline as it is written, and notes what bears on its precision.
#[derive(Default)]
struct Survey {
    /// Of every result, in order.
    types: Vec<DType>,
    /// Of the operands of each call that is [`IN_OWN_TYPE`], in order, if they are real floats.
    own_types: Vec<Option<DType>>,
    precision: Precision,
}

impl Semantics for Survey {
    fn input<'g>(&mut self, tensor: Tensor<'g>) -> Tensor<'g> {
        self.precision.note_input(tensor.dtype());
        tensor
    }

    fn prepare(&mut self, operation: &str, tensors: &mut [&mut Tensor<'_>]) {
        if IN_OWN_TYPE.contains(&operation) {
            let dtypes = || tensors.iter().map(|tensor| tensor.dtype());
            let narrowest =
                dtypes().filter(|dtype| dtype.is_float()).min_by_key(|dtype| dtype.size());
            self.own_types.push(narrowest.filter(|_| !dtypes().any(DType::is_complex)));
        }
    }

    fn call<'g>(
        &mut self,
        graph: &'g Graph,
        operation: &str,
        operands: &[Operand<'g>],
        attributes: Attributes,
    ) -> Vec<Tensor<'g>> {
        let results = graph.call(operation, operands, attributes);
        for dtype in results.iter().map(|result| result.dtype()) {
            self.types.push(dtype);
            if !VIEWS.contains(&operation) {
                self.precision.note_result(operation, dtype);
            }
        }
        results
    }

    // A file's matrix has 64 bits already, so its product is never rounded and has no place in `types`.
    fn sparse_product<'g>(&mut self, matrix: SparseTensor<'g>, x: Tensor<'g>) -> Tensor<'g> {
        let product = matrix.matmul(x);
        self.precision.note_result("sparse_matmul", product.dtype());
        product
    }
}

/// Holds every float in 64 bits.
struct Widened<'a> {
    /// The types to round the coming results to. With none, only casts round.
    round_to: slice::Iter<'a, DType>,
    own_types: slice::Iter<'a, Option<DType>>,
}

impl Semantics for Widened<'_> {
    fn input<'g>(&mut self, tensor: Tensor<'g>) -> Tensor<'g> {
        widen(tensor)
    }

    fn prepare(&mut self, operation: &str, tensors: &mut [&mut Tensor<'_>]) {
        if IN_OWN_TYPE.contains(&operation)
            && let Some(&Some(dtype)) = self.own_types.next()
        {
            tensors.iter_mut().for_each(|tensor| **tensor = convert(**tensor, dtype));
        }
    }

    fn call<'g>(
        &mut self,
        graph: &'g Graph,
        operation: &str,
        operands: &[Operand<'g>],
        mut attributes: Attributes,
    ) -> Vec<Tensor<'g>> {
        if let Some(&Attribute::DType(to)) = attributes.get("to")
            && !CONVERSIONS.contains(&operation)
        {
            attributes = attributes.with("to", wide(to));
        }
        let finish = |result| widen(self.round_to.next().map_or(result, |&to| convert(result, to)));
        graph.call(operation, operands, attributes).into_iter().map(finish).collect()
    }
}

fn wide(dtype: DType) -> DType {
    match dtype {
        _ if dtype.is_float() => DType::F64,
        _ if dtype.is_complex() => DType::C64,
        _ => dtype,
    }
}

fn widen(tensor: Tensor<'_>) -> Tensor<'_> {
    convert(tensor, wide(tensor.dtype()))
}

fn convert(tensor: Tensor<'_>, to: DType) -> Tensor<'_> {
    if tensor.dtype() == to { tensor } else { tensor.cast(to) }
}
