//! A scan in one pass: each group takes one tile, and waits for the totals of those before it.
//!
//! A decoupled look-back adds whatever happens to be ready, so its rounding changes from run to run.
//! Here the totals form a fixed tree. A node has a child for each member of a team, and the tile that
//! ends a node publishes it. A tile's prefix is the earlier siblings of its ancestors, one level at a
//! time, so no chain of waits is longer than the tree is high.

use kernweave_core::planner::Program;
use kernweave_jit::build::{IntoValue, Value};
use kernweave_jit::ir::{AtomicOp, Type};

use super::{Scan, THREADS, Tile};
use crate::emit::{Emitter, kernel};
use crate::reduction::{Place, added};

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
        let (Place { row, live, member, split }, team) = (place, self.scan.team);
        self.levels.iter().fold(self.scan.zeros(emitter), |before, level| {
            let first_word =
                |node: Value<'b>| (row * self.nodes + level.first_node + node) * self.node_words();
            let own = split / level.tiles;
            let ends_it = (split % level.tiles).eq(level.tiles - 1);
            emitter.builder.when(ends_it & live & member.eq(0), || {
                self.publish(emitter, first_word(own), &added(&before, totals));
            });
            let sibling = own / team.size * team.size + member;
            let theirs = self.awaited(emitter, live & sibling.lt(own), first_word(sibling));
            added(&team.sum(theirs), &before)
        })
    }

    fn publish<'b>(&self, emitter: &Emitter<'b>, first: Value<'b>, sums: &[Value<'b>]) {
        let bits = sums.iter().map(|sum| sum.bitcast(sum.ty().unsigned()).cast(Type::U64));
        let halves = bits
            .flat_map(|bits| (0..self.halves()).map(move |nth| (bits >> (32 * nth)) & (READY - 1)));
        for (nth, half) in halves.enumerate() {
            emitter.workspace().atomic(AtomicOp::Exchange, first + nth, half | READY);
        }
    }

    /// The sums of a node once they are there, or zeros if it is not `wanted`.
    fn awaited<'b>(
        &self,
        emitter: &Emitter<'b>,
        wanted: Value<'b>,
        first: Value<'b>,
    ) -> Vec<Value<'b>> {
        let (builder, ty) = (emitter.builder, self.scan.sum_type);
        let zero = builder.integer(Type::U64, 0);
        let words = Vec::from_iter((0..self.node_words()).map(|_| builder.variable(zero)));
        builder.when(wanted, || {
            builder.labelled(true, |polling| {
                for (nth, word) in words.iter().enumerate() {
                    word.set(emitter.workspace().atomic(AtomicOp::Max, first + nth, zero));
                }
                let in_all = words.iter().fold(READY.like(zero), |bits, word| bits & word.get());
                builder.when(in_all.ne(0), || builder.leave(polling));
            });
        });
        let sum = |halves: &[kernweave_jit::build::Variable<'b>]| {
            let bits = halves
                .iter()
                .rev()
                .fold(zero, |high, low| (high << 32) | (low.get() & (READY - 1)));
            bits.cast(ty.unsigned()).bitcast(ty)
        };
        words.chunks(self.halves()).map(sum).collect()
    }

    /// The words for one sum.
    fn halves(&self) -> usize {
        self.scan.sum_type.bytes().div_ceil(size_of::<u32>())
    }

    fn node_words(&self) -> usize {
        self.scan.matrix.width() * self.halves()
    }
}
