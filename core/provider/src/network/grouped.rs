//! A product whose rows fall into groups, each with a right side of its own.

use serde::{Deserialize, Serialize};

use crate::Task;

/// A `grouped_matmul`. The operands are the left side of `[m, k]`, the right sides of `[groups, k, n]`,
/// each group's number of rows in any integer type, and the result of `[m, n]`.
///
/// The groups follow one another from the first row, and rows after the last give zeros. A negative
/// size, or more rows than `m`, must fail the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct GroupedProduct {
    /// The number of right sides.
    pub groups: usize,
    /// The rows of the left side and of the result.
    pub m: usize,
    /// The columns of a right side and of the result.
    pub n: usize,
    /// The columns of the left side and the rows of a right side.
    pub k: usize,
}

impl GroupedProduct {
    #[doc(hidden)]
    pub const WRONG_SIZES: &str =
        "a group's size is negative, or the groups have more rows than there are";

    /// The problem of `task`, if it is a grouped product.
    pub fn of(task: Task<'_>) -> Option<Self> {
        let inputs = (task.operation() == "grouped_matmul").then(|| task.inputs())?;
        let [groups, k, n] = inputs[1].layout().shape().try_into().ok()?;
        Some(Self { groups, m: inputs[0].layout().shape()[0], n, k })
    }
}
