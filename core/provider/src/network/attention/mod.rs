//! Scaled dot-product attention.

mod expression;
mod matcher;
mod score;
mod written;

pub use matcher::AttentionMatch;
pub use score::{ScoreFunction, ScoreInput};
use serde::{Deserialize, Serialize};

use super::Strided;
use crate::{DType, Task, Value};

/// An `attention` task: `softmax(scale · query @ keyᵀ + mask) @ value`. A query that sees no key
/// gives zeros.
///
/// Its operands are the fields that are present, in order. Tensors are indexed by batch row, head,
/// position and width. Each head of the keys serves as many neighbouring heads of the queries.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Attention {
    /// The queries.
    pub query: Strided,
    /// The keys, of the queries' type and width.
    pub key: Strided,
    /// The values, of the queries' type.
    pub value: Strided,
    /// Broadcast to batch row, head, query and key. It has the queries' type and is added, or it is
    /// `bool` and is true where a key is seen.
    pub mask: Option<Strided>,
    /// The position of the first query among the keys. Only causal attention has one.
    pub query_start: Option<PerBatch>,
    /// How many keys there are, to be clamped to those of `key`. Later ones may hold NaN.
    pub key_len: Option<PerBatch>,
    /// The result. It has no gaps, and may have its heads inside its positions.
    pub output: Strided,
    /// Whether query `i` sees only the keys up to and including `query_start + i`.
    pub causal: bool,
    scale_bits: u64,
}

/// One integer in device memory for each batch row. It may have any value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PerBatch {
    /// Any integer type.
    pub dtype: DType,
    /// The elements from one row's to the next. It is 0 where all rows share one.
    pub stride: usize,
}

impl Attention {
    /// The problem of `task`, if it is attention.
    pub fn of(task: Task<'_>) -> Option<Self> {
        let mut inputs = (task.operation() == "attention").then(|| task.inputs())?.into_iter();
        let attributes = task.attributes();
        let [query, key, value] = [(); 3].map(|()| inputs.next().and_then(Strided::of));
        let mut optional = |name| attributes.flag(name).ok()?.then(|| inputs.next())?;
        let per_batch = |value: Value<'_>| PerBatch {
            dtype: value.dtype(),
            stride: value.layout().strides()[0],
        };
        Some(Self {
            query: query?,
            key: key?,
            value: value?,
            mask: optional("mask").and_then(Strided::of),
            query_start: optional("query_start").map(per_batch),
            key_len: optional("key_len").map(per_batch),
            output: Strided::of(task.results()[0])?,
            causal: attributes.flag("causal").ok()?,
            scale_bits: attributes.float("scale").ok()?.to_bits(),
        })
    }

    /// The factor of the scores. It is finite.
    pub fn scale(&self) -> f64 {
        f64::from_bits(self.scale_bits)
    }
}
