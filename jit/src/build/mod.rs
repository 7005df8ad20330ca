//! Builds kernels from Rust expressions over [`Value`]s.

mod chains;
mod complex;
mod control;
mod faults;
mod float;
mod fragment;
mod memory;
mod multiples;
mod ranges;
mod rounding;
mod routines;
mod value;

use std::cell::{RefCell, RefMut};
use std::rc::Rc;

pub use chains::{LONGEST_CHAIN, LongSums};
pub use complex::Complex;
pub(crate) use control::is_harmless;
pub use fragment::{Patch, packed};
pub use memory::{Memory, Variable};
use multiples::Multiples;
use ranges::{Range, Ranges};
use rounding::Products;
pub use routines::{Rows, TileProduct};
pub use value::{IntoValue, Value};

use crate::ir::{
    Expression, Kernel, Operand, PackedOp, Piece, Register, RegisterId, Scalar, Site, Statement,
    Type, walk,
};

/// A kernel under construction. Statements go at the end of the innermost open block. A clone
/// builds the same kernel.
#[derive(Clone)]
pub struct Builder(Rc<RefCell<State>>);

struct State {
    /// Its body is the innermost open block.
    kernel: Kernel,
    ranges: Ranges,
    multiples: Multiples,
    products: Products,
    /// By label: whether anything breaks out of that block.
    broken: Vec<bool>,
    origin: usize,
    site: Option<Site>,
    /// The line that the open block has last been told of.
    marked: Option<Site>,
}

impl Builder {
    pub fn new(name: &str, groups: u32, group_size: u32) -> Self {
        Self::of(Kernel::new(name, groups, group_size), Ranges::default(), Vec::new())
    }

    /// A finished `kernel` with another body, which `build` adds when given the old one.
    pub(crate) fn rebuild(kernel: &Kernel, build: impl FnOnce(&Self, Vec<Statement>)) -> Kernel {
        let (mut kernel, mut ranges) = (kernel.clone(), Ranges::default());
        let body = std::mem::take(&mut kernel.body);
        kernel.registers.iter().for_each(|register| ranges.declare(register.ty.range()));
        let labels = walk(&body).filter_map(|statement| match statement {
            Statement::Block { label, .. } => Some(label + 1),
            _ => None,
        });
        let builder = Self::of(kernel, ranges, vec![true; labels.max().unwrap_or(0)]);
        build(&builder, body);
        builder.state().kernel.clone()
    }

    fn of(kernel: Kernel, ranges: Ranges, broken: Vec<bool>) -> Self {
        Self(Rc::new(RefCell::new(State {
            kernel,
            ranges,
            broken,
            multiples: Multiples::default(),
            products: Products::default(),
            origin: 0,
            site: None,
            marked: None,
        })))
    }

    pub fn finish(self) -> Kernel {
        self.set_site(None);
        // Shared memory passes to another group when this one ends, so no copy may outlive it.
        if self
            .state()
            .kernel
            .contains(|statement| matches!(statement, Statement::CopyAsync { .. }))
        {
            self.commit_copies();
            self.await_copies(0);
        }
        self.handle_faults();
        self.state().kernel.clone()
    }

    /// Sets the line of Rust that the statements and faults that follow come from.
    pub fn set_site(&self, site: Option<Site>) {
        self.state().site = site;
    }

    pub fn set_resident_groups(&self, groups: u32) {
        self.state().kernel.resident_groups = Some(groups);
    }

    pub fn value(&self, operand: Operand) -> Value<'_> {
        let ty = self.state().kernel.type_of(operand);
        Value::new(self, operand, ty)
    }

    pub fn constant(&self, scalar: Scalar) -> Value<'_> {
        Value::new(self, Operand::Constant(scalar), scalar.ty())
    }

    pub fn integer(&self, ty: Type, value: usize) -> Value<'_> {
        self.constant(Scalar::from_integer(ty, value as i128))
    }

    pub fn float(&self, ty: Type, value: f64) -> Value<'_> {
        self.constant(Scalar::from_float(ty, value))
    }

    pub fn group_index(&self) -> Value<'_> {
        let groups = self.state().kernel.groups;
        self.emit_within(Type::U32, Expression::GroupIndex, (0, i128::from(groups.max(1)) - 1))
    }

    pub fn thread_index(&self) -> Value<'_> {
        let threads = self.state().kernel.group_size;
        self.emit_within(Type::U32, Expression::ThreadIndex, (0, i128::from(threads) - 1))
    }

    pub fn barrier(&self) {
        self.push(Statement::Barrier);
    }

    /// Makes clusters of so many `groups`, and waits for this group's.
    pub fn cluster_barrier(&self, groups: usize) {
        self.state().kernel.cluster_size = groups as u32;
        self.push(Statement::ClusterBarrier);
    }

    pub fn commit_copies(&self) {
        self.push(Statement::CommitCopies);
    }

    pub fn await_copies(&self, pending: usize) {
        self.push(Statement::AwaitCopies(pending));
    }

    pub fn print(&self, pieces: Vec<Piece>) {
        self.push(Statement::Print(pieces));
    }

    pub(crate) fn packed<'b>(&'b self, op: PackedOp, operands: &[Value<'b>]) -> Value<'b> {
        self.emit(
            Type::U32,
            Expression::Packed(op, operands.iter().map(|it| it.operand()).collect()),
        )
    }

    fn state(&self) -> RefMut<'_, State> {
        self.0.borrow_mut()
    }

    fn register(&self, ty: Type, mutable: bool, range: Range) -> RegisterId {
        let mut state = self.state();
        state.ranges.declare(range);
        state.kernel.registers.push(Register { ty, mutable });
        state.kernel.registers.len() - 1
    }

    fn push(&self, statement: Statement) {
        let mut state = self.state();
        let line = |site: Option<Site>| site.map(|site| (site.file(), site.line()));
        if let Some(site) = state.site.filter(|_| line(state.site) != line(state.marked)) {
            state.kernel.body.push(Statement::Line(site));
        }
        // After a nested block, the line that was marked last is not known.
        state.marked =
            state.site.filter(|_| statement.blocks().iter().all(|block| block.is_empty()));
        state.kernel.body.push(statement);
    }

    pub(crate) fn emit(&self, ty: Type, expression: Expression) -> Value<'_> {
        let range = {
            let state = self.state();
            state.ranges.infer(&expression, ty, |operand| state.kernel.type_of(operand))
        };
        self.emit_within(ty, expression, range)
    }

    fn emit_within(&self, ty: Type, expression: Expression, range: Range) -> Value<'_> {
        if range.0 == range.1 && !ty.is_float() {
            return self.constant(Scalar::from_integer(ty, range.0));
        }
        let id = self.register(ty, false, range);
        let exact = |operand| !self.value(operand).ty().is_float();
        let is_condition = matches!(
            expression,
            Expression::Compare(..) | Expression::Unary(..) | Expression::Binary(..)
        );
        if ty == Type::Bool && is_condition && expression.operands().into_iter().all(exact) {
            self.state().ranges.define_condition(id, expression.clone());
        }
        if ty.is_integer() {
            self.state().ranges.define_offset(id, &expression);
            self.state().ranges.define_sum(id, &expression);
            self.state().multiples.define(id, ty, &expression);
        }
        if ty.is_float() {
            self.state().products.define(id, &expression);
        }
        self.push(Statement::Let(id, expression));
        Value::new(self, Operand::Register(id), ty)
    }
}
