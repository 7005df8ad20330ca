//! The inner loops that a CPU's compiler cannot be trusted to vectorise well. Each is built from
//! plain statements, which define it, and the C dialect calls a routine of its own in their place.

use super::{Builder, IntoValue, Memory, Value};
use crate::ir::{Statement, Type};

/// Rows of neighbouring elements in an array.
#[derive(Clone, Copy)]
pub struct Rows<'b> {
    pub memory: Memory<'b>,
    pub start: Value<'b>,
    /// From row to row.
    pub stride: usize,
}

/// A product whose sums fit in a core's registers.
///
/// Its sides have the type of the sums, or else are `bf16` beside `f32`. Then each step along the
/// depth is a pair of neighbouring elements.
#[derive(Clone, Copy)]
pub struct TileProduct<'b> {
    pub sums: Rows<'b>,
    pub left: Rows<'b>,
    /// The left side's stride along the depth.
    pub left_step: usize,
    /// Its rows have no gaps between them.
    pub right: Rows<'b>,
    /// Up to [`MOST_ROWS`](Self::MOST_ROWS).
    pub rows: usize,
    /// One to four [`VECTOR_BYTES`](Self::VECTOR_BYTES) of sums.
    pub columns: usize,
    pub depth: Value<'b>,
    /// Whether the product is added to the sums, or replaces them.
    pub adds: Value<'b>,
    /// So many rows and columns are fetched into the cache meanwhile. They may lie past their array's end.
    pub ahead: Option<(Rows<'b>, [usize; 2])>,
}

impl<'b> TileProduct<'b> {
    pub const MOST_ROWS: usize = 6;
    pub const VECTOR_BYTES: usize = 64;
    pub const MOST_BYTES: usize = 4 * Self::VECTOR_BYTES;

    /// Pairs of `bf16` need a processor with an instruction for them. It flushes subnormal factors,
    /// products and sums to zero, so there must be none.
    pub fn multiply(self) {
        let Self { sums, left, left_step, right, rows, columns, depth, adds, ahead } = self;
        let (ahead, [height, width]) = ahead.unwrap_or((right, [0, 1]));
        let [stride, width] = [ahead.stride, width].map(|it| it * ahead.memory.ty().bytes());
        let sizes = [sums.stride, left.stride, left_step, rows, columns, stride, height, width];
        let numbers = [&sizes.map(|it| it.like(depth))[..], &[depth, adds]].concat();
        let name = format!("multiply_{}", left.memory.ty().name());
        let (arrays, body) = ([sums, left, right, ahead], || self.multiply_plainly());
        depth.builder().routine(name, &arrays, &numbers, &[3, 4], body);
    }

    /// The same in plain loops.
    pub fn multiply_plainly(self) {
        let Self { sums, left, left_step, right, rows, columns, depth, adds, .. } = self;
        let (builder, ty) = (depth.builder(), sums.memory.ty());
        let terms = ty.bytes() / left.memory.ty().bytes();
        builder.repeat(rows.like(depth), |row| {
            let each_sum = |update: &dyn Fn(Value<'b>, Value<'b>) -> Value<'b>| {
                builder.repeat_simd(columns.like(depth), |column| {
                    let at = sums.at(row, column);
                    sums.memory.store(at, &[update(column, at)]);
                });
            };
            builder.when(!adds, || each_sum(&|_, _| builder.integer(Type::U32, 0).cast(ty)));
            builder.repeat(depth, |k| {
                each_sum(&|column, at| {
                    (0..terms).fold(sums.memory.load(at), |sum, term| {
                        let a = left.memory.load(left.at(row, k * left_step + term));
                        let b = right.memory.load(right.at(k, column * terms + term));
                        sum + a.cast(ty) * b.cast(ty)
                    })
                });
            });
        });
    }
}

impl<'b> Rows<'b> {
    pub fn at(self, row: Value<'b>, column: Value<'b>) -> Value<'b> {
        self.start + row * self.stride + column
    }

    /// Makes the columns of another array these rows. Its `shape` counts units of so many elements,
    /// which have up to 8 bytes.
    pub fn transpose_from(self, from: Self, shape: [Value<'b>; 2], unit: usize) {
        let builder = self.start.builder();
        let name = format!("transpose_u{}", unit * self.memory.ty().bits() as usize);
        let strides = [self.stride, from.stride].map(|stride| (stride / unit).like(shape[0]));
        builder.routine(name, &[self, from], &[strides, shape].concat(), &[], || {
            builder.repeat(shape[0], |row| {
                builder.repeat(shape[1], |column| {
                    for part in 0..unit {
                        let element = from.memory.load(from.at(row, column * unit + part));
                        self.memory.store(self.at(column, row * unit + part), &[element]);
                    }
                });
            });
        });
    }

    /// Fills the first row, which is of `f32`, with `count` elements of `f16`.
    pub fn widen_from(self, from: Self, count: Value<'b>) {
        let builder = count.builder();
        builder.routine("widen_f16".to_owned(), &[self, from], &[count], &[], || {
            builder.repeat(count, |nth| {
                let element = from.memory.load(from.start + nth).cast(Type::F32);
                self.memory.store(self.start + nth, &[element]);
            });
        });
    }
}

impl Builder {
    fn routine(
        &self,
        name: String,
        arrays: &[Rows],
        numbers: &[Value],
        unrolled: &'static [usize],
        body: impl FnOnce(),
    ) {
        let pointers = arrays.iter().map(|it| (it.memory.id(), it.start.operand())).collect();
        let numbers = numbers.iter().map(|number| number.operand()).collect();
        let body = self.capture(body);
        self.push(Statement::Routine { name, pointers, numbers, unrolled, body });
    }
}
