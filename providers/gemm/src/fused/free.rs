//! Which sizes of a product its kernel takes as arguments.

use serde::{Deserialize, Serialize};

use super::{FusedGemm, FusedMatch};
use crate::numbers::Number;

/// What may change with a plan's free sizes. No provider is told which of them do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Free {
    pub batch: bool,
    /// If anything is free, this is, and so are the strides of the epilogue's operands.
    pub m: bool,
    pub n: bool,
    pub k: bool,
    /// Of the left and the right side.
    pub strides: [bool; 2],
}

impl Free {
    /// For a convolution's number of images.
    pub const ROWS: Self = Self { batch: false, m: true, n: false, k: false, strides: [false; 2] };
}

impl FusedMatch<'_> {
    /// Frees all but the extents of constants, and the widths of a chain, which size its shared memory.
    pub(super) fn free_sizes(&mut self) {
        let ([left, right, ..], gemm) = (self.constant_sides().map(|it| !it), &mut self.gemm);
        let n = right && gemm.links.is_empty();
        gemm.free =
            Free { batch: gemm.batch > 1, m: true, n, k: left && right, strides: [left, right] };
    }

    pub(crate) fn free_rows(&mut self) {
        self.gemm.free = Free::ROWS;
    }
}

impl FusedGemm {
    pub(crate) fn has_free_sizes(&self) -> bool {
        self.free.m
    }

    /// The batch, M, N and K.
    pub(crate) fn sizes(&self) -> [Number; 4] {
        let Free { batch, m, n, k, .. } = self.free;
        [(self.batch, batch), (self.m, m), (self.n, n), (self.k, k)]
            .map(|(value, is_free)| Number::new(value, is_free))
    }
}
