//! Calls into a library by name, for those that cudarc cannot serve.

use kernweave_core::provider::{Error, ErrorKind, Result};

/// Calls the function `$name` of a `libloading::Library`, whose arguments have these types, and
/// fails unless its status is zero.
macro_rules! call {
    ($library:expr, $name:expr $(, $argument:expr => $ty:ty)*) => {{
        let name: &str = &$name;
        match $library.get::<unsafe extern "C" fn($($ty),*) -> std::ffi::c_int>(name) {
            Ok(function) => match function($($argument),*) {
                0 => Ok(()),
                status => Err(Error::new(ErrorKind::Compile, format!("{name} failed with status {status}"))),
            },
            Err(_) => Err(Error::new(ErrorKind::Unavailable, format!("{name} is missing, so its library is too old"))),
        }
    }};
}
pub(super) use call;

/// NVIDIA's compilers recurse deeply on templates, and a pool's threads have small stacks.
pub(super) fn on_deep_stack<T: Send>(work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(256 << 20).spawn_scoped(scope, work);
        let thread = thread.map_err(|error| {
            Error::new(ErrorKind::Compile, format!("the compiler's thread did not start: {error}"))
        })?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// `error`, with the compiler's `log` after it.
pub(super) fn with_log(error: &Error, log: &[u8]) -> Error {
    let log = String::from_utf8_lossy(log);
    Error::new(
        ErrorKind::Compile,
        format!("{}\n{}", error.problem(), log.trim_end_matches(['\0', '\n'])),
    )
}
