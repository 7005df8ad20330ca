//! Convolutions and Fourier transforms.

use kernweave::DType::{self, C32, C64, F32, F64};

use super::{ACTIVATIONS, NETWORK_TYPES};
use crate::draw::{Draw, Form, product};

pub const CONV: &[Form] = &[few_channels, depthwise, dense, dense, grouped, along_a_signal];
pub const SIGNAL: &[Form] = &[filter, filter, spectrum, spectrogram];

/// A transform of up to 2 to the power of this many points takes one pass through memory.
const ON_CHIP_BITS: u32 = 13;

/// `channels` are the input and the output channels of each group.
fn convolution(
    draw: &mut Draw,
    image: [usize; 2],
    window: [usize; 2],
    groups: usize,
    [channels, filters]: [usize; 2],
) -> String {
    let (dtype, stride) = (draw.pick(NETWORK_TYPES), draw.pick(&[1, 1, 1, 2]));
    let dilation = if stride == 1 && image[1] >= 32 && draw.chance(0.15) { 2 } else { 1 };
    let is_padded = image[1] < 32 || draw.chance(0.85);
    let pad = window.map(|taps| if is_padded { taps / 2 * dilation } else { 0 });
    let [down, across] = [0, 1]
        .map(|axis| (image[axis] + 2 * pad[axis] - dilation * (window[axis] - 1) - 1) / stride + 1);
    let batch =
        draw.filling(dtype, &[groups, channels * product(&image) + filters * down * across]);
    let (channels_last, outputs) = (draw.chance(0.5), groups * filters);
    let order = if channels_last { [0, 2, 3, 1] } else { [0, 1, 2, 3] };
    draw.stored("x", dtype, &[batch, groups * channels, image[0], image[1]], &order);
    draw.stored("w", dtype, &[outputs, channels, window[0], window[1]], &order);
    draw.input("b", dtype, &[outputs, 1, 1]);
    draw.moves(dtype, &[batch, outputs, down, across]);
    draw.multiplies(dtype, &[batch, outputs, down, across, channels, product(&window)]);
    let result = format!(
        "{}(conv2d(x, w, stride={:?}, pad={pad:?}, dilation={:?}, groups={groups}) + b)",
        draw.pick(ACTIVATIONS),
        [stride; 2],
        [dilation; 2],
    );
    if channels_last {
        format!("y = permute({result}, axes={order:?})")
    } else {
        format!("y = {result}")
    }
}

fn image(draw: &mut Draw, least: usize, most: usize) -> [usize; 2] {
    let side = if draw.chance(0.4) {
        (7 << draw.below(6)).clamp(least, most)
    } else {
        draw.size(least, most)
    };
    [side, if draw.chance(0.7) { side } else { draw.size(least, most) }]
}

fn few_channels(draw: &mut Draw) -> String {
    let (image, taps) = (image(draw, 64, 1024), draw.pick(&[3, 3, 5, 7]));
    let channels = [draw.pick(&[1, 3, 3, 3, 4]), draw.size(16, 128)];
    convolution(draw, image, [taps; 2], 1, channels)
}

fn depthwise(draw: &mut Draw) -> String {
    let (image, taps, groups) =
        (image(draw, 7, 128), draw.pick(&[3, 3, 5, 7]), draw.size(16, 1024));
    convolution(draw, image, [taps; 2], groups, [1, 1])
}

fn dense(draw: &mut Draw) -> String {
    let (image, taps) = (image(draw, 7, 256), draw.pick(&[1, 3, 3, 3]));
    let channels = [(); 2].map(|()| draw.size(16, 1024));
    convolution(draw, image, [taps; 2], 1, channels)
}

fn grouped(draw: &mut Draw) -> String {
    let (image, groups, channels) = (image(draw, 7, 64), draw.size(2, 32), 4 << draw.below(5));
    convolution(draw, image, [3; 2], groups, [channels; 2])
}

fn along_a_signal(draw: &mut Draw) -> String {
    let (len, taps, channels) = (draw.size(512, 65536), draw.size(2, 15), draw.size(16, 512));
    let (groups, each) = draw.pick(&[(1, [channels; 2]), (1, [1, channels]), (channels, [1; 2])]);
    convolution(draw, [1, len], [1, taps], groups, each)
}

/// A batch of signals with so many axes, whose lengths have only small factors, as users choose them.
fn signals(draw: &mut Draw, dtype: DType, rank: usize) -> Vec<usize> {
    let mut length = |_| {
        let (odd, size) =
            (draw.pick(&[1, 1, 1, 3, 5, 25]), draw.size(64, [1 << 20, 2048, 256][rank - 1]));
        odd << (size / odd).ilog2()
    };
    let mut shape = Vec::from_iter((0..rank).map(&mut length));
    shape.insert(0, draw.filling(dtype, &shape));
    draw.input("x", dtype, &shape);
    shape
}

/// Those of one transform of a batch with this `shape`.
fn passes(shape: &[usize]) -> usize {
    product(&shape[1..]).next_power_of_two().ilog2().div_ceil(ON_CHIP_BITS) as usize
}

fn filter(draw: &mut Draw) -> String {
    let ((real, complex), rank) =
        (draw.pick(&[(F32, C32), (F32, C32), (F64, C64)]), draw.pick(&[1, 1, 2, 3]));
    let shape = signals(draw, real, rank);
    let (axes, mut bins) = (Vec::from_iter(1..=rank), shape[1..].to_vec());
    bins[rank - 1] = bins[rank - 1] / 2 + 1;
    let response = draw.pick(&[real, complex]);
    draw.input("h", response, &bins);
    // The inverse starts in the pass in which the transform ends.
    draw.moves(real, &[2 * (2 * passes(&shape) - 1) - 1, product(&shape)]);
    format!("y = irfft(rfft(x, axes={axes:?}) * h, axes={axes:?})")
}

fn spectrum(draw: &mut Draw) -> String {
    let (dtype, rank) = (draw.pick(&[C32, C32, C64]), draw.pick(&[1, 1, 2, 3]));
    let shape = signals(draw, dtype, rank);
    draw.moves(dtype, &[2 * (passes(&shape) - 1), product(&shape)]);
    draw.moves(dtype.real(), &shape);
    format!("y = abs(fft(x, axes={:?}))", Vec::from_iter(1..=rank))
}

fn spectrogram(draw: &mut Draw) -> String {
    let (samples, bands) = (draw.pick(&[256, 400, 512, 800, 1024, 2048]), draw.size(32, 128));
    let (frames, bins) = (draw.filling(F32, &[samples]), samples / 2 + 1);
    draw.input("x", F32, &[frames, samples]);
    draw.input("w", F32, &[samples]);
    draw.input("m", F32, &[bins, bands]);
    draw.moves(F32, &[frames, bands]);
    draw.multiplies(F32, &[frames, bins, bands]);
    "s = abs(rfft(x * w)); y = log((s * s) @ abs(m))".into()
}
