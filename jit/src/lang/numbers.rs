//! The traits that generic kernels are written with. They work on the host too.

use std::ops::*;

use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};
use num_complex::Complex;

use super::data::{Data, bf16x2, converted, f16x2};

/// A type whose operators are built in. A kernel cannot call an `impl Add` of the user's.
#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "kernels have no operators on `{Self}`",
    note = "write a `#[device]` function for it"
)]
pub trait Operable: Data {}

impl Operable for bool {}
impl Operable for f16x2 {}
impl Operable for bf16x2 {}
impl<T: Float> Operable for Complex<T> {}

/// An integer or a float.
pub trait Numeric:
    Operable
    + PartialOrd
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + Rem<Output = Self>
    + AddAssign
    + SubAssign
    + MulAssign
    + DivAssign
{
    /// Zero.
    const ZERO: Self;
    /// One.
    const ONE: Self;
    /// The least finite value.
    const MIN: Self;
    /// The greatest finite value.
    const MAX: Self;

    /// Converts as `as` does, also to and from the narrow floats.
    fn cast<U: Numeric>(self) -> U {
        converted(self)
    }

    /// [`cast`](Self::cast) from `f32`.
    fn from_f32(value: f32) -> Self {
        converted(value)
    }

    /// [`cast`](Self::cast) from `f64`.
    fn from_f64(value: f64) -> Self {
        converted(value)
    }

    /// [`cast`](Self::cast) to `f32`.
    fn to_f32(self) -> f32 {
        converted(self)
    }
}

macro_rules! float_trait {
    ($($name:ident($($other:ident),*)),*) => {
        /// A float of any width. Those narrower than `f32` are computed in `f32`.
        pub trait Float: Numeric + Neg<Output = Self> {
            /// The unsigned integer of the same size.
            type Bits: Integer;

            $(
                #[doc = concat!("As [`f64::", stringify!($name), "`].")]
                fn $name(self $(, $other: Self)*) -> Self {
                    self.cast::<f64>().$name($($other.cast()),*).cast()
                }
            )*

            /// `1 / sqrt(self)`.
            fn rsqrt(self) -> Self {
                self.cast::<f64>().sqrt().recip().cast()
            }

            /// The error function.
            fn erf(self) -> Self {
                libm::erf(self.cast()).cast()
            }

            /// As [`f64::is_nan`].
            fn is_nan(self) -> bool {
                self.partial_cmp(&self).is_none()
            }
        }
    };
}

float_trait! {
    abs(), signum(), sqrt(), cbrt(), recip(), exp(), exp2(), exp_m1(), ln(), ln_1p(), log2(), log10(),
    sin(), cos(), tan(), asin(), acos(), atan(), sinh(), cosh(), tanh(), asinh(), acosh(), atanh(),
    floor(), ceil(), trunc(), round(), round_ties_even(), fract(), min(other), max(other),
    powf(exponent), atan2(other), hypot(other), copysign(sign), mul_add(factor, addend)
}

macro_rules! floats {
    ($($ty:ty: $bits:ty, $zero:expr, $one:expr;)*) => {$(
        impl Operable for $ty {}

        impl Numeric for $ty {
            const ZERO: Self = $zero;
            const ONE: Self = $one;
            const MIN: Self = <$ty>::MIN;
            const MAX: Self = <$ty>::MAX;
        }

        impl Float for $ty {
            type Bits = $bits;
        }
    )*};
}

floats! {
    F8E4M3: u8, F8E4M3::from_f32(0.0), F8E4M3::from_f32(1.0);
    F8E5M2: u8, F8E5M2::from_f32(0.0), F8E5M2::from_f32(1.0);
    f16: u16, f16::ZERO, f16::ONE;
    bf16: u16, bf16::ZERO, bf16::ONE;
    f32: u32, 0.0, 1.0;
    f64: u64, 0.0, 1.0;
}

/// A signed or unsigned integer.
pub trait Integer:
    Numeric
    + Ord
    + Not<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
    + Shl<u32, Output = Self>
    + Shr<u32, Output = Self>
{
    /// The unsigned integer of the same size.
    type Unsigned: Integer;

    /// The bits that are set.
    fn count_ones(self) -> u32;
    /// The clear bits above the highest set one.
    fn leading_zeros(self) -> u32;
    /// The clear bits below the lowest set one.
    fn trailing_zeros(self) -> u32;
}

macro_rules! integers {
    ($($ty:ty: $unsigned:ty),*) => {$(
        impl Operable for $ty {}

        impl Numeric for $ty {
            const ZERO: Self = 0;
            const ONE: Self = 1;
            const MIN: Self = <$ty>::MIN;
            const MAX: Self = <$ty>::MAX;
        }

        impl Integer for $ty {
            type Unsigned = $unsigned;

            fn count_ones(self) -> u32 {
                self.count_ones()
            }

            fn leading_zeros(self) -> u32 {
                self.leading_zeros()
            }

            fn trailing_zeros(self) -> u32 {
                self.trailing_zeros()
            }
        }
    )*};
}

integers!(i8: u8, i16: u16, i32: u32, i64: u64, isize: usize, u8: u8, u16: u16, u32: u32, u64: u64, usize: usize);

/// A type that has atomic operations: an integer or a float of 4 or 8 bytes.
#[diagnostic::on_unimplemented(
    message = "`{Self}` has no atomic operations",
    note = "use an integer or a float of 4 or 8 bytes"
)]
pub trait Atomic: Numeric {}

macro_rules! atomics {
    ($($ty:ty),*) => { $(impl Atomic for $ty {})* };
}

atomics!(i32, u32, i64, u64, isize, usize, f32, f64);
