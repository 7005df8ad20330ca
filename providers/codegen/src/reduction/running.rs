//! A thread's share of a reduction.

use kernweave_core::ops::Reduction;
use kernweave_jit::build::{Value, Variable};

use super::words;
use crate::emit::Emitter;

/// It has a state for each lane, so that their additions do not wait in line.
pub(crate) struct Running<'b> {
    pub node: usize,
    pub reduction: Reduction,
    lanes: Vec<Vec<Variable<'b>>>,
}

impl<'b> Running<'b> {
    pub fn new(emitter: &Emitter<'b>, (node, reduction): (usize, Reduction), lanes: usize) -> Self {
        let builder = emitter.builder;
        let identity = reduction.identity(builder, emitter.region.nodes[node].operand_type);
        let lane = |_| identity.iter().map(|&value| builder.variable(value)).collect();
        Self { node, reduction, lanes: (0..lanes).map(lane).collect() }
    }

    /// The variables that a long loop must keep accurate.
    pub fn accumulators(&self) -> Vec<Variable<'b>> {
        if self.reduction.adds() { self.lanes.concat() } else { Vec::new() }
    }

    /// Combines a `state` into one lane's, if it `counts`.
    pub fn add(&self, lane: usize, counts: Value<'b>, state: &[Value<'b>]) {
        let old = self.get(lane);
        let new = self.reduction.combine(&old, state).into_iter().zip(old);
        self.lanes[lane]
            .iter()
            .zip(new)
            .for_each(|(it, (new, old))| it.set(counts.select(new, old)));
    }

    /// The same for a group's state in the workspace, whose `nth` word lies at `word(nth)`.
    pub fn add_stored(
        &self,
        emitter: &Emitter<'b>,
        lane: usize,
        counts: Value<'b>,
        word: impl Fn(usize) -> Value<'b>,
    ) {
        let load =
            |(nth, like): (usize, &Variable<'b>)| words::load_one(emitter, word(nth), like.ty());
        self.add(lane, counts, &Vec::from_iter(self.lanes[0].iter().enumerate().map(load)));
    }

    /// The state of all lanes together.
    pub fn total(&self) -> Vec<Value<'b>> {
        (1..self.lanes.len())
            .fold(self.get(0), |so_far, lane| self.reduction.combine(&so_far, &self.get(lane)))
    }

    /// The state of each of `rows`, which has one lane or all.
    pub fn by_row(&self, rows: usize) -> Vec<Vec<Value<'b>>> {
        if rows == 1 { vec![self.total()] } else { (0..rows).map(|lane| self.get(lane)).collect() }
    }

    fn get(&self, lane: usize) -> Vec<Value<'b>> {
        self.lanes[lane].iter().map(|variable| variable.get()).collect()
    }
}
