//! What a kernel can assign to: registers and arrays.

use super::{Builder, Value};
use crate::ir::{
    Array, ArrayId, AtomicOp, Expression, Operand, RegisterId, Space, Statement, Type,
};

impl Builder {
    /// Declares an array. Only a pass declares an argument after another kind.
    pub fn array(&self, space: Space, ty: Type, len: usize) -> Memory<'_> {
        let arrays = &mut self.state().kernel.arrays;
        arrays.push(Array { ty, len, space });
        Memory { builder: self, id: arrays.len() - 1, ty, len }
    }

    /// Asks for an argument to be fetched into the cache ahead of the kernel.
    pub fn prefetch(&self, argument: Memory<'_>) {
        self.state().kernel.prefetch = Some(argument.id);
    }

    pub fn memory(&self, id: ArrayId) -> Memory<'_> {
        let Array { ty, len, .. } = self.state().kernel.arrays[id];
        Memory { builder: self, id, ty, len }
    }

    pub fn variable<'b>(&'b self, initial: Value<'b>) -> Variable<'b> {
        let variable = self.undeclared(initial.ty());
        self.declare(variable, initial);
        variable
    }

    /// A variable to [`declare`](Self::declare) later, at a place that comes before its uses.
    pub fn undeclared(&self, ty: Type) -> Variable<'_> {
        self.variable_of(self.register(ty, true, ty.range()))
    }

    pub fn declare(&self, variable: Variable<'_>, initial: Value<'_>) {
        self.push(Statement::Let(variable.id, Expression::Copy(initial.operand())));
    }

    pub(crate) fn make_mutable(&self, id: RegisterId) {
        self.state().kernel.registers[id].mutable = true;
    }

    pub fn variable_of(&self, id: RegisterId) -> Variable<'_> {
        Variable { builder: self, id, ty: self.state().kernel.registers[id].ty }
    }
}

/// A register that can be assigned.
#[derive(Clone, Copy)]
pub struct Variable<'b> {
    builder: &'b Builder,
    id: RegisterId,
    ty: Type,
}

impl<'b> Variable<'b> {
    pub fn id(self) -> RegisterId {
        self.id
    }

    pub fn ty(self) -> Type {
        self.ty
    }

    pub fn get(self) -> Value<'b> {
        self.builder.emit(self.ty, Expression::Copy(Operand::Register(self.id)))
    }

    pub fn set(self, value: Value<'b>) {
        assert_eq!(value.ty(), self.ty, "a variable keeps its type");
        self.builder.push(Statement::Set(self.id, value.operand()));
    }
}

/// An array of the kernel.
#[derive(Clone, Copy)]
pub struct Memory<'b> {
    builder: &'b Builder,
    id: ArrayId,
    ty: Type,
    len: usize,
}

impl<'b> Memory<'b> {
    pub fn id(self) -> ArrayId {
        self.id
    }

    pub fn ty(self) -> Type {
        self.ty
    }

    pub fn space(self) -> Space {
        self.builder.state().kernel.arrays[self.id].space
    }

    /// The most elements that one access can take at an index that is a sum of multiples of the
    /// `divisors`, if the array is aligned to `alignment` bytes.
    pub fn widest_access(self, alignment: usize, divisors: &[usize]) -> usize {
        let widest = alignment.min(16) / self.ty.bytes();
        1 << divisors.iter().fold(widest, |bits, divisor| bits | divisor).trailing_zeros()
    }

    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    pub fn load(self, index: Value<'b>) -> Value<'b> {
        self.builder.emit(self.ty, Expression::Load(self.id, index.operand()))
    }

    /// Loads `count` elements in one access: a power of two, of 16 bytes at most.
    pub fn load_lanes(self, index: Value<'b>, count: usize) -> Vec<Value<'b>> {
        if count == 1 {
            return vec![self.load(index)];
        }
        self.load_as(self.ty, index, count)
    }

    /// The same for `count` words of narrow elements.
    pub(crate) fn load_words(self, index: Value<'b>, count: usize) -> Vec<Value<'b>> {
        self.load_as(Type::U32, index, count)
    }

    fn load_as(self, ty: Type, index: Value<'b>, count: usize) -> Vec<Value<'b>> {
        let lanes: Vec<_> =
            (0..count).map(|_| self.builder.register(ty, false, ty.range())).collect();
        let value = |&id| Value::new(self.builder, Operand::Register(id), ty);
        let values = lanes.iter().map(value).collect();
        self.builder.push(Statement::LoadLanes { lanes, array: self.id, index: index.operand() });
        values
    }

    /// Stores `lanes` in one access, under the rule of [`load_lanes`](Self::load_lanes).
    pub fn store(self, index: Value<'b>, lanes: &[Value<'b>]) {
        assert!(lanes.iter().all(|lane| lane.ty() == self.ty), "an array keeps its type");
        let lanes = lanes.iter().map(|lane| lane.operand()).collect();
        self.builder.push(Statement::Store { lanes, array: self.id, index: index.operand() });
    }

    /// Starts a [`Statement::CopyAsync`] to this array.
    pub fn copy_async(
        self,
        index: Value<'b>,
        from: (Self, Value<'b>),
        count: usize,
        present: Value<'b>,
    ) {
        assert_eq!(from.0.ty, self.ty, "an array keeps its type");
        let (to, from) = ((self.id, index.operand()), (from.0.id, from.1.operand()));
        self.builder.push(Statement::CopyAsync { to, from, count, present: present.operand() });
    }

    pub fn atomic(self, op: AtomicOp, index: Value<'b>, value: Value<'b>) -> Value<'b> {
        let (index, value) = (index.operand(), value.operand());
        self.builder.emit(self.ty, Expression::Atomic { op, array: self.id, index, value })
    }

    pub fn compare_exchange(
        self,
        index: Value<'b>,
        expected: Value<'b>,
        value: Value<'b>,
    ) -> Value<'b> {
        let (index, expected, value) = (index.operand(), expected.operand(), value.operand());
        self.builder
            .emit(self.ty, Expression::CompareExchange { array: self.id, index, expected, value })
    }
}
