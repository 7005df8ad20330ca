//! Follows each bit of a value back through shifts, masks and casts.

use std::collections::HashMap;

use super::codes::Code;
use crate::build::{Builder, Value};
use crate::ir::{
    BinaryOp, Expression, Kernel, Operand, PackedOp, RegisterId, Statement, Type, walk,
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Bit {
    /// A register and a place in it. Without one, the bit is zero.
    pub source: Option<(RegisterId, u32)>,
    pub flipped: bool,
}

pub(super) const ZERO: Bit = Bit { source: None, flipped: false };

/// Where the values of a kernel come from. It follows only registers that are never assigned to, so
/// whatever it names still has that value wherever the one that was asked about is in scope.
pub(super) struct Origins<'k> {
    pub kernel: &'k Kernel,
    definitions: HashMap<RegisterId, &'k Expression>,
    /// From the lowest, for the registers that only move the bits of others.
    bits: HashMap<RegisterId, Vec<Bit>>,
    pub codes: HashMap<RegisterId, Code>,
}

impl<'k> Origins<'k> {
    pub fn of(kernel: &'k Kernel) -> Self {
        let (definitions, bits, codes) = Default::default();
        let mut origins = Self { kernel, definitions, bits, codes };
        let varies = |it| matches!(it, Operand::Register(id) if kernel.registers[id].mutable);
        for statement in walk(&kernel.body) {
            let Statement::Let(id, ref expression) = *statement else { continue };
            if varies(Operand::Register(id)) || expression.operands().into_iter().any(varies) {
                continue;
            }
            let ty = kernel.registers[id].ty;
            origins.definitions.insert(id, expression);
            origins.bits.extend(origins.moved(expression, ty).map(|bits| (id, bits)));
            origins.codes.extend(origins.infer_code(id, expression).map(|code| (id, code)));
        }
        origins
    }

    /// Whether a register is known to come from the bits of others.
    pub fn is_traced(&self, id: RegisterId) -> bool {
        self.bits.contains_key(&id) || self.codes.contains_key(&id)
    }

    pub fn definition(&self, value: Operand) -> Option<&'k Expression> {
        let Operand::Register(id) = value else { return None };
        self.definitions.get(&id).copied()
    }

    pub fn bits(&self, value: Operand) -> Vec<Bit> {
        let own = |nth| match value {
            Operand::Constant(scalar) => Bit { flipped: scalar.bits() >> nth & 1 == 1, ..ZERO },
            Operand::Register(id) => Bit { source: Some((id, nth)), ..ZERO },
        };
        match value {
            Operand::Register(id) if let Some(bits) = self.bits.get(&id) => bits.clone(),
            _ => (0..self.kernel.type_of(value).bits()).map(own).collect(),
        }
    }

    /// The type and the registers of the two 16-bit floats that a `word` is made of.
    pub fn halves(&self, word: Operand) -> Option<(Type, [Operand; 2])> {
        let bits = self.bits(word);
        let [low, high] = [&bits[..16], &bits[16..]].map(|half| {
            let (id, _) = stretch(half).filter(|&(_, first)| first == 0)?;
            Some((self.kernel.registers[id].ty, Operand::Register(id)))
        });
        let ((ty, low), (other, high)) = low.zip(high)?;
        (ty == other && matches!(ty, Type::F16 | Type::BF16)).then_some((ty, [low, high]))
    }

    fn moved(&self, expression: &Expression, ty: Type) -> Option<Vec<Bit>> {
        (ty.is_integer() || ty.is_narrow_float()).then_some(())?;
        let len = ty.bits() as usize;
        // A value's bits from the `first` on, with its sign or zeros above them.
        let from = |value: Operand, first: usize| {
            let (bits, is_signed) = (self.bits(value), self.kernel.type_of(value).is_signed());
            let above = if is_signed { bits[bits.len() - 1] } else { ZERO };
            Vec::from_iter((first..first + len).map(|nth| *bits.get(nth).unwrap_or(&above)))
        };
        let raised = |value, by| [vec![ZERO; by], from(value, 0)].concat()[..len].to_vec();
        match *expression {
            Expression::Copy(value) => Some(self.bits(value)),
            Expression::Bitcast(value) if len < 32 => Some(self.bits(value)),
            Expression::Cast(value) if ty.is_integer() => {
                self.kernel.type_of(value).is_integer().then(|| from(value, 0))
            }
            Expression::Binary(op @ (BinaryOp::And | BinaryOp::Or | BinaryOp::Xor), a, b) => {
                self.bits(a).into_iter().zip(self.bits(b)).map(|(a, b)| logic(op, a, b)).collect()
            }
            Expression::Binary(op, value, Operand::Constant(by)) => {
                let is_natural = !ty.is_signed() || self.bits(value)[len - 1] == ZERO;
                let is_power = by.integer() > 0 && by.bits().is_power_of_two();
                let (shift, power) =
                    (by.bits() as usize % len, by.bits().trailing_zeros() as usize);
                match op {
                    BinaryOp::Shl => Some(raised(value, shift)),
                    BinaryOp::Shr => Some(from(value, shift)),
                    BinaryOp::Mul if is_power => Some(raised(value, power)),
                    BinaryOp::Div if is_power && is_natural => Some(from(value, power)),
                    BinaryOp::Rem if is_power && is_natural => {
                        Some([&from(value, 0)[..power], &vec![ZERO; len - power]].concat())
                    }
                    _ => None,
                }
            }
            _ => None,
        }
    }
}

/// `None` unless one of the two is a constant.
fn logic(op: BinaryOp, a: Bit, b: Bit) -> Option<Bit> {
    let (bit, constant) = if a.source.is_none() { (b, a) } else { (a, b) };
    constant.source.is_none().then_some(match (op, constant.flipped) {
        (BinaryOp::And, false) | (BinaryOp::Or, true) => constant,
        (BinaryOp::Xor, true) => Bit { flipped: !bit.flipped, ..bit },
        _ => bit,
    })
}

/// The register and the place in its low word from which these `bits` come as they are.
pub(super) fn stretch(bits: &[Bit]) -> Option<(RegisterId, u32)> {
    let (id, first) = bits[0].source?;
    let expected = (first..u32::BITS).map(|nth| Bit { source: Some((id, nth)), ..ZERO });
    bits.iter().copied().eq(expected.take(bits.len())).then_some((id, first))
}

/// A register's low bits.
pub(super) fn word(builder: &Builder, id: RegisterId) -> Value<'_> {
    let value = builder.value(Operand::Register(id));
    value.bitcast(value.ty().unsigned()).cast(Type::U32)
}

/// The word of these `bits`, if they are whole bytes of up to two registers.
pub(super) fn permuted<'b>(builder: &'b Builder, bits: &[Bit]) -> Option<Value<'b>> {
    if let Some((id, _)) = stretch(bits) {
        return Some(word(builder, id));
    }
    let byte = |bits| stretch(bits).filter(|(_, first)| first.is_multiple_of(8));
    let bytes = bits.chunks(8).map(byte).collect::<Option<Vec<_>>>()?;
    let sources = [bytes[0].0, bytes[3].0];
    let picks = bytes.iter().rev().try_fold(0, |picks, &(id, first)| {
        Some(picks << 4 | (4 * sources.iter().position(|&it| it == id)? + first as usize / 8))
    })?;
    let [a, b] = sources.map(|id| word(builder, id));
    Some(builder.packed(PackedOp::Permute, &[a, b, builder.integer(Type::U32, picks)]))
}
