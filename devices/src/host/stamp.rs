//! Notes the time for the profiler.

use std::time::Instant;

use kernweave_core::backend::{Clock, KernelLaunch};
use kernweave_core::provider::Result;

use super::HostKernel;

/// It counts from this moment.
pub(super) struct Stamp(pub Instant);

impl HostKernel for Stamp {
    unsafe fn run(&self, KernelLaunch { arguments, .. }: &KernelLaunch) -> Result<()> {
        let now = self.0.elapsed().as_nanos() as u64;
        // SAFETY: the caller's promise.
        unsafe { &mut *arguments[0].pointer().cast::<Clock>() }.note(now);
        Ok(())
    }

    fn needs_pool(&self, _: &KernelLaunch) -> bool {
        false
    }
}
