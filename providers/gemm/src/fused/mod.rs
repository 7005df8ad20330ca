//! Matrix products with any epilogue, for providers that compile their kernels at run time.
//!
//! [`FusedMatch`] finds them in a graph. [`FusedGemm::epilogue_source`] writes the CUDA that takes a
//! warp's accumulators through the epilogue to memory, so a provider brings only the main loop.

mod chain;
mod free;
mod function;
mod gather;
mod growth;
mod indexed;
mod matcher;
mod part;
mod product;
mod prologue;
mod scales;
mod search;
mod spans;
mod sum;
mod views;

use chain::Link;
pub(crate) use free::Free;
pub(crate) use gather::Gather;
pub(crate) use indexed::Indexed;
use kernweave_provider::DType;
use kernweave_provider::matmul::Matrix;
pub use matcher::FusedMatch;
pub(crate) use product::Product;
pub(crate) use prologue::{Load, Prologue};
pub(crate) use scales::Scales;
use serde::{Deserialize, Serialize};
use sum::Summand;

use crate::epilogue::{Combine, EpilogueOperand};
pub use crate::epilogue::{
    ElementEpilogue, ElementOperand, LoadedEpilogue, MAX_OPERANDS_BYTES, WarpTile,
};
pub use crate::loader::Lines;

/// `a @ b` for each matrix of a batch, and the tasks that follow it element by element.
///
/// The operands of each sibling are `a`, then `b` for each product, then those of the epilogue.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FusedGemm {
    /// The number of matrices in `a`, and in `b`.
    pub batch: usize,
    /// The rows of `a`.
    pub m: usize,
    /// The columns of `b`.
    pub n: usize,
    /// The columns of `a` and the rows of `b`.
    pub k: usize,
    /// The left operand.
    pub a: Matrix,
    /// The right operand.
    pub b: Matrix,
    /// 2 where two right operands share the left one and meet in the epilogue, and otherwise 1.
    pub products: usize,
    /// The independent copies of all this, each with operands of its own.
    pub siblings: usize,
    /// The type that the epilogue takes the accumulators in: `f32` or `i32`. Only the JIT is offered `f64`.
    pub sum_type: DType,
    pub(crate) operands: Vec<EpilogueOperand>,
    /// Takes each product's accumulator, then the inputs, the outputs and the totals.
    pub(crate) function: String,
    /// Whether that calls a function for each view of the product.
    pub(crate) has_views: bool,
    /// This and the rest are for the JIT's own kernels. No other provider is offered them.
    pub(crate) prologues: [Prologue; 2],
    /// The two products take the columns of one right operand in turns, so many at a time.
    pub(crate) paired: Option<usize>,
    pub(crate) groups: Option<Groups>,
    pub(crate) spans: Spans,
    /// Its sides follow the others as operands.
    pub(crate) summand: Option<Summand>,
    /// So do their weights. `n` and the epilogue are then those of the chain's last product.
    pub(crate) links: Vec<Link>,
    pub(crate) free: Free,
}

/// The reductions that an epilogue goes on after. `function` takes each one's result as its last inputs, and
/// gives what each combines as its last outputs.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Spans {
    /// Those that make one result.
    pub columns: usize,
    pub combines: Vec<Combine>,
}

impl Spans {
    /// Whether a warp that holds so many `columns` of the product's `all` holds whole spans. Only
    /// a span that is a whole row may leave some of those over.
    pub fn fit_in(&self, columns: usize, all: usize) -> bool {
        self.combines.is_empty()
            || if self.columns == all {
                all <= columns
            } else {
                columns.is_multiple_of(self.columns)
            }
    }
}

/// The sizes of a grouped product. They follow the sides as an operand.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Groups {
    pub count: usize,
    pub dtype: DType,
    pub stride: usize,
}

impl FusedGemm {
    /// The number of operands that each sibling has.
    pub fn operands_each(&self) -> usize {
        self.side_operands() + self.operands.len()
    }

    /// Those that come before the epilogue's.
    pub(crate) fn side_operands(&self) -> usize {
        let sides = self.sides().map(|side| side.sources() * side.prologue().operands());
        sides[0]
            + sides[1]
            + self.links.len()
            + 2 * usize::from(self.summand.is_some())
            + usize::from(self.groups.is_some())
    }
}
