//! Dot products, norms and absolute sums, with the result left on the device.

use cudarc::cublas::sys::{self, cublasPointerMode_t};
use kernweave_provider::{Call, DType, Prepared, Result, Setup, Task, Value};
use serde::{Deserialize, Serialize};

use super::classic::data_type;
use super::handle::Handle;
use super::library::call;

/// Enough for the partial sums. Without any, cuBLAS would allocate under capture.
const WORKSPACE_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Kind {
    Dot,
    Norm,
    AbsoluteSum,
}

impl Kind {
    /// Each with its operation and its routine.
    pub const ALL: [(Self, &str, &str); 3] = [
        (Self::Dot, "dot", "cublasDotEx"),
        (Self::Norm, "norm", "cublasNrm2Ex"),
        (Self::AbsoluteSum, "abs_sum", "cublasAsumEx"),
    ];
}

/// Its operands are the vectors, and then the result.
#[derive(Serialize, Deserialize)]
pub(super) struct Sum {
    kind: Kind,
    dtype: DType,
    len: i32,
    strides: Vec<i32>,
}

impl Sum {
    /// Fails with the reason why cuBLAS cannot run the `task`.
    pub fn new(kind: Kind, task: Task<'_>) -> Result<Self, String> {
        let vectors = task.inputs();
        let (dtype, len) = (vectors[0].dtype(), vectors[0].layout().len());
        if task.results()[0].layout().len() > 1 {
            return Err("cuBLAS gives one sum of all the elements".to_owned());
        }
        if kind == Kind::AbsoluteSum && dtype.is_complex() {
            return Err("cuBLAS adds |re| + |im|, and not magnitudes".to_owned());
        }
        if dtype.size() < if kind == Kind::AbsoluteSum { 4 } else { 2 } {
            return Err(format!("cuBLAS has no such sum of {dtype}"));
        }
        let stride = |vector: &Value<'_>| {
            let stride = match vector.layout().merged().strides() {
                [] => 1,
                &[stride] if stride > 0 => stride,
                _ => return Err("cuBLAS needs one stride from each element to the next"),
            };
            i32::try_from(stride * len).or(Err("cuBLAS counts elements in 32 bits"))?;
            Ok(stride as i32)
        };
        if len == 0 {
            return Err("there is nothing to add".to_owned());
        }
        let strides = vectors.iter().map(stride).collect::<Result<_, _>>()?;
        Ok(Self { kind, dtype, len: len as i32, strides })
    }

    pub fn prepare(self, setup: &Setup<'_>) -> Result<impl Prepared + use<>> {
        Ok(PreparedSum { sum: self, handle: Handle::of(setup)? })
    }
}

struct PreparedSum {
    sum: Sum,
    handle: Handle,
}

impl Prepared for PreparedSum {
    fn workspace_bytes(&self) -> usize {
        WORKSPACE_BYTES
    }

    fn needs_idle_drop(&self) -> bool {
        false
    }

    unsafe fn enqueue(&mut self, call: &Call<'_>) -> Result<()> {
        let Sum { kind, dtype, len, ref strides } = self.sum;
        let result_type = if kind == Kind::Dot { dtype } else { dtype.real() };
        let [from, to, computed] = [dtype, result_type, result_type.computed_in()].map(data_type);
        let (x, stride, result) = (call.pointer(0), strides[0], call.pointer(strides.len()));
        let on_device = cublasPointerMode_t::CUBLAS_POINTER_MODE_DEVICE;
        // SAFETY: the sum describes the caller's pointers.
        unsafe {
            self.handle.with(call, WORKSPACE_BYTES, on_device, |handle| match kind {
                Kind::Dot => {
                    let (y, y_stride) = (call.pointer(1), strides[1]);
                    call!(cublasDotEx(
                        handle, len, x, from, stride, y, from, y_stride, result, to, computed
                    ))
                }
                Kind::Norm => {
                    call!(cublasNrm2Ex(handle, len, x, from, stride, result, to, computed))
                }
                Kind::AbsoluteSum => {
                    call!(cublasAsumEx(handle, len, x, from, stride, result, to, computed))
                }
            })
        }
    }
}
