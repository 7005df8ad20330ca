//! Sorts and top-k. Each is one primitive, whose kernels make only those of its results that are used.

use kernweave_provider::{Attributes, DType, Error, ErrorKind, Result};

use super::operands::{Along, wrong_type};
use super::{Body, Definition, Sensitivity};
use crate::{Graph, Tensor};

/// In both, NaN is the greatest and -0 equals 0.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Ascending,
    Descending,
}

pub(super) fn definitions() -> Vec<Definition> {
    [
        Definition::written("sort", 1..=1, |_, x, it| Ok(vec![sorted(x[0], it)?[0]])),
        Definition::written("argsort", 1..=1, |_, x, it| Ok(vec![sorted(x[0], it)?[1]])),
        Definition::written("top_k", 1..=1, top_k).attribute("k", None),
    ]
    .map(|definition| definition.along_axis(-1))
    .into()
}

fn sorted<'g>(x: Tensor<'g>, attributes: &Attributes) -> Result<[Tensor<'g>; 2]> {
    sorted_along(x, &Along::of(x, attributes)?)
}

/// The elements in ascending order, and their positions.
pub(super) fn sorted_along<'g>(x: Tensor<'g>, along: &Along) -> Result<[Tensor<'g>; 2]> {
    first(x, along, Order::Ascending, along.size())
}

fn top_k<'g>(
    _: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let along = Along::of(operands[0], attributes)?;
    first(operands[0], &along, Order::Descending, along.count(attributes, "k")?).map(Vec::from)
}

/// The first `count` elements in an `order`, and their positions.
fn first<'g>(x: Tensor<'g>, along: &Along, order: Order, count: usize) -> Result<[Tensor<'g>; 2]> {
    if x.dtype().is_complex() {
        return Err(wrong_type("real types", x.dtype()));
    }
    if u32::try_from(along.size()).is_err() && !along.shape.contains(&0) {
        let problem =
            format!("axis {} has {} elements, which is 2³² or more", along.axis, along.size());
        return Err(Error::new(ErrorKind::Shape, problem).with_help("order its slices one by one"));
    }
    let name =
        if order == Order::Ascending { "kernweave::ascending" } else { "kernweave::descending" };
    let operation =
        Definition::new(name, 1, Body::Order(order)).with_sensitivity(Sensitivity::Jumps);
    along.apply(operation, x, count, [x.dtype(), DType::I64])
}
