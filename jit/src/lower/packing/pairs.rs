//! Computes two 16-bit floats at a time.
//!
//! If the operands of a sum or a product are exact in the narrow type, then computing it in `f32` and
//! rounding gives what the narrow instruction does, since an `f32` has over twice the digits.

use std::collections::HashMap;

use super::bits::{Origins, permuted};
use super::codes::{Code, bits_of, holds};
use crate::build::{Builder, Value, packed};
use crate::ir::{BinaryOp, Expression, Function, Operand, PackedOp, Type};

pub(super) struct Pairs<'a, 'b> {
    builder: &'b Builder,
    origins: &'a Origins<'a>,
    ty: Type,
    known: HashMap<[Operand; 2], Value<'b>>,
}

impl<'a, 'b> Pairs<'a, 'b> {
    pub fn new(builder: &'b Builder, origins: &'a Origins<'a>, ty: Type) -> Self {
        Self { builder, origins, ty, known: HashMap::new() }
    }

    /// The word of two floats, each rounded to the narrow type.
    pub fn of(&mut self, halves: [Operand; 2]) -> Value<'b> {
        let halves = halves.map(|half| self.before_casts(half));
        if let Some(&known) = self.known.get(&halves) {
            return known;
        }
        let pair = (self.decoded(halves).or_else(|| self.computed(halves)))
            .unwrap_or_else(|| self.joined(halves));
        self.known.insert(halves, pair);
        pair
    }

    fn decoded(&self, [low, high]: [Operand; 2]) -> Option<Value<'b>> {
        if let [Some(low), Some(high)] = [low, high].map(|it| self.origins.widened_byte(it)) {
            return (self.ty == Type::F16 && low.begins_pair_with(high))
                .then(|| low.pair(self.builder));
        }
        Code::as_pair([self.origins.code(low)?, self.origins.code(high)?], self.ty, self.builder)
    }

    fn computed(&mut self, [low, high]: [Operand; 2]) -> Option<Value<'b>> {
        let ((op, low), (other, high)) = (self.arithmetic(low)?, self.arithmetic(high)?);
        (op == other && low.iter().chain(&high).all(|&it| self.is_exact(it))).then_some(())?;
        let [a, b] = [0, 1].map(|nth| self.of([low[nth], high[nth]]));
        let both = |number| self.builder.integer(Type::U32, bits_of(self.ty, number) * 0x1_0001);
        let operands = match op {
            BinaryOp::Add => [b, both(1.0), a],
            BinaryOp::Sub => [b, both(-1.0), a],
            // Adding a positive zero would lose the sign of a negative one.
            _ => [a, b, both(-0.0)],
        };
        Some(self.builder.packed(PackedOp::Fma(self.ty), &operands))
    }

    fn joined(&self, halves: [Operand; 2]) -> Value<'b> {
        let values = halves.map(|half| self.builder.value(half));
        let is_wide =
            |it: &Value<'_>| it.ty() != self.ty && matches!(it.operand(), Operand::Register(_));
        if values.iter().any(is_wide) {
            return self
                .builder
                .packed(PackedOp::Narrow(self.ty), &values.map(|it| it.cast(Type::F32)));
        }
        let values = values.map(|it| it.cast(self.ty));
        let bits = values.map(|it| self.origins.bits(it.operand())).concat();
        permuted(self.builder, &bits).unwrap_or_else(|| packed(&values))
    }

    /// What rounds to the same narrow float.
    fn before_casts(&self, mut value: Operand) -> Operand {
        while let Some(&(Expression::Cast(from) | Expression::Copy(from))) =
            self.origins.definition(value)
            && [self.ty, Type::F32].contains(&self.origins.kernel.type_of(from))
        {
            value = from;
        }
        value
    }

    fn arithmetic(&self, value: Operand) -> Option<(BinaryOp, [Operand; 2])> {
        use BinaryOp::{Add, Mul, Sub};
        match *self.origins.definition(value)? {
            Expression::Binary(op @ (Add | Sub | Mul), a, b) => Some((op, [a, b])),
            Expression::Call(Function::RoundedMul, ref it) => Some((Mul, [it[0], it[1]])),
            _ => None,
        }
    }

    /// Whether rounding an `f32` to the narrow type leaves it as it is.
    fn is_exact(&self, value: Operand) -> bool {
        let range = |value| self.origins.code(value).map(Code::range);
        // As where a zero point is taken from a quantised value.
        let difference = || {
            let (BinaryOp::Sub, [a, b]) = self.arithmetic(value)? else { return None };
            range(a).zip(range(b)).map(|(a, b)| [a[0] - b[1], a[1] - b[0]])
        };
        match (value, self.origins.definition(value)) {
            (Operand::Constant(it), _) => it.cast(self.ty).float() == it.float(),
            (_, Some(&Expression::Cast(from))) if self.origins.kernel.type_of(from) == self.ty => {
                true
            }
            _ if self.ty == Type::F16 && self.origins.widened_byte(value).is_some() => true,
            _ => range(value).or_else(difference).is_some_and(|range| holds(self.ty, range)),
        }
    }
}
