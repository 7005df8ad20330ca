//! .safetensors files, which hold arrays by name, of any type but `c64`.
//!
//! A model's file is large, so only the tensors that are asked for are held in memory. A path
//! to be read may also be that of a sharded model's index, such as `model.safetensors.index.json`.

use std::cmp::Reverse;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};

use kernweave::{Buffer, DType, Device, Result};
use safetensors::Dtype;
use safetensors::tensor::Metadata;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use crate::binary::{end_of_elements, read_header};
use crate::errors::{damaged, from_io, refused, within};
use crate::keys::choose;
use crate::pieces::Source;
use crate::shards::Index;
use crate::stored::Stored;
use crate::{Array, Destinations, Format};

/// The format's own limit.
pub(crate) const MAX_HEADER_BYTES: u64 = 100_000_000;
/// The header's one key that is no tensor.
pub(crate) const METADATA: &str = "__metadata__";
/// Of the widest elements.
const ALIGNMENT: usize = 8;

/// A file that results are added to. Its header stays JSON, so that types unknown here are kept too.
pub(crate) struct Existing {
    file: File,
    header: Map<String, Value>,
    /// Each tensor's bytes in the file.
    tensors: Vec<(String, Range<u64>)>,
}

impl Existing {
    /// There is none if the file is empty.
    pub fn read(mut file: File) -> Result<Option<Self>> {
        const CURE: &str = "name another file, or remove this one";
        let length = file.metadata().map_err(from_io)?.len();
        if length == 0 {
            return Ok(None);
        }
        let (header, start) = read_metadata::<Map<_, _>>(&mut file)
            .map_err(|error| within("its tensors could not be kept", error).with_help(CURE))?;
        let room = length.saturating_sub(start);
        let place = |(key, entry): (&String, &Value)| match serde_json::from_value::<[u64; 2]>(
            entry["data_offsets"].clone(),
        ) {
            Ok([first, end]) if first <= end && end <= room => {
                Ok((key.clone(), start + first..start + end))
            }
            _ => Err(refused(format!("the file is damaged, and `{key}` could not be kept"), CURE)),
        };
        let tensors = header.iter().filter(|(key, _)| *key != METADATA).map(place);
        Ok(Some(Self { tensors: tensors.collect::<Result<_>>()?, file, header }))
    }
}

pub(crate) fn type_code(dtype: DType) -> Option<Dtype> {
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

/// The names of the file's tensors, in alphabetical order.
pub fn keys(path: impl AsRef<Path>) -> Result<Vec<String>> {
    let path = path.as_ref();
    let keys = Index::at(path).and_then(|index| match index {
        Some(index) => Ok(index.keys()),
        None => Ok(keys_of(&read_metadata(&mut File::open(path).map_err(from_io)?)?.0)),
    });
    keys.map_err(|error| within(path.display(), error))
}

/// The files that hold the tensors: the shards of an index, or else `path` itself.
pub fn shards(path: impl AsRef<Path>) -> Result<Vec<PathBuf>> {
    let path = path.as_ref();
    let index = Index::at(path).map_err(|error| within(path.display(), error))?;
    Ok(index.map_or_else(|| vec![path.to_owned()], Index::files))
}

/// Reads one tensor, and nothing of the others.
pub fn read(path: impl AsRef<Path>, key: &str) -> Result<Array> {
    read_with(path.as_ref(), Some(key), |it| it.into_array())
}

/// As [`read`], in pieces and straight to a `device`. A file of one tensor needs no `key`.
pub fn load(path: impl AsRef<Path>, key: Option<&str>, device: &Device) -> Result<Buffer> {
    read_with(path.as_ref(), key, |it| it.into_buffer(device))
}

/// Makes the file, or adds to it. Tensors of the same names are replaced, and the others and the
/// metadata stay. A file that is damaged or of another format is refused. Except on Windows,
/// writers on one machine take turns.
pub fn write(path: impl AsRef<Path>, arrays: &[(&str, &Array)]) -> Result<()> {
    Destinations::new().write_to(path.as_ref(), Format::Safetensors, arrays)
}

/// Writes the `arrays`, with the metadata of the `old` file and its tensors of other keys.
pub(crate) fn encode(
    arrays: &[(&str, Source<'_>)],
    old: Option<Existing>,
    file: &mut impl Write,
) -> io::Result<()> {
    enum Origin<'a> {
        New(Source<'a>),
        Kept(&'a File, u64),
    }

    let mut header = old.as_ref().map(|old| old.header.clone()).unwrap_or_default();
    let mut tensors = Vec::new();
    for &(key, array) in arrays {
        let dtype = type_code(array.dtype()).ok_or(io::ErrorKind::Unsupported)?;
        header.insert(key.to_owned(), json!({"dtype": dtype, "shape": array.shape()}));
        tensors.push((key, array.bytes(), Origin::New(array)));
    }
    if let Some(old) = &old {
        let kept = old.tensors.iter().filter(|(key, _)| arrays.iter().all(|(new, _)| new != key));
        tensors.extend(kept.map(|(key, bytes)| {
            (key.as_str(), bytes.end - bytes.start, Origin::Kept(&old.file, bytes.start))
        }));
    }
    // The format allows no gaps. In this order each tensor still starts on a multiple of its elements.
    tensors.sort_by_key(|&(key, len, _)| (Reverse((len | ALIGNMENT as u64).trailing_zeros()), key));
    let mut end = 0;
    for &(key, len, _) in &tensors {
        header[key]["data_offsets"] = json!([end, end + len]);
        end += len;
    }

    let mut text = serde_json::to_vec(&header)?;
    text.resize(text.len().next_multiple_of(ALIGNMENT), b' ');
    file.write_all(&(text.len() as u64).to_le_bytes())?;
    file.write_all(&text)?;
    tensors.into_iter().try_for_each(|(_, len, origin)| match origin {
        Origin::New(array) => array.write_to(file),
        Origin::Kept(mut old, start) => {
            old.seek(SeekFrom::Start(start))?;
            let is_whole = io::copy(&mut old.take(len), file)? == len;
            if is_whole { Ok(()) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
        }
    })
}

fn keys_of(metadata: &Metadata) -> Vec<String> {
    let mut keys = metadata.offset_keys();
    keys.sort_unstable();
    keys
}

fn read_with<T>(
    path: &Path,
    key: Option<&str>,
    take: impl FnOnce(Stored<'_>) -> Result<T>,
) -> Result<T> {
    let blame = |error| within(path.display(), error);
    let Some(index) = Index::at(path).map_err(blame)? else {
        return read_tensor(path, key, take).map_err(blame);
    };
    let (key, shard) = index.find(key).map_err(blame)?;
    read_tensor(shard, Some(&key), take).map_err(|error| within(shard.display(), error))
}

fn read_tensor<T>(
    path: &Path,
    key: Option<&str>,
    take: impl FnOnce(Stored<'_>) -> Result<T>,
) -> Result<T> {
    let mut file = File::open(path).map_err(from_io)?;
    let (metadata, data_start) = read_metadata::<Metadata>(&mut file)?;
    let keys = keys_of(&metadata);
    let key = choose(key, &keys)?;
    let info = metadata.info(key).expect("it is one of the keys");
    let dtype = DType::ALL.iter().find(|&&dtype| type_code(dtype) == Some(info.dtype));
    let &dtype = dtype.ok_or_else(|| {
        refused(
            format!("`{key}` is {}, which no tensor holds", info.dtype),
            "save it in a wider type, such as BF16",
        )
    })?;
    let offset = data_start.saturating_add(info.data_offsets.0 as u64);
    end_of_elements(file.metadata().map_err(from_io)?.len(), offset, dtype, &info.shape)?;
    file.seek(SeekFrom::Start(offset)).map_err(from_io)?;
    take(Stored {
        dtype,
        shape: &info.shape,
        swapped: false,
        fortran_order: false,
        elements: &mut file,
    })
}

/// The header, and where the data after it starts.
fn read_metadata<T: DeserializeOwned>(file: &mut File) -> Result<(T, u64)> {
    const PREFIX: u64 = size_of::<u64>() as u64;
    let whole = file.metadata().map_err(from_io)?.len();
    let length = read_header(file, whole, 0, PREFIX)?.try_into().ok().map(u64::from_le_bytes);
    let length = length
        .filter(|&length| length <= MAX_HEADER_BYTES)
        .ok_or_else(|| damaged("it does not start as a .safetensors file does"))?;
    let metadata = serde_json::from_slice(&read_header(file, whole, PREFIX, length)?)
        .map_err(|error| damaged(format!("its header is invalid: {error}")))?;
    Ok((metadata, PREFIX + length))
}
