//! Prefix sums and products over a team: by shuffles within a warp, and then through shared memory.

use kernweave_core::ops::Reduction;
use kernweave_jit::build::{IntoValue, Value};

use super::Team;

/// For each of several values: its sum over the members before this one, and over all.
pub(crate) struct Prefix<'b> {
    pub before: Vec<Value<'b>>,
    pub total: Vec<Value<'b>>,
}

/// What a scan combines its elements by. The rest of this file, and the scans, speak of sums.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fold {
    Sum,
    Product,
}

impl Fold {
    pub fn identity(self, like: Value<'_>) -> Value<'_> {
        usize::from(self == Self::Product).like(like)
    }

    pub fn of<'b>(self, earlier: Value<'b>, later: Value<'b>) -> Value<'b> {
        if self == Self::Sum { earlier + later } else { earlier * later }
    }

    pub fn each<'b>(self, earlier: &[Value<'b>], later: &[Value<'b>]) -> Vec<Value<'b>> {
        earlier.iter().zip(later).map(|(&a, &b)| self.of(a, b)).collect()
    }

    fn identities<'b>(self, values: &[Value<'b>]) -> Vec<Value<'b>> {
        values.iter().map(|&value| self.identity(value)).collect()
    }
}

impl Team {
    /// Gives every member the total of each of their `values`.
    pub fn total(self, fold: Fold, values: Vec<Value<'_>>) -> Vec<Value<'_>> {
        let reduction = if fold == Fold::Sum { Reduction::Sum } else { Reduction::Product };
        self.combine_each(reduction, values.into_iter().map(|value| vec![value]).collect()).concat()
    }

    /// In a loop, a barrier must come before the next call.
    pub fn prefix<'b>(self, values: &[Value<'b>]) -> Prefix<'b> {
        let within = self.prefix_in_warp(Fold::Sum, values);
        let Prefix { before, total } = self.prefix_of_warps(Fold::Sum, within.total);
        Prefix { before: Fold::Sum.each(&before, &within.before), total }
    }

    /// Over the members that share this one's warp.
    pub fn prefix_in_warp<'b>(self, fold: Fold, values: &[Value<'b>]) -> Prefix<'b> {
        let (count, spacing) = (self.in_warp(), self.spacing());
        if count == 1 {
            return Prefix { before: fold.identities(values), total: values.to_vec() };
        }
        let thread = values[0].builder().thread_index();
        let member = self.locate(thread)[1] % count;
        let from =
            |values: &[Value<'b>], lane| Vec::from_iter(values.iter().map(|it| it.shuffle(lane)));
        let earlier = |values: &[Value<'b>], distance: usize| {
            let (exists, theirs) = (member.ge(distance), from(values, thread - distance * spacing));
            Vec::from_iter(theirs.into_iter().map(|it| exists.select(it, fold.identity(it))))
        };
        let step = |sums: Vec<_>, bit: u32| fold.each(&earlier(&sums, 1 << bit), &sums);
        let through = (0..count.ilog2()).fold(values.to_vec(), step);
        // Subtracting a member's own value instead would round, and make NaN of an infinity.
        Prefix {
            before: earlier(&through, 1),
            total: from(&through, thread | ((count - 1) * spacing)),
        }
    }

    /// Over the team's warps, given the `totals` of this one.
    pub fn prefix_of_warps<'b>(self, fold: Fold, totals: Vec<Value<'b>>) -> Prefix<'b> {
        let mut before = fold.identities(&totals);
        if !self.spans_warps() {
            return Prefix { before, total: totals };
        }
        let own = self.locate(totals[0].builder().thread_index())[1] / self.in_warp();
        let of_warp = self.shared_by_warp(&totals);
        let mut total = of_warp(0.like(own));
        for nth in 1..self.size / self.in_warp() {
            before =
                total.iter().zip(before).map(|(&sum, old)| own.eq(nth).select(sum, old)).collect();
            total = fold.each(&total, &of_warp(nth.like(own)));
        }
        Prefix { before, total }
    }
}
