//! A device as everything above sees it: its back end, memory, providers and cache.

pub(crate) mod arena;
pub mod backend;
pub(crate) mod buffer;
pub mod cache;
mod capabilities;
pub(crate) mod element;
mod errors;
pub(crate) mod faults;
mod heap;
pub mod machine;
pub mod registered;
mod repacked;
pub mod size;
pub(crate) mod staging;

use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;

pub use arena::Arena;
use backend::{Backend, Codegen, Function, Progress, to_standard_error};
use buffer::check_data;
pub use buffer::{Buffer, Pinned, Region};
use cache::{Bundling, Cache};
pub use element::Element;
use element::as_bytes;
pub use errors::{called, is_near, unknown_name};
pub use heap::{Heap, MemoryUsage};
use kernweave_jit::ir::Kernel;
use kernweave_provider::{DType, Result, TensorType};
use registered::Registered;

pub struct Runtime {
    pub backend: Arc<dyn Backend>,
    pub heap: Arc<Heap>,
    /// Those that serve other kinds of device too, so that pinning one can be explained.
    pub providers: Vec<Arc<Registered>>,
    pub progress: Box<Progress>,
    /// The fallbacks that every explanation must mention.
    pub notes: Vec<String>,
    pub(crate) cache: Cache,
}

impl Runtime {
    pub fn new(heap: Arc<Heap>, providers: Vec<Arc<Registered>>, cache: Cache) -> Self {
        let backend = heap.backend.clone();
        let uncached = cache.folder().err().map(|why| format!("nothing is cached: {why}"));
        let cache = cache.for_device(&backend.info().fingerprint);
        // With a bundle, only a plan that it lacks is told.
        let uncompiled =
            backend.platform().missing_compiler.filter(|_| !cache.bundling().has_bundle());
        let notes = backend.info().note.iter().cloned().chain(uncompiled).chain(uncached).collect();
        Self { backend, heap, providers, progress: Box::new(to_standard_error), notes, cache }
    }

    #[track_caller]
    pub fn zeros(&self, dtype: DType, shape: &[usize]) -> Result<Buffer> {
        called("zeros", || Buffer::zeroed(&self.heap, TensorType::new(dtype, shape)))
    }

    #[track_caller]
    pub fn pinned<T: Element>(&self, len: usize) -> Result<Pinned<T>> {
        called("pinned", || Pinned::zeroed(&self.backend, len))
    }

    /// Compiles a kernel, or takes it from the cache, and loads it.
    pub(crate) fn load(&self, kernel: &Arc<Kernel>, codegen: &Codegen) -> Result<Function> {
        let device = self.backend.info();
        device.capabilities.admit(kernel, &device.name)?;
        self.backend.load(kernel, codegen, &self.cache)
    }

    pub fn bundling(&self) -> &Bundling {
        self.cache.bundling()
    }

    pub fn arena(&self) -> Arena {
        Arena::new(&self.heap)
    }

    /// # Safety
    /// As for `Device::import`.
    pub unsafe fn import(
        &self,
        start: *mut c_void,
        ty: TensorType,
        is_read_only: bool,
        owner: Box<dyn Any + Send + Sync>,
    ) -> Result<Buffer> {
        // SAFETY: the caller's promise.
        unsafe { Buffer::imported(&self.heap, start, ty, is_read_only, owner) }
    }

    #[track_caller]
    pub fn upload<T: Element>(&self, data: &[T], shape: &[usize]) -> Result<Buffer> {
        self.filled(TensorType::new(T::DTYPE, shape), Some(T::DTYPE), as_bytes(data))
    }

    #[track_caller]
    pub fn upload_bytes(&self, bytes: &[u8], dtype: DType, shape: &[usize]) -> Result<Buffer> {
        self.filled(TensorType::new(dtype, shape), None, bytes)
    }

    #[track_caller]
    fn filled(&self, ty: TensorType, host_type: Option<DType>, bytes: &[u8]) -> Result<Buffer> {
        called("upload", || {
            check_data(&ty, host_type, bytes)?;
            let buffer = Buffer::zeroed(&self.heap, ty)?;
            buffer.store(None, bytes).map(|()| buffer)
        })
    }
}
