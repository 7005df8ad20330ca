//! A run as a part of other code's graph.

use std::ffi::c_void;

use kernweave_provider::Result;

use super::{Plan, Submission};
use crate::backend::{Fence, Interop};

/// The graph's owner launches it, and waits for it.
struct Unqueued;

impl Fence for Unqueued {
    fn wait(&self) -> Result<()> {
        Ok(())
    }
}

impl Plan {
    /// # Safety
    /// `stream` is a live stream of the device, and is being captured.
    pub(super) unsafe fn capture_on(
        &mut self,
        interop: &dyn Interop,
        stream: *mut c_void,
    ) -> Result<Submission> {
        self.follow_inputs()?;
        let arena = self.arena().clone();
        let block = arena.hold();
        self.addresses()?;
        self.ports.written().try_for_each(|buffer| buffer.permit_write().map(drop))?;
        // The graph outlasts a rebinding, the arena's growth and the plan.
        let owners = (self.runnable.clone(), self.ports.all(), block.clone());
        let commands = self.commands(block.bases());
        // SAFETY: the caller's promise, and the owners keep every address valid.
        let capture = || unsafe { interop.capture(stream, commands, Box::new(owners)) };
        let run = self.watch_run(capture);
        Ok(Submission { run: self.note(run)?, fence: Box::new(Unqueued) })
    }
}
