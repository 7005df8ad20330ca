//! What a workload's outputs should be, and how far from that a right result may lie.

use std::borrow::Borrow;

use kernweave::{DType, Graph, Options, Tune};
use kernweave_formats::Array;
use rayon::prelude::*;
use serde::Serialize;

use super::paths::{Measurement, beyond_the_jit, no_decomposition};
use crate::Result;
use crate::program::Program;

/// Every byte of an output is this before a run. In every float type it is NaN.
pub const POISON: u8 = 0xFF;

/// How many values are decoded at a time.
const BLOCK: usize = 1 << 14;

/// The operations on floats whose result can jump when an operand's last bit changes.
const STEP_FUNCTIONS: &[&str] =
    &["floor", "ceil", "trunc", "round", "round_ties_even", "fract", "rem", "signum", "copysign"];

/// These magnify rounding by their matrices' condition, which among many random ones is large.
const ILL_CONDITIONED: &[&str] =
    &["cholesky", "eigh", "lstsq", "lu", "qr", "solve", "solve_triangular", "svd"];

pub struct Reference {
    /// In the order of the program's outputs.
    pub outputs: Vec<Expected>,
    /// The largest relative error that rounding explains.
    pub tolerance: f64,
    pub basis: Basis,
}

/// Where the expected values come from.
#[derive(Clone, Debug, Serialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Basis {
    /// Plain `f64` code on the host.
    Host,
    /// The pipeline in `f64`, on the unfused JIT.
    Widened,
    /// The pipeline as it is written, on the unfused JIT.
    OwnTypes,
    /// A user's graph on the unfused JIT.
    #[serde(rename = "own_types")]
    Unfused,
    /// Values from the user.
    Given,
    /// The unfused JIT, but a provider ran these `operations`, so they are compared with themselves.
    NotIndependent { operations: Vec<String> },
}

impl Basis {
    /// What an error is measured against.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Host | Self::Widened => "f64",
            Self::OwnTypes | Self::Unfused => "the unfused JIT",
            Self::Given => "the given values",
            Self::NotIndependent { .. } => "an unfused run",
        }
    }

    /// What a reader must know before trusting that error.
    pub fn caveat(&self) -> Option<String> {
        match self {
            Self::Host | Self::Widened | Self::Unfused | Self::Given => None,
            Self::OwnTypes => Some(
                "the pipeline does not run in f64, so the reference has the pipeline's own types"
                    .to_owned(),
            ),
            Self::NotIndependent { operations } => Some(format!(
                "there is no independent reference: {}, so a provider is compared with itself",
                no_decomposition(operations)
            )),
        }
    }
}

/// One output, with two values for a complex element.
pub struct Expected {
    pub values: Vec<f64>,
    /// Which of the values there is a reference for. The others need only be written.
    pub known: Vec<bool>,
}

impl Reference {
    /// Expects `results` again.
    pub fn to(results: &[Array], tolerance: f64) -> Self {
        let outputs = results.iter().map(|result| Expected::whole(result.values())).collect();
        Self { outputs, tolerance, basis: Basis::OwnTypes }
    }

    pub(super) fn assess(&self, results: &[Array], median_us: f64) -> Measurement {
        let (rel_error, tolerance) = (self.error(results), self.tolerance);
        Measurement { median_us, rel_error, tolerance, correct: rel_error <= tolerance }
    }

    /// The relative error of the worst output.
    pub fn error(&self, results: &[Array]) -> f64 {
        let errors =
            self.outputs.iter().zip(results).map(|(expected, array)| expected.error(array));
        errors.fold(0.0, f64::max)
    }
}

impl Expected {
    pub fn whole(values: Vec<f64>) -> Self {
        Self { known: vec![true; values.len()], values }
    }

    /// `‖actual - expected‖ / ‖expected‖`. It is infinite if an element was never written, or if
    /// the two differ in where they have NaN or infinity.
    fn error(&self, actual: &Array) -> f64 {
        let (dtype, size) = (actual.dtype, actual.dtype.real().size());
        // In units of the largest value, so that no square overflows.
        let finite =
            self.values.par_iter().map(|value| value.abs()).filter(|size| size.is_finite());
        let unit = finite.reduce(|| f64::MIN_POSITIVE, f64::max);

        let squares = |(block, bytes): (usize, &[u8])| {
            let (mut error, mut norm) = (0.0, 0.0);
            let elements = dtype.decode(bytes).into_iter().zip(bytes.chunks(size));
            for (at, (value, raw)) in (block * BLOCK..).zip(elements) {
                let expected = self.values[at];
                // Poison reads as `true` in a `bool`, so comparing values would not show it.
                if (!self.known[at] || dtype == DType::Bool) && raw.iter().all(|&b| b == POISON) {
                    error = f64::INFINITY;
                } else if !self.known[at] || (value.is_nan() && expected.is_nan()) {
                    continue;
                } else if value.is_finite() && expected.is_finite() {
                    error += ((value - expected) / unit).powi(2);
                    norm += (expected / unit).powi(2);
                } else if value != expected {
                    error = f64::INFINITY;
                }
            }
            (error, norm)
        };
        let blocks = actual.bytes.par_chunks(BLOCK * size).enumerate();
        let (error, norm) =
            blocks.map(squares).reduce(|| (0.0, 0.0), |a, b| (a.0 + b.0, a.1 + b.1));
        if error == 0.0 { 0.0 } else { (error / norm).sqrt() }
    }
}

/// The results and their basis, which is the `intended` one if the JIT could run everything.
pub fn run_unfused(
    program: &Program<impl Borrow<Graph>>,
    intended: Basis,
) -> Result<(Vec<Array>, Basis)> {
    let mut plan = program.compile(&Options::new().provider("jit").fuse(false).tune(Tune::Off))?;
    program.reset()?;
    plan.run()?;
    let operations = beyond_the_jit(&plan);
    let basis = if operations.is_empty() { intended } else { Basis::NotIndependent { operations } };
    Ok((program.read(&plan)?, basis))
}

/// What bears on the precision of a graph's results.
#[derive(Default)]
pub struct Precision {
    computed: Vec<DType>,
    is_sensitive: bool,
    has_8_bit_float_input: bool,
}

impl Precision {
    pub fn note_input(&mut self, dtype: DType) {
        self.has_8_bit_float_input |= matches!(dtype, DType::F8E4M3 | DType::F8E5M2);
    }

    pub fn note_result(&mut self, operation: &str, dtype: DType) {
        self.computed.push(dtype);
        // FP8 tensor cores keep only a few more bits of a partial sum than an f16 has.
        if operation == "matmul" && self.has_8_bit_float_input {
            self.computed.push(DType::F16);
        }
        self.is_sensitive |=
            STEP_FUNCTIONS.contains(&operation) || ILL_CONDITIONED.contains(&operation);
    }

    pub fn allowance(&self, tf32: bool) -> f64 {
        let coarsest =
            self.computed.iter().map(|&dtype| allowance(dtype, tf32)).fold(0.0, f64::max);
        let is_discrete = self.computed.iter().any(|dtype| !dtype.real().is_float());
        // An error of δ carries about that share of the elements over a step: √δ in norm.
        if self.is_sensitive || is_discrete { coarsest.sqrt() } else { coarsest }
    }
}

/// The relative error that is allowed in a well-conditioned result which is computed in `dtype`.
pub fn allowance(dtype: DType, tf32: bool) -> f64 {
    match dtype.real() {
        DType::F64 => 1e-11,
        // TF32 has the mantissa of an `f16`.
        DType::F32 if tf32 => 2.0 * DType::F16.epsilon(),
        // Room for a long sum in any order, and none for TF32, which lands near 3e-4.
        DType::F32 => 1e-4,
        other => 2.0 * other.epsilon(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn array(dtype: DType, values: &[f64]) -> Array {
        Array { dtype, shape: vec![values.len()], bytes: dtype.encode(values.to_vec()) }
    }

    #[test]
    fn the_error_is_relative_at_any_scale() {
        for scale in [1e-200, 1.0, 1e200] {
            let expected = Expected::whole(vec![3.0 * scale, 4.0 * scale]);
            let error = expected.error(&array(DType::F64, &[3.5 * scale, 4.0 * scale]));
            assert!((error - 0.1).abs() < 1e-12, "{error}");
        }
    }

    #[test]
    fn nan_and_infinity_must_be_in_the_same_places() {
        let values = [f64::NAN, f64::INFINITY, 0.0];
        let error =
            |actual: &[f64]| Expected::whole(values.into()).error(&array(DType::F32, actual));
        assert_eq!(error(&values), 0.0);
        assert_eq!(error(&[0.0, f64::INFINITY, 0.0]), f64::INFINITY);
        assert_eq!(error(&[f64::NAN, f64::NEG_INFINITY, 0.0]), f64::INFINITY);
        assert_eq!(error(&[f64::NAN, f64::INFINITY, f64::NAN]), f64::INFINITY);
    }

    #[test]
    fn an_unwritten_element_is_wrong_whether_or_not_it_is_sampled() {
        for dtype in [DType::Bool, DType::BF16, DType::F32] {
            for sampled in [true, false] {
                let expected = Expected { values: vec![1.0; 2], known: vec![true, sampled] };
                let reference =
                    Reference { outputs: vec![expected], tolerance: 0.1, basis: Basis::Host };
                let mut results = [array(dtype, &[1.0, 1.0])];
                assert!(reference.assess(&results, 0.0).correct);
                results[0].bytes[dtype.size()..].fill(POISON);
                assert!(!reference.assess(&results, 0.0).correct);
            }
        }
    }
}
