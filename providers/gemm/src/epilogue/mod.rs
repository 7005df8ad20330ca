//! Takes accumulators through the tasks that follow a product, and to memory.

mod elements;
mod loaded;
mod source;
mod staging;
mod top_k;

pub use elements::{ElementEpilogue, ElementOperand};
use kernweave_provider::{DType, Value};
pub use loaded::LoadedEpilogue;
use serde::{Deserialize, Serialize};
pub use source::WarpTile;
pub(crate) use staging::STEP;
pub(crate) use top_k::TopK;

use crate::WIDEST_ACCESS;
use crate::axes::Axes;
use crate::fused::Indexed;

/// The most operands that an epilogue has.
pub(crate) const MAX_EPILOGUE_OPERANDS: usize = 23;

/// The greatest size of an epilogue's `Operands`. Their alignment is 64 at most.
pub const MAX_OPERANDS_BYTES: usize = (MAX_EPILOGUE_OPERANDS + 1) * 8 + staging::MAX_MAPS * 128;

/// What an epilogue reads or writes.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct EpilogueOperand {
    pub role: Role,
    pub dtype: DType,
    /// With those of the whole batch.
    pub rows: Axes,
    pub columns: Axes,
    /// The product's column at which its own start.
    pub first: usize,
    /// The elements to add to its pointer.
    pub offset: usize,
    pub alignment: usize,
    /// For the target of a `put`: the axis along which the next operand places each row.
    pub indexed: Option<Indexed>,
}

impl EpilogueOperand {
    /// A `value` whose columns start at the product's `first`.
    pub fn new(value: Value<'_>, role: Role, [rows, columns]: [Axes; 2], first: usize) -> Self {
        let (dtype, alignment) = (value.dtype(), value.alignment().min(WIDEST_ACCESS));
        Self { role, dtype, rows, columns, first, offset: 0, alignment, indexed: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Role {
    Input,
    /// Of the tasks after this product of a chain.
    LinkInput(usize),
    Output,
    /// Where the rows of the output before it go.
    Positions,
    /// What such an output held before. No kernel reads it, but the other rows must stay.
    Kept,
    Total(Combine, Over),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Combine {
    Sum,
    Mean,
    Max,
    Min,
    Argmax,
    /// The sum of `exp(x - max(x))`.
    ExpSum,
    /// The maximum in the `ExpSum` that is the operand before it.
    ExpMax,
    /// So many of the greatest.
    TopK(usize),
    /// The positions of the `TopK` that is the operand before it.
    Positions,
}

/// The elements that make one result of a reduction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Over {
    Everything,
    EachRow,
    EachColumn,
}
