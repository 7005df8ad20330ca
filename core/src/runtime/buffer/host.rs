//! Memory of the host's that copies go to and come from.

use std::alloc::{self, Layout};
use std::ptr::NonNull;

use kernweave_provider::{Error, ErrorKind, Result};

use crate::backend::{ALIGNMENT, Address, Backend, Memory};
use crate::runtime::machine::total_memory;

/// Zeroed, aligned bytes on the host.
pub(crate) struct HostBlock {
    memory: Box<dyn Memory>,
    len: usize,
}

impl HostBlock {
    pub fn pageable(len: usize) -> Result<Self> {
        Ok(Self { memory: Box::new(HostMemory::zeroed(len)?), len })
    }

    /// Pinned, if the device has DMA, which needs it so.
    pub fn for_copies(backend: &dyn Backend, len: usize) -> Result<Self> {
        match backend.dma() {
            Some(dma) => Ok(Self { memory: dma.allocate_pinned(len)?, len }),
            None => Self::pageable(len),
        }
    }

    pub fn len(&self) -> usize {
        self.len
    }

    pub fn pointer(&self) -> *mut u8 {
        self.memory.address().pointer().cast()
    }
}

/// An allocation from the process's own allocator.
pub struct HostMemory {
    start: NonNull<u8>,
    layout: Layout,
}

// SAFETY: the allocation belongs to no thread, and whoever takes its address orders the accesses.
unsafe impl Send for HostMemory {}
// SAFETY: as for `Send`.
unsafe impl Sync for HostMemory {}

impl HostMemory {
    /// So many bytes of zeros, aligned as a device's are.
    pub fn zeroed(bytes: usize) -> Result<Self> {
        // Aligning by hand lets the allocator hand out fresh pages without touching them.
        let layout = Layout::array::<u8>(bytes.saturating_add(ALIGNMENT)).ok();
        let allocate = |layout| {
            // SAFETY: the size is not zero.
            let start = NonNull::new(unsafe { alloc::alloc_zeroed(layout) })?;
            Some(Self { start, layout })
        };
        // A system that overcommits grants any size, and kills the process that uses it.
        let could_fit = total_memory().is_none_or(|total| bytes as u64 <= total);
        layout.filter(|_| could_fit).and_then(allocate).ok_or_else(|| no_room(bytes))
    }
}

pub(super) fn no_room(bytes: usize) -> Error {
    Error::new(ErrorKind::OutOfMemory, format!("the host has no room for {bytes} bytes"))
        .with_help("free some of its memory, or work on a part at a time")
}

impl Memory for HostMemory {
    fn address(&self) -> Address {
        Address {
            base: self.start.as_ptr().expose_provenance().next_multiple_of(ALIGNMENT),
            offset: 0,
        }
    }

    fn on_host(&self) -> Option<*mut std::ffi::c_void> {
        Some(self.address().pointer())
    }
}

impl Drop for HostMemory {
    fn drop(&mut self) {
        // SAFETY: this is the allocation's own layout, and work on the host ends with its call.
        unsafe { alloc::dealloc(self.start.as_ptr(), self.layout) };
    }
}
