//! Step 19: a language model's loss, without its logits in memory. On tensor cores, the product's
//! kernel reduces each tile of them to a maximum and a sum for each row.
//!
//! ```text
//! cargo run --release -p kernweave-tutorial --example tutorial -- cross_entropy
//! ```

use kernweave::prelude::*;
use kernweave_tutorial::{check, linear, normal, print_time, uniform};

const TOKENS: usize = 128;
const WIDTH: usize = 64;
const VOCABULARY: usize = 4000;

pub fn main() -> anyhow::Result<()> {
    let halves = |len, seed| Vec::from_iter(normal(len, seed).into_iter().map(f16::from_f32));
    let (host_x, host_w) = (halves(TOKENS * WIDTH, 1), halves(VOCABULARY * WIDTH, 2));
    let draws = uniform(TOKENS, 0.0..VOCABULARY as f32, 3);
    let host_labels = Vec::from_iter(draws.into_iter().map(|draw| draw as i32));

    let (device, graph) = (Device::best()?, Graph::new());
    let x = graph.input("x", DType::F16, [TOKENS, WIDTH]);
    let labels = graph.input("labels", DType::I32, [TOKENS]);
    let w = graph.constant(&device.upload(&host_w, [VOCABULARY, WIDTH])?);

    // Taking away each row's maximum keeps `exp` from overflowing.
    let logits = x.matmul(w.t()).cast(DType::F32);
    let most = logits.max([1]);
    let log_sum_exp = most + (logits - most.insert_axis(1)).exp().sum([1]).ln();

    // A `gather` from the logits would need them stored. The label's is one dot product, so it is
    // computed again from the label's row of `w`.
    let label_logit = (x * w.gather(labels, 0)).sum_to([1], DType::F32);
    graph.output("loss", log_sum_exp - label_logit);

    let mut plan = device.compile(&graph)?;
    println!("{}", plan.explain());
    println!("the logits would take {} bytes in f32\n", TOKENS * VOCABULARY * size_of::<f32>());
    plan.write("x", &host_x)?;
    plan.write("labels", &host_labels)?;
    plan.run()?;

    check("loss", &plan.read::<f32>("loss")?, &losses(&host_x, &host_w, &host_labels), 1e-3)?;
    print_time(&mut plan)
}

/// The same in plain Rust.
fn losses(x: &[f16], w: &[f16], labels: &[i32]) -> Vec<f64> {
    let w = Vec::from_iter(w.iter().map(|weight| weight.to_f32()));
    let loss = |(token, &label): (&[f16], &i32)| {
        let logits = linear(token, &w, &[0.0; VOCABULARY]);
        logits.iter().map(|logit| logit.exp()).sum::<f64>().ln() - logits[label as usize]
    };
    x.chunks(WIDTH).zip(labels).map(loss).collect()
}
