//! The one test suite, which runs on every device.
//!
//! A test whose device or library is absent is ignored, unless `KERNWEAVE_REQUIRE` names it.
//! With `KERNWEAVE_TEST_TARGET=sm_80` or the like, the `cuda::` tests hold the GPU to that target.

/// The tests of a module, each with the devices that it applies to.
macro_rules! cases {
    ($($devices:ident: $($test:ident),+;)+) => {
        pub(crate) const CASES: &[crate::Case] = &[$($(crate::Case {
            name: concat!(module_path!(), "::", stringify!($test)),
            devices: crate::$devices,
            run: $test,
        },)+)+];
    };
}

mod accuracy;
mod arrays;
mod batches;
mod bits;
mod bookkeeping;
#[cfg(all(feature = "cpu", feature = "cublas", feature = "cutlass"))]
mod bundles;
#[cfg(feature = "cublas")]
mod cublas;
#[cfg(feature = "cuda")]
mod cuda;
#[cfg(all(feature = "cublas", feature = "cutlass"))]
mod eight_bit;
mod elementwise;
#[cfg(feature = "metal")]
mod emulator;
#[cfg(feature = "default")]
mod every_library;
mod examples;
mod fft;
#[cfg(feature = "cuda")]
mod foreign;
mod fragments;
mod fusion;
mod fuzz;
#[cfg(all(feature = "cublas", feature = "cutlass"))]
mod gemm;
mod gemv;
#[cfg(feature = "cuda")]
mod generated_cuda;
mod indexing;
mod kernels;
mod language;
mod layouts;
mod lifetimes;
mod limits;
#[cfg(all(feature = "cuda", feature = "faer"))]
mod linalg;
mod loops;
#[cfg(all(feature = "cublas", feature = "cufft", feature = "cutlass"))]
mod lost_not;
mod matmul;
mod miscompiles;
mod mistakes;
mod network;
mod notation;
mod numbers;
mod ordering;
#[cfg(feature = "cublas")]
mod patching;
mod planning;
mod plugins;
mod profiler;
mod providers;
mod proxy;
mod quantized;
mod random_graphs;
mod reductions;
mod running;
mod service;
mod sizes;
mod small_steps;
mod sparse;
#[cfg(all(feature = "cublas", feature = "cutlass"))]
mod special_values;
mod support;
#[cfg(feature = "cuda")]
mod targets;
mod tuples;
mod vectors;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use kernweave::{Device, Doctor};
use libtest_mimic::{Arguments, Completion, Trial};

struct Case {
    name: &'static str,
    devices: Needs,
    run: fn(&Device),
}

/// The devices to run on, and the libraries that must be there too, separated by commas.
type Needs = (&'static [&'static str], Option<&'static str>);

/// Stands in a list of devices for all of [`GPUS`].
const ANY_GPU: &str = "gpu";
const GPUS: &[&str] = &[
    "cuda",
    #[cfg(feature = "opencl")]
    "opencl",
    #[cfg(feature = "metal")]
    "metal",
    #[cfg(feature = "metal")]
    emulator::NAME,
];

const EVERY: Needs = (&["cpu", "check", ANY_GPU], None);
/// For sizes that the interpreter would take minutes over.
const COMPILED: Needs = (&["cpu", ANY_GPU], None);
/// For sizes that only a GPU has the memory and the speed for.
const GPU: Needs = (&[ANY_GPU], None);
/// The devices that get the kernels for groups of threads.
const GROUPED: Needs = (&["check", ANY_GPU], None);
/// The devices on which steps may run in any order that their dependencies allow.
const CONCURRENT: Needs = (
    &[
        "check",
        "cuda",
        #[cfg(feature = "metal")]
        "metal",
        #[cfg(feature = "metal")]
        emulator::NAME,
    ],
    None,
);
/// Those whose memory other code can point to.
#[cfg(all(feature = "cuda", feature = "dlpack"))]
const POINTERS: Needs = (&["cpu", "check", "cuda"], None);
const MPI: Needs = (COMPILED.0, Some("mpi"));
const MPI_ON_CPU: Needs = (CPU.0, MPI.1);
#[cfg(feature = "nccl")]
const NCCL: Needs = (&["cuda"], Some("nccl"));
/// The compiled devices that have a library for matrix products.
const MULTIPLIERS: Needs = (&["cpu", "cuda"], None);
const HOST: Needs = (&["cpu", "check"], None);
const CPU: Needs = (&["cpu"], None);
const CHECK: Needs = (&["check"], None);
const CUDA: Needs = (&["cuda"], None);
#[cfg(all(feature = "cublas", feature = "cutlass", feature = "metal"))]
const METAL: Needs = (&["metal", emulator::NAME], None);
#[cfg(feature = "metal")]
const EMULATOR: Needs = (&[emulator::NAME], None);
#[cfg(feature = "cublas")]
const CUBLAS: Needs = (&["cuda"], Some("cublas"));
#[cfg(feature = "cuda")]
const NVRTC: Needs = (&["check"], Some("nvrtc"));
/// An H100 that need not be there, and so only plans.
#[cfg(feature = "cuda")]
const SM_90: Needs = (&["sm_90"], None);
#[cfg(all(feature = "cublas", feature = "cutlass"))]
const SM_90_AND_NVRTC: Needs = (SM_90.0, NVRTC.1);

#[cfg(all(feature = "cublas", feature = "cudnn", feature = "cutlass"))]
const CUDNN: Needs = (&["cuda"], Some("cudnn"));
#[cfg(all(feature = "cublas", feature = "cufft", feature = "cutlass"))]
const CUFFT: Needs = (&["cuda"], Some("cufft"));
#[cfg(all(feature = "cublas", feature = "cusparse", feature = "cutlass"))]
const CUSPARSE: Needs = (&["cuda"], Some("cusparse"));
#[cfg(all(feature = "cuda", feature = "faer"))]
const CUSOLVER: Needs = (&["cuda"], Some("cusolver"));
#[cfg(feature = "cutlass")]
const CUTLASS: Needs = (&["cuda"], Some("cutlass"));
#[cfg(feature = "cutlass")]
const CUTLASS_HEADERS: Needs = (&["check"], Some("cutlass"));

#[cfg(feature = "default")]
const EVERY_LIBRARY: Needs = (&["cuda"], Some("cublas,cudnn,cufft,cusparse,cutlass"));

const MODULES: &[&[Case]] = &[
    accuracy::judging::CASES,
    accuracy::literals::CASES,
    accuracy::long_sums::CASES,
    accuracy::norms::CASES,
    accuracy::rounding::CASES,
    arrays::CASES,
    batches::CASES,
    bits::CASES,
    bookkeeping::CASES,
    #[cfg(all(feature = "cpu", feature = "cublas", feature = "cutlass"))]
    bundles::CASES,
    #[cfg(feature = "cublas")]
    cublas::CASES,
    #[cfg(feature = "cuda")]
    cuda::CASES,
    #[cfg(all(feature = "cublas", feature = "cutlass"))]
    eight_bit::CASES,
    elementwise::CASES,
    #[cfg(feature = "metal")]
    emulator::encoding::CASES,
    #[cfg(feature = "metal")]
    emulator::strictness::CASES,
    #[cfg(feature = "default")]
    every_library::CASES,
    examples::CASES,
    fft::CASES,
    #[cfg(all(feature = "cublas", feature = "cufft", feature = "cutlass"))]
    fft::cufft::CASES,
    #[cfg(feature = "cuda")]
    generated_cuda::CASES,
    #[cfg(feature = "cuda")]
    foreign::CASES,
    fragments::CASES,
    fragments::copies::CASES,
    fusion::CASES,
    fuzz::CASES,
    #[cfg(all(feature = "cublas", feature = "cutlass"))]
    gemm::CASES,
    #[cfg(all(feature = "cublas", feature = "cutlass"))]
    gemm::corners::CASES,
    #[cfg(all(feature = "cublas", feature = "cutlass"))]
    gemm::engine::CASES,
    #[cfg(all(feature = "cublas", feature = "cutlass"))]
    gemm::free_sizes::CASES,
    #[cfg(all(feature = "cublas", feature = "cutlass"))]
    gemm::top_k::CASES,
    #[cfg(all(feature = "cublas", feature = "cutlass"))]
    gemm::offline::CASES,
    #[cfg(all(feature = "cublas", feature = "cutlass", feature = "metal"))]
    gemm::simdgroups::CASES,
    gemv::CASES,
    gemv::formats::CASES,
    gemv::prologues::CASES,
    indexing::CASES,
    kernels::CASES,
    kernels::findings::CASES,
    kernels::groups::CASES,
    kernels::panics::CASES,
    language::CASES,
    layouts::CASES,
    lifetimes::CASES,
    limits::CASES,
    #[cfg(all(feature = "cuda", feature = "faer"))]
    linalg::CASES,
    #[cfg(all(feature = "cuda", feature = "faer"))]
    linalg::sweep::CASES,
    loops::CASES,
    #[cfg(all(feature = "cublas", feature = "cufft", feature = "cutlass"))]
    lost_not::CASES,
    matmul::CASES,
    miscompiles::CASES,
    mistakes::CASES,
    network::attention::CASES,
    network::convolution::CASES,
    #[cfg(all(feature = "cublas", feature = "cudnn", feature = "cutlass"))]
    network::cudnn::CASES,
    #[cfg(all(feature = "cublas", feature = "cutlass"))]
    network::fused_attention::CASES,
    network::grouped::CASES,
    network::mistakes::CASES,
    network::pooling::CASES,
    #[cfg(all(feature = "cublas", feature = "cutlass"))]
    network::tensor_cores::CASES,
    network::written_out::CASES,
    notation::CASES,
    numbers::CASES,
    ordering::CASES,
    #[cfg(feature = "cublas")]
    patching::CASES,
    planning::CASES,
    plugins::CASES,
    profiler::CASES,
    providers::CASES,
    quantized::CASES,
    random_graphs::CASES,
    reductions::CASES,
    running::CASES,
    service::collectives::CASES,
    service::copies::CASES,
    service::failures::CASES,
    service::forks::CASES,
    #[cfg(all(feature = "cuda", feature = "dlpack"))]
    service::interop::CASES,
    service::memory::CASES,
    #[cfg(feature = "nccl")]
    service::nccl::CASES,
    service::streams::CASES,
    sizes::operations::CASES,
    sizes::using::CASES,
    small_steps::CASES,
    sparse::CASES,
    #[cfg(all(feature = "cublas", feature = "cusparse", feature = "cutlass"))]
    sparse::cusparse::CASES,
    sparse::fusion::CASES,
    #[cfg(feature = "cuda")]
    sparse::fusion::offline::CASES,
    sparse::host::CASES,
    #[cfg(all(feature = "cublas", feature = "cutlass"))]
    special_values::CASES,
    #[cfg(feature = "cuda")]
    targets::CASES,
    tuples::CASES,
    vectors::CASES,
];

fn main() -> std::process::ExitCode {
    // A cache of their own keeps the tests from seeing, or spoiling, the user's.
    let cache = tempfile::tempdir().unwrap();
    let kept = std::env::var_os("KERNWEAVE_TEST_CACHE");
    support::CACHE.set(kept.map_or(cache.path().to_owned(), Into::into)).unwrap();
    let required = std::env::var("KERNWEAVE_REQUIRE").unwrap_or_default();
    let required: Vec<_> = required.split(',').map(str::trim).collect();

    let mut absences = std::collections::HashMap::new();
    let mut trials = Vec::new();
    let linked = MODULES.iter().copied().flatten().map(|case| (case, false));
    for (case, as_plugins) in linked.chain(providers::CASES.iter().map(|case| (case, true))) {
        let expand = |name| if name == &ANY_GPU { GPUS } else { std::slice::from_ref(name) };
        for &device in case.devices.0.iter().flat_map(expand) {
            let needs =
                [device].into_iter().chain(case.devices.1.iter().flat_map(|all| all.split(',')));
            let mut absent =
                |name| Some((name, absences.entry(name).or_insert_with(|| absence(name)).clone()?));
            let missing: Vec<_> = needs.filter_map(&mut absent).collect();
            let ignored =
                !missing.is_empty() && !missing.iter().any(|(name, _)| required.contains(name));
            let route = if as_plugins { "plugins::" } else { "" };
            let test = case.name.trim_start_matches("suite::");
            #[cfg(feature = "metal")]
            let ignored = ignored
                || (device == emulator::NAME
                    && case.devices.0.contains(&ANY_GPU)
                    && !emulator::always_runs(test));
            let trial = Trial::ignorable_test(format!("{device}::{route}{test}"), move || {
                match missing.first() {
                    Some((name, why)) => Err(format!("{name} is absent: {why}").into()),
                    None => {
                        support::AS_PLUGINS.set(as_plugins);
                        Ok(run(case, &open(device)?))
                    }
                }
            });
            trials.push(trial.with_ignored_flag(ignored));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

fn open(name: &str) -> kernweave::Result<Device> {
    match std::env::var("KERNWEAVE_TEST_TARGET") {
        Ok(target) if name == "cuda" && !target.is_empty() => support::builder().target(&target),
        _ => support::builder(),
    }
    .open(name)
}

/// A test that stops at the error for something which its device does lack is ignored from there.
fn run(case: &Case, device: &Device) -> Completion {
    let Err(panic) = catch_unwind(AssertUnwindSafe(|| (case.run)(device))) else {
        return Completion::Completed;
    };
    if let Some(support::Ignored(reason)) = panic.downcast_ref() {
        return Completion::ignored_with(reason);
    }
    let (has, text) = (support::capabilities(device), panic.downcast_ref::<String>());
    let lacks = [(has.f64, "has no f64"), (has.wide_atomics, "has no 64-bit atomics")];
    match lacks.into_iter().find(|(has, lack)| !has && text.is_some_and(|it| it.contains(lack))) {
        Some((_, lack)) => Completion::ignored_with(format!("the device {lack}")),
        None => resume_unwind(panic),
    }
}

/// Why a device or a library is not there, if it is not.
fn absence(name: &str) -> Option<String> {
    match name {
        #[cfg(feature = "cuda")]
        "nvrtc" => {
            kernweave_devices::cuda::Nvrtc::load(u32::MAX).err().map(|error| error.to_string())
        }
        #[cfg(feature = "metal")]
        emulator::NAME => emulator::add().err(),
        "cublas" | "cudnn" | "cufft" | "cusolver" | "cusparse" | "cutlass" | "nccl" => {
            let mut providers = Doctor::examine().unwrap().providers.into_iter();
            let Some(found) = providers.find(|found| found.name == name) else {
                return Some("it is not built in".into());
            };
            (!found.available).then_some(found.detail)
        }
        "mpi" => {
            let compiler = std::process::Command::new("mpicc").arg("--showme:version").output();
            let is_there = compiler.is_ok_and(|output| output.status.success());
            (!is_there).then(|| "Open MPI's mpicc is not on the path".into())
        }
        _ => support::builder().open(name).err().map(|error| error.to_string()),
    }
}
