//! The `cufft` provider: Fourier transforms through cuFFT, with the element-wise work around them.
//!
//! cuFFT always sees dense signals or a layout that it takes. Whatever else a side needs (other
//! strides, scaling, the user's tasks) is one device function, which runs either inside cuFFT's
//! kernels as an LTO callback, or as a kernel of its own through the workspace.

mod chain;
mod issues;
mod library;
mod neighbours;
mod plan;
mod problem;
mod source;

use std::collections::{BTreeMap, HashSet};
use std::mem::take;

use chain::Chain;
use kernweave_provider::fusion::Role::Store;
use kernweave_provider::{
    Candidate, DeviceKind, GraphView, Offer, Offers, Prepared, Provider, Result, Setup, Target,
    Task, Value,
};
use neighbours::Neighbours;
use problem::{FftProblem, Role, runs_as_complex};

use crate::transform::Transform;

/// The most axes in one plan. A transform over more is offered axis by axis only.
const MAX_RANK: usize = 3;

/// The provider `cufft`.
pub struct Cufft;

// SAFETY: cuFFT is given the sizes and strides that the graph has, or dense parts of the workspace,
// and the generated functions walk their operands by the graph's strides.
unsafe impl Provider for Cufft {
    fn name(&self) -> &str {
        "cufft"
    }

    fn serves(&self, kind: DeviceKind) -> bool {
        kind == DeviceKind::Cuda
    }

    fn version(&self) -> Result<String> {
        Ok(format!("cuFFT {}, glue {}", library::get()?.version, source::revision()))
    }

    fn offer(&self, graph: GraphView<'_>, _: &Target, offers: &mut Offers) -> Result<()> {
        // Work between two transforms goes to the first, so that their offers do not compete for it.
        let (mut taken, mut stages) = (HashSet::new(), BTreeMap::new());
        for (task, transform) in Transform::all(graph)? {
            let rank = transform.axes.len();
            if rank == 1 || (rank <= MAX_RANK && !transform.lengths.contains(&1)) {
                let grown = Neighbours::grown(graph, task, &taken);
                taken.extend(grown.fusion.tasks_in(Store));
                stages.insert(task, (grown, transform));
            }
        }
        // cuFFT takes about a second to link callbacks, so they are tried once for each transform.
        let mut chained = HashSet::new();
        for first in stages.values() {
            if let Some(second) = inverse_after(first, &stages) {
                let roles = [Role::First(second.1.lengths[0]), Role::Second];
                offers.push(offer(graph, &[(first, roles[0]), (second, roles[1])], true)?);
                chained.extend([first.0.transform, second.0.transform]);
            }
        }
        for (task, grown) in &stages {
            let mut with_callbacks = !grown.1.lengths.contains(&1) && !chained.contains(task);
            if grown.0.tasks().count() > 1 {
                offers.push(offer(graph, &[(grown, Role::Alone)], take(&mut with_callbacks))?);
            }
            let bare = (Neighbours::none(*task), grown.1.clone());
            offers.push(offer(graph, &[(&bare, Role::Alone)], with_callbacks)?);
        }
        Ok(())
    }

    fn compile(&self, setup: &Setup<'_>) -> Result<Vec<u8>> {
        let problems: Vec<FftProblem> = setup.config()?;
        let compiled = problems.iter().map(|problem| source::compile(problem, setup));
        Ok(compiled.collect::<Result<Vec<_>>>()?.concat())
    }

    fn source(&self, setup: &Setup<'_>) -> Result<String> {
        Ok(setup.config::<Vec<FftProblem>>()?.iter().map(source::whole).collect())
    }

    fn prepare(&self, setup: &Setup<'_>) -> Result<Box<dyn Prepared>> {
        Ok(Box::new(Chain::new(setup.config()?, setup)?))
    }
}

/// A transform, and the work around it.
type Stage<'g> = (Neighbours<'g>, Transform);

/// The real inverse along the same single axis that is all that reads the `first` stage.
fn inverse_after<'s, 'g>(
    (neighbours, transform): &Stage<'g>,
    stages: &'s BTreeMap<Task<'g>, Stage<'g>>,
) -> Option<&'s Stage<'g>> {
    let [spectrum] = neighbours.outputs()[..] else { return None };
    let read = spectrum.sole_use()?;
    let second @ (following, inverse) = stages.get(&read.task())?;
    let own = neighbours.transform.results()[0];
    let is_alike = |value: Value<'_>| {
        value.layout().is_dense() && value.layout().shape() == own.layout().shape()
    };
    // The planner would refuse such a chain, and the transforms apart would have no callbacks.
    let (inputs, outputs) = (neighbours.inputs(), following.outputs());
    let is_partly_overwritten = |input: &Value<'g>| {
        outputs.iter().any(|output| input.may_overlap(*output) && !input.coincides(*output))
    };
    let suits = !inputs.iter().flatten().any(is_partly_overwritten)
        && (inverse.real && inverse.inverse && own.dtype().is_complex())
        && (inverse.axes.len() == 1 && inverse.axes == transform.axes)
        && inverse.axes[0] + 1 == own.layout().rank()
        && (transform.lengths[0] > 1 && inverse.lengths[0] > 1 && !runs_as_complex(inverse))
        && (is_alike(spectrum) && is_alike(read));
    suits.then_some(second)
}

fn offer<'g>(
    graph: GraphView<'g>,
    stages: &[(&Stage<'g>, Role)],
    with_callbacks: bool,
) -> Result<Offer> {
    let mut offer = Offer::new(stages.iter().flat_map(|(stage, _)| stage.0.tasks()));
    let mut plain = Vec::new();
    for &((neighbours, transform), role) in stages {
        let (mut operands, problem) = FftProblem::new(graph, neighbours, transform, role)?;
        match role {
            Role::Alone => {}
            Role::First(_) => {
                operands.pop();
                // The rest are inputs. This transform writes only the workspace, and has ended
                // before the second starts on the outputs.
                offer = operands.iter().copied().fold(offer, Offer::in_place);
            }
            Role::Second => _ = operands.remove(0),
        }
        offer = offer.operands(operands);
        plain.push(problem);
    }
    let linked =
        Vec::from_iter(plain.iter().map(|it| FftProblem { callbacks: true, ..it.clone() }));
    // Untimed, the JIT keeps transforms, since it fuses more. Equal ranks go by the order here.
    if with_callbacks && linked.iter().any(FftProblem::has_callbacks) {
        offer = offer.candidate(candidate("cufftXtExec with callbacks", &linked)?);
    }
    let label = if plain.iter().any(FftProblem::has_glue) {
        "cufftXtExec with kernels"
    } else {
        "cufftXtExec"
    };
    Ok(offer.candidate(candidate(label, &plain)?))
}

/// Making a plan loads or compiles its kernels, and uploads their tables.
fn candidate(label: &str, problems: &[FftProblem]) -> Result<Candidate> {
    Ok(Candidate::new(label, &problems)?.rank(0).slow_to_prepare())
}
