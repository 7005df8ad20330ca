//! Loaded cubins, and launches of their kernels.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::driver::sys::{
    self, CUDA_KERNEL_NODE_PARAMS, CUfunction, CUlaunchAttribute, CUlaunchAttributeID,
    CUlaunchConfig, CUmodule, CUstream,
};
use kernweave_core::provider::host::{KernelAccess, ModuleAccess};
use kernweave_core::provider::services::Tiling;
use kernweave_core::provider::{Error, ErrorKind, Result};

use super::context::{Context, Current, cu, gate};
use super::driver::driver;
use super::targets::check_shared;
use super::{early_starts, ptx, tensor_map};

pub(super) struct Module {
    context: Arc<Context>,
    module: CUmodule,
    /// What a group of its kernels may have.
    most_shared_bytes: usize,
    /// Its target has programmatic dependent launch (PDL), so a kernel that means to wait does.
    has_pdl: bool,
}

// SAFETY: the driver's handles may be used from any thread on which the context is current.
unsafe impl Send for Module {}
// SAFETY: as for `Send`.
unsafe impl Sync for Module {}

/// One kernel of a module.
pub(super) struct Entry {
    module: Arc<Module>,
    function: CUfunction,
    /// The shared memory that the kernel does not declare itself.
    shared_bytes: u32,
}

// SAFETY: as for `Module`.
unsafe impl Send for Entry {}
// SAFETY: as for `Module`.
unsafe impl Sync for Entry {}

/// All of a generated or a foreign kernel's launch but its pointers.
pub(super) struct CudaLaunch {
    pub entry: Entry,
    pub groups: [u32; 3],
    pub threads: [u32; 3],
    /// Arguments by value, each with its position, in order.
    pub values: Vec<(usize, Vec<u8>)>,
    /// The position of a general kernel's numbers, which are such an argument too.
    pub numbers_at: Option<usize>,
    /// The kernel itself waits for the one before it, so it suits PDL.
    pub supports_pdl: bool,
}

impl Module {
    pub fn load(
        context: &Arc<Context>,
        image: &[u8],
        most_shared_bytes: usize,
        has_pdl: bool,
    ) -> Result<Arc<Self>> {
        let mended = ptx::mended(image, driver()?.version).map(|text| text + "\0");
        let image = mended.as_ref().map_or(image, String::as_bytes);
        let (current, _gate, mut module) = (context.enter()?, gate(), null_mut());
        // SAFETY: the image is from our compiler or vouched for, and the out-pointer is to a local.
        unsafe { cu!(current, cuModuleLoadData(&mut module, image.as_ptr().cast())) }?;
        Ok(Arc::new(Self { context: context.clone(), module, most_shared_bytes, has_pdl }))
    }

    pub fn entry(self: Arc<Self>, name: &str, shared_bytes: usize) -> Result<Entry> {
        check_shared(shared_bytes, self.most_shared_bytes)?;
        let (name, mut function) = (symbol(name)?, null_mut());
        let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the module is live, and the out-pointer is to a local.
        unsafe {
            let (current, _gate) = (self.context.enter()?, gate());
            cu!(current, cuModuleGetFunction(&mut function, self.module, name.as_ptr()))?;
            cu!(current, cuFuncSetAttribute(function, limit, shared_bytes as i32))?;
        }
        Ok(Entry { module: self, function, shared_bytes: shared_bytes as u32 })
    }
}

impl ModuleAccess for Module {
    fn kernel(self: Arc<Self>, name: &str, shared_bytes: usize) -> Result<Box<dyn KernelAccess>> {
        Ok(Box::new(self.entry(name, shared_bytes)?))
    }

    fn read(&self, name: &str) -> Result<Vec<u8>> {
        let (current, name, mut start, mut len) = (self.context.enter()?, symbol(name)?, 0, 0);
        // SAFETY: the out-pointers are to locals, and the copy has the variable's size.
        unsafe {
            cu!(current, cuModuleGetGlobal_v2(&mut start, &mut len, self.module, name.as_ptr()))?;
            let mut bytes = vec![0_u8; len];
            cu!(current, cuMemcpyDtoH_v2(bytes.as_mut_ptr().cast(), start, len)).map(|()| bytes)
        }
    }

    fn tensor_map(&self, tiling: &Tiling, address: *const c_void) -> Result<[u8; 128]> {
        tensor_map::encode(&self.context.enter()?, tiling, address)
    }
}

impl Drop for Module {
    fn drop(&mut self) {
        // SAFETY: whatever launches a kernel holds its module, and the queue is empty.
        let _ =
            self.context.quiesced(|current| unsafe { cu!(current, cuModuleUnload(self.module)) });
    }
}

impl Entry {
    /// A launch as a graph's node has it. It points to the `arguments`.
    pub fn node_parameters(
        &self,
        [[x, y, z], [tx, ty, tz]]: [[u32; 3]; 2],
        arguments: &mut [*mut c_void],
    ) -> CUDA_KERNEL_NODE_PARAMS {
        CUDA_KERNEL_NODE_PARAMS {
            func: self.function,
            gridDimX: x,
            gridDimY: y,
            gridDimZ: z,
            blockDimX: tx,
            blockDimY: ty,
            blockDimZ: tz,
            sharedMemBytes: self.shared_bytes,
            kernelParams: arguments.as_mut_ptr(),
            extra: null_mut(),
            kern: null_mut(),
            ctx: null_mut(),
        }
    }

    /// # Safety
    /// `arguments` point to exactly what the kernel takes, and it is sound for those and these sizes.
    /// With `pdl`, it waits for the kernel before it.
    pub unsafe fn enqueue(
        &self,
        current: &Current<'_>,
        stream: CUstream,
        [[x, y, z], [tx, ty, tz]]: [[u32; 3]; 2],
        arguments: &mut [*mut c_void],
        pdl: bool,
    ) -> Result<()> {
        // SAFETY: the caller's promise. Zeros are a valid attribute, and the driver copies that and
        // the arguments before it returns.
        unsafe {
            let mut overlap: CUlaunchAttribute = std::mem::zeroed();
            overlap.id = CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
            overlap.value.programmaticStreamSerializationAllowed = 1;
            let config = CUlaunchConfig {
                gridDimX: x,
                gridDimY: y,
                gridDimZ: z,
                blockDimX: tx,
                blockDimY: ty,
                blockDimZ: tz,
                sharedMemBytes: self.shared_bytes,
                hStream: stream,
                attrs: &mut overlap,
                numAttrs: pdl.into(),
            };
            cu!(
                current,
                cuLaunchKernelEx(&config, self.function, arguments.as_mut_ptr(), null_mut())
            )
        }
    }

    /// # Safety
    /// As for [`enqueue`](Self::enqueue), where the kernel takes one `argument`.
    unsafe fn enqueue_struct(
        &self,
        stream: *mut c_void,
        sizes: [[u32; 3]; 2],
        argument: &[u8],
        pdl: bool,
    ) -> Result<()> {
        let (current, arguments) =
            (self.module.context.enter()?, &mut [argument.as_ptr().cast_mut().cast()]);
        // SAFETY: the caller's promise.
        unsafe { self.enqueue(&current, stream.cast(), sizes, arguments, pdl) }
    }
}

impl KernelAccess for Entry {
    unsafe fn launch(
        &self,
        stream: *mut c_void,
        groups: [u32; 3],
        threads: u32,
        argument: &[u8],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.enqueue_struct(stream, [groups, [threads, 1, 1]], argument, false) }
    }

    unsafe fn launch_early(
        &self,
        stream: *mut c_void,
        groups: [u32; 3],
        threads: u32,
        argument: &[u8],
    ) -> Result<()> {
        let pdl = self.module.has_pdl && early_starts::admit(self.function);
        // SAFETY: the caller's promise.
        unsafe { self.enqueue_struct(stream, [groups, [threads, 1, 1]], argument, pdl) }
    }
}

fn symbol(name: &str) -> Result<CString> {
    CString::new(name).map_err(|_| Error::new(ErrorKind::Name, "a kernel's name has a NUL"))
}
