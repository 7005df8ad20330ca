//! The `cusparse` provider: sparse products through cuSPARSE's generic API.

mod api;
mod issues;
mod library;
mod problem;
mod product;
mod resources;

use kernweave_provider::{
    Candidate, DeviceKind, GraphView, Offer, Offers, Prepared, Provider, Result, Setup, Target,
};
use problem::{Routine, SparseProblem};

/// The provider `cusparse`.
pub struct Cusparse;

// SAFETY: only a validated matrix makes a `sparse_matmul` task, and cuSPARSE is given the sizes and
// pitches that the graph has. The descriptors' pointers are set again before each call.
unsafe impl Provider for Cusparse {
    fn name(&self) -> &str {
        "cusparse"
    }

    fn serves(&self, kind: DeviceKind) -> bool {
        kind == DeviceKind::Cuda
    }

    fn version(&self) -> Result<String> {
        library::version()
    }

    fn offer(&self, graph: GraphView<'_>, target: &Target, offers: &mut Offers) -> Result<()> {
        for task in graph.tasks_of("sparse_matmul") {
            let (inputs, result) = (task.inputs(), task.results()[0]);
            let operands = [inputs[0], inputs[1], inputs[2], inputs[3], result];
            match SparseProblem::new(operands).and_then(|it| Ok((it, it.routines(target)?))) {
                Ok((problem, routines)) => {
                    let offer = Offer::new([task]).operands(operands);
                    offers.push(with_candidates(offer, &problem, &routines)?);
                }
                Err(reason) => offers.decline(task, reason),
            }
        }
        Ok(())
    }

    fn prepare(&self, setup: &Setup<'_>) -> Result<Box<dyn Prepared>> {
        let (problem, routine) = setup.config()?;
        Ok(Box::new(product::Product::new(problem, routine, setup)?))
    }
}

fn with_candidates(offer: Offer, problem: &SparseProblem, routines: &[Routine]) -> Result<Offer> {
    // With a vector, the launches that the JIT's fusion saves cost as much as the product does.
    let rank = if problem.width == 1 { -1 } else { 1 };
    // Equal ranks go by the order here.
    routines.iter().try_fold(offer, |offer, routine| {
        // Preparing analyses the matrix, and runs the product once.
        let candidate = Candidate::new(routine.label(), &(problem, routine))?.slow_to_prepare();
        Ok(offer.candidate(candidate.rank(rank)))
    })
}
