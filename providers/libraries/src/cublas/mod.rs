//! The `cublas` provider: matrix products through cuBLASLt, with its epilogues, and through cuBLAS.

mod classic;
mod eight_bit;
mod library;
mod lt;
mod problem;

use kernweave_provider::matmul::GemmMatch;
use kernweave_provider::{
    Candidate, DeviceKind, GraphView, Offer, Offers, Prepared, Provider, Result, Setup, Target,
};
use problem::Problem;
use serde::{Deserialize, Serialize};

/// How many of the heuristic's suggestions are timed. Its first is often not its best.
const LT_SUGGESTIONS: usize = 5;

pub(crate) struct Cublas;

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Routine {
    /// `cublasLtMatmul`, with the heuristic's suggestion of this number.
    Lt(usize),
    Gemm,
    Gemv,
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
                match Problem::new(matched.gemm(), target) {
                    Ok(problem) => offers.push(with_candidates(matched.offer(), &problem)?),
                    // A shorter epilogue is still on offer.
                    Err(_) if extensions > 0 => {}
                    Err(reason) => offers.decline(task, reason),
                }
            }
        }
        Ok(())
    }

    fn prepare(&self, setup: &Setup<'_>) -> Result<Box<dyn Prepared>> {
        let (problem, routine): (Problem, Routine) = setup.config()?;
        Ok(match routine {
            Routine::Lt(suggestion) => Box::new(lt::Matmul::new(problem, suggestion, setup)?),
            Routine::Gemm => Box::new(classic::Product::gemm(problem, setup)?),
            Routine::Gemv => Box::new(classic::Product::gemv(problem, setup)?),
        })
    }
}

fn with_candidates(offer: Offer, problem: &Problem) -> Result<Offer> {
    let suggested =
        (0..LT_SUGGESTIONS).map(|nth| (format!("cublasLtMatmul #{nth}"), Routine::Lt(nth)));
    let gemv = (problem.is_classic() && problem.as_gemv().is_some())
        .then(|| ("gemv".to_owned(), Routine::Gemv));
    let gemm = problem.is_classic().then(|| ("cublasGemmEx".to_owned(), Routine::Gemm));
    // Equal ranks go by the order here.
    gemv.into_iter().chain(suggested).chain(gemm).try_fold(offer, |offer, (label, routine)| {
        Ok(offer.candidate(Candidate::new(label, &(problem, routine))?))
    })
}
