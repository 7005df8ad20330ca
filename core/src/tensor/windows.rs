//! Convolution and pooling.

use kernweave_provider::Attributes;

use super::views::signed;
use super::{Conv, Tensor};

/// The settings of [`Tensor::conv2d`]. Each pair is down, then across.
pub type Conv2d = Conv<2>;

/// The settings of [`Tensor::max_pool2d`] and [`Tensor::avg_pool2d`]. Each pair is down, then across.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Pool2d {
    steps: Conv2d,
    window: [usize; 2],
}

impl Pool2d {
    /// A `window` of so many taps, with a stride and a dilation of 1 and no padding.
    pub const fn new(window: [usize; 2]) -> Self {
        Self { steps: Conv2d::new(), window }
    }

    /// Sets the pixels from one position of the window to the next.
    pub const fn stride(mut self, stride: [usize; 2]) -> Self {
        self.steps = self.steps.stride(stride);
        self
    }

    /// Lets the window reach so far beyond each side of the image. What lies there is left out.
    pub const fn pad(mut self, pad: [usize; 2]) -> Self {
        self.steps = self.steps.pad(pad);
        self
    }

    /// Sets the pixels from one tap to the next.
    pub const fn dilation(mut self, dilation: [usize; 2]) -> Self {
        self.steps = self.steps.dilation(dilation);
        self
    }

    fn attributes(self) -> Attributes {
        self.steps.attributes().with("window", self.window.map(signed))
    }
}

impl Tensor<'_> {
    /// Convolves images that are indexed NCHW with `weights` that are indexed OIHW, and not flipped.
    /// The result is channels-last in memory if this tensor is.
    ///
    /// ```
    /// # use kernweave::prelude::*;
    /// # let graph = Graph::new();
    /// let images = graph.input("images", DType::F16, [8, 3, 224, 224]);
    /// let weights = graph.input("weights", DType::F16, [64, 3, 7, 7]);
    /// let features = images.conv2d(weights, Conv2d::new().stride([2, 2]).pad([3, 3]));
    /// assert_eq!(features.shape(), [8, 64, 112, 112]);
    /// assert_eq!(features.max_pool2d(Pool2d::new([2, 2]).stride([2, 2])).shape(), [8, 64, 56, 56]);
    /// # assert!(graph.mistake().is_none());
    /// ```
    #[track_caller]
    pub fn conv2d(self, weights: Self, settings: Conv2d) -> Self {
        self.apply("conv2d", &[weights.into()], settings.with_groups())
    }

    /// The greatest element of each window, in images that are indexed NCHW. A NaN propagates.
    #[track_caller]
    pub fn max_pool2d(self, settings: Pool2d) -> Self {
        self.apply("max_pool2d", &[], settings.attributes())
    }

    /// The mean of each window without its padding, in images that are indexed NCHW.
    #[track_caller]
    pub fn avg_pool2d(self, settings: Pool2d) -> Self {
        self.apply("avg_pool2d", &[], settings.attributes())
    }
}
