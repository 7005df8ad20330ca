//! 8-bit floats, which are widened two at a time.

use super::bits::{Origins, stretch, word};
use crate::build::{Builder, Value};
use crate::ir::{Expression, Operand, PackedOp, RegisterId, Type};

/// The `nth` byte of a word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct FloatByte {
    ty: Type,
    source: RegisterId,
    pub nth: usize,
}

impl FloatByte {
    /// It and its neighbour, as a pair of `f16`s.
    pub fn pair(self, builder: &Builder) -> Value<'_> {
        builder
            .packed(PackedOp::Widen(self.ty), &[word(builder, self.source) >> (self.nth / 2 * 16)])
    }

    pub fn begins_pair_with(self, next: Self) -> bool {
        self.nth.is_multiple_of(2) && next == Self { nth: self.nth + 1, ..self }
    }
}

impl Origins<'_> {
    /// The 8-bit float that a `value` is converted from, if it is a byte of a word.
    pub fn widened_byte(&self, value: Operand) -> Option<FloatByte> {
        let Expression::Cast(from) = *self.definition(value)? else { return None };
        let ty = self.kernel.type_of(from);
        let (source, first) = stretch(&self.bits(from)).filter(|(_, it)| it.is_multiple_of(8))?;
        (ty.is_float() && ty.bytes() == 1).then_some(FloatByte {
            ty,
            source,
            nth: first as usize / 8,
        })
    }
}
