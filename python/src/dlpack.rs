//! DLPack's capsules, in the versioned form and in the older one that JAX still uses.

use std::ffi::CStr;
use std::ptr::{NonNull, null_mut};
use std::sync::Arc;

use dlpark::DlpackFlags;
use dlpark::ffi::{
    DLDataType, DLDataTypeCode, DLDevice, DLDeviceType, DLManagedTensor, DLManagedTensorVersioned,
    DLPackVersion, DLTensor,
};
use pyo3::exceptions::PyBufferError;
use pyo3::ffi::{PyCapsule_GetPointer, PyCapsule_IsValid, PyObject};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict, PyTuple};

use crate::device::{Allocation, pointer};

/// The first with 8-bit floats.
const VERSION: DLPackVersion = DLPackVersion { major: 1, minor: 1 };

type Description<'py> = (usize, (u8, u32), Bound<'py, PyTuple>, Option<Bound<'py, PyTuple>>);

/// The address, the type's code and bits, the shape and the strides. The capsule is not consumed,
/// so it keeps the memory alive.
#[pyfunction]
pub fn describe<'py>(capsule: &Bound<'py, PyCapsule>) -> PyResult<Description<'py>> {
    // SAFETY: the capsule's name says what it points to, and every version starts with its number.
    let tensor = unsafe {
        match capsule.pointer_checked(Some(DLManagedTensorVersioned::NAME)) {
            Ok(managed) if managed.cast::<DLPackVersion>().as_ref().major != VERSION.major => {
                return Err(PyBufferError::new_err("the array is not of DLPack 1"));
            }
            Ok(managed) => &managed.cast::<DLManagedTensorVersioned>().as_ref().dl_tensor,
            Err(_) => {
                let managed = capsule.pointer_checked(Some(DLManagedTensor::NAME))?;
                &managed.cast::<DLManagedTensor>().as_ref().dl_tensor
            }
        }
    };
    let numbers = |start: *mut i64| {
        // SAFETY: a tensor's shape, and its strides if it has any, are as many as its axes.
        PyTuple::new(capsule.py(), (0..tensor.ndim.max(0)).map(|at| unsafe { *start.add(at as _) }))
    };
    let strides = (!tensor.strides.is_null()).then(|| numbers(tensor.strides)).transpose()?;
    let address = tensor.data.expose_provenance() + tensor.byte_offset as usize;
    let DLDataType { code, bits, lanes } = tensor.dtype;
    Ok((address, (code.0, u32::from(bits) * u32::from(lanes)), numbers(tensor.shape)?, strides))
}

/// Memory that any array library can wrap with its `from_dlpack`.
#[pyclass(frozen)]
pub struct Exported(Arc<Array>);

/// It holds no Python object, since a consumer may delete it on any thread. PyTorch even lets go of
/// the interpreter's lock to do so, which PyO3 cannot tell while it is calling a provider.
struct Array {
    address: usize,
    dtype: (u8, u8),
    shape: Vec<i64>,
    strides: Vec<i64>,
    device: (u32, i32),
    is_read_only: bool,
    _owner: Option<Allocation>,
}

#[pymethods]
impl Exported {
    #[new]
    fn new(
        address: usize,
        dtype: (u8, u8),
        axes: Vec<(i64, i64)>,
        device: (u32, i32),
        is_read_only: bool,
        owner: Option<&Allocation>,
    ) -> Self {
        let ((shape, strides), _owner) = (axes.into_iter().unzip(), owner.cloned());
        Self(Arc::new(Array { address, dtype, shape, strides, device, is_read_only, _owner }))
    }

    fn __dlpack_device__(&self) -> (u32, i32) {
        self.0.device
    }

    /// The package orders the work on it, so a consumer's stream needs no wait.
    #[pyo3(signature = (*, max_version = None, **_others))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        max_version: Option<(u32, u32)>,
        _others: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyCapsule>> {
        match max_version {
            Some((1.., _)) => capsule::<DLManagedTensorVersioned>(py, &self.0),
            _ => capsule::<DLManagedTensor>(py, &self.0),
        }
    }
}

impl Array {
    fn tensor(&self) -> DLTensor {
        DLTensor {
            data: pointer(self.address),
            device: DLDevice { device_type: DLDeviceType(self.device.0), device_id: self.device.1 },
            ndim: self.shape.len() as i32,
            dtype: DLDataType { code: DLDataTypeCode(self.dtype.0), bits: self.dtype.1, lanes: 1 },
            shape: self.shape.as_ptr().cast_mut(),
            strides: self.strides.as_ptr().cast_mut(),
            byte_offset: 0,
        }
    }
}

trait Managed: Sized {
    const NAME: &'static CStr;

    fn of(array: &Array) -> Self;
}

impl Managed for DLManagedTensor {
    const NAME: &'static CStr = c"dltensor";

    fn of(array: &Array) -> Self {
        Self { dl_tensor: array.tensor(), manager_ctx: null_mut(), deleter: Some(delete) }
    }
}

impl Managed for DLManagedTensorVersioned {
    const NAME: &'static CStr = c"dltensor_versioned";

    fn of(array: &Array) -> Self {
        Self {
            version: VERSION,
            manager_ctx: null_mut(),
            deleter: Some(delete),
            flags: if array.is_read_only { DlpackFlags::READ_ONLY } else { DlpackFlags::empty() },
            dl_tensor: array.tensor(),
        }
    }
}

/// It starts with the tensor, so one pointer serves for both.
#[repr(C)]
struct Held<M> {
    managed: M,
    _array: Arc<Array>,
}

fn capsule<'py, M: Managed>(
    py: Python<'py>,
    array: &Arc<Array>,
) -> PyResult<Bound<'py, PyCapsule>> {
    let held = Held { managed: M::of(array), _array: array.clone() };
    let held = NonNull::from(Box::leak(Box::new(held))).cast();
    // SAFETY: the pointer is valid until a consumer, or else the destructor, deletes it.
    unsafe { PyCapsule::new_with_pointer_and_destructor(py, held, M::NAME, Some(unconsumed::<M>)) }
}

unsafe extern "C" fn delete<M>(managed: *mut M) {
    // SAFETY: `capsule` leaked this box, and it is deleted once.
    drop(unsafe { Box::from_raw(managed.cast::<Held<M>>()) });
}

unsafe extern "C" fn unconsumed<M: Managed>(capsule: *mut PyObject) {
    // SAFETY: a consumer renames the capsule that it takes, so with this name it is still ours.
    unsafe {
        if PyCapsule_IsValid(capsule, M::NAME.as_ptr()) != 0 {
            delete(PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast::<M>());
        }
    }
}
