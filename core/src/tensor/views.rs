//! Other views of a tensor's memory.

use std::ops::{Bound, RangeBounds};

use kernweave_provider::Attributes;

use super::Tensor;

/// Saturates, so that an absurd size is refused as too large and never taken as negative.
pub(super) fn signed(size: usize) -> i64 {
    i64::try_from(size).unwrap_or(i64::MAX)
}

pub(super) fn list(name: &str, sizes: &[usize]) -> Attributes {
    Attributes::new().with(name, sizes.iter().copied().map(signed).collect::<Vec<_>>())
}

pub(super) fn on_axis(axis: usize) -> Attributes {
    Attributes::new().with("axis", signed(axis))
}

impl Tensor<'_> {
    /// Exchanges the last two axes. With fewer axes it changes nothing.
    #[track_caller]
    pub fn t(self) -> Self {
        self.apply("transpose", &[], Attributes::new())
    }

    /// Reorders the axes: axis `i` of the result is `axes[i]` of this tensor.
    #[track_caller]
    pub fn permute(self, axes: impl AsRef<[usize]>) -> Self {
        self.apply("permute", &[], list("axes", axes.as_ref()))
    }

    /// The same elements, in row-major order, in another shape. Where strides cannot express that,
    /// the result is a read-only copy.
    #[track_caller]
    pub fn reshape(self, shape: impl AsRef<[usize]>) -> Self {
        self.apply("reshape", &[], list("shape", shape.as_ref()))
    }

    /// A [`reshape`](Self::reshape) to one axis.
    #[track_caller]
    pub fn flatten(self) -> Self {
        self.reshape([self.len()])
    }

    /// Repeats the tensor to fill `shape`, by NumPy's rules.
    #[track_caller]
    pub fn broadcast(self, shape: impl AsRef<[usize]>) -> Self {
        self.apply("broadcast", &[], list("shape", shape.as_ref()))
    }

    /// The part of `axis` within `range`.
    #[track_caller]
    pub fn slice(self, axis: usize, range: impl RangeBounds<usize>) -> Self {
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

    /// Every `step`-th element along `axis`, from the first.
    #[track_caller]
    pub fn step_by(self, axis: usize, step: usize) -> Self {
        self.apply("slice", &[], on_axis(axis).with("step", signed(step)))
    }

    /// The elements at one position of `axis`, without that axis.
    #[track_caller]
    pub fn index(self, axis: usize, at: usize) -> Self {
        self.apply("index", &[], on_axis(axis).with("at", signed(at)))
    }
}
