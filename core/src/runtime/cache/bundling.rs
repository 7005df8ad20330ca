//! A bundle's entries, which lie over those on disk, and the entries for a new bundle.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use kernweave_provider::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use super::Digest;

pub type Entries = BTreeMap<Digest, Arc<[u8]>>;

#[derive(Default)]
pub struct Bundling {
    given: Option<Entries>,
    /// What the given code [needs](crate::backend::Platform::needs), as will a bundle that it goes into.
    pub needs: BTreeSet<String>,
    /// All that has been read or made, if a bundle is to be saved.
    used: Option<Mutex<Entries>>,
    forbids_compiling: bool,
    misses: AtomicUsize,
}

impl Bundling {
    /// # Safety
    /// The `given` entries are what [`used`](Self::used) gave, on a device whose code this one runs.
    pub unsafe fn new(
        given: Option<(Entries, BTreeSet<String>)>,
        collects: bool,
        forbids_compiling: bool,
    ) -> Self {
        let ((given, needs), used) = (given.unzip(), collects.then(Mutex::default));
        Self { given, needs: needs.unwrap_or_default(), used, forbids_compiling, misses: 0.into() }
    }

    pub fn has_bundle(&self) -> bool {
        self.given.is_some()
    }

    pub fn collects(&self) -> bool {
        self.used.is_some()
    }

    /// The entries for a new bundle, if it [collects](Self::collects) them.
    pub fn used(&self) -> Option<Entries> {
        self.used.as_ref().map(|used| used.lock().clone())
    }

    /// To be called for anything that must be compiled or tuned. `what` says why, for the error if
    /// that is forbidden.
    pub fn miss(&self, what: &str) -> Result<()> {
        if !self.forbids_compiling {
            self.misses.fetch_add(1, Relaxed);
            return Ok(());
        }
        Err(Error::new(ErrorKind::Compile, format!("compiling is forbidden, and {what}"))
            .with_help("save a bundle from this program with these options, or allow compiling"))
    }

    pub fn misses(&self) -> usize {
        self.misses.load(Relaxed)
    }

    /// An entry of the bundle that was given.
    pub fn get(&self, key: Digest) -> Option<&[u8]> {
        self.given.as_ref()?.get(&key).map(|contents| &**contents)
    }

    /// Adds an entry to the new bundle.
    pub fn put(&self, key: Digest, contents: &[u8]) {
        if let Some(used) = &self.used {
            used.lock().insert(key, contents.into());
        }
    }
}
