//! Values with Rust's operators. Constants fold as they are built, so that a check which shapes
//! make needless is never emitted.

use std::ops;

use super::Builder;
use crate::ir::{BinaryOp, Comparison, Expression, Function, Operand, Scalar, Type, UnaryOp, WARP};

/// The result of an expression in a kernel under construction.
#[derive(Clone, Copy)]
pub struct Value<'b> {
    builder: &'b Builder,
    operand: Operand,
    ty: Type,
}

/// A value, or a Rust number that takes the type of the value that it meets.
pub trait IntoValue<'b> {
    fn like(self, other: Value<'b>) -> Value<'b>;
}

impl<'b> IntoValue<'b> for Value<'b> {
    fn like(self, other: Value<'b>) -> Value<'b> {
        assert_eq!(self.ty, other.ty, "the IR converts nothing implicitly");
        self
    }
}

impl<'b> IntoValue<'b> for f64 {
    fn like(self, other: Value<'b>) -> Value<'b> {
        other.builder.float(other.ty, self)
    }
}

impl<'b> IntoValue<'b> for usize {
    fn like(self, other: Value<'b>) -> Value<'b> {
        other.builder.integer(other.ty, self)
    }
}

impl<'b> Value<'b> {
    pub(super) fn new(builder: &'b Builder, operand: Operand, ty: Type) -> Self {
        Self { builder, operand, ty }
    }

    pub fn operand(self) -> Operand {
        self.operand
    }

    pub fn builder(self) -> &'b Builder {
        self.builder
    }

    pub fn ty(self) -> Type {
        self.ty
    }

    fn scalar(self) -> Option<Scalar> {
        match self.operand {
            Operand::Constant(scalar) => Some(scalar),
            Operand::Register(_) => None,
        }
    }

    /// The value of an integer or a `bool`, if there is only one that it can have.
    pub fn known(self) -> Option<i128> {
        Some(self.range())
            .filter(|range| range.0 == range.1 && !self.ty.is_float())
            .map(|range| range.0)
    }

    /// The least and the greatest value that an integer can have.
    pub fn range(self) -> (i128, i128) {
        self.builder.state().ranges.of(self.operand)
    }

    /// A power of two that this integer is known to be a multiple of.
    pub fn multiple(self) -> usize {
        1 << self.builder.state().multiples.zeros(self.operand).min(usize::BITS - 1)
    }

    /// This integer, which the caller knows to lie within `bounds`.
    pub fn within(self, bounds: (i128, i128)) -> Self {
        let known = self.range();
        let range = (known.0.max(bounds.0), known.1.min(bounds.1));
        if range == known || range.0 > range.1 {
            self
        } else {
            self.builder.emit_within(self.ty, Expression::Copy(self.operand), range)
        }
    }

    /// The same bits as another type of the same size.
    pub fn bitcast(self, to: Type) -> Self {
        match self.scalar() {
            _ if self.ty == to => self,
            _ if self.ty.is_integer() && to.is_integer() => self.cast(to),
            Some(scalar) => self.builder.constant(Scalar::from_bits(to, scalar.bits())),
            None => self.builder.emit(to, Expression::Bitcast(self.operand)),
        }
    }

    /// This value as the `lane` of the warp has it. Only the lane's low five bits count.
    pub fn shuffle(self, lane: Self) -> Self {
        let (bits, word) =
            (self.ty.unsigned(), if self.ty.bytes() == 8 { Type::U64 } else { Type::U32 });
        let value = if self.ty.is_float() { self.bitcast(bits) } else { self }.cast(word).operand;
        let lane = (lane.cast(Type::U32) & (WARP - 1)).operand;
        let shuffled = self.builder.emit(word, Expression::Shuffle { value, lane });
        if self.ty.is_float() {
            shuffled.cast(bits).bitcast(self.ty)
        } else {
            shuffled.cast(self.ty)
        }
    }

    /// A bit for each lane of the warp in which this condition holds.
    pub fn ballot(self) -> Self {
        self.builder.emit(Type::U32, Expression::Ballot(self.operand))
    }

    pub fn cast(self, to: Type) -> Self {
        let narrow = self.ty.is_narrow_float() || to.is_narrow_float();
        match self.scalar() {
            _ if self.ty == to => self,
            Some(scalar) => self.builder.constant(scalar.cast(to)),
            None if narrow && self.ty != Type::F32 && to != Type::F32 => {
                self.on_the_way_to(to).cast(to)
            }
            None => self.builder.emit(to, Expression::Cast(self.operand)),
        }
    }

    /// `then` where this condition holds, and `otherwise` elsewhere.
    pub fn select(self, then: Self, otherwise: impl IntoValue<'b>) -> Self {
        let otherwise = otherwise.like(then);
        match self.known() {
            Some(0) => otherwise,
            Some(_) => then,
            None => {
                let select = Expression::Select(self.operand, then.operand, otherwise.operand);
                self.builder.emit(then.ty, select)
            }
        }
    }

    /// Calls a `function` with this as its first argument.
    pub fn call(self, function: Function, others: &[Self]) -> Self {
        let others = others.iter().map(|other| other.like(self).operand);
        let arguments = std::iter::once(self.operand).chain(others).collect();
        self.builder.emit(self.ty, Expression::Call(function, arguments))
    }

    pub fn apply(self, function: Function) -> Self {
        self.call(function, &[])
    }

    pub fn eq(self, other: impl IntoValue<'b>) -> Self {
        self.compare(Comparison::Eq, other.like(self))
    }

    pub fn ne(self, other: impl IntoValue<'b>) -> Self {
        self.compare(Comparison::Ne, other.like(self))
    }

    pub fn lt(self, other: impl IntoValue<'b>) -> Self {
        self.compare(Comparison::Lt, other.like(self))
    }

    pub fn le(self, other: impl IntoValue<'b>) -> Self {
        self.compare(Comparison::Le, other.like(self))
    }

    pub fn gt(self, other: impl IntoValue<'b>) -> Self {
        other.like(self).lt(self)
    }

    pub fn ge(self, other: impl IntoValue<'b>) -> Self {
        other.like(self).le(self)
    }

    /// The lesser of the two, or `other` if they have no order.
    pub fn at_most(self, other: impl IntoValue<'b>) -> Self {
        let other = other.like(self);
        self.lt(other).select(self, other)
    }

    /// This integer as the divisor of `dividend`. Where Rust would panic, it faults and is one.
    pub fn checked_divisor(self, dividend: Self) -> Self {
        let constant = |value| self.builder.constant(Scalar::from_integer(self.ty, value));
        let mut invalid = self.eq(0);
        self.builder.fault_if(invalid, "integer division by zero");
        if self.ty.is_signed() {
            let overflows = self.eq(constant(-1)) & dividend.eq(constant(self.ty.range().0));
            self.builder.fault_if(overflows, "integer division overflows");
            invalid = invalid | overflows;
        }
        invalid.select(constant(1), self)
    }

    pub fn compare(self, comparison: Comparison, other: Self) -> Self {
        if let Some((a, b)) = self.scalar().zip(other.scalar()) {
            return self.builder.constant(a.compare(comparison, b));
        }
        self.builder.emit(Type::Bool, Expression::Compare(comparison, self.operand, other.operand))
    }

    pub fn unary(self, op: UnaryOp) -> Self {
        match self.scalar() {
            Some(scalar) => self.builder.constant(scalar.unary(op)),
            None => self.builder.emit(self.ty, Expression::Unary(op, self.operand)),
        }
    }

    /// This integer as a multiple of `unit` and a rest, if it was built as such a sum.
    fn split_at_multiple(self, unit: i128) -> Option<[Self; 2]> {
        let addends = self.builder.state().ranges.addends(self.operand)?;
        let [a, b] = addends.map(|addend| self.builder.value(addend));
        [[a, b], [b, a]].into_iter().find(|[whole, _]| whole.is_multiple_of(unit))
    }

    fn is_multiple_of(self, unit: i128) -> bool {
        unit > 1 && self.multiple() as i128 % unit == 0
    }

    pub fn binary(self, op: BinaryOp, other: Self) -> Self {
        use BinaryOp::{Add, And, Div, Mul, Or, Rem, Shl, Shr, Sub};
        if let Some(folded) = self.scalar().zip(other.scalar()).and_then(|(a, b)| a.binary(op, b)) {
            return self.builder.constant(folded);
        }
        if matches!(op, Div | Rem) && self.ty.is_integer() {
            let (dividend, divisor) = (self.range(), other.range());
            if dividend.0 >= 0 && dividend.1 < divisor.0 {
                return if op == Rem { self } else { 0.like(self) };
            }
            if op == Rem && other.known().is_some_and(|by| self.is_multiple_of(by)) {
                return 0.like(self);
            }
            if let Some([whole, rest]) = other.known().and_then(|by| self.split_at_multiple(by)) {
                if op == Rem {
                    return rest % other;
                } else if rest.range().1 < divisor.0 || whole.known().is_some() {
                    // One of the two quotients is a constant.
                    return whole / other + rest / other;
                }
            }
            // A GPU has no divider, and emulates 64 bits at several times the cost of 32.
            let small = |range: (i128, i128)| range.0 >= 0 && range.1 <= u32::MAX.into();
            if self.ty.bytes() == 8
                && small(dividend)
                && small(divisor)
                && other.known().is_none_or(|by| by.count_ones() != 1)
            {
                return self.cast(Type::U32).binary(op, other.cast(Type::U32)).cast(self.ty);
            }
        }
        let logical = self.ty == Type::Bool;
        match (self.known(), op, other.known()) {
            (_, Add | Sub | Or | Shl | Shr, Some(0)) | (_, Mul | Div, Some(1)) => self,
            (Some(0), Add | Or, _) | (Some(1), Mul, _) => other,
            (_, Mul | And, Some(0)) | (Some(0), Mul | And, _) | (_, Rem, Some(1)) => 0.like(self),
            (_, And, Some(1)) if logical => self,
            (Some(1), And, _) if logical => other,
            _ => self.builder.emit(self.ty, Expression::Binary(op, self.operand, other.operand)),
        }
    }
}

macro_rules! binary_operators {
    ($($trait:ident $method:ident $op:ident,)*) => {$(
        impl<'b, T: IntoValue<'b>> ops::$trait<T> for Value<'b> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                self.binary(BinaryOp::$op, other.like(self))
            }
        }

        impl<'b> ops::$trait<Value<'b>> for f64 {
            type Output = Value<'b>;

            fn $method(self, other: Value<'b>) -> Value<'b> {
                self.like(other).binary(BinaryOp::$op, other)
            }
        }
    )*};
}

binary_operators! {
    Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem,
    BitAnd bitand And, BitOr bitor Or, BitXor bitxor Xor, Shl shl Shl, Shr shr Shr,
}

impl ops::Neg for Value<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.unary(UnaryOp::Neg)
    }
}

impl ops::Not for Value<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self.unary(UnaryOp::Not)
    }
}
