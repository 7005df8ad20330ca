//! Copies a block of a side into the order in which it is multiplied. Its load is evaluated on the way.

use kernweave_core::ops::ir_type;
use kernweave_jit::build::{IntoValue, Rows, TileProduct, Value};
use kernweave_jit::ir::Type;

use super::{Blocking, Sides};
use crate::addressing::common_multiple;
use crate::loops::Buffer;

/// The lines of the right side that are transposed at a time.
const STAGED_LINES: usize = 16;

/// A panel holds some lines, with their elements of each depth together. A left side that is read
/// along its lines needs no panels, and stays as it lies.
pub(super) struct Packed<'a, 'b> {
    sides: &'a Sides<'a, 'b>,
    blocking: &'a Blocking,
    side: usize,
    buffer: Buffer<'b>,
    /// The lines in a panel.
    width: usize,
    /// The room for a line.
    depth: usize,
}

impl<'a, 'b> Packed<'a, 'b> {
    pub fn new(sides: &'a Sides<'a, 'b>, blocking: &'a Blocking, side: usize) -> Self {
        let (builder, dtype) = (sides.emitter.builder, blocking.dtype);
        let [lines, width] = [[blocking.band(); 2], [blocking.tile[1], blocking.panel]][side];
        let planes = dtype.parts() + side * (dtype.parts() - 1);
        let depth = blocking.depth();
        let buffer = Buffer::new(builder, vec![ir_type(dtype); planes], lines * depth);
        // The sums of lines past an edge are never stored, so those only have to hold some number.
        builder.when((sides.count[side] % width).ne(0), || buffer.clear());
        Self { sides, blocking, side, buffer, width, depth }
    }

    /// Packs `count` of the tile's lines, from the `first`. For pairs, it gives their [`least_exponent`].
    pub fn pack(&self, block: Value<'b>, first: Value<'b>, count: Value<'b>) -> Option<Value<'b>> {
        let (builder, zero) = (block.builder(), 0.like(block));
        match (self.blocking.lies_across[self.side], self.side) {
            (true, _) => self.copy_across(block, first, count),
            (false, 0) => self.copy_along(block, first, count, &self.buffer),
            (false, _) => self.transpose(block, first, count),
        }
        let len = (count + (self.width - 1)) / self.width * (self.width * self.depth);
        if self.side == 1 && self.blocking.dtype.is_complex() {
            let [imaginary, negated] = [1, 2].map(|plane| self.buffer.rows(plane, zero, 0).memory);
            builder.repeat_simd(len, |at| negated.store(at, &[-imaginary.load(at)]));
        }
        (self.blocking.terms() == 2).then(|| least_exponent(&self.buffer, len))
    }

    /// The left side from a `row` on, and its stride along the depth.
    pub fn strip(&self, plane: usize, row: Value<'b>) -> (Rows<'b>, usize) {
        let terms = self.blocking.terms();
        let [stride, step] = match self.blocking.lies_across[0] {
            true => [terms, self.width * terms],
            false => [self.depth, terms],
        };
        (self.buffer.rows(plane, row * stride, stride), step)
    }

    /// The panel that starts at a `line`.
    pub fn panel(&self, plane: usize, line: Value<'b>) -> Rows<'b> {
        self.buffer.rows(plane, line * self.depth, self.width * self.blocking.terms())
    }

    /// The `nth` of so many `shares` of the memory that [`pack`](Self::pack) reads for a `block`, from a
    /// `first` line. There is none unless it is plain rows.
    pub fn ahead(
        &self,
        block: Value<'b>,
        first: Value<'b>,
        nth: Value<'b>,
        shares: usize,
    ) -> Option<(Rows<'b>, [usize; 2])> {
        let (&Self { sides, blocking, side, depth, .. }, product) = (self, self.sides.product);
        let argument = sides.emitter.arguments[product.sides[side]];
        (argument.operand.is_plain() && blocking.pieces.run == product.k).then_some(())?;
        let (is_across, parts) = (blocking.lies_across[side], argument.operand.dtype.parts());
        let mut steps = sides.factors.steps(argument.operand, side);
        let mut shape = [[blocking.band(), depth], [depth, blocking.tile[1]]][side];
        if is_across != (side == 1) {
            (steps, shape) = ([steps[1], steps[0]], [shape[1], shape[0]]);
        }
        let start = sides.read(side, [first, block * depth], is_across, |it| {
            (it.locate)(argument.operand).0.start
        });
        let (rows, stride) = (shape[0].div_ceil(shares), steps[0] * parts);
        let from = Rows {
            memory: argument.memory(),
            start: start * parts + nth * (rows * stride),
            stride,
        };
        (steps[1] == 1).then_some((from, [rows, shape[1] * parts]))
    }

    /// Gives each piece's place in the block, its place in K and its length.
    fn each_piece(&self, block: Value<'b>, body: impl FnOnce([Value<'b>; 3])) {
        let Blocking { pieces, in_block, .. } = *self.blocking;
        block.builder().repeat(self.blocking.pieces_of(block), |nth| {
            let [first, len] = pieces.locate(block * in_block + nth);
            body([nth * pieces.len, first, len]);
        });
    }

    fn copy_along(&self, block: Value<'b>, first: Value<'b>, count: Value<'b>, to: &Buffer<'b>) {
        block.builder().repeat(count, |line| {
            self.each_piece(block, |[place, depth, len]| {
                self.sides.read(self.side, [first + line, depth], false, |it| {
                    it.copy_to((to, self.blocking.dtype), line * self.depth + place, len);
                });
            });
        });
    }

    fn transpose(&self, block: Value<'b>, first: Value<'b>, count: Value<'b>) {
        let (builder, dtype, terms) = (block.builder(), self.blocking.dtype, self.blocking.terms());
        let lines = common_multiple([STAGED_LINES, self.width]);
        let staged = Buffer::of(builder, dtype, lines * self.depth);
        builder.repeat((count + (lines - 1)) / lines, |nth| {
            let (line, within) = (nth * lines, nth * lines % self.width);
            let shape = [(count - line).at_most(lines), self.blocking.depth_of(block) / terms];
            self.copy_along(block, first + line, shape[0], &staged);
            for plane in 0..dtype.parts() {
                let panel = self.panel(plane, line - within);
                Rows { start: panel.start + within * terms, ..panel }.transpose_from(
                    staged.rows(plane, 0.like(nth), self.depth),
                    shape,
                    terms,
                );
            }
        });
    }

    fn copy_across(&self, block: Value<'b>, first: Value<'b>, count: Value<'b>) {
        let (builder, dtype, terms) = (block.builder(), self.blocking.dtype, self.blocking.terms());
        let copy = |place: Value<'b>, depth: Value<'b>, line: Value<'b>| {
            let (start, len) =
                (line * self.depth + place * self.width, (count - line).at_most(self.width));
            self.sides.read(self.side, [first + line, depth], true, |even| match terms {
                1 => even.copy_to((&self.buffer, dtype), start, len),
                _ => self.sides.read(self.side, [first + line, depth + 1], true, |odd| {
                    let pair = [even.reader(), odd.reader()];
                    builder.repeat_simd(len, |nth| {
                        for (term, read) in pair.iter().enumerate() {
                            self.buffer.store(start + nth * 2 + term, &read(nth).parts());
                        }
                    });
                }),
            });
        };
        self.each_piece(block, |[place, depth, len]| {
            builder.repeat(len / terms, |step| {
                builder.repeat((count + (self.width - 1)) / self.width, |panel| {
                    copy(place + step * terms, depth + step * terms, panel * self.width);
                });
            });
        });
    }
}

/// The least biased exponent among the first `len` of some `bf16`, leaving out zeros.
pub(crate) fn least_exponent<'b>(buffer: &Buffer<'b>, len: Value<'b>) -> Value<'b> {
    let builder = len.builder();
    let least = builder.variable(builder.integer(Type::U16, u16::MAX.into()));
    builder.repeat_simd(len, |at| {
        // Without its sign and less one, a zero is the greatest.
        let bits = buffer.load(at)[0].bitcast(Type::U16);
        least.set(((bits & 0x7fff) - 1).at_most(least.get()));
    });
    (least.get().cast(Type::U32) + 1) >> 7
}

/// Multiplies pairs of `bf16` whose sides have these [least `exponents`](least_exponent). The
/// processor's instruction is used unless it would flush something to zero.
pub(crate) fn multiply_pairs<'b>(product: TileProduct<'b>, [left, right]: [Value<'b>; 2]) {
    // Each product is then a multiple of the least normal `f32`, and so is each sum.
    const LEAST_SUM: usize = 2 * (127 + 7) - 126;
    let stays_normal = left.gt(0) & right.gt(0) & (left + right).ge(LEAST_SUM);
    left.builder().branch(stays_normal, || product.multiply(), || product.multiply_plainly());
}
