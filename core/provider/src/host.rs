//! The planner's side of the interface. It is not public API.

#![allow(missing_docs)]

use std::ffi::c_void;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;
use std::time::Duration;

pub use crate::dtype::rounded_to_odd;
use crate::services::Tiling;
use crate::{
    Attribute, Attributes, DType, Decomposer, Error, Layout, Number, Result, Target, TensorType,
    Term,
};

/// Marks a trait that only Kernweave implements, and that can therefore gain methods.
pub trait Sealed {}

/// Whether a task reads or writes a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Side {
    Input,
    Result,
}

/// One input or result of one task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ValueId {
    pub task: usize,
    pub side: Side,
    pub index: usize,
}

/// What `Task` reports.
pub struct TaskFacts<'g> {
    pub operation: &'g str,
    pub attributes: &'g Attributes,
    pub inputs: usize,
    pub results: usize,
    pub depth: usize,
    pub parts: Range<usize>,
}

/// What `Value` reports.
pub struct ValueFacts<'g> {
    pub dtype: DType,
    pub layout: &'g Layout,
    pub literal: Option<Number>,
    pub alignment: usize,
    pub constant: bool,
}

/// The accessors behind a `GraphView`.
pub trait GraphAccess {
    fn task_count(&self) -> usize;
    fn task_facts(&self, task: usize) -> TaskFacts<'_>;
    fn value_facts(&self, value: ValueId) -> ValueFacts<'_>;
    fn producer(&self, input: ValueId) -> Option<ValueId>;
    fn sole_use(&self, result: ValueId) -> Option<ValueId>;
    fn may_overlap(&self, a: ValueId, b: ValueId) -> bool;
    fn coincide(&self, a: ValueId, b: ValueId) -> bool;
    fn uses(&self, result: ValueId) -> Vec<ValueId>;
    fn is_observed(&self, result: ValueId) -> bool;
    fn earlier_tasks(&self, task: usize) -> Vec<usize>;
    /// Of a task that has no decomposition.
    fn later_tasks(&self, task: usize) -> Vec<usize>;
    /// Values with different numbers share no memory.
    fn storage(&self, value: ValueId) -> usize;
    fn is_pure_map(&self, task: usize) -> bool;
    fn device_function(&self, function: &FunctionParts<'_>) -> Result<String>;
}

/// The arguments of `GraphView::device_function`.
pub struct FunctionParts<'a> {
    pub name: &'a str,
    pub tasks: Vec<usize>,
    pub parameters: Vec<(ValueId, DType)>,
    pub results: Vec<(ValueId, DType)>,
    pub through_views: bool,
}

/// The contents of a `Source`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct SourceParts {
    pub text: String,
    pub options: Vec<String>,
    pub include: Vec<String>,
    pub header_version: String,
    /// A name, the time that it takes, and the bytes of memory.
    pub heavy: Option<(String, Duration, u64)>,
}

/// Among a source's options, it says that a library will link the result.
pub const AS_CALLBACK: &str = "--callback";

/// The calls behind a `Compiler`.
pub trait CompilerAccess: Sync {
    fn prelude(&self) -> &str;
    fn compile(&self, source: &SourceParts, for_linking: bool) -> Result<Vec<u8>>;
    fn link(&self, parts: &[&[u8]]) -> Result<Vec<u8>>;
}

/// The contents of a `Setup`.
#[derive(Clone, Copy)]
pub struct SetupParts<'a> {
    pub config: &'a [u8],
    pub target: &'a Target,
    pub compiler: Option<&'a dyn CompilerAccess>,
    pub device: Option<&'a dyn DeviceAccess>,
    pub ordinal: usize,
    pub compiled: &'a [u8],
    pub constants: &'a [Option<*const c_void>],
}

/// The calls behind `Setup::allocate`, `Setup::load` and `Setup::repacked`.
pub trait DeviceAccess {
    fn allocate(&self, bytes: usize) -> Result<Box<dyn MemoryAccess>>;
    fn load(&self, image: &[u8]) -> Result<Arc<dyn ModuleAccess>>;

    /// A device that does not override this shares nothing.
    fn repacked(
        &self,
        _constant: *const c_void,
        _description: &str,
        make: &mut dyn FnMut() -> Result<Box<dyn MemoryAccess>>,
    ) -> Result<Box<dyn MemoryAccess>> {
        make()
    }
}

/// The call behind a `Memory`.
pub trait MemoryAccess: Send + Sync {
    fn pointer(&self) -> *mut c_void;
}

/// The calls behind a `Module`.
pub trait ModuleAccess: Send + Sync {
    fn kernel(self: Arc<Self>, name: &str, shared_bytes: usize) -> Result<Box<dyn KernelAccess>>;
    fn read(&self, name: &str) -> Result<Vec<u8>>;
    fn tensor_map(&self, tiling: &Tiling, address: *const c_void) -> Result<[u8; 128]>;
}

/// The calls behind a `Kernel`.
pub trait KernelAccess: Send + Sync {
    /// # Safety
    /// As for `Kernel::launch`.
    unsafe fn launch(
        &self,
        stream: *mut c_void,
        groups: [u32; 3],
        threads: u32,
        argument: &[u8],
    ) -> Result<()>;

    /// # Safety
    /// As for `Kernel::launch_early`.
    unsafe fn launch_early(
        &self,
        stream: *mut c_void,
        groups: [u32; 3],
        threads: u32,
        argument: &[u8],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.launch(stream, groups, threads, argument) }
    }
}

/// Speaks for a step that learns only on the device that it has failed, as a collective does of
/// another rank's fault. The step gets a word among its plan's [`FaultWords`] to report in.
pub trait Reporter: Send + Sync {
    /// Fails if no run with the step may start any more.
    fn check(&self) -> Result<()>;

    /// What a value of the step's word means.
    fn explain(&self, report: u32) -> Error;

    /// A loop or a branch around the step has ended, and the device is idle. A captured step needs
    /// this in place of [`Call::loops_ended`](crate::Call::loops_ended).
    fn end_loop(&self) {}
}

/// The words that a plan's steps report failures in, which its device can reach. Zero is none.
#[derive(Clone, Copy)]
pub struct FaultWords {
    pub first: *mut u32,
    pub count: usize,
    /// The number of this step's.
    pub own: usize,
}

impl FaultWords {
    /// Says only that the step has passed on the report of another word.
    pub const ECHO: u32 = u32::MAX;
}

/// The contents of a `Candidate`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct CandidateParts {
    pub label: String,
    pub config: Vec<u8>,
    pub rank: i32,
    pub compile_cost: Duration,
    pub capturable: bool,
    pub on_host: bool,
    pub long_shot: bool,
    pub slow_to_prepare: bool,
}

/// The contents of an `Offer`.
#[derive(Clone, Debug)]
pub struct OfferParts {
    pub tasks: Vec<usize>,
    pub operands: Vec<ValueId>,
    pub in_place: Vec<ValueId>,
    pub candidates: Vec<CandidateParts>,
    pub last_resort: bool,
}

/// The contents of `Offers`.
#[derive(Debug, Default)]
pub struct OffersParts {
    pub offers: Vec<OfferParts>,
    pub declined: Vec<(usize, String)>,
}

pub type ShapeRule = dyn Fn(&[TensorType], &Attributes) -> Result<Vec<TensorType>> + Send + Sync;

/// Builds an operation's results out of other operations.
pub type Decomposition =
    dyn Fn(&mut dyn Decomposer, &[Term], &Attributes) -> Result<Vec<Term>> + Send + Sync;

/// The contents of an `Operation`.
#[derive(Clone)]
pub struct OperationParts {
    pub name: String,
    pub operands: RangeInclusive<usize>,
    pub attributes: Vec<(String, Option<Attribute>)>,
    pub shape_rule: Arc<ShapeRule>,
    pub decomposition: Option<Arc<Decomposition>>,
    pub ordered: bool,
}
