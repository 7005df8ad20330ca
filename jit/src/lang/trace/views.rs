//! Indexing, and the methods of views.

use super::places::{Place, narrowed};
use super::{Expr, Node, assign, constant, here, parts_of, read};
use crate::build::{Builder, Memory, Value};
use crate::ir::{AtomicOp, Bound, Type};
use crate::lang::handles::Position;
use crate::lang::{Atomic, Data, Integer, Out, View};

/// The elements of a view.
#[derive(Clone)]
pub(super) struct Axes {
    pub first: Place,
    /// The size and the stride of each axis.
    pub axes: Vec<(usize, usize)>,
    /// Strides count whole elements, and not scalars.
    pub in_elements: bool,
    /// Of the first element, in bytes.
    pub alignment: usize,
}

impl Axes {
    /// The array of a view of numbers.
    pub fn memory<'b>(&self, builder: &'b Builder) -> Memory<'b> {
        builder.memory(self.first.cells[0].array)
    }

    pub fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(|axis| axis.0).collect()
    }

    /// The strides from the first element to the one `at`.
    pub fn steps<'b>(&self, builder: &'b Builder, at: &[Value<'b>]) -> Value<'b> {
        let zero = builder.integer(Type::U64, 0);
        at.iter().zip(&self.axes).fold(zero, |sum, (&at, axis)| sum + at * axis.1)
    }

    /// Whether a block that starts `at`, and has this `shape` on the last axes, is in bounds.
    pub fn holds<'b>(&self, builder: &'b Builder, at: &[Value<'b>], shape: &[usize]) -> Value<'b> {
        let extents = shape.iter().copied().rev().chain(std::iter::repeat(1));
        let fits = |((at, axis), extent): ((&Value<'b>, &(usize, usize)), usize)| {
            axis.0.checked_sub(extent).map_or(builder.constant(false.into()), |last| at.le(last))
        };
        let each = at.iter().zip(&self.axes).rev().zip(extents).map(fits);
        each.fold(builder.constant(true.into()), |all, fits| all & fits)
    }
}

impl<C: Tensor> Expr<C> {
    pub(super) fn axes(self) -> Axes {
        match self.target() {
            Node::View(view) => view,
            _ => unreachable!("a view is only ever made by a launch or by `shared`"),
        }
    }
}

/// What can be indexed. The item's type does not wait for the index's to be inferred.
pub trait Container {
    type Item: Data;
}

#[diagnostic::on_unimplemented(
    message = "`{C}` cannot be indexed by `{Self}`",
    note = "use a `usize`, or a `[usize; N]` for a view with `N` axes"
)]
pub trait IndexOf<C>: Data {}

impl<T: Data, const N: usize> Container for [T; N] {
    type Item = T;
}

impl<T: Data, const N: usize> IndexOf<[T; N]> for usize {}

/// A kernel parameter that takes a tensor.
#[diagnostic::on_unimplemented(
    message = "a kernel cannot take a reference to `{Self}`",
    note = "take a `&View`, a `&mut View` or a `&mut Out`, or the value itself"
)]
pub trait Tensor: Container {
    const RANK: usize;
    const READABLE: bool;
}

#[track_caller]
pub fn index<C: Container, I: IndexOf<C>>(container: Expr<C>, at: Expr<I>) -> Expr<C::Item> {
    element(container, at, true)
}

#[track_caller]
fn element<C: Container, I>(container: Expr<C>, at: Expr<I>, checked: bool) -> Expr<C::Item> {
    let builder = here();
    let at = at.values(&builder);
    let inside = |sizes: &[usize]| {
        // The caller's promise may rest on an assertion, which a thread that has failed it runs past.
        if !checked {
            return !builder.has_faulted();
        }
        let all = builder.constant(true.into());
        let inside = at.iter().zip(sizes).fold(all, |all, (at, &size)| all & at.lt(size));
        let bound = Bound::of_shape(&at, "the", sizes);
        builder.index_fault_if(!inside, "index out of bounds", vec![bound]);
        inside
    };
    if let Node::View(view) = container.target() {
        let Axes { first, in_elements, .. } = &view;
        let inside = inside(&view.shape());
        let steps = view.steps(&builder, &at);
        return Expr::of(Node::Place(first.advanced(steps, inside, |cell| {
            if *in_elements { first.dense_step(cell) } else { 1 }
        })));
    }

    let parts = parts_of::<C::Item>().len();
    let len = size_of::<C>().checked_div(size_of::<C::Item>()).unwrap_or(0);
    let inside = inside(&[len]);
    match (at[0].known().map(|at| at as usize), container.target()) {
        (Some(at), _) if at < len => narrowed(container, at * parts..(at + 1) * parts),
        _ if len == 0 => super::variable(super::zeroed()),
        (_, Node::Variable(_)) => narrowed(container, 0..1),
        (_, node) => {
            let whole = if let Node::Place(place) = node {
                place
            } else {
                Place::holding(&builder, &container.values(&builder))
            };
            let first = whole.narrowed(0..parts);
            Expr::of(Node::Place(first.advanced(at[0], inside, |cell| first.dense_step(cell))))
        }
    }
}

fn sizes<C: Tensor>(view: Expr<C>) -> Vec<usize> {
    view.axes().shape()
}

impl<T: Data, const N: usize> Expr<[T; N]> {
    pub fn len(self) -> Expr<usize> {
        constant(N)
    }

    pub fn is_empty(self) -> Expr<bool> {
        constant(N == 0)
    }
}

macro_rules! tensors {
    ($($kind:ident $readable:literal),*) => {$(
        impl<T: Data, const N: usize> Container for $kind<T, N> {
            type Item = T;
        }

        impl<T: Data, I: Position<N>, const N: usize> IndexOf<$kind<T, N>> for I {}

        impl<T: Data, const N: usize> Tensor for $kind<T, N> {
            const RANK: usize = N;
            const READABLE: bool = $readable;
        }

        impl<T: Data, const N: usize> Expr<$kind<T, N>> {
            pub fn len(self) -> Expr<usize> {
                constant(sizes(self).iter().product())
            }

            pub fn is_empty(self) -> Expr<bool> {
                constant(sizes(self).contains(&0))
            }

            pub fn shape(self) -> Expr<[usize; N]> {
                let sizes = sizes(self);
                constant(std::array::from_fn(|axis| sizes[axis]))
            }

            /// # Safety
            /// As for the method that this stands for.
            #[track_caller]
            pub unsafe fn set_unchecked(self, at: Expr<impl Position<N>>, value: Expr<T>) -> Expr<()> {
                assign(element(self, at, false), value)
            }
        }
    )*};
}

tensors!(View true, Out false);

impl<T: Data, const N: usize> Expr<View<T, N>> {
    /// # Safety
    /// As for the method that this stands for.
    #[track_caller]
    pub unsafe fn get_unchecked(self, at: Expr<impl Position<N>>) -> Expr<T> {
        read(element(self, at, false))
    }
}

macro_rules! atomics {
    ($($name:ident $op:ident),*) => {
        impl<T: Atomic, const N: usize> Expr<View<T, N>> {$(
            #[track_caller]
            pub fn $name(self, at: Expr<impl Position<N>>, value: Expr<T>) -> Expr<T> {
                let builder = here();
                let value = value.value(&builder);
                updated(&builder, element(self, at, true), |memory, at| memory.atomic(AtomicOp::$op, at, value))
            }
        )*}
    };
}

atomics!(atomic_add Add, atomic_min Min, atomic_max Max, atomic_exchange Exchange);

impl<T: Atomic + Integer, const N: usize> Expr<View<T, N>> {
    #[track_caller]
    pub fn atomic_compare_exchange(
        self,
        at: Expr<impl Position<N>>,
        expected: Expr<T>,
        value: Expr<T>,
    ) -> Expr<T> {
        let builder = here();
        let (expected, value) = (expected.value(&builder), value.value(&builder));
        updated(&builder, element(self, at, true), |memory, at| {
            memory.compare_exchange(at, expected, value)
        })
    }
}

/// The old value that `update` gives, or zero where the element is out of bounds.
fn updated<'b, T>(
    builder: &'b Builder,
    element: Expr<T>,
    update: impl FnOnce(Memory<'b>, Value<'b>) -> Value<'b>,
) -> Expr<T> {
    let Node::Place(Place { cells, inside, .. }) = element.target() else {
        unreachable!("a view's element is a place")
    };
    let old = builder.variable(builder.integer(cells[0].ty, 0));
    builder.when(builder.value(inside), || {
        old.set(update(builder.memory(cells[0].array), builder.value(cells[0].base)))
    });
    Expr::of_value(old.get())
}
