//! Scaled dot-product attention.

use std::sync::Arc;

use kernweave_provider::{Attributes, DType, Error, ErrorKind, Result, TensorType};

use super::operands::{check_integer, four_axes, layer_type};
use super::{Body, Definition, TrialValues, standard};
use crate::graph::{Argument, Draft, Input, Role, Task, View};
use crate::size::checked_bytes;

/// A thread holds a query and its sums.
const MAX_WIDTH: usize = 4096;

const AXES: &str = "batch, heads, length, width";

/// The operands after the queries, keys and values.
pub(crate) struct Optional {
    pub mask: Option<View>,
    pub query_start: Option<View>,
    pub key_len: Option<View>,
}

pub(super) fn definitions() -> Vec<Definition> {
    let attention = Definition {
        operands: 3..=6,
        trial_values,
        terms: |task| task.reads().nth(1).map_or(0, |keys| keys.layout.shape()[2]),
        flops_per_result,
        ..Definition::new("attention", 0, Body::Layer(by_name))
    };
    let flags = ["causal", "query_start", "key_len"].into_iter();
    vec![
        flags
            .fold(attention.mixing(mixes), |it, flag| it.attribute(flag, Some(false.into())))
            .attribute("scale", None),
    ]
}

/// The last position and the whole length, so that every key counts.
fn trial_values(task: &Task) -> TrialValues {
    let inputs: Vec<_> = task.reads().collect();
    let [queries, keys] = [0, 1].map(|nth| inputs[nth].layout.shape()[2]);
    let last_first = [("key_len", keys), ("query_start", keys.saturating_sub(queries))];
    let given =
        last_first.into_iter().filter(|(name, _)| task.attributes.flag(name).unwrap_or(false));
    let only = |value: usize| value as i64..value as i64 + 1;
    inputs.iter().rev().zip(given).map(|(view, (_, value))| (view.storage, only(value))).collect()
}

/// Batch rows are apart, and so are queries that see every key.
fn mixes(task: &Task, nth: usize, axis: usize) -> bool {
    let is_query = axis == 2 && !matches!(nth, 1 | 2);
    !(axis == 0 || is_query && task.attributes.flag("causal").is_ok_and(|causal| !causal))
}

/// Both products over every key, whatever is hidden.
fn flops_per_result(task: &Task) -> f64 {
    let inputs: Vec<_> = task.reads().map(|view| view.layout.shape()).collect();
    let (keys, width, value_width) = (inputs[1][2], inputs[1][3], inputs[2][3]);
    2.0 * keys as f64 * (width + value_width) as f64 / value_width as f64
}

fn by_name(
    draft: &mut Draft,
    _: &Arc<Definition>,
    mut operands: Vec<View>,
    attributes: Attributes,
) -> Result<View> {
    let flags = [attributes.flag("key_len")?, attributes.flag("query_start")?];
    let mut more = operands.split_off(3);
    let flagged = flags.into_iter().filter(|&flag| flag).count();
    if !(flagged..=flagged + 1).contains(&more.len()) {
        let problem = format!(
            "it has {} operands after the values, and {flagged} flags for them",
            more.len()
        );
        return Err(Error::new(ErrorKind::Argument, problem).with_help(
            "pass any mask, then one tensor for each of `query_start=true` and `key_len=true`",
        ));
    }
    let [key_len, query_start] = flags.map(|flag| more.pop_if(|_| flag));
    build(draft, &operands, Optional { mask: more.pop(), query_start, key_len }, &attributes)
}

/// `operands` are the queries, keys and values.
pub(crate) fn build(
    draft: &mut Draft,
    operands: &[View],
    optional: Optional,
    attributes: &Attributes,
) -> Result<View> {
    let ([batch, heads, queries, keys], [width, value_width]) = sizes(operands)?;
    let (dtype, causal) = (layer_type(operands)?, attributes.flag("causal")?);
    if optional.query_start.is_some() && !causal {
        return Err(Error::new(
            ErrorKind::Argument,
            "`query_start` has no effect without `causal`",
        )
        .with_help("set `causal`, or leave `query_start` out"));
    }
    let settled = Attributes::new()
        .with("causal", causal)
        .with("scale", scale(attributes, width, dtype)?)
        .with("mask", optional.mask.is_some())
        .with("query_start", optional.query_start.is_some())
        .with("key_len", optional.key_len.is_some());
    let mut inputs = operands.to_vec();
    if let Some(given) = optional.mask {
        inputs.push(mask(given, dtype, [batch, heads, queries, keys])?);
    }
    for (name, given) in [("query_start", optional.query_start), ("key_len", optional.key_len)] {
        inputs.extend(given.map(|given| per_batch(given, name, batch)).transpose()?);
    }

    // Queries that were split from one projection give a result that joins again without a copy.
    let strides = operands[0].layout.strides();
    let heads_inside = heads > 1 && queries > 1 && strides[1] < strides[2];
    let order = if heads_inside { [0, 2, 1, 3] } else { [0, 1, 2, 3] };
    let shape = order.map(|axis| [batch, heads, queries, value_width][axis]);
    let result = draft.storage(Role::Temporary, TensorType::new(dtype, shape))?.permuted(order);
    if keys == 0 {
        draft.copy(Argument::Literal(0.into()), result.clone())?;
    } else {
        let inputs = inputs.into_iter().map(Input::View).collect();
        draft.push(standard()["attention"].clone(), settled, inputs, vec![result.clone()], dtype);
    }
    Ok(result)
}

/// The shape of the scores, and the widths of a key and of a value.
fn sizes(operands: &[View]) -> Result<([usize; 4], [usize; 2])> {
    let [batch, heads, queries, width] = four_axes(&operands[0], "the queries", AXES)?;
    let key @ [_, key_heads, keys, _] = four_axes(&operands[1], "the keys", AXES)?;
    let value @ [.., value_width] = four_axes(&operands[2], "the values", AXES)?;
    let (what, help) = if key[0] != batch {
        ("queries and keys have different batches", "`broadcast` keys and values that rows share")
    } else if key[3] != width {
        ("queries and keys have different widths", "pass the keys as they are, not transposed")
    } else if key[..3] != value[..3] {
        ("keys and values differ in more than their width", "give each key one value")
    } else if key_heads == 0 || heads % key_heads != 0 {
        ("the keys' heads do not divide the queries'", "put the heads on axis 1; `permute` is free")
    } else if width == 0 || width.max(value_width) > MAX_WIDTH {
        ("a width is not from 1 to 4096", "split the last axis into heads")
    } else {
        return Ok(([batch, heads, queries, keys], [width, value_width]));
    };
    let [q, k, v] = [0, 1, 2].map(|nth| operands[nth].tensor_type());
    Err(Error::new(ErrorKind::Shape, format!("{what}: {q}, {k} and {v}")).with_help(help))
}

fn scale(attributes: &Attributes, width: usize, dtype: DType) -> Result<f64> {
    let usual = (width as f64).sqrt().recip();
    let scale = attributes.get("scale").map_or(Ok(usual), |_| attributes.float("scale"))?;
    if scale.abs() <= if dtype == DType::F64 { f64::MAX } else { f32::MAX.into() } {
        return Ok(scale);
    }
    Err(Error::new(
        ErrorKind::Argument,
        format!("`scale` is {scale:e}, which is not finite in {}", dtype.computed_in()),
    )
    .with_help("give a finite number, or leave it out for one over the root of the width"))
}

fn mask(given: View, dtype: DType, scores: [usize; 4]) -> Result<View> {
    if given.dtype != dtype && given.dtype != DType::Bool {
        let problem = format!("the mask is {}, and the queries are {dtype}", given.dtype);
        return Err(Error::new(ErrorKind::Type, problem)
            .with_help(format!("`cast` it to {dtype} to add it, or to bool to pick keys")));
    }
    checked_bytes(&TensorType::new(given.dtype, scores))?;
    given.layout.broadcast(&scores).map(|layout| given.with_layout(layout)).ok_or_else(|| {
        let problem = format!("the mask {} does not broadcast to {scores:?}", given.tensor_type());
        Error::new(ErrorKind::Shape, problem)
            .with_help("its axes are batch, heads, queries and keys, and each may have size 1")
    })
}

fn per_batch(given: View, name: &str, batch: usize) -> Result<View> {
    check_integer(given.dtype, name)?;
    given.layout.broadcast(&[batch]).map(|layout| given.with_layout(layout)).ok_or_else(|| {
        let problem = format!("`{name}` is {}, for a batch of {batch}", given.tensor_type());
        Error::new(ErrorKind::Shape, problem).with_help("give one for each batch row, or a scalar")
    })
}
