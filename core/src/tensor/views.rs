//! Other views of a tensor's memory.

use std::ops::{Bound, RangeBounds};

use kernweave_provider::{Attributes, Error, ErrorKind};

use super::Tensor;
use super::axes::{Axes, Axis, NewShape, listed, number, on_axis, position};

/// Saturates, so that an absurd size is refused as too large and never taken as negative.
pub(super) fn signed(size: usize) -> i64 {
    i64::try_from(size).unwrap_or(i64::MAX)
}

pub(super) fn signed_all(sizes: &[usize]) -> Vec<i64> {
    sizes.iter().copied().map(signed).collect()
}

pub(super) fn list(name: &str, sizes: &[usize]) -> Attributes {
    Attributes::new().with(name, signed_all(sizes))
}

impl Tensor<'_> {
    /// Exchanges the last two axes. With fewer axes it changes nothing.
    #[track_caller]
    pub fn t(self) -> Self {
        self.apply("transpose", &[], Attributes::new())
    }

    /// Reorders the axes: axis `i` of the result is `axes[i]` of this tensor.
    #[track_caller]
    pub fn permute<Form>(self, axes: impl Axes<Form>) -> Self {
        self.apply("permute", &[], listed("axes", axes))
    }

    /// The same elements, in row-major order, in another shape. Where strides cannot express that,
    /// the result is a read-only copy. In a tuple, one size may be -1, to be worked out.
    ///
    /// ```
    /// # use kernweave::prelude::*;
    /// # let graph = Graph::new();
    /// let x = graph.input("x", DType::F32, [2, 3, 4]);
    /// assert_eq!(x.reshape((x.shape()[0], -1)).shape(), x.reshape([2, 12]).shape());
    /// ```
    #[track_caller]
    pub fn reshape<Form>(self, shape: impl NewShape<Form>) -> Self {
        self.apply("reshape", &[], listed("shape", shape))
    }

    /// A [`reshape`](Self::reshape) to one axis.
    #[track_caller]
    pub fn flatten(self) -> Self {
        self.reshape([self.len()])
    }

    /// The same elements with a new axis of size 1, which becomes `axis`.
    #[track_caller]
    pub fn insert_axis(self, axis: impl Axis) -> Self {
        let (shape, axis) = (self.shape(), number(axis));
        let Some((before, after)) = position(axis, shape.len() + 1).map(|at| shape.split_at(at))
        else {
            let error =
                Error::new(ErrorKind::Shape, format!("{self:?} cannot gain an axis {axis}"))
                    .with_help(format!("use one from -{} to {}", shape.len() + 1, shape.len()));
            return self.graph.tensor("insert_axis", Some(self), |_| Err(error));
        };
        self.reshape([before, &[1], after].concat())
    }

    /// Repeats the tensor to fill `shape`, by NumPy's rules.
    #[track_caller]
    pub fn broadcast(self, shape: impl AsRef<[usize]>) -> Self {
        self.apply("broadcast", &[], list("shape", shape.as_ref()))
    }

    /// The part of `axis` within `range`.
    #[track_caller]
    pub fn slice(self, axis: impl Axis, range: impl RangeBounds<usize>) -> Self {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let attributes = on_axis(axis).with("start", signed(start));
        let attributes = match range.end_bound() {
            Bound::Included(&last) => attributes.with("end", signed(last.saturating_add(1))),
            Bound::Excluded(&end) => attributes.with("end", signed(end)),
            Bound::Unbounded => attributes,
        };
        self.apply("slice", &[], attributes)
    }

    /// The parts of `axis` that have these `sizes`, which must add up to its own.
    ///
    /// ```
    /// # use kernweave::prelude::*;
    /// # let graph = Graph::new();
    /// let [queries, keys, values] = graph.input("x", DType::F32, [16, 96]).split(1, [64, 16, 16]);
    /// assert_eq!([queries.shape(), keys.shape(), values.shape()], [[16, 64], [16, 16], [16, 16]]);
    /// # assert!(graph.mistake().is_none());
    /// ```
    #[track_caller]
    pub fn split<const N: usize>(self, axis: impl Axis, sizes: [usize; N]) -> [Self; N] {
        let total = sizes.into_iter().fold(0, usize::saturating_add);
        let (shape, axis) = (self.shape(), number(axis));
        if position(axis, shape.len()).is_none_or(|at| shape[at] != total) {
            let problem = format!("{self:?} has no axis {axis} that splits into {sizes:?}");
            let error = Error::new(ErrorKind::Shape, problem)
                .with_help("the sizes must add up to that of the axis");
            return [self.graph.tensor("split", Some(self), |_| Err(error)); N];
        }
        // A closure would take the caller's place as the line that is blamed.
        let (mut parts, mut start) = ([self; N], 0);
        for (part, size) in parts.iter_mut().zip(sizes) {
            *part = self.slice(axis, start..start + size);
            start += size;
        }
        parts
    }

    /// Every `step`-th element along `axis`, from the first.
    #[track_caller]
    pub fn step_by(self, axis: impl Axis, step: usize) -> Self {
        self.apply("slice", &[], on_axis(axis).with("step", signed(step)))
    }

    /// The elements at one position of `axis`, without that axis.
    #[track_caller]
    pub fn index(self, axis: impl Axis, at: usize) -> Self {
        self.apply("index", &[], on_axis(axis).with("at", signed(at)))
    }
}
