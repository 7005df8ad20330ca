//! Compiles CUDA source to cubins. It needs no driver and no device.

use std::ffi::{CString, c_char};
use std::ptr::{null, null_mut};

use cudarc::nvrtc::sys::{self, nvrtcProgram, nvrtcResult};
use kernweave_core::provider::{Error, ErrorKind, Result, Version};
use kernweave_ffi::Library;

const MAJORS: &[u32] = &[13, 12];

/// Proof that NVRTC is loaded.
pub struct Nvrtc {
    /// The version that was found.
    pub version: Version,
}

impl Nvrtc {
    /// Loads a release whose cubins a driver for CUDA `newest` can run.
    pub fn load(newest: u32) -> Result<Self> {
        let unavailable = |problem: String| {
            Error::new(ErrorKind::Unavailable, format!("NVRTC is unavailable: {problem}"))
                .with_help(
                    "install the CUDA toolkit or NVIDIA's `nvidia-cuda-nvrtc` wheel, \
                 and add its library folder to KERNWEAVE_LIBRARY_PATH",
                )
        };
        let majors: Vec<_> = MAJORS.iter().copied().filter(|&major| major <= newest).collect();
        let library =
            Library::new("nvrtc", &majors).symbols(&["nvrtcGetCUBIN"]).companion("nvrtc-builtins");
        let (mut major, mut minor) = (0, 0);
        // SAFETY: NVRTC's initialisers are sound. Nothing is called before it is known to be there,
        // since cudarc would panic, and the out-pointers are to locals.
        unsafe {
            library.load().map_err(|missing| unavailable(missing.to_string()))?;
            check(sys::nvrtcVersion(&mut major, &mut minor))?;
        }
        let version = Version::new(major as u32, minor as u32, 0);
        if version.major() > newest {
            return Err(unavailable(format!(
                "version {version} is newer than the driver's CUDA {newest}"
            )));
        }
        Ok(Self { version })
    }

    /// Fails unless this release compiles for GPUs of that compute `capability`.
    pub fn check_support(&self, capability: Version) -> Result<()> {
        let mut count = 0;
        // SAFETY: the out-pointer is to a local, and the list has the length that NVRTC gave.
        let supported = unsafe {
            check(sys::nvrtcGetNumSupportedArchs(&mut count))?;
            let mut supported = vec![0; count as usize];
            check(sys::nvrtcGetSupportedArchs(supported.as_mut_ptr())).map(|()| supported)?
        };
        let wanted = (10 * capability.major() + capability.minor()) as i32;
        if supported.contains(&wanted) {
            return Ok(());
        }
        let cure =
            if supported.iter().all(|&oldest| oldest > wanted) { "an older" } else { "a newer" };
        Err(Error::new(
            ErrorKind::Unavailable,
            format!("NVRTC {} cannot compile for sm_{wanted}", self.version),
        )
        .with_help(format!("add {cure} NVRTC's library folder to KERNWEAVE_LIBRARY_PATH")))
    }

    /// The cubin for `source`. The `options` name a real architecture, such as `-arch=sm_90a`.
    pub fn compile(&self, source: &str, options: &[String]) -> Result<Vec<u8>> {
        self.build(source, options, [Product::Cubin]).map(|[cubin]| cubin)
    }

    pub(super) fn build<const N: usize>(
        &self,
        source: &str,
        options: &[String],
        products: [Product; N],
    ) -> Result<[Vec<u8>; N]> {
        on_deep_stack(|| {
            let (program, mut built) =
                (Program::compile(source, options)?, products.map(|_| Vec::new()));
            for (bytes, product) in built.iter_mut().zip(products) {
                // SAFETY: each pair of functions is a size and the copy of that size.
                *bytes = unsafe {
                    match product {
                        Product::Cubin => program.fetch(sys::nvrtcGetCUBINSize, sys::nvrtcGetCUBIN),
                        Product::Ptx => program.fetch(sys::nvrtcGetPTXSize, sys::nvrtcGetPTX),
                        Product::LtoIr => program.fetch(sys::nvrtcGetLTOIRSize, sys::nvrtcGetLTOIR),
                    }
                }?;
            }
            Ok(built)
        })
    }
}

#[derive(Clone, Copy)]
pub(super) enum Product {
    Cubin,
    Ptx,
    LtoIr,
}

/// NVIDIA's compilers recurse deeply on templates, and a pool's threads have small stacks.
pub(super) fn on_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(256 << 20).spawn_scoped(scope, work);
        let thread = thread.map_err(|error| {
            Error::new(ErrorKind::Compile, format!("the compiler's thread did not start: {error}"))
        })?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

struct Program(nvrtcProgram);

impl Program {
    fn compile(source: &str, options: &[String]) -> Result<Self> {
        let text = |text: &str| {
            CString::new(text).map_err(|error| Error::new(ErrorKind::Compile, error.to_string()))
        };
        let options: Vec<_> = options.iter().map(|option| text(option)).collect::<Result<_>>()?;
        let pointers: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        let (source, mut program) = (text(source)?, Program(null_mut()));
        // SAFETY: the strings end in NUL and outlive the calls, and each pair of functions is a
        // size and the copy of that size.
        unsafe {
            check(sys::nvrtcCreateProgram(
                &mut program.0,
                source.as_ptr(),
                c"kernel.cu".as_ptr(),
                0,
                null(),
                null(),
            ))?;
            if let Err(error) =
                check(sys::nvrtcCompileProgram(program.0, pointers.len() as i32, pointers.as_ptr()))
            {
                let log = program.fetch(sys::nvrtcGetProgramLogSize, sys::nvrtcGetProgramLog)?;
                let log = String::from_utf8_lossy(&log);
                let problem =
                    format!("{}\n{}", error.problem(), log.trim_end_matches(['\0', '\n']));
                return Err(Error::new(ErrorKind::Compile, problem));
            }
        }
        Ok(program)
    }

    /// # Safety
    /// `copy` writes as many bytes as `size` says.
    unsafe fn fetch(
        &self,
        size: unsafe fn(nvrtcProgram, *mut usize) -> nvrtcResult,
        copy: unsafe fn(nvrtcProgram, *mut c_char) -> nvrtcResult,
    ) -> Result<Vec<u8>> {
        let mut len = 0;
        // SAFETY: the program is live, and the rest is the caller's promise.
        unsafe {
            check(size(self.0, &mut len))?;
            let mut bytes = vec![0_u8; len];
            check(copy(self.0, bytes.as_mut_ptr().cast())).map(|()| bytes)
        }
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is ours. A null one is refused with a status.
        unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}

fn check(status: nvrtcResult) -> Result<()> {
    match status {
        nvrtcResult::NVRTC_SUCCESS => Ok(()),
        _ => Err(Error::new(ErrorKind::Compile, format!("NVRTC failed with {status:?}"))),
    }
}
