//! Device memory that the user holds, and the copies to and from it.

mod foreign;
mod host;
mod pinned;
mod region;

use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;

pub(crate) use foreign::interop;
pub(crate) use host::HostBlock;
pub use host::HostMemory;
use kernweave_provider::{DType, Error, ErrorKind, Result, TensorType};
use parking_lot::{RwLock, RwLockReadGuard};
pub use pinned::Pinned;
pub use region::Region;

use crate::backend::{Address, Backend, Memory};
use crate::runtime::element::{Element, as_bytes};
use crate::runtime::repacked::Repacked;
use crate::size::checked_bytes;
use crate::{Heap, called};

/// Dense, 256-byte aligned device memory with an element type and a shape.
///
/// A clone is the same memory, and whatever uses a buffer keeps it alive. Every plan on its
/// device shares it without a copy. Reads, writes and runs take effect in the order submitted.
///
/// ```
/// # use kernweave::prelude::*;
/// # let device = Device::best()?;
/// let counts = device.upload(&[1, 2, 3], [3])?;
/// let graph = Graph::new();
/// let tensor = graph.buffer(&counts);
/// tensor.assign(tensor * 2);
///
/// let mut plan = device.compile(&graph)?;
/// plan.run()?;
/// plan.run()?;
/// assert_eq!(counts.read::<i32>()?, [4, 8, 12]);
/// # kernweave::Result::<()>::Ok(())
/// ```
#[derive(Clone)]
pub struct Buffer(Arc<Inner>);

struct Inner {
    backend: Arc<dyn Backend>,
    memory: Box<dyn Memory>,
    ty: TensorType,
    bytes: usize,
    source: Source,
    /// How many plans hold this as a constant. Writers share the lock while they queue.
    holds: RwLock<usize>,
    repacked: Arc<Repacked>,
    /// The buffer that this is the start of.
    whole: Option<Buffer>,
}

impl Inner {
    fn forget_copies(&self) {
        let start = self.memory.address().pointer().addr();
        self.repacked.forget(start..start.saturating_add(self.bytes));
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        self.forget_copies();
    }
}

/// The memory of a prefix, which its whole keeps alive.
struct Within(Address);

impl Memory for Within {
    fn address(&self) -> Address {
        self.0
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Source {
    Own,
    Imported { is_read_only: bool },
}

impl Buffer {
    pub(crate) fn zeroed(heap: &Arc<Heap>, ty: TensorType) -> Result<Self> {
        let bytes = checked_bytes(&ty)?;
        let memory = heap.allocate(bytes, format_args!("a buffer of {ty}"))?;
        Ok(Self::over(heap, memory, ty, bytes, Source::Own))
    }

    fn over(
        heap: &Heap,
        memory: Box<dyn Memory>,
        ty: TensorType,
        bytes: usize,
        source: Source,
    ) -> Self {
        let (backend, repacked) = (heap.backend.clone(), heap.repacked.clone());
        Self(Arc::new(Inner {
            backend,
            memory,
            ty,
            bytes,
            source,
            holds: RwLock::new(0),
            repacked,
            whole: None,
        }))
    }

    /// Its start, as a buffer of a `ty` that is no larger.
    pub(crate) fn prefix(&self, ty: &TensorType) -> Result<Self> {
        if *ty == self.0.ty {
            return Ok(self.clone());
        }
        let bytes = checked_bytes(ty)?;
        assert!(bytes <= self.0.bytes && self.0.whole.is_none());
        Ok(Self(Arc::new(Inner {
            backend: self.0.backend.clone(),
            memory: Box::new(Within(self.address())),
            ty: ty.clone(),
            bytes,
            source: self.0.source,
            holds: RwLock::new(0),
            repacked: self.0.repacked.clone(),
            whole: Some(self.clone()),
        })))
    }

    fn whole(&self) -> &Self {
        self.0.whole.as_ref().unwrap_or(self)
    }

    /// The element type.
    pub fn dtype(&self) -> DType {
        self.0.ty.dtype()
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        self.0.ty.shape()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.0.bytes / self.dtype().size()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.0.bytes == 0
    }

    /// The elements in a `range` of row-major positions, to read, write or copy apart from the rest.
    pub fn region(&self, range: impl RangeBounds<usize>) -> Region<'_> {
        Region::new(self, range)
    }

    /// Replaces the contents, in row-major order. `data` is finished with on return.
    #[track_caller]
    pub fn write<T: Element>(&self, data: &[T]) -> Result<()> {
        called("write", || self.store(Some(T::DTYPE), as_bytes(data)))
    }

    /// As [`write`](Self::write), from elements in the machine's byte order.
    #[track_caller]
    pub fn write_bytes(&self, bytes: &[u8]) -> Result<()> {
        called("write", || self.store(None, bytes))
    }

    /// Waits for the work submitted so far, and returns the contents in row-major order.
    #[track_caller]
    pub fn read<T: Element>(&self) -> Result<Vec<T>> {
        self.region(..).read()
    }

    /// As [`read`](Self::read), with the elements in the machine's byte order.
    #[track_caller]
    pub fn read_bytes(&self) -> Result<Vec<u8>> {
        called("read", || self.region(..).download())
    }

    /// Copies a buffer or a [`Region`] with as many elements of the same type. It may be on any
    /// device. The copy takes its place among the work of both, and between two it goes by the host.
    #[track_caller]
    pub fn copy_from<'s>(&self, source: impl Into<Region<'s>>) -> Result<()> {
        self.region(..).copy_from(source)
    }

    /// Starts to replace the contents, without waiting. The copy follows the earlier work on this
    /// buffer and precedes the later, and overlaps with all other work.
    #[track_caller]
    pub fn start_write<T: Element>(&self, source: &Pinned<T>) -> Result<()> {
        self.region(..).start_write(source)
    }

    /// Starts to copy the contents to the host, ordered like [`start_write`](Self::start_write).
    #[track_caller]
    pub fn start_read<T: Element>(&self, target: &mut Pinned<T>) -> Result<()> {
        self.region(..).start_read(target)
    }

    pub(crate) fn store(&self, dtype: Option<DType>, bytes: &[u8]) -> Result<()> {
        check_data(&self.0.ty, dtype, bytes)?;
        self.region(..).store(bytes)
    }

    pub(crate) fn backend(&self) -> &Arc<dyn Backend> {
        &self.0.backend
    }

    pub(crate) fn tensor_type(&self) -> &TensorType {
        &self.0.ty
    }

    pub(crate) fn address(&self) -> Address {
        self.0.memory.address()
    }

    /// The same for a buffer and its clones, and for no other live buffer.
    pub(crate) fn identity(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }

    /// As [`identity`](Self::identity), and the same for its prefixes too.
    pub(crate) fn allocation(&self) -> usize {
        self.whole().identity()
    }

    #[doc(hidden)]
    pub fn check_device(&self, backend: &Arc<dyn Backend>) -> Result<()> {
        if Arc::ptr_eq(&self.0.backend, backend) {
            return Ok(());
        }
        let problem = format!("the buffer is {self:?}, and is used on {}", backend.info().name);
        Err(Error::new(ErrorKind::Access, problem)
            .with_help("make a buffer there, and fill it with `copy_from`"))
    }

    /// Whether writing it is an error: a plan holds it as a constant, or it was imported so.
    pub fn is_read_only(&self) -> bool {
        self.permit_write().is_err()
    }

    /// Fails if the buffer is a constant, and keeps it from becoming one while the permit lives.
    pub(crate) fn permit_write(&self) -> Result<RwLockReadGuard<'_, usize>> {
        if self.0.source == (Source::Imported { is_read_only: true }) {
            let problem = format!("the buffer {self:?} is written, and was imported read-only");
            return Err(Error::new(ErrorKind::Access, problem).with_help("write a copy of it"));
        }
        // A run takes several permits, so a waiting `hold` must not block the later ones.
        let holds = self.whole().0.holds.read_recursive();
        if *holds == 0 {
            self.whole().0.forget_copies();
            return Ok(holds);
        }
        let problem = format!("the buffer {self:?} is written while a plan holds it as a constant");
        Err(Error::new(ErrorKind::Access, problem)
            .with_help("drop that plan first, or name the buffer in it with `graph.buffer`"))
    }

    pub(crate) fn hold_constant(&self) -> ConstantHold {
        *self.whole().0.holds.write() += 1;
        ConstantHold(self.whole().clone())
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} on {}", self.0.ty, self.0.backend.info().name)
    }
}

/// Forbids writes to a buffer for as long as it lives.
pub(crate) struct ConstantHold(Buffer);

impl Drop for ConstantHold {
    fn drop(&mut self) {
        *self.0.0.holds.write() -= 1;
    }
}

/// Checks that `bytes`, of `dtype` elements if that is known, fill a tensor of type `ty`.
pub(crate) fn check_data(ty: &TensorType, dtype: Option<DType>, bytes: &[u8]) -> Result<()> {
    dtype.map_or(Ok(()), |dtype| check_dtype(ty, dtype))?;
    let needed = checked_bytes(ty)?;
    if bytes.len() == needed {
        return Ok(());
    }
    let (size, unit) = dtype.map_or((1, "bytes"), |dtype| (dtype.size(), "elements"));
    let (needed, given) = (needed / size, bytes.len() / size);
    Err(Error::new(ErrorKind::Shape, format!("{ty} has {needed} {unit}, and the data has {given}"))
        .with_help("give every element, in row-major order"))
}

pub(crate) fn check_dtype(ty: &TensorType, dtype: DType) -> Result<()> {
    if ty.dtype() == dtype {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Type, format!("the tensor is {ty}, and the host's type is {dtype}"))
        .with_help(format!("use {} on the host, or cast in the graph", ty.dtype())))
}
