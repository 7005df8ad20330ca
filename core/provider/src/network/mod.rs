//! Matches the layers of neural networks: convolution, pooling, attention and grouped products.
//!
//! Each `of` reads one task as a problem that can be a candidate's configuration. The operands of
//! every problem are its task's inputs, in order, and then its result. None is empty.

mod attention;
mod grouped;
mod windows;

pub use attention::{Attention, AttentionMatch, PerBatch, ScoreFunction, ScoreInput};
pub use grouped::GroupedProduct;
use serde::{Deserialize, Serialize};
pub use windows::{Convolution, Pooling, PoolingKind, Window};

use crate::{DType, Layout, Offer, Task, Value};

/// No access is wider, so more alignment than this would tell problems apart for nothing.
const MAX_ALIGNMENT: usize = 16;

/// An offer for one layer, with the operands that its problem lists. It has no candidate.
pub fn offer(task: Task<'_>) -> Offer {
    Offer::new([task]).operands(task.inputs()).operands(task.results())
}

/// An operand with four axes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Strided {
    /// The element type.
    pub dtype: DType,
    /// The size of each axis.
    pub shape: [usize; 4],
    /// The step along each axis, in elements. That of an axis with one element means nothing.
    pub strides: [usize; 4],
    /// The power of two, up to 16 bytes, that the first element's address is a multiple of.
    pub alignment: usize,
}

impl Strided {
    fn of(value: Value<'_>) -> Option<Self> {
        Self::laid_out(value, value.layout())
    }

    fn laid_out(value: Value<'_>, layout: &Layout) -> Option<Self> {
        Some(Self {
            dtype: value.dtype(),
            shape: layout.shape().try_into().ok()?,
            strides: layout.strides().try_into().ok()?,
            alignment: value.alignment().min(MAX_ALIGNMENT),
        })
    }
}
