//! Builds that take a minute and gigabytes: the user hears of them, and they wait for memory.

use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use kernweave_core::backend::Progress;
use kernweave_core::machine::free_memory;
use parking_lot::{Condvar, Mutex};

const REPORT_EVERY: Duration = Duration::from_secs(15);

/// What to allow where the system does not say.
const ASSUMED_FREE: u64 = 4 << 30;

/// Runs `build` once there is room for its `bytes`.
pub(super) fn run<T>(
    name: &str,
    expected: Duration,
    bytes: u64,
    progress: &Progress,
    build: impl FnOnce() -> T,
) -> T {
    static BUDGET: Budget = Budget::new();
    let _share = BUDGET.take(bytes, || free_memory().unwrap_or(ASSUMED_FREE));
    let (began, expected) = (Instant::now(), expected.as_secs());
    progress(&format!("building {name}, which takes about {expected} s and is then cached"));
    let built = std::thread::scope(|scope| {
        let (_running, ended) = channel::<()>();
        scope.spawn(move || {
            while ended.recv_timeout(REPORT_EVERY) == Err(RecvTimeoutError::Timeout) {
                progress(&format!("building {name}: {} s so far", began.elapsed().as_secs()));
            }
        });
        build()
    });
    progress(&format!("building {name} ended after {} s", began.elapsed().as_secs()));
    built
}

struct Budget {
    /// The bytes that builds have taken, and those that were free before the first did.
    bytes: Mutex<(u64, u64)>,
    returned: Condvar,
}

struct Share<'a>(&'a Budget, u64);

impl Budget {
    const fn new() -> Self {
        Self { bytes: Mutex::new((0, 0)), returned: Condvar::new() }
    }

    /// One build may always run, since waiting would not help it.
    fn take(&self, wanted: u64, free: impl FnOnce() -> u64) -> Share<'_> {
        let mut bytes = self.bytes.lock();
        self.returned
            .wait_while(&mut bytes, |(taken, total)| *taken > 0 && *taken + wanted > *total);
        *bytes = (bytes.0 + wanted, if bytes.0 == 0 { free() } else { bytes.1 });
        Share(self, wanted)
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.0.bytes.lock().0 -= self.1;
        self.0.returned.notify_all();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

    use super::*;

    #[test]
    fn no_more_builds_run_than_fit_and_one_always_does() {
        for (free, fitting) in [(7, 2), (1, 1)] {
            let (budget, running, most) = (Budget::new(), AtomicU64::new(0), AtomicU64::new(0));
            let build = || {
                let _share = budget.take(3, || free);
                most.fetch_max(running.fetch_add(1, SeqCst) + 1, SeqCst);
                std::thread::sleep(Duration::from_millis(10));
                running.fetch_sub(1, SeqCst);
            };
            std::thread::scope(|scope| (0..6).for_each(|_| _ = scope.spawn(build)));
            assert!((1..=fitting).contains(&most.into_inner()));
        }
    }
}
