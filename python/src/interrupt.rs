//! Long work that Ctrl-C can stop.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;
use std::{panic, thread};

use pyo3::prelude::*;

use crate::errors::Result;

const SIGNAL_PERIOD: Duration = Duration::from_millis(50);

/// A main thread's, which the planner is otherwise run on.
const STACK_BYTES: usize = 8 << 20;

/// Python handles signals only on its main thread, so `work` gets another. If a handler raises,
/// this sets the flag that `work` is given and returns at once.
pub fn interruptible<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce(&Arc<AtomicBool>) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (is_cancelled, (sender, receiver)) = (Arc::<AtomicBool>::default(), channel());
    let flag = is_cancelled.clone();
    let thread = thread::Builder::new().name("kernweave-compile".into()).stack_size(STACK_BYTES);
    let worker = thread.spawn(move || _ = sender.send(work(&flag))).map_err(PyErr::from)?;
    py.detach(move || {
        loop {
            let outcome = receiver.recv_timeout(SIGNAL_PERIOD);
            // Before the outcome, since Ctrl-C also ends the C compiler, which then seems to fail.
            Python::attach(|py| py.check_signals())
                .inspect_err(|_| is_cancelled.store(true, Ordering::Relaxed))?;
            match outcome {
                Ok(outcome) => return outcome,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => {
                    panic::resume_unwind(worker.join().expect_err("it sent nothing"))
                }
            }
        }
    })
}
