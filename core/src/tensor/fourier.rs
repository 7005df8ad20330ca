//! Fourier transforms.

use super::Tensor;
use super::views::list;

impl Tensor<'_> {
    /// The discrete Fourier transform over `axes`, unscaled. A real tensor is made complex first.
    #[track_caller]
    pub fn fft(self, axes: impl AsRef<[usize]>) -> Self {
        self.apply("fft", &[], list("axes", axes.as_ref()))
    }

    /// The inverse of [`fft`](Self::fft). It divides by the number of elements in a signal.
    #[track_caller]
    pub fn ifft(self, axes: impl AsRef<[usize]>) -> Self {
        self.apply("ifft", &[], list("axes", axes.as_ref()))
    }

    /// The transform of a real tensor. Along the last of `axes`, `n` samples give `n / 2 + 1` bins.
    #[track_caller]
    pub fn rfft(self, axes: impl AsRef<[usize]>) -> Self {
        self.apply("rfft", &[], list("axes", axes.as_ref()))
    }

    /// The inverse of [`rfft`](Self::rfft), with `n` samples along the last of `axes`.
    ///
    /// That axis is cut or padded with zeros to `n / 2 + 1` bins. The imaginary parts of the first
    /// bin, and of the last if `n` is even, are ignored.
    #[track_caller]
    pub fn irfft(self, axes: impl AsRef<[usize]>, n: usize) -> Self {
        let n = i64::try_from(n).unwrap_or(i64::MAX);
        self.apply("irfft", &[], list("axes", axes.as_ref()).with("n", n))
    }
}
