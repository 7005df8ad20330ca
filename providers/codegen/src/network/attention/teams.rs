//! Attention for every device and type. A team of neighbouring lanes holds one query and its sums
//! between them, and walks along the keys.
//!
//! Where queries are many, each has one team. Where they are few, as in decoding, all the teams of a
//! group share the keys of one query, and a long row of keys is split over several groups as well.

use kernweave_core::backend::Capabilities;
use kernweave_core::planner::Program;
use kernweave_jit::build::{IntoValue, LONGEST_CHAIN, Memory, Value};
use kernweave_jit::ir::{Space, WARP};

use super::AttentionProblem;
use super::join::Parts;
use super::scores::Head;
use super::softmax::{Partial, Softmax, greatest, normalizer};
use crate::addressing::gcd;
use crate::emit::Emitter;
use crate::network::coordinates;
use crate::operand::WIDEST_ACCESS;
use crate::reduction::sum_of_lanes;

/// The keys that a team takes at a time. Their loads overlap, and the sums shrink once for all.
const KEYS_AT_ONCE: usize = 4;
/// The threads of a group whose teams have a query each, and of one whose teams share one.
const THREADS_APART: usize = 128;
const THREADS_SHARING: usize = 256;
/// What a lane holds of a query that is its team's alone. More would spill its registers.
const LANE_BYTES: usize = 128;
/// Teams share a query if a head has at most this many, and their sums fit in shared memory.
const FEW_QUERIES: usize = 4;
const MOST_SHARED_BYTES: usize = 32 << 10;
/// A second kernel costs about as much as this many passes over keys.
const PASSES_WORTH_A_JOIN: usize = 4;
const MOST_PARTS: usize = 32;
/// A lane with more pieces than this keeps them in memory and loops, as a CPU core always does.
const MOST_UNROLLED: usize = 32;

#[derive(Clone, Copy)]
struct Teams<'p> {
    problem: AttentionProblem<'p>,
    threads: usize,
    /// In a team.
    lanes: usize,
    /// The teams of a group that share a query: one, or all.
    sharers: usize,
    /// The groups that share a query.
    parts: Parts<'p>,
    /// The neighbouring elements of a key and of a value that a lane takes together.
    pieces: [usize; 2],
}

pub(super) fn program(problem: AttentionProblem<'_>, capabilities: Capabilities) -> Program {
    let teams = Teams::new(problem, capabilities);
    teams.parts.program([teams.grid().iter().product(), teams.threads], |it| teams.emit(it))
}

impl<'p> Teams<'p> {
    fn new(problem: AttentionProblem<'p>, capabilities: Capabilities) -> Self {
        let AttentionProblem { batch, heads, queries, keys, widths, .. } = problem;
        let pieces =
            widths.map(|width| gcd(width, WIDEST_ACCESS / problem.attention.query.dtype.size()));
        let alone = Self {
            problem,
            threads: 1,
            lanes: 1,
            sharers: 1,
            parts: Parts { problem, count: 1 },
            pieces,
        };
        if !capabilities.thread_groups {
            return alone;
        }
        let team = |lanes: usize| lanes.next_power_of_two().min(WARP);
        let sum_bytes = problem.sum_type().bytes();
        let lanes = team((widths[0] / pieces[0]).max(widths[1] / pieces[1]).max(8));
        let sharers = THREADS_SHARING / lanes;
        // Each sharer also stores its peak and its total.
        let room = MOST_SHARED_BYTES.min(capabilities.shared_bytes - 2 * sharers * sum_bytes);
        if queries > FEW_QUERIES || sharers * widths[1] * sum_bytes > room {
            let lanes = team((widths[0].max(widths[1]) * sum_bytes).div_ceil(LANE_BYTES));
            let threads = (queries * lanes).next_multiple_of(WARP).min(THREADS_APART);
            return Self { threads, lanes, ..alone };
        }
        let passes = keys.div_ceil(sharers * KEYS_AT_ONCE);
        let to_fill_the_device = (2 * capabilities.units / (batch * heads * queries)).max(1);
        let count = if passes > PASSES_WORTH_A_JOIN {
            to_fill_the_device.min(passes).min(MOST_PARTS)
        } else {
            1
        };
        Self {
            threads: THREADS_SHARING,
            lanes,
            sharers,
            parts: Parts { problem, count },
            pieces,
            problem,
        }
    }

    /// The elements that a lane holds of a query, or of its sums.
    fn held_len(self, side: usize) -> usize {
        self.problem.widths[side].div_ceil(self.lanes * self.pieces[side]) * self.pieces[side]
    }

    fn queries_in_a_group(self) -> usize {
        self.threads / (self.lanes * self.sharers)
    }

    /// The groups: by batch row, head, set of queries and part.
    fn grid(self) -> [usize; 4] {
        let AttentionProblem { batch, heads, queries, .. } = self.problem;
        [batch, heads, queries.div_ceil(self.queries_in_a_group()), self.parts.count]
    }

    fn emit(self, emitter: &Emitter<'_>) {
        let (Emitter { builder, index, .. }, queries) = (emitter, self.problem.queries);
        let group = builder.group_index().cast(*index);
        let [batch, head, set, part] = coordinates(group, self.grid());
        let in_group = self.queries_in_a_group();
        let [nth, sharer, lane] =
            coordinates(builder.thread_index().cast(*index), [in_group, self.sharers, self.lanes]);
        let head = Head::new(emitter, self.problem, [batch, head]);
        // A team past the last query repeats it, since shuffles need the whole warp.
        let team = Team::new(self, head, (set * in_group + nth).at_most(queries - 1), lane);

        // Passes go to the parts in turn, so that all have work however few keys there are on this run.
        let end = team.head.visible((set * in_group + (in_group - 1)).at_most(queries - 1));
        let (pass_keys, parts) = (self.sharers * KEYS_AT_ONCE, self.parts.count);
        let passes = (end + (pass_keys - 1)) / pass_keys;
        let take = |pass| {
            let first = (parts.like(pass) * pass + part) * pass_keys + sharer;
            team.take(std::array::from_fn(|nth| first + nth * self.sharers), end);
        };
        let own_passes = (passes + (parts - 1) - part) / parts;
        if self.problem.keys <= LONGEST_CHAIN * self.sharers * parts {
            builder.repeat(own_passes, take);
        } else {
            team.in_chains(own_passes, take);
        }

        if self.sharers == 1 {
            builder.when((set * in_group + nth).lt(queries), || team.finish(emitter));
        } else {
            team.finish_together(emitter, sharer, group);
        }
    }
}

/// One lane of a team.
struct Team<'b, 'p> {
    teams: Teams<'p>,
    head: Head<'b, 'p>,
    query: Value<'b>,
    visible: Value<'b>,
    lane: Value<'b>,
    /// This lane's pieces of the query, and of its sums.
    held: [Memory<'b>; 2],
    softmax: Softmax<'b>,
}

impl<'b, 'p> Team<'b, 'p> {
    fn new(teams: Teams<'p>, head: Head<'b, 'p>, query: Value<'b>, lane: Value<'b>) -> Self {
        let (builder, ty) = (lane.builder(), teams.problem.sum_type());
        let held = [0, 1].map(|side| builder.array(Space::Private, ty, teams.held_len(side)));
        let (visible, softmax) = (head.visible(query), Softmax::new(builder, ty));
        let team = Self { teams, head, query, visible, lane, held, softmax };
        team.each_piece(0, |at, column| {
            team.hold(0, at, team.head.queries.load(query, column, teams.pieces[0]));
        });
        team.each_piece(1, |at, _| team.hold(1, at, vec![builder.float(ty, 0.0); teams.pieces[1]]));
        team
    }

    /// Gives where each of this lane's pieces starts among those that it holds, and in a whole key or
    /// value. The last may lie past the end.
    fn each_piece(&self, side: usize, body: impl FnOnce(Value<'b>, Value<'b>)) {
        let (Teams { problem, lanes, pieces, .. }, builder) = (self.teams, self.lane.builder());
        let count = problem.widths[side].div_ceil(lanes * pieces[side]);
        let body =
            |nth: Value<'b>| body(nth * pieces[side], (nth * lanes + self.lane) * pieces[side]);
        match self.teams.threads > 1 && count <= MOST_UNROLLED {
            true => builder.repeat_unrolled(count.like(self.lane), body),
            false => builder.repeat(count.like(self.lane), body),
        }
    }

    fn piece(&self, side: usize, at: Value<'b>) -> Vec<Value<'b>> {
        (0..self.teams.pieces[side]).map(|nth| self.held[side].load(at + nth)).collect()
    }

    fn hold(&self, side: usize, at: Value<'b>, piece: Vec<Value<'b>>) {
        piece.into_iter().enumerate().for_each(|(nth, it)| self.held[side].store(at + nth, &[it]));
    }

    /// Has each of many `passes` take its keys, and keeps the sums accurate.
    fn in_chains(&self, passes: Value<'b>, take: impl FnOnce(Value<'b>)) {
        let (builder, ty, sums) = (passes.builder(), self.teams.problem.sum_type(), self.held[1]);
        let each_sum = |body: &dyn Fn(Value<'b>)| {
            self.each_piece(1, |at, _| (0..self.teams.pieces[1]).for_each(|nth| body(at + nth)));
        };
        let totals = builder.array(Space::Private, ty, self.teams.held_len(1));
        let whole = Softmax::new(builder, ty);
        each_sum(&|at| totals.store(at, &[builder.float(ty, 0.0)]));
        builder.repeat_in_chains(passes, LONGEST_CHAIN / KEYS_AT_ONCE, take, || {
            let carry = whole.carry(&self.softmax);
            each_sum(&|at| {
                let (total, rest) = carry(totals.load(at), sums.load(at));
                totals.store(at, &[total]);
                sums.store(at, &[rest]);
            });
        });
        self.softmax.total.set(whole.total.get());
        each_sum(&|at| sums.store(at, &[totals.load(at)]));
    }

    /// Adds `keys` to the sums. Nothing from `end` on is read.
    fn take(&self, keys: [Value<'b>; KEYS_AT_ONCE], end: Value<'b>) {
        let rows = keys.map(|key| key.at_most(end - 1));
        let products = self.products(rows);
        let score =
            |nth: usize| self.head.score(products[nth], [self.query, keys[nth]], self.visible);
        let scores: [_; KEYS_AT_ONCE] = std::array::from_fn(score);
        let (shrink, weights) = self.softmax.advance(greatest(scores), &scores);
        self.each_piece(1, |at, column| {
            let mut sums: Vec<_> = self.piece(1, at).into_iter().map(|sum| sum * shrink).collect();
            for ((row, key), weight) in rows.into_iter().zip(keys).zip(weights) {
                // A weight of zero would not hide an infinity in the row that is repeated.
                let (value, is_real) =
                    (self.head.values.load(row, column, sums.len()), key.lt(end));
                for (sum, element) in sums.iter_mut().zip(value) {
                    *sum = is_real.select(*sum + weight * element, *sum);
                }
            }
            self.hold(1, at, sums);
        });
    }

    /// The query times each of these `rows` of the keys, in every lane.
    fn products(&self, rows: [Value<'b>; KEYS_AT_ONCE]) -> [Value<'b>; KEYS_AT_ONCE] {
        let (Teams { problem, threads, lanes, pieces: [piece, _], .. }, builder) =
            (self.teams, self.lane.builder());
        // A C compiler vectorises only sums that are apart already.
        let apart = if threads == 1 { piece } else { 1 };
        let zero = builder.float(problem.sum_type(), 0.0);
        let sums = rows.map(|_| (0..apart).map(|_| builder.variable(zero)).collect::<Vec<_>>());
        self.each_piece(0, |at, column| {
            let query = self.piece(0, at);
            for (row, sums) in rows.into_iter().zip(&sums) {
                let pairs = query.iter().zip(self.head.keys.load(row, column, piece));
                pairs
                    .zip(sums.iter().cycle())
                    .for_each(|((&a, b), sum)| sum.set(sum.get() + a * b));
            }
        });
        sums.map(|sums| {
            let own = sums[1..].iter().fold(sums[0].get(), |total, sum| total + sum.get());
            sum_of_lanes(lanes, vec![own])[0]
        })
    }

    /// Ends a query that is this team's alone.
    fn finish(&self, emitter: &Emitter<'b>) {
        let normalize = normalizer(self.softmax.total.get());
        self.each_piece(1, |at, column| {
            emitter.builder.when(column.lt(self.teams.problem.widths[1]), || {
                let means: Vec<_> = self.piece(1, at).into_iter().map(normalize).collect();
                self.head.finish(emitter, [self.query, column], &means);
            });
        });
    }

    /// Joins the sums of all the teams of a `group`, with a thread for each column.
    fn finish_together(&self, emitter: &Emitter<'b>, sharer: Value<'b>, group: Value<'b>) {
        let Teams { problem, threads, sharers, parts, .. } = self.teams;
        let (builder, ty, width) = (emitter.builder, problem.sum_type(), problem.widths[1]);
        let [sums, peaks, totals] =
            [width, 1, 1].map(|each| builder.array(Space::Shared, ty, sharers * each));
        self.each_piece(1, |at, column| {
            builder.when(column.lt(width), || {
                let piece = self.piece(1, at).into_iter().enumerate();
                piece.for_each(|(nth, sum)| sums.store(sharer * width + column + nth, &[sum]));
            });
        });
        builder.when(self.lane.eq(0), || {
            peaks.store(sharer, &[self.softmax.peak.get()]);
            totals.store(sharer, &[self.softmax.total.get()]);
        });
        builder.barrier();
        builder.repeat(width.div_ceil(threads).like(group), |pass| {
            let column = pass * threads + builder.thread_index().cast(group.ty());
            builder.when(column.lt(width), || {
                let joined = Partial::join(sharers.like(group), ty, |nth| Partial {
                    peak: peaks.load(nth),
                    total: totals.load(nth),
                    sum: sums.load(nth * width + column),
                });
                match parts.count {
                    1 => self.head.finish(
                        emitter,
                        [self.query, column],
                        &[normalizer(joined.total)(joined.sum)],
                    ),
                    _ => parts.store(emitter, group, column, joined),
                }
            });
        });
    }
}
