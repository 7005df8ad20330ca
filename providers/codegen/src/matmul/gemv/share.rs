//! Gives each group its part of a narrow product.

use kernweave_jit::build::Value;

use super::Gemv;
use crate::emit::Emitter;

#[derive(Clone, Copy)]
pub(super) struct Share<'b> {
    pub batch: Value<'b>,
    pub split: Value<'b>,
    /// Its first column.
    pub column: Value<'b>,
}

impl<'b> Share<'b> {
    pub fn new(emitter: &Emitter<'b>, gemv: &Gemv<'_>) -> Self {
        let (Gemv { axes, tiling, .. }, group) = (gemv, emitter.builder.group_index());
        let (group, across) = (group.cast(emitter.index), axes.columns.div_ceil(tiling.columns()));
        // Several batches may pick one matrix. If they run side by side, it leaves memory only once.
        let (batch, rest) = match gemv.region.is_gathered(axes.wide) {
            true => (group % axes.batch, group / axes.batch),
            false => (group / (across * tiling.splits), group),
        };
        Self {
            batch,
            split: rest / across % tiling.splits,
            column: rest % across * tiling.columns(),
        }
    }
}
