//! Norms over channels, resizing, and the convolutions beside `conv2d`.

use kernweave_provider::Attributes;

use super::Tensor;
use super::views::{list, signed};

/// How [`Tensor::interpolate`] finds an element, as in PyTorch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Interpolation {
    /// It takes the one in which its own start lies.
    Nearest,
    /// It blends its neighbours along each axis, with the outer edges of both images in the same place.
    Linear,
    /// The same, with the centres of their corner elements in the same place.
    AlignedCorners,
}

/// The settings of a convolution along `N` axes.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Conv<const N: usize> {
    stride: [usize; N],
    pad: [usize; N],
    dilation: [usize; N],
    groups: usize,
}

impl<const N: usize> Default for Conv<N> {
    fn default() -> Self {
        Self::new()
    }
}

impl<const N: usize> Conv<N> {
    /// One group, a stride and a dilation of 1, and no padding.
    pub const fn new() -> Self {
        Self { stride: [1; N], pad: [0; N], dilation: [1; N], groups: 1 }
    }

    /// Sets the elements from one position of the window to the next.
    pub const fn stride(self, stride: [usize; N]) -> Self {
        Self { stride, ..self }
    }

    /// Sets the zeros that are added on both sides.
    pub const fn pad(self, pad: [usize; N]) -> Self {
        Self { pad, ..self }
    }

    /// Sets the elements from one tap to the next.
    pub const fn dilation(self, dilation: [usize; N]) -> Self {
        Self { dilation, ..self }
    }

    /// Splits the input and output channels into sets that are convolved apart.
    pub const fn groups(self, groups: usize) -> Self {
        Self { groups, ..self }
    }

    pub(super) fn attributes(self) -> Attributes {
        let steps = [("stride", self.stride), ("pad", self.pad), ("dilation", self.dilation)];
        steps
            .into_iter()
            .fold(Attributes::new(), |all, (name, steps)| all.with(name, steps.map(signed)))
    }

    pub(super) fn with_groups(self) -> Attributes {
        self.attributes().with("groups", signed(self.groups))
    }
}

impl Tensor<'_> {
    /// As [`conv2d`](Self::conv2d), for signals that are indexed by batch, channels and length.
    #[track_caller]
    pub fn conv1d(self, weights: Self, settings: Conv<1>) -> Self {
        self.apply("conv1d", &[weights.into()], settings.with_groups())
    }

    /// As [`conv2d`](Self::conv2d), for volumes that are indexed NCDHW.
    #[track_caller]
    pub fn conv3d(self, weights: Self, settings: Conv<3>) -> Self {
        self.apply("conv3d", &[weights.into()], settings.with_groups())
    }

    /// The transpose of a [`conv2d`](Self::conv2d) with these `weights` and `settings`. The result has
    /// `output_pad` more rows and columns, since several sizes give the same one under a stride.
    #[track_caller]
    pub fn conv_transpose2d(
        self,
        weights: Self,
        settings: Conv<2>,
        output_pad: [usize; 2],
    ) -> Self {
        let attributes = settings.with_groups().with("output_pad", output_pad.map(signed));
        self.apply("conv_transpose2d", &[weights.into()], attributes)
    }

    /// `(x - mean) / sqrt(variance + eps) · gain + bias`, with a given number for each channel, as in inference.
    #[track_caller]
    pub fn batch_norm(self, mean: Self, variance: Self, gain: Self, bias: Self, eps: f64) -> Self {
        self.apply(
            "batch_norm",
            &[mean, variance, gain, bias].map(Into::into),
            Attributes::new().with("eps", eps),
        )
    }

    /// The same with the mean and the variance of each image's own `groups` of channels.
    #[track_caller]
    pub fn group_norm(self, groups: usize, gain: Self, bias: Self, eps: f64) -> Self {
        let attributes = Attributes::new().with("groups", signed(groups)).with("eps", eps);
        self.apply("group_norm", &[gain.into(), bias.into()], attributes)
    }

    /// Resizes the axes after the channels to `size`.
    #[track_caller]
    pub fn interpolate(self, size: impl AsRef<[usize]>, how: Interpolation) -> Self {
        let mode = if how == Interpolation::Nearest { "nearest" } else { "linear" };
        let attributes = list("size", size.as_ref()).with("mode", mode);
        self.apply(
            "interpolate",
            &[],
            attributes.with("align_corners", how == Interpolation::AlignedCorners),
        )
    }
}
