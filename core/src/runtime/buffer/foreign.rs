//! Buffers over memory that other code allocated, and pointers for other code to use.

use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;

use kernweave_provider::{Error, ErrorKind, Result, TensorType};

use super::{Buffer, Source};
use crate::Heap;
use crate::backend::{ALIGNMENT, Address, Backend, Interop, Memory};
use crate::called;
use crate::size::checked_bytes;

/// The owner goes last, once the work on the memory has ended.
struct Imported {
    memory: Box<dyn Memory>,
    _owner: Box<dyn Any + Send + Sync>,
}

impl Memory for Imported {
    fn address(&self) -> Address {
        self.memory.address()
    }
}

pub(crate) fn interop(backend: &dyn Backend) -> Result<&dyn Interop> {
    backend.interop().ok_or_else(|| {
        let problem = format!("{} has no pointers or streams to share", backend.info().name);
        Error::new(ErrorKind::Unavailable, problem).with_help("copy with `read` and `write`")
    })
}

impl Buffer {
    /// The address of the first element: a device pointer on CUDA, and a host pointer on the CPU.
    ///
    /// It is valid while the buffer lives. Kernweave does not see what other code does with it, so
    /// order the two by waiting, or with [`Plan::submit_on`](crate::Plan::submit_on).
    #[track_caller]
    pub fn as_ptr(&self) -> Result<*mut c_void> {
        called("as_ptr", || interop(&**self.backend()).map(|_| self.address().pointer()))
    }

    /// # Safety
    /// As for `Device::import`.
    pub(crate) unsafe fn imported(
        heap: &Arc<Heap>,
        start: *mut c_void,
        ty: TensorType,
        is_read_only: bool,
        _owner: Box<dyn Any + Send + Sync>,
    ) -> Result<Self> {
        let (interop, bytes) = (interop(&*heap.backend)?, checked_bytes(&ty)?);
        if bytes == 0 {
            return Self::zeroed(heap, ty);
        }
        if start.is_null() || start.addr().checked_add(bytes).is_none() {
            return Err(Error::new(ErrorKind::Argument, format!("{start:p} cannot point to {ty}"))
                .with_help("give the address of the first element"));
        }
        if !start.addr().is_multiple_of(ty.dtype().size()) {
            let problem = format!("{start:p} is not aligned to an element of {}", ty.dtype());
            return Err(Error::new(ErrorKind::Access, problem).with_help("`upload` a copy"));
        }
        let memory = Box::new(Imported { memory: interop.adopt(start, bytes)?, _owner });
        Ok(Self::over(heap, memory, ty, bytes, Source::Imported { is_read_only }))
    }

    /// The largest power of two, up to 256, that its address is a multiple of. Only imported memory
    /// has less than 256, and needs [`Graph::input_strided`](crate::Graph::input_strided).
    pub fn alignment(&self) -> usize {
        let start = if self.is_imported() { self.address().pointer().addr() } else { 0 };
        1 << (start | ALIGNMENT).trailing_zeros()
    }

    pub(crate) fn is_imported(&self) -> bool {
        self.0.source != Source::Own
    }

    /// Whether the two share any memory.
    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let start = |buffer: &Self| buffer.address().pointer().addr();
        let reaches = |a: &Self, b: &Self| start(b) < start(a) + a.0.bytes && !b.is_empty();
        self.allocation() == other.allocation()
            || (self.is_imported() || other.is_imported())
                && Arc::ptr_eq(self.backend(), other.backend())
                && reaches(self, other)
                && reaches(other, self)
    }
}
