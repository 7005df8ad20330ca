//! .safetensors files. Only the header and the one tensor are read, since a model's file is large.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use kernweave::DType;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorView};

use super::{damaged, read_array, read_header};
use crate::array::Array;
use crate::failure::{Failure, Result};

/// The format's own limit.
const MAX_HEADER_BYTES: u64 = 100_000_000;

pub fn type_code(dtype: DType) -> Option<Dtype> {
    Some(match dtype {
        DType::Bool => Dtype::BOOL,
        DType::I8 => Dtype::I8,
        DType::I16 => Dtype::I16,
        DType::I32 => Dtype::I32,
        DType::I64 => Dtype::I64,
        DType::U8 => Dtype::U8,
        DType::U16 => Dtype::U16,
        DType::U32 => Dtype::U32,
        DType::U64 => Dtype::U64,
        DType::F8E4M3 => Dtype::F8_E4M3,
        DType::F8E5M2 => Dtype::F8_E5M2,
        DType::F16 => Dtype::F16,
        DType::BF16 => Dtype::BF16,
        DType::F32 => Dtype::F32,
        DType::F64 => Dtype::F64,
        // The format counts the bits of both parts.
        DType::C32 => Dtype::C64,
        _ => return None,
    })
}

pub fn read(path: &Path, key: &str) -> Result<Array> {
    read_tensor(path, key).map_err(|failure| failure.within(path.display()))
}

pub fn write(arrays: &[(&str, &Array)], mut file: impl Write) -> io::Result<()> {
    let mut views = Vec::new();
    for &(key, array) in arrays {
        let dtype = type_code(array.dtype).ok_or(io::ErrorKind::Unsupported)?;
        let view = TensorView::new(dtype, array.shape.clone(), &array.bytes);
        views.push((key, view.map_err(io::Error::other)?));
    }
    file.write_all(&safetensors::serialize(views, None).map_err(io::Error::other)?)
}

fn read_tensor(path: &Path, key: &str) -> Result<Array> {
    let mut file = File::open(path)?;
    let (metadata, data_start) = read_metadata(&mut file)?;
    let info = metadata.info(key).ok_or_else(|| {
        Failure::unknown("key", key, metadata.offset_keys().iter().map(String::as_str))
    })?;
    let dtype = DType::ALL.iter().find(|&&dtype| type_code(dtype) == Some(info.dtype));
    let dtype = dtype.ok_or_else(|| {
        Failure::new(format!("`{key}` is {}, which no tensor holds", info.dtype))
            .with_help("save it in a wider type, such as BF16")
    })?;
    let offset = data_start.saturating_add(info.data_offsets.0 as u64);
    read_array(&mut file, offset, *dtype, &info.shape)
}

/// The header, and where the data after it starts.
fn read_metadata(file: &mut File) -> Result<(Metadata, u64)> {
    const PREFIX: u64 = size_of::<u64>() as u64;
    let length = read_header(file, 0, PREFIX)?.try_into().ok().map(u64::from_le_bytes);
    let length = length
        .filter(|&length| length <= MAX_HEADER_BYTES)
        .ok_or_else(|| damaged("it does not start as a .safetensors file does"))?;
    let metadata = serde_json::from_slice(&read_header(file, PREFIX, length)?)
        .map_err(|error| damaged(format!("its header is invalid: {error}")))?;
    Ok((metadata, PREFIX + length))
}
