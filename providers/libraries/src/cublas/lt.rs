//! A product with its epilogue, through cuBLASLt. The heuristic runs once, in `prepare`.

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::cublaslt::sys::cublasLtEpilogue_t::*;
use cudarc::cublaslt::sys::cublasLtMatmulAlgoConfigAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatmulDescAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatmulPreferenceAttributes_t::*;
use cudarc::cublaslt::sys::cublasLtMatrixLayoutAttribute_t::*;
use cudarc::cublaslt::sys::{self, cublasStatus_t};
use kernweave_provider::matmul::Activation;
use kernweave_provider::{Call, Error, ErrorKind, Prepared, Result, Setup};

use super::issues::{OF_TMA_KERNELS, TMA_ALGORITHM, TmaKernel};
use super::library::{self, PerDevice, call, installed, type_tables, workspace_limit};
use super::problem::{BIAS_ALIGNMENT, GemmOperand, GemmProblem};
use super::scales::{SCALE_ALIGNMENT, Scales, Scaling};
use super::{LT_SUGGESTIONS, handle};

type_tables!();

const SCALE_POINTERS: [sys::cublasLtMatmulDescAttributes_t; 2] =
    [CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, CUBLASLT_MATMUL_DESC_B_SCALE_POINTER];
const SCALE_MODES: [sys::cublasLtMatmulDescAttributes_t; 2] =
    [CUBLASLT_MATMUL_DESC_A_SCALE_MODE, CUBLASLT_MATMUL_DESC_B_SCALE_MODE];

struct Handle(sys::cublasLtHandle_t);

// SAFETY: a cuBLASLt handle has no state that a call changes, and is documented as thread-safe.
unsafe impl Send for Handle {}
// SAFETY: as for `Send`.
unsafe impl Sync for Handle {}

/// One of cuBLASLt's descriptors, whose attributes are named by `A`.
struct Descriptor<T, A> {
    raw: *mut T,
    set: unsafe extern "C" fn(*mut T, A, *const c_void, usize) -> cublasStatus_t,
    destroy: unsafe extern "C" fn(*mut T) -> cublasStatus_t,
}

// SAFETY: a descriptor is plain host memory.
unsafe impl<T, A> Send for Descriptor<T, A> {}

impl<T, A: Copy + std::fmt::Debug> Descriptor<T, A> {
    fn set<V>(&self, attribute: A, value: V) -> Result<()> {
        // SAFETY: the library copies the value, and refuses one of the wrong size.
        match unsafe { (self.set)(self.raw, attribute, (&raw const value).cast(), size_of::<V>()) }
        {
            cublasStatus_t::CUBLAS_STATUS_SUCCESS => Ok(()),
            status => Err(Error::new(
                ErrorKind::Provider,
                format!("setting {attribute:?} failed with {status:?}"),
            )),
        }
    }
}

impl<T, A> Drop for Descriptor<T, A> {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        unsafe { (self.destroy)(self.raw) };
    }
}

type Operation = Descriptor<sys::cublasLtMatmulDescOpaque_t, sys::cublasLtMatmulDescAttributes_t>;
type Layout = Descriptor<sys::cublasLtMatrixLayoutOpaque_t, sys::cublasLtMatrixLayoutAttribute_t>;
type Preference =
    Descriptor<sys::cublasLtMatmulPreferenceOpaque_t, sys::cublasLtMatmulPreferenceAttributes_t>;

pub(super) struct Matmul {
    problem: GemmProblem,
    handle: &'static Handle,
    /// If any scales must be copied first.
    stager: Option<handle::Handle>,
    operation: Operation,
    /// Of `a`, `b`, `c` and `d`.
    layouts: [Layout; 4],
    choice: sys::cublasLtMatmulHeuristicResult_t,
}

impl Matmul {
    pub fn new(problem: GemmProblem, suggestion: usize, setup: &Setup<'_>) -> Result<Self> {
        static HANDLES: PerDevice<Handle> = PerDevice::new();
        let handle = HANDLES.get(setup, || {
            let mut handle = null_mut();
            // SAFETY: the out-pointer is to a local, and the device's context is current.
            unsafe { call!(lt.cublasLtCreate(&mut handle)) }.map(|()| Handle(handle))
        })?;
        let (operation, preference) = (operation(&problem)?, preference(&problem, setup)?);
        let [a, b, c, d] = operands(&problem).map(|operand| layout(operand, problem.batch));
        let layouts = [a?, b?, c?, d?];
        let [a, b, c, d] = layouts.each_ref().map(|layout| layout.raw);

        let mut found = 0;
        // SAFETY: zeros are a valid result, the array has the room asked for, and all else is live.
        let suggestions = unsafe {
            let mut suggestions = [std::mem::zeroed(); LT_SUGGESTIONS];
            let (room, results) = (LT_SUGGESTIONS as i32, suggestions.as_mut_ptr());
            call!(lt.cublasLtMatmulAlgoGetHeuristic(
                handle.0,
                operation.raw,
                a,
                b,
                c,
                d,
                preference.raw,
                room,
                results,
                &mut found
            ))?;
            suggestions
        };
        let mut failure = format!("cuBLASLt has {found} algorithms for this");
        let mut sound = Vec::new();
        for suggested in &suggestions[..found as usize] {
            match known_issue(&problem, &suggested.algo, setup)? {
                Some(reason) => failure = reason,
                None => sound.push(*suggested),
            }
        }
        let choice =
            *sound.get(suggestion).ok_or_else(|| Error::new(ErrorKind::Provider, failure))?;
        let stager = (staged_bytes(&problem) > 0).then(|| handle::Handle::of(setup)).transpose()?;
        Ok(Self { problem, handle, stager, operation, layouts, choice })
    }
}

impl Prepared for Matmul {
    fn workspace_bytes(&self) -> usize {
        staged_bytes(&self.problem) + self.choice.workspaceSize
    }

    fn is_stateless(&self) -> bool {
        true
    }

    fn needs_idle_drop(&self) -> bool {
        false
    }

    unsafe fn enqueue(&mut self, call: &Call<'_>) -> Result<()> {
        let problem = &self.problem;
        if let Some(bias) = problem.bias {
            self.operation.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, call.pointer::<c_void>(bias))?;
        }
        let mut workspace = call.workspace();
        for (attribute, scales) in SCALE_POINTERS.into_iter().zip(&problem.scales) {
            // SAFETY: the caller's promise, and the workspace starts with room for each side's.
            let staged = unsafe { scales.stage(self.stager.as_ref(), call, workspace) }?;
            self.operation.set(attribute, staged)?;
            workspace = workspace.wrapping_byte_add(scales.staged_bytes());
        }
        let [a, b, c, d] = operands(problem).map(|operand| call.pointer(operand.index));
        let [a_layout, b_layout, c_layout, d_layout] =
            self.layouts.each_ref().map(|layout| layout.raw);
        let (alpha, beta) = (problem.scale(problem.alpha), problem.scale(problem.beta));
        // SAFETY: the layouts describe the caller's pointers, and the scales are read at once.
        unsafe {
            call!(lt.cublasLtMatmul(
                self.handle.0,
                self.operation.raw,
                alpha.as_ptr(),
                a,
                a_layout,
                b,
                b_layout,
                beta.as_ptr(),
                c,
                c_layout,
                d,
                d_layout,
                &self.choice.algo,
                workspace,
                self.choice.workspaceSize,
                call.stream().cast(),
            ))
        }
    }
}

fn staged_bytes(problem: &GemmProblem) -> usize {
    problem.scales.iter().map(Scales::staged_bytes).sum()
}

/// Why this release of cuBLASLt must not run the `problem` with that `algorithm`.
fn known_issue(
    problem: &GemmProblem,
    algorithm: &sys::cublasLtMatmulAlgo_t,
    setup: &Setup<'_>,
) -> Result<Option<String>> {
    let setting = |attribute| {
        let (mut value, mut written) = (0_i32, 0);
        let (place, room) = ((&raw mut value).cast(), size_of::<i32>());
        // SAFETY: the out-pointers are to locals, and the value's size is given.
        unsafe {
            call!(lt.cublasLtMatmulAlgoConfigGetAttribute(
                algorithm,
                attribute,
                place,
                room,
                &mut written
            ))
        }
        .map(|()| value)
    };
    if setting(CUBLASLT_ALGO_CONFIG_ID)? != TMA_ALGORITHM {
        return Ok(None);
    }
    let kernel = TmaKernel::new(problem, Some(setting(CUBLASLT_ALGO_CONFIG_SPLITK_NUM)?));
    Ok(installed(setup.target()).check(OF_TMA_KERNELS, &kernel).err())
}

/// Without a residual, `d` stands in for `c`, which a `beta` of zero keeps from being read.
fn operands(problem: &GemmProblem) -> [GemmOperand; 4] {
    [problem.a, problem.b, problem.c.unwrap_or(problem.d), problem.d]
}

fn operation(problem: &GemmProblem) -> Result<Operation> {
    let mut raw = null_mut();
    // SAFETY: the out-pointer is to a local.
    unsafe {
        call!(lt.cublasLtMatmulDescCreate(
            &mut raw,
            compute_type(problem),
            data_type(problem.scale_type())
        ))
    }?;
    let operation = Operation {
        raw,
        set: library::get()?.lt.cublasLtMatmulDescSetAttribute?,
        destroy: library::get()?.lt.cublasLtMatmulDescDestroy?,
    };
    // CUBLAS_OP_N is 0, and CUBLAS_OP_T is 1.
    operation.set(CUBLASLT_MATMUL_DESC_TRANSA, i32::from(problem.a.transposed))?;
    operation.set(CUBLASLT_MATMUL_DESC_TRANSB, i32::from(problem.b.transposed))?;
    let epilogue = match (problem.bias.is_some(), problem.activation) {
        (false, None) => CUBLASLT_EPILOGUE_DEFAULT,
        (true, None) => CUBLASLT_EPILOGUE_BIAS,
        (false, Some(Activation::Relu)) => CUBLASLT_EPILOGUE_RELU,
        (true, Some(Activation::Relu)) => CUBLASLT_EPILOGUE_RELU_BIAS,
        (false, Some(Activation::GeluTanh)) => CUBLASLT_EPILOGUE_GELU,
        (true, Some(Activation::GeluTanh)) => CUBLASLT_EPILOGUE_GELU_BIAS,
        (_, Some(other)) => {
            return Err(Error::new(ErrorKind::Provider, format!("cuBLASLt has no {other:?}")));
        }
    };
    operation.set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue)?;
    if problem.bias.is_some() {
        // The heuristic looks at this pointer's alignment, and the real one is not known yet.
        operation.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, BIAS_ALIGNMENT)?;
    }
    // These stand in likewise. A scale that is never set counts as one.
    for (nth, scales) in problem.scales.iter().enumerate() {
        use sys::cublasLtMatmulMatrixScale_t::*;
        operation.set(SCALE_POINTERS[nth], SCALE_ALIGNMENT)?;
        let mode = match scales.scaling {
            // Older releases have no modes.
            Scaling::Whole => continue,
            Scaling::EachLine => CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F,
            Scaling::EachBlock => CUBLASLT_MATMUL_MATRIX_SCALE_VEC128_32F,
            Scaling::EachTile => CUBLASLT_MATMUL_MATRIX_SCALE_BLK128x128_32F,
        };
        operation.set(SCALE_MODES[nth], mode)?;
    }
    if problem.is_fp8() {
        // Fast accumulation never promotes the tensor cores' accumulators to f32.
        operation.set(CUBLASLT_MATMUL_DESC_FAST_ACCUM, 0_i8)?;
    }
    Ok(operation)
}

fn layout(operand: GemmOperand, batch: i32) -> Result<Layout> {
    let (mut raw, [rows, columns]) = (null_mut(), operand.shape.map(|size| size as u64));
    // SAFETY: the out-pointer is to a local.
    unsafe {
        call!(lt.cublasLtMatrixLayoutCreate(
            &mut raw,
            data_type(operand.dtype),
            rows,
            columns,
            operand.pitch.into()
        ))
    }?;
    let layout = Layout {
        raw,
        set: library::get()?.lt.cublasLtMatrixLayoutSetAttribute?,
        destroy: library::get()?.lt.cublasLtMatrixLayoutDestroy?,
    };
    layout.set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch)?;
    layout.set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, operand.batch_stride)?;
    Ok(layout)
}

fn preference(problem: &GemmProblem, setup: &Setup<'_>) -> Result<Preference> {
    let mut raw = null_mut();
    // SAFETY: the out-pointer is to a local.
    unsafe { call!(lt.cublasLtMatmulPreferenceCreate(&mut raw)) }?;
    let preference = Preference {
        raw,
        set: library::get()?.lt.cublasLtMatmulPreferenceSetAttribute?,
        destroy: library::get()?.lt.cublasLtMatmulPreferenceDestroy?,
    };
    preference.set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, workspace_limit(setup) as u64)?;
    // The other schemes add the parts of a split K in the result's type.
    let wide_sums = sys::cublasLtReductionScheme_t::CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
    preference.set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, wide_sums)?;
    // Left alone, the heuristic assumes 256 bytes.
    let alignments = [
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES,
    ];
    for (attribute, operand) in alignments.into_iter().zip(operands(problem)) {
        preference.set(attribute, operand.alignment)?;
    }
    Ok(preference)
}
