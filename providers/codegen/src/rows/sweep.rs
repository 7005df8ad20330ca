//! What one thread does for its strip: one row, or the few that its pieces lie across.

use kernweave_core::ops::{Lane, Reduction};
use kernweave_jit::build::{IntoValue, LongSums, Value};

use super::Shape;
use crate::addressing::Run;
use crate::emit::Emitter;
use crate::reduction::{Place, Running, Team, words};
use crate::region::{Node, Source};

/// A reduction's state for each row of the strip.
type States<'b> = Vec<Vec<Value<'b>>>;

pub(super) struct Rows<'b> {
    emitter: &'b Emitter<'b>,
    shape: &'b Shape<'b>,
    team: Team,
    place: Place<'b>,
    /// The strip's first.
    row: Value<'b>,
    /// By node: the values of one that has one for each row, once they are known.
    row_values: Vec<Option<Vec<Lane<'b>>>>,
    /// The thread's pieces, where they last from sweep to sweep.
    resident: Option<Vec<Piece<'b>>>,
}

/// Consecutive elements of the row, and what has been loaded and computed for them.
struct Piece<'b> {
    column: Value<'b>,
    /// Past the row's end, a thread repeats the last piece, which needs no branch, and discards it.
    real: Value<'b>,
    operands: Vec<Option<Vec<Lane<'b>>>>,
    nodes: Vec<Option<Vec<Lane<'b>>>>,
}

impl<'b> Rows<'b> {
    pub fn new(
        emitter: &'b Emitter<'b>,
        shape: &'b Shape<'b>,
        team: Team,
        place: Place<'b>,
    ) -> Self {
        let (row, row_values) = (place.row * shape.matrix.width(), vec![None; shape.stages.len()]);
        Self { emitter, shape, team, place, row, row_values, resident: None }
    }

    /// If one pass takes the whole row, starts all of its loads now. That costs registers, and saves
    /// waiting for memory again after a reduction.
    pub fn load_ahead(&mut self) {
        if self.shape.passes > 1 {
            return;
        }
        let mut pieces = self.pieces(0.like(self.place.row));
        let nodes = self.shape.region.nodes.iter().filter(|node| !node.per_row);
        for operand in nodes.flat_map(Node::operands) {
            pieces.iter_mut().for_each(|piece| _ = self.operand(piece, operand));
        }
        self.resident = Some(pieces);
    }

    /// Everything, for a row that one group or one cluster has.
    pub fn whole(&mut self) {
        let splits = self.shape.splits;
        for stage in 0..=self.shape.last_stage() {
            self.compute_row_values(stage);
            let mut reduced = self.sweep(stage);
            if splits > 1 && !reduced.is_empty() {
                self.publish(&reduced, self.place.split);
                self.emitter.builder.cluster_barrier(splits);
                for (node, states) in &mut reduced {
                    *states =
                        self.stored(*node, |add| (0..splits).for_each(|it| add(it.like(self.row))));
                }
            }
            reduced.iter().for_each(|(node, states)| self.finish(*node, states));
        }
        self.store_row_values();
    }

    /// One sweep over a part of the row, whose states go to the workspace.
    pub fn part(&mut self, stage: usize) {
        self.resume_at(stage);
        let reduced = self.sweep(stage);
        self.publish(&reduced, self.place.split);
    }

    /// Combines the states that the parts left at this `stage`. The last join does what follows for each row.
    pub fn join(&mut self, stage: usize) {
        let Self { emitter, team, place, shape: &Shape { splits, .. }, .. } = *self;
        self.resume_at(stage);
        let joined = |(node, reduction)| {
            let own = self.stored(node, |add| {
                let passes = splits.div_ceil(team.size).like(place.row);
                emitter.builder.repeat(passes, |pass| add(pass * team.size + place.member));
            });
            (node, team.combine_each(reduction, own))
        };
        let reduced = Vec::from_iter(self.reductions_of(stage).map(joined));
        if stage < self.shape.last_sweep() {
            self.publish(&reduced, splits.like(self.row));
        }
        if stage + 1 == self.shape.last_stage() {
            reduced.iter().for_each(|(node, states)| self.finish(*node, states));
            self.compute_row_values(stage + 1);
            self.store_row_values();
        }
    }

    /// Gets the values for each row that the sweep of this `stage` may use, from the joins before it.
    fn resume_at(&mut self, stage: usize) {
        self.compute_row_values(0);
        for earlier in 0..stage {
            for (node, reduction) in self.reductions_of(earlier) {
                let like = reduction
                    .identity(self.emitter.builder, self.shape.region.nodes[node].operand_type);
                let state = |lane| {
                    let slot = |word| self.slot(node, word, lane, self.shape.splits.like(self.row));
                    Vec::from_iter(
                        like.iter().enumerate().map(|(word, like)| {
                            words::load_one(self.emitter, slot(word), like.ty())
                        }),
                    )
                };
                self.finish(node, &(0..self.shape.matrix.width()).map(state).collect());
            }
            self.compute_row_values(earlier + 1);
        }
    }

    /// Writes the states of reductions to the workspace, as those of this `split`.
    fn publish(&self, reduced: &[(usize, States<'b>)], split: Value<'b>) {
        self.emitter.builder.when(self.is_leader(), || {
            for (node, states) in reduced {
                for (lane, state) in states.iter().enumerate() {
                    for (word, &value) in state.iter().enumerate() {
                        words::store_one(self.emitter, self.slot(*node, word, lane, split), value);
                    }
                }
            }
        });
    }

    /// The combination of a reduction's states in the workspace, for those of `each_split` that exist.
    fn stored(&self, node: usize, each_split: impl FnOnce(&dyn Fn(Value<'b>))) -> States<'b> {
        let (width, splits) = (self.shape.matrix.width(), self.shape.splits);
        let running = Running::new(self.emitter, (node, self.reduction(node)), width);
        each_split(&|split| {
            for lane in 0..width {
                let word = |word| self.slot(node, word, lane, split.at_most(splits - 1));
                running.add_stored(self.emitter, lane, split.lt(splits), word);
            }
        });
        running.by_row(width)
    }

    /// Notes the values of a reduction, from the `states` of whole rows.
    fn finish(&mut self, node: usize, states: &States<'b>) {
        let value = |state: &Vec<_>| self.reduction(node).finish(state, self.shape.matrix.columns);
        let values = states.iter().map(|state| self.shape.region.nodes[node].settled(value(state)));
        self.row_values[node] = Some(values.collect());
    }

    /// Stores the elements that are known at this `stage`, and reduces those that the next needs.
    fn sweep(&mut self, stage: usize) -> Vec<(usize, States<'b>)> {
        let (Shape { region, matrix, batch, passes, .. }, builder) =
            (self.shape, self.emitter.builder);
        let known = |&store: &(usize, usize)| {
            !region.nodes[store.1].per_row && self.shape.sweep_of(store) == stage
        };
        let stores: Vec<_> = region.stores.iter().copied().filter(known).collect();
        let totals = Vec::from_iter(
            self.reductions_of(stage).map(|it| Running::new(self.emitter, it, matrix.lanes)),
        );
        if stores.is_empty() && totals.is_empty() {
            return Vec::new();
        }
        LongSums::new(totals.iter().flat_map(Running::accumulators), *batch)
            .repeat(builder.integer(self.emitter.index, *passes), |pass| {
                self.pass(pass, &totals, &stores)
            });
        let combined = |total: &Running<'b>| {
            (total.node, self.team.combine_each(total.reduction, total.by_row(matrix.width())))
        };
        totals.iter().map(combined).collect()
    }

    /// Those that the sweep of this `stage` feeds.
    fn reductions_of(&self, stage: usize) -> impl Iterator<Item = (usize, Reduction)> + use<'b> {
        let shape = self.shape;
        shape.reductions().filter(move |&(node, _)| shape.stages[node] == stage + 1)
    }

    fn reduction(&self, node: usize) -> Reduction {
        self.shape.reductions().find(|it| it.0 == node).expect("the node reduces").1
    }

    /// One batch of pieces.
    fn pass(&mut self, pass: Value<'b>, reductions: &[Running<'b>], stores: &[(usize, usize)]) {
        let mut pieces = self.resident.take().unwrap_or_else(|| self.pieces(pass));
        for piece in &mut pieces {
            for running in reductions {
                let dtype = self.shape.region.nodes[running.node].operand_type;
                for (lane, element) in self.lanes(piece, running.node, 0).into_iter().enumerate() {
                    let column = || piece.column + lane / self.shape.matrix.width();
                    let state = running.reduction.lift(element, dtype, column);
                    running.add(lane, piece.real, &state);
                }
            }
        }
        let (turned, stores): (Vec<_>, Vec<_>) =
            stores.iter().partition(|&&(operand, _)| self.shape.turns(operand));
        for (operand, node) in turned {
            let values = Vec::from_iter(pieces.iter_mut().map(|piece| self.node(piece, node)));
            let place = (operand, self.first_piece(pass));
            self.shape.store_turned(self.emitter, self.team, place, &values);
        }
        for piece in &mut pieces {
            let values: Vec<_> = stores.iter().map(|&(_, node)| self.node(piece, node)).collect();
            self.emitter.builder.when(piece.real & self.place.live, || {
                for (&(operand, _), lanes) in stores.iter().zip(values) {
                    self.emitter.store(operand, &lanes, &|part, _| self.run(piece, part));
                }
            });
        }
        // A single pass is no loop, so its values stay in scope.
        self.resident = (self.shape.passes == 1).then_some(pieces);
    }

    /// That of the whole team.
    fn first_piece(&self, pass: Value<'b>) -> Value<'b> {
        (self.place.split * self.shape.passes + pass) * (self.shape.batch * self.team.size)
    }

    fn pieces(&self, pass: Value<'b>) -> Vec<Piece<'b>> {
        let Shape { region, ref matrix, batch, .. } = *self.shape;
        let first = self.first_piece(pass) + self.place.member;
        let piece = |nth: usize| {
            let (number, count) = (first + nth * self.team.size, matrix.pieces());
            let (operands, nodes) =
                (vec![None; region.operands.len()], vec![None; region.nodes.len()]);
            let real = number.lt(count);
            Piece { column: real.select(number, count - 1) * matrix.depth(), real, operands, nodes }
        };
        (0..batch).map(piece).collect()
    }

    fn run(&self, piece: &Piece<'b>, operand: usize) -> Run<'b> {
        self.shape.matrix.piece(operand, self.row, piece.column)
    }

    /// Where an operand has the strip's one element for each row.
    fn row_run(&self, operand: usize) -> Run<'b> {
        let (matrix, column) = (&self.shape.matrix, 0.like(self.row));
        Run { count: matrix.width(), ..matrix.piece(operand, self.row, column) }
    }

    /// The values of one `input` of a node, for a piece.
    fn lanes(&self, piece: &mut Piece<'b>, node: usize, input: usize) -> Vec<Lane<'b>> {
        match self.shape.region.nodes[node].inputs[input] {
            Source::Node(earlier) => self.node(piece, earlier),
            Source::Literal(number) => {
                vec![self.emitter.literal(node, input, number); self.shape.matrix.lanes]
            }
            Source::Operand(operand) => self.operand(piece, operand),
        }
    }

    fn operand(&self, piece: &mut Piece<'b>, operand: usize) -> Vec<Lane<'b>> {
        let loaded = piece.operands[operand].take().unwrap_or_else(|| self.load(piece, operand));
        piece.operands[operand].insert(loaded).clone()
    }

    fn load(&self, piece: &Piece<'b>, operand: usize) -> Vec<Lane<'b>> {
        let argument = self.emitter.arguments[operand];
        match self.shape.is_updated(operand) {
            // Repeating a piece would read what its own thread writes.
            true => argument.load_if(piece.real & self.place.live, self.run(piece, operand)),
            false => self
                .emitter
                .load(operand, self.shape.matrix.lanes, &|part, _| self.run(piece, part)),
        }
    }

    fn node(&self, piece: &mut Piece<'b>, node: usize) -> Vec<Lane<'b>> {
        if let Some(values) = &self.row_values[node] {
            return values.repeat(self.shape.matrix.depth());
        }
        let values = piece.nodes[node].take().unwrap_or_else(|| {
            let inputs: Vec<_> = (0..self.shape.region.nodes[node].inputs.len())
                .map(|input| self.lanes(piece, node, input))
                .collect();
            self.emitter.apply(node, &inputs)
        });
        piece.nodes[node].insert(values).clone()
    }

    fn compute_row_values(&mut self, stage: usize) {
        let width = self.shape.matrix.width();
        for (index, node) in self.shape.region.nodes.iter().enumerate() {
            if node.per_row && self.shape.stages[index] == stage && node.map().is_some() {
                let value = |(input, source): (usize, &Source)| match *source {
                    Source::Node(earlier) => self.row_values[earlier].clone().unwrap_or_default(),
                    Source::Literal(number) => {
                        vec![self.emitter.literal(index, input, number); width]
                    }
                    Source::Operand(operand) => {
                        self.emitter.load(operand, width, &|part, _| self.row_run(part))
                    }
                };
                let inputs: Vec<_> = node.inputs.iter().enumerate().map(value).collect();
                self.row_values[index] = Some(self.emitter.apply(index, &inputs));
            }
        }
    }

    fn store_row_values(&self) {
        self.emitter.builder.when(self.is_leader() & self.place.split.eq(0), || {
            for &(operand, node) in &self.shape.region.stores {
                if let Some(values) = &self.row_values[node] {
                    self.emitter.store(operand, values, &|part, _| self.row_run(part));
                }
            }
        });
    }

    fn is_leader(&self) -> Value<'b> {
        self.place.live & self.place.member.eq(0)
    }

    /// Where in the workspace a `word` of a reduction's state lies, for one `lane` of the strip and one
    /// `split`. The whole row's comes after the last.
    fn slot(&self, node: usize, word: usize, lane: usize, split: Value<'b>) -> Value<'b> {
        let nth = self.shape.reductions().take_while(|it| it.0 < node).count();
        let plane = (nth * Reduction::STATE_LEN + word) * self.shape.matrix.rows;
        (self.row + (plane + lane)) * (self.shape.splits + 1) + split
    }
}
