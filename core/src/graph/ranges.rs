//! Makes `arange` count from the first row of all the data, in the graph of one chunk.

use super::Graph;
use crate::Tensor;

/// The name of the scalar that holds the row which a chunk starts at.
pub(crate) const FIRST_ROW: &str = "the chunk's first row";

impl Graph {
    /// Each later call of `arange` is to start further on for each row before the chunk, by its
    /// number in `gains`.
    pub(crate) fn offset_ranges(&self, gains: &[usize]) {
        if gains.iter().any(|&gain| gain > 0) {
            let first_row = self.scalar(FIRST_ROW, 0_i64).handle();
            self.draft.borrow_mut().range_offsets = Some((first_row, gains.to_vec()));
        }
    }

    /// Notes the result of an `arange`, and moves it on if this is the graph of a chunk.
    #[track_caller]
    pub(crate) fn note_range<'g>(&'g self, range: Tensor<'g>) -> Tensor<'g> {
        let offset = {
            let mut draft = self.draft.borrow_mut();
            let (nth, view) = (draft.ranges.len(), draft.handles[range.handle()].view().cloned());
            draft.ranges.extend(view.map(|view| view.storage));
            draft
                .range_offsets
                .as_ref()
                .and_then(|(first_row, gains)| Some((*first_row, *gains.get(nth)?)))
        };
        match offset {
            Some((first_row, gain @ 1..)) => range + Tensor::new(self, first_row) * gain as i64,
            _ => range,
        }
    }
}
