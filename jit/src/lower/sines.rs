//! Lets loops with sines and cosines be vectorised.
//!
//! Reducing a huge angle takes a branch, and is seldom needed. So a loop first runs with no effect
//! but to look at its angles. Unless one is huge, a copy with no such branch then does the work.

use std::collections::HashSet;

use super::rewrite;
use crate::build::{Builder, Variable};
use crate::ir::{Expression, Function, Kernel, LoopHint, Statement, Type, walk};

pub fn sines(kernel: &Kernel) -> Option<Kernel> {
    kernel.contains(is_loop_with_sines).then(|| {
        Builder::rebuild(kernel, |builder, body| {
            rewrite(builder, body, &mut |statement| {
                if !is_loop_with_sines(&statement) {
                    return Some(statement);
                }
                let far_angles = builder.variable(builder.integer(Type::U32, 0));
                look_for_far_angles(builder, &statement, far_angles);
                builder.branch(
                    far_angles.get().eq(0),
                    || rewrite(builder, vec![statement.clone()], &mut |it| Some(assuming_near(it))),
                    || builder.extend(vec![statement.clone()]),
                );
                None
            });
        })
    })
}

fn is_loop_with_sines(statement: &Statement) -> bool {
    let is_sine = |it: &Statement| {
        matches!(it, Statement::Let(_, Expression::Call(Function::Sin | Function::Cos, _)))
    };
    matches!(statement, Statement::For { hint: LoopHint::Simd, body, .. } if walk(body).any(is_sine))
}

/// What the angles do not depend on is left for the compiler to remove.
fn look_for_far_angles(builder: &Builder, whole: &Statement, found: Variable<'_>) {
    let own: HashSet<_> = walk(whole.blocks()[0]).flat_map(Statement::declared).collect();
    rewrite(builder, vec![whole.clone()], &mut |statement| match statement {
        Statement::Store { .. } => None,
        Statement::Set(id, _) if !own.contains(&id) => None,
        Statement::Let(_, Expression::Call(Function::Sin | Function::Cos, ref angle)) => {
            let is_far = builder.value(angle[0]).abs().gt(Function::NEAR_ANGLE);
            found.set(found.get() | is_far.cast(Type::U32));
            Some(assuming_near(statement))
        }
        other => Some(other),
    });
}

fn assuming_near(mut statement: Statement) -> Statement {
    if let Statement::Let(_, Expression::Call(function, _)) = &mut statement {
        *function = match *function {
            Function::Sin => Function::NearSin,
            Function::Cos => Function::NearCos,
            other => other,
        };
    }
    statement
}
