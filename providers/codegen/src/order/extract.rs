//! The first few of a short list. A team holds it in registers, and finds the next least in each round.

use kernweave_jit::build::{IntoValue, Value};
use kernweave_jit::ir::{Type, WARP};

use super::keys::Keys;
use super::{Job, Sorter};
use crate::reduction::{Team, across_lanes};

/// Beyond so many rounds, a sort takes fewer instructions.
const MOST_ROUNDS: usize = 32;

/// The elements that a thread holds: as a rule, and where its team has a whole warp.
const USUAL_SHARE: usize = 16;
const MOST_SHARE: usize = 32;

const PLACE_BITS: usize = (MOST_SHARE * WARP).ilog2() as usize + 1;

/// The elements that make it worth waking a CPU core.
const CPU_GRAIN: usize = 4096;

impl Sorter<'_> {
    pub(super) fn extracts(&self, job: &Job) -> bool {
        let threads = if self.capabilities.thread_groups { WARP } else { 1 };
        job.count <= MOST_ROUNDS && job.len <= threads * MOST_SHARE
    }

    pub(super) fn extract(&mut self, job: &Job) {
        let (&Job { len, count, .. }, rows, keys) = (job, self.matrix.rows, job.format.keys);
        // With few rows, the time is that of one thread's work.
        let share = if rows * len < self.capabilities.units * 4096 { 1 } else { USUAL_SHARE };
        let team = match self.capabilities.thread_groups {
            true => Team::of_threads(len.div_ceil(share).min(WARP), rows, self.capabilities),
            false => Team::of_one(rows.min(CPU_GRAIN / len)),
        };
        let kernel = self.kernel(job, "extract", [team.groups(rows), team.threads()], |lists| {
            let (builder, index) = (lists.emitter.builder, lists.emitter.index);
            team.each_row(lists.emitter, rows, 1, |place| {
                let entry = |nth: usize| {
                    let at = place.member + nth * team.size;
                    entry(keys, lists.load_padded(&job.source, place.row, at, len).bits, at)
                };
                let entries = Vec::from_iter((0..len.div_ceil(team.size)).map(entry));
                let floor =
                    Vec::from_iter(entries[0].iter().map(|&word| builder.variable(0.like(word))));
                // Each member keeps one round's winner, so that they store side by side.
                builder.repeat(builder.integer(index, count.div_ceil(team.size)), |turn| {
                    let (first, kept) = (turn * team.size, builder.variable(0.like(turn)));
                    builder.repeat((count.like(turn) - first).at_most(team.size), |round| {
                        let mut least = least_from(
                            &Vec::from_iter(floor.iter().map(|it| it.get())),
                            &entries,
                            team,
                        );
                        let last = least.last_mut().expect("an entry has a word");
                        kept.set(
                            round
                                .eq(place.member)
                                .select((*last % (1 << PLACE_BITS)).cast(index), kept.get()),
                        );
                        *last = *last + 1;
                        floor.iter().zip(least).for_each(|(floor, word)| floor.set(word));
                    });
                    builder.when(place.live & (first + place.member).lt(count), || {
                        let record =
                            lists.load(&job.source, place.row, kept.get().at_most(len - 1));
                        lists.store(job.sink, place.row, first + place.member, record);
                    });
                });
            });
        });
        self.kernels.push(kernel);
    }
}

/// A key and then its `place`, in as few words as hold them. No two of a list are equal.
fn entry<'b>(keys: Keys, bits: Value<'b>, place: Value<'b>) -> Vec<Value<'b>> {
    let key = keys.key(bits);
    match keys.bits() + PLACE_BITS {
        ..=32 => vec![(key << PLACE_BITS) | place.cast(Type::U32)],
        33..=64 => vec![(key.cast(Type::U64) << 32) | place.cast(Type::U64)],
        _ => vec![key, place.cast(Type::U32)],
    }
}

/// The least of all the team's `entries` that is not below the `floor`.
fn least_from<'b>(floor: &[Value<'b>], entries: &[Vec<Value<'b>>], team: Team) -> Vec<Value<'b>> {
    let either = |takes: Value<'b>, new: &[Value<'b>], old: &[Value<'b>]| {
        Vec::from_iter(new.iter().zip(old).map(|(&new, &old)| takes.select(new, old)))
    };
    let greatest = floor.iter().map(|&word| (word.ty().range().1 as usize).like(word)).collect();
    let own = entries.iter().fold(greatest, |least: Vec<_>, entry| {
        either(is_less(entry, &least) & !is_less(entry, floor), entry, &least)
    });
    across_lanes(team.size, 1, own, |ours, theirs| either(is_less(theirs, ours), theirs, ours))
}

fn is_less<'b>(a: &[Value<'b>], b: &[Value<'b>]) -> Value<'b> {
    match a.len() {
        1 => a[0].lt(b[0]),
        _ => a[0].lt(b[0]) | (a[0].eq(b[0]) & is_less(&a[1..], &b[1..])),
    }
}
