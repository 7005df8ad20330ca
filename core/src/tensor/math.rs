//! Element-wise methods and operators. Each calls the operation of its name.

use std::ops;

use kernweave_provider::Attributes;

use super::{Operand, Tensor};

macro_rules! methods {
    ($($name:ident($($operand:ident),*) $doc:literal,)*) => {
        impl<'g> Tensor<'g> {$(
            #[doc = $doc]
            #[track_caller]
            pub fn $name(self $(, $operand: impl Into<Operand<'g>>)*) -> Self {
                self.apply(stringify!($name), &[$($operand.into()),*], Attributes::new())
            }
        )*}
    };
}

methods! {
    copy() "A dense copy, in a new temporary.",
    relu() "`max(x, 0)`.",
    gelu() "`x · (1 + erf(x / √2)) / 2`.",
    gelu_tanh() "The tanh approximation of [`gelu`](Self::gelu).",
    silu() "`x · sigmoid(x)`.",
    sigmoid() "`1 / (1 + exp(-x))`.",
    hardswish() "`x · clamp(x + 3, 0, 6) / 6`.",
    abs() "The absolute value, which for a complex number is real.",
    maximum(other) "The greater of the two, or NaN if either is.",
    minimum(other) "The lesser of the two, or NaN if either is.",
    clamp(least, greatest) "`minimum(maximum(x, least), greatest)`.",
    eq(other) "`x == other`, as `bool`.",
    ne(other) "`x != other`, as `bool`.",
    lt(other) "`x < other`, as `bool`.",
    le(other) "`x <= other`, as `bool`.",
    gt(other) "`x > other`, as `bool`.",
    ge(other) "`x >= other`, as `bool`.",
    pow(exponent) "`x` to a power: any for floats, and a whole literal from 0 up for other numbers.",
    real() "The real part.",
    imag() "The imaginary part.",
    conj() "The complex conjugate.",
    rsqrt() "`1 / sqrt(x)`.",
    erf() "The error function.",
}

macro_rules! like_f32 {
    ($($name:ident($($operand:ident),*)),*) => {
        impl<'g> Tensor<'g> {$(
            #[doc = concat!("[`f32::", stringify!($name), "`] of each element.")]
            #[track_caller]
            pub fn $name(self $(, $operand: impl Into<Operand<'g>>)*) -> Self {
                self.apply(stringify!($name), &[$($operand.into()),*], Attributes::new())
            }
        )*}
    };
}

like_f32! {
    sqrt(), cbrt(), recip(), exp(), exp2(), exp_m1(), ln(), ln_1p(), log2(), log10(),
    sin(), cos(), tan(), asin(), acos(), atan(), sinh(), cosh(), tanh(), asinh(), acosh(), atanh(),
    floor(), ceil(), trunc(), round(), round_ties_even(), fract(), signum(),
    to_degrees(), to_radians(), is_nan(), is_finite(), is_infinite(),
    powf(exponent), atan2(other), hypot(other), copysign(sign), mul_add(factor, addend)
}

impl<'g> Tensor<'g> {
    /// `then` where this `bool` tensor is true, and `otherwise` elsewhere: the operation `where`.
    ///
    /// ```
    /// # use kernweave::prelude::*;
    /// # let device = Device::best()?;
    /// let graph = Graph::new();
    /// let i = graph.arange(4);
    /// graph.output("y", (i % 2).eq(0).select(i, -1));
    ///
    /// let mut plan = device.compile(&graph)?;
    /// plan.run()?;
    /// assert_eq!(plan.read::<i64>("y")?, [0, -1, 2, -1]);
    /// # kernweave::Result::<()>::Ok(())
    /// ```
    #[track_caller]
    pub fn select(self, then: impl Into<Operand<'g>>, otherwise: impl Into<Operand<'g>>) -> Self {
        self.apply("where", &[then.into(), otherwise.into()], Attributes::new())
    }
}

macro_rules! binary_operators {
    ($($trait:ident $method:ident $assign:ident $assign_method:ident $name:literal $([$($literal:ty),*])?,)*) => {$(
        impl<'g, T: Into<Operand<'g>>> ops::$trait<T> for Tensor<'g> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: T) -> Self {
                self.apply($name, &[other.into()], Attributes::new())
            }
        }

        /// It points the variable at a new tensor. Only [`assign`](Tensor::assign) writes in place.
        // Clippy rewrites `x = x + y` as `x += y`, so the two must mean the same.
        impl<'g, T: Into<Operand<'g>>> ops::$assign<T> for Tensor<'g> {
            #[track_caller]
            fn $assign_method(&mut self, other: T) {
                *self = ops::$trait::$method(*self, other);
            }
        }

        $($(impl<'g> ops::$trait<Tensor<'g>> for $literal {
            type Output = Tensor<'g>;

            #[track_caller]
            fn $method(self, other: Tensor<'g>) -> Tensor<'g> {
                other.graph.call($name, &[self.into(), other.into()], Attributes::new())[0]
            }
        })*)?
    )*};
}

// With one float and one integer type on the left, `(2.0 * x).exp()` needs no annotation. With `f32`
// too, Rust could not tell the product's type.
binary_operators! {
    Add add AddAssign add_assign "add" [f64, i32],
    Sub sub SubAssign sub_assign "sub" [f64, i32],
    Mul mul MulAssign mul_assign "mul" [f64, i32],
    Div div DivAssign div_assign "div" [f64, i32],
    Rem rem RemAssign rem_assign "rem" [f64, i32],
    BitAnd bitand BitAndAssign bitand_assign "and",
    BitOr bitor BitOrAssign bitor_assign "or",
    BitXor bitxor BitXorAssign bitxor_assign "xor",
    Shl shl ShlAssign shl_assign "shl" [i32],
    Shr shr ShrAssign shr_assign "shr" [i32],
}

impl ops::Neg for Tensor<'_> {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        self.apply("neg", &[], Attributes::new())
    }
}

impl ops::Not for Tensor<'_> {
    type Output = Self;

    #[track_caller]
    fn not(self) -> Self {
        self.apply("not", &[], Attributes::new())
    }
}
