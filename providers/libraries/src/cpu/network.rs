//! Sorts short lanes side by side with a sorting network, one in each element of a vector.

use pulp::{Arch, Simd, WithSimd};

use super::group::MOST_LANES;
use super::keys::Word;

/// The lanes that are sorted at once.
pub(super) const WIDTH: usize = MOST_LANES;

/// Whether a network beats sorting each of `count` lanes apart. Its cost for each element grows
/// with the square of `log(len)`, and that of a radix sort with the key's bytes.
pub(super) fn suits(count: usize, len: usize, key_bytes: usize, word_bytes: usize) -> bool {
    count >= WIDTH && len <= 128 * key_bytes && word_bytes <= 8
}

/// Sorts each of the lanes that follow one another in `words`, which are as long as `rows`.
pub(super) fn sort<W: Word>(words: &mut [W], rows: &mut [[W; WIDTH]]) {
    for (nth, lane) in words.chunks(rows.len()).enumerate().take(WIDTH) {
        rows.iter_mut().zip(lane).for_each(|(row, &word)| row[nth] = word);
    }
    Arch::new().dispatch(MergeExchange(rows));
    for (nth, lane) in words.chunks_mut(rows.len()).enumerate().take(WIDTH) {
        rows.iter().zip(lane).for_each(|(row, word)| *word = row[nth]);
    }
}

/// Batcher's network for any length, with the letters of Knuth's Algorithm 5.2.2M.
struct MergeExchange<'r, W>(&'r mut [[W; WIDTH]]);

impl<W: Word> WithSimd for MergeExchange<'_, W> {
    type Output = ();

    // Inlined, so that it is compiled for each set of vector instructions.
    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) {
        let rows = self.0;
        let top = rows.len().next_power_of_two() / 2;
        let mut p = top;
        while p > 0 {
            let (mut q, mut r, mut d) = (top, 0, p);
            loop {
                let mut i = r;
                while i + d < rows.len() {
                    let (lows, highs) = rows.split_at_mut(i + d);
                    exchange(lows[i..i + p].as_flattened_mut(), highs.as_flattened_mut());
                    i += 2 * p;
                }
                if q == p {
                    break;
                }
                (d, q, r) = (q - p, q / 2, p);
            }
            p /= 2;
        }
    }
}

/// It takes whole runs of rows: a loop of a fixed length would be unrolled, and for `u64` not vectorised.
#[inline(always)]
fn exchange<W: Word>(lows: &mut [W], highs: &mut [W]) {
    for (low, high) in lows.iter_mut().zip(highs) {
        (*low, *high) = ((*low).min(*high), (*low).max(*high));
    }
}
