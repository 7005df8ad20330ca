//! Moves tensors between the host and a device in pieces, so that neither holds a second copy.

use std::io::{self, Write};

use kernweave::{Buffer, DType, Device, Element, Result};

use crate::array::{Array, as_bytes};

/// A multiple of every element's size.
pub(crate) const PIECE_BYTES: usize = 1 << 22;

/// A tensor that is to be written.
#[derive(Clone, Copy)]
pub(crate) enum Source<'a> {
    Host(&'a Array),
    Device(&'a Buffer),
}

impl<'a> Source<'a> {
    pub fn dtype(self) -> DType {
        match self {
            Self::Host(array) => array.dtype,
            Self::Device(buffer) => buffer.dtype(),
        }
    }

    pub fn shape(self) -> &'a [usize] {
        match self {
            Self::Host(array) => &array.shape,
            Self::Device(buffer) => buffer.shape(),
        }
    }

    pub fn bytes(self) -> u64 {
        match self {
            Self::Host(array) => array.bytes.len() as u64,
            Self::Device(buffer) => (buffer.len() * buffer.dtype().size()) as u64,
        }
    }

    pub fn write_to(self, file: &mut impl Write) -> io::Result<()> {
        match self {
            Self::Host(array) => file.write_all(&array.bytes),
            Self::Device(buffer) => Array::pieces_of(buffer)
                .try_for_each(|piece| file.write_all(&piece.map_err(io::Error::other)?.bytes)),
        }
    }
}

/// Uploads `data` from its end, and frees each piece once the device has it.
pub(crate) fn hand_over<T: Element>(
    mut data: Vec<T>,
    dtype: DType,
    shape: &[usize],
    device: &Device,
) -> Result<Buffer> {
    let buffer = device.zeros(dtype, shape)?;
    let (piece, per_element) = (PIECE_BYTES / size_of::<T>(), dtype.size() / size_of::<T>());
    // An allocator that copies in order to shrink then does so only a few times.
    let worth_freeing = piece.max(data.len() / 16);
    for start in (0..data.len()).step_by(piece).rev() {
        let region = buffer.region(start / per_element..data.len() / per_element);
        region.write_bytes(as_bytes(&data[start..]))?;
        data.truncate(start);
        if data.capacity() - start >= worth_freeing {
            data.shrink_to_fit();
        }
    }
    Ok(buffer)
}
