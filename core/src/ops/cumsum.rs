//! Running sums.

use kernweave_provider::{Attributes, Result};

use super::accumulation::Accumulation;
use super::operands::{Along, converted, wrong_type};
use super::views::resolve_axis;
use super::{Body, Definition};
use crate::graph::Task;
use crate::{Graph, Tensor};

pub(super) fn definitions() -> Vec<Definition> {
    let cumsum = Definition::written("cumsum", 1..=1, cumsum).attribute("to", None);
    vec![cumsum.along_axis(-1).summing(length)]
}

fn length(call: &Task) -> usize {
    let sums = &call.results[0];
    let axis = call.attributes.integer("axis").and_then(|axis| resolve_axis(sums, axis));
    axis.map_or(0, |axis| sums.layout.shape()[axis])
}

fn cumsum<'g>(
    _: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let along = Along::of(operands[0], attributes)?;
    let Accumulation { terms, result } = Accumulation::of(operands[0].dtype(), attributes)?;
    if terms.is_complex() {
        return Err(wrong_type("real types", terms));
    }
    let scan = Definition::new("kernweave::scan", 1, Body::Scan).summing(length);
    let [sums] = along.apply(scan, converted(operands[0], terms), along.size(), [terms])?;
    Ok(vec![converted(sums, result)])
}
