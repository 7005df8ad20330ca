//! A tensor's elements as a file holds them, on their way to the host or to a device.

use std::io::Read;

use kernweave::{Buffer, DType, Device, Result};

use crate::Array;
use crate::errors::from_io;
use crate::pieces::PIECE_BYTES;

/// Its size has been checked against the file's.
pub(crate) struct Stored<'a> {
    pub dtype: DType,
    pub shape: &'a [usize],
    /// Whether the byte order is not the machine's.
    pub swapped: bool,
    /// Whether the first axis varies fastest.
    pub fortran_order: bool,
    pub elements: &'a mut dyn Read,
}

impl Stored<'_> {
    pub fn into_array(mut self) -> Result<Array> {
        let mut array = Array::filled(self.dtype, self.shape, 0)?;
        let bytes = &mut array.bytes;
        match self.dtype.size() {
            _ if bytes.is_empty() || self.is_row_major() => self.read(bytes),
            1 => self.read_columns::<1>(bytes),
            2 => self.read_columns::<2>(bytes),
            4 => self.read_columns::<4>(bytes),
            8 => self.read_columns::<8>(bytes),
            16 => self.read_columns::<16>(bytes),
            size => unreachable!("no element has {size} bytes"),
        }?;
        Ok(array)
    }

    pub fn into_buffer(mut self, device: &Device) -> Result<Buffer> {
        if !self.is_row_major() {
            return self.into_array()?.into_buffer(device);
        }
        let (buffer, size) = (device.zeros(self.dtype, self.shape)?, self.dtype.size());
        let step = PIECE_BYTES / size;
        let mut piece = Array::filled(self.dtype, &[step.min(buffer.len())], 0)?.bytes;
        for start in (0..buffer.len()).step_by(step) {
            let end = buffer.len().min(start + step);
            let piece = &mut piece[..(end - start) * size];
            self.read(piece)?;
            buffer.region(start..end).write_bytes(piece)?;
        }
        Ok(buffer)
    }

    fn is_row_major(&self) -> bool {
        !self.fortran_order || self.shape.iter().filter(|&&size| size > 1).count() < 2
    }

    fn read(&mut self, bytes: &mut [u8]) -> Result<()> {
        self.elements.read_exact(bytes).map_err(from_io)?;
        if self.swapped {
            bytes.chunks_exact_mut(self.dtype.real().size()).for_each(<[u8]>::reverse);
        }
        Ok(())
    }

    /// Puts elements of `N` bytes in row-major order. A piece is some whole columns, or a part of one.
    fn read_columns<const N: usize>(&mut self, bytes: &mut [u8]) -> Result<()> {
        /// So many rows are filled side by side, which stay in the cache.
        const BAND: usize = 16;
        let (target, shape) = (bytes.as_chunks_mut::<N>().0, self.shape);
        let (rows, columns) = (shape[0], target.len() / shape[0]);
        let (height, width) =
            (rows.min(PIECE_BYTES / N), (PIECE_BYTES / N / rows).clamp(1, columns));
        let place_in_row = |column: usize| {
            let step = |(rest, place), size: &usize| (rest / size, place * size + rest % size);
            shape[1..].iter().fold((column, 0), step).1
        };
        let mut piece = Array::filled(self.dtype, &[height, width], 0)?.bytes;
        for left in (0..columns).step_by(width) {
            let places = Vec::from_iter((left..columns.min(left + width)).map(place_in_row));
            for top in (0..rows).step_by(height) {
                let height = height.min(rows - top);
                let piece = &mut piece[..height * places.len() * N];
                self.read(piece)?;
                for band in (0..height).step_by(BAND) {
                    for (column, place) in piece.as_chunks().0.chunks(height).zip(&places) {
                        for row in band..height.min(band + BAND) {
                            target[(top + row) * columns + place] = column[row];
                        }
                    }
                }
            }
        }
        Ok(())
    }
}
