//! Where the taps of a window, and the results of sliding it, lie.

use kernweave_core::provider::network::Window;
use kernweave_jit::build::{IntoValue, Value};

use super::run;
use crate::addressing::Run;
use crate::operand::Operand;

/// `count` channels under one `tap` of the window of an `output` element, which is indexed NCHW and
/// has the input's first channel. Where there is padding, it also gives whether the tap is in the
/// image. One that is not reads a pixel that is.
pub(super) fn tap<'b>(
    input: &Operand,
    window: &Window,
    output: [Value<'b>; 4],
    tap: [Value<'b>; 2],
    count: usize,
) -> (Run<'b>, Option<Value<'b>>) {
    let (mut at, mut present) = (output, None);
    for (axis, tap) in tap.into_iter().enumerate() {
        let (pad, size) = (window.pad[axis], input.layout.shape()[2 + axis]);
        let padded = output[2 + axis] * window.stride[axis] + tap * window.dilation[axis];
        at[2 + axis] = if pad == 0 {
            padded
        } else {
            let inside = padded.ge(pad) & padded.lt(pad + size);
            present = Some(present.map_or(inside, |earlier| inside & earlier));
            inside.select(padded, pad) - pad
        };
    }
    (run(input, at, 1, count), present)
}

/// Along an axis of `len` pixels: the first tap of an `output` element that is in the image, and how many are.
pub(super) fn taps_in_image<'b>(
    window: &Window,
    axis: usize,
    output: Value<'b>,
    len: usize,
) -> [Value<'b>; 2] {
    let (pad, dilation) = (window.pad[axis], window.dilation[axis]);
    let start = output * window.stride[axis];
    let taps_before = |edge: usize| {
        let pixels = edge.like(start) - start.at_most(edge);
        ((pixels + (dilation - 1)) / dilation).at_most(window.size[axis])
    };
    let first = taps_before(pad);
    [first, (taps_before(pad + len) - first).at_most(len.div_ceil(dilation))]
}

/// `count` elements from `at` along `axis`, which are indexed NCHW, in an operand that has the result's axes.
pub(super) fn result<'b>(
    operand: &Operand,
    channels_last: bool,
    mut at: [Value<'b>; 4],
    axis: usize,
    count: usize,
) -> Run<'b> {
    if channels_last {
        at[1..].rotate_left(1);
    }
    run(operand, at, if channels_last { [0, 3, 1, 2][axis] } else { axis }, count)
}
