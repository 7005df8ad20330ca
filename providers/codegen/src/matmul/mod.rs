//! Matrix products for any type and strides, with the rest of the region as their epilogue.

mod blocked;
mod factors;
pub(crate) mod gemv;
mod scheduler;
mod short;
mod tiled;

use std::sync::Arc;

pub(crate) use blocked::{MOST_NARROW_LINES, panel_for, strip_for};
pub(crate) use factors::Factors;
use kernweave_core::backend::Capabilities;
use kernweave_core::ops::Lane;
use kernweave_core::provider::DType;
use kernweave_jit::build::{Builder, LongSums, Value, Variable};
use kernweave_jit::ir::Kernel;

pub(crate) use short::{is_short, short};

use crate::addressing::{Run, common_multiple, position};
use crate::operand::Operand;
use crate::region::{Product, Region};

/// The kernel for a product of any shape.
pub(crate) fn by_tiles(
    region: &Region,
    product: &Product,
    factors: &dyn Factors,
    capabilities: Capabilities,
) -> Arc<Kernel> {
    match capabilities.thread_groups {
        true => tiled::tiled(region, product, factors, capabilities),
        false => blocked::blocked(region, product, factors, capabilities),
    }
}

/// `count` elements of a batch of matrices, from `at` along `axis`: 0 for down, 1 for across.
/// The start along that axis is a multiple of `count`.
pub(crate) fn matrix_run<'b>(
    operand: &Operand,
    batch: Value<'b>,
    at: [Value<'b>; 2],
    axis: usize,
    count: usize,
) -> Run<'b> {
    let axes: Vec<_> = operand.layout.axes().collect();
    let (batch_axes, matrix) = axes.split_at(axes.len() - 2);
    let start = position(batch_axes, batch) + at[0] * matrix[0].1 + at[1] * matrix[1].1;
    let others = batch_axes.iter().chain([&matrix[1 - axis]]).filter(|(size, _)| *size > 1);
    let multiple = common_multiple(others.map(|&(_, stride)| stride).chain([count]));
    Run { start, stride: matrix[axis].1, count, multiple }
}

/// `sum + a · b`, all in one type.
fn multiply_add<'b>(a: Lane<'b>, b: Lane<'b>, sum: Lane<'b>) -> Lane<'b> {
    match (a, b, sum) {
        (Lane::Real(a), Lane::Real(b), Lane::Real(sum)) => Lane::Real(sum + a * b),
        (Lane::Complex(a), Lane::Complex(b), Lane::Complex(sum)) => Lane::Complex(sum + a * b),
        _ => unreachable!("both sides were converted to the type of the sum"),
    }
}

fn zero(builder: &Builder, dtype: DType) -> Lane<'_> {
    Lane::literal(builder, 0.into(), dtype).to(dtype)
}

/// Elements that live from one pass of a loop to the next.
struct Registers<'b>(Vec<Vec<Variable<'b>>>);

impl<'b> Registers<'b> {
    fn new(builder: &'b Builder, initial: &[Lane<'b>]) -> Self {
        let variables =
            |lane: &Lane<'b>| lane.parts().into_iter().map(|part| builder.variable(part)).collect();
        Self(initial.iter().map(variables).collect())
    }

    fn get(&self) -> Vec<Lane<'b>> {
        let element = |parts: &Vec<Variable<'b>>| {
            Lane::from_parts(&parts.iter().map(|part| part.get()).collect::<Vec<_>>())
        };
        self.0.iter().map(element).collect()
    }

    /// These, as sums that each trip of a loop adds so many `terms` to.
    fn as_sums(&self, terms: usize) -> LongSums<'b> {
        LongSums::new(self.0.concat(), terms)
    }

    fn set(&self, lanes: &[Lane<'b>]) {
        let values = lanes.iter().flat_map(|lane| lane.parts());
        self.0.iter().flatten().zip(values).for_each(|(variable, value)| variable.set(value));
    }
}
