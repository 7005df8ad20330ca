//! Bundles: a program's compiled kernels and its choices, in one file. `docs/bundles.md` is their manual.

mod archive;

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use archive::{Bundle, MOST_BYTES, MadeFor, Unreadable};
use kernweave_core::backend::{Backend, Progress};
use kernweave_core::cache::{Bundling, Digest};
use kernweave_core::called;
use kernweave_devices::Compiler;
use kernweave_provider::{DeviceKind, Error, ErrorKind, Result};

use crate::{Device, DeviceBuilder, selection};

/// What a [`DeviceBuilder`] has been told about bundles.
#[derive(Default)]
pub(crate) struct Settings {
    /// The file, and what it holds or why it cannot be used.
    given: Option<(PathBuf, Result<Bundle, String>)>,
    collects: bool,
    forbids_compiling: bool,
}

impl DeviceBuilder {
    /// Takes kernels and choices from a file that [`Device::save_bundle`] wrote. A graph that it holds
    /// is neither compiled nor tuned, and needs no NVRTC and no C compiler.
    ///
    /// A file that is missing, damaged, or for another release or device is reported as
    /// [progress](Self::progress) and in `explain`, and all is compiled afresh.
    ///
    /// # Safety
    /// The file holds code that will run, so it must be as trustworthy as the program itself. Its
    /// checksums find damage, and not forgery.
    pub unsafe fn bundle(mut self, file: impl Into<PathBuf>) -> Self {
        let file = file.into();
        let contents = read(&file);
        self.bundling.given = Some((file, contents));
        self
    }

    /// Has the device keep in memory all that its plans use, for [`Device::save_bundle`]. A
    /// [target](Self::target) that is not there then has its kernels compiled too.
    pub fn collect_bundle(mut self) -> Self {
        self.bundling.collects = true;
        self
    }

    /// Makes it an error to need a compiler or tuning: for a [bundle](Self::bundle) that cannot be
    /// used, and for a graph that it does not hold.
    pub fn forbid_compiling(mut self) -> Self {
        self.bundling.forbids_compiling = true;
        self
    }
}

impl Device {
    /// Writes all that this device's plans have used so far as a bundle, whole or not at all. The
    /// device must have been opened with [`collect_bundle`](DeviceBuilder::collect_bundle).
    #[track_caller]
    pub fn save_bundle(&self, file: impl AsRef<Path>) -> Result<()> {
        let file = file.as_ref();
        called("save_bundle", || {
            write(file, &self.encoded_bundle()?).map_err(|error| {
                let problem = format!("{} cannot be written: {}", file.display(), error.kind());
                Error::new(ErrorKind::File, problem)
                    .with_help("choose a folder that you can write in")
            })
        })
    }

    /// The bytes that [`save_bundle`](Self::save_bundle) would write.
    #[track_caller]
    pub fn bundle_bytes(&self) -> Result<Vec<u8>> {
        called("bundle_bytes", || self.encoded_bundle())
    }

    fn encoded_bundle(&self) -> Result<Vec<u8>> {
        let (backend, bundling) = (&*self.0.runtime.backend, self.0.runtime.bundling());
        let entries = bundling.used().ok_or_else(|| {
            Error::new(ErrorKind::NotReady, "the device has kept nothing for a bundle")
                .with_help("open it with `Device::builder().collect_bundle()`")
        })?;
        // What the given bundle lacked has no code, and the new one may well replace it.
        if bundling.misses() > 0 {
            check_compiler(backend)?;
        }
        let mut made_for = made_for(backend);
        made_for.needs.extend(bundling.needs.iter().cloned());
        Bundle { made_for, entries }.encode().map_err(|error| {
            Error::new(ErrorKind::File, format!("the bundle cannot be made: {error}"))
                .with_help("save a bundle for each part of the program")
        })
    }
}

impl Settings {
    /// Without NVRTC a GPU is of use only to a bundle.
    pub fn compiler(&self) -> Compiler {
        match &self.given {
            Some((_, Ok(bundle))) if bundle.made_for.is_cuda => Compiler::Optional,
            _ => Compiler::Required,
        }
    }

    /// The back end called `name`. An absent GPU that has to do with a bundle deals in real code.
    pub fn open(&self, name: &str) -> Result<Arc<dyn Backend>> {
        let has_code = self.collects || self.compiler() == Compiler::Optional;
        let name =
            if has_code && name.starts_with("sm_") { &format!("nvrtc@{name}") } else { name };
        selection::open(name, self.compiler()).map_err(|error| match &self.given {
            // It may be why a compiler is needed.
            Some((file, Err(why))) if error.kind() == ErrorKind::Unavailable => {
                let problem = format!("{}; {}", error.problem(), unusable(file, why));
                let both = Error::new(error.kind(), problem);
                error.help().into_iter().fold(both, Error::with_help)
            }
            _ => error,
        })
    }

    /// The bundle as it lies over the cache of `backend`. One that cannot be used gets a note.
    pub fn apply(
        self,
        backend: &dyn Backend,
        progress: &Progress,
        notes: &mut Vec<String>,
    ) -> Result<Bundling> {
        let mut given = None;
        if let Some((file, bundle)) = self.given {
            match bundle.and_then(|bundle| check_fit(&bundle.made_for, backend).map(|()| bundle)) {
                Ok(Bundle { made_for, entries }) => given = Some((entries, made_for.needs)),
                Err(why) if self.forbids_compiling => {
                    let problem = format!("compiling is forbidden, and {}", unusable(&file, &why));
                    return Err(Error::new(ErrorKind::File, problem)
                        .with_help("save the bundle again for this machine, or allow compiling"));
                }
                Err(why) => {
                    let note = format!("{}; all is compiled afresh", unusable(&file, &why));
                    progress(&note);
                    notes.push(note);
                }
            }
        }
        if self.collects && given.is_none() {
            check_compiler(backend)?;
        }
        // SAFETY: whoever gave the file has vouched for it, and it is for this device.
        Ok(unsafe { Bundling::new(given, self.collects, self.forbids_compiling) })
    }
}

fn check_compiler(backend: &dyn Backend) -> Result<()> {
    backend.platform().missing_compiler.map_or(Ok(()), |why| {
        let problem = format!("no bundle can be made without a compiler: {why}");
        Err(Error::new(ErrorKind::Unavailable, problem))
    })
}

fn unusable(file: &Path, why: &str) -> String {
    format!("the bundle {} cannot be used: {why}", file.display())
}

fn made_for(backend: &dyn Backend) -> MadeFor {
    let info = backend.info();
    MadeFor {
        device: info.description.clone(),
        is_cuda: info.target.kind() == DeviceKind::Cuda,
        plans: Digest::of(&(&info.target, info.capabilities)),
        needs: BTreeSet::from_iter(backend.platform().needs),
    }
}

fn check_fit(bundle: &MadeFor, backend: &dyn Backend) -> Result<(), String> {
    let (here, meets) = (made_for(backend), backend.platform().meets);
    if bundle.plans != here.plans {
        return Err(format!(
            "it is for another device ({}) than this ({})",
            bundle.device, here.device
        ));
    }
    let unmet = bundle.needs.iter().find(|need| !meets.contains(need));
    unmet.map_or(Ok(()), |need| Err(format!("its code needs {need}")))
}

fn read(file: &Path) -> Result<Bundle, String> {
    let described = |error: io::Error| format!("it cannot be read: {}", error.kind());
    // Opening a pipe could wait for ever.
    match file.metadata().map_err(described)? {
        found if !found.is_file() => Err("it is no ordinary file".to_owned()),
        found if found.len() > MOST_BYTES as u64 => Err(Unreadable::TooLarge.describe()),
        _ => Bundle::decode(BufReader::new(File::open(file).map_err(described)?))
            .map_err(|why| why.describe()),
    }
}

fn write(file: &Path, bytes: &[u8]) -> io::Result<()> {
    // A link stays a link.
    let file = file.canonicalize().or_else(|_| std::path::absolute(file))?;
    if file.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    // Made as any file is, since a temporary one is its owner's alone.
    let mut draft = tempfile::Builder::new()
        .make_in(file.parent().unwrap_or(&file), |path| File::create_new(path))?;
    draft.write_all(bytes)?;
    draft.as_file().sync_all()?;
    draft.persist(&file).map(drop).map_err(|failure| failure.error)
}
