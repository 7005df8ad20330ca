//! A thread's own arrays, which hand values from one loop to the next.

use kernweave_core::ops::{Lane, ir_type};
use kernweave_core::provider::DType;
use kernweave_jit::build::{Builder, IntoValue, Memory, Rows, Value};
use kernweave_jit::ir::{Space, Type};

/// The lanes that [`Buffer::fold`] leaves of a longer accumulator: one vector.
pub(crate) const FOLDED_LANES: usize = 16;

type State<'b> = Vec<Value<'b>>;

/// Each element is a few values, such as the parts of a complex number. Each of those has its own array.
#[derive(Clone)]
pub(crate) struct Buffer<'b> {
    builder: &'b Builder,
    planes: Vec<(Memory<'b>, Type)>,
    len: usize,
}

impl<'b> Buffer<'b> {
    pub fn new(builder: &'b Builder, types: impl IntoIterator<Item = Type>, len: usize) -> Self {
        // No compiler vectorises an array of `bool`.
        let stored = |ty| if ty == Type::Bool { Type::U8 } else { ty };
        let plane = |ty| (builder.array(Space::Private, stored(ty), len), ty);
        Self { builder, planes: types.into_iter().map(plane).collect(), len }
    }

    pub fn of(builder: &'b Builder, dtype: DType, len: usize) -> Self {
        Self::new(builder, vec![ir_type(dtype); dtype.parts()], len)
    }

    pub fn zeros(builder: &'b Builder, dtype: DType, len: usize) -> Self {
        let buffer = Self::of(builder, dtype, len);
        buffer.clear();
        buffer
    }

    pub fn like(element: &[Value<'b>], len: usize) -> Self {
        Self::new(element[0].builder(), element.iter().map(|value| value.ty()), len)
    }

    pub fn load(&self, at: Value<'b>) -> State<'b> {
        self.planes.iter().map(|&(plane, ty)| plane.load(at).cast(ty)).collect()
    }

    pub fn lane(&self, at: Value<'b>) -> Lane<'b> {
        Lane::from_parts(&self.load(at))
    }

    /// Converts the values to the buffer's types.
    pub fn store(&self, at: Value<'b>, element: &[Value<'b>]) {
        for (&(plane, _), value) in self.planes.iter().zip(element) {
            plane.store(at, &[value.cast(plane.ty())]);
        }
    }

    pub fn fill(&self, element: &[Value<'b>]) {
        self.each(|at| self.store(at, element));
    }

    pub fn clear(&self) {
        self.fill(&vec![self.builder.integer(Type::U32, 0); self.planes.len()]);
    }

    /// One of its arrays, as a matrix.
    pub fn rows(&self, plane: usize, start: Value<'b>, stride: usize) -> Rows<'b> {
        Rows { memory: self.planes[plane].0, start, stride }
    }

    /// Combines `count` elements that are `step` apart, in a tree.
    pub fn fold(
        &self,
        first: Value<'b>,
        [count, step]: [usize; 2],
        combine: &dyn Fn(&[Value<'b>], &[Value<'b>]) -> State<'b>,
    ) -> State<'b> {
        if count == 1 {
            return self.load(first);
        }
        let half = count / 2;
        let front = self.fold(first, [half, step], combine);
        combine(&front, &self.fold(first + half * step, [count - half, step], combine))
    }

    /// Runs a loop whose `body` adds to the `sums`. Those of floats are kept accurate as [`LongSums`]
    /// does it, by a carry after each `chain` of trips.
    ///
    /// [`LongSums`]: kernweave_jit::build::LongSums
    pub fn accumulate(
        sums: &[&Self],
        trips: Value<'b>,
        chain: usize,
        body: impl FnOnce(Value<'b>),
    ) {
        let builder = trips.builder();
        let sums = Vec::from_iter(sums.iter().filter(|it| it.planes[0].1.is_float()));
        if sums.is_empty() || trips.range().1 <= chain as i128 {
            return builder.repeat(trips, body);
        }
        let twin = |it: &&&Self| Self::new(builder, it.planes.iter().map(|it| it.1), it.len);
        let totals = Vec::from_iter(sums.iter().map(twin));
        let each_pair = |update: &dyn Fn(Value<'b>, Value<'b>) -> (Value<'b>, Value<'b>)| {
            for (totals, sums) in totals.iter().zip(&sums) {
                sums.each(|at| {
                    let pairs = totals.load(at).into_iter().zip(sums.load(at));
                    let (total, sum): (State, State) = pairs.map(|(a, b)| update(a, b)).unzip();
                    totals.store(at, &total);
                    sums.store(at, &sum);
                });
            }
        };
        totals.iter().for_each(Self::clear);
        builder.repeat_in_chains(trips, chain, body, || each_pair(&Value::carry));
        each_pair(&|total, sum| (0.0.like(total), total + sum));
    }

    fn each(&self, body: impl FnOnce(Value<'b>)) {
        self.builder.repeat_simd(self.builder.integer(Type::U64, self.len), body);
    }
}
