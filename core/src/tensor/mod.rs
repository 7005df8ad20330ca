//! The handles that a user builds a graph with.

mod attention;
mod axes;
mod collective;
mod fourier;
mod grouped;
mod images;
mod indexing;
mod layer;
mod linalg;
mod math;
mod quantize;
mod rearrange;
mod reductions;
mod sparse;
mod views;
mod windows;

use std::fmt;

pub use attention::Attention;
pub use axes::{Axes, Axis, NewShape};
pub use images::{Conv, Interpolation};
use kernweave_provider::{Attributes, DType, Error, ErrorKind, Number, Result};
pub use linalg::Triangle;
pub use quantize::Quantization;
pub use rearrange::Padding;
pub use sparse::SparseTensor;
pub use windows::{Conv2d, Pool2d};

use crate::Graph;
use crate::graph::{Argument, Draft, View};
use crate::ops::typing;

/// A strided view of an input, a buffer or a temporary of a [`Graph`].
///
/// A tensor names memory, not a value: a task sees what the tasks before it have left there.
///
/// ```
/// # use kernweave::prelude::*;
/// # let device = Device::best()?;
/// let graph = Graph::new();
/// let x = graph.full(DType::I32, [2, 3], 0);
/// let last_column = x.index(1, 2);
/// x.slice(0, 1..).assign(7);
/// graph.output("y", last_column + 1);
///
/// let mut plan = device.compile(&graph)?;
/// plan.run()?;
/// assert_eq!(plan.read::<i32>("y")?, [1, 8]);
/// # kernweave::Result::<()>::Ok(())
/// ```
#[derive(Clone, Copy)]
#[must_use = "an operation gives a new tensor, and leaves its operands as they are"]
pub struct Tensor<'g> {
    graph: &'g Graph,
    handle: usize,
}

/// A tensor or a literal. Anything that takes one also takes a Rust number.
#[derive(Clone, Copy, Debug)]
pub struct Operand<'g>(Source<'g>);

#[derive(Clone, Copy, Debug)]
enum Source<'g> {
    Tensor(Tensor<'g>),
    Literal(Number),
}

impl<'g> From<Tensor<'g>> for Operand<'g> {
    fn from(tensor: Tensor<'g>) -> Self {
        Self(Source::Tensor(tensor))
    }
}

impl<T: Into<Number>> From<T> for Operand<'_> {
    fn from(number: T) -> Self {
        Self(Source::Literal(number.into()))
    }
}

impl<'g> Operand<'g> {
    pub(crate) fn tensor(&self) -> Option<Tensor<'g>> {
        match self.0 {
            Source::Tensor(tensor) => Some(tensor),
            Source::Literal(_) => None,
        }
    }

    pub(crate) fn resolve(&self, graph: &Graph, draft: &Draft) -> Result<Argument> {
        match self.0 {
            Source::Literal(number) => Ok(Argument::Literal(number)),
            Source::Tensor(tensor) if std::ptr::eq(tensor.graph, graph) => {
                draft.handle(tensor.handle)
            }
            Source::Tensor(_) => Err(Error::new(ErrorKind::Access, "a tensor is of another graph")
                .with_help("pass data between graphs in a buffer")),
        }
    }
}

impl<'g> Tensor<'g> {
    pub(crate) fn new(graph: &'g Graph, handle: usize) -> Self {
        Self { graph, handle }
    }

    pub(crate) fn handle(self) -> usize {
        self.handle
    }

    /// The graph that this is part of.
    pub fn graph(self) -> &'g Graph {
        self.graph
    }

    /// The element type.
    pub fn dtype(self) -> DType {
        self.inspect(|view| view.dtype).unwrap_or(DType::F32)
    }

    /// The size of each axis.
    pub fn shape(self) -> Vec<usize> {
        self.inspect(|view| view.layout.shape().to_vec()).unwrap_or_default()
    }

    /// The number of elements.
    pub fn len(self) -> usize {
        self.inspect(|view| view.layout.len()).unwrap_or(1)
    }

    /// Whether there are no elements.
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Writes `source`, broadcast to this shape, in place. All of the source is read first, so the
    /// two may overlap.
    #[track_caller]
    pub fn assign(self, source: impl Into<Operand<'g>>) {
        let source = source.into();
        self.graph.record("assign", |draft| {
            let target = self.view(draft)?;
            draft.assign(&target, source.resolve(self.graph, draft)?)
        });
    }

    /// Pins the task that computed this tensor: `provider` runs it, or compiling fails with its
    /// reason.
    #[track_caller]
    pub fn pin_provider(self, provider: &str) -> Self {
        self.graph.record("pin_provider", |draft| {
            let view = self.view(draft)?;
            draft.pin(&view, provider)
        });
        self
    }

    /// The matrix product, with NumPy's rules for vectors and batches. Floats narrower than `f32`
    /// are summed in `f32`, and 8-bit floats also give `f32`.
    ///
    /// ```
    /// # use kernweave::prelude::*;
    /// # let graph = Graph::new();
    /// let x = graph.input("x", DType::BF16, [4, 128, 64]);
    /// let weights = graph.input("w", DType::BF16, [256, 64]);
    /// assert_eq!(x.matmul(weights.t()).shape(), [4, 128, 256]);
    /// # assert!(graph.mistake().is_none());
    /// ```
    #[track_caller]
    pub fn matmul(self, other: Self) -> Self {
        self.apply("matmul", &[other.into()], Attributes::new())
    }

    /// As [`matmul`](Self::matmul), with the sums rounded straight to the type `to`.
    #[track_caller]
    pub fn matmul_to(self, other: Self, to: DType) -> Self {
        self.apply("matmul", &[other.into()], Attributes::new().with("to", to))
    }

    /// The sums of products that an `equation` such as `"ij,jk->ik"` describes, by NumPy's rules. This is
    /// the first operand. They are multiplied in the order that takes the least work.
    #[track_caller]
    pub fn einsum(self, others: &[Self], equation: &str) -> Self {
        let others = Vec::from_iter(others.iter().copied().map(Operand::from));
        self.apply("einsum", &others, Attributes::new().with("equation", equation))
    }

    /// Converts as Rust's `as` does. It always rounds, also inside a fused kernel.
    #[track_caller]
    pub fn cast(self, to: DType) -> Self {
        self.apply("cast", &[], Attributes::new().with("to", to))
    }

    /// The bits of each element, read as an integer or a float of the same width.
    ///
    /// ```
    /// # use kernweave::prelude::*;
    /// # let device = Device::best()?;
    /// let graph = Graph::new();
    /// let exponents = graph.arange(3).cast(DType::I32);
    /// graph.output("y", ((exponents + 127) << 23).bitcast(DType::F32));
    ///
    /// let mut plan = device.compile(&graph)?;
    /// plan.run()?;
    /// assert_eq!(plan.read::<f32>("y")?, [1.0, 2.0, 4.0]);
    /// # kernweave::Result::<()>::Ok(())
    /// ```
    #[track_caller]
    pub fn bitcast(self, to: DType) -> Self {
        self.apply("bitcast", &[], Attributes::new().with("to", to))
    }

    /// Calls a standard operation that has one result, with this as its first operand.
    #[track_caller]
    fn apply(self, name: &str, others: &[Operand<'g>], attributes: Attributes) -> Self {
        self.graph.call(name, &[&[self.into()], others].concat(), attributes)[0]
    }

    fn view(self, draft: &mut Draft) -> Result<View> {
        draft.materialize(draft.handle(self.handle)?)
    }

    /// `None` for the stand-in that follows a mistake.
    fn inspect<T>(self, read: impl FnOnce(&View) -> T) -> Option<T> {
        self.graph.draft().handles[self.handle].view().map(read)
    }
}

impl fmt::Debug for Tensor<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&typing::describe(&self.graph.draft().handles[self.handle]))
    }
}
