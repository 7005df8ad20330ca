//! NVIDIA GPUs, through the driver API and NVRTC. Both are loaded at run time.

mod capture;
mod context;
mod driver;
mod nvrtc;
mod recording;
mod resources;

use std::ffi::CStr;
use std::sync::Arc;
use std::time::Duration;

use context::{Context, cu};
use cudarc::driver::sys::{self, CUdevice, CUdevice_attribute, CUevent_flags};
use driver::{check, driver};
use kernweave_core::backend::{
    Address, Backend, Capabilities, Codegen, Command, DeviceInfo, Fence, ForeignCode,
    ForeignLaunch, Function, Memory, Recording, Replay,
};
use kernweave_core::cache::{Cache, Digest};
use kernweave_core::provider::{DeviceKind, Error, ErrorKind, Result, Target, Version};
use kernweave_jit::ir::Kernel;
use kernweave_jit::print::{CUDA, STATIC_SHARED, print};
pub use nvrtc::Nvrtc;
use recording::CudaRecording;
use resources::{DeviceMemory, Event, Launch, Module, VisibleMemory};

/// Up to this size an upload is queued without waiting for the work before it.
const SMALL_UPLOAD: usize = 4096;

pub(crate) fn device_count() -> Result<usize> {
    Ok(driver()?.devices)
}

pub(crate) struct Cuda {
    info: DeviceInfo,
    context: Arc<Context>,
    nvrtc: Nvrtc,
    /// The most that one group can have, in bytes.
    shared_memory: usize,
}

impl Cuda {
    pub fn open(ordinal: usize) -> Result<Self> {
        let driver = driver()?;
        if ordinal >= driver.devices {
            let problem =
                format!("there is no cuda:{ordinal}: the driver lists {} GPUs", driver.devices);
            return Err(Error::new(ErrorKind::Unavailable, problem)
                .with_help("`kernweave doctor` lists the devices"));
        }
        let nvrtc = Nvrtc::load(driver.version.major())?;
        let (mut device, mut name) = (0, [0_u8; 256]);
        // SAFETY: the out-pointers are to locals, and the name's length is given.
        unsafe {
            check("cuDeviceGet", sys::cuDeviceGet(&mut device, ordinal as i32))?;
            check(
                "cuDeviceGetName",
                sys::cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device),
            )?;
        }
        let name = CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy();
        let major =
            attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
        let minor =
            attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let units = attribute(device, CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?
            as usize;
        let capability = Version::new(major, minor, 0);
        nvrtc.check_support(capability)?;
        let description = format!(
            "{name}, sm_{major}{minor}, {units} multiprocessors; CUDA {} driver, NVRTC {}",
            driver.version, nvrtc.version
        );
        let info = DeviceInfo {
            name: format!("cuda:{ordinal}"),
            fingerprint: description.clone(),
            description,
            ordinal,
            target: Target::new(DeviceKind::Cuda, capability),
            capabilities: Capabilities { concurrent: true, thread_groups: true, units },
            dialect: &CUDA,
            note: None,
        };
        let shared_memory = attribute(
            device,
            CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
        )? as usize;
        Ok(Self { info, context: Arc::new(Context::retain(device)?), nvrtc, shared_memory })
    }

    /// The target is a real architecture, since a driver refuses PTX that is newer than itself.
    fn compiler_options(&self, codegen: &Codegen) -> Vec<String> {
        let version = self.info.target.architecture();
        // From Hopper on, the suffix unlocks the instructions of that one architecture.
        let suffix = if version.major() >= 9 { "a" } else { "" };
        let architecture = format!("-arch=sm_{}{}{suffix}", version.major(), version.minor());
        let switches = [
            (codegen.fast_math, "-use_fast_math"),
            (!codegen.contract, "-fmad=false"),
            (codegen.line_info, "-lineinfo"),
        ];
        let switches = switches.into_iter().filter(|(on, _)| *on).map(|(_, flag)| flag.to_owned());
        switches.chain([architecture]).chain(codegen.flags.iter().cloned()).collect()
    }

    fn compile(&self, source: &str, codegen: &Codegen, cache: &Cache) -> Result<Vec<u8>> {
        let options = self.compiler_options(codegen);
        cache.get_or_make(Digest::of(&(self.nvrtc.version, &options, source)), || {
            self.nvrtc.compile(source, &options)
        })
    }

    fn module(&self, image: &[u8], name: &str, launch: Launch) -> Result<Function> {
        let (needed, most) = (launch.shared_bytes, self.shared_memory);
        if needed > most {
            let problem = format!(
                "a group needs {needed} bytes of shared memory, and {} has {most}",
                self.info.name
            );
            return Err(Error::new(ErrorKind::Compile, problem).with_help("use smaller tiles"));
        }
        Ok(Arc::new(Module::load(&self.context, image, name, launch)?))
    }
}

fn attribute(device: CUdevice, attribute: CUdevice_attribute) -> Result<u32> {
    let mut value = 0;
    // SAFETY: the out-pointer is to a local.
    check("cuDeviceGetAttribute", unsafe {
        sys::cuDeviceGetAttribute(&mut value, attribute, device)
    })?;
    Ok(value as u32)
}

impl Backend for Cuda {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, bytes: usize) -> Result<Box<dyn Memory>> {
        Ok(Box::new(DeviceMemory::zeroed(&self.context, bytes)?))
    }

    fn allocate_visible(&self, bytes: usize) -> Result<Box<dyn Memory>> {
        Ok(Box::new(VisibleMemory::zeroed(&self.context, bytes)?))
    }

    unsafe fn write(&self, to: Address, bytes: &[u8]) -> Result<()> {
        let current = self.context.enter()?;
        // The driver is done with pageable memory when the call returns, and reads pinned memory
        // later. The caller's may be either; a copy of our own is pageable.
        let pageable = (bytes.len() <= SMALL_UPLOAD).then(|| bytes.to_vec());
        let (from, to) = (pageable.as_deref().unwrap_or(bytes).as_ptr(), to.pointer() as u64);
        let turn = self.context.turn.lock();
        // SAFETY: the caller's promise, and the source outlives the driver's reading of it.
        unsafe {
            cu!(current, cuMemcpyHtoDAsync_v2(to, from.cast(), bytes.len(), self.context.queue))
        }?;
        drop(turn);
        if pageable.is_some() { Ok(()) } else { current.synchronize() }
    }

    unsafe fn read(&self, from: Address, to: *mut u8, bytes: usize) -> Result<()> {
        let (current, turn) = (self.context.enter()?, self.context.turn.lock());
        // SAFETY: the caller's promise, and the copy has ended before this returns.
        unsafe {
            cu!(
                current,
                cuMemcpyDtoHAsync_v2(to.cast(), from.pointer() as u64, bytes, self.context.queue)
            )
        }?;
        drop(turn);
        current.synchronize()
    }

    fn load(&self, kernel: &Arc<Kernel>, codegen: &Codegen, cache: &Cache) -> Result<Function> {
        let cubin =
            self.compile(&format!("{}\n{}", CUDA.prelude, print(kernel, &CUDA)), codegen, cache)?;
        let shared_bytes =
            Some(kernel.shared_layout().1).filter(|&bytes| bytes > STATIC_SHARED).unwrap_or(0);
        let (groups, threads) = ([kernel.groups, 1, 1], [kernel.group_size, 1, 1]);
        self.module(
            &cubin,
            &kernel.name,
            Launch { groups, threads, shared_bytes, values: Vec::new() },
        )
    }

    fn load_foreign(
        &self,
        foreign: &ForeignLaunch,
        codegen: &Codegen,
        cache: &Cache,
    ) -> Result<Function> {
        let image = match &*foreign.code {
            ForeignCode::Source(source) => &self.compile(source, codegen, cache)?,
            ForeignCode::Image(image) => image,
        };
        let ForeignLaunch { groups, threads, shared_bytes, ref values, .. } = *foreign;
        self.module(
            image,
            &foreign.name,
            Launch { groups, threads, shared_bytes: shared_bytes as usize, values: values.clone() },
        )
    }

    fn quiesced(&self, work: &mut dyn FnMut()) -> Result<()> {
        self.context.quiesced(|_| {
            work();
            Ok(())
        })
    }

    unsafe fn record(&self, commands: Vec<Command>, replay: Replay) -> Result<Box<dyn Recording>> {
        // SAFETY: the caller's promise.
        Ok(Box::new(unsafe { CudaRecording::new(&self.context, commands, replay) }?))
    }

    fn fence(&self) -> Result<Box<dyn Fence>> {
        let event = Event::new(&self.context, CUevent_flags::CU_EVENT_DISABLE_TIMING)?;
        event.record()?;
        Ok(Box::new(event))
    }

    fn synchronize(&self) -> Result<()> {
        self.context.enter()?.synchronize()
    }

    fn time(&self, submit: &mut dyn FnMut() -> Result<()>) -> Result<Duration> {
        let event = || Event::new(&self.context, CUevent_flags::CU_EVENT_DEFAULT);
        let (start, end) = (event()?, event()?);
        start.record()?;
        submit()?;
        end.record()?;
        end.since(&start)
    }
}
