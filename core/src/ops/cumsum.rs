//! Running sums and products.

use kernweave_provider::{Attributes, Result};

use super::accumulation::Accumulation;
use super::operands::{Along, converted, wrong_type};
use super::views::resolve_axis;
use super::{Body, Definition, Reduction};
use crate::Tensor;
use crate::graph::Task;

pub(super) fn definitions() -> Vec<Definition> {
    let op =
        |name, body| Definition::written(name, 1..=1, body).along_axis(-1).attribute("to", None);
    vec![
        op("cumsum", |_, x, it| {
            scan(
                x[0],
                it,
                Definition::new("kernweave::scan", 1, Body::Scan(Reduction::Sum)).summing(length),
            )
        })
        .summing(length),
        op("cumprod", |_, x, it| {
            scan(
                x[0],
                it,
                Definition::new("kernweave::scan_products", 1, Body::Scan(Reduction::Product)),
            )
        }),
    ]
}

fn length(call: &Task) -> usize {
    let sums = &call.results[0];
    let axis = call.attributes.integer("axis").and_then(|axis| resolve_axis(sums, axis));
    axis.map_or(0, |axis| sums.layout.shape()[axis])
}

fn scan<'g>(
    x: Tensor<'g>,
    attributes: &Attributes,
    primitive: Definition,
) -> Result<Vec<Tensor<'g>>> {
    let along = Along::of(x, attributes)?;
    let Accumulation { terms, result } = Accumulation::of(x.dtype(), attributes)?;
    if terms.is_complex() {
        return Err(wrong_type("real types", terms));
    }
    let [sums] = along.apply(primitive, converted(x, terms), along.size(), [terms])?;
    Ok(vec![converted(sums, result)])
}
