//! Loads, multiplies and stores [fragments](crate::ir::fragment).

use super::{Builder, Memory, Value};
use crate::ir::fragment::{QUAD, ROW_BYTES, RUNS, SIDE, SUM_RUN, WarpOp, factor_run, place};
use crate::ir::{Operand, Space, Statement, Type, WARP};

impl Builder {
    /// `sums + left · right`, for factors of these `types`.
    pub fn multiply_fragments<'b>(
        &'b self,
        types: [Type; 2],
        [left, right, sums]: [&[Value<'b>]; 3],
    ) -> Vec<Value<'b>> {
        self.warp(WarpOp::Multiply(types), &[left, right, sums].concat(), sums[0].ty(), sums.len())
    }

    /// States that the whole warp comes here, with the same `values` in every lane.
    pub fn agree<'b>(&'b self, values: &[Value<'b>]) {
        self.warp(WarpOp::Agree, values, Type::Bool, 0);
    }

    /// The row and column of this lane's `nth` sum, as `u64`s.
    pub fn sum_place<'b>(&'b self, nth: Value<'b>) -> [Value<'b>; 2] {
        let ([row, column], which) = (self.first_place(SUM_RUN), nth / SUM_RUN);
        [row + which % 2 * (SIDE / 2), column + which / 2 * (QUAD * SUM_RUN) + nth % SUM_RUN]
    }

    /// The [`place`] of this lane's first element.
    fn first_place(&self, run: usize) -> [Value<'_>; 2] {
        [self.lane() / QUAD, self.lane() % QUAD * run]
    }

    fn lane(&self) -> Value<'_> {
        (self.thread_index() % WARP).cast(Type::U64)
    }

    fn warp<'b>(
        &'b self,
        op: WarpOp,
        operands: &[Value<'b>],
        ty: Type,
        count: usize,
    ) -> Vec<Value<'b>> {
        let results: Vec<_> = (0..count).map(|_| self.register(ty, false, ty.range())).collect();
        let values = results.iter().map(|&id| self.value(Operand::Register(id))).collect();
        let operands = operands.iter().map(|value| value.operand()).collect();
        self.push(Statement::Warp { op, operands, results });
        values
    }
}

/// Where a fragment lies in an array, which holds all of it.
#[derive(Clone, Copy)]
pub struct Patch<'b> {
    pub memory: Memory<'b>,
    /// Of the array's first element, in bytes.
    pub alignment: usize,
    /// A `u64` that is the same in every lane.
    pub start: Value<'b>,
    /// From line to line, and along a line.
    pub strides: [usize; 2],
}

impl<'b> Patch<'b> {
    /// This lane's runs of a factor. The whole warp must call it.
    pub fn load_factor(self) -> Vec<Value<'b>> {
        let (builder, ty) = (self.start.builder(), self.memory.ty());
        let (run, row) = (factor_run(ty), ROW_BYTES / ty.bytes());
        let has_rows = |axis| self.memory.space() == Space::Shared && self.width(axis) == row;
        let transposed = !has_rows(1);
        if transposed && !(has_rows(0) && ty.bytes() == 2) {
            return self.load(run).chunks(run).map(packed).collect();
        }
        // Each eight lanes address the quarter of the fragment that one run comes from.
        let (quarter, within) = (builder.lane() / 8, builder.lane() % 8);
        let corner =
            quarter % 2 * (SIDE / 2 * self.strides[0]) + quarter / 2 * (row * self.strides[1]);
        let index = self.start + corner + within * self.strides[usize::from(transposed)];
        builder.warp(
            WarpOp::LoadRows { array: self.memory.id(), transposed },
            &[index],
            Type::U32,
            RUNS,
        )
    }

    pub fn load_sums(self) -> Vec<Value<'b>> {
        self.load(SUM_RUN)
    }

    pub fn store_sums(self, sums: &[Value<'b>]) {
        let (width, indices) = self.accesses(SUM_RUN);
        indices.zip(sums.chunks(width)).for_each(|(index, sums)| self.memory.store(index, sums));
    }

    fn load(self, run: usize) -> Vec<Value<'b>> {
        let (width, indices) = self.accesses(run);
        indices.flat_map(|index| self.memory.load_lanes(index, width)).collect()
    }

    /// How many of this lane's elements one access takes, and where each access starts.
    fn accesses(self, run: usize) -> (usize, impl Iterator<Item = Value<'b>>) {
        let (width, [across, along]) = (self.width(1).min(run), self.strides);
        let [line, within] = self.start.builder().first_place(run);
        let first = self.start + line * across + within * along;
        let index = move |nth| {
            let [line, within] = place(0, nth, run);
            first + (line * across + within * along)
        };
        (width, (0..RUNS * run).step_by(width).map(index))
    }

    /// The most elements that an aligned access along `axis` can take, anywhere on the other axis.
    fn width(self, axis: usize) -> usize {
        let divisors = [self.start.multiple(), self.strides[1 - axis]];
        if self.strides[axis] == 1 {
            self.memory.widest_access(self.alignment, &divisors)
        } else {
            1
        }
    }
}

impl Value<'_> {
    /// The `nth` element of a word that is [`packed`] with this type.
    pub fn part(self, ty: Type, nth: usize) -> Self {
        (self >> (nth * ty.bits() as usize)).cast(ty.unsigned()).bitcast(ty)
    }
}

/// The word of these elements, with the first in its low bits, as in a run of a factor.
pub fn packed<'b>(elements: &[Value<'b>]) -> Value<'b> {
    let ty = elements[0].ty();
    let shifted = |(nth, element): (usize, &Value<'b>)| {
        element.bitcast(ty.unsigned()).cast(Type::U32) << (nth * ty.bits() as usize)
    };
    let zero = elements[0].builder().integer(Type::U32, 0);
    elements.iter().enumerate().map(shifted).fold(zero, |word, bits| word | bits)
}
