//! NumPy's .npz files: zip archives of [.npy files](crate::npy), compressed or not.
//!
//! An array is refused if it would unpack to over 4 GiB and over 100 times its packed size.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek, Write};
use std::path::Path;

use kernweave::{Buffer, Device, Error, Result};
use zip::result::ZipError;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::errors::{damaged, from_io, refused, within};
use crate::keys::choose;
use crate::pieces::Source;
use crate::stored::Stored;
use crate::{Array, Destinations, Format, npy, unpacking};

const SUFFIX: &str = ".npy";

pub(crate) type Archive = ZipArchive<BufReader<File>>;

/// The names of the file's arrays, in alphabetical order.
pub fn keys(path: impl AsRef<Path>) -> Result<Vec<String>> {
    let path = path.as_ref();
    let keys = File::open(path).map_err(from_io).and_then(|file| keys_of(&open(file)?));
    keys.map_err(|error| within(path.display(), error))
}

/// Reads one array, and nothing of the others.
pub fn read(path: impl AsRef<Path>, key: &str) -> Result<Array> {
    let path = path.as_ref();
    read_with(path, Some(key), |it| it.into_array()).map_err(|error| within(path.display(), error))
}

/// As [`read`], in pieces and straight to a `device`. A file of one array needs no `key`.
pub fn load(path: impl AsRef<Path>, key: Option<&str>, device: &Device) -> Result<Buffer> {
    let path = path.as_ref();
    read_with(path, key, |it| it.into_buffer(device)).map_err(|error| within(path.display(), error))
}

/// Makes the file, or adds to it. Arrays of the same names are replaced, and all else stays. They
/// are compressed if the file has compressed ones. A file that is damaged or of another format is
/// refused.
pub fn write(path: impl AsRef<Path>, arrays: &[(&str, &Array)]) -> Result<()> {
    Destinations::new().write_to(path.as_ref(), Format::Npz, arrays)
}

/// As [`write()`], and compresses the `arrays`.
pub fn write_compressed(path: impl AsRef<Path>, arrays: &[(&str, &Array)]) -> Result<()> {
    Destinations::new().compressed(true).write_to(path.as_ref(), Format::Npz, arrays)
}

/// A file that results are added to. There is none if it is empty.
pub(crate) fn existing(file: File) -> Result<Option<Archive>> {
    if file.metadata().map_err(from_io)?.len() == 0 {
        return Ok(None);
    }
    let checked = open(file).and_then(|mut archive| {
        for at in 0..archive.len() {
            if archive.by_index_raw(at).map_err(from_zip)?.encrypted() {
                return Err(damaged("it has a password"));
            }
        }
        Ok(Some(archive))
    });
    checked.map_err(|error| {
        within("its arrays could not be kept", error)
            .with_help("name another file, or remove this one")
    })
}

/// Writes the `arrays`, after all that the `old` file has under other names.
pub(crate) fn encode(
    arrays: &[(&str, Source<'_>)],
    old: Option<Archive>,
    mut compress: bool,
    file: impl Write + Seek,
) -> io::Result<()> {
    let mut new = ZipWriter::new(BufWriter::new(file));
    if let Some(mut old) = old {
        new.set_raw_comment(old.comment().into())?;
        for at in 0..old.len() {
            let entry = old.by_index_raw(at)?;
            compress |= entry.compression() != CompressionMethod::Stored;
            let name = entry.name()?.into_owned();
            // NumPy also finds an array whose name lacks the suffix.
            let key = name.strip_suffix(SUFFIX).unwrap_or(&name);
            if arrays.iter().all(|(new, _)| *new != key) {
                new.raw_copy_file(entry)?;
            }
        }
    }
    let method = if compress { CompressionMethod::Deflated } else { CompressionMethod::Stored };
    // Zip64 for every array, as NumPy writes it.
    let options = SimpleFileOptions::default().compression_method(method).large_file(true);
    for &(key, array) in arrays {
        new.start_file(format!("{key}{SUFFIX}"), options)?;
        npy::encode(array, &mut new)?;
    }
    new.finish()?.flush()
}

fn open(file: File) -> Result<Archive> {
    ZipArchive::new(BufReader::new(file)).map_err(from_zip)
}

fn keys_of(archive: &Archive) -> Result<Vec<String>> {
    let names = archive.file_names().collect::<Result<Vec<_>, _>>().map_err(from_zip)?;
    let mut keys =
        Vec::from_iter(names.iter().filter_map(|it| it.strip_suffix(SUFFIX)).map(String::from));
    keys.sort_unstable();
    Ok(keys)
}

fn read_with<T>(
    path: &Path,
    key: Option<&str>,
    take: impl FnOnce(Stored<'_>) -> Result<T>,
) -> Result<T> {
    let file = File::open(path).map_err(from_io)?;
    let length = file.metadata().map_err(from_io)?.len();
    let mut archive = open(file)?;
    let keys = keys_of(&archive)?;
    let key = choose(key, &keys)?;
    let read = || {
        let mut entry = archive.by_name(&format!("{key}{SUFFIX}")).map_err(from_zip)?;
        let size = entry.size();
        unpacking::check_array(entry.compressed_size().min(length), size)?;
        let (array, is_last) = npy::decode(&mut entry, size, take)?;
        // The checksum is compared at the entry's end.
        if is_last { Ok(array) } else { Err(damaged("it holds several arrays")) }
    };
    read().map_err(|error| within(format_args!("`{}`", key.escape_debug()), error))
}

fn from_zip(error: ZipError) -> Error {
    match error {
        ZipError::Io(error) => from_io(error),
        ZipError::InvalidArchive(_) | ZipError::FileNotFound => {
            damaged(format!("it is no whole .npz file ({error})"))
        }
        _ => refused(error.to_string(), "save it with NumPy's `savez` or `savez_compressed`"),
    }
}
