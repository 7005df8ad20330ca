//! A convolution as a batch of products, one for each group. The left side has a row for each output
//! pixel, which holds its window tap by tap, and is read straight from the image.

use std::sync::Arc;

use kernweave_core::backend::Capabilities;
use kernweave_core::provider::network::Convolution;
use kernweave_jit::build::Value;
use kernweave_jit::ir::Kernel;

use super::{coordinates, images, run};
use crate::addressing::Run;
use crate::matmul::{Factors, by_tiles};
use crate::operand::Operand;
use crate::region::{Product, Region};

/// `sides` are the operands that hold the input and the weights.
pub(super) fn convolve(
    region: &Region,
    convolution: &Convolution,
    sides: [usize; 2],
    capabilities: Capabilities,
) -> Arc<Kernel> {
    let [images, outputs, down, across] = convolution.output.shape;
    let [_, channels, rows, columns] = convolution.weights.shape;
    let patches = Patches { convolution, channels, filters: outputs / convolution.groups };
    let product = Product {
        sides,
        batch: convolution.groups,
        m: images * down * across,
        n: patches.filters,
        k: rows * columns * channels,
        sum_type: convolution.output.dtype.computed_in(),
        group_sizes: None,
    };
    by_tiles(region, &product, &patches, capabilities)
}

struct Patches<'c> {
    convolution: &'c Convolution,
    /// The input and the output channels of one group.
    channels: usize,
    filters: usize,
}

impl Patches<'_> {
    /// One `channel` of the output pixel of a `row`, indexed NCHW.
    fn pixel<'b>(&self, row: Value<'b>, channel: Value<'b>) -> [Value<'b>; 4] {
        let [images, _, down, across] = self.convolution.output.shape;
        let [image, y, x] = coordinates(row, [images, down, across]);
        [image, channel, y, x]
    }
}

impl Factors for Patches<'_> {
    fn stretch(&self, side: usize, axis: usize) -> usize {
        [1, self.channels, self.filters][side + axis]
    }

    fn steps(&self, operand: &Operand, side: usize) -> [usize; 2] {
        let strides = operand.layout.strides();
        if side == 0 { [strides[3], strides[1]] } else { [strides[1], strides[0]] }
    }

    fn side<'b>(
        &self,
        operand: &Operand,
        side: usize,
        group: Value<'b>,
        at: [Value<'b>; 2],
        axis: usize,
        count: usize,
    ) -> (Run<'b>, Option<Value<'b>>) {
        let window = &self.convolution.window;
        let [y, x, channel] =
            coordinates(at[1 - side], [window.size[0], window.size[1], self.channels]);
        if side == 0 {
            let output = self.pixel(at[0], group * self.channels + channel);
            images::tap(operand, window, output, [y, x], count)
        } else {
            (run(operand, [group * self.filters + at[1], channel, y, x], 1 - axis, count), None)
        }
    }

    fn result<'b>(
        &self,
        operand: &Operand,
        group: Value<'b>,
        at: [Value<'b>; 2],
        count: usize,
    ) -> Run<'b> {
        let output = self.pixel(at[0], group * self.filters + at[1]);
        images::result(operand, self.convolution.channels_last, output, 1, count)
    }
}
