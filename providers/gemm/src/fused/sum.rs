//! A sum of two products, `x @ w + s · (h @ u)`, as one product with a longer K.

use kernweave_provider::matmul::Matrix;
use kernweave_provider::{Task, Value};
use serde::{Deserialize, Serialize};

use super::{FusedGemm, FusedMatch, Product};

/// The second product. Its K blocks come first, and then the accumulators are scaled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Summand {
    pub k: usize,
    pub a: Matrix,
    pub b: Matrix,
    /// Those of an `f64`.
    scale_bits: u64,
}

impl Summand {
    pub fn scale(self) -> f64 {
        f64::from_bits(self.scale_bits)
    }

    pub fn with_sides(self, a: Matrix, b: Matrix) -> Self {
        Self { a, b, ..self }
    }
}

/// Two products that nothing reads but their sum.
pub(super) struct Sum<'g> {
    pub products: [Task<'g>; 2],
    task: Task<'g>,
    summand: Summand,
}

impl<'g> Sum<'g> {
    /// The sum that a `task` makes, if it makes one.
    pub fn of(task: Task<'g>) -> Option<Self> {
        let (orders, sign): (&[_], _) = match task.operation() {
            "add" => (&[[0, 1], [1, 0]], 1.0),
            "sub" => (&[[0, 1]], -1.0),
            _ => return None,
        };
        let inputs = task.inputs();
        orders.iter().find_map(|&[first, second]: &[usize; 2]| {
            let (first, (second, factor)) = (sole_writer(inputs[first])?, scaled(inputs[second])?);
            let products = [first, second];
            products.iter().all(|it| it.operation() == "matmul").then_some(())?;
            let (ours, theirs, scale) =
                (Product::of(first).ok()?, Product::of(second).ok()?, sign * factor);
            let (k, [a, b, _]) = (theirs.sizes[3], theirs.matrices);
            let is_alike = ours.sizes[..3] == theirs.sizes[..3]
                && ours.matrices.map(|it| it.dtype) == theirs.matrices.map(|it| it.dtype);
            let summand = Summand { k, a, b, scale_bits: scale.to_bits() };
            (is_alike && a.dtype.is_float() && (scale as f32).is_normal()).then_some(Self {
                products,
                task,
                summand,
            })
        })
    }

    /// Makes it of a `gate` of its products. The epilogue then gets the sum for the first, and zero for the second.
    pub fn merge(&self, mut gate: FusedMatch<'g>) -> Option<FusedMatch<'g>> {
        (gate.gemm.products, gate.gemm.summand) = (1, Some(self.summand));
        gate.operands.insert(2, self.products[1].inputs()[0]);
        gate.tasks.contains(&self.task).then_some(gate)
    }
}

impl FusedGemm {
    /// Its summand, as a product by itself.
    pub(crate) fn second_product(&self) -> Option<Self> {
        let Summand { k, a, b, .. } = self.summand?;
        Some(Self { k, a, b, summand: None, ..self.clone() })
    }
}

fn sole_writer<'g>(input: Value<'g>) -> Option<Task<'g>> {
    input.producer().filter(|result| result.sole_use().is_some()).map(Value::task)
}

/// The task behind an `input`, and the number that its result is multiplied by on the way.
fn scaled<'g>(input: Value<'g>) -> Option<(Task<'g>, f64)> {
    let task = sole_writer(input)?;
    match (task.operation(), &task.inputs()[..]) {
        ("mul", &[a, b]) => {
            let (tensor, number) =
                [(a, b), (b, a)].into_iter().find(|it| it.1.literal().is_some())?;
            Some((sole_writer(tensor)?, number.literal()?.to_f64()))
        }
        _ => Some((task, 1.0)),
    }
}
