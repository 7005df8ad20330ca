//! Matrices with their leading axes as one, and the cores that take them.

use kernweave_provider::linalg::{DenseProblem, Routine};
use kernweave_provider::{Attributes, DType, Error, ErrorKind, Result};

use crate::Tensor;
use crate::ops::operands::{primitive, view, wrong_type};
use crate::ops::{Body, Definition};

/// The leading axes of an operand.
pub(super) struct Batch(pub Vec<usize>);

impl Batch {
    /// Those of `a`, and `a` with three axes.
    pub fn of(a: Tensor<'_>) -> Result<(Self, Tensor<'_>)> {
        let whole = view(a)?;
        if !matches!(whole.dtype.real(), DType::F32 | DType::F64) {
            return Err(wrong_type("f32, f64, c32 and c64", whole.dtype));
        }
        let [leading @ .., _, _] = whole.layout.shape() else {
            return Err(Error::new(ErrorKind::Shape, format!("{a:?} is no matrix"))
                .with_help("`reshape` it to two axes or more"));
        };
        let batch = Self(leading.to_vec());
        let matrices = batch.folded(a);
        Ok((batch, matrices))
    }

    pub fn of_square(a: Tensor<'_>) -> Result<(Self, Tensor<'_>)> {
        let (batch, matrices) = Self::of(a)?;
        match sizes(matrices)? {
            [_, rows, columns] if rows == columns => Ok((batch, matrices)),
            _ => Err(Error::new(ErrorKind::Shape, format!("{a:?} is not square"))
                .with_help("`lstsq`, `lu`, `qr` and `svd` take any matrix")),
        }
    }

    pub fn len(&self) -> usize {
        self.0.iter().copied().fold(1, usize::saturating_mul)
    }

    /// `x`, whose leading axes broadcast to these, with three axes.
    pub fn folded<'g>(&self, x: Tensor<'g>) -> Tensor<'g> {
        let shape = x.shape();
        let matrix = &shape[shape.len().saturating_sub(2)..];
        x.broadcast([&self.0, matrix].concat()).reshape([&[self.len()], matrix].concat())
    }

    /// The `results` with these axes in the place of their first.
    pub fn unfolded<'g>(&self, results: &[Tensor<'g>]) -> Result<Vec<Tensor<'g>>> {
        let unfold = |&x| Ok(Tensor::reshape(x, [&self.0, &view(x)?.layout.shape()[1..]].concat()));
        results.iter().map(unfold).collect()
    }
}

/// The batch, the rows and the columns.
pub(super) fn sizes(matrices: Tensor<'_>) -> Result<[usize; 3]> {
    Ok(view(matrices)?.layout.shape().try_into().expect("the batch is one axis"))
}

/// Adds the task of a `routine`. Its matrices are given and returned with their rows first.
pub(super) fn run<'g, const N: usize>(
    routine: Routine,
    inputs: &[Tensor<'g>],
) -> Result<[Tensor<'g>; N]> {
    let last = inputs[inputs.len() - 1];
    let (graph, problem) = (last.graph(), DenseProblem::new(routine, last.dtype(), sizes(last)?));
    let results = if last.is_empty() {
        problem.results().iter().map(|it| graph.full(it.dtype(), it.shape(), 0)).collect()
    } else {
        let by_columns = |x: &Tensor<'g>| Ok(if is_dense(x.t())? { x.t() } else { x.t().copy() });
        let inputs: Vec<_> = inputs.iter().map(by_columns).collect::<Result<_>>()?;
        let (name, attributes): (_, Attributes) = routine.operation();
        let body = Body::Linalg { is_small: problem.is_small() };
        primitive(
            Definition::new(name, inputs.len(), body),
            attributes,
            &inputs,
            problem.results(),
        )?
    };
    let by_rows = |x: Tensor<'g>| if x.shape().len() == 3 { x.t() } else { x };
    Ok(std::array::from_fn(|nth| by_rows(results[nth])))
}

/// Libraries also need their operands aligned as an allocation is.
pub(super) fn is_dense(x: Tensor<'_>) -> Result<bool> {
    view(x).map(|it| it.layout.is_dense() && it.alignment() >= 16)
}
