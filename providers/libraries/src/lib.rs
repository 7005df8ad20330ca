//! The providers over native libraries. They see Kernweave through `kernweave-provider` alone.
//!
//! This crate is internal to Kernweave and has no stable API.

#[cfg(feature = "cpu")]
mod cpu;
#[cfg(feature = "cublas")]
mod cublas;
#[cfg(feature = "cudnn")]
mod cudnn;
#[cfg(feature = "cufft")]
mod cufft;
#[cfg(feature = "cusolver")]
mod cusolver;
#[cfg(feature = "cusparse")]
mod cusparse;
#[cfg(feature = "cutlass")]
mod cutlass;
#[cfg(feature = "faer")]
mod faer;
#[cfg(any(feature = "cublas", feature = "cudnn", feature = "cufft", feature = "cusparse"))]
mod known_issues;
#[cfg(feature = "metal")]
mod metal;
#[cfg(feature = "nccl")]
mod nccl;
#[cfg(any(feature = "cublas", feature = "cudnn", feature = "cusparse"))]
mod per_device;
#[cfg(any(feature = "cpu", feature = "cufft"))]
mod transform;

#[cfg(feature = "cpu")]
pub use cpu::Cpu;
#[cfg(feature = "cublas")]
pub use cublas::Cublas;
#[cfg(feature = "cudnn")]
pub use cudnn::Cudnn;
#[cfg(feature = "cufft")]
pub use cufft::Cufft;
#[cfg(feature = "cusolver")]
pub use cusolver::Cusolver;
#[cfg(feature = "cusparse")]
pub use cusparse::Cusparse;
#[cfg(feature = "cutlass")]
pub use cutlass::Cutlass;
#[cfg(feature = "faer")]
pub use faer::Faer;
use kernweave_provider::Provider;
#[cfg(feature = "metal")]
pub use metal::Metal;
#[cfg(feature = "nccl")]
pub use nccl::Nccl;

/// Every provider that was built in.
pub fn providers() -> Vec<Box<dyn Provider>> {
    vec![
        #[cfg(feature = "cpu")]
        Box::new(Cpu),
        #[cfg(feature = "cublas")]
        Box::new(Cublas),
        #[cfg(feature = "cudnn")]
        Box::new(Cudnn),
        #[cfg(feature = "cufft")]
        Box::new(Cufft),
        #[cfg(feature = "cusolver")]
        Box::new(Cusolver),
        #[cfg(feature = "cusparse")]
        Box::new(Cusparse),
        #[cfg(feature = "cutlass")]
        Box::new(Cutlass),
        #[cfg(feature = "faer")]
        Box::new(Faer),
        #[cfg(feature = "metal")]
        Box::new(Metal),
        #[cfg(feature = "nccl")]
        Box::new(Nccl::default()),
    ]
}
