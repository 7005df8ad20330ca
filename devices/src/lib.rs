//! The back ends: `cpu`, `check`, `cuda:N`, `metal`, `opencl:N`, and absent GPUs such as `sm_80`.
//!
//! This crate is internal to Kernweave and has no stable API.

mod check;
mod cpu;
#[cfg(feature = "cuda")]
pub mod cuda;
mod host;
mod mark;
#[cfg(feature = "metal")]
pub mod metal;
#[cfg(feature = "opencl")]
mod opencl;
#[cfg(any(feature = "cuda", feature = "opencl"))]
mod ptx;

use std::sync::Arc;

use kernweave_core::backend::Backend;
use kernweave_core::provider::{Error, ErrorKind, Result};
use kernweave_core::unknown_name;
use parking_lot::Mutex;

/// Each lists the names of some devices. Those that come before `cpu` are preferred to it.
const LISTS: &[fn() -> Vec<String>] = &[
    #[cfg(all(feature = "metal", target_os = "macos"))]
    || vec!["metal".to_owned()],
    #[cfg(feature = "cuda")]
    || numbered("cuda", 0..cuda::device_count().unwrap_or(0).max(1)),
    #[cfg(feature = "opencl")]
    || numbered("opencl", 0..opencl::gpu_count()),
    || vec!["cpu".to_owned()],
    #[cfg(feature = "opencl")]
    || numbered("opencl", opencl::gpu_count()..opencl::device_count().max(1)),
    #[cfg(all(feature = "metal", not(target_os = "macos")))]
    || vec!["metal".to_owned()],
    || vec!["check".to_owned()],
];

#[cfg(any(feature = "cuda", feature = "opencl"))]
fn numbered(kind: &str, ordinals: std::ops::Range<usize>) -> Vec<String> {
    ordinals.map(|ordinal| format!("{kind}:{ordinal}")).collect()
}

/// The name of every device that [`open`] may be given, best first. A kind of device that is absent
/// has one name all the same, so that opening it tells why.
pub fn names() -> Vec<String> {
    LISTS.iter().flat_map(|list| list()).collect()
}

/// The [`names`] of the GPUs. No driver is loaded until its turn comes.
pub fn gpus() -> impl Iterator<Item = String> {
    LISTS.iter().flat_map(|list| list()).take_while(|name| name != "cpu")
}

static OPEN: Mutex<Vec<Arc<dyn Backend>>> = Mutex::new(Vec::new());

/// Has [`open`] give a test's own back end by its name. It is not among the [`names`].
pub fn add(backend: Arc<dyn Backend>) {
    OPEN.lock().push(backend);
}

/// Whether a CUDA device may be opened without NVRTC, to run a bundle's code.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Compiler {
    /// Opening fails without it.
    Required,
    /// Only compiling fails without it.
    Optional,
}

/// The back end called `name`. A process has one of each, so that its buffers and its queue are
/// shared by all who open it.
pub fn open(name: &str) -> Result<Arc<dyn Backend>> {
    open_with(name, Compiler::Required)
}

/// As [`open`]. A back end that is open already is given as it is.
#[cfg_attr(not(feature = "cuda"), expect(unused_variables))]
pub fn open_with(name: &str, compiler: Compiler) -> Result<Arc<dyn Backend>> {
    let (device, target) = name.split_at(name.find('@').unwrap_or(name.len()));
    let device = match device {
        "cuda" => "cuda:0",
        "opencl" => "opencl:0",
        _ => device,
    };
    let (name, target) = (&*format!("{device}{target}"), target.strip_prefix('@'));
    let mut open = OPEN.lock();
    if let Some(backend) = open.iter().find(|backend| backend.info().name == name) {
        return Ok(backend.clone());
    }
    let (kind, ordinal) = device.split_once(':').unwrap_or((device, ""));
    let number = ordinal.parse::<usize>().ok().filter(|number| number.to_string() == ordinal);
    #[cfg(feature = "cuda")]
    let generation = target.map(cuda::Generation::named).transpose()?;
    let backend: Arc<dyn Backend> = match (kind, number) {
        #[cfg(feature = "cuda")]
        ("cuda", Some(ordinal)) => Arc::new(cuda::Cuda::open(ordinal, generation, compiler)?),
        #[cfg(feature = "cuda")]
        _ if let ("nvrtc", Some(it)) = (device, generation) => {
            Arc::new(cuda::Offline::compiling(it, compiler)?)
        }
        _ if let Some(target) = target => {
            let problem =
                format!("{device} cannot be held to {target}, since it is no CUDA device");
            return Err(Error::new(ErrorKind::Argument, problem)
                .with_help("choose a `cuda` device, or leave the target out"));
        }
        #[cfg(feature = "cuda")]
        _ if name.starts_with("sm_") => {
            Arc::new(cuda::Offline::planning(cuda::Generation::named(name)?))
        }
        _ if name == "cpu" => Arc::new(cpu::open()?),
        _ if name == "check" => Arc::new(check::open()?),
        #[cfg(feature = "metal")]
        _ if name == "metal" => metal::open()?,
        #[cfg(feature = "opencl")]
        ("opencl", Some(ordinal)) => Arc::new(opencl::OpenCl::open(ordinal)?),
        _ => return Err(unknown_name("device", name, names().iter().map(String::as_str))),
    };
    open.push(backend.clone());
    Ok(backend)
}
