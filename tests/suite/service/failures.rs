//! A failure at each allocation, compile and provider call in turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use kernweave::prelude::*;
use kernweave::provider::{Call, DeviceKind, GraphView, Offers, Prepared, Provider, Setup, Target};
use kernweave::{Error, ErrorKind, Result, StreamData, Streaming};
use kernweave_core::backend::{Address, Backend, Codegen, Command, Function, Memory};
use kernweave_core::cache::Cache;
use kernweave_core::registered::Registered;
use kernweave_core::{Heap, Planner, Runtime};
use kernweave_jit::ir::Kernel;
use parking_lot::Mutex;

use crate::proxy::{Allocated, Hooks, Proxy};
use crate::support::*;

cases! {
    MULTIPLIERS: each_failure_is_told_and_leaves_nothing_behind;
}

const INJECTED: &str = "injected";

/// Fails one call. Each thing that it watches holds a clone, so its count shows a leak.
#[derive(Default)]
struct Saboteur {
    countdown: AtomicUsize,
    struck: Mutex<Option<&'static str>>,
    /// Timing enqueues a call as often as the clock says, so only the first in a row counts then.
    is_timed: bool,
    was_enqueuing: AtomicBool,
}

impl Saboteur {
    fn pass(&self, call: &'static str, kind: ErrorKind) -> Result<()> {
        let is_repeat = self.was_enqueuing.swap(call == "enqueue", Relaxed) && call == "enqueue";
        let count = || self.countdown.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
        if (self.is_timed && is_repeat) || count() != Ok(1) {
            return Ok(());
        }
        *self.struck.lock() = Some(call);
        Err(Error::new(kind, format!("{INJECTED} into {call}")))
    }

    fn watch<T>(self: &Arc<Self>, inner: T) -> Watched<T> {
        Watched(inner, self.clone())
    }
}

struct Watched<T>(T, Arc<Saboteur>);

impl Memory for Watched<Box<dyn Memory>> {
    fn address(&self) -> Address {
        self.0.address()
    }
}

impl Hooks for Watched<Arc<dyn Backend>> {
    fn inner(&self) -> &dyn Backend {
        &*self.0
    }

    fn allocate(&self, name: &'static str, make: &dyn Fn() -> Allocated) -> Allocated {
        self.1.pass(name, ErrorKind::OutOfMemory)?;
        Ok(Box::new(self.1.watch(make()?)))
    }

    fn load(&self, kernel: &Arc<Kernel>, codegen: &Codegen, _: &Cache) -> Result<Function> {
        self.1.pass("load", ErrorKind::Compile)?;
        // Each round has an empty cache so that it times again, and need not compile again.
        self.0.load(kernel, codegen, &Cache::open(CACHE.get().unwrap()))
    }

    fn before_recording(&self, _: &[Command]) -> Result<()> {
        self.1.pass("record", ErrorKind::Driver)
    }
}

// SAFETY: it does what the provider within does, or nothing.
unsafe impl Provider for Watched<Box<dyn Provider>> {
    fn name(&self) -> &str {
        self.0.name()
    }

    fn serves(&self, kind: DeviceKind) -> bool {
        self.0.serves(kind)
    }

    fn version(&self) -> Result<String> {
        self.0.version()
    }

    fn offer(&self, graph: GraphView, target: &Target, offers: &mut Offers) -> Result<()> {
        self.1.pass("offer", ErrorKind::Provider).and_then(|()| self.0.offer(graph, target, offers))
    }

    fn compile(&self, setup: &Setup) -> Result<Vec<u8>> {
        self.1.pass("compile", ErrorKind::Compile).and_then(|()| self.0.compile(setup))
    }

    fn prepare(&self, setup: &Setup) -> Result<Box<dyn Prepared>> {
        self.1.pass("prepare", ErrorKind::Provider)?;
        Ok(Box::new(self.1.watch(self.0.prepare(setup)?)))
    }
}

impl Prepared for Watched<Box<dyn Prepared>> {
    fn workspace_bytes(&self) -> usize {
        self.0.workspace_bytes()
    }

    unsafe fn enqueue(&mut self, call: &Call) -> Result<()> {
        self.1.pass("enqueue", ErrorKind::Provider)?;
        // SAFETY: the caller's promise.
        unsafe { self.0.enqueue(call) }
    }
}

fn sabotaged(device: &Device, saboteur: &Arc<Saboteur>, cache: &std::path::Path) -> Arc<Planner> {
    let backend = Arc::new(Proxy(saboteur.watch(kernweave_devices::open(device.name()).unwrap())));
    let mut providers = kernweave_libraries::providers();
    providers.retain(|it| ["cpu", "cublas"].contains(&it.name()) && it.serves(device.kind()));
    let register =
        |provider| Arc::new(Registered::new(Box::new(saboteur.watch(provider))).unwrap());
    let (heap, jit) = (Heap::new(backend, None), Box::new(kernweave_codegen::Jit));
    let providers = providers.into_iter().map(register).collect();
    let runtime = Runtime::new(heap, providers, Cache::open(cache));
    Planner::new(runtime, jit, Box::new(kernweave_gemm::TensorCores)).unwrap()
}

/// Uploads, compiles, forks, runs and perhaps `streams`. It checks each result, and returns the explanations.
fn serve(planner: &Arc<Planner>, options: &Options, streams: bool) -> Result<String> {
    let weights = planner.runtime.upload(&[1.0_f32; 64], &[8, 8])?;
    let build = |graph: &Graph, rows| {
        let product = graph.input("x", DType::F32, [rows, 8]).matmul(graph.constant(&weights));
        graph.output("y", 48 / product.cumsum(1).cast(DType::I32));
    };
    let (graph, row) = (Graph::new(), [6, 3, 2, 1, 1, 1, 0, 0]);
    build(&graph, 4);
    let mut plan = planner.compile(&graph, options)?;
    plan.write("x", &[1.0_f32; 32])?;
    let mut fork = plan.fork()?;
    for plan in [&mut plan, &mut fork] {
        // A plan whose run has failed can run again.
        let first = plan.run();
        if first.is_err() {
            plan.run().unwrap();
        }
        assert_eq!(plan.read::<i32>("y")?, row.repeat(4));
        first?;
    }
    if !streams {
        return Ok(plan.explain().to_json());
    }
    let streaming = Streaming::new().options(options.clone()).chunk_rows(4);
    let (mut stream, mut y) = (planner.compile_stream(&streaming, &mut { build })?, [-1; 48]);
    stream.run(6, StreamData::new().input("x", &[1.0_f32; 48]).output("y", &mut y))?;
    assert_eq!(y[..], row.repeat(6));
    Ok(plan.explain().to_json() + &stream.explain().to_json())
}

fn each_failure_is_told_and_leaves_nothing_behind(device: &Device) {
    let library = if device.kind() == DeviceKind::Cuda { "cublas" } else { "cpu" };
    let mut struck = std::collections::BTreeSet::new();
    for (is_timed, streams) in [(false, true), (true, false), (true, true)] {
        let options = if is_timed { Options::new() } else { untimed().provider(library) };
        // A GPU is slow to time so often. The CPU takes the same planner through every call.
        let is_sampled = is_timed && is_gpu(device);
        let next = |nth: &usize| Some(nth + 1 + if is_sampled { nth / 6 } else { 0 });
        for nth in std::iter::successors(Some(1), next) {
            let saboteur = Arc::new(Saboteur { is_timed, ..Saboteur::default() });
            let cache = tempfile::tempdir().unwrap();
            let planner = sabotaged(device, &saboteur, cache.path());
            let idle = Arc::strong_count(&saboteur);
            saboteur.countdown.store(nth, Relaxed);
            let serve = || serve(&planner, &options, streams);
            let told = serve().unwrap_or_else(|error| error.to_string());
            let Some(call) = *saboteur.struck.lock() else { break };
            assert_eq!(
                (Arc::strong_count(&saboteur), planner.runtime.heap.usage().unwrap().used),
                (idle, 0)
            );
            let clean = serve().unwrap_or_else(|error| panic!("after call {nth}: {error}"));
            // A stream's sizes are looked at ahead, and a provider that fails then is asked again.
            // Only plans that are not timed can be compared.
            let is_made_good =
                streams && matches!(call, "offer" | "compile") && (is_timed || told == clean);
            // The planner may pass over a candidate that fails, if it says so.
            assert!(
                told.contains(INJECTED) || is_made_good,
                "call {nth}, to {call}, failed in silence: {told}"
            );
            struck.insert(call);
        }
    }
    let all = [
        "allocate",
        "allocate_visible",
        "compile",
        "enqueue",
        "load",
        "offer",
        "prepare",
        "record",
    ];
    assert_eq!(Vec::from_iter(struck), all);
}
