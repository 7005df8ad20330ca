//! Sorts words: by radix where that is faster than the standard library, which is for many short keys.

use std::ops::Range;

use rayon::prelude::*;

use super::keys::Word;
use super::lanes::{each, each_chunk};

/// For one piece of the words: how many have each value of a byte, or where the next of them goes.
pub(super) type Counts = [usize; 256];

/// Whether [`by_radix`] beats [`by_comparison`]. Each byte takes a pass, which has a fixed cost too.
pub(super) fn suits(len: usize, key_bytes: usize) -> bool {
    key_bytes <= 4 && len >= 64 * key_bytes
}

pub(super) fn by_comparison<W: Word>(words: &mut [W], pieces: usize) {
    if pieces > 1 { words.par_sort_unstable() } else { words.sort_unstable() }
}

/// A stable sort by the `bytes` of each word, least significant first. It goes back and forth between
/// `words` and `spare`. A thread works for each of `counts`.
pub(super) fn by_radix<'w, W: Word>(
    mut words: &'w mut [W],
    mut spare: &'w mut [W],
    bytes: Range<usize>,
    counts: &mut [Counts],
) {
    assert_eq!(words.len(), spare.len());
    let (len, pieces, home) = (words.len(), counts.len(), words.as_ptr());
    for byte in bytes {
        let digit = move |word: W| usize::from((word >> (8 * byte)).wide() as u8);
        let piece = |nth: usize| &words[nth * len / pieces..(nth + 1) * len / pieces];
        each_chunk(counts, 1, &|nth, counts| {
            let counts = &mut counts[0];
            counts.fill(0);
            piece(nth).iter().for_each(|&word| counts[digit(word)] += 1);
        });
        if counts.iter().map(|counts| counts[digit(words[0])]).sum::<usize>() == len {
            continue;
        }
        let mut place = 0;
        for value in 0..256 {
            for counts in &mut *counts {
                place += std::mem::replace(&mut counts[value], place);
            }
        }
        let address = spare.as_mut_ptr().expose_provenance();
        each(pieces, &|nth| {
            let target = std::ptr::with_exposed_provenance_mut::<W>(address);
            let (mut places, digit) = (counts[nth], digit);
            for &word in piece(nth) {
                let place = &mut places[digit(word)];
                // SAFETY: the counts give each word a place of its own below `len`.
                unsafe { target.add(*place).write(word) };
                *place += 1;
            }
        });
        std::mem::swap(&mut words, &mut spare);
    }
    if words.as_ptr() != home {
        let size = len.div_ceil(pieces);
        each_chunk(spare, size, &|nth, to| to.copy_from_slice(&words[nth * size..][..to.len()]));
    }
}
