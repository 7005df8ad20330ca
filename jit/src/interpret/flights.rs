//! The asynchronous copies of one group that have started and have not been waited for.

use std::collections::VecDeque;

use foldhash::HashMap;

use super::defect::Culprit;
use crate::ir::ArrayId;

/// An array, and an index into it.
type Element = (ArrayId, usize);

#[derive(Default)]
pub(super) struct Flights {
    /// Who is copying to each element.
    targets: HashMap<Element, Culprit>,
    /// By thread.
    queues: HashMap<u32, Queue>,
}

#[derive(Default)]
struct Queue {
    /// Oldest first.
    committed: VecDeque<Vec<Element>>,
    open: Vec<Element>,
}

impl Flights {
    pub fn copier(&self, element: Element) -> Option<Culprit> {
        self.targets.get(&element).copied()
    }

    pub fn start(&mut self, element: Element, by: Culprit) {
        self.targets.insert(element, by);
        self.queues.entry(by.thread).or_default().open.push(element);
    }

    pub fn commit(&mut self, thread: u32) {
        let queue = self.queues.entry(thread).or_default();
        queue.committed.push_back(std::mem::take(&mut queue.open));
    }

    /// Ends all but a thread's `pending` newest batches, and gives what they wrote.
    pub fn land(&mut self, thread: u32, pending: usize) -> Vec<(Element, Culprit)> {
        let committed = &mut self.queues.entry(thread).or_default().committed;
        let landed = committed.drain(..committed.len().saturating_sub(pending)).flatten();
        landed.filter_map(|element| self.targets.remove_entry(&element)).collect()
    }
}
