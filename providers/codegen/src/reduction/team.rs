//! The threads that share a row, and how they combine what each has reduced.

use kernweave_core::backend::Capabilities;
use kernweave_core::ops::Reduction;
use kernweave_jit::build::{IntoValue, Value};
use kernweave_jit::ir::{Space, Type, WARP};

use super::Fold;
use crate::emit::Emitter;

/// Each thread reads the states of so many warps. More are combined by shuffles again.
const FEW_WARPS: usize = 8;

#[derive(Clone, Copy)]
pub(crate) struct Team {
    /// A power of two.
    pub size: usize,
    /// The rows that a group takes: at once where it has threads, and one after another otherwise.
    rows: usize,
    /// Neighbouring threads take neighbouring rows, and not parts of one row.
    across: bool,
    looped: bool,
}

/// Where a thread works.
#[derive(Clone, Copy)]
pub(crate) struct Place<'b> {
    /// Past the last row, a thread repeats that row so as to reach the barriers, and is not `live`.
    pub row: Value<'b>,
    pub live: Value<'b>,
    pub member: Value<'b>,
    pub split: Value<'b>,
}

impl Team {
    /// A team for rows that have work for this many threads.
    pub fn of_threads(wanted: usize, rows: usize, capabilities: Capabilities) -> Self {
        let size = wanted.next_power_of_two().min(capabilities.threads_up_to(512));
        // Groups with only a few bytes for each thread would end faster than a GPU starts them.
        let is_many = size <= 4 && rows * size >= 2048 * capabilities.units;
        let threads = if is_many { capabilities.threads_up_to(512) } else { 128 };
        Self { size, rows: (threads / size).max(1), across: false, looped: false }
    }

    /// The same where neighbouring threads take neighbouring rows, of which a group has at least `rows`.
    pub fn abreast(wanted: usize, rows: usize) -> Self {
        let size = wanted.next_power_of_two().min(256 / rows.next_power_of_two());
        Self { size, rows: 256 / size, across: true, looped: false }
    }

    /// The teams of one group of `threads`, which takes all the `rows`.
    pub fn sharing(threads: usize, rows: usize) -> Self {
        let rows = rows.next_power_of_two();
        Self { size: threads / rows, rows, across: false, looped: false }
    }

    /// All `threads` of a group.
    pub fn of_group(threads: usize) -> Self {
        Self::sharing(threads, 1)
    }

    pub fn of_one(rows: usize) -> Self {
        Self { size: 1, rows, across: false, looped: true }
    }

    pub fn threads(self) -> usize {
        if self.looped { 1 } else { self.size * self.rows }
    }

    pub fn groups(self, rows: usize) -> usize {
        rows.div_ceil(self.rows)
    }

    pub fn each_row<'b>(
        self,
        emitter: &Emitter<'b>,
        rows: usize,
        splits: usize,
        body: impl FnOnce(Place<'b>),
    ) {
        let Emitter { builder, index, .. } = *emitter;
        let (group, thread) =
            (builder.group_index().cast(index), builder.thread_index().cast(index));
        let (first, split) = (group / splits * self.rows, group % splits);
        if self.looped {
            let (live, count) =
                (builder.constant(true.into()), (rows.like(first) - first).at_most(self.rows));
            return builder.repeat(count, |nth| {
                body(Place { row: first + nth, live, member: thread, split })
            });
        }
        body(self.place(first, rows, split));
    }

    /// This thread's place, in a group that takes the `rows` from the `first` on.
    pub fn place<'b>(self, first: Value<'b>, rows: usize, split: Value<'b>) -> Place<'b> {
        let [nth, member] = self.locate(first.builder().thread_index().cast(first.ty()));
        let row = first + nth;
        Place { row: row.at_most(rows - 1), live: row.lt(rows), member, split }
    }

    /// Gives every member the combination of all their states.
    pub fn combine<'b>(self, reduction: Reduction, state: Vec<Value<'b>>) -> Vec<Value<'b>> {
        self.combine_each(reduction, vec![state]).remove(0)
    }

    /// The same for the states of several rows, at one barrier.
    pub fn combine_each<'b>(
        self,
        reduction: Reduction,
        states: Vec<Vec<Value<'b>>>,
    ) -> Vec<Vec<Value<'b>>> {
        let len = states[0].len();
        let combine = |ours: &[Value<'b>], theirs: &[Value<'b>]| {
            let pairs = ours.chunks(len).zip(theirs.chunks(len));
            Vec::from_iter(pairs.flat_map(|(ours, theirs)| reduction.combine(ours, theirs)))
        };
        let own = across_lanes(self.in_warp(), self.spacing(), states.concat(), combine);
        let (warps, mut all) = (self.size / self.in_warp(), own);
        if warps > 1 {
            let of_warp = self.shared_by_warp(&all);
            let thread = all[0].builder().thread_index();
            all = match warps > FEW_WARPS && !self.across {
                true => across_lanes(warps, 1, of_warp(thread % warps), combine),
                false => (1..warps).fold(of_warp(0.like(thread)), |so_far, warp| {
                    combine(&so_far, &of_warp(warp.like(thread)))
                }),
            };
        }
        all.chunks(len).map(<[_]>::to_vec).collect()
    }

    /// The members that share a warp.
    pub fn in_warp(self) -> usize {
        self.size.min(WARP.div_ceil(self.spacing()))
    }

    pub fn spans_warps(self) -> bool {
        self.in_warp() < self.size
    }

    /// The threads from one member to the next.
    pub(super) fn spacing(self) -> usize {
        if self.across { self.rows } else { 1 }
    }

    /// Shares the `values` of each warp, whose members all have the same. It gives a function that reads any warp's.
    pub(super) fn shared_by_warp<'b>(
        self,
        values: &[Value<'b>],
    ) -> impl Fn(Value<'b>) -> Vec<Value<'b>> + use<'b> {
        let (builder, in_warp) = (values[0].builder(), self.in_warp());
        let ([nth, member], warps) = (self.locate(builder.thread_index()), self.size / in_warp);
        let stored =
            |value: &Value<'_>| if value.ty() == Type::Bool { Type::U8 } else { value.ty() };
        let slots = values
            .iter()
            .map(|it| (builder.array(Space::Shared, stored(it), warps * self.rows), *it));
        let slots = Vec::from_iter(slots);
        builder.when((member % in_warp).eq(0), || {
            let slot = member / in_warp * self.rows + nth;
            slots.iter().for_each(|(slots, value)| slots.store(slot, &[value.cast(slots.ty())]));
        });
        builder.barrier();
        move |warp| {
            slots
                .iter()
                .map(|(slots, like)| slots.load(warp * self.rows + nth).cast(like.ty()))
                .collect()
        }
    }

    /// A thread's row in its group, and its place in its team.
    pub fn locate(self, thread: Value<'_>) -> [Value<'_>; 2] {
        if self.across {
            [thread % self.rows, thread / self.rows]
        } else {
            [thread / self.size, thread % self.size]
        }
    }
}

/// Gives each of `count` lanes of a warp, `spacing` apart, the combination of all their states.
pub(crate) fn across_lanes<'b>(
    count: usize,
    spacing: usize,
    state: Vec<Value<'b>>,
    combine: impl Fn(&[Value<'b>], &[Value<'b>]) -> Vec<Value<'b>>,
) -> Vec<Value<'b>> {
    let thread = state[0].builder().thread_index();
    (0..count.ilog2()).fold(state, |state, bit| {
        let lane = thread ^ (spacing << bit);
        combine(&state, &Vec::from_iter(state.iter().map(|value| value.shuffle(lane))))
    })
}

/// As [`across_lanes`], for the sums of neighbouring lanes.
pub(crate) fn sum_of_lanes(count: usize, values: Vec<Value<'_>>) -> Vec<Value<'_>> {
    across_lanes(count, 1, values, |ours, theirs| Fold::Sum.each(ours, theirs))
}
