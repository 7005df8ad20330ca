//! A sentence encoder of all-MiniLM-L6-v2's shape that serves a stream of requests, one at a time,
//! from ids on the host to embeddings on the host. `sizes_peer.py` has the same weights and stream.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use kernweave::prelude::*;
use serde_json::json;

use crate::resident::resident_kib;
use crate::{Setting, draw, timed};

const HEAD_WIDTH: usize = 32;
const WEIGHT_REACH: f64 = 0.035;
const EPS: f64 = 1e-12;
const PASSES: usize = 3;

#[derive(Clone)]
struct Shape {
    layers: usize,
    heads: usize,
    words: usize,
    batch: RangeInclusive<usize>,
    length: RangeInclusive<usize>,
    requests: usize,
}

const FULL: Shape =
    Shape { layers: 6, heads: 12, words: 30522, batch: 1..=32, length: 8..=256, requests: 1000 };
const TINY: Shape =
    Shape { layers: 1, heads: 2, words: 50, batch: 1..=2, length: 8..=11, requests: 6 };

/// A weight or a gain, and a bias.
type Affine = [Buffer; 2];

struct Encoder {
    words: Buffer,
    positions: Buffer,
    norm: Affine,
    /// In the order in which a layer uses them.
    layers: Vec<[Affine; 6]>,
}

/// Its sentences are padded to the first, which is the longest.
struct Request {
    ids: Vec<i64>,
    lengths: Vec<i64>,
}

pub fn measure(setting: &Setting) -> Result<()> {
    let (device, shape) = (Device::best()?, setting.size(FULL, TINY));
    let encoder = Encoder::random(&device, &shape)?;
    let stream = Vec::from_iter((0..shape.requests).map(|nth| Request::draw(&shape, nth)));
    let others = Vec::from_iter(
        (1..=shape.requests / 4).map(|nth| Request::draw(&shape, shape.requests + nth)),
    );
    let bounds = [("batch", shape.batch), ("length", shape.length)];
    let (mut plan, seconds) = timed(|| {
        device.compile_sized(&bounds, &Options::new(), move |graph, sizes| {
            encoder.build(graph, sizes["batch"], sizes["length"]);
            Ok(())
        })
    })?;
    setting.print("compile", json!({ "seconds": seconds, "notes": plan.explain().notes }));

    let tokens: usize = stream.iter().map(|request| request.ids.len()).sum();
    let (_, seconds) = timed(|| serve(&mut plan, &others))?;
    setting.print("unplanned", json!({ "requests_per_s": others.len() as f64 / seconds }));

    let before = resident_kib()?;
    let ((), seconds) = timed(|| plan.plan_ahead(&[]))?;
    let added = resident_kib()?.saturating_sub(before);
    setting.print("plan ahead", json!({ "seconds": seconds, "host_resident_kib_added": added }));

    for pass in 1..=PASSES {
        let (answers, seconds) = timed(|| serve(&mut plan, &stream))?;
        let mut embeddings = answers.iter().flat_map(|it| it.chunks(shape.heads * HEAD_WIDTH));
        let is_unit = |row: &[f32]| (row.iter().map(|x| x * x).sum::<f32>() - 1.0).abs() < 1e-3;
        ensure!(embeddings.all(is_unit), "an embedding's length is not 1");
        setting.print(
            "pass",
            json!({
                "pass": pass, "requests_per_s": stream.len() as f64 / seconds, "tokens": tokens,
                "last_values": answers[stream.len() - 1].last_chunk::<4>(),
            }),
        );
    }
    Ok(())
}

fn serve(plan: &mut Plan, requests: &[Request]) -> kernweave::Result<Vec<Vec<f32>>> {
    let answer = |request: &Request| {
        plan.write("ids", &request.ids)?;
        plan.write("lengths", &request.lengths)?;
        plan.submit()?;
        plan.read("embeddings")
    };
    requests.iter().map(answer).collect()
}

impl Request {
    fn draw(shape: &Shape, nth: usize) -> Self {
        let number = |range, at| draw::within(range, 1000 + nth, at);
        let (batch, length) = (number(shape.batch.clone(), 0), number(shape.length.clone(), 1));
        let others = (1..batch).map(|at| number(length / 2..=length, 1 + at));
        Self {
            ids: (0..batch * length)
                .map(|at| number(0..=shape.words - 1, 100 + at) as i64)
                .collect(),
            lengths: [length].into_iter().chain(others).map(|it| it as i64).collect(),
        }
    }
}

impl Encoder {
    fn random(device: &Device, shape: &Shape) -> Result<Self> {
        let (width, mut seed) = (shape.heads * HEAD_WIDTH, 0);
        let mut random = |shape: &[usize]| {
            seed += 1;
            draw::uniform(device, DType::F16, shape, WEIGHT_REACH, seed)
        };
        let (words, positions) = (random(&[shape.words, width])?, random(&[512, width])?);
        let mut affine = |outputs: usize, inputs: Option<usize>| -> Result<Affine> {
            let weight = match inputs {
                Some(inputs) => random(&[outputs, inputs])?,
                None => device.upload(&vec![f16::ONE; outputs], [outputs])?,
            };
            Ok([weight, random(&[outputs])?])
        };
        let norm = affine(width, None)?;
        let layer = |_| {
            Ok([
                affine(3 * width, Some(width))?,
                affine(width, Some(width))?,
                affine(width, None)?,
                affine(4 * width, Some(width))?,
                affine(width, Some(4 * width))?,
                affine(width, None)?,
            ])
        };
        let layers = (0..shape.layers).map(layer).collect::<Result<_>>()?;
        Ok(Self { words, positions, norm, layers })
    }

    fn build(&self, graph: &Graph, batch: usize, length: usize) {
        const BY_HEAD: [usize; 4] = [0, 2, 1, 3];
        let ids = graph.input("ids", DType::I64, [batch, length]);
        let lengths = graph.input("lengths", DType::I64, [batch]);
        let heads = self.words.shape()[1] / HEAD_WIDTH;
        let embedded = graph.constant(&self.words).gather(ids, 0)
            + graph.constant(&self.positions).slice(0, ..length);
        let mut x = norm(embedded, &self.norm);
        for [query_key_value, output, attention_norm, up, down, final_norm] in &self.layers {
            let [q, k, v] = linear(x, query_key_value)
                .reshape([batch, length, 3 * heads, HEAD_WIDTH])
                .permute(BY_HEAD)
                .split(1, [heads; 3]);
            let seen = q.attention(k, v, Attention::new().key_len(lengths));
            x = norm(linear(seen.permute(BY_HEAD).reshape(x.shape()), output) + x, attention_norm);
            x = norm(linear(linear(x, up).gelu(), down) + x, final_norm);
        }
        let is_text = graph.arange(length).lt(lengths.insert_axis(1));
        let sums = is_text.insert_axis(2).select(x.cast(DType::F32), 0.0).sum([1]);
        graph.output("embeddings", sums / (sums * sums).sum([1]).sqrt().insert_axis(1));
    }
}

fn linear<'g>(x: Tensor<'g>, [weight, bias]: &Affine) -> Tensor<'g> {
    x.matmul(x.graph().constant(weight).t()) + x.graph().constant(bias)
}

fn norm<'g>(x: Tensor<'g>, [gain, bias]: &Affine) -> Tensor<'g> {
    x.layer_norm(x.graph().constant(gain), x.graph().constant(bias), EPS)
}
