//! Loads cuSOLVER, checks its calls, and owns its handles.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::LazyLock;

use kernweave_provider::{Error, ErrorKind, Library, MissingFunction, Result, Version};

use super::api::{Blas, Pointer, Solver};

/// That of CUDA 12.8. Before it, batches of c32 eigenvalues fail at random.
const OLDEST: Version = Version::new(11, 7, 2);

/// Calls a function of a table, or with `[dtype]` one of a family, and checks its status.
macro_rules! call {
    ($table:ident.$function:ident $([$dtype:expr])? ($($argument:expr),* $(,)?)) => {
        match super::library::get().and_then(|loaded| Ok(loaded.$table.$function$(($dtype))??)) {
            Ok(function) => super::library::check(stringify!($function), function($($argument),*)),
            Err(missing) => Err(missing),
        }
    };
}
pub(super) use call;

pub(super) fn check(name: &str, status: c_int) -> Result<()> {
    match status {
        0 => Ok(()),
        _ => Err(Error::new(ErrorKind::Provider, format!("{name} failed with status {status}"))),
    }
}

pub(super) struct Loaded {
    pub solver: Solver,
    pub blas: Blas,
    /// cuSOLVER's and cuBLAS's.
    pub versions: [Version; 2],
}

pub(super) fn get() -> Result<&'static Loaded> {
    static LOADED: LazyLock<Result<Loaded, String>> = LazyLock::new(load);
    LOADED.as_ref().map_err(|problem| {
        Error::new(ErrorKind::Unavailable, format!("cuSOLVER is unavailable: {problem}")).with_help(
            "run `kernweave setup cusolver`, or add its folder to KERNWEAVE_LIBRARY_PATH",
        )
    })
}

fn load() -> Result<Loaded, String> {
    // SAFETY: the libraries' initialisers are sound, and the signatures are their headers'.
    unsafe {
        let find = |library: Library| library.load().map_err(|missing| missing.to_string());
        let solver = find(Library::new("cusolver", &[12, 11]))?;
        let blas = find(Library::new("cublas", &[13, 12]))?;
        let versions = [
            Library::nvidia_version("cusolver", &solver)?,
            Library::nvidia_version("cublas", &blas)?,
        ];
        if versions[0] < OLDEST {
            return Err(format!(
                "{} is {}, which is older than {OLDEST}",
                solver.display(),
                versions[0]
            ));
        }
        Ok(Loaded { solver: Solver::open(&solver)?, blas: Blas::open(&blas)?, versions })
    }
}

type Function<T> = Result<unsafe extern "C" fn(T) -> c_int, MissingFunction>;

/// One of cuSOLVER's objects. The device's context must be current.
pub(super) struct Owned {
    pub raw: Pointer,
    destroy: unsafe extern "C" fn(Pointer) -> c_int,
}

// SAFETY: such an object may move between threads, as long as one uses it at a time.
unsafe impl Send for Owned {}

impl Owned {
    /// # Safety
    /// The two functions make and destroy the same kind of object.
    pub unsafe fn new(create: Function<*mut Pointer>, destroy: Function<Pointer>) -> Result<Self> {
        let (mut raw, destroy) = (null_mut(), destroy?);
        // SAFETY: the out-pointer is to a local.
        check("creating a handle of cuSOLVER's", unsafe { create?(&mut raw) })?;
        Ok(Self { raw, destroy })
    }
}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: the object is this value's own.
        unsafe { (self.destroy)(self.raw) };
    }
}
