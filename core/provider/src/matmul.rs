//! Matches matrix products, and the epilogues that BLAS-like libraries have built in.

use serde::{Deserialize, Serialize};

use crate::fusion::{Fusion, Role};
use crate::{DType, Layout, Offer, Task, Value};

/// The operations that [`Gemm`] has room for.
const MENU: &[&str] = &["copy", "cast", "mul", "add", "relu", "gelu_tanh"];

/// One operand of a [`Gemm`]: where the matrices of a batch lie. Strides count elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Matrix {
    /// The element type.
    pub dtype: DType,
    /// The step from one matrix of the batch to the next.
    pub batch_stride: usize,
    /// The step from one row to the next.
    pub row_stride: usize,
    /// The step from one column to the next.
    pub column_stride: usize,
    /// The power of two, in bytes, that the first element's address is a multiple of.
    pub alignment: usize,
}

impl Matrix {
    /// Matrices with these `strides`: of the batch, the rows and the columns.
    pub fn new(dtype: DType, strides: [usize; 3], alignment: usize) -> Self {
        let [batch_stride, row_stride, column_stride] = strides;
        Self { dtype, batch_stride, row_stride, column_stride, alignment }
    }

    /// `value` as `[batch, rows, columns]`, if strides can express that.
    fn of(value: Value<'_>, shape: [usize; 3]) -> Option<Self> {
        let strides = value.layout().reshaped(&shape)?.strides().try_into().ok()?;
        Some(Self::new(value.dtype(), strides, value.alignment()))
    }

    /// The same memory with rows and columns exchanged.
    pub fn transposed(self) -> Self {
        Self { row_stride: self.column_stride, column_stride: self.row_stride, ..self }
    }
}

/// The function that ends a [`Gemm`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Activation {
    /// `relu`.
    Relu,
    /// `gelu_tanh`.
    GeluTanh,
}

/// `output = activation(alpha · scales · a @ b + beta · residual + bias)` for each matrix of a batch,
/// rounded once to the output's type.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Gemm {
    /// The number of products.
    pub batch: usize,
    /// The rows of `a` and of the output.
    pub m: usize,
    /// The columns of `b` and of the output.
    pub n: usize,
    /// The columns of `a` and the rows of `b`.
    pub k: usize,
    /// The left side: operand 0.
    pub a: Matrix,
    /// The right side: operand 1. It has the left side's type, unless both are 8-bit floats.
    pub b: Matrix,
    /// The result: operand 2.
    pub output: Matrix,
    /// The factor of the product. It is finite and not zero.
    pub alpha: f64,
    /// A matrix to add: operand 3. It may be the output itself.
    pub residual: Option<Matrix>,
    /// The factor of the residual. It is finite and not zero.
    pub beta: f64,
    /// One row to add to every row: the operand after those above.
    pub bias: Option<Matrix>,
    /// Up to two more factors of the product, each one `f32` in device memory: the last operands.
    /// Only a product of 8-bit floats has any.
    pub scales: Vec<Matrix>,
    /// The function applied last.
    pub activation: Option<Activation>,
}

impl Gemm {
    /// Whether this is the product alone.
    pub fn is_bare(&self) -> bool {
        self.alpha == 1.0
            && self.scales.is_empty()
            && self.residual.is_none()
            && self.bias.is_none()
            && self.activation.is_none()
    }
}

/// A `matmul` task and some of the tasks after it, which together are one [`Gemm`].
#[derive(Clone)]
pub struct GemmMatch<'g> {
    gemm: Gemm,
    tasks: Vec<Task<'g>>,
    sides: [Value<'g>; 2],
    output: Value<'g>,
    residual: Option<Value<'g>>,
    bias: Option<Value<'g>>,
    scales: Vec<Value<'g>>,
    /// A cast has rounded the output, so no more arithmetic may join.
    rounded: bool,
}

impl<'g> GemmMatch<'g> {
    /// Matches the bare product, then each longer epilogue that follows it. Fails with the reason
    /// if `task` is no batch of products with one stride for each operand.
    pub fn all(task: Task<'g>) -> Result<Vec<Self>, String> {
        let (bare, chain) = (Self::bare(task)?, Fusion::chain(task, MENU));
        let mut stores = chain.tasks_in(Role::Store);
        Ok(std::iter::successors(Some(bare), |so_far| so_far.extended(stores.next()?, &chain))
            .collect())
    }

    /// What to compute.
    pub fn gemm(&self) -> &Gemm {
        &self.gemm
    }

    /// An offer for the matched tasks with the operands that [`Gemm`] lists. It has no candidate.
    pub fn offer(&self) -> Offer {
        let offer = Offer::new(self.tasks.iter().copied())
            .operands(self.sides)
            .operands([Some(self.output), self.residual, self.bias].into_iter().flatten())
            .operands(self.scales.iter().copied());
        self.residual.into_iter().fold(offer, Offer::in_place)
    }

    /// The first of [`all`](Self::all).
    #[doc(hidden)]
    pub fn bare(task: Task<'g>) -> Result<Self, String> {
        let (inputs, results) = (task.inputs(), task.results());
        let ("matmul", &[a, b], &[output]) = (task.operation(), &inputs[..], &results[..]) else {
            return Err(format!("{} is no matrix product", task.operation()));
        };
        let ([.., m, k], [.., n]) = (a.layout().shape(), b.layout().shape()) else {
            return Err("the operands are not matrices".to_owned());
        };
        let (m, n, k) = (*m, *n, *k);
        let batch = output.layout().len() / (m * n);
        let describe = |batch, m, b| {
            Some(Gemm {
                batch,
                m,
                n,
                k,
                a: Matrix::of(a, [batch, m, k])?,
                b,
                output: Matrix::of(output, [batch, m, n])?,
                alpha: 1.0,
                residual: None,
                beta: 1.0,
                bias: None,
                scales: Vec::new(),
                activation: None,
            })
        };
        let gemm = Matrix::of(b, [batch, k, n]).and_then(|b| {
            // Against one shared right side, a batch is a single taller product.
            let folded = if b.batch_stride == 0 { describe(1, batch * m, b) } else { None };
            folded.or_else(|| describe(batch, m, b))
        });
        let gemm = gemm.ok_or("the batch axes do not share one stride; `copy()` the side that was permuted or broadcast")?;
        Ok(Self {
            gemm,
            tasks: vec![task],
            sides: [a, b],
            output,
            residual: None,
            bias: None,
            scales: Vec::new(),
            rounded: false,
        })
    }

    /// This match and the next `task` of its `chain`, if that is still a [`Gemm`].
    fn extended(&self, task: Task<'g>, chain: &Fusion<'g>) -> Option<Self> {
        let (used, output) = (self.output.sole_use()?, task.results()[0]);
        let other = task.inputs().into_iter().find(|input| input.index() != used.index());

        let mut next = self.clone();
        next.tasks.push(task);
        next.output = output;
        next.gemm.output = self.like_output(output)?;
        let keeps_type = output.dtype() == used.dtype();
        let linear = keeps_type && self.gemm.activation.is_none();
        let narrows = used.dtype().computed_in() == DType::F32
            && matches!(output.dtype(), DType::F16 | DType::BF16);
        match task.operation() {
            "copy" if keeps_type => {}
            _ if self.rounded => return None,
            "cast" if output.dtype() == used.dtype().computed_in() => {}
            "cast" if narrows => next.rounded = true,
            "mul" if linear && self.residual.is_none() && self.bias.is_none() => {
                next.multiply(other?)?
            }
            "add" if linear => next.add(other?, chain)?,
            "relu" if linear => next.gemm.activation = Some(Activation::Relu),
            "gelu_tanh" if linear => next.gemm.activation = Some(Activation::GeluTanh),
            _ => return None,
        }
        Some(next)
    }

    fn multiply(&mut self, by: Value<'g>) -> Option<()> {
        if let Some(literal) = by.literal() {
            self.gemm.alpha = factor(self.gemm.alpha * factor(literal.to_f64())?)?;
            return Some(());
        }
        let is_scale = by.dtype() == DType::F32 && by.layout().span().len() == 1;
        let takes_scales = matches!(self.gemm.a.dtype, DType::F8E4M3 | DType::F8E5M2);
        if !is_scale || !takes_scales || self.scales.len() == 2 {
            return None;
        }
        self.gemm.scales.push(self.like_output(by)?);
        self.scales.push(by);
        Some(())
    }

    fn add(&mut self, addend: Value<'g>, chain: &Fusion<'g>) -> Option<()> {
        if addend.literal().is_some() || addend.dtype() != self.output.dtype() {
            return None;
        }
        let Gemm { batch, m, n, .. } = self.gemm;
        let row = Layout::from_axes([(batch * m, 0), (n, 1)], addend.layout().offset());
        if self.bias.is_none() && addend.layout().same_order(&row) {
            self.gemm.bias = Some(self.like_output(addend)?);
            self.bias = Some(addend);
            return Some(());
        }
        if self.residual.is_some() || addend.layout().repeats() {
            return None;
        }
        let mut residual = addend;
        if let Some((task, unscaled, beta)) = scaled(addend).filter(|_| chain.computes(addend)) {
            self.tasks.push(task);
            (residual, self.gemm.beta) = (unscaled, beta);
        }
        self.gemm.residual = Some(self.like_output(residual)?);
        self.residual = Some(residual);
        Some(())
    }

    fn like_output(&self, value: Value<'g>) -> Option<Matrix> {
        Matrix::of(value, [self.gemm.batch, self.gemm.m, self.gemm.n])
    }
}

/// BLAS skips an operand whose factor is zero, which would lose its NaNs.
fn factor(value: f64) -> Option<f64> {
    (value as f32).is_normal().then_some(value)
}

/// The task, tensor and factor behind `value`, if it is a literal multiple.
fn scaled(value: Value<'_>) -> Option<(Task<'_>, Value<'_>, f64)> {
    let task = value.producer()?.task();
    let ("mul", &[left, right]) = (task.operation(), &task.inputs()[..]) else { return None };
    let (tensor, literal) = if left.literal().is_some() { (right, left) } else { (left, right) };
    let usable = tensor.literal().is_none() && tensor.dtype() == value.dtype();
    usable.then_some((task, tensor, factor(literal.literal()?.to_f64())?))
}
