//! Finds CUTLASS, and what it needs of CUDA.

use std::sync::LazyLock;

use kernweave_provider::{Error, ErrorKind, Headers, Library, MissingLibrary, Result, Version};

const OLDEST: Version = Version::new(4, 2, 0);

pub(super) struct Installation {
    pub folders: Vec<String>,
    /// Of all the headers.
    pub version: String,
}

pub(super) fn find() -> Result<&'static Installation> {
    static FOUND: LazyLock<Result<Installation>> = LazyLock::new(search);
    FOUND.as_ref().map_err(Error::clone)
}

fn search() -> Result<Installation> {
    let unavailable = |problem: String, cure: &str| {
        Error::new(ErrorKind::Unavailable, format!("CUTLASS is unavailable: {problem}"))
            .with_help(cure)
    };
    let get_cutlass = "install NVIDIA's `nvidia-cutlass` wheel and add its folder `cutlass_library/source` to \
                       KERNWEAVE_LIBRARY_PATH, or add a checkout of CUTLASS";
    let lacks = |wheel: &'static str| {
        move |missing: MissingLibrary| {
            let cure = format!(
                "install the CUDA toolkit or NVIDIA's `{wheel}` wheel, and add its library folder to KERNWEAVE_LIBRARY_PATH"
            );
            unavailable(missing.to_string(), &cure)
        }
    };
    let cutlass = Headers::find("cutlass/version.h")
        .map_err(|missing| unavailable(missing.to_string(), get_cutlass))?;
    let [major, minor, patch] = ["MAJOR", "MINOR", "PATCH"]
        .map(|part| cutlass.number(&format!("CUTLASS_{part}")).unwrap_or(0));
    let version = Version::new(major, minor, patch);
    if version < OLDEST {
        return Err(unavailable(
            format!("{} has version {version}, and {OLDEST} is needed", cutlass.folder()),
            get_cutlass,
        ));
    }
    let runtime = Headers::find("cuda_runtime_api.h").map_err(lacks("nvidia-cuda-runtime"))?;
    let compiler = Headers::find("crt/host_defines.h").map_err(lacks("nvidia-cuda-crt"))?;
    let standard = Headers::find("cuda/std/type_traits").map_err(lacks("nvidia-cuda-cccl"))?;
    // SAFETY: nvJitLink's initialisers are sound.
    unsafe { Library::new("nvJitLink", &[13, 12]).load() }.map_err(lacks("nvidia-nvjitlink"))?;

    let cuda = runtime.number("CUDART_VERSION").unwrap_or(0);
    Ok(Installation {
        version: format!(
            "CUTLASS {version} with the headers of CUDA {}",
            Version::new(cuda / 1000, cuda % 1000 / 10, 0)
        ),
        folders: [cutlass, standard, runtime, compiler]
            .map(|headers| headers.folder().to_owned())
            .into(),
    })
}
