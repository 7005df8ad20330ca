//! Counts the device memory of one `Device`, and holds it to its limit.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use kernweave_provider::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use crate::backend::{Address, Backend, Memory};
use crate::runtime::repacked::Repacked;

/// How much device memory a `Device` and its clones hold, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct MemoryUsage {
    /// Buffers, arenas, and what providers keep. Imported memory and loaded code do not count.
    pub used: usize,
    /// The most that was ever used.
    pub peak: usize,
    /// The most that may be used.
    pub limit: Option<usize>,
    /// What the whole device has left for any process, if its driver tells.
    pub free: Option<usize>,
}

impl MemoryUsage {
    /// What can still be allocated, if anything is known to bound it.
    pub fn available(&self) -> Option<usize> {
        let allowed = self.limit.map(|limit| limit.saturating_sub(self.used));
        allowed.into_iter().chain(self.free).min()
    }
}

pub struct Heap {
    pub backend: Arc<dyn Backend>,
    pub(super) repacked: Arc<Repacked>,
    limit: Option<usize>,
    books: Mutex<Books>,
}

#[derive(Default)]
struct Books {
    used: usize,
    peak: usize,
    /// The size and the purpose of each allocation.
    entries: HashMap<u64, (usize, String)>,
    next_entry: u64,
}

/// Bytes that count as used for as long as this lives.
struct Entry {
    heap: Arc<Heap>,
    number: u64,
}

struct Counted {
    memory: Box<dyn Memory>,
    _entry: Entry,
}

impl Heap {
    pub fn new(backend: Arc<dyn Backend>, limit: Option<usize>) -> Arc<Self> {
        Arc::new(Self { backend, repacked: Arc::default(), limit, books: Mutex::default() })
    }

    /// Zeroed memory. When memory runs out, the error names the largest allocations by their `purpose`.
    pub fn allocate(
        self: &Arc<Self>,
        bytes: usize,
        purpose: impl Display,
    ) -> Result<Box<dyn Memory>> {
        let allocated = self.enter(bytes, purpose.to_string()).and_then(|_entry| {
            let memory = self.backend.allocate(bytes)?;
            let mut books = self.books.lock();
            books.peak = books.peak.max(books.used);
            Ok(Box::new(Counted { memory, _entry }) as _)
        });
        allocated.map_err(|error| match error.kind() {
            ErrorKind::OutOfMemory => self.out_of_memory(error.problem()),
            _ => error,
        })
    }

    pub fn usage(&self) -> Result<MemoryUsage> {
        let (free, books) = (self.backend.free_bytes()?, self.books.lock());
        Ok(MemoryUsage { used: books.used, peak: books.peak, limit: self.limit, free })
    }

    /// Adds what holds the most memory, and what to change, to the `problem`.
    pub fn out_of_memory(&self, problem: &str) -> Error {
        let books = self.books.lock();
        let mut entries = Vec::from_iter(books.entries.values().filter(|(bytes, _)| *bytes > 0));
        entries.sort_by_key(|(bytes, purpose)| (Reverse(bytes), purpose));
        let mut problem = problem.to_owned();
        for (bytes, purpose) in entries.into_iter().take(3) {
            problem += &format!("\n  {bytes} bytes in use: {purpose}");
        }
        Error::new(ErrorKind::OutOfMemory, problem).with_help(
            "drop buffers and plans that are no longer needed, let plans share an arena, or use \
             smaller shapes",
        )
    }

    fn enter(self: &Arc<Self>, bytes: usize, purpose: String) -> Result<Entry> {
        let mut books = self.books.lock();
        if let Some(limit) = self.limit.filter(|limit| bytes > limit - books.used) {
            let free = limit - books.used;
            let problem =
                format!("{bytes} bytes are needed, and {free} are free of the limit of {limit}");
            return Err(Error::new(ErrorKind::OutOfMemory, problem));
        }
        let number = books.next_entry;
        books.entries.insert(number, (bytes, purpose));
        (books.used, books.next_entry) = (books.used + bytes, number + 1);
        Ok(Entry { heap: self.clone(), number })
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let mut books = self.heap.books.lock();
        books.used -= books.entries.remove(&self.number).map_or(0, |(bytes, _)| bytes);
    }
}

impl Memory for Counted {
    fn address(&self) -> Address {
        self.memory.address()
    }
}
