//! Matrix products side by side: `cargo bench -p kernweave-benches --bench gemm -- [PART…]`.
//!
//! Each figure is a ratio of plans that are timed in turns, since a GPU's clock drifts with its
//! temperature and its load. Criterion times one thing after another, so this does not use it.

mod parts;
mod side_by_side;
mod weight_formats;

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use kernweave::DType::{BF16, F8E4M3, F16, F32, I8, I32};
use kernweave::Plugin;
use kernweave::prelude::*;
use side_by_side::{random, times};

const PARTS: &[parts::Part] = &[
    ("compile", compile),
    ("epilogues", epilogues),
    ("bare", bare),
    ("gemv", gemv),
    ("formats", weight_formats::compare),
    ("plugin", plugin),
    ("choice", choice),
    ("schedules", schedules),
];

fn main() -> Result<()> {
    let Ok(device) = Device::open("cuda") else {
        println!("These benchmarks need a CUDA device.");
        return Ok(());
    };
    parts::run(PARTS, &device)
}

/// A product of random matrices, `x @ w.T`, and what may follow it.
#[derive(Clone, Copy)]
struct Case {
    dtype: DType,
    sizes: [usize; 3],
    epilogue: Epilogue,
}

#[derive(Clone, Copy, Debug)]
enum Epilogue {
    Bare,
    GeluTanh,
    Gelu,
    /// `r + g * silu(y + b)`.
    Custom,
    /// The same with a `#[device]` function.
    Device,
    /// The pre-activation, its activation in 8 bits, and the greatest magnitude.
    Training,
    /// A second product, and a gate.
    Gate,
}

#[device]
fn soft_cap(x: f32, cap: f32) -> f32 {
    cap * (x / cap).tanh()
}

const CUSTOM: [usize; 3] = [8192, 4096, 1024];
const GELU: [usize; 3] = [8192, 3072, 768];

fn case(sizes: [usize; 3], epilogue: Epilogue) -> Case {
    Case { dtype: BF16, sizes, epilogue }
}

impl Case {
    fn graph(self, device: &Device) -> Result<Graph> {
        let (graph, [m, n, k]) = (Graph::new(), self.sizes);
        let tensor = |shape: &[usize], scale| {
            anyhow::Ok(graph.buffer(&random(device, self.dtype, shape, scale)?))
        };
        let [x_scale, w_scale] = if self.dtype.size() == 1 { [20.0, 19.0] } else { [1.0, 0.03] };
        let (x, w) = (tensor(&[m, k], x_scale)?, tensor(&[n, k], w_scale)?.t());
        let y = match self.dtype {
            F8E4M3 => (x.matmul(w) * graph.scalar("scale", 1e-4_f32)).cast(BF16),
            I8 => x.matmul_to(w, I32),
            _ => x.matmul(w),
        };
        let biased = || anyhow::Ok(y + tensor(&[n], 1.0)?);
        let result = match self.epilogue {
            Epilogue::Bare => y,
            Epilogue::GeluTanh => biased()?.gelu_tanh(),
            Epilogue::Gelu => biased()?.gelu(),
            Epilogue::Custom => tensor(&[m, n], 1.0)? + tensor(&[n], 0.9)? * biased()?.silu(),
            Epilogue::Device => tensor(&[m, n], 1.0)? + soft_cap::map(biased()?, 30.0),
            Epilogue::Gate => y.silu() * x.matmul(tensor(&[n, k], 0.031)?.t()),
            Epilogue::Training => {
                let before = biased()?;
                let after = before.gelu();
                graph.output("before", before);
                graph.output("most", after.abs().max_all());
                after.cast(F8E4M3)
            }
        };
        graph.output("y", result);
        Ok(graph)
    }

    /// With `provider` pinned, or with the automatic choice for `"auto"`.
    fn plan(self, device: &Device, provider: &str) -> Result<Plan> {
        compile_for(device, &self.graph(device)?, provider)
    }
}

impl std::fmt::Display for Case {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let [m, n, k] = self.sizes;
        f.pad(&format!("{} {m}×{n}×{k} {:?}", self.dtype, self.epilogue))
    }
}

fn compile_for(device: &Device, graph: &Graph, provider: &str) -> Result<Plan> {
    let options =
        if provider == "auto" { Options::new() } else { Options::new().provider(provider) };
    Ok(device.compile_with(graph, &options)?)
}

fn steps(plan: &Plan) -> String {
    let steps = plan.explain().tasks.iter().map(|task| format!("{} {}", task.provider, task.label));
    steps.collect::<Vec<_>>().join(" + ")
}

/// Prints each row's time, and its ratio to the first.
fn compare(device: &Device, rows: &[(Case, &str)]) -> Result<()> {
    let rows: Vec<_> =
        rows.iter().filter(|row| row.1 == "auto" || device.providers().contains(&row.1)).collect();
    let mut plans = rows
        .iter()
        .map(|(case, provider)| case.plan(device, provider))
        .collect::<Result<Vec<_>>>()?;
    let times = times(&mut plans)?;
    for (((case, provider), plan), time) in rows.into_iter().zip(&plans).zip(&times) {
        println!(
            "{case:<32} {provider:<8} {time:7.1} µs {:5.2}×  {}",
            time / times[0],
            steps(plan)
        );
    }
    Ok(())
}

/// From an empty cache.
fn compile(device: &Device) -> Result<()> {
    let cache = tempfile::tempdir()?;
    let mut rows = vec![("first", Epilogue::Custom, "auto")];
    if device.providers().contains(&"cutlass") {
        rows.extend([
            ("first", Epilogue::Custom, "cutlass"),
            ("a further epilogue", Epilogue::Gelu, "cutlass"),
            ("cached", Epilogue::Gelu, "cutlass"),
        ]);
    }
    for (what, epilogue, provider) in rows {
        let (graph, fresh) = (
            case(CUSTOM, epilogue).graph(device)?,
            Device::builder().cache(cache.path()).open("cuda")?,
        );
        let began = Instant::now();
        let plan = compile_for(&fresh, &graph, provider)?;
        println!(
            "{provider:<8} {what:<20} {:6.2} s  {}",
            began.elapsed().as_secs_f64(),
            steps(&plan)
        );
    }
    Ok(())
}

fn epilogues(device: &Device) -> Result<()> {
    let mut rows = vec![(case(CUSTOM, Epilogue::Bare), "cublas")];
    for epilogue in [Epilogue::Custom, Epilogue::Device, Epilogue::Training] {
        rows.extend(
            ["auto", "jit", "cutlass", "cublas"].map(|provider| (case(CUSTOM, epilogue), provider)),
        );
    }
    compare(device, &rows)?;
    let rows = [
        (Epilogue::GeluTanh, "auto"),
        (Epilogue::GeluTanh, "cublas"),
        (Epilogue::Gelu, "auto"),
        (Epilogue::Bare, "cublas"),
    ];
    compare(device, &rows.map(|(epilogue, provider)| (case(GELU, epilogue), provider)))
}

fn bare(device: &Device) -> Result<()> {
    let cube = |dtype, size| Case { dtype, sizes: [size; 3], epilogue: Epilogue::Bare };
    compare(device, &["cublas", "jit", "cutlass"].map(|provider| (cube(BF16, 4096), provider)))?;
    compare(device, &["cublas", "jit"].map(|provider| (cube(F32, 4096), provider)))?;
    let eight_bits = [F8E4M3, I8]
        .into_iter()
        .flat_map(|dtype| ["cublas", "jit"].map(|provider| (cube(dtype, 8192), provider)));
    compare(
        device,
        &[(cube(BF16, 8192), "cublas")].into_iter().chain(eight_bits).collect::<Vec<_>>(),
    )
}

fn gemv(device: &Device) -> Result<()> {
    let (graph, w) = (Graph::new(), random(device, BF16, &[16384, 8192], 0.03)?);
    graph.output("y", graph.buffer(&w));
    let (mut plans, mut names) = (vec![device.compile(&graph)?], Vec::new());
    for (rows, transposed) in [(1, true), (1, false), (4, true), (16, true), (16, false)] {
        for provider in ["jit", "cublas"] {
            let graph = Graph::new();
            let w = if transposed { graph.buffer(&w).t() } else { graph.buffer(&w) };
            graph.output(
                "y",
                graph.buffer(&random(device, BF16, &[rows, w.shape()[0]], 1.0)?).matmul(w),
            );
            plans.push(compile_for(device, &graph, provider)?);
            names.push(format!(
                "{rows:>2} rows, x @ w{:<2} {provider:<7}",
                if transposed { ".T" } else { "" }
            ));
        }
    }
    let times = times(&mut plans)?;
    for ((name, plan), time) in names.iter().zip(&plans[1..]).zip(&times[1..]) {
        // A copy moves each byte twice.
        println!(
            "{name} {time:6.1} µs, {:3.0}% of a copy's bandwidth  {}",
            50.0 * times[0] / time,
            steps(plan)
        );
    }
    Ok(())
}

/// The automatic choice against each pinned provider. It may use what those have left in the cache.
fn choice(device: &Device) -> Result<()> {
    use Epilogue::{Bare, Custom, Gate, Gelu, GeluTanh};
    const SIZES: [[usize; 3]; 15] = [
        [1, 4096, 4096],
        [8, 11008, 4096],
        [48, 4096, 1024],
        [128, 128, 16384],
        [256, 256, 256],
        [512, 3072, 768],
        [1000, 1000, 1000],
        [1021, 509, 2039],
        [2048, 2048, 2048],
        [4096, 384, 1536],
        [4096, 1536, 384],
        [16384, 64, 512],
        [3000, 5000, 128],
        [4096, 4096, 4096],
        [200, 8192, 2048],
    ];
    let cases = SIZES.iter().enumerate().flat_map(|(nth, &sizes)| {
        let dtype = if nth % 5 == 4 { F16 } else { BF16 };
        [[Bare, GeluTanh][nth % 2], [Custom, Gelu, Gate][nth % 3]].map(|epilogue| Case {
            dtype,
            sizes,
            epilogue,
        })
    });
    let graphs = cases.map(|case| Ok((case, case.graph(device)?))).collect::<Result<Vec<_>>>()?;
    // Linking takes seconds, so it is done side by side. These disturbed timings serve no quick compile.
    let cases: Vec<_> = graphs.iter().map(|(case, _)| *case).collect();
    std::thread::scope(|scope| {
        for case in cases {
            scope.spawn(move || {
                let graph = case.graph(device).ok()?;
                device
                    .compile_with(&graph, &Options::new().provider("cutlass").tune(Tune::Thorough))
                    .ok()
                    .map(drop)
            });
        }
    });
    let mut worst = 0.0_f64;
    for (case, graph) in &graphs {
        let pinned = ["jit", "cublas", "cutlass"]
            .into_iter()
            .filter_map(|name| Some((name, compile_for(device, graph, name).ok()?)));
        let (names, mut plans): (Vec<_>, Vec<_>) = pinned.unzip();
        plans.push(device.compile(graph)?);
        let times = times(&mut plans)?;
        let (automatic, best) = (
            times[names.len()],
            times[..names.len()].iter().copied().fold(f64::INFINITY, f64::min),
        );
        let each: Vec<_> =
            names.iter().zip(&times).map(|(name, time)| format!("{name} {time:.1}")).collect();
        println!(
            "{case:<30} {automatic:6.1} µs {:4.2}× ({}) {}",
            automatic / best,
            each.join(", "),
            steps(&plans[names.len()])
        );
        worst = worst.max(automatic / best);
    }
    println!("At worst, the automatic choice takes {worst:.3}× the best pinned provider's time.");
    Ok(())
}

/// `cublas` from its plugin file, against the linked provider.
fn plugin(device: &Device) -> Result<()> {
    let above = std::env::current_exe()?.ancestors().nth(2).map(Path::to_owned).unwrap_or_default();
    let name = format!("{DLL_PREFIX}kernweave_cublas{DLL_SUFFIX}");
    let mut files =
        ["examples", "plugins"].into_iter().map(|folder| above.join(folder).join(&name));
    let Some(file) = files.find(|file| file.is_file()) else {
        println!("This needs {name}: run `cargo build --release --workspace --examples`.");
        return Ok(());
    };
    // SAFETY: this project built the file.
    let with_plugin =
        Device::builder().plugin(unsafe { Plugin::load(file) }?).open(device.name())?;
    let graph = case(GELU, Epilogue::GeluTanh).graph(device)?;
    let plans = [device, &with_plugin].map(|device| compile_for(device, &graph, "cublas"));
    let mut plans = plans.into_iter().collect::<Result<Vec<_>>>()?;
    let times = times(&mut plans)?;
    for ((route, plan), time) in ["linked", "plugin"].into_iter().zip(&plans).zip(&times) {
        println!("{route} {time:7.2} µs {:6.3}×  {}", time / times[0], steps(plan));
    }
    Ok(())
}

/// Every schedule of the JIT, in the order in which it expects them to do.
fn schedules(device: &Device) -> Result<()> {
    let eight_bits = Case { dtype: F8E4M3, sizes: [4096; 3], epilogue: Epilogue::Bare };
    let gate = case([4096, 4096, 1024], Epilogue::Gate);
    for case in [
        case(CUSTOM, Epilogue::Bare),
        case(CUSTOM, Epilogue::Custom),
        case(GELU, Epilogue::Gelu),
        gate,
        case([4096; 3], Epilogue::Bare),
        eight_bits,
    ] {
        let plan = device.compile_with(
            &case.graph(device)?,
            &Options::new().provider("jit").tune(Tune::Thorough),
        )?;
        let task = &plan.explain().tasks[0];
        let rivals = task.rivals.iter().filter(|rival| rival.ops == task.ops);
        let rivals =
            rivals.map(|rival| format!("{} {:.1}", rival.label, rival.time_us.unwrap_or(f64::NAN)));
        println!(
            "{case}: {} {:.1}\n  {}",
            task.label,
            task.time_us.unwrap_or(f64::NAN),
            rivals.collect::<Vec<_>>().join(", ")
        );
    }
    Ok(())
}
