//! The `faer` provider: dense linear algebra on the host, for every device.

mod householder;
mod routines;

use std::ffi::c_void;

use faer::traits::ComplexField;
use faer::{Par, c32, c64};
use kernweave_provider::linalg::{DenseProblem, Routine};
use kernweave_provider::{
    Call, Candidate, DType, DeviceKind, GraphView, Offers, Prepared, Provider, Result, Setup,
    Target,
};
use rayon::prelude::*;

/// With fewer elements in a matrix, threads cost more than they save.
const WORTH_THREADS: usize = 256 * 256;

/// The provider `faer`.
pub struct Faer;

// SAFETY: each routine is given slices of just its matrix's elements, whose number the graph gave.
unsafe impl Provider for Faer {
    fn name(&self) -> &str {
        "faer"
    }

    fn serves(&self, _: DeviceKind) -> bool {
        true
    }

    fn version(&self) -> Result<String> {
        Ok("faer 0.24".to_owned())
    }

    fn offer(&self, graph: GraphView<'_>, target: &Target, offers: &mut Offers) -> Result<()> {
        for (problem, _, offer) in DenseProblem::all(graph) {
            let rank = if problem.is_small() { -1 } else { 1 };
            offers.push(offer.candidate(match target.kind() {
                DeviceKind::Cpu | DeviceKind::Check => Candidate::new("faer", &problem)?.rank(rank),
                _ => Candidate::new("faer, through the host", &problem)?.rank(rank).on_host(),
            }));
        }
        Ok(())
    }

    fn prepare(&self, setup: &Setup<'_>) -> Result<Box<dyn Prepared>> {
        Ok(Box::new(Batch(setup.config()?)))
    }
}

struct Batch(DenseProblem);

impl Prepared for Batch {
    unsafe fn enqueue(&mut self, call: &Call<'_>) -> Result<()> {
        let (problem, operands) = (self.0, Operands(call.pointers()));
        let is_alone = problem.batch < rayon::current_num_threads();
        let is_large = problem.rows * problem.columns >= WORTH_THREADS;
        // SAFETY: the caller's promise. Each matrix is taken once, as the operands' own type.
        let one = |nth, par| unsafe {
            match problem.dtype {
                DType::F32 => operands.run::<f32>(problem, nth, par),
                DType::F64 => operands.run::<f64>(problem, nth, par),
                DType::C32 => operands.run::<c32>(problem, nth, par),
                _ => operands.run::<c64>(problem, nth, par),
            }
        };
        if is_alone && is_large {
            (0..problem.batch).for_each(|nth| one(nth, Par::rayon(0)));
        } else {
            (0..problem.batch).into_par_iter().for_each(|nth| one(nth, Par::Seq));
        }
        Ok(())
    }
}

struct Operands<'a>(&'a [*mut c_void]);

// SAFETY: threads take different matrices.
unsafe impl Sync for Operands<'_> {}

impl Operands<'_> {
    /// # Safety
    /// The operands are those of the `problem`, `T` is its type, and no other thread has its `nth` matrix.
    unsafe fn run<T: ComplexField + Copy>(&self, problem: DenseProblem, nth: usize, par: Par) {
        let DenseProblem { rows, columns, .. } = problem;
        let steps = problem.steps();
        // SAFETY: the caller's promise, and the shapes are those of `DenseProblem::results`.
        unsafe {
            let input = |operand, rows, columns| {
                let elements = self.first::<T>(operand, nth * rows * columns);
                faer::MatRef::from_raw_parts(elements, rows, columns, 1, rows as isize)
            };
            let result = |operand, rows, columns| {
                let elements = self.first::<T>(operand, nth * rows * columns);
                faer::MatMut::from_raw_parts_mut(elements, rows, columns, 1, rows as isize)
            };
            let copy = |from, to| {
                let mut copy = result(to, rows, columns);
                copy.copy_from(input(from, rows, columns));
                copy
            };
            let reals =
                |operand| std::slice::from_raw_parts_mut(self.first(operand, nth * steps), steps);
            let report = |operand, is_done: bool| *self.first(operand, nth) = i32::from(!is_done);
            match problem.routine {
                Routine::Potrf => report(2, routines::cholesky(copy(0, 1), par)),
                Routine::Getrf => {
                    let pivots = std::slice::from_raw_parts_mut(self.first(2, nth * steps), steps);
                    routines::lu(copy(0, 1), pivots, par);
                }
                Routine::Trsm { upper, unit_diagonal, by_rows } => {
                    let a = if by_rows {
                        input(0, rows, rows).transpose()
                    } else {
                        input(0, rows, rows)
                    };
                    routines::substitute(a, copy(1, 2), upper, unit_diagonal, par);
                }
                Routine::Geqr => householder::qr(copy(0, 1), result(2, rows, steps), par),
                Routine::Heev => {
                    report(
                        3,
                        routines::eigh(input(0, rows, rows), reals(1), result(2, rows, rows), par),
                    );
                }
                Routine::Gesvd => {
                    let vectors = [result(1, rows, steps), result(3, columns, columns)];
                    report(4, routines::svd(input(0, rows, columns), reals(2), vectors, par));
                }
            }
        }
    }

    fn first<T>(&self, operand: usize, skipped: usize) -> *mut T {
        self.0[operand].cast::<T>().wrapping_add(skipped)
    }
}
