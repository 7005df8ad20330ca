//! The index space that the tasks of one kernel share.

use kernweave_core::graph::{Task, View};
use kernweave_core::ops::{Positional, Primitive};
use kernweave_core::provider::Layout;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Frame<'g> {
    /// Elements in row-major order, whatever each task's shape.
    Flat,
    /// The shape of the result of a product, a layer, a scan or a sort.
    Product(&'g [usize]),
    /// The shape of a transform's result.
    Transform(&'g [usize]),
    /// The shape of a reduction's input, and that of its result, where reduced axes have size one.
    Rows { shape: &'g [usize], kept: &'g [usize] },
    /// The shape of a sparse product's result. The reductions that fuse with it take all of that.
    Sparse(&'g [usize]),
    /// The task is a kernel of its own.
    Alone,
}

impl<'g> Frame<'g> {
    pub fn of(task: &'g Task) -> Self {
        let result = || task.results[0].layout.shape();
        match (task.operation.primitive(), task.reads().next()) {
            (Some(Primitive::Map(_) | Primitive::Positional(_)), _) => Self::Flat,
            (
                Some(
                    Primitive::Matmul | Primitive::Layer | Primitive::Scan(_) | Primitive::Order(_),
                ),
                _,
            ) => Self::Product(result()),
            (Some(Primitive::Fourier(_)), _) => Self::Transform(result()),
            (Some(Primitive::Sparse), _) => Self::Sparse(result()),
            (Some(Primitive::Reduce(_)), Some(input)) => {
                Self::Rows { shape: input.layout.shape(), kept: result() }
            }
            _ => Self::Alone,
        }
    }

    /// Its shape, and that of its reductions' results.
    pub fn shapes(self) -> [Option<&'g [usize]>; 2] {
        match self {
            Self::Flat | Self::Alone => [None, None],
            Self::Product(shape) | Self::Transform(shape) => [Some(shape), None],
            Self::Rows { shape, kept } => [Some(shape), Some(kept)],
            Self::Sparse(shape) => [Some(shape), Some(&[1, 1])],
        }
    }

    /// An element-wise task's `layout` in this frame, if strides can express it. Beside a reduction,
    /// one with an element for each row is repeated along the row.
    pub fn place(self, layout: &Layout) -> Option<Layout> {
        let [Some(shape), kept] = self.shapes() else { return Some(layout.merged()) };
        layout.reshaped(shape).or_else(|| layout.reshaped(kept?)?.broadcast(shape))
    }
}

pub(crate) fn positional(task: &Task) -> Option<Positional> {
    match task.operation.primitive() {
        Some(Primitive::Positional(kind)) => Some(kind),
        _ => None,
    }
}

/// Whether only the thread that has an element of the frame reads that element of this `input`.
pub(crate) fn reads_element_wise(task: &Task, input: usize) -> bool {
    match task.operation.primitive() {
        Some(Primitive::Map(_) | Primitive::Reduce(_)) => true,
        _ => positional(task) == Some(Positional::Put) && input == PUT_VALUES,
    }
}

/// The inputs of `take` and `put`.
pub(crate) const TABLE: usize = 0;
pub(crate) const POSITIONS: usize = 1;
pub(crate) const PUT_VALUES: usize = 2;

/// The view with an element for each time that a task is evaluated.
pub(crate) fn domain(task: &Task) -> &View {
    let positions = task.reads().nth(POSITIONS);
    positions.filter(|_| positional(task) == Some(Positional::Put)).unwrap_or(&task.results[0])
}
