//! Blocks of keys or of values in shared memory, for tensor cores.

use kernweave_jit::build::{IntoValue, Memory, Patch, Value};
use kernweave_jit::ir::fragment::SIDE;
use kernweave_jit::ir::{Space, Type};

use super::scores::Matrix;
use crate::network::line_multiple;
use crate::operand::WIDEST_ACCESS;

/// The elements in the widest copy. As many after each row spread the rows over the banks.
const PIECE: usize = WIDEST_ACCESS / 2;

pub(super) fn pitch(width: usize) -> usize {
    width.next_multiple_of(SIDE) + PIECE
}

/// Two blocks, which are used by turns, with zeros up to whole fragments.
pub(super) struct Stages<'b> {
    source: Matrix<'b>,
    memory: Memory<'b>,
    pub block: usize,
    width: usize,
    thread: Value<'b>,
    threads: usize,
}

impl<'b> Stages<'b> {
    pub fn new(source: Matrix<'b>, block: usize, thread: Value<'b>, threads: usize) -> Self {
        let (ty, width) =
            (source.argument.memory().ty(), source.argument.operand.layout.shape()[3]);
        let memory = thread.builder().array(Space::Shared, ty, 2 * block * pitch(width));
        Self { source, memory, block, width, thread, threads }
    }

    /// Starts to copy the `nth` block, from the `first` row on. Rows from `end` on are not read, and become zeros.
    pub fn fetch(&self, nth: Value<'b>, [first, end]: [Value<'b>; 2]) {
        let Self { source, block, width, threads, .. } = *self;
        let (builder, operand) = (nth.builder(), source.argument.operand);
        let piece = operand.access_width(
            operand.layout.strides()[3],
            width,
            line_multiple(operand, 3, PIECE),
        );
        let in_row = width.next_multiple_of(SIDE) / piece;
        let copy = |pass: Value<'b>| {
            let at = pass * threads + self.thread;
            builder.when(at.lt(block * in_row), || {
                let (row, column) = (at / in_row, at % in_row * piece);
                let present = (first + row).lt(end) & column.lt(width);
                let from = present.select(source.run(first + row, column, piece).start, 0);
                let to = (nth % 2 * block + row) * pitch(width) + column;
                self.memory.copy_async(to, (source.argument.memory(), from), piece, present);
            });
        };
        let passes = (block * in_row).div_ceil(threads).like(nth);
        if piece == PIECE {
            builder.repeat_unrolled(passes, copy)
        } else {
            builder.repeat(passes, copy)
        }
    }

    /// A right factor from the `nth` block, whose corner is so many fragments down and across. Its
    /// lines are the block's rows, or else its columns.
    pub fn factor(
        &self,
        nth: Value<'b>,
        [down, across]: [usize; 2],
        by_rows: bool,
    ) -> Vec<Value<'b>> {
        let pitch = pitch(self.width);
        let start =
            (nth % 2).cast(Type::U64) * (self.block * pitch) + (down * pitch + across) * SIDE;
        let strides = if by_rows { [pitch, 1] } else { [1, pitch] };
        Patch { memory: self.memory, alignment: WIDEST_ACCESS, start, strides }.load_factor()
    }
}
