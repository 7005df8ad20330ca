//! Finds the OpenCL devices, and asks each what it has.

use std::path::PathBuf;
use std::sync::LazyLock;

use kernweave_core::backend::Capabilities;
use kernweave_core::provider::{Error, ErrorKind, Result, Version};
use opencl3::device::{
    CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_GPU, CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT, CL_FP_DENORM,
    Device,
};
use opencl3::error_codes::{CL_PLATFORM_NOT_FOUND_KHR, ClError, DLOPEN_RUNTIME_LOAD_FAILED};
use opencl3::platform::{Platform, get_platforms};

use super::api::check;

const OLDEST: Version = Version::new(1, 2, 0);

/// What shuffles take of a group's shared memory where they go through it.
const EXCHANGE_BYTES: usize = 8 << 10;
/// What votes and the driver itself take of it.
const SPARE_BYTES: usize = 64;

/// Each tensor is a buffer and an offset.
const ARGUMENT_BYTES: usize = 16;
/// OpenCL passes no more than 255 arguments, however many bytes a device has for them.
const MOST_TENSORS: usize = 255 / 2;
/// A workspace, a log and a fault word.
const OWN_ARGUMENTS: usize = 3;

/// The devices of all platforms, with the GPUs first.
pub(super) fn devices() -> Result<&'static [Device]> {
    static DEVICES: LazyLock<Result<Vec<Device>>> = LazyLock::new(find);
    DEVICES.as_deref().map_err(Error::clone)
}

pub(super) fn is_gpu(device: &Device) -> bool {
    device.dev_type().is_ok_and(|kind| kind & CL_DEVICE_TYPE_GPU != 0)
}

fn find() -> Result<Vec<Device>> {
    let unavailable = |problem: &str| {
        Error::new(ErrorKind::Unavailable, problem).with_help(
            "install an OpenCL loader and your GPU's OpenCL driver, or PoCL to use the CPU",
        )
    };
    // opencl3 would go on to the system's loader.
    let named = std::env::var_os("OPENCL_DYLIB_PATH").map(PathBuf::from);
    if let Some(path) = named.filter(|path| path.is_absolute() && !path.exists()) {
        return Err(unavailable(&format!(
            "OPENCL_DYLIB_PATH names {}, which is not there",
            path.display()
        )));
    }
    let platforms = match get_platforms() {
        Err(ClError(DLOPEN_RUNTIME_LOAD_FAILED)) => {
            return Err(unavailable("the OpenCL library was not found"));
        }
        Err(ClError(CL_PLATFORM_NOT_FOUND_KHR)) => Vec::new(),
        listed => check("clGetPlatformIDs", listed).map_err(|it| unavailable(it.problem()))?,
    };
    // One broken driver must not hide the others.
    let ids = platforms.iter().filter_map(|it| it.get_devices(CL_DEVICE_TYPE_ALL).ok()).flatten();
    let mut devices: Vec<_> = ids.map(Device::new).collect();
    devices.sort_by_key(|device| !is_gpu(device));
    if devices.is_empty() {
        Err(unavailable("no OpenCL driver lists a device"))
    } else {
        Ok(devices)
    }
}

pub(super) struct Hardware {
    pub name: String,
    /// The platform's and the driver's names and versions, which identify the compiler.
    pub software: String,
    pub version: Version,
    pub units: usize,
    pub group_threads: usize,
    pub shared_bytes: usize,
    /// For all the arguments of one kernel.
    pub argument_bytes: usize,
    pub largest_buffer: u64,
    pub f64: bool,
    pub wide_atomics: bool,
    /// It can round `f32` quotients and square roots correctly, if asked to.
    pub exact_division: bool,
    /// Its `f32` arithmetic keeps subnormal numbers.
    pub subnormals: bool,
    /// As NVIDIA's compiler numbers it: 900 for compute capability 9.0.
    pub nvidia_architecture: Option<u32>,
    /// Why it cannot be used.
    pub defect: Option<String>,
}

impl Hardware {
    pub fn of(device: &Device) -> Result<Self> {
        check("clGetDeviceInfo", Self::query(device))
    }

    fn query(device: &Device) -> Result<Self, ClError> {
        let (platform, extensions) = (Platform::new(device.platform()?), device.extensions()?);
        let has = |name| extensions.split_whitespace().any(|extension| extension == name);
        let (version, language) = (version_in(&device.version()?), device.opencl_c_version()?);
        let defects = [
            (version.min(version_in(&language)) < OLDEST, format!("is older than OpenCL {OLDEST}")),
            (!device.available()?, "is not available".to_owned()),
            (!device.compiler_available()?, "has no compiler".to_owned()),
            (!device.endian_little()?, "is big-endian".to_owned()),
            (
                device.profile()? == "EMBEDDED_PROFILE" && !has("cles_khr_int64"),
                "has no 64-bit integers".to_owned(),
            ),
        ];
        let along_x = device.max_work_item_sizes()?.first().copied().unwrap_or(1);
        Ok(Self {
            name: device.name()?.trim().to_owned(),
            software: format!("{}, driver {}", platform.name()?, device.driver_version()?),
            version,
            units: device.max_compute_units()?.max(1) as usize,
            group_threads: device.max_work_group_size()?.min(along_x).max(1),
            shared_bytes: device.local_mem_size()? as usize,
            argument_bytes: device.max_parameter_size()?,
            largest_buffer: device.max_mem_alloc_size()?,
            f64: has("cl_khr_fp64"),
            wide_atomics: has("cl_khr_int64_base_atomics") && has("cl_khr_int64_extended_atomics"),
            exact_division: device.single_fp_config()? & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0,
            subnormals: device.single_fp_config()? & CL_FP_DENORM != 0,
            nvidia_architecture: match has("cl_nv_device_attribute_query") {
                true => Some(
                    100 * device.compute_capability_major_nv()?
                        + 10 * device.compute_capability_minor_nv()?,
                ),
                false => None,
            },
            defect: defects.into_iter().find_map(|(holds, defect)| holds.then_some(defect)),
        })
    }

    /// What its arithmetic lacks, for the device's description.
    pub fn lacks(&self) -> String {
        let lacks = [(self.f64, ", no f64"), (self.subnormals, ", no subnormal f32")];
        lacks.into_iter().filter(|(has, _)| !has).map(|(_, lack)| lack).collect()
    }

    /// With a dialect that has `warps` of its own, or else emulates them.
    pub fn capabilities(&self, warps: bool) -> Capabilities {
        let portable = Capabilities::portable(self.units);
        let left = self.shared_bytes.saturating_sub(if warps { 0 } else { EXCHANGE_BYTES });
        Capabilities {
            concurrent: false,
            thread_groups: self.group_threads >= Capabilities::LEAST_THREADS
                && left >= Capabilities::LEAST_SHARED_BYTES,
            group_threads: self.group_threads.min(portable.group_threads),
            shared_bytes: left.saturating_sub(SPARE_BYTES).max(Capabilities::LEAST_SHARED_BYTES),
            operands: (self.argument_bytes / ARGUMENT_BYTES)
                .min(MOST_TENSORS)
                .saturating_sub(OWN_ARGUMENTS),
            fast_warps: warps,
            f64: self.f64,
            wide_atomics: self.wide_atomics,
            ..portable
        }
    }
}

/// The first version in a text such as `OpenCL C 1.2 PoCL`, or zero.
fn version_in(text: &str) -> Version {
    let parse = |word: &str| {
        let (major, minor) = word.split_once('.')?;
        Some(Version::new(major.parse().ok()?, minor.parse().ok()?, 0))
    };
    text.split_whitespace().find_map(parse).unwrap_or(Version::new(0, 0, 0))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn roomy() -> Hardware {
        Hardware {
            name: String::new(),
            software: String::new(),
            version: OLDEST,
            units: 1,
            group_threads: 1024,
            shared_bytes: 48 << 10,
            argument_bytes: 4352,
            largest_buffer: 1 << 30,
            f64: true,
            wide_atomics: true,
            exact_division: true,
            subnormals: true,
            nvidia_architecture: None,
            defect: None,
        }
    }

    #[test]
    fn a_kernel_gets_no_more_than_255_arguments() {
        let operands =
            |argument_bytes| Hardware { argument_bytes, ..roomy() }.capabilities(true).operands;
        assert_eq!([1024, 4352].map(operands), [61, 124]);
    }

    #[test]
    fn a_device_that_flushes_subnormals_says_so() {
        assert_eq!(roomy().lacks(), "");
        assert_eq!(Hardware { subnormals: false, ..roomy() }.lacks(), ", no subnormal f32");
    }

    #[test]
    fn versions_are_read_from_what_drivers_say() {
        assert_eq!(version_in("OpenCL 3.0 CUDA"), Version::new(3, 0, 0));
        assert_eq!(version_in("OpenCL C 1.2 "), OLDEST);
        assert!(version_in("OpenCL 1.1 Mesa 22.3.6") < OLDEST);
        assert!(version_in("") < OLDEST);
    }
}
