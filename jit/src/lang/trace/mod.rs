//! What the macros expand to. Running a kernel's traced twin builds its IR.
//!
//! An [`Expr<T>`] is a `Copy` handle to a value or a place of type `T`, so that rustc infers the
//! twin's types as it does the original's. The handles index the state of a thread-local tracer.
//! Every function takes its caller's line, which the macros have made the user's.

mod control;
mod copies;
mod entry;
mod fragments;
mod group;
mod methods;
mod operators;
mod places;
mod views;

use std::cell::RefCell;
use std::marker::PhantomData;

pub use control::*;
pub use entry::{Binding, Body, Geometry, Inputs, Mapping, TensorBinding, inline, kernel};
pub use operators::*;
pub use places::*;
pub use views::{Container, Tensor, index};

use super::Data;
pub use super::data::{Part, parts_of, scalars_of};
use crate::build::{Builder, Value};
use crate::ir::{Operand, RegisterId, Scalar, Site};

pub struct Expr<T> {
    node: usize,
    ty: PhantomData<T>,
}

impl<T> Clone for Expr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Expr<T> {}

#[derive(Clone)]
enum Node {
    /// One for each part of the type.
    Values(Vec<Operand>),
    /// A mutable value that has one part.
    Variable(RegisterId),
    Place(Place),
    View(views::Axes),
    /// The sizes of the grid and of a group.
    Group(Vec<usize>, Vec<usize>),
    Reference(usize),
}

/// Something that only tracing finds out.
#[derive(Clone, Debug)]
pub struct Mistake {
    pub problem: String,
    pub help: &'static str,
    pub site: Site,
}

struct Tracer {
    builder: Builder,
    nodes: Vec<Node>,
    mistake: Option<Mistake>,
    /// The functions that are being traced.
    depth: usize,
}

thread_local! {
    static TRACER: RefCell<Option<Tracer>> = const { RefCell::new(None) };
}

fn with_tracer<R>(access: impl FnOnce(&mut Tracer) -> R) -> R {
    TRACER.with_borrow_mut(|tracer| access(tracer.as_mut().expect("only a launch traces a kernel")))
}

/// The builder, set to the user's line.
#[track_caller]
fn here() -> Builder {
    let builder = with_tracer(|tracer| tracer.builder.clone());
    builder.set_site(Some(std::panic::Location::caller()));
    builder
}

/// Keeps the first mistake. Tracing goes on, and its result is thrown away.
#[track_caller]
fn mistake(problem: impl Into<String>, help: &'static str) {
    let mistake = Mistake { problem: problem.into(), help, site: std::panic::Location::caller() };
    with_tracer(|tracer| _ = tracer.mistake.get_or_insert(mistake));
}

impl<T> Expr<T> {
    fn of(node: Node) -> Self {
        with_tracer(|tracer| {
            tracer.nodes.push(node);
            Self { node: tracer.nodes.len() - 1, ty: PhantomData }
        })
    }

    fn of_values<'b>(values: impl IntoIterator<Item = Value<'b>>) -> Self {
        Self::of(Node::Values(values.into_iter().map(Value::operand).collect()))
    }

    fn of_value(value: Value<'_>) -> Self {
        Self::of_values([value])
    }

    fn own_node(self) -> Node {
        with_tracer(|tracer| tracer.nodes[self.node].clone())
    }

    /// The node behind any references.
    fn target(self) -> Node {
        match self.own_node() {
            Node::Reference(node) => Self { node, ..self }.target(),
            node => node,
        }
    }

    /// Reads the parts.
    #[track_caller]
    fn values(self, builder: &Builder) -> Vec<Value<'_>> {
        match self.target() {
            Node::Values(operands) => {
                operands.into_iter().map(|operand| builder.value(operand)).collect()
            }
            Node::Variable(id) => vec![builder.variable_of(id).get()],
            Node::Place(place) => place.load(builder),
            Node::View(_) | Node::Group(..) | Node::Reference(_) => Vec::new(),
        }
    }

    #[track_caller]
    fn value(self, builder: &Builder) -> Value<'_> {
        self.values(builder)[0]
    }
}

pub fn constant<T: Data>(value: T) -> Expr<T> {
    Expr::of(Node::Values(scalars_of(value).into_iter().map(Operand::Constant).collect()))
}

/// The value of a `usize` that is known while the kernel is built.
pub fn known(value: Expr<usize>) -> Option<usize> {
    let builder = with_tracer(|tracer| tracer.builder.clone());
    value.value(&builder).known().map(|value| value as usize)
}

pub fn zeroed<T: Data>() -> Expr<T> {
    let zero = |part: Part| Operand::Constant(Scalar::from_bits(part.ty, 0));
    Expr::of(Node::Values(parts_of::<T>().into_iter().map(zero).collect()))
}

/// Zeros of the type that `example` would return.
pub fn zeroed_like<T: Data>(_example: impl FnOnce() -> T) -> Expr<T> {
    zeroed()
}

/// Stands for a traced value inside the argument of [`zeroed_like`].
pub fn peek<T: Data>(_: Expr<T>) -> T {
    super::data::zeroed()
}
