//! Fourier transforms.

use super::Tensor;
use super::axes::{Axes, listed};

impl Tensor<'_> {
    /// The discrete Fourier transform over `axes`, unscaled. A real tensor is made complex first.
    #[track_caller]
    pub fn fft<Form>(self, axes: impl Axes<Form>) -> Self {
        self.apply("fft", &[], listed("axes", axes))
    }

    /// The inverse of [`fft`](Self::fft). It divides by the number of elements in a signal.
    #[track_caller]
    pub fn ifft<Form>(self, axes: impl Axes<Form>) -> Self {
        self.apply("ifft", &[], listed("axes", axes))
    }

    /// The transform of a real tensor. Along the last of `axes`, `n` samples give `n / 2 + 1` bins.
    ///
    /// ```
    /// # use kernweave::prelude::*;
    /// # let graph = Graph::new();
    /// let spectrum = graph.input("signals", DType::F32, [8, 1000]).rfft([1]);
    /// assert_eq!((spectrum.dtype(), spectrum.shape()), (DType::C32, vec![8, 501]));
    /// assert_eq!(spectrum.irfft([1], 1000).shape(), [8, 1000]);
    /// # assert!(graph.mistake().is_none());
    /// ```
    #[track_caller]
    pub fn rfft<Form>(self, axes: impl Axes<Form>) -> Self {
        self.apply("rfft", &[], listed("axes", axes))
    }

    /// The inverse of [`rfft`](Self::rfft), with `n` samples along the last of `axes`.
    ///
    /// That axis is cut or padded with zeros to `n / 2 + 1` bins. The imaginary parts of the first
    /// bin, and of the last if `n` is even, are ignored.
    #[track_caller]
    pub fn irfft<Form>(self, axes: impl Axes<Form>, n: usize) -> Self {
        let n = i64::try_from(n).unwrap_or(i64::MAX);
        self.apply("irfft", &[], listed("axes", axes).with("n", n))
    }
}
