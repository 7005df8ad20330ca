//! Closures from tensors to tensors.

use super::Tensor;
use crate::Graph;

impl Graph {
    /// Gives `body` back, having told Rust that its argument is a tensor of this graph. In a plain
    /// `|x: Tensor| …` it could be of any graph, so Rust would let it neither meet others nor be returned.
    ///
    /// ```
    /// # use kernweave::prelude::*;
    /// # let graph = Graph::new();
    /// let weights = graph.input("w", DType::F32, [8, 8]);
    /// let block = graph.layer(|x| x + x.matmul(weights).relu());
    /// graph.output("y", block(block(graph.input("x", DType::F32, [4, 8]))));
    /// # assert!(graph.mistake().is_none());
    /// ```
    pub fn layer<'g, R, F: Fn(Tensor<'g>) -> R>(&'g self, body: F) -> F {
        body
    }

    /// As [`layer`](Self::layer), for an array of tensors: `graph.layer_of(|[x, w]| x.matmul(w))`.
    pub fn layer_of<'g, const N: usize, R, F: Fn([Tensor<'g>; N]) -> R>(&'g self, body: F) -> F {
        body
    }
}
