//! A radix sort of long lists, least significant digit first.
//!
//! A list is split among groups. In each pass they count their digits, a second kernel sums the counts
//! over the groups, and a third orders each tile and writes it out in runs. No group waits for another.
//! The number of a pass lies in the workspace, so that passes share their compiled code.

use std::sync::Arc;

use kernweave_jit::build::{IntoValue, Value};
use kernweave_jit::ir::{AtomicOp, Kernel, Space, Type};

use super::keys::RADIX;
use super::lists::{Buffer, Lists, Record};
use super::ranking::{Bucket, Ranking, THREADS};
use super::{Job, Sorter};
use crate::reduction::Team;

/// Whole waves, whether a unit holds two groups or three.
const GROUPS_PER_UNIT: usize = 6;

struct Passes<'s> {
    sorter: &'s Sorter<'s>,
    job: &'s Job,
    /// The elements in a tile, the tiles in a part, and the parts in a list.
    tile: usize,
    tiles: usize,
    splits: usize,
    /// Two halves, which passes write by turns.
    buffer: Buffer,
    /// Where the counts start: by list, digit and part, with one more for all parts.
    counts: usize,
    /// The word with the number of this pass. That of the next follows it.
    number: usize,
}

/// What one group does in a pass.
struct Part<'b> {
    row: Value<'b>,
    split: Value<'b>,
    pass: Value<'b>,
}

impl Sorter<'_> {
    pub(super) fn sort_in_passes(&mut self, job: &Job) {
        let (rows, tile, digits) = (self.matrix.rows, self.tile_len(job), job.format.keys.digits());
        let tiles = job
            .len
            .div_ceil(tile)
            .div_ceil((GROUPS_PER_UNIT * self.capabilities.units / rows).max(1));
        let splits = job.len.div_ceil(tile * tiles);
        let buffer = self.buffer(job.format, rows * (digits - 1).min(2), job.len);
        let (counts, number) = (self.reserve(rows * RADIX * (splits + 1)), self.reserve(2));
        let passes = Passes { sorter: self, job, tile, tiles, splits, buffer, counts, number };

        let offsets = passes.offsets();
        let mut kernels =
            vec![passes.count(true), offsets.clone(), passes.scatter(true, digits == 1)];
        if digits > 1 {
            let count = passes.count(false);
            let middle = (digits > 2).then(|| passes.scatter(false, false));
            let scatters = std::iter::repeat_n(middle, digits - 2)
                .flatten()
                .chain([passes.scatter(false, true)]);
            kernels.extend(scatters.flat_map(|scatter| [count.clone(), offsets.clone(), scatter]));
        }
        self.kernels.extend(kernels);
    }
}

impl Passes<'_> {
    fn count(&self, is_first: bool) -> Arc<Kernel> {
        self.for_each_part(
            if is_first { "count_first" } else { "count" },
            (!is_first).then_some(self.number + 1),
            |lists, part| {
                let (builder, workspace) = (lists.emitter.builder, lists.emitter.workspace());
                let (thread, counts) =
                    (builder.thread_index(), builder.array(Space::Shared, Type::U32, RADIX));
                counts.store(thread, &[0.like(thread)]);
                builder.barrier();
                self.for_each_tile(lists, &part, |first| {
                    let places = (0..self.tile / THREADS)
                        .map(|nth| first + thread.cast(first.ty()) + nth * THREADS);
                    let loaded = Vec::from_iter(
                        places.map(|place| (place, self.load(lists, &part, is_first, place))),
                    );
                    for (place, record) in loaded {
                        let digit = lists.keys.digit(record.bits, part.pass);
                        builder.when(place.lt(self.job.len), || {
                            _ = counts.atomic(AtomicOp::Add, digit, 1.like(digit))
                        });
                    }
                });
                builder.barrier();
                workspace
                    .store(self.counts_of_own_digit(&part) + part.split, &[counts.load(thread)]);
                builder.when(builder.group_index().eq(0) & thread.eq(0), || {
                    workspace.store(self.number.like(part.pass), &[part.pass.cast(Type::U32)]);
                });
            },
        )
    }

    /// Replaces each count by the sum of those before it.
    fn offsets(&self) -> Arc<Kernel> {
        let (sorter, splits) = (self.sorter, self.splits);
        let rows = sorter.matrix.rows * RADIX;
        let team = Team::of_threads(splits, rows, sorter.capabilities);
        sorter.kernel(self.job, "offsets", [team.groups(rows), team.threads()], |lists| {
            let (emitter, builder, workspace) =
                (lists.emitter, lists.emitter.builder, lists.emitter.workspace());
            team.each_row(emitter, rows, 1, |place| {
                let (first, zero) =
                    (place.row * (splits + 1) + self.counts, builder.integer(Type::U32, 0));
                let sum = builder.variable(zero);
                builder.repeat(splits.div_ceil(team.size).like(first), |round| {
                    let (split, count) = (round * team.size + place.member, builder.variable(zero));
                    let is_real = place.live & split.lt(splits);
                    builder.when(is_real, || count.set(workspace.load(first + split)));
                    let prefix = team.prefix(&[count.get()]);
                    builder.when(is_real, || {
                        workspace.store(first + split, &[sum.get() + prefix.before[0]])
                    });
                    sum.set(sum.get() + prefix.total[0]);
                    builder.barrier();
                });
                builder.when(place.live & place.member.eq(0), || {
                    workspace.store(first + splits, &[sum.get()])
                });
                builder.when(place.row.eq(0) & place.member.eq(0), || {
                    let number = self.number.like(first);
                    workspace.store(number + 1, &[workspace.load(number) + 1]);
                });
            });
        })
    }

    fn scatter(&self, is_first: bool, is_last: bool) -> Arc<Kernel> {
        let (&Job { format, len, count, sink, .. }, rows) = (self.job, self.sorter.matrix.rows);
        let name = if is_last {
            "scatter_last"
        } else if is_first {
            "scatter_first"
        } else {
            "scatter"
        };
        self.for_each_part(name, (!is_first).then_some(self.number), |lists, part| {
            let (builder, workspace, index) =
                (lists.emitter.builder, lists.emitter.workspace(), lists.emitter.index);
            builder.set_resident_groups(if format.words() == 1 { 3 } else { 2 });
            let ranking = Ranking::new(
                builder,
                self.tile / THREADS,
                format.words(),
                self.sorter.capabilities,
            );
            // By digit: what takes a place in the ordered tile to one in the list.
            let shifts = builder.array(Space::Shared, Type::U32, RADIX);
            let counts = self.counts_of_own_digit(&part);
            let [in_earlier_parts, in_all] =
                [counts + part.split, counts + self.splits].map(|at| workspace.load(at));
            let next = builder
                .variable(Team::of_group(THREADS).prefix(&[in_all]).before[0] + in_earlier_parts);

            self.for_each_tile(lists, &part, |first| {
                let places = Vec::from_iter(
                    ranking.places().into_iter().map(|it| (it, first + it.cast(index))),
                );
                let records = Vec::from_iter(
                    places.iter().map(|&(_, at)| self.load(lists, &part, is_first, at)),
                );
                // What lies past the list's end stays at the end of the tile.
                let digits =
                    Vec::from_iter(places.iter().zip(&records).map(|((_, at), record)| {
                        at.lt(len).select(format.keys.digit(record.bits, part.pass), RADIX - 1)
                    }));
                let records = Vec::from_iter(records.into_iter().map(|record| format.pack(record)));
                let ordered = ranking.reorder(&records, &digits, |Bucket { start, len }| {
                    shifts.store(builder.thread_index(), &[next.get() - start]);
                    next.set(next.get() + len);
                });
                for (words, (place, at)) in ordered.iter().zip(places) {
                    let record = format.unpack(words, at);
                    let rank = (shifts.load(format.keys.digit(record.bits, part.pass)) + place)
                        .cast(index);
                    builder.when(at.lt(len) & rank.lt(if is_last { count } else { len }), || {
                        match is_last {
                            true => lists.store(sink, part.row, rank, record),
                            false => self.buffer.store(
                                workspace,
                                part.pass % 2 * rows + part.row,
                                rank,
                                record,
                            ),
                        }
                    });
                }
            });
        })
    }

    /// A kernel with a group for each part. It reads the pass from the word `number`, or is the first.
    fn for_each_part(
        &self,
        name: &str,
        number: Option<usize>,
        body: impl for<'b> FnOnce(&Lists<'b>, Part<'b>),
    ) -> Arc<Kernel> {
        self.sorter.kernel(
            self.job,
            name,
            [self.sorter.matrix.rows * self.splits, THREADS],
            |lists| {
                let group = lists.emitter.builder.group_index().cast(lists.emitter.index);
                let stored =
                    |word: usize| lists.emitter.workspace().load(word.like(group)).cast(group.ty());
                let pass = number.map_or(0.like(group), stored);
                body(lists, Part { row: group / self.splits, split: group % self.splits, pass });
            },
        )
    }

    /// Calls `body` with the first place of each.
    fn for_each_tile<'b>(&self, lists: &Lists<'b>, part: &Part<'b>, body: impl FnOnce(Value<'b>)) {
        let first = part.split * self.tiles;
        let count = (self.job.len.div_ceil(self.tile).like(first) - first).at_most(self.tiles);
        let last = self.job.len.div_ceil(self.tile) as i128 - 1;
        lists
            .emitter
            .builder
            .repeat(count, |nth| body((first + nth).within((0, last)) * self.tile));
    }

    /// The record at a `place`, or the list's last.
    fn load<'b>(
        &self,
        lists: &Lists<'b>,
        part: &Part<'b>,
        is_first: bool,
        place: Value<'b>,
    ) -> Record<'b> {
        let place = place.at_most(self.job.len - 1);
        if is_first {
            return lists.load(&self.job.source, part.row, place);
        }
        let list = (part.pass + 1) % 2 * self.sorter.matrix.rows + part.row;
        self.buffer.load(lists.emitter.workspace(), list, place)
    }

    fn counts_of_own_digit<'b>(&self, part: &Part<'b>) -> Value<'b> {
        let digit = part.row.builder().thread_index().cast(part.row.ty());
        (part.row * RADIX + digit) * (self.splits + 1) + self.counts
    }
}
