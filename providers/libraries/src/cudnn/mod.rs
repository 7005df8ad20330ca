//! The `cudnn` provider: convolution, pooling and attention through cuDNN's graph API, and softmax.
//!
//! Each layer becomes a [`Network`]: tensors and nodes as plain data, which is the candidate's
//! configuration. An input that cuDNN cannot take where it lies is first staged in the workspace.

mod attention;
mod descriptor;
mod engines;
mod execution;
mod issues;
mod library;
mod network;
mod softmax;
mod staging;
mod windows;

use kernweave_provider::network::{AttentionMatch, Convolution, Pooling, offer as whole};
use kernweave_provider::{
    Candidate, DType, DeviceKind, GraphView, Offer, Offers, Prepared, Provider, Result, Setup,
    Target, Task,
};
use network::Network;
use serde::{Deserialize, Serialize};
use softmax::Softmax;
use windows::Epilogue;

/// How many of the heuristic's suggestions for a convolution are timed. Its first is seldom its best.
const CONVOLUTION_ENGINES: usize = 8;

/// The provider `cudnn`.
pub struct Cudnn;

#[derive(Serialize, Deserialize)]
enum Config {
    /// With the heuristic's suggestion of this number.
    Network(Network, usize),
    Softmax(Softmax),
}

impl Config {
    fn candidate(&self, label: impl Into<String>) -> Result<Candidate> {
        let candidate = Candidate::new(label, self)?;
        // cuDNN searches its engines for a network, and compiles some.
        Ok(if matches!(self, Self::Network(..)) { candidate.slow_to_prepare() } else { candidate })
    }
}

// SAFETY: cuDNN is given the sizes, strides and alignments that the graph has, or dense parts of
// the workspace, and staging walks its operands by the graph's strides.
unsafe impl Provider for Cudnn {
    fn name(&self) -> &str {
        "cudnn"
    }

    fn serves(&self, kind: DeviceKind) -> bool {
        kind == DeviceKind::Cuda
    }

    fn version(&self) -> Result<String> {
        Ok(format!("cuDNN {}, staging {}", library::version()?, staging::revision()))
    }

    fn offer(&self, graph: GraphView<'_>, target: &Target, offers: &mut Offers) -> Result<()> {
        for task in graph.tasks() {
            if let Some(convolution) = Convolution::of(task) {
                offer_convolution(task, &convolution, target, offers)?;
                continue;
            }
            let (label, config) = if let Some(pooling) = Pooling::of(task) {
                ("resample", windows::pooling(&pooling).map(|it| Config::Network(it, 0)))
            } else if task.operation() == "softmax" {
                ("cudnnSoftmaxForward", Softmax::of(task).map(Config::Softmax))
            } else {
                continue;
            };
            match config.and_then(|config| check_release(task.operation(), target).map(|()| config))
            {
                // Untimed, the JIT keeps these, since it fuses them and stages nothing.
                Ok(config) => offers.push(whole(task).candidate(config.candidate(label)?.rank(0))),
                Err(reason) => offers.decline(task, reason),
            }
        }
        for matched in AttentionMatch::all(graph, offers) {
            offer_attention(&matched, target, offers)?;
        }
        Ok(())
    }

    fn compile(&self, setup: &Setup<'_>) -> Result<Vec<u8>> {
        match setup.config()? {
            Config::Network(network, _) => network.staging.compile(setup),
            Config::Softmax(_) => Ok(Vec::new()),
        }
    }

    fn source(&self, setup: &Setup<'_>) -> Result<String> {
        match setup.config()? {
            Config::Network(network, _) => Ok(network.staging.source()),
            Config::Softmax(_) => Ok(String::new()),
        }
    }

    fn prepare(&self, setup: &Setup<'_>) -> Result<Box<dyn Prepared>> {
        Ok(match setup.config()? {
            Config::Network(network, nth) => Box::new(execution::Plan::new(network, nth, setup)?),
            Config::Softmax(softmax) => Box::new(softmax.prepare(setup)?),
        })
    }
}

fn check_release(operation: &str, target: &Target) -> Result<(), String> {
    library::installed(target).check(issues::ISSUES, &operation.to_owned())
}

fn offer_attention(
    matched: &AttentionMatch<'_>,
    target: &Target,
    offers: &mut Offers,
) -> Result<()> {
    let network = match matched.function() {
        Some(_) if matched.is_written_out() => {
            Err("cuDNN takes only a scale between a product and its softmax".to_owned())
        }
        _ => attention::network(matched.attention(), target),
    };
    match network.and_then(|network| check_release("attention", target).map(|()| network)) {
        Ok(mut network) => {
            if matched.is_written_out() {
                network.staging.retake_weightless_rows(matched.attention());
            }
            // Untimed, the JIT keeps the operation, since it stages nothing. Two products apart lose.
            let rank = if matched.is_written_out() { 2 } else { 0 };
            let candidate = Config::Network(network, 0).candidate("flash attention")?;
            offers.push(matched.offer().candidate(candidate.rank(rank)));
        }
        Err(reason) => offers.decline(matched.anchor(), reason),
    }
    Ok(())
}

/// Offers the convolution with as much as cuDNN can fuse, and alone.
fn offer_convolution(
    task: Task<'_>,
    convolution: &Convolution,
    target: &Target,
    offers: &mut Offers,
) -> Result<()> {
    let fused = Epilogue::longest(task, convolution, target);
    let is_fused = fused.tasks.len() > 1;
    for epilogue in is_fused.then_some(fused).into_iter().chain([Epilogue::none(task)]) {
        let network = check_release(task.operation(), target)
            .and_then(|()| windows::convolution(convolution, &epilogue, target));
        let network = match network {
            Ok(network) => network,
            Err(reason) => {
                offers.decline(task, reason);
                break;
            }
        };
        let mut offer = Offer::new(epilogue.tasks.iter().copied()).operands(epilogue.operands());
        for nth in 0..CONVOLUTION_ENGINES {
            let config = Config::Network(network.clone(), nth);
            let candidate = config.candidate(format!("convolution #{nth}"))?;
            offer = offer.candidate(candidate.rank(beats_the_jit(convolution, target).into()));
        }
        let is_spare = is_fused && epilogue.tasks.len() == 1;
        offers.push(if is_spare { offer.last_resort() } else { offer });
    }
    Ok(())
}

/// The guess where nothing is timed. The JIT is ahead on tensor cores, with groups, and with few channels.
fn beats_the_jit(convolution: &Convolution, target: &Target) -> bool {
    const FEW_CHANNELS: usize = 8;
    let dtype = convolution.input.dtype;
    let suits_tensor_cores = dtype.size() == 2 || (dtype == DType::F32 && target.tf32());
    convolution.groups == 1
        && convolution.weights.shape[1] > FEW_CHANNELS
        && !(suits_tensor_cores && target.architecture().major() >= 8)
}
