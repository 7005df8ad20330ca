//! Prints each [`WarpOp`] as a call of the dialect's helpers for fragments.

use super::Printer;
use crate::ir::fragment::{RUNS, WarpOp};
use crate::ir::{Operand, RegisterId};

impl Printer<'_> {
    pub(super) fn warp(&mut self, op: WarpOp, operands: &[Operand], results: &[RegisterId]) {
        let call = match op {
            WarpOp::Agree => return,
            _ if self.team => return self.warp_by_turns(op, operands, results),
            WarpOp::Multiply([left, right]) => {
                let [a, b, sums] = [0..RUNS, RUNS..2 * RUNS, 2 * RUNS..operands.len()]
                    .map(|part| format!("{{{{{}}}}}", self.list(&operands[part])));
                format!(
                    "multiply<factor_{}, factor_{}>({a}, {b}, {sums})",
                    left.name(),
                    right.name()
                )
            }
            WarpOp::LoadRows { array, transposed } => {
                format!(
                    "load_rows<{transposed}>({} + {})",
                    self.array(array),
                    self.operand(operands[0])
                )
            }
        };
        self.line(&format!("const auto w{} = {call};", results[0]));
        for (nth, &id) in results.iter().enumerate() {
            self.declare(id, &format!("w{}.at[{nth}]", results[0]));
        }
    }

    /// Each lane offers its part, waits for the others, and takes its results.
    fn warp_by_turns(&mut self, op: WarpOp, operands: &[Operand], results: &[RegisterId]) {
        let taken: Vec<_> = match op {
            WarpOp::Multiply(types) => {
                for (side, (ty, runs)) in types.iter().zip(operands.chunks(RUNS)).enumerate() {
                    let (ty, runs) = (ty.name(), self.list(runs));
                    self.line(&format!("offer_{ty}(team, thread, {side}, (u32[]){{{runs}}});"));
                }
                let depth = 32 / types[0].bytes();
                let sum = |(nth, &old): (usize, &Operand)| {
                    let (ty, old) = (self.kernel.type_of(old).name(), self.operand(old));
                    format!("add_dot_{ty}({old}, take_dot(team, thread, {nth}, {depth}))")
                };
                operands[2 * RUNS..].iter().enumerate().map(sum).collect()
            }
            WarpOp::LoadRows { array, transposed } => {
                let (array, index) = (self.array(array), self.operand(operands[0]));
                self.line(&format!("offer_row(team, thread, {array} + {index});"));
                let run = |nth| format!("take_run(team, thread, {nth}, {})", u8::from(transposed));
                (0..RUNS).map(run).collect()
            }
            WarpOp::Agree => unreachable!("it is not printed"),
        };
        self.wait("KW_AT_WARP");
        results.iter().zip(taken).for_each(|(&id, value)| self.declare(id, &value));
        // No lane may offer again until all have taken.
        self.wait("KW_AT_WARP");
    }
}
