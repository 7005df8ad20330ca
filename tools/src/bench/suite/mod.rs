//! The built-in workloads. Each is written as a user would write it, with plain operations.

mod decode;
mod fourier;
mod host;
mod images;
mod minilm;
mod poisson;

use host::Matrix;
use kernweave::DType::{self, BF16, C32, F16, F32, F64};
use kernweave::{Conv2d, Device, Tensor};
use kernweave_formats::Array;

use super::Workload;
use super::reference::{Basis, Expected, Reference, allowance};
use crate::program::Program;
use crate::random::random;
use crate::{Error, Result};

type Entry = (&'static str, fn(&Device) -> Result<Built>);

const WORKLOADS: &[Entry] = &[
    ("gemm_gelu", gemm_gelu),
    ("gemm_custom", gemm_custom),
    ("swiglu", swiglu),
    ("softmax", softmax),
    ("wide_dag", wide_dag),
    ("fft_filter", fft_filter),
    ("cg", cg),
    ("conv_block", conv_block),
    ("minilm", minilm::minilm),
    ("decode", decode::decode),
];

/// A program, and how to get its reference, given whether TF32 is allowed.
struct Built {
    program: Program,
    reference: Box<dyn FnOnce(bool) -> Reference>,
}

/// The built-in workloads of these `names`, or with no name all, for [`Workload::of_suite`].
pub fn suite(names: &[impl AsRef<str>]) -> Result<Vec<&'static str>> {
    if names.is_empty() {
        return Ok(WORKLOADS.iter().map(|entry| entry.0).collect());
    }
    names.iter().map(|name| Ok(find(name.as_ref())?.0)).collect()
}

pub fn build(name: &str, device: &Device) -> Result<Workload<'static>> {
    let Built { program, reference } = find(name)?.1(device)?;
    Ok(Workload::new(name, program, |tf32| Ok(reference(tf32))))
}

fn find(name: &str) -> Result<&'static Entry> {
    let (found, known) =
        (WORKLOADS.iter().find(|it| it.0 == name), WORKLOADS.iter().map(|it| it.0));
    found.ok_or_else(|| Error::unknown("workload", name, known).bad_usage())
}

/// A transformer's first feed-forward layer: one product with an epilogue.
fn gemm_gelu(device: &Device) -> Result<Built> {
    let x = random("x", BF16, &[8192, 768], 1.0)?;
    let w = random("w", BF16, &[3072, 768], 0.03)?;
    let b = random("b", BF16, &[3072], 1.0)?;

    let program = Program::new(device);
    let product = program.input("x", &x.upload(device)?).matmul(constant(&program, &w)?.t());
    program.output("y", (product + constant(&program, &b)?).gelu_tanh());

    Ok(Built::new(program, BF16, move || {
        let [x, w, b] = [&x, &w, &b].map(Matrix::new);
        x.sampled(|x| x.matmul(&w.t()).plus(&b).map(host::gelu_tanh))
    }))
}

/// One product with an epilogue that no library has built in.
fn gemm_custom(device: &Device) -> Result<Built> {
    const DEPTH: usize = 1024;
    let x = random("x", BF16, &[8192, DEPTH], 1.0)?;
    let w = random("w", BF16, &[4096, DEPTH], 0.03)?;
    let (b, g) = (random("b", BF16, &[4096], 1.0)?, random("g", BF16, &[4096], 1.0)?);
    let r = random("r", BF16, &[8192, 4096], 1.0)?;

    let program = Program::new(device);
    let product = program.input("x", &x.upload(device)?).matmul(constant(&program, &w)?.t());
    let gated = constant(&program, &g)? * (product + constant(&program, &b)?).silu();
    program.output("y", program.input("r", &r.upload(device)?) + gated);

    Ok(Built::new(program, BF16, move || {
        let [x, w, b, g, r] = [&x, &w, &b, &g, &r].map(Matrix::new);
        x.beside(&r).sampled(|rows| {
            let [x, r] = rows.split(DEPTH);
            x.matmul(&w.t()).plus(&b).map(host::silu).times(&g).plus(&r)
        })
    }))
}

/// A gated feed-forward block: a norm, two products that meet, and a third with a residual.
fn swiglu(device: &Device) -> Result<Built> {
    const EPS: f64 = 1e-5;
    let (x, gain) = (random("x", BF16, &[4096, 1024], 1.0)?, random("gain", BF16, &[1024], 1.0)?);
    let gate = random("gate", BF16, &[4096, 1024], 0.03)?;
    let up = random("up", BF16, &[4096, 1024], 0.03)?;
    let down = random("down", BF16, &[1024, 4096], 0.015)?;

    let program = Program::new(device);
    let input = program.input("x", &x.upload(device)?);
    let normed = input.rms_norm(constant(&program, &gain)?, EPS);
    let hidden = normed.matmul(constant(&program, &gate)?.t()).silu()
        * normed.matmul(constant(&program, &up)?.t());
    program.output("y", input + hidden.matmul(constant(&program, &down)?.t()));

    Ok(Built::new(program, BF16, move || {
        let [x, gain, gate, up, down] = [&x, &gain, &gate, &up, &down].map(Matrix::new);
        x.sampled(|x| {
            let normed = x.clone().rms_norm(EPS).times(&gain);
            let hidden = normed.matmul(&gate.t()).map(host::silu).times(&normed.matmul(&up.t()));
            hidden.matmul(&down.t()).plus(&x)
        })
    }))
}

/// Attention's scaled softmax: a test of reading and writing each row once.
fn softmax(device: &Device) -> Result<Built> {
    const COLUMNS: usize = 4096;
    const SCALE: f64 = 0.125;
    let x = random("x", BF16, &[32768, COLUMNS], 1.0)?;

    let program = Program::new(device);
    program.output("y", (program.input("x", &x.upload(device)?) * SCALE).softmax(1));

    Ok(Built::new(program, BF16, move || {
        Matrix::new(&x).sampled(|x| {
            let mut weights = x.map(|x| (SCALE * x).exp());
            for row in weights.values.chunks_mut(COLUMNS) {
                let total: f64 = row.iter().sum();
                row.iter_mut().for_each(|weight| *weight /= total);
            }
            weights
        })
    }))
}

/// Sixteen independent branches of four small layers, summed: a test of running side by side.
fn wide_dag(device: &Device) -> Result<Built> {
    const LAYERS: usize = 4;
    let x = random("x", BF16, &[256, 256], 1.0)?;
    let weights =
        (0..16 * LAYERS).map(|index| random(&format!("w{index}"), BF16, &[256, 256], 0.06));
    let weights: Vec<_> = weights.collect::<Result<_>>()?;

    let program = Program::new(device);
    let input = program.input("x", &x.upload(device)?);
    let constants: Vec<_> = weights.iter().map(|w| constant(&program, w)).collect::<Result<_>>()?;
    let ends: Vec<_> = constants
        .chunks(LAYERS)
        .map(|layers| layers.iter().fold(input, |x, &w| x.matmul(w).tanh()))
        .collect();
    program.output("y", ends[1..].iter().fold(ends[0], |sum, &end| sum + end));

    Ok(Built::new(program, BF16, move || {
        let layer = |x: Matrix, w| x.matmul(&Matrix::new(w)).map(f64::tanh);
        let branch = |layers| <[Array]>::iter(layers).fold(Matrix::new(&x), layer);
        let ends: Vec<_> = weights.chunks(LAYERS).map(branch).collect();
        Expected::whole(ends[1..].iter().fold(ends[0].clone(), Matrix::plus).values)
    }))
}

/// A windowed filter on many signals: two transforms, with element-wise work before, between and after.
fn fft_filter(device: &Device) -> Result<Built> {
    const SAMPLES: usize = 4096;
    let x = random("x", F32, &[8192, SAMPLES], 1.0)?;
    let window = random("window", F32, &[SAMPLES], 1.0)?;
    let h = random("h", C32, &[SAMPLES / 2 + 1], 1.0)?;

    let program = Program::new(device);
    let windowed = program.input("x", &x.upload(device)?) * constant(&program, &window)?;
    let spectrum = windowed.rfft([1]) * constant(&program, &h)?;
    program.output("y", spectrum.irfft([1], SAMPLES).abs());

    Ok(Built::new(program, F32, move || {
        let response = fourier::impulse_response(&h.values(), SAMPLES);
        Matrix::new(&x).sampled(|x| {
            let mut signals = x.times(&Matrix::new(&window));
            fourier::convolve_each(&mut signals.values, &response);
            signals.map(f64::abs)
        })
    }))
}

/// A hundred steps of conjugate gradients on a sparse matrix, as one loop on the device.
fn cg(device: &Device) -> Result<Built> {
    const SIDE: usize = 512;
    const STEPS: u32 = 100;
    let b = random("b", F64, &[SIDE * SIDE], 1.0)?;

    let program = Program::new(device);
    let (graph, input) = (&program.graph, program.input("b", &b.upload(device)?));
    let a = graph.sparse(&device.upload_sparse(&poisson::matrix(SIDE)?)?);
    let (x, r, p) = (graph.full(F64, [SIDE * SIDE], 0.0), input.copy(), input.copy());
    let rr = r.dot(r);
    let step = || {
        let q = a.matmul(p);
        let alpha = rr / p.dot(q);
        x.assign(x + alpha * p);
        r.assign(r - alpha * q);
        let next = r.dot(r);
        p.assign(r + next / rr * p);
        rr.assign(next);
    };
    _ = graph.repeat_while(STEPS, || rr.gt(0.0), step);
    program.output("x", x);

    Ok(Built::new(program, F64, move || Expected::whole(poisson::solve(SIDE, &b.values(), STEPS))))
}

/// A residual network's basic block on channels-last images: two convolutions, each with an epilogue.
fn conv_block(device: &Device) -> Result<Built> {
    const CHANNELS: usize = 64;
    const IMAGE: usize = 56 * 56 * CHANNELS;
    const CHANNELS_FIRST: [usize; 4] = [0, 3, 1, 2];
    let x = random("x", F16, &[64, 56, 56, CHANNELS], 1.0)?;
    let weights = |name| random(name, F16, &[CHANNELS, 3, 3, CHANNELS], 0.04);
    let bias = |name| random(name, F16, &[CHANNELS, 1, 1], 1.0);
    let layers = [(weights("w1")?, bias("b1")?), (weights("w2")?, bias("b2")?)];

    let program = Program::new(device);
    let input = program.input("x", &x.upload(device)?).permute(CHANNELS_FIRST);
    let layer = |x, (w, b): &(Array, Array)| -> Result<_> {
        let w = constant(&program, w)?.permute(CHANNELS_FIRST);
        Ok(Tensor::conv2d(x, w, Conv2d::new().pad([1, 1])) + constant(&program, b)?)
    };
    let y = (layer(layer(input, &layers[0])?.relu(), &layers[1])? + input).relu();
    program.output("y", y.permute([0, 2, 3, 1]));

    Ok(Built::new(program, F16, move || {
        let layer =
            |x: &[f64], (w, b): &(Array, Array)| images::convolve(x, &w.values(), &b.values());
        let block = |image: &[f64]| {
            let hidden: Vec<_> = layer(image, &layers[0]).into_iter().map(|x| x.max(0.0)).collect();
            layer(&hidden, &layers[1])
                .iter()
                .zip(image)
                .map(|(y, x)| (y + x).max(0.0))
                .collect::<Vec<_>>()
        };
        Matrix::with_columns(&x, IMAGE).sampled(|mut sample| {
            sample.values = sample.values.chunks(IMAGE).flat_map(block).collect();
            sample
        })
    }))
}

fn constant<'g>(program: &'g Program, array: &Array) -> Result<Tensor<'g>> {
    Ok(program.graph.constant(&array.upload(&program.device)?))
}

impl Built {
    /// It has one output, which is computed in `dtype`.
    fn new(program: Program, dtype: DType, expected: impl FnOnce() -> Expected + 'static) -> Self {
        let reference = move |tf32| Reference {
            outputs: vec![expected()],
            tolerance: allowance(dtype, tf32),
            basis: Basis::Host,
        };
        Self { program, reference: Box::new(reference) }
    }
}
