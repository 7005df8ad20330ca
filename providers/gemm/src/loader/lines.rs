//! Whether the operands of a product lie in memory as wide copies need them to.

use kernweave_provider::matmul::Matrix;
use kernweave_provider::services::Tiling;

use crate::fused::FusedGemm;

/// The alignment that `cp.async` and TMA need.
const PIECE_BYTES: usize = 16;

/// An operand whose elements lie in contiguous lines, each of which starts on 16 bytes.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Lines {
    /// Whether the lines run along K. Otherwise they run across it.
    pub along_k: bool,
    /// The elements from one line to the next.
    pub pitch: usize,
    /// The elements from one matrix to the next. It is 0 if there is only one.
    pub batch_stride: usize,
    element_bytes: usize,
    /// The elements in a line, the lines in a matrix, and the distinct matrices.
    sizes: [usize; 3],
}

impl FusedGemm {
    /// For the left and the right operand: its lines, or why it has none and what to do.
    pub fn lines(&self) -> [Result<Lines, String>; 2] {
        self.sides().map(|side| {
            let (name, operand) = (["left", "right"][side.nth], side.matrix());
            Lines::of(operand, side.shape()).ok_or_else(|| {
                let Matrix { row_stride, column_stride, dtype, alignment, .. } = operand;
                let pitch = row_stride.max(column_stride) * dtype.size();
                format!(
                    "the {name} operand has a pitch of {pitch} bytes and starts on {alignment}, where contiguous \
                     rows or columns on multiples of {PIECE_BYTES} are needed; pad or `copy()` it"
                )
            })
        })
    }
}

impl Lines {
    /// TMA boxes of so many elements of a line, by so many lines, of one matrix.
    pub fn tiling(&self, [elements, lines]: [usize; 2], swizzle_bytes: usize) -> Tiling {
        let [len, count, matrices] = self.sizes;
        let batch_stride = if matrices == 1 { self.pitch } else { self.batch_stride };
        let axes =
            vec![[len, 1, elements], [count, self.pitch, lines], [matrices, batch_stride, 1]];
        Tiling::new(self.element_bytes, axes, swizzle_bytes)
    }

    /// `operand` has K along its rows.
    pub(super) fn of(operand: Matrix, [batch, outer, k]: [usize; 3]) -> Option<Self> {
        let element_bytes = operand.dtype.size();
        let piece = PIECE_BYTES / element_bytes;
        let batch_stride = if batch == 1 { 0 } else { operand.batch_stride };
        let form = |along_k, [len, count]: [usize; 2], step: usize, pitch: usize| {
            // The stride of an axis with one element means nothing.
            let pitch = if count == 1 { len.next_multiple_of(piece) } else { pitch };
            let usable = (len == 1 || step == 1)
                && pitch >= len
                && operand.alignment >= PIECE_BYTES
                && [pitch, batch_stride].iter().all(|stride| stride.is_multiple_of(piece));
            let sizes = [len, count, if batch_stride == 0 { 1 } else { batch }];
            usable.then_some(Self { along_k, pitch, batch_stride, element_bytes, sizes })
        };
        form(true, [k, outer], operand.column_stride, operand.row_stride)
            .or_else(|| form(false, [outer, k], operand.row_stride, operand.column_stride))
    }
}
