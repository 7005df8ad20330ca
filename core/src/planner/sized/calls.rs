//! The prepared calls that any step with the same problem can use, at any size.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::cache::Digest;
use crate::registered::LibraryCall;

/// Each is known for as long as some size's plan holds it.
#[derive(Default)]
pub(in crate::planner) struct StatelessCalls(Mutex<HashMap<Digest, Weak<LibraryCall>>>);

impl StatelessCalls {
    pub fn get(&self, candidate: Digest) -> Option<Arc<LibraryCall>> {
        self.0.lock().get(&candidate)?.upgrade()
    }

    pub fn insert(&self, candidate: Digest, call: &Arc<LibraryCall>) {
        let mut all = self.0.lock();
        if all.len() == all.capacity() {
            all.retain(|_, call| call.strong_count() > 0);
            // So that the next sweep is as many insertions away as this one took.
            let live = all.len();
            all.reserve(live);
        }
        all.insert(candidate, Arc::downgrade(call));
    }
}
