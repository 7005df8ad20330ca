//! Quicksort on x86's vectors. It partitions a vector at a time, and sorts up to 16 vectors with a
//! bitonic network.

mod avx2;
mod avx512;

use std::marker::PhantomData;

use avx2::Avx2;
use avx512::Avx512;

use super::keys::Word;
use super::lanes::GRAIN;

const MOST_VECTORS: usize = 16;

/// Words `W`, side by side. A mask has a bit for each lane.
///
/// # Safety
/// Its unsafe functions may be called only if it [`is_available`](Self::is_available).
trait Vector<W>: Copy {
    const LANES: usize = size_of::<Self>() / size_of::<W>();

    fn is_available() -> bool;
    /// Runs `work` where the compiler may use the instructions.
    unsafe fn enabled(work: impl FnOnce());
    unsafe fn splat(word: W) -> Self;
    /// Reads `count` words, and fills the other lanes with the greatest word.
    unsafe fn load(from: *const W, count: usize) -> Self;
    /// Writes `count` words.
    unsafe fn store(self, to: *mut W, count: usize);
    /// The lanes that are less than the `other`'s.
    unsafe fn below(self, other: Self) -> u16;
    /// Moves the `kept` lanes to the front.
    unsafe fn compressed(self, kept: u16) -> Self;
    /// Swaps the lanes whose numbers differ in these `bits`.
    unsafe fn swapped(self, bits: usize) -> Self;
    /// The greater of the two in the `later` lanes, and the lesser in the others.
    unsafe fn ordered(self, other: Self, later: u16) -> Self;
}

/// Whether it beats the other sorts. Shorter lanes are better sorted side by side, as are all that
/// a network takes if the vectors are narrow. Long lanes with narrow keys are better sorted by radix.
pub(super) fn suits(len: usize, key_bytes: usize, word_bytes: usize, network_suits: bool) -> bool {
    let has_vectors = match word_bytes {
        4 | 8 if <Avx512 as Vector<u32>>::is_available() => true,
        4 => <Avx2 as Vector<u32>>::is_available() && !network_suits,
        _ => false,
    };
    has_vectors && len >= 24 && (key_bytes >= 4 || len <= 256)
}

/// Sorts words that it [`suits`], with the help of as many `spare` ones.
pub(super) fn sort<W: Word>(words: &mut [W], spare: &mut [W], is_parallel: bool) {
    if <Avx512 as Vector<W>>::is_available() {
        sort_on::<W, Avx512>(words, spare, is_parallel);
    } else {
        sort_on::<W, Avx2>(words, spare, is_parallel);
    }
}

fn sort_on<W: Word, V: Vector<W>>(words: &mut [W], spare: &mut [W], is_parallel: bool) {
    assert!(V::is_available() && spare.len() == words.len());
    Quicksort::<W, V>(PhantomData).sort(words, spare, is_parallel, 2 * words.len().max(1).ilog2());
}

/// There is one only if the vectors `V` are available.
#[derive(Clone, Copy)]
struct Quicksort<W, V>(PhantomData<fn(W, V)>);

impl<W: Word, V: Vector<W>> Quicksort<W, V> {
    /// After so many `levels` the pivots must have been bad, and the standard library takes over.
    fn sort(self, words: &mut [W], spare: &mut [W], is_parallel: bool, levels: u32) {
        match words.len().div_ceil(V::LANES) {
            0 | 1 => return self.by_network::<1>(words),
            2 => return self.by_network::<2>(words),
            3..=4 => return self.by_network::<4>(words),
            5..=8 => return self.by_network::<8>(words),
            9..=MOST_VECTORS => return self.by_network::<MOST_VECTORS>(words),
            _ if levels == 0 => return words.sort_unstable(),
            _ => {}
        }
        let pivot = self.pivot(words);
        let less = self.partition(words, spare, pivot);
        if less == 0 {
            // The pivot is the least word, and all that equal it are in place once they come first.
            let Some(next) = pivot.checked_add(&W::one()) else { return };
            let equal = self.partition(words, spare, next);
            return self.sort(&mut words[equal..], &mut spare[equal..], is_parallel, levels - 1);
        }
        let is_parallel = is_parallel && words.len() > GRAIN;
        let (words, spare) = (words.split_at_mut(less), spare.split_at_mut(less));
        let mut front = || self.sort(words.0, spare.0, is_parallel, levels - 1);
        let mut back = || self.sort(words.1, spare.1, is_parallel, levels - 1);
        if is_parallel {
            rayon::join(front, back)
        } else {
            (front(), back())
        };
    }

    /// The median of a sample.
    fn pivot(self, words: &[W]) -> W {
        const SAMPLE: usize = 16;
        let step = (words.len() / SAMPLE - 1) | 1;
        let mut sample: [W; SAMPLE] = std::array::from_fn(|nth| words[nth * step + step / 2]);
        self.sort(&mut sample, &mut [], false, 0);
        sample[SAMPLE / 2]
    }

    /// Moves the words below the `pivot` to the front, and counts them.
    fn partition(self, words: &mut [W], spare: &mut [W], pivot: W) -> usize {
        let whole = words.len() / V::LANES * V::LANES;
        let (front, back, mut less) = (words.as_mut_ptr(), spare[..whole].as_mut_ptr(), 0);
        // SAFETY: the vectors are available. `count` is at most `done`, so each access ends within
        // `whole` words. The store to the front overwrites only words that have been loaded.
        unsafe {
            V::enabled(
                #[inline(always)]
                || {
                    let (pivots, mut count) = (V::splat(pivot), 0);
                    for done in (0..whole).step_by(V::LANES) {
                        let vector = V::load(front.add(done), V::LANES);
                        let is_less = vector.below(pivots);
                        vector.compressed(is_less).store(front.add(count), V::LANES);
                        vector.compressed(!is_less).store(back.add(done - count), V::LANES);
                        count += is_less.count_ones() as usize;
                    }
                    less = count;
                },
            );
        }
        for done in whole..words.len() {
            let word = words[done];
            (words[less], spare[done - less]) = (word, word);
            less += usize::from(word < pivot);
        }
        let others = &mut words[less..];
        others.copy_from_slice(&spare[..others.len()]);
        less
    }

    /// Sorts up to `N` vectors of words.
    fn by_network<const N: usize>(self, words: &mut [W]) {
        let (first, len) = (words.as_mut_ptr(), words.len());
        let at = move |nth: usize| first.wrapping_add(nth * V::LANES);
        let held = move |nth: usize| len.saturating_sub(nth * V::LANES).min(V::LANES);
        // SAFETY: the vectors are available, and each access leaves out the lanes past the words.
        unsafe {
            V::enabled(
                #[inline(always)]
                || {
                    let mut vectors = [V::splat(W::max_value()); N];
                    for (nth, vector) in vectors.iter_mut().enumerate() {
                        *vector = V::load(at(nth), held(nth));
                    }
                    self.merge_all(&mut vectors);
                    for (nth, vector) in vectors.into_iter().enumerate() {
                        vector.store(at(nth), held(nth));
                    }
                },
            );
        }
    }

    /// Each round merges sorted runs in pairs. It mirrors one run of a pair, and then halves the distance.
    #[inline(always)]
    fn merge_all<const N: usize>(self, vectors: &mut [V; N]) {
        macro_rules! rounds {
            ($($mirror:literal: $($distance:literal)*;)*) => {$(
                if const { $mirror < N * V::LANES } {
                    self.exchange::<N, $mirror>(vectors);
                    $(self.exchange::<N, $distance>(vectors);)*
                }
            )*};
        }
        rounds! {
            1:;
            3: 1;
            7: 2 1;
            15: 4 2 1;
            31: 8 4 2 1;
            63: 16 8 4 2 1;
            127: 32 16 8 4 2 1;
            255: 64 32 16 8 4 2 1;
        }
    }

    /// Puts each word in order with the one whose position differs from its own in these `BITS`.
    #[inline(always)]
    fn exchange<const N: usize, const BITS: usize>(self, vectors: &mut [V; N]) {
        let (old, top_bit) = (*vectors, 1 << BITS.ilog2());
        for (nth, vector) in vectors.iter_mut().enumerate() {
            let later = match (nth * V::LANES) & top_bit {
                _ if top_bit < V::LANES => const { lanes_with_bit(BITS.ilog2()) },
                0 => 0,
                _ => u16::MAX,
            };
            let theirs = old[(nth ^ (BITS / V::LANES)) % N];
            // SAFETY: the vectors are available.
            *vector = unsafe { old[nth].ordered(theirs.swapped(BITS % V::LANES), later) };
        }
    }
}

/// The mask of the lanes whose number has this `bit`.
const fn lanes_with_bit(bit: u32) -> u16 {
    [0xaaaa, 0xcccc, 0xf0f0, 0xff00][bit as usize % 4]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check<W: Word + std::fmt::Debug, V: Vector<W>>() {
        if !V::is_available() {
            return;
        }
        let scrambled = |nth: usize| (nth as u128 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 7;
        let patterns: [&dyn Fn(usize) -> u128; 5] = [
            &scrambled,
            &|nth| scrambled(nth) % 3,
            &|nth| u128::MAX - scrambled(nth) % 2,
            &|nth| nth as u128,
            &|nth| u128::MAX - (nth % 37) as u128,
        ];
        for (len, pattern) in (0..300).chain([40_001]).flat_map(|it| patterns.map(|f| (it, f))) {
            let mut words = Vec::from_iter((0..len).map(|nth| W::low(pattern(nth))));
            let mut expected = words.clone();
            expected.sort_unstable();
            sort_on::<W, V>(&mut words, &mut vec![W::zero(); len], true);
            assert_eq!(words, expected);
        }
    }

    #[test]
    fn every_length_and_pattern_is_sorted() {
        check::<u32, Avx2>();
        check::<u32, Avx512>();
        check::<u64, Avx512>();
    }
}
