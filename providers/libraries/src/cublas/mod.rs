//! The `cublas` provider: matrix products through cuBLASLt, with its epilogues, and through cuBLAS,
//! which also sums vectors.

mod api;
mod classic;
mod eight_bit;
pub(crate) mod handle;
mod issues;
pub(crate) mod library;
mod lt;
mod lt_api;
mod problem;
mod scaled_match;
mod scales;
mod vectors;

use issues::{OF_TMA_KERNELS, TmaKernel};
use kernweave_provider::matmul::GemmMatch;
use kernweave_provider::{
    Candidate, DeviceKind, GraphView, Offer, Offers, Prepared, Provider, Result, Setup, Target,
};
use problem::GemmProblem;
use scaled_match::ScaledMatch;
use serde::{Deserialize, Serialize};
use vectors::{Kind, Sum};

/// How many of the heuristic's suggestions are timed. Its first is often not its best.
const LT_SUGGESTIONS: usize = 5;

/// The provider `cublas`.
pub struct Cublas;

#[derive(Serialize, Deserialize)]
enum Config {
    Product(Box<GemmProblem>, Routine),
    Sum(Sum),
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Routine {
    /// `cublasLtMatmul`, with the heuristic's suggestion of this number.
    Lt(usize),
    Gemm,
    Gemv,
    /// `cublasGemmEx` on each block of K in turn.
    Blocks,
}

// SAFETY: each routine is given the sizes, pitches and alignments that the graph has.
unsafe impl Provider for Cublas {
    fn name(&self) -> &str {
        "cublas"
    }

    fn serves(&self, kind: DeviceKind) -> bool {
        kind == DeviceKind::Cuda
    }

    fn version(&self) -> Result<String> {
        library::version()
    }

    fn offer(&self, graph: GraphView<'_>, target: &Target, offers: &mut Offers) -> Result<()> {
        for task in graph.tasks_of("matmul") {
            let matches = GemmMatch::all(task).unwrap_or_else(|reason| {
                offers.decline(task, reason);
                Vec::new()
            });
            for (extensions, matched) in matches.iter().enumerate() {
                match GemmProblem::new(matched.gemm(), target) {
                    Ok(problem) => offers.push(with_candidates(matched.offer(), &problem, target)?),
                    // A shorter epilogue is still on offer.
                    Err(_) if extensions > 0 => {}
                    Err(reason) => offers.decline(task, reason),
                }
            }
        }
        for matched in ScaledMatch::all(graph) {
            if let Some(problem) = matched.problem(target) {
                offers.push(with_candidates(matched.offer(), &problem, target)?);
            }
        }
        for (kind, operation, routine) in Kind::ALL {
            for task in graph.tasks_of(operation) {
                match Sum::new(kind, task) {
                    // Untimed, the JIT keeps these, since it fuses them with their neighbours.
                    Ok(sum) => offers.push(
                        Offer::new([task])
                            .operands([task.inputs(), task.results()].concat())
                            .candidate(Candidate::new(routine, &Config::Sum(sum))?.rank(0)),
                    ),
                    Err(reason) => offers.decline(task, reason),
                }
            }
        }
        Ok(())
    }

    fn prepare(&self, setup: &Setup<'_>) -> Result<Box<dyn Prepared>> {
        Ok(match setup.config()? {
            Config::Product(problem, Routine::Lt(nth)) => {
                Box::new(lt::Matmul::new(*problem, nth, setup)?)
            }
            Config::Product(problem, Routine::Gemm) => {
                Box::new(classic::Product::gemm(*problem, setup)?)
            }
            Config::Product(problem, Routine::Gemv) => {
                Box::new(classic::Product::gemv(*problem, setup)?)
            }
            Config::Product(problem, Routine::Blocks) => {
                Box::new(classic::Product::in_blocks(*problem, setup)?)
            }
            Config::Sum(sum) => Box::new(sum.prepare(setup)?),
        })
    }
}

fn with_candidates(offer: Offer, problem: &GemmProblem, target: &Target) -> Result<Offer> {
    // At another size, a later suggestion of the same number is another kernel, or there is none.
    let suggestions = if target.has_free_sizes() { 1 } else { LT_SUGGESTIONS };
    let suggested =
        (0..suggestions).map(|nth| (format!("cublasLtMatmul #{nth}"), Routine::Lt(nth)));
    let gemv = (problem.is_classic() && problem.as_gemv().is_some())
        .then(|| ("gemv".to_owned(), Routine::Gemv));
    // cuBLASLt has the same kernels, and tells which it would take.
    let is_sound = |kernel| library::installed(target).check(OF_TMA_KERNELS, &kernel).is_ok();
    let suits_gemm = problem.is_classic() && TmaKernel::behind_gemm(problem).is_none_or(is_sound);
    let gemm = suits_gemm.then(|| ("cublasGemmEx".to_owned(), Routine::Gemm));
    let blocks = (suits_gemm && classic::block_depth(problem).is_some())
        .then(|| ("cublasGemmEx in blocks of K".to_owned(), Routine::Blocks));
    // Equal ranks go by the order here.
    gemv.into_iter().chain(suggested).chain(gemm).chain(blocks).try_fold(
        offer,
        |offer, (label, routine)| {
            Ok(offer.candidate(Candidate::new(
                label,
                &Config::Product(Box::new(problem.clone()), routine),
            )?))
        },
    )
}
