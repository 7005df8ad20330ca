//! The least device that OpenCL allows for, played by the checking device.

use std::sync::Arc;

use kernweave::ErrorKind;
use kernweave::prelude::*;
use kernweave_core::backend::{Backend, Capabilities, Codegen, DeviceInfo, Function};
use kernweave_core::cache::Cache;
use kernweave_core::provider::Result;
use kernweave_core::{Heap, Planner, Runtime};
use kernweave_jit::ir::Kernel;
use kernweave_jit::print::OPENCL;

use crate::proxy::{Hooks, Proxy};
use crate::support::*;

cases! {
    CHECK: f32_operations_fit_the_least_device, what_a_device_lacks_is_named;
}

/// It runs kernels as they are after OpenCL's passes, so the checker also watches the emulation.
struct Least {
    info: DeviceInfo,
    inner: Arc<dyn Backend>,
}

impl Hooks for Least {
    fn inner(&self) -> &dyn Backend {
        &*self.inner
    }

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn load(&self, kernel: &Arc<Kernel>, codegen: &Codegen, cache: &Cache) -> Result<Function> {
        let lowered = OPENCL.lower(kernel).into_owned();
        assert!(
            lowered.shared_layout().1 <= 32 << 10,
            "{} has too much shared memory",
            kernel.name
        );
        self.inner.load(&Arc::new(lowered), codegen, cache)
    }
}

type Build = for<'g> fn(&'g Graph) -> Tensor<'g>;

fn graph_of(build: Build) -> Graph {
    let graph = Graph::new();
    graph.output("y", build(&graph));
    graph
}

fn compile_for_least(graph: &Graph) -> Result<Plan> {
    let inner = kernweave_devices::open("check")?;
    let info = DeviceInfo {
        name: "least".to_owned(),
        description: String::new(),
        fingerprint: "least".to_owned(),
        ordinal: 0,
        target: inner.info().target.clone(),
        capabilities: Capabilities {
            group_threads: Capabilities::LEAST_THREADS,
            shared_bytes: Capabilities::LEAST_SHARED_BYTES,
            operands: 61,
            fast_fragments: false,
            f64: false,
            wide_atomics: false,
            ..Capabilities::unlimited(4)
        },
        dialect: &OPENCL,
        note: None,
    };
    let (heap, jit) =
        (Heap::new(Arc::new(Proxy(Least { info, inner })), None), kernweave_codegen::Jit);
    let runtime = Runtime::new(heap, Vec::new(), Cache::open(CACHE.get().unwrap()));
    Planner::new(runtime, Box::new(jit), Box::new(kernweave_gemm::TensorCores))?
        .compile(graph, &untimed())
}

fn f32_operations_fit_the_least_device(device: &Device) {
    let builds: [Build; _] = [
        |graph| graph.uniform([1, 5000], 1).softmax(1),
        |graph| graph.uniform([600, 5], 1).mean([0]),
        |graph| graph.uniform([1, 300], 1).cumsum(1),
        |graph| graph.uniform([1, 40], 1).sort(1),
        |graph| graph.uniform([1, 8192], 1).rfft([1]).abs(),
        |graph| graph.uniform([40, 20], 1).matmul(graph.uniform([20, 50], 2)),
        |graph| graph.uniform([16, 96], 1).matmul(graph.uniform([96, 128], 2)),
        |graph| {
            let (target, values) = (graph.uniform([9, 4], 1), graph.uniform([20, 4], 2));
            target.scatter((graph.uniform([20], 3) * 9.0).cast(DType::I32), values, 0)
        },
        |graph| {
            let keys = graph.uniform([1, 1, 20, 256], 2);
            graph.uniform([1, 1, 1, 256], 1).attention(keys, keys, Default::default())
        },
    ];
    for (nth, graph) in builds.map(graph_of).iter().enumerate() {
        let actual = run_for_y(&mut compile_for_least(graph).unwrap());
        assert_close(&actual, &evaluate(device, graph), DType::F32, nth);
    }

    // More tensors than one kernel can take.
    let graph = Graph::new();
    let terms = (0..100).map(|nth| graph.input(&nth.to_string(), DType::F32, [2]));
    graph.output("y", terms.reduce(|sum, term| sum + term).unwrap());
    let mut plan = compile_for_least(&graph).unwrap();
    (0..100).for_each(|nth| plan.write(&nth.to_string(), &[nth as f32, 1.0]).unwrap());
    assert_eq!(run_for_y(&mut plan), [4950.0, 100.0]);
}

fn what_a_device_lacks_is_named(_: &Device) {
    #[kernel]
    fn count(total: &mut View<u64>, _group: Group) {
        total.atomic_add(0, 1);
    }
    #[kernel]
    fn number(numbers: &mut View<u32>, group: Group) {
        numbers[group.thread()] = group.thread() as u32;
    }
    let cases: [(Build, _); _] = [
        (|graph| graph.uniform([4], 1).cast(DType::F64).sqrt(), "least has no f64"),
        (
            |graph| {
                let total = graph.full(DType::U64, [1], 0);
                count::launch(Grid::linear(1, 32), total);
                total
            },
            "least has no 64-bit atomics",
        ),
        (
            |graph| {
                let numbers = graph.full(DType::U32, [512], 0);
                number::launch(Grid::linear(1, 512), numbers);
                numbers
            },
            "up to 256 threads, not 512",
        ),
    ];
    for (build, text) in cases {
        let error = assert_error(compile_for_least(&graph_of(build)), ErrorKind::Unavailable, text);
        assert_eq!(error.location().unwrap().file(), file!());
    }
}
