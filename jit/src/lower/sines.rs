//! Lets loops with sines, cosines and tangents be vectorised.
//!
//! Reducing a huge angle takes a branch, and is seldom needed. So a loop first runs with no effect
//! but to look at its angles. Unless one is huge, a copy with no such branch then does the work.

use std::collections::HashSet;

use super::rewrite;
use crate::build::{Builder, Variable};
use crate::ir::{Expression, Function, Kernel, LoopHint, Statement, Type, walk};

pub fn sines(kernel: &Kernel) -> Option<Kernel> {
    let has_sines = |statement: &Statement| match statement {
        Statement::For { hint: LoopHint::Simd, body, .. } => {
            walk(body).any(|it| assuming_near(kernel, it).is_some())
        }
        _ => false,
    };
    kernel.contains(has_sines).then(|| {
        Builder::rebuild(kernel, |builder, body| {
            rewrite(builder, body, &mut |statement| {
                if !has_sines(&statement) {
                    return Some(statement);
                }
                let far_angles = look_for_far_angles(kernel, builder, &statement);
                let mut near = |it| assuming_near(kernel, &it).or(Some(it));
                builder.branch(
                    far_angles.get().eq(0),
                    || rewrite(builder, vec![statement.clone()], &mut near),
                    || builder.extend(vec![statement.clone()]),
                );
                None
            });
        })
    })
}

/// Gives a number that is zero if a loop has none. What the angles do not depend on is left for the
/// compiler to remove.
fn look_for_far_angles<'b>(
    kernel: &Kernel,
    builder: &'b Builder,
    whole: &Statement,
) -> Variable<'b> {
    let own: HashSet<_> = walk(whole.blocks()[0]).flat_map(Statement::declared).collect();
    let found = builder.variable(builder.integer(Type::U32, 0));
    rewrite(builder, vec![whole.clone()], &mut |statement| match statement {
        Statement::Store { .. } => None,
        Statement::Set(id, _) if !own.contains(&id) => None,
        _ if let Some(near) = assuming_near(kernel, &statement) => {
            let is_far = builder.value(near.operands()[0]).abs().gt(Function::NEAR_ANGLE);
            found.set(found.get() | is_far.cast(Type::U32));
            Some(near)
        }
        other => Some(other),
    });
    found
}

/// The same for an angle that is not huge, if that makes a difference.
fn assuming_near(kernel: &Kernel, statement: &Statement) -> Option<Statement> {
    let Statement::Let(id, Expression::Call(function, angle)) = statement else { return None };
    let near = match function {
        Function::Sin => Function::NearSin,
        Function::Cos => Function::NearCos,
        Function::Tan if kernel.registers[*id].ty == Type::F32 => Function::NearTan,
        _ => return None,
    };
    Some(Statement::Let(*id, Expression::Call(near, angle.clone())))
}
