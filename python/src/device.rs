//! A device, with its providers.

use std::ffi::c_void;
use std::path::PathBuf;
use std::ptr::with_exposed_provenance_mut;
use std::sync::Arc;
use std::thread;

use kernweave::{Buffer, DType, DeviceKind, Plugin};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::convert::Type;
use crate::detached::Detached;
use crate::errors::Result;
use crate::provider::PythonProvider;

#[pyclass(frozen)]
#[derive(Clone)]
pub struct Device(
    pub kernweave::Device,
    /// The file for its bundle. Threads take turns, so that the last to write it has all.
    Option<Arc<Mutex<PathBuf>>>,
);

/// Memory for a result. It is freed with its last clone.
#[pyclass(frozen)]
#[derive(Clone)]
pub struct Allocation(#[expect(dead_code, reason = "it is only kept alive")] Arc<Owned>);

/// A constant's elements on one device, for any number of graphs.
#[pyclass(frozen)]
pub struct Constant(pub Detached<Buffer>);

struct Owned {
    buffer: Option<Buffer>,
    is_on_gpu: bool,
}

impl Drop for Owned {
    fn drop(&mut self) {
        // Freeing waits for any capture, in which a provider may need the interpreter's lock.
        if let Some(buffer) = self.buffer.take_if(|_| self.is_on_gpu) {
            _ = thread::Builder::new().spawn(|| drop(buffer));
        }
    }
}

#[pymethods]
impl Device {
    #[new]
    #[expect(clippy::too_many_arguments, reason = "they are the options of a device")]
    fn new(
        py: Python<'_>,
        name: Option<&str>,
        target: Option<&str>,
        plugins: Vec<PathBuf>,
        providers: Vec<PythonProvider>,
        bundle: Option<PathBuf>,
        save_bundle: Option<PathBuf>,
        may_compile: bool,
    ) -> Result<Self> {
        py.detach(|| {
            let mut builder = kernweave::Device::builder();
            for file in plugins {
                // SAFETY: by naming the file, the user vouches for it.
                builder = builder.plugin(unsafe { Plugin::load(file) }?);
            }
            builder = providers.into_iter().fold(builder, |builder, it| builder.provider(it));
            builder = target.into_iter().fold(builder, |builder, target| builder.target(target));
            if let Some(file) = bundle {
                // SAFETY: by naming the file, the user vouches for it.
                builder = unsafe { builder.bundle(file) };
            }
            if save_bundle.is_some() {
                builder = builder.collect_bundle();
            }
            if !may_compile {
                builder = builder.forbid_compiling();
            }
            let device = match name {
                Some(name) => builder.open(name),
                None => builder.best(),
            }?;
            Ok(Self(device, save_bundle.map(|file| Arc::new(Mutex::new(file)))))
        })
    }

    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    fn constant(
        &self,
        py: Python<'_>,
        place: Place,
        dtype: Type,
        shape: Vec<usize>,
        owner: Py<PyAny>,
    ) -> Result<Constant> {
        // SAFETY: the package gives a dense copy of its own, which the owner keeps.
        let buffer = py.detach(|| unsafe { self.buffer_at(place, dtype.get(), &shape, owner) })?;
        Ok(Constant(buffer.into()))
    }

    fn allocate(&self, py: Python<'_>, dtype: Type, len: usize) -> Result<(usize, Allocation)> {
        py.detach(|| {
            let buffer = self.0.zeros(dtype.get(), [len])?;
            let address = buffer.as_ptr()?.expose_provenance();
            let owned = Owned { buffer: Some(buffer), is_on_gpu: !self.is_host() };
            Ok((address, Allocation(Arc::new(owned))))
        })
    }
}

impl Device {
    /// Brings its bundle up to date, if it has one.
    pub fn save_bundle(&self) -> kernweave::Result<()> {
        self.1.iter().try_for_each(|file| self.0.save_bundle(&*file.lock()))
    }

    pub fn is_host(&self) -> bool {
        matches!(self.0.kind(), DeviceKind::Cpu | DeviceKind::Check)
    }

    /// A buffer with the elements at `address`. It shares them, unless they are `on_host` and this
    /// device is not.
    ///
    /// # Safety
    /// The elements are valid whenever the buffer is used.
    pub unsafe fn buffer_at(
        &self,
        (address, on_host): Place,
        dtype: DType,
        shape: &[usize],
        owner: impl Send + Sync + 'static,
    ) -> kernweave::Result<Buffer> {
        // SAFETY: the caller's promise.
        unsafe {
            if on_host && !self.is_host() {
                let bytes = shape.iter().product::<usize>() * dtype.size();
                return self.0.upload_bytes(host_bytes(address, bytes), dtype, shape);
            }
            self.0.import(pointer(address), dtype, shape, owner)
        }
    }
}

/// An array's address, and whether that is the host's.
pub type Place = (usize, bool);

pub fn pointer(address: usize) -> *mut c_void {
    with_exposed_provenance_mut(address)
}

/// # Safety
/// So many bytes at `address` are valid for `'a`. An empty array may have any address.
pub unsafe fn host_bytes<'a>(address: usize, len: usize) -> &'a [u8] {
    // SAFETY: the caller's promise.
    if len == 0 { &[] } else { unsafe { std::slice::from_raw_parts(pointer(address).cast(), len) } }
}
