//! A back end that passes its calls on to another, but for those that a test takes over.

use std::sync::Arc;
use std::time::Duration;

use kernweave::Result;
use kernweave::provider::host::{CompilerAccess, ModuleAccess};
use kernweave_core::backend::{
    Address, Backend, Codegen, Command, DeviceInfo, Dma, Fence, Function, Memory, Progress,
    Recording, Replay,
};
use kernweave_core::cache::Cache;
use kernweave_jit::ir::Kernel;

pub trait Hooks: Send + Sync + 'static {
    fn inner(&self) -> &dyn Backend;

    fn info(&self) -> &DeviceInfo {
        self.inner().info()
    }

    /// `make` is the inner back end's function of that name.
    fn allocate(&self, _name: &'static str, make: &dyn Fn() -> Allocated) -> Allocated {
        make()
    }

    fn load(&self, kernel: &Arc<Kernel>, codegen: &Codegen, cache: &Cache) -> Result<Function> {
        self.inner().load(kernel, codegen, cache)
    }

    fn before_recording(&self, _: &[Command]) -> Result<()> {
        Ok(())
    }
}

pub type Allocated = Result<Box<dyn Memory>>;

pub struct Proxy<H>(pub H);

impl<H: Hooks> Backend for Proxy<H> {
    fn info(&self) -> &DeviceInfo {
        self.0.info()
    }

    fn allocate(&self, bytes: usize) -> Allocated {
        self.0.allocate("allocate", &|| self.0.inner().allocate(bytes))
    }

    fn allocate_visible(&self, bytes: usize) -> Allocated {
        self.0.allocate("allocate_visible", &|| self.0.inner().allocate_visible(bytes))
    }

    fn load(&self, kernel: &Arc<Kernel>, codegen: &Codegen, cache: &Cache) -> Result<Function> {
        self.0.load(kernel, codegen, cache)
    }

    unsafe fn record(&self, commands: Vec<Command>, replay: Replay) -> Result<Box<dyn Recording>> {
        self.0.before_recording(&commands)?;
        // SAFETY: the caller's promise.
        unsafe { self.0.inner().record(commands, replay) }
    }

    unsafe fn write(&self, to: Address, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.inner().write(to, bytes) }
    }

    unsafe fn copy_overlapping(&self, from: Address, to: Address, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.inner().copy_overlapping(from, to, bytes) }
    }

    unsafe fn read(&self, from: Address, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.inner().read(from, to, bytes) }
    }

    fn dma(&self) -> Option<&dyn Dma> {
        self.0.inner().dma()
    }

    fn load_stamp(&self, codegen: &Codegen, cache: &Cache) -> Result<Function> {
        self.0.inner().load_stamp(codegen, cache)
    }

    fn compiler<'a>(
        &'a self,
        codegen: &'a Codegen,
        cache: &'a Cache,
        progress: &'a Progress,
    ) -> Option<Box<dyn CompilerAccess + 'a>> {
        self.0.inner().compiler(codegen, cache, progress)
    }

    fn load_image(&self, image: &[u8]) -> Result<Arc<dyn ModuleAccess>> {
        self.0.inner().load_image(image)
    }

    fn quiesced(&self, work: &mut dyn FnMut()) -> Result<()> {
        self.0.inner().quiesced(work)
    }

    fn fence(&self) -> Result<Box<dyn Fence>> {
        self.0.inner().fence()
    }

    fn synchronize(&self) -> Result<()> {
        self.0.inner().synchronize()
    }

    fn time(&self, submit: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        self.0.inner().time(submit)
    }
}
