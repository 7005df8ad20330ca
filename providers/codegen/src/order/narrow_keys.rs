//! A radix sort in shared memory, with a group for each list. Its passes cost the same at any length,
//! where a network's grow, so it wins for long lists of few digits.

use super::ranking::{Ranking, THREADS, USUAL_ITEMS, most_items, places};
use super::{Job, Sorter};

/// At this length a network's pass costs as much as one digit, and at four times it as two.
const EVEN_LEN: usize = 512;

impl Sorter<'_> {
    pub(super) fn has_narrow_keys(&self, job: &Job) -> bool {
        let items = most_items(job.format.words(), self.capabilities).min(USUAL_ITEMS);
        job.len > EVEN_LEN * job.format.keys.digits().pow(2) && job.len <= THREADS * items
    }

    pub(super) fn sort_narrow_keys(&mut self, job: &Job) {
        let &Job { format, len, count, .. } = job;
        let (keys, items) = (format.keys, len.div_ceil(THREADS));
        let kernel = self.kernel(job, "digits", [self.matrix.rows, THREADS], |lists| {
            let (builder, index) = (lists.emitter.builder, lists.emitter.index);
            builder.set_resident_groups(if items <= 8 { 4 } else { 3 });
            let ranking = Ranking::new(builder, items, format.words(), self.capabilities);
            let (places, row) = (places(builder, items), builder.group_index().cast(index));
            let padded = |&place| format.pack(lists.load_padded(&job.source, row, place, len));
            let mut records = Vec::from_iter(places.iter().map(padded));
            for pass in (0..keys.digits()).map(|pass| builder.integer(index, pass)) {
                let digits = Vec::from_iter(records.iter().map(|words| keys.digit(words[0], pass)));
                records = ranking.reorder(&records, &digits, |_| ());
            }
            for (words, &place) in records.iter().zip(&places) {
                builder.when(place.lt(count), || {
                    lists.store(job.sink, row, place.cast(index), format.unpack(words, place));
                });
            }
        });
        self.kernels.push(kernel);
    }
}
