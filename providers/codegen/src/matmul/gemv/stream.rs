//! One thread's walk along K.

use kernweave_core::ops::Lane;
use kernweave_jit::build::{IntoValue, Value};

use super::share::Share;
use super::slab::Slab;
use super::{Gemv, sums};
use crate::emit::Emitter;
use crate::matmul::{Registers, multiply_add, zero};

pub(super) struct Stream<'b> {
    emitter: &'b Emitter<'b>,
    gemv: &'b Gemv<'b>,
    share: Share<'b>,
    /// The thread's place in its group, along K and along a row.
    place: [Value<'b>; 2],
}

/// A tile of the matrix, as it was loaded.
struct Tile<'b> {
    k: Value<'b>,
    /// Past the end of K, a thread loads the last tile again, which needs no branch, and discards it.
    real: Value<'b>,
    accesses: Vec<Vec<Lane<'b>>>,
}

impl<'b> Stream<'b> {
    pub fn new(emitter: &'b Emitter<'b>, gemv: &'b Gemv<'b>, share: Share<'b>) -> Self {
        let (thread, tiling) = (emitter.builder.thread_index().cast(emitter.index), &gemv.tiling);
        let inner = tiling.threads[tiling.along];
        let mut place = [thread % inner, thread / inner];
        place.rotate_left(tiling.along);
        Self { emitter, gemv, share, place }
    }

    /// Multiplies, and has some thread call `finish` with the row, the column in the group and the
    /// value of each of the group's sums.
    pub fn each_total(&self, finish: impl FnOnce(Value<'b>, Value<'b>, Lane<'b>)) {
        sums::each_total(self.emitter, self.gemv, self.place, self.walk(), finish);
    }

    /// The thread's sums, row by row.
    fn walk(&self) -> Vec<Lane<'b>> {
        let (builder, Gemv { axes, tiling, .. }) = (self.emitter.builder, self.gemv);
        let slab = Slab::new(self.emitter, self.gemv, self.share);
        let sums = vec![zero(builder, axes.sum_type); axes.rows * tiling.tile[1]];
        let (sums, first) = (Registers::new(builder, &sums), self.share.split * tiling.slabs);
        let left = axes.k.div_ceil(tiling.slab_len()).like(first) - first;
        let terms = tiling.steps * tiling.tiles * tiling.tile[0];
        sums.as_sums(terms).repeat(left.at_most(tiling.slabs), |nth| {
            let start = (first + nth) * tiling.slab_len();
            let multiply = |tiles: Vec<Tile<'b>>| {
                let add = |sums, tile| self.multiply(&slab, start, tile, sums);
                sums.set(&tiles.iter().fold(sums.get(), add));
            };
            // The first step's loads are in flight while the slab is filled.
            let tiles = self.load_step(start);
            if tiling.slabs > 1 {
                builder.barrier();
            }
            slab.fill(start);
            builder.barrier();
            multiply(tiles);
            builder.repeat((tiling.steps - 1).like(start), |step| {
                multiply(self.load_step(start + (step + 1) * tiling.step_len()));
            });
        });
        sums.get()
    }

    fn load_step(&self, start: Value<'b>) -> Vec<Tile<'b>> {
        let Gemv { axes, tiling, .. } = self.gemv;
        let (along, shape) = (tiling.along, tiling.tile);
        let first_column = self.share.column + self.place[1] * shape[1];
        let tile = |nth: usize| {
            let k = start + (self.place[0] + nth * tiling.threads[0]) * shape[0];
            let (real, k) = (k.lt(axes.k), k.at_most(axes.k - shape[0]));
            let access = |nth: usize| {
                let at = tiling.run_start(axes, [self.share.batch, k, first_column], nth);
                let count = shape[along];
                self.emitter
                    .load(axes.wide, count, &|_, part| axes.in_matrix(part, at, along, count))
            };
            Tile { k, real, accesses: (0..shape[1 - along]).map(access).collect() }
        };
        (0..tiling.tiles).map(tile).collect()
    }

    /// Adds to `sums` the product of a `tile` and the slab that was filled from `start` on.
    fn multiply(
        &self,
        slab: &Slab<'b>,
        start: Value<'b>,
        tile: &Tile<'b>,
        mut sums: Vec<Lane<'b>>,
    ) -> Vec<Lane<'b>> {
        let Gemv { axes, tiling, .. } = self.gemv;
        let widened = |lanes: &[Lane<'b>]| -> Vec<_> {
            lanes.iter().map(|lane| lane.to(axes.sum_type)).collect()
        };
        let matrix: Vec<_> = tile.accesses.iter().map(|access| widened(access)).collect();
        for (row, sums) in sums.chunks_mut(tiling.tile[1]).enumerate() {
            let factors = widened(&slab.read(start, row.like(start), tile.k, tiling.tile[0]));
            for (column, sum) in sums.iter_mut().enumerate() {
                let added = factors.iter().enumerate().fold(*sum, |sum, (k, &factor)| {
                    let element =
                        if tiling.along == 0 { matrix[column][k] } else { matrix[k][column] };
                    multiply_add(factor, element, sum)
                });
                *sum = sums::select(tile.real, added, *sum);
            }
        }
        sums
    }
}
