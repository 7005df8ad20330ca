//! Turns structured control flow into jumps, so that a thread can pause where it waits.

use crate::ir::{Label, Operand, RegisterId, Statement};

pub(super) enum Instruction<'k> {
    /// A statement that holds no others.
    Plain(&'k Statement),
    /// Likewise, where the thread waits for others.
    Wait(&'k Statement),
    Jump(usize),
    JumpUnless(Operand, usize),
    /// A jump to the end of a block that is still being flattened.
    Leave(Label),
    /// Sets a loop's counter to zero.
    Reset(RegisterId),
    /// Leaves a loop whose counter has reached the end.
    ExitAt(RegisterId, Operand, usize),
    /// Counts up and goes back.
    Continue(RegisterId, usize),
}

pub(super) fn flatten<'k>(block: &'k [Statement], code: &mut Vec<Instruction<'k>>) {
    for statement in block {
        match statement {
            Statement::If { condition, then, otherwise } => {
                let test = reserve(code);
                flatten(then, code);
                let skip = reserve(code);
                flatten(otherwise, code);
                code[test] = Instruction::JumpUnless(*condition, skip + 1);
                code[skip] = Instruction::Jump(code.len());
            }
            Statement::For { counter, end, body, .. } => {
                code.push(Instruction::Reset(*counter));
                let test = reserve(code);
                flatten(body, code);
                code.push(Instruction::Continue(*counter, test));
                code[test] = Instruction::ExitAt(*counter, *end, code.len());
            }
            Statement::Block { label, repeats, body } => {
                let start = code.len();
                flatten(body, code);
                code.extend(repeats.then_some(Instruction::Jump(start)));
                let end = code.len();
                let leaves = |instruction: &&mut _| matches!(instruction, Instruction::Leave(left) if left == label);
                code[start..]
                    .iter_mut()
                    .filter(leaves)
                    .for_each(|leave| *leave = Instruction::Jump(end));
            }
            Statement::Routine { body, .. } => flatten(body, code),
            Statement::Break(label) => code.push(Instruction::Leave(*label)),
            waits if waits.waits() => code.push(Instruction::Wait(waits)),
            plain => code.push(Instruction::Plain(plain)),
        }
    }
}

/// Leaves room for a jump whose target is not known yet.
fn reserve(code: &mut Vec<Instruction<'_>>) -> usize {
    code.push(Instruction::Jump(usize::MAX));
    code.len() - 1
}
