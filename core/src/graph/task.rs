//! What a graph is made of: storages, views of them, and tasks over views.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use kernweave_provider::{Attributes, DType, Layout, Location, Number, TensorType};

use crate::Buffer;
use crate::backend::{ALIGNMENT, Origin};
use crate::ops::{Definition, Primitive};

pub type StorageId = usize;
pub type TaskId = usize;

/// A dense block of memory. Different storages never overlap where either is written.
#[derive(Clone)]
pub struct Storage {
    pub role: Role,
    pub ty: TensorType,
    pub bytes: usize,
    /// What its address is sure to be a multiple of. Only other code's memory has less than [`ALIGNMENT`].
    pub alignment: usize,
    /// The call that made it.
    pub origin: Origin,
}

#[derive(Clone)]
pub enum Role {
    Temporary,
    /// The copy that a reshape had to make. Writing it would not reach the original.
    Reshaped,
    /// A temporary of a body that has ended. Nothing may use it.
    Expired,
    /// In a body: a storage of the graph around it.
    Carried,
    Input(String),
    /// An input with a name and a first value.
    Scalar(String, Vec<u8>),
    Output(String),
    Buffer {
        buffer: Buffer,
        constant: bool,
        written: bool,
    },
}

impl Storage {
    /// Whether nothing outside a run can see it.
    pub fn is_temporary(&self) -> bool {
        matches!(self.role, Role::Temporary | Role::Reshaped)
    }

    pub fn constant(&self) -> Option<&Buffer> {
        match &self.role {
            Role::Buffer { buffer, constant: true, .. } => Some(buffer),
            _ => None,
        }
    }

    /// Whether `view` is all of this storage, in order.
    pub(crate) fn is_all(&self, view: &View) -> bool {
        view.layout.is_dense() && view.layout.len() * view.dtype.size() == self.bytes
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    pub storage: StorageId,
    pub dtype: DType,
    pub layout: Layout,
    pub storage_alignment: usize,
}

impl View {
    /// All of a tensor that is in no graph, for the rules that look only at types and shapes.
    pub(crate) fn of_type(ty: &TensorType) -> Self {
        let (dtype, layout) = (ty.dtype(), Layout::dense(ty.shape()));
        Self { storage: 0, dtype, layout, storage_alignment: ALIGNMENT }
    }

    pub fn tensor_type(&self) -> TensorType {
        TensorType::new(self.dtype, self.layout.shape())
    }

    pub fn with_layout(&self, layout: Layout) -> Self {
        Self { layout, ..*self }
    }

    pub fn byte_offset(&self) -> usize {
        self.layout.offset() * self.dtype.size()
    }

    /// The largest power of two that is sure to divide the first element's address.
    pub fn alignment(&self) -> usize {
        1 << (self.byte_offset() | self.storage_alignment).trailing_zeros()
    }

    pub fn may_overlap(&self, other: &Self) -> bool {
        self.storage == other.storage && self.layout.may_overlap(&other.layout)
    }

    /// Whether both are the same elements in the same order.
    pub fn coincides(&self, other: &Self) -> bool {
        self.storage == other.storage && self.layout.same_order(&other.layout)
    }
}

impl fmt::Display for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{} {}{}", self.storage, self.dtype, self.layout)
    }
}

#[derive(Clone, Debug)]
pub enum Input {
    View(View),
    Literal(Number),
}

impl Input {
    pub fn view(&self) -> Option<&View> {
        match self {
            Self::View(view) => Some(view),
            Self::Literal(_) => None,
        }
    }
}

/// One call of an operation.
#[derive(Clone)]
pub struct Task {
    pub operation: Arc<Definition>,
    pub attributes: Attributes,
    pub inputs: Vec<Input>,
    pub results: Vec<View>,
    /// The type that the operands have in common.
    pub operand_type: DType,
    /// A kernel must round its narrow result even where that stays in a register. The planner sets it.
    pub must_round: bool,
    pub location: Location,
    /// The standard operation that it is a part of. Errors name that, which the user called.
    pub(crate) standard_call: Option<Arc<str>>,
    pub(crate) pin: Option<Arc<str>>,
}

impl Task {
    pub fn reads(&self) -> impl Iterator<Item = &View> {
        self.inputs.iter().filter_map(Input::view)
    }

    pub(crate) fn is_map(&self) -> bool {
        matches!(self.operation.primitive(), Some(Primitive::Map(_)))
    }

    /// Whether it is no core of any kernel.
    pub(crate) fn is_element_wise(&self) -> bool {
        use Primitive::{Empty, Map, Positional};
        matches!(self.operation.primitive(), Some(Map(_) | Positional(_) | Empty))
    }

    /// Whether it is an `empty`, which gives its result no values.
    pub fn only_allocates(&self) -> bool {
        matches!(self.operation.primitive(), Some(Primitive::Empty))
    }

    /// Whether it is an `empty` that is no part of a standard operation.
    pub(crate) fn is_users_empty(&self) -> bool {
        self.only_allocates() && self.standard_call.is_none()
    }

    pub(crate) fn views(&self) -> impl Iterator<Item = &View> {
        self.reads().chain(&self.results)
    }

    pub(crate) fn views_mut(&mut self) -> impl Iterator<Item = &mut View> {
        let reads = self.inputs.iter_mut().filter_map(|input| match input {
            Input::View(view) => Some(view),
            Input::Literal(_) => None,
        });
        reads.chain(&mut self.results)
    }

    pub(crate) fn origin(&self) -> Origin {
        let operation = self.standard_call.as_ref().unwrap_or(&self.operation.name).clone();
        Origin { operation, location: self.location.clone() }
    }
}

/// The call of an operation that was decomposed, and the tasks that it became.
#[derive(Clone)]
pub struct Composite {
    pub call: Task,
    pub parts: Range<TaskId>,
}
