//! The product on a CPU. A core takes a tile of the result, and K block by block. It packs the block's
//! right side into panels, which stay in its second-level cache, and runs strips of the left side over
//! them with the sums in registers. The epilogue then finds the tile still in the cache.

mod blocking;
mod few_rows;
mod packing;

use std::sync::Arc;

use blocking::Blocking;
pub(crate) use blocking::{panel_for, strip_for};
pub(crate) use few_rows::MOST_NARROW_LINES;
use kernweave_core::backend::Capabilities;
use kernweave_core::ops::Lane;
use kernweave_jit::build::{IntoValue, TileProduct, Value};
use kernweave_jit::ir::Kernel;
use packing::{Packed, multiply_pairs};

use super::Factors;
use super::scheduler::Tile;
use crate::emit::{Emitter, launch};
use crate::loops::{Buffer, Line};
use crate::operand::Operand;
use crate::region::{Product, Region};

/// The blocks whose sums are added in a row. Each block's own are a chain too.
const BLOCKS_IN_A_CHAIN: usize = 256;

/// A product inside its kernel. A `side` is 0 for the left and 1 for the right, and its "lines" are
/// those along K: the left side's rows, and the right side's columns.
struct Sides<'a, 'b> {
    emitter: &'a Emitter<'b>,
    product: &'a Product,
    factors: &'a dyn Factors,
    tile: Tile<'b>,
    /// By side: the tile's first line, and how many it has.
    first: [Value<'b>; 2],
    count: [Value<'b>; 2],
}

pub(super) fn blocked(
    region: &Region,
    product: &Product,
    factors: &dyn Factors,
    capabilities: Capabilities,
) -> Arc<Kernel> {
    if let Some(kernel) = few_rows::kernel(region, product, factors, capabilities) {
        return kernel;
    }
    let blocking = Blocking::new(region, product, factors, capabilities);
    let Blocking { tile: [rows, columns], strip, panel, .. } = blocking;
    // The larger side is the one that comes from furthest away, and is fetched ahead.
    let streams_left = product.usual_rows() > product.n;
    launch(region, product.tile_count(blocking.tile), 1, |emitter| {
        let (builder, sides) =
            (emitter.builder, Sides::new(emitter, product, factors, blocking.tile));
        let [left, right] = [0, 1].map(|side| Packed::new(&sides, &blocking, side));
        let sums = Buffer::of(builder, product.sum_type, rows * columns);
        if product.group_sizes.is_some() || blocking.count() > BLOCKS_IN_A_CHAIN {
            sums.clear();
        }
        let (band, zero) = (blocking.band(), builder.integer(emitter.index, 0));
        Buffer::accumulate(
            &[&sums],
            sides.tile.trips(blocking.count()),
            BLOCKS_IN_A_CHAIN,
            |block| {
                let right_exponent = right.pack(block, zero, sides.count[1]);
                builder.repeat((sides.count[0] + (band - 1)) / band, |nth| {
                    let (top, height) = (nth * band, (sides.count[0] - nth * band).at_most(band));
                    let exponents = left.pack(block, top, height).zip(right_exponent);
                    let multiply = |down: Value<'_>, across: Value<'_>| {
                        let (row, column, panels) = (down * strip, across * panel, columns / panel);
                        let ahead = if streams_left {
                            left.ahead(
                                block,
                                top + band,
                                down * panels + across,
                                band / strip * panels,
                            )
                        } else {
                            let is_last = (block + 1).eq(blocking.count());
                            let (block, line) = (
                                is_last.select(zero, block + 1),
                                is_last.select(columns.like(zero), 0),
                            );
                            right.ahead(
                                block,
                                line,
                                (top / strip + down) * panels + across,
                                rows / strip * panels,
                            )
                        };
                        for (nth, &[sum, a, b]) in terms_of(product).iter().enumerate() {
                            let (left, left_step) = left.strip(a, row);
                            let product = TileProduct {
                                sums: sums.rows(sum, (top + row) * columns + column, columns),
                                left,
                                left_step,
                                right: right.panel(b, column),
                                rows: strip,
                                columns: panel,
                                depth: blocking.depth_of(block) / blocking.terms(),
                                adds: block.gt(0) | builder.constant((nth > sum).into()),
                                ahead: ahead.filter(|_| nth == 0),
                            };
                            match exponents {
                                Some(exponents) => multiply_pairs(product, exponents.into()),
                                None => product.multiply(),
                            }
                        }
                    };
                    builder.repeat((height + (strip - 1)) / strip, |down| {
                        builder.repeat((sides.count[1] + (panel - 1)) / panel, |across| {
                            multiply(down, across);
                        });
                    });
                });
            },
        );
        builder.repeat(sides.count[0], |down| {
            builder.repeat_simd(sides.count[1], |across| {
                sides.finish([down, across], sums.lane(down * columns + across));
            });
        });
    })
}

/// The real products that make up a product: the planes of the sums and of the two sides. The right
/// side's third is its imaginary part, negated.
fn terms_of(product: &Product) -> &'static [[usize; 3]] {
    match product.sum_type.is_complex() {
        true => &[[0, 0, 0], [1, 0, 1], [0, 1, 2], [1, 1, 0]],
        false => &[[0, 0, 0]],
    }
}

impl<'a, 'b> Sides<'a, 'b> {
    fn new(
        emitter: &'a Emitter<'b>,
        product: &'a Product,
        factors: &'a dyn Factors,
        shape: [usize; 2],
    ) -> Self {
        let tile = product.tile(emitter, shape);
        let (first, ends) = ([tile.row, tile.column], [tile.end, product.n.like(tile.row)]);
        let count = [0, 1].map(|side| (ends[side] - first[side]).at_most(shape[side]));
        Self { emitter, product, factors, tile, first, count }
    }

    /// Has `read` read a side from a `line` of the tile and a `depth`: along that line, or across the lines.
    fn read<T>(
        &self,
        side: usize,
        [line, depth]: [Value<'b>; 2],
        is_across: bool,
        read: impl FnOnce(Line<'_, 'b>) -> T,
    ) -> T {
        let axis = if is_across { side } else { 1 - side };
        let mut at = [self.first[side] + line, depth];
        at.rotate_left(side);
        let locate = |it: &Operand| self.factors.side(it, side, self.tile.batch, at, axis, 1);
        read(Line { emitter: self.emitter, operand: self.product.sides[side], locate: &locate })
    }

    /// Takes the `sum` at a place in the tile through the epilogue.
    fn finish(&self, place: [Value<'b>; 2], sum: Lane<'b>) {
        let at = [0, 1].map(|side| self.first[side] + place[side]);
        let locate = |_, operand: &Operand| self.factors.result(operand, self.tile.batch, at, 1);
        self.emitter.evaluate(1, &[sum], locate);
    }
}

/// Whether a side is better read across its lines than along them.
fn lies_across(region: &Region, product: &Product, factors: &dyn Factors, side: usize) -> bool {
    let steps = factors.steps(&region.operands[product.sides[side]], side);
    factors.stretch(side, side) == [product.m, product.n][side]
        && (1..steps[1 - side]).contains(&steps[side])
}
