//! The graph that a user builds.

mod call;
mod channels;
mod collective;
mod decompose;
mod draft;
mod inputs;
mod nested;
mod ranges;
mod reshaped;
mod task;
mod written;

use std::cell::{Ref, RefCell};
use std::fmt;

pub(crate) use draft::{Argument, Draft};
use kernweave_provider::{Attributes, DType, Error, Location, Operation, Result, TensorType};
pub(crate) use nested::Nested;
pub(crate) use ranges::FIRST_ROW;
pub use task::{Composite, Input, Role, Storage, StorageId, Task, TaskId, View};

use crate::backend::ALIGNMENT;
use crate::ops::Signature;
use crate::runtime::element::{Element, as_bytes};
use crate::{Buffer, Operand, SparseMatrix, Tensor};

/// What to compute, as a list of tasks. A successful run equals running them one after another,
/// in the order in which they were added; the dependencies follow from what each reads and writes.
///
/// Building returns no `Result`. The graph keeps its first mistake, with the line that made it,
/// and compiling returns that.
///
/// ```
/// # use kernweave::prelude::*;
/// # let device = Device::best()?;
/// let graph = Graph::new();
/// let x = graph.input("x", DType::F32, [8, 16]);
/// graph.output("y", x.matmul(x));
///
/// let mistake = device.compile(&graph).unwrap_err();
/// assert_eq!(mistake.kind(), kernweave::ErrorKind::Shape);
/// # kernweave::Result::<()>::Ok(())
/// ```
#[derive(Default)]
pub struct Graph {
    draft: RefCell<Draft>,
}

impl Graph {
    /// An empty graph that knows the standard operations.
    pub fn new() -> Self {
        Self::default()
    }

    /// A read-only tensor that is given for each run, by [`write`](crate::Plan::write) or
    /// [`bind`](crate::Plan::bind).
    #[track_caller]
    pub fn input(&self, name: &str, dtype: DType, shape: impl AsRef<[usize]>) -> Tensor<'_> {
        let ty = TensorType::new(dtype, shape);
        self.tensor("input", None, |draft| draft.input(name, ty, ALIGNMENT).map(Argument::strong))
    }

    /// An [`input`](Self::input) for other code's tensor, as it lies: with `strides` in elements,
    /// at an address that is a multiple of `alignment` bytes. Below 16, a GPU's loads are slower.
    ///
    /// Its buffer has one axis, from the first element to the last. Elements may repeat along a
    /// stride of 0, and in no other way.
    #[track_caller]
    pub fn input_strided(
        &self,
        name: &str,
        dtype: DType,
        shape: &[usize],
        strides: &[usize],
        alignment: usize,
    ) -> Tensor<'_> {
        self.tensor("input", None, |draft| {
            let ty = TensorType::new(dtype, shape);
            draft.strided_input(name, &ty, strides, alignment).map(Argument::strong)
        })
    }

    /// A number that [`set`](crate::Plan::set) can change between runs at no cost in recording.
    /// Like a literal, it takes the type of the tensor that it meets.
    #[track_caller]
    pub fn scalar<T: Element>(&self, name: &str, value: T) -> Tensor<'_> {
        let role = Role::Scalar(name.to_owned(), as_bytes(&[value]).to_vec());
        self.tensor("scalar", None, |draft| {
            let view = draft.named(name, role, TensorType::new(T::DTYPE, []))?;
            Ok(Argument::Tensor { view, weak: true })
        })
    }

    /// A buffer to read and write. It has one identity, however often it is named.
    ///
    /// ```
    /// # use kernweave::prelude::*;
    /// # let device = Device::best()?;
    /// let counter = device.zeros(DType::I32, [1])?;
    /// let graph = Graph::new();
    /// let count = graph.buffer(&counter);
    /// count.assign(count + 1);
    ///
    /// let mut plan = device.compile(&graph)?;
    /// plan.run()?;
    /// plan.run()?;
    /// assert_eq!(counter.read::<i32>()?, [2]);
    /// # kernweave::Result::<()>::Ok(())
    /// ```
    #[track_caller]
    pub fn buffer(&self, buffer: &Buffer) -> Tensor<'_> {
        self.tensor("buffer", None, |draft| draft.buffer(buffer, false).map(Argument::strong))
    }

    /// A buffer that stays as it is. Providers may repack it, so writing it is an error for as
    /// long as a plan of this graph lives.
    #[track_caller]
    pub fn constant(&self, buffer: &Buffer) -> Tensor<'_> {
        self.tensor("constant", None, |draft| draft.buffer(buffer, true).map(Argument::strong))
    }

    /// A new temporary with every element set to `value`.
    #[track_caller]
    pub fn full<'g>(
        &'g self,
        dtype: DType,
        shape: impl AsRef<[usize]>,
        value: impl Into<Operand<'g>>,
    ) -> Tensor<'g> {
        let (ty, value) = (TensorType::new(dtype, shape), value.into());
        self.tensor("full", None, |draft| {
            let view = draft.storage(Role::Temporary, ty)?;
            draft.assign(&view, value.resolve(self, draft)?)?;
            Ok(Argument::strong(view))
        })
    }

    /// A new temporary with unspecified contents, for a kernel to write.
    #[track_caller]
    pub fn empty(&self, dtype: DType, shape: impl AsRef<[usize]>) -> Tensor<'_> {
        self.tensor("empty", None, |draft| {
            draft.empty(TensorType::new(dtype, shape)).map(Argument::strong)
        })
    }

    /// Makes what `tensor` holds at this point of the graph an output.
    #[track_caller]
    pub fn output(&self, name: &str, tensor: Tensor<'_>) {
        self.record("output", |draft| {
            let help = "`assign` to a tensor from outside, and make that an output after the body";
            draft.check_outside_bodies("an output cannot be made", help)?;
            let source = draft.materialize(Operand::from(tensor).resolve(self, draft)?)?;
            let output = draft.named(name, Role::Output(name.to_owned()), source.tensor_type())?;
            draft.copy(Argument::strong(source), output)
        });
    }

    /// Calls an operation by name and returns its results. After a mistake it returns one
    /// stand-in for them.
    ///
    /// ```
    /// # use kernweave::prelude::*;
    /// # let graph = Graph::new();
    /// let x = graph.input("x", DType::F32, [2, 3]);
    /// let attributes = Attributes::new().with("axis", 1).with("keepdims", true);
    /// assert_eq!(graph.call("sum", &[x.into()], attributes)[0].shape(), [2, 1]);
    /// # assert!(graph.mistake().is_none());
    /// ```
    #[track_caller]
    pub fn call<'g>(
        &'g self,
        name: &str,
        operands: &[Operand<'g>],
        attributes: Attributes,
    ) -> Vec<Tensor<'g>> {
        let results = self.record(name, |draft| {
            let arguments = operands.iter().map(|operand| operand.resolve(self, draft));
            let arguments = arguments.collect::<Result<_>>()?;
            draft.call(name, arguments, attributes)
        });
        match results {
            Some(results) => results.into_iter().map(|result| self.handle(result)).collect(),
            None => vec![self.stand_in(operands.iter().find_map(Operand::tensor))],
        }
    }

    /// Adds an operation that [`call`](Self::call) then knows.
    #[track_caller]
    pub fn define(&self, operation: Operation) {
        self.define_all(Ok(vec![operation]), None);
    }

    /// Every operation that [`call`](Self::call) knows, in order of name.
    pub fn operations(&self) -> Vec<Signature> {
        self.draft.borrow().signatures()
    }

    /// The first mistake made in building, if there was one.
    pub fn mistake(&self) -> Option<Error> {
        self.draft.borrow().mistake.clone()
    }

    /// Lays the calls that follow to `location` in place of their Rust callers, or with `None` no
    /// longer does. It is for programs that build a graph from a text of their user's.
    pub fn set_location(&self, location: Option<Location>) {
        self.draft.borrow_mut().fixed_location = location;
    }

    /// For `kernweave-tools`, which finds a graph's inputs and results in them.
    #[doc(hidden)]
    pub fn storages(&self) -> Vec<Storage> {
        self.draft.borrow().storages.clone()
    }

    /// For `kernweave-tools`, which lets such a graph work in place.
    #[doc(hidden)]
    pub fn is_element_wise(&self) -> bool {
        self.draft.borrow().tasks.iter().all(Task::is_element_wise)
    }

    #[track_caller]
    pub(crate) fn define_all(&self, operations: Result<Vec<Operation>>, owner: Option<&str>) {
        self.record("define", |draft| {
            operations?.into_iter().try_for_each(|op| draft.define(op, owner))
        });
    }

    /// The graph so far, or its first mistake.
    pub(crate) fn finished(&self) -> Result<Ref<'_, Draft>> {
        self.mistake().map_or(Ok(()), Err)?;
        let draft = self.draft.borrow();
        draft.check_outside_bodies("a graph cannot be compiled", "compile it after the body")?;
        Ok(draft)
    }

    pub(crate) fn draft(&self) -> Ref<'_, Draft> {
        self.draft.borrow()
    }

    pub(crate) fn into_draft(self) -> Draft {
        self.draft.into_inner()
    }

    /// Takes the tasks of a `finished` graph in place of its own.
    pub(crate) fn become_copy_of(&self, finished: &Draft) {
        let Draft { storages, tasks, composites, .. } = finished;
        self.draft.replace(Draft::of(storages.clone(), tasks.clone(), composites.clone()));
    }

    /// Makes one change on behalf of the user's `call`, and keeps its error if that is the first.
    #[track_caller]
    pub(crate) fn record<T>(
        &self,
        call: &str,
        change: impl FnOnce(&mut Draft) -> Result<T>,
    ) -> Option<T> {
        let mut draft = self.draft.borrow_mut();
        draft.begin(call, Location::caller());
        change(&mut draft).map_err(|error| draft.fail(error)).ok()
    }

    #[track_caller]
    pub(crate) fn tensor<'g>(
        &'g self,
        call: &str,
        like: Option<Tensor<'g>>,
        make: impl FnOnce(&mut Draft) -> Result<Argument>,
    ) -> Tensor<'g> {
        self.record(call, make).map_or_else(|| self.stand_in(like), |made| self.handle(made))
    }

    /// Gives the handle of a `SparseTensor`.
    pub(crate) fn keep_sparse(&self, matrix: &SparseMatrix) -> usize {
        let matrices = &mut self.draft.borrow_mut().sparse_matrices;
        matrices.push(matrix.clone());
        matrices.len() - 1
    }

    pub(crate) fn handle(&self, argument: Argument) -> Tensor<'_> {
        let handles = &mut self.draft.borrow_mut().handles;
        handles.push(argument);
        Tensor::new(self, handles.len() - 1)
    }

    /// Something to go on with after a mistake. An operand's shape is the likeliest to keep the
    /// user's own arithmetic on shapes from panicking before the mistake is reported.
    pub(crate) fn stand_in<'g>(&'g self, like: Option<Tensor<'g>>) -> Tensor<'g> {
        like.unwrap_or_else(|| self.handle(Argument::Literal(0.into())))
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Graph");
        // An operation's shape rule may print the graph while that records its call.
        if let Ok(draft) = self.draft.try_borrow() {
            fields.field("tasks", &draft.tasks.len()).field("mistake", &draft.mistake);
        }
        fields.finish_non_exhaustive()
    }
}
