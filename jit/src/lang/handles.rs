//! What a kernel is given: its tensors and its position. None of these can be made on the host, so
//! their methods exist there only to be checked and documented.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::ops::{Index, IndexMut};

use super::fragments::Fragment;
use super::{Accumulator, Atomic, Data, Factor, Integer, LeftFragment, Numeric, RightFragment};

/// A thread's index in a launch over one axis.
pub type Index1 = usize;
/// A thread's index in a launch over two axes. Neighbouring threads differ in the last.
pub type Index2 = [usize; 2];
/// A thread's index in a launch over three axes.
pub type Index3 = [usize; 3];

/// A tensor with `N` axes and any strides, or a group's shared memory. Index it with `[usize; N]`,
/// or with a `usize` if it has one axis. An index out of bounds makes the run fail.
///
/// Where `T` is an array, a pair or a struct of one scalar type, the tensor has one more axis, which
/// holds the scalars of an element without gaps.
pub struct View<T, const N: usize = 1>(Infallible, PhantomData<T>);

/// A [`View`] that a kernel only writes.
pub struct Out<T, const N: usize = 1>(Infallible, PhantomData<T>);

/// An index into `N` axes.
#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "`{Self}` is no index into {N} axes",
    note = "use `[usize; {N}]`, or a `usize` for one axis"
)]
pub trait Position<const N: usize>: Data {}

impl Position<1> for usize {}
impl<const N: usize> Position<N> for [usize; N] {}

/// A [`View`] or an [`Out`].
#[doc(hidden)]
#[diagnostic::on_unimplemented(
    message = "`{Self}` is no view of `{T}` with {N} axes",
    note = "`cast` the accumulator to the view's element type, and give an index for each axis"
)]
pub trait Destination<T, const N: usize>: super::trace::Tensor {}

/// Methods that are never called, since their receiver cannot exist.
macro_rules! declared {
    ($($(#[$doc:meta])* [$($keyword:ident)+] $name:ident $([$($generics:tt)*])? ($($parameters:tt)*) $(-> $result:ty)?;)*) => {$(
        $(#[$doc])*
        #[allow(unused_variables)]
        pub $($keyword)+ $name $(<$($generics)*>)? ($($parameters)*) $(-> $result)? {
            unreachable!("only kernels have one")
        }
    )*};
}

macro_rules! tensors {
    ($($kind:ident)*) => {$(
        impl<T: Data, const N: usize> $kind<T, N> {
            declared! {
                /// The number of elements.
                [fn] len(&self) -> usize;
                /// Whether there are no elements.
                [fn] is_empty(&self) -> bool;
                /// The size of each axis.
                [fn] shape(&self) -> [usize; N];
                /// Writes an element without checking the index.
                ///
                /// # Safety
                /// The index is in bounds.
                [unsafe fn] set_unchecked(&mut self, at: impl Position<N>, value: T);
            }
        }

        impl<T: Data, const N: usize> Destination<T, N> for $kind<T, N> {}

        impl<T: Data, I: Position<N>, const N: usize> Index<I> for $kind<T, N> {
            type Output = T;

            fn index(&self, _: I) -> &T {
                match self.0 {}
            }
        }

        impl<T: Data, I: Position<N>, const N: usize> IndexMut<I> for $kind<T, N> {
            fn index_mut(&mut self, _: I) -> &mut T {
                match self.0 {}
            }
        }
    )*};
}

tensors!(View Out);

impl<T: Data, const N: usize> View<T, N> {
    declared! {
        /// Reads an element without checking the index.
        ///
        /// # Safety
        /// The index is in bounds.
        [unsafe fn] get_unchecked(&self, at: impl Position<N>) -> T;
    }
}

/// Each changes an element in one step, orders nothing else, and returns the element's old value.
impl<T: Atomic, const N: usize> View<T, N> {
    declared! {
        /// Adds `value`.
        [fn] atomic_add(&mut self, at: impl Position<N>, value: T) -> T;
        /// Keeps the lesser, passing over a NaN.
        [fn] atomic_min(&mut self, at: impl Position<N>, value: T) -> T;
        /// Keeps the greater, passing over a NaN.
        [fn] atomic_max(&mut self, at: impl Position<N>, value: T) -> T;
        /// Stores `value`.
        [fn] atomic_exchange(&mut self, at: impl Position<N>, value: T) -> T;
    }
}

impl<T: Atomic + Integer, const N: usize> View<T, N> {
    declared! {
        /// Stores `value` if the element is `expected`, and returns what it was.
        [fn] atomic_compare_exchange(&mut self, at: impl Position<N>, expected: T, value: T) -> T;
    }
}

/// A thread's group in a launch over `N` axes. Threads and groups are numbered in row-major order,
/// and each 32 threads in a row are a warp.
#[derive(Clone, Copy)]
pub struct Group<const N: usize = 1>(Infallible);

impl<const N: usize> Group<N> {
    declared! {
        /// The thread's number in its group.
        [fn] thread(self) -> usize;
        /// The threads in a group.
        [fn] size(self) -> usize;
        /// The group's number.
        [fn] index(self) -> usize;
        /// The number of groups.
        [fn] count(self) -> usize;
        /// `index() * size() + thread()`.
        [fn] global(self) -> usize;
        /// The thread's number in its warp.
        [fn] lane(self) -> usize;
        /// The warp's number in its group.
        [fn] warp(self) -> usize;
        /// The thread's place in its group, on each axis.
        [fn] thread_at(self) -> [usize; N];
        /// The group's place in the grid, on each axis.
        [fn] index_at(self) -> [usize; N];
        /// The thread's place in the grid, on each axis.
        [fn] global_at(self) -> [usize; N];
        /// Waits for the whole group, which must all call it. Writes before it are seen after it.
        [fn] barrier(self);
        /// New memory that the group shares, with unspecified contents. The shape may come from
        /// constants, from values given to `launch`, and from the sizes of groups and tensors.
        [fn] shared[T: Data, const M: usize](self, shape: [usize; M]) -> View<T, M>;
    }
}

/// Every lane of the warp must take part in each of these, so groups must be whole warps.
impl<const N: usize> Group<N> {
    declared! {
        /// `value` as the lane `from % 32` has it.
        [fn] shuffle[T: Data](self, value: T, from: usize) -> T;
        /// `value` as the lane `lane() ^ mask` has it.
        [fn] shuffle_xor[T: Data](self, value: T, mask: usize) -> T;
        /// `value` as the lane `by` below has it, or as this one does if there is none.
        [fn] shuffle_up[T: Data](self, value: T, by: usize) -> T;
        /// `value` as the lane `by` above has it, or as this one does if there is none.
        [fn] shuffle_down[T: Data](self, value: T, by: usize) -> T;
        /// A bit for each lane in which the condition holds.
        [fn] ballot(self, condition: bool) -> u32;
        /// Whether the condition holds in any lane.
        [fn] any(self, condition: bool) -> bool;
        /// Whether the condition holds in every lane.
        [fn] all(self, condition: bool) -> bool;
        /// The sum over the warp.
        [fn] warp_sum[T: Numeric](self, value: T) -> T;
        /// The least value in the warp.
        [fn] warp_min[T: Numeric](self, value: T) -> T;
        /// The greatest value in the warp.
        [fn] warp_max[T: Numeric](self, value: T) -> T;
    }
}

/// Matrix fragments, which are on a view's last two axes with their first corner `at`. Every lane
/// of the warp must take part in a load, a store or a product, and give the same position. A
/// fragment that is not wholly in bounds makes the run fail.
impl<const N: usize> Group<N> {
    declared! {
        /// Loads a [`LeftFragment`], a [`RightFragment`] or an [`Accumulator`].
        [fn] load_fragment[F: Fragment<T>, T: Numeric, const M: usize](self, view: &View<T, M>, at: [usize; M]) -> F;
        /// Loads a fragment whose rows are the view's columns.
        [fn] load_fragment_transposed[F: Fragment<T>, T: Numeric, const M: usize](self, view: &View<T, M>, at: [usize; M]) -> F;
        /// Stores an accumulator in a [`View`] or an [`Out`].
        [fn] store_fragment[T: Numeric, const M: usize](self, view: &mut impl Destination<T, M>, at: [usize; M], sums: Accumulator<T>);
        /// Stores an accumulator's rows as the view's columns.
        [fn] store_fragment_transposed[T: Numeric, const M: usize](self, view: &mut impl Destination<T, M>, at: [usize; M], sums: Accumulator<T>);
        /// `left @ right + sums`. Integers wrap. How float sums are ordered and rounded depends on
        /// the device.
        [fn] mma[A: Factor + Factor<B>, B: Factor](self, left: LeftFragment<A>, right: RightFragment<B>, sums: Accumulator<<A as Factor<B>>::Sum>) -> Accumulator<<A as Factor<B>>::Sum>;
        /// The row and column of this lane's element `nth` in any [`Accumulator`]. A lane may call
        /// it alone.
        [fn] accumulator_at(self, nth: usize) -> [usize; 2];
    }
}

/// Copies that run while their thread goes on. Nothing may touch what one writes until its thread
/// has committed it and waited for it, and other threads need a barrier after that.
impl<const N: usize> Group<N> {
    declared! {
        /// Starts to copy `count` elements along the last axis, from a `&View` parameter to shared
        /// memory. The count is a constant of up to 256.
        [fn] copy_async[T: Numeric, const A: usize, const B: usize](self, shared: &mut View<T, A>, to: impl Position<A>, tensor: &View<T, B>, from: impl Position<B>, count: usize);
        /// As [`copy_async`](Self::copy_async), as if zeros lay beyond the tensor's edges.
        [fn] copy_async_padded[T: Numeric, const A: usize, const B: usize](self, shared: &mut View<T, A>, to: impl Position<A>, tensor: &View<T, B>, from: impl Position<B>, count: usize);
        /// Makes one batch of the copies that this thread has started since its last, even of none.
        [fn] commit_copies(self);
        /// Waits for all but this thread's `pending` newest batches. The number is a constant.
        [fn] wait_copies(self, pending: usize);
    }
}
