//! Decides whether a candidate's output is the reference's, give or take rounding.

use kernweave_provider::{DType, Target};
use rayon::prelude::*;

use super::Context;
use super::scratch::{Data, Level};
use crate::graph::{StorageId, Task, TaskId};
use crate::ops::Primitive;

/// The [`distance`] from the reference that some tasks may have.
pub(super) struct Tolerance<'a> {
    tasks: Vec<&'a Task>,
    target: &'a Target,
    /// The most terms in one of their sums of floats.
    pub terms: usize,
}

impl<'a> Tolerance<'a> {
    pub fn new(context: &'a Context<'a>, tasks: &[TaskId]) -> Self {
        let graph = context.graph;
        let wholes = (0..tasks.len()).flat_map(|nth| graph.composites_at_start(&tasks[nth..]));
        let members: Vec<_> = tasks.iter().map(|&id| graph.task(id)).collect();
        let calls = members.iter().copied().chain(wholes.map(|whole| &whole.call));
        let sums = calls.filter(|call| call.operand_type.real().is_float());
        let terms = sums.map(|call| (call.operation.terms)(call)).max().unwrap_or(0);
        Self { tasks: members, target: &context.target, terms }
    }

    /// On random data.
    pub fn for_output(&self, output: StorageId) -> f64 {
        // An output that nothing here reads cannot pass its rounding on to another.
        let is_read =
            |id| self.tasks.iter().flat_map(|task| task.reads()).any(|view| view.storage == id);
        let results = self.tasks.iter().flat_map(|task| &task.results);
        let rounded = results.filter(|view| view.storage == output || is_read(view.storage));
        let allowed = tolerance(rounded.map(|view| view.dtype), self.target);
        if self.multiplies(|size| size == 1) { allowed.max(EIGHT_BIT_PRODUCT) } else { allowed }
    }

    /// On equal terms, whose errors all point one way.
    pub fn for_drift(&self) -> f64 {
        let results = self.tasks.iter().flat_map(|task| &task.results).map(|view| view.dtype);
        let allowed = results.map(|dtype| match tolerance([dtype].into_iter(), self.target) {
            rounding if dtype != dtype.computed_in() => rounding / 2.0,
            other => other,
        });
        let allowed = allowed.fold(0.0, f64::max);
        // Tensor cores truncate as they add, which is no fault while it stays below an operand's last bit.
        if self.multiplies(|size| size < 4) { allowed.max(DType::F16.epsilon()) } else { allowed }
    }

    /// The data that shows whether the sums drift, if they are long enough to. Random terms would not:
    /// their errors cancel.
    pub fn data_for_drift(&self) -> Option<Data> {
        let is_double = self.tasks.iter().all(|task| {
            task.operand_type.real() == DType::F64 || !task.operand_type.real().is_float()
        });
        let epsilon = if is_double { DType::F64 } else { DType::F32 }.epsilon();
        // The worst that a single chain of additions of one sign can do.
        let worst = self.terms as f64 * epsilon * 3.0 / 16.0;
        (worst > self.for_drift())
            .then(|| Data::Level(Level { terms: self.terms, allowed: self.for_drift() }))
    }

    /// Whether there is a product of floats whose size in bytes passes the `test`.
    fn multiplies(&self, test: fn(usize) -> bool) -> bool {
        self.tasks.iter().any(|task| {
            matches!(task.operation.primitive(), Some(Primitive::Matmul))
                && task.reads().any(|side| side.dtype.is_float() && test(side.dtype.size()))
        })
    }
}

/// How far apart two right results may be, in relative norm, when `dtypes` are the types that the
/// tasks round to.
fn tolerance(dtypes: impl Iterator<Item = DType>, target: &Target) -> f64 {
    let allowance = |dtype: DType| match dtype.real() {
        DType::F32 if target.tf32() || target.fast_math() => 4.0 * DType::F16.epsilon(),
        // Room for a long sum in another order, and none for TF32, which lands near 3e-4.
        DType::F32 => 1e-4,
        DType::F64 => 1e-11,
        other => 4.0 * other.epsilon(),
    };
    dtypes.map(allowance).fold(0.0, f64::max)
}

/// The same where a product reads 8-bit floats. Tensor cores add those with 14 bits of mantissa.
const EIGHT_BIT_PRODUCT: f64 = 1.0 / 2048.0;

/// `‖actual - expected‖ / ‖expected‖`, which is infinite if only one side has a NaN somewhere.
/// The inputs were of the order of `unit`.
pub(super) fn distance(dtype: DType, actual: &[u8], expected: &[u8], unit: f64) -> f64 {
    const CHUNK: usize = 1 << 16;
    let squares = |(actual, expected): (&[u8], &[u8])| {
        let pairs = dtype.decode(actual).into_iter().zip(dtype.decode(expected));
        pairs.fold((0.0, 0.0), |(error, norm), (actual, expected)| match () {
            _ if actual.is_finite() && expected.is_finite() => {
                (error + (actual - expected).powi(2), norm + expected.powi(2))
            }
            _ if actual == expected || (actual.is_nan() && expected.is_nan()) => (error, norm),
            _ => (f64::INFINITY, norm),
        })
    };
    let chunks = actual.par_chunks(CHUNK).zip(expected.par_chunks(CHUNK));
    let (error, norm) = chunks.map(squares).reduce(|| (0.0, 0.0), |a, b| (a.0 + b.0, a.1 + b.1));
    // A norm below the inputs' is cancellation, which errors do not share in.
    let squared = error / norm.max(unit * unit);
    // Rounding a float moves a few of the integers made from it by a whole step, so those go by the
    // share that differs. Where no float is involved, the tolerance is zero.
    if dtype.epsilon() > 0.0 { squared.sqrt() } else { squared }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_flags_may_differ_only_where_they_come_from_floats() {
        let target = Target::new(
            kernweave_provider::DeviceKind::Cpu,
            kernweave_provider::Version::new(0, 0, 0),
        );
        let differing = |count| {
            let flipped: Vec<_> = (0..1000).map(|at| u8::from(at >= count)).collect();
            distance(DType::Bool, &flipped, &[1; 1000], 1.0)
        };
        let [rounded, exact] = [DType::BF16, DType::I32]
            .map(|from| tolerance([from, DType::Bool].into_iter(), &target));
        assert!(differing(4) <= rounded && differing(100) > rounded);
        assert!(differing(0) <= exact && differing(1) > exact);
    }
}
