//! How a kernel's fault reaches whoever waits for the run.
//!
//! Kernels report into words that the host can read directly, so a run without a fault pays
//! nothing, or one small copy on a device that has no such memory. The words do not say which run
//! wrote them. A fault therefore fails every run that was submitted and not yet found clean: too
//! many, perhaps, but never too few.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use kernweave_jit::ir::Fault;
use kernweave_provider::host::{FaultWords, Reporter};
use kernweave_provider::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use crate::backend::{Address, Backend, Memory, Origin};

/// The runs between two faults, and the fault that ended them.
pub(crate) type Epoch = Arc<OnceLock<Error>>;

/// What the values of one word mean.
pub(crate) enum Meaning {
    /// Each is one more than a code of a fault.
    Kernel(Vec<(Fault, Origin)>),
    Step {
        reporter: Arc<dyn Reporter>,
        origin: Origin,
        is_collective: bool,
    },
}

impl Meaning {
    fn explain(&self, value: u32, indices: &[String]) -> Error {
        match self {
            Self::Kernel(faults) => {
                let described = |(fault, origin): &(Fault, Origin)| {
                    let mut error = Error::in_data(&fault.describe(value - 1, indices)?);
                    if indices.len() < fault.bounds.len() {
                        let usual = error.help().unwrap_or_default();
                        let help = format!("{usual}; the `check` device gives the index");
                        error = error.with_help(help);
                    }
                    Some(origin.blame(error))
                };
                faults.iter().find_map(described).expect("a kernel reports only its own codes")
            }
            Self::Step { reporter, origin, .. } => origin.blame(reporter.explain(value)),
        }
    }
}

pub(crate) struct Faults {
    backend: Arc<dyn Backend>,
    words: Box<dyn Memory>,
    meanings: Arc<[Meaning]>,
    current: Mutex<Epoch>,
    /// On the checking device, by word: the indices behind what it holds.
    indices: Mutex<HashMap<usize, Vec<String>>>,
}

impl Faults {
    pub fn new(backend: &Arc<dyn Backend>, meanings: Arc<[Meaning]>) -> Result<Self> {
        let words = backend.allocate_visible(meanings.len() * size_of::<u32>())?;
        let (current, indices) = Default::default();
        Ok(Self { backend: backend.clone(), words, meanings, current, indices })
    }

    pub fn address(&self, word: usize) -> Address {
        self.words.address().plus(word * size_of::<u32>())
    }

    /// Keeps the indices behind the fault that a kernel has just reported at `word`.
    pub fn note_indices(&self, word: Address, indices: Vec<String>) {
        let word = (word.offset - self.address(0).offset) / size_of::<u32>();
        self.indices.lock().insert(word, indices);
    }

    pub fn words_for(&self, own: usize) -> FaultWords {
        FaultWords { first: self.address(0).pointer().cast(), count: self.meanings.len(), own }
    }

    /// Submits a run, and returns the epoch to [`check`](Self::check) once it has finished.
    pub fn watch(&self, submit: impl FnOnce() -> Result<()>) -> Result<Epoch> {
        for meaning in &*self.meanings {
            if let Meaning::Step { reporter, origin, .. } = meaning {
                reporter.check().map_err(|error| origin.blame(error))?;
            }
        }
        let current = self.current.lock();
        let (submitted, epoch) = (submit(), current.clone());
        drop(current);
        match submitted {
            Ok(()) => Ok(epoch),
            // A fault earlier in the run is the likelier cause, and must not be left for the next run.
            Err(error) => self.check(&epoch).and(Err(error)),
        }
    }

    pub fn check(&self, epoch: &Epoch) -> Result<()> {
        let mut current = self.current.lock();
        let first = self.fold_reports(None, |first, word, value| match first {
            None | Some((_, FaultWords::ECHO)) => Some((word, value)),
            earlier => earlier,
        })?;
        if let Some((word, value)) = first {
            // Later runs must end before their reports are wiped.
            self.backend.synchronize()?;
            self.wipe()?;
            let indices = std::mem::take(&mut *self.indices.lock()).remove(&word);
            let explain = || self.meanings[word].explain(value, &indices.unwrap_or_default());
            std::mem::take(&mut *current).get_or_init(explain);
        }
        epoch.get().cloned().map_or(Ok(()), Err)
    }

    pub fn has_report(&self) -> Result<bool> {
        self.fold_reports(false, |_, _, _| true)
    }

    /// Drives a loop or a branch whose body has a collective, and returns its trips. `goes_on` waits
    /// for the trip before.
    ///
    /// A rank that has faulted cannot tell whether the others make another trip. If it left them
    /// there, they would take its next run's data for this one's. So it makes one more, whose
    /// collective tells them, and all stop after the same trip. If they have left the loop, it meets
    /// a later collective of theirs, whose provider sees from the loops ended that they are out of step.
    pub fn drive_among_ranks(
        &self,
        max_trips: u32,
        mut goes_on: impl FnMut() -> Result<bool>,
        mut trip: impl FnMut() -> Result<()>,
    ) -> Result<u32> {
        let (mut trips, mut has_told) = (0, false);
        loop {
            let goes_on = goes_on()?;
            // Before the first trip, a report may be from an earlier run that the others have checked.
            if trips > 0 && self.is_known_to_all()? {
                return Err(Error::new(ErrorKind::Fault, "a collective has failed"));
            }
            let must_tell = self.has_report()?;
            if trips == max_trips || has_told || !(goes_on || must_tell) {
                return Ok(trips);
            }
            trip()?;
            (trips, has_told) = (trips + 1, must_tell);
        }
    }

    /// Whether a collective has reported, so that every rank knows the run to have failed.
    fn is_known_to_all(&self) -> Result<bool> {
        self.fold_reports(false, |is_known, word, _| is_known || self.is_collective(word))
    }

    pub fn is_collective(&self, word: usize) -> bool {
        matches!(self.meanings[word], Meaning::Step { is_collective: true, .. })
    }

    /// Goes through the words that are not zero, with their values.
    fn fold_reports<T>(&self, start: T, mut add: impl FnMut(T, usize, u32) -> T) -> Result<T> {
        let add = |sum, (word, value)| if value == 0 { sum } else { add(sum, word, value) };
        if let Some(words) = self.on_host() {
            return Ok(words
                .iter()
                .map(|it| it.load(Ordering::Relaxed))
                .enumerate()
                .fold(start, add));
        }
        let mut words = vec![0_u32; self.meanings.len()];
        let bytes = size_of_val(&words[..]);
        // SAFETY: both sides have a word for each meaning.
        unsafe { self.backend.read(self.address(0), words.as_mut_ptr().cast(), bytes) }?;
        Ok(words.into_iter().enumerate().fold(start, add))
    }

    fn wipe(&self) -> Result<()> {
        let Some(words) = self.on_host() else {
            let zeros = vec![0; self.meanings.len() * size_of::<u32>()];
            // SAFETY: the memory has a word for each meaning.
            return unsafe { self.backend.write(self.address(0), &zeros) };
        };
        words.iter().for_each(|word| word.store(0, Ordering::Relaxed));
        Ok(())
    }

    fn on_host(&self) -> Option<&[AtomicU32]> {
        // SAFETY: the memory is visible to the host, aligned, and has a word for each meaning.
        Some(unsafe {
            std::slice::from_raw_parts(self.words.on_host()?.cast(), self.meanings.len())
        })
    }
}
