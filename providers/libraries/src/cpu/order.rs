//! `sort`, `argsort` and `top_k`.

use std::ops::Range;

use kernweave_provider::{Call, Candidate, DType, GraphView, Offer, Offers, Prepared, Result};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::keys::{Keys, Word, position_bits, position_of, ranked};
use super::lanes::{GRAIN, Lane, Lanes, each_chunk, operands};
use super::radix::{self, Counts};
use super::{Job, select};

/// With this many lanes for each thread, the threads end together without sharing any.
const LANES_TO_BALANCE: usize = 4;

/// A top-k of more than one element in this many sorts the whole lane.
const SELECTS_ONE_IN: usize = 8;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Wanted {
    Values,
    Positions,
    /// The values and the positions of the greatest.
    Top,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum Method {
    Comparison,
    Radix,
    Selection,
}

#[derive(Serialize, Deserialize)]
pub(super) struct OrderProblem {
    wanted: Wanted,
    method: Method,
    dtype: DType,
    lanes: Lanes,
    /// The length of a lane of the results.
    k: usize,
    /// Each takes a share of the lanes, and has its own part of the workspace.
    workers: usize,
    /// The threads that share one lane.
    pieces: usize,
}

pub(super) fn offer(graph: GraphView<'_>, offers: &mut Offers) -> Result<()> {
    let kinds = [("sort", Wanted::Values), ("argsort", Wanted::Positions), ("top_k", Wanted::Top)];
    for (operation, wanted) in kinds {
        for task in graph.tasks_of(operation) {
            let (lanes, operands) = (Lanes::of(task)?, operands(task));
            let (dtype, len, count) = (operands[0].dtype(), lanes.along.size, lanes.count());
            let k = operands[1].layout().len() / count.max(1);
            if k == 0 {
                continue;
            }
            let (method, label) = if wanted == Wanted::Top && k <= len / SELECTS_ONE_IN {
                (Method::Selection, "selection")
            } else if radix::suits(len, dtype.size()) {
                (Method::Radix, "radix sort")
            } else {
                (Method::Comparison, "comparison sort")
            };
            let threads = rayon::current_num_threads();
            let workers = threads.min(count).min((count * len).div_ceil(GRAIN));
            let least = GRAIN.max(if method == Method::Selection { SELECTS_ONE_IN * k } else { 0 });
            let is_balanced = count >= LANES_TO_BALANCE * threads || count.is_multiple_of(threads);
            let pieces = if is_balanced { 1 } else { (len / least).clamp(1, threads) };
            let job = Job::Order(OrderProblem { wanted, method, dtype, lanes, k, workers, pieces });
            offers.push(
                Offer::new([task]).operands(operands).candidate(Candidate::new(label, &job)?),
            );
        }
    }
    Ok(())
}

pub(super) fn prepare(problem: OrderProblem) -> Box<dyn Prepared> {
    match problem.dtype.size() {
        1 => prepare_for::<u8>(problem),
        2 => prepare_for::<u16>(problem),
        4 => prepare_for::<u32>(problem),
        _ => prepare_for::<u64>(problem),
    }
}

fn prepare_for<K: Word>(problem: OrderProblem) -> Box<dyn Prepared> {
    if problem.wanted == Wanted::Values {
        Sorter::<K, K>::boxed(problem, OrderProblem::sort_values)
    } else if size_of::<K>() <= 4 && u32::try_from(problem.lanes.along.size).is_ok() {
        Sorter::<K, u64>::boxed(problem, OrderProblem::sort_positions)
    } else {
        Sorter::<K, u128>::boxed(problem, OrderProblem::sort_positions)
    }
}

/// Orders one lane of the input into those of the results, with a worker's words and counts.
type Routine<K, W> = unsafe fn(&OrderProblem, Keys<K>, [Lane; 3], &mut [W], &mut [Counts]);

/// Sorts elements of the width of `K` as words `W`.
struct Sorter<K, W> {
    problem: OrderProblem,
    routine: Routine<K, W>,
    counts: Vec<Counts>,
}

impl<K: Word, W: Word> Sorter<K, W> {
    fn boxed(problem: OrderProblem, routine: Routine<K, W>) -> Box<dyn Prepared> {
        let counts = vec![[0; 256]; problem.workers * problem.pieces];
        Box::new(Self { problem, routine, counts })
    }
}

impl<K: Word, W: Word> Prepared for Sorter<K, W> {
    fn workspace_bytes(&self) -> usize {
        self.problem.workers * self.problem.share() * size_of::<W>()
    }

    unsafe fn enqueue(&mut self, call: &Call<'_>) -> Result<()> {
        let Self { ref problem, routine, ref mut counts } = *self;
        let OrderProblem { ref lanes, dtype, workers, pieces, .. } = *problem;
        let (first, keys, share) = (lanes.first(call), Keys::of(dtype), problem.share());
        // SAFETY: the workspace has this size and is ours alone, and any bits are a word.
        let words =
            unsafe { std::slice::from_raw_parts_mut(call.workspace().cast(), workers * share) };
        let rooms = words.par_chunks_mut(share).zip(counts.par_chunks_mut(pieces));
        rooms.enumerate().for_each(|(worker, (words, counts))| {
            let [start, end] = [worker, worker + 1].map(|nth| nth * lanes.count() / workers);
            for nth in start..end {
                // SAFETY: the caller's promise. No two lanes of a result overlap.
                unsafe { routine(problem, keys, lanes.nth(first, nth), words, counts) };
            }
        });
        Ok(())
    }
}

impl OrderProblem {
    /// The words that one worker needs.
    fn share(&self) -> usize {
        match self.method {
            Method::Comparison => self.lanes.along.size,
            Method::Radix => 2 * self.lanes.along.size,
            Method::Selection => self.pieces * select::room(self.k),
        }
    }

    /// Sorts bare keys, and turns them back into elements.
    ///
    /// # Safety
    /// The lanes are this problem's, and nothing else touches that of the result.
    unsafe fn sort_values<K: Word>(
        &self,
        keys: Keys<K>,
        [input, output, _]: [Lane; 3],
        room: &mut [K],
        counts: &mut [Counts],
    ) {
        let size = self.k.div_ceil(self.pieces);
        // SAFETY: the caller's promise.
        each_chunk(&mut room[..self.k], size, &|nth, words| unsafe {
            input.skip(nth * size).read(words, move |_, bits| keys.key(bits));
        });
        let sorted = self.sorted(room, 0..size_of::<K>(), counts);
        // SAFETY: the caller's promise. No two chunks overlap.
        each_chunk(sorted, size, &|nth, words| unsafe {
            output.skip(nth * size).write(words, move |key| keys.bits(key));
        });
        // A shared key has lost the sign of a zero or the bits of a NaN, so those are copied in order.
        for key in keys.shared() {
            let mut place = sorted.partition_point(|&other| other < key);
            let (end, mut index) = (sorted.partition_point(|&other| other <= key), 0);
            while place < end && index < self.k {
                // SAFETY: the caller's promise, and both are within the lane.
                let bits = unsafe {
                    let bits = input.at::<K>(index).read();
                    output.at::<K>(place).write(bits);
                    bits
                };
                place += usize::from(keys.key(bits) == key);
                index += 1;
            }
        }
    }

    /// Orders keys together with their positions.
    ///
    /// # Safety
    /// The lanes are this problem's, and nothing else touches those of the results.
    unsafe fn sort_positions<K: Word, W: Word>(
        &self,
        keys: Keys<K>,
        [input, first, second]: [Lane; 3],
        room: &mut [W],
        counts: &mut [Counts],
    ) {
        let (len, is_top) = (self.lanes.along.size, self.wanted == Wanted::Top);
        let sorted = if self.method == Method::Selection {
            // SAFETY: the caller's promise.
            unsafe { self.selected(keys, input, room) }
        } else {
            let size = len.div_ceil(self.pieces);
            let flip = if is_top { K::max_value() } else { K::zero() };
            each_chunk(&mut room[..len], size, &|nth, words| {
                let start = nth * size;
                let word = move |index, bits| ranked(keys.key(bits) ^ flip, start + index);
                // SAFETY: the caller's promise.
                unsafe { input.skip(start).read(words, word) };
            });
            let lowest = position_bits::<W>() / 8;
            self.sorted(room, lowest..lowest + size_of::<K>(), counts)
        };
        let (positions, size) = (if is_top { second } else { first }, self.k.div_ceil(self.pieces));
        // SAFETY: the caller's promise. No two chunks overlap, and each position is within the lane.
        each_chunk(&mut sorted[..self.k], size.max(GRAIN), &|nth, words| unsafe {
            let start = nth * size.max(GRAIN);
            positions.skip(start).write(words, |word| position_of(word) as i64);
            if is_top {
                first.skip(start).write(words, |word| input.at::<K>(position_of(word)).read());
            }
        });
    }

    /// Sorts the lane at the start of `room`, whose keys lie in these `bytes` of each word.
    fn sorted<'w, W: Word>(
        &self,
        room: &'w mut [W],
        bytes: Range<usize>,
        counts: &mut [Counts],
    ) -> &'w mut [W] {
        let (words, spare) = room.split_at_mut(self.lanes.along.size);
        if self.method == Method::Radix {
            return radix::by_radix(words, spare, bytes, counts);
        }
        radix::by_comparison(words, self.pieces);
        words
    }

    /// The best of each piece's best, in order.
    ///
    /// # Safety
    /// The lane is one of this problem's input.
    unsafe fn selected<'w, K: Word, W: Word>(
        &self,
        keys: Keys<K>,
        input: Lane,
        room: &'w mut [W],
    ) -> &'w mut [W] {
        let Self { k, pieces, .. } = *self;
        each_chunk(room, select::room(k), &|nth, words| {
            let [start, end] = [nth, nth + 1].map(|nth| nth * self.lanes.along.size / pieces);
            // SAFETY: the caller's promise.
            unsafe { select::greatest(input, start..end, keys, k, words) };
        });
        if pieces > 1 {
            for nth in 1..pieces {
                let start = nth * select::room(k);
                room.copy_within(start..start + k, nth * k);
            }
            room[..pieces * k].select_nth_unstable(k - 1);
        }
        radix::by_comparison(&mut room[..k], pieces);
        &mut room[..k]
    }
}
