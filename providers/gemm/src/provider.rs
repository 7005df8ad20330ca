//! The JIT's offers: pipelined products, convolutions and attention, with any epilogue. They use the
//! interface that every provider has, and compile without headers.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::{DefaultHasher, Hash, Hasher};

use kernweave_provider::services::Source;
use kernweave_provider::{
    Candidate, DType, DeviceKind, GraphView, Offer, Offers, Prepared, Provider, Result, Setup,
    Target,
};
use serde::{Deserialize, Serialize};

use crate::attention::{self, AttentionKernel, AttentionLaunch};
use crate::convolution::{self, Convolved};
use crate::fused::{FusedGemm, FusedMatch};
use crate::scheduler::{self, LIKELY_SCHEDULES, Schedule, needs_simt};
use crate::{launch, loader, main_loop, source};

/// Quick tuning leaves out a load that seems to take this many times as long as storing its result.
const COSTLIEST_LIKELY_LOAD: f64 = 1.5;

/// Two levels of running sums serve a K below this.
const LONGEST_SIMT: usize = 1 << 22;

/// It shares the name `jit` with the generated kernels, so that one pin chooses both.
pub struct TensorCores;

/// A candidate's configuration is its [`FusedGemm`], and this.
#[derive(Serialize, Deserialize)]
pub(crate) enum Form {
    Product(Schedule),
    Convolution(Box<Convolved>),
}

// SAFETY: the kernels are compiled for, or given, the sizes, strides and alignments that the graph has.
unsafe impl Provider for TensorCores {
    fn name(&self) -> &str {
        "jit"
    }

    fn serves(&self, kind: DeviceKind) -> bool {
        kind == DeviceKind::Cuda
    }

    fn version(&self) -> Result<String> {
        let mut templates = DefaultHasher::new();
        let parts = (scheduler::TEMPLATES, loader::TEMPLATES, main_loop::TEMPLATES);
        (parts, convolution::TEMPLATES, FusedGemm::source_version()).hash(&mut templates);
        attention::TEMPLATES.hash(&mut templates);
        Ok(format!("{:016x}", templates.finish()))
    }

    fn offer(&self, graph: GraphView<'_>, target: &Target, offers: &mut Offers) -> Result<()> {
        // A model's layers are alike.
        let mut known = HashMap::new();
        for matched in FusedMatch::for_the_jit(graph, target, offers) {
            let (gemm, offer) = (matched.gemm(), matched.offer());
            if !graph.wants(&offer) {
                continue;
            }
            let check = if needs_simt(gemm, target) { check_simt } else { check };
            if let Err(reason) = check(gemm, target) {
                if matched.is_bare() {
                    offers.decline(matched.product(), reason);
                }
                continue;
            }
            let key = (gemm.clone(), matched.constant_sides(), matched.is_promising());
            let candidates = match known.entry(key) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => entry.insert(candidates(&matched, target)?),
            };
            if !candidates.is_empty() {
                offers.push(candidates.iter().cloned().fold(offer, Offer::candidate));
            }
        }
        attention::offer(graph, target, offers)?;
        convolution::offer(graph, target, offers)
    }

    fn source(&self, setup: &Setup<'_>) -> Result<String> {
        if let Ok(kernel) = setup.config::<AttentionKernel>() {
            return Ok(kernel.source());
        }
        Ok(match setup.config()? {
            (gemm, Form::Product(schedule)) => source::source(&gemm, schedule),
            (gemm, Form::Convolution(convolved)) => convolved.source(&gemm),
        })
    }

    fn compile(&self, setup: &Setup<'_>) -> Result<Vec<u8>> {
        let compiler = setup.compiler()?;
        let text = format!("{}\n{}", compiler.prelude(), self.source(setup)?);
        compiler.compile(&Source::new(text).options(["-default-device"]))
    }

    fn prepare(&self, setup: &Setup<'_>) -> Result<Box<dyn Prepared>> {
        if let Ok(kernel) = setup.config::<AttentionKernel>() {
            return Ok(Box::new(AttentionLaunch::new(setup, kernel)?));
        }
        Ok(match setup.config()? {
            (gemm, Form::Product(schedule)) => {
                Box::new(launch::GemmLaunch::new(setup, &gemm, schedule)?)
            }
            (gemm, Form::Convolution(convolved)) => {
                Box::new(convolution::ConvolutionLaunch::new(setup, &gemm, &convolved)?)
            }
        })
    }
}

/// The likeliest to be fastest come first.
fn candidates(matched: &FusedMatch<'_>, target: &Target) -> Result<Vec<Candidate>> {
    let gemm = matched.gemm();
    let cost = Schedule::cost_of_fusing(gemm, target);
    let (beats_gemv, has_loads) = (beats_gemv(gemm, target), cost > 0.0);
    let likely = match (beats_gemv, has_loads) {
        _ if !matched.is_promising() || cost >= COSTLIEST_LIKELY_LOAD => 0,
        (true, _) if !needs_simt(gemm, target) => LIKELY_SCHEDULES,
        (true, _) | (false, false) => LIKELY_SCHEDULES / 2,
        (false, true) => 1,
    };
    let of_family = Candidate::family(gemm)?;
    let candidate = |(nth, schedule): (usize, Schedule)| {
        let candidate = of_family(schedule.to_string(), &Form::Product(schedule))?;
        let candidate = candidate.rank(i32::from(beats_gemv && cost < 1.0));
        Ok(if nth < likely { candidate } else { candidate.long_shot() })
    };
    let schedules = Schedule::ranked(gemm, matched.constant_sides(), target);
    schedules.into_iter().enumerate().map(candidate).collect()
}

/// Ranks tensor cores against GEMV where nothing is timed. The GEMV kernels keep up with memory for a
/// few rows, and they split K where tiles would leave the GPU idle.
fn beats_gemv(gemm: &FusedGemm, target: &Target) -> bool {
    let tiles = gemm.batch * gemm.m.max(gemm.n).div_ceil(scheduler::SUB_TILE);
    let matrix = gemm.sides()[usize::from(gemm.m <= gemm.n)];
    let decodes_its_matrix = matrix.is_virtual() && gemm.a.dtype.size() == 2;
    match gemm.m.min(gemm.n) {
        _ if gemm.groups.is_some() || !gemm.links.is_empty() => true,
        ..=4 => false,
        // The GEMV takes a few more rows, but has lost by then.
        ..=80 if decodes_its_matrix => false,
        5..=16 => 2 * tiles >= target.units(),
        _ => true,
    }
}

/// Fails with the reason why the SIMT main loop does not take `gemm`.
fn check_simt(gemm: &FusedGemm, target: &Target) -> Result<(), String> {
    // The generated kernels serve these, which would fill few tiles or K blocks.
    let is_small =
        gemm.m.min(gemm.n) <= 16 || gemm.k < 32 || gemm.batch * gemm.m * gemm.n < 1 << 12;
    let why = match gemm.k {
        _ if target.architecture().major() < 8 => {
            "its pipelined kernels need compute capability 8.0"
        }
        _ if is_small && !gemm.has_free_sizes() => {
            "the product is too small for a pipelined kernel"
        }
        LONGEST_SIMT.. => "its pipelined kernels would not keep so long a sum accurate",
        _ => return Ok(()),
    };
    Err(why.to_owned())
}

/// Fails with the reason why tensor cores cannot compute `gemm`.
pub(crate) fn check(gemm: &FusedGemm, target: &Target) -> Result<(), String> {
    let capability = (target.architecture().major(), target.architecture().minor());
    match gemm.a.dtype {
        _ if capability < (8, 0) => {
            Err("its tensor-core kernels need compute capability 8.0".to_owned())
        }
        DType::F8E4M3 | DType::F8E5M2 if capability < (8, 9) => {
            Err("tensor cores take 8-bit floats from compute capability 8.9".to_owned())
        }
        DType::F32 if !target.tf32() => {
            Err("tensor cores would round f32; allow TF32 to use them".to_owned())
        }
        DType::F64 if !matches!(capability, (8, 0) | (9..=10, _)) => {
            Err("only GPUs for data centres have quick tensor cores for f64".to_owned())
        }
        // So few results leave a warp one chain of sums, on which the assembler can omit a wait.
        DType::F64 if gemm.m.min(gemm.n) <= 16 => {
            Err("tensor cores take f64 with more than 16 rows and columns".to_owned())
        }
        DType::I8 | DType::U8 => Ok(()),
        dtype if dtype.is_float() => Ok(()),
        dtype => Err(format!("tensor cores do not multiply {dtype}")),
    }
}
