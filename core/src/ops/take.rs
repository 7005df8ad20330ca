//! The primitives that work on positions: `arange` gives them, `take` reads at them and `put` writes
//! at them. They fuse as element-wise work does, and the indexing operations are built on them.

use std::sync::{Arc, LazyLock};

use kernweave_provider::{Attributes, DType, Layout, Result, TensorType};

use super::operands::{Along, view};
use super::{Body, Definition};
use crate::graph::{Argument, Draft, Input, Role, View};
use crate::{Graph, Tensor};

/// A task whose elements depend on where they lie.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Positional {
    /// Each element's number in row-major order, as `i64`.
    Arange,
    /// The inputs are a table, and integer positions along its axis `axis`. Those have the result's shape,
    /// as the table has on its other axes. A position out of range gives an unspecified element.
    Take,
    /// The inputs are the target, which is also the result, and distinct `i64` positions along its
    /// axis `axis`, with a value for each. A position out of range writes nothing.
    Put,
}

impl Positional {
    fn definition(self) -> Arc<Definition> {
        static ALL: LazyLock<[Arc<Definition>; 3]> = LazyLock::new(|| {
            let kinds = [
                ("arange", Positional::Arange),
                ("take", Positional::Take),
                ("put", Positional::Put),
            ];
            kinds.map(|(name, kind)| Arc::new(Definition::new(name, 0, Body::Positional(kind))))
        });
        ALL[self as usize].clone()
    }

    fn push(
        self,
        graph: &Graph,
        axis: usize,
        inputs: Vec<View>,
        result: impl FnOnce(&mut Draft) -> Result<View>,
    ) -> Tensor<'_> {
        let operation = self.definition();
        graph.tensor(&operation.name.clone(), None, |draft| {
            let (result, attributes) =
                (result(draft)?, Attributes::new().with("axis", axis as i64));
            if inputs.iter().all(|input| !input.layout.is_empty()) {
                let inputs = inputs.into_iter().map(Input::View).collect();
                draft.push(operation, attributes, inputs, vec![result.clone()], result.dtype);
            }
            Ok(Argument::strong(result))
        })
    }
}

/// `0..len`, as `i64`.
pub(crate) fn counting(graph: &Graph, len: usize) -> Tensor<'_> {
    let ty = TensorType::new(DType::I64, [len]);
    Positional::Arange.push(graph, 0, Vec::new(), |draft| draft.storage(Role::Temporary, ty))
}

/// The elements of `table` at `positions` along an axis, which `sizes` replace in the result. The
/// positions broadcast to the result's shape.
pub(super) fn take<'g>(
    table: Tensor<'g>,
    along: &Along,
    positions: Tensor<'g>,
    sizes: &[usize],
) -> Result<Tensor<'g>> {
    let (graph, shape) = (table.graph(), along.replaced(sizes));
    if shape.contains(&0) {
        return Ok(graph.empty(table.dtype(), shape));
    }
    // The task has one axis or more in the place of the table's, on the first of which that lies.
    let sizes = if sizes.is_empty() { &[1] } else { sizes };
    let ty = TensorType::new(table.dtype(), along.replaced(sizes));
    let (table, positions) = (view(table)?, view(positions.broadcast(&shape).reshape(ty.shape()))?);
    let mut axes = Vec::from_iter(table.layout.axes());
    axes.splice(along.axis + 1..along.axis + 1, sizes[1..].iter().map(|&size| (size, 0)));
    let inputs = vec![table.with_layout(Layout::from_axes(axes, table.layout.offset())), positions];
    let result = |draft: &mut Draft| draft.storage(Role::Temporary, ty);
    Ok(Positional::Take.push(graph, along.axis, inputs, result).reshape(shape))
}

/// Writes `values` into `target` at a list of `positions` along `axis`. None of the three overlap.
pub(super) fn put<'g>(
    target: Tensor<'g>,
    along: &Along,
    positions: Tensor<'g>,
    values: Tensor<'g>,
) -> Result<()> {
    let shape = along.replaced(&[positions.len()]);
    let positions = along.spread(positions).broadcast(&shape);
    let (graph, target) = (target.graph(), view(target)?);
    let inputs = vec![target.clone(), view(positions)?, view(values.broadcast(&shape))?];
    _ = Positional::Put
        .push(graph, along.axis, inputs, |draft| draft.check_writable(&target).map(|()| target));
    Ok(())
}
