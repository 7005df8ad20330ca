//! A radix sort of long lists, least significant digit first, with a group for each tile.
//!
//! In each pass the groups count their digits, a second kernel sums the counts over the tiles, and a third
//! orders each tile and writes it out in runs. Neighbouring runs are then written at about the same time,
//! and meet in the L2 cache. The number of a pass lies in the workspace, so that passes share their code.

use std::sync::Arc;

use kernweave_jit::build::{IntoValue, Value};
use kernweave_jit::ir::{AtomicOp, Kernel, Space, Type};

use super::keys::RADIX;
use super::lists::{Buffer, Lists, Record};
use super::ranking::{Ranking, THREADS, USUAL_ITEMS, most_items, places};
use super::{Job, Sorter};
use crate::reduction::Team;

/// Tiles shrink until each multiprocessor has so many at once, which hide one another's waits.
const RESIDENT_TILES: usize = 4;
const FEWEST_ITEMS: usize = 4;
/// With so many for each, they grow beyond the usual, to count less often and write longer runs.
const PLENTY_OF_TILES: usize = 8;

struct Passes<'s> {
    sorter: &'s Sorter<'s>,
    job: &'s Job,
    /// The elements that a thread has of a tile, and the tiles in a list.
    items: usize,
    tiles: usize,
    /// Two halves, which passes write by turns.
    buffer: Buffer,
    /// Where the counts start: by list, digit and tile, with one more for all tiles.
    counts: usize,
    /// The word with the number of this pass. That of the next follows it.
    number: usize,
}

/// What one group has in a pass.
struct Tile<'b> {
    row: Value<'b>,
    number: Value<'b>,
    pass: Value<'b>,
    /// Where the counts of this thread's digit start.
    counts: Value<'b>,
    /// For each of the thread's items. One past the list's end repeats the last, and is not real.
    records: Vec<Record<'b>>,
    digits: Vec<Value<'b>>,
    is_real: Vec<Value<'b>>,
}

impl Sorter<'_> {
    pub(super) fn sort_in_passes(&mut self, job: &Job) {
        let (rows, digits) = (self.matrix.rows, job.format.keys.digits());
        let for_tiles = |count| rows * job.len / (count * self.capabilities.units * THREADS);
        let wanted = for_tiles(RESIDENT_TILES).clamp(FEWEST_ITEMS, USUAL_ITEMS);
        let most = most_items(job.format.words(), self.capabilities)
            .min(wanted.max(for_tiles(PLENTY_OF_TILES)));
        let tiles = job.len.div_ceil(THREADS * most);
        let items = job.len.div_ceil(tiles * THREADS);
        let buffer = self.buffer(job.format, rows * (digits - 1).min(2), job.len);
        let (counts, number) = (self.reserve(rows * RADIX * (tiles + 1)), self.reserve(2));
        let passes = Passes { sorter: self, job, items, tiles, buffer, counts, number };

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
        let name = if is_first { "count_first" } else { "count" };
        self.for_each_tile(name, (!is_first).then_some(self.number + 1), |lists, tile| {
            let (builder, workspace) = (lists.emitter.builder, lists.emitter.workspace());
            let (thread, counts) =
                (builder.thread_index(), builder.array(Space::Shared, Type::U32, RADIX));
            counts.store(thread, &[0.like(thread)]);
            builder.barrier();
            for (&digit, &is_real) in tile.digits.iter().zip(&tile.is_real) {
                builder.when(is_real, || _ = counts.atomic(AtomicOp::Add, digit, 1.like(digit)));
            }
            builder.barrier();
            workspace.store(tile.counts + tile.number, &[counts.load(thread)]);
            builder.when(builder.group_index().eq(0) & thread.eq(0), || {
                workspace.store(self.number.like(tile.pass), &[tile.pass.cast(Type::U32)]);
            });
        })
    }

    /// Replaces each count by the sum of those before it.
    fn offsets(&self) -> Arc<Kernel> {
        let Self { sorter, tiles, .. } = *self;
        let rows = sorter.matrix.rows * RADIX;
        let team = Team::of_threads(tiles.div_ceil(8), rows, sorter.capabilities);
        let share = tiles.div_ceil(team.size);
        sorter.kernel(self.job, "offsets", [team.groups(rows), team.threads()], |lists| {
            let (builder, workspace) = (lists.emitter.builder, lists.emitter.workspace());
            team.each_row(lists.emitter, rows, 1, |place| {
                let (first, sum) = (
                    place.row * (tiles + 1) + self.counts,
                    builder.variable(builder.integer(Type::U32, 0)),
                );
                let add_up = |stores: bool| {
                    builder.repeat(share.like(first), |nth| {
                        let tile = place.member * share + nth;
                        builder.when(place.live & tile.lt(tiles), || {
                            let count = workspace.load(first + tile);
                            if stores {
                                workspace.store(first + tile, &[sum.get()]);
                            }
                            sum.set(sum.get() + count);
                        });
                    });
                };
                add_up(false);
                let prefix = team.prefix(&[sum.get()]);
                sum.set(prefix.before[0]);
                add_up(true);
                builder.when(place.live & place.member.eq(0), || {
                    workspace.store(first + tiles, &prefix.total)
                });
                builder.when(place.row.eq(0) & place.member.eq(0), || {
                    let number = self.number.like(first);
                    workspace.store(number + 1, &[workspace.load(number) + 1]);
                });
            });
        })
    }

    fn scatter(&self, is_first: bool, is_last: bool) -> Arc<Kernel> {
        let (Self { sorter, items, .. }, &Job { format, len, count, sink, .. }) = (self, self.job);
        let name =
            ["scatter", if is_first { "_first" } else { "" }, if is_last { "_last" } else { "" }]
                .concat();
        self.for_each_tile(&name, (!is_first).then_some(self.number), |lists, tile| {
            let (builder, workspace) = (lists.emitter.builder, lists.emitter.workspace());
            builder.set_resident_groups(match (*items > USUAL_ITEMS, format.words()) {
                (true, _) => 2,
                (false, 1) => 4,
                (false, _) => 3,
            });
            let [in_earlier_tiles, in_all] = [tile.number, self.tiles.like(tile.number)]
                .map(|it| workspace.load(tile.counts + it));
            let destination =
                Team::of_group(THREADS).prefix(&[in_all]).before[0] + in_earlier_tiles;

            // What lies past the list's end stays at the end of the tile.
            let digits = Vec::from_iter(
                tile.is_real
                    .iter()
                    .zip(&tile.digits)
                    .map(|(is_real, &digit)| is_real.select(digit, RADIX - 1)),
            );
            let records = Vec::from_iter(tile.records.iter().map(|&record| format.pack(record)));
            // By digit: what takes a place in the ordered tile to one in the list.
            let shifts = builder.array(Space::Shared, Type::U32, RADIX);
            let note = |start| shifts.store(builder.thread_index(), &[destination - start]);
            let ordered = Ranking::new(builder, *items, format.words(), sorter.capabilities)
                .reorder(&records, &digits, note);

            let (half, end) =
                (tile.pass % 2 * sorter.matrix.rows, if is_last { count } else { len });
            for ((words, place), &is_real) in
                ordered.iter().zip(places(builder, *items)).zip(&tile.is_real)
            {
                let record = format.unpack(words, place);
                let rank = (shifts.load(format.keys.digit(record.bits, tile.pass)) + place)
                    .cast(lists.emitter.index);
                builder.when(is_real & rank.lt(end), || match is_last {
                    true => lists.store(sink, tile.row, rank, record),
                    false => self.buffer.store(workspace, half + tile.row, rank, record),
                });
            }
        })
    }

    /// A kernel with a group for each tile. It reads the pass from the word `number`, or is the first.
    fn for_each_tile(
        &self,
        name: &str,
        number: Option<usize>,
        body: impl for<'b> FnOnce(&Lists<'b>, Tile<'b>),
    ) -> Arc<Kernel> {
        let (Self { job, tiles, items, .. }, rows) = (self, self.sorter.matrix.rows);
        self.sorter.kernel(job, name, [rows * tiles, THREADS], |lists| {
            let (builder, workspace, index) =
                (lists.emitter.builder, lists.emitter.workspace(), lists.emitter.index);
            let group = builder.group_index().cast(index);
            let pass =
                number.map_or(0.like(group), |word| workspace.load(word.like(group)).cast(index));
            let (row, first) = (group / *tiles, group % *tiles * (items * THREADS));
            let load = |place| {
                let place = Value::at_most(place, job.len - 1);
                match number {
                    None => lists.load(&job.source, row, place),
                    Some(_) => self.buffer.load(workspace, (pass + 1) % 2 * rows + row, place),
                }
            };
            let places = Vec::from_iter(
                places(builder, *items).into_iter().map(|it| first + it.cast(index)),
            );
            let records = Vec::from_iter(places.iter().copied().map(load));
            let tile = Tile {
                row,
                number: group % *tiles,
                pass,
                counts: (row * RADIX + builder.thread_index().cast(index)) * (tiles + 1)
                    + self.counts,
                digits: records
                    .iter()
                    .map(|record| job.format.keys.digit(record.bits, pass))
                    .collect(),
                is_real: places.iter().map(|place| place.lt(job.len)).collect(),
                records,
            };
            body(lists, tile);
        })
    }
}
