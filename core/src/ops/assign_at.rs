//! Writes in place at a position that is known only at run time. Its result is the target itself.

use kernweave_provider::{Attributes, Error, ErrorKind, Result};

use super::indexing::window;
use super::operands::{Along, argument, one_integer};
use super::take::put;
use super::{Body, Definition};
use crate::{Graph, Tensor};

pub(super) fn definitions() -> Vec<Definition> {
    vec![
        Definition::new("assign_at", 3, Body::Inlined(assign_at)).attribute("axis", Some(0.into())),
    ]
}

fn assign_at<'g>(
    graph: &'g Graph,
    operands: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let (target, start, source) = (operands[0], operands[1], operands[2]);
    let along = Along::of(target, attributes)?;
    let (start, len) = (one_integer(start, "start")?, slice_len(source, &along)?);
    let shape = along.replaced(&[len]);
    let is_like_target = source.dtype() == target.dtype()
        && argument(source)?.view().is_some_and(|view| view.layout.broadcast(&shape).is_some());
    let source = match is_like_target {
        true => apart_from(target, source)?.broadcast(&shape),
        // This converts a literal or a scalar, and reports any other source as `assign` would.
        false => graph.full(target.dtype(), &shape, source),
    };
    put(target, &along, window(start, len, &along)?, source).map(|()| vec![target])
}

/// The size of the axis of `source` that broadcasting lays on the target's axis.
fn slice_len(source: Tensor<'_>, along: &Along) -> Result<usize> {
    let later_axes = along.shape.len() - 1 - along.axis;
    let len = source.shape().into_iter().nth_back(later_axes).unwrap_or(1);
    if len > along.size() {
        let (axis, size) = (along.axis, along.size());
        let problem = format!("{source:?} is longer than axis {axis}, which has {size} elements");
        return Err(Error::new(ErrorKind::Shape, problem).with_help("`slice` the source"));
    }
    Ok(len)
}

/// `operand`, or a copy of it if writing `target` might change it.
fn apart_from<'g>(target: Tensor<'g>, operand: Tensor<'g>) -> Result<Tensor<'g>> {
    let (written, read) = (argument(target)?, argument(operand)?);
    let overlaps = written.view().zip(read.view()).is_some_and(|(a, b)| a.may_overlap(b));
    Ok(if overlaps { operand.copy() } else { operand })
}
