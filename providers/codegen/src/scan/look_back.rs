//! A scan in one pass: each group takes one tile, and waits for the totals of those before it.
//!
//! A decoupled look-back adds whatever happens to be ready, so its rounding changes from run to run.
//! Here the totals form a fixed tree. A node has a child for each member of a team, and the tile that
//! ends a node publishes it. A tile's prefix is the earlier siblings of its ancestors, so no
//! chain of waits is longer than the tree is high.

use kernweave_core::planner::Program;
use kernweave_jit::build::{IntoValue, Value, Variable};
use kernweave_jit::ir::{AtomicOp, Type};

use super::{Scan, THREADS, Tile};
use crate::emit::{Emitter, kernel};
use crate::reduction::Place;

/// Set in a word that has been published. Its low half is the data, so no fence has to order the two.
const READY: usize = 1 << 32;

pub(super) struct Tree<'s> {
    scan: &'s Scan<'s>,
    levels: Vec<Level>,
    /// In one strip.
    nodes: usize,
}

#[derive(Clone, Copy)]
struct Level {
    /// The tiles under each of its nodes.
    tiles: usize,
    first_node: usize,
}

impl<'s> Tree<'s> {
    pub fn new(scan: &'s Scan<'s>) -> Self {
        let (mut levels, mut nodes, mut tiles) = (Vec::new(), 0, 1);
        while tiles < scan.splits {
            levels.push(Level { tiles, first_node: nodes });
            (nodes, tiles) = (nodes + scan.splits / tiles, tiles * scan.team.size);
        }
        Self { scan, levels, nodes }
    }

    pub fn program(&self) -> Program {
        let (scan, words) = (self.scan, self.scan.matrix.strips() * self.nodes * self.node_words());
        let clear =
            kernel(scan.region, "_clear", words.div_ceil(THREADS), THREADS, words, |emitter| {
                let Emitter { builder, index, .. } = *emitter;
                let word = builder.group_index().cast(index) * THREADS
                    + builder.thread_index().cast(index);
                builder.when(word.lt(words), || {
                    emitter.workspace().store(word, &[builder.integer(Type::U64, 0)])
                });
            });
        let sums = scan.kernel("", words, |emitter, place| {
            let tile = Tile::new(scan, emitter, place, place.split);
            tile.store(&self.prefix(emitter, place, &tile.totals));
        });
        Program {
            kernels: vec![clear, sums],
            workspace_bytes: words * size_of::<u64>(),
            foreign: None,
        }
    }

    /// Publishes a tile's `totals`, and gives the sums of all tiles before it.
    fn prefix<'b>(
        &self,
        emitter: &Emitter<'b>,
        place: Place<'b>,
        totals: &[Value<'b>],
    ) -> Vec<Value<'b>> {
        let builder = emitter.builder;
        for (height, level) in self.levels.iter().enumerate() {
            // A node must not wait for more than its own children, or all would wait in line.
            builder.when((place.split % level.tiles).eq(level.tiles - 1), || {
                let sums = self
                    .scan
                    .fold
                    .each(&self.earlier_siblings(emitter, place, &self.levels[..height]), totals);
                let first = self.first_word(place, level, place.split / level.tiles);
                builder
                    .when(place.live & place.member.eq(0), || self.publish(emitter, first, &sums));
            });
        }
        self.earlier_siblings(emitter, place, &self.levels)
    }

    /// Their sums at these `levels`, once they are all there.
    fn earlier_siblings<'b>(
        &self,
        emitter: &Emitter<'b>,
        place: Place<'b>,
        levels: &[Level],
    ) -> Vec<Value<'b>> {
        let (builder, team) = (emitter.builder, self.scan.team);
        if levels.is_empty() {
            return self.scan.identities(emitter);
        }
        let ready = builder.integer(Type::U64, READY);
        // A member that has no sibling to wait for keeps these.
        let none = self.words_of(&self.scan.identities(emitter)).repeat(levels.len());
        let words = Vec::from_iter(none.into_iter().map(|word| builder.variable(word)));
        builder.labelled(true, |polling| {
            for (level, words) in levels.iter().zip(words.chunks(self.node_words())) {
                let own = place.split / level.tiles;
                let sibling = own / team.size * team.size + place.member;
                builder.when(place.live & sibling.lt(own), || {
                    let first = self.first_word(place, level, sibling);
                    for (nth, word) in words.iter().enumerate() {
                        word.set(emitter.workspace().atomic(AtomicOp::Load, first + nth, ready));
                    }
                });
            }
            let in_all = words.iter().fold(ready, |bits, word| bits & word.get());
            builder.when(in_all.ne(0), || builder.leave(polling));
        });
        let sum = |halves: &[Variable<'b>]| {
            let bits = halves
                .iter()
                .rev()
                .fold(0.like(ready), |high, low| (high << 32) | (low.get() & (READY - 1)));
            bits.cast(self.scan.sum_type.unsigned()).bitcast(self.scan.sum_type)
        };
        let nodes = words
            .chunks(self.node_words())
            .map(|node| Vec::from_iter(node.chunks(self.halves()).map(sum)));
        team.total(
            self.scan.fold,
            nodes
                .reduce(|lower, higher| self.scan.fold.each(&higher, &lower))
                .expect("there is a level"),
        )
    }

    fn first_word<'b>(&self, place: Place<'b>, level: &Level, node: Value<'b>) -> Value<'b> {
        (place.row * self.nodes + level.first_node + node) * self.node_words()
    }

    fn publish<'b>(&self, emitter: &Emitter<'b>, first: Value<'b>, sums: &[Value<'b>]) {
        for (nth, word) in self.words_of(sums).into_iter().enumerate() {
            emitter.workspace().atomic(AtomicOp::Exchange, first + nth, word);
        }
    }

    fn words_of<'b>(&self, sums: &[Value<'b>]) -> Vec<Value<'b>> {
        let bits = sums.iter().map(|sum| sum.bitcast(sum.ty().unsigned()).cast(Type::U64));
        let halves = bits.flat_map(|bits| (0..self.halves()).map(move |nth| bits >> (32 * nth)));
        halves.map(|half| (half & (READY - 1)) | READY).collect()
    }

    /// The words for one sum.
    fn halves(&self) -> usize {
        self.scan.sum_type.bytes().div_ceil(size_of::<u32>())
    }

    fn node_words(&self) -> usize {
        self.scan.matrix.width() * self.halves()
    }
}
