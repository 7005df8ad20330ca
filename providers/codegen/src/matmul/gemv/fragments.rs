//! One warp's walk along K on tensor cores, for a matrix that is decoded as it is loaded.

use kernweave_core::ops::{Lane, ir_type};
use kernweave_jit::build::{IntoValue, LongSums, Value, packed};
use kernweave_jit::ir::fragment::QUAD;
use kernweave_jit::ir::{Space, WARP};

use super::accumulators::{Accumulators, DEPTH, QUADS, SUMS_STORED};
use super::ahead::Ahead;
use super::share::Share;
use super::slab::Slab;
use super::{Gemv, sums, warps};
use crate::cursor::{Cursor, Reader};
use crate::emit::Emitter;
use crate::operand::Operand;
use crate::planes::Planes;

pub(super) struct Fragments<'b> {
    emitter: &'b Emitter<'b>,
    gemv: &'b Gemv<'b>,
    share: Share<'b>,
    slab: Slab<'b>,
    sums: Accumulators<'b>,
    /// The quads of a warp that share a column.
    quads: usize,
    /// Along K: the warp's place in its group, the quad's in the warp, and the lane's in the quad.
    warp: Value<'b>,
    quad: Value<'b>,
    member: Value<'b>,
    /// The lane's first row, and its first column in its group.
    row: Value<'b>,
    column: Value<'b>,
}

impl<'b> Fragments<'b> {
    pub fn new(
        emitter: &'b Emitter<'b>,
        gemv: &'b Gemv<'b>,
        share: Share<'b>,
        quads: usize,
    ) -> Self {
        let (builder, Gemv { axes, tiling, .. }) = (emitter.builder, gemv);
        let thread = builder.thread_index().cast(emitter.index);
        let (warp, warps) = (thread / WARP, tiling.threads[0] / (quads * QUAD));
        let row = thread % WARP / (quads * QUAD);
        Self {
            emitter,
            gemv,
            share,
            slab: Slab::new(emitter, gemv, share),
            sums: Accumulators::new(builder, axes.rows, tiling.tile[1], quads),
            quads,
            warp: warp % warps,
            quad: thread / QUAD % quads,
            member: thread % QUAD,
            row,
            column: (warp / warps * (QUADS / quads) + row) * tiling.tile[1],
        }
    }

    /// Multiplies, and has some thread call `finish` with the row, the column in the group and the
    /// value of each of the group's sums.
    pub fn each_total(&self, finish: impl FnOnce(Value<'b>, Value<'b>, Lane<'b>)) {
        let (builder, Gemv { axes, tiling, .. }) = (self.emitter.builder, self.gemv);
        if let Some(groups) = warps::groups_to_hold(axes, tiling) {
            builder.set_resident_groups(groups as u32);
        }
        Ahead::around(builder, |ahead| self.walk(ahead));
        // The padding spreads a quad's rows over the banks.
        let (parts, pitch) = (tiling.threads[0] / QUAD, tiling.columns() + SUMS_STORED);
        let totals = Planes::new(builder, Space::Shared, axes.sum_type, parts * axes.rows * pitch);
        let part = self.warp * self.quads + self.quad;
        self.sums.store(totals.0[0], part * (axes.rows * pitch) + self.column, pitch);
        sums::deal_out(self.emitter, self.gemv, &totals, [parts, pitch], finish);
    }

    /// Each trip fetches the matrix for one step, and multiplies the step before.
    fn walk(&self, ahead: &Ahead<'b>) {
        let (builder, tiling) = (self.emitter.builder, &self.gemv.tiling);
        let steps = tiling.slabs * tiling.steps;
        // Tensor cores truncate, so each of their additions is off by as much as two others.
        let terms = 2 * tiling.tiles * tiling.tile[0] / DEPTH;
        LongSums::new(self.sums.variables(), terms).repeat((steps + 1).like(self.warp), |trip| {
            ahead.advance(builder, || {
                builder.when(trip.lt(steps), || self.in_step(trip, |k| self.fetch(ahead, k)));
            });
            self.turn_slabs(trip);
            builder.when(trip.gt(0), || {
                let (step, slab) = (trip - 1, self.slab_start((trip - 1) / tiling.steps));
                self.in_step(step, |k| self.multiply(ahead, slab, k));
            });
        });
    }

    /// The first trip starts to fill a slab. One that is first to read a slab waits for it, and starts the next.
    fn turn_slabs(&self, trip: Value<'b>) {
        let (builder, tiling) = (self.emitter.builder, &self.gemv.tiling);
        let turns = trip.gt(0) & ((trip - 1) % tiling.steps).eq(0);
        builder.when(turns, || {
            builder.await_copies(0);
            builder.barrier();
        });
        let next = (trip + (tiling.steps - 1)) / tiling.steps;
        let fills = if tiling.slabs > 1 { trip.eq(0) | turns } else { trip.eq(0) };
        builder.when(fills & next.lt(tiling.slabs), || {
            self.slab.fill(self.slab_start(next));
            builder.commit_copies();
        });
    }

    fn slab_start(&self, nth: Value<'b>) -> Value<'b> {
        let tiling = &self.gemv.tiling;
        (self.share.split * tiling.slabs + nth) * tiling.slab_len()
    }

    /// Calls `body` with the first K of the quad's part of a `step`, unless its warp is past the end.
    fn in_step(&self, step: Value<'b>, body: impl FnOnce(Value<'b>)) {
        let (builder, Gemv { axes, tiling, .. }) = (self.emitter.builder, self.gemv);
        let (warps, len) =
            (tiling.threads[0] / (self.quads * QUAD), self.quads * tiling.quad_len());
        let nth = (self.share.split * (tiling.slabs * tiling.steps) + step) * warps + self.warp;
        builder
            .when(nth.lt(axes.k.div_ceil(len)), || body(nth * len + self.quad * tiling.quad_len()));
    }

    fn fetch(&self, ahead: &Ahead<'b>, start: Value<'b>) {
        for tile in 0..self.gemv.tiling.tiles {
            let (k, _) = self.tile_start(start, tile);
            for nth in self.runs() {
                self.load(k, nth, &|access, read| ahead.put([tile, nth], access, read()));
            }
        }
    }

    /// Adds the products of the step from `start` on, whose slab was filled from `slab_start` on.
    fn multiply(&self, ahead: &Ahead<'b>, slab_start: Value<'b>, start: Value<'b>) {
        let Gemv { region, axes, tiling, .. } = self.gemv;
        let dtype = region.operands[axes.wide].dtype;
        for tile in 0..tiling.tiles {
            let (k, real) = self.tile_start(start, tile);
            let pairs = |lanes: Vec<Lane<'b>>| {
                let values = Vec::from_iter(lanes.iter().flat_map(|lane| lane.to(dtype).parts()));
                Vec::from_iter(values.chunks(2).map(|pair| real.select(packed(pair), 0)))
            };
            let runs = Vec::from_iter(self.runs().map(|nth| {
                self.load(k, nth, &|access, read| {
                    ahead.take([tile, nth], &access).unwrap_or_else(read)
                })
            }));
            let column = |nth: usize| match tiling.along {
                0 => pairs(runs[nth].clone()),
                _ => pairs(runs.iter().map(|run| run[nth]).collect()),
            };
            let row = |first: usize| {
                let row = (self.row + first).at_most(axes.rows - 1);
                pairs(self.slab.read(slab_start, row, k, tiling.tile[0]))
            };
            let columns = Vec::from_iter((0..tiling.tile[1]).map(column));
            let rows = Vec::from_iter((0..axes.rows).step_by(QUADS).map(row));
            self.sums.add(ir_type(dtype), &columns, &rows);
        }
    }

    /// The first K of one of the lane's tiles, and whether it is real. Past the end it is the last again.
    fn tile_start(&self, start: Value<'b>, tile: usize) -> (Value<'b>, Value<'b>) {
        let (len, run) = (self.gemv.axes.k, self.gemv.tiling.tile[0]);
        let k = start + (self.member + tile * QUAD) * run;
        let real = k.lt(len);
        (real.select(k, len - run).within((0, (len - run) as i128)), real)
    }

    fn runs(&self) -> std::ops::Range<usize> {
        0..self.gemv.tiling.tile[1 - self.gemv.tiling.along]
    }

    /// The `nth` run of the lane's tile from `k` on.
    fn load(&self, k: Value<'b>, nth: usize, reader: Reader<'_, 'b>) -> Vec<Lane<'b>> {
        let Gemv { axes, tiling, .. } = self.gemv;
        let at =
            tiling.run_start(axes, [self.share.batch, k, self.share.column + self.column], nth);
        let (along, count) = (tiling.along, tiling.tile[tiling.along]);
        let locate = |_, part: &Operand| axes.in_matrix(part, at, along, count);
        Cursor::new(self.emitter, count, &locate).reading_by(reader).load(axes.wide)
    }
}
