//! Stores a result that lies along its rows, where the threads go across them.
//!
//! Each thread's own stores would write a few bytes of many sectors. So the group turns the tile of one
//! pass in shared memory, and stores it row by row.

use kernweave_core::ops::Lane;
use kernweave_core::provider::DType;
use kernweave_jit::build::Value;
use kernweave_jit::ir::Space;

use super::Shape;
use crate::emit::Emitter;
use crate::planes::Planes;
use crate::reduction::Team;

impl Shape<'_> {
    pub(super) fn turns(&self, operand: usize) -> bool {
        self.matrix.goes_across()
            && self.matrix.lies_along(operand)
            && self.region.operands[operand].is_plain()
    }

    /// The whole group stores its `pieces`. Each lies in one column, and the team's start at the `first_column`.
    pub(super) fn store_turned<'b>(
        &self,
        emitter: &Emitter<'b>,
        team: Team,
        (operand, first_column): (usize, Value<'b>),
        pieces: &[Vec<Lane<'b>>],
    ) {
        let (Emitter { builder, index, .. }, matrix) = (emitter, &self.matrix);
        let (thread, threads) = (builder.thread_index().cast(*index), team.threads());
        let rows = threads / team.size * matrix.width();
        let columns = (pieces.len() * team.size).min(matrix.columns);
        let (dtype, pitch) = (self.region.operands[operand].dtype, columns | 1);
        let held = if dtype == DType::Bool { DType::U8 } else { dtype };
        let tile = Planes::new(builder, Space::Shared, held, rows * pitch);

        let [strip, member] = team.locate(thread);
        for (nth, lanes) in pieces.iter().enumerate() {
            let column = member + nth * team.size;
            builder.when(column.lt(columns), || {
                for (lane, element) in lanes.iter().enumerate() {
                    let row = strip * matrix.width() + lane;
                    tile.store(row * pitch + column, element.to(dtype).to(held));
                }
            });
        }
        builder.barrier();

        let first_row = builder.group_index().cast(*index) / self.splits * rows;
        builder.repeat_unrolled(
            builder.integer(*index, (rows * columns).div_ceil(threads)),
            |round| {
                let nth = round * threads + thread;
                let (down, across) = (nth / columns, nth % columns);
                let (row, column) = (first_row + down, first_column + across);
                builder.when(
                    down.lt(rows) & row.lt(matrix.rows) & column.lt(matrix.columns),
                    || {
                        let element = tile.load(down * pitch + across);
                        emitter.store(operand, &[element], &|part, _| {
                            matrix.element(part, row, column)
                        });
                    },
                );
            },
        );
        if self.passes > 1 {
            builder.barrier();
        }
    }
}
