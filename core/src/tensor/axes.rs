//! The ways to write an axis, a list of axes and a new shape.
//!
//! Whatever is `AsRef<[usize]>` is a list. Rust allows further implementations beside such a blanket
//! one only of another trait, so the traits have a parameter `Form`, which callers never write.

use kernweave_provider::Attributes;

use super::views::{signed, signed_all};

/// Hides the methods, so that only these types have the traits.
mod sealed {
    pub trait Signed: Copy {
        fn signed(self) -> i64;
    }

    pub trait List<Form> {
        fn list(self) -> Vec<i64>;
    }

    pub enum Unsigned {}
    pub enum Single {}
    pub enum Tuple {}
    pub enum Array {}
}

use sealed::{Array, List, Signed, Single, Tuple, Unsigned};

/// An axis: a `usize`, `isize`, `i32` or `i64`. A negative one counts from the end.
#[diagnostic::on_unimplemented(note = "an axis is a `usize`, `isize`, `i32` or `i64`")]
pub trait Axis: Signed {}

/// Some axes: `-1`, `[0, -1]`, a tuple such as `(axis, -1)`, or any list of `usize`. `Form` is inferred.
///
/// ```
/// # use kernweave::prelude::*;
/// # let graph = Graph::new();
/// let x = graph.input("x", DType::F32, [2, 3, 4]);
/// assert_eq!(x.sum(-1).shape(), [2, 3]);
/// assert_eq!(x.max_keepdims([0, -1]).shape(), [1, 3, 1]);
/// ```
#[diagnostic::on_unimplemented(note = "write `-1`, `[0, -1]`, `(axis, -1)` or a list of `usize`")]
pub trait Axes<Form>: List<Form> {}

/// What to [`reshape`](crate::Tensor::reshape) to: any list of `usize`, or one integer or a tuple of
/// them, of which one may be -1. `Form` is inferred.
// An array of `i32` is none: `[1 << 40]` would be taken for one.
#[diagnostic::on_unimplemented(note = "write a list of `usize`, or a tuple such as `(rows, -1)`")]
pub trait NewShape<Form>: List<Form> {}

impl Signed for usize {
    fn signed(self) -> i64 {
        signed(self)
    }
}

impl Axis for usize {}

macro_rules! signed_integers {
    ($($integer:ty),*) => {$(
        impl Signed for $integer {
            fn signed(self) -> i64 {
                self as i64
            }
        }

        impl Axis for $integer {}
    )*};
}

signed_integers!(isize, i32, i64);

impl<T: AsRef<[usize]>> List<Unsigned> for T {
    fn list(self) -> Vec<i64> {
        signed_all(self.as_ref())
    }
}

impl<T: AsRef<[usize]>> Axes<Unsigned> for T {}
impl<T: AsRef<[usize]>> NewShape<Unsigned> for T {}

impl<T: Axis> List<Single> for T {
    fn list(self) -> Vec<i64> {
        vec![self.signed()]
    }
}

impl<T: Axis> Axes<Single> for T {}
impl<T: Axis> NewShape<Single> for T {}

// No array is empty here, so that `[]` has only one type that it can be.
macro_rules! lists {
    ($($len:literal ($($item:ident $nth:tt),*),)*) => {$(
        impl List<Array> for [i32; $len] {
            fn list(self) -> Vec<i64> {
                self.map(i64::from).into()
            }
        }

        impl Axes<Array> for [i32; $len] {}

        impl<$($item: Axis),*> List<Tuple> for ($($item,)*) {
            fn list(self) -> Vec<i64> {
                vec![$(self.$nth.signed()),*]
            }
        }

        impl<$($item: Axis),*> Axes<Tuple> for ($($item,)*) {}
        impl<$($item: Axis),*> NewShape<Tuple> for ($($item,)*) {}
    )*};
}

lists! {
    1 (A 0),
    2 (A 0, B 1),
    3 (A 0, B 1, C 2),
    4 (A 0, B 1, C 2, D 3),
    5 (A 0, B 1, C 2, D 3, E 4),
    6 (A 0, B 1, C 2, D 3, E 4, F 5),
    7 (A 0, B 1, C 2, D 3, E 4, F 5, G 6),
    8 (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7),
}

pub(super) fn number(axis: impl Axis) -> i64 {
    axis.signed()
}

pub(super) fn numbers<Form>(list: impl List<Form>) -> Vec<i64> {
    list.list()
}

pub(super) fn on_axis(axis: impl Axis) -> Attributes {
    Attributes::new().with("axis", axis.signed())
}

/// The attribute `name`, with these axes or sizes.
pub(super) fn listed<Form>(name: &str, list: impl List<Form>) -> Attributes {
    Attributes::new().with(name, list.list())
}

/// Which of `count` axes this is.
pub(super) fn position(axis: i64, count: usize) -> Option<usize> {
    let position = if axis < 0 { axis + count as i64 } else { axis };
    usize::try_from(position).ok().filter(|&position| position < count)
}
