//! Graphs that follow a size, which together reach every part of the tensor-core kernels.

use std::cell::Cell;

use kernweave::DType::{BF16, Bool, F8E4M3, F32, I8, I32};
use kernweave::Quantization;
use kernweave::prelude::*;
use parking_lot::Mutex;

use crate::sizes::data;
use crate::support::random;

/// Makes the operands of one graph.
pub struct Maker<'g> {
    device: &'g Device,
    graph: &'g Graph,
    constants: &'g Constants,
    made: Cell<usize>,
}

/// Those of one graph in the order of their use, which every size shares.
pub type Constants = Mutex<Vec<Buffer>>;

impl<'g> Maker<'g> {
    pub fn new(device: &'g Device, graph: &'g Graph, constants: &'g Constants) -> Self {
        Self { device, graph, constants, made: Cell::new(0) }
    }

    fn typed_constant(&self, dtype: DType, shape: &[usize]) -> Tensor<'g> {
        let (nth, mut constants) = (self.made.replace(self.made.get() + 1), self.constants.lock());
        if nth == constants.len() {
            let bytes = data(&mut random(nth as u64), dtype, shape);
            constants.push(self.device.upload_bytes(&bytes, dtype, shape).unwrap());
        }
        self.graph.constant(&constants[nth])
    }

    fn input<const N: usize>(&self, name: &str, shape: [usize; N]) -> Tensor<'g> {
        self.graph.input(name, BF16, shape)
    }

    fn constant<const N: usize>(&self, shape: [usize; N]) -> Tensor<'g> {
        self.typed_constant(BF16, &shape)
    }

    fn linear(&self, x: Tensor<'g>, width: usize) -> Tensor<'g> {
        let depth = *x.shape().last().unwrap();
        x.matmul(self.constant([width, depth]).t()) + self.constant([width])
    }

    fn attention(&self, n: usize, heads: usize, settings: Attention<'g>) -> Tensor<'g> {
        let [k, v] = ["k", "v"].map(|name| self.input(name, [n / 8 + 2, heads, 3 * n, 64]));
        self.input("q", [n / 8 + 2, 4, n, 64]).attention(k, v, settings)
    }

    fn convolution(&self, images: Tensor<'g>, filters: usize) -> Tensor<'g> {
        let weights = self.constant([filters, images.shape()[1], 3, 3]);
        let y = images.conv2d(weights, Conv2d::new().pad([1, 1]));
        (y + self.constant([filters, 1, 1])).relu()
    }
}

pub type Build = for<'g> fn(&Maker<'g>, usize) -> Tensor<'g>;

pub const GRAPHS: &[(&str, Build)] = &[
    ("feed_forward", |it, n| it.linear(it.linear(it.input("x", [n, 1024]), 4096).gelu(), 1024)),
    ("residual", |it, n| it.linear(it.input("x", [3, n, 1536]), 384) + it.input("r", [3, n, 384])),
    ("every_size", |it, n| {
        let y = it.input("x", [n, n + 8, 2 * n]).matmul(it.input("w", [n, 2 * n, 3 * n]));
        y * it.input("rows", [n, n + 8, 1]) + it.input("r", [n + 8, 3 * n])
    }),
    ("unaligned", |it, n| it.input("x", [n, 333]).matmul(it.constant([333, 77]))),
    ("unaligned_depth", |it, n| {
        it.input("x", [2 * n + 1, n]).t().matmul(it.input("w", [2 * n + 1, 99]))
    }),
    ("gate", |it, n| {
        let x = it.input("x", [n, 512]);
        it.linear(x, 1024).silu() * it.linear(x, 1024)
    }),
    ("halves", |it, n| {
        let y = it.input("x", [n, 512]).matmul(it.input("w", [16 * n, 512]).t());
        let [gate, up] = y.split(1, [8 * n; 2]);
        gate.silu() * up
    }),
    ("ranges", |it, n| {
        let y = it.input("x", [n, 512]).matmul(it.input("w", [24 * n, 512]).t());
        it.graph.output("first", y.slice(1, ..8 * n).relu());
        y.slice(1, 8 * n..).tanh()
    }),
    ("by_heads", |it, n| {
        let y = it.linear(it.input("x", [n / 8, n, 256]), 512);
        y.reshape([n / 8, n, 8, 64]).permute([0, 2, 1, 3]).relu()
    }),
    ("totals", |it, n| {
        let y = it.input("x", [n, 256]).matmul(it.input("w", [256, 8 * n])).cast(F32);
        it.graph.output("columns", y.mean([0]));
        it.graph.output("all", y.max_all());
        y.argmax([1])
    }),
    ("top_k", |it, n| it.input("x", [n, 256]).matmul(it.input("w", [256, 64 * n])).top_k(4, 1).1),
    ("span", |it, n| (it.linear(it.input("x", [n, 256]), 128) * 0.0625).softmax(1)),
    ("chain", |it, n| it.linear(it.linear(it.input("x", [n, 64]), 128).relu(), 64)),
    ("sum", |it, n| {
        let low_rank = it.input("h", [n, 64]).matmul(it.constant([64, 512]));
        it.input("x", [n, 512]).matmul(it.constant([512, 512])) + low_rank * 0.5
    }),
    ("siblings", |it, n| {
        it.graph.output("other", it.linear(it.input("h", [n, 512]), 256).relu());
        it.linear(it.input("x", [n, 512]), 256).relu()
    }),
    ("grouped", |it, n| {
        it.input("x", [n, 512])
            .grouped_matmul(it.constant([8, 512, 256]), it.graph.input("sizes", I32, [8]))
    }),
    ("block_scaled", |it, n| {
        let side = |name: &str, rows: usize, block: usize| {
            let scales = it.graph.input(&format!("{name}_scales"), F32, [rows / block, 4]);
            let codes = it.graph.input(name, F8E4M3, [rows, 512]);
            codes.dequantize_to(scales, BF16, Quantization::new().block([block, 128]))
        };
        side("x", n, 1).matmul(side("w", 256, 128).t())
    }),
    ("quantised", |it, n| {
        let codes = it.typed_constant(I8, &[512, 512]);
        let weights = codes.dequantize(it.constant([512, 4]), Quantization::new().group(128));
        it.input("x", [n, 512]).matmul(weights.t())
    }),
    ("attention", |it, n| it.attention(n, 4, Attention::new())),
    ("attention_causal", |it, n| it.attention(n, 2, Attention::new().causal(true))),
    ("attention_lengths", |it, n| {
        it.attention(n, 4, Attention::new().key_len(it.graph.input("lengths", I32, [n / 8 + 2])))
    }),
    ("attention_bias", |it, n| {
        it.attention(n, 4, Attention::new().mask(it.input("bias", [1, 4, n, 3 * n])))
    }),
    ("attention_mask", |it, n| {
        it.attention(
            n,
            4,
            Attention::new().mask(it.graph.input("mask", Bool, [n / 8 + 2, 1, n, 3 * n])),
        )
    }),
    ("convolution", |it, n| {
        it.convolution(it.input("x", [n / 8, 14, 14, 128]).permute([0, 3, 1, 2]), 128)
    }),
    ("convolution_planes", |it, n| it.convolution(it.input("x", [n / 8, 3, 30, 30]), 32)),
];
