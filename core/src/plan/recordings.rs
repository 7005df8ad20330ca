//! A plan's recent recordings, each for one size and one set of addresses.

use std::sync::Arc;

use kernweave_provider::Result;
use lru::LruCache;

use super::Instance;
use crate::backend::{Address, Command, Recording};

/// So many steps are kept recorded in all. Switching between recordings costs nothing, and patching
/// one costs a microsecond or two for each step.
const KEPT_STEPS: usize = 8192;
/// At least enough for a stream's chunks in flight.
const KEPT_RECORDINGS: [usize; 2] = [4, 128];

/// The instance's own address, and those of the inputs, the outputs and the arena.
type Key = (usize, Vec<Address>);

/// The most recently used is the current one. Each keeps alive the memory of its instance.
pub(super) struct Recordings(LruCache<Key, (Box<dyn Recording>, Arc<Instance>)>);

impl Recordings {
    pub fn new() -> Self {
        Self(LruCache::unbounded())
    }

    pub fn current(&self) -> Option<&dyn Recording> {
        self.0.peek_mru().map(|(_, (recording, _))| &**recording)
    }

    /// The address of the arena in the current one.
    pub fn arena(&self) -> Option<Address> {
        self.0.peek_mru().and_then(|((_, addresses), _)| addresses.last().copied())
    }

    /// Makes the one for these `addresses` the current one. If there is none, it is made of `commands`.
    ///
    /// # Safety
    /// Their addresses are valid now, and whenever it is submitted.
    pub unsafe fn select(
        &mut self,
        instance: &Arc<Instance>,
        addresses: Vec<Address>,
        commands: impl FnOnce() -> Vec<Command>,
    ) -> Result<()> {
        let key = (Arc::as_ptr(instance).addr(), addresses);
        if self.0.promote(&key) {
            return Ok(());
        }
        let (commands, compiled) = (commands(), &instance.compiled);
        let kept =
            (KEPT_STEPS / commands.len().max(1)).clamp(KEPT_RECORDINGS[0], KEPT_RECORDINGS[1]);
        let mut oldest =
            if self.0.len() < kept { None } else { self.0.pop_lru().map(|(_, it)| it) };
        // SAFETY: the caller's promise.
        let recording = unsafe {
            let is_patched = oldest.as_mut().map_or(Ok(false), |it| it.0.patch(&commands))?;
            match oldest.filter(|_| is_patched) {
                Some((recording, _)) => recording,
                None => {
                    compiled.planner.runtime.backend.record(commands, compiled.options.replay())?
                }
            }
        };
        self.0.put(key, (recording, instance.clone()));
        Ok(())
    }
}
