//! Finds the greatest elements of a lane in one pass, with room for few more than are wanted.

use std::ops::Range;

use super::keys::{Keys, Word, key_of, ranked};
use super::lanes::{Lane, each_chunk};
use super::radix::by_comparison;

/// The elements that are passed over with one branch.
const BLOCK: usize = 32;

/// The words that [`greatest`] needs for each thread.
pub(super) fn room(k: usize) -> usize {
    (2 * k).max(BLOCK) + BLOCK
}

/// Starts `words` with the `k` greatest elements in order, each [`ranked`] by its inverted key. A thread
/// takes a piece of the lane for each [`room`] in them, and no piece may be shorter than `k`.
///
/// # Safety
/// The lane has `len` elements of the width of `K`.
pub(super) unsafe fn greatest<K: Word, W: Word>(
    lane: Lane,
    len: usize,
    keys: Keys<K>,
    k: usize,
    words: &mut [W],
) {
    let pieces = words.len() / room(k);
    each_chunk(words, room(k), &|nth, words| {
        let [start, end] = [nth, nth + 1].map(|nth| nth * len / pieces);
        // SAFETY: the caller's promise.
        unsafe { sift(lane, start..end, keys, k, words) };
    });
    if pieces > 1 {
        (1..pieces).for_each(|nth| words.copy_within(nth * room(k)..nth * room(k) + k, nth * k));
        words[..pieces * k].select_nth_unstable(k - 1);
    }
    by_comparison(&mut words[..k], pieces);
}

/// Leaves the `k` greatest elements of a `range` at the start of `words`, in any order.
///
/// # Safety
/// The lane has those elements, of the width of `K`.
unsafe fn sift<K: Word, W: Word>(
    lane: Lane,
    range: Range<usize>,
    keys: Keys<K>,
    k: usize,
    words: &mut [W],
) {
    let (mut block, mut kept) = ([K::zero(); BLOCK], 0);
    // The last of the best `k` at the latest cut. An equal element comes later, and so loses.
    let mut bar = None;
    for first in range.clone().step_by(BLOCK) {
        let block = &mut block[..BLOCK.min(range.end - first)];
        // SAFETY: the caller's promise.
        unsafe { lane.skip(first).read(block, |_, bits| !keys.key(bits)) };
        let passes = |key: K| bar.is_none_or(|bar| key < bar);
        if !block.iter().fold(false, |any, &key| any | passes(key)) {
            continue;
        }
        for (index, &key) in block.iter().enumerate() {
            words[kept] = ranked(key, first + index);
            kept += usize::from(passes(key));
        }
        if kept + BLOCK >= words.len() {
            bar = Some(key_of(*words[..kept].select_nth_unstable(k - 1).1));
            kept = k;
        }
    }
    words[..kept].select_nth_unstable(k - 1);
}
