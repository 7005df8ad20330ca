//! Compiles CUDA source. It needs no driver and no device.

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr::{null, null_mut};

use kernweave_core::backend::Platform;
use kernweave_core::provider::{Error, ErrorKind, Result, Version};
use kernweave_ffi::nvidia::MAJORS;
use kernweave_ffi::{Library, bind};

use super::compilers::{Handle, call, fetch, on_deep_stack, with_log};
use super::ptx;
use crate::Compiler;

bind! {
    struct Api {
        fn nvrtcVersion(*mut c_int, *mut c_int) -> c_int;
        fn nvrtcGetNumSupportedArchs(*mut c_int) -> c_int;
        fn nvrtcGetSupportedArchs(*mut c_int) -> c_int;
        fn nvrtcCreateProgram(
            *mut Handle, *const c_char, *const c_char, c_int, *const c_void, *const c_void,
        ) -> c_int;
        fn nvrtcCompileProgram(Handle, c_int, *const *const c_char) -> c_int;
        fn nvrtcDestroyProgram(*mut Handle) -> c_int;
        fn nvrtcGetCUBINSize(Handle, *mut usize) -> c_int;
        fn nvrtcGetCUBIN(Handle, *mut u8) -> c_int;
        fn nvrtcGetPTXSize(Handle, *mut usize) -> c_int;
        fn nvrtcGetPTX(Handle, *mut u8) -> c_int;
        fn nvrtcGetLTOIRSize(Handle, *mut usize) -> c_int;
        fn nvrtcGetLTOIR(Handle, *mut u8) -> c_int;
        fn nvrtcGetProgramLogSize(Handle, *mut usize) -> c_int;
        fn nvrtcGetProgramLog(Handle, *mut u8) -> c_int;
    }
}

/// What a compile leaves.
#[derive(Clone, Copy)]
pub(super) enum Product {
    Cubin,
    Ptx,
    LtoIr,
    Log,
}

/// The options that would describe the lines of a source which only carries PTX.
const DESCRIBING: [&str; 4] = ["-lineinfo", "--generate-line-info", "-G", "--device-debug"];

/// A loaded NVRTC.
pub struct Nvrtc {
    /// The version that was found.
    pub version: Version,
    api: Api,
    path: PathBuf,
}

/// A device's NVRTC, or why it has none.
pub(super) struct DeviceCompiler {
    pub nvrtc: Result<Nvrtc>,
    /// The newest major release of CUDA whose code the device runs.
    newest: u32,
}

impl DeviceCompiler {
    /// One that compiles for each of the `capabilities`.
    pub fn load(newest: u32, capabilities: &[Version], compiler: Compiler) -> Result<Self> {
        let nvrtc = Nvrtc::load(newest).and_then(|nvrtc| {
            capabilities.iter().try_for_each(|&it| nvrtc.check_support(it)).map(|()| nvrtc)
        });
        match nvrtc {
            Err(error) if compiler == Compiler::Required => Err(error),
            nvrtc => Ok(Self { nvrtc, newest }),
        }
    }

    pub fn describe(&self) -> String {
        self.nvrtc.as_ref().map_or("no NVRTC".to_owned(), |it| format!("NVRTC {}", it.version))
    }

    pub fn platform(&self) -> Platform {
        let driver = |major: u32| format!("a driver for CUDA {major}");
        Platform {
            needs: self.nvrtc.iter().map(|nvrtc| driver(nvrtc.version.major())).collect(),
            meets: MAJORS.into_iter().filter(|&major| major <= self.newest).map(driver).collect(),
            missing_compiler: self.nvrtc.as_ref().err().map(Error::one_line),
        }
    }
}

impl Nvrtc {
    /// Loads a release whose cubins a driver for CUDA `newest` can run.
    pub fn load(newest: u32) -> Result<Self> {
        let unavailable = |problem: String| {
            Error::new(ErrorKind::Unavailable, format!("NVRTC is unavailable: {problem}"))
                .with_help(
                    "run `kernweave setup nvrtc`, or add its folder to KERNWEAVE_LIBRARY_PATH",
                )
        };
        let majors: Vec<_> = MAJORS.into_iter().filter(|&major| major <= newest).collect();
        let wanted =
            Library::new("nvrtc", &majors).symbols(&["nvrtcGetCUBIN"]).companion("nvrtc-builtins");
        let (mut major, mut minor) = (0, 0);
        // SAFETY: NVRTC's initialisers are sound, the signatures are nvrtc.h's, and the out-pointers are
        // to locals.
        unsafe {
            let path = wanted.load().map_err(|missing| unavailable(missing.to_string()))?;
            let api = Api::open(&path).map_err(unavailable)?;
            call!(api, nvrtcVersion(&mut major, &mut minor))?;
            Ok(Self { version: Version::new(major as u32, minor as u32, 0), api, path })
        }
    }

    /// Fails unless this release compiles for GPUs of that compute `capability`.
    pub fn check_support(&self, capability: Version) -> Result<()> {
        let mut count = 0;
        // SAFETY: the list has the length that NVRTC gave.
        let supported = unsafe {
            call!(self.api, nvrtcGetNumSupportedArchs(&mut count))?;
            let mut supported = vec![0; count as usize];
            call!(self.api, nvrtcGetSupportedArchs(supported.as_mut_ptr()))?;
            supported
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
        let [cubin, assembly] = self.build(source, options, [Product::Cubin, Product::Ptx])?;
        ptx::mended(&assembly, self.version).map_or(Ok(cubin), |it| self.assemble(&it, options))
    }

    /// The cubin for `assembly` that was compiled with these `options`.
    pub(super) fn assemble(&self, assembly: &str, options: &[String]) -> Result<Vec<u8>> {
        let for_assembler = |option: &String| match DESCRIBING.contains(&option.as_str()) {
            true => "-Xptxas=-lineinfo".to_owned(),
            false => option.clone(),
        };
        let options = Vec::from_iter(options.iter().map(for_assembler));
        self.build(&ptx::as_source(assembly), &options, [Product::Cubin]).map(|[cubin]| cubin)
    }

    /// Compiles `source`, and fetches those `products`.
    pub(super) fn build<const N: usize>(
        &self,
        source: &str,
        options: &[String],
        products: [Product; N],
    ) -> Result<[Vec<u8>; N]> {
        let text = |text: &str| {
            CString::new(text).map_err(|error| Error::new(ErrorKind::Compile, error.to_string()))
        };
        let (source, options) =
            (text(source)?, options.iter().map(|option| text(option)).collect::<Result<Vec<_>>>()?);
        on_deep_stack(|| {
            let pointers: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
            let (api, mut program, mut built) =
                (&self.api, null_mut(), products.map(|_| Vec::new()));
            // SAFETY: the strings end in NUL and outlive the calls, and the program is live until it
            // is destroyed.
            unsafe {
                call!(
                    api,
                    nvrtcCreateProgram(
                        &mut program,
                        source.as_ptr(),
                        c"kernel.cu".as_ptr(),
                        0,
                        null(),
                        null()
                    )
                )?;
                let compiled = call!(
                    api,
                    nvrtcCompileProgram(program, pointers.len() as c_int, pointers.as_ptr())
                );
                let fetched = compiled
                    .map_err(|error| {
                        with_log(&error, &self.fetch(program, Product::Log).unwrap_or_default())
                    })
                    .and_then(|()| {
                        built.iter_mut().zip(products).try_for_each(|(bytes, product)| {
                            self.fetch(program, product).map(|product| *bytes = product)
                        })
                    });
                call!(api, nvrtcDestroyProgram(&mut program)).and(fetched).map(|()| built)
            }
        })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    /// The loader takes a copy of the file for another library, with variables of its own.
    pub(super) fn copied(&self) -> Option<Self> {
        let folder = kernweave_ffi::Scratch::new_in(&std::env::temp_dir()).ok()?;
        let copy = folder.path().join(self.path.file_name()?);
        std::fs::copy(&self.path, &copy).ok()?;
        // SAFETY: it is the library that is loaded already, in a folder that is ours alone.
        let api = unsafe { Api::open(&copy) }.ok()?;
        Some(Self { version: self.version, api, path: self.path.clone() })
    }

    /// # Safety
    /// The program is live.
    unsafe fn fetch(&self, program: Handle, product: Product) -> Result<Vec<u8>> {
        let api = &self.api;
        let getters = match product {
            Product::Cubin => (api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN),
            Product::Ptx => (api.nvrtcGetPTXSize, api.nvrtcGetPTX),
            Product::LtoIr => (api.nvrtcGetLTOIRSize, api.nvrtcGetLTOIR),
            Product::Log => (api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog),
        };
        // SAFETY: the caller's promise, and each pair is a size and the copy of that size.
        unsafe { fetch(program, getters, 0) }
    }
}
