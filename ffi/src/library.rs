use std::error::Error as _;
use std::path::{Path, PathBuf};

use crate::search;

/// A native library to look for.
///
/// The search covers `KERNWEAVE_LIBRARY_PATH`, the system's loader, the CUDA toolkit and the
/// active conda prefix, in that order.
#[derive(Clone, Debug)]
pub struct Library<'a> {
    name: &'a str,
    majors: &'a [u32],
    symbols: &'a [&'a str],
    companion: Option<&'a str>,
}

/// Why a [`Library`] could not be loaded.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum MissingLibrary {
    /// No file of that name is on the search path.
    #[error("{0} was not found")]
    Absent(String),
    /// A file was found and cannot be used.
    #[error("{path} cannot be used: {reason}")]
    Unusable {
        /// The file.
        path: PathBuf,
        /// What the loader said, or the function that the file lacks.
        reason: String,
    },
}

impl<'a> Library<'a> {
    /// The library `name`, without prefix or suffix, in one of the `majors` versions, best first.
    pub fn new(name: &'a str, majors: &'a [u32]) -> Self {
        Self { name, majors, symbols: &[], companion: None }
    }

    /// Passes over files that lack any of these functions.
    pub fn symbols(self, symbols: &'a [&'a str]) -> Self {
        Self { symbols, ..self }
    }

    /// Also loads the library `name` from the same folder. This serves a library that opens a
    /// second one by its bare name, which fails when the folder is unknown to the system's loader.
    pub fn companion(self, name: &'a str) -> Self {
        Self { companion: Some(name), ..self }
    }

    /// Loads the library for the rest of the process and returns the file that was opened. From
    /// then on, opening the library by its bare file name gives this copy.
    ///
    /// # Safety
    /// Loading runs the initialisers of whichever file is found.
    pub unsafe fn load(&self) -> Result<PathBuf, MissingLibrary> {
        let names: Vec<_> = self.majors.iter().map(|&major| self.file_name(major)).collect();
        let mut unusable = None;
        for path in search::candidates(&names) {
            // SAFETY: the caller vouches for the library.
            match unsafe { self.open(&path) } {
                Ok(()) => return Ok(path),
                Err(Some(reason)) if unusable.is_none() => {
                    unusable = Some(MissingLibrary::Unusable { path, reason });
                }
                Err(_) => {}
            }
        }
        Err(unusable.unwrap_or_else(|| MissingLibrary::Absent(names.join(" or "))))
    }

    /// Fails without a reason where the system's loader merely knows no such file.
    unsafe fn open(&self, path: &Path) -> Result<(), Option<String>> {
        // SAFETY: the caller vouches for the library.
        let library = unsafe { libloading::Library::new(path) }.map_err(|error| {
            path.is_absolute().then(|| error.source().unwrap_or(&error).to_string())
        })?;
        for symbol in self.symbols {
            // SAFETY: the address is looked up and never used.
            if unsafe { library.get::<*const ()>(*symbol) }.is_err() {
                return Err(Some(format!("it lacks {symbol}, so it is too old or incomplete")));
            }
        }
        if let Some(name) = self.companion {
            for file in search::siblings(path, &format!("{}{name}.", std::env::consts::DLL_PREFIX))
            {
                // SAFETY: a companion is part of the library that the caller vouches for.
                std::mem::forget(unsafe { libloading::Library::new(&file) });
            }
        }
        std::mem::forget(library);
        Ok(())
    }

    fn file_name(&self, major: u32) -> String {
        if cfg!(windows) {
            format!("{}64_{major}.dll", self.name)
        } else {
            format!("lib{}.so.{major}", self.name)
        }
    }
}

#[cfg(all(test, target_os = "linux", target_env = "gnu"))]
mod tests {
    use super::Library;

    fn load(library: Library) -> Result<String, String> {
        // SAFETY: the tests load only the C library's own mathematics.
        let loaded = unsafe { library.load() };
        loaded.map(|path| path.display().to_string()).map_err(|error| error.to_string())
    }

    #[test]
    fn the_first_major_that_exists_is_loaded() {
        assert_eq!(load(Library::new("m", &[99, 6]).symbols(&["cos"])).unwrap(), "libm.so.6");
    }

    #[test]
    fn an_absent_library_is_named() {
        assert_eq!(load(Library::new("m", &[99])).unwrap_err(), "libm.so.99 was not found");
    }

    #[test]
    fn a_library_without_a_needed_function_is_refused() {
        let error = load(Library::new("m", &[6]).symbols(&["cos", "no_such"])).unwrap_err();
        assert!(error.contains("lacks no_such"), "{error}");
    }
}
