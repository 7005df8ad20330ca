//! Reductions, and the operations made of them.

use kernweave_provider::{Attributes, DType};

use super::Tensor;
use super::axes::{Axes, Axis, listed};

macro_rules! reductions {
    ($($name:ident $keepdims:ident $all:ident $doc:literal,)*) => {$(
        #[doc = concat!($doc, " over `axes`, which the result does not have.")]
        #[track_caller]
        pub fn $name<Form>(self, axes: impl Axes<Form>) -> Self {
            self.apply(stringify!($name), &[], listed("axis", axes))
        }

        #[doc = concat!("[`", stringify!($name), "`](Self::", stringify!($name), ") with `axes` kept at size 1, so that it broadcasts to this tensor.")]
        #[track_caller]
        pub fn $keepdims<Form>(self, axes: impl Axes<Form>) -> Self {
            self.apply(stringify!($name), &[], listed("axis", axes).with("keepdims", true))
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
        sum sum_keepdims sum_all "The sum, in 64 bits for `bool` and for integers of up to 16,",
        prod prod_keepdims prod_all "The product, in 64 bits for `bool` and for integers of up to 16,",
        mean mean_keepdims mean_all "The mean",
        max max_keepdims max_all "The greatest element, or NaN if there is one,",
        min min_keepdims min_all "The least element, or NaN if there is one,",
        argmax argmax_keepdims argmax_all "The first position of the greatest element, as `i64`,",
        argmin argmin_keepdims argmin_all "The first position of the least element, as `i64`,",
        var var_keepdims var_all "The mean of the squared distances from the mean,",
        std std_keepdims std_all "The square root of [`var`](Self::var)",
        any any_keepdims any_all "Whether any element is true or not zero,",
        all all_keepdims all_all "Whether every element is true or not zero,",
        logsumexp logsumexp_keepdims logsumexp_all "`ln(sum(exp(x)))`, without overflow,",
    }

    /// [`sum`](Self::sum) with a result of the type `to`.
    #[track_caller]
    pub fn sum_to<Form>(self, axes: impl Axes<Form>, to: DType) -> Self {
        self.apply("sum", &[], listed("axis", axes).with("to", to))
    }

    /// [`prod`](Self::prod) with a result of the type `to`.
    #[track_caller]
    pub fn prod_to<Form>(self, axes: impl Axes<Form>, to: DType) -> Self {
        self.apply("prod", &[], listed("axis", axes).with("to", to))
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
    pub fn softmax(self, axis: impl Axis) -> Self {
        self.apply("softmax", &[], listed("axis", axis))
    }

    /// The logarithm of [`softmax`](Self::softmax), without underflow.
    #[track_caller]
    pub fn log_softmax(self, axis: impl Axis) -> Self {
        self.apply("log_softmax", &[], listed("axis", axis))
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
