//! The methods of numbers. The macros keep a list of their names.

use num_complex::Complex;

use super::operators::widened;
use super::{Expr, add, cast, div, here, mul, neg, parts_of, rem, shl, shr, sub};
use crate::build::{IntoValue, Value};
use crate::ir::{Function, Scalar, Type, UnaryOp};
use crate::lang::numbers::Operable;
use crate::lang::{Float, Integer, Numeric};

/// Methods whose bodies work on IR values. Narrow floats come in as `f32`, and the result is cast
/// to the method's type.
macro_rules! methods {
    ($($name:ident($x:ident $(, $other:ident: $ty:ty)*) -> $result:ty = $body:expr;)*) => {$(
        #[track_caller]
        pub fn $name(self $(, $other: Expr<$ty>)*) -> Expr<$result> {
            let builder = here();
            let $x = widened(self.value(&builder));
            $(let $other = widened($other.value(&builder));)*
            Expr::of_value($body.cast(parts_of::<$result>()[0].ty))
        }
    )*};
}

macro_rules! from_library {
    ($($name:ident $function:ident $($other:ident)*),*) => {
        methods! { $($name(x $(, $other: T)*) -> T = x.call(Function::$function, &[$($other),*]);)* }
    };
}

/// Methods that are another function under Rust's other name for it.
macro_rules! aliases {
    ($($name:ident($($argument:ident: $ty:ty),*) -> $result:ty = $function:ident;)*) => {$(
        #[track_caller]
        pub fn $name(self $(, $argument: Expr<$ty>)*) -> Expr<$result> {
            $function(self $(, $argument)*)
        }
    )*};
}

// The names are Rust's own, whatever its conventions for names say.
#[allow(clippy::should_implement_trait)]
impl<T: Numeric> Expr<T> {
    methods! {
        abs(x) -> T = x.abs();
        min(x, other: T) -> T = if x.ty().is_float() { x.call(Function::Fmin, &[other]) } else { x.at_most(other) };
        max(x, other: T) -> T = if x.ty().is_float() { x.call(Function::Fmax, &[other]) } else { x.lt(other).select(other, x) };
        clamp(x, least: T, greatest: T) -> T = {
            x.builder().fault_if(!least.le(greatest), "`clamp` has its bounds in the wrong order");
            let raised = x.lt(least).select(least, x);
            greatest.lt(raised).select(greatest, raised)
        };
        signum(x) -> T = x.signum();
    }

    aliases! {
        to_f32() -> f32 = cast;
        to_f64() -> f64 = cast;
    }

    #[track_caller]
    pub fn cast<U: Numeric>(self) -> Expr<U> {
        cast(self)
    }

    #[track_caller]
    pub fn from<U: Operable>(value: Expr<U>) -> Self {
        cast(value)
    }

    #[track_caller]
    pub fn from_f32(value: Expr<f32>) -> Self {
        cast(value)
    }

    #[track_caller]
    pub fn from_f64(value: Expr<f64>) -> Self {
        cast(value)
    }
}

impl<T: Float> Expr<T> {
    from_library! {
        sqrt Sqrt, cbrt Cbrt, exp Exp, exp2 Exp2, exp_m1 ExpM1, ln Log, ln_1p Log1p, log2 Log2, log10 Log10,
        sin Sin, cos Cos, tan Tan, asin Asin, acos Acos, atan Atan, erf Erf,
        sinh Sinh, cosh Cosh, tanh Tanh, asinh Asinh, acosh Acosh, atanh Atanh,
        floor Floor, ceil Ceil, trunc Trunc, round Round, round_ties_even RoundTiesEven,
        powf Pow exponent, atan2 Atan2 other, hypot Hypot other, copysign Copysign sign, mul_add Fma factor addend
    }

    methods! {
        recip(x) -> T = x.recip();
        rsqrt(x) -> T = x.apply(Function::Rsqrt);
        fract(x) -> T = x.fract();
        log(x, base: T) -> T = x.apply(Function::Log) / base.apply(Function::Log);
        to_degrees(x) -> T = x.to_degrees();
        to_radians(x) -> T = x.to_radians();
        powi(x, exponent: i32) -> T = {
            let power = power(x, exponent.lt(0).select(-exponent, exponent).cast(Type::U32));
            exponent.lt(0).select(1.0 / power, power)
        };
        is_nan(x) -> bool = x.is_nan();
        is_finite(x) -> bool = x.is_finite();
        is_infinite(x) -> bool = x.is_infinite();
        is_sign_negative(x) -> bool = x.is_sign_negative();
        is_sign_positive(x) -> bool = !x.is_sign_negative();
    }

    #[track_caller]
    pub fn sin_cos(self) -> Expr<(T, T)> {
        let builder = here();
        Expr::of_values([self.sin().value(&builder), self.cos().value(&builder)])
    }

    #[track_caller]
    pub fn to_bits(self) -> Expr<T::Bits> {
        Expr::of_value(self.value(&here()).bitcast(parts_of::<T::Bits>()[0].ty))
    }

    #[track_caller]
    pub fn from_bits(bits: Expr<T::Bits>) -> Self {
        Expr::of_value(bits.value(&here()).bitcast(parts_of::<T>()[0].ty))
    }
}

impl<T: Integer> Expr<T> {
    aliases! {
        wrapping_add(other: T) -> T = add;
        wrapping_sub(other: T) -> T = sub;
        wrapping_mul(other: T) -> T = mul;
        wrapping_neg() -> T = neg;
        wrapping_shl(by: u32) -> T = shl;
        wrapping_shr(by: u32) -> T = shr;
    }

    methods! {
        saturating_add(x, other: T) -> T = {
            let (sum, down) = (x + other, other.lt(0));
            (sum.lt(x) ^ down).select(down.select(extreme(x, false), extreme(x, true)), sum)
        };
        saturating_sub(x, other: T) -> T = {
            let (difference, up) = (x - other, other.lt(0));
            (difference.gt(x) ^ up).select(up.select(extreme(x, true), extreme(x, false)), difference)
        };
        pow(x, exponent: u32) -> T = power(x, exponent);
        abs_diff(x, other: T) -> T::Unsigned = x.lt(other).select(other - x, x - other);
        unsigned_abs(x) -> T::Unsigned = x.abs();
        is_multiple_of(x, other: T) -> bool = other.eq(0).select(x, x % other.eq(0).select(1.like(x), other)).eq(0);
        count_ones(x) -> u32 = word(x).unary(UnaryOp::CountOnes);
        count_zeros(x) -> u32 = word(!x).unary(UnaryOp::CountOnes);
        leading_zeros(x) -> u32 = leading_zeros(x);
        trailing_zeros(x) -> u32 = word(!x & (x - 1)).unary(UnaryOp::CountOnes);
        reverse_bits(x) -> T = word(x).unary(UnaryOp::ReverseBits) >> (word(x).ty().bits() - x.ty().bits()) as usize;
        swap_bytes(x) -> T = {
            let (bytes, bits) = (x.ty().bytes(), word(x));
            (0..bytes).fold(0.like(bits), |swapped, byte| swapped | ((bits >> (8 * byte)) & 0xff) << (8 * (bytes - 1 - byte)))
        };
        rotate_left(x, by: u32) -> T = rotated(x, by);
        rotate_right(x, by: u32) -> T = rotated(x, -by);
        is_power_of_two(x) -> bool = word(x).unary(UnaryOp::CountOnes).eq(1);
        next_power_of_two(x) -> T = x.le(1).select(1.like(x), (extreme(x, true) >> leading_zeros(x - 1).cast(x.ty())) + 1);
        ilog2(x) -> u32 = {
            x.builder().fault_if(x.le(0), "`ilog2` of a number that is not positive");
            (x.ty().bits() as usize - 1).like(word(x)) - leading_zeros(x)
        };
    }

    #[track_caller]
    pub fn div_ceil(self, by: Self) -> Self {
        let builder = here();
        Expr::of_value(
            div(self, by).value(&builder)
                + rem(self, by).value(&builder).gt(0).cast(parts_of::<T>()[0].ty),
        )
    }

    #[track_caller]
    pub fn div_euclid(self, by: Self) -> Self {
        let builder = here();
        let (quotient, sign) = (div(self, by).value(&builder), by.signum().value(&builder));
        Expr::of_value(rem(self, by).value(&builder).lt(0).select(quotient - sign, quotient))
    }

    #[track_caller]
    pub fn rem_euclid(self, by: Self) -> Self {
        let builder = here();
        let remainder = rem(self, by).value(&builder);
        Expr::of_value(remainder.lt(0).select(remainder + by.abs().value(&builder), remainder))
    }
}

impl<T: Float> Expr<Complex<T>> {
    #[track_caller]
    pub fn new(re: Expr<T>, im: Expr<T>) -> Self {
        let builder = here();
        Expr::of_values([re.value(&builder), im.value(&builder)])
    }

    #[track_caller]
    pub fn conj(self) -> Self {
        Self::new(self.re(), neg(self.im()))
    }

    #[track_caller]
    pub fn scale(self, factor: Expr<T>) -> Self {
        Self::new(mul(self.re(), factor), mul(self.im(), factor))
    }

    #[track_caller]
    pub fn norm_sqr(self) -> Expr<T> {
        add(mul(self.re(), self.re()), mul(self.im(), self.im()))
    }

    #[track_caller]
    pub fn norm(self) -> Expr<T> {
        self.re().hypot(self.im())
    }

    fn re(self) -> Expr<T> {
        super::field(self, |z| &z.re)
    }

    fn im(self) -> Expr<T> {
        super::field(self, |z| &z.im)
    }
}

/// The bits of an integer, with zeros above them, in a type that the IR counts bits in.
fn word(x: Value<'_>) -> Value<'_> {
    x.cast(x.ty().unsigned()).cast(if x.ty().bytes() == 8 { Type::U64 } else { Type::U32 })
}

fn leading_zeros(x: Value<'_>) -> Value<'_> {
    let bits = word(x);
    bits.unary(UnaryOp::LeadingZeros) - (bits.ty().bits() - x.ty().bits()) as usize
}

/// Shift counts are masked, which a rotation by zero relies on.
fn rotated<'b>(x: Value<'b>, by: Value<'b>) -> Value<'b> {
    let (x, by) = (x.cast(x.ty().unsigned()), by.cast(x.ty().unsigned()));
    x << by | x >> -by
}

/// The greatest or the least value of the type of `x`.
fn extreme(x: Value<'_>, greatest: bool) -> Value<'_> {
    let range = x.ty().range();
    x.builder().constant(Scalar::from_integer(x.ty(), if greatest { range.1 } else { range.0 }))
}

/// By squaring, with one pass for each bit that the exponent can have.
fn power<'b>(base: Value<'b>, exponent: Value<'b>) -> Value<'b> {
    let builder = base.builder();
    let (result, square) = (builder.variable(1.like(base)), builder.variable(base));
    let bits = 128 - exponent.range().1.leading_zeros();
    builder.repeat_unrolled(builder.integer(Type::U32, bits as usize), |bit| {
        let (so_far, factor) = (result.get(), square.get());
        result.set((exponent >> bit & 1).ne(0).select(so_far * factor, so_far));
        square.set(factor * factor);
    });
    result.get()
}
