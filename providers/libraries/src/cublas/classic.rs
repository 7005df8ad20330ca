//! A bare product through cuBLAS, which has GEMV and takes what cuBLASLt has no algorithm for.

use std::ffi::c_void;
use std::ops::Range;

use cudarc::cublas::sys::{self, cublasHandle_t, cublasOperation_t, cublasPointerMode_t};
use kernweave_provider::{Call, DType, Prepared, Result, Setup};

use super::handle::Handle;
use super::library::{call, type_tables, workspace_limit};
use super::problem::{GemmOperand, GemmProblem, Gemv, Scale};

type_tables!();

pub(super) struct Product {
    problem: GemmProblem,
    gemv: Option<Gemv>,
    /// The part of K that one call takes.
    depth: i32,
    handle: Handle,
    workspace_bytes: usize,
}

impl Product {
    pub fn gemm(problem: GemmProblem, setup: &Setup<'_>) -> Result<Self> {
        let (handle, workspace_bytes) = (Handle::of(setup)?, workspace_limit(setup));
        Ok(Self { depth: problem.k, problem, gemv: None, handle, workspace_bytes })
    }

    pub fn gemv(problem: GemmProblem, setup: &Setup<'_>) -> Result<Self> {
        Ok(Self { gemv: problem.as_gemv(), ..Self::gemm(problem, setup)? })
    }

    pub fn in_blocks(problem: GemmProblem, setup: &Setup<'_>) -> Result<Self> {
        Ok(Self {
            depth: block_depth(&problem).unwrap_or(problem.k),
            ..Self::gemm(problem, setup)?
        })
    }
}

/// The blocks to cut a deep K into, if the output has the accumulators' type. cuBLAS may add all of K in
/// one chain, whose error grows with its length. That of blocks grows with the square root.
pub(super) fn block_depth(problem: &GemmProblem) -> Option<i32> {
    const LEAST: i32 = 2048;
    let holds_sums = matches!(problem.d.dtype.real(), DType::F32 | DType::F64);
    let depth = (problem.k.isqrt() as u32).next_power_of_two() as i32;
    (holds_sums && problem.k > 2 * LEAST).then_some(depth.max(LEAST))
}

impl Prepared for Product {
    fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    fn needs_idle_drop(&self) -> bool {
        false
    }

    unsafe fn enqueue(&mut self, call: &Call<'_>) -> Result<()> {
        let problem = &self.problem;
        let [alpha, zero, one] = [problem.alpha, 0.0, 1.0].map(|factor| problem.scale(factor));
        let scales = |first| [&alpha, if first == 0 { &zero } else { &one }].map(Scale::as_ptr);
        let on_host = cublasPointerMode_t::CUBLAS_POINTER_MODE_HOST;
        // SAFETY: the problem describes the caller's pointers, and the scales are read at once.
        unsafe {
            self.handle.with(call, self.workspace_bytes, on_host, |handle| match &self.gemv {
                Some(vectors) => gemv(handle, vectors, scales(0), call),
                None => (0..problem.k).step_by(self.depth as usize).try_for_each(|first| {
                    let block = first..problem.k.min(first.saturating_add(self.depth));
                    gemm(handle, problem, block, scales(first), call)
                }),
            })
        }
    }
}

fn operation(operand: GemmOperand) -> cublasOperation_t {
    if operand.transposed { cublasOperation_t::CUBLAS_OP_T } else { cublasOperation_t::CUBLAS_OP_N }
}

/// The product over one `block` of K.
///
/// # Safety
/// The `problem` describes the call's pointers, and the scales are of its scale type.
unsafe fn gemm(
    handle: cublasHandle_t,
    problem: &GemmProblem,
    block: Range<i32>,
    [alpha, beta]: [*const c_void; 2],
    call: &Call<'_>,
) -> Result<()> {
    let GemmProblem { batch, m, n, a, b, d, .. } = *problem;
    let start = |operand: GemmOperand, along_columns: bool| {
        let step = if along_columns { operand.pitch as usize } else { 1 } * operand.dtype.size();
        call.pointer::<c_void>(operand.index).wrapping_byte_add(block.start as usize * step)
    };
    // SAFETY: the caller's promise.
    unsafe {
        call!(cublasGemmStridedBatchedEx(
            handle,
            operation(a),
            operation(b),
            m,
            n,
            block.end - block.start,
            alpha,
            start(a, !a.transposed),
            data_type(a.dtype),
            a.pitch,
            a.batch_stride,
            start(b, b.transposed),
            data_type(b.dtype),
            b.pitch,
            b.batch_stride,
            beta,
            call.pointer(d.index),
            data_type(d.dtype),
            d.pitch,
            d.batch_stride,
            batch,
            compute_type(problem),
            sys::cublasGemmAlgo_t::CUBLAS_GEMM_DEFAULT,
        ))
    }
}

/// # Safety
/// As for [`gemm`].
unsafe fn gemv(
    handle: cublasHandle_t,
    &Gemv { matrix, x, y }: &Gemv,
    [alpha, beta]: [*const c_void; 2],
    call: &Call<'_>,
) -> Result<()> {
    macro_rules! typed {
        ($function:ident) => {
            call!($function(
                handle,
                operation(matrix),
                matrix.shape[0],
                matrix.shape[1],
                alpha.cast(),
                call.pointer(matrix.index),
                matrix.pitch,
                call.pointer(x.0),
                x.1,
                beta.cast(),
                call.pointer(y.0),
                y.1,
            ))
        };
    }
    // SAFETY: the caller's promise, and each arm names the operands' own type.
    unsafe {
        match matrix.dtype {
            DType::F32 => typed!(cublasSgemv_v2),
            DType::F64 => typed!(cublasDgemv_v2),
            DType::C32 => typed!(cublasCgemv_v2),
            _ => typed!(cublasZgemv_v2),
        }
    }
}
