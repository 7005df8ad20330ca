//! The one cuBLAS handle of each device.

use std::ptr::null_mut;

use cudarc::cublas::sys::{self, cublasHandle_t, cublasPointerMode_t};
use kernweave_provider::{Call, Result, Setup};
use parking_lot::Mutex;

use super::library::call;
use crate::per_device::PerDevice;

struct Raw(cublasHandle_t);

// SAFETY: a handle may move between threads, as long as one uses it at a time.
unsafe impl Send for Raw {}

pub(crate) struct Handle(&'static Mutex<Raw>);

impl Handle {
    pub fn of(setup: &Setup<'_>) -> Result<Self> {
        static HANDLES: PerDevice<Mutex<Raw>> = PerDevice::new();
        let create = || {
            let mut handle = null_mut();
            let wide_sums = sys::cublasMath_t::CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
            // SAFETY: the out-pointer is to a local, and the device's context is current.
            unsafe {
                call!(cublasCreate_v2(&mut handle))?;
                call!(cublasSetMathMode(handle, wide_sums))
                    .inspect_err(|_| _ = call!(cublasDestroy_v2(handle)))?;
            }
            Ok(Mutex::new(Raw(handle)))
        };
        HANDLES.get(setup, create).map(Self)
    }

    /// Lends the handle to `routine`. The stream, the workspace and where `scalars` lie are the
    /// handle's state, so nothing else uses it meanwhile.
    ///
    /// # Safety
    /// The call's workspace has this many bytes.
    pub unsafe fn with(
        &self,
        call: &Call<'_>,
        workspace_bytes: usize,
        scalars: cublasPointerMode_t,
        routine: impl FnOnce(cublasHandle_t) -> Result<()>,
    ) -> Result<()> {
        let handle = self.0.lock();
        // SAFETY: the caller's promise.
        unsafe {
            // Setting the stream discards the workspace, so the order matters.
            call!(cublasSetStream_v2(handle.0, call.stream().cast()))?;
            call!(cublasSetWorkspace_v2(handle.0, call.workspace(), workspace_bytes))?;
            call!(cublasSetPointerMode_v2(handle.0, scalars))?;
        }
        routine(handle.0)
    }
}
