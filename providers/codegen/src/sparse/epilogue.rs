//! What one kernel does of the work that follows a sparse product: on elements, on reductions over
//! them all, and on single values.

use kernweave_core::ops::{Lane, Reduction};
use kernweave_core::provider::DType;
use kernweave_jit::build::{IntoValue, LongSums, Value};
use kernweave_jit::ir::Type;

use super::Spread;
use super::crew::Crew;
use super::phases::reduction;
use super::sums::piece;
use super::workspace::STATE_WORDS;
use crate::addressing::Run;
use crate::cursor::Locate;
use crate::emit::Emitter;
use crate::reduction::{Running, words};
use crate::region::Source;

pub(super) struct Epilogue<'b> {
    emitter: &'b Emitter<'b>,
    spread: &'b Spread<'b>,
    phase: usize,
    /// By node: a single value, once it is known.
    singles: Vec<Option<Lane<'b>>>,
    /// This phase's reductions.
    totals: Vec<Running<'b>>,
}

/// Neighbouring elements of a row, from a row and a column, and the nodes' values for them.
struct Piece<'b> {
    at: [Value<'b>; 2],
    nodes: Vec<Option<Vec<Lane<'b>>>>,
}

impl<'b> Epilogue<'b> {
    /// Starts a `phase` with the single values that it needs, or that the `last` kernel stores.
    pub fn begin(
        emitter: &'b Emitter<'b>,
        spread: &'b Spread<'b>,
        phase: usize,
        last: bool,
    ) -> Self {
        let totals =
            spread.phases.reductions(phase).map(|it| Running::new(emitter, it, 1)).collect();
        let singles = vec![None; emitter.region.nodes.len()];
        let mut epilogue = Self { emitter, spread, phase, singles, totals };
        if phase == 0 {
            epilogue.keep_old_values();
        }
        epilogue.compute_singles(&spread.phases.singles_for(phase, last));
        if last {
            epilogue.store_singles();
        }
        epilogue
    }

    /// What each piece adds to.
    pub fn sums(&self) -> LongSums<'b> {
        LongSums::new(self.totals.iter().flat_map(Running::accumulators), self.spread.lanes)
    }

    /// Does the phase's work `at` a row and column. The first phase is given the product's `sums`.
    pub fn add_piece(&self, at: [Value<'b>; 2], sums: Option<Vec<Lane<'b>>>) {
        let (region, phases) = (self.emitter.region, &self.spread.phases);
        let mut piece = Piece { at, nodes: vec![None; region.nodes.len()] };
        piece.nodes[self.spread.product.node] = sums;
        let own = || (0..region.nodes.len()).filter(|&id| phases.sweeping(id) == Some(self.phase));
        for id in own().filter(|&id| self.is_map(id)) {
            let inputs = 0..region.nodes[id].inputs.len();
            let inputs: Vec<_> = inputs.map(|nth| self.input(&piece, id, nth)).collect();
            piece.nodes[id] = Some(self.emitter.apply(id, &inputs));
        }
        for total in &self.totals {
            let dtype = region.nodes[total.node].operand_type;
            for (lane, element) in self.input(&piece, total.node, 0).into_iter().enumerate() {
                let position = || at[0] * region.shape[1] + at[1] + lane;
                let counts = self.emitter.builder.constant(true.into());
                total.add(0, counts, &total.reduction.lift(element, dtype, position));
            }
        }
        for id in own().filter(|&id| phases.is_spilled(id)) {
            let dtype = region.nodes[id].result_type;
            self.keep(self.spill_word(id, at), dtype, &self.node(&piece, id));
        }
        for (&(operand, node), &phase) in region.stores.iter().zip(&phases.stored_in) {
            if phase == self.phase && !region.nodes[node].per_row {
                self.emitter
                    .store(operand, &self.node(&piece, node), &|part, _| self.run(part, at));
            }
        }
    }

    /// Leaves this group's part of each reduction in the workspace.
    pub fn store_parts(&self, crew: Crew) {
        let builder = self.emitter.builder;
        for total in &self.totals {
            let state = crew.combine(total.reduction, total.total());
            builder.when(builder.thread_index().eq(0), || {
                words::store(
                    self.emitter,
                    self.part_word(total.node, builder.group_index()),
                    &state,
                );
            });
        }
    }

    /// Ends the region in a crew of one group, whose parts need no joining.
    pub fn finish(mut self, crew: Crew) {
        for total in &self.totals {
            self.singles[total.node] = Some(self.value_of(total, crew));
        }
        // Other threads would read an operand while this one overwrites it.
        let builder = self.emitter.builder;
        builder.when(builder.thread_index().eq(0), || {
            self.compute_singles(&self.spread.phases.singles_for(self.phase + 1, true));
            self.store_singles();
        });
    }

    fn compute_singles(&mut self, needed: &[bool]) {
        for (id, node) in self.emitter.region.nodes.iter().enumerate() {
            if !needed[id] || self.singles[id].is_some() {
                continue;
            }
            let input = |(nth, source): (usize, &Source)| match *source {
                Source::Node(earlier) => Vec::from_iter(self.singles[earlier]),
                Source::Literal(number) => vec![self.emitter.literal(id, nth, number)],
                Source::Operand(operand) => self.operand(operand, 1, &|_, _| self.first()),
            };
            self.singles[id] = Some(match reduction(node) {
                Some(reduction) => self.join(id, reduction),
                None => {
                    let inputs: Vec<_> = node.inputs.iter().enumerate().map(input).collect();
                    self.emitter.apply(id, &inputs)[0]
                }
            });
        }
    }

    /// The value of an earlier phase's reduction, in every thread.
    fn join(&self, node: usize, reduction: Reduction) -> Lane<'b> {
        let total = Running::new(self.emitter, (node, reduction), 1);
        let crew = self.spread.crew(self.spread.phases.known_in[node] - 1);
        crew.each_group(self.emitter, LongSums::new(total.accumulators(), 1), |group, counts| {
            let first = self.part_word(node, group);
            total.add_stored(self.emitter, 0, counts, |nth| first + nth);
        });
        self.value_of(&total, crew)
    }

    /// The value of all that a group of the `crew` has taken.
    fn value_of(&self, total: &Running<'b>, crew: Crew) -> Lane<'b> {
        let (region, state) = (self.emitter.region, crew.combine(total.reduction, total.total()));
        region.nodes[total.node].settled(total.reduction.finish(&state, region.len()))
    }

    fn keep_old_values(&self) {
        for (argument, word) in self.emitter.arguments.iter().zip(&self.spread.workspace.of_operand)
        {
            let Some(word) = word.map(|word| self.word(word)) else { continue };
            self.in_one_thread(|| {
                self.keep(word, argument.operand.dtype, &argument.load(self.first()))
            });
        }
    }

    fn store_singles(&self) {
        for &(operand, node) in &self.emitter.region.stores {
            let Some(value) = self.singles[node] else { continue };
            self.in_one_thread(|| self.emitter.store(operand, &[value], &|_, _| self.first()));
        }
    }

    fn input(&self, piece: &Piece<'b>, node: usize, nth: usize) -> Vec<Lane<'b>> {
        match self.emitter.region.nodes[node].inputs[nth] {
            Source::Node(earlier) => self.node(piece, earlier),
            Source::Literal(number) => {
                vec![self.emitter.literal(node, nth, number); self.spread.lanes]
            }
            Source::Operand(operand) => {
                self.operand(operand, self.spread.lanes, &|part, _| self.run(part, piece.at))
            }
        }
    }

    fn node(&self, piece: &Piece<'b>, id: usize) -> Vec<Lane<'b>> {
        let (lanes, dtype) = (self.spread.lanes, self.emitter.region.nodes[id].result_type);
        match (&piece.nodes[id], self.singles[id], self.spread.phases.home(id)) {
            (Some(values), ..) => values.clone(),
            (_, Some(single), _) => vec![single; lanes],
            (.., Some(home)) => self.emitter.arguments[home].load(self.run(home, piece.at)),
            _ => self.kept(self.spill_word(id, piece.at), dtype, lanes),
        }
    }

    /// What an operand held before the region.
    fn operand(&self, operand: usize, count: usize, locate: Locate<'_, 'b>) -> Vec<Lane<'b>> {
        let argument = self.emitter.arguments[operand];
        match self.spread.workspace.of_operand[operand].filter(|_| self.phase > 0) {
            Some(word) => self.kept(self.word(word), argument.operand.dtype, 1).repeat(count),
            None => self.emitter.load(operand, count, locate),
        }
    }

    fn keep(&self, first: Value<'b>, dtype: DType, elements: &[Lane<'b>]) {
        let values = elements.iter().flat_map(|element| element.to(dtype.computed_in()).parts());
        words::store(self.emitter, first, &values.collect::<Vec<_>>());
    }

    fn kept(&self, first: Value<'b>, dtype: DType, count: usize) -> Vec<Lane<'b>> {
        let zero = Lane::literal(self.emitter.builder, 0.into(), dtype).to(dtype.computed_in());
        let values = words::load(self.emitter, first, &zero.parts().repeat(count));
        values.chunks(dtype.parts()).map(Lane::from_parts).collect()
    }

    fn in_one_thread(&self, work: impl FnOnce()) {
        let builder = self.emitter.builder;
        builder.when(builder.group_index().eq(0) & builder.thread_index().eq(0), work);
    }

    fn is_map(&self, node: usize) -> bool {
        self.emitter.region.nodes[node].map().is_some()
    }

    fn run(&self, operand: usize, at: [Value<'b>; 2]) -> Run<'b> {
        piece(self.emitter.arguments[operand].operand, at, self.spread.lanes)
    }

    fn first(&self) -> Run<'b> {
        Run::single(self.emitter.builder.integer(self.emitter.index, 0))
    }

    fn word(&self, word: usize) -> Value<'b> {
        self.emitter.builder.integer(Type::U64, word)
    }

    fn part_word(&self, node: usize, group: Value<'b>) -> Value<'b> {
        group.cast(Type::U64) * STATE_WORDS + self.spread.workspace.of_node[node]
    }

    fn spill_word(&self, node: usize, [row, column]: [Value<'b>; 2]) -> Value<'b> {
        let region = self.emitter.region;
        let element = (row * region.shape[1] + column).cast(Type::U64);
        self.spread.workspace.of_node[node].like(element)
            + element * region.nodes[node].result_type.parts()
    }
}
