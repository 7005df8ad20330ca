//! One printer for every C-like language. A [`Dialect`] holds what differs.

mod access;
mod array_function;
mod blocks;
mod dialects;
mod expression;
mod function;
mod host;
mod signature;
mod warp;

use std::collections::HashMap;

pub use array_function::print_array_function;
pub use dialects::*;
pub use function::print_function;

use crate::ir::{ArrayId, Kernel, Label, LoopHint, Operand, RegisterId, Space, Statement};

/// A GPU counts only so many batches of copies. Waiting for more of them than asked is safe.
const MOST_PENDING: usize = 32;

/// The source of `kernel`, which compiles after the dialect's prelude.
pub fn print(kernel: &Kernel, dialect: &Dialect) -> String {
    let kernel = dialect.lower(kernel);
    let mut printer = Printer::new(&kernel, dialect);
    printer.helpers();
    printer.definition();
    if dialect.host_loop {
        printer.entry();
    }
    printer.source
}

struct Printer<'a> {
    kernel: &'a Kernel,
    dialect: &'a Dialect,
    /// The host runs a group's threads by turns.
    team: bool,
    /// By register: it lives in the thread's state.
    kept: Vec<bool>,
    /// The points to resume at that have been printed.
    waits: usize,
    /// The enclosing statements that `break` leaves, with the labels of those that have one.
    breakables: Vec<Option<Label>>,
    jumped_to: Vec<Label>,
    /// The factors of each product that sums write out again.
    products: HashMap<RegisterId, [Operand; 2]>,
    /// What each 16-bit float was narrowed from, where the prelude rounds faster than it narrows and widens.
    narrowed: HashMap<RegisterId, [Operand; 1]>,
    source: String,
    depth: usize,
}

impl<'a> Printer<'a> {
    fn new(kernel: &'a Kernel, dialect: &'a Dialect) -> Self {
        let team = dialect.host_loop && host::is_team(kernel);
        let kept =
            if team { host::kept_registers(kernel) } else { vec![false; kernel.registers.len()] };
        let (source, breakables, jumped_to) = Default::default();
        let products =
            if dialect.repeats_products { expression::products(kernel) } else { HashMap::new() };
        // A team's thread does not keep a value past its last use.
        let rounds = !team && dialect.own_math.contains(&"as_f16");
        let narrowed = if rounds { expression::narrowed(kernel) } else { HashMap::new() };
        let (waits, depth) = (0, 0);
        Self {
            kernel,
            dialect,
            team,
            kept,
            waits,
            breakables,
            jumped_to,
            products,
            narrowed,
            source,
            depth,
        }
    }

    fn helpers(&mut self) {
        use Statement::{AwaitCopies, CommitCopies, CopyAsync, Routine, Warp};
        if self.kernel.contains(|statement| matches!(statement, Warp { .. })) {
            self.line(self.dialect.fragments);
        }
        if self.kernel.contains(|statement| {
            matches!(statement, CopyAsync { .. } | CommitCopies | AwaitCopies(_))
        }) {
            self.line(self.dialect.copies);
        }
        if let Some(simd) = &self.dialect.simd
            && self.kernel.contains(|statement| matches!(statement, Routine { .. }))
        {
            self.line(simd.routines);
        }
    }

    fn definition(&mut self) {
        if self.team {
            self.thread_state();
        }
        self.signature();
        if self.team {
            self.resume();
        }
        self.block(&self.kernel.body);
        self.line(if self.dialect.host_loop { "    return KW_ENDED;\n}" } else { "}" });
    }

    fn block(&mut self, statements: &[Statement]) {
        self.depth += 1;
        statements.iter().for_each(|statement| self.statement(statement));
        self.depth -= 1;
    }

    fn statement(&mut self, statement: &Statement) {
        match *statement {
            Statement::Let(id, ref expression) if self.team && statement.waits() => {
                self.collective(id, expression)
            }
            Statement::Let(id, ref expression) => {
                self.declare(id, &self.expression(expression, self.kernel.registers[id].ty));
            }
            Statement::Set(id, value) => {
                self.line(&format!("{} = {};", self.register(id), self.operand(value)))
            }
            Statement::LoadLanes { ref lanes, array, index } => self.load(lanes, array, index),
            Statement::Store { ref lanes, array, index } => self.store(lanes, array, index),
            Statement::CopyAsync { to, from, count, present } => {
                let (bytes, present) =
                    (count * self.kernel.arrays[to.0].ty.bytes(), self.operand(present));
                let [to, from] = [to, from].map(|(array, index)| {
                    format!("{} + {}", self.array(array), self.operand(index))
                });
                self.line(&format!("COPY_ASYNC({bytes}, {to}, {from}, {present});"));
            }
            Statement::CommitCopies => self.line("COMMIT_COPIES();"),
            Statement::AwaitCopies(pending) => {
                self.line(&format!("AWAIT_COPIES({});", pending.min(MOST_PENDING)))
            }
            Statement::Warp { op, ref operands, ref results } => self.warp(op, operands, results),
            Statement::If { condition, ref then, ref otherwise } => {
                self.line(&format!("if ({}) {{", self.operand(condition)));
                self.block(then);
                if !otherwise.is_empty() {
                    self.line("} else {");
                    self.block(otherwise);
                }
                self.line("}");
            }
            Statement::For { counter, end, hint, ref body } => {
                match (hint, &self.dialect.simd) {
                    (LoopHint::Unroll, _) => self.line(self.dialect.unroll),
                    (LoopHint::Simd, Some(simd)) => self.line(simd.loop_hint),
                    _ => {}
                }
                let (start, name, end) =
                    (self.declared(counter), self.register(counter), self.operand(end));
                let head = format!("for ({start} = 0; {name} < {end}; {name}++) {{");
                self.breakable([&head, "}"], None, body);
            }
            Statement::Routine { ref body, .. } if self.dialect.simd.is_none() => self.block(body),
            Statement::Routine { ref name, ref pointers, ref numbers, .. } => {
                let pointer = |&(id, at)| format!("{} + {}, ", self.array(id), self.operand(at));
                let pointers = String::from_iter(pointers.iter().map(pointer));
                self.line(&format!("kw_{name}({pointers}{});", self.list(numbers)));
            }
            Statement::Block { label, repeats, ref body } => self.labelled(label, repeats, body),
            Statement::Break(label) => self.leave(label),
            Statement::Barrier if self.team => self.wait("KW_AT_BARRIER"),
            Statement::Barrier => self.line(self.dialect.barrier),
            Statement::ClusterBarrier => self.line("CLUSTER_BARRIER();"),
            Statement::Fault(index) => self.line(&format!("*fault = {} + 1;", self.operand(index))),
            Statement::Print(ref pieces) => self.line(&self.print_call(pieces)),
            Statement::Line(site) => {
                self.line(&format!("// {}:{}", site.file().escape_debug(), site.line()))
            }
        }
    }

    fn declare(&mut self, id: RegisterId, value: &str) {
        self.line(&format!("{} = {value};", self.declared(id)));
    }

    /// A register as the left side of its first assignment.
    fn declared(&self, id: RegisterId) -> String {
        let register = self.kernel.registers[id];
        let qualifier = if register.mutable { "" } else { "const " };
        if self.kept[id] {
            self.register(id)
        } else {
            format!("{qualifier}{} v{id}", register.ty.name())
        }
    }

    fn register(&self, id: RegisterId) -> String {
        format!("{}v{id}", if self.kept[id] { "self->" } else { "" })
    }

    fn array(&self, id: ArrayId) -> String {
        let role = match self.kernel.arrays[id].space {
            Space::Argument { writable: false } => "in",
            Space::Argument { writable: true } => "out",
            Space::Shared => "shared",
            Space::Private if self.team => "self->local",
            Space::Private => "local",
        };
        format!("{role}{id}")
    }

    fn line(&mut self, line: &str) {
        self.source.extend(std::iter::repeat_n("    ", self.depth).chain([line, "\n"]));
    }
}
