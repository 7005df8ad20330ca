//! NVIDIA GPUs, through the driver API and NVRTC. Both are loaded at run time.

mod api;
mod capture;
mod commands;
mod compilers;
mod context;
mod dma;
mod driver;
mod early_starts;
mod heavy;
mod instances;
mod interop;
mod lent;
mod module;
mod nvjitlink;
mod nvrtc;
mod offline;
mod patch;
mod ptx;
mod queue;
mod recording;
mod resources;
mod ring;
mod slots;
mod targets;
mod tensor_map;
mod toolchain;

use std::ffi::CStr;
use std::sync::Arc;
use std::time::Duration;

use context::{BesideCapture, Context, cu};
use cudarc::driver::sys::{CUdevice, CUdevice_attribute, CUevent_flags};
use driver::{call, driver};
use kernweave_core::backend::{
    Address, Backend, Codegen, Command, DeviceInfo, Dma, Fence, ForeignCode, ForeignLaunch,
    Function, Interop, Memory, Platform, Progress, Recording, Replay, copy_by_host,
};
use kernweave_core::cache::Cache;
use kernweave_core::provider::host::{CompilerAccess, ModuleAccess};
use kernweave_core::provider::{DeviceKind, Error, ErrorKind, Result, Target, Version};
use kernweave_jit::ir::Kernel;
use kernweave_jit::print::{CUDA, STATIC_SHARED, print};
use module::{CudaLaunch, Entry, Module};
use nvrtc::DeviceCompiler;
pub use nvrtc::Nvrtc;
pub(crate) use offline::Offline;
use recording::CudaRecording;
use resources::{DeviceMemory, Event, EventFence, PinnedMemory};
use ring::Ring;
use slots::{PinnedSlot, SLOT_BYTES};
pub(crate) use targets::Generation;
use targets::{capabilities, sm};
pub use toolchain::Toolchain;

use crate::Compiler;

const LOOP_TEST: &str = include_str!("loop_test.cu");

pub(crate) fn device_count() -> Result<usize> {
    Ok(driver()?.devices)
}

pub(crate) struct Cuda {
    info: DeviceInfo,
    context: Arc<Context>,
    ring: Ring,
    compiler: DeviceCompiler,
}

impl Cuda {
    /// The GPU as it is, or `held` to the features and the shared memory of a generation.
    pub fn open(ordinal: usize, held: Option<&Generation>, compiler: Compiler) -> Result<Self> {
        let driver = driver()?;
        if ordinal >= driver.devices {
            let problem =
                format!("there is no cuda:{ordinal}: the driver lists {} GPUs", driver.devices);
            return Err(Error::new(ErrorKind::Unavailable, problem)
                .with_help("`kernweave doctor` lists the devices"));
        }
        let (mut device, mut name) = (0, [0_u8; 256]);
        // SAFETY: the out-pointers are to locals, and the name's length is given.
        unsafe {
            call!(cuDeviceGet(&mut device, ordinal as i32))?;
            call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device))?;
        }
        let card = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
        let major =
            attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor =
            attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let units = attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?
            as usize;
        let mut shared_bytes = attribute(
            device,
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
        )? as usize;
        let hardware = Version::new(major, minor, 0);
        held.map_or(Ok(()), |held| held.check_runs_on(&format!("cuda:{ordinal}"), hardware))?;
        let compiled_for = [hardware, held.map_or(hardware, |held| held.capability)];
        let compiler = DeviceCompiler::load(driver.version.major(), &compiled_for, compiler)?;
        let mut description = format!(
            "{card}, {}, {units} multiprocessors; CUDA {} driver, {}",
            sm(hardware),
            driver.version,
            compiler.describe()
        );
        let (mut name, mut capability, mut note) = (format!("cuda:{ordinal}"), hardware, None);
        if let Some(held) = held {
            (capability, shared_bytes) = (held.capability, shared_bytes.min(held.shared_bytes));
            name += &format!("@{}", held.name);
            description += &format!("; held to {}", held.name);
            note = (capability != hardware).then(|| {
                let (held, own) = (held.name, sm(hardware));
                format!("this plan is held to {held}, but libraries pick their kernels for {own}")
            });
        }
        let info = DeviceInfo {
            name,
            fingerprint: description.clone(),
            description,
            ordinal,
            target: Target::new(DeviceKind::Cuda, capability)
                .with_hardware(hardware)
                .with_units(units),
            capabilities: capabilities(capability, units, shared_bytes),
            dialect: &CUDA,
            note,
        };
        let context = Context::of(device)?;
        let ring = Ring::new(&context);
        Ok(Self { info, context, ring, compiler })
    }

    fn compile(&self, source: String, codegen: &Codegen, cache: &Cache) -> Result<Vec<u8>> {
        Toolchain::of(self.compiler.nvrtc.as_ref(), &self.info.target, codegen, cache, &|_| ())
            .cubin(source)
    }

    fn module(&self, image: &[u8]) -> Result<Arc<Module>> {
        Module::load(&self.context, image, self.info.capabilities.shared_bytes, self.has_pdl())
    }

    fn has_pdl(&self) -> bool {
        self.info.target.architecture().major() >= 9
    }

    /// One of the back end's own kernels. They are no part of a plan's code, so no target holds them.
    fn helper(&self, source: &str, name: &str, codegen: &Codegen, cache: &Cache) -> Result<Entry> {
        let native = Target::new(DeviceKind::Cuda, self.info.target.hardware());
        let toolchain =
            Toolchain::of(self.compiler.nvrtc.as_ref(), &native, codegen, cache, &|_| ());
        self.module(&toolchain.cubin(source.to_owned())?)?.entry(name, 0)
    }
}

fn source_of(kernel: &Kernel) -> String {
    format!("{}\n{}", CUDA.prelude, print(kernel, &CUDA))
}

fn attribute(device: CUdevice, attribute: CUdevice_attribute) -> Result<u32> {
    let mut value = 0;
    // SAFETY: the out-pointer is to a local.
    unsafe { call!(cuDeviceGetAttribute(&mut value, attribute, device)) }?;
    Ok(value as u32)
}

impl Backend for Cuda {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn platform(&self) -> Platform {
        self.compiler.platform()
    }

    fn allocate(&self, bytes: usize) -> Result<Box<dyn Memory>> {
        let _beside = BesideCapture::new(&self.context.enter()?)?;
        Ok(Box::new(DeviceMemory::zeroed(&self.context, bytes)?))
    }

    fn allocate_visible(&self, bytes: usize) -> Result<Box<dyn Memory>> {
        let _beside = BesideCapture::new(&self.context.enter()?)?;
        Ok(match bytes {
            ..=SLOT_BYTES => Box::new(PinnedSlot::zeroed(&self.context)?),
            _ => Box::new(PinnedMemory::zeroed(&self.context, bytes)?),
        })
    }

    unsafe fn write(&self, to: Address, bytes: &[u8]) -> Result<()> {
        let _beside = BesideCapture::new(&self.context.enter()?)?;
        // SAFETY: the caller's promise.
        unsafe { self.ring.write(to, bytes) }
    }

    unsafe fn copy_overlapping(&self, from: Address, to: Address, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        self.context.enter()?.on_queue(&[], || unsafe { copy_by_host(self, from, to, bytes) })
    }

    unsafe fn read(&self, from: Address, to: *mut u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.ring.read(from, to, bytes) }
    }

    unsafe fn copy(&self, from: Address, to: Address, bytes: usize) -> Result<()> {
        let (current, [source, target]) = (self.context.enter()?, [from, to].map(Address::pointer));
        // SAFETY: the caller's promise.
        current.on_queue(&[from.base, to.base], || unsafe {
            cu!(
                current,
                cuMemcpyDtoDAsync_v2(target as u64, source as u64, bytes, self.context.queue)
            )
        })
    }

    fn free_bytes(&self) -> Result<Option<usize>> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: the out-pointers are to locals.
        unsafe { cu!(self.context.enter()?, cuMemGetInfo_v2(&mut free, &mut total)) }?;
        Ok(Some(free))
    }

    fn dma(&self) -> Option<&dyn Dma> {
        Some(self)
    }

    fn interop(&self) -> Option<&dyn Interop> {
        Some(self)
    }

    fn load(&self, kernel: &Arc<Kernel>, codegen: &Codegen, cache: &Cache) -> Result<Function> {
        let cubin = self.compile(source_of(kernel), codegen, cache)?;
        let shared_bytes =
            Some(kernel.shared_layout().1).filter(|&bytes| bytes > STATIC_SHARED).unwrap_or(0);
        let (groups, threads) = ([kernel.groups, 1, 1], [kernel.group_size, 1, 1]);
        let entry = self.module(&cubin)?.entry(&kernel.name, shared_bytes)?;
        let supports_pdl = kernel.may_start_early() && self.has_pdl();
        let (values, numbers_at) =
            (Vec::new(), kernel.numbers.map(|_| kernel.arguments().count() - 1));
        Ok(Arc::new(CudaLaunch { entry, groups, threads, values, numbers_at, supports_pdl }))
    }

    fn load_foreign(
        &self,
        foreign: &ForeignLaunch,
        codegen: &Codegen,
        cache: &Cache,
    ) -> Result<Function> {
        let image = match &*foreign.code {
            ForeignCode::Source(source) => &self.compile(source.clone(), codegen, cache)?,
            ForeignCode::Image(image) => image,
        };
        let ForeignLaunch { groups, threads, shared_bytes, ref values, .. } = *foreign;
        let entry = self.module(image)?.entry(&foreign.name, shared_bytes as usize)?;
        Ok(Arc::new(CudaLaunch {
            entry,
            groups,
            threads,
            values: values.clone(),
            numbers_at: None,
            supports_pdl: false,
        }))
    }

    fn load_loop_test(&self, codegen: &Codegen, cache: &Cache) -> Result<Option<Function>> {
        Ok(Some(Arc::new(self.helper(LOOP_TEST, "kernweave_loop_test", codegen, cache)?)))
    }

    fn load_stamp(&self, codegen: &Codegen, cache: &Cache) -> Result<Function> {
        let entry = self.helper(include_str!("stamp.cu"), "kernweave_stamp", codegen, cache)?;
        Ok(Arc::new(CudaLaunch {
            entry,
            groups: [1; 3],
            threads: [1; 3],
            values: Vec::new(),
            numbers_at: None,
            supports_pdl: false,
        }))
    }

    fn compiler<'a>(
        &'a self,
        codegen: &'a Codegen,
        cache: &'a Cache,
        progress: &'a Progress,
    ) -> Option<Box<dyn CompilerAccess + 'a>> {
        Some(Box::new(Toolchain::of(
            self.compiler.nvrtc.as_ref(),
            &self.info.target,
            codegen,
            cache,
            progress,
        )))
    }

    fn load_image(&self, image: &[u8]) -> Result<Arc<dyn ModuleAccess>> {
        Ok(self.module(image)?)
    }

    fn quiesced(&self, work: &mut dyn FnMut()) -> Result<()> {
        lent::drop_returned();
        self.context.quiesced(|_| {
            work();
            Ok(())
        })
    }

    unsafe fn record(&self, commands: Vec<Command>, replay: Replay) -> Result<Box<dyn Recording>> {
        lent::drop_returned();
        // SAFETY: the caller's promise.
        Ok(Box::new(unsafe { CudaRecording::new(&self.context, commands, replay) }?))
    }

    fn fence(&self) -> Result<Box<dyn Fence>> {
        Ok(Box::new(EventFence(Event::after(&self.context, self.context.queue)?)))
    }

    fn synchronize(&self) -> Result<()> {
        self.context.enter()?.synchronize()
    }

    fn time(&self, submit: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        let event = || Event::new(&self.context, CUevent_flags::CU_EVENT_DEFAULT);
        let (start, end) = (event()?, event()?);
        start.record(self.context.queue)?;
        submit()?;
        end.record(self.context.queue)?;
        end.since(&start)
    }
}
