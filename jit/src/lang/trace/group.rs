//! The methods of a group.

use super::places::Place;
use super::views::Axes;
use super::{Expr, Node, add, constant, here, mistake, parts_of};
use crate::build::{Builder, IntoValue, Value};
use crate::ir::{Space, Type, WARP};
use crate::lang::{Data, Group, Numeric, View};

/// More than any device has, and little enough to allocate anywhere.
const MAX_SHARED_ELEMENTS: usize = 1 << 22;

/// The coordinates of the `number`-th place in row-major order.
pub(super) fn unravel<'b>(mut number: Value<'b>, sizes: &[usize]) -> Vec<Value<'b>> {
    let mut next = |&size: &usize| {
        let coordinate = number % size;
        number = number / size;
        coordinate.cast(Type::U64)
    };
    let mut coordinates: Vec<_> = sizes.iter().rev().map(&mut next).collect();
    coordinates.reverse();
    coordinates
}

macro_rules! positions {
    ($($name:ident -> $result:ty = |$builder:pat_param, $grid:pat_param, $threads:pat_param| $body:expr;)*) => {$(
        #[track_caller]
        pub fn $name(self) -> Expr<$result> {
            let (builder, (grid, threads)) = (here(), self.sizes());
            let ($builder, $grid, $threads) = (&builder, &grid, &threads);
            Expr::of_values($body.into_iter().map(|value: Value<'_>| value.cast(Type::U64)))
        }
    )*};
}

impl<const N: usize> Expr<Group<N>> {
    positions! {
        thread -> usize = |b, _, _| [b.thread_index()];
        index -> usize = |b, _, _| [b.group_index()];
        size -> usize = |b, _, threads| [b.integer(Type::U64, threads.iter().product())];
        count -> usize = |b, grid, _| [b.integer(Type::U64, grid.iter().product())];
        global -> usize = |b, _, threads| [b.group_index().cast(Type::U64) * threads.iter().product::<usize>() + b.thread_index().cast(Type::U64)];
        lane -> usize = |b, _, _| [b.thread_index() % WARP];
        warp -> usize = |b, _, _| [b.thread_index() / WARP];
        thread_at -> [usize; N] = |b, _, threads| unravel(b.thread_index(), threads);
        index_at -> [usize; N] = |b, grid, _| unravel(b.group_index(), grid);
        global_at -> [usize; N] = |b, grid, threads| {
            let places = unravel(b.group_index(), grid).into_iter().zip(unravel(b.thread_index(), threads));
            places.zip(threads).map(|((group, thread), &size)| group * size + thread).collect::<Vec<_>>()
        };
    }

    #[track_caller]
    pub fn barrier(self) -> Expr<()> {
        here().barrier();
        constant(())
    }

    #[track_caller]
    pub fn shared<T: Data, const M: usize>(self, shape: Expr<[usize; M]>) -> Expr<View<T, M>> {
        let builder = here();
        let sizes: Option<Vec<_>> = shape
            .values(&builder)
            .iter()
            .map(|size| size.known().map(|size| size as usize))
            .collect();
        let fits = |sizes: &Vec<usize>| {
            sizes
                .iter()
                .try_fold(1_usize, |len, &size| len.checked_mul(size.max(1)))
                .is_some_and(|len| len <= MAX_SHARED_ELEMENTS)
        };
        let sizes = match sizes {
            Some(sizes) if fits(&sizes) => sizes,
            Some(sizes) => {
                mistake(
                    format!("shared memory of shape {sizes:?} is more than any device has"),
                    "use smaller tiles",
                );
                vec![0; M]
            }
            None => {
                mistake(
                    "the shape of shared memory is only known at run time",
                    "give `launch` the size as a Rust value, and keep it out of `mut` variables",
                );
                vec![0; M]
            }
        };
        let types: Vec<_> = parts_of::<T>().iter().map(|part| part.ty).collect();
        let mut first = Place::allocate(&builder, Space::Shared, &types, sizes.iter().product());
        if types.len().is_power_of_two() && types.iter().all(|&ty| ty == types[0]) {
            first.width = types.len().min(16 / types[0].bytes());
        }
        let axes = (0..M).map(|axis| (sizes[axis], sizes[axis + 1..].iter().product())).collect();
        Expr::of(Node::View(Axes { first, axes, in_elements: true, alignment: 16 }))
    }

    #[track_caller]
    pub fn shuffle<T: Data>(self, value: Expr<T>, from: Expr<usize>) -> Expr<T> {
        self.shuffled(value, from, |_, from| from)
    }

    #[track_caller]
    pub fn shuffle_xor<T: Data>(self, value: Expr<T>, mask: Expr<usize>) -> Expr<T> {
        self.shuffled(value, mask, |lane, mask| lane ^ mask)
    }

    #[track_caller]
    pub fn shuffle_up<T: Data>(self, value: Expr<T>, by: Expr<usize>) -> Expr<T> {
        self.shuffled(value, by, |lane, by| by.le(lane).select(lane - by, lane))
    }

    #[track_caller]
    pub fn shuffle_down<T: Data>(self, value: Expr<T>, by: Expr<usize>) -> Expr<T> {
        self.shuffled(value, by, |lane, by| by.lt(WARP.like(lane) - lane).select(lane + by, lane))
    }

    #[track_caller]
    pub fn ballot(self, condition: Expr<bool>) -> Expr<u32> {
        Expr::of_value(condition.value(&self.whole_warps()).ballot())
    }

    #[track_caller]
    pub fn any(self, condition: Expr<bool>) -> Expr<bool> {
        super::ne(self.ballot(condition), constant(0))
    }

    #[track_caller]
    pub fn all(self, condition: Expr<bool>) -> Expr<bool> {
        super::eq(self.ballot(condition), constant(u32::MAX))
    }

    #[track_caller]
    pub fn warp_sum<T: Numeric>(self, value: Expr<T>) -> Expr<T> {
        self.butterfly(value, Combine::Sum)
    }

    #[track_caller]
    pub fn warp_min<T: Numeric>(self, value: Expr<T>) -> Expr<T> {
        self.butterfly(value, Combine::Min)
    }

    #[track_caller]
    pub fn warp_max<T: Numeric>(self, value: Expr<T>) -> Expr<T> {
        self.butterfly(value, Combine::Max)
    }

    #[track_caller]
    fn butterfly<T: Numeric>(self, mut value: Expr<T>, combine: Combine) -> Expr<T> {
        for bit in (0..WARP.ilog2()).rev() {
            let other = self.shuffle_xor(value, constant(1 << bit));
            value = match combine {
                Combine::Sum => add(value, other),
                Combine::Min => value.min(other),
                Combine::Max => value.max(other),
            };
        }
        value
    }

    #[track_caller]
    fn shuffled<T>(
        self,
        value: Expr<T>,
        argument: Expr<usize>,
        source: impl for<'b> FnOnce(Value<'b>, Value<'b>) -> Value<'b>,
    ) -> Expr<T> {
        let builder = self.whole_warps();
        let source = source(self.lane().value(&builder), argument.value(&builder));
        Expr::of_values(value.values(&builder).into_iter().map(|part| part.shuffle(source)))
    }

    #[track_caller]
    pub(super) fn whole_warps(self) -> Builder {
        let threads: usize = self.sizes().1.iter().product();
        if !threads.is_multiple_of(WARP) {
            mistake(
                format!("a warp operation is used in groups of {threads} threads"),
                "launch groups of a multiple of 32",
            );
        }
        here()
    }

    fn sizes(self) -> (Vec<usize>, Vec<usize>) {
        match self.target() {
            Node::Group(grid, threads) => (grid, threads),
            _ => unreachable!("a group is only ever made by a launch"),
        }
    }
}

#[derive(Clone, Copy)]
enum Combine {
    Sum,
    Min,
    Max,
}
