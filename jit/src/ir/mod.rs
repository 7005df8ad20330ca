//! A small typed IR with structured control flow.
//!
//! A kernel runs as a row of groups of threads. Arithmetic means what it means in release Rust:
//! integers wrap, casts from floats saturate, and shift counts are masked.

pub mod fragment;
mod ops;
mod packed;
mod scalar;
mod walk;

pub use ops::{AtomicOp, BinaryOp, Comparison, Function, UnaryOp};
pub use packed::PackedOp;
pub use scalar::{Scalar, Type};
pub use walk::walk;

/// The threads that a shuffle or a ballot spans, on every device.
pub const WARP: usize = 32;

/// A line of a kernel written in Rust.
pub type Site = &'static std::panic::Location<'static>;

#[derive(Clone, Debug)]
pub struct Kernel {
    /// An identifier that is valid in every dialect.
    pub name: String,
    pub groups: u32,
    /// The threads in one group.
    pub group_size: u32,
    /// The consecutive groups that run at once, and meet at a [`Statement::ClusterBarrier`].
    pub cluster_size: u32,
    /// Arguments come first, in the order in which they are passed.
    pub arrays: Vec<Array>,
    pub registers: Vec<Register>,
    pub body: Vec<Statement>,
    /// What [`Statement::Fault`] can report. Unless this is empty, the kernel takes one more
    /// argument: a `u32` that receives the fault's index plus one.
    pub faults: Vec<Fault>,
    /// Holds the index of a thread's fault until the thread reports it, and no index before that.
    pub fault_register: Option<RegisterId>,
    /// No [`Statement::For`] counts further.
    pub most_trips: u64,
    /// An argument to fetch into the cache while the kernel before is still running.
    pub prefetch: Option<ArrayId>,
    /// The argument that holds the numbers of a [general](crate::general) kernel. It is the last.
    pub numbers: Option<ArrayId>,
    /// The groups that should fit a multiprocessor at once. A compiler may then use all their registers.
    pub resident_groups: Option<u32>,
    /// The kernels that were merged into this one. Only the interpreter reads them.
    pub parts: Vec<MergedPart>,
}

/// What lets a defect in a merged kernel be told in the terms of the part that has it.
#[derive(Clone, Debug)]
pub struct MergedPart {
    /// Every thread declares this register just before the part's statements.
    pub entry: RegisterId,
    /// The numbers that a thread would have had in a launch of the part alone.
    pub group: Operand,
    pub thread: Operand,
    /// As [`Fault::origin`], for all that the part computes.
    pub origins: Vec<usize>,
    pub fault_register: Option<RegisterId>,
    /// What is added to that register to give a code of the merged kernel.
    pub first_fault: u32,
}

impl Kernel {
    /// One that does nothing.
    pub fn new(name: &str, groups: u32, group_size: u32) -> Self {
        let (arrays, registers, body, faults) = Default::default();
        let (name, fault_register, most_trips, prefetch) = (name.to_owned(), None, 0, None);
        Self {
            name,
            groups,
            group_size,
            cluster_size: 1,
            arrays,
            registers,
            body,
            faults,
            fault_register,
            most_trips,
            prefetch,
            numbers: None,
            resident_groups: None,
            parts: Vec::new(),
        }
    }

    /// Whether it waits for the kernel before it on the device, where one can. That shortens its
    /// launch, which matters little beside many groups, and costs each thread a few cycles.
    pub fn may_start_early(&self) -> bool {
        self.groups <= 2048
    }

    pub fn arguments(&self) -> impl Iterator<Item = &Array> {
        self.arrays.iter().filter(|array| matches!(array.space, Space::Argument { .. }))
    }

    /// Whether any statement, however deeply nested, passes the `test`.
    pub fn contains(&self, test: impl Fn(&Statement) -> bool) -> bool {
        walk(&self.body).any(test)
    }

    /// Each shared array's offset in one block, and the block's size.
    pub fn shared_layout(&self) -> (Vec<(ArrayId, usize)>, usize) {
        let (mut offsets, mut bytes) = (Vec::new(), 0);
        for (id, array) in
            self.arrays.iter().enumerate().filter(|(_, array)| array.space == Space::Shared)
        {
            offsets.push((id, bytes));
            bytes += (array.len * array.ty.bytes()).next_multiple_of(16);
        }
        (offsets, bytes)
    }

    pub fn type_of(&self, operand: Operand) -> Type {
        match operand {
            Operand::Constant(scalar) => scalar.ty(),
            Operand::Register(id) => self.registers[id].ty,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Array {
    pub ty: Type,
    pub len: usize,
    pub space: Space,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Space {
    /// Device memory. No element that the kernel writes is also reached through another argument.
    Argument { writable: bool },
    /// One copy for each group, 16-byte aligned.
    Shared,
    /// One copy for each thread.
    Private,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Register {
    pub ty: Type,
    pub mutable: bool,
}

/// Something that would panic in Rust.
#[derive(Clone, Debug)]
pub struct Fault {
    pub message: &'static str,
    /// The `{}` in its message stands for a number that comes with it.
    pub is_numbered: bool,
    /// What the kernel reports for it: one code, or one for each number from zero.
    pub codes: std::ops::Range<u32>,
    /// Says where it came from, in the terms of whoever built the kernel.
    pub origin: usize,
    pub site: Option<Site>,
    /// Where an index is to blame: each that may be.
    pub bounds: Vec<Bound>,
}

/// An index, and what it must keep within. Only the interpreter can tell the index's value.
#[derive(Clone, Debug)]
pub struct Bound {
    /// One for each axis.
    pub index: Vec<Operand>,
    /// The user gave it without a sign, whatever its type here.
    pub is_unsigned: bool,
    /// A clause such as "the length is 4".
    pub limit: String,
}

impl Fault {
    /// The most numbers that a fault tells apart.
    pub const MOST_NUMBERS: u32 = 1 << 24;

    /// The first code that none of a kernel's `faults` has.
    pub fn next_code(faults: &[Self]) -> u32 {
        faults.last().map_or(0, |fault| fault.codes.end)
    }

    /// Its message, if the `code` is one of its own. `indices` has one for each bound, or none.
    pub fn describe(&self, code: u32, indices: &[String]) -> Option<String> {
        let number = self.codes.contains(&code).then(|| code - self.codes.start)?;
        let more = if number == Self::MOST_NUMBERS - 1 { " or more" } else { "" };
        let clause = |(nth, Bound { limit, .. }): (usize, &Bound)| match indices.get(nth) {
            Some(index) => format!("the index is {index}, and {limit}"),
            None => limit.clone(),
        };
        let clauses = Vec::from_iter(self.bounds.iter().enumerate().map(clause));
        Some(match self.is_numbered {
            true => self.message.replace("{}", &format!("{number}{more}")),
            false if clauses.is_empty() => self.message.to_owned(),
            false => format!("{}: {}", self.message, clauses.join("; ")),
        })
    }
}

pub type ArrayId = usize;
pub type RegisterId = usize;
pub type Label = usize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Operand {
    Constant(Scalar),
    Register(RegisterId),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Expression {
    Copy(Operand),
    Unary(UnaryOp, Operand),
    Binary(BinaryOp, Operand, Operand),
    Compare(Comparison, Operand, Operand),
    Call(Function, Vec<Operand>),
    Packed(PackedOp, Vec<Operand>),
    /// A condition, then the values for true and for false.
    Select(Operand, Operand, Operand),
    /// Converts to the register's type. Narrow floats convert to and from `f32` only.
    Cast(Operand),
    /// Keeps the bits, and takes the register's type, which has the same size.
    Bitcast(Operand),
    Load(ArrayId, Operand),
    /// Changes a 4- or 8-byte element in one step, with relaxed ordering, and gives its old value.
    Atomic {
        op: AtomicOp,
        array: ArrayId,
        index: Operand,
        value: Operand,
    },
    /// As `Atomic`: stores `value` if the element's bits are `expected`. Integers only.
    CompareExchange {
        array: ArrayId,
        index: Operand,
        expected: Operand,
        value: Operand,
    },
    /// A `u32` or `u64` as another lane of the warp has it. All lanes take part.
    Shuffle {
        value: Operand,
        lane: Operand,
    },
    /// A `u32` with a bit for each lane whose condition holds. All lanes take part.
    Ballot(Operand),
    /// A barrier that also says whether the condition holds in any thread of the group.
    BarrierAny(Operand),
    /// The group's place in the launch, as a `u32`.
    GroupIndex,
    /// The thread's place in its group, as a `u32`.
    ThreadIndex,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Statement {
    Let(RegisterId, Expression),
    /// Assigns to a mutable register.
    Set(RegisterId, Operand),
    /// Loads consecutive elements in one access, whose address is a multiple of its size. After
    /// [`packing`](crate::lower::packing), the lanes may be `u32`s that each hold several.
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
    /// Starts to copy `count` elements from a read-only argument to a shared array, each end under
    /// the rule of `LoadLanes`. Unless they are `present`, it reads nothing and writes zeros.
    /// Nothing may touch the target until the thread has awaited the copy.
    CopyAsync {
        to: (ArrayId, Operand),
        from: (ArrayId, Operand),
        count: usize,
        present: Operand,
    },
    /// Makes one batch of the copies that the thread has started since the last, even of none.
    CommitCopies,
    /// Waits until at most this many of the thread's newest batches are incomplete.
    AwaitCopies(usize),
    /// Declares the `results`. All lanes take part.
    Warp {
        op: fragment::WarpOp,
        operands: Vec<Operand>,
        results: Vec<RegisterId>,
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
        hint: LoopHint,
        body: Vec<Statement>,
    },
    /// Runs its body. A dialect that has routines calls the one of this name instead, with these
    /// places in arrays and then these numbers.
    Routine {
        name: String,
        pointers: Vec<(ArrayId, Operand)>,
        numbers: Vec<Operand>,
        /// The positions of the numbers that must be constants for it to be quick.
        unrolled: &'static [usize],
        body: Vec<Statement>,
    },
    /// Waits for the whole group, and makes its writes to shared arrays visible.
    Barrier,
    /// Waits for the whole cluster, and makes its writes to arguments visible too.
    ClusterBarrier,
    /// Runs its body once, or over and over, until that breaks out.
    Block {
        label: Label,
        repeats: bool,
        body: Vec<Statement>,
    },
    /// Leaves an enclosing block.
    Break(Label),
    /// Reports the fault of this index, and carries on.
    Fault(Operand),
    /// Writes to the process's standard output.
    Print(Vec<Piece>),
    /// The statements that follow come from this line.
    Line(Site),
}

/// What a loop asks of the device's compiler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LoopHint {
    None,
    Unroll,
    /// Its trips are to be the lanes of vectors. None of them touches an element that another one
    /// stores, or loads what it has stored itself.
    Simd,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Piece {
    Text(String),
    /// A `bool`, an `i64`, a `u64`, an `f32` or an `f64`, and for a float how many decimals to show.
    Value(Operand, usize),
}
