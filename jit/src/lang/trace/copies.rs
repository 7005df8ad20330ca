//! A group's asynchronous copies from tensors to shared memory.

use super::views::Axes;
use super::{Expr, constant, here, known, mistake};
use crate::build::Value;
use crate::ir::{Bound, Space};
use crate::lang::handles::Position;
use crate::lang::{Group, Numeric, View};

/// A copy is unrolled, and a group does best to share a long one between its threads.
const LONGEST_COPY: usize = 256;

impl<const N: usize> Expr<Group<N>> {
    #[track_caller]
    pub fn copy_async<T: Numeric, const A: usize, const B: usize>(
        self,
        shared: Expr<View<T, A>>,
        to: Expr<impl Position<A>>,
        tensor: Expr<View<T, B>>,
        from: Expr<impl Position<B>>,
        count: Expr<usize>,
    ) -> Expr<()> {
        let builder = here();
        copy(
            (&shared.axes(), &to.values(&builder)),
            (&tensor.axes(), &from.values(&builder)),
            count,
            false,
        );
        constant(())
    }

    #[track_caller]
    pub fn copy_async_padded<T: Numeric, const A: usize, const B: usize>(
        self,
        shared: Expr<View<T, A>>,
        to: Expr<impl Position<A>>,
        tensor: Expr<View<T, B>>,
        from: Expr<impl Position<B>>,
        count: Expr<usize>,
    ) -> Expr<()> {
        let builder = here();
        copy(
            (&shared.axes(), &to.values(&builder)),
            (&tensor.axes(), &from.values(&builder)),
            count,
            true,
        );
        constant(())
    }

    #[track_caller]
    pub fn commit_copies(self) -> Expr<()> {
        here().commit_copies();
        constant(())
    }

    #[track_caller]
    pub fn wait_copies(self, pending: Expr<usize>) -> Expr<()> {
        match known(pending) {
            Some(pending) => here().await_copies(pending),
            None => mistake(
                "the number of batches to leave pending is only known at run time",
                "use a constant, and commit empty batches to keep the count steady",
            ),
        }
        constant(())
    }
}

/// A view, and a position in it.
type End<'a, 'b> = (&'a Axes, &'a [Value<'b>]);

#[track_caller]
fn copy((shared, to): End<'_, '_>, (tensor, from): End<'_, '_>, count: Expr<usize>, padded: bool) {
    let builder = here();
    let [to, from] =
        [to, from].map(|at| Vec::from_iter(at.iter().map(|x| builder.value(x.operand()))));
    let (target, source) = (shared.memory(&builder), tensor.memory(&builder));
    if target.space() != Space::Shared {
        return mistake(
            "an asynchronous copy goes to a tensor",
            "copy to a view from `group.shared`",
        );
    }
    // Nothing can then write the source while the copy runs.
    if source.space() != (Space::Argument { writable: false }) {
        return mistake(
            "an asynchronous copy comes from memory that can be written",
            "copy from a `&View` parameter",
        );
    }
    let (Some(_), Some(&(len, stride))) = (shared.axes.last(), tensor.axes.last()) else {
        return mistake(
            "an asynchronous copy needs an axis to run along",
            "assign the one element",
        );
    };
    let Some(count) = known(count).filter(|&count| count <= LONGEST_COPY) else {
        return mistake(
            format!("the length of an asynchronous copy is no constant of up to {LONGEST_COPY}"),
            "copy pieces of one size in a loop, such as 16 bytes for each thread",
        );
    };

    let fits = shared.holds(&builder, &to, &[count]);
    let found = if padded {
        builder.constant(true.into())
    } else {
        tensor.holds(&builder, &from, &[count])
    };
    let mut bounds = vec![Bound::of_shape(&to, "the target's", &shared.shape())];
    bounds.extend((!padded).then(|| Bound::of_shape(&from, "the source's", &tensor.shape())));
    builder.index_fault_if(!(fits & found), "an asynchronous copy is out of bounds", bounds);

    let (to, first) = (shared.steps(&builder, &to), tensor.steps(&builder, &from));
    let column = from[from.len() - 1];
    // With padding, each piece must lie wholly on one side of the tensor's edge.
    let edge = if padded { [len, column.multiple()] } else { [0; 2] };
    let divisors = [count, to.multiple(), first.multiple(), edge[0], edge[1]];
    let width = if stride == 1 { source.widest_access(tensor.alignment, &divisors) } else { 1 };
    builder.when(fits, || {
        for offset in (0..count).step_by(width) {
            let present =
                if padded { tensor.holds(&builder, &from, &[offset + width]) } else { found };
            let first = present.select(first + offset * stride, 0);
            target.copy_async(to + offset, (source, first), width, present);
        }
    });
}
