//! The time to run a plan of one tiny task and wait for it.
//!
//! On CUDA, the target is at most 1.25× the time that the bare driver takes for the same.

use anyhow::{Result, ensure};
use criterion::Criterion;
use kernweave::prelude::*;

use crate::bare_graph::BareGraph;

const COUNTERS: usize = 32;

pub fn bench(criterion: &mut Criterion, device: &Device) -> Result<()> {
    let mut group = criterion.benchmark_group(format!("launch/{}", device.name()));

    let mut plan = increment(device)?;
    group.bench_function("plan", |bencher| bencher.iter(|| plan.run().expect("the plan runs")));

    if let Some(ordinal) = device.name().strip_prefix("cuda:") {
        let graph = BareGraph::increment(ordinal.parse()?, COUNTERS)?;
        group.bench_function("bare_driver", |bencher| {
            bencher.iter(|| graph.run().expect("the graph runs"));
        });
    }
    group.finish();
    Ok(())
}

/// A plan that adds one to each counter in place, and has been seen to.
fn increment(device: &Device) -> Result<Plan> {
    let buffer = device.zeros(DType::F32, [COUNTERS])?;
    let graph = Graph::new();
    let counters = graph.buffer(&buffer);
    counters.assign(counters + 1.0);

    let mut plan = device.compile(&graph)?;
    ensure!(plan.explain().tasks.len() == 1, "the plan is not one task:\n{}", plan.explain());
    plan.run()?;
    ensure!(buffer.read::<f32>()? == [1.0; COUNTERS], "the plan did not add one");
    Ok(plan)
}
