//! Branches, loops and blocks.

use super::{Builder, Value};
use crate::ir::{BinaryOp, Expression, Label, LoopHint, Operand, Statement};

/// A loop whose data could make it longer than this is built as an unbounded one, which a fault ends.
const LONGEST_COUNTED: i128 = 1 << 20;

impl Builder {
    pub fn when(&self, condition: Value<'_>, then: impl FnOnce()) {
        self.branch(condition, then, || ());
    }

    /// A side that the condition rules out is not built.
    pub fn branch(&self, condition: Value<'_>, then: impl FnOnce(), otherwise: impl FnOnce()) {
        match condition.known() {
            Some(0) => otherwise(),
            Some(_) => then(),
            None => {
                let (then, otherwise) = (
                    self.assuming(condition, true, then),
                    self.assuming(condition, false, otherwise),
                );
                // What follows a guard that leaves knows that the guard did not hold.
                for (side, truth) in [(&then, true), (&otherwise, false)] {
                    if matches!(side.last(), Some(Statement::Break(_))) {
                        self.state().ranges.assume(condition.operand(), !truth);
                    }
                }
                self.push(Statement::If { condition: condition.operand(), then, otherwise });
            }
        }
    }

    /// `left && right()` where `needed` is true, and `left || right()` where it is false.
    pub fn short_circuit<'b>(
        &'b self,
        left: Value<'b>,
        needed: bool,
        right: impl FnOnce() -> Value<'b>,
    ) -> Value<'b> {
        if let Some(known) = left.known() {
            return if (known != 0) == needed { right() } else { left };
        }
        let mut value = left;
        let mut body = self.assuming(left, needed, || value = right());
        let op = if needed { BinaryOp::And } else { BinaryOp::Or };
        if body.iter().all(is_harmless) {
            self.extend(body);
            return left.binary(op, value);
        }
        let result = self.variable(left);
        body.extend(self.capture(|| result.set(value)));
        self.when(if needed { left } else { !left }, || self.extend(body));
        let result = result.get();
        if let Operand::Register(id) = result.operand() {
            self.state()
                .ranges
                .define_condition(id, Expression::Binary(op, left.operand(), value.operand()));
        }
        result
    }

    /// Runs `body` for each count from zero up to `end`.
    pub fn repeat<'b>(&'b self, end: Value<'b>, body: impl FnOnce(Value<'b>)) {
        self.counted(end, LoopHint::None, body);
    }

    /// As [`repeat`](Self::repeat), and asks the device's compiler to unroll the loop.
    pub fn repeat_unrolled<'b>(&'b self, end: Value<'b>, body: impl FnOnce(Value<'b>)) {
        self.counted(end, LoopHint::Unroll, body);
    }

    /// As [`repeat`](Self::repeat), under the rule of [`LoopHint::Simd`].
    pub fn repeat_simd<'b>(&'b self, end: Value<'b>, body: impl FnOnce(Value<'b>)) {
        self.counted(end, LoopHint::Simd, body);
    }

    /// Runs `body` once or, if it `repeats`, until it [leaves](Self::leave) the block.
    pub fn labelled(&self, repeats: bool, body: impl FnOnce(Label)) {
        let label = self.state().broken.len();
        self.state().broken.push(false);
        let body = self.capture(|| body(label));
        if repeats || self.state().broken[label] {
            self.push(Statement::Block { label, repeats, body });
        } else {
            self.extend(body);
        }
    }

    pub fn leave(&self, label: Label) {
        self.state().broken[label] = true;
        self.push(Statement::Break(label));
    }

    /// Whether anything has left this block so far.
    pub fn is_left(&self, label: Label) -> bool {
        self.state().broken[label]
    }

    /// The statements that `build` adds, which are not put anywhere yet.
    pub fn capture(&self, build: impl FnOnce()) -> Vec<Statement> {
        let (outer, mark) = {
            let mut state = self.state();
            state.marked = None;
            (std::mem::take(&mut state.kernel.body), state.ranges.assumptions())
        };
        build();
        let mut state = self.state();
        state.marked = None;
        state.ranges.forget(mark);
        std::mem::replace(&mut state.kernel.body, outer)
    }

    pub fn extend(&self, statements: Vec<Statement>) {
        let mut state = self.state();
        state.marked = None;
        state.kernel.body.extend(statements);
    }

    fn assuming(&self, condition: Value<'_>, truth: bool, build: impl FnOnce()) -> Vec<Statement> {
        self.capture(|| {
            self.state().ranges.assume(condition.operand(), truth);
            build();
        })
    }

    fn counted<'b>(&'b self, end: Value<'b>, hint: LoopHint, body: impl FnOnce(Value<'b>)) {
        let ty = end.ty();
        match end.range() {
            (_, ..=0) => {}
            (1, 1) => body(self.integer(ty, 0)),
            (least, most) if least < most && most > LONGEST_COUNTED => {
                let next = self.variable(self.integer(ty, 0));
                self.labelled(true, |label| {
                    let count = next.get();
                    self.when(count.ge(end), || self.leave(label));
                    next.set(count + 1);
                    body(count);
                });
            }
            (_, most) => {
                let counter = self.register(ty, true, (0, most - 1));
                let body = self.capture(|| body(Value::new(self, Operand::Register(counter), ty)));
                let longest = self.state().kernel.most_trips;
                self.state().kernel.most_trips = longest.max(most as u64);
                self.push(Statement::For { counter, end: end.operand(), hint, body });
            }
        }
    }
}

/// Whether a statement may run even where the condition that it was built under does not hold.
pub(crate) fn is_harmless(statement: &Statement) -> bool {
    use Expression::{Binary, Bitcast, Cast, Compare, Copy, Select, Unary};
    match statement {
        Statement::Let(_, Binary(op, ..)) => !matches!(op, BinaryOp::Div | BinaryOp::Rem),
        Statement::Let(
            _,
            Copy(_) | Unary(..) | Compare(..) | Select(..) | Cast(_) | Bitcast(_),
        )
        | Statement::Line(_) => true,
        _ => false,
    }
}
