//! Makes all threads of a group take one path through whatever waits, so that a warp's operations
//! can become barriers.
//!
//! Every thread enters every branch and loop that holds a wait. One that should not be there is
//! inactive: it takes part in the waits and skips the rest. A loop ends when no thread is active.

use std::collections::HashMap;

use crate::build::{Builder, Value, Variable, is_harmless};
use crate::ir::{Expression, Kernel, Label, Operand, RegisterId, Scalar, Statement, walk};

/// Takes barriers out of branches, for a compiler that mistakes them there. After such a barrier,
/// PoCL 3.1 may have all threads take the branches that the first one took.
pub fn branches(kernel: &Kernel) -> Option<Kernel> {
    let may_skip_a_barrier = |statement: &Statement| {
        !matches!(statement, Statement::For { .. })
            && statement.blocks().into_iter().flat_map(walk).any(Statement::is_barrier)
    };
    // The pass for warps does the same to any kernel that it changes.
    let is_needed =
        kernel.contains(may_skip_a_barrier) && !kernel.contains(Statement::is_warp_wide);
    is_needed.then(|| lockstep(kernel))
}

pub(super) fn lockstep(kernel: &Kernel) -> Kernel {
    Builder::rebuild(kernel, |builder, body| {
        let active = builder.variable(builder.constant(true.into()));
        let mut pass = Lockstep { builder, active, uses: uses(&body), exits: HashMap::new() };
        pass.block(body, false);
    })
}

struct Lockstep<'b> {
    builder: &'b Builder,
    active: Variable<'b>,
    /// By register: how often the kernel uses it.
    uses: HashMap<RegisterId, usize>,
    /// For each enclosing block that waits: whether this thread has left it.
    exits: HashMap<Label, Variable<'b>>,
}

impl<'b> Lockstep<'b> {
    /// Unless the `statements` are `masked`, every thread is active in them.
    fn block(&mut self, statements: Vec<Statement>, masked: bool) {
        let mut run = Vec::new();
        for statement in statements {
            if walk(std::slice::from_ref(&statement)).any(Statement::waits) {
                self.alone(std::mem::take(&mut run), masked);
                self.together(statement, masked);
            } else {
                run.push(statement);
            }
        }
        self.alone(run, masked);
    }

    fn together(&mut self, statement: Statement, masked: bool) {
        let Self { builder, active, .. } = *self;
        match statement {
            Statement::If { condition, then, otherwise } => {
                let (entered, condition) = (active.get(), builder.value(condition));
                let others = entered & !condition;
                active.set(entered & condition);
                self.block(then, true);
                let through = active.get();
                active.set(others);
                self.block(otherwise, true);
                active.set(active.get() | through);
            }
            Statement::For { counter, end: end @ Operand::Constant(_), hint, body }
                if !walk(&body).any(|statement| self.is_exit(statement)) =>
            {
                let body = builder.capture(|| self.block(body, masked));
                builder.extend(vec![Statement::For { counter, end, hint, body }]);
            }
            Statement::For { counter, end, body, .. } => {
                let (counter, end) = (builder.variable_of(counter), builder.value(end));
                let done = builder.variable(builder.constant(false.into()));
                builder.declare(counter, builder.integer(end.ty(), 0));
                self.exit_if(counter.get().ge(end), done);
                self.while_any_is_active(|pass| {
                    pass.block(body, true);
                    counter.set(counter.get() + 1);
                    pass.exit_if(counter.get().ge(end), done);
                });
                active.set(done.get());
            }
            Statement::Block { label, repeats, body } => {
                let left = builder.variable(builder.constant(false.into()));
                self.exits.insert(label, left);
                match repeats {
                    true => self.while_any_is_active(|pass| pass.block(body, true)),
                    false => self.block(body, true),
                }
                self.exits.remove(&label);
                active.set(active.get() | left.get());
            }
            wait => builder.extend(vec![wait]),
        }
    }

    fn while_any_is_active(&mut self, body: impl FnOnce(&mut Self)) {
        let Self { builder, active, .. } = *self;
        builder.labelled(true, |label| {
            body(self);
            builder.when(!builder.barrier_any(active.get()), || builder.leave(label));
        });
    }

    fn exit_if(&self, condition: Value<'b>, left: Variable<'b>) {
        let active = self.active.get();
        left.set(left.get() | active & condition);
        self.active.set(active & !condition);
    }

    fn is_exit(&self, statement: &Statement) -> bool {
        matches!(statement, Statement::Break(label) if self.exits.contains_key(label))
    }

    /// Adds statements in which no thread waits for another.
    fn alone(&self, run: Vec<Statement>, masked: bool) {
        let builder = self.builder;
        if !masked || run.iter().all(is_harmless) {
            return builder.extend(run);
        }
        let run = self.with_results_outside(run);
        builder.when(self.active.get(), || {
            builder.labelled(false, |rest| {
                super::rewrite(builder, run, &mut |statement| match statement {
                    Statement::Break(label) if self.is_exit(&statement) => {
                        self.exits[&label].set(builder.constant(true.into()));
                        self.active.set(builder.constant(false.into()));
                        builder.leave(rest);
                        None
                    }
                    other => Some(other),
                })
            })
        });
    }

    /// Declares those registers of a `run` that are used after it, and has the run assign to them.
    fn with_results_outside(&self, run: Vec<Statement>) -> Vec<Statement> {
        let (builder, inside) = (self.builder, uses(&run));
        let mut changed = Vec::new();
        for mut statement in run {
            let mut assignments = Vec::new();
            for id in statement.declared().to_vec() {
                if inside.get(&id) == self.uses.get(&id) {
                    continue;
                }
                let ty = builder.value(Operand::Register(id)).ty();
                let (zero, own) = (Scalar::from_bits(ty, 0), builder.undeclared(ty).id());
                builder.make_mutable(id);
                builder.extend(vec![Statement::Let(id, Expression::Copy(Operand::Constant(zero)))]);
                statement
                    .each_register(&mut |named| *named = if *named == id { own } else { *named });
                assignments.push(Statement::Set(id, Operand::Register(own)));
            }
            changed.push(statement);
            changed.extend(assignments);
        }
        changed
    }
}

fn uses(statements: &[Statement]) -> HashMap<RegisterId, usize> {
    let mut uses = HashMap::new();
    for operand in walk(statements).flat_map(Statement::operands) {
        if let Operand::Register(id) = operand {
            *uses.entry(id).or_default() += 1;
        }
    }
    uses
}
