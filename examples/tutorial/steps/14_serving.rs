//! Step 14: serve batches of any size from several threads, with one plan.
//!
//! The number of rows is a free size, which the plan takes from the data that it is given. Each thread
//! has a fork, and all share the code, the weights and the arena.
//!
//! ```text
//! cargo run --release -p kernweave-tutorial --example tutorial -- serving
//! ```

use std::thread;

use anyhow::Result;
use kernweave::prelude::*;
use kernweave_tutorial::{check, gelu, linear, normal};

const WIDTH: usize = 96;
const MAX_ROWS: usize = 64;

fn answer(plan: &mut Plan, batch: &[f32]) -> Result<Vec<f32>> {
    let mut results = Vec::new();
    for part in batch.chunks(MAX_ROWS * WIDTH) {
        plan.write("x", part)?;
        plan.submit()?;
        results.extend(plan.read::<f32>("y")?);
    }
    Ok(results)
}

pub fn main() -> Result<()> {
    let host_weights = [1, 2].map(|seed| normal(WIDTH * WIDTH, seed));
    let device = Device::best()?;
    // The closure builds the graph for many sizes, so the weights are uploaded before it.
    let up = device.upload(&host_weights[0], [WIDTH, WIDTH])?;
    let down = device.upload(&host_weights[1], [WIDTH, WIDTH])?;

    let bounds = [("rows", 1..=MAX_ROWS)];
    let plan = device.compile_sized(&bounds, &Options::new(), move |graph, sizes| {
        let x = graph.input("x", DType::F32, [sizes["rows"], WIDTH]);
        let hidden = x.matmul(graph.constant(&up).t()).gelu();
        graph.output("y", hidden.matmul(graph.constant(&down).t()));
        Ok(())
    })?;
    // Otherwise each size is planned when it first comes.
    plan.plan_ahead(&[])?;

    let serve = |worker: usize, mut plan: Plan| {
        [1, 7, 64, 150].map(|rows| rows + worker).into_iter().try_for_each(|rows| {
            let (batch, no_bias) = (normal(rows * WIDTH, rows as u64), [0.0; WIDTH]);
            let hidden = linear(&batch, &host_weights[0], &no_bias).into_iter().map(gelu);
            let expected = linear(&Vec::from_iter(hidden), &host_weights[1], &no_bias);
            check(&format!("{rows} rows"), &answer(&mut plan, &batch)?, &expected, 1e-5)
        })
    };
    thread::scope(|scope| {
        let mut workers = Vec::new();
        for worker in 0..3 {
            let fork = plan.fork()?;
            workers.push(scope.spawn(move || serve(worker, fork)));
        }
        workers.into_iter().try_for_each(|worker| worker.join().expect("a worker does not panic"))
    })
}
