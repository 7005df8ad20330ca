//! Removes the values that a pass has left without a reader.

use crate::ir::{Expression, Kernel, Operand, Statement};

pub(super) fn remove_unused(kernel: &mut Kernel) {
    let mut used = Vec::from_iter(kernel.registers.iter().map(|register| register.mutable));
    sweep(&mut kernel.body, &mut used);
}

/// Goes backwards, so that it meets each register's readers before its definition.
fn sweep(block: &mut Vec<Statement>, used: &mut [bool]) {
    for mut statement in std::mem::take(block).into_iter().rev() {
        if only_defines(&statement) && statement.declared().iter().all(|&id| !used[id]) {
            continue;
        }
        statement.blocks_mut().into_iter().for_each(|inner| sweep(inner, used));
        for operand in statement.operands() {
            if let Operand::Register(id) = operand {
                used[id] = true;
            }
        }
        block.push(statement);
    }
    block.reverse();
}

fn only_defines(statement: &Statement) -> bool {
    match statement {
        Statement::Let(_, Expression::Atomic { .. } | Expression::CompareExchange { .. }) => false,
        Statement::Let(..) | Statement::LoadLanes { .. } => !statement.waits(),
        _ => false,
    }
}
