//! Where native libraries may lie.

use std::env;
use std::path::{Path, PathBuf};

/// The paths to try for a library whose file may have any of `names`, best first.
/// A bare name leaves the search to the system's loader.
pub(crate) fn candidates(names: &[String]) -> Vec<PathBuf> {
    let within = |folders: Vec<PathBuf>| {
        // A relative entry would load code from wherever the program happens to start.
        let folders = folders.into_iter().filter(|folder| folder.is_absolute());
        let files = folders.flat_map(|folder| names.iter().map(move |name| folder.join(name)));
        files.filter(|file| file.is_file())
    };
    let system = names.iter().map(PathBuf::from);
    within(chosen_folders()).chain(system).chain(within(installed_folders())).collect()
}

/// The folders that the user named. They may be relative, since that is then deliberate.
fn chosen_folders() -> Vec<PathBuf> {
    let list = env::var_os("KERNWEAVE_LIBRARY_PATH").unwrap_or_default();
    env::split_paths(&list).filter_map(|folder| std::path::absolute(folder).ok()).collect()
}

fn installations() -> impl Iterator<Item = PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(env::var_os);
    named.map(PathBuf::from).chain([PathBuf::from("/usr/local/cuda")])
}

fn installed_folders() -> Vec<PathBuf> {
    installations()
        .flat_map(|root| ["lib64", "lib", "bin"].map(|folder| root.join(folder)))
        .collect()
}

/// The folders that may hold headers, best first. A chosen folder may be the headers' own, their
/// package's, or the library folder beside them.
pub(crate) fn header_folders() -> impl Iterator<Item = PathBuf> {
    let around =
        |folder: PathBuf| [folder.join("include"), folder.with_file_name("include"), folder];
    let installed = installations().chain([PathBuf::from("/usr")]).map(|root| root.join("include"));
    let folders = chosen_folders().into_iter().flat_map(around).chain(installed);
    // CUDA 13 keeps its C++ library in a folder of its own.
    folders.filter(|folder| folder.is_absolute()).flat_map(|folder| [folder.join("cccl"), folder])
}

/// The files beside `library` whose names start with `prefix`.
pub(crate) fn siblings(library: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = library.parent().and_then(|folder| folder.read_dir().ok());
    let entries = entries.into_iter().flatten().flatten();
    let matching = entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix));
    matching.map(|entry| entry.path()).collect()
}
