//! A small typed IR with structured control flow.
//!
//! A kernel runs as a row of groups of threads. Arithmetic means what it means in release Rust:
//! integers wrap, casts from floats saturate, and shift counts are masked.

mod ops;
mod scalar;

pub use ops::{BinaryOp, Comparison, Function, UnaryOp};
pub use scalar::{Scalar, Type};

#[derive(Clone, Debug)]
pub struct Kernel {
    /// An identifier that is valid in every dialect.
    pub name: String,
    /// The threads in one group.
    pub group_size: u32,
    /// Arguments come first, in the order in which they are passed.
    pub arrays: Vec<Array>,
    pub registers: Vec<Register>,
    pub body: Vec<Statement>,
    /// What [`Statement::Fault`] can report. Unless this is empty, the kernel takes one more
    /// argument: a `u32` that receives the fault's index plus one.
    pub faults: Vec<Fault>,
}

impl Kernel {
    pub fn arguments(&self) -> impl Iterator<Item = &Array> {
        self.arrays.iter().filter(|array| matches!(array.space, Space::Argument { .. }))
    }

    pub fn type_of(&self, operand: Operand) -> Type {
        match operand {
            Operand::Constant(scalar) => scalar.ty(),
            Operand::Register(id) => self.registers[id].ty,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Array {
    pub ty: Type,
    pub len: usize,
    pub space: Space,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Space {
    /// Device memory. No element that the kernel writes is also reached through another argument.
    Argument { writable: bool },
    /// One copy for each group, 16-byte aligned.
    Shared,
    /// One copy for each thread.
    Private,
}

#[derive(Clone, Copy, Debug)]
pub struct Register {
    pub ty: Type,
    pub mutable: bool,
}

/// Something that would panic in Rust.
#[derive(Clone, Debug)]
pub struct Fault {
    pub message: &'static str,
    /// Says where it came from, in the terms of whoever built the kernel.
    pub origin: usize,
}

pub type ArrayId = usize;
pub type RegisterId = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Constant(Scalar),
    Register(RegisterId),
}

#[derive(Clone, Debug)]
pub enum Expression {
    Copy(Operand),
    Unary(UnaryOp, Operand),
    Binary(BinaryOp, Operand, Operand),
    Compare(Comparison, Operand, Operand),
    Call(Function, Vec<Operand>),
    /// A condition, then the values for true and for false.
    Select(Operand, Operand, Operand),
    /// Converts to the register's type. Narrow floats convert to and from `f32` only.
    Cast(Operand),
    Load(ArrayId, Operand),
    /// The group's place in the launch, as a `u32`.
    GroupIndex,
    /// The thread's place in its group, as a `u32`.
    ThreadIndex,
}

#[derive(Clone, Debug)]
pub enum Statement {
    Let(RegisterId, Expression),
    /// Assigns to a mutable register.
    Set(RegisterId, Operand),
    /// Loads consecutive elements in one access, whose address is a multiple of its size.
    LoadLanes {
        lanes: Vec<RegisterId>,
        array: ArrayId,
        index: Operand,
    },
    /// Stores one element, or several under the rule of `LoadLanes`.
    Store {
        lanes: Vec<Operand>,
        array: ArrayId,
        index: Operand,
    },
    If {
        condition: Operand,
        then: Vec<Statement>,
        otherwise: Vec<Statement>,
    },
    /// Counts from zero up to `end`.
    For {
        counter: RegisterId,
        end: Operand,
        unroll: bool,
        body: Vec<Statement>,
    },
    /// Waits for the whole group, and makes its writes to shared arrays visible.
    Barrier,
    /// Reports a fault and carries on.
    Fault(usize),
}
