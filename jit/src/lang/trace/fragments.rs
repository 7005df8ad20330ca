//! The methods of fragments, and those of a group that take them.

use super::views::{Axes, Container, IndexOf};
use super::{Expr, constant, here, mistake, parts_of, zeroed};
use crate::build::{Builder, Patch, Value, packed};
use crate::ir::Bound;
use crate::ir::Type;
use crate::ir::fragment::{RUNS, factor_run};
use crate::lang::fragments::{Fragment, Role, SUMS};
use crate::lang::handles::Destination;
use crate::lang::{Accumulator, Factor, Group, LeftFragment, Numeric, RightFragment, View};

fn type_of<T: Numeric>() -> Type {
    parts_of::<T>()[0].ty
}

macro_rules! sides {
    ($($name:ident)*) => {$(
        impl<T: Factor> Expr<$name<T>> {
            #[track_caller]
            pub fn splat(value: Expr<T>) -> Self {
                let builder = here();
                let elements = vec![value.value(&builder); factor_run(type_of::<T>())];
                Expr::of_values([packed(&elements); RUNS])
            }
        }
    )*};
}

sides!(LeftFragment RightFragment);

impl<T: Numeric> Container for Accumulator<T> {
    type Item = T;
}

impl<T: Numeric> IndexOf<Accumulator<T>> for usize {}

impl<T: Numeric> Expr<Accumulator<T>> {
    #[track_caller]
    pub fn splat(value: Expr<T>) -> Self {
        Expr::of_values([value.value(&here()); SUMS])
    }

    pub fn len(self) -> Expr<usize> {
        constant(SUMS)
    }

    #[track_caller]
    pub fn cast<U: Numeric>(self) -> Expr<Accumulator<U>> {
        Expr::of_values(self.values(&here()).into_iter().map(|sum| sum.cast(type_of::<U>())))
    }
}

impl<const N: usize> Expr<Group<N>> {
    #[track_caller]
    pub fn load_fragment<F: Fragment<T>, T: Numeric, const M: usize>(
        self,
        view: Expr<View<T, M>>,
        at: Expr<[usize; M]>,
    ) -> Expr<F> {
        self.load(view, at, false)
    }

    #[track_caller]
    pub fn load_fragment_transposed<F: Fragment<T>, T: Numeric, const M: usize>(
        self,
        view: Expr<View<T, M>>,
        at: Expr<[usize; M]>,
    ) -> Expr<F> {
        self.load(view, at, true)
    }

    #[track_caller]
    pub fn store_fragment<T: Numeric, const M: usize>(
        self,
        view: Expr<impl Destination<T, M>>,
        at: Expr<[usize; M]>,
        sums: Expr<Accumulator<T>>,
    ) -> Expr<()> {
        self.store(&view.axes(), at, sums, false)
    }

    #[track_caller]
    pub fn store_fragment_transposed<T: Numeric, const M: usize>(
        self,
        view: Expr<impl Destination<T, M>>,
        at: Expr<[usize; M]>,
        sums: Expr<Accumulator<T>>,
    ) -> Expr<()> {
        self.store(&view.axes(), at, sums, true)
    }

    #[track_caller]
    pub fn mma<A: Factor + Factor<B>, B: Factor>(
        self,
        left: Expr<LeftFragment<A>>,
        right: Expr<RightFragment<B>>,
        sums: Expr<Accumulator<<A as Factor<B>>::Sum>>,
    ) -> Expr<Accumulator<<A as Factor<B>>::Sum>> {
        let builder = self.whole_warps();
        let (left, right, sums) =
            (left.values(&builder), right.values(&builder), sums.values(&builder));
        let types = [type_of::<A>(), type_of::<B>()];
        Expr::of_values(builder.multiply_fragments(types, [&left, &right, &sums]))
    }

    #[track_caller]
    pub fn accumulator_at(self, nth: Expr<usize>) -> Expr<[usize; 2]> {
        let builder = self.whole_warps();
        let nth = nth.value(&builder);
        let bound = Bound::of_shape(&[nth], "the", &[SUMS]);
        builder.index_fault_if(nth.ge(SUMS), "index out of bounds", vec![bound]);
        Expr::of_values(builder.sum_place(nth.at_most(SUMS - 1)))
    }

    #[track_caller]
    fn load<F: Fragment<T>, T: Numeric, const M: usize>(
        self,
        view: Expr<View<T, M>>,
        at: Expr<[usize; M]>,
        transposed: bool,
    ) -> Expr<F> {
        let builder = self.whole_warps();
        match locate::<F, T>(&builder, &view.axes(), &at.values(&builder), transposed) {
            None => zeroed(),
            Some((patch, _)) if F::ROLE == Role::Sums => Expr::of_values(patch.load_sums()),
            Some((patch, _)) => Expr::of_values(patch.load_factor()),
        }
    }

    #[track_caller]
    fn store<T: Numeric, const M: usize>(
        self,
        view: &Axes,
        at: Expr<[usize; M]>,
        sums: Expr<Accumulator<T>>,
        transposed: bool,
    ) -> Expr<()> {
        let builder = self.whole_warps();
        let (at, sums) = (at.values(&builder), sums.values(&builder));
        if let Some((patch, inside)) = locate::<Accumulator<T>, T>(&builder, view, &at, transposed)
        {
            builder.when(inside, || patch.store_sums(&sums));
        }
        constant(())
    }
}

/// Where the fragment whose corner is `at` lies, and whether that is in bounds. If it is not, the
/// view's first corner stands in, so that every lane can still take part in a load. There is no
/// patch if it never is.
#[track_caller]
fn locate<'b, F: Fragment<T>, T>(
    builder: &'b Builder,
    view: &Axes,
    at: &[Value<'b>],
    transposed: bool,
) -> Option<(Patch<'b>, Value<'b>)> {
    let [.., (_, down), (_, across)] = view.axes[..] else {
        mistake("a fragment needs a view of two or more axes", "give the view rows and columns");
        return None;
    };
    let (mut shape, mut strides) = (F::SHAPE, [down, across]);
    if transposed {
        shape.reverse();
    }
    // The lines of a right factor are its columns.
    if transposed != (F::ROLE == Role::Right) {
        strides.reverse();
    }
    builder.agree(at);
    let inside = view.holds(builder, at, &shape);
    let bound = Bound::of_shape(at, "the view's", &view.shape());
    builder.index_fault_if(!inside, "a fragment is out of bounds", vec![bound]);
    (inside.known() != Some(0)).then(|| {
        let (memory, start) = (view.memory(builder), inside.select(view.steps(builder, at), 0));
        (Patch { memory, alignment: view.alignment, start, strides }, inside)
    })
}
