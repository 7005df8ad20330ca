//! The IR's operators and mathematical functions.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum UnaryOp {
    Neg,
    /// Logical on `bool`, bitwise on integers.
    Not,
    /// This and the next two take a `u32` or a `u64`, and give the same type.
    CountOnes,
    LeadingZeros,
    ReverseBits,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum AtomicOp {
    Add,
    /// On floats, this and `Max` pass over a NaN.
    Min,
    Max,
    Exchange,
    /// Changes nothing. It is for a `u64` that a group polls, where groups may wait for one another.
    Load,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BinaryOp {
    Add,
    Sub,
    Mul,
    /// Truncates on integers, where the builder must rule out a zero divisor and `MIN / -1`.
    Div,
    /// On integers only, under the rule of `Div`.
    Rem,
    And,
    Or,
    Xor,
    Shl,
    Shr,
}

impl BinaryOp {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Add => "+",
            Self::Sub => "-",
            Self::Mul => "*",
            Self::Div => "/",
            Self::Rem => "%",
            Self::And => "&",
            Self::Or => "|",
            Self::Xor => "^",
            Self::Shl => "<<",
            Self::Shr => ">>",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Comparison {
    Eq,
    Ne,
    Lt,
    Le,
}

impl Comparison {
    pub fn symbol(self) -> &'static str {
        match self {
            Self::Eq => "==",
            Self::Ne => "!=",
            Self::Lt => "<",
            Self::Le => "<=",
        }
    }
}

mod math {
    pub use libm::*;

    pub fn rsqrt(x: f64) -> f64 {
        1.0 / sqrt(x)
    }

    pub use libm::{cos as near_cos, exp2 as rough_exp2, sin as near_sin, tan as near_tan};

    pub fn rough_recip(x: f64) -> f64 {
        1.0 / x
    }

    pub fn rounded_mul(x: f64, y: f64) -> f64 {
        x * y
    }
}

macro_rules! functions {
    ($($variant:ident $name:ident($($argument:ident),+),)*) => {
        /// A function of C's mathematics library, on `f32` or `f64`.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Function {
            $($variant,)*
        }

        impl Function {
            /// The name of the `f64` form in C.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => stringify!($name),)*
                }
            }

            pub fn evaluate(self, arguments: &[f64]) -> f64 {
                match (self, arguments) {
                    $((Self::$variant, &[$($argument),+]) => math::$name($($argument),+),)*
                    _ => unreachable!("{self:?} was built with {} arguments", arguments.len()),
                }
            }
        }
    };
}

functions! {
    Abs fabs(x), Sqrt sqrt(x), Rsqrt rsqrt(x), Cbrt cbrt(x),
    Exp exp(x), Exp2 exp2(x), ExpM1 expm1(x),
    Log log(x), Log2 log2(x), Log10 log10(x), Log1p log1p(x),
    Sin sin(x), Cos cos(x), Tan tan(x), Asin asin(x), Acos acos(x), Atan atan(x),
    Sinh sinh(x), Cosh cosh(x), Tanh tanh(x), Asinh asinh(x), Acosh acosh(x), Atanh atanh(x),
    Erf erf(x),
    Floor floor(x), Ceil ceil(x), Trunc trunc(x), Round round(x), RoundTiesEven rint(x),
    Pow pow(x, y), Atan2 atan2(y, x), Hypot hypot(x, y), Copysign copysign(x, y), Fmod fmod(x, y),
    Fmin fmin(x, y), Fmax fmax(x, y), Fma fma(x, y, z),
    RoughExp2 rough_exp2(x), RoughRecip rough_recip(x),
    // For angles of up to `NEAR_ANGLE`. Only the pass `sines` makes them.
    NearSin near_sin(x), NearCos near_cos(x), NearTan near_tan(x),
    // A product that no compiler may contract with an addition.
    RoundedMul rounded_mul(x, y),
}

impl Function {
    pub const NEAR_ANGLE: f64 = 1_048_576.0;

    /// Whether it is an `f32` function that may be two units in the last place off, and may flush
    /// subnormal numbers to zero. Every prelude defines those.
    pub fn is_rough(self) -> bool {
        matches!(self, Self::RoughExp2 | Self::RoughRecip)
    }

    /// Whether it takes about as long as a multiplication.
    pub fn is_cheap(self) -> bool {
        use Function::{Abs, Ceil, Copysign, Floor, Fma, Fmax, Fmin, RoundedMul, Trunc};
        matches!(self, Abs | Floor | Ceil | Trunc | Copysign | Fmin | Fmax | Fma | RoundedMul)
    }

    /// Whether its result can jump when an argument's last bit changes.
    pub fn is_discontinuous(self) -> bool {
        use Function::{Ceil, Copysign, Floor, Fmod, Round, RoundTiesEven, Trunc};
        matches!(self, Floor | Ceil | Trunc | Round | RoundTiesEven | Fmod | Copysign)
    }
}
