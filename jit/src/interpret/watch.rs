//! Finds data races, and uses of shared memory that nothing has written or that a copy is writing.
//!
//! Two accesses to an element are ordered only if one thread makes both, or if one group or cluster makes
//! both with its barrier between them.

use std::collections::HashMap;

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
    /// By the group whose memory it is, the array and the element.
    global: HashMap<(u32, ArrayId, usize), History>,
    shared: HashMap<(u32, ArrayId, usize), History>,
    /// The barriers that have been passed, and how many that was at the last of a cluster.
    epoch: usize,
    cluster_epoch: usize,
    cluster_size: u32,
}

/// For each kind of [`Touch`]: the first, which speaks for earlier groups, and the last two by
/// different threads, of which one is not the thread that comes next.
#[derive(Default)]
struct History([[Option<(Culprit, usize)>; 3]; 3]);

impl Watch {
    pub fn new(kernel: &Kernel, blanks: Blanks) -> Self {
        Self { cluster_size: kernel.cluster_size, blanks, ..Self::default() }
    }

    pub fn start_cluster(&mut self) {
        self.shared.clear();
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
        let (histories, owner, memory) = match kernel.arrays[array].space {
            Space::Shared => (&mut self.shared, by.group, "shared"),
            Space::Argument { writable: true } => (&mut self.global, 0, "global"),
            Space::Argument { writable: false } | Space::Private => return Ok(()),
        };
        if let Some(copier) = self.flights.copier((array, index)) {
            return Err(Defect::InFlight { by, touch, index, copier });
        }
        let History(kinds) = histories.entry((owner, array, index)).or_default();
        let unordered = |&(other, epoch): &(Culprit, usize)| match other.group == by.group {
            true => other.thread != by.thread && epoch == self.epoch,
            false => {
                other.group / self.cluster_size != by.group / self.cluster_size
                    || epoch >= self.cluster_epoch
            }
        };
        for earlier in [Touch::Write, Touch::Atomic, Touch::Read] {
            let conflicts = touch != earlier || touch == Touch::Write;
            if let Some((other, _)) = kinds[earlier as usize]
                .into_iter()
                .flatten()
                .find(|access| conflicts && unordered(access))
            {
                return Err(Defect::Race {
                    index,
                    memory,
                    first: (other, earlier),
                    second: (by, touch),
                });
            }
        }
        if memory == "shared" && touch != Touch::Write && kinds[Touch::Write as usize][0].is_none()
        {
            return Err(Defect::Unwritten { by, index });
        }
        let [first, before, last] = &mut kinds[touch as usize];
        first.get_or_insert((by, self.epoch));
        if let Some(previous) =
            last.replace((by, self.epoch)).filter(|(other, _)| other.thread != by.thread)
        {
            *before = Some(previous);
        }
        Ok(())
    }
}
