//! The memory of a plan's temporaries, which several plans can share.

use std::fmt;
use std::sync::Arc;

use kernweave_provider::{Error, ErrorKind, Result};
use parking_lot::{Mutex, MutexGuard};

use crate::Heap;
use crate::backend::{Address, Memory};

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

#[derive(Default)]
pub(crate) struct Block {
    memory: Option<Arc<dyn Memory>>,
    bytes: usize,
}

impl Arena {
    pub(crate) fn new(heap: &Arc<Heap>) -> Self {
        Self { heap: heap.clone(), block: Arc::default() }
    }

    /// Its present size.
    pub fn bytes(&self) -> usize {
        self.block.lock().bytes
    }

    pub(crate) fn check_device(&self, heap: &Heap) -> Result<()> {
        if Arc::ptr_eq(&self.heap.backend, &heap.backend) {
            return Ok(());
        }
        let problem = format!("{self:?} is given to a plan for {}", heap.backend.info().name);
        Err(Error::new(ErrorKind::Access, problem).with_help("make one with the plan's device"))
    }

    /// The old memory goes only once the new is there, so that a failure leaves every plan whole.
    pub(crate) fn reserve(&self, bytes: usize) -> Result<()> {
        let mut block = self.block.lock();
        if block.memory.is_none() || block.bytes < bytes {
            *block = Block { memory: Some(self.heap.allocate(bytes, "an arena")?.into()), bytes };
        }
        Ok(())
    }

    /// Keeps the memory where it is.
    pub(crate) fn hold(&self) -> MutexGuard<'_, Block> {
        self.block.lock()
    }
}

impl Block {
    /// Keeps the present memory, even once the arena has outgrown it.
    pub fn memory(&self) -> Option<Arc<dyn Memory>> {
        self.memory.clone()
    }

    pub fn address(&self) -> Address {
        self.memory.as_ref().expect("a plan reserves before it records").address()
    }
}

impl fmt::Debug for Arena {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an arena of {} bytes on {}", self.bytes(), self.heap.backend.info().name)
    }
}
