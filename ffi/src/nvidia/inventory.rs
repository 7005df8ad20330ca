//! NVIDIA's libraries and headers, with the file and the version of each that is in use.

use std::ffi::c_int;
use std::path::{Path, PathBuf};

use super::{MAJORS, driver_version};
use crate::loader::Opened;
use crate::{Headers, Library, MissingLibrary, Version};

/// A library, or a folder of headers.
#[derive(Clone, Copy, Debug)]
pub struct Component {
    /// What reports call it.
    pub name: &'static str,
    /// The name that `kernweave setup` installs it by. Only the driver has none.
    pub setup: Option<&'static str>,
    kind: Kind,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Driver,
    /// With the function that gives the major and the minor.
    Compiler(&'static str),
    /// With its majors.
    Library(&'static [u32]),
    Nccl,
    CudaHeaders,
    Cutlass,
}

/// Everything of NVIDIA's that Kernweave can use.
pub const COMPONENTS: [Component; 12] = {
    const fn installed(name: &'static str, setup: &'static str, kind: Kind) -> Component {
        Component { name, setup: Some(setup), kind }
    }
    [
        Component { name: "driver", setup: None, kind: Kind::Driver },
        installed("nvrtc", "nvrtc", Kind::Compiler("nvrtcVersion")),
        installed("nvJitLink", "nvrtc", Kind::Compiler("nvJitLinkVersion")),
        installed("headers", "nvrtc", Kind::CudaHeaders),
        installed("cublas", "cublas", Kind::Library(&MAJORS)),
        installed("cublasLt", "cublas", Kind::Library(&MAJORS)),
        installed("cudnn", "cudnn", Kind::Library(&[9])),
        installed("cufft", "cufft", Kind::Library(&[12, 11])),
        installed("cusparse", "cusparse", Kind::Library(&[12])),
        installed("cusolver", "cusolver", Kind::Library(&[12, 11])),
        installed("cutlass", "cutlass", Kind::Cutlass),
        installed("nccl", "nccl", Kind::Nccl),
    ]
};

impl Component {
    /// The file or the folder that is in use. A library is loaded.
    pub fn locate(&self) -> Result<PathBuf, MissingLibrary> {
        let library = match self.kind {
            Kind::Driver => Library::new("cuda", &[1]),
            Kind::Compiler(_) => Library::new(self.name, &MAJORS),
            Kind::Library(majors) => Library::new(self.name, majors),
            Kind::Nccl => Library::new(self.name, &[2]),
            Kind::CudaHeaders | Kind::Cutlass => return Ok(self.headers()?.folder().into()),
        };
        // SAFETY: the initialisers of NVIDIA's libraries are sound.
        unsafe { library.load() }
    }

    /// The version, if it tells one. Ask only a library that is known to be whole: cuDNN ends the
    /// process if a part is missing.
    pub fn version(&self) -> Option<Version> {
        // SAFETY: the library is loaded already.
        let open = |path: &Path| unsafe { Opened::new(path) }.ok();
        match self.kind {
            Kind::Driver => driver_version(),
            Kind::Compiler(query) => compiler_version(&open(&self.locate().ok()?)?, query),
            Kind::Nccl => nccl_version(&open(&self.locate().ok()?)?),
            Kind::CudaHeaders => {
                self.headers().ok()?.number("CUDART_VERSION").map(Version::of_cuda)
            }
            // SAFETY: that is the file of this library, which is loaded.
            Kind::Library(_) => unsafe {
                Library::nvidia_version(self.name, &self.locate().ok()?).ok()
            },
            Kind::Cutlass => {
                let headers = self.headers().ok()?;
                let [major, minor, patch] = ["MAJOR", "MINOR", "PATCH"]
                    .map(|part| headers.number(&format!("CUTLASS_{part}")));
                Some(Version::new(major?, minor?, patch?))
            }
        }
    }

    fn headers(&self) -> Result<Headers, MissingLibrary> {
        let is_cutlass = matches!(self.kind, Kind::Cutlass);
        Headers::find(if is_cutlass { "cutlass/version.h" } else { "cuda_runtime_api.h" })
    }
}

/// Calls `nvrtcVersion` or `nvJitLinkVersion`.
pub(super) fn compiler_version(library: &Opened, query: &str) -> Option<Version> {
    type Query = unsafe extern "C" fn(*mut u32, *mut u32) -> c_int;
    let (mut major, mut minor) = (0, 0);
    // SAFETY: both have this signature but for the signs, and the out-pointers are to locals.
    let status = unsafe { library.function::<Query>(query)?(&mut major, &mut minor) };
    (status == 0).then(|| Version::new(major, minor, 0))
}

fn nccl_version(library: &Opened) -> Option<Version> {
    type Query = unsafe extern "C" fn(*mut u32) -> c_int;
    let mut code = 0;
    // SAFETY: the signature is nccl.h's but for the sign, and the out-pointer is to a local.
    let status = unsafe { library.function::<Query>("ncclGetVersion")?(&mut code) };
    (status == 0).then(|| Version::new(code / 10_000, code / 100 % 100, code % 100))
}

impl Library<'_> {
    /// The version that the `file` of NVIDIA's library `name` tells through its `GetProperty`.
    ///
    /// # Safety
    /// The `file` is what [`load`](Self::load) returned for that library.
    pub unsafe fn nvidia_version(name: &str, file: &Path) -> Result<Version, String> {
        type Query = unsafe extern "C" fn(c_int, *mut c_int) -> c_int;
        // SAFETY: the caller's promise, so nothing runs.
        let (library, query) = (unsafe { Opened::new(file) }?, format!("{name}GetProperty"));
        let property = |number| {
            let mut value = 0;
            // SAFETY: each library's has this signature, and the out-pointer is to a local.
            let status =
                unsafe { library.function::<Query>(&query).map(|it| it(number, &mut value)) };
            let told = (status == Some(0)).then_some(value as u32);
            told.ok_or_else(|| format!("{} tells no version through {query}", file.display()))
        };
        // library_types.h numbers the major version, the minor one and the patch level from zero.
        Ok(Version::new(property(0)?, property(1)?, property(2)?))
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::process::Command;

    use crate::{Library, Version};

    #[test]
    fn a_version_comes_from_the_given_file_or_is_an_error() {
        let folder = tempfile::tempdir().unwrap();
        let [source, file] = ["some.c", "libsome.so"].map(|name| folder.path().join(name));
        let text = "int someGetProperty(int part, int *value) { *value = 7 + part; return 0; }
                    int failingGetProperty(int part, int *value) { return 1; }";
        std::fs::write(&source, text).unwrap();
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "-o"]).args([&file, &source]);
        assert!(compiler.status().unwrap().success());

        // SAFETY: the library has no initialisers, and both functions have the signature.
        let version = |name| unsafe { Library::nvidia_version(name, &file) };
        assert_eq!(version("some"), Ok(Version::new(7, 8, 9)));
        for name in ["failing", "absent"] {
            assert!(version(name).unwrap_err().ends_with(&format!("through {name}GetProperty")));
        }
    }
}
