//! `sort`, `argsort` and `top_k`.

use std::marker::PhantomData;

use kernweave_provider::{Call, Candidate, DType, GraphView, Offer, Offers, Prepared, Result};
use serde::{Deserialize, Serialize};

use super::group::{Group, Groups, group_size};
use super::keys::{Keys, Word, position_bits, position_of, ranked};
use super::lanes::{GRAIN, Lane, Lanes, each, each_chunk, operands, vectorised};
#[cfg(target_arch = "x86_64")]
use super::quicksort;
use super::radix::{self, Counts};
use super::{Job, network, select};

/// With this many lanes for each thread, the threads end together without sharing any.
const LANES_TO_BALANCE: usize = 4;

/// A top-k of more than one element in this many sorts the whole lane.
const SELECTS_ONE_IN: usize = 8;

/// Up to this length of a lane, whatever the `k`.
const NETWORK_BEATS_SELECTION: usize = 128;
#[cfg(target_arch = "x86_64")]
const QUICKSORT_BEATS_SELECTION: usize = 256;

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
    Network,
    #[cfg(target_arch = "x86_64")]
    Quicksort,
    Radix,
    Selection,
}

impl Method {
    /// The best for the first `k` of each of `count` lanes, and its label.
    fn of(
        [count, len, k]: [usize; 3],
        key_bytes: usize,
        word_bytes: usize,
    ) -> (Self, &'static str) {
        let networks = network::suits(count, len, key_bytes, word_bytes);
        let selects = k <= len / SELECTS_ONE_IN;
        #[cfg(target_arch = "x86_64")]
        if quicksort::suits(len, key_bytes, word_bytes, networks)
            && !(selects && len > QUICKSORT_BEATS_SELECTION)
        {
            return (Self::Quicksort, "vector quicksort");
        }
        if selects && !(networks && len <= NETWORK_BEATS_SELECTION) {
            (Self::Selection, "selection")
        } else if networks {
            (Self::Network, "sorting network")
        } else if radix::suits(len, key_bytes) {
            (Self::Radix, "radix sort")
        } else {
            (Self::Comparison, "comparison sort")
        }
    }

    fn lanes_at_once(self) -> usize {
        if self == Self::Network { network::WIDTH } else { 1 }
    }
}

/// The size of what is sorted: a bare key, or one with a position.
fn word_bytes(wanted: Wanted, dtype: DType, len: usize) -> usize {
    match wanted {
        Wanted::Values => dtype.size(),
        _ if dtype.size() <= 2 && u16::try_from(len).is_ok() => 4,
        _ if dtype.size() <= 4 && u32::try_from(len).is_ok() => 8,
        _ => 16,
    }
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
    /// The lanes that a worker takes at a time. It is 1 if threads share a lane.
    group: usize,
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
            let (method, label) =
                Method::of([count, len, k], dtype.size(), word_bytes(wanted, dtype, len));
            let threads = rayon::current_num_threads();
            let workers =
                threads.min(count / method.lanes_at_once()).min((count * len).div_ceil(GRAIN));
            let least = GRAIN.max(if method == Method::Selection { SELECTS_ONE_IN * k } else { 0 });
            let is_balanced = count >= LANES_TO_BALANCE * threads || count.is_multiple_of(threads);
            let pieces = if is_balanced { 1 } else { (len / least).clamp(1, threads) };
            let group = match method {
                Method::Network => method.lanes_at_once(),
                _ if pieces > 1 => 1,
                _ => {
                    let sized = operands.iter().zip(lanes.along.strides);
                    let sized =
                        Vec::from_iter(sized.map(|(it, stride)| [stride, it.dtype().size()]));
                    group_size([count / workers, len], &sized)
                }
            };
            let job = Job::Order(OrderProblem {
                wanted,
                method,
                dtype,
                lanes,
                k,
                workers,
                group,
                pieces,
            });
            offers.push(
                Offer::new([task]).operands(operands).candidate(Candidate::new(label, &job)?),
            );
        }
    }
    Ok(())
}

pub(super) fn prepare(problem: OrderProblem) -> Box<dyn Prepared> {
    let OrderProblem { wanted, dtype, .. } = problem;
    match (dtype.size(), word_bytes(wanted, dtype, problem.lanes.along.size)) {
        (1, 1) => Sorter::<u8, u8>::boxed(problem),
        (2, 2) => Sorter::<u16, u16>::boxed(problem),
        (4, 4) => Sorter::<u32, u32>::boxed(problem),
        (8, 8) => Sorter::<u64, u64>::boxed(problem),
        (1, 4) => Sorter::<u8, u32>::boxed(problem),
        (2, 4) => Sorter::<u16, u32>::boxed(problem),
        (1, 8) => Sorter::<u8, u64>::boxed(problem),
        (2, 8) => Sorter::<u16, u64>::boxed(problem),
        (4, 8) => Sorter::<u32, u64>::boxed(problem),
        (1, _) => Sorter::<u8, u128>::boxed(problem),
        (2, _) => Sorter::<u16, u128>::boxed(problem),
        (4, _) => Sorter::<u32, u128>::boxed(problem),
        _ => Sorter::<u64, u128>::boxed(problem),
    }
}

/// Orders elements of the width of `K` as words `W`.
struct Sorter<K, W> {
    problem: OrderProblem,
    keys: Keys<K>,
    words: PhantomData<W>,
}

impl<K: Word, W: Word> Prepared for Sorter<K, W> {
    fn workspace_bytes(&self) -> usize {
        self.problem.workers * self.share() * size_of::<W>()
    }

    unsafe fn enqueue(&mut self, call: &Call<'_>) -> Result<()> {
        let OrderProblem { ref lanes, method, workers, group, pieces, .. } = self.problem;
        let (first, share) = (lanes.first(call), self.share());
        // SAFETY: the workspace has this size and is ours alone, and any bits are a word.
        let words =
            unsafe { std::slice::from_raw_parts_mut(call.workspace().cast(), workers * share) };
        each_chunk(words, share, &|worker, words| {
            let counts = &mut vec![[0; 256]; if method == Method::Radix { pieces } else { 0 }];
            let [start, end] = [worker, worker + 1].map(|nth| nth * lanes.count() / workers);
            let mut groups = Groups::new(first);
            for nth in (start..end).step_by(group) {
                let numbers = nth..end.min(nth + group);
                let groups = groups.of(numbers.map(|nth| lanes.nth(first, nth)));
                // SAFETY: the caller's promise. No two lanes of a result overlap.
                unsafe { self.order(groups, words, counts) };
            }
        });
        Ok(())
    }
}

impl<K: Word, W: Word> Sorter<K, W> {
    const HAS_POSITIONS: bool = size_of::<W>() > size_of::<K>();

    fn boxed(problem: OrderProblem) -> Box<dyn Prepared> {
        Box::new(Self { keys: Keys::of(problem.dtype), problem, words: PhantomData })
    }

    /// The words that one worker needs.
    fn share(&self) -> usize {
        let OrderProblem { ref lanes, method, k, group, pieces, .. } = self.problem;
        match method {
            Method::Comparison => group * lanes.along.size,
            Method::Selection => (group - 1) * k + pieces * select::room(k),
            _ => (group + method.lanes_at_once()) * lanes.along.size,
        }
    }

    /// Orders a group of lanes.
    ///
    /// # Safety
    /// The lanes are this problem's, and nothing else touches those of the results.
    unsafe fn order(
        &self,
        groups @ [inputs, ..]: [Group<'_>; 3],
        room: &mut [W],
        counts: &mut [Counts],
    ) {
        let OrderProblem { ref lanes, method, k, pieces, .. } = self.problem;
        let len = lanes.along.size;
        if Self::HAS_POSITIONS && method == Method::Selection {
            for (nth, &input) in inputs.0.iter().enumerate() {
                let room = &mut room[nth * k..][..pieces * select::room(k)];
                // SAFETY: the caller's promise.
                unsafe { select::greatest(input, len, self.keys, k, room) };
            }
            // SAFETY: the caller's promise.
            return unsafe { self.store(groups, &room[..inputs.0.len() * k]) };
        }
        let (words, spare) = room.split_at_mut(self.problem.group * len);
        let words = &mut words[..inputs.0.len() * len];
        // SAFETY: the caller's promise.
        unsafe { self.load(inputs, words) };
        let lowest = if Self::HAS_POSITIONS { position_bits::<W>() / 8 } else { 0 };
        for words in words.chunks_mut(method.lanes_at_once() * len) {
            match method {
                Method::Network if size_of::<W>() <= 8 => {
                    network::sort(words, spare.as_chunks_mut().0)
                }
                #[cfg(target_arch = "x86_64")]
                Method::Quicksort if matches!(size_of::<W>(), 4 | 8) => {
                    quicksort::sort(words, spare, pieces > 1)
                }
                Method::Radix if size_of::<K>() <= 4 => {
                    radix::by_radix(words, spare, lowest..lowest + size_of::<K>(), counts);
                }
                _ => radix::by_comparison(words, pieces),
            }
        }
        // SAFETY: the caller's promise.
        unsafe { self.store(groups, words) };
    }

    /// # Safety
    /// The lanes are this problem's input's, and `words` has the room for them, one after another.
    unsafe fn load(&self, inputs: Group<'_>, words: &mut [W]) {
        assert!(
            self.problem.pieces == 1 || inputs.0.len() == 1,
            "only a single lane is cut into pieces"
        );
        let (keys, size) = (self.keys, words.len().div_ceil(self.problem.pieces));
        let flip = if self.problem.wanted == Wanted::Top { K::max_value() } else { K::zero() };
        let word = move |index, bits| match Self::HAS_POSITIONS {
            true => ranked(keys.key(bits) ^ flip, index),
            false => W::low(keys.key(bits).wide()),
        };
        each_chunk(words, size, &|piece, words| {
            // SAFETY: the caller's promise.
            vectorised(
                #[inline(always)]
                || unsafe { inputs.read(piece * size, words, word) },
            );
        });
    }

    /// # Safety
    /// The lanes are this problem's, and nothing else touches those of the results. `sorted` has an equal
    /// part for each, which starts with the words of its input that they want.
    unsafe fn store(&self, [inputs, first, second]: [Group<'_>; 3], sorted: &[W]) {
        let (&OrderProblem { wanted, k, pieces, .. }, keys) = (&self.problem, self.keys);
        let (inputs, size) = (inputs.0, k.div_ceil(pieces).max(GRAIN));
        // SAFETY: the caller's promise. No two pieces overlap, and each position is within the lane.
        each(k.div_ceil(size), &|piece| unsafe {
            let places = piece * size..k.min((piece + 1) * size);
            let position = |_, word| position_of(word) as i64;
            if !Self::HAS_POSITIONS {
                let bits = move |_, word: W| keys.bits(K::low(word.wide()));
                vectorised(
                    #[inline(always)]
                    || first.write(places, sorted, bits),
                );
            } else if wanted == Wanted::Top {
                let value = |nth: usize, word| inputs[nth].at::<K>(position_of(word)).read();
                first.write(places.clone(), sorted, value);
                second.write(places, sorted, position);
            } else {
                first.write(places, sorted, position);
            }
        });
        if !Self::HAS_POSITIONS {
            for ((&input, &output), sorted) in inputs.iter().zip(first.0).zip(sorted.chunks(k)) {
                // SAFETY: the caller's promise.
                keys.shared().for_each(|key| unsafe { self.restore(key, [input, output], sorted) });
            }
        }
    }

    /// Copies the elements that share a `key` in their order, since it has lost the sign of a zero or
    /// the bits of a NaN.
    ///
    /// # Safety
    /// Both lanes are as long as the `sorted` keys, and nothing else touches the output.
    unsafe fn restore(&self, key: K, [input, output]: [Lane; 2], sorted: &[W]) {
        let (keys, word) = (self.keys, W::low(key.wide()));
        let mut place = sorted.partition_point(|&other| other < word);
        for index in 0..sorted.len() {
            if sorted.get(place) != Some(&word) {
                break;
            }
            // SAFETY: the caller's promise, and both are within the lane.
            unsafe {
                let bits = input.at::<K>(index).read();
                output.at::<K>(place).write(bits);
                place += usize::from(keys.key(bits) == key);
            }
        }
    }
}
