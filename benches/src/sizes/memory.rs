//! The memory of the host and of the device while eight forks run at random sizes.

use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use kernweave::prelude::*;
use serde_json::json;

use crate::resident::resident_kib;
use crate::{Setting, draw, timed};

const THREADS: usize = 8;
const ROUNDS: usize = 10;
/// Narrow, so that the time goes into changing sizes, and not into copies.
const WIDTH: usize = 32;

pub fn measure(setting: &Setting) -> Result<()> {
    let (device, most) = (Device::best()?, setting.size(4096, 12));
    // With these weights, a result has the value that fills its input.
    let weights = [bf16::from_f32(1.0 / WIDTH as f32); WIDTH * WIDTH];
    let weights = device.upload(&weights, [WIDTH, WIDTH])?;
    let (plan, seconds) = timed(|| {
        device.compile_sized(&[("rows", 1..=most)], &Options::new(), move |graph, sizes| {
            let x = graph.input("x", DType::BF16, [sizes["rows"], WIDTH]);
            let w = graph.constant(&weights).t();
            graph.output("y", x.matmul(w).relu().matmul(w));
            Ok(())
        })
    })?;
    setting.print("compile", json!({ "seconds": seconds }));

    let mut forks = (0..THREADS).map(|_| plan.fork()).collect::<Result<Vec<_>, _>>()?;
    let (began, runs) = (Instant::now(), setting.size(100_000, 400) / ROUNDS / THREADS);
    for round in 1..=ROUNDS {
        thread::scope(|scope| {
            let workers = Vec::from_iter(forks.iter_mut().enumerate().map(|(worker, fork)| {
                let rows = move |run| draw::within(1..=most, round * THREADS + worker, run);
                scope.spawn(move || (0..runs).try_for_each(|run| run_checked(fork, rows(run))))
            }));
            workers.into_iter().try_for_each(|it| it.join().expect("a worker does not panic"))
        })?;
        let usage = device.memory()?;
        setting.print(
            "round",
            json!({
                "runs": round * THREADS * runs, "seconds": began.elapsed().as_secs_f64(),
                "host_resident_kib": resident_kib()?,
                "device_used_bytes": usage.used, "device_free_bytes": usage.free,
            }),
        );
        if began.elapsed() > setting.patience {
            break;
        }
    }
    Ok(())
}

fn run_checked(plan: &mut Plan, rows: usize) -> Result<()> {
    let value = bf16::from_f32((1 + rows % 251) as f32);
    plan.write("x", &[value; WIDTH].repeat(rows))?;
    plan.submit()?;
    let last_row = plan.read_region::<bf16>("y", (rows - 1) * WIDTH..)?;
    ensure!(last_row == [value; WIDTH], "a run of {rows} rows is wrong");
    Ok(())
}
