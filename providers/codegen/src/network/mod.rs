//! Convolution, pooling, attention and grouped products for any type and strides, with the rest of the region as their
//! epilogue.

mod attention;
mod direct;
mod images;
mod padded;
mod patches;
mod sliding;

use kernweave_core::backend::Capabilities;
use kernweave_core::graph::TaskId;
use kernweave_core::ops::Primitive;
use kernweave_core::planner::{Ordered, Program};
use kernweave_core::provider::GraphView;
use kernweave_core::provider::network::{Attention, Convolution, GroupedProduct, Pooling};
use kernweave_jit::build::Value;

use crate::addressing::{Run, common_multiple};
use crate::matmul::by_tiles;
use crate::operand::Operand;
use crate::region::{Product, Region};

/// With fewer output channels in a group, a tile of a product would be mostly empty.
const FEWEST_FILTERS: usize = 4;
/// Up to so many input channels in a group, a GPU gains more from overlapping windows than from such tiles.
const FEW_CHANNELS: usize = 8;

#[derive(Clone, Hash)]
pub(crate) enum Layer {
    Convolution(Convolution),
    Pooling(Pooling),
    Attention(Box<Attention>),
    Grouped(GroupedProduct),
}

impl Layer {
    pub fn of(graph: &Ordered, task: TaskId) -> Option<Self> {
        let task = GraphView::new(graph).task(task);
        (Convolution::of(task).map(Self::Convolution))
            .or_else(|| Pooling::of(task).map(Self::Pooling))
            .or_else(|| Attention::of(task).map(|attention| Self::Attention(attention.into())))
            .or_else(|| GroupedProduct::of(task).map(Self::Grouped))
    }

    pub fn program(&self, region: &Region, capabilities: Capabilities) -> Program {
        let mut nodes = region.nodes.iter();
        let node = nodes.find(|node| matches!(node.operation.primitive(), Some(Primitive::Layer)));
        let node = node.expect("the region holds its layer");
        let inputs: Vec<_> = node.operands().collect();
        if let Some(kernel) = padded::kernel(region, self, &inputs, capabilities) {
            return Program { kernels: vec![kernel], ..Program::default() };
        }
        let kernel = match self {
            Self::Attention(attention) => {
                return attention::program(region, attention, &inputs, capabilities);
            }
            &Self::Grouped(GroupedProduct { groups, m, n, k, .. }) => {
                let (sides, sum_type) = ([inputs[0], inputs[1]], node.result_type.computed_in());
                let product = Product {
                    sides,
                    batch: groups,
                    m,
                    n,
                    k,
                    sum_type,
                    group_sizes: Some(inputs[2]),
                };
                by_tiles(region, &product, &product, capabilities)
            }
            Self::Pooling(pooling) => direct::pool(region, pooling, inputs[0], capabilities),
            Self::Convolution(it) => {
                let [outputs, channels, ..] = it.weights.shape;
                let convolve =
                    match (outputs / it.groups < FEWEST_FILTERS, capabilities.thread_groups) {
                        (true, false) => direct::convolve,
                        (has_few_filters, true) if has_few_filters || channels <= FEW_CHANNELS => {
                            sliding::convolve
                        }
                        _ => patches::convolve,
                    };
                convolve(region, it, [inputs[0], inputs[1]], capabilities)
            }
        };
        Program { kernels: vec![kernel], ..Program::default() }
    }
}

/// `count` elements of an operand with four axes, from `at` along `axis`. The start along that axis
/// is a multiple of `count`.
fn run<'b>(operand: &Operand, at: [Value<'b>; 4], axis: usize, count: usize) -> Run<'b> {
    let strides = operand.layout.strides();
    let start = (1..4).fold(at[0] * strides[0], |start, nth| start + at[nth] * strides[nth]);
    Run { start, stride: strides[axis], count, multiple: line_multiple(operand, axis, count) }
}

/// The greatest power of two, up to `most`, that every line along `axis` starts at a multiple of.
fn line_multiple(operand: &Operand, axis: usize, most: usize) -> usize {
    let others =
        operand.layout.axes().enumerate().filter(|&(nth, (size, _))| nth != axis && size > 1);
    common_multiple(others.map(|(_, (_, stride))| stride).chain([most]))
}

/// The place along each axis of the `index`-th element of `shape`, in row-major order.
fn coordinates<'b, const N: usize>(index: Value<'b>, shape: [usize; N]) -> [Value<'b>; N] {
    std::array::from_fn(|axis| {
        let above = index / shape[axis + 1..].iter().product::<usize>();
        if axis == 0 { above } else { above % shape[axis] }
    })
}
