//! Quicksort on AVX-512. It partitions a vector at a time, and sorts up to 16 vectors with a bitonic
//! network in registers.

use std::arch::x86_64::*;
use std::marker::PhantomData;

use super::keys::Word;
use super::lanes::GRAIN;

const MOST_VECTORS: usize = 16;

/// Whether it beats the other sorts. Shorter lanes are better sorted side by side, and long ones with
/// narrow keys by radix.
pub(super) fn suits(len: usize, key_bytes: usize, word_bytes: usize) -> bool {
    is_available() && matches!(word_bytes, 4 | 8) && len >= 24 && (key_bytes >= 4 || len <= 256)
}

fn is_available() -> bool {
    is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("popcnt")
}

/// Sorts words of 4 or 8 bytes, with the help of as many `spare` ones.
pub(super) fn sort<W: Word>(words: &mut [W], spare: &mut [W], is_parallel: bool) {
    assert!(is_available() && matches!(size_of::<W>(), 4 | 8) && spare.len() == words.len());
    // SAFETY: the processor has the instructions.
    unsafe { Vectors::sort(words, spare, is_parallel, 2 * words.len().max(1).ilog2()) }
}

/// A vector's operations on words `W`. Each takes the instruction for their width.
struct Vectors<W>(PhantomData<W>);

macro_rules! by_width {
    ($narrow:expr, $wide:expr) => {
        if size_of::<W>() == 4 { $narrow } else { $wide }
    };
}

impl<W: Word> Vectors<W> {
    const LANES: usize = size_of::<__m512i>() / size_of::<W>();

    /// After so many `levels` the pivots must have been bad, and the standard library takes over.
    #[target_feature(enable = "avx512f,popcnt")]
    fn sort(words: &mut [W], spare: &mut [W], is_parallel: bool, levels: u32) {
        match words.len().div_ceil(Self::LANES) {
            0 | 1 => return Self::by_network::<1>(words),
            2 => return Self::by_network::<2>(words),
            3..=4 => return Self::by_network::<4>(words),
            5..=8 => return Self::by_network::<8>(words),
            9..=MOST_VECTORS => return Self::by_network::<MOST_VECTORS>(words),
            _ if levels == 0 => return words.sort_unstable(),
            _ => {}
        }
        let pivot = Self::pivot(words);
        let less = Self::partition(words, spare, pivot);
        if less == 0 {
            // The pivot is the least word, and all that equal it are in place once they come first.
            let Some(next) = pivot.checked_add(&W::one()) else { return };
            let equal = Self::partition(words, spare, next);
            return Self::sort(&mut words[equal..], &mut spare[equal..], is_parallel, levels - 1);
        }
        let is_parallel = is_parallel && words.len() > GRAIN;
        let (words, spare) = (words.split_at_mut(less), spare.split_at_mut(less));
        let mut front = || Self::sort(words.0, spare.0, is_parallel, levels - 1);
        let mut back = || Self::sort(words.1, spare.1, is_parallel, levels - 1);
        if is_parallel {
            rayon::join(front, back)
        } else {
            (front(), back())
        };
    }

    /// The median of a sample.
    #[target_feature(enable = "avx512f")]
    fn pivot(words: &[W]) -> W {
        const SAMPLE: usize = 16;
        let step = (words.len() / SAMPLE - 1) | 1;
        let mut sample: [W; SAMPLE] = std::array::from_fn(|nth| words[nth * step + step / 2]);
        by_width!(Self::by_network::<1>(&mut sample), Self::by_network::<2>(&mut sample));
        sample[SAMPLE / 2]
    }

    /// Moves the words below the `pivot` to the front, and counts them.
    #[target_feature(enable = "avx512f,popcnt")]
    fn partition(words: &mut [W], spare: &mut [W], pivot: W) -> usize {
        let (pivots, whole) = (Self::splat(pivot), words.len() / Self::LANES * Self::LANES);
        let (front, back, mut less) = (words.as_mut_ptr(), spare[..whole].as_mut_ptr(), 0);
        for done in (0..whole).step_by(Self::LANES) {
            // SAFETY: `less` is at most `done`, so each access ends within `whole` words. The store to
            // the front overwrites only words that have been loaded.
            unsafe {
                let vector = _mm512_loadu_si512(front.add(done).cast());
                let is_less = by_width!(
                    _mm512_cmplt_epu32_mask(vector, pivots),
                    _mm512_cmplt_epu64_mask(vector, pivots).into()
                );
                _mm512_storeu_si512(front.add(less).cast(), Self::compress(vector, is_less));
                _mm512_storeu_si512(back.add(done - less).cast(), Self::compress(vector, !is_less));
                less += is_less.count_ones() as usize;
            }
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
    #[target_feature(enable = "avx512f")]
    fn by_network<const N: usize>(words: &mut [W]) {
        let (first, len, greatest) = (words.as_mut_ptr(), words.len(), Self::splat(W::max_value()));
        let at = |nth: usize| first.wrapping_add(nth * Self::LANES);
        let held = |nth: usize| {
            ((1_u32 << len.saturating_sub(nth * Self::LANES).min(Self::LANES)) - 1) as u16
        };
        let mut vectors = [greatest; N];
        for (nth, vector) in vectors.iter_mut().enumerate() {
            // SAFETY: the mask leaves out the lanes past the words.
            *vector = unsafe {
                by_width!(
                    _mm512_mask_loadu_epi32(greatest, held(nth), at(nth).cast()),
                    _mm512_mask_loadu_epi64(greatest, held(nth) as u8, at(nth).cast())
                )
            };
        }
        // Each round merges sorted runs in pairs. It mirrors one run of a pair, and then halves the distance.
        macro_rules! rounds {
            ($($mirror:literal: $($distance:literal)*;)*) => {$(
                if $mirror < N * Self::LANES {
                    Self::exchange::<N, $mirror>(&mut vectors);
                    $(Self::exchange::<N, $distance>(&mut vectors);)*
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
        for (nth, vector) in vectors.into_iter().enumerate() {
            // SAFETY: as for the loads.
            unsafe {
                by_width!(
                    _mm512_mask_storeu_epi32(at(nth).cast(), held(nth), vector),
                    _mm512_mask_storeu_epi64(at(nth).cast(), held(nth) as u8, vector)
                )
            }
        }
    }

    /// Puts each word in order with the one whose position differs from its own in these `BITS`.
    #[inline]
    #[target_feature(enable = "avx512f")]
    fn exchange<const N: usize, const BITS: usize>(vectors: &mut [__m512i; N]) {
        let (old, top_bit) = (*vectors, 1 << BITS.ilog2());
        let lanes = by_width!(
            _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15),
            _mm512_setr_epi64(0, 1, 2, 3, 4, 5, 6, 7)
        );
        let partners = _mm512_xor_si512(lanes, Self::splat(W::low((BITS % Self::LANES) as u128)));
        let later_lanes = const { lanes_with_bit(BITS.ilog2()) };
        for (nth, vector) in vectors.iter_mut().enumerate() {
            let is_later = match (nth * Self::LANES) & top_bit {
                _ if top_bit < Self::LANES => later_lanes,
                0 => 0,
                _ => u16::MAX,
            };
            let (ours, theirs) = (old[nth], old[(nth ^ (BITS / Self::LANES)) % N]);
            *vector = by_width!(
                {
                    let theirs = _mm512_permutexvar_epi32(partners, theirs);
                    _mm512_mask_max_epu32(_mm512_min_epu32(ours, theirs), is_later, ours, theirs)
                },
                {
                    let theirs = _mm512_permutexvar_epi64(partners, theirs);
                    _mm512_mask_max_epu64(
                        _mm512_min_epu64(ours, theirs),
                        is_later as u8,
                        ours,
                        theirs,
                    )
                }
            );
        }
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    fn compress(vector: __m512i, kept: u16) -> __m512i {
        by_width!(
            _mm512_maskz_compress_epi32(kept, vector),
            _mm512_maskz_compress_epi64(kept as u8, vector)
        )
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    fn splat(word: W) -> __m512i {
        by_width!(_mm512_set1_epi32(word.wide() as i32), _mm512_set1_epi64(word.wide() as i64))
    }
}

/// The mask of the lanes whose number has this `bit`.
const fn lanes_with_bit(bit: u32) -> u16 {
    [0xaaaa, 0xcccc, 0xf0f0, 0xff00][bit as usize % 4]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check<W: Word + std::fmt::Debug>() {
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
            sort(&mut words, &mut vec![W::zero(); len], true);
            assert_eq!(words, expected);
        }
    }

    #[test]
    fn every_length_and_pattern_is_sorted() {
        if is_available() {
            check::<u32>();
            check::<u64>();
        }
    }
}
