//! Operations that put elements in other places.

use kernweave_provider::{Attributes, DType, Number};

use super::axes::{Axes, Axis, listed, number, numbers, on_axis};
use super::views::{list, signed};
use super::{Operand, Tensor};
use crate::Graph;

/// What [`Tensor::pad`] puts beyond the edges of `a b c`.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Padding {
    /// `0 0 a b c`, or any other number.
    Constant(Number),
    /// `a a a b c`.
    Edge,
    /// `c b a b c`.
    Reflect,
    /// `b c a b c`.
    Wrap,
}

impl<T: Into<Number>> From<T> for Padding {
    fn from(number: T) -> Self {
        Self::Constant(number.into())
    }
}

impl<'g> Tensor<'g> {
    /// With so many elements before and after each axis. One pair serves every axis.
    ///
    /// ```
    /// # use kernweave::prelude::*;
    /// # let device = Device::best()?;
    /// let graph = Graph::new();
    /// graph.output("y", graph.arange(3).pad([[2, 0]], Padding::Reflect).pad([[0, 1]], 9));
    ///
    /// let mut plan = device.compile(&graph)?;
    /// plan.run()?;
    /// assert_eq!(plan.read::<i64>("y")?, [2, 1, 0, 1, 2, 9]);
    /// # kernweave::Result::<()>::Ok(())
    /// ```
    #[track_caller]
    pub fn pad(self, widths: impl AsRef<[[usize; 2]]>, padding: impl Into<Padding>) -> Self {
        let widths = list("pad_width", widths.as_ref().as_flattened());
        let attributes = match padding.into() {
            Padding::Constant(number) => widths.with("constant_values", number),
            Padding::Edge => widths.with("mode", "edge"),
            Padding::Reflect => widths.with("mode", "reflect"),
            Padding::Wrap => widths.with("mode", "wrap"),
        };
        self.apply("pad", &[], attributes)
    }

    /// The elements in reverse along `axes`.
    #[track_caller]
    pub fn flip<Form>(self, axes: impl Axes<Form>) -> Self {
        self.apply("flip", &[], listed("axis", axes))
    }

    /// The elements moved on by `shift` along `axis`. Those that pass its end come round to its start.
    #[track_caller]
    pub fn roll(self, shift: i64, axis: impl Axis) -> Self {
        self.apply("roll", &[], on_axis(axis).with("shift", shift))
    }

    /// This tensor and then `others` of its shape, along a new `axis`.
    #[track_caller]
    pub fn stack(self, others: &[Self], axis: impl Axis) -> Self {
        self.apply(
            "stack",
            &Vec::from_iter(others.iter().copied().map(Operand::from)),
            on_axis(axis),
        )
    }

    /// Each element so many times in a row along `axis`.
    #[track_caller]
    pub fn repeat(self, repeats: usize, axis: impl Axis) -> Self {
        self.apply("repeat", &[], on_axis(axis).with("repeats", signed(repeats)))
    }

    /// The whole tensor so many times along each of its last axes.
    #[track_caller]
    pub fn tile(self, reps: impl AsRef<[usize]>) -> Self {
        self.apply("tile", &[], list("reps", reps.as_ref()))
    }

    /// Every window of these `sizes` along `axes`. Those count the windows, whose own axes come last.
    #[track_caller]
    pub fn sliding_window_view<Form>(
        self,
        sizes: impl AsRef<[usize]>,
        axes: impl Axes<Form>,
    ) -> Self {
        let attributes = list("window_shape", sizes.as_ref()).with("axis", numbers(axes));
        self.apply("sliding_window_view", &[], attributes)
    }

    /// The matrices with zeros above the diagonal that lies `k` above the main one.
    #[track_caller]
    pub fn tril(self, k: i64) -> Self {
        self.apply("tril", &[], Attributes::new().with("k", k))
    }

    /// The matrices with zeros below that diagonal.
    #[track_caller]
    pub fn triu(self, k: i64) -> Self {
        self.apply("triu", &[], Attributes::new().with("k", k))
    }

    /// A view of the elements whose position on the second of `axes` is `offset` more than on the first.
    /// A last axis replaces those two.
    #[track_caller]
    pub fn diagonal(self, offset: i64, axes: [impl Axis; 2]) -> Self {
        let axes = Attributes::new().with("axis1", number(axes[0])).with("axis2", number(axes[1]));
        self.apply("diagonal", &[], axes.with("offset", offset))
    }
}

impl Graph {
    /// The identity matrix of this `size`.
    #[track_caller]
    pub fn eye(&self, dtype: DType, size: usize) -> Tensor<'_> {
        self.call("eye", &[], Attributes::new().with("n", signed(size)).with("to", dtype))[0]
    }
}
