//! AVX-512, for words of 4 or 8 bytes.

use std::arch::x86_64::*;

use super::{Vector, Word};

/// Chooses an instruction for the width of the words `W`.
macro_rules! by_width {
    ($narrow:expr, $wide:expr) => {
        if size_of::<W>() == 4 { $narrow } else { $wide }
    };
}

#[derive(Clone, Copy)]
pub(super) struct Avx512(__m512i);

impl<W: Word> Vector<W> for Avx512 {
    fn is_available() -> bool {
        matches!(size_of::<W>(), 4 | 8)
            && is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("popcnt")
    }

    #[target_feature(enable = "avx512f,popcnt")]
    unsafe fn enabled(work: impl FnOnce()) {
        work();
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn splat(word: W) -> Self {
        let word = word.wide();
        Self(by_width!(_mm512_set1_epi32(word as i32), _mm512_set1_epi64(word as i64)))
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn load(from: *const W, count: usize) -> Self {
        let (greatest, held) = (_mm512_set1_epi32(-1), first_lanes(count));
        // SAFETY: the caller's promise.
        Self(unsafe {
            by_width!(
                _mm512_mask_loadu_epi32(greatest, held, from.cast()),
                _mm512_mask_loadu_epi64(greatest, held as u8, from.cast())
            )
        })
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn store(self, to: *mut W, count: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            by_width!(
                _mm512_mask_storeu_epi32(to.cast(), first_lanes(count), self.0),
                _mm512_mask_storeu_epi64(to.cast(), first_lanes(count) as u8, self.0)
            )
        }
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn below(self, other: Self) -> u16 {
        by_width!(
            _mm512_cmplt_epu32_mask(self.0, other.0),
            _mm512_cmplt_epu64_mask(self.0, other.0).into()
        )
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn compressed(self, kept: u16) -> Self {
        Self(by_width!(
            _mm512_maskz_compress_epi32(kept, self.0),
            _mm512_maskz_compress_epi64(kept as u8, self.0)
        ))
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn swapped(self, bits: usize) -> Self {
        let lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
        let bits = _mm512_set1_epi32(by_width!(bits, 2 * bits) as i32);
        Self(_mm512_permutexvar_epi32(_mm512_xor_si512(lanes, bits), self.0))
    }

    #[inline]
    #[target_feature(enable = "avx512f")]
    unsafe fn ordered(self, other: Self, later: u16) -> Self {
        let (ours, theirs) = (self.0, other.0);
        Self(by_width!(
            _mm512_mask_max_epu32(_mm512_min_epu32(ours, theirs), later, ours, theirs),
            _mm512_mask_max_epu64(_mm512_min_epu64(ours, theirs), later as u8, ours, theirs)
        ))
    }
}

#[inline]
fn first_lanes(count: usize) -> u16 {
    ((1_u32 << count) - 1) as u16
}
