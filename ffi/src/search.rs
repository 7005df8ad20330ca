//! Where native libraries and headers may lie, best first.

use std::cmp::Reverse;
use std::env;
use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::sync::OnceLock;

use crate::os::Os;
use crate::{private, store, wheels};

#[cfg(test)]
mod tests;

/// Somewhere to look for a library.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Folder(PathBuf),
    /// Wherever the system's loader looks for a bare name.
    Loader,
}

/// All that the search depends on, besides the files.
pub(crate) struct Search {
    os: Os,
    variables: Vec<(OsString, OsString)>,
    /// What `/` stands for.
    root: PathBuf,
    stores: Vec<PathBuf>,
    own_sites: Vec<PathBuf>,
}

static OWN_SITES: OnceLock<Vec<PathBuf>> = OnceLock::new();

/// For a Python that has loaded Kernweave: its folders of packages, whose wheels then come before
/// those of any other. Only the first call counts.
pub fn set_python_sites(sites: Vec<PathBuf>) {
    OWN_SITES.get_or_init(|| sites);
}

impl Search {
    pub fn here() -> Self {
        let (variables, stores) = (env::vars_os().collect(), store::folders());
        let own_sites = OWN_SITES.get().cloned().unwrap_or_default();
        Self { os: Os::HOST, variables, root: "/".into(), stores, own_sites }
    }

    pub fn libraries(&self) -> Vec<Place> {
        let within = |prefixes: Vec<PathBuf>| within(prefixes, self.os.library_folders());
        let chosen = self.chosen().flat_map(|it| [vec![it.clone()], within(with_wheels(it))]);
        let before = chosen.flatten().chain(within(self.deliberate()));
        let path = self.list("PATH").filter(|it| self.os == Os::Windows && it.is_absolute());
        let after = path.chain(within(self.incidental()));
        let places = before.map(Place::Folder).chain([Place::Loader]);
        distinct(places.chain(after.map(Place::Folder)))
    }

    /// The driver belongs to the kernel's module, so no installation's copy will do.
    pub fn drivers(&self) -> Vec<Place> {
        self.chosen().map(Place::Folder).chain([Place::Loader]).collect()
    }

    pub fn headers(&self) -> Vec<PathBuf> {
        let within = |prefixes: Vec<PathBuf>| within(prefixes, self.os.header_folders());
        // A chosen folder may be the headers' own, their package's, or the library folder beside them.
        let around = |folder: PathBuf| {
            let up = if folder.parent().is_some_and(|it| it.ends_with("bin")) { 2 } else { 1 };
            let beside = folder.ancestors().nth(up).map(|package| package.join("include"));
            within(with_wheels(folder.clone())).into_iter().chain(beside).chain([folder])
        };
        let system = self.on_linux(&["usr/local", "usr"]);
        let installed = within([self.deliberate(), self.incidental(), system].concat());
        // CUDA 13 keeps its C++ library in a folder of its own.
        let folders = self.chosen().flat_map(around).chain(installed);
        distinct(folders.flat_map(|folder| [folder.join("cccl"), folder]).filter(|it| it.is_dir()))
    }

    /// Whether the system's loader could take `name` from the working directory. An empty entry
    /// means that directory, and `LD_LIBRARY_PATH=new:$LD_LIBRARY_PATH` leaves one by accident.
    pub fn loader_strays(&self, name: &str) -> bool {
        let has_empty_entry = self.list("LD_LIBRARY_PATH").any(|it| it.as_os_str().is_empty());
        self.os == Os::Linux && has_empty_entry && Path::new(name).exists()
    }

    /// The folders that the user named. They may be relative, since that is then deliberate.
    fn chosen(&self) -> impl Iterator<Item = PathBuf> {
        self.list("KERNWEAVE_LIBRARY_PATH").filter_map(|folder| path::absolute(folder).ok())
    }

    /// The installations that the user set up or activated.
    fn deliberate(&self) -> Vec<PathBuf> {
        let stores = self.stores.iter().filter(|folder| private::is_private(folder));
        let set_up = stores.flat_map(|store| matching(store, "cu*/*"));
        let named = self.named(&["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"]);
        set_up.flat_map(|site| wheels::packages(&site)).chain(named).collect()
    }

    /// The installations that are merely there: toolkits, then wheels.
    fn incidental(&self) -> Vec<PathBuf> {
        let compilers = self.holding(&["nvcc", "nvcc.exe"]).filter_map(|bin| parent(&bin));
        let mut toolkits: Vec<_> = compilers.collect();
        toolkits.extend(self.on_linux(&["usr/local/cuda", "usr/local/cuda-*", "opt/cuda"]));
        for programs in self.named(&["ProgramFiles"]) {
            toolkits.extend(matching(&programs, "NVIDIA GPU Computing Toolkit/CUDA/v*"));
        }
        if self.os == Os::Mac {
            // The loader does not search the prefixes of Homebrew and MacPorts.
            let prefixes = ["opt/homebrew", "usr/local", "opt/local"];
            toolkits.extend(within(vec![self.root.clone()], &prefixes));
        }
        toolkits.extend(self.sites().iter().flat_map(|site| wheels::packages(site)));
        toolkits
    }

    /// Python's folders of packages. Asking a Python for them would slow every start.
    fn sites(&self) -> Vec<PathBuf> {
        let mut prefixes = self.named(&["VIRTUAL_ENV", "CONDA_PREFIX"]);
        for folder in self.holding(&["python3", "python", "python.exe"]) {
            match folder.file_name().and_then(|name| name.to_str()) {
                Some("bin" | "Scripts") => prefixes.extend(parent(&folder)),
                // pyenv's stand-ins for its Pythons.
                Some("shims") => prefixes.extend(matching(&folder.with_file_name("versions"), "*")),
                _ => prefixes.push(folder),
            }
        }
        prefixes.extend(self.named(&["PYTHONUSERBASE"]));
        let (home, user) = match self.os {
            Os::Linux | Os::Mac => ("HOME", ".local"),
            Os::Windows => ("APPDATA", "Python"),
        };
        prefixes.extend(self.named(&[home]).iter().map(|home| home.join(user)));
        prefixes.extend(self.on_linux(&["usr/local", "usr"]));
        let listed = self.own_sites.iter().cloned().chain(self.list("PYTHONPATH"));
        let listed = listed.filter(|site| site.is_absolute());
        distinct(listed.chain(within(distinct(prefixes), self.os.package_folders())))
    }

    fn variable(&self, name: &str) -> Option<&OsString> {
        let found = self.variables.iter().find(|(key, _)| match self.os {
            Os::Linux | Os::Mac => key == name,
            Os::Windows => key.eq_ignore_ascii_case(name),
        });
        found.map(|(_, value)| value).filter(|value| !value.is_empty())
    }

    fn list(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        self.variable(name).into_iter().flat_map(env::split_paths)
    }

    /// The folders in these variables. A relative one would load code from wherever the program
    /// happens to start.
    fn named(&self, names: &[&str]) -> Vec<PathBuf> {
        let folders = names.iter().filter_map(|name| self.variable(name)).map(PathBuf::from);
        folders.filter(|folder| folder.is_absolute()).collect()
    }

    /// The folders of `PATH` that hold any of the `programs`.
    fn holding(&self, programs: &[&str]) -> impl Iterator<Item = PathBuf> {
        let holds = |folder: &Path| programs.iter().any(|name| folder.join(name).is_file());
        self.list("PATH").filter(move |folder| folder.is_absolute() && holds(folder))
    }

    fn on_linux(&self, patterns: &[&str]) -> Vec<PathBuf> {
        if self.os == Os::Linux { within(vec![self.root.clone()], patterns) } else { Vec::new() }
    }
}

/// The folders in `base` that fit `pattern`, the highest version first. A part may end in `*`.
pub(crate) fn matching(base: &Path, pattern: &str) -> Vec<PathBuf> {
    let step = |folder: PathBuf, part: &str| match part.strip_suffix('*') {
        None => vec![folder.join(part)],
        Some(start) => {
            let mut found = entries(&folder, |name| name.starts_with(start));
            found.sort_by_cached_key(|path| Reverse(numbers(path)));
            found
        }
    };
    pattern.split('/').fold(vec![base.to_owned()], |folders, part| {
        folders.into_iter().flat_map(|it| step(it, part)).filter(|it| it.is_dir()).collect()
    })
}

/// What is in `folder` and has a `wanted` name. It is sorted, since the file system's order varies.
pub(crate) fn entries(folder: &Path, wanted: impl Fn(&str) -> bool) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let entries = entries.filter(|entry| entry.file_name().to_str().is_some_and(&wanted));
    let mut paths: Vec<_> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub(crate) fn within(bases: Vec<PathBuf>, patterns: &[&str]) -> Vec<PathBuf> {
    let found = bases.iter().flat_map(|base| patterns.iter().map(|it| matching(base, it)));
    found.flatten().collect()
}

fn with_wheels(folder: PathBuf) -> Vec<PathBuf> {
    let packages = wheels::packages(&folder);
    [vec![folder], packages].concat()
}

fn numbers(path: &Path) -> Vec<u32> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.split(|it: char| !it.is_ascii_digit()).filter_map(|it| it.parse().ok()).collect()
}

fn parent(folder: &Path) -> Option<PathBuf> {
    folder.parent().map(Path::to_owned)
}

fn distinct<T: PartialEq>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        if !kept.contains(&item) {
            kept.push(item);
        }
    }
    kept
}
