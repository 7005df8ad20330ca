//! Apple's GPUs. It has not run on Apple hardware: the tests run all but `apple.rs` over an emulator.

// It is public only so that they can bring that driver.
#![allow(missing_docs)]

#[cfg(target_os = "macos")]
mod apple;
pub mod driver;
mod launch;
mod memory;
mod pipelines;
mod queue;
mod recording;
mod services;
mod waves;

use std::sync::Arc;
use std::time::Duration;

use driver::{BUFFER_SLOTS, Driver, Hardware};
use kernweave_core::backend::{
    Address, Backend, Capabilities, Codegen, Command, DeviceInfo, Fence, Function, Memory,
    Progress, Recording, Replay, copy_by_host,
};
use kernweave_core::cache::Cache;
use kernweave_core::provider::host::{CompilerAccess, ModuleAccess};
use kernweave_core::provider::{DeviceKind, Error, ErrorKind, Result, Target, Version};
use kernweave_jit::ir::Kernel;
use kernweave_jit::lower::Log;
use kernweave_jit::print::{METAL, print};
use launch::{MetalLaunch, Printing};
use memory::Allocation;
use pipelines::{Pipelines, with_options};
use queue::Queue;
use recording::{CommandList, Stamp};

const UNTRIED: &str = "Kernweave's Metal back end has not been run on Apple hardware";

/// What votes take of a group's shared memory.
const SPARE_BYTES: usize = 64;
/// A workspace, a log and a fault word.
const OWN_BUFFERS: usize = 3;

pub(crate) fn open() -> Result<Arc<dyn Backend>> {
    #[cfg(target_os = "macos")]
    return Ok(Arc::new(Metal::new("metal", apple::Apple::open()?)));
    #[cfg(not(target_os = "macos"))]
    Err(unavailable("this is not macOS"))
}

fn unavailable(problem: &str) -> Error {
    Error::new(ErrorKind::Unavailable, problem)
        .with_help(format!("use Apple silicon with macOS 13 or later. {UNTRIED}"))
}

/// Why the GPU of this `name`, which is not of Apple's Metal 3 families, cannot be used.
#[cfg(any(target_os = "macos", test))]
fn unsupported(name: &str) -> Error {
    if !name.contains("Paravirtual") {
        return unavailable(&format!("{name} lacks Apple's Metal 3"));
    }
    let problem =
        format!("this Mac is a virtual machine, and its {name} has no simdgroup matrices");
    Error::new(ErrorKind::Unavailable, problem).with_help("run on the Mac itself, or use `cpu`")
}

pub struct Metal<D: Driver> {
    info: DeviceInfo,
    hardware: Hardware,
    queue: Arc<Queue<D>>,
    pipelines: Arc<Pipelines<D>>,
}

impl<D: Driver> Metal<D> {
    pub fn new(name: &str, driver: D) -> Self {
        let hardware = driver.hardware();
        // Metal does not tell the cores. These are the fewest that an M1 of each grade has.
        let grade = [("Ultra", 48), ("Max", 24), ("Pro", 14)];
        let units = grade.iter().find(|it| hardware.name.ends_with(it.0)).map_or(7, |it| it.1);
        let fingerprint = format!("{}; Metal 3, {}", hardware.name, hardware.system);
        let info = DeviceInfo {
            name: name.to_owned(),
            description: format!("{fingerprint}. {UNTRIED}"),
            fingerprint,
            ordinal: 0,
            target: Target::new(DeviceKind::Metal, Version::new(3, 0, 0)).with_units(units),
            capabilities: Capabilities {
                shared_bytes: hardware.shared_bytes - SPARE_BYTES,
                operands: BUFFER_SLOTS - OWN_BUFFERS,
                // Each product shuffles its fragments into matrices, and its sums back.
                fast_fragments: false,
                f64: false,
                wide_atomics: false,
                ..Capabilities::portable(units)
            },
            dialect: &METAL,
            note: Some(UNTRIED.to_owned()),
        };
        Self { info, hardware, queue: Queue::new(driver), pipelines: Pipelines::new() }
    }
}

impl<D: Driver> Backend for Metal<D> {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, bytes: usize) -> Result<Box<dyn Memory>> {
        self.queue.alive()?;
        let (name, most) = (&self.info.name, self.hardware.largest_buffer);
        let why = match bytes <= most {
            true if let Some(memory) = Allocation::zeroed(&self.queue, bytes) => {
                return Ok(Box::new(memory));
            }
            true => format!("{} are free", self.queue.driver.free_bytes()),
            false => format!("one buffer may have up to {most}"),
        };
        Err(Error::new(
            ErrorKind::OutOfMemory,
            format!("{name} has no room for {bytes} bytes: {why}"),
        )
        .with_help("drop buffers and plans that are no longer needed, or use smaller shapes"))
    }

    unsafe fn write(&self, to: Address, bytes: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.queue.turn()?.write(to, bytes) }
    }

    unsafe fn copy_overlapping(&self, from: Address, to: Address, bytes: usize) -> Result<()> {
        let _turn = self.queue.turn()?;
        // SAFETY: the caller's promise.
        unsafe { copy_by_host(self, from, to, bytes) }
    }

    unsafe fn read(&self, from: Address, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.queue.turn()?.read(from, to, bytes) }
    }

    unsafe fn copy(&self, from: Address, to: Address, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.queue.turn()?.copy(from, to, bytes) }
    }

    fn free_bytes(&self) -> Result<Option<usize>> {
        Ok(Some(self.queue.driver.free_bytes()))
    }

    fn load(&self, kernel: &Arc<Kernel>, codegen: &Codegen, _: &Cache) -> Result<Function> {
        let (lowered, most) = (METAL.lower(kernel), self.hardware.shared_bytes);
        let (name, needed) = (&self.info.name, lowered.shared_layout().1);
        if needed > most {
            let problem =
                format!("a group needs {needed} bytes of shared memory, and {name} has {most}");
            return Err(Error::new(ErrorKind::Compile, problem).with_help("use smaller tiles"));
        }
        let source = format!("{}\n{}", METAL.prelude, print(&lowered, &METAL));
        let source = with_options(&source, codegen)?;
        let pipeline = self.pipelines.get(&self.queue.driver, &source, &kernel.name)?;
        let buffers = lowered.arguments().count() + usize::from(!kernel.faults.is_empty());
        pipeline.admit(buffers, kernel.group_size)?;
        let position = kernel.arguments().count();
        let printing = Log::of(kernel).map(|log| {
            self.allocate(Log::BYTES).map(|records| Printing { log, records, position })
        });
        let (groups, threads) = (kernel.groups, kernel.group_size);
        Ok(Arc::new(MetalLaunch { pipeline, groups, threads, printing: printing.transpose()? }))
    }

    fn load_stamp(&self, _: &Codegen, _: &Cache) -> Result<Function> {
        Ok(Arc::new(Stamp))
    }

    fn compiler<'a>(
        &'a self,
        codegen: &'a Codegen,
        _: &'a Cache,
        _: &'a Progress,
    ) -> Option<Box<dyn CompilerAccess + 'a>> {
        Some(Box::new(services::Compiler(codegen)))
    }

    fn load_image(&self, image: &[u8]) -> Result<Arc<dyn ModuleAccess>> {
        let (queue, pipelines) = (self.queue.clone(), self.pipelines.clone());
        let source = String::from_utf8_lossy(image).into_owned();
        Ok(Arc::new(services::Module { queue, pipelines, source }))
    }

    fn quiesced(&self, work: &mut dyn FnMut()) -> Result<()> {
        self.synchronize().map(|()| work())
    }

    unsafe fn record(&self, commands: Vec<Command>, replay: Replay) -> Result<Box<dyn Recording>> {
        Ok(Box::new(CommandList::new(self.queue.clone(), commands, replay)))
    }

    fn fence(&self) -> Result<Box<dyn Fence>> {
        self.queue.turn()?.fence()
    }

    fn synchronize(&self) -> Result<()> {
        self.fence()?.wait()
    }

    fn time(&self, submit: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        let start = self.queue.turn()?.clock()?;
        submit()?;
        Ok(self.queue.turn()?.clock()? - start)
    }
}

#[cfg(test)]
mod tests {
    use super::unsupported;

    #[test]
    fn a_virtual_mac_is_told_apart_from_an_old_gpu() {
        assert!(unsupported("Apple Paravirtual device").problem().contains("a virtual machine"));
        assert!(unsupported("Intel Iris Plus").problem().contains("lacks Apple's Metal 3"));
    }
}
