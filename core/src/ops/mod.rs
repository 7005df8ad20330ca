//! The registry of operations. `Tensor` methods, pipelines and decompositions all call through it.

mod accumulation;
mod activation;
mod arithmetic;
mod assign_at;
pub(crate) mod attention;
pub(crate) mod collective;
mod complex;
mod concat;
mod convert;
mod convolutions;
mod cumsum;
mod einsum;
mod float;
pub(crate) mod fourier;
#[cfg(test)]
mod fuzz;
mod grouped;
mod images;
mod indexing;
mod inner_product;
mod linalg;
mod map;
pub(crate) mod matmul;
mod normalise;
mod operands;
mod power;
mod quantize;
mod random;
mod rearrange;
pub(crate) mod reduce;
mod scaled_squares;
mod segments;
mod sort;
pub(crate) mod sparse;
mod statistics;
pub(crate) mod take;
mod triangles;
pub(crate) mod typing;
mod views;
mod widening;
mod windows;

use std::collections::HashMap;
use std::hash::{Hash, Hasher};
use std::ops::{Range, RangeInclusive};
use std::sync::{Arc, LazyLock};

use collective::Collective;
pub use fourier::Fourier;
use kernweave_provider::host::OperationParts;
use kernweave_provider::{Attribute, Attributes, Error, ErrorKind, Operation, Result};
pub use map::{Lane, Map, ir_type};
pub use reduce::Reduction;
pub use sort::Order;
pub use take::Positional;

use crate::backend::ForeignLaunch;
use crate::cache::Digest;
use crate::graph::{Draft, Nested, StorageId, Task, View};
use crate::kernel::UserFunction;
pub use crate::kernel::UserKernel;
use crate::{Graph, Tensor, unknown_name};

/// One operation.
pub struct Definition {
    pub name: Arc<str>,
    operands: RangeInclusive<usize>,
    /// Each attribute's name and default, in the order in which Python takes them by position.
    attributes: Vec<(String, Option<Attribute>)>,
    pub(crate) body: Body,
    /// The provider that described it, if one did.
    pub(crate) owner: Option<Arc<str>>,
    /// It is Rust that the user wrote, so a fault is laid to its own line and not to the call's.
    pub(crate) is_users_rust: bool,
    pub(crate) sensitivity: Sensitivity,
    /// The integer inputs of a call that any random numbers would not suit, and what to draw them from.
    pub(crate) trial_values: fn(&Task) -> TrialValues,
    /// The most terms that a call adds up for one result.
    pub(crate) terms: fn(&Task) -> usize,
    /// For a layer: the arithmetic behind each element that it gives.
    pub(crate) flops_per_result: fn(&Task) -> f64,
    /// `None` if nothing tells which elements make each result.
    pub(crate) mixes: Option<Mixes>,
    pub(crate) collective: Option<Collective>,
}

/// How an operation is called by name.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Signature {
    /// The name that calls it.
    pub name: String,
    /// How many operands it may have.
    pub operands: RangeInclusive<usize>,
    /// Each attribute's name, and its default if it has one.
    pub attributes: Vec<(String, Option<Attribute>)>,
}

/// Whether what a task gives for one place along an axis of its `nth` tensor depends on where that
/// place is, or on others at no fixed distance. An axis that the result lacks is not asked about.
pub(crate) type Mixes = fn(task: &Task, nth: usize, axis: usize) -> bool;

pub(crate) type TrialValues = Vec<(StorageId, Range<i64>)>;

/// What the last bit of an operand can do to an operation's result.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sensitivity {
    Smooth,
    /// It compares, orders or truncates, so its result can jump.
    Jumps,
    /// It gives one of its elements, which must equal what their other readers see.
    Selects,
    /// It gives zero for equal operands, and a result of either sign for nearly equal ones.
    Cancels,
}

pub(crate) enum Body {
    Map(Map),
    Positional(Positional),
    Matmul,
    Reduce(Reduction),
    Scan(Reduction),
    Order(Order),
    Fourier(Fourier),
    Sparse,
    /// The JIT has kernels only for small matrices.
    Linalg {
        is_small: bool,
    },
    Layer(fn(&mut Draft, &Arc<Definition>, Vec<View>, Attributes) -> Result<View>),
    Kernel(UserKernel),
    Foreign(Arc<ForeignLaunch>),
    /// Makes a temporary, and writes nothing to it.
    Empty,
    /// Gives another view of its operand.
    View(fn(&mut Draft, View, &Attributes) -> Result<View>),
    Written(Written),
    /// The same, of which providers see only the parts.
    Inlined(Written),
    Custom(OperationParts),
    /// A loop or a branch.
    Nested(Box<Nested>),
}

/// An operation that is written as a user would write it, with tensors and kernels.
pub(crate) type Written =
    for<'g> fn(&'g Graph, &[Tensor<'g>], &Attributes) -> Result<Vec<Tensor<'g>>>;

/// The kinds of task that the JIT covers on every device.
#[derive(Clone, Copy)]
pub enum Primitive<'a> {
    /// One result, each element of which comes from the same element of every input.
    Map(&'a Map),
    Positional(Positional),
    /// `[batch…, m, k] @ [batch…, k, n]`, with no size zero.
    Matmul,
    /// Over the axes on which the result has size one. At least two elements make each result.
    Reduce(Reduction),
    /// The running sums or products along `axis`, in the input's type.
    Scan(Reduction),
    /// The first elements along `axis` in a stable order, and their `i64` positions: two results.
    Order(Order),
    /// Along the one axis in `axes`, into a dense result.
    Fourier(Fourier),
    /// A CSR matrix with at least one entry, times `[k, n]`. The inputs are its offsets, columns and
    /// values, the right side, and the spans of any [long rows](crate::sparse::RowLengths).
    Sparse,
    /// A convolution, a pooling, attention or a grouped product, as `kernweave_provider::network` describes them.
    Layer,
    /// A core of `kernweave_provider::linalg`, for small matrices.
    Linalg,
    Kernel(&'a UserKernel),
    Foreign(&'a Arc<ForeignLaunch>),
    Empty,
}

pub(crate) fn standard() -> &'static HashMap<Arc<str>, Arc<Definition>> {
    static STANDARD: LazyLock<HashMap<Arc<str>, Arc<Definition>>> = LazyLock::new(|| {
        let families = [
            activation::definitions(),
            arithmetic::definitions(),
            assign_at::definitions(),
            attention::definitions(),
            collective::definitions(),
            complex::definitions(),
            concat::definitions(),
            convert::definitions(),
            convolutions::definitions(),
            cumsum::definitions(),
            einsum::definitions(),
            float::definitions(),
            fourier::definitions(),
            grouped::definitions(),
            images::definitions(),
            indexing::definitions(),
            inner_product::definitions(),
            linalg::definitions(),
            matmul::definitions(),
            normalise::definitions(),
            power::definitions(),
            quantize::definitions(),
            random::definitions(),
            rearrange::definitions(),
            reduce::definitions(),
            segments::definitions(),
            sort::definitions(),
            sparse::definitions(),
            statistics::definitions(),
            triangles::definitions(),
            views::definitions(),
            windows::definitions(),
        ];
        families.into_iter().flatten().map(|op| (op.name.clone(), Arc::new(op))).collect()
    });
    &STANDARD
}

impl Definition {
    fn new(name: &str, operands: usize, body: Body) -> Self {
        let is_local = matches!(
            body,
            Body::Map(_) | Body::Matmul | Body::Reduce(_) | Body::Sparse | Body::Empty
        );
        Self {
            name: name.into(),
            operands: operands..=operands,
            attributes: Vec::new(),
            body,
            owner: None,
            is_users_rust: false,
            sensitivity: Sensitivity::Smooth,
            trial_values: |_| Vec::new(),
            terms: |_| 0,
            flops_per_result: |_| 0.0,
            mixes: is_local.then_some(|_, _, _| false),
            collective: None,
        }
    }

    fn written(name: &str, operands: RangeInclusive<usize>, body: Written) -> Self {
        Self { operands, ..Self::new(name, 0, Body::Written(body)) }
    }

    fn with_sensitivity(self, sensitivity: Sensitivity) -> Self {
        Self { sensitivity, ..self }
    }

    fn summing(self, terms: fn(&Task) -> usize) -> Self {
        Self { terms, ..self }
    }

    fn mixing(self, mixes: Mixes) -> Self {
        Self { mixes: Some(mixes), ..self }
    }

    /// It works along the axis of its first operand that the attribute `axis` names.
    fn along_axis(self, default: i64) -> Self {
        self.attribute("axis", Some(default.into())).mixing(is_named_axis)
    }

    fn attribute(mut self, name: &str, default: Option<Attribute>) -> Self {
        self.attributes.push((name.to_owned(), default));
        self
    }

    /// The name of a function written in Rust has its module's path, so no provider takes it for its own.
    pub(crate) fn kernel(name: &str, kernel: UserKernel, sensitivity: Sensitivity) -> Self {
        let is_users_rust = kernel.is_users_rust;
        Self {
            is_users_rust,
            sensitivity,
            ..Self::new(name, kernel.writes().count(), Body::Kernel(kernel))
        }
    }

    /// Its code cannot be examined, so it may compare floats.
    pub(crate) fn foreign(name: &str, launch: ForeignLaunch) -> Self {
        Self::new(name, launch.writes.len(), Body::Foreign(Arc::new(launch)))
            .with_sensitivity(Sensitivity::Jumps)
    }

    pub(crate) fn user_function(
        name: &str,
        operands: usize,
        function: UserFunction,
        is_users_rust: bool,
    ) -> Self {
        Self {
            is_users_rust,
            sensitivity: function.sensitivity,
            ..Self::new(name, operands, Body::Map(Map(map::Kind::User(function))))
        }
    }

    pub(crate) fn empty() -> Self {
        Self::new("empty", 0, Body::Empty)
    }

    pub(crate) fn nested(name: &str, nested: Nested) -> Self {
        Self::new(name, 0, Body::Nested(Box::new(nested)))
    }

    /// What a loop or a branch runs.
    pub(crate) fn body_graph(&self) -> Option<&Nested> {
        if let Body::Nested(nested) = &self.body { Some(nested) } else { None }
    }

    /// A standard operation that is defined as a user's would be.
    fn standard_custom(operation: Operation) -> Self {
        Self::custom(operation.into_parts(), None).expect("no ordered one has a decomposition")
    }

    pub(crate) fn custom(parts: OperationParts, owner: Option<&str>) -> Result<Self> {
        if parts.ordered && parts.decomposition.is_some() {
            let problem = format!("`{}` is ordered and has a decomposition", parts.name);
            return Err(Error::new(ErrorKind::Argument, problem)
                .with_help("its parts would not have its effect, so remove one of the two"));
        }
        let (name, operands, attributes) =
            (parts.name.clone(), parts.operands.clone(), parts.attributes.clone());
        let owner = owner.map(Arc::from);
        Ok(Self { operands, attributes, owner, ..Self::new(&name, 0, Body::Custom(parts)) })
    }

    pub(crate) fn signature(&self) -> Signature {
        let (operands, attributes) = (self.operands.clone(), self.attributes.clone());
        Signature { name: self.name.to_string(), operands, attributes }
    }

    /// `None` for a task that only a provider can run.
    pub fn primitive(&self) -> Option<Primitive<'_>> {
        match &self.body {
            Body::Map(map) => Some(Primitive::Map(map)),
            Body::Positional(kind) => Some(Primitive::Positional(*kind)),
            Body::Matmul => Some(Primitive::Matmul),
            Body::Reduce(reduction) => Some(Primitive::Reduce(*reduction)),
            Body::Scan(reduction) => Some(Primitive::Scan(*reduction)),
            Body::Order(order) => Some(Primitive::Order(*order)),
            Body::Fourier(kind) => Some(Primitive::Fourier(*kind)),
            Body::Sparse => Some(Primitive::Sparse),
            Body::Linalg { is_small } => is_small.then_some(Primitive::Linalg),
            Body::Layer(_) => Some(Primitive::Layer),
            Body::Kernel(kernel) => Some(Primitive::Kernel(kernel)),
            Body::Foreign(launch) => Some(Primitive::Foreign(launch)),
            Body::Empty => Some(Primitive::Empty),
            Body::View(_)
            | Body::Written(_)
            | Body::Inlined(_)
            | Body::Custom(_)
            | Body::Nested(_) => None,
        }
    }

    pub(crate) fn is_ordered(&self) -> bool {
        match &self.body {
            Body::Custom(custom) => custom.ordered,
            Body::Kernel(kernel) => kernel.prints,
            Body::Nested(nested) => {
                nested.body.tasks.iter().any(|task| task.operation.is_ordered())
            }
            _ => false,
        }
    }

    /// Checks a call's form, and returns its attributes with the defaults filled in.
    pub(crate) fn check_call(&self, operands: usize, mut given: Attributes) -> Result<Attributes> {
        let known = || self.attributes.iter().map(|(name, _)| name.as_str());
        if !self.operands.contains(&operands) {
            let expected = match (*self.operands.start(), *self.operands.end()) {
                (1, 1) => "1 operand".to_owned(),
                (least, most) if least == most => format!("{least} operands"),
                (least, usize::MAX) => format!("{least} or more operands"),
                (least, most) => format!("{least} to {most} operands"),
            };
            let problem = format!("`{}` takes {expected}, not {operands}", self.name);
            let (error, named) =
                (Error::new(ErrorKind::Argument, problem), Vec::from_iter(known()));
            return Err(match operands > *self.operands.end() && !named.is_empty() {
                true => error.with_help(format!("give the rest by name: {}", named.join(", "))),
                false => error,
            });
        }
        if let Some((name, _)) = given.iter().find(|(name, _)| known().all(|other| other != *name))
        {
            return Err(unknown_name("attribute", name, known()));
        }
        for (name, default) in &self.attributes {
            if let (None, Some(default)) = (given.get(name), default) {
                given = given.with(name, default.clone());
            }
        }
        Ok(given)
    }
}

impl Task {
    /// Whether it is sure to end, and to have no effect, on any data.
    pub(crate) fn can_be_tried(&self) -> bool {
        match &self.operation.body {
            Body::Map(map) => map.user_function().is_none_or(|function| function.bounded),
            // Those of the standard operations end on any data, and check their indices.
            Body::Kernel(_) => {
                self.standard_call.as_ref().is_some_and(|name| standard().contains_key(name))
            }
            Body::Foreign(_) | Body::Custom(_) | Body::Nested(_) => false,
            // A random matrix is indefinite, a random triangle nearly singular, and signs are free.
            Body::Linalg { .. } => false,
            _ => true,
        }
    }
}

// Within a graph, a name stands for one operation, or for the instances of one generic function.
impl Hash for Definition {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name.hash(state);
        match &self.body {
            Body::Map(map) => map.user_function().map(|function| function.identity).hash(state),
            Body::Kernel(kernel) => kernel.digest.hash(state),
            _ => {}
        }
    }
}

/// An identifier for a kernel: the `names` of its operations without their modules, and enough of
/// a digest of its `details` to tell kernels apart in a profiler.
pub fn symbol<'n>(names: impl IntoIterator<Item = &'n str>, details: &impl Hash) -> String {
    let names: Vec<_> = names.into_iter().filter_map(|name| name.rsplit("::").next()).collect();
    let plain = names.join("_").replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    format!("{plain}_{}", &Digest::of(details).to_string()[..6])
}

fn is_named_axis(task: &Task, nth: usize, axis: usize) -> bool {
    let named = task.attributes.integer("axis").ok().zip(task.reads().next());
    let named = named.and_then(|(named, first)| views::resolve_axis(first, named).ok());
    nth == 0 && named == Some(axis)
}
