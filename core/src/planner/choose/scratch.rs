//! Stand-ins for the memory that steps touch, so that trying them out changes nothing of the user's.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use kernweave_provider::{DType, Result};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::Context;
use crate::Buffer;
use crate::backend::{ALIGNMENT, Address, Backend, Memory};
use crate::graph::{StorageId, Task};
use crate::ops::{Positional, Primitive, ir_type};
use crate::planner::{Access, Ordered};

/// Random data repeats after this many numbers. A prime keeps rows from repeating with it.
const PATTERN_LEN: usize = 262_139;

/// An output is checked in so many stretches.
const STRETCHES: usize = 32;
const STRETCH_BYTES: usize = 1 << 19;

/// What the floats in a trial are.
#[derive(Clone, Copy)]
pub(super) enum Data {
    /// From -1 to 1, beside the plan's real constants. Zeros would time too fast.
    Random,
    /// All equal, in the constants too.
    Level(Level),
}

/// For sums of so many `terms`, whose relative error may be this much.
#[derive(Clone, Copy)]
pub(super) struct Level {
    pub terms: usize,
    pub allowed: f64,
}

impl Data {
    /// The order of the numbers.
    pub fn unit(self) -> f64 {
        match self {
            Self::Random => 1.0,
            // A sum of products then is of order one, and saturates no activation.
            Self::Level(level) => 0.5_f64.powi(level.terms.ilog2() as i32 / 2),
        }
    }
}

impl Level {
    /// A power of two, and a small part that a sum loses from each term once it has grown too large.
    fn value(self, dtype: DType) -> f64 {
        let unit = Data::Level(self).unit();
        match dtype.real().size() {
            // These have no room for a small part, so they get as many bits as they hold.
            1 => 1.6 * unit.max(1.0 / 32.0),
            2 => 1.6 * unit,
            _ => unit * (1.0 + 0.98 * (2.0 * self.allowed).log2().ceil().exp2()),
        }
    }
}

/// What the integers of a storage are, where any would not suit.
#[derive(Clone)]
pub(super) enum Integers {
    Drawn(Range<i64>),
    /// From zero on, since no two may be equal.
    Counted,
}

pub(super) struct Scratch<'a> {
    /// The plan's, with stand-ins for its constants where the data needs them.
    pub graph: Cow<'a, Ordered>,
    backend: &'a dyn Backend,
    data: Data,
    integers: &'a HashMap<StorageId, Integers>,
    blocks: BTreeMap<StorageId, Block>,
}

/// The part of a storage that is touched.
struct Block {
    memory: Box<dyn Memory>,
    bytes: Range<usize>,
}

/// The bytes of each storage that `accesses` touch, from an aligned start. Constants are left
/// out: they are read where they are.
pub(super) fn extents<'s>(
    graph: &Ordered,
    accesses: impl IntoIterator<Item = &'s Access>,
) -> BTreeMap<StorageId, Range<usize>> {
    let mut extents = BTreeMap::<_, Range<usize>>::new();
    for Access { view, .. } in accesses {
        if graph.storage(view.storage).constant().is_none() {
            let start = view.byte_offset() / ALIGNMENT * ALIGNMENT;
            let end = view.layout.span().end * view.dtype.size();
            let extent = extents.entry(view.storage).or_insert(start..end);
            *extent = extent.start.min(start)..extent.end.max(end);
        }
    }
    extents
}

impl<'a> Scratch<'a> {
    /// Allocates the `extents` of the `accesses`, and fills what they read.
    pub fn new<'s>(
        context: &'a Context<'a>,
        extents: BTreeMap<StorageId, Range<usize>>,
        accesses: impl Iterator<Item = &'s Access>,
        data: Data,
    ) -> Result<Self> {
        let (graph, heap) = (Cow::Borrowed(context.graph), &context.runtime.heap);
        let allocate = |(storage, bytes): (_, Range<usize>)| {
            Ok((storage, Block { memory: heap.allocate(bytes.len(), "a trial")?, bytes }))
        };
        let blocks = extents.into_iter().map(allocate).collect::<Result<_>>()?;
        let (backend, integers) = (&*context.runtime.backend, &context.trial_values);
        let mut scratch = Self { graph, backend, data, integers, blocks };

        let mut stand_ins = Vec::new();
        for id in BTreeSet::from_iter(accesses.filter(|it| it.reads).map(|it| it.view.storage)) {
            let storage = context.graph.storage(id);
            if storage.constant().is_none() {
                scratch.fill(id)?;
            } else if matches!(data, Data::Level(_)) && storage.ty.dtype().real().is_float() {
                let buffer = Buffer::zeroed(heap, storage.ty.clone())?;
                // SAFETY: the buffer has the storage's size.
                unsafe {
                    scratch.repeat(
                        &scratch.pattern(id, storage.bytes),
                        buffer.address(),
                        storage.bytes,
                    )
                }?;
                stand_ins.push((id, buffer));
            }
        }
        if !stand_ins.is_empty() {
            scratch.graph = Cow::Owned(context.graph.with_constants(stand_ins));
        }
        Ok(scratch)
    }

    pub fn address(&self, storage: StorageId, offset: usize) -> Address {
        match self.graph.storage(storage).constant() {
            Some(buffer) => buffer.address().plus(offset),
            None => {
                let block = &self.blocks[&storage];
                block.memory.address().plus(offset - block.bytes.start)
            }
        }
    }

    /// Fills a storage with its data, which is the same each time.
    pub fn fill(&self, storage: StorageId) -> Result<()> {
        let Block { memory, bytes } = &self.blocks[&storage];
        // SAFETY: the block has this size.
        unsafe { self.repeat(&self.pattern(storage, bytes.len()), memory.address(), bytes.len()) }
    }

    /// Fills a storage with NaNs, or with all ones where its type has none.
    pub fn poison(&self, storage: StorageId) -> Result<()> {
        let Block { memory, bytes } = &self.blocks[&storage];
        // SAFETY: the block has this size.
        unsafe {
            self.repeat(&vec![u8::MAX; bytes.len().min(1 << 22)], memory.address(), bytes.len())
        }
    }

    /// A storage's bytes. Of a large one, it gives even stretches from its start to its end.
    pub fn sample(&self, storage: StorageId) -> Result<Vec<u8>> {
        let Block { memory, bytes } = &self.blocks[&storage];
        let mut sample = vec![0; bytes.len().min(STRETCHES * STRETCH_BYTES)];
        let skipped = (bytes.len() - sample.len()) / self.dtype(storage).size();
        for (nth, stretch) in sample.chunks_mut(STRETCH_BYTES).enumerate() {
            let start =
                nth * STRETCH_BYTES + nth * skipped / (STRETCHES - 1) * self.dtype(storage).size();
            // SAFETY: the last stretch ends where the block does.
            unsafe {
                self.backend.read(memory.address().plus(start), stretch.as_mut_ptr(), stretch.len())
            }?;
        }
        Ok(sample)
    }

    pub fn dtype(&self, storage: StorageId) -> DType {
        self.graph.storage(storage).ty.dtype()
    }

    /// What a storage's data repeats, for so many `bytes` of it.
    fn pattern(&self, storage: StorageId, bytes: usize) -> Vec<u8> {
        let (dtype, mut random) =
            (self.dtype(storage), Xoshiro256PlusPlus::seed_from_u64(storage as u64));
        let Range { start, end } = match self.integers.get(&storage) {
            Some(Integers::Counted) => {
                return dtype.encode((0..bytes / dtype.size()).map(|it| it as f64));
            }
            Some(Integers::Drawn(range)) => range.clone(),
            None => 1..8,
        };
        let start = if ir_type(dtype).is_signed() { start } else { start.max(0) };
        let draw = |_| match self.data {
            _ if dtype == DType::Bool => random.random_range(0..2).into(),
            _ if dtype.is_integer() => random.random_range(start..end.max(start + 1)) as f64,
            Data::Random => random.random_range(-1.0..1.0),
            Data::Level(level) => level.value(dtype),
        };
        dtype.encode((0..PATTERN_LEN.min(bytes / dtype.real().size())).map(draw))
    }

    /// # Safety
    /// There are `len` bytes `at` the address.
    unsafe fn repeat(&self, pattern: &[u8], at: Address, len: usize) -> Result<()> {
        let mut filled = pattern.len().min(len);
        // SAFETY: the caller's promise, and each piece ends within `len`.
        unsafe {
            self.backend.write(at, &pattern[..filled])?;
            while (1..len).contains(&filled) {
                let piece = filled.min(len - filled);
                self.backend.copy(at, at.plus(filled), piece)?;
                filled += piece;
            }
        }
        Ok(())
    }
}

/// The integers to try on the storages that any would not suit, such as indices.
pub(super) fn trial_values(graph: &Ordered) -> HashMap<StorageId, Integers> {
    let of_call = |call: &Task| (call.operation.trial_values)(call);
    let mut ranges: Vec<_> = graph.task_ids().flat_map(|id| of_call(graph.task(id))).collect();
    for whole in graph.composites() {
        for (storage, range) in of_call(&whole.call) {
            // The JIT's kernels for the call are timed one by one, on the positions that it works out.
            let inner = whole.parts.clone().flat_map(|id| &graph.task(id).results);
            ranges.extend(
                inner.map(|view| (view.storage, 0..range.end)).chain([(storage, range.clone())]),
            );
        }
    }
    let mut narrowest = HashMap::new();
    for (storage, range) in ranges {
        let known = narrowest.entry(storage).or_insert(range.clone());
        *known = known.start.max(range.start)..known.end.min(range.end);
    }
    let is_put = |it: &&Task| {
        matches!(it.operation.primitive(), Some(Primitive::Positional(Positional::Put)))
    };
    let puts = graph.task_ids().map(|id| graph.task(id)).filter(is_put);
    let positions = puts.filter_map(|put| Some((put.inputs[1].view()?.storage, Integers::Counted)));
    narrowest
        .into_iter()
        .map(|(storage, range)| (storage, Integers::Drawn(range)))
        .chain(positions)
        .collect()
}
