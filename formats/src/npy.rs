//! NumPy's .npy files, which hold one array of any type but `bf16` and the 8-bit floats.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use kernweave::{Buffer, DType, Device, Error, Result};

use crate::binary::{end_of_elements, read_header};
use crate::errors::{damaged, from_io, refused, within};
use crate::pieces::Source;
use crate::stored::Stored;
use crate::{Array, Destinations, Format};

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit.
const MAX_HEADER_BYTES: u64 = 10_000;
const DATA_ALIGNMENT: usize = 64;
/// The marks of this machine's byte order, and of the other one.
const ORDERS: [char; 2] = if cfg!(target_endian = "little") { ['<', '>'] } else { ['>', '<'] };

/// A Python dictionary. The crates for it bring a parser of Python, and with it a need for a C compiler.
struct Header {
    dtype: DType,
    shape: Vec<usize>,
    swapped: bool,
    fortran_order: bool,
}

/// NumPy's name for a type, without the byte order.
pub(crate) fn type_code(dtype: DType) -> Option<String> {
    let letter = match dtype {
        DType::Bool => 'b',
        DType::I8 | DType::I16 | DType::I32 | DType::I64 => 'i',
        DType::U8 | DType::U16 | DType::U32 | DType::U64 => 'u',
        DType::F16 | DType::F32 | DType::F64 => 'f',
        DType::C32 | DType::C64 => 'c',
        _ => return None,
    };
    Some(format!("{letter}{}", dtype.size()))
}

/// Reads a file of either byte order, in C or Fortran order. Of several arrays it gives the first.
pub fn read(path: impl AsRef<Path>) -> Result<Array> {
    let path = path.as_ref();
    read_with(path, |it| it.into_array()).map_err(|error| within(path.display(), error))
}

/// As [`read`], in pieces and straight to a `device`.
pub fn load(path: impl AsRef<Path>, device: &Device) -> Result<Buffer> {
    let path = path.as_ref();
    read_with(path, |it| it.into_buffer(device)).map_err(|error| within(path.display(), error))
}

/// Makes the file, or replaces it whole. One that holds several arrays is refused.
pub fn write(path: impl AsRef<Path>, array: &Array) -> Result<()> {
    Destinations::new().write_to(path.as_ref(), Format::Npy, &[("array", array)])
}

pub(crate) fn encode(array: Source<'_>, mut file: impl Write) -> io::Result<()> {
    let code = type_code(array.dtype()).ok_or(io::ErrorKind::Unsupported)?;
    let order = if array.dtype().size() == 1 { '|' } else { ORDERS[0] };
    let sizes: String = array.shape().iter().map(|size| format!("{size},")).collect();
    let text = format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({sizes})}}");

    // The version and the length follow the magic, and a newline ends the header.
    let start = MAGIC.len() + 4;
    let length = (start + text.len() + 1).next_multiple_of(DATA_ALIGNMENT) - start;
    let stated = u16::try_from(length).map_err(io::Error::other)?.to_le_bytes();
    let padded = format!("{text:<0$}\n", length - 1);
    file.write_all(&[MAGIC, &[1, 0], &stated, padded.as_bytes()].concat())?;
    array.write_to(&mut file)
}

/// Fails if `file` holds several arrays, of which a result could stand for only one.
pub(crate) fn check_replaceable(file: &mut File) -> Result<()> {
    let mut after_first = || {
        let length = file.metadata().ok()?.len();
        let (Header { dtype, shape, .. }, start) = Header::read(file, length).ok()?;
        let end = end_of_elements(length, start, dtype, &shape).ok()?;
        file.seek(SeekFrom::Start(end)).ok()?;
        read_header(file, length, end, MAGIC.len() as u64).ok()
    };
    if after_first().is_some_and(|next| next == MAGIC) {
        return Err(refused(
            "the file holds several arrays, which would all be lost",
            "name another file, or remove this one",
        ));
    }
    Ok(())
}

fn read_with<T>(path: &Path, take: impl FnOnce(Stored<'_>) -> Result<T>) -> Result<T> {
    let mut file = File::open(path).map_err(from_io)?;
    let length = file.metadata().map_err(from_io)?.len();
    Ok(decode(&mut file, length, take)?.0)
}

/// Gives `take` the first array in a `file` of that `length`, and says whether the file ends there.
pub(crate) fn decode<T>(
    file: &mut dyn Read,
    length: u64,
    take: impl FnOnce(Stored<'_>) -> Result<T>,
) -> Result<(T, bool)> {
    let (Header { dtype, ref shape, swapped, fortran_order }, start) = Header::read(file, length)?;
    end_of_elements(length, start, dtype, shape)?;
    let array = take(Stored { dtype, shape, swapped, fortran_order, elements: file })?;
    // Saving to an open file more than once puts further arrays behind the first.
    let mut next = Vec::new();
    file.take(MAGIC.len() as u64).read_to_end(&mut next).map_err(from_io)?;
    if !next.is_empty() && next != MAGIC {
        return Err(damaged(format!("it holds more than the {dtype}{shape:?} of its header")));
    }
    Ok((array, next.is_empty()))
}

impl Header {
    /// The first in a `file` of that `length`, and where its elements start.
    fn read(file: &mut dyn Read, length: u64) -> Result<(Self, u64)> {
        let (start, size) = match read_header(file, length, 0, 10)?.strip_prefix(MAGIC) {
            Some(&[1, _, a, b]) => (10, u64::from(u16::from_le_bytes([a, b]))),
            Some(&[2 | 3, _, a, b]) => {
                let high = read_header(file, length, 10, 2)?;
                (12, u64::from(u32::from_le_bytes([a, b, high[0], high[1]])))
            }
            _ => return Err(damaged("it does not start as a .npy file does")),
        };
        if size > MAX_HEADER_BYTES {
            return Err(damaged(format!("its header claims to be {size} bytes long")));
        }
        let text = read_header(file, length, start, size)?;
        Ok((Self::parse(&String::from_utf8_lossy(&text))?, start + size))
    }

    /// Reads `{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }`, with keys in any order.
    fn parse(text: &str) -> Result<Self> {
        let text = text.replace(char::is_whitespace, "").replace('"', "'");
        if text.contains("'descr':[") {
            return Err(unsupported("records"));
        }
        let invalid = |key: &str| damaged(format!("its header has no valid `{key}`"));
        let field = |key: &str, open: &str, close: &[char]| {
            let rest = text.split_once(&format!("'{key}':{open}")).map(|(_, rest)| rest);
            rest.and_then(|rest| Some(rest.split_once(close)?.0)).ok_or_else(|| invalid(key))
        };

        let descr = field("descr", "'", &['\''])?;
        let code = Some(descr.trim_start_matches(['<', '>', '|', '=']));
        let dtype = DType::ALL.iter().find(|&&dtype| type_code(dtype).as_deref() == code);
        // Python 2 wrote an `L` after a long integer.
        let size = |size: &str| size.trim_end_matches('L').parse().map_err(|_| invalid("shape"));
        let sizes = field("shape", "(", &[')'])?.split_terminator(',');
        Ok(Self {
            dtype: *dtype.ok_or_else(|| unsupported(&format!("`{}`", descr.escape_debug())))?,
            shape: sizes.map(size).collect::<Result<_>>()?,
            swapped: descr.starts_with(ORDERS[1]),
            fortran_order: match field("fortran_order", "", &[',', '}'])? {
                "True" => true,
                "False" => false,
                _ => return Err(invalid("fortran_order")),
            },
        })
    }
}

fn unsupported(elements: &str) -> Error {
    refused(
        format!("its elements are {elements}, which no tensor holds"),
        "save it as bool, integers, floats of up to 64 bits, or complex numbers",
    )
}
