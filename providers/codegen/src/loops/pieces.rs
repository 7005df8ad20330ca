//! Cuts an axis into the pieces that inner loops take.

use kernweave_jit::build::{IntoValue, Value};

/// An axis that is made of runs, along which every operand has a single stride. No piece crosses
/// from one to the next, so it needs its divisions only once.
#[derive(Clone, Copy)]
pub(crate) struct Pieces {
    pub total: usize,
    pub run: usize,
    /// The last piece of each run may be shorter.
    pub len: usize,
}

impl Pieces {
    pub fn new(total: usize, run: usize, longest: usize) -> Self {
        Self { total, run, len: run.min(longest).max(1) }
    }

    pub fn count(self) -> usize {
        self.total / self.run * self.run.div_ceil(self.len)
    }

    /// A piece's first element and its length.
    pub fn locate<'b>(self, piece: Value<'b>) -> [Value<'b>; 2] {
        if self.run.is_multiple_of(self.len) {
            return [piece * self.len, self.len.like(piece)];
        }
        let in_run = self.run.div_ceil(self.len);
        let offset = piece % in_run * self.len;
        [piece / in_run * self.run + offset, (self.run.like(piece) - offset).at_most(self.len)]
    }
}

/// The length that cuts `total` into the fewest parts of about `most`, all much alike. It is a
/// multiple of `unit`.
pub(crate) fn even_part(total: usize, most: usize, unit: usize) -> usize {
    total.div_ceil(total.div_ceil((most / unit).max(1) * unit)).next_multiple_of(unit)
}
