//! Convolutions that run as `conv2d`, and so on every provider of that.

use std::ops::Range;

use kernweave_provider::{Attributes, Error, ErrorKind, Layout, Result};

use super::Definition;
use super::operands::{Along, layer_type, size_of, sizes_of, view};
use super::rearrange::sliding;
use super::take::{counting, take};
use super::windows::check_channels;
use crate::graph::Argument;
use crate::{Conv2d, Graph, Tensor};

/// Each phase of a transposed convolution has tasks of its own.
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
#[derive(Clone, Copy, PartialEq)]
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

    /// The same for a plain convolution. Its mistakes are found here, while it has the user's shapes.
    fn checked<const N: usize>(
        operands: &[Tensor<'_>],
        attributes: &Attributes,
    ) -> Result<[Self; N]> {
        let slides = Self::all::<N>(operands, attributes)?;
        check_channels(&view(operands[0])?, &view(operands[1])?, attributes)?;
        if slides.iter().any(|it| it.reach() > it.padded()) {
            let (reach, padded) = (slides.map(Self::reach), slides.map(Self::padded));
            let problem =
                format!("the window spans {reach:?} elements, and the padded input {padded:?}");
            return Err(refuse(problem, "use a smaller window or dilation, or more `pad`"));
        }
        Ok(slides)
    }

    fn padded(self) -> usize {
        self.size + 2 * self.pad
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
    let [along] = Slide::checked(operands, attributes)?;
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
    let [deep, down, across] = Slide::checked(operands, attributes)?;
    let (x, weights) = (operands[0].shape(), operands[1].shape());
    let planes = (deep.padded() - deep.reach()) / deep.stride + 1;
    let images = under_windows(operands[0], deep, planes)?.permute([0, 2, 1, 3, 4, 5]);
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

/// The planes of `x` under each tap of so many `windows`. The padding that no tap meets costs nothing.
fn under_windows(x: Tensor<'_>, deep: Slide, windows: usize) -> Result<Tensor<'_>> {
    let (graph, sizes, along) =
        (x.graph(), [windows, deep.taps], Along { shape: x.shape(), axis: 2 });
    if deep.pad == 0 {
        return sliding(x, along.axis, sizes, [deep.stride, deep.dilation]);
    } else if x.is_empty() {
        return Ok(graph.full(x.dtype(), along.replaced(&sizes), 0));
    }
    let [starts, taps] = sizes.map(|size| counting(graph, size));
    let planes =
        along.spread(starts.insert_axis(1) * deep.stride + taps * deep.dilation - deep.pad);
    let nearest = planes.clamp(0, deep.size - 1);
    Ok(nearest.eq(planes).select(take(x, &along, nearest, &sizes)?, 0))
}

/// The taps of a transposed convolution that reach every `stride`th element of its result. They make a plain one.
struct Phase {
    first_tap: usize,
    tap_step: usize,
    plain: Slide,
    /// The part of the input that it reads.
    source: Range<usize>,
    /// Those of its results that are within the whole result, and where the first lies there.
    kept: Range<usize>,
    start: usize,
}

impl Slide {
    /// For a result of `len`. Each has only the taps and the input that reach the result, so it computes
    /// at most twice what is kept.
    fn phases(self, len: usize) -> impl Iterator<Item = Phase> {
        let common = num_integer::gcd(self.stride, self.dilation);
        let (tap_step, dilation) = (self.stride / common, self.dilation / common);
        let phase = move |first_tap: usize| {
            // Element `j` of the phase takes input `j - u * dilation` through its tap `u`.
            let (taps, offset) =
                ((self.taps - first_tap).div_ceil(tap_step), first_tap * self.dilation);
            let [first, end] = [self.pad, self.pad + len]
                .map(|it| it.saturating_sub(offset).div_ceil(self.stride));
            let end = end.min(self.size + (taps - 1) * dilation);
            let used = (first + 1).saturating_sub(self.size).div_ceil(dilation)
                ..taps.min(end.div_ceil(dilation));
            (first < end && !used.is_empty()).then_some(())?;

            let (farthest, past) = ((used.end - 1) * dilation, end - used.start * dilation);
            let source = first.saturating_sub(farthest)..past.min(self.size);
            let before = farthest.saturating_sub(first);
            let pad = before.max(past - source.end);
            Some(Phase {
                first_tap: first_tap + used.start * tap_step,
                tap_step,
                plain: Self { size: source.len(), taps: used.len(), stride: 1, pad, dilation },
                source,
                kept: pad - before..pad - before + end - first,
                start: offset + first * self.stride - self.pad,
            })
        };
        (0..self.taps.min(tap_step)).filter_map(phase)
    }
}

impl Phase {
    fn reads_like(&self, other: &Self) -> bool {
        (self.plain, &self.source) == (other.plain, &other.source)
    }

    /// Whether these keep as many elements each, and lie at even steps forwards in what they keep and in the result.
    fn are_even(all: &[Self]) -> bool {
        let step = |pair: &[Self]| {
            let kept = pair[1].kept.start.checked_sub(pair[0].kept.start)?;
            (pair[0].kept.len() == pair[1].kept.len())
                .then_some([kept, pair[1].start - pair[0].start])
        };
        all.windows(2).all(|pair| step(pair).is_some() && step(pair) == step(all))
    }
}

fn pairs<'a, T>(down: &'a [T], across: &'a [T]) -> impl Iterator<Item = [&'a T; 2]> {
    down.iter().flat_map(move |first| across.iter().map(move |second| [first, second]))
}

/// Takes a `part` of each of the last two axes. That is given the axis, and 0 for down or 1 for across.
fn along_both<'g>(
    x: Tensor<'g>,
    both: [&Phase; 2],
    part: impl Fn(Tensor<'g>, usize, usize, &Phase) -> Tensor<'g>,
) -> Tensor<'g> {
    let down = x.shape().len().saturating_sub(2);
    (0..2).fold(x, |x, side| part(x, down + side, side, both[side]))
}

/// Copies what the phases keep to their places in the `result`, which is indexed by image, group, channel, row and
/// column. `plain` has an axis for each of the `phases` down and across before the channel.
fn interleave<'g>(
    plain: Tensor<'g>,
    result: Tensor<'g>,
    phases: [&[Phase]; 2],
    strides: [usize; 2],
) -> Result<()> {
    let (source, target) = (view(plain)?, view(result)?);
    // Phases at even steps on both ends are one copy, which can write whole lines.
    let [down, across] = phases.map(|all| match Phase::are_even(all) {
        true => Vec::from_iter([(0, all)]),
        false => Vec::from_iter(all.chunks(1).enumerate()),
    });
    for both in pairs(&down, &across) {
        let (from, to) = (source.layout.strides(), target.layout.strides());
        let sizes = target.layout.shape();
        let mut axes = [[0, 1, 4].map(|it| from[it]), [to[0], to[1], to[2]]]
            .map(|it| Vec::from_iter(sizes.iter().copied().zip(it)));
        let mut offsets = [source.layout.offset(), target.layout.offset()];
        for (side, &(nth, run)) in both.into_iter().enumerate() {
            let place = |step: usize| {
                let phase = &run[step.min(run.len() - 1)];
                [
                    (nth + step) * from[2 + side] + phase.kept.start * from[5 + side],
                    phase.start * to[3 + side],
                ]
            };
            for (end, line) in
                [from[5 + side], strides[side] * to[3 + side]].into_iter().enumerate()
            {
                axes[end].extend([
                    (run[0].kept.len(), line),
                    (run.len(), place(1)[end] - place(0)[end]),
                ]);
                offsets[end] += place(0)[end];
            }
        }
        let [from, to] = [(&source, 0), (&target, 1)].map(|(whole, end)| {
            let layout = Layout::from_axes(axes[end].iter().copied(), offsets[end]);
            plain.graph().handle(Argument::strong(whole.with_layout(layout)))
        });
        to.assign(from);
    }
    Ok(())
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
    let phases = [(slides[0], height), (slides[1], width)].map(|(it, len)| {
        let mut phases = Vec::from_iter(it.phases(len).take(MAX_PHASES + 1));
        phases.sort_by_key(|phase| phase.start);
        phases
    });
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

    let is_filled = [height, width]
        == phases.each_ref().map(|all| all.iter().map(|it| it.kept.len()).sum::<usize>());
    let new = |shape| {
        if is_filled { graph.empty(x.dtype(), shape) } else { graph.full(x.dtype(), shape, 0) }
    };
    let is_channels_last = view(x)?.is_channels_last();
    let result = match is_channels_last {
        true => new([x.shape()[0], height, width, outputs]).permute([0, 3, 1, 2]),
        false => new([x.shape()[0], outputs, height, width]),
    };
    let by_group = |it: Tensor<'g>, channels: &[usize]| {
        let shape = it.shape();
        it.reshape(
            [&shape[..shape.len().min(1)], &[groups], channels, shape.get(2..).unwrap_or(&[])]
                .concat(),
        )
    };
    // Tensor cores read and write pixels faster than planes, above all planes of odd sizes.
    let x = if is_channels_last { x } else { x.permute([0, 2, 3, 1]).copy().permute([0, 3, 1, 2]) };
    let runs = phases.each_ref().map(|all| Vec::from_iter(all.chunk_by(Phase::reads_like)));
    // Phases that read alike are one convolution, with their filters side by side.
    for [down, across] in pairs(&runs[0], &runs[1]) {
        let (all, first) = (Vec::from_iter(pairs(down, across)), [&down[0], &across[0]]);
        let taps = Vec::from_iter(all.iter().map(|&both| {
            along_both(filters, both, |it, axis, _, phase| {
                it.slice(axis, phase.first_tap..)
                    .step_by(axis, phase.tap_step)
                    .slice(axis, ..phase.plain.taps)
            })
        }));
        let [high, wide] = first.map(|it| it.plain.taps);
        let taps = taps[0].concat(&taps[1..], 1).reshape([
            outputs.saturating_mul(all.len()),
            inputs,
            high,
            wide,
        ]);
        let source =
            along_both(x, first, |it, axis, _, phase| it.slice(axis, phase.source.clone()));
        let settings = Slide::settings(first.map(|it| it.plain), attributes)?;
        let plain = source.conv2d(taps.flip([2, 3]), settings);
        let plain = by_group(plain, &[down.len(), across.len(), shape[1]]);
        interleave(
            plain,
            by_group(result, &[shape[1]]),
            [down, across],
            slides.map(|it| it.stride),
        )?;
    }
    Ok(vec![result])
}
