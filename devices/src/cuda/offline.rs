//! A GPU that is not there. Plans are made for it, and compiled if asked, but nothing runs.
//!
//! Its allocations are only addresses, so a plan may be larger than the host's memory.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use kernweave_core::backend::{
    ALIGNMENT, Address, Backend, Codegen, Command, DeviceInfo, Fence, ForeignCode, ForeignLaunch,
    Function, Memory, Platform, Progress, Recording, Replay,
};
use kernweave_core::cache::Cache;
use kernweave_core::provider::host::{CompilerAccess, KernelAccess, ModuleAccess};
use kernweave_core::provider::services::Tiling;
use kernweave_core::provider::{DeviceKind, Error, ErrorKind, Result, Target};
use kernweave_jit::ir::Kernel;
use kernweave_jit::print::CUDA;

use super::nvrtc::DeviceCompiler;
use super::targets::{Generation, capabilities, check_shared};
use super::{LOOP_TEST, Toolchain, source_of};
use crate::Compiler;

pub(crate) struct Offline {
    info: DeviceInfo,
    absent: Absent,
    compiler: Option<DeviceCompiler>,
    allocations: AtomicUsize,
}

/// Stands for the GPU's modules and kernels too, so that the JIT's offers can tell their workspaces.
#[derive(Clone, Copy)]
struct Absent(&'static Generation);

struct Unbacked(Address);

impl Offline {
    /// The device `sm_N`, which needs no library.
    pub fn planning(generation: &'static Generation) -> Self {
        Self::new(generation.name.to_owned(), generation, None)
    }

    /// The device `nvrtc@sm_N`, which also compiles its plans.
    pub fn compiling(generation: &'static Generation, compiler: Compiler) -> Result<Self> {
        let compiler = DeviceCompiler::load(u32::MAX, &[generation.capability], compiler)?;
        Ok(Self::new(format!("nvrtc@{}", generation.name), generation, Some(compiler)))
    }

    fn new(
        name: String,
        generation: &'static Generation,
        compiler: Option<DeviceCompiler>,
    ) -> Self {
        let Generation { name: sm, capability, shared_bytes, card, multiprocessors } = *generation;
        let nvrtc = compiler.as_ref().map(|compiler| format!("; {}", compiler.describe()));
        let description = format!(
            "an absent {card}, {sm}, {multiprocessors} multiprocessors{}",
            nvrtc.unwrap_or_default()
        );
        let info = DeviceInfo {
            name,
            fingerprint: description.clone(),
            description,
            ordinal: 0,
            target: Target::new(DeviceKind::Cuda, capability).with_units(multiprocessors),
            capabilities: capabilities(capability, multiprocessors, shared_bytes),
            dialect: &CUDA,
            note: Some(format!(
                "this plan is for an absent {card}, so ranks decide and it cannot run"
            )),
        };
        Self { info, absent: Absent(generation), compiler, allocations: AtomicUsize::new(0) }
    }

    fn compile(
        &self,
        source: impl FnOnce() -> String,
        codegen: &Codegen,
        cache: &Cache,
    ) -> Result<Function> {
        if let Some(DeviceCompiler { nvrtc, .. }) = &self.compiler {
            Toolchain::of(nvrtc.as_ref(), &self.info.target, codegen, cache, &|_| ())
                .cubin(source())?;
        }
        Ok(Arc::new(()))
    }
}

impl Absent {
    fn refuse<T>(self) -> Result<T> {
        let name = self.0.name;
        let problem =
            format!("the {name} GPU is only planned for: it runs nothing and holds no data");
        Err(Error::new(ErrorKind::Unavailable, problem)
            .with_help(format!("open `cuda@{name}` on a GPU that can run code for {name}")))
    }
}

impl Memory for Unbacked {
    fn address(&self) -> Address {
        self.0
    }
}

impl Backend for Offline {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn is_offline(&self) -> bool {
        true
    }

    fn platform(&self) -> Platform {
        self.compiler
            .as_ref()
            .map_or_else(|| Platform::meeting(Vec::new()), DeviceCompiler::platform)
    }

    fn allocate(&self, _: usize) -> Result<Box<dyn Memory>> {
        let number = self.allocations.fetch_add(1, Ordering::Relaxed) + 1;
        Ok(Box::new(Unbacked(Address { base: number * ALIGNMENT, offset: 0 })))
    }

    unsafe fn write(&self, _: Address, _: &[u8]) -> Result<()> {
        Ok(())
    }

    unsafe fn read(&self, _: Address, _: *mut u8, _: usize) -> Result<()> {
        self.absent.refuse()
    }

    unsafe fn copy_overlapping(&self, _: Address, _: Address, _: usize) -> Result<()> {
        Ok(())
    }

    fn load(&self, kernel: &Arc<Kernel>, codegen: &Codegen, cache: &Cache) -> Result<Function> {
        check_shared(kernel.shared_layout().1, self.absent.0.shared_bytes)?;
        self.compile(|| source_of(kernel), codegen, cache)
    }

    fn load_foreign(
        &self,
        foreign: &ForeignLaunch,
        codegen: &Codegen,
        cache: &Cache,
    ) -> Result<Function> {
        check_shared(foreign.shared_bytes as usize, self.absent.0.shared_bytes)?;
        match &*foreign.code {
            ForeignCode::Source(source) => self.compile(|| source.clone(), codegen, cache),
            ForeignCode::Image(_) => Ok(Arc::new(())),
        }
    }

    fn load_loop_test(&self, codegen: &Codegen, cache: &Cache) -> Result<Option<Function>> {
        self.compile(|| LOOP_TEST.to_owned(), codegen, cache).map(Some)
    }

    fn load_stamp(&self, _: &Codegen, _: &Cache) -> Result<Function> {
        self.absent.refuse()
    }

    fn compiler<'a>(
        &'a self,
        codegen: &'a Codegen,
        cache: &'a Cache,
        progress: &'a Progress,
    ) -> Option<Box<dyn CompilerAccess + 'a>> {
        let nvrtc = self.compiler.as_ref()?.nvrtc.as_ref();
        Some(Box::new(Toolchain::of(nvrtc, &self.info.target, codegen, cache, progress)))
    }

    fn load_image(&self, _: &[u8]) -> Result<Arc<dyn ModuleAccess>> {
        Ok(Arc::new(self.absent))
    }

    fn quiesced(&self, work: &mut dyn FnMut()) -> Result<()> {
        work();
        Ok(())
    }

    unsafe fn record(&self, _: Vec<Command>, _: Replay) -> Result<Box<dyn Recording>> {
        self.absent.refuse()
    }

    fn fence(&self) -> Result<Box<dyn Fence>> {
        self.absent.refuse()
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }

    fn time(&self, _: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        self.absent.refuse()
    }
}

impl ModuleAccess for Absent {
    fn kernel(self: Arc<Self>, _: &str, shared_bytes: usize) -> Result<Box<dyn KernelAccess>> {
        check_shared(shared_bytes, self.0.shared_bytes)?;
        Ok(Box::new(*self))
    }

    fn read(&self, _: &str) -> Result<Vec<u8>> {
        Ok(Vec::new())
    }

    fn tensor_map(&self, _: &Tiling, _: *const c_void) -> Result<[u8; 128]> {
        self.refuse()
    }
}

impl KernelAccess for Absent {
    /// Only a step that packs its constants gets here, and they have no contents.
    unsafe fn launch(&self, _: *mut c_void, _: [u32; 3], _: u32, _: &[u8]) -> Result<()> {
        Ok(())
    }
}
