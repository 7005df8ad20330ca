//! Links LTO-IR and assembles PTX. It needs no driver and no device, and cudarc has no binding for it.

use std::ffi::{CString, c_char, c_int, c_uint, c_void};
use std::ptr::null_mut;

use kernweave_core::provider::{Error, ErrorKind, Result, Version};
use kernweave_ffi::Library;

use super::nvrtc::on_deep_stack;

type Handle = *mut c_void;
type Status = c_int;

/// The values of `nvJitLinkInputType`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub(super) enum Input {
    Ptx = 2,
    LtoIr = 3,
}

pub(super) struct Linker {
    library: libloading::Library,
    pub version: Version,
}

/// Calls `nvJitLink$name`, whose arguments have these types, and checks its status.
macro_rules! call {
    ($library:expr, $name:expr, $($argument:expr => $ty:ty),*) => {{
        let name = format!("nvJitLink{}", $name);
        match $library.get::<unsafe extern "C" fn($($ty),*) -> Status>(name.as_str()) {
            Ok(function) => match function($($argument),*) {
                0 => Ok(()),
                status => Err(Error::new(ErrorKind::Compile, format!("{name} failed with status {status}"))),
            },
            Err(error) => Err(unavailable(error.to_string())),
        }
    }};
}

impl Linker {
    /// Loads a release that reads what this version of NVRTC writes.
    pub fn load(nvrtc: Version) -> Result<Self> {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: nvJitLink's initialisers are sound, the signature is nvJitLink.h's, and the
        // out-pointers are to locals.
        let library = unsafe {
            let found =
                Library::new("nvJitLink", &[nvrtc.major()]).symbols(&["nvJitLinkVersion"]).load();
            let path = found.map_err(|missing| unavailable(missing.to_string()))?;
            let library =
                libloading::Library::new(path).map_err(|error| unavailable(error.to_string()))?;
            call!(library, "Version", &mut major => *mut c_uint, &mut minor => *mut c_uint)?;
            library
        };
        let version = Version::new(major, minor, 0);
        if version < nvrtc {
            return Err(unavailable(format!("version {version} is older than NVRTC {nvrtc}")));
        }
        Ok(Self { library, version })
    }

    /// PTX for LTO-IR, which needs the option `-ptx`, and a cubin for PTX.
    pub fn link(
        &self,
        input: Input,
        parts: &[&[u8]],
        options: impl Iterator<Item = String>,
    ) -> Result<Vec<u8>> {
        let options: Vec<_> = options.filter_map(|option| CString::new(option).ok()).collect();
        on_deep_stack(|| {
            let pointers: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
            let (library, mut link) = (&self.library, null_mut());
            // SAFETY: the signatures are nvJitLink.h's, every pointer has its length beside it, and
            // the link is live until it is destroyed.
            unsafe {
                call!(library, "Create", &mut link => *mut Handle, pointers.len() as u32 => u32, pointers.as_ptr() => *const *const c_char)?;
                let add = |part: &&[u8]| call!(library, "AddData", link => Handle, input => Input, part.as_ptr() => *const u8, part.len() => usize, c"part".as_ptr() => *const c_char);
                let linked = match parts
                    .iter()
                    .try_for_each(add)
                    .and_then(|()| call!(library, "Complete", link => Handle))
                {
                    Ok(()) => self
                        .fetch(link, if input == Input::Ptx { "LinkedCubin" } else { "LinkedPtx" }),
                    Err(error) => {
                        let log = self.fetch(link, "ErrorLog").unwrap_or_default();
                        let log = String::from_utf8_lossy(&log);
                        let problem =
                            format!("{}\n{}", error.problem(), log.trim_end_matches(['\0', '\n']));
                        Err(Error::new(ErrorKind::Compile, problem))
                    }
                };
                call!(library, "Destroy", &mut link => *mut Handle).and(linked)
            }
        })
    }

    /// # Safety
    /// The link is live.
    unsafe fn fetch(&self, link: Handle, what: &str) -> Result<Vec<u8>> {
        let mut len = 0;
        // SAFETY: each pair of functions is a size and the copy of that size. A text may get a NUL too.
        unsafe {
            call!(self.library, format!("Get{what}Size"), link => Handle, &mut len => *mut usize)?;
            let mut bytes = vec![0_u8; len + 1];
            call!(self.library, format!("Get{what}"), link => Handle, bytes.as_mut_ptr() => *mut u8)
                .map(|()| bytes)
        }
    }
}

fn unavailable(problem: String) -> Error {
    Error::new(ErrorKind::Unavailable, format!("nvJitLink is unavailable: {problem}")).with_help(
        "install the CUDA toolkit or NVIDIA's `nvidia-nvjitlink` wheel, \
         and add its library folder to KERNWEAVE_LIBRARY_PATH",
    )
}
