//! The Metal back end over an emulator, which only this suite can open.

mod compiler;
mod driver;
pub mod encoding;
mod rules;
pub mod strictness;
mod threads;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

pub use driver::Controls;
use driver::Emulator;
use kernweave::Device;
use kernweave_devices::metal::Metal;
use parking_lot::Mutex;

use crate::support::builder;

pub const NAME: &str = "emulator";

/// How the names start of the tests for any GPU that run here unasked. Compiling for all would take minutes.
const ALWAYS: &[&str] = &[
    "elementwise::casts",
    "elementwise::float_functions",
    "fragments::",
    "fuzz::",
    "kernels::",
    "loops::a_fault",
    "loops::a_loop_tests_first",
    "profiler::a_loop",
    "random_graphs::free_sizes",
    "running::",
];

/// Makes the device that the tests share, or says why there can be none.
pub fn add() -> Result<(), String> {
    compiler::clang()?;
    kernweave_devices::add(Arc::new(Metal::new(NAME, Emulator::new(Arc::default()))));
    Ok(())
}

pub fn always_runs(test: &str) -> bool {
    ALWAYS.iter().any(|start| test.starts_with(start))
}

/// An emulator for one test alone.
pub fn own(controls: Controls) -> (Device, Arc<Mutex<Controls>>) {
    static OPENED: AtomicUsize = AtomicUsize::new(0);
    let name = format!("{NAME}:{}", OPENED.fetch_add(1, Ordering::Relaxed));
    let controls = Arc::new(Mutex::new(controls));
    kernweave_devices::add(Arc::new(Metal::new(&name, Emulator::new(controls.clone()))));
    (builder().open(&name).unwrap(), controls)
}
