//! Norms over channels, and resizing. Each keeps an image channels-last.

use kernweave_provider::{Attributes, DType, Error, ErrorKind, Result};

use super::Definition;
use super::operands::{Along, converted, one_of, size_of, sizes_of, view};
use super::statistics::{Axes, wide_floats};
use super::take::{counting, take};
use super::typing::mismatch;
use crate::{Graph, Tensor};

pub(super) fn definitions() -> Vec<Definition> {
    let eps = |norm: Definition| norm.attribute("eps", Some(1e-5.into()));
    [
        eps(Definition::written("batch_norm", 5..=5, batch_norm)),
        eps(Definition::written("group_norm", 3..=3, group_norm).attribute("groups", None)),
        Definition::written("interpolate", 1..=1, interpolate)
            .attribute("size", None)
            .attribute("mode", Some("nearest".into()))
            .attribute("align_corners", Some(false.into())),
    ]
    .map(|definition| definition.mixing(|_, nth, axis| (nth, axis) != (0, 0)))
    .into()
}

fn refuse(problem: String, help: &str) -> Error {
    Error::new(ErrorKind::Shape, problem).with_help(help)
}

/// Applies `work` to images that have their axes in memory's order. It is told which is that of the channels.
fn as_stored<'g>(
    x: Tensor<'g>,
    work: impl FnOnce(Tensor<'g>, Along) -> Result<Tensor<'g>>,
) -> Result<Vec<Tensor<'g>>> {
    let indexed = view(x)?;
    if indexed.layout.rank() < 2 {
        return Err(refuse(
            format!("{x:?} has no channels"),
            "index it by batch, channels and any further axes",
        ));
    }
    let is_turned = indexed.is_channels_last();
    let (stored, axis) = if is_turned { (x.permute([0, 2, 3, 1]), 3) } else { (x, 1) };
    let result = converted(work(stored, Along { shape: stored.shape(), axis })?, indexed.dtype);
    Ok(vec![if is_turned { result.permute([0, 3, 1, 2]) } else { result }])
}

/// The `parameters`, which have a number for each channel, in a form that broadcasts to `x`.
fn for_each_channel<'g>(
    x: Tensor<'g>,
    channels: &Along,
    parameters: &[Tensor<'g>],
) -> Result<Vec<Tensor<'g>>> {
    let spread = |&parameter: &Tensor<'g>| match wide_floats(parameter)? {
        wide if wide.dtype() != x.dtype().computed_in() => {
            Err(mismatch(x.dtype(), parameter.dtype()))
        }
        wide if wide.shape() == [channels.size()] => Ok(channels.spread(wide)),
        _ => Err(refuse(
            format!("{parameter:?} is for {} channels", channels.size()),
            "give one number for each",
        )),
    };
    parameters.iter().map(spread).collect()
}

fn batch_norm<'g>(
    _: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    as_stored(operands[0], |x, channels| {
        let (wide, given) = (wide_floats(x)?, for_each_channel(x, &channels, &operands[1..])?);
        let [mean, variance, gain, bias] = [0, 1, 2, 3].map(|nth| given[nth]);
        Ok((wide - mean) * (gain / (variance + attributes.float("eps")?).sqrt()) + bias)
    })
}

fn group_norm<'g>(
    _: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    as_stored(operands[0], |x, channels| {
        let (groups, given) =
            (size_of(attributes, "groups")?, for_each_channel(x, &channels, &operands[1..])?);
        if groups == 0 || !channels.size().is_multiple_of(groups) {
            let problem = format!("`groups` is {groups}, for {} channels", channels.size());
            return Err(refuse(problem, "use a positive number that divides them"));
        }
        let split = [groups, channels.size() / groups];
        let (shape, grouped) =
            (channels.replaced(&split), |it: Tensor<'g>| channels.spread(it.reshape(split)));
        let axes = Axes::new(
            &shape,
            &Vec::from_iter((0..shape.len()).map(|it| it != 0 && it != channels.axis)),
            true,
        );
        let wide = wide_floats(x.reshape(&shape))?;
        // The first mean's rounding error may be greater than the spread. One more sweep finds both.
        let shifted = wide - axes.reduce("mean", wide)?;
        let (error, squares) =
            (axes.reduce("mean", shifted)?, axes.reduce("mean", shifted * shifted)?);
        let scale = ((squares - error * error).maximum(0) + attributes.float("eps")?).rsqrt();
        Ok(((shifted - error) * scale * grouped(given[0]) + grouped(given[1]))
            .reshape(&channels.shape))
    })
}

fn interpolate<'g>(
    _: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let is_linear =
        one_of(attributes, "mode", &["nearest", "linear", "bilinear", "trilinear"])? != "nearest";
    let (sizes, aligns) = (sizes_of(attributes, "size")?, attributes.flag("align_corners")?);
    if aligns && !is_linear {
        return Err(Error::new(
            ErrorKind::Argument,
            "`align_corners` has no effect on the nearest element",
        )
        .with_help("set `mode=\"linear\"`"));
    }
    as_stored(operands[0], |x, channels| {
        let axes = Vec::from_iter((1..channels.shape.len()).filter(|&axis| axis != channels.axis));
        let is_usable = |size: &usize| (1..1 << 30).contains(size);
        if sizes.is_empty()
            || sizes.len() != axes.len()
            || !sizes.iter().chain(axes.iter().map(|&it| &channels.shape[it])).all(is_usable)
        {
            let help =
                "give a size for each axis after the channels; old and new are from 1 to 2^30";
            return Err(refuse(format!("{:?} cannot take the size {sizes:?}", operands[0]), help));
        }
        let resize = |x: Tensor<'g>, (axis, &len): (usize, &usize)| {
            let along = Along { shape: view(x)?.layout.shape().to_vec(), axis };
            match is_linear {
                true => blended(x, &along, len, aligns),
                false => take(
                    x,
                    &along,
                    along.spread(counting(x.graph(), len) * along.size() / len),
                    &[len],
                ),
            }
        };
        axes.into_iter().zip(&sizes).try_fold(if is_linear { wide_floats(x)? } else { x }, resize)
    })
}

/// `len` elements along an axis, each between its two nearest. Their places are exact fractions.
fn blended<'g>(
    x: Tensor<'g>,
    along: &Along,
    len: usize,
    aligns_corners: bool,
) -> Result<Tensor<'g>> {
    let (at, size) = (counting(x.graph(), len), along.size());
    let (numerator, denominator) = match aligns_corners {
        true => (at * (size - 1), (len - 1).max(1)),
        false => ((at * (2 * size) + size - len).maximum(0), 2 * len),
    };
    let (first, rest) = (numerator / denominator, numerator % denominator);
    let share = along.spread(rest.cast(x.dtype()) / denominator);
    // Every element reads these positions, and wider ones would take more of the cache's time than its data.
    let narrow = if size <= 1 << 16 { DType::U16 } else { DType::U32 };
    // Both are cast before either is used, or the cast would fuse into the load and leave the table wide.
    let positions = [first, (first + 1).minimum(size - 1)].map(|it| along.spread(it.cast(narrow)));
    let [near, far] = positions.map(|it| take(x, along, it, &[len]));
    let (near, far) = (near?, far?);
    // A neighbour with no share must not count, even if it is infinite.
    Ok(share.eq(0.0).select(near, near * (1.0 - share) + far * share))
}
