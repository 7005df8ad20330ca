//! Finds out whether the last bit of a float can decide what traced code gives.

use kernweave_jit::ir::{Expression, Kernel, Statement};

use crate::ops::Sensitivity;

pub(super) fn sensitivity_of(traced: &Kernel) -> Sensitivity {
    match traced.contains(|statement| is_step(traced, statement)) {
        true => Sensitivity::Jumps,
        false => Sensitivity::Smooth,
    }
}

/// Whether the `statement` compares or truncates a float.
fn is_step(kernel: &Kernel, statement: &Statement) -> bool {
    let is_float = |operand| kernel.type_of(operand).is_float();
    let Statement::Let(id, expression) = statement else { return false };
    match *expression {
        Expression::Compare(_, value, _) | Expression::Bitcast(value) => is_float(value),
        Expression::Cast(value) => is_float(value) && !kernel.registers[*id].ty.is_float(),
        Expression::Call(function, _) => function.is_discontinuous(),
        _ => false,
    }
}
