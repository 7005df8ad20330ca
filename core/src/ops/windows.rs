//! Convolution and pooling, which slide a window over images.

use std::sync::Arc;

use kernweave_provider::{Attributes, Error, ErrorKind, Result};

use super::operands::{four_axes, layer_type};
use super::{Body, Definition, Sensitivity};
use crate::graph::{Argument, Draft, Input, Task, View};

/// Keeps a padded image's rows and columns within 32 bits wherever the image's own are within 31.
const MAX_STEP: i64 = 1 << 29;

const IMAGE_AXES: &str = "batch, channels, height, width";

pub(super) fn definitions() -> Vec<Definition> {
    let layer = |name, operands, build| {
        Definition { flops_per_result, ..Definition::new(name, operands, Body::Layer(build)) }
            .mixing(mixes)
    };
    let sliding = |layer: Definition| {
        layer
            .attribute("stride", Some([1, 1].into()))
            .attribute("pad", Some([0, 0].into()))
            .attribute("dilation", Some([1, 1].into()))
    };
    let pooling = |name| sliding(layer(name, 1, pool).attribute("window", None));
    vec![
        sliding(layer("conv2d", 2, convolve)).attribute("groups", Some(1.into())).summing(taps),
        pooling("max_pool2d").with_sensitivity(Sensitivity::Selects),
        pooling("avg_pool2d").summing(taps),
    ]
}

/// A window is the same everywhere, unless it can hang over the edge.
fn mixes(task: &Task, nth: usize, axis: usize) -> bool {
    let is_padded =
        |along| !pair(&task.attributes, "pad", 0).is_ok_and(|pad: [_; 2]| pad[along] == 0);
    match (nth, axis) {
        (0, 0) => false,
        (0, 1) => task.reads().count() > 1,
        (0, _) => is_padded(axis - 2),
        _ => true,
    }
}

/// A multiplication and an addition for each weight of a filter, or a step for each tap of a pooling.
fn flops_per_result(task: &Task) -> f64 {
    task.reads().count() as f64 * taps(task) as f64
}

/// The elements under the window, in all the channels that make one result.
fn taps(task: &Task) -> usize {
    match task.reads().nth(1) {
        Some(weights) => weights.layout.shape()[1..].iter().product(),
        None => {
            task.attributes.list("window").into_iter().flatten().map(|&it| it as usize).product()
        }
    }
}

fn convolve(
    draft: &mut Draft,
    operation: &Arc<Definition>,
    operands: Vec<View>,
    attributes: Attributes,
) -> Result<View> {
    let [batch, _, height, width] = four_axes(&operands[0], "the input", IMAGE_AXES)?;
    let [filters, _, rows, columns] =
        four_axes(&operands[1], "the weights", "outputs, inputs of a group, height, width")?;
    layer_type(&operands)?;
    check_channels(&operands[0], &operands[1], &attributes)?;
    if rows == 0 || columns == 0 {
        let problem = format!("the weights {} have no taps", operands[1].tensor_type());
        return Err(refuse(problem, "use at least 1 × 1"));
    }
    let [down, across] = positions([height, width], [rows, columns], &attributes)?;
    push(draft, operation, operands, attributes, [batch, filters, down, across])
}

/// For a convolution along any number of axes.
pub(super) fn check_channels(input: &View, weights: &View, attributes: &Attributes) -> Result<()> {
    let (channels, asked) = (input.layout.shape()[1], attributes.integer("groups")?);
    let [filters, depth] = [0, 1].map(|axis| weights.layout.shape()[axis]);
    let divides = |groups: &usize| *groups > 0 && channels % groups == 0 && filters % groups == 0;
    let groups = usize::try_from(asked).ok().filter(divides).ok_or_else(|| {
        let problem =
            format!("`groups` is {asked}, for {channels} input and {filters} output channels");
        refuse(problem, "use a positive number that divides both")
    })?;
    if depth == channels / groups {
        return Ok(());
    }
    let problem = format!(
        "the weights {} take {depth} channels, and each group of {} has {}",
        weights.tensor_type(),
        input.tensor_type(),
        channels / groups,
    );
    Err(refuse(problem, "index the input as in NCHW and the weights as in OIHW; `permute` is free"))
}

fn pool(
    draft: &mut Draft,
    operation: &Arc<Definition>,
    operands: Vec<View>,
    attributes: Attributes,
) -> Result<View> {
    let [batch, channels, height, width] = four_axes(&operands[0], "the input", IMAGE_AXES)?;
    layer_type(&operands)?;
    let (window, pad) = (pair(&attributes, "window", 1)?, pair(&attributes, "pad", 0)?);
    let reach = reach(window, &attributes)?;
    if height == 0 || width == 0 || pad[0] >= reach[0] || pad[1] >= reach[1] {
        let problem =
            format!("a window would hold only padding: `pad` is {pad:?} and `window` {window:?}");
        return Err(refuse(
            problem,
            "pool an image that has pixels, and pad by less than the window",
        ));
    }
    let [down, across] = positions([height, width], window, &attributes)?;
    push(draft, operation, operands, attributes, [batch, channels, down, across])
}

fn push(
    draft: &mut Draft,
    operation: &Arc<Definition>,
    operands: Vec<View>,
    attributes: Attributes,
    shape: [usize; 4],
) -> Result<View> {
    let (dtype, channels_last) = (operands[0].dtype, operands[0].is_channels_last());
    let [written, indexed] = draft.result(dtype, &shape, channels_last)?;
    if operands[0].layout.is_empty() {
        draft.copy(Argument::Literal(0.into()), written)?;
    } else {
        let attributes = attributes.with("channels_last", channels_last);
        let inputs = operands.into_iter().map(Input::View).collect();
        draft.push(operation.clone(), attributes, inputs, vec![written], dtype);
    }
    Ok(indexed)
}

/// How many places a `window` has in an `image`, down and across.
fn positions(image: [usize; 2], window: [usize; 2], attributes: &Attributes) -> Result<[usize; 2]> {
    let (stride, pad) = (pair(attributes, "stride", 1)?, pair(attributes, "pad", 0)?);
    let (padded, reach) =
        ([0, 1].map(|axis| image[axis] + 2 * pad[axis]), reach(window, attributes)?);
    if reach[0] > padded[0] || reach[1] > padded[1] {
        let problem = format!("the window spans {reach:?} pixels, and the padded image {padded:?}");
        return Err(refuse(problem, "use a smaller window or dilation, or more `pad`"));
    }
    Ok([0, 1].map(|axis| (padded[axis] - reach[axis]) / stride[axis] + 1))
}

/// The pixels from a window's first tap to its last.
fn reach(window: [usize; 2], attributes: &Attributes) -> Result<[usize; 2]> {
    let dilation = pair(attributes, "dilation", 1)?;
    Ok([0, 1].map(|axis| (window[axis] - 1).saturating_mul(dilation[axis]).saturating_add(1)))
}

fn pair(attributes: &Attributes, name: &str, least: i64) -> Result<[usize; 2]> {
    match *attributes.list(name)? {
        [down, across] if [down, across].iter().all(|it| (least..=MAX_STEP).contains(it)) => {
            Ok([down as usize, across as usize])
        }
        ref given => Err(Error::new(ErrorKind::Argument, format!("`{name}` is {given:?}"))
            .with_help(format!("give two numbers from {least} to 2^29: down, then across"))),
    }
}

fn refuse(problem: String, help: &str) -> Error {
    Error::new(ErrorKind::Shape, problem).with_help(help)
}
