//! Loads cuBLAS and cuBLASLt, and holds what their two bindings share.

use std::sync::LazyLock;

use kernweave_provider::{Error, ErrorKind, Library, Result, Setup, Target, Version};

use super::api::Api;
use super::lt_api::LtApi;
use crate::known_issues::Installed;
pub(super) use crate::per_device::PerDevice;

/// Calls a function of cuBLAS, or after `lt.` one of cuBLASLt, and checks its status.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        super::library::call!(classic.$function($($argument),*))
    };
    ($table:ident.$function:ident($($argument:expr),* $(,)?)) => {
        match super::library::get().and_then(|loaded| Ok(loaded.$table.$function?)) {
            Ok(function) => match function($($argument),*) {
                sys::cublasStatus_t::CUBLAS_STATUS_SUCCESS => Ok(()),
                status => Err(kernweave_provider::Error::new(
                    kernweave_provider::ErrorKind::Provider,
                    format!("{} failed with {status:?}", stringify!($function)),
                )),
            },
            Err(missing) => Err(missing),
        }
    };
}
pub(super) use call;

/// Defines `data_type` and `compute_type` for the binding in scope, since each has its own enums.
macro_rules! type_tables {
    () => {
        pub(super) fn data_type(dtype: kernweave_provider::DType) -> sys::cudaDataType {
            use kernweave_provider::DType;
            match dtype {
                DType::I8 => sys::cudaDataType::CUDA_R_8I,
                DType::I32 => sys::cudaDataType::CUDA_R_32I,
                DType::F8E4M3 => sys::cudaDataType::CUDA_R_8F_E4M3,
                DType::F8E5M2 => sys::cudaDataType::CUDA_R_8F_E5M2,
                DType::F16 => sys::cudaDataType::CUDA_R_16F,
                DType::BF16 => sys::cudaDataType::CUDA_R_16BF,
                DType::F32 => sys::cudaDataType::CUDA_R_32F,
                DType::F64 => sys::cudaDataType::CUDA_R_64F,
                DType::C32 => sys::cudaDataType::CUDA_C_32F,
                DType::C64 => sys::cudaDataType::CUDA_C_64F,
                other => unreachable!("{other} is never offered"),
            }
        }

        fn compute_type(problem: &GemmProblem) -> sys::cublasComputeType_t {
            match problem.scale_type().real() {
                kernweave_provider::DType::F64 => sys::cublasComputeType_t::CUBLAS_COMPUTE_64F,
                kernweave_provider::DType::I32 => sys::cublasComputeType_t::CUBLAS_COMPUTE_32I,
                _ if problem.tf32 => sys::cublasComputeType_t::CUBLAS_COMPUTE_32F_FAST_TF32,
                _ => sys::cublasComputeType_t::CUBLAS_COMPUTE_32F,
            }
        }
    };
}
pub(super) use type_tables;

pub(super) struct Loaded {
    pub lt: LtApi,
    pub classic: Api,
    version: Version,
}

static LOADED: LazyLock<Result<Loaded, String>> = LazyLock::new(load);

fn load() -> Result<Loaded, String> {
    let find = |name, symbol| {
        // SAFETY: the libraries' initialisers are sound.
        let found = unsafe { Library::new(name, &[13, 12]).symbols(&[symbol]).load() };
        found.map_err(|missing| missing.to_string())
    };
    let lt = find("cublasLt", "cublasLtMatmul")?;
    let classic = find("cublas", "cublasSetWorkspace_v2")?;
    // SAFETY: those files were just loaded, and the signatures are their headers'.
    unsafe {
        let version = Library::nvidia_version("cublasLt", &lt)?;
        Ok(Loaded { lt: LtApi::open(&lt)?, classic: Api::open(&classic)?, version })
    }
}

pub(super) fn get() -> Result<&'static Loaded> {
    LOADED.as_ref().map_err(|problem| {
        Error::new(ErrorKind::Unavailable, format!("cuBLAS is unavailable: {problem}"))
            .with_help("run `kernweave setup cublas`, or add its folder to KERNWEAVE_LIBRARY_PATH")
    })
}

pub(super) fn version() -> Result<String> {
    Ok(format!("cuBLAS {}", get()?.version))
}

pub(super) fn installed(target: &Target) -> Installed {
    Installed {
        name: "cuBLAS",
        release: LOADED.as_ref().ok().map(|loaded| loaded.version),
        gpu: target.hardware(),
    }
}

/// The scratch memory that NVIDIA recommends for one call.
pub(crate) fn workspace_limit(setup: &Setup<'_>) -> usize {
    if setup.target().architecture().major() >= 9 { 32 << 20 } else { 4 << 20 }
}
