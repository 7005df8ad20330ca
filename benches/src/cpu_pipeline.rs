//! `gelu_tanh(x @ w.T + b)` in f32 on the CPU.
//!
//! The target is at most 1.4× NumPy's bare `x @ w.T`, which `benches/numpy_matmul.py` times.

use std::cell::LazyCell;
use std::time::Duration;

use criterion::{Criterion, SamplingMode};
use kernweave::Result;
use kernweave::prelude::*;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const M: usize = 2048;
const N: usize = 1024;
const K: usize = 1024;

pub fn bench(criterion: &mut Criterion) {
    // Tuning takes seconds, which a run that filters this benchmark out should not spend.
    let mut plan = LazyCell::new(|| pipeline().expect("the pipeline compiles"));

    let mut group = criterion.benchmark_group("cpu_pipeline");
    group.sampling_mode(SamplingMode::Flat).measurement_time(Duration::from_secs(10));
    group.bench_function(format!("gemm_gelu/{M}x{N}x{K}"), |bencher| {
        let plan = &mut *plan;
        bencher.iter(|| plan.run().expect("the plan runs"));
    });
    group.finish();
}

fn pipeline() -> Result<Plan> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
    let mut random = |len, limit: f32| -> Vec<f32> {
        (0..len).map(|_| rng.random_range(-limit..limit)).collect()
    };
    let device = Device::open("cpu")?;
    // Scaled as a layer's are, so that the sums fall where GELU curves.
    let weights = device.upload(&random(N * K, 3.0 / (K as f32).sqrt()), [N, K])?;
    let bias = device.upload(&random(N, 1.0), [N])?;

    let graph = Graph::new();
    let x = graph.input("x", DType::F32, [M, K]);
    let (w, b) = (graph.constant(&weights), graph.constant(&bias));
    graph.output("y", (x.matmul(w.t()) + b).gelu_tanh());

    let mut plan = device.compile(&graph)?;
    plan.write("x", &random(M * K, 1.0))?;
    Ok(plan)
}
