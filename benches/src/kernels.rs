//! On CUDA: the tutorial's kernels against the same algorithms in CUDA C, memory-bound operations
//! against a copy, and the time to compile a small kernel.

#[path = "../../examples/tutorial/steps/4_black_scholes/kernels.rs"]
mod black_scholes;
#[path = "../../examples/tutorial/steps/7_histogram/kernels.rs"]
mod histogram;
#[path = "../../examples/tutorial/steps/6_mandelbrot/kernels.rs"]
mod mandelbrot;
#[path = "../../examples/tutorial/steps/8_nbody/kernels.rs"]
mod nbody;
#[path = "../../examples/tutorial/steps/5_stencil/kernels.rs"]
mod stencil;
#[path = "../../examples/tutorial/steps/9_tiled_gemm/kernels.rs"]
mod tiled_gemm;

use std::time::Duration;

use anyhow::{Result, ensure};
use criterion::measurement::WallTime;
use criterion::{BenchmarkGroup, Criterion};
use kernweave::prelude::*;
use kernweave::provider::DeviceKind;
use kernweave::{ForeignArgument, ForeignKernel};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// The random numbers that all inputs are cut from: many times the size of any cache.
const POOL: usize = 1 << 28;

/// Makes a kernel's output from its inputs.
type InRust = for<'g> fn(&[Tensor<'g>]) -> Tensor<'g>;

/// A kernel's name, its inputs' shapes, and its launch in CUDA C, whose sizes these must match.
type Case = (&'static str, &'static [&'static [usize]], Grid<2>, InRust);

fn cases() -> [Case; 6] {
    fn written<'g>(
        like: Tensor<'g>,
        dtype: DType,
        shape: &[usize],
        launch: impl FnOnce(Tensor<'g>),
    ) -> Tensor<'g> {
        let output = like.graph().empty(dtype, shape);
        launch(output);
        output
    }
    const OPTIONS: &[usize] = &[1 << 25];
    [
        ("black_scholes", &[OPTIONS; 3], Grid::new([1, 1 << 17], [1, 256]), |x| {
            black_scholes::call_price::map(x[0], x[1], x[2], 0.02, 0.3)
        }),
        ("stencil", &[&[8192, 8192]], Grid::new([2048, 128], [4, 64]), |x| {
            written(x[0], DType::F32, &[8192, 8192], |after| {
                stencil::diffuse::launch([8192, 8192], x[0], after, 0.2)
            })
        }),
        ("mandelbrot", &[], Grid::new([150, 13], [4, 64]), |x| {
            written(x[0], DType::U32, &[600, 832], |image| {
                mandelbrot::mandelbrot::launch([600, 832], image)
            })
        }),
        ("histogram", &[&[1 << 26]], Grid::new([1, 1024], [1, 256]), |x| {
            let counts = x[0].graph().full(DType::U32, [histogram::BINS], 0);
            histogram::histogram::launch(Grid::linear(1024, 256), x[0], counts);
            counts
        }),
        ("nbody", &[&[1 << 16, 4]], Grid::new([1, 512], [1, 128]), |x| {
            written(x[0], DType::F32, &[1 << 16, 3], |pulls| {
                nbody::gravity::launch(Grid::linear(512, 128), x[0], pulls)
            })
        }),
        ("tiled_gemm", &[&[2048, 2048], &[2048, 2048]], Grid::new([32, 32], [16, 16]), |x| {
            written(x[0], DType::F32, &[2048, 2048], |c| {
                tiled_gemm::gemm::launch::<16, 4>(Grid::new([32, 32], [16, 16]), x[0], x[1], c)
            })
        }),
    ]
}

pub fn bench(criterion: &mut Criterion, device: &Device) -> Result<()> {
    if device.kind() != DeviceKind::Cuda {
        return Ok(());
    }
    let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
    let pool = device.upload(
        &(0..POOL).map(|_| random.random_range(0.5_f32..4.0)).collect::<Vec<_>>(),
        [POOL],
    )?;
    let mut group = criterion.benchmark_group("kernels");
    group
        .sample_size(10)
        .warm_up_time(Duration::from_millis(50))
        .measurement_time(Duration::from_millis(200));

    for case in cases() {
        let mut plans = [false, true]
            .map(|by_hand| plan(device, &pool, case, by_hand))
            .into_iter()
            .collect::<Result<Vec<_>>>()?;
        let results: Vec<_> = plans.iter_mut().map(result).collect::<Result<_>>()?;
        let squares = |of: fn(f64, f64) -> f64| {
            results[0].iter().zip(&results[1]).map(|(&a, &b)| of(a, b).powi(2)).sum::<f64>()
        };
        // Loose enough for the pixels at the Mandelbrot set's edge.
        ensure!(
            squares(|a, b| a - b) <= 1e-3 * squares(|a, _| a),
            "the two forms of {} disagree",
            case.0
        );
        ["rust", "cuda_c"]
            .into_iter()
            .zip(plans)
            .for_each(|(form, plan)| time(&mut group, &format!("{}/{form}", case.0), plan));
    }

    // The first two read and write a gibibyte each, and the sum only reads one.
    let streams: [(_, InRust); 3] = [
        ("copy", |x| x[0]),
        ("chain", |x| (x[0] * 2.0 - 3.0).relu().sqrt() + x[0]),
        ("sum", |x| x[0].sum_all()),
    ];
    for (name, build) in streams {
        let graph = Graph::new();
        graph.output("y", build(&[graph.constant(&pool)]));
        time(&mut group, &format!("bandwidth/{name}"), device.compile(&graph)?);
    }

    // NVRTC has a cache of its own, so each pass compiles a kernel that no other has.
    let mut rate = random.random::<f32>();
    group.bench_function("cold_compile", |bencher| {
        bencher.iter(|| {
            let (cache, graph) =
                (tempfile::tempdir().expect("there is a temporary folder"), Graph::new());
            let (before, after) =
                (graph.input("x", DType::F32, [64, 64]), graph.empty(DType::F32, [64, 64]));
            rate += 1.0;
            stencil::diffuse::launch([64, 64], before, after, rate);
            graph.output("y", after);
            Device::builder()
                .cache(cache.path())
                .open(device.name())
                .and_then(|cold| cold.compile(&graph))
                .expect("the kernel compiles")
        });
    });
    group.finish();
    Ok(())
}

fn plan(
    device: &Device,
    pool: &Buffer,
    (name, shapes, grid, in_rust): Case,
    by_hand: bool,
) -> Result<Plan> {
    let graph = Graph::new();
    let cut = |(nth, shape): (usize, &&[usize])| {
        graph
            .constant(pool)
            .slice(0, nth << 26..)
            .slice(0, ..shape.iter().product::<usize>())
            .reshape(shape)
    };
    let inputs: Vec<_> = shapes.iter().enumerate().map(cut).collect();
    // The last tensor only leads a kernel without inputs to its graph.
    let mut output = in_rust(&[&inputs[..], &[graph.constant(pool)]].concat());
    if by_hand {
        // The Rust kernel has given the type, and is dropped since nothing reads it.
        output = if name == "histogram" {
            graph.full(output.dtype(), output.shape(), 0)
        } else {
            graph.empty(output.dtype(), output.shape())
        };
        let arguments: Vec<_> = inputs
            .into_iter()
            .map(ForeignArgument::read)
            .chain([ForeignArgument::write(output)])
            .collect();
        // SAFETY: each case has the parameters, the sizes and the grid that its kernel assumes.
        unsafe {
            ForeignKernel::cuda(name, include_str!("by_hand.cu")).launch(&graph, grid, &arguments)
        };
    }
    graph.output("y", output);
    Ok(device.compile(&graph)?)
}

fn result(plan: &mut Plan) -> Result<Vec<f64>> {
    plan.run()?;
    Ok(plan.output("y")?.dtype().decode(&plan.read_bytes("y")?))
}

fn time(group: &mut BenchmarkGroup<'_, WallTime>, name: &str, mut plan: Plan) {
    group.bench_function(name, |bencher| {
        bencher.iter_custom(|runs| plan.time(runs as usize).expect("the plan runs"))
    });
}
