//! A feed-forward block whose rows are free, against plans that are fixed to each size.

use std::collections::HashSet;
use std::fs;
use std::path::Path;
use std::time::Instant;

use anyhow::{Result, ensure};
use kernweave::prelude::*;
use rayon::prelude::*;
use serde_json::json;

use crate::{Setting, draw, labels, median, timed};

const LATER_RUNS: usize = 3;
const BATCHES: usize = 7;
const BATCH_RUNS: usize = 50;
/// Both sides round the hidden layer and the result to bf16.
const TOLERANCE: f64 = 0.02;

#[derive(Clone)]
struct Block {
    device: Device,
    /// A weight and a bias for each product.
    layers: [[Buffer; 2]; 2],
    /// The input at the most rows.
    data: Buffer,
}

impl Block {
    fn new(device: Device, [rows, width, hidden]: [usize; 3]) -> Result<Self> {
        let random =
            |shape: &[usize], reach, seed| draw::uniform(&device, DType::BF16, shape, reach, seed);
        let layer = |outputs, inputs, seed| -> Result<_> {
            let weight = random(&[outputs, inputs], (3.0 / inputs as f64).sqrt(), seed)?;
            Ok([weight, random(&[outputs], 0.1, seed + 1)?])
        };
        let layers = [layer(hidden, width, 1)?, layer(width, hidden, 3)?];
        Ok(Self { layers, data: random(&[rows, width], 1.0, 5)?, device })
    }

    fn build(&self, graph: &Graph, rows: usize) {
        let [[up, up_bias], [down, down_bias]] =
            self.layers.each_ref().map(|layer| layer.each_ref().map(|it| graph.constant(it)));
        let x = graph.input("x", DType::BF16, [rows, self.data.shape()[1]]);
        graph.output("y", (x.matmul(up.t()) + up_bias).gelu().matmul(down.t()) + down_bias);
    }

    fn fixed(&self, rows: usize, options: &Options) -> Result<Plan> {
        let graph = Graph::new();
        self.build(&graph, rows);
        Ok(self.device.compile_with(&graph, options)?)
    }

    fn input(&self, rows: usize) -> Result<Buffer> {
        let x = self.device.zeros(DType::BF16, [rows, self.data.shape()[1]])?;
        x.copy_from(self.data.region(..x.len()))?;
        self.device.synchronize()?;
        Ok(x)
    }
}

pub fn measure(setting: &Setting) -> Result<()> {
    let shape @ [most, ..] = setting.size([4096, 1024, 4096], [12, 16, 32]);
    let cache = tempfile::tempdir()?;
    let block = Block::new(Device::builder().cache(cache.path()).best()?, shape)?;

    let (device, built) = (&block.device, block.clone());
    let (mut plan, seconds) = timed(|| {
        device.compile_sized(&[("rows", 1..=most)], &Options::new(), move |graph, sizes| {
            built.build(graph, sizes["rows"]);
            Ok(())
        })
    })?;
    let (entries, notes) = (files_in(cache.path())?, &plan.explain().notes);
    let device = device.description();
    setting.print(
        "compile",
        json!({ "device": device, "seconds": seconds, "cache_entries": entries, "notes": notes }),
    );

    // Compiling has planned the largest size already.
    let mut seen = HashSet::new();
    let drawn = (0..).map(|at| draw::within(1..=most - 1, 0, at)).filter(|&rows| seen.insert(rows));
    let mut sizes = Vec::from_iter(drawn.take(setting.size(500, 6)));
    let extra_ms = sizes.iter().map(|&rows| first_run_extra_ms(&block, &mut plan, rows));
    let extra_ms = extra_ms.collect::<Result<Vec<_>>>()?;
    let (mean, worst, worst_rows) = mean_and_worst(&extra_ms, &sizes);
    let slow = extra_ms.iter().filter(|&&ms| ms > 2.0).count();
    setting.print(
        "first run",
        json!({
            "sizes": sizes.len(), "cache_entries_added": files_in(cache.path())? - entries,
            "mean_extra_ms": mean, "median_extra_ms": median(extra_ms),
            "worst_extra_ms": worst, "worst_rows": worst_rows, "sizes_over_2_ms": slow,
        }),
    );

    // Evenly through the sizes, and in an order whose every start is spread over them too.
    sizes.sort_unstable();
    let count = setting.size(24, 2);
    let compared = (0..count).map(|nth| sizes[nth * 7 % count * (sizes.len() - 1) / (count - 1)]);
    compare(setting, &block, &mut plan, &Vec::from_iter(compared))
}

/// How much longer the host takes to submit the first run at a size than the later ones.
fn first_run_extra_ms(block: &Block, plan: &mut Plan, rows: usize) -> Result<f64> {
    let x = block.input(rows)?;
    let mut submit_ms = || -> Result<f64> {
        let (submission, seconds) = timed(|| plan.bind("x", &x).and_then(|()| plan.submit()))?;
        submission.wait()?;
        Ok(seconds * 1e3)
    };
    let first = submit_ms()?;
    Ok(first - median((0..LATER_RUNS).map(|_| submit_ms()).collect::<Result<_>>()?))
}

fn compare(setting: &Setting, block: &Block, free: &mut Plan, sizes: &[usize]) -> Result<()> {
    // Code can be compiled side by side, but tuning needs a quiet device.
    let untuned = Options::new().tune(Tune::Off);
    for options in [untuned.clone().provider("jit"), untuned] {
        sizes.par_iter().try_for_each(|&rows| block.fixed(rows, &options).map(drop))?;
    }
    let (began, mut ratios) = (Instant::now(), Vec::new());
    for &rows in sizes {
        let (mut fixed, x) = (block.fixed(rows, &Options::new())?, block.input(rows)?);
        let mut sides = [(&mut *free, Vec::new()), (&mut fixed, Vec::new())];
        for _ in 0..BATCHES {
            for (plan, times_us) in &mut sides {
                plan.bind("x", &x)?;
                times_us.push(plan.time(BATCH_RUNS)?.as_secs_f64() * 1e6 / BATCH_RUNS as f64);
            }
        }
        let [free_us, fixed_us] = sides.map(|(_, times_us)| median(times_us));
        let error = relative_error(&free.read("y")?, &fixed.read("y")?);
        ensure!(error <= TOLERANCE, "at {rows} rows the two results differ by {error}");
        ratios.push(free_us / fixed_us);
        setting.print(
            "size",
            json!({
                "rows": rows, "ratio": free_us / fixed_us, "free_us": free_us, "fixed_us": fixed_us,
                "free": labels(free), "fixed": labels(&fixed),
            }),
        );
        if began.elapsed() > setting.patience {
            break;
        }
    }
    let (mean, worst, worst_rows) = mean_and_worst(&ratios, sizes);
    setting.print(
        "against fixed",
        json!({ "sizes": ratios.len(), "mean_ratio": mean, "worst_ratio": worst, "worst_rows": worst_rows }),
    );
    Ok(())
}

/// Also the size that the worst of the `values` is for.
fn mean_and_worst(values: &[f64], sizes: &[usize]) -> (f64, f64, usize) {
    let worst = values.iter().zip(sizes).max_by(|a, b| a.0.total_cmp(b.0));
    let (&worst, &size) = worst.expect("some size was measured");
    (values.iter().sum::<f64>() / values.len() as f64, worst, size)
}

fn relative_error(actual: &[bf16], expected: &[bf16]) -> f64 {
    let errors = actual.iter().zip(expected).map(|(a, b)| (a.to_f64() - b.to_f64()).powi(2));
    (errors.sum::<f64>() / expected.iter().map(|it| it.to_f64().powi(2)).sum::<f64>()).sqrt()
}

fn files_in(folder: &Path) -> Result<usize> {
    let count = |path: &Path| if path.is_dir() { files_in(path) } else { Ok(1) };
    fs::read_dir(folder)?.map(|entry| count(&entry?.path())).sum()
}
