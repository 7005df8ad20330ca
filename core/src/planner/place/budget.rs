//! How much memory a plan may take.

use kernweave_provider::Result;

use crate::{Arena, Options, Runtime};

/// The default sets no bound.
#[derive(Clone, Copy, Default)]
pub(in crate::planner) struct Budget {
    /// The plan's own.
    limit: Option<usize>,
    /// What the device can still give.
    available: Option<usize>,
    /// The size of the arena that the plan is to share. Up to that, its temporaries take nothing new.
    shared: usize,
}

impl Budget {
    pub fn now(runtime: &Runtime, options: &Options) -> Result<Self> {
        Ok(Self {
            limit: options.memory_limit,
            // Asking can take a millisecond, and the largest of some free sizes has already fitted.
            available: match options.shared_code() {
                Some(_) => None,
                None => runtime.heap.usage()?.available(),
            },
            shared: options.arena.as_ref().map_or(0, Arena::bytes),
        })
    }

    /// The problem, if a plan with so many bytes of `arena` and of `outputs` does not fit.
    pub(super) fn excess(&self, arena: usize, outputs: usize) -> Option<String> {
        let (all, new) = (arena + outputs, outputs + if arena > self.shared { arena } else { 0 });
        if let Some(limit) = self.limit.filter(|&limit| all > limit) {
            return Some(format!("the plan needs {all} bytes, and {limit} are allowed"));
        }
        let available = self.available.filter(|&available| new > available)?;
        Some(format!("the plan needs {new} bytes, and the device has {available} free"))
    }
}
