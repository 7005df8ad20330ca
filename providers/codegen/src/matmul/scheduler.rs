//! Gives each group of threads its tile of a product's result.

use kernweave_core::provider::network::GroupedProduct;
use kernweave_jit::build::{IntoValue, Value};
use kernweave_jit::ir::Type;

use crate::addressing::Run;
use crate::emit::Emitter;
use crate::region::Product;

pub(super) struct Tile<'b> {
    pub batch: Value<'b>,
    pub row: Value<'b>,
    pub column: Value<'b>,
    /// The end of the rows that its right side serves.
    pub end: Value<'b>,
    /// Whether it has a right side. Otherwise its sums stay zero.
    multiplies: Value<'b>,
}

impl<'b> Tile<'b> {
    /// The trips of its main loop, if all of K takes so many.
    pub fn trips(&self, whole: usize) -> Value<'b> {
        self.multiplies.select(whole.like(self.row), 0)
    }
}

impl Product {
    /// The rows that each right side serves, on average.
    pub(super) fn usual_rows(&self) -> usize {
        if self.group_sizes.is_some() { self.m.div_ceil(self.batch) } else { self.m }
    }

    pub(super) fn tile_count(&self, [rows, columns]: [usize; 2]) -> usize {
        let down = match self.group_sizes {
            // Each group may end in a tile of one row, and so may the rows after the last.
            Some(_) => ((self.m + (self.batch + 1) * (rows - 1)) / rows).min(self.m),
            None => self.batch * self.m.div_ceil(rows),
        };
        down * self.n.div_ceil(columns)
    }

    pub(super) fn tile<'b>(&self, emitter: &Emitter<'b>, [rows, columns]: [usize; 2]) -> Tile<'b> {
        let number = emitter.builder.group_index().cast(emitter.index);
        let (down, across) = (self.m.div_ceil(rows), self.n.div_ceil(columns));
        match self.group_sizes {
            Some(sizes) => {
                self.grouped_tile(emitter, sizes, rows, number / across, number % across * columns)
            }
            None => Tile {
                batch: number / (down * across),
                row: number / across % down * rows,
                column: number % across * columns,
                end: self.m.like(number),
                multiplies: emitter.builder.constant(true.into()),
            },
        }
    }

    /// The `nth` tile down, where each group starts a new one. Every thread walks over the `sizes`.
    fn grouped_tile<'b>(
        &self,
        emitter: &Emitter<'b>,
        sizes: usize,
        rows: usize,
        nth: Value<'b>,
        column: Value<'b>,
    ) -> Tile<'b> {
        let (builder, sizes) = (emitter.builder, emitter.arguments[sizes]);
        let core = emitter.region.nodes.iter().find(|node| node.map().is_none());
        builder.set_origin(core.expect("the region holds its product").origin);
        let [rows_before, tiles_before, batch, row, end] =
            [(); 5].map(|()| builder.variable(0.like(nth)));
        let first_row = || rows_before.get() + (nth - tiles_before.get()) * rows;
        builder.repeat(self.batch.like(nth), |group| {
            let size = sizes.load(Run::single(group * sizes.operand.layout.strides()[0]))[0];
            // A negative one is huge without its sign.
            let (size, left) = (
                size.parts()[0].cast(Type::U64),
                (self.m.like(nth) - rows_before.get()).cast(Type::U64),
            );
            builder.fault_if(size.gt(left), GroupedProduct::WRONG_SIZES);
            let size = size.at_most(left).cast(nth.ty());
            builder.when(tiles_before.get().le(nth), || {
                batch.set(group);
                row.set(first_row());
                end.set(rows_before.get() + size);
            });
            rows_before.set(rows_before.get() + size);
            tiles_before.set(tiles_before.get() + (size + (rows - 1)) / rows);
        });
        let multiplies = nth.lt(tiles_before.get());
        let (row, end) =
            (multiplies.select(row.get(), first_row()), multiplies.select(end.get(), self.m));
        Tile { batch: batch.get(), row: row.at_most(end), column, end, multiplies }
    }
}
