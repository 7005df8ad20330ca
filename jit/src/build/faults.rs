//! What a thread does once it has faulted: it notes the fault in a register, leaves every loop that
//! might not end, still reaches its barriers, and reports at the end.

use super::{Builder, Value, Variable};
use crate::ir::{Bound, Expression, Fault, Label, Statement, Type, walk};

/// What the fault register holds while there is none.
const NO_FAULT: usize = u32::MAX as usize;

impl Bound {
    pub fn new(index: &[Value<'_>], limit: String) -> Self {
        Self { index: index.iter().map(|at| at.operand()).collect(), is_unsigned: false, limit }
    }

    /// For an index into a view or an array. `whose` is "the", or more where there are two.
    pub(crate) fn of_shape(index: &[Value<'_>], whose: &str, shape: &[usize]) -> Self {
        match shape {
            [len] => Self::new(index, format!("{whose} length is {len}")),
            _ => Self::new(index, format!("{whose} shape is {shape:?}")),
        }
    }
}

impl Builder {
    /// Sets the [`Fault::origin`] of the faults that follow.
    pub fn set_origin(&self, origin: usize) {
        self.state().origin = origin;
    }

    pub fn fault_if(&self, condition: Value<'_>, message: &'static str) {
        self.index_fault_if(condition, message, Vec::new());
    }

    /// A fault for an index that is not within one of these `bounds`.
    pub fn index_fault_if(&self, condition: Value<'_>, message: &'static str, bounds: Vec<Bound>) {
        if condition.known() != Some(0) {
            self.note_fault(condition, self.add_fault(message, None, bounds));
        }
    }

    /// A fault whose `message` has a `{}` for a `number`, which is below `count`.
    pub fn numbered_fault_if<'b>(
        &'b self,
        condition: Value<'b>,
        message: &'static str,
        number: Value<'b>,
        count: u32,
    ) {
        let count = count.clamp(1, Fault::MOST_NUMBERS);
        let number = number.cast(Type::U64).at_most(count as usize - 1).cast(Type::U32);
        self.note_fault(condition, self.add_fault(message, Some(count), Vec::new()) + number);
    }

    /// Gives the fault's first code.
    fn add_fault(
        &self,
        message: &'static str,
        numbers: Option<u32>,
        bounds: Vec<Bound>,
    ) -> Value<'_> {
        let first = {
            let mut state = self.state();
            let (origin, site, faults) = (state.origin, state.site, &mut state.kernel.faults);
            // Each element of a thread checks again, and so many codes would run out.
            let is_same =
                |it: &&Fault| it.is_numbered && (it.message, it.origin) == (message, origin);
            numbers
                .and_then(|_| faults.iter().find(is_same))
                .map(|it| it.codes.start)
                .unwrap_or_else(|| {
                    let first = Fault::next_code(faults);
                    let (codes, is_numbered) =
                        (first..first + numbers.unwrap_or(1), numbers.is_some());
                    faults.push(Fault { message, is_numbered, codes, origin, site, bounds });
                    first
                })
        };
        self.integer(Type::U32, first as usize)
    }

    /// Keeping the least code keeps the cause, and not what followed from it. It needs no branch.
    fn note_fault(&self, condition: Value<'_>, code: Value<'_>) {
        let register = self.fault_register();
        register.set(condition.select(code, NO_FAULT).at_most(register.get()));
    }

    /// Completes the body of a kernel that can fault.
    pub(super) fn handle_faults(&self) {
        if self.state().kernel.fault_register.is_none() {
            return;
        }
        let can_fault = !self.state().kernel.faults.is_empty();
        let mut body = std::mem::take(&mut self.state().kernel.body);
        if can_fault {
            self.end_loops(&mut body, None);
        }
        self.declare(self.fault_register(), self.integer(Type::U32, NO_FAULT));
        self.extend(body);
        if can_fault {
            let index = self.fault_register().get();
            self.when(index.ne(NO_FAULT), || self.push(Statement::Fault(index.operand())));
        }
    }

    fn fault_register(&self) -> Variable<'_> {
        let known = self.state().kernel.fault_register;
        let id = known.unwrap_or_else(|| self.undeclared(Type::U32).id());
        self.state().kernel.fault_register = Some(id);
        self.variable_of(id)
    }

    pub fn has_faulted(&self) -> Value<'_> {
        self.fault_register().get().ne(NO_FAULT)
    }

    /// Makes each unbounded loop end after a fault. Threads that wait for one another inside such
    /// loops must leave together: they vote where they meet, and leave the `outermost`.
    fn end_loops(&self, block: &mut Vec<Statement>, outermost: Option<(Label, bool)>) {
        let mut voted = false;
        for mut statement in std::mem::take(block) {
            let mut within = outermost;
            if let Statement::Block { label, repeats: true, body } = &mut statement {
                if walk(body).any(Statement::waits) {
                    within = within.or(Some((*label, walk(body).any(Statement::is_barrier))));
                } else {
                    body.splice(
                        0..0,
                        self.capture(|| self.when(self.has_faulted(), || self.leave(*label))),
                    );
                }
            }
            statement.blocks_mut().into_iter().for_each(|inner| self.end_loops(inner, within));
            block.extend(self.capture(|| match outermost {
                Some((label, true)) if matches!(statement, Statement::Barrier) => {
                    self.when(self.barrier_any(self.has_faulted()), || self.leave(label));
                }
                Some((label, false))
                    if statement.is_warp_wide() && !std::mem::replace(&mut voted, true) =>
                {
                    self.push(statement);
                    self.when(self.has_faulted().ballot().ne(0), || self.leave(label));
                }
                _ => self.push(statement),
            }));
        }
    }

    pub(crate) fn barrier_any<'b>(&'b self, condition: Value<'b>) -> Value<'b> {
        self.emit(Type::Bool, Expression::BarrierAny(condition.operand()))
    }
}
