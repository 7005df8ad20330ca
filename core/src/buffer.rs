use std::fmt;
use std::sync::Arc;

use kernweave_provider::{DType, Error, ErrorKind, Location, Result, TensorType};
use parking_lot::{RwLock, RwLockReadGuard};

use crate::backend::{Address, Backend, Memory};
use crate::element::{Element, as_bytes};
use crate::graph::checked_bytes;

/// Dense, 256-byte aligned device memory with an element type and a shape.
///
/// A clone is the same memory, and whatever uses a buffer keeps it alive. Every plan on its
/// device shares it without a copy. Reads, writes and runs take effect in the order submitted.
#[derive(Clone)]
pub struct Buffer(Arc<Inner>);

struct Inner {
    backend: Arc<dyn Backend>,
    memory: Box<dyn Memory>,
    ty: TensorType,
    bytes: usize,
    /// How many plans hold this as a constant. Writers share the lock while they queue.
    holds: RwLock<usize>,
}

impl Buffer {
    pub(crate) fn zeroed(backend: &Arc<dyn Backend>, ty: TensorType) -> Result<Self> {
        let bytes = checked_bytes(&ty)?;
        let memory = backend.allocate(bytes)?;
        let holds = RwLock::new(0);
        Ok(Self(Arc::new(Inner { backend: backend.clone(), memory, ty, bytes, holds })))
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

    /// Replaces the contents, in row-major order. `data` is finished with on return.
    #[track_caller]
    pub fn write<T: Element>(&self, data: &[T]) -> Result<()> {
        let location = Location::caller();
        self.store(Some(T::DTYPE), as_bytes(data)).map_err(|error| error.at("write", &location))
    }

    /// As [`write`](Self::write), from elements in the machine's byte order.
    #[track_caller]
    pub fn write_bytes(&self, bytes: &[u8]) -> Result<()> {
        let location = Location::caller();
        self.store(None, bytes).map_err(|error| error.at("write", &location))
    }

    /// Waits for the work submitted so far, and returns the contents in row-major order.
    #[track_caller]
    pub fn read<T: Element>(&self) -> Result<Vec<T>> {
        let location = Location::caller();
        self.load().map_err(|error| error.at("read", &location))
    }

    /// As [`read`](Self::read), with the elements in the machine's byte order.
    #[track_caller]
    pub fn read_bytes(&self) -> Result<Vec<u8>> {
        let location = Location::caller();
        self.download().map_err(|error| error.at("read", &location))
    }

    pub(crate) fn store(&self, dtype: Option<DType>, bytes: &[u8]) -> Result<()> {
        check_data(&self.0.ty, dtype, bytes)?;
        let _permit = self.permit_write()?;
        // SAFETY: the data has the allocation's size.
        unsafe { self.0.backend.write(self.address(), bytes) }
    }

    pub(crate) fn load<T: Element>(&self) -> Result<Vec<T>> {
        check_dtype(&self.0.ty, T::DTYPE)?;
        self.download()
    }

    /// `T` is the element type, or `u8`.
    pub(crate) fn download<T: Element>(&self) -> Result<Vec<T>> {
        let (bytes, len) = (self.0.bytes, self.0.bytes / size_of::<T>());
        let mut data = Vec::<T>::new();
        data.try_reserve_exact(len).map_err(|_| {
            Error::new(ErrorKind::OutOfMemory, format!("the host has no room for {bytes} bytes"))
        })?;
        let start = data.as_mut_ptr().cast::<u8>();
        // SAFETY: both sides hold `bytes` bytes, and the read fills them all. Any bits are a valid
        // element, once each `bool` has been made zero or one.
        unsafe {
            self.0.backend.read(self.address(), start, bytes)?;
            if T::DTYPE == DType::Bool {
                let flags = std::slice::from_raw_parts_mut(start, bytes);
                flags.iter_mut().for_each(|flag| *flag = u8::from(*flag != 0));
            }
            data.set_len(len);
        }
        Ok(data)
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

    pub(crate) fn check_device(&self, backend: &Arc<dyn Backend>) -> Result<()> {
        if Arc::ptr_eq(&self.0.backend, backend) {
            return Ok(());
        }
        let problem =
            format!("the buffer is {self:?}, and the plan is for {}", backend.info().name);
        Err(Error::new(ErrorKind::Access, problem)
            .with_help("upload the data to the plan's device"))
    }

    /// Fails if the buffer is a constant, and keeps it from becoming one while the permit lives.
    pub(crate) fn permit_write(&self) -> Result<RwLockReadGuard<'_, usize>> {
        // A run takes several permits, so a waiting `hold` must not block the later ones.
        let holds = self.0.holds.read_recursive();
        if *holds == 0 {
            return Ok(holds);
        }
        let problem = format!("the buffer {self:?} is written while a plan holds it as a constant");
        Err(Error::new(ErrorKind::Access, problem)
            .with_help("drop that plan first, or name the buffer in it with `graph.buffer`"))
    }

    pub(crate) fn hold_constant(&self) -> ConstantHold {
        *self.0.holds.write() += 1;
        ConstantHold(self.clone())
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

fn check_dtype(ty: &TensorType, dtype: DType) -> Result<()> {
    if ty.dtype() == dtype {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Type, format!("the tensor is {ty}, and the host's type is {dtype}"))
        .with_help(format!("use {} on the host, or cast in the graph", ty.dtype())))
}
