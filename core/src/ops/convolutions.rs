//! Convolutions that run as `conv2d`, and so on every provider of that.

use kernweave_provider::{Attributes, Error, ErrorKind, Result};

use super::Definition;
use super::operands::{call, layer_type, size_of, sizes_of, view};
use super::rearrange::sliding;
use crate::{Conv2d, Graph, Tensor};

/// Each phase of a transposed convolution is a task.
const MAX_PHASES: usize = 256;

/// As for `conv2d`.
const MAX_STEP: usize = 1 << 29;

pub(super) fn definitions() -> Vec<Definition> {
    let op = |name, body| {
        let defaults = [("stride", 1), ("pad", 0), ("dilation", 1), ("groups", 1)];
        let op =
            Definition::written(name, 2..=2, body).mixing(|_, nth, axis| (nth, axis) != (0, 0));
        defaults
            .into_iter()
            .fold(op, |op, (name, default)| op.attribute(name, Some(default.into())))
    };
    vec![
        op("conv1d", conv1d),
        op("conv3d", conv3d),
        op("conv_transpose2d", transposed).attribute("output_pad", Some(0.into())),
    ]
}

fn refuse(problem: String, help: &str) -> Error {
    Error::new(ErrorKind::Shape, problem).with_help(help)
}

/// How a window moves along one axis.
#[derive(Clone, Copy)]
struct Slide {
    size: usize,
    taps: usize,
    stride: usize,
    pad: usize,
    dilation: usize,
}

impl Slide {
    /// One for each of the `N` axes after the channels.
    fn all<const N: usize>(operands: &[Tensor<'_>], attributes: &Attributes) -> Result<[Self; N]> {
        let views = [view(operands[0])?, view(operands[1])?];
        let [x, weights] = views.each_ref().map(|it| it.layout.shape());
        if x.len() != N + 2 || weights.len() != N + 2 || weights[2..].contains(&0) {
            let problem = format!(
                "{:?} and {:?} must each have {} axes, and the weights a tap",
                operands[0],
                operands[1],
                N + 2
            );
            return Err(refuse(
                problem,
                "the first two are the batch and the channels, or the weights' channels",
            ));
        }
        layer_type(&views)?;
        let (stride, pad, dilation) = (
            steps::<N>(attributes, "stride", 1)?,
            steps::<N>(attributes, "pad", 0)?,
            steps::<N>(attributes, "dilation", 1)?,
        );
        Ok(std::array::from_fn(|it| Self {
            size: x[2 + it],
            taps: weights[2 + it],
            stride: stride[it],
            pad: pad[it],
            dilation: dilation[it],
        }))
    }

    /// The elements from the first tap to the last.
    fn reach(self) -> usize {
        (self.taps - 1).saturating_mul(self.dilation).saturating_add(1)
    }

    fn settings([down, across]: [Self; 2], attributes: &Attributes) -> Result<Conv2d> {
        let steps = Conv2d::new().stride([down.stride, across.stride]).pad([down.pad, across.pad]);
        Ok(steps.dilation([down.dilation, across.dilation]).groups(size_of(attributes, "groups")?))
    }
}

fn steps<const N: usize>(attributes: &Attributes, name: &str, least: usize) -> Result<[usize; N]> {
    let given = sizes_of(attributes, name)?;
    if ![1, N].contains(&given.len()) || given.iter().any(|it| !(least..=MAX_STEP).contains(it)) {
        let help = format!("give one number from {least} to 2^29, or one for each of {N} axes");
        return Err(
            Error::new(ErrorKind::Argument, format!("`{name}` is {given:?}")).with_help(help)
        );
    }
    Ok(std::array::from_fn(|axis| given[axis % given.len()]))
}

fn conv1d<'g>(
    _: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let [along] = Slide::all(operands, attributes)?;
    let settings = Slide::settings(
        [Slide { size: 1, taps: 1, stride: 1, pad: 0, dilation: 1 }, along],
        attributes,
    )?;
    Ok(vec![operands[0].insert_axis(2).conv2d(operands[1].insert_axis(2), settings).index(2, 0)])
}

/// Each plane of the result is an image, whose channels are those of the planes under the window.
fn conv3d<'g>(
    _: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let [deep, down, across] = Slide::all(operands, attributes)?;
    let (x, weights) = (operands[0].shape(), operands[1].shape());
    let Some(spare) = (deep.size + 2 * deep.pad).checked_sub(deep.reach()) else {
        let problem = format!(
            "the window spans {} planes, and the padded volume {}",
            deep.reach(),
            deep.size + 2 * deep.pad
        );
        return Err(refuse(problem, "use a smaller window or dilation, or more `pad`"));
    };
    let (planes, pad) = (spare / deep.stride + 1, deep.pad as i64);
    let padded = call(
        "pad",
        &operands[..1],
        Attributes::new().with("pad_width", [0, 0, 0, 0, pad, pad, 0, 0, 0, 0]),
    )?;
    let images = sliding(padded, 2, [planes, deep.taps], [deep.stride, deep.dilation])?
        .permute([0, 2, 1, 3, 4, 5]);
    let images =
        images.reshape([x[0].saturating_mul(planes), x[1].saturating_mul(deep.taps), x[3], x[4]]);
    let filters = operands[1].reshape([
        weights[0],
        weights[1].saturating_mul(deep.taps),
        down.taps,
        across.taps,
    ]);
    let result = images.conv2d(filters, Slide::settings([down, across], attributes)?);
    let shape = [&[x[0], planes], &view(result)?.layout.shape()[1..]].concat();
    Ok(vec![result.reshape(shape).permute([0, 2, 1, 3, 4])])
}

/// The taps of a transposed convolution that reach every `stride`th element of its result. They make a plain one.
struct Phase {
    first_tap: usize,
    tap_step: usize,
    plain: Slide,
    /// Those of that one's results that are within the whole result, and where the first lies there.
    kept: std::ops::Range<usize>,
    start: usize,
}

impl Slide {
    /// For a result of `len`.
    fn phases(self, len: usize) -> impl Iterator<Item = Phase> {
        let common = num_integer::gcd(self.stride, self.dilation);
        let (tap_step, dilation) = (self.stride / common, self.dilation / common);
        let phase = move |first_tap: usize| {
            let taps = (self.taps - first_tap).div_ceil(tap_step);
            let plain = Self { taps, stride: 1, pad: (taps - 1) * dilation, dilation, ..self };
            let offset = first_tap * self.dilation;
            let [first, end] = [self.pad, self.pad + len]
                .map(|it| it.saturating_sub(offset).div_ceil(self.stride));
            let (kept, start) =
                (first..end.min(self.size + plain.pad), offset + first * self.stride - self.pad);
            Phase { first_tap, tap_step, plain, kept, start }
        };
        (0..self.taps.min(tap_step)).map(phase).filter(|phase| !phase.kept.is_empty())
    }
}

fn transposed<'g>(
    graph: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let (slides, more) =
        (Slide::all::<2>(operands, attributes)?, steps::<2>(attributes, "output_pad", 0)?);
    let (x, shape, groups) = (operands[0], operands[1].shape(), size_of(attributes, "groups")?);
    if groups == 0 || shape[0] != x.shape()[1] || !shape[0].is_multiple_of(groups) {
        let problem = format!("the weights {:?} do not take {x:?} in {groups} groups", operands[1]);
        return Err(refuse(problem, "index them by inputs, outputs of a group, height and width"));
    }
    let len = |axis: usize| {
        let Slide { size, stride, pad, dilation, .. } = slides[axis];
        let whole = size
            .checked_sub(1)?
            .checked_mul(stride)?
            .checked_add(slides[axis].reach())?
            .checked_add(more[axis])?;
        whole
            .checked_sub(2 * pad)
            .filter(|len| (1..1 << 48).contains(len) && more[axis] < stride.max(dilation))
    };
    let Some((height, width)) = len(0).zip(len(1)) else {
        return Err(refuse(
            format!("these settings leave no image of {x:?}"),
            "use less `pad`, and an `output_pad` below the stride",
        ));
    };
    let phases = [(slides[0], height), (slides[1], width)]
        .map(|(it, len)| Vec::from_iter(it.phases(len).take(MAX_PHASES + 1)));
    if phases[0].len() * phases[1].len() > MAX_PHASES {
        return Err(refuse(
            format!("a stride's pixels are over {MAX_PHASES}"),
            "use a product and a `permute` for so large a step",
        ));
    }
    let (inputs, outputs) = (shape[0] / groups, shape[1].saturating_mul(groups));
    let filters = operands[1]
        .reshape([groups, inputs, shape[1], shape[2], shape[3]])
        .permute([0, 2, 1, 3, 4]);
    let filters = filters.reshape([outputs, inputs, shape[2], shape[3]]);

    let is_filled = [height, width]
        == phases.each_ref().map(|all| all.iter().map(|it| it.kept.len()).sum::<usize>());
    let new = |shape| {
        if is_filled { graph.empty(x.dtype(), shape) } else { graph.full(x.dtype(), shape, 0) }
    };
    let result = match view(x)?.is_channels_last() {
        true => new([x.shape()[0], height, width, outputs]).permute([0, 3, 1, 2]),
        false => new([x.shape()[0], outputs, height, width]),
    };
    for both in phases[0].iter().flat_map(|down| phases[1].iter().map(move |across| [down, across]))
    {
        let along_both = |x, part: &dyn Fn(Tensor<'g>, usize, &Phase) -> Tensor<'g>| {
            part(part(x, 2, both[0]), 3, both[1])
        };
        let taps = along_both(filters, &|it, axis, phase| {
            it.slice(axis, phase.first_tap..).step_by(axis, phase.tap_step)
        });
        let plain =
            x.conv2d(taps.flip([2, 3]), Slide::settings(both.map(|it| it.plain), attributes)?);
        let places = along_both(result, &|it, axis, phase| {
            it.slice(axis, phase.start..)
                .step_by(axis, slides[axis - 2].stride)
                .slice(axis, ..phase.kept.len())
        });
        places.assign(along_both(plain, &|it, axis, phase| it.slice(axis, phase.kept.clone())));
    }
    Ok(vec![result])
}
