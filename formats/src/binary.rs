//! Reads a binary file in order. A size that it declares is checked against it before it is believed.

use std::io::Read;

use kernweave::{DType, Result};

use crate::array::size_in_bytes;
use crate::errors::{damaged, from_io};

/// The next `size` bytes of a file of that `length`, which has been read up to `offset`.
pub fn read_header(file: &mut dyn Read, length: u64, offset: u64, size: u64) -> Result<Vec<u8>> {
    end_of("the header", length, offset, Some(size))?;
    let mut bytes = Vec::new();
    if file.take(size).read_to_end(&mut bytes).map_err(from_io)? as u64 != size {
        return Err(damaged("it ends within the header"));
    }
    Ok(bytes)
}

/// Where the elements that start at `offset` end, if a file of that `length` holds them all.
pub fn end_of_elements(length: u64, offset: u64, dtype: DType, shape: &[usize]) -> Result<u64> {
    let size = size_in_bytes(dtype, shape).map(|size| size as u64);
    end_of(&format!("its {dtype}{shape:?}"), length, offset, size)
}

/// A size of `None` has overflowed.
fn end_of(part: &str, length: u64, offset: u64, size: Option<u64>) -> Result<u64> {
    let end = size.and_then(|size| size.checked_add(offset)).filter(|&end| end <= length);
    end.ok_or_else(|| damaged(format!("the file has {length} bytes, which is too few for {part}")))
}
