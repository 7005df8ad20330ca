//! A radix sort of lists that fit in a tile. Short ones share a tile, and their numbers are one more digit.

use kernweave_jit::build::Value;

use super::keys::RADIX;
use super::lists::{Format, Record};
use super::ranking::{Ranking, THREADS, most_items, places};
use super::{Job, Sorter};

/// What a pass costs beside its ranking, in the time that one more item would add.
const PASS_OVERHEAD: usize = 2;

/// The registers of a longer tile would keep other groups off the multiprocessor.
const SHARED_TILE: usize = 8 * THREADS;

impl Sorter<'_> {
    /// The most elements in a tile.
    pub(super) fn tile_len(&self, job: &Job) -> usize {
        THREADS * most_items(job.format.words(), self.capabilities)
    }

    pub(super) fn sort_in_tiles(&mut self, job: &Job) {
        let (&Job { len, count, .. }, rows, keys) = (job, self.matrix.rows, job.format.keys);
        let sharing = self.lists_in_tile(job);
        let (items, passes) =
            ((sharing * len).div_ceil(THREADS), keys.digits() + usize::from(sharing > 1));
        // A record's position is its first place in the tile.
        let format = Format { keys, has_position: job.format.has_position || sharing > 1 };
        let kernel = self.kernel(job, "tile", [rows.div_ceil(sharing), THREADS], |lists| {
            let (builder, index) = (lists.emitter.builder, lists.emitter.index);
            builder.set_resident_groups(if items <= 8 { 4 } else { 3 });
            let ranking = Ranking::new(builder, items, format.words(), self.capabilities);
            let (places, first_row) =
                (places(builder, items), builder.group_index().cast(index) * sharing);
            let load = |place| {
                let place = Value::cast(place, index);
                let row = first_row + (place / len).at_most(sharing - 1);
                lists.load(&job.source, row.at_most(rows - 1), place % len)
            };
            let held = Vec::from_iter(places.iter().map(|&position| {
                let bits =
                    position.lt(sharing * len).select(load(position).bits, keys.last(builder));
                Vec::from_iter(
                    format
                        .pack(Record { bits, position })
                        .into_iter()
                        .map(|it| builder.variable(it)),
                )
            }));
            let records = || {
                Vec::from_iter(
                    held.iter().map(|it| Vec::from_iter(it.iter().map(|word| word.get()))),
                )
            };

            builder.repeat(builder.integer(index, passes), |pass| {
                let records = records();
                let digits = Vec::from_iter(records.iter().zip(&places).map(|(words, &place)| {
                    let Record { bits, position } = format.unpack(words, place);
                    pass.lt(keys.digits())
                        .select(keys.digit(bits, pass), (position / len).at_most(sharing))
                }));
                let ordered = ranking.reorder(&records, &digits, |_| ());
                held.iter().flatten().zip(ordered.concat()).for_each(|(held, word)| held.set(word));
            });

            for (words, &place) in records().iter().zip(&places) {
                let (record, place) = (format.unpack(words, place), place.cast(index));
                let (row, rank) = (first_row + place / len, place % len);
                builder.when(place.lt(sharing * len) & row.lt(rows) & rank.lt(count), || {
                    lists.store(
                        job.sink,
                        row,
                        rank,
                        Record { position: load(record.position).position, ..record },
                    );
                });
            }
        });
        self.kernels.push(kernel);
    }

    /// As many as fit and leave no unit idle, if that is worth the further pass.
    fn lists_in_tile(&self, job: &Job) -> usize {
        let shared = Job { format: Format { has_position: true, ..job.format }, ..job.clone() };
        let most = (self.tile_len(&shared).min(SHARED_TILE) / job.len)
            .min(self.matrix.rows / self.capabilities.units)
            .clamp(1, RADIX - 1);
        let cost = |lists: usize, passes: usize| {
            passes * ((lists * job.len).div_ceil(THREADS) + PASS_OVERHEAD)
        };
        let digits = job.format.keys.digits();
        if cost(most, digits + 1) < most * cost(1, digits) { most } else { 1 }
    }
}
