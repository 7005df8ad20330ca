//! The bounds that each integer register is known to lie within. They let the builder fold away
//! the checks that shapes and enclosing conditions make needless.

use crate::ir::{BinaryOp, Comparison, Expression, Operand, RegisterId, Type, UnaryOp};

/// The least and the greatest value.
pub type Range = (i128, i128);

#[derive(Default)]
pub(super) struct Ranges {
    /// By register.
    known: Vec<Range>,
    /// By register: what a `bool` one stands for.
    conditions: Vec<Option<Expression>>,
    /// By register: another that it is a constant more than, with no wrapping.
    offsets: Vec<Option<(Operand, i128)>>,
    /// By register: two natural numbers that it is the sum of, with no wrapping.
    addends: Vec<Option<[Operand; 2]>>,
    /// The ranges that assumptions have narrowed, as they were before.
    narrowed: Vec<(RegisterId, Range)>,
}

impl Ranges {
    pub fn of(&self, operand: Operand) -> Range {
        match operand {
            Operand::Constant(scalar) => (scalar.integer(), scalar.integer()),
            Operand::Register(id) => self.known[id],
        }
    }

    /// Notes the next register.
    pub fn declare(&mut self, range: Range) {
        self.known.push(range);
        self.conditions.push(None);
        self.offsets.push(None);
        self.addends.push(None);
    }

    /// Lets what is assumed of `x + 1` hold for `x` too.
    pub fn define_offset(&mut self, id: RegisterId, expression: &Expression) {
        if let Expression::Binary(
            op @ (BinaryOp::Add | BinaryOp::Sub),
            source,
            Operand::Constant(by),
        ) = *expression
        {
            let (by, from) =
                (if op == BinaryOp::Add { by.integer() } else { -by.integer() }, self.of(source));
            self.offsets[id] =
                (self.known[id] == (from.0 + by, from.1 + by)).then_some((source, by));
        }
    }

    pub fn define_sum(&mut self, id: RegisterId, expression: &Expression) {
        if let Expression::Binary(BinaryOp::Add, a, b) = *expression {
            let (x, y) = (self.of(a), self.of(b));
            let is_exact = x.0 >= 0 && y.0 >= 0 && self.known[id] == (x.0 + y.0, x.1 + y.1);
            self.addends[id] = is_exact.then_some([a, b]);
        }
    }

    pub fn addends(&self, operand: Operand) -> Option<[Operand; 2]> {
        if let Operand::Register(id) = operand { self.addends[id] } else { None }
    }

    pub fn define_condition(&mut self, id: RegisterId, condition: Expression) {
        self.conditions[id] = Some(condition);
    }

    /// The range of an `expression` of type `ty`. `type_of` gives that of an operand.
    pub fn infer(
        &self,
        expression: &Expression,
        ty: Type,
        type_of: impl Fn(Operand) -> Type,
    ) -> Range {
        let exact = match *expression {
            _ if ty.is_float() => None,
            Expression::Cast(value) if ty.is_integer() && !type_of(value).is_float() => {
                Some(self.of(value))
            }
            Expression::Binary(op, a, b) => binary(op, self.of(a), self.of(b), ty),
            Expression::Compare(comparison, a, b) if !type_of(a).is_float() => {
                compare(comparison, self.of(a), self.of(b))
                    .map(|holds| (holds.into(), holds.into()))
            }
            Expression::Select(condition, then, otherwise) => {
                Some(self.select(condition, then, otherwise))
            }
            Expression::Unary(UnaryOp::CountOnes | UnaryOp::LeadingZeros, _) => {
                Some((0, ty.bits().into()))
            }
            _ => None,
        };
        // A result that may wrap could be anything.
        let all = ty.range();
        exact
            .filter(|range| all.0 <= range.0 && range.0 <= range.1 && range.1 <= all.1)
            .unwrap_or(all)
    }

    /// A select that picks the lesser or the greater of two is tighter than both together.
    fn select(&self, condition: Operand, then: Operand, otherwise: Operand) -> Range {
        let (a, b) = (self.of(then), self.of(otherwise));
        match self.condition(condition) {
            Some(Expression::Compare(Comparison::Lt | Comparison::Le, x, y))
                if (x, y) == (then, otherwise) =>
            {
                (a.0.min(b.0), a.1.min(b.1))
            }
            Some(Expression::Compare(Comparison::Lt | Comparison::Le, x, y))
                if (y, x) == (then, otherwise) =>
            {
                (a.0.max(b.0), a.1.max(b.1))
            }
            _ => (a.0.min(b.0), a.1.max(b.1)),
        }
    }

    /// Takes `condition` to be `truth` until the next [`forget`](Self::forget).
    pub fn assume(&mut self, condition: Operand, truth: bool) {
        match self.condition(condition) {
            Some(Expression::Unary(UnaryOp::Not, inner)) => self.assume(inner, !truth),
            Some(Expression::Binary(op, a, b))
                if op == (if truth { BinaryOp::And } else { BinaryOp::Or }) =>
            {
                self.assume(a, truth);
                self.assume(b, truth);
            }
            Some(Expression::Compare(comparison, a, b)) => match (comparison, truth) {
                (Comparison::Lt, true) => self.order(a, b, 1),
                (Comparison::Le, true) => self.order(a, b, 0),
                (Comparison::Lt, false) => self.order(b, a, 0),
                (Comparison::Le, false) => self.order(b, a, 1),
                (Comparison::Eq, true) | (Comparison::Ne, false) => {
                    self.order(a, b, 0);
                    self.order(b, a, 0);
                }
                (Comparison::Eq, false) | (Comparison::Ne, true) => {
                    // Two values that differ, and whose ranges only touch, are in that order.
                    let (low, high) = if self.of(a) <= self.of(b) { (a, b) } else { (b, a) };
                    if self.of(low).1 <= self.of(high).0 {
                        self.order(low, high, 1);
                    }
                }
            },
            _ => {}
        }
    }

    /// A mark for [`forget`](Self::forget).
    pub fn assumptions(&self) -> usize {
        self.narrowed.len()
    }

    pub fn forget(&mut self, mark: usize) {
        for (id, range) in self.narrowed.drain(mark..).rev() {
            self.known[id] = range;
        }
    }

    fn condition(&self, operand: Operand) -> Option<Expression> {
        match operand {
            Operand::Register(id) => self.conditions[id].clone(),
            Operand::Constant(_) => None,
        }
    }

    /// Assumes that `low + gap <= high`.
    fn order(&mut self, low: Operand, high: Operand, gap: i128) {
        let (a, b) = (self.of(low), self.of(high));
        self.narrow(low, (a.0, b.1 - gap));
        self.narrow(high, (a.0 + gap, b.1));
    }

    fn narrow(&mut self, mut operand: Operand, mut bounds: Range) {
        while let Operand::Register(id) = operand {
            let range = (self.known[id].0.max(bounds.0), self.known[id].1.min(bounds.1));
            // An empty range is in code that never runs.
            if range.0 > range.1 || range == self.known[id] {
                return;
            }
            self.narrowed.push((id, std::mem::replace(&mut self.known[id], range)));
            let Some((source, by)) = self.offsets[id] else { return };
            (operand, bounds) = (source, (range.0 - by, range.1 - by));
        }
    }
}

fn binary(op: BinaryOp, a: Range, b: Range, ty: Type) -> Option<Range> {
    let natural = a.0 >= 0 && b.0 >= 0;
    let shift = (b.0 == b.1).then(|| b.0 as u32 & (ty.bits() - 1));
    match op {
        BinaryOp::Add => Some((a.0 + b.0, a.1 + b.1)),
        BinaryOp::Sub => Some((a.0 - b.1, a.1 - b.0)),
        BinaryOp::Mul => {
            let corners = [
                a.0.checked_mul(b.0)?,
                a.0.checked_mul(b.1)?,
                a.1.checked_mul(b.0)?,
                a.1.checked_mul(b.1)?,
            ];
            corners.into_iter().min().zip(corners.into_iter().max())
        }
        BinaryOp::Div if natural => Some((a.0 / b.1.max(1), a.1 / b.0.max(1))),
        BinaryOp::Rem if natural && b.0 == b.1 && b.0 > 0 && a.0 / b.0 == a.1 / b.0 => {
            Some((a.0 % b.0, a.1 % b.0))
        }
        BinaryOp::Rem if natural => Some((0, a.1.min(b.1 - 1))),
        BinaryOp::And => {
            [a, b].into_iter().filter(|range| range.0 >= 0).map(|range| (0, range.1)).min()
        }
        BinaryOp::Or | BinaryOp::Xor if natural => {
            Some((0, (a.1.max(b.1) as u128 + 1).next_power_of_two() as i128 - 1))
        }
        BinaryOp::Shl => shift.map(|shift| (a.0 << shift, a.1 << shift)),
        BinaryOp::Shr => {
            shift.map(|shift| (a.0 >> shift, a.1 >> shift)).or(Some((a.0.min(0), a.1.max(0))))
        }
        BinaryOp::Div | BinaryOp::Rem | BinaryOp::Or | BinaryOp::Xor => None,
    }
}

/// The comparison's result, if the ranges decide it.
fn compare(comparison: Comparison, a: Range, b: Range) -> Option<bool> {
    let (apart, same) = (a.1 < b.0 || b.1 < a.0, a == b && a.0 == a.1);
    let (always, never) = match comparison {
        Comparison::Lt => (a.1 < b.0, a.0 >= b.1),
        Comparison::Le => (a.1 <= b.0, a.0 > b.1),
        Comparison::Eq => (same, apart),
        Comparison::Ne => (apart, same),
    };
    (always || never).then_some(always)
}
