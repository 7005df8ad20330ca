//! What a core does for a tile of rows.

use kernweave_core::ops::{Lane, Reduction};
use kernweave_jit::build::{IntoValue, LONGEST_CHAIN, Value};
use kernweave_jit::ir::Type;

use super::sweeps::Sweep;
use super::{Tiling, inner_stride};
use crate::addressing::{Run, position};
use crate::cursor::Cursor;
use crate::emit::Emitter;
use crate::loops::{Buffer, FOLDED_LANES};
use crate::operand::Operand;
use crate::reduction::words;
use crate::region::Source;

pub(super) struct Tile<'b> {
    emitter: &'b Emitter<'b>,
    tiling: &'b Tiling<'b>,
    first_row: Value<'b>,
    height: Value<'b>,
    split: Value<'b>,
    /// By operand: where the first row starts.
    starts: Vec<Value<'b>>,
    /// By node: its value for each row, or its elements, once a loop has left them for later ones.
    known: Vec<Option<Buffer<'b>>>,
}

/// The states of a reduction: so many `lanes` for each of some rows.
struct States<'b> {
    node: usize,
    reduction: Reduction,
    identity: Vec<Value<'b>>,
    buffer: Buffer<'b>,
    lanes: usize,
}

/// One trip of an inner loop, and what it has computed.
struct Trip<'a, 'b> {
    cursor: Cursor<'a, 'b>,
    row: Value<'b>,
    /// Its place among the kept elements.
    element: Value<'b>,
    nodes: Vec<Option<Lane<'b>>>,
}

impl<'b> Tile<'b> {
    pub fn new(
        emitter: &'b Emitter<'b>,
        tiling: &'b Tiling<'b>,
        number: Value<'b>,
        split: Value<'b>,
    ) -> Self {
        let [first_row, height] = tiling.rows.locate(number);
        let across = tiling.axes.iter().map(|[across, _]| Vec::from_iter(across.axes()));
        let starts = across.map(|axes| position(&axes, first_row)).collect();
        let known = vec![None; tiling.region.nodes.len()];
        Self { emitter, tiling, first_row, height, split, starts, known }
    }

    /// Everything, for rows that are not split.
    pub fn whole(&mut self) {
        let mut states = Vec::new();
        for (stage, sweep) in self.tiling.sweeps.all.iter().enumerate() {
            self.compute_row_values(stage, &states);
            states = self.sweep(sweep);
        }
        self.store_row_values();
    }

    /// The sweep of one `stage` over a part of the rows, whose states go to the workspace.
    pub fn part(&mut self, stage: usize) {
        let sweeps = &self.tiling.sweeps;
        self.join_parts(stage);
        for (nth, states) in (sweeps.reductions_before(stage)..).zip(self.sweep(&sweeps.all[stage]))
        {
            self.emitter.builder.repeat_simd(self.height, |row| {
                for (word, value) in states.of_row(row).into_iter().enumerate() {
                    words::store_one(self.emitter, self.slot([nth, word], self.split, row), value);
                }
            });
        }
    }

    /// What follows the last sweep of split rows.
    pub fn join(&mut self) {
        self.join_parts(self.tiling.sweeps.all.len() - 1);
        self.store_row_values();
    }

    /// Finds the rows' values up to the `last` stage, from the states that the parts have left.
    fn join_parts(&mut self, last: usize) {
        let (builder, Tiling { sweeps, rows, splits, .. }) = (self.emitter.builder, self.tiling);
        self.compute_row_values(0, &[]);
        for stage in 0..last {
            let all = self.states(&sweeps.all[stage], rows.len, 1);
            for (nth, states) in (sweeps.reductions_before(stage)..).zip(&all) {
                states.reset();
                builder.repeat(splits.like(self.split), |split| {
                    builder.repeat_simd(self.height, |row| {
                        let load = |(word, like): (usize, &Value<'b>)| {
                            words::load_one(
                                self.emitter,
                                self.slot([nth, word], split, row),
                                like.ty(),
                            )
                        };
                        states.add(
                            row,
                            &Vec::from_iter(states.identity.iter().enumerate().map(load)),
                        );
                    });
                });
            }
            self.compute_row_values(stage + 1, &all);
        }
    }

    fn sweep(&mut self, sweep: &Sweep) -> Vec<States<'b>> {
        let (builder, Tiling { rows, columns, .. }) = (self.emitter.builder, self.tiling);
        if sweep.is_empty() {
            return Vec::new();
        }
        if self.tiling.is_across {
            let states = self.states(sweep, rows.len, 1);
            self.each_piece(&states, LONGEST_CHAIN / columns.len, |tile, [first, width]| {
                let starts = tile.starts_at(first);
                builder.repeat(width, |nth| {
                    builder.repeat_simd(tile.height, |row| {
                        tile.element(sweep, (&states, row), &starts, [row, first, nth]);
                    });
                });
            });
            return states;
        }
        let running = self.states(sweep, 1, columns.len.next_multiple_of(FOLDED_LANES));
        let folded = self.states(sweep, rows.len, FOLDED_LANES);
        builder.repeat(self.height, |row| {
            self.each_piece(&running, LONGEST_CHAIN, |tile, [first, width]| {
                let starts = tile.starts_at(first);
                builder.repeat_simd(width, |nth| {
                    tile.element(sweep, (&running, nth), &starts, [row, first, nth]);
                });
            });
            for (running, folded) in running.iter().zip(&folded) {
                builder.repeat_simd(FOLDED_LANES.like(row), |lane| {
                    let state = running.fold(lane, [running.lanes / FOLDED_LANES, FOLDED_LANES]);
                    folded.buffer.store(row * FOLDED_LANES + lane, &state);
                });
            }
        });
        folded
    }

    /// Starts the `states` afresh, and gives `body` the first column and the width of each piece of
    /// this split. Sums are carried after each `chain` of pieces.
    fn each_piece(
        &mut self,
        states: &[States<'b>],
        chain: usize,
        body: impl FnOnce(&mut Self, [Value<'b>; 2]),
    ) {
        let Tiling { columns, splits, .. } = *self.tiling;
        let most = columns.count().div_ceil(splits);
        let first = self.split * most;
        let trips = (columns.count().like(first) - first).at_most(most);
        let sums = states.iter().filter(|it| it.reduction.adds()).map(|it| &it.buffer);
        states.iter().for_each(States::reset);
        Buffer::accumulate(&Vec::from_iter(sums), trips, chain, |nth| {
            body(self, columns.locate(first + nth));
        });
    }

    /// Takes the `nth` element from a `first` column of a `row` into one of the `states` and through
    /// the stores. The operands have that column of the first row at these `starts`.
    fn element(
        &mut self,
        sweep: &Sweep,
        (states, at): (&[States<'b>], Value<'b>),
        starts: &[Value<'b>],
        [row, first, nth]: [Value<'b>; 3],
    ) {
        let Tiling { region, axes, rows, columns, is_across, .. } = self.tiling;
        let locate = |id: usize, _: &Operand| {
            let [across, along] = axes[id].each_ref().map(inner_stride);
            Run::single(starts[id] + row * across + nth * along)
        };
        let column = first + nth;
        let element =
            if *is_across { column * rows.len + row } else { row * columns.total + column };
        let mut trip = self.trip(Cursor::new(self.emitter, 1, &locate), row, element);
        for states in states {
            let dtype = region.nodes[states.node].operand_type;
            let element = self.input(&mut trip, states.node, 0);
            let position = || first.cast(self.position_type()) + nth.cast(self.position_type());
            states.append(at, &states.reduction.lift(element, dtype, position));
        }
        let values = Vec::from_iter(sweep.stores.iter().map(|it| self.node(&mut trip, it.1)));
        for (&(operand, _), value) in sweep.stores.iter().zip(values) {
            trip.cursor.store(operand, &[value]);
        }
        for (node, value) in trip.nodes.into_iter().enumerate() {
            if self.tiling.keeps_elements && self.tiling.sweeps.is_needed_again[node] {
                self.keep(node, value, element, rows.len * columns.total);
            }
        }
    }

    /// The nodes of a `stage` that have one value for each row, of which the reductions have these `states`.
    fn compute_row_values(&mut self, stage: usize, states: &[States<'b>]) {
        let Tiling { region, sweeps, rows, columns, .. } = self.tiling;
        let is_due = |&node: &usize| region.nodes[node].per_row && sweeps.stages[node] == stage;
        let due = Vec::from_iter((0..region.nodes.len()).filter(is_due));
        if due.is_empty() {
            return;
        }
        self.each_row(|tile, mut trip| {
            for states in states {
                let value = states.reduction.finish(&states.of_row(trip.row), columns.total);
                let node = &region.nodes[states.node];
                trip.nodes[states.node] =
                    Some(node.settled(value.to(node.result_type.computed_in())));
            }
            for node in due {
                let value = tile.node(&mut trip, node);
                tile.keep(node, Some(value), trip.row, rows.len);
            }
        });
    }

    fn store_row_values(&mut self) {
        let region = self.tiling.region;
        self.each_row(|tile, mut trip| {
            for &(operand, node) in region.stores.iter().filter(|it| region.nodes[it.1].per_row) {
                let value = tile.node(&mut trip, node);
                trip.cursor.store(operand, &[value]);
            }
        });
    }

    fn each_row(&mut self, body: impl FnOnce(&mut Self, Trip<'_, 'b>)) {
        let (emitter, axes, starts) = (self.emitter, &self.tiling.axes, self.starts.clone());
        emitter.builder.repeat_simd(self.height, |row| {
            let locate =
                |id: usize, _: &Operand| Run::single(starts[id] + row * inner_stride(&axes[id][0]));
            let trip = self.trip(Cursor::new(emitter, 1, &locate), row, row);
            body(self, trip);
        });
    }

    fn trip<'a>(&self, cursor: Cursor<'a, 'b>, row: Value<'b>, element: Value<'b>) -> Trip<'a, 'b> {
        Trip { cursor, row, element, nodes: vec![None; self.known.len()] }
    }

    fn node(&self, trip: &mut Trip<'_, 'b>, id: usize) -> Lane<'b> {
        let node = &self.tiling.region.nodes[id];
        let value = trip.nodes[id].unwrap_or_else(|| match &self.known[id] {
            Some(buffer) => buffer.lane(if node.per_row { trip.row } else { trip.element }),
            None => {
                let inputs = (0..node.inputs.len()).map(|input| vec![self.input(trip, id, input)]);
                self.emitter.apply(id, &Vec::from_iter(inputs))[0]
            }
        });
        *trip.nodes[id].insert(value)
    }

    fn input(&self, trip: &mut Trip<'_, 'b>, node: usize, input: usize) -> Lane<'b> {
        match self.tiling.region.nodes[node].inputs[input] {
            Source::Node(earlier) => self.node(trip, earlier),
            Source::Literal(number) => self.emitter.literal(node, input, number),
            Source::Operand(operand) => trip.cursor.load(operand)[0],
        }
    }

    /// Leaves a node's `value` for later loops, as one of `len`, if this loop is the first to compute it.
    fn keep(&mut self, node: usize, value: Option<Lane<'b>>, at: Value<'b>, len: usize) {
        if let (Some(parts), known @ None) = (value.map(Lane::parts), &mut self.known[node]) {
            known.insert(Buffer::like(&parts, len)).store(at, &parts);
        }
    }

    /// By operand: where the first row has this `column`.
    fn starts_at(&self, column: Value<'b>) -> Vec<Value<'b>> {
        let along = self.tiling.axes.iter().map(|[_, along]| Vec::from_iter(along.axes()));
        along.zip(&self.starts).map(|(axes, &start)| start + position(&axes, column)).collect()
    }

    fn states(&self, sweep: &Sweep, rows: usize, lanes: usize) -> Vec<States<'b>> {
        let states = |&(node, reduction): &(usize, Reduction)| {
            let dtype = self.tiling.region.nodes[node].operand_type;
            let mut identity = reduction.identity(self.emitter.builder, dtype);
            if identity[0].ty() == Type::Bool {
                // No compiler vectorises the order of `bool`.
                identity[0] = identity[0].cast(Type::U8);
            }
            if reduction == Reduction::ArgMax {
                // If nothing is above the identity, the first element is as great as any.
                identity[1] = self.emitter.builder.integer(self.position_type(), 0);
            }
            States {
                node,
                reduction,
                buffer: Buffer::like(&identity, rows * lanes),
                identity,
                lanes,
            }
        };
        sweep.reductions.iter().map(states).collect()
    }

    /// That of an `argmax`'s position in a row. A narrow one fills half as many vectors.
    fn position_type(&self) -> Type {
        if self.tiling.columns.total < u32::MAX as usize { Type::U32 } else { Type::I64 }
    }

    /// Where in the workspace a `word` of the state of the `nth` reduction lies.
    fn slot(&self, [nth, word]: [usize; 2], split: Value<'b>, row: Value<'b>) -> Value<'b> {
        let plane = split + (nth * Reduction::STATE_LEN + word) * self.tiling.splits;
        plane * self.tiling.rows.total + self.first_row + row
    }
}

impl<'b> States<'b> {
    fn reset(&self) {
        self.buffer.fill(&self.identity);
    }

    fn add(&self, at: Value<'b>, state: &[Value<'b>]) {
        self.buffer.store(at, &self.reduction.combine(&self.buffer.load(at), state));
    }

    /// Adds the state of an element that comes after all earlier ones, and so loses a tie.
    fn append(&self, at: Value<'b>, state: &[Value<'b>]) {
        let new =
            Vec::from_iter(state.iter().zip(&self.identity).map(|(it, like)| it.cast(like.ty())));
        if self.reduction != Reduction::ArgMax {
            return self.add(at, &new);
        }
        let old = self.buffer.load(at);
        let wins = !new[0].le(old[0]) & !old[0].is_nan();
        self.buffer.store(at, &[0, 1].map(|nth| wins.select(new[nth], old[nth])));
    }

    fn fold(&self, first: Value<'b>, lanes: [usize; 2]) -> Vec<Value<'b>> {
        self.buffer.fold(first, lanes, &|a, b| self.reduction.combine(a, b))
    }

    fn of_row(&self, row: Value<'b>) -> Vec<Value<'b>> {
        self.fold(row * self.lanes, [self.lanes, 1])
    }
}
