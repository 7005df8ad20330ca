//! Which inputs of an epilogue come through a warp's shared memory, and how.

use kernweave_provider::Layout;
use kernweave_provider::services::Tiling;

use super::{EpilogueOperand, Role, WarpTile};
use crate::fused::FusedGemm;

/// A warp works through its tile in steps of this many rows and columns.
pub(crate) const STEP: [usize; 2] = [16, 32];

/// The most inputs that TMA loads. Each tensor map takes 128 bytes of a kernel's arguments.
pub(super) const MAX_MAPS: usize = 3;

/// The alignment that TMA needs in shared memory.
const SLOT_ALIGNMENT: usize = 128;
/// Room for a barrier for each step.
const BARRIERS_BYTES: usize = 128;

/// A ring of slots, each of which holds the inputs of one step.
pub(super) struct Staging {
    /// For each operand: where in a slot it lies, if it is staged.
    pub offsets: Vec<Option<usize>>,
    /// The operands that TMA loads.
    pub maps: Vec<(usize, Tiling)>,
    pub mapped_bytes: usize,
    pub slot_bytes: usize,
    pub slots: usize,
}

impl FusedGemm {
    /// The ring that lets a warp stage all inputs so many `steps` ahead. Two are the least that hide
    /// a load, and more than four gain nothing.
    pub fn ring_bytes(&self, steps: usize) -> usize {
        let bytes: usize = self.operands.iter().filter_map(|it| self.staged_bytes(it)).sum();
        match bytes.next_multiple_of(SLOT_ALIGNMENT) {
            0 => 0,
            slot_bytes => steps * slot_bytes + BARRIERS_BYTES,
        }
    }

    /// Whether the epilogue reads more than a row for each matrix of the batch.
    pub(crate) fn reads_matrices(&self) -> bool {
        self.operands.iter().any(|it| it.role == Role::Input && self.varies_down(it))
    }

    /// Within one matrix of the batch.
    pub(super) fn varies_down(&self, operand: &EpilogueOperand) -> bool {
        !operand.rows.is_level_for(self.m)
    }

    pub(super) fn staging(&self, tile: WarpTile) -> Staging {
        let room = tile.ring_bytes.saturating_sub(BARRIERS_BYTES) / SLOT_ALIGNMENT * SLOT_ALIGNMENT;
        let (mut offsets, mut maps, mut mapped_bytes, mut used) =
            (vec![None; self.operands.len()], Vec::new(), 0, 0);
        // Matrices go first, which keeps each of them aligned.
        let mut inputs: Vec<_> =
            self.operands.iter().enumerate().filter(|(_, it)| it.role == Role::Input).collect();
        inputs.sort_by_key(|(_, input)| !self.varies_down(input));
        for (nth, input) in inputs {
            if let Some(bytes) = self.staged_bytes(input).filter(|bytes| used + bytes <= room) {
                offsets[nth] = Some(used);
                used += bytes;
                if let Some(tiling) =
                    self.tiling(input).filter(|_| tile.copy_engine && maps.len() < MAX_MAPS)
                {
                    maps.push((nth, tiling));
                    mapped_bytes += bytes;
                }
            }
        }
        let slot_bytes = used.next_multiple_of(SLOT_ALIGNMENT);
        // A burst of TMA loads would delay those of the main loop.
        let most = (tile.blocks * tile.columns / STEP[1]).min(if maps.is_empty() {
            usize::MAX
        } else {
            2
        });
        let slots = (room / slot_bytes.max(1)).clamp(1, most);
        Staging { offsets, maps, mapped_bytes, slot_bytes, slots }
    }

    /// What an `operand` takes of a slot, if it can be staged.
    fn staged_bytes(&self, operand: &EpilogueOperand) -> Option<usize> {
        (operand.role == Role::Input).then_some(())?;
        let (size, varies_down) = (operand.dtype.size(), self.varies_down(operand));
        let suits = (varies_down || self.spans.combines.is_empty()) && operand.has_runs(16 / size);
        suits.then_some(if varies_down { STEP[0] } else { 1 } * STEP[1] * size)
    }

    /// A step of `input` as a TMA box, if it is a batch of whole matrices.
    fn tiling(&self, input: &EpilogueOperand) -> Option<Tiling> {
        (input.columns.layout() == Layout::dense(&[self.n]) && input.offset == 0).then_some(())?;
        let rows = input.rows.layout().reshaped(&[self.batch, self.m])?;
        let (&[batch_stride, pitch], size) = (rows.strides(), input.dtype.size()) else {
            return None;
        };
        let matrices = if self.batch == 1 || batch_stride == 0 {
            [1, pitch, 1]
        } else {
            [self.batch, batch_stride, 1]
        };
        let axes = vec![[self.n, 1, STEP[1]], [self.m, pitch, STEP[0]], matrices];
        (self.m > 1 && pitch >= self.n && size <= 4)
            .then(|| Tiling::new(size, axes, STEP[1] * size))
    }
}

impl EpilogueOperand {
    /// Whether its rows are whole runs of `count` elements, each aligned to its size.
    pub(super) fn has_runs(&self, count: usize) -> bool {
        self.columns.has_runs(count)
            && self.alignment >= count * self.dtype.size()
            && self
                .rows
                .strides()
                .chain([self.first, self.offset])
                .chain(self.indexed.map(|it| it.pitch))
                .all(|it| it.is_multiple_of(count))
    }
}
