//! Sorts lists that fit in shared memory, each by a team with a [`Network`].
//!
//! The network orders words of 32 bits, and is not stable. So a word holds the element's present place
//! behind as much of its key as fits, and the passes go from the least significant part, as in a radix sort.
//! Where no positions are wanted and equal keys have equal bits, one pass over the keys alone does it.

use kernweave_core::ops::Reduction;
use kernweave_jit::build::{IntoValue, Memory, Value};
use kernweave_jit::ir::{Space, Type};

use super::lists::{Format, Lists, Record, Sink, Source};
use super::network::{MOST_SHARE, Network, NetworkShape};
use super::{Job, Sorter};
use crate::operand::SECTOR_BYTES;
use crate::reduction::Team;

const LEAST_SHARE: usize = 4;
/// Shares grow once each multiprocessor has so many threads.
const BUSY_THREADS: usize = 512;

/// In a group.
const USUAL_THREADS: usize = 128;
const MOST_THREADS: usize = 256;

/// A team of so many threads fills whole sectors by itself.
const SECTOR_WORDS: usize = SECTOR_BYTES / size_of::<u32>();

/// Every GPU from Ampere on gives a group so much.
const SHARED_BYTES: usize = 96 << 10;
/// What the vote on a tile's keys takes of that.
const VOTE_BYTES: usize = 64;

/// How a group holds its lists.
#[derive(Clone, Copy)]
struct TileShape {
    network: NetworkShape,
    threads: usize,
}

impl Sorter<'_> {
    pub(super) fn fits_in_a_tile(&self, job: &Job) -> bool {
        self.tile_shape(job).is_some()
    }

    pub(super) fn sort_in_tiles(&mut self, job: &Job) {
        let shape = self.tile_shape(job).expect("it fits");
        let groups = self.matrix.rows.div_ceil(shape.lists());
        let kernel = self.kernel(job, "tile", [groups, shape.threads], |lists| {
            let tile = Tile::new(lists, job, shape);
            let keys_suffice = tile.load();
            lists.emitter.builder.branch(keys_suffice, || tile.sort_keys(), || tile.sort_places());
            tile.store();
        });
        self.kernels.push(kernel);
    }

    fn tile_shape(&self, job: &Job) -> Option<TileShape> {
        let (capabilities, len) = (self.capabilities, job.len);
        let room = SHARED_BYTES.min(capabilities.shared_bytes) - VOTE_BYTES;
        // Lists that lie side by side are read in longer runs by a larger group.
        let usual = if self.matrix.goes_across() { MOST_THREADS } else { USUAL_THREADS };
        let share = self.matrix.rows * len / (capabilities.units * BUSY_THREADS);
        let fewest = len.div_ceil(share.clamp(LEAST_SHARE, MOST_SHARE)).next_power_of_two();
        (fewest.min(MOST_THREADS).ilog2()..=MOST_THREADS.ilog2())
            .filter_map(|power| NetworkShape::new(len, 1 << power, capabilities))
            .map(|network| TileShape { network, threads: usual.max(network.members) })
            .find(|shape| shape.bytes(job) <= room)
    }
}

impl TileShape {
    fn lists(self) -> usize {
        self.threads / self.network.members
    }

    /// The slots from one thread's share to the next. An odd number spreads them over the banks.
    fn pitch(self) -> usize {
        self.network.share | 1
    }

    /// Those of one list.
    fn slots(self) -> usize {
        self.network.members * self.pitch()
    }

    fn bytes(self, job: &Job) -> usize {
        let in_slot = job.format.keys.word().bytes() + size_of::<u16>();
        self.threads * (self.pitch() * in_slot + self.network.exchanged_words() * size_of::<u32>())
    }

    /// Where a list has the element in this `place`.
    fn slot(self, place: Value<'_>) -> Value<'_> {
        place + place / self.network.share * (self.pitch() - self.network.share)
    }

    fn place(self, slot: Value<'_>) -> Value<'_> {
        slot - slot / self.pitch() * (self.pitch() - self.network.share)
    }
}

/// A group's lists, padded to the network's length with elements that come last.
struct Tile<'b> {
    lists: &'b Lists<'b>,
    job: &'b Job,
    shape: TileShape,
    network: Network<'b>,
    /// By list and slot: the elements' bits, and the slot of the element that is so far down the order.
    bits: Memory<'b>,
    order: Memory<'b>,
    /// Where this thread's list starts in those, and its own share in the list.
    list_start: Value<'b>,
    own: Value<'b>,
}

impl<'b> Tile<'b> {
    fn new(lists: &'b Lists<'b>, job: &'b Job, shape: TileShape) -> Self {
        let builder = lists.emitter.builder;
        let (thread, members) = (builder.thread_index(), shape.network.members);
        let [bits, order] = [job.format.keys.word(), Type::U16]
            .map(|ty| builder.array(Space::Shared, ty, shape.lists() * shape.slots()));
        Self {
            lists,
            job,
            shape,
            network: Network::new(builder, shape.network, shape.threads),
            bits,
            order,
            list_start: thread / members * shape.slots(),
            own: thread % members * shape.pitch(),
        }
    }

    /// Gives whether sorting the keys alone will do.
    fn load(&self) -> Value<'b> {
        let (&Job { len, format: Format { keys, has_position }, ref source, .. }, builder) =
            (self.job, self.lists.emitter.builder);
        let is_ambiguous = builder.variable(builder.constant(false.into()));
        self.each_place(matches!(source, Source::Input), |start, row, place| {
            let bits = self.record(row, place).bits;
            is_ambiguous.set(is_ambiguous.get() | keys.shares_its_key(bits));
            let slot = self.shape.slot(place);
            self.bits.store(start + slot, &[place.lt(len).select(bits, keys.last(builder))]);
            self.order.store(start + slot, &[slot.cast(Type::U16)]);
        });
        builder.barrier();
        if has_position || keys.word() != Type::U32 || self.passes() == 1 {
            return builder.constant(false.into());
        }
        if !keys.can_be_shared() {
            return builder.constant(true.into());
        }
        let vote = vec![is_ambiguous.get().cast(Type::U32)];
        Team::of_group(self.shape.threads).combine(Reduction::Max, vote)[0].eq(0)
    }

    /// Puts the bits themselves in order.
    fn sort_keys(&self) {
        let (keys, slots) = (self.job.format.keys, self.own_slots());
        let words = slots.iter().map(|&slot| keys.distinct(self.bits.load(self.list_start + slot)));
        for (&slot, word) in slots.iter().zip(self.network.sort(words.collect())) {
            self.bits.store(self.list_start + slot, &[keys.bits_of_distinct(word)]);
        }
        self.lists.emitter.builder.barrier();
    }

    /// Leaves the bits where they are, and finds their order.
    fn sort_places(&self) {
        let (builder, keys, slots) =
            (self.lists.emitter.builder, self.job.format.keys, self.own_slots());
        let slot_bits = self.slot_bits();
        let ordered = |slot| self.order.load(self.list_start + slot);
        builder.repeat(builder.integer(Type::U32, self.passes()), |pass| {
            let word = |&slot: &Value<'b>| {
                let key = keys.key(self.bits.load(self.list_start + ordered(slot).cast(Type::U32)));
                let part = key >> (pass * (32 - slot_bits)).cast(key.ty());
                part.cast(Type::U32) << slot_bits | slot
            };
            let sorted = self.network.sort(slots.iter().map(word).collect());
            let order = Vec::from_iter(sorted.into_iter().map(|it| ordered(it % (1 << slot_bits))));
            builder.barrier();
            slots
                .iter()
                .zip(order)
                .for_each(|(&at, it)| self.order.store(self.list_start + at, &[it]));
            builder.barrier();
        });
    }

    fn store(&self) {
        let (&Job { count, sink, .. }, Lists { emitter, matrix, .. }) = (self.job, self.lists);
        self.each_place(matches!(sink, Sink::Results), |start, row, rank| {
            let slot = self.order.load(start + self.shape.slot(rank)).cast(Type::U32);
            let position = self.record(row, self.shape.place(slot)).position;
            let record = Record { bits: self.bits.load(start + slot), position };
            emitter.builder.when(row.lt(matrix.rows) & rank.lt(count), || {
                self.lists.store(sink, row, rank.cast(emitter.index), record);
            });
        });
    }

    /// Shares the tile among the threads so that their accesses coalesce, whether in an `operand` or in the
    /// workspace. `body` gets a list's first slot, its row, and a place in it.
    fn each_place(&self, operand: bool, body: impl FnOnce(Value<'b>, Value<'b>, Value<'b>)) {
        let (shape, Lists { emitter, matrix, .. }) = (self.shape, self.lists);
        let (builder, lists, len) = (emitter.builder, shape.lists(), shape.network.len());
        let (thread, NetworkShape { members, share, .. }) = (builder.thread_index(), shape.network);
        let first_row = builder.group_index().cast(emitter.index) * lists;
        builder.repeat_unrolled(share.like(thread), |turn| {
            let nth = turn * shape.threads + thread;
            let [list, place] = match operand && matrix.goes_across() {
                true => [thread % lists, turn * members + thread / lists],
                false if members >= SECTOR_WORDS => {
                    [thread / members, turn * members + thread % members]
                }
                false => [nth / len, nth % len],
            };
            body(list * shape.slots(), first_row + list.cast(emitter.index), place);
        });
    }

    /// Past the end of the list or of the rows, it is the last again.
    fn record(&self, row: Value<'b>, place: Value<'b>) -> Record<'b> {
        let Lists { emitter, matrix, .. } = self.lists;
        let place = place.at_most(self.job.len - 1).cast(emitter.index);
        self.lists.load(&self.job.source, row.at_most(matrix.rows - 1), place)
    }

    fn own_slots(&self) -> Vec<Value<'b>> {
        (0..self.shape.network.share).map(|nth| self.own + nth).collect()
    }

    fn slot_bits(&self) -> usize {
        self.shape.slots().next_power_of_two().ilog2() as usize
    }

    fn passes(&self) -> usize {
        self.job.format.keys.bits().div_ceil(32 - self.slot_bits())
    }
}
