//! The host's time for a run of two products, when so many buffers take turns.

use anyhow::{Result, ensure};
use kernweave::prelude::*;
use serde_json::json;

use crate::{Setting, labels, median, timed};

const TURNS: [usize; 3] = [1, 64, 1000];

pub fn measure(setting: &Setting) -> Result<()> {
    let (device, shape @ [_, width]) = (Device::best()?, setting.size([64, 256], [2, 8]));
    let filled = |value: f32, shape: [usize; 2]| {
        device.upload(&vec![bf16::from_f32(value); shape[0] * shape[1]], shape)
    };
    // With these weights, a result has the value that fills its input.
    let (weights, graph) = (filled(1.0 / width as f32, [width, width])?, Graph::new());
    let (x, w) = (graph.input("x", DType::BF16, shape), graph.constant(&weights));
    graph.output("y", x.matmul(w.t()).relu().matmul(w.t()));
    let value = |nth: usize| (1 + nth % 251) as f32;
    let pair = |nth| Ok([filled(value(nth), shape)?, filled(0.0, shape)?]);
    let pairs = (0..TURNS[2]).map(pair).collect::<Result<Vec<_>>>()?;

    // A library's call is patched in another way than a kernel.
    let is_wanted = |name: &&str| ["jit", "cublas"].contains(name);
    for provider in device.providers().into_iter().filter(is_wanted) {
        let mut plan = device.compile_with(&graph, &Options::new().provider(provider))?;
        for moving in [&["x"][..], &["x", "y"]] {
            let mut with_one = None;
            for turns in TURNS {
                let runs = setting.size(3000, 100);
                let [submit_us, run_us] = mean_us(&mut plan, moving, &pairs[..turns], runs)?;
                let expected = bf16::from_f32(value((runs - 1) % turns));
                ensure!(plan.read::<bf16>("y")?.iter().all(|&y| y == expected), "a run is wrong");
                let [one_submit_us, one_run_us] = *with_one.get_or_insert([submit_us, run_us]);
                setting.print(
                    "turns",
                    json!({
                        "provider": provider, "moving": moving, "addresses": turns,
                        "submit_us": submit_us, "extra_submit_us": submit_us - one_submit_us,
                        "run_us": run_us, "extra_run_us": run_us - one_run_us,
                    }),
                );
            }
        }
        setting.print("plan", json!({ "provider": provider, "tasks": labels(&plan) }));
    }
    Ok(())
}

/// The mean time to bind and submit, and that with the wait, each as the median of three rounds.
fn mean_us(
    plan: &mut Plan,
    moving: &[&str],
    pairs: &[[Buffer; 2]],
    runs: usize,
) -> Result<[f64; 2]> {
    let mut rounds = [Vec::new(), Vec::new()];
    for _ in 0..3 {
        let (mut submitting, mut waiting) = (0.0, 0.0);
        for pair in pairs.iter().cycle().take(runs) {
            let (submission, seconds) = timed(|| {
                moving.iter().zip(pair).try_for_each(|(name, buffer)| plan.bind(name, buffer))?;
                plan.submit()
            })?;
            submitting += seconds;
            waiting += timed(|| submission.wait())?.1;
        }
        rounds[0].push(submitting);
        rounds[1].push(submitting + waiting);
    }
    Ok(rounds.map(|seconds| median(seconds) * 1e6 / runs as f64))
}
