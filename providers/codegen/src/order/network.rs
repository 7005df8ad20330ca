//! A sorting network over the registers of a team.
//!
//! Each member sorts its own words, and bitonic merges then double the sorted runs. Only a merge's
//! first steps cross between members, and nothing depends on the data.

use kernweave_core::backend::Capabilities;
use kernweave_jit::build::{Builder, IntoValue, Memory, Value, Variable};
use kernweave_jit::ir::{Space, Type, WARP};

/// The words that a thread has registers for. Those within a thread are the cheaper to compare.
pub(super) const MOST_SHARE: usize = 32;

/// Two places, of which the first gets the lesser word.
type Comparator = [usize; 2];

#[derive(Clone, Copy)]
pub(super) struct NetworkShape {
    /// The neighbouring threads in a team: a power of two.
    pub members: usize,
    /// The words that each holds.
    pub share: usize,
    /// The members that shuffles reach. Any further ones are reached through shared memory.
    in_warp: usize,
}

impl NetworkShape {
    /// For so many `members` to hold `len` words. A merge is cheap where a share has only small factors.
    pub fn new(len: usize, members: usize, capabilities: Capabilities) -> Option<Self> {
        let is_smooth = |&share: &usize| 30_u64.pow(5).is_multiple_of(share as u64);
        let share = (len.div_ceil(members)..=MOST_SHARE).find(is_smooth)?;
        Some(Self { members, share, in_warp: if capabilities.fast_warps { WARP } else { 1 } })
    }

    pub fn len(self) -> usize {
        self.members * self.share
    }

    /// The shared memory that it needs, in words for each thread.
    pub fn exchanged_words(self) -> usize {
        if self.members > self.in_warp { self.share } else { 0 }
    }
}

pub(super) struct Network<'b> {
    builder: &'b Builder,
    shape: NetworkShape,
    /// In the group.
    threads: usize,
    offers: Option<Memory<'b>>,
}

impl<'b> Network<'b> {
    pub fn new(builder: &'b Builder, shape: NetworkShape, threads: usize) -> Self {
        let words = shape.exchanged_words() * threads;
        let offers = (words > 0).then(|| builder.array(Space::Shared, Type::U32, words));
        Self { builder, shape, threads, offers }
    }

    /// Gives the first member the least of its team's `words`, in order, and so on. The whole group calls it.
    pub fn sort(&self, words: Vec<Value<'b>>) -> Vec<Value<'b>> {
        let (builder, places) = (self.builder, Vec::from_iter(0..self.shape.share));
        let held = compared(words, &sorter(&places)).into_iter().map(|it| builder.variable(it));
        let held = Vec::from_iter(held);
        builder.repeat(builder.integer(Type::U32, self.shape.members.ilog2() as usize), |level| {
            // Comparing one run with the other's mirror image leaves two bitonic halves.
            let run = 1.like(level) << level;
            self.exchange(&held, run, true);
            builder.repeat(level, |step| self.exchange(&held, run >> (step + 1), false));
            let merged = compared(values(&held), &bitonic_sorter(&places));
            held.iter().zip(merged).for_each(|(held, word)| held.set(word));
        });
        values(&held)
    }

    /// Compares each word with one in the other half of twice so many `members`. The lower half keeps the lesser.
    fn exchange(&self, held: &[Variable<'b>], members: Value<'b>, is_mirrored: bool) {
        let (builder, thread, ours) = (self.builder, self.builder.thread_index(), values(held));
        let partner = thread ^ if is_mirrored { members * 2 - 1 } else { members };
        let is_lower = (thread & members).eq(0);
        let keep = |mut theirs: Vec<Value<'b>>| {
            if is_mirrored {
                theirs.reverse();
            }
            for ((held, &ours), theirs) in held.iter().zip(&ours).zip(theirs) {
                let [lesser, greater] = in_order(ours, theirs);
                held.set(is_lower.select(lesser, greater));
            }
        };
        let by_shuffles = || keep(ours.iter().map(|word| word.shuffle(partner)).collect());
        let Some(offers) = self.offers else { return by_shuffles() };
        builder.branch(members.lt(self.shape.in_warp), by_shuffles, || {
            let starts = (0..ours.len()).map(|nth| nth * self.threads);
            starts.clone().zip(&ours).for_each(|(start, &it)| offers.store(thread + start, &[it]));
            builder.barrier();
            keep(starts.map(|start| offers.load(partner + start)).collect());
            builder.barrier();
        });
    }
}

fn values<'b>(held: &[Variable<'b>]) -> Vec<Value<'b>> {
    held.iter().map(|it| it.get()).collect()
}

fn in_order<'b>(a: Value<'b>, b: Value<'b>) -> [Value<'b>; 2] {
    [a.at_most(b), a.lt(b).select(b, a)]
}

fn compared<'b>(mut words: Vec<Value<'b>>, comparators: &[Comparator]) -> Vec<Value<'b>> {
    for &[low, high] in comparators {
        [words[low], words[high]] = in_order(words[low], words[high]);
    }
    words
}

/// Batcher's odd-even merge sort, for any number of `places`.
fn sorter(places: &[usize]) -> Vec<Comparator> {
    if places.len() < 2 {
        return Vec::new();
    }
    let (low, high) = places.split_at(places.len().next_power_of_two() / 2);
    // The places that a power of two has more would hold infinities, which never move.
    let padded = places.iter().copied().map(Some).chain(std::iter::repeat(None));
    let merger = odd_even_merger(&Vec::from_iter(padded.take(2 * low.len())));
    [sorter(low), sorter(high), merger].concat()
}

/// Merges the two sorted halves of a power of two of `places`.
fn odd_even_merger(places: &[Option<usize>]) -> Vec<Comparator> {
    let comparator = |pair: &[Option<usize>]| Some([pair[0]?, pair[1]?]);
    if places.len() == 2 {
        return Vec::from_iter(comparator(places));
    }
    let [even, odd] = [0, 1].map(|first| odd_even_merger(&every(2, &places[first..])));
    [even, odd, places[1..].chunks_exact(2).filter_map(comparator).collect()].concat()
}

/// Sorts a bitonic sequence. Laid out in rows, its columns are bitonic. Once they are sorted the rows
/// are bitonic too, and in order.
fn bitonic_sorter(places: &[usize]) -> Vec<Comparator> {
    let len = places.len();
    let Some(rows) = (2..len).find(|&rows| len.is_multiple_of(rows)) else { return sorter(places) };
    let columns = (0..len / rows).flat_map(|first| sorter(&every(len / rows, &places[first..])));
    columns.chain(places.chunks(len / rows).flat_map(bitonic_sorter)).collect()
}

fn every<T: Copy>(step: usize, all: &[T]) -> Vec<T> {
    all.iter().copied().step_by(step).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A network that sorts every such list of zeros and ones sorts every such list.
    fn assert_sorts(comparators: &[Comparator], len: usize, lists: impl Iterator<Item = u64>) {
        for list in lists {
            let mut bits = Vec::from_iter((0..len).map(|at| list >> at & 1));
            for &[low, high] in comparators {
                [bits[low], bits[high]] = [bits[low] & bits[high], bits[low] | bits[high]];
            }
            assert!(bits.is_sorted(), "{list:b} of {len}");
        }
    }

    #[test]
    fn every_share_is_sorted() {
        for len in 1..=MOST_SHARE {
            let (places, half) = (Vec::from_iter(0..len), len.next_power_of_two() / 2);
            let ones = |start: usize, end: usize| (1_u64 << end) - (1 << start);
            let stretches = || (0..=len).flat_map(|start| (start..=len).map(move |it| (start, it)));
            // Each half is sorted by a network that an earlier round has checked.
            let halves = stretches().filter(|&(first, second)| first <= half && second >= half);
            let halves = halves.map(|(first, second)| ones(first, half) | ones(second, len));
            assert_sorts(&sorter(&places), len, halves.chain(0..1 << len.min(10)));
            let bitonic =
                stretches().flat_map(|(start, end)| [ones(start, end), !ones(start, end)]);
            assert_sorts(&bitonic_sorter(&places), len, bitonic);
        }
    }
}
