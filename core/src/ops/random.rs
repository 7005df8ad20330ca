//! Random numbers that depend on a seed and a position alone.

use std::f32::consts::TAU;

use kernweave_provider::{Attributes, DType, Error, ErrorKind, Result};

use super::Definition;
use super::operands::{one_integer, sizes_of};
use crate::{Graph, Index1, Out, Tensor, device, kernel};

pub(super) fn definitions() -> Vec<Definition> {
    let op = |name, body| {
        Definition::written(name, 0..=1, body).attribute("shape", None).attribute("seed", None)
    };
    vec![
        op("uniform", |graph, seed, it| {
            drawn(graph, seed, it, DType::F32, |seed, out| {
                fill_uniform::launch(out.len(), seed, out)
            })
        }),
        op("normal", |graph, seed, it| {
            drawn(graph, seed, it, DType::F32, |seed, out| {
                fill_normal::launch(out.len(), seed, out)
            })
        }),
        op("integers", integers).attribute("low", Some(0.into())).attribute("high", None),
    ]
}

/// The output of SplitMix64 (Steele, Lea and Flood, 2014) that follows `skipped` others.
#[device]
fn split_mix(state: u64, skipped: u64) -> u64 {
    let mut bits = state.wrapping_add((skipped + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15_u64));
    bits = (bits ^ (bits >> 30_u32)).wrapping_mul(0xbf58_476d_1ce4_e5b9_u64);
    bits = (bits ^ (bits >> 27_u32)).wrapping_mul(0x94d0_49bb_1331_11eb_u64);
    bits ^ (bits >> 31_u32)
}

#[device]
fn random_bits(seed: i64, at: usize) -> u64 {
    // The seed is mixed first, or evenly spaced seeds could give shifted copies of one stream.
    split_mix(split_mix(seed as u64, 0), at as u64)
}

#[kernel]
fn fill_uniform(seed: i64, out: &mut Out<f32>, at: Index1) {
    // An f32 holds 24 bits exactly, so nothing rounds up to 1.
    out[at] = (random_bits(seed, at) >> 40_u32) as f32 / 16_777_216.0;
}

/// By Box and Muller's method. The radius has 40 bits, which reach 7.4 standard deviations.
#[kernel]
fn fill_normal(seed: i64, out: &mut Out<f32>, at: Index1) {
    let bits = random_bits(seed, at);
    let share = ((bits >> 24_u32) + 1) as f32 / 1_099_511_627_776.0;
    let turn = (bits & 0xff_ffff) as f32 / 16_777_216.0;
    out[at] = (-2.0 * share.ln()).sqrt() * (TAU * turn).cos();
}

#[kernel]
fn fill_integers(seed: i64, low: i64, count: u64, out: &mut Out<i64>, at: Index1) {
    out[at] = low.wrapping_add((random_bits(seed, at) % count) as i64);
}

fn integers<'g>(
    graph: &'g Graph,
    seed: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let (low, high) = (attributes.integer("low")?, attributes.integer("high")?);
    if low >= high {
        return Err(Error::new(ErrorKind::Argument, format!("no integer is in {low}..{high}"))
            .with_help("set `high` above `low`"));
    }
    let fill = |seed, out: Tensor<'g>| {
        fill_integers::launch(out.len(), seed, low, high.abs_diff(low), out)
    };
    drawn(graph, seed, attributes, DType::I64, fill)
}

/// A new tensor, whose elements `fill` is given in a list, with the seed from an operand or an attribute.
fn drawn<'g>(
    graph: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
    dtype: DType,
    fill: impl FnOnce(Tensor<'g>, Tensor<'g>),
) -> Result<Vec<Tensor<'g>>> {
    let result = graph.empty(dtype, sizes_of(attributes, "shape")?);
    let seed = match (operands.first(), attributes.get("seed")) {
        (None, None) => graph.full(DType::I64, [], 0),
        (None, Some(_)) => graph.full(DType::I64, [], attributes.integer("seed")?),
        (Some(&seed), None) => one_integer(seed, "seed")?,
        (Some(_), Some(_)) => {
            return Err(Error::new(ErrorKind::Argument, "the seed is given twice")
                .with_help("remove the operand or `seed=`"));
        }
    };
    fill(seed, result.flatten());
    Ok(vec![result])
}
