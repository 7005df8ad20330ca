//! Copies and lists of matrices, which the routines need around them.

use cudarc::driver::sys::{self as driver, CUDA_MEMCPY2D, CUmemorytype};
use kernweave_provider::Result;
use kernweave_provider::services::Kernel;

use super::api::Pointer;
use super::library::check;

pub(super) const LISTING: &str = include_str!("listing.cu");
const THREADS: usize = 256;

/// Some of a batch's matrices or lists, on the device.
#[derive(Clone, Copy)]
pub(super) struct Stack {
    pub first: Pointer,
    /// The bytes of each.
    pub pitch: usize,
    pub count: usize,
}

impl Stack {
    /// Enqueues a copy of the start of each to the start of its counterpart: as much as both hold.
    ///
    /// # Safety
    /// Both are valid on the `stream`'s device, and as many.
    pub unsafe fn copy_to(self, to: Self, stream: Pointer) -> Result<()> {
        let (bytes, device) = (self.pitch.min(to.pitch), CUmemorytype::CU_MEMORYTYPE_DEVICE);
        // SAFETY: the caller's promise.
        let status = unsafe {
            if self.pitch == to.pitch || self.count == 1 {
                driver::cuMemcpyDtoDAsync_v2(
                    to.first as u64,
                    self.first as u64,
                    bytes * self.count,
                    stream.cast(),
                )
            } else {
                let copy = CUDA_MEMCPY2D {
                    srcXInBytes: 0,
                    srcY: 0,
                    srcMemoryType: device,
                    srcHost: std::ptr::null(),
                    srcDevice: self.first as u64,
                    srcArray: std::ptr::null_mut(),
                    srcPitch: self.pitch,
                    dstXInBytes: 0,
                    dstY: 0,
                    dstMemoryType: device,
                    dstHost: std::ptr::null_mut(),
                    dstDevice: to.first as u64,
                    dstArray: std::ptr::null_mut(),
                    dstPitch: to.pitch,
                    WidthInBytes: bytes,
                    Height: self.count,
                };
                driver::cuMemcpy2DAsync_v2(&copy, stream.cast())
            }
        };
        check("a copy of matrices", status as i32)
    }

    /// Enqueues the writing of their `addresses`.
    ///
    /// # Safety
    /// The `kernel` is that of [`LISTING`], and there is room for an address of each.
    pub unsafe fn list(self, addresses: Pointer, kernel: &Kernel, stream: Pointer) -> Result<()> {
        let listing = [addresses as usize, self.first as usize, self.pitch, self.count];
        let groups = [self.count.div_ceil(THREADS) as u32, 1, 1];
        // SAFETY: the caller's promise, and that is the kernel's `Listing`.
        unsafe {
            kernel.launch(
                stream,
                groups,
                THREADS as u32,
                listing.map(usize::to_ne_bytes).as_flattened(),
            )
        }
    }
}
