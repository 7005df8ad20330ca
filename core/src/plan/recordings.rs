//! A plan's recent recordings, each for one size and one set of addresses.

use std::sync::Arc;

use kernweave_provider::Result;
use lru::LruCache;

use super::Runnable;
use crate::backend::{Address, Command, Recording, Replay};
use crate::runtime::arena::Bases;

/// So many steps are kept recorded in all. Switching between recordings costs nothing, and patching
/// one costs some microseconds for each step that changes.
const KEPT_STEPS: usize = 8192;
/// At least enough for a stream's chunks in flight.
const KEPT_RECORDINGS: [usize; 2] = [4, 128];

/// The runnable's own address, and those of the arena, and of the inputs and the outputs.
type Key = (usize, Bases, Vec<Address>);

/// The most recently used is the current one.
pub(super) struct Recordings(LruCache<Key, Entry>);

struct Entry {
    recording: Box<dyn Recording>,
    /// It launches step by step, which takes the host less time than capturing would, and overlaps
    /// with the device's work. A free size gets a graph once it comes again.
    is_provisional: bool,
    /// The recording uses its memory.
    _runnable: Arc<Runnable>,
}

impl Recordings {
    pub fn new() -> Self {
        Self(LruCache::unbounded())
    }

    pub fn current(&self) -> Option<&dyn Recording> {
        self.0.peek_mru().map(|(_, entry)| &*entry.recording)
    }

    /// Whether the current one is for this `arena`, and is there to stay.
    pub fn is_settled(&self, arena: Bases) -> bool {
        let current = self.0.peek_mru();
        current.is_some_and(|(key, entry)| key.1 == arena && !entry.is_provisional)
    }

    /// Makes the one for this `arena` and these `addresses` the current one. If there is none, it is made of `commands`.
    ///
    /// # Safety
    /// Their addresses are valid now, and whenever it is submitted.
    pub unsafe fn select(
        &mut self,
        runnable: &Arc<Runnable>,
        arena: Bases,
        addresses: Vec<Address>,
        commands: impl FnOnce() -> Vec<Command>,
    ) -> Result<()> {
        let key = (Arc::as_ptr(runnable).addr(), arena, addresses);
        if self.0.get(&key).is_some_and(|entry| !entry.is_provisional) {
            return Ok(());
        }
        let (commands, compiled) = (commands(), &runnable.compiled);
        let is_provisional = compiled.options.replay() == Replay::Captured
            && !compiled.explanation.sizes.is_empty()
            && self.0.iter().all(|(known, _)| known.0 != key.0);
        let replay = if is_provisional { Replay::Direct } else { compiled.options.replay() };
        let kept =
            (KEPT_STEPS / commands.len().max(1)).clamp(KEPT_RECORDINGS[0], KEPT_RECORDINGS[1]);
        let mut oldest = if self.0.len() < kept { None } else { self.0.pop_lru().map(|it| it.1) };
        // SAFETY: the caller's promise.
        let recording = unsafe {
            let alike = oldest.as_mut().filter(|oldest| oldest.is_provisional == is_provisional);
            let is_patched = alike.map_or(Ok(false), |it| it.recording.patch(&commands))?;
            match oldest.filter(|_| is_patched) {
                Some(patched) => patched.recording,
                None => compiled.planner.runtime.backend.record(commands, replay)?,
            }
        };
        self.0.put(key, Entry { recording, is_provisional, _runnable: runnable.clone() });
        Ok(())
    }
}
