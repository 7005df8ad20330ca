//! Which arrays go to which files, and writing them together.

use std::collections::BTreeSet;
use std::fs::{File, TryLockError};
use std::path::Path;

use kernweave::{Buffer, DType, Error, ErrorKind, Result};
use kernweave_core::unknown_name;

use crate::draft::Draft;
use crate::errors::{from_io, within};
use crate::pieces::Source;
use crate::{Array, WholeFile, npy, npz, safetensors};

/// A format that holds arrays of any shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// One array, which a write replaces.
    Npy,
    /// Arrays by name, which a write adds to.
    Safetensors,
    /// Arrays by name in a zip archive, which a write adds to.
    Npz,
}

impl Format {
    /// The one that `path` ends in, in any letter case.
    pub fn of(path: impl AsRef<Path>) -> Option<Self> {
        match &*path.as_ref().to_string_lossy().rsplit_once('.')?.1.to_ascii_lowercase() {
            "npy" => Some(Self::Npy),
            "npz" => Some(Self::Npz),
            "safetensors" => Some(Self::Safetensors),
            _ => None,
        }
    }

    fn check_name(self, name: &str) -> Result<()> {
        if self == Self::Safetensors && name == safetensors::METADATA {
            return refuse("the format keeps this key for itself", "rename the result");
        }
        Ok(())
    }

    fn check_existing(self, file: &WholeFile) -> Result<()> {
        match (file.existing()?, self) {
            (None, _) => Ok(()),
            (Some(mut old), Self::Npy) => npy::check_replaceable(&mut old),
            (Some(old), Self::Safetensors) => safetensors::Existing::read(old).map(drop),
            (Some(old), Self::Npz) => npz::existing(old).map(drop),
        }
    }
}

/// Files for results that are yet to be computed. What would be refused is refused before the work,
/// and no file is replaced until all are complete.
///
/// ```
/// use kernweave_formats::{Array, Destinations, Format, WholeFile, npy};
///
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("y.npy");
/// let mut destinations = Destinations::new();
/// destinations.add("y", WholeFile::claim(&path)?, Format::Npy)?;
///
/// let y = Array::new(&[0.5_f32], [1])?;
/// destinations.write(&[("y", &y)])?;
/// assert_eq!(npy::read(&path)?, y);
/// # kernweave::Result::<()>::Ok(())
/// ```
#[derive(Debug)]
pub struct Destinations {
    files: Vec<Destination>,
    on_wait: fn(&Path),
    compress: bool,
}

#[derive(Debug)]
struct Destination {
    file: WholeFile,
    format: Format,
    names: Vec<String>,
}

impl Default for Destinations {
    fn default() -> Self {
        Self { files: Vec::new(), on_wait: |_| (), compress: false }
    }
}

impl Destinations {
    /// None so far.
    pub fn new() -> Self {
        Self::default()
    }

    /// Gives `report` the folder whenever a write must wait for another process's.
    pub fn on_wait(self, report: fn(&Path)) -> Self {
        Self { on_wait: report, ..self }
    }

    /// Whether results in .npz files are compressed. They always are in one that has compressed arrays.
    pub fn compressed(self, compress: bool) -> Self {
        Self { compress, ..self }
    }

    /// Sends the result `name` to `file`. It fails if something that the file holds would be lost:
    /// with a .npy file of several arrays, or one of another format that is damaged. Destinations
    /// that contradict one another are an error of the kind [`Argument`](ErrorKind::Argument).
    pub fn add(&mut self, name: &str, file: WholeFile, format: Format) -> Result<()> {
        format.check_name(name)?;
        format.check_existing(&file)?;
        match self.files.iter_mut().find(|other| other.file.is(&file)) {
            None => self.files.push(Destination { file, format, names: vec![name.to_owned()] }),
            Some(other) if other.format != format => {
                let problem = "another result goes to this file, in another format";
                return refuse(problem, "give each its own");
            }
            Some(other) if other.takes(name) => {}
            Some(other) if format != Format::Npy => other.names.push(name.to_owned()),
            Some(_) => {
                let help = "give each result its own file, or write one .npz or .safetensors file";
                return refuse("a .npy file holds one result", help);
            }
        }
        Ok(())
    }

    /// The names to be written, each once.
    pub fn names(&self) -> Vec<&str> {
        let names = self.files.iter().flat_map(|file| &file.names).map(String::as_str);
        Vec::from_iter(BTreeSet::from_iter(names))
    }

    /// The files to be written, each once.
    pub fn files(&self) -> impl Iterator<Item = &WholeFile> {
        self.files.iter().map(|destination| &destination.file)
    }

    /// Fails if `name` is bound for a file that cannot hold its type.
    pub fn check(&self, name: &str, dtype: DType) -> Result<()> {
        for Destination { file, format, .. } in self.files.iter().filter(|it| it.takes(name)) {
            let (holds, other) = match format {
                Format::Npy | Format::Npz => (npy::type_code(dtype).is_some(), ".safetensors"),
                Format::Safetensors => (safetensors::type_code(dtype).is_some(), ".npy"),
            };
            if !holds {
                let path = file.path().display();
                let problem = format!("`{name}` is {dtype}, which {path} cannot hold");
                return Err(Error::new(ErrorKind::Type, problem)
                    .with_help(format!("write a {other} file, or `cast` the result")));
            }
        }
        Ok(())
    }

    /// Writes every file. The `results` must have each of the [names](Self::names) once.
    pub fn write(&self, results: &[(&str, &Array)]) -> Result<()> {
        self.write_from(&Vec::from_iter(results.iter().map(|&(name, it)| (name, Source::Host(it)))))
    }

    /// As [`write`](Self::write), in pieces and straight from a device.
    pub fn write_buffers(&self, results: &[(&str, &Buffer)]) -> Result<()> {
        self.write_from(&Vec::from_iter(
            results.iter().map(|&(name, it)| (name, Source::Device(it))),
        ))
    }

    fn write_from(&self, results: &[(&str, Source<'_>)]) -> Result<()> {
        for name in self.names() {
            let result = only(name, results)?;
            if let Source::Host(array) = result {
                array.check_size().map_err(|error| within(format_args!("`{name}`"), error))?;
            }
            self.check(name, result.dtype())?;
        }
        // Two processes that add to one file at once would each drop the other's tensors. The lock is
        // the folder's, since the file is replaced. All take theirs in one order.
        let added_to = self.files.iter().filter(|it| it.format != Format::Npy);
        let folders = BTreeSet::from_iter(added_to.map(|it| it.file.folder()));
        let _locks = Vec::from_iter(folders.into_iter().filter_map(|folder| self.lock(folder)));
        let drafts = self.files.iter().map(|destination| destination.draft(results, self.compress));
        for (destination, draft) in self.files.iter().zip(drafts.collect::<Result<Vec<_>>>()?) {
            destination.file.replace_with(draft)?;
        }
        Ok(())
    }

    /// Writes `arrays` to one file at once.
    pub(crate) fn write_to(
        self,
        path: &Path,
        format: Format,
        arrays: &[(&str, &Array)],
    ) -> Result<()> {
        let file = WholeFile::claim(path)?;
        let checked = arrays.iter().try_for_each(|(name, _)| format.check_name(name));
        let checked = checked.and_then(|()| format.check_existing(&file));
        checked.map_err(|error| within(path.display(), error))?;
        let names = arrays.iter().map(|&(name, _)| name.to_owned()).collect();
        Self { files: vec![Destination { file, format, names }], ..self }.write(arrays)
    }

    /// Not every system can lock a folder.
    fn lock(&self, folder: &Path) -> Option<File> {
        let opened = File::open(folder).ok()?;
        if let Err(TryLockError::WouldBlock) = opened.try_lock() {
            (self.on_wait)(folder);
            opened.lock().ok()?;
        }
        Some(opened)
    }
}

fn refuse(problem: &str, help: &str) -> Result<()> {
    Err(Error::new(ErrorKind::Argument, problem).with_help(help))
}

fn only<'a>(name: &str, results: &[(&str, Source<'a>)]) -> Result<Source<'a>> {
    let mut found = results.iter().filter(|(other, _)| *other == name);
    match (found.next(), found.next()) {
        (Some(&(_, array)), None) => Ok(array),
        (None, _) => Err(unknown_name("result", name, results.iter().map(|(name, _)| *name))),
        _ => Err(Error::new(ErrorKind::Name, format!("two arrays are called `{name}`"))
            .with_help("give each a name of its own")),
    }
}

impl Destination {
    fn takes(&self, name: &str) -> bool {
        self.names.iter().any(|other| other == name)
    }

    fn draft(&self, results: &[(&str, Source<'_>)], compress: bool) -> Result<Draft> {
        let arrays = Vec::from_iter(results.iter().copied().filter(|(name, _)| self.takes(name)));
        self.file.drafted(|draft| {
            let written = match self.format {
                Format::Npy => npy::encode(arrays[0].1, draft),
                Format::Npz => {
                    let old = self.file.existing()?.map(npz::existing).transpose()?;
                    npz::encode(&arrays, old.flatten(), compress, draft)
                }
                Format::Safetensors => {
                    let old = self.file.existing()?.map(safetensors::Existing::read).transpose()?;
                    safetensors::encode(&arrays, old.flatten(), draft)
                }
            };
            written.map_err(from_io)
        })
    }
}
