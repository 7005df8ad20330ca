//! Builds OpenCL C with the driver's compiler, and keeps the binaries in the cache.

use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::Arc;

use kernweave_core::backend::Codegen;
use kernweave_core::cache::{Cache, Key};
use kernweave_core::provider::{Error, ErrorKind, Result};
use kernweave_jit::print::{Dialect, OPENCL, OPENCL_CPU, OPENCL_PTX};
use opencl3::kernel::{
    CL_KERNEL_WORK_GROUP_SIZE, create_kernel, get_kernel_work_group_info, release_kernel,
};
use opencl3::program::{self as cl, CL_PROGRAM_BINARIES, CL_PROGRAM_BUILD_LOG, release_program};

use super::api::{Owned, check};
use super::hardware::{Hardware, is_gpu};
use super::queue::Queue;
use crate::ptx;

/// The first architecture with all the instructions of [`OPENCL_PTX`].
const OLDEST_FOR_PTX: u32 = 700;

pub(super) struct Compiler {
    queue: Arc<Queue>,
    /// The device and the driver that a binary is for.
    identity: String,
    exact_division: bool,
    nvidia_architecture: Option<u32>,
    /// Kernels reach NVIDIA's warps through inline PTX.
    pub has_warps: bool,
    /// Why they do not, on a GPU where they should.
    pub note: Option<String>,
}

impl Compiler {
    pub fn new(queue: &Arc<Queue>, hardware: &Hardware) -> Self {
        let Hardware { exact_division, nvidia_architecture, .. } = *hardware;
        let mut compiler = Self {
            queue: queue.clone(),
            identity: format!("{}; {}", hardware.name, hardware.software),
            exact_division,
            nvidia_architecture,
            has_warps: nvidia_architecture >= Some(OLDEST_FOR_PTX),
            note: None,
        };
        // No extension promises inline PTX, so the compiler is tried.
        if compiler.has_warps
            && let Err(error) = compiler.uncached(include_str!("probe.cl"), "kernweave_probe")
        {
            compiler.has_warps = false;
            compiler.note = Some(format!("warps are emulated, since {}", error.problem()));
        }
        compiler
    }

    pub fn dialect(&self) -> &'static Dialect {
        match self.has_warps {
            true => &OPENCL_PTX,
            false if is_gpu(&self.queue.device) => &OPENCL,
            false => &OPENCL_CPU,
        }
    }

    /// The kernel called `name` in a `text` that follows the prelude.
    pub fn kernel(
        &self,
        text: &str,
        name: &str,
        codegen: &Codegen,
        cache: &Cache,
    ) -> Result<Owned> {
        let (source, options) = (self.after_prelude(text), self.options(codegen)?);
        let (key, mut built) = (Key::made_by(&self.identity, &(&options, &source)), None);
        let build = || {
            let program = self.build_source(&source, &options)?;
            let binary = binary_of(&program)?;
            Ok(match self.mended(&binary)? {
                Some(mended) => (self.build_binary(mended.as_bytes(), &options)?, mended.into()),
                None => (program, binary),
            })
        };
        let binary = cache.get_or_make(key, || {
            build().map(|(program, binary)| {
                built = Some(program);
                binary
            })
        })?;
        let program = match built {
            Some(program) => program,
            // A driver may refuse what it once gave, and need not give a binary at all.
            None => self
                .build_binary(&binary, &options)
                .or_else(|_| build().map(|(program, _)| program))?,
        };
        kernel_of(&program, name)
    }

    /// The same for a kernel of the back end's own, which is needed where no cache is at hand.
    pub fn uncached(&self, text: &str, name: &str) -> Result<Owned> {
        let codegen =
            Codegen { fast_math: false, contract: true, line_info: false, flags: Vec::new() };
        kernel_of(&self.build_source(&self.after_prelude(text), &self.options(&codegen)?)?, name)
    }

    /// The most threads in a group of this `kernel`, which may be fewer than the device's most.
    pub fn largest_group(&self, kernel: &Owned) -> Result<usize> {
        // NVIDIA's driver fits a kernel to the group size that it declares.
        if self.nvidia_architecture.is_some() {
            return Ok(usize::MAX);
        }
        let device = self.queue.device.id();
        let most = get_kernel_work_group_info(kernel.raw(), device, CL_KERNEL_WORK_GROUP_SIZE);
        check("clGetKernelWorkGroupInfo", most).map(usize::from)
    }

    /// NVIDIA's binaries are PTX, for an assembler whose version the driver does not tell.
    fn mended(&self, binary: &[u8]) -> Result<Option<String>> {
        match str::from_utf8(binary) {
            _ if self.nvidia_architecture.is_none() => Ok(None),
            Ok(assembly) if assembly.contains(".entry") => Ok(ptx::without_nots(assembly)),
            _ => Err(Error::new(
                ErrorKind::Compile,
                "NVIDIA's driver gave no PTX, so the kernel cannot be kept from losing a NOT",
            )
            .with_help("use this GPU as a `cuda` device")),
        }
    }

    fn after_prelude(&self, text: &str) -> String {
        format!("{}\n{text}", self.dialect().prelude)
    }

    fn options(&self, codegen: &Codegen) -> Result<CString> {
        let Codegen { fast_math, contract, line_info, ref flags } = *codegen;
        let architecture = format!("-DKW_ARCH={}", self.nvidia_architecture.unwrap_or(0));
        let switches = [
            // Some drivers write warnings to standard error.
            (true, "-cl-std=CL1.2 -w"),
            // `-cl-fast-relaxed-math` would also let the compiler drop the tests for NaN that keep
            // a cast, and so an index, in range.
            (fast_math, "-cl-mad-enable -cl-denorms-are-zero"),
            (!fast_math && self.exact_division, "-cl-fp32-correctly-rounded-divide-sqrt"),
            (!contract, "-DKW_NO_CONTRACTION"),
            (line_info && self.nvidia_architecture.is_some(), "-nv-line-info"),
            (self.has_warps, &architecture),
        ];
        let chosen = switches.into_iter().filter_map(|(on, flag)| on.then_some(flag));
        CString::new(Vec::from_iter(chosen.chain(flags.iter().map(String::as_str))).join(" "))
            .map_err(|_| Error::new(ErrorKind::Argument, "a compiler flag has a NUL"))
    }

    fn build_source(&self, source: &str, options: &CString) -> Result<Owned> {
        let made = cl::create_program_with_source(self.queue.context.raw(), &[source]);
        // SAFETY: that call makes a program.
        self.build(
            unsafe { Owned::new("clCreateProgramWithSource", made, release_program) }?,
            options,
        )
    }

    fn build_binary(&self, binary: &[u8], options: &CString) -> Result<Owned> {
        let (context, device) = (self.queue.context.raw(), self.queue.device.id());
        // SAFETY: the device is the context's, and this driver gave the binary for it.
        let program = unsafe {
            let made = cl::create_program_with_binary(context, &[device], &[binary]);
            Owned::new("clCreateProgramWithBinary", made, release_program)
        };
        self.build(program?, options)
    }

    fn build(&self, program: Owned, options: &CString) -> Result<Owned> {
        self.queue.alive()?;
        let device = self.queue.device.id();
        let built = cl::build_program(program.raw(), &[device], options, None, null_mut());
        let Err(error) = check("clBuildProgram", built) else { return Ok(program) };
        let log = cl::get_program_build_info(program.raw(), device, CL_PROGRAM_BUILD_LOG);
        let problem = format!("{}\n{}", error.problem(), log.map(String::from).unwrap_or_default());
        Err(Error::new(ErrorKind::Compile, problem.trim_end())
            .with_help("check any compiler flags; `kernweave explain --source` prints the kernel"))
    }
}

fn binary_of(program: &Owned) -> Result<Vec<u8>> {
    let binaries =
        check("clGetProgramInfo", cl::get_program_info(program.raw(), CL_PROGRAM_BINARIES));
    Ok(Vec::<Vec<u8>>::from(binaries?).pop().unwrap_or_default())
}

/// The kernel keeps its program.
fn kernel_of(program: &Owned, name: &str) -> Result<Owned> {
    let name = CString::new(name).expect("a kernel's name is an identifier");
    // SAFETY: that call makes a kernel.
    unsafe { Owned::new("clCreateKernel", create_kernel(program.raw(), &name), release_kernel) }
}
