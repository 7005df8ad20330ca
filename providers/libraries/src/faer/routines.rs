//! faer's routines for one matrix, with LAPACK's results. Those that can fail tell whether they are done.

use faer::diag::Diag;
use faer::dyn_stack::{MemBuffer, MemStack, StackReq};
use faer::linalg::cholesky::llt::factor as llt;
use faer::linalg::evd::{self, ComputeEigenvectors, SelfAdjointEvdParams};
use faer::linalg::lu::partial_pivoting::factor as pivoting;
use faer::linalg::matmul::matmul;
use faer::linalg::svd::{self, ComputeSvdVectors, SvdParams};
use faer::linalg::triangular_solve;
use faer::reborrow::{Reborrow, ReborrowMut};
use faer::traits::ComplexField;
use faer::traits::math_utils::{eps, from_f64, real};
use faer::{Accum, Mat, MatMut, MatRef, Par, Spec};

pub(super) fn with_scratch<R>(needs: StackReq, work: impl FnOnce(&mut MemStack) -> R) -> R {
    work(MemStack::new(&mut MemBuffer::new(needs)))
}

pub(super) fn cholesky<T: ComplexField>(a: MatMut<'_, T>, par: Par) -> bool {
    with_scratch(llt::cholesky_in_place_scratch::<T>(a.nrows(), par, Spec::default()), |stack| {
        llt::cholesky_in_place(a, Default::default(), par, stack, Spec::default()).is_ok()
    })
}

pub(super) fn lu<T: ComplexField>(a: MatMut<'_, T>, pivots: &mut [i32], par: Par) {
    let (rows, columns) = a.shape();
    let [mut sources, mut places] = [(); 2].map(|()| vec![0; rows]);
    with_scratch(
        pivoting::lu_in_place_scratch::<usize, T>(rows, columns, par, Spec::default()),
        |stack| {
            pivoting::lu_in_place(a, &mut sources, &mut places, par, stack, Spec::default());
        },
    );
    // faer gives only the permutation. An earlier swap that took a row's place sent it to its own pivot's.
    for (step, mut at) in sources.into_iter().take(pivots.len()).enumerate() {
        while at < step {
            at = pivots[at] as usize - 1;
        }
        pivots[step] = at as i32 + 1;
    }
}

pub(super) fn substitute<T: ComplexField>(
    a: MatRef<'_, T>,
    x: MatMut<'_, T>,
    upper: bool,
    unit_diagonal: bool,
    par: Par,
) {
    match (upper, unit_diagonal) {
        (false, false) => triangular_solve::solve_lower_triangular_in_place(a, x, par),
        (false, true) => triangular_solve::solve_unit_lower_triangular_in_place(a, x, par),
        (true, false) => triangular_solve::solve_upper_triangular_in_place(a, x, par),
        (true, true) => triangular_solve::solve_unit_upper_triangular_in_place(a, x, par),
    }
}

/// Dividing and conquering is quick, but on graded or low-rank matrices faer's can fail, lose orthogonality
/// or leave its values out of order. So its results are checked, and plain QR iteration is the second try.
fn recursion_thresholds(usual: usize) -> impl Iterator<Item = usize> {
    [usual, usize::MAX].into_iter()
}

fn is_orthonormal<T: ComplexField>(vectors: MatRef<'_, T>, par: Par) -> bool {
    let (rows, columns) = vectors.shape();
    let mut skew = Mat::<T>::identity(columns, columns);
    matmul(skew.as_mut(), Accum::Add, vectors.adjoint(), vectors, from_f64(-1.0), par);
    skew.is_all_finite() && skew.norm_max() <= eps::<T::Real>() * from_f64::<T::Real>(rows as f64)
}

pub(super) fn eigh<T: ComplexField>(
    a: MatRef<'_, T>,
    values: &mut [T::Real],
    mut vectors: MatMut<'_, T>,
    par: Par,
) -> bool {
    let mut settings = Spec::<SelfAdjointEvdParams, T>::default();
    recursion_thresholds(settings.recursion_threshold).any(|threshold| {
        settings.recursion_threshold = threshold;
        let needs =
            evd::self_adjoint_evd_scratch::<T>(a.nrows(), ComputeEigenvectors::Yes, par, settings);
        let is_done = with_real_diagonal(values, needs, |diagonal, stack| {
            evd::self_adjoint_evd(
                a,
                diagonal.as_mut(),
                Some(vectors.rb_mut()),
                par,
                stack,
                settings,
            )
            .is_ok()
        });
        is_done
            && (a.ncols() < threshold || values.is_sorted() && is_orthonormal(vectors.rb(), par))
    })
}

pub(super) fn svd<T: ComplexField>(
    a: MatRef<'_, T>,
    values: &mut [T::Real],
    [mut u, mut v]: [MatMut<'_, T>; 2],
    par: Par,
) -> bool {
    let (mut settings, thin) = (Spec::<SvdParams, T>::default(), ComputeSvdVectors::Thin);
    // A tall matrix would first go through faer's own QR: see `householder`.
    settings.qr_ratio_threshold = f64::INFINITY;
    recursion_thresholds(settings.recursion_threshold).any(|threshold| {
        settings.recursion_threshold = threshold;
        let needs = svd::svd_scratch::<T>(a.nrows(), a.ncols(), thin, thin, par, settings);
        let is_done = with_real_diagonal(values, needs, |diagonal, stack| {
            svd::svd(a, diagonal.as_mut(), Some(u.rb_mut()), Some(v.rb_mut()), par, stack, settings)
                .is_ok()
        });
        let is_sound = || {
            values.iter().rev().is_sorted()
                && [u.rb(), v.rb()].into_iter().all(|it| is_orthonormal(it, par))
        };
        is_done && (a.ncols() < threshold || is_sound())
    })
}

/// faer gives real `values` in the matrix's own type.
fn with_real_diagonal<T: ComplexField>(
    values: &mut [T::Real],
    needs: StackReq,
    work: impl FnOnce(&mut Diag<T>, &mut MemStack) -> bool,
) -> bool {
    let mut diagonal = Diag::zeros(values.len());
    let is_done = with_scratch(needs, |stack| work(&mut diagonal, stack));
    values
        .iter_mut()
        .zip(diagonal.column_vector().iter())
        .for_each(|(value, it)| *value = real(it));
    is_done
}
