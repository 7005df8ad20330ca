//! The power of two that each integer register is known to be a multiple of. It decides how wide an
//! access at a run-time index can be.

use std::collections::HashMap;

use crate::ir::{BinaryOp, Expression, Operand, RegisterId, Type};

/// By register: how many of its lowest bits are zero, if any are.
#[derive(Default)]
pub(super) struct Multiples(HashMap<RegisterId, u32>);

impl Multiples {
    pub fn zeros(&self, operand: Operand) -> u32 {
        match operand {
            Operand::Constant(scalar) if scalar.ty().is_integer() => scalar.bits().trailing_zeros(),
            Operand::Constant(_) => 0,
            Operand::Register(id) => self.0.get(&id).copied().unwrap_or(0),
        }
    }

    /// Notes an integer register that is never assigned to. Wrapping leaves the low bits alone.
    pub fn define(&mut self, id: RegisterId, ty: Type, expression: &Expression) {
        use BinaryOp::{Add, And, Mul, Or, Rem, Shl, Sub, Xor};
        let zeros = match *expression {
            Expression::Copy(a) | Expression::Cast(a) => self.zeros(a),
            Expression::Select(_, a, b) | Expression::Binary(Add | Sub | Rem | Or | Xor, a, b) => {
                self.zeros(a).min(self.zeros(b))
            }
            Expression::Binary(And, a, b) => self.zeros(a).max(self.zeros(b)),
            Expression::Binary(Mul, a, b) => self.zeros(a) + self.zeros(b),
            Expression::Binary(Shl, a, Operand::Constant(by)) => {
                self.zeros(a) + by.bits() as u32 % ty.bits()
            }
            _ => 0,
        };
        if zeros > 0 {
            self.0.insert(id, zeros.min(ty.bits()));
        }
    }
}
