//! The memory of a plan's temporaries, which several plans can share.

use std::fmt;
use std::sync::Arc;

use kernweave_provider::{Error, ErrorKind, Result};
use parking_lot::{Mutex, MutexGuard};

use crate::Heap;
use crate::backend::{Address, Memory};

const LEAST_COUNTERS: usize = 4096;

/// Memory for the temporaries and workspaces of several plans, given by
/// [`Options::arena`](crate::Options::arena). A clone is the same arena.
///
/// A device's runs take turns, so its plans can always share one. It grows to the largest need when
/// a plan is compiled, and the other plans then record again.
///
/// ```
/// # use kernweave::prelude::*;
/// # let device = Device::best()?;
/// # let graph = Graph::new();
/// # let x = graph.input("x", DType::F32, [64, 64]);
/// # graph.output("y", x.matmul(x).matmul(x));
/// let arena = device.arena();
/// let options = Options::new().arena(&arena);
/// let plans = [device.compile_with(&graph, &options)?, device.compile_with(&graph, &options)?];
/// assert!(plans.iter().all(|plan| plan.explain().arena_bytes <= arena.bytes()));
/// # kernweave::Result::<()>::Ok(())
/// ```
#[derive(Clone)]
pub struct Arena {
    heap: Arc<Heap>,
    block: Arc<Mutex<Block>>,
}

/// A clone keeps the present memory, even once the arena has outgrown it.
#[derive(Clone, Default)]
pub(crate) struct Block {
    temporaries: Part,
    /// Words that every step leaves at zero, so no run has to clear them.
    counters: Part,
}

#[derive(Clone, Default)]
struct Part {
    memory: Option<Arc<dyn Memory>>,
    bytes: usize,
}

/// Where an arena lies for now.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Bases {
    pub temporaries: Address,
    /// There are none until a step needs some.
    pub counters: Option<Address>,
}

impl Arena {
    pub(crate) fn new(heap: &Arc<Heap>) -> Self {
        Self { heap: heap.clone(), block: Arc::default() }
    }

    /// Its present size.
    pub fn bytes(&self) -> usize {
        self.block.lock().temporaries.bytes
    }

    pub(crate) fn check_device(&self, heap: &Heap) -> Result<()> {
        if Arc::ptr_eq(&self.heap.backend, &heap.backend) {
            return Ok(());
        }
        let problem = format!("{self:?} is given to a plan for {}", heap.backend.info().name);
        Err(Error::new(ErrorKind::Access, problem).with_help("make one with the plan's device"))
    }

    /// Makes room for so many `bytes` of temporaries, and so many `counters`.
    pub(crate) fn reserve(&self, bytes: usize, counters: usize) -> Result<()> {
        let mut block = self.block.lock();
        block.temporaries.reserve(&self.heap, bytes, "an arena")?;
        if counters == 0 {
            return Ok(());
        }
        // Each growth waits for the device, and makes every plan record again.
        let bytes = counters.next_power_of_two().max(LEAST_COUNTERS) * size_of::<u32>();
        block.counters.reserve(&self.heap, bytes, "an arena's counters")
    }

    /// Keeps the memory where it is.
    pub(crate) fn hold(&self) -> MutexGuard<'_, Block> {
        self.block.lock()
    }
}

impl Block {
    pub fn bases(&self) -> Bases {
        let [temporaries, counters] = [&self.temporaries, &self.counters]
            .map(|part| part.memory.as_ref().map(|memory| memory.address()));
        Bases { temporaries: temporaries.expect("a plan reserves before it records"), counters }
    }
}

impl Part {
    /// The old memory goes only once the new is there, so that a failure leaves every plan whole.
    fn reserve(&mut self, heap: &Arc<Heap>, bytes: usize, purpose: &str) -> Result<()> {
        if self.memory.is_none() || self.bytes < bytes {
            *self = Self { memory: Some(heap.allocate(bytes, purpose)?.into()), bytes };
        }
        Ok(())
    }
}

impl fmt::Debug for Arena {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an arena of {} bytes on {}", self.bytes(), self.heap.backend.info().name)
    }
}
