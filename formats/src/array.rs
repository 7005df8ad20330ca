//! Tensors in the host's memory.

use std::{fmt, slice};

use kernweave::{Buffer, DType, Device, Element, Error, ErrorKind, Result};

use crate::pieces::{PIECE_BYTES, hand_over};

/// A dense tensor on the host.
///
/// ```
/// let array = kernweave_formats::Array::new(&[1_i16, -2, 3], [3, 1])?;
/// assert_eq!(array.to_vec::<i16>()?, [1, -2, 3]);
/// assert_eq!(array.values(), [1.0, -2.0, 3.0]);
/// # kernweave::Result::<()>::Ok(())
/// ```
#[derive(Clone, PartialEq)]
pub struct Array {
    /// The type of the elements.
    pub dtype: DType,
    /// The size of each axis.
    pub shape: Vec<usize>,
    /// The elements: row-major, in the machine's byte order. If there are too few or too many for
    /// the shape, writing or uploading the array is an error.
    pub bytes: Vec<u8>,
}

impl Array {
    /// A copy of `elements`, which are in row-major order.
    pub fn new<T: Element>(elements: &[T], shape: impl AsRef<[usize]>) -> Result<Self> {
        let bytes = as_bytes(elements).to_vec();
        let array = Self { dtype: T::DTYPE, shape: shape.as_ref().to_vec(), bytes };
        array.check_size().map(|()| array)
    }

    /// An array with every byte set to `byte`. A size that the host cannot hold is an error.
    pub fn filled(dtype: DType, shape: &[usize], byte: u8) -> Result<Self> {
        let mut bytes = Vec::new();
        let size = size_in_bytes(dtype, shape).filter(|&size| bytes.try_reserve(size).is_ok());
        let size = size.ok_or_else(|| {
            Error::new(ErrorKind::OutOfMemory, format!("the host has no room for {dtype}{shape:?}"))
                .with_help("free some of its memory, or use a smaller shape")
        })?;
        bytes.resize(size, byte);
        Ok(Self { dtype, shape: shape.to_vec(), bytes })
    }

    /// `values` rounded to `dtype`, with two for a complex element.
    pub fn from_values(
        dtype: DType,
        shape: &[usize],
        values: impl IntoIterator<Item = f64>,
    ) -> Self {
        Self { dtype, shape: shape.to_vec(), bytes: dtype.encode(values) }
    }

    /// A copy of what `buffer` holds.
    #[track_caller]
    pub fn download(buffer: &Buffer) -> Result<Self> {
        let bytes = buffer.read_bytes()?;
        Ok(Self { dtype: buffer.dtype(), shape: buffer.shape().to_vec(), bytes })
    }

    /// A new buffer that holds the array.
    #[track_caller]
    pub fn upload(&self, device: &Device) -> Result<Buffer> {
        device.upload_bytes(&self.bytes, self.dtype, &self.shape)
    }

    /// As [`upload`](Self::upload), and frees the array piece by piece as the buffer fills.
    pub fn into_buffer(self, device: &Device) -> Result<Buffer> {
        self.check_size()?;
        hand_over(self.bytes, self.dtype, &self.shape, device)
    }

    /// What `buffer` holds in row-major order, as vectors of a few megabytes each.
    pub fn pieces_of(buffer: &Buffer) -> impl Iterator<Item = Result<Self>> {
        let (dtype, step) = (buffer.dtype(), PIECE_BYTES / buffer.dtype().size());
        (0..buffer.len()).step_by(step).map(move |start| {
            let len = step.min(buffer.len() - start);
            Ok(Self {
                dtype,
                shape: vec![len],
                bytes: buffer.region(start..start + len).read_bytes()?,
            })
        })
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.bytes.len() / self.dtype.size()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The elements, if they are of type `T`.
    pub fn to_vec<T: Element>(&self) -> Result<Vec<T>> {
        if T::DTYPE != self.dtype {
            let problem = format!("the array is {}, not {}", self.dtype, T::DTYPE);
            return Err(Error::new(ErrorKind::Type, problem)
                .with_help("ask for its own type, or take `values`, which converts"));
        }
        let element = |bytes: &[u8]| {
            // A file may hold any byte for `true`.
            let flag = [u8::from(bytes[0] != 0)];
            let bytes = if T::DTYPE == DType::Bool { &flag } else { bytes };
            // SAFETY: these are as many bytes as a `T` has, and but for a `bool` any bits are valid.
            unsafe { bytes.as_ptr().cast::<T>().read_unaligned() }
        };
        Ok(self.bytes.chunks_exact(size_of::<T>()).map(element).collect())
    }

    /// Every element as an `f64`, with two values for a complex one. Integers beyond 2⁵³ are rounded.
    pub fn values(&self) -> Vec<f64> {
        self.dtype.decode(&self.bytes)
    }

    pub(crate) fn check_size(&self) -> Result<()> {
        if size_in_bytes(self.dtype, &self.shape) == Some(self.bytes.len()) {
            return Ok(());
        }
        let Self { dtype, shape, bytes } = self;
        let problem = format!("{} bytes do not make a {dtype}{shape:?}", bytes.len());
        Err(Error::new(ErrorKind::Shape, problem).with_help("give one element for each place"))
    }
}

/// Leaves out the elements, of which there may be billions.
impl fmt::Debug for Array {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}

pub(crate) fn as_bytes<T: Element>(elements: &[T]) -> &[u8] {
    // SAFETY: `Element` is sealed, and none of its types has padding.
    unsafe { slice::from_raw_parts(elements.as_ptr().cast(), size_of_val(elements)) }
}

/// `None` if it overflows.
pub(crate) fn size_in_bytes(dtype: DType, shape: &[usize]) -> Option<usize> {
    shape.iter().try_fold(dtype.size(), |bytes, &size| bytes.checked_mul(size))
}
