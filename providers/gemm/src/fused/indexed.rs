//! An axis of a tensor along which positions on the device choose, as in a `take` or a `put`.

use kernweave_provider::{Layout, Task};
use serde::{Deserialize, Serialize};

/// The inputs of both: the tensor, the positions, and for a `put` the values.
pub(super) const TENSOR: usize = 0;
pub(super) const POSITIONS: usize = 1;
pub(super) const VALUES: usize = 2;

/// The size and the stride of that axis.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Indexed {
    pub len: usize,
    pub pitch: usize,
}

impl Indexed {
    /// If `task` runs that `operation`: its axis, and where its tensor has each element at position zero.
    pub(super) fn of(task: Task<'_>, operation: &str) -> Option<(Self, Layout)> {
        (task.operation() == operation).then_some(())?;
        let axis = usize::try_from(task.attributes().integer("axis").ok()?).ok()?;
        let [tensor, positions] = [TENSOR, POSITIONS].map(|nth| task.inputs()[nth].layout());
        let mut axes = Vec::from_iter(tensor.axes());
        let (len, pitch) = std::mem::replace(&mut axes[axis], (positions.shape()[axis], 0));
        Some((Self { len, pitch }, Layout::from_axes(axes, tensor.offset())))
    }
}
