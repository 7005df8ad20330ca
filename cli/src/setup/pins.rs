//! Which of NVIDIA's wheels make up each name. Every pin but NCCL's exists for Linux and Windows on
//! x86-64.

use kernweave::ErrorKind;
use kernweave::provider::Version;
use kernweave_tools::{Error, Result};

const OLDEST_DRIVER: Version = Version::new(12, 4, 0);

/// Turing. CUDA 13 compiles for nothing before it.
const OLDEST_GPU_OF_CUDA_13: Version = Version::new(7, 5, 0);

/// The wheels that suit a machine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Release {
    Cuda13,
    Cuda12,
    /// CUDA 12, without the later cuDNN that dropped such GPUs.
    BeforeTuring,
}

impl Release {
    pub fn cuda(self) -> u32 {
        if self == Self::Cuda13 { 13 } else { 12 }
    }
}

pub struct Package {
    pub name: &'static str,
    /// All the others that it needs.
    needs: &'static [&'static str],
    cuda_12: &'static [&'static str],
    cuda_13: &'static [&'static str],
}

/// CUDA 12.9 Update 2 and 13.4 Update 1. A driver runs the cubins of any release of its major.
/// Each package comes after those that it needs.
static PACKAGES: [Package; 8] = [
    Package {
        name: "nvrtc",
        needs: &[],
        cuda_12: &[
            "nvidia-cuda-nvrtc-cu12==12.9.86",
            "nvidia-nvjitlink-cu12==12.9.86",
            "nvidia-cuda-runtime-cu12==12.9.79",
            // It has the headers that CUDA 13 moved to `crt`.
            "nvidia-cuda-nvcc-cu12==12.9.86",
            "nvidia-cuda-cccl-cu12==12.9.27",
        ],
        cuda_13: &[
            "nvidia-cuda-nvrtc==13.4.92",
            "nvidia-nvjitlink==13.4.92",
            // CUTLASS 4.2 does not build with the headers of 13.4.
            "nvidia-cuda-runtime==13.0.96",
            "nvidia-cuda-crt==13.0.88",
            "nvidia-cuda-cccl==13.0.85",
        ],
    },
    Package {
        name: "cublas",
        needs: &["nvrtc"],
        cuda_12: &["nvidia-cublas-cu12==12.9.2.10"],
        cuda_13: &["nvidia-cublas==13.8.0.4"],
    },
    Package {
        name: "cudnn",
        needs: &["nvrtc", "cublas"],
        cuda_12: &["nvidia-cudnn-cu12==9.14.0.64"],
        cuda_13: &["nvidia-cudnn-cu13==9.14.0.64"],
    },
    Package {
        name: "cufft",
        needs: &["nvrtc"],
        cuda_12: &["nvidia-cufft-cu12==11.4.1.4"],
        cuda_13: &["nvidia-cufft==12.4.0.43"],
    },
    Package {
        name: "cusparse",
        needs: &["nvrtc"],
        cuda_12: &["nvidia-cusparse-cu12==12.5.10.65"],
        cuda_13: &["nvidia-cusparse==12.8.6.72"],
    },
    Package {
        name: "cusolver",
        needs: &["nvrtc", "cublas", "cusparse"],
        cuda_12: &["nvidia-cusolver-cu12==11.7.5.82"],
        cuda_13: &["nvidia-cusolver==12.3.5.3"],
    },
    Package {
        name: "cutlass",
        needs: &["nvrtc"],
        cuda_12: &["nvidia-cutlass==4.2.0.0"],
        cuda_13: &["nvidia-cutlass==4.2.0.0"],
    },
    Package {
        name: "nccl",
        needs: &["nvrtc"],
        cuda_12: &["nvidia-nccl-cu12==2.28.9"],
        cuda_13: &["nvidia-nccl-cu13==2.28.9"],
    },
];

impl Package {
    pub fn wheels(&self, release: Release) -> &'static [&'static str] {
        match release {
            Release::Cuda13 => self.cuda_13,
            Release::BeforeTuring if self.name == "cudnn" => &["nvidia-cudnn-cu12==9.10.2.21"],
            Release::Cuda12 | Release::BeforeTuring => self.cuda_12,
        }
    }
}

/// The packages of these `names` and those that they need, or with no name all that exist for this
/// system.
pub fn select(names: &[String]) -> Result<Vec<&'static Package>> {
    let mut wanted = Vec::new();
    for name in names {
        let known = PACKAGES.iter().map(|package| package.name);
        let package = PACKAGES.iter().find(|package| package.name == name);
        let package = package.ok_or_else(|| Error::unknown("library", name, known).bad_usage())?;
        wanted.extend(package.needs.iter().chain([&package.name]));
    }
    let is_usual = |name| names.is_empty() && (name != "nccl" || cfg!(target_os = "linux"));
    Ok(PACKAGES.iter().filter(|it| is_usual(it.name) || wanted.contains(&&it.name)).collect())
}

/// The release to install, and why.
pub fn release_for(
    driver: Option<Version>,
    oldest_gpu: Option<Version>,
) -> Result<(Release, String)> {
    match (driver, oldest_gpu) {
        (None, _) => Ok((Release::Cuda13, "there is no NVIDIA driver to suit".to_owned())),
        (Some(driver), _) if driver < OLDEST_DRIVER => Err(Error::new(
            ErrorKind::Unavailable,
            format!("the NVIDIA driver is for CUDA {driver}, which is too old"),
        )
        .with_help(format!("install a driver for CUDA {OLDEST_DRIVER} or later"))),
        (_, Some(gpu)) if gpu < OLDEST_GPU_OF_CUDA_13 => Ok((
            Release::BeforeTuring,
            format!("CUDA 13 does not support a GPU of compute capability {gpu}"),
        )),
        (Some(driver), _) => {
            let release = if driver.major() < 13 { Release::Cuda12 } else { Release::Cuda13 };
            Ok((release, format!("the driver is for CUDA {driver}")))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_release_suits_the_driver_and_the_oldest_gpu() {
        let version = |(major, minor)| Version::new(major, minor, 0);
        for (driver, gpu, expected) in [
            (None, None, Some(13)),
            (Some((12, 2)), None, None),
            (Some((12, 4)), Some((9, 0)), Some(12)),
            (Some((13, 0)), Some((7, 5)), Some(13)),
            (Some((13, 0)), Some((7, 0)), Some(12)),
            (Some((14, 1)), Some((12, 0)), Some(13)),
        ] {
            let chosen = release_for(driver.map(version), gpu.map(version));
            assert_eq!(chosen.ok().map(|(it, _)| it.cuda()), expected, "{driver:?}, {gpu:?}");
        }
    }

    #[test]
    fn a_gpu_before_turing_gets_the_last_cudnn_that_supports_it() {
        let cudnn = select(&["cudnn".to_owned()]).unwrap().pop().unwrap();
        let pin = |gpu| cudnn.wheels(release_for(Some(OLDEST_DRIVER), Some(gpu)).unwrap().0);
        assert_eq!(pin(Version::new(7, 0, 0)), ["nvidia-cudnn-cu12==9.10.2.21"]);
        assert_eq!(pin(Version::new(7, 5, 0)), cudnn.cuda_12);
    }

    #[test]
    fn a_package_comes_once_and_after_what_it_needs() {
        let selected = select(&["cudnn", "cublas", "cudnn"].map(String::from)).unwrap();
        let names: Vec<_> = selected.iter().map(|package| package.name).collect();
        assert_eq!(names, ["nvrtc", "cublas", "cudnn"]);
    }
}
