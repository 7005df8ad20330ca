//! One pass of a radix sort over the tile that a group holds.
//!
//! Each warp has a stretch of the tile, which its lanes take by turns. Ballots find the lanes with the
//! same digit, and one of them counts for all. The group has a thread for each value of a digit, which
//! turns the warps' counts into where their elements start.

use kernweave_core::backend::Capabilities;
use kernweave_jit::build::{Builder, IntoValue, Memory, Value};
use kernweave_jit::ir::{AtomicOp, Space, Type, UnaryOp, WARP};

use super::keys::{DIGIT_BITS, RADIX};
use crate::reduction::Team;

pub(super) const THREADS: usize = RADIX;
const WARPS: usize = THREADS / WARP;

/// The elements that a thread has of a tile: as a rule, and at most. Emulated ballots take long to compile.
pub(super) const USUAL_ITEMS: usize = 16;
const MOST_ITEMS: usize = 32;
const MOST_EMULATED_ITEMS: usize = 4;

/// A group's shared memory, and what of it holds no records.
const SHARED_BYTES: usize = 48 << 10;
const COUNTING_BYTES: usize = (WARPS + 2) * RADIX * size_of::<u32>();

pub(super) struct Ranking<'b> {
    builder: &'b Builder,
    items: usize,
    /// Each bit of a digit, where ballots are instructions. NVRTC tests a constant one in three
    /// instructions and any other in one, so these come from ballots.
    bits: Option<Vec<Value<'b>>>,
    /// By warp and digit.
    counters: Memory<'b>,
    planes: Vec<Memory<'b>>,
}

/// This thread's places in a tile, of which it has so many `items`.
pub(super) fn places(builder: &Builder, items: usize) -> Vec<Value<'_>> {
    let thread = builder.thread_index();
    let first = thread / WARP * (WARP * items) + thread % WARP;
    (0..items).map(|nth| first + nth * WARP).collect()
}

/// The records of so many `words` that a thread can have.
pub(super) fn most_items(words: usize, capabilities: Capabilities) -> usize {
    let room = capabilities.shared_bytes.min(SHARED_BYTES) - COUNTING_BYTES;
    let most = if capabilities.fast_warps { MOST_ITEMS } else { MOST_EMULATED_ITEMS };
    most.min(room / (THREADS * words * size_of::<u32>()))
}

impl<'b> Ranking<'b> {
    pub fn new(
        builder: &'b Builder,
        items: usize,
        words: usize,
        capabilities: Capabilities,
    ) -> Self {
        let array = |len| builder.array(Space::Shared, Type::U32, len);
        let (counters, planes) =
            (array(WARPS * RADIX), (0..words).map(|_| array(THREADS * items)).collect());
        let bit = |nth: usize| (builder.thread_index() % WARP).eq(nth).ballot();
        let bits = capabilities.fast_warps.then(|| (0..DIGIT_BITS).map(bit).collect());
        Self { builder, items, bits, counters, planes }
    }

    /// Orders the `records` by their `digits`, and gives those that are then at the thread's places.
    /// `note` is told where the thread's own digit starts, and what it writes to shared memory is visible by then.
    pub fn reorder(
        &self,
        records: &[Vec<Value<'b>>],
        digits: &[Value<'b>],
        note: impl FnOnce(Value<'b>),
    ) -> Vec<Vec<Value<'b>>> {
        let (builder, counters) = (self.builder, self.counters);
        let thread = builder.thread_index();
        let own_digit = Vec::from_iter((0..WARPS).map(|warp| thread + warp * RADIX));
        own_digit.iter().for_each(|&at| counters.store(at, &[0.like(at)]));
        builder.barrier();

        let slots = Vec::from_iter(digits.iter().map(|&digit| thread / WARP * RADIX + digit));
        // Emulated ballots share their barriers. Real ones go item by item, to save registers.
        let together = digits.chunks(if self.bits.is_some() { 1 } else { self.items });
        let peers = slots.iter().zip(together.flat_map(|digits| self.peers(digits)));
        let in_warp = Vec::from_iter(peers.map(|(&slot, peers)| self.count(slot, peers)));
        builder.barrier();

        let counts = Vec::from_iter(own_digit.iter().map(|&at| counters.load(at)));
        let len = counts.iter().fold(0.like(thread), |sum, &count| sum + count);
        let start = Team::of_group(THREADS).prefix(&[len]).before[0];
        own_digit.iter().zip(counts).fold(start, |next, (&at, count)| {
            counters.store(at, &[next]);
            next + count
        });
        note(start);
        builder.barrier();

        for ((record, slot), earlier) in records.iter().zip(slots).zip(in_warp) {
            let rank = counters.load(slot) + earlier;
            self.planes.iter().zip(record).for_each(|(plane, &word)| plane.store(rank, &[word]));
        }
        builder.barrier();
        let record = |place| self.planes.iter().map(|plane| plane.load(place)).collect();
        places(builder, self.items).into_iter().map(record).collect()
    }

    /// For each of the `digits`: a bit for each lane that has the same.
    ///
    /// Each lane finds the lanes whose low bits equal its own number, and likewise for the high bits.
    /// That takes one instruction for each ballot, and two shuffles then look up a digit.
    fn peers(&self, digits: &[Value<'b>]) -> Vec<Value<'b>> {
        let (builder, lane) = (self.builder, self.builder.thread_index() % WARP);
        let all = (u32::MAX as usize).like(lane);
        let matching = |first: usize, count: usize| {
            let lanes = Vec::from_iter(digits.iter().map(|_| builder.variable(all)));
            let narrow = |nth: Value<'b>, bit: Value<'b>| {
                let flips = ((lane >> nth) & 1) - 1;
                let ballots =
                    Vec::from_iter(digits.iter().map(|&digit| (digit & bit).ne(0).ballot()));
                lanes
                    .iter()
                    .zip(ballots)
                    .for_each(|(lanes, ballot)| lanes.set(lanes.get() & (ballot ^ flips)));
            };
            match &self.bits {
                Some(bits) => (0..count).for_each(|nth| narrow(nth.like(lane), bits[first + nth])),
                None => builder
                    .repeat(count.like(lane), |nth| narrow(nth, (1 << first).like(nth) << nth)),
            }
            Vec::from_iter(
                lanes.iter().zip(digits).map(|(lanes, &digit)| lanes.get().shuffle(digit >> first)),
            )
        };
        let low_bits = WARP.ilog2() as usize;
        let halves =
            matching(0, low_bits).into_iter().zip(matching(low_bits, DIGIT_BITS - low_bits));
        halves.map(|(low, high)| low & high).collect()
    }

    /// Adds the `peers` to the counter in this `slot`, and gives the elements that it had before this lane's.
    fn count(&self, slot: Value<'b>, peers: Value<'b>) -> Value<'b> {
        let lane = self.builder.thread_index() % WARP;
        let below = (peers & ((1.like(lane) << lane) - 1)).unary(UnaryOp::CountOnes);
        let leader = (WARP - 1).like(lane) - peers.unary(UnaryOp::LeadingZeros);
        let earlier = self.builder.variable(0.like(lane));
        self.builder.when(lane.eq(leader), || {
            earlier.set(self.counters.atomic(AtomicOp::Add, slot, below + 1))
        });
        earlier.get().shuffle(leader) + below
    }
}
