//! Reads and writes neighbouring lanes together. Where a lane's elements lie far apart, a cache line
//! then serves them all.

use std::ops::Range;

use super::lanes::Lane;

/// The most lanes in a group: a cache line of `f32`.
pub(super) const MOST_LANES: usize = 16;

/// The first-level cache. Lines that lie a multiple of a way's bytes apart compete for its few ways.
const WAYS: usize = 8;
const WAY_BYTES: usize = 4096;
const LINE_BYTES: usize = 64;

/// Short lanes are grouped up to so many elements, which pay for setting up a group.
const WORTHWHILE: usize = 512;

/// How many of a thread's `count` lanes it takes at a time. Each operand gives a stride, and its elements' bytes.
pub(super) fn group_size([count, len]: [usize; 2], operands: &[[usize; 2]]) -> usize {
    let must_share = operands.iter().any(|&[stride, bytes]| loses_its_lines(len, stride, bytes));
    count.min(if must_share { count } else { WORTHWHILE / len }).clamp(1, MOST_LANES)
}

/// Whether the cache lines of a lane are gone before its neighbours come to use them.
fn loses_its_lines(len: usize, stride: usize, bytes: usize) -> bool {
    let alignment = 1_usize << ((stride * bytes) | WAY_BYTES).trailing_zeros();
    stride > 1 && len * alignment.max(LINE_BYTES) > WAYS * WAY_BYTES
}

/// Room for a group of each operand. It is filled in place, since short lanes would notice a copy.
pub(super) struct Groups<const OPERANDS: usize>([[Lane; MOST_LANES]; OPERANDS]);

impl<const OPERANDS: usize> Groups<OPERANDS> {
    pub fn new(any: [Lane; OPERANDS]) -> Self {
        Self(any.map(|lane| [lane; MOST_LANES]))
    }

    /// Takes up to [`MOST_LANES`], each of which gives a lane of every operand.
    pub fn of(
        &mut self,
        lanes: impl ExactSizeIterator<Item = [Lane; OPERANDS]>,
    ) -> [Group<'_>; OPERANDS] {
        let count = lanes.len();
        for (place, lanes) in lanes.enumerate() {
            self.0.iter_mut().zip(lanes).for_each(|(group, lane)| group[place] = lane);
        }
        self.0.each_ref().map(|lanes| Group(&lanes[..count]))
    }
}

/// Some lanes of one operand.
#[derive(Clone, Copy)]
pub(super) struct Group<'l>(pub &'l [Lane]);

impl Group<'_> {
    /// Fills an equal part of `items` from each lane, with what `convert` makes of each index and element
    /// from the `first` on.
    ///
    /// # Safety
    /// Each lane has those elements, of the type `E`, and nothing writes them.
    #[inline(always)]
    pub unsafe fn read<E: Copy, T>(
        self,
        first: usize,
        items: &mut [T],
        convert: impl Fn(usize, E) -> T + Copy,
    ) {
        let len = items.len() / self.0.len();
        for run in self.runs::<E>(0..len) {
            let start = first + run.start;
            for (nth, lane) in self.0.iter().enumerate() {
                let items = &mut items[nth * len..][run.clone()];
                // SAFETY: the caller's promise.
                unsafe {
                    lane.skip(start).read(items, move |index, it| convert(start + index, it))
                };
            }
        }
    }

    /// Writes the `places` of each lane from its equal part of `items`. `convert` is given the lane's number.
    ///
    /// # Safety
    /// Each lane has those places, of the type `E`, and nothing else touches them.
    #[inline(always)]
    pub unsafe fn write<E, T: Copy>(
        self,
        places: Range<usize>,
        items: &[T],
        convert: impl Fn(usize, T) -> E + Copy,
    ) {
        let pitch = items.len() / self.0.len();
        for run in self.runs::<E>(places) {
            for (nth, lane) in self.0.iter().enumerate() {
                let items = &items[nth * pitch..][run.clone()];
                // SAFETY: the caller's promise.
                unsafe { lane.skip(run.start).write(items, move |item| convert(nth, item)) };
            }
        }
    }

    /// The parts of some `places` that the lanes go through in turns.
    #[inline(always)]
    fn runs<E>(self, places: Range<usize>) -> impl Iterator<Item = Range<usize>> + use<E> {
        let take_turns =
            self.0.len() > 1 && loses_its_lines(places.len(), self.0[0].stride(), size_of::<E>());
        let (len, end) = (if take_turns { WAYS } else { places.len() }, places.end);
        places.step_by(len).map(move |start| start..end.min(start + len))
    }
}
