//! Reads, writes and copies of a part of a buffer.

use std::fmt;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;

use kernweave_provider::{DType, Error, ErrorKind, Result, TensorType};

use super::host::no_room;
use super::{Buffer, HostBlock, Pinned, check_data, check_dtype};
use crate::backend::{Address, Backend, Fence};
use crate::called;
use crate::runtime::element::{Element, as_bytes, make_valid};

/// Consecutive elements of a [`Buffer`], counted in row-major order. A range that is not within
/// the buffer fails the call that uses it.
///
/// ```
/// # let device = kernweave::Device::best()?;
/// let rows = device.upload(&[1, 2, 3, 4, 5, 6], [2, 3])?;
/// rows.region(..3).copy_from(rows.region(3..))?;
/// assert_eq!(rows.region(1..5).read::<i32>()?, [5, 6, 4, 5]);
/// # kernweave::Result::<()>::Ok(())
/// ```
#[derive(Clone, Copy)]
pub struct Region<'b> {
    buffer: &'b Buffer,
    start: usize,
    end: usize,
}

impl<'b> From<&'b Buffer> for Region<'b> {
    fn from(buffer: &'b Buffer) -> Self {
        buffer.region(..)
    }
}

impl<'b> Region<'b> {
    pub(super) fn new(buffer: &'b Buffer, range: impl RangeBounds<usize>) -> Self {
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => buffer.len(),
        };
        Self { buffer, start, end }
    }

    /// Waits for the work submitted so far, and returns the elements.
    #[track_caller]
    pub fn read<T: Element>(self) -> Result<Vec<T>> {
        called("read", || self.load())
    }

    /// As [`read`](Self::read), into memory of the caller's.
    #[track_caller]
    pub fn read_into<T: Element>(self, target: &mut [T]) -> Result<()> {
        called("read_into", || {
            self.check_data(T::DTYPE, target.len())?;
            // SAFETY: the target has the region's size.
            unsafe { self.fetch(target.as_mut_ptr()) }
        })
    }

    /// Replaces the elements. `data` is finished with on return.
    #[track_caller]
    pub fn write<T: Element>(self, data: &[T]) -> Result<()> {
        called("write", || {
            self.check_data(T::DTYPE, data.len())?;
            self.store(as_bytes(data))
        })
    }

    /// As [`read`](Self::read), with the elements in the machine's byte order.
    ///
    /// ```
    /// # let device = kernweave::Device::best()?;
    /// let buffer = device.upload(&[1_i16, 2, 3], [3])?;
    /// buffer.region(1..2).write_bytes(&[0xFF; 2])?;
    /// assert_eq!(buffer.read::<i16>()?, [1, -1, 3]);
    /// assert_eq!(buffer.region(2..).read_bytes()?, 3_i16.to_ne_bytes());
    /// assert!(buffer.region(1..2).write_bytes(&[0; 3]).is_err());
    /// # kernweave::Result::<()>::Ok(())
    /// ```
    #[track_caller]
    pub fn read_bytes(self) -> Result<Vec<u8>> {
        called("read", || self.download())
    }

    /// As [`write`](Self::write), from elements in the machine's byte order.
    #[track_caller]
    pub fn write_bytes(self, bytes: &[u8]) -> Result<()> {
        called("write", || {
            let ty = TensorType::new(
                self.buffer.dtype(),
                [self.bytes()?.len() / self.buffer.dtype().size()],
            );
            check_data(&ty, None, bytes)?;
            self.store(bytes)
        })
    }

    /// As [`Buffer::copy_from`]. Where the two overlap, all of the source is read first.
    #[track_caller]
    pub fn copy_from<'s>(self, source: impl Into<Region<'s>>) -> Result<()> {
        called("copy_from", || self.copy(source.into()))
    }

    /// As [`Buffer::start_write`].
    #[track_caller]
    pub fn start_write<T: Element>(self, source: &Pinned<T>) -> Result<()> {
        called("start_write", || {
            self.check_data(T::DTYPE, source.len())?;
            let is_pinned = self.is_on(source.backend());
            // SAFETY: the source has the region's size, and waits for the fence before it changes.
            source.upload(|from| unsafe { self.begin_write(from, is_pinned) })
        })
    }

    /// As [`Buffer::start_read`].
    #[track_caller]
    pub fn start_read<T: Element>(self, target: &mut Pinned<T>) -> Result<()> {
        called("start_read", || {
            self.check_data(T::DTYPE, target.len())?;
            let is_pinned = self.is_on(target.backend());
            // SAFETY: the target has the region's size, and waits for the fence before it is seen.
            target.download(|to| unsafe { self.begin_read(to, is_pinned) })
        })
    }

    pub(crate) fn load<T: Element>(self) -> Result<Vec<T>> {
        check_dtype(self.buffer.tensor_type(), T::DTYPE)?;
        self.download()
    }

    /// `T` is the element type, or `u8`.
    pub(crate) fn download<T: Element>(self) -> Result<Vec<T>> {
        let bytes = self.bytes()?.len();
        let (mut data, len) = (Vec::<T>::new(), bytes / size_of::<T>());
        data.try_reserve_exact(len).map_err(|_| no_room(bytes))?;
        // SAFETY: there is room for the region, and a read that succeeds fills it all.
        unsafe {
            self.fetch(data.as_mut_ptr())?;
            data.set_len(len);
        }
        Ok(data)
    }

    /// Starts a copy from the host, and gives a fence unless it is finished with the source.
    ///
    /// # Safety
    /// `from` is valid for the region's bytes, and unchanged, until the fence has passed. If it
    /// `is_pinned`, that is for this device.
    pub(crate) unsafe fn begin_write(
        self,
        from: *const u8,
        is_pinned: bool,
    ) -> Result<Option<Box<dyn Fence>>> {
        let ((to, len), _permit) = (self.place()?, self.buffer.permit_write()?);
        // SAFETY: the caller's promise, and the region lies in the buffer.
        unsafe {
            match self.backend().dma().filter(|_| is_pinned) {
                Some(dma) => dma.start_write(to, from, len).map(Some),
                None => {
                    self.backend().write(to, std::slice::from_raw_parts(from, len)).and(Ok(None))
                }
            }
        }
    }

    /// Starts a copy to the host, and gives a fence unless it has ended.
    ///
    /// # Safety
    /// `to` is valid for the region's bytes, and left alone, until the fence has passed. If it
    /// `is_pinned`, that is for this device.
    pub(crate) unsafe fn begin_read(
        self,
        to: *mut u8,
        is_pinned: bool,
    ) -> Result<Option<Box<dyn Fence>>> {
        let (from, len) = self.place()?;
        // SAFETY: the caller's promise, and the region lies in the buffer.
        unsafe {
            match self.backend().dma().filter(|_| is_pinned) {
                Some(dma) => dma.start_read(from, to, len).map(Some),
                None => self.backend().read(from, to, len).and(Ok(None)),
            }
        }
    }

    /// `bytes` has the region's size.
    pub(super) fn store(self, bytes: &[u8]) -> Result<()> {
        assert_eq!(bytes.len(), self.bytes()?.len());
        // SAFETY: the sizes are equal, and the slice is finished with on return.
        unsafe { self.begin_write(bytes.as_ptr(), false) }.map(drop)
    }

    pub(crate) fn copy(self, source: Region<'_>) -> Result<()> {
        let ((to, bytes), (from, _)) = (self.place()?, source.place()?);
        if source.buffer.dtype() != self.buffer.dtype() {
            return Err(Error::new(ErrorKind::Type, format!("{source:?} is copied to {self:?}"))
                .with_help("copy between buffers of one type, or cast in a graph"));
        }
        self.check_data(source.buffer.dtype(), source.end - source.start)?;
        let is_apart = match self.buffer.allocation() == source.buffer.allocation() {
            true => self.end <= source.start || source.end <= self.start,
            false => !self.buffer.overlaps(source.buffer),
        };
        if self.is_on(source.buffer.backend()) {
            let copy = if is_apart { Backend::copy } else { Backend::copy_overlapping };
            let _permit = self.buffer.permit_write()?;
            // SAFETY: both regions lie in their buffers, on this device.
            return unsafe { copy(&**self.buffer.backend(), from, to, bytes) };
        }
        let between = HostBlock::pageable(bytes)?;
        // SAFETY: the block has the size of both regions, and is finished with on each return.
        unsafe {
            source.begin_read(between.pointer(), false)?;
            self.begin_write(between.pointer(), false).map(drop)
        }
    }

    /// # Safety
    /// `to` is valid for the region's bytes.
    unsafe fn fetch<T: Element>(self, to: *mut T) -> Result<()> {
        let len = self.bytes()?.len();
        // SAFETY: the caller's promise. A failed read may have written some elements too.
        unsafe {
            if T::DTYPE == DType::Bool {
                to.cast::<u8>().write_bytes(0, len);
            }
            let read = self.begin_read(to.cast(), false);
            make_valid(T::DTYPE, to.cast(), len);
            read.map(drop)
        }
    }

    fn backend(self) -> &'b dyn Backend {
        &**self.buffer.backend()
    }

    fn is_on(self, backend: &Arc<dyn Backend>) -> bool {
        Arc::ptr_eq(self.buffer.backend(), backend)
    }

    fn bytes(self) -> Result<Range<usize>> {
        let (len, size) = (self.buffer.len(), self.buffer.dtype().size());
        if self.start <= self.end && self.end <= len {
            return Ok(self.start * size..self.end * size);
        }
        let problem = format!("{}..{} is not within {:?}", self.start, self.end, self.buffer);
        Err(Error::new(ErrorKind::Shape, problem)
            .with_help(format!("use a range of elements inside 0..{len}")))
    }

    /// The first byte, and the number of bytes.
    fn place(self) -> Result<(Address, usize)> {
        self.bytes().map(|bytes| (self.buffer.address().plus(bytes.start), bytes.len()))
    }

    fn check_data(self, dtype: DType, len: usize) -> Result<()> {
        check_dtype(self.buffer.tensor_type(), dtype)?;
        let own = self.bytes()?.len() / dtype.size();
        if len == own {
            return Ok(());
        }
        let problem = format!("{self:?} is {own} elements, and the other side has {len}");
        Err(Error::new(ErrorKind::Shape, problem).with_help("take a `region` of the same length"))
    }
}

impl fmt::Debug for Region<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}..{} of {:?}", self.start, self.end, self.buffer)
    }
}
