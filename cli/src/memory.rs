//! Ends with an error, and not with an abort, when the host's memory runs out.
//!
//! Tensors are allocated in ways that can fail. Any small allocation may be the one that meets the
//! limit, though, and Rust then aborts. Stable Rust has no hook for that but the signal.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicBool, Ordering};
use std::{io, panic};

const NO_ROOM: &str = "error: the host has no room for more memory\n\
    help: free some of its memory, raise `ulimit -v`, or use smaller inputs\n";
/// Drivers such as PoCL abort when they cannot start a thread.
const ABORTED: &str = "error: a library gave up, most likely for the limit on memory\n\
    help: raise `ulimit -v`, or name the device with --device\n";

static IS_CAPPED: AtomicBool = AtomicBool::new(false);
static WAS_REFUSED: AtomicBool = AtomicBool::new(false);

#[global_allocator]
static ALLOCATOR: Watched = Watched;

struct Watched;

// SAFETY: every call goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        noted(unsafe { System.alloc(layout) })
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise.
        noted(unsafe { System.alloc_zeroed(layout) })
    }

    unsafe fn realloc(&self, start: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        noted(unsafe { System.realloc(start, layout, size) })
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(start, layout) }
    }
}

fn noted(start: *mut u8) -> *mut u8 {
    if start.is_null() {
        WAS_REFUSED.store(true, Ordering::Relaxed);
    }
    start
}

/// To be called before any thread starts.
pub fn fail_cleanly() {
    // SAFETY: the handler makes only calls that a signal handler may.
    unsafe { libc::signal(libc::SIGABRT, on_abort as extern "C" fn(_) as libc::sighandler_t) };
    if !is_capped() {
        return;
    }
    IS_CAPPED.store(true, Ordering::Relaxed);
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it only sets an option. glibc would reserve 64 MiB of the cap for each thread.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
    // The standard library and rayon panic if there is no room for a thread's stacks.
    let usual = panic::take_hook();
    panic::set_hook(Box::new(move |panic| match io::Error::last_os_error().raw_os_error() {
        Some(libc::ENOMEM) => end(NO_ROOM),
        _ => usual(panic),
    }));
}

fn is_capped() -> bool {
    [libc::RLIMIT_AS, libc::RLIMIT_DATA].into_iter().any(|resource| {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the call only fills in the limit.
        unsafe {
            libc::getrlimit(resource, &mut limit) == 0 && limit.rlim_cur != libc::RLIM_INFINITY
        }
    })
}

extern "C" fn on_abort(signal: libc::c_int) {
    end_if_short_of_memory();
    // SAFETY: a signal handler may make both calls, which end the process as if it had none.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

/// Takes the place of glibc's. LLVM, which OpenCL drivers load, replaces the signal's handler.
#[cfg(all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static")))]
// SAFETY: it has the signature of C's `abort`, and ends the process as that does.
#[unsafe(no_mangle)]
extern "C" fn abort() -> ! {
    end_if_short_of_memory();
    // SAFETY: the next definition is glibc's, which has this type and is always loaded.
    unsafe {
        let own = libc::dlsym(libc::RTLD_NEXT, c"abort".as_ptr());
        std::mem::transmute::<*mut libc::c_void, extern "C" fn() -> !>(own)()
    }
}

fn end_if_short_of_memory() {
    if WAS_REFUSED.load(Ordering::Relaxed) {
        end(NO_ROOM);
    }
    if IS_CAPPED.load(Ordering::Relaxed) {
        end(ABORTED);
    }
}

/// Allocates nothing. The next command clears any temporary folder.
fn end(message: &str) -> ! {
    // SAFETY: the text is valid for its length, and a signal handler may make both calls.
    unsafe {
        libc::write(libc::STDERR_FILENO, message.as_ptr().cast(), message.len());
        libc::_exit(1)
    }
}
