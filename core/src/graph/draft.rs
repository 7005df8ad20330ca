//! A graph's contents, and the rules about naming and writing its storages.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use kernweave_provider::{Error, ErrorKind, Location, Number, Result, TensorType};

use super::reshaped::Copies;
use super::{Composite, Role, Storage, StorageId, Task, View};
use crate::backend::ALIGNMENT;
use crate::backend::Origin;
use crate::cache::Digest;
use crate::ops::Definition;
use crate::size::checked_bytes;
use crate::{Buffer, SparseMatrix};

/// An operand while the graph is being built.
#[derive(Clone, Debug)]
pub(crate) enum Argument {
    /// A `weak` tensor comes from scalars alone, and adapts its type as a literal does.
    Tensor {
        view: View,
        weak: bool,
    },
    Literal(Number),
}

impl Argument {
    pub fn strong(view: View) -> Self {
        Self::Tensor { view, weak: false }
    }

    pub fn view(&self) -> Option<&View> {
        match self {
            Self::Tensor { view, .. } => Some(view),
            Self::Literal(_) => None,
        }
    }

    pub fn is_weak(&self) -> bool {
        !matches!(self, Self::Tensor { weak: false, .. })
    }
}

pub(crate) struct Draft {
    pub storages: Vec<Storage>,
    pub tasks: Vec<Task>,
    /// Inner ones come before those that hold them.
    pub composites: Vec<Composite>,
    /// What each `Tensor` stands for.
    pub handles: Vec<Argument>,
    /// What each `SparseTensor` stands for.
    pub sparse_matrices: Vec<SparseMatrix>,
    /// The distinct launches of kernels so far.
    pub kernels: HashMap<Digest, Arc<Definition>>,
    /// The result of each `arange`.
    pub ranges: Vec<StorageId>,
    /// In the graph of a chunk: the handle of its first row, and what each `arange` gains with a row.
    pub(super) range_offsets: Option<(usize, Vec<usize>)>,
    pub mistake: Option<Error>,
    pub fixed_location: Option<Location>,
    /// The name of the user's call, while the calls come from the body of a standard operation.
    pub standard_call: Option<Arc<str>>,
    /// The user's call that is being recorded.
    pub(super) origin: Origin,
    /// How many decompositions are under way.
    pub(super) nesting: usize,
    /// How many bodies of loops and branches are being built.
    pub(super) open_bodies: usize,
    pub(super) copies: Copies,
    pub(super) defined: HashMap<Arc<str>, Arc<Definition>>,
    buffers: HashMap<usize, StorageId>,
    names: HashSet<String>,
}

impl Default for Draft {
    fn default() -> Self {
        Self {
            storages: Vec::new(),
            tasks: Vec::new(),
            composites: Vec::new(),
            handles: Vec::new(),
            sparse_matrices: Vec::new(),
            kernels: HashMap::new(),
            ranges: Vec::new(),
            range_offsets: None,
            mistake: None,
            fixed_location: None,
            standard_call: None,
            origin: Origin { operation: "new".into(), location: Location::caller() },
            nesting: 0,
            open_bodies: 0,
            copies: Copies::default(),
            defined: HashMap::new(),
            buffers: HashMap::new(),
            names: HashSet::new(),
        }
    }
}

impl Draft {
    /// A finished graph.
    pub(crate) fn of(storages: Vec<Storage>, tasks: Vec<Task>, composites: Vec<Composite>) -> Self {
        Self { storages, tasks, composites, ..Self::default() }
    }

    pub(super) fn begin(&mut self, call: &str, caller: Location) {
        let operation = self.standard_call.clone().unwrap_or_else(|| call.into());
        let location = self.fixed_location.clone().unwrap_or(caller);
        self.origin = Origin { operation, location };
    }

    pub(super) fn fail(&mut self, error: Error) {
        self.mistake.get_or_insert(self.origin.blame(error));
    }

    /// Adds a storage and returns the whole of it.
    pub fn storage(&mut self, role: Role, ty: TensorType) -> Result<View> {
        let (bytes, origin) = (checked_bytes(&ty)?, self.origin.clone());
        let alignment = match &role {
            Role::Buffer { buffer, .. } => buffer.alignment(),
            _ => ALIGNMENT,
        };
        self.storages.push(Storage { role, ty, bytes, alignment, origin });
        Ok(self.whole(self.storages.len() - 1))
    }

    pub(super) fn named(&mut self, name: &str, role: Role, ty: TensorType) -> Result<View> {
        if !self.names.insert(name.to_owned()) {
            return Err(Error::new(ErrorKind::Name, format!("the name `{name}` is taken"))
                .with_help("give each input, scalar and output a name of its own"));
        }
        self.storage(role, ty)
    }

    pub fn buffer(&mut self, buffer: &Buffer, as_constant: bool) -> Result<View> {
        let Some(&id) = self.buffers.get(&buffer.identity()) else {
            self.buffers.insert(buffer.identity(), self.storages.len());
            let role =
                Role::Buffer { buffer: buffer.clone(), constant: as_constant, written: false };
            return self.storage(role, buffer.tensor_type().clone());
        };
        if let Role::Buffer { constant, written, .. } = &mut self.storages[id].role {
            if as_constant && *written {
                return Err(Error::new(ErrorKind::Access, "this graph writes the buffer")
                    .with_help("name it with `graph.buffer`"));
            }
            *constant |= as_constant;
        }
        Ok(self.whole(id))
    }

    /// Writes `source`, broadcast, to `target`, as if all of it were read first.
    pub fn assign(&mut self, target: &View, mut source: Argument) -> Result<()> {
        self.check_writable(target)?;
        if let Argument::Tensor { view, .. } = &mut source
            && view.may_overlap(target)
            && view.layout != target.layout
        {
            *view = self.copied(view.clone(), Role::Temporary)?;
        }
        self.copy(source, target.clone())
    }

    /// A dense copy of `source`.
    pub fn copied(&mut self, source: View, role: Role) -> Result<View> {
        let copy = self.storage(role, source.tensor_type())?;
        self.copy(Argument::strong(source), copy.clone())?;
        Ok(copy)
    }

    /// Pins the last task that wrote `view`, with the other parts of its operation.
    pub fn pin(&mut self, view: &View, provider: &str) -> Result<()> {
        let writes = |task: &Task| task.results.iter().any(|result| result.may_overlap(view));
        let Some(task) = self.tasks.iter().rposition(writes) else {
            if view.layout.is_empty() {
                return Ok(());
            }
            return Err(Error::new(ErrorKind::Argument, "no task has computed this tensor")
                .with_help("pin the result of an operation"));
        };
        let later = self.composites.iter().rev().take_while(|whole| whole.parts.end > task);
        let whole = later.map(|whole| whole.parts.clone()).find(|parts| parts.contains(&task));
        for task in whole.unwrap_or(task..task + 1) {
            self.tasks[task].pin = Some(provider.into());
        }
        Ok(())
    }

    pub fn check_writable(&mut self, target: &View) -> Result<()> {
        let (problem, help) = match &mut self.storages[target.storage].role {
            _ if target.layout.repeats() => (
                "the target is broadcast, so it overlaps itself".to_owned(),
                "assign to the tensor from before the broadcast",
            ),
            Role::Input(name) | Role::Scalar(name, _) => (
                format!("`{name}` is an input, and inputs are read-only"),
                "assign to a `copy()` of it, or to a `graph.buffer`",
            ),
            Role::Buffer { constant: true, .. } => {
                ("the target is a constant".to_owned(), "name it only with `graph.buffer`")
            }
            Role::Reshaped => (
                "the target comes from a reshape that had to copy, so the write would be lost"
                    .into(),
                "write the original, or reshape a `copy()` of it, which is row-major even where \
                 the original is channels-last",
            ),
            Role::Buffer { written, .. } => {
                *written = true;
                return Ok(());
            }
            Role::Temporary | Role::Output(_) | Role::Carried | Role::Expired => return Ok(()),
        };
        Err(Error::new(ErrorKind::Access, problem).with_help(help))
    }

    pub fn whole(&self, storage: StorageId) -> View {
        let Storage { ty, alignment, .. } = &self.storages[storage];
        View { storage, storage_alignment: *alignment, ..View::of_type(ty) }
    }
}
