//! Joins tensors along an axis.

use kernweave_provider::{Attributes, Error, ErrorKind, Result};

use super::operands::Along;
use super::{Definition, typing};
use crate::{Graph, Tensor};

pub(super) fn definitions() -> Vec<Definition> {
    vec![Definition::written("concat", 1..=usize::MAX, concat).attribute("axis", Some(0.into()))]
}

fn concat<'g>(
    graph: &'g Graph,
    parts: &[Tensor<'g>],
    attributes: &Attributes,
) -> Result<Vec<Tensor<'g>>> {
    let first = parts[0];
    let along = Along::of(first, attributes)?;
    let mut bounds = vec![0_usize];
    for (index, part) in parts.iter().enumerate() {
        let shape = part.shape();
        let Some(&size) = shape.get(along.axis).filter(|&&size| along.replaced(&[size]) == shape)
        else {
            let problem = format!("{first:?} and {part:?} do not join along axis {}", along.axis);
            return Err(Error::new(ErrorKind::Shape, problem)
                .with_help("every other axis must have the same size in all operands"));
        };
        if part.dtype() != first.dtype() {
            return Err(typing::mismatch(first.dtype(), part.dtype()));
        }
        bounds.push(bounds[index].saturating_add(size));
    }
    let joined = graph.empty(first.dtype(), along.replaced(&[bounds[parts.len()]]));
    for (&part, bounds) in parts.iter().zip(bounds.windows(2)) {
        joined.slice(along.axis, bounds[0]..bounds[1]).assign(part);
    }
    Ok(vec![joined])
}
