//! Instructions on the bytes or the 16-bit floats of a `u32`, whose first part is in the low bits.
//!
//! Only [`packing`](crate::lower::packing) emits them, and only CUDA spells them.

use super::{Scalar, Type};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PackedOp {
    /// Of the eight bytes of two words, those that the four low nibbles of a third number.
    Permute,
    /// `(a & b) ^ c`. With two constants, a compiler would make two instructions of it.
    MaskXor,
    /// The byte of a word that a second operand numbers, over a third that divides it. As an index
    /// to elements of that size, it costs one instruction.
    ByteOver,
    /// Two `f32`s, each rounded to this type.
    Narrow(Type),
    /// The two low bytes, which are 8-bit floats of this type, as `f16`s.
    Widen(Type),
    /// `a · b + c` on pairs of this type, rounded once.
    Fma(Type),
}

impl PackedOp {
    /// The helper that spells it.
    pub fn name(self) -> String {
        match self {
            Self::Permute => "permute_bytes".to_owned(),
            Self::MaskXor => "mask_xor".to_owned(),
            Self::ByteOver => "byte_over".to_owned(),
            Self::Narrow(ty) => format!("f32_to_{}x2", ty.name()),
            Self::Widen(ty) => format!("{}x2_to_f16x2", ty.name()),
            Self::Fma(ty) => format!("fma_{}x2", ty.name()),
        }
    }

    pub fn evaluate(self, operands: &[Scalar]) -> Scalar {
        let bits = |nth: usize| operands[nth].bits();
        let pair = |half: &dyn Fn(usize) -> Scalar| half(0).bits() | half(1).bits() << 16;
        let word = match self {
            Self::Permute => {
                let bytes = (bits(0) | bits(1) << 32).to_le_bytes();
                let pick = |nth| bytes[bits(2) as usize >> (4 * nth) & 7];
                u32::from_le_bytes(std::array::from_fn(pick)).into()
            }
            Self::MaskXor => (bits(0) & bits(1)) ^ bits(2),
            Self::ByteOver => (bits(0) >> (8 * bits(1)) & 0xff) / bits(2),
            Self::Narrow(ty) => pair(&|half| operands[half].cast(ty)),
            Self::Widen(ty) => {
                pair(&|half| Scalar::from_bits(ty, bits(0) >> (8 * half)).cast(Type::F16))
            }
            Self::Fma(ty) => pair(&|half| {
                let number = |nth| Scalar::from_bits(ty, bits(nth) >> (16 * half)).float();
                Scalar::from_float(ty, number(0) * number(1) + number(2))
            }),
        };
        Scalar::from_bits(Type::U32, word)
    }
}
