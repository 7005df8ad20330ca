//! The `f32` factors of a side of 8-bit floats, and the layouts in which cuBLASLt reads them.

use std::ffi::c_void;

use cudarc::cublas::sys::{self, cublasOperation_t, cublasPointerMode_t};
use kernweave_provider::matmul::Matrix;
use kernweave_provider::{Call, Result};
use serde::{Deserialize, Serialize};

use super::handle::Handle;
use super::library::call;
use super::problem::GemmOperand;

/// In bytes, for scales in device memory.
pub(super) const SCALE_ALIGNMENT: usize = 16;

/// The elements along K that share a scale, and the lines of a tile.
pub(super) const BLOCK: usize = 128;

/// What has a scale of its own. A line is a row of the left side, or a column of the right.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Scaling {
    Whole,
    EachLine,
    EachBlock,
    EachTile,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Scales {
    /// Which of the offer's operands holds them.
    pub index: usize,
    pub scaling: Scaling,
    /// If they do not lie as cuBLASLt reads them.
    staging: Option<Staging>,
}

/// A copy to a column-major matrix of this `shape` and `pitch`.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Staging {
    source: GemmOperand,
    shape: [usize; 2],
    pitch: usize,
}

impl Scaling {
    /// That of the scales of so many `lines` of `k` elements.
    pub fn shape(self, [lines, k]: [usize; 2]) -> [usize; 2] {
        match self {
            Self::Whole => [1, 1],
            Self::EachLine => [lines, 1],
            Self::EachBlock => [lines, k.div_ceil(BLOCK)],
            Self::EachTile => [lines.div_ceil(BLOCK), k.div_ceil(BLOCK)],
        }
    }
}

impl Scales {
    pub fn whole(index: usize) -> Self {
        Self { index, scaling: Scaling::Whole, staging: None }
    }

    /// For a side of this `size`. `matrix` has the scales by its lines and then by its K.
    pub fn new(index: usize, scaling: Scaling, matrix: Matrix, size: [usize; 2]) -> Option<Self> {
        let [lines, blocks] = scaling.shape(size);
        let (matrix, shape, pitch) = match scaling {
            Scaling::EachTile => (matrix.transposed(), [blocks, lines], blocks.next_multiple_of(4)),
            _ => (matrix, [lines, blocks], lines),
        };
        let source = GemmOperand::new(index, matrix, shape, 1).ok()?;
        let is_ready = !source.transposed
            && source.pitch as usize == pitch
            && matrix.alignment >= SCALE_ALIGNMENT;
        Some(Self {
            index,
            scaling,
            staging: (!is_ready).then_some(Staging { source, shape, pitch }),
        })
    }

    /// What they take of the workspace.
    pub fn staged_bytes(&self) -> usize {
        let bytes = |it: Staging| it.pitch * it.shape[1] * size_of::<f32>();
        self.staging.map_or(0, bytes).next_multiple_of(256)
    }

    /// Enqueues any copy to the `room`, and gives what cuBLASLt is to read.
    ///
    /// # Safety
    /// The `call` is that of their offer, and the room has [so many bytes](Self::staged_bytes).
    pub unsafe fn stage(
        &self,
        handle: Option<&Handle>,
        call: &Call<'_>,
        room: *mut c_void,
    ) -> Result<*const c_void> {
        let given = call.pointer::<f32>(self.index).cast_const();
        let Some((Staging { source, shape: [rows, columns], pitch }, handle)) =
            self.staging.zip(handle)
        else {
            return Ok(given.cast());
        };
        use cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
        let (order, to) = (if source.transposed { CUBLAS_OP_T } else { CUBLAS_OP_N }, room.cast());
        let [rows, columns, pitch] = [rows, columns, pitch].map(|it| it as i32);
        // SAFETY: the caller's promise. The factors are read at once, and one of zero leaves its matrix unread.
        unsafe {
            handle.with(call, 0, cublasPointerMode_t::CUBLAS_POINTER_MODE_HOST, |handle| {
                call!(cublasSgeam(
                    handle,
                    order,
                    CUBLAS_OP_N,
                    rows,
                    columns,
                    &1.0,
                    given,
                    source.pitch,
                    &0.0,
                    to,
                    pitch,
                    to,
                    pitch,
                ))
            })
        }
        .map(|()| room.cast_const())
    }
}
