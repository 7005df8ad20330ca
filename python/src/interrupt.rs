//! Long work that Ctrl-C can stop.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::thread;
use std::time::Duration;

use pyo3::prelude::*;

use crate::errors::Result;

const SIGNAL_PERIOD: Duration = Duration::from_millis(50);

/// A main thread's, which the planner is otherwise run on.
pub const STACK_BYTES: usize = 8 << 20;

type Request = Box<dyn FnOnce(Python<'_>) -> PyResult<()> + Send>;

/// The Python thread that waits for the work. `None` tells it that the work has ended.
#[derive(Clone)]
pub struct Caller(Sender<Option<Request>>);

impl Caller {
    /// Runs `request` on that thread. An exception ends its wait, and the answer is `None` from then on.
    pub fn ask<T: Send + 'static>(
        &self,
        request: impl FnOnce(Python<'_>) -> PyResult<T> + Send + 'static,
    ) -> Option<T> {
        let (sender, answer) = channel();
        self.0.send(Some(Box::new(move |py| request(py).map(|it| _ = sender.send(it))))).ok()?;
        answer.recv().ok()
    }
}

/// Python handles signals only on its main thread, so `work` gets another. If a handler or a request
/// raises, this sets the flag that `work` is given and returns at once.
pub fn interruptible<T: Send + 'static>(
    py: Python<'_>,
    work: impl FnOnce(&Arc<AtomicBool>, Caller) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (is_cancelled, (sender, requests)) = (Arc::<AtomicBool>::default(), channel());
    let flag = is_cancelled.clone();
    let thread = thread::Builder::new().name("kernweave-compile".into()).stack_size(STACK_BYTES);
    let worker = thread.spawn(move || {
        let outcome = catch_unwind(AssertUnwindSafe(|| work(&flag, Caller(sender.clone()))));
        _ = sender.send(None);
        outcome
    });
    let worker = worker.map_err(PyErr::from)?;
    py.detach(move || {
        loop {
            let message = requests.recv_timeout(SIGNAL_PERIOD);
            let has_ended = matches!(message, Ok(None));
            // Before the outcome, since Ctrl-C also ends the C compiler, which then seems to fail.
            Python::attach(|py| {
                py.check_signals()?;
                message.ok().flatten().map_or(Ok(()), |request| request(py))
            })
            .inspect_err(|_| is_cancelled.store(true, Ordering::Relaxed))?;
            if has_ended {
                return worker.join().flatten().unwrap_or_else(|panic| resume_unwind(panic));
            }
        }
    })
}
