//! The `cusolver` provider: dense linear algebra through cuSOLVER, and cuBLAS where that has the routine.

mod api;
mod library;
mod memory;
mod routines;

use kernweave_provider::linalg::{DenseProblem, Routine};
use kernweave_provider::services::Source;
use kernweave_provider::{
    Candidate, DeviceKind, GraphView, Offers, Prepared, Provider, Result, Setup, Target,
};
use serde::{Deserialize, Serialize};

/// A batched routine gives a matrix few threads, so it pays from one matrix for each so many rows.
const ROWS_FOR_EACH_IN_A_BATCH: usize = 64;
/// A larger matrix fills the device alone.
const MOST_BATCHED_ROWS: usize = 512;

/// The most rows that cuSOLVER's batched SVD takes.
const MOST_JACOBI_ROWS: usize = 32;

/// The provider `cusolver`.
pub struct Cusolver;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Job {
    problem: DenseProblem,
    /// The matrices of one call. Above one, the routine is a batched one.
    together: usize,
}

impl Job {
    /// `None` if a matrix is beyond the routines' 32-bit sizes.
    fn of(problem: DenseProblem) -> Option<Self> {
        let DenseProblem { routine, dtype, batch, rows, columns, .. } = problem;
        let len = problem.elements().max(rows * columns);
        // Some batched routines count bytes in 32 bits too.
        let fitting = (i32::MAX as usize / (len * dtype.size())).max(1);
        let pays = rows <= MOST_BATCHED_ROWS.min(batch * ROWS_FOR_EACH_IN_A_BATCH);
        let most = match routine {
            // A batch is one axis of a grid.
            Routine::Potrf | Routine::Trsm { .. } if pays => 1 << 15,
            Routine::Getrf if pays && rows == columns => 1 << 15,
            // On the smallest matrices its error is above that of the other providers.
            Routine::Gesvd if rows <= MOST_JACOBI_ROWS && !problem.is_small() => 1 << 15,
            // Its workspace is large for each matrix.
            Routine::Heev => 1 << 9,
            _ => 1,
        };
        i32::try_from(len).is_ok().then(|| Self { problem, together: batch.min(most).min(fitting) })
    }

    fn is_batched(self) -> bool {
        self.together > 1
    }

    /// Whether its routine takes the addresses of its matrices.
    fn lists_matrices(self) -> bool {
        self.is_batched() && !self.waits_for_the_device()
    }

    /// The iterations of these routines are driven from the host.
    fn waits_for_the_device(self) -> bool {
        matches!(self.problem.routine, Routine::Heev | Routine::Gesvd)
    }

    fn label(self) -> String {
        let name = match self.problem.routine {
            Routine::Potrf => "potrf",
            Routine::Getrf => "getrf",
            Routine::Trsm { .. } => "trsm",
            Routine::Geqr => "geqrf, orgqr",
            Routine::Heev => "syev",
            Routine::Gesvd if self.is_batched() => "gesvdj",
            Routine::Gesvd => "gesvd",
        };
        format!("{name}{}", if self.is_batched() { ", batched" } else { "" })
    }
}

// SAFETY: the routines are given the sizes of the graph's dense operands, and the workspaces that they ask for.
unsafe impl Provider for Cusolver {
    fn name(&self) -> &str {
        "cusolver"
    }

    fn serves(&self, kind: DeviceKind) -> bool {
        kind == DeviceKind::Cuda
    }

    fn version(&self) -> Result<String> {
        let [solver, blas] = library::get()?.versions;
        Ok(format!("cuSOLVER {solver}, cuBLAS {blas}"))
    }

    fn offer(&self, graph: GraphView<'_>, _: &Target, offers: &mut Offers) -> Result<()> {
        for (problem, task, offer) in DenseProblem::all(graph) {
            let Some(job) = Job::of(problem) else {
                offers.decline(task, "a matrix has 2³¹ elements or more");
                continue;
            };
            // Each step makes a handle of its own.
            let candidate = Candidate::new(job.label(), &job)?.slow_to_prepare();
            // Above what runs through the host.
            let candidate = candidate.rank(if problem.is_small() { -1 } else { 2 });
            let waits = job.waits_for_the_device();
            offers.push(offer.candidate(if waits {
                candidate.not_capturable()
            } else {
                candidate
            }));
        }
        Ok(())
    }

    fn compile(&self, setup: &Setup<'_>) -> Result<Vec<u8>> {
        match setup.config::<Job>()?.lists_matrices() {
            true => setup.compiler()?.compile(&Source::new(memory::LISTING)),
            false => Ok(Vec::new()),
        }
    }

    fn prepare(&self, setup: &Setup<'_>) -> Result<Box<dyn Prepared>> {
        Ok(Box::new(routines::Step::new(setup.config()?, setup)?))
    }
}
