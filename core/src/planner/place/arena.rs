//! Hands out ranges of one block of memory, reusing those whose last users are sure to be done.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::backend::ALIGNMENT;

/// The free ranges that one request looks at, so that many unusable ones cost no more than a few.
const MAX_PROBES: usize = 64;

#[derive(Default)]
pub(super) struct Arena {
    pub bytes: usize,
    /// By offset.
    free: BTreeMap<usize, Free>,
    /// Size, then the most recently freed first, then offset.
    by_size: BTreeSet<(usize, Reverse<usize>, usize)>,
}

struct Free {
    end: usize,
    /// The steps that last touched the range, in order.
    users: Vec<usize>,
}

impl Arena {
    /// `done` says whether a step is sure to have finished before the new range's first use.
    pub fn allocate(&mut self, bytes: usize, done: impl Fn(usize) -> bool) -> Range<usize> {
        let bytes = bytes.next_multiple_of(ALIGNMENT);
        if bytes == 0 {
            return 0..0;
        }
        let usable = |start: &usize| self.free[start].users.iter().all(|&user| done(user));
        let fitting = self.by_size.range((bytes, Reverse(usize::MAX), 0)..).take(MAX_PROBES);
        // A range at the very end may be too small, since the arena can grow behind it.
        let last = self.free.last_key_value().filter(|(_, free)| free.end == self.bytes);
        let found = fitting.map(|key| key.2).chain(last.map(|(&start, _)| start)).find(usable);

        let start = found.unwrap_or(self.bytes);
        if let Some(free) =
            found.map(|start| self.take(start)).filter(|free| free.end > start + bytes)
        {
            self.put(start + bytes, free);
        }
        self.bytes = self.bytes.max(start + bytes);
        start..start + bytes
    }

    /// `done` says whether a step is sure to have finished when the last of `users` has.
    pub fn release(
        &mut self,
        mut range: Range<usize>,
        mut users: Vec<usize>,
        done: impl Fn(usize) -> bool,
    ) {
        let Some(last) = users.pop().filter(|_| !range.is_empty()) else { return };
        users.retain(|&user| !done(user));
        users.push(last);
        // A neighbour joins only if that makes the range wait for nothing more.
        let joins = |free: &Free| free.users.iter().all(|&user| done(user));
        if self.free.get(&range.end).is_some_and(joins) {
            range.end = self.take(range.end).end;
        }
        if let Some((&start, free)) = self.free.range(..range.start).next_back()
            && free.end == range.start
            && joins(free)
        {
            self.take(start);
            range.start = start;
        }
        self.put(range.start, Free { end: range.end, users });
    }

    fn take(&mut self, start: usize) -> Free {
        let free = self.free.remove(&start).expect("only free ranges are taken");
        self.by_size.remove(&free.key(start));
        free
    }

    fn put(&mut self, start: usize, free: Free) {
        self.by_size.insert(free.key(start));
        self.free.insert(start, free);
    }
}

impl Free {
    fn key(&self, start: usize) -> (usize, Reverse<usize>, usize) {
        (self.end - start, Reverse(self.users[self.users.len() - 1]), start)
    }
}
