//! A recording that is patched for other commands, at the level of the back end.

use std::sync::Arc;

use kernweave::Result;
use kernweave::prelude::*;
use kernweave_core::backend::{Backend, Command, Replay};
use kernweave_core::cache::Cache;
use kernweave_core::registered::Registered;
use kernweave_core::{Heap, Planner, Runtime};
use parking_lot::Mutex;

use crate::proxy::{Hooks, Proxy};
use crate::support::*;

cases! {
    CUDA: generated_kernels_and_tensor_cores_follow_their_addresses,
        another_size_is_patched_in, another_shape_of_graph_is_declined_and_changes_nothing;
    CUBLAS: a_librarys_call_follows_its_addresses_and_sizes;
}

/// Notes the commands that were last recorded.
#[derive(Clone)]
struct Spy {
    backend: Arc<dyn Backend>,
    commands: Arc<Mutex<Vec<Command>>>,
}

impl Hooks for Spy {
    fn inner(&self) -> &dyn Backend {
        &*self.backend
    }

    fn before_recording(&self, commands: &[Command]) -> Result<()> {
        *self.commands.lock() = commands.to_vec();
        Ok(())
    }
}

struct Bench {
    spy: Spy,
    planner: Arc<Planner>,
    random: std::cell::RefCell<Random>,
}

/// A run that a plan has made, whose result has then been wiped.
struct Sample {
    commands: Vec<Command>,
    y: Buffer,
    expected: Vec<f64>,
    _x: Buffer,
}

const WIDTH: usize = 512;

impl Bench {
    fn new(device: &Device) -> Self {
        let backend = kernweave_devices::open(device.name()).unwrap();
        let spy = Spy { backend, commands: Arc::default() };
        let register = |provider| Arc::new(Registered::new(provider).unwrap());
        let providers = kernweave_libraries::providers().into_iter().map(register).collect();
        let cache = Cache::open(CACHE.get().unwrap());
        let runtime = Runtime::new(Heap::new(Arc::new(Proxy(spy.clone())), None), providers, cache);
        let (jit, offers) = (kernweave_codegen::Jit, kernweave_gemm::TensorCores);
        let planner = Planner::new(runtime, Box::new(jit), Box::new(offers)).unwrap();
        Self { spy, planner, random: random(1).into() }
    }

    fn drawn(&self, shape: &[usize], scale: f64) -> Buffer {
        let values = draw(&mut self.random.borrow_mut(), DType::F16, shape, scale);
        let values = Vec::from_iter(values.into_iter().map(f16::from_f64));
        self.planner.runtime.upload(&values, shape).unwrap()
    }

    /// `y` has the shape of `x`, and `build` is also given weights.
    fn plan(&self, rows: usize, provider: &str, build: Build) -> Plan {
        let graph = Graph::new();
        let weights = graph.constant(&self.drawn(&[WIDTH; 2], 0.05));
        graph.output("y", build(graph.input("x", DType::F16, [rows, WIDTH]), weights));
        self.planner.compile(&graph, &untimed().provider(provider)).unwrap()
    }

    fn sample(&self, plan: &mut Plan) -> Sample {
        let shape = plan.output("y").unwrap().shape().to_vec();
        let [x, y] = [(); 2].map(|()| self.drawn(&shape, 1.0));
        plan.bind("x", &x).and_then(|()| plan.bind("y", &y)).unwrap();
        let expected = run_for_y(plan);
        poison(&y);
        Sample { commands: self.spy.commands.lock().clone(), y, expected, _x: x }
    }

    /// Runs each of the `samples` through one recording, with no wait between them.
    fn check_patches(&self, samples: &[Sample]) {
        let (backend, last) = (&self.spy.backend, samples.last().unwrap());
        // SAFETY: the samples and the callers' plans keep the memory.
        unsafe {
            let mut recording = backend.record(last.commands.clone(), Replay::Captured).unwrap();
            backend.synchronize().unwrap();
            for sample in samples {
                assert!(recording.patch(&sample.commands).unwrap());
                recording.submit().unwrap();
            }
        }
        for (nth, sample) in samples.iter().enumerate() {
            assert_same(&values(&sample.y), &sample.expected, nth);
        }
    }

    fn check_addresses(&self, rows: usize, provider: &str, build: Build) {
        let mut plan = self.plan(rows, provider, build);
        self.check_patches(&Vec::from_iter((0..12).map(|_| self.sample(&mut plan))));
    }

    /// Whether a recording for the first size is patched in place. Either way it must then be right.
    fn is_patched(&self, plans: [(usize, Build); 2], provider: &str) -> bool {
        let mut plans = plans.map(|(rows, build)| self.plan(rows, provider, build));
        let [old, new] = plans.each_mut().map(|plan| self.sample(plan));
        // SAFETY: the samples and the plans keep the memory.
        let is_patched = unsafe {
            let mut recording =
                self.spy.backend.record(old.commands.clone(), Replay::Captured).unwrap();
            // With a busy queue it would record anew by itself.
            self.spy.backend.synchronize().unwrap();
            let is_patched = recording.patch(&new.commands).unwrap();
            recording.submit().unwrap();
            is_patched
        };
        let ran = if is_patched { new } else { old };
        assert_same(&values(&ran.y), &ran.expected, is_patched);
        is_patched
    }
}

type Build = for<'g> fn(Tensor<'g>, Tensor<'g>) -> Tensor<'g>;

/// Kernels in a row, which from Hopper on start early.
const ROWS_AND_COLUMNS: Build = |x, _| x.softmax(1).cumsum(0).softmax(1);
const PRODUCTS: Build = |x, w| x.matmul(w.t()).relu().matmul(w);
const ONE_MAP: Build = |x, _| x + 1.0;

fn generated_kernels_and_tensor_cores_follow_their_addresses(device: &Device) {
    let bench = Bench::new(device);
    bench.check_addresses(300, "jit", ROWS_AND_COLUMNS);
    // The larger has clusters, where the GPU does.
    [1, 200, 4096].into_iter().for_each(|rows| bench.check_addresses(rows, "jit", PRODUCTS));
}

fn another_size_is_patched_in(device: &Device) {
    let bench = Bench::new(device);
    assert!(bench.is_patched([(300, ONE_MAP), (700, ONE_MAP)], "jit"));
    assert!(bench.is_patched([(4096, PRODUCTS), (4090, PRODUCTS)], "jit"));
    for [old, new] in [[200, 4096], [4096, 200], [2048, 4096], [1, 200]] {
        bench.is_patched([(old, PRODUCTS), (new, PRODUCTS)], "jit");
    }
}

fn another_shape_of_graph_is_declined_and_changes_nothing(device: &Device) {
    let (bench, plans) = (Bench::new(device), [(300, ROWS_AND_COLUMNS), (300, ONE_MAP)]);
    // Other tests share the queue, and it is recorded anew whenever they keep that busy.
    assert!((0..200).any(|_| !bench.is_patched(plans, "jit")));
}

fn a_librarys_call_follows_its_addresses_and_sizes(device: &Device) {
    let bench = Bench::new(device);
    [8, 200, 4096].into_iter().for_each(|rows| bench.check_addresses(rows, "cublas", PRODUCTS));
    for [old, new] in [[4096, 4088], [200, 4096], [4096, 200], [8, 200], [1024, 2048]] {
        bench.is_patched([(old, PRODUCTS), (new, PRODUCTS)], "cublas");
    }
}
