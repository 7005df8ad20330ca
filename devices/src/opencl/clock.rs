//! Reads the device's time. OpenCL C has no clock, but the driver notes when each kernel ends.

use std::sync::Arc;

use kernweave_core::backend::{Address, Clock};
use kernweave_core::provider::Result;

use super::compiler::Compiler;
use super::launch::OpenClLaunch;
use super::queue::{Event, Queue};

/// A kernel that does nothing. Not every driver times a marker.
pub(super) struct Tick(OpenClLaunch);

impl Tick {
    pub fn new(compiler: &Compiler) -> Result<Arc<Self>> {
        let kernel = compiler.uncached("__kernel void kernweave_tick() {}", "kernweave_tick")?;
        Ok(Arc::new(Self(OpenClLaunch { kernel, groups: 1, threads: 1, printing: None })))
    }

    /// Its event ends after all that is queued so far.
    pub fn enqueue(&self, queue: &Arc<Queue>) -> Result<Event> {
        // SAFETY: the kernel takes nothing.
        unsafe { self.0.enqueue(queue, self.0.groups, &[]) }
    }
}

/// Waits for the `readings`, and notes each in the clock at its address.
///
/// # Safety
/// Each address is that of a live [`Clock`].
pub(super) unsafe fn note(queue: &Arc<Queue>, mut readings: Vec<(Address, Event)>) -> Result<()> {
    readings.sort_by_key(|(address, _)| (address.base, address.offset));
    for readings in readings.chunk_by(|a, b| a.0 == b.0) {
        let (address, mut clock, bytes) = (readings[0].0, Clock::default(), size_of::<Clock>());
        // SAFETY: the caller's promise. A clock has no padding, and any bytes make one.
        unsafe {
            queue.read(address, (&raw mut clock).cast(), bytes)?;
            readings.iter().try_for_each(|(_, event)| event.end().map(|now| clock.note(now)))?;
            queue.write(address, std::slice::from_raw_parts((&raw const clock).cast(), bytes))?;
        }
    }
    Ok(())
}
