//! Matrix Market files. The reader is that of `kernweave`, whose sparse matrices come from it.
//!
//! ```
//! use kernweave::Csr;
//! use kernweave_formats::matrix_market;
//!
//! # fn main() -> kernweave::Result<()> {
//! # let folder = tempfile::tempdir().unwrap();
//! # let path = folder.path().join("a.mtx");
//! let matrix = Csr::from_coo([2, 3], &[0, 1], &[2, 0], &[0.1_f64, -4.0])?;
//! matrix_market::write_sparse(&path, &matrix)?;
//! assert_eq!(matrix_market::read(&path)?.to_csr::<f64>()?, matrix);
//! # Ok(())
//! # }
//! ```

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Write};
use std::path::Path;

use kernweave::{
    Buffer, Csr, DType, Device, Error, ErrorKind, MatrixMarket, Result, SparseElement,
};

use crate::errors::{from_io, within};
use crate::pieces::hand_over;
use crate::unpacking::Gunzipped;
use crate::{Array, WholeFile, has_extension};

/// The reader holds every number as an `f64`, and so do most others.
const LARGEST_EXACT: f64 = ((1_u64 << f64::MANTISSA_DIGITS) - 1) as f64;

/// Reads and checks a whole file. An error names the line at fault.
///
/// A path that ends in `.gz` is unpacked, up to 32 MiB or 100 times its size, whichever is more.
pub fn read(path: impl AsRef<Path>) -> Result<MatrixMarket> {
    let path = path.as_ref();
    if !has_extension(path, "gz") {
        return MatrixMarket::read(path);
    }
    let file = File::open(path).map_err(|error| within(path.display(), from_io(error)))?;
    MatrixMarket::read_from(BufReader::new(Gunzipped::new(file)), &path.display().to_string())
}

/// The matrix of an `array` file as a buffer of `f64` or `c64`, with no second copy on the host.
pub fn into_buffer(matrix: MatrixMarket, device: &Device) -> Result<Buffer> {
    let (dtype, shape) = (matrix.dtype(), matrix.shape());
    hand_over(matrix.into_values()?, dtype, &shape, device)
}

/// Writes a `coordinate` file of every stored entry, with the digits to read each back exactly.
pub fn write_sparse<T: SparseElement>(path: impl AsRef<Path>, matrix: &Csr<T>) -> Result<()> {
    let ([rows, columns], entries) = (matrix.shape(), matrix.values().len());
    let values = Array::new(matrix.values(), [entries])?.values();
    write_whole(path.as_ref(), |file| {
        write_banner(file, "coordinate", T::DTYPE)?;
        writeln!(file, "{rows} {columns} {entries}")?;
        for (row, span) in matrix.offsets().windows(2).enumerate() {
            for entry in span[0]..span[1] {
                write!(file, "{} {} ", row + 1, matrix.columns()[entry] + 1)?;
                write_element(file, T::DTYPE, &values, entry)?;
            }
        }
        Ok(())
    })
}

/// Writes an `array` file of a matrix, with the digits to read each element back exactly. A vector
/// becomes one column.
pub fn write_dense(path: impl AsRef<Path>, array: &Array) -> Result<()> {
    let path = path.as_ref();
    let ([rows, columns], values) = as_matrix(array).map_err(|it| within(path.display(), it))?;
    write_whole(path, |file| {
        write_banner(file, "array", array.dtype)?;
        writeln!(file, "{rows} {columns}")?;
        // The format goes column by column.
        (0..array.len()).try_for_each(|at| {
            write_element(file, array.dtype, &values, at % rows * columns + at / rows)
        })
    })
}

fn as_matrix(array: &Array) -> Result<([usize; 2], Vec<f64>)> {
    array.check_size()?;
    let refuse = |kind, problem: String| {
        Err(Error::new(kind, problem).with_help("write a .npy or .safetensors file"))
    };
    let shape = match array.shape[..] {
        [rows] => [rows, 1],
        [rows, columns] => [rows, columns],
        _ => return refuse(ErrorKind::Shape, format!("{array:?} is no matrix or vector")),
    };
    let values = array.values();
    if array.dtype.is_integer() && values.iter().any(|value| value.abs() > LARGEST_EXACT) {
        return refuse(ErrorKind::Type, "an integer from 2⁵³ on would be rounded".to_owned());
    }
    Ok((shape, values))
}

fn write_whole(path: &Path, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let file = WholeFile::claim(path)?;
    file.replace_with(file.drafted(|draft| {
        let mut buffered = BufWriter::new(draft);
        fill(&mut buffered).and_then(|()| buffered.flush()).map_err(from_io)
    })?)
}

fn write_banner(file: &mut dyn Write, format: &str, dtype: DType) -> io::Result<()> {
    let field = match dtype {
        _ if dtype.is_complex() => "complex",
        _ if dtype.is_float() => "real",
        _ => "integer",
    };
    writeln!(file, "%%MatrixMarket matrix {format} {field} general")
}

/// `values` has two for each complex element.
fn write_element(file: &mut dyn Write, dtype: DType, values: &[f64], at: usize) -> io::Result<()> {
    match dtype {
        _ if dtype.is_complex() => writeln!(file, "{:e} {:e}", values[2 * at], values[2 * at + 1]),
        _ if dtype.is_float() => writeln!(file, "{:e}", values[at]),
        _ => writeln!(file, "{}", values[at]),
    }
}
