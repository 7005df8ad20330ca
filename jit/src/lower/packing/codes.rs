//! Whole numbers that are a few bits of a word plus a constant, as quantised values are.
//!
//! Put into the mantissa of 2²³, a field gives the `f32` that is 2²³ more than it. One subtraction
//! removes that, and applies the constant too. A sign is a flipped top bit and a constant.

use super::bits::{Bit, Origins, ZERO, word};
use crate::build::{Builder, IntoValue, Value};
use crate::ir::{BinaryOp, Expression, Operand, PackedOp, RegisterId, Scalar, Type};

/// The widest field, and the greatest constant. Every sum of these is exact in an `f32`.
const WIDEST: usize = 16;
const FURTHEST: f64 = (1 << 20) as f64;

/// The number `(field ^ flips) + offset`.
#[derive(Clone, Copy)]
pub(super) struct Code {
    source: RegisterId,
    first: usize,
    width: usize,
    flips: usize,
    offset: f64,
}

/// The bits that a float's mantissa stores.
pub(super) fn mantissa_bits(ty: Type) -> usize {
    match ty {
        Type::F8E5M2 => 2,
        Type::F8E4M3 => 3,
        Type::BF16 => 7,
        Type::F16 => 10,
        _ => 23,
    }
}

/// Whether a type has every whole number of a range.
pub(super) fn holds(ty: Type, [least, greatest]: [f64; 2]) -> bool {
    let exact = 2 << mantissa_bits(ty);
    let (low, high) = if ty.is_float() { (-exact, exact) } else { ty.range() };
    ty != Type::Bool && low as f64 <= least && greatest <= high as f64
}

impl Origins<'_> {
    pub fn code(&self, value: Operand) -> Option<Code> {
        let Operand::Register(id) = value else { return None };
        let own = || Code::of_bits(&self.bits(value), self.kernel.type_of(value));
        self.codes.get(&id).copied().or_else(own).filter(|_| !self.kernel.registers[id].mutable)
    }

    pub(super) fn infer_code(&self, id: RegisterId, expression: &Expression) -> Option<Code> {
        let moved = |value, by: f64| {
            let code = self.code(value).filter(|_| by.fract() == 0.0)?;
            Some(Code { offset: code.offset + by, ..code })
        };
        let code = match *expression {
            Expression::Copy(value) | Expression::Cast(value) => self.code(value),
            Expression::Binary(BinaryOp::Add, value, Operand::Constant(by))
            | Expression::Binary(BinaryOp::Add, Operand::Constant(by), value) => {
                moved(value, by.float())
            }
            Expression::Binary(BinaryOp::Sub, value, Operand::Constant(by)) => {
                moved(value, -by.float())
            }
            _ => None,
        };
        code.filter(|it| {
            it.offset.abs() <= FURTHEST && holds(self.kernel.registers[id].ty, it.range())
        })
    }
}

impl Code {
    fn of_bits(bits: &[Bit], ty: Type) -> Option<Self> {
        let (source, first) = bits[0].source.filter(|_| ty.is_integer())?;
        let follows = |(bit, nth): &(&Bit, u32)| bit.source == Some((source, *nth));
        let width = bits.iter().zip(first..u32::BITS).take_while(follows).count();
        let (field, above) =
            bits.split_at_checked(width).filter(|_| (1..=WIDEST).contains(&width))?;
        let is_signed = ty.is_signed() && above.iter().all(|bit| *bit == field[width - 1]);
        (is_signed || above.iter().all(|bit| *bit == ZERO)).then_some(())?;
        let flips = field.iter().rev().fold(0, |flips, bit| flips << 1 | usize::from(bit.flipped));
        let sign = usize::from(is_signed) << (width - 1);
        Some(Self {
            source,
            first: first as usize,
            width,
            flips: flips ^ sign,
            offset: -(sign as f64),
        })
    }

    pub fn range(self) -> [f64; 2] {
        [self.offset, self.offset + self.mask() as f64]
    }

    /// As a `u32`, if it is just its field.
    pub fn as_integer(self, builder: &Builder) -> Option<Value<'_>> {
        (self.flips == 0 && self.offset == 0.0)
            .then(|| (word(builder, self.source) >> self.first) & self.mask())
    }

    /// The same as an index to elements of this `size`, if its offset in bytes fits one. A shift and
    /// a mask then give the offsets for the fields of all four bytes.
    pub fn as_index(self, size: usize, builder: &Builder) -> Option<Value<'_>> {
        let (place, raised) = (self.first % 8, size.ilog2() as usize);
        let fits = self.width + place.max(raised) <= 8;
        (fits && self.flips == 0 && self.offset == 0.0).then_some(())?;
        let bits = word(builder, self.source);
        let bits = if place < raised { bits << (raised - place) } else { bits >> (place - raised) };
        let offsets = bits & (self.mask() * size * 0x0101_0101);
        Some(
            builder.packed(
                PackedOp::ByteOver,
                &[offsets, (self.first / 8).like(bits), size.like(bits)],
            ),
        )
    }

    pub fn as_f32(self, builder: &Builder) -> Value<'_> {
        // A lesser power of two serves a field that lies higher, so one shift does for a whole word.
        let room = mantissa_bits(Type::F32);
        let place = Some(self.first % 16).filter(|it| it + self.width <= room).unwrap_or(0);
        let base = f64::from(1 << (room - place));
        let bits = word(builder, self.source) >> (self.first - place);
        let flips = bits_of(Type::F32, base) | self.flips << place;
        let masks = [self.mask() << place, flips].map(|it| it.like(bits));
        builder.packed(PackedOp::MaskXor, &[bits, masks[0], masks[1]]).bitcast(Type::F32)
            - (base - self.offset)
    }

    /// Two codes as a pair of 16-bit floats, if the mantissa of that type has room for them.
    pub fn as_pair(codes: [Self; 2], ty: Type, builder: &Builder) -> Option<Value<'_>> {
        let base = f64::from(1 << mantissa_bits(ty));
        let fits = |it: &Self| {
            it.width <= mantissa_bits(ty).min(8) && holds(ty, [it.offset - base, it.offset - base])
        };
        codes.iter().all(fits).then_some(())?;
        let both = |half: &dyn Fn(Self) -> usize| {
            builder.integer(Type::U32, half(codes[0]) | half(codes[1]) << 16)
        };
        let [low, high] = codes.map(|it| word(builder, it.source) >> (it.first % 8));
        let picks = ((codes[0].first / 8) | (4 + codes[1].first / 8) << 8).like(low);
        let bytes = builder.packed(PackedOp::Permute, &[low, high, picks]);
        let (mask, flips) = (both(&Self::mask), both(&|it| bits_of(ty, base) | it.flips));
        let raised = builder.packed(PackedOp::MaskXor, &[bytes, mask, flips]);
        let (one, rest) = (both(&|_| bits_of(ty, 1.0)), both(&|it| bits_of(ty, it.offset - base)));
        Some(builder.packed(PackedOp::Fma(ty), &[raised, one, rest]))
    }

    fn mask(self) -> usize {
        (1 << self.width) - 1
    }
}

pub(super) fn bits_of(ty: Type, number: f64) -> usize {
    Scalar::from_float(ty, number).bits() as usize
}
