//! Types and values, and the arithmetic on them that defines the IR.

use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};

use super::{AtomicOp, BinaryOp, Comparison, Function, UnaryOp};

/// The type of a register or of an array's elements. Floats narrower than `f32` are for storage
/// only: they can be moved and cast, and take no part in arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Type {
    Bool,
    I8,
    I16,
    I32,
    I64,
    U8,
    U16,
    U32,
    U64,
    F8E4M3,
    F8E5M2,
    F16,
    BF16,
    F32,
    F64,
}

impl Type {
    /// The name in generated source.
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub const fn bytes(self) -> usize {
        match self {
            Self::Bool | Self::I8 | Self::U8 | Self::F8E4M3 | Self::F8E5M2 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    pub fn bits(self) -> u32 {
        8 * self.bytes() as u32
    }

    pub fn is_signed(self) -> bool {
        matches!(self, Self::I8 | Self::I16 | Self::I32 | Self::I64)
    }

    pub fn is_integer(self) -> bool {
        self.is_signed() || matches!(self, Self::U8 | Self::U16 | Self::U32 | Self::U64)
    }

    pub fn is_float(self) -> bool {
        !self.is_integer() && self != Self::Bool
    }

    pub fn is_narrow_float(self) -> bool {
        self.is_float() && self.bytes() < 4
    }

    /// The unsigned integer of the same size.
    pub fn unsigned(self) -> Self {
        [Self::U8, Self::U16, Self::U32, Self::U64][self.bytes().ilog2() as usize]
    }

    /// The greatest finite value of a float type.
    pub fn greatest_float(self) -> f64 {
        match self {
            Self::F8E4M3 => 448.0,
            Self::F8E5M2 => 57_344.0,
            Self::F16 => f16::MAX.into(),
            Self::BF16 => bf16::MAX.into(),
            Self::F32 => f32::MAX.into(),
            _ => f64::MAX,
        }
    }

    /// The least and the greatest value of an integer type or of `bool`.
    pub fn range(self) -> (i128, i128) {
        let count = if self == Self::Bool { 2 } else { 1_i128 << self.bits() };
        if self.is_signed() { (-count / 2, count / 2 - 1) } else { (0, count - 1) }
    }
}

/// A value of any [`Type`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scalar {
    ty: Type,
    /// As in memory, extended with zeros.
    bits: u64,
}

impl Scalar {
    /// As a kernel prints it, with this many `decimals` if it is a float.
    pub fn show(self, decimals: usize) -> String {
        match self.ty {
            Type::Bool => (self.bits != 0).to_string(),
            ty if ty.is_integer() => self.integer().to_string(),
            _ => format!("{:.decimals$}", self.float()),
        }
    }

    /// Keeps as many low bits as the type has.
    pub fn from_bits(ty: Type, bits: u64) -> Self {
        let bits = bits & (u64::MAX >> (64 - ty.bits()));
        Self { ty, bits: if ty == Type::Bool { (bits != 0).into() } else { bits } }
    }

    /// Converts as `as` does, wrapping around.
    pub fn from_integer(ty: Type, value: i128) -> Self {
        match ty {
            Type::Bool => (value != 0).into(),
            Type::F64 => Self::from_float(ty, value as f64),
            Type::F32 => Self::from_float(ty, (value as f32).into()),
            _ if ty.is_float() => {
                // Rounded to odd, as in `rounded_to_odd`.
                let magnitude = value.unsigned_abs();
                let dropped = u128::MAX.unbounded_shr(magnitude.leading_zeros() + 24);
                let odd = (magnitude | ((magnitude & dropped) + dropped)) & !dropped;
                Self::from_float(ty, (odd as f64).copysign(value as f64))
            }
            _ => Self::from_bits(ty, value as u64),
        }
    }

    /// Converts as `as` does, saturating.
    pub fn from_float(ty: Type, value: f64) -> Self {
        let bits = match ty {
            Type::Bool => (value != 0.0).into(),
            Type::F8E4M3 => F8E4M3::from_f32(rounded_to_odd(value)).to_bits().into(),
            Type::F8E5M2 => F8E5M2::from_f32(rounded_to_odd(value)).to_bits().into(),
            Type::F16 => f16::from_f32(rounded_to_odd(value)).to_bits().into(),
            Type::BF16 => bf16::from_f32(rounded_to_odd(value)).to_bits().into(),
            Type::F32 => (value as f32).to_bits().into(),
            Type::F64 => value.to_bits(),
            _ => (value as i128).clamp(ty.range().0, ty.range().1) as u64,
        };
        Self::from_bits(ty, bits)
    }

    pub fn ty(self) -> Type {
        self.ty
    }

    pub fn bits(self) -> u64 {
        self.bits
    }

    /// The value of an integer or a `bool`.
    pub fn integer(self) -> i128 {
        let unused = 64 - self.ty.bits();
        if self.ty.is_signed() {
            ((self.bits << unused) as i64 >> unused).into()
        } else {
            self.bits.into()
        }
    }

    pub fn float(self) -> f64 {
        match self.ty {
            Type::F8E4M3 => F8E4M3::from_bits(self.bits as u8).to_f64(),
            Type::F8E5M2 => F8E5M2::from_bits(self.bits as u8).to_f64(),
            Type::F16 => f16::from_bits(self.bits as u16).to_f64(),
            Type::BF16 => bf16::from_bits(self.bits as u16).to_f64(),
            Type::F32 => f32::from_bits(self.bits as u32).into(),
            Type::F64 => f64::from_bits(self.bits),
            _ => self.integer() as f64,
        }
    }

    pub fn cast(self, to: Type) -> Self {
        if self.ty.is_float() {
            Self::from_float(to, self.float())
        } else {
            Self::from_integer(to, self.integer())
        }
    }

    pub fn unary(self, op: UnaryOp) -> Self {
        match op {
            UnaryOp::Neg if self.ty.is_float() => Self::from_float(self.ty, -self.float()),
            UnaryOp::Neg => Self::from_bits(self.ty, self.bits.wrapping_neg()),
            UnaryOp::Not if self.ty == Type::Bool => (self.bits == 0).into(),
            UnaryOp::Not => Self::from_bits(self.ty, !self.bits),
            UnaryOp::CountOnes => Self::from_bits(self.ty, self.bits.count_ones().into()),
            UnaryOp::LeadingZeros => {
                Self::from_bits(self.ty, (self.bits.leading_zeros() - (64 - self.ty.bits())).into())
            }
            UnaryOp::ReverseBits => {
                Self::from_bits(self.ty, self.bits.reverse_bits() >> (64 - self.ty.bits()))
            }
        }
    }

    /// `None` where the operation is undefined.
    pub fn binary(self, op: BinaryOp, other: Self) -> Option<Self> {
        if self.ty.is_float() {
            // An f64 has over twice the digits of an f32, so rounding twice is rounding once.
            let (a, b) = (self.float(), other.float());
            let value = match op {
                BinaryOp::Add => a + b,
                BinaryOp::Sub => a - b,
                BinaryOp::Mul => a * b,
                BinaryOp::Div => a / b,
                _ => return None,
            };
            return Some(Self::from_float(self.ty, value));
        }
        let (a, b) = (self.integer(), other.integer());
        let shift = b as u32 & (self.ty.bits() - 1);
        let value = match op {
            BinaryOp::Add => a + b,
            BinaryOp::Sub => a - b,
            BinaryOp::Mul => a.wrapping_mul(b),
            BinaryOp::Div | BinaryOp::Rem if b == 0 || (a, b) == (self.ty.range().0, -1) => {
                return None;
            }
            BinaryOp::Div => a / b,
            BinaryOp::Rem => a % b,
            BinaryOp::And => a & b,
            BinaryOp::Or => a | b,
            BinaryOp::Xor => a ^ b,
            BinaryOp::Shl => a << shift,
            BinaryOp::Shr => a >> shift,
        };
        Some(Self::from_bits(self.ty, value as u64))
    }

    /// What an element that holds this becomes.
    pub fn updated(self, op: AtomicOp, value: Self) -> Self {
        let holds = |a: Self, comparison, b| a.compare(comparison, b).bits != 0;
        let replaced = match op {
            AtomicOp::Add => return self.binary(BinaryOp::Add, value).unwrap_or(self),
            AtomicOp::Exchange => true,
            AtomicOp::Load => false,
            AtomicOp::Min => {
                holds(value, Comparison::Lt, self) || holds(self, Comparison::Ne, self)
            }
            AtomicOp::Max => {
                holds(self, Comparison::Lt, value) || holds(self, Comparison::Ne, self)
            }
        };
        if replaced { value } else { self }
    }

    pub fn compare(self, comparison: Comparison, other: Self) -> Self {
        let order = if self.ty.is_float() {
            self.float().partial_cmp(&other.float())
        } else {
            Some(self.integer().cmp(&other.integer()))
        };
        Self::from(match comparison {
            Comparison::Eq => order.is_some_and(|order| order.is_eq()),
            Comparison::Ne => order.is_none_or(|order| order.is_ne()),
            Comparison::Lt => order.is_some_and(|order| order.is_lt()),
            Comparison::Le => order.is_some_and(|order| order.is_le()),
        })
    }

    /// Evaluates in `f64` and rounds to `ty`.
    pub fn call(function: Function, ty: Type, arguments: &[f64]) -> Self {
        let value = match (function, ty, arguments) {
            (Function::Fma, Type::F32, &[x, y, z]) => (x as f32).mul_add(y as f32, z as f32).into(),
            _ => function.evaluate(arguments),
        };
        Self::from_float(ty, value)
    }
}

/// The `f32` that rounds to a narrower float as `value` itself would: a tie only if that is one.
fn rounded_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    let truncated = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(truncated | u32::from(f64::from(nearest) != value))
}

impl From<bool> for Scalar {
    fn from(value: bool) -> Self {
        Self { ty: Type::Bool, bits: value.into() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arithmetic_follows_release_rust() {
        let int = |ty, value| Scalar::from_integer(ty, value);
        let apply = |a: Scalar, op, b| a.binary(op, int(a.ty(), b)).map(Scalar::integer);
        assert_eq!(apply(int(Type::I32, i32::MAX.into()), BinaryOp::Add, 1), Some(i32::MIN.into()));
        assert_eq!(apply(int(Type::I8, -7), BinaryOp::Div, 2), Some(-3));
        assert_eq!(apply(int(Type::I8, -128), BinaryOp::Div, -1), None);
        assert_eq!(apply(int(Type::U8, 1), BinaryOp::Rem, 0), None);
        assert_eq!(apply(int(Type::I16, -8), BinaryOp::Shr, 17), Some(-4));
        assert_eq!(Scalar::from_float(Type::U8, 300.0).integer(), 255);
        assert_eq!(Scalar::from_float(Type::I64, f64::NAN).integer(), 0);
        assert_eq!(int(Type::I8, -1).cast(Type::U16).integer(), 65535);
    }
}
