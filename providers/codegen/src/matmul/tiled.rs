//! The product on a GPU. A group of 16 × 16 threads walks along K, staging a slab of each side in
//! shared memory, and each thread keeps a small block of sums in registers. The next slab is
//! fetched while the current one is multiplied.

use std::sync::Arc;

use kernweave_core::backend::Capabilities;
use kernweave_core::ops::Lane;
use kernweave_core::provider::DType;
use kernweave_jit::build::{IntoValue, Value};
use kernweave_jit::ir::{Kernel, Space, Type};

use super::{Factors, Registers, multiply_add, zero};
use crate::addressing::common_multiple;
use crate::emit::{Emitter, launch};
use crate::operand::WIDEST_ACCESS;
use crate::planes::Planes;
use crate::region::{Product, Region};

/// The threads along each side of a tile, and also the depth of a slab. A thread with `n` sums along
/// a side therefore fetches `n` elements of that side's slab.
const SIDE: usize = 16;

/// Totals double the registers of a block, which halves the occupancy. Up to this depth a single
/// chain of `f32` additions is off by less than 1e-4, so it does without.
const DEEPEST_WITHOUT_TOTALS: usize = 4096;

pub(super) fn tiled(
    region: &Region,
    product: &Product,
    factors: &dyn Factors,
    capabilities: Capabilities,
) -> Arc<Kernel> {
    // Blocks of 8 × 8 need the registers, enough tiles to fill the device, and an epilogue that is
    // short enough to repeat 64 times.
    let large = product.sum_type.size() <= 4
        && product.tile_count([8 * SIDE; 2]) >= capabilities.units
        && region.nodes.len() <= 8;
    let slabs_fit = |&most: &usize| {
        2 * SIDE * pitch(most) * product.sum_type.size() <= capabilities.shared_bytes
    };
    let most = [if large { 8 } else { 4 }, 2].into_iter().find(slabs_fit).unwrap_or(1);
    let block = [product.usual_rows(), product.n].map(|size| sums_along(size, most));
    let tile_shape = block.map(|sums| sums * SIDE);

    launch(region, product.tile_count(tile_shape), SIDE * SIDE, |emitter| {
        let Emitter { builder, index, .. } = *emitter;
        let (tile, thread) = (product.tile(emitter, tile_shape), builder.thread_index());
        let left = Side::new(emitter, product, factors, 0, block[0], tile.batch, tile.row);
        let right = Side::new(emitter, product, factors, 1, block[1], tile.batch, tile.column);
        let (down, across) = (thread / SIDE, thread % SIDE);

        let sums =
            Registers::new(builder, &vec![zero(builder, product.sum_type); block[0] * block[1]]);
        let fetched = [&left, &right]
            .map(|side| Registers::new(builder, &side.fetch(builder.integer(index, 0))));
        let multiply_slab = |slab| {
            let k = SIDE.like(slab) * slab;
            for (side, fetched) in [&left, &right].into_iter().zip(&fetched) {
                side.stage(k, &fetched.get());
            }
            builder.barrier();
            for (side, fetched) in [&left, &right].into_iter().zip(&fetched) {
                fetched.set(&side.fetch(k + SIDE));
            }
            builder.repeat_unrolled(builder.integer(Type::U32, SIDE), |depth| {
                let (column, row) = (left.read(depth, down), right.read(depth, across));
                let pairs = column.iter().flat_map(|&a| row.iter().map(move |&b| (a, b)));
                let added = pairs.zip(sums.get()).map(|((a, b), sum)| multiply_add(a, b, sum));
                sums.set(&added.collect::<Vec<_>>());
            });
            builder.barrier();
        };
        let slabs = tile.trips(product.k.div_ceil(SIDE));
        if product.k <= DEEPEST_WITHOUT_TOTALS {
            builder.repeat(slabs, multiply_slab);
        } else {
            sums.as_sums(SIDE).repeat(slabs, multiply_slab);
        }

        let count = if product.n.is_multiple_of(right.width) { right.width } else { 1 };
        for (nth, sums) in sums.get().chunks(count).enumerate() {
            let row = tile.row + left.place(down, nth * count / block[1]).cast(index);
            let column = tile.column + right.place(across, nth * count % block[1]).cast(index);
            builder.when(row.lt(tile.end) & column.lt(product.n), || {
                emitter.evaluate(count, sums, |_, operand| {
                    factors.result(operand, tile.batch, [row, column], count)
                });
            });
        }
    })
}

/// The sums that a thread has along an axis of this `size`: the fewest that need no further tile. Beyond
/// four they come in pairs, which are read in one access.
fn sums_along(size: usize, most: usize) -> usize {
    let sums = size.div_ceil(size.div_ceil(most * SIDE) * SIDE);
    if sums > 4 { sums.next_multiple_of(2) } else { sums }
}

/// One operand on its way from device memory to the registers. Its "outer" axis is the one that is
/// not K: the rows of the left side, or the columns of the right.
struct Side<'b, 'f> {
    factors: &'f dyn Factors,
    emitter: &'f Emitter<'b>,
    operand: usize,
    /// Holds `[depth][outer]`.
    slab: Planes<'b>,
    sum_type: DType,
    /// 0 for the left side and 1 for the right, which is also its outer axis.
    outer_axis: usize,
    /// The sizes of the outer axis and of K.
    sizes: [usize; 2],
    /// The sums that a thread has along the outer axis.
    block: usize,
    /// How many of those lie side by side, to be read from the slab in one access.
    width: usize,
    batch: Value<'b>,
    tile_start: Value<'b>,
    /// Whether a fetch runs along the outer axis or along K, as memory does, and the elements in a run.
    fetch_along: usize,
    run: usize,
}

impl<'b, 'f> Side<'b, 'f> {
    fn new(
        emitter: &'f Emitter<'b>,
        product: &Product,
        factors: &'f dyn Factors,
        outer_axis: usize,
        block: usize,
        batch: Value<'b>,
        tile_start: Value<'b>,
    ) -> Self {
        let (operand, sum_type) = (product.sides[outer_axis], product.sum_type);
        let strides = factors.steps(emitter.arguments[operand].operand, outer_axis);
        let sizes = [[product.m, product.n][outer_axis], product.k];
        let fetch_along = usize::from(strides[1 - outer_axis] < strides[outer_axis]);
        let run = common_multiple([block, factors.stretch(outer_axis, fetch_along ^ outer_axis)]);
        let slab = Planes::new(emitter.builder, Space::Shared, sum_type, SIDE * pitch(block));
        let width = common_multiple([block, 4, WIDEST_ACCESS / sum_type.real().size()]);
        Self {
            factors,
            emitter,
            operand,
            slab,
            sum_type,
            outer_axis,
            sizes,
            block,
            width,
            batch,
            tile_start,
            fetch_along,
            run,
        }
    }

    /// Where in the slab this thread's `nth` run starts, on the outer axis and on K. Neighbouring threads
    /// take neighbouring runs.
    fn run_start(&self, nth: usize) -> [Value<'b>; 2] {
        let first = (self.emitter.builder.thread_index() + nth * SIDE * SIDE) * self.run;
        match self.fetch_along {
            0 => [first % (self.block * SIDE), first / (self.block * SIDE)],
            _ => [first / SIDE, first % SIDE],
        }
    }

    /// Loads this thread's share of the slab that starts at `k`. Past an edge it loads the edge
    /// again, which needs no branch: extra rows are never stored, and `stage` zeroes extra depth.
    fn fetch(&self, k: Value<'b>) -> Vec<Lane<'b>> {
        let (along, count) = (self.fetch_along, self.run);
        let (side, axis) = (self.outer_axis, along ^ self.outer_axis);
        let load = |nth: usize| {
            let [outer, depth] = self.run_start(nth).map(|it| it.cast(k.ty()));
            let mut at = [self.tile_start + outer, k + depth];
            at[along] = at[along].at_most(self.sizes[along] - count);
            at[1 - along] = at[1 - along].at_most(self.sizes[1 - along] - 1);
            at.rotate_left(self.outer_axis);
            let argument = self.emitter.arguments[self.operand];
            let locate =
                |operand: &_| self.factors.side(operand, side, self.batch, at, axis, count);
            if !argument.operand.is_plain() {
                return self.emitter.load(self.operand, count, &|_, part| locate(part).0);
            }
            let (run, present) = locate(argument.operand);
            argument.load_or_zero(run, present)
        };
        (0..self.block / count).flat_map(load).collect()
    }

    /// Puts what was fetched for the slab at `k` into shared memory.
    fn stage(&self, k: Value<'b>, fetched: &[Lane<'b>]) {
        for (nth, element) in fetched.iter().enumerate() {
            let mut at = self.run_start(nth / self.run);
            at[self.fetch_along] = at[self.fetch_along] + nth % self.run;
            let mut parts = element.to(self.sum_type).parts();
            if !self.sizes[1].is_multiple_of(SIDE) {
                let inside = (k + at[1].cast(k.ty())).lt(self.sizes[1]);
                parts = parts.into_iter().map(|part| inside.select(part, 0.like(part))).collect();
            }
            self.slab.store(at[1] * pitch(self.block) + at[0], Lane::from_parts(&parts));
        }
    }

    /// The elements at one `depth` of the slab that the `thread`-th of a side multiplies.
    fn read(&self, depth: Value<'b>, thread: Value<'b>) -> Vec<Lane<'b>> {
        let access = |nth| {
            self.slab.load_lanes(depth * pitch(self.block) + self.place(thread, nth), self.width)
        };
        (0..self.block).step_by(self.width).flat_map(access).collect()
    }

    /// Where in the tile a thread's `nth` sum is. Neighbouring threads take neighbouring accesses.
    fn place(&self, thread: Value<'b>, nth: usize) -> Value<'b> {
        thread * self.width + (nth / self.width * self.width * SIDE + nth % self.width)
    }
}

/// The padding spreads a fetch along K over the banks, and keeps rows aligned.
fn pitch(block: usize) -> usize {
    block * SIDE + 4
}
