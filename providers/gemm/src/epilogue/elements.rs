//! An epilogue for a kernel that takes its accumulators through it one at a time.

use kernweave_provider::DType;

use super::{EpilogueOperand, Role};
use crate::axes::Coefficient;
use crate::fused::FusedGemm;
use crate::in_cuda;

/// The element-wise tasks after a product.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ElementEpilogue<'a> {
    /// The [device function](kernweave_provider::GraphView::device_function) `epilogue`. It takes
    /// each product's accumulator, and then an element of each operand.
    pub function: &'a str,
    /// The inputs, and then the outputs.
    pub operands: Vec<ElementOperand>,
}

/// What an [`ElementEpilogue`] reads or writes.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ElementOperand {
    /// The type that the function has its elements in.
    pub dtype: DType,
    /// Whether it is an output.
    pub written: bool,
    /// An expression for an element's offset from the first, in the `u32`s `row` and `column`. Rows
    /// are numbered through the whole batch. It needs a `long` of 64 bits.
    pub offset: String,
}

impl FusedGemm {
    /// The epilogue, unless it has a reduction or reads the product through a view.
    pub fn element_epilogue(&self) -> Option<ElementEpilogue<'_>> {
        let spell = |coefficient| match coefficient {
            Coefficient::Divisor(value) => format!("{value}u"),
            Coefficient::Stride(value) => format!("{value}ul"),
        };
        let describe = |operand: &EpilogueOperand| {
            let EpilogueOperand { role, dtype, rows, columns, .. } = operand;
            (!self.has_views && !matches!(role, Role::Total(..))).then(|| ElementOperand {
                dtype: in_cuda(*dtype),
                written: *role == Role::Output,
                offset: format!(
                    "{} + {}",
                    rows.offset("row", spell),
                    columns.offset("column", spell)
                ),
            })
        };
        let operands = self.operands.iter().map(describe).collect::<Option<_>>()?;
        Some(ElementEpilogue { function: &self.function, operands })
    }
}
