//! What the host lends to a provider that brings device code or state of its own.

use std::ffi::c_void;
use std::sync::Arc;
use std::time::Duration;

use crate::Result;
use crate::host::{
    AS_CALLBACK, CompilerAccess, KernelAccess, MemoryAccess, ModuleAccess, SourceParts,
};

/// CUDA C++ to compile, or for a Metal device source in its language, which takes no options or headers.
#[derive(Clone, Debug)]
#[must_use]
pub struct Source(SourceParts);

impl Source {
    /// The whole text of one translation unit.
    pub fn new(text: impl Into<String>) -> Self {
        Self(SourceParts { text: text.into(), ..SourceParts::default() })
    }

    /// Adds options for NVRTC, after those of the target and the user's profile.
    pub fn options(mut self, options: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.0.options.extend(options.into_iter().map(Into::into));
        self
    }

    /// Adds folders to look for headers in. The cache cannot see their contents, so `version` must
    /// change whenever those do.
    pub fn headers(mut self, folders: impl IntoIterator<Item = String>, version: &str) -> Self {
        self.0.include.extend(folders);
        self.0.header_version += version;
        self
    }

    /// Marks a long build. The user is told of it by `name`, and only so many run at once as fit
    /// in the memory at hand.
    pub fn heavy(mut self, name: impl Into<String>, time: Duration, memory_bytes: u64) -> Self {
        self.0.heavy = Some((name.into(), time, memory_bytes));
        self
    }
}

/// The device's compiler. Results are cached on disk, and threads that ask for the same one at
/// once share the work.
#[derive(Clone, Copy)]
pub struct Compiler<'a>(pub(crate) &'a dyn CompilerAccess);

impl<'a> Compiler<'a> {
    /// The types and helpers that must precede a [device function](crate::GraphView::device_function).
    pub fn prelude(self) -> &'a str {
        self.0.prelude()
    }

    /// An image for [`Setup::load`](crate::Setup::load).
    pub fn compile(self, source: &Source) -> Result<Vec<u8>> {
        self.0.compile(&source.0, false)
    }

    /// LTO-IR, for [`link`](Self::link).
    pub fn compile_for_linking(self, source: &Source) -> Result<Vec<u8>> {
        self.0.compile(&source.0, true)
    }

    /// LTO-IR, for a library that links it by itself. It fails if that link could get the code wrong.
    pub fn compile_callback(self, source: &Source) -> Result<Vec<u8>> {
        self.compile_for_linking(&source.clone().options([AS_CALLBACK]))
    }

    /// Optimises the `parts` as one program, and gives its image.
    pub fn link(self, parts: &[&[u8]]) -> Result<Vec<u8>> {
        self.0.link(parts)
    }
}

/// Device memory, 256-byte aligned. Drop it in `prepare` or with its step, and never in `enqueue`.
pub struct Memory(pub(crate) Box<dyn MemoryAccess>);

impl Memory {
    /// Its first byte.
    pub fn pointer(&self) -> *mut c_void {
        self.0.pointer()
    }
}

/// An image on the device.
#[derive(Clone)]
pub struct Module(pub(crate) Arc<dyn ModuleAccess>);

impl Module {
    /// The `extern "C"` kernel of this name, which is launched with so much dynamic shared memory.
    /// It keeps the module loaded.
    pub fn kernel(&self, name: &str, shared_bytes: usize) -> Result<Kernel> {
        self.0.clone().kernel(name, shared_bytes).map(Kernel)
    }

    /// In `prepare`: waits for the default stream, and reads the `extern "C"` variable of this name.
    pub fn read(&self, name: &str) -> Result<Vec<u8>> {
        self.0.read(name)
    }

    /// The `CUtensorMap` through which TMA reads `tiling` of the tensor at `address`.
    pub fn tensor_map(&self, tiling: &Tiling, address: *const c_void) -> Result<[u8; 128]> {
        self.0.tensor_map(tiling, address)
    }
}

/// A kernel that takes one struct by value.
pub struct Kernel(Box<dyn KernelAccess>);

impl Kernel {
    /// Puts a launch on the `CUstream`.
    ///
    /// On Metal the struct holds only pointers, and the kernel gets each as the buffer of its index.
    /// It follows the earlier launches of its `enqueue`, and elsewhere has ended when this returns.
    ///
    /// # Safety
    /// `argument` holds the whole struct, and the kernel is sound for it and for these sizes.
    pub unsafe fn launch(
        &self,
        stream: *mut c_void,
        groups: [u32; 3],
        threads: u32,
        argument: &[u8],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.launch(stream, groups, threads, argument) }
    }

    /// The same, but from Hopper on the kernel may start while the one before it still runs. In a plugin it never does.
    ///
    /// # Safety
    /// As for [`launch`](Self::launch). Every thread passes the prelude's `AWAIT_EARLIER_KERNELS()` before it
    /// touches global memory, and what the same `enqueue` launches before it are kernels.
    pub unsafe fn launch_early(
        &self,
        stream: *mut c_void,
        groups: [u32; 3],
        threads: u32,
        argument: &[u8],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.launch_early(stream, groups, threads, argument) }
    }
}

/// How a tensor is cut into boxes for TMA. What lies outside it reads as zero.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Tiling {
    /// The bytes in one element.
    pub element_bytes: usize,
    /// For each axis, from the contiguous one outwards: its size, its stride in elements, and the
    /// size of a box along it.
    pub axes: Vec<[usize; 3]>,
    /// The span in bytes over which shared memory is swizzled: 0, 32, 64 or 128.
    pub swizzle_bytes: usize,
    /// The elements are `f32`, and are rounded to TF32 on the way.
    pub rounds_to_tf32: bool,
}

impl Tiling {
    /// What a tensor map's place in a kernel's arguments must be a multiple of.
    pub const MAP_ALIGNMENT: usize = 64;

    /// A tiling that copies elements as they are.
    pub fn new(element_bytes: usize, axes: Vec<[usize; 3]>, swizzle_bytes: usize) -> Self {
        Self { element_bytes, axes, swizzle_bytes, rounds_to_tf32: false }
    }
}
