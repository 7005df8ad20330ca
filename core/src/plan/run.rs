//! A run that has been queued, and where to look for its fault.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use kernweave_provider::Result;
use parking_lot::Mutex;

use crate::backend::Fence;
use crate::runtime::faults::{Epoch, Faults};

/// A run that has been queued. It goes ahead, and stays safe, if this is dropped or forgotten.
pub struct Submission {
    pub(super) fence: Box<dyn Fence>,
    pub(super) run: Run,
}

impl Submission {
    /// Waits for the run to end. A kernel's fault also fails the plan's other runs that were
    /// submitted and not yet waited for.
    pub fn wait(self) -> Result<()> {
        self.fence.wait()?;
        self.run.check()
    }
}

impl fmt::Debug for Submission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Submission").finish_non_exhaustive()
    }
}

#[derive(Clone, Default)]
pub(super) struct Run {
    /// There is none if it cannot fault.
    own: Option<(Arc<Faults>, Epoch)>,
    /// Where sizes are free: the plan's other runs, and this one's number among them.
    others: Option<(Arc<Unchecked>, u64)>,
}

/// Each size has fault words of its own. These are the last run at each whose words nothing has read.
#[derive(Default)]
pub(super) struct Unchecked(Mutex<LastRuns>);

#[derive(Default)]
struct LastRuns {
    runs: u64,
    /// By the address of the words: the run's number, and the run.
    last: HashMap<usize, (u64, Run)>,
}

impl Run {
    /// The one that `submit` queues.
    pub fn watch(
        faults: Option<&Arc<Faults>>,
        unchecked: Option<&Arc<Unchecked>>,
        submit: impl FnOnce() -> Result<()>,
    ) -> Result<Self> {
        let own = match faults {
            Some(faults) => Some((faults.clone(), faults.watch(submit)?)),
            None => submit().map(|()| None)?,
        };
        let run = Self { own, others: None };
        Ok(Self { others: unchecked.map(|it| (it.clone(), it.add(&run))), ..run })
    }

    /// To be called once the run has finished.
    pub fn check(&self) -> Result<()> {
        let own = self.own.as_ref().map_or(Ok(()), |(faults, epoch)| faults.check(epoch));
        let earlier = self.others.as_ref().map_or(Ok(()), |(all, number)| all.check(*number));
        earlier.and(own)
    }
}

impl Unchecked {
    fn add(&self, run: &Run) -> u64 {
        let mut all = self.0.lock();
        let number = all.runs;
        all.runs += 1;
        all.last
            .extend(run.own.as_ref().map(|it| (Arc::as_ptr(&it.0).addr(), (number, run.clone()))));
        number
    }

    /// Those up to a `number` whose run has finished, and so have too. A fault that has been
    /// reported is not held against later runs.
    fn check(&self, number: u64) -> Result<()> {
        let finished = Vec::from_iter(self.0.lock().last.extract_if(|_, it| it.0 <= number));
        let watched = finished.iter().filter_map(|(_, (_, run))| run.own.as_ref());
        let unreported = watched.filter(|(_, epoch)| epoch.get().is_none());
        unreported.map(|(faults, epoch)| faults.check(epoch)).fold(Ok(()), Result::and)
    }
}
