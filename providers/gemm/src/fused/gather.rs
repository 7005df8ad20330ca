//! A side whose lines are whole lines of a table, as the tokens that an expert takes are.

use kernweave_provider::fusion::Fusion;
use kernweave_provider::{DType, Layout, Value};
use serde::{Deserialize, Serialize};

use super::Indexed;
use crate::WIDEST_ACCESS;
use crate::axes::Axes;
use crate::loader::Side;

/// Its operands are the table and the positions. Nothing is computed, so `cp.async` can copy the lines.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Gather {
    /// Along the batch and the outer axis: where a line would start at position zero, and where its position is.
    pub table: [Axes; 2],
    pub positions: [Axes; 2],
    pub position_type: DType,
    pub axis: Indexed,
    /// The bytes to add to each operand's pointer.
    pub offsets: [usize; 2],
}

impl Gather {
    /// For a `side` whose `input` is a `take` of what lies in memory, with that task's operands.
    pub fn of<'g>(
        side: Side<'_>,
        input: Value<'g>,
        fusion: &Fusion<'g>,
    ) -> Option<(Self, [Value<'g>; 2])> {
        let [result] = input.writers()[..] else { return None };
        let (axis, at_zero) = Indexed::of(result.task(), "take")?;
        let operands @ [table, positions] = result.task().inputs().try_into().ok()?;
        operands.iter().all(|&it| !fusion.is_loaded(it)).then_some(())?;

        let along_the_side = |layout: &Layout, operand: Value<'g>| {
            let traced = side.layout(input).through(result.layout(), layout)?;
            let offset = (traced.offset() - layout.offset()) * operand.dtype().size();
            Some((Axes::split(&traced, side.shape())?, offset))
        };
        let ([batch, outer, line], start) = along_the_side(&at_zero, table)?;
        let ([each_matrix, each_line, within_a_line], first) =
            along_the_side(positions.layout(), positions)?;

        let is_aligned = |bytes: usize| bytes.is_multiple_of(WIDEST_ACCESS);
        let has_whole_pieces = (batch.strides().chain(outer.strides()).chain([axis.pitch]))
            .all(|stride| is_aligned(stride * table.dtype().size()))
            && is_aligned(start | table.alignment())
            && line.layout() == Layout::dense(&side.shape()[2..])
            && !within_a_line.varies();
        let gather = Self {
            table: [batch, outer],
            positions: [each_matrix, each_line],
            position_type: positions.dtype(),
            axis,
            offsets: [start, first],
        };
        (has_whole_pieces && u32::try_from(axis.len).is_ok()).then_some((gather, operands))
    }
}
