//! Builds kernels from Rust expressions over [`Value`]s.

mod value;

use std::cell::{Cell, RefCell};

pub use value::{IntoValue, Value};

use crate::ir::{
    Array, ArrayId, Expression, Fault, Kernel, Operand, Register, RegisterId, Scalar, Space,
    Statement, Type,
};

/// A kernel under construction. Statements go at the end of the innermost open block.
pub struct Builder {
    kernel: RefCell<Kernel>,
    origin: Cell<usize>,
}

impl Builder {
    pub fn new(name: &str, group_size: u32) -> Self {
        let kernel = Kernel {
            name: name.to_owned(),
            group_size,
            arrays: Vec::new(),
            registers: Vec::new(),
            body: Vec::new(),
            faults: Vec::new(),
        };
        Self { kernel: RefCell::new(kernel), origin: Cell::new(0) }
    }

    pub fn finish(self) -> Kernel {
        self.kernel.into_inner()
    }

    /// Declares an array. All arguments are declared before any other.
    pub fn array(&self, space: Space, ty: Type, len: usize) -> Memory<'_> {
        let arrays = &mut self.kernel.borrow_mut().arrays;
        arrays.push(Array { ty, len, space });
        Memory { builder: self, id: arrays.len() - 1, ty }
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
        self.emit(Type::U32, Expression::GroupIndex)
    }

    pub fn thread_index(&self) -> Value<'_> {
        if self.kernel.borrow().group_size == 1 {
            return self.integer(Type::U32, 0);
        }
        self.emit(Type::U32, Expression::ThreadIndex)
    }

    pub fn variable<'b>(&'b self, initial: Value<'b>) -> Variable<'b> {
        let id = self.register(initial.ty(), true);
        self.push(Statement::Let(id, Expression::Copy(initial.operand())));
        Variable { builder: self, id, ty: initial.ty() }
    }

    pub fn when(&self, condition: Value<'_>, then: impl FnOnce()) {
        self.branch(condition, then, || ());
    }

    pub fn branch(&self, condition: Value<'_>, then: impl FnOnce(), otherwise: impl FnOnce()) {
        match condition.known() {
            Some(0) => otherwise(),
            Some(_) => then(),
            None => {
                let (then, otherwise) = (self.block(then), self.block(otherwise));
                self.push(Statement::If { condition: condition.operand(), then, otherwise });
            }
        }
    }

    /// Runs `body` for each count from zero up to `end`.
    pub fn repeat<'b>(&'b self, end: Value<'b>, body: impl FnOnce(Value<'b>)) {
        self.counted(end, false, body);
    }

    /// As [`repeat`](Self::repeat), and asks the device's compiler to unroll the loop.
    pub fn repeat_unrolled<'b>(&'b self, end: Value<'b>, body: impl FnOnce(Value<'b>)) {
        self.counted(end, true, body);
    }

    pub fn barrier(&self) {
        self.push(Statement::Barrier);
    }

    /// Sets the [`Fault::origin`] of the faults that follow.
    pub fn set_origin(&self, origin: usize) {
        self.origin.set(origin);
    }

    pub fn fault_if(&self, condition: Value<'_>, message: &'static str) {
        self.when(condition, || {
            let index = self.kernel.borrow().faults.len();
            self.kernel.borrow_mut().faults.push(Fault { message, origin: self.origin.get() });
            self.push(Statement::Fault(index));
        });
    }

    fn counted<'b>(&'b self, end: Value<'b>, unroll: bool, body: impl FnOnce(Value<'b>)) {
        if end.known() == Some(1) {
            return body(self.integer(end.ty(), 0));
        }
        let counter = self.register(end.ty(), true);
        let body = self.block(|| body(Value::new(self, Operand::Register(counter), end.ty())));
        self.push(Statement::For { counter, end: end.operand(), unroll, body });
    }

    fn block(&self, build: impl FnOnce()) -> Vec<Statement> {
        let outer = std::mem::take(&mut self.kernel.borrow_mut().body);
        build();
        std::mem::replace(&mut self.kernel.borrow_mut().body, outer)
    }

    fn register(&self, ty: Type, mutable: bool) -> RegisterId {
        let registers = &mut self.kernel.borrow_mut().registers;
        registers.push(Register { ty, mutable });
        registers.len() - 1
    }

    fn push(&self, statement: Statement) {
        self.kernel.borrow_mut().body.push(statement);
    }

    fn emit(&self, ty: Type, expression: Expression) -> Value<'_> {
        let id = self.register(ty, false);
        self.push(Statement::Let(id, expression));
        Value::new(self, Operand::Register(id), ty)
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
}

impl<'b> Memory<'b> {
    pub fn ty(self) -> Type {
        self.ty
    }

    pub fn load(self, index: Value<'b>) -> Value<'b> {
        self.builder.emit(self.ty, Expression::Load(self.id, index.operand()))
    }

    /// Loads `count` elements in one access: a power of two, of 16 bytes at most.
    pub fn load_lanes(self, index: Value<'b>, count: usize) -> Vec<Value<'b>> {
        if count == 1 {
            return vec![self.load(index)];
        }
        let lanes: Vec<_> = (0..count).map(|_| self.builder.register(self.ty, false)).collect();
        let value = |&id| Value::new(self.builder, Operand::Register(id), self.ty);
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
}
