//! Pooling on a CPU, and the convolutions whose taps have no long run of channels to copy.
//!
//! A core converts a tile of the
//! image once, with its padding. Every tap is then a fixed distance away, and needs no test.

mod channelwise;
mod filters;
mod tile;

use std::sync::Arc;

use kernweave_core::backend::Capabilities;
use kernweave_core::provider::network::{PoolingKind, Strided, Window};
use kernweave_jit::build::{IntoValue, LONGEST_CHAIN};
use kernweave_jit::ir::Kernel;
use tile::Tile;

use super::{Layer, coordinates};
use crate::emit::launch;
use crate::loops::{Pieces, even_part};
use crate::matmul::{panel_for, strip_for};
use crate::region::Region;

/// The blocked product copies a tap's channels in vectors, if they are neighbours and at least so many.
const MANY_CHANNELS: usize = 16;
/// Each tile converts its weights. With fewer pixels that costs more than the blocked product loses.
const FEWEST_PIXELS: usize = 128;
/// A channel-wise tile's channels, where they are innermost and fill a vector.
const CHANNELS: std::ops::RangeInclusive<usize> = 8..=64;
/// A row of a tile's results stays in the first-level cache.
const ROW_ELEMENTS: usize = 4096;
/// The rows of results that share a conversion of the pixels between them.
const TILE_ROWS: usize = 32;

/// What is done with the pixels under a window. In the first two, a channel comes from that of the same number.
#[derive(Clone, Copy)]
enum Taps {
    Pooled(PoolingKind),
    Depthwise {
        weights: usize,
    },
    /// Each group takes so many `channels` to so many `filters`.
    Filtered {
        weights: usize,
        channels: usize,
        filters: usize,
    },
}

#[derive(Clone, Copy)]
struct Padded<'p> {
    input: usize,
    output: Strided,
    channels_last: bool,
    window: &'p Window,
    taps: Taps,
}

/// `None` unless the device is a CPU, and the `layer` is one of these and its window fits.
pub(super) fn kernel(
    region: &Region,
    layer: &Layer,
    inputs: &[usize],
    capabilities: Capabilities,
) -> Option<Arc<Kernel>> {
    let is_innermost = region.operands[inputs[0]].layout.strides().get(1) == Some(&1);
    let problem =
        Padded::of(layer, inputs, is_innermost).filter(|_| !capabilities.thread_groups)?;
    let Padded { output, window, taps, .. } = problem;
    let ([images, channels, height, width], dtype) = (output.shape, output.dtype.computed_in());
    // The result's channels, the input's for one tile, the weights for each tap, and the columns that go together.
    let (pieces, lanes, weights, strip) = match taps {
        Taps::Filtered { channels: lanes, filters, .. } => {
            let panel = panel_for(filters, dtype);
            (Pieces::new(channels, filters, panel), lanes, lanes * panel, strip_for(width))
        }
        _ if is_innermost && channels >= *CHANNELS.start() => {
            let lanes = even_part(channels, *CHANNELS.end(), *CHANNELS.start()).min(channels);
            (Pieces::new(channels, channels, lanes), lanes, lanes, 1)
        }
        _ => (Pieces::new(channels, channels, 1), 1, 1, 1),
    };
    let count = window.size[0].checked_mul(window.size[1]).filter(|&it| it <= LONGEST_CHAIN)?;
    let fits = |[rows, columns]: [usize; 2]| {
        let pixels =
            problem.span(0, rows).saturating_add(1).saturating_mul(problem.span(1, columns));
        let others = count * weights + 2 * columns * panel_for(pieces.len, dtype);
        pixels.saturating_mul(lanes).saturating_add(others)
            <= capabilities.private_bytes / dtype.size()
    };
    let mut shape =
        [even_part(height, TILE_ROWS, 1), even_part(width, ROW_ELEMENTS / pieces.len, strip)];
    while !fits(shape) {
        let (axis, least) =
            [(0, 1), (1, strip)].into_iter().find(|&(axis, it)| shape[axis] > it)?;
        shape[axis] = (shape[axis] / 2).next_multiple_of(least);
    }

    if matches!(taps, Taps::Filtered { channels: MANY_CHANNELS.., .. })
        && shape[0] * shape[1] < FEWEST_PIXELS
    {
        return None;
    }

    let grid = [images, pieces.count(), height.div_ceil(shape[0]), width.div_ceil(shape[1])];
    Some(launch(region, grid.iter().product(), 1, |emitter| {
        let group = emitter.builder.group_index().cast(emitter.index);
        let [image, piece, down, across] = coordinates(group, grid);
        let ([channel, channels], [y, x]) =
            (pieces.locate(piece), [down * shape[0], across * shape[1]]);
        let count = [
            channels,
            (height.like(y) - y).at_most(shape[0]),
            (width.like(x) - x).at_most(shape[1]),
        ];
        let tile =
            Tile { problem, emitter, dtype, first: [image, channel, y, x], count, lanes, shape };
        match taps {
            Taps::Filtered { weights, filters, .. } => tile.filter(weights, filters, strip),
            _ => tile.channel_by_channel(),
        }
    }))
}

impl<'p> Padded<'p> {
    /// The input's channels may be its innermost axis.
    fn of(layer: &'p Layer, inputs: &[usize], is_innermost: bool) -> Option<Self> {
        let (output, channels_last, window, taps) = match layer {
            Layer::Pooling(it) => (it.output, it.channels_last, &it.window, Taps::Pooled(it.kind)),
            Layer::Convolution(it) => {
                let (weights, [outputs, channels, ..]) = (inputs[1], it.weights.shape);
                let taps = match (channels, outputs / it.groups) {
                    (1, 1) => Taps::Depthwise { weights },
                    (MANY_CHANNELS.., _) if is_innermost => return None,
                    _ if channels * it.window.size[1] > LONGEST_CHAIN => return None,
                    (_, filters) => Taps::Filtered { weights, channels, filters },
                };
                (it.output, it.channels_last, &it.window, taps)
            }
            _ => return None,
        };
        Some(Self { input: inputs[0], output, channels_last, window, taps })
    }

    /// The pixels of the padded input under so many `results` along an axis.
    fn span(&self, axis: usize, results: usize) -> usize {
        let Window { size, stride, dilation, .. } = self.window;
        (results - 1)
            .saturating_mul(stride[axis])
            .saturating_add((size[axis] - 1) * dilation[axis] + 1)
    }
}
