//! The operands of one head inside a kernel, and which keys its queries see.

use kernweave_core::ops::{Lane, ir_type};
use kernweave_core::provider::DType;
use kernweave_jit::build::{IntoValue, Value};
use kernweave_jit::ir::{Scalar, Type};

use super::AttentionProblem;
use crate::addressing::{Argument, Run};
use crate::emit::Emitter;
use crate::loops::{Buffer, Line};
use crate::network::run;
use crate::operand::Operand;

/// One head of one batch row.
pub(super) struct Head<'b, 'p> {
    problem: AttentionProblem<'p>,
    /// The batch row and the head.
    at: [Value<'b>; 2],
    pub queries: Matrix<'b>,
    pub keys: Matrix<'b>,
    pub values: Matrix<'b>,
    mask: Option<Matrix<'b>>,
    /// An `i64`, moved no further than to where the last query sees nothing or the first sees all.
    query_start: Value<'b>,
    key_len: Value<'b>,
}

/// The last two axes of an operand.
#[derive(Clone, Copy)]
pub(super) struct Matrix<'b> {
    pub argument: Argument<'b>,
    /// Among the region's operands.
    id: usize,
    at: [Value<'b>; 2],
}

impl<'b> Matrix<'b> {
    /// `count` elements of a `row`, from a `column` that is a multiple of `count`.
    pub fn run(self, row: Value<'b>, column: Value<'b>, count: usize) -> Run<'b> {
        run(self.argument.operand, [self.at[0], self.at[1], row, column], 3, count)
    }

    /// The same elements, with zeros for those past the end of the row.
    pub fn load(self, row: Value<'b>, column: Value<'b>, count: usize) -> Vec<Value<'b>> {
        let inside = column.lt(self.argument.operand.layout.shape()[3]);
        let elements = self.argument.load_reals(self.run(row, inside.select(column, 0), count));
        elements.into_iter().map(|element| inside.select(element, 0.0)).collect()
    }

    /// Converts so many rows and columns, from a `corner`, to those of a `buffer` with this `start` and `stride`.
    pub fn copy(
        self,
        emitter: &Emitter<'b>,
        corner: [Value<'b>; 2],
        [rows, columns]: [Value<'b>; 2],
        (buffer, start, stride): (&Buffer<'b>, Value<'b>, usize),
    ) {
        let dtype = self.argument.operand.dtype.computed_in();
        emitter.builder.repeat(rows, |row| {
            let locate = |_: &Operand| (self.run(corner[0] + row, corner[1], 1), None);
            let line = Line { emitter, operand: self.id, locate: &locate };
            line.copy_to((buffer, dtype), start + row * stride, columns);
        });
    }
}

impl<'b, 'p> Head<'b, 'p> {
    pub fn new(emitter: &Emitter<'b>, problem: AttentionProblem<'p>, at: [Value<'b>; 2]) -> Self {
        let AttentionProblem { attention, queries, keys, .. } = problem;
        let mut inputs = problem.inputs.iter().copied();
        let mut next = || inputs.next().expect("the task has the inputs that its problem lists");
        let matrix = |id, at| Matrix { argument: emitter.arguments[id], id, at };
        let shared = [at[0], at[1] / problem.sharing_heads()];
        let [query_matrix, key_matrix, values] = [at, shared, shared].map(|at| matrix(next(), at));
        let mask = attention.mask.map(|_| matrix(next(), at));
        let mut per_batch = |stride: usize, least: i128| {
            let given = emitter.arguments[next()].load(Run::single(at[0] * stride))[0].parts()[0];
            clamped(given, least, keys as i128)
        };
        let query_start = attention.query_start.map(|it| per_batch(it.stride, -(queries as i128)));
        let key_len = attention.key_len.map(|it| per_batch(it.stride, 0));
        Self {
            problem,
            at,
            queries: query_matrix,
            keys: key_matrix,
            values,
            mask,
            query_start: query_start.unwrap_or(emitter.builder.integer(Type::I64, 0)),
            key_len: key_len.map_or(keys.like(at[0]), |len| len.cast(emitter.index)),
        }
    }

    /// A `query`'s place among those of all heads.
    pub fn number_of(&self, query: Value<'b>) -> Value<'b> {
        (self.at[0] * self.problem.heads + self.at[1]) * self.problem.queries + query
    }

    /// The number of keys, from the first, that `query` may see.
    pub fn visible(&self, query: Value<'b>) -> Value<'b> {
        if !self.problem.attention.causal {
            return self.key_len;
        }
        let end =
            clamped(self.query_start + query.cast(Type::I64) + 1, 0, self.problem.keys as i128);
        end.cast(query.ty()).at_most(self.key_len)
    }

    /// What the softmax takes for the `product` of a `query` and a `key`. The key may lie past those
    /// that are `visible`, and even past the last.
    pub fn score(
        &self,
        product: Value<'b>,
        [query, key]: [Value<'b>; 2],
        visible: Value<'b>,
    ) -> Value<'b> {
        let (mut score, mut seen) = (product * self.problem.attention.scale(), key.lt(visible));
        if let Some(mask) = self.mask {
            let place = mask.run(query, key.at_most(self.problem.keys - 1), 1);
            match mask.argument.load_reals(place)[0] {
                flag if mask.argument.operand.dtype == DType::Bool => seen = seen & flag,
                addend => score = score + addend,
            }
        }
        seen.select(score, f64::NEG_INFINITY)
    }

    /// Takes `elements` of the result of a `query`, from a `column` on, through the epilogue.
    pub fn finish(
        &self,
        emitter: &Emitter<'b>,
        [query, column]: [Value<'b>; 2],
        elements: &[Value<'b>],
    ) {
        finish(emitter, [self.at[0], self.at[1], query, column], elements);
    }
}

impl AttentionProblem<'_> {
    /// The type of scores and sums.
    pub fn sum_type(self) -> Type {
        ir_type(self.attention.query.dtype.computed_in())
    }
}

/// Takes neighbouring `elements` of the result through the epilogue.
pub(super) fn finish<'b>(emitter: &Emitter<'b>, at: [Value<'b>; 4], elements: &[Value<'b>]) {
    let lanes: Vec<_> = elements.iter().copied().map(Lane::Real).collect();
    emitter.evaluate(lanes.len(), &lanes, |_, operand| run(operand, at, 3, lanes.len()));
}

/// An integer of any type as an `i64` from `least` to `most`.
fn clamped(integer: Value<'_>, least: i128, most: i128) -> Value<'_> {
    let bound = |value| integer.builder().constant(Scalar::from_integer(Type::I64, value));
    let fitting = if integer.ty() == Type::U64 { integer.at_most(most as usize) } else { integer };
    let wide = fitting.cast(Type::I64);
    wide.lt(bound(least)).select(bound(least), wide).at_most(bound(most)).within((least, most))
}
