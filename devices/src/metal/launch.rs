//! The launches of generated kernels.

use std::io::Write;

use kernweave_core::backend::{Address, KernelLaunch, Memory};
use kernweave_core::provider::Result;
use kernweave_jit::lower::Log;

use super::driver::Driver;
use super::pipelines::Pipeline;
use super::queue::Turn;

/// All of a kernel's launch but its addresses.
pub(super) struct MetalLaunch<D: Driver> {
    pub pipeline: Pipeline<D>,
    pub groups: u32,
    pub threads: u32,
    pub printing: Option<Printing>,
}

/// Where a kernel prints to.
pub(super) struct Printing {
    pub log: Log,
    pub records: Box<dyn Memory>,
    /// The log's place among the arguments.
    pub position: usize,
}

impl<D: Driver> MetalLaunch<D> {
    /// Dispatches the kernel. If it prints, this waits for it.
    ///
    /// # Safety
    /// The `arguments` are valid for the kernel.
    pub unsafe fn run(&self, turn: &Turn<'_, D>, launch: &KernelLaunch) -> Result<()> {
        let arguments = &launch.arguments;
        let dispatch = |arguments: &[Address]| {
            let groups = [launch.groups().unwrap_or(self.groups), 1, 1];
            let dispatch = self.pipeline.dispatch(turn.queue, arguments, groups, self.threads)?;
            // SAFETY: the caller's promise, and the sizes are those that the kernel was built for.
            dispatch.map_or(Ok(()), |dispatch| unsafe { turn.dispatch(dispatch) })
        };
        let Some(Printing { log, records, position }) = &self.printing else {
            return dispatch(arguments);
        };
        let (before, after) = arguments.split_at(*position);
        dispatch(&[before, &[records.address()], after].concat())?;
        turn.finish()?;
        let count = records.address().pointer().cast::<u32>();
        // SAFETY: the kernel has ended, the log has the words that it says are in use, and only the
        // thread whose turn it is touches them.
        let text = unsafe {
            let text = log.text(std::slice::from_raw_parts(count, log.words(count.read())));
            count.write(0);
            text
        };
        // As on other devices, a closed output does not fail the run.
        let mut output = std::io::stdout().lock();
        let _ = output.write_all(text.as_bytes()).and_then(|()| output.flush());
        Ok(())
    }
}
