//! Data, plans and comparisons that the tests share.

use std::cell::Cell;
use std::fmt::Debug;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use kernweave::prelude::*;
use kernweave::provider::abi::{kw_host, kw_plugin};
use kernweave::provider::{DeviceKind, Provider, export};
use kernweave::{DeviceBuilder, Error, ErrorKind, Plugin};
use kernweave_core::backend::Capabilities;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

pub static CACHE: OnceLock<PathBuf> = OnceLock::new();

pub type Random = Xoshiro256PlusPlus;

pub fn builder() -> DeviceBuilder {
    Device::builder().cache(CACHE.get().unwrap())
}

/// The provider that `make` gives, behind both sides of the C ABI.
pub fn as_plugin<P: Provider>(make: impl FnOnce() -> P + 'static) -> kernweave::Result<Plugin> {
    type Export = Box<dyn FnOnce(*const kw_host) -> *const kw_plugin>;
    thread_local!(static NEXT: Cell<Option<Export>> = const { Cell::new(None) });
    extern "C" fn entry(host: *const kw_host) -> *const kw_plugin {
        NEXT.take().unwrap()(host)
    }
    // SAFETY: the entry point is called once, with the host's table.
    unsafe {
        NEXT.set(Some(Box::new(|host| export::plugin(host, make))));
        Plugin::from_entry(entry, "in this process".as_ref())
    }
}

thread_local! {
    /// Whether the test on this thread gives its providers to the planner as plugins.
    pub static AS_PLUGINS: Cell<bool> = const { Cell::new(false) };
}

pub fn with_provider(builder: DeviceBuilder, provider: impl Provider) -> DeviceBuilder {
    match AS_PLUGINS.get() {
        true => builder.plugin(as_plugin(|| provider).unwrap()),
        false => builder.provider(provider),
    }
}

pub fn random(seed: u64) -> Random {
    Random::seed_from_u64(seed)
}

pub fn pick<T: Copy>(random: &mut Random, choices: &[T]) -> T {
    choices[random.random_range(0..choices.len())]
}

/// The numbers that make `shape` elements of `dtype`: two for each complex one.
pub fn count(dtype: DType, shape: &[usize]) -> usize {
    shape.iter().product::<usize>() * dtype.size() / dtype.real().size()
}

/// Random values within ±`scale` that `dtype` holds exactly.
pub fn draw(random: &mut Random, dtype: DType, shape: &[usize], scale: f64) -> Vec<f64> {
    rounded(dtype, (0..count(dtype, shape)).map(|_| random.random_range(-scale..scale)))
}

pub fn rounded(dtype: DType, values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    dtype.decode(&dtype.encode(values))
}

pub fn upload(device: &Device, dtype: DType, shape: &[usize], values: &[f64]) -> Buffer {
    device.upload_bytes(&dtype.encode(values.iter().copied()), dtype, shape).unwrap()
}

pub fn filled(device: &Device, dtype: DType, shape: &[usize], value: f64) -> Buffer {
    device.upload_bytes(&dtype.encode([value]).repeat(count(dtype, shape)), dtype, shape).unwrap()
}

pub fn constant<'g>(
    device: &Device,
    graph: &'g Graph,
    dtype: DType,
    shape: &[usize],
    values: &[f64],
) -> Tensor<'g> {
    graph.constant(&upload(device, dtype, shape, values))
}

pub fn values(buffer: &Buffer) -> Vec<f64> {
    buffer.dtype().decode(&buffer.read_bytes().unwrap())
}

pub fn output_values(plan: &Plan, name: &str) -> Vec<f64> {
    values(plan.output(name).unwrap())
}

pub fn poison(buffer: &Buffer) {
    buffer.write_bytes(&vec![0xff; buffer.len() * buffer.dtype().size()]).unwrap();
}

/// Poisons the output `y`, runs the plan, and returns `y`.
pub fn run_for_y(plan: &mut Plan) -> Vec<f64> {
    poison(plan.output("y").unwrap());
    plan.run().unwrap();
    plan.output("y").unwrap().dtype().decode(&plan.read_bytes("y").unwrap())
}

/// The output `y` of a graph, compiled with the default options.
pub fn evaluate(device: &Device, graph: &Graph) -> Vec<f64> {
    run_for_y(&mut device.compile(graph).unwrap())
}

pub fn untimed() -> Options {
    Options::new().tune(Tune::Off)
}

/// A plan of the JIT's alone, fused and untimed.
pub fn jit(device: &Device, graph: &Graph) -> Plan {
    device.compile_with(graph, &untimed().provider("jit")).unwrap()
}

/// The JIT's plan after a run, and then the unfused one, where that is quick to compile.
pub fn fused_and_unfused(device: &Device, graph: &Graph) -> impl Iterator<Item = Plan> {
    [true, false].into_iter().filter(|&fuse| fuse || !is_slow_host(device)).map(|fuse| {
        let mut plan = compiled(device, graph, &untimed().provider("jit").fuse(fuse));
        plan.run().unwrap();
        plan
    })
}

/// A plan for which no candidate has failed.
#[track_caller]
pub fn compiled(device: &Device, graph: &Graph, options: &Options) -> Plan {
    let plan = device.compile_with(graph, options).unwrap();
    assert_no_candidate_failed(&plan);
    plan
}

/// As [`compiled`], or nothing if the pinned provider declines and gives its reason.
#[track_caller]
pub fn unless_declined(device: &Device, graph: &Graph, options: &Options) -> Option<Plan> {
    match device.compile_with(graph, options) {
        Ok(plan) => Some(plan).inspect(assert_no_candidate_failed),
        Err(error) => {
            let says = |words| error.to_string().contains(words);
            assert!(says("cannot run this") && !says("failed") && !says("no offer"), "{error}");
            None
        }
    }
}

/// The automatic choice; then each provider, fused and not; then without capture. The pinned ones
/// are untimed, so that no check in the planner hides a provider's wrong result. CUTLASS takes
/// seconds for each product, so it joins only where it is asked for. The other libraries know no
/// dense one, and have their own tests.
pub fn variants(device: &Device) -> Vec<Options> {
    let pinned = |provider| [true, false].map(|fuse| untimed().provider(provider).fuse(fuse));
    let uncaptured = (device.kind() != DeviceKind::Cpu).then(|| untimed().capture(false));
    let pinned = general_providers(device).flat_map(pinned);
    [Options::new()].into_iter().chain(pinned).chain(uncaptured).collect()
}

fn general_providers(device: &Device) -> impl Iterator<Item = &str> {
    let others = ["cudnn", "cufft", "cusolver", "cusparse", "cutlass", "faer", "nccl"];
    device.providers().into_iter().filter(move |name| !others.contains(name))
}

/// A plan for each of the [`variants`], all of which must compile, and with no wrong candidate.
pub fn plans(device: &Device, graph: &Graph) -> impl Iterator<Item = Plan> {
    plans_for(device, graph, variants(device))
}

/// The [`plans`] for the `nth` problem of a sweep. The automatic choice needs the unfused kernels too.
pub fn sweep_plans(device: &Device, graph: &Graph, nth: usize) -> impl Iterator<Item = Plan> {
    let fused = || general_providers(device).map(|name| untimed().provider(name)).collect();
    plans_for(device, graph, if is_tried_unfused(device, nth) { variants(device) } else { fused() })
}

fn plans_for(device: &Device, graph: &Graph, all: Vec<Options>) -> impl Iterator<Item = Plan> {
    all.into_iter().filter_map(move |options| {
        let plan = match device.compile_with(graph, &options) {
            // It has no complex products.
            Err(error) if error.to_string().contains("`metal` cannot run this: it sums in c32") => {
                return None;
            }
            Err(error) if error.to_string().contains("bf16 needs compute capability 8.0") => {
                return None;
            }
            compiled => compiled.unwrap(),
        };
        assert_no_candidate_failed(&plan);
        Some(plan)
    })
}

/// CUTLASS, fused and not, where it is there and takes the graph.
pub fn cutlass_variants(device: &Device, graph: &Graph) -> Vec<Options> {
    if !device.providers().contains(&"cutlass") {
        return Vec::new();
    }
    let pinned = [true, false].map(|fuse| untimed().provider("cutlass").fuse(fuse));
    pinned.into_iter().filter(|options| unless_declined(device, graph, options).is_some()).collect()
}

pub fn plans_with_cutlass(device: &Device, graph: &Graph) -> impl Iterator<Item = Plan> {
    let more = cutlass_variants(device, graph).into_iter();
    plans(device, graph).chain(more.map(move |options| compiled(device, graph, &options)))
}

/// The planner passes over a candidate that is wrong or does not compile, which a test must not.
#[track_caller]
pub fn assert_no_candidate_failed(plan: &Plan) {
    let explanation = plan.explain();
    let mut rivals = explanation.tasks.iter().flat_map(|task| &task.rivals);
    assert!(!rivals.any(|rival| rival.failed), "{explanation}");
}

/// Checks that every variant gives exactly `expected` as `y`.
#[track_caller]
pub fn assert_gives(device: &Device, graph: &Graph, expected: &[f64]) {
    for mut plan in plans(device, graph) {
        assert_same(&run_for_y(&mut plan), expected, plan.explain());
    }
}

/// As [`assert_gives`], with CUTLASS too.
#[track_caller]
pub fn assert_every_product_gives(device: &Device, graph: &Graph, expected: &[f64]) {
    for mut plan in plans_with_cutlass(device, graph) {
        assert_same(&run_for_y(&mut plan), expected, plan.explain());
    }
}

/// Equality, under which a NaN equals a NaN.
#[track_caller]
pub fn assert_same(actual: &[f64], expected: &[f64], context: impl Debug) {
    assert_eq!(actual.len(), expected.len(), "{context:?}");
    let differs =
        |&i: &usize| actual[i] != expected[i] && !(actual[i].is_nan() && expected[i].is_nan());
    if let Some(i) = (0..actual.len()).find(differs) {
        panic!("element {i} is {}, not {}: {context:?}", actual[i], expected[i]);
    }
}

pub fn relative_error(actual: &[f64], expected: &[f64]) -> f64 {
    assert_eq!(actual.len(), expected.len());
    let error: f64 = actual.iter().zip(expected).map(|(a, e)| (a - e).powi(2)).sum();
    (error / expected.iter().map(|e| e * e).sum::<f64>()).sqrt()
}

/// Checks the relative norm of the error against what a result of `dtype` may have.
#[track_caller]
pub fn assert_close(actual: &[f64], expected: &[f64], dtype: DType, context: impl Debug) {
    let allowed = match dtype.real() {
        DType::F64 => 1e-13,
        DType::F32 => 1e-5,
        narrow => narrow.epsilon(),
    };
    let error = relative_error(actual, expected);
    assert!(error <= allowed, "the error is {error:e}, over {allowed:e}: {context:?}");
}

#[track_caller]
pub fn assert_error<T: Debug>(result: kernweave::Result<T>, kind: ErrorKind, text: &str) -> Error {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(text), "{error}");
    error
}

/// Each task of a plan as `provider: op op`.
pub fn tasks(plan: &Plan) -> Vec<String> {
    let tasks = plan.explain().tasks.iter();
    tasks.map(|task| format!("{}: {}", task.provider, task.ops.join(" "))).collect()
}

pub fn gelu_tanh(x: f64) -> f64 {
    let u = std::f64::consts::FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3));
    0.5 * x * (1.0 + u.tanh())
}

/// `a @ b` for dense row-major matrices.
pub fn product(a: &[f64], b: &[f64], [m, n, k]: [usize; 3]) -> Vec<f64> {
    let element = |at| {
        let (row, column, mut sum, mut i) = (at / n * k, at % n, 0.0, 0);
        // The suite is not optimised, so an iterator would cost more than the arithmetic.
        while i < k {
            sum += a[row + i] * b[i * n + column];
            i += 1;
        }
        sum
    };
    (0..m * n).map(element).collect()
}

/// Zeros after the last group.
pub fn grouped_product(x: &[f64], w: &[f64], sizes: &[f64], [m, n, k]: [usize; 3]) -> Vec<f64> {
    let mut y = Vec::new();
    for (right, &size) in w.chunks(k * n).zip(sizes) {
        let (first, size) = (y.len() / n, size as usize);
        y.extend(product(&x[first * k..][..size * k], right, [size, n, k]));
    }
    y.resize(m * n, 0.0);
    y
}

const IN_CHILD: &str = "KERNWEAVE_TEST_CHILD";

pub fn in_child() -> bool {
    std::env::var_os(IN_CHILD).is_some()
}

/// Runs one test in a process of its own, where it must pass, and returns what it printed.
pub fn output_of_child(test: &str) -> String {
    output_of_child_with(test, &[])
}

pub fn output_of_child_with(test: &str, variables: &[(&str, &std::ffi::OsStr)]) -> String {
    let mut child = Command::new(std::env::current_exe().unwrap());
    child.envs(variables.iter().copied());
    child.args(test.starts_with("emulator::").then_some("--include-ignored"));
    let output = child.arg(test).env(IN_CHILD, "1").output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(printed.contains("ok. 1 passed"), "{output:?}");
    printed
}

/// Writes the `sources` into a new folder, and builds a shared `library` there.
pub fn build_library(
    compiler: &str,
    sources: &[(&str, &str)],
    arguments: &[&str],
    library: &str,
) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in sources {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let mut command = Command::new(compiler);
    command.args(["-shared", "-fPIC", "-o", library]).args(arguments).current_dir(&folder);
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    folder
}

/// Whether a kernel takes a tenth of a second or more to compile, so that sweeps must be short.
pub fn compiles_slowly(device: &Device) -> bool {
    matches!(device.kind(), DeviceKind::Cpu | DeviceKind::OpenCl | DeviceKind::Metal)
}

/// Whether the device is the host behind a slow compiler. What `check` covers need not be repeated there.
pub fn is_slow_host(device: &Device) -> bool {
    compiles_slowly(device) && !is_gpu(device)
}

/// Whether the `nth` problem of a sweep is also run unfused, which takes a kernel for each task.
/// The period shares no factor with the sweeps' numbers of types.
pub fn is_tried_unfused(device: &Device, nth: usize) -> bool {
    nth.is_multiple_of(5) || !is_slow_host(device)
}

pub fn capabilities(device: &Device) -> Capabilities {
    kernweave_devices::open(device.name()).unwrap().info().capabilities
}

pub fn has_type(device: &Device, dtype: DType) -> bool {
    at_most(device, dtype) == dtype
}

/// Checks that NVRTC makes a cubin of `source`.
#[cfg(feature = "cuda")]
#[track_caller]
pub fn assert_compiles(source: &str, architecture: &str, flags: &[String]) {
    let options = [&[format!("-arch={architecture}")], flags].concat();
    let cubin = kernweave_devices::cuda::Nvrtc::load(u32::MAX).unwrap().compile(source, &options);
    assert!(cubin.unwrap().starts_with(b"\x7fELF"));
}

/// `dtype`, or its 32-bit kin on a device that has no `f64`.
pub fn at_most(device: &Device, dtype: DType) -> DType {
    match dtype {
        DType::F64 if !capabilities(device).f64 => DType::F32,
        DType::C64 if !capabilities(device).f64 => DType::C32,
        _ => dtype,
    }
}

/// Whether the device has a GPU's speed. An OpenCL one may be the CPU.
pub fn is_gpu(device: &Device) -> bool {
    kernweave_devices::gpus().any(|name| name == hardware_name(device))
}

/// The device's name without its target.
pub fn hardware_name(device: &Device) -> &str {
    device.name().split('@').next().unwrap()
}

/// The same GPU held to a `target`. The test is ignored where the GPU cannot run that.
#[cfg(feature = "cuda")]
pub fn held_to(device: &Device, target: &str) -> Device {
    match builder().target(target).open(hardware_name(device)) {
        Err(error) if error.problem().contains("cannot run code for") => {
            ignore("the GPU cannot run the target's code")
        }
        opened => opened.unwrap(),
    }
}

/// Whether plans may use what came with a compute capability.
#[cfg(all(feature = "cublas", feature = "cutlass"))]
pub fn has_features_of(device: &Device, major: u32, minor: u32) -> bool {
    device.target().architecture() >= kernweave::provider::Version::new(major, minor, 0)
}

#[cfg(all(feature = "cublas", feature = "cutlass"))]
pub fn ignore_before(device: &Device, major: u32, minor: u32) {
    if !has_features_of(device, major, minor) {
        ignore("the GPU or its target is too old");
    }
}

/// Why a test has been ended without a verdict.
pub struct Ignored(pub &'static str);

pub fn ignore(reason: &'static str) -> ! {
    std::panic::resume_unwind(Box::new(Ignored(reason)))
}

/// The seeds of a seeded test. `KERNWEAVE_SEEDS` is a count, or a range such as `500..1000`.
pub fn seeds(count: u64) -> std::ops::Range<u64> {
    let Ok(asked) = std::env::var("KERNWEAVE_SEEDS") else { return 0..count };
    let (first, end) = asked.split_once("..").unwrap_or(("0", &asked));
    first.parse().unwrap()..end.parse().unwrap()
}

/// Compiling takes nearly all of the time, and uses one core.
pub fn in_parallel(seeds: std::ops::Range<u64>, test: impl Fn(u64) + Sync) {
    let next = AtomicU64::new(seeds.start);
    let work = || {
        std::iter::repeat_with(|| next.fetch_add(1, Relaxed))
            .take_while(|&seed| seed < seeds.end)
            .for_each(&test)
    };
    std::thread::scope(|scope| {
        (0..std::thread::available_parallelism().unwrap().get()).for_each(|_| _ = scope.spawn(work))
    });
}

/// How many things have been compiled or timed into the cache in a `folder`.
pub fn cache_entries(folder: &Path) -> usize {
    folder.join("entries").read_dir().map_or(0, Iterator::count)
}
