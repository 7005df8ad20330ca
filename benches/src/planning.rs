//! The time to build and compile a large graph.
//!
//! The target is 100,000 tasks in under 10 s, and 10× the tasks for under 15× the time. Shapes
//! repeat and the warm-up fills the disk cache, so this times the planner and not a compiler.

use criterion::{BatchSize, BenchmarkId, Criterion, SamplingMode, Throughput};
use kernweave::Result;
use kernweave::prelude::*;

const SIDE: usize = 16;
const BRANCHES: usize = 4;
/// In each branch: `matmul`, `add`, `tanh`, `mul` and `assign`. Views are not tasks.
const TASKS_PER_LAYER: usize = 5 * BRANCHES;

pub fn bench(criterion: &mut Criterion, device: &Device) -> Result<()> {
    let state = device.zeros(DType::F32, [SIDE, BRANCHES * SIDE])?;
    let weights = device.zeros(DType::F32, [BRANCHES, SIDE, SIDE])?;

    let mut group = criterion.benchmark_group(format!("planning/{}", device.name()));
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    for tasks in [1_000, 10_000, 100_000] {
        let plan = |()| {
            let graph = layered_graph(tasks / TASKS_PER_LAYER, &state, &weights);
            device.compile(&graph).expect("the graph compiles")
        };
        group.throughput(Throughput::Elements(tasks as u64));
        group.bench_function(BenchmarkId::from_parameter(tasks), |bencher| {
            // This leaves dropping a plan out of the time, and keeps only one alive.
            bencher.iter_batched(|| (), plan, BatchSize::PerIteration);
        });
    }
    group.finish();
    Ok(())
}

/// In each layer, parallel branches read two blocks of columns of `state` and then overwrite one.
/// The next layer reads every block, so no task can be dropped.
fn layered_graph(layers: usize, state: &Buffer, weights: &Buffer) -> Graph {
    let graph = Graph::new();
    let (state, weights) = (graph.buffer(state), graph.constant(weights));
    let block = |branch: usize| state.slice(1, branch * SIDE..(branch + 1) * SIDE);
    for _ in 0..layers {
        let updates: [_; BRANCHES] = std::array::from_fn(|branch| {
            let product = block(branch).matmul(weights.index(0, branch).t());
            (product + block((branch + 1) % BRANCHES)).tanh() * 0.5
        });
        for (branch, update) in updates.into_iter().enumerate() {
            block(branch).assign(update);
        }
    }
    graph
}
