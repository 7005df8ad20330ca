//! Small matrices that a warp holds between its lanes, for tensor cores to multiply.

use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};

use super::data::{Part, scalars_of};
use super::{Data, Numeric};
use crate::ir::fragment::{RUNS, SIDE, SUM_RUN};

/// The elements of an accumulator that each lane has.
pub(super) const SUMS: usize = RUNS * SUM_RUN;

/// A type whose fragments can be multiplied by fragments of `Right`: `f16`, `bf16` and `i8` by
/// themselves, and each 8-bit float by either.
#[diagnostic::on_unimplemented(
    message = "fragments of `{Self}` cannot be multiplied by fragments of `{Right}`",
    note = "use two sides of `f16`, of `bf16`, of `i8`, or of 8-bit floats"
)]
pub trait Factor<Right = Self>: Numeric {
    /// The type of the sums: `i32` for `i8`, and otherwise `f32`.
    type Sum: Numeric;
}

macro_rules! factors {
    ($($left:ty, $right:ty => $sum:ty;)*) => {$(
        impl Factor<$right> for $left {
            type Sum = $sum;
        }
    )*};
}

factors! {
    f16, f16 => f32;
    bf16, bf16 => f32;
    i8, i8 => i32;
    F8E4M3, F8E4M3 => f32;
    F8E4M3, F8E5M2 => f32;
    F8E5M2, F8E4M3 => f32;
    F8E5M2, F8E5M2 => f32;
}

/// What a fragment is in a product.
#[doc(hidden)]
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Left,
    Right,
    Sums,
}

/// A [`LeftFragment`], a [`RightFragment`] or an [`Accumulator`] of `T`.
#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "`{Self}` is no fragment of `{T}`",
    note = "use a `LeftFragment`, a `RightFragment` or an `Accumulator` of the view's element type"
)]
pub trait Fragment<T>: Data {
    const ROLE: Role;
    const SHAPE: [usize; 2];
}

macro_rules! sides {
    ($($(#[$doc:meta])* $name:ident $role:ident $shape:expr;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy)]
        #[repr(transparent)]
        pub struct $name<T>([u32; RUNS], PhantomData<T>);

        impl<T: Factor> $name<T> {
            /// The size of the inner axis: 16 for 16-bit types, and 32 for 8-bit ones.
            pub const DEPTH: usize = 32 / size_of::<T>();

            /// Every element is zero.
            pub const ZERO: Self = Self([0; RUNS], PhantomData);

            /// Every element is `value`.
            pub fn splat(value: T) -> Self {
                let bits = scalars_of(value)[0].bits() as u32;
                let run = (0..32).step_by(8 * size_of::<T>()).fold(0, |run, at| run | bits << at);
                Self([run; RUNS], PhantomData)
            }
        }

        // SAFETY: the struct is laid out as its array.
        unsafe impl<T: Factor> Data for $name<T> {
            fn describe(offset: usize, parts: &mut Vec<Part>) {
                <[u32; RUNS]>::describe(offset, parts);
            }
        }

        impl<T: Factor> Fragment<T> for $name<T> {
            const ROLE: Role = Role::$role;
            const SHAPE: [usize; 2] = $shape;
        }
    )*};
}

sides! {
    /// The left side of [`Group::mma`](super::Group::mma): 16 rows and [`DEPTH`](Self::DEPTH) columns.
    LeftFragment Left [SIDE, Self::DEPTH];
    /// The right side of [`Group::mma`](super::Group::mma): [`DEPTH`](Self::DEPTH) rows and 16 columns.
    RightFragment Right [Self::DEPTH, SIDE];
}

/// The 16 × 16 sums of [`Group::mma`](super::Group::mma). Indexing reaches the [`len`](Self::len)
/// elements that this lane holds, and [`Group::accumulator_at`](super::Group::accumulator_at) says
/// where each lies.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Accumulator<T>([T; SUMS]);

impl<T: Numeric> Accumulator<T> {
    /// Every element is zero.
    pub const ZERO: Self = Self([T::ZERO; SUMS]);

    /// Every element is `value`.
    pub fn splat(value: T) -> Self {
        Self([value; SUMS])
    }

    /// The number of elements that each lane holds.
    #[allow(clippy::len_without_is_empty)]
    pub fn len(&self) -> usize {
        SUMS
    }

    /// Converts each element as [`Numeric::cast`] does.
    pub fn cast<U: Numeric>(self) -> Accumulator<U> {
        Accumulator(self.0.map(Numeric::cast))
    }
}

impl<T> Index<usize> for Accumulator<T> {
    type Output = T;

    fn index(&self, nth: usize) -> &T {
        &self.0[nth]
    }
}

impl<T> IndexMut<usize> for Accumulator<T> {
    fn index_mut(&mut self, nth: usize) -> &mut T {
        &mut self.0[nth]
    }
}

// SAFETY: the struct is laid out as its array.
unsafe impl<T: Numeric> Data for Accumulator<T> {
    fn describe(offset: usize, parts: &mut Vec<Part>) {
        <[T; SUMS]>::describe(offset, parts);
    }
}

impl<T: Numeric> Fragment<T> for Accumulator<T> {
    const ROLE: Role = Role::Sums;
    const SHAPE: [usize; 2] = [SIDE, SIDE];
}
