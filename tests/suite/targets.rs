//! Plans for a GPU that is not there, and for an older one than is.

use kernweave::DType::{BF16, F16, F32};
use kernweave::ErrorKind::{Argument, Compile, Name, Unavailable};
use kernweave::prelude::*;
use kernweave::provider::{
    Candidate, DeviceKind, GraphView, Offer, Offers, Prepared, Provider, Setup, Target, Version,
};
use kernweave::{ForeignArgument, ForeignKernel, Result};

use crate::support::*;

cases! {
    SM_90: each_target_gets_its_own_kernels, an_absent_gpu_runs_nothing,
        a_plan_may_be_larger_than_the_host, workspaces_and_loops_are_planned,
        a_kernel_is_held_to_the_targets_shared_memory, a_provider_competes_by_rank_unprepared,
        a_wrong_target_is_an_error, the_best_device_for_a_target_always_plans,
        a_plugin_is_told_the_gpu_that_a_held_plan_runs_on;
    CUDA: a_held_gpu_runs_the_older_kernels, a_held_gpu_compiles_for_the_target,
        a_target_that_the_gpu_cannot_run_is_an_error;
}

fn open(name: &str) -> Device {
    builder().open(name).unwrap()
}

fn product(size: usize, dtype: DType) -> Graph {
    let graph = Graph::new();
    let x = graph.input("x", dtype, [size, size]);
    graph.output("y", x.matmul(x.t()).relu());
    graph
}

fn each_target_gets_its_own_kernels(_: &Device) {
    for (name, capability, instruction) in [
        ("sm_75", (7, 5), None),
        ("sm_80", (8, 0), Some("mma.sync")),
        ("sm_86", (8, 6), Some("mma.sync")),
        ("sm_89", (8, 9), Some("mma.sync")),
        ("sm_90", (9, 0), Some("wgmma")),
        ("sm_100", (10, 0), Some("mma.sync")),
        ("sm_120", (12, 0), Some("mma.sync")),
    ] {
        let device = open(name);
        assert_eq!(device.target().architecture(), Version::new(capability.0, capability.1, 0));
        // Timing is asked for, and there is nothing to time on.
        let plan = compiled(&device, &product(2048, F16), &Options::new().provider("jit"));
        let explanation = plan.explain();
        let [task] = &explanation.tasks[..] else { panic!("{explanation}") };
        let used = ["mma.sync", "wgmma"].into_iter().find(|it| task.label.starts_with(it));
        assert_eq!((used, task.time_us), (instruction, None), "{explanation}");
        assert!(explanation.source().contains(instruction.unwrap_or("__global__")), "{name}");
        assert!(explanation.to_string().contains("cannot run"), "{explanation}");
    }
}

fn an_absent_gpu_runs_nothing(device: &Device) {
    let (graph, weights) = (Graph::new(), filled(device, F32, &[4], 1.0));
    graph.output("y", graph.constant(&weights) * graph.scalar("gain", 2.0_f32));
    let mut plan = device.compile(&graph).unwrap();
    assert_error(plan.run(), Unavailable, "open `cuda@sm_90`");
    assert_error(plan.time(1), Unavailable, "runs nothing");
    assert_error(plan.profile(1), Unavailable, "runs nothing");
    assert_error(weights.read::<f32>(), Unavailable, "holds no data");
}

fn a_plan_may_be_larger_than_the_host(device: &Device) {
    let (graph, size) = (Graph::new(), 1 << 17);
    let x = graph.input("x", BF16, [size, 64]);
    let scores = x.matmul(x.t());
    graph.output("y", scores.matmul(scores));
    assert_eq!(jit(device, &graph).explain().arena_bytes, size * size * 2);
}

fn workspaces_and_loops_are_planned(device: &Device) {
    let graph = Graph::new();
    let x = graph.input("x", BF16, [1024, 1024]);
    graph.output("y", x.matmul(x.t()).max([1]));
    let plan = jit(device, &graph);
    // The partial maxima of the tiles, and not the product.
    assert!((1..1 << 20).contains(&plan.explain().arena_bytes), "{}", plan.explain());

    let graph = Graph::new();
    let y = graph.full(F32, [4], 1.0);
    _ = graph.repeat_while(5, || y.index(0, 0).lt(9.0), || y.assign(y * 2.0));
    graph.output("y", y);
    let text = device.compile(&graph).unwrap().explain().to_string();
    assert!(text.contains("conditional node"), "{text}");
}

/// A kernel that needs 100 KiB of shared memory.
fn roomy() -> Graph {
    #[kernel]
    fn mirror(x: &mut View<i32>, group: Group) {
        let mut staged = group.shared::<i32, 1>([25_600]);
        staged[group.thread() * 100] = x[group.thread()];
        group.barrier();
        x[group.thread()] = staged[(255 - group.thread()) * 100];
    }
    let graph = Graph::new();
    let x = graph.full(DType::I32, [256], 3);
    mirror::launch(Grid::linear(1, 256), x);
    graph.output("y", x);
    graph
}

const NO_ROOM: &str = "needs 102400 bytes of shared memory, and the GPU has 101376";

fn a_kernel_is_held_to_the_targets_shared_memory(_: &Device) {
    open("sm_80").compile(&roomy()).unwrap();
    assert_error(open("sm_86").compile(&roomy()), Compile, NO_ROOM);
}

/// Takes `neg`, and must not be asked for more than its offer and its source.
struct NeedsTheDevice;

// SAFETY: it prepares nothing.
unsafe impl Provider for NeedsTheDevice {
    fn name(&self) -> &str {
        "needy"
    }

    fn serves(&self, kind: DeviceKind) -> bool {
        kind == DeviceKind::Cuda
    }

    fn version(&self) -> Result<String> {
        Ok("1".into())
    }

    fn offer(&self, graph: GraphView, _: &Target, offers: &mut Offers) -> Result<()> {
        for task in graph.tasks_of("neg") {
            let offer = Offer::new([task]).operands([task.inputs()[0], task.results()[0]]);
            offers.push(offer.candidate(Candidate::new("negate", &())?));
        }
        Ok(())
    }

    fn source(&self, setup: &Setup) -> Result<String> {
        let target = setup.target();
        Ok(format!("// negates for {} on {}", target.architecture(), target.hardware()))
    }

    fn compile(&self, _: &Setup) -> Result<Vec<u8>> {
        panic!("there is no compiler")
    }

    fn prepare(&self, _: &Setup) -> Result<Box<dyn Prepared>> {
        panic!("there is no device")
    }
}

fn a_plugin_is_told_the_gpu_that_a_held_plan_runs_on(_: &Device) {
    let held = Target::new(DeviceKind::Cuda, Version::new(8, 6, 0));
    let held = held.with_hardware(Version::new(12, 1, 0));
    let source = as_plugin(|| NeedsTheDevice).unwrap().source(&Setup::for_compile(&[], &held));
    assert_eq!(source.unwrap(), "// negates for 8.6 on 12.1");
}

fn a_provider_competes_by_rank_unprepared(device: &Device) {
    let device = builder().provider(NeedsTheDevice).open(device.name()).unwrap();
    let graph = Graph::new();
    graph.output("y", -graph.input("x", F32, [64]));
    let plan = compiled(&device, &graph, &Options::new());
    assert_eq!(tasks(&plan), ["needy: neg"]);
    assert!(plan.explain().source().ends_with("// negates for 9.0 on 9.0"));
    assert!(plan.explain().to_string().contains("`needy` needs the device to tell its workspace"));
}

fn a_wrong_target_is_an_error(_: &Device) {
    assert_error(Device::open("sm_81"), Name, "sm_80, sm_86");
    assert_error(Device::open("cuda@ampere"), Name, "no target `ampere`");
    assert_error(builder().target("cpu").best(), Name, "no target `cpu`");
    assert_error(builder().target("sm_80").open("cpu"), Argument, "cpu cannot be held to sm_80");
}

fn the_best_device_for_a_target_always_plans(_: &Device) {
    if std::env::var_os("KERNWEAVE_DEVICE").is_some() {
        ignore("KERNWEAVE_DEVICE chooses the device");
    }
    // No GPU runs both.
    let devices = ["sm_90", "sm_120"].map(|target| builder().target(target).best().unwrap());
    assert_eq!(devices.each_ref().map(|it| it.target().architecture().major()), [9, 12]);
    let absent = devices.iter().find(|device| device.name().starts_with("sm_")).unwrap();
    let text = jit(absent, &product(64, F32)).explain().to_string();
    assert!(text.contains("cuda:0 is not used"), "{text}");
}

fn a_held_gpu_runs_the_older_kernels(device: &Device) {
    let held = held_to(device, "sm_86");
    assert_eq!(held.name(), "cuda:0@sm_86");
    for options in [untimed().provider("jit"), Options::new()] {
        let mut plan = compiled(&held, &product(256, F16), &options);
        assert!(!plan.explain().to_string().contains("wgmma"), "{}", plan.explain());
        plan.bind("x", &filled(&held, F16, &[256, 256], 0.5)).unwrap();
        assert_same(&run_for_y(&mut plan), &[64.0; 256 * 256], plan.explain());
    }
    assert_error(held.compile(&roomy()), Compile, NO_ROOM);
}

/// One source in one cache gives each target its own code.
fn a_held_gpu_compiles_for_the_target(device: &Device) {
    let source = r#"extern "C" __global__ void tell(int *y) { *y = __CUDA_ARCH__; }"#;
    let own = device.target().architecture();
    for (device, expected) in [
        (device.clone(), 100 * own.major() + 10 * own.minor()),
        (held_to(device, "sm_75"), 750),
        (held_to(device, "sm_80"), 800),
    ] {
        let graph = Graph::new();
        let (y, kernel) = (graph.empty(DType::I32, [1]), ForeignKernel::cuda("tell", source));
        // SAFETY: one thread writes the one integer that it is given.
        unsafe { kernel.launch(&graph, Grid::linear(1, 1), &[ForeignArgument::write(y)]) };
        graph.output("y", y);
        assert_eq!(evaluate(&device, &graph), [f64::from(expected)]);
    }
}

fn a_target_that_the_gpu_cannot_run_is_an_error(device: &Device) {
    let other = if device.target().hardware().major() == 12 { "sm_90" } else { "sm_120" };
    let opened = builder().target(other).open("cuda");
    assert_error(opened, Unavailable, &format!("cannot run code for {other}"));
}
