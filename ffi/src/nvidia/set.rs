//! Chooses copies of NVIDIA's libraries that work together. NVRTC leads, and the rest follow it.
//!
//! Each plugin has its own copy of this crate, so nothing is remembered here. Every answer comes
//! from the environment, the driver and what the process has loaded, which all of them share.

use std::path::{Path, PathBuf};

use super::inventory::compiler_version;
use super::{MAJORS, driver_version, release};
use crate::library::files;
use crate::loader::Opened;
use crate::os::Os;
use crate::search::{Place, Search, within};
use crate::{Library, MissingLibrary, Version, wheels};

/// The libraries whose names tell which CUDA they are of, each with how far its major is behind.
const TELLING: [(&str, u32); 7] = [
    ("nvrtc", 0),
    ("cublasLt", 0),
    ("cublas", 0),
    ("nvJitLink", 0),
    ("cufft", 1),
    ("cusolver", 1),
    ("cudart", 0),
];

/// Those that have one name in both.
const UNTELLING: [&str; 3] = ["cusparse", "cudnn", "nccl"];

/// How the names of CUDA's own headers start.
const HEADERS: [&str; 7] =
    ["cuda", "crt/", "nv/", "cub/", "thrust/", "cooperative_groups", "mma.h"];

/// The majors of CUDA whose code the driver runs. Without a driver, all can still compile.
fn supported() -> Vec<u32> {
    let newest = driver_version().map_or(u32::MAX, Version::major);
    MAJORS.into_iter().filter(|&major| major <= newest).collect()
}

/// The first library that is loaded and tells of one of these `majors`.
fn loaded(majors: &[u32]) -> Option<(u32, PathBuf)> {
    TELLING.iter().find_map(|(name, behind)| {
        let already = |major| Opened::already(&Os::HOST.file_name(name, major - behind));
        majors.iter().find_map(|&major| Some((major, already(major)?.path)))
    })
}

/// Loads one of NVIDIA's libraries.
fn load(name: &str, majors: &[u32]) -> Result<PathBuf, MissingLibrary> {
    let library = match name {
        "nvrtc" => {
            Library::new(name, majors).symbols(&["nvrtcGetCUBIN"]).companion("nvrtc-builtins")
        }
        _ => Library::new(name, majors),
    };
    // SAFETY: the initialisers of NVIDIA's libraries are sound.
    unsafe { library.load() }
}

/// The release of the NVRTC in use.
fn nvrtc() -> Option<Version> {
    // SAFETY: the library is loaded already.
    let opened = unsafe { Opened::new(&load("nvrtc", &MAJORS).ok()?) }.ok()?;
    compiler_version(&opened, "nvrtcVersion")
}

pub(crate) fn major() -> Option<u32> {
    let supported = supported();
    let found = loaded(&supported).or_else(|| {
        load("nvrtc", &supported).ok()?;
        loaded(&supported)
    });
    found.map(|(major, _)| major)
}

/// If `header` is CUDA's own, drops the `folders` of another major than NVRTC's, and returns NVRTC's
/// release. Those in NVRTC's own wheels come first, since `setup` pairs it with the headers that
/// CUTLASS builds with. Those of another minor come last.
pub(crate) fn match_headers(header: &str, folders: &mut Vec<PathBuf>) -> Option<Version> {
    let nvrtc = HEADERS.iter().any(|start| header.starts_with(start)).then(nvrtc)??;
    folders.retain(|it| release::of_headers(it).is_none_or(|own| own.major() == nvrtc.major()));
    let file = load("nvrtc", &MAJORS).ok()?;
    let site = wheels::package_of(&file).and_then(Path::parent);
    folders.sort_by_cached_key(|it| {
        let is_apart = site.is_none_or(|site| !it.starts_with(site));
        (is_apart, release::of_headers(it).is_some_and(|own| own != nvrtc))
    });
    Some(nvrtc)
}

/// What the set asks of one library.
pub(crate) struct Rules<'a> {
    name: &'a str,
    /// The majors of CUDA that it may be of. A library that is not of the set has none.
    cuda: Option<Vec<u32>>,
}

impl<'a> Rules<'a> {
    pub fn of(name: &'a str) -> Self {
        let is_member = TELLING.iter().any(|it| it.0 == name) || UNTELLING.contains(&name);
        let cuda = is_member.then(|| {
            let supported = supported();
            let fixed = if name == "nvrtc" { loaded(&supported).map(|it| it.0) } else { major() };
            fixed.map_or(supported, |major| vec![major])
        });
        Self { name, cuda }
    }

    /// Whether the library's own `major` version will do. One from before the supported releases
    /// does, since callers ask for those only to say that they are too old.
    pub fn allow(&self, major: u32) -> bool {
        let telling = TELLING.iter().find(|it| it.0 == self.name);
        telling.is_none_or(|(_, behind)| self.suits(major.saturating_add(*behind)))
    }

    fn suits(&self, cuda: u32) -> bool {
        !MAJORS.contains(&cuda) || self.cuda.as_ref().is_none_or(|it| it.contains(&cuda))
    }

    /// Loads what the library needs, and returns the files to try, best first.
    pub fn candidates(
        &self,
        names: &[String],
        search: &Search,
    ) -> Result<Vec<PathBuf>, MissingLibrary> {
        let Some(cuda) = &self.cuda else {
            let places = if self.name == "cuda" { search.drivers() } else { search.libraries() };
            return Ok(files(names, &places));
        };
        load_c_library(search);
        let places = [search.libraries(), around_loaded(cuda)].concat();
        let mut found = self.suitable(files(names, &places));
        match self.name {
            // The two are one release, and call each other's private functions.
            "cublas" if !names.is_empty() => {
                let folder = load("cublasLt", cuda)?.with_file_name("");
                found = files(names, &[Place::Folder(folder.clone())]);
                if found.is_empty() {
                    let place = format!("{} beside cuBLASLt in {}", names[0], folder.display());
                    return Err(MissingLibrary::Absent(place));
                }
            }
            "cublasLt" => found.sort_by_key(|file| {
                let name = file.file_name().unwrap_or_default().to_string_lossy();
                file.is_absolute() && !file.with_file_name(name.replace("Lt", "")).is_file()
            }),
            "nvJitLink" => self.order_linkers(&mut found, &places),
            // These find what they need only if it is loaded. If it is absent, they say so.
            "cufft" | "cusparse" => _ = load("nvJitLink", cuda),
            "cudnn" => _ = load("cublasLt", cuda),
            "cusolver" => _ = [load("cublas", cuda), load("cusparse", &[12])],
            _ => {}
        }
        Ok(found)
    }

    fn suitable(&self, mut files: Vec<PathBuf>) -> Vec<PathBuf> {
        if UNTELLING.contains(&self.name) {
            files.retain(|it| release::major_around(Os::HOST, it).is_none_or(|it| self.suits(it)));
        }
        files
    }

    /// One nvJitLink serves the whole process, so it must do for NVRTC, cuFFT and cuSPARSE at once.
    fn order_linkers(&self, linkers: &mut [PathBuf], places: &[Place]) {
        let Some(nvrtc) = nvrtc() else { return };
        let needs =
            [("cufft", nvrtc.major().saturating_sub(1)), ("cusparse", 12)].map(|(name, major)| {
                let found = files(&[Os::HOST.file_name(name, major)], places);
                let found = Rules { name, cuda: self.cuda.clone() }.suitable(found);
                let first = found.into_iter().find(|file| file.is_absolute())?;
                release::of_linker_with(Os::HOST, &first, nvrtc.major())
            });
        let needed = needs.into_iter().flatten().fold(nvrtc, Version::max);
        // One of unknown release keeps its place only where `check` can stand in for this.
        linkers.sort_by_cached_key(|it| release::of_linker(it).unwrap_or(nvrtc) < needed);
    }

    /// Fails with the reason why a copy that is open does not belong in the set.
    pub fn check(&self, opened: &Opened) -> Result<(), String> {
        if self.name == "nvJitLink"
            && let Some(own) = compiler_version(opened, "nvJitLinkVersion")
            && let Some(nvrtc) = nvrtc().filter(|&nvrtc| own < nvrtc)
        {
            return Err(format!("its version {own} is older than NVRTC {nvrtc}"));
        }
        Ok(())
    }

    /// What was looked for, given the `names` that were allowed.
    pub fn describe(&self, names: &[String]) -> String {
        let what = if names.is_empty() { self.name.to_owned() } else { names.join(" or ") };
        match self.cuda.as_deref() {
            Some([major]) => format!("{what} for CUDA {major}"),
            Some([]) => format!("{what} for a driver this old"),
            _ => what,
        }
    }
}

/// The run path of NVRTC 12's wheel ends in an empty entry, so the loader would look for the parts
/// of the C library that it needs in the working directory, unless they are loaded already.
fn load_c_library(search: &Search) {
    let parts = ["libdl.so.2", "libm.so.6", "libpthread.so.0", "librt.so.1"];
    for part in parts.into_iter().filter(|it| Os::HOST == Os::Linux && !search.loader_strays(it)) {
        // SAFETY: the C library's initialisers are sound.
        _ = unsafe { Opened::new(part.as_ref()) }.map(Opened::keep);
    }
}

/// The installation that a loaded library is of. If PyTorch loaded it, nothing else may name it.
fn around_loaded(majors: &[u32]) -> Vec<Place> {
    let Some((_, file)) = loaded(majors).filter(|it| it.1.is_absolute()) else { return Vec::new() };
    let site = wheels::package_of(&file).and_then(|package| package.ancestors().nth(2));
    let wheels = within(site.map(wheels::packages).unwrap_or_default(), Os::HOST.library_folders());
    [file.with_file_name("")].into_iter().chain(wheels).map(Place::Folder).collect()
}
