//! AVX2, for words of 4 bytes. It has no minimum of wider ones, and then loses to the scalar sorts.

use std::arch::x86_64::*;

use super::{Vector, Word};

#[derive(Clone, Copy)]
pub(super) struct Avx2(__m256i);

/// For each mask, the numbers of its lanes, in a byte each.
static LANES_OF: [u64; 256] = {
    let (mut table, mut mask) = ([0; 256], 1_usize);
    while mask < 256 {
        table[mask] = table[mask & (mask - 1)] << 8 | mask.trailing_zeros() as u64;
        mask += 1;
    }
    table
};

#[inline]
#[target_feature(enable = "avx2")]
fn lane_numbers() -> __m256i {
    _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7)
}

#[inline]
#[target_feature(enable = "avx2")]
fn first_lanes(count: usize) -> __m256i {
    _mm256_cmpgt_epi32(_mm256_set1_epi32(count as i32), lane_numbers())
}

impl<W: Word> Vector<W> for Avx2 {
    fn is_available() -> bool {
        size_of::<W>() == 4
            && is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("popcnt")
    }

    #[target_feature(enable = "avx2,popcnt")]
    unsafe fn enabled(work: impl FnOnce()) {
        work();
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn splat(word: W) -> Self {
        Self(_mm256_set1_epi32(word.wide() as i32))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn load(from: *const W, count: usize) -> Self {
        // SAFETY: the caller's promise.
        let words = unsafe { _mm256_maskload_epi32(from.cast(), first_lanes(count)) };
        Self(_mm256_blendv_epi8(_mm256_set1_epi32(-1), words, first_lanes(count)))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn store(self, to: *mut W, count: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            // A masked store is slow on AMD's cores.
            match count {
                0 => {}
                8 => _mm256_storeu_si256(to.cast(), self.0),
                _ => _mm256_maskstore_epi32(to.cast(), first_lanes(count), self.0),
            }
        }
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn below(self, other: Self) -> u16 {
        // There is no unsigned comparison.
        let is_not_below = _mm256_cmpeq_epi32(_mm256_max_epu32(self.0, other.0), self.0);
        _mm256_movemask_ps(_mm256_castsi256_ps(is_not_below)) as u16 ^ 0xff
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn compressed(self, kept: u16) -> Self {
        let lanes = _mm_cvtsi64_si128(LANES_OF[usize::from(kept as u8)] as i64);
        Self(_mm256_permutevar8x32_epi32(self.0, _mm256_cvtepu8_epi32(lanes)))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn swapped(self, bits: usize) -> Self {
        let partners = _mm256_xor_si256(lane_numbers(), _mm256_set1_epi32(bits as i32));
        Self(_mm256_permutevar8x32_epi32(self.0, partners))
    }

    #[inline]
    #[target_feature(enable = "avx2")]
    unsafe fn ordered(self, other: Self, later: u16) -> Self {
        let bits = _mm256_sllv_epi32(_mm256_set1_epi32(1), lane_numbers());
        let is_later =
            _mm256_cmpeq_epi32(_mm256_and_si256(_mm256_set1_epi32(later.into()), bits), bits);
        let (least, most) = (_mm256_min_epu32(self.0, other.0), _mm256_max_epu32(self.0, other.0));
        Self(_mm256_blendv_epi8(least, most, is_later))
    }
}
