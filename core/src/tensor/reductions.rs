//! Reductions, and the operations made of them.

use kernweave_provider::{Attributes, DType};

use super::Tensor;
use super::views::list;

macro_rules! reductions {
    ($($name:ident $all:ident $doc:literal,)*) => {$(
        #[doc = concat!($doc, " over `axes`, which the result does not have.")]
        #[track_caller]
        pub fn $name(self, axes: impl AsRef<[usize]>) -> Self {
            self.apply(stringify!($name), &[], list("axis", axes.as_ref()))
        }

        #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), ") over every axis.")]
        #[track_caller]
        pub fn $all(self) -> Self {
            self.apply(stringify!($name), &[], Attributes::new())
        }
    )*};
}

impl Tensor<'_> {
    reductions! {
        sum sum_all "The sum, in 64 bits for `bool` and for integers of up to 16,",
        prod prod_all "The product, in 64 bits for `bool` and for integers of up to 16,",
        mean mean_all "The mean",
        max max_all "The greatest element, or NaN if there is one,",
        min min_all "The least element, or NaN if there is one,",
        argmax argmax_all "The first position of the greatest element, as `i64`,",
        argmin argmin_all "The first position of the least element, as `i64`,",
        var var_all "The mean of the squared distances from the mean,",
        std std_all "The square root of [`var`](Self::var)",
        any any_all "Whether any element is true or not zero,",
        all all_all "Whether every element is true or not zero,",
        logsumexp logsumexp_all "`ln(sum(exp(x)))`, without overflow,",
    }

    /// [`sum`](Self::sum) with a result of the type `to`.
    #[track_caller]
    pub fn sum_to(self, axes: impl AsRef<[usize]>, to: DType) -> Self {
        self.apply("sum", &[], list("axis", axes.as_ref()).with("to", to))
    }

    /// [`prod`](Self::prod) with a result of the type `to`.
    #[track_caller]
    pub fn prod_to(self, axes: impl AsRef<[usize]>, to: DType) -> Self {
        self.apply("prod", &[], list("axis", axes.as_ref()).with("to", to))
    }

    /// The sum of the products of all elements with those of `other`, which has the same shape.
    /// Neither side is conjugated.
    #[track_caller]
    pub fn dot(self, other: Self) -> Self {
        self.apply("dot", &[other.into()], Attributes::new())
    }

    /// The square root of the sum of all squared magnitudes.
    #[track_caller]
    pub fn norm(self) -> Self {
        self.apply("norm", &[], Attributes::new())
    }

    /// The sum of all magnitudes.
    #[track_caller]
    pub fn abs_sum(self) -> Self {
        self.apply("abs_sum", &[], Attributes::new())
    }

    /// `exp(x) / sum(exp(x))` along `axis`, without overflow.
    #[track_caller]
    pub fn softmax(self, axis: usize) -> Self {
        self.apply("softmax", &[], list("axis", &[axis]))
    }

    /// The logarithm of [`softmax`](Self::softmax), without underflow.
    #[track_caller]
    pub fn log_softmax(self, axis: usize) -> Self {
        self.apply("log_softmax", &[], list("axis", &[axis]))
    }

    /// `(x - mean) / sqrt(variance + eps) · gain + bias`, over the last axes, which `gain` has.
    #[track_caller]
    pub fn layer_norm(self, gain: Self, bias: Self, eps: f64) -> Self {
        self.apply("layer_norm", &[gain.into(), bias.into()], Attributes::new().with("eps", eps))
    }

    /// `x / sqrt(mean(x²) + eps) · gain`, over the last axes, which `gain` has.
    #[track_caller]
    pub fn rms_norm(self, gain: Self, eps: f64) -> Self {
        self.apply("rms_norm", &[gain.into()], Attributes::new().with("eps", eps))
    }
}
