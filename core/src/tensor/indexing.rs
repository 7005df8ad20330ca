//! Operations that join, pick, order and draw elements.

use std::ops::Range;

use kernweave_provider::{Attributes, DType};

use super::axes::{Axis, on_axis};
use super::views::{list, signed};
use super::{Operand, Tensor};
use crate::Graph;

impl<'g> Tensor<'g> {
    /// This tensor and then `others`, joined along `axis`.
    #[track_caller]
    pub fn concat(self, others: &[Self], axis: impl Axis) -> Self {
        let others: Vec<_> = others.iter().copied().map(Operand::from).collect();
        self.apply("concat", &others, on_axis(axis))
    }

    /// The elements at `indices` along `axis`, which the axes of `indices` replace. A negative index
    /// counts from the end, and one out of range fails the run.
    ///
    /// ```
    /// # use kernweave::prelude::*;
    /// # let graph = Graph::new();
    /// let embeddings = graph.input("table", DType::F32, [30_000, 384]);
    /// let tokens = graph.input("tokens", DType::I32, [2, 16]);
    /// assert_eq!(embeddings.gather(tokens, 0).shape(), [2, 16, 384]);
    /// # assert!(graph.mistake().is_none());
    /// ```
    #[track_caller]
    pub fn gather(self, indices: Self, axis: impl Axis) -> Self {
        self.apply("gather", &[indices.into()], on_axis(axis))
    }

    /// A copy with `values`, broadcast, where [`gather`](Self::gather) would read. Of equal
    /// indices, the last wins.
    #[track_caller]
    pub fn scatter(self, indices: Self, values: impl Into<Operand<'g>>, axis: impl Axis) -> Self {
        self.apply("scatter", &[indices.into(), values.into()], on_axis(axis))
    }

    /// The element that each of `indices` picks along `axis`. They have every axis of this tensor.
    #[track_caller]
    pub fn take_along_axis(self, indices: Self, axis: impl Axis) -> Self {
        self.apply("take_along_axis", &[indices.into()], on_axis(axis))
    }

    /// A copy with `values` added where [`take_along_axis`](Self::take_along_axis) would read, or
    /// [`gather`](Self::gather) for a list of `indices`. Every run gives the same bits.
    #[track_caller]
    pub fn scatter_add(
        self,
        indices: Self,
        values: impl Into<Operand<'g>>,
        axis: impl Axis,
    ) -> Self {
        self.apply("scatter_add", &[indices.into(), values.into()], on_axis(axis))
    }

    /// For each of these integers, an `i64` for each class, which is 1 for its own and 0 for the others.
    #[track_caller]
    pub fn one_hot(self, classes: usize) -> Self {
        self.apply("one_hot", &[], Attributes::new().with("num_classes", signed(classes)))
    }

    /// How many of these integers are each of `0..length`, as `i64`, or the sum of their `weights`.
    #[track_caller]
    pub fn bincount(self, weights: Option<Self>, length: usize) -> Self {
        self.apply(
            "bincount",
            weights.map(Operand::from).as_slice(),
            Attributes::new().with("length", signed(length)),
        )
    }

    /// For each of `values`, how many elements of this sorted list are less, as `i64`.
    #[track_caller]
    pub fn searchsorted(self, values: impl Into<Operand<'g>>) -> Self {
        self.apply("searchsorted", &[values.into()], Attributes::new())
    }

    /// As [`searchsorted`](Self::searchsorted), and counts the equal ones too.
    #[track_caller]
    pub fn searchsorted_right(self, values: impl Into<Operand<'g>>) -> Self {
        self.apply("searchsorted", &[values.into()], Attributes::new().with("side", "right"))
    }

    /// A copy of `start..start + len` along `axis`. `start` is an integer with no axes, which is
    /// read at run time. A range outside the axis fails the run.
    #[track_caller]
    pub fn slice_at(self, start: Self, axis: impl Axis, len: usize) -> Self {
        self.apply("slice_at", &[start.into()], on_axis(axis).with("len", signed(len)))
    }

    /// Writes `source` in place, from `start` along `axis`. It broadcasts on the other axes, and
    /// all of it is read first. `start` is an integer with no axes, which is read at run time. A
    /// range outside the axis fails the run, and writes nothing.
    ///
    /// ```
    /// # use kernweave::prelude::*;
    /// # let device = Device::best()?;
    /// let graph = Graph::new();
    /// let history = graph.full(DType::F32, [4], 0);
    /// history.assign_at(graph.scalar("position", 2_i32), 0, graph.full(DType::F32, [1], 9));
    /// graph.output("history", history);
    ///
    /// let mut plan = device.compile(&graph)?;
    /// plan.run()?;
    /// assert_eq!(plan.read::<f32>("history")?, [0.0, 0.0, 9.0, 0.0]);
    /// # kernweave::Result::<()>::Ok(())
    /// ```
    #[track_caller]
    pub fn assign_at(self, start: Self, axis: impl Axis, source: impl Into<Operand<'g>>) {
        _ = self.apply("assign_at", &[start.into(), source.into()], on_axis(axis));
    }

    /// The running sums along `axis`, in the type that [`sum`](Self::sum) gives.
    #[track_caller]
    pub fn cumsum(self, axis: impl Axis) -> Self {
        self.apply("cumsum", &[], on_axis(axis))
    }

    /// [`cumsum`](Self::cumsum) with a result of the type `to`.
    #[track_caller]
    pub fn cumsum_to(self, axis: impl Axis, to: DType) -> Self {
        self.apply("cumsum", &[], on_axis(axis).with("to", to))
    }

    /// The running products along `axis`, in the type that [`prod`](Self::prod) gives.
    #[track_caller]
    pub fn cumprod(self, axis: impl Axis) -> Self {
        self.apply("cumprod", &[], on_axis(axis))
    }

    /// The elements in ascending order along `axis`, with NaN last.
    #[track_caller]
    pub fn sort(self, axis: impl Axis) -> Self {
        self.apply("sort", &[], on_axis(axis))
    }

    /// The positions, as `i64`, that [`sort`](Self::sort) takes its elements from. Equal elements
    /// keep their order.
    #[track_caller]
    pub fn argsort(self, axis: impl Axis) -> Self {
        self.apply("argsort", &[], on_axis(axis))
    }

    /// The `k` greatest elements along `axis` in descending order, and their positions as `i64`.
    /// NaN is the greatest, and equal elements keep their order.
    #[track_caller]
    pub fn top_k(self, k: usize, axis: impl Axis) -> (Self, Self) {
        let results = self.graph.call("top_k", &[self.into()], on_axis(axis).with("k", signed(k)));
        // After a mistake there is only one stand-in.
        (results[0], results[results.len() - 1])
    }
}

impl Graph {
    /// The numbers `0..len`, as `i64`.
    #[track_caller]
    pub fn arange(&self, len: usize) -> Tensor<'_> {
        self.call("arange", &[], Attributes::new().with("len", signed(len)))[0]
    }

    /// Random `f32`s in `[0, 1)`, with the same bits on every device and in every run. For new
    /// numbers in each run, make `seed` an integer [`scalar`](Self::scalar).
    #[track_caller]
    pub fn uniform<'g>(
        &'g self,
        shape: impl AsRef<[usize]>,
        seed: impl Into<Operand<'g>>,
    ) -> Tensor<'g> {
        self.call("uniform", &[seed.into()], list("shape", shape.as_ref()))[0]
    }

    /// As [`uniform`](Self::uniform), from the standard normal distribution. Devices agree up to rounding.
    #[track_caller]
    pub fn normal<'g>(
        &'g self,
        shape: impl AsRef<[usize]>,
        seed: impl Into<Operand<'g>>,
    ) -> Tensor<'g> {
        self.call("normal", &[seed.into()], list("shape", shape.as_ref()))[0]
    }

    /// As [`uniform`](Self::uniform), for `i64`s in a `range`.
    #[track_caller]
    pub fn integers<'g>(
        &'g self,
        range: Range<i64>,
        shape: impl AsRef<[usize]>,
        seed: impl Into<Operand<'g>>,
    ) -> Tensor<'g> {
        let attributes =
            list("shape", shape.as_ref()).with("low", range.start).with("high", range.end);
        self.call("integers", &[seed.into()], attributes)[0]
    }
}
