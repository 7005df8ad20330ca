//! Finds data races, and uses of shared memory that nothing has written or that a copy is writing.
//!
//! Two accesses to an element are ordered only if one thread makes both, or if one group or cluster makes
//! both with its barrier between them.

use foldhash::HashMap;

use super::Blanks;
use super::defect::{Culprit, Defect, Touch};
use super::flights::Flights;
use crate::ir::{ArrayId, Kernel, Space};

#[derive(Default)]
pub(super) struct Watch {
    pub flights: Flights,
    pub blanks: Blanks,
    /// The indices behind the fault that was last reported.
    pub indices: Vec<String>,
    global: Histories,
    shared: Histories,
    /// The barriers that have been passed, and how many that was at the last of a cluster.
    epoch: usize,
    cluster_epoch: usize,
    cluster_size: u32,
}

/// An access, and the barriers that had been passed by then.
type Access = (Culprit, usize);

/// For one kind of [`Touch`]: the first, which speaks for earlier groups, and the last two by
/// different threads, of which one is not the thread that comes next.
type History = [Access; 3];

/// Elements are looked up by the page, so an array costs only as much as is touched of it.
const PAGE: usize = 64;

/// By element and by kind of [`Touch`]: the number of its history.
type Page = [[Option<u32>; 3]; PAGE];

#[derive(Default)]
struct Histories {
    /// By the group whose memory it is, the array and the page's number.
    pages: HashMap<(u32, ArrayId, usize), Box<Page>>,
    all: Vec<History>,
}

impl Watch {
    pub fn new(kernel: &Kernel, blanks: Blanks) -> Self {
        Self { cluster_size: kernel.cluster_size, blanks, ..Self::default() }
    }

    pub fn start_cluster(&mut self) {
        self.shared.pages.clear();
        self.shared.all.clear();
        self.blanks.staged.clear();
        self.flights = Flights::default();
    }

    pub fn pass_barrier(&mut self) {
        self.epoch += 1;
    }

    pub fn pass_cluster_barrier(&mut self) {
        self.pass_barrier();
        self.cluster_epoch = self.epoch;
    }

    /// A copy counts as a write where it is awaited too, so other threads need a barrier after that.
    pub fn await_copies(
        &mut self,
        kernel: &Kernel,
        thread: u32,
        pending: usize,
    ) -> Result<(), Defect> {
        let mut landed = self.flights.land(thread, pending).into_iter();
        landed
            .try_for_each(|((array, index), by)| self.note(kernel, array, index, by, Touch::Write))
    }

    pub fn note(
        &mut self,
        kernel: &Kernel,
        array: ArrayId,
        index: usize,
        by: Culprit,
        touch: Touch,
    ) -> Result<(), Defect> {
        let (Histories { pages, all }, owner, memory) = match kernel.arrays[array].space {
            Space::Shared => (&mut self.shared, by.group, "shared"),
            Space::Argument { writable: true } => (&mut self.global, 0, "global"),
            Space::Argument { writable: false } | Space::Private => return Ok(()),
        };
        if let Some(copier) = self.flights.copier((array, index)) {
            return Err(Defect::InFlight { by, touch, index, copier });
        }
        let page = pages.entry((owner, array, index / PAGE));
        let kinds = &mut page.or_insert_with(|| Box::new([[None; 3]; PAGE]))[index % PAGE];
        let unordered = |&&(other, epoch): &&Access| match other.group == by.group {
            true => other.thread != by.thread && epoch == self.epoch,
            false => {
                other.group / self.cluster_size != by.group / self.cluster_size
                    || epoch >= self.cluster_epoch
            }
        };
        for earlier in [Touch::Write, Touch::Atomic, Touch::Read] {
            let conflicts = touch != earlier || touch == Touch::Write;
            if let Some(history) = kinds[earlier as usize].filter(|_| conflicts)
                && let Some(&(other, _)) = all[history as usize].iter().find(unordered)
            {
                return Err(Defect::Race {
                    index,
                    memory,
                    first: (other, earlier),
                    second: (by, touch),
                });
            }
        }
        if memory == "shared" && touch != Touch::Write && kinds[Touch::Write as usize].is_none() {
            return Err(Defect::Unwritten { by, index });
        }
        let access = (by, self.epoch);
        let history = *kinds[touch as usize].get_or_insert_with(|| {
            all.push([access; 3]);
            u32::try_from(all.len() - 1).expect("memory runs out long before")
        });
        let [_, before, last] = &mut all[history as usize];
        if last.0.thread != by.thread {
            *before = *last;
        }
        *last = access;
        Ok(())
    }
}
