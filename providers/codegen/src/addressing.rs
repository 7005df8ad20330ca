//! Loads and stores runs of an operand's elements, in accesses as wide as its layout allows.

use kernweave_core::ops::{Lane, ir_type};
use kernweave_core::provider::DType;
use kernweave_jit::build::{Builder, IntoValue, Memory, Value};
use kernweave_jit::ir::{Space, Type};

use crate::operand::Operand;

/// An operand inside a kernel.
#[derive(Clone, Copy)]
pub(crate) struct Argument<'b> {
    pub operand: &'b Operand,
    /// What a load computes has none.
    memory: Option<Memory<'b>>,
    /// Stores are skipped where this does not hold.
    guard: Option<Value<'b>>,
}

/// Elements at even steps. Positions count elements from the operand's first.
#[derive(Clone, Copy)]
pub(crate) struct Run<'b> {
    pub start: Value<'b>,
    pub stride: usize,
    pub count: usize,
    /// `start` is known to be a multiple of this.
    pub multiple: usize,
}

impl<'b> Run<'b> {
    pub fn single(start: Value<'b>) -> Self {
        Self { start, stride: 1, count: 1, multiple: 1 }
    }

    /// The element that is `nth` from its start.
    pub fn element(self, nth: Value<'b>) -> Self {
        Self::single(self.start + nth * self.stride)
    }
}

/// Elements of a run in any order, as when each byte of packed weights serves two.
pub(crate) struct Picked<'b> {
    run: Run<'b>,
    picks: Vec<usize>,
}

impl<'b> Picked<'b> {
    /// The elements that lie these `steps` from `start`, unless a run over all of them would be longer.
    pub fn new(start: Value<'b>, multiple: usize, steps: &[usize]) -> Option<Self> {
        let stride = steps.iter().copied().fold(0, gcd);
        let pick = |(nth, step): (usize, &usize)| step.checked_div(stride).unwrap_or(nth);
        let picks = Vec::from_iter(steps.iter().enumerate().map(pick));
        let count = picks.iter().max()? + 1;
        (count <= picks.len())
            .then_some(Self { run: Run { start, stride, count, multiple }, picks })
    }

    /// `None` unless it takes each element once, in order.
    pub fn into_run(self) -> Option<Run<'b>> {
        self.picks.iter().copied().eq(0..self.run.count).then_some(self.run)
    }

    /// Its elements, given those of a run.
    pub fn of(self, elements: impl FnOnce(Run<'b>) -> Vec<Lane<'b>>) -> Vec<Lane<'b>> {
        if self.run.stride == 0 {
            return elements(Run::single(self.run.start)).repeat(self.picks.len());
        }
        let elements = elements(self.run);
        self.picks.into_iter().map(|pick| elements[pick]).collect()
    }
}

pub(crate) fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The largest power of two that divides every one of `numbers`.
pub(crate) fn common_multiple(numbers: impl IntoIterator<Item = usize>) -> usize {
    1 << numbers.into_iter().fold(1 << 30, |bits, number| bits | number).trailing_zeros()
}

/// The position of the element that is `index`-th in row-major order over these `axes`.
pub(crate) fn position<'b>(axes: &[(usize, usize)], index: Value<'b>) -> Value<'b> {
    let (mut position, mut inner) = (0.like(index), 1);
    for (axis, &(size, stride)) in axes.iter().enumerate().rev() {
        if size > 1 && stride > 0 {
            let along = if axis == 0 { index / inner } else { index / inner % size };
            position = position + along * stride;
        }
        inner *= size;
    }
    position
}

impl Operand {
    /// The elements that one access can take from a run.
    pub fn access_width(&self, stride: usize, count: usize, multiple: usize) -> usize {
        if stride == 1 {
            common_multiple([count, multiple, self.alignment / self.dtype.size()])
        } else {
            1
        }
    }
}

impl<'b> Argument<'b> {
    pub fn declare(builder: &'b Builder, operand: &'b Operand) -> Self {
        Self::in_space(builder, Space::Argument { writable: operand.written }, operand)
    }

    /// An operand of which each group has its own, in shared memory.
    pub fn shared(builder: &'b Builder, operand: &'b Operand) -> Self {
        Self::in_space(builder, Space::Shared, operand)
    }

    /// An operand of which each thread has its own.
    pub fn private(builder: &'b Builder, operand: &'b Operand) -> Self {
        Self::in_space(builder, Space::Private, operand)
    }

    /// Fetches it into the cache ahead of the kernel, unless it has gaps or is over so many bytes.
    pub fn prefetch_if_within(self, builder: &Builder, bytes: usize) {
        let Operand { dtype, layout, .. } = self.operand;
        if self
            .operand
            .memory_len()
            .is_some_and(|len| len <= layout.len().min(bytes / dtype.size()))
        {
            builder.prefetch(self.memory());
        }
    }

    pub fn memory(self) -> Memory<'b> {
        self.memory.expect("a load is read through a cursor")
    }

    /// The same memory under another layout.
    pub fn seen_as(self, operand: &'b Operand) -> Self {
        Self { operand, ..self }
    }

    pub fn stored_only_if(self, condition: Value<'b>) -> Self {
        Self { guard: Some(condition), ..self }
    }

    pub fn load(self, run: Run<'b>) -> Vec<Lane<'b>> {
        if run.stride == 0 && run.count > 1 {
            return self.load(Run::single(run.start)).repeat(run.count);
        }
        let (parts, width) = (self.operand.dtype.parts(), self.width(run));
        let access = |first| self.memory().load_lanes(self.index(run, first), width * parts);
        let values = (0..run.count).step_by(width).flat_map(access);
        let values: Vec<_> = values.map(|value| value.cast(ir_type(self.operand.dtype))).collect();
        values.chunks(parts).map(Lane::from_parts).collect()
    }

    /// Starts to copy a run of an argument to this shared operand, if that takes one access on each side.
    pub fn copy_async(self, to: Run<'b>, source: Self, from: Run<'b>) -> Option<()> {
        let is_whole = self.width(to) == to.count && source.width(from) == from.count;
        (is_whole && source.operand.is_plain() && !source.operand.written).then(|| {
            let (count, present) =
                (to.count * self.operand.dtype.parts(), to.start.builder().constant(true.into()));
            self.memory().copy_async(
                self.index(to, 0),
                (source.memory(), source.index(from, 0)),
                count,
                present,
            );
        })
    }

    /// As [`load`](Self::load), but gives zeros and reads nothing unless `condition` holds.
    pub fn load_if(self, condition: Value<'b>, run: Run<'b>) -> Vec<Lane<'b>> {
        let (builder, parts) = (condition.builder(), self.operand.dtype.parts());
        let zero = builder.integer(Type::U32, 0).cast(ir_type(self.operand.dtype));
        let variables: Vec<_> = (0..run.count * parts).map(|_| builder.variable(zero)).collect();
        builder.when(condition, || {
            let values = self.load(run).into_iter().flat_map(Lane::parts);
            variables.iter().zip(values).for_each(|(variable, value)| variable.set(value));
        });
        let values: Vec<_> = variables.iter().map(|variable| variable.get()).collect();
        values.chunks(parts).map(Lane::from_parts).collect()
    }

    /// Zeros unless the run is `present`. It is read either way, so it must lie in the operand.
    pub fn load_or_zero(self, run: Run<'b>, present: Option<Value<'b>>) -> Vec<Lane<'b>> {
        let Some(present) = present else { return self.load(run) };
        // A C compiler would branch on a select, and then keep a loop's sums in memory.
        let masked = |part: Value<'b>| {
            let bits = part.bitcast(part.ty().unsigned());
            (bits & (0.like(bits) - present.cast(bits.ty()))).bitcast(part.ty())
        };
        let kept = |lane: Lane<'b>| {
            let parts = lane.to(self.operand.dtype.computed_in()).parts().into_iter();
            Lane::from_parts(&parts.map(masked).collect::<Vec<_>>())
        };
        self.load(run).into_iter().map(kept).collect()
    }

    /// A run of a real operand, as values of the type that it is computed in.
    pub fn load_reals(self, run: Run<'b>) -> Vec<Value<'b>> {
        let wide = self.operand.dtype.computed_in();
        self.load(run).into_iter().flat_map(|lane| lane.to(wide).parts()).collect()
    }

    /// Rounds the `lanes` to the operand's type, and stores them.
    pub fn store(self, run: Run<'b>, lanes: &[Lane<'b>]) {
        if let Some(guard) = self.guard {
            return guard.builder().when(guard, || Self { guard: None, ..self }.store(run, lanes));
        }
        let width = self.width(run);
        for (access, lanes) in lanes.chunks(width).enumerate() {
            let values = lanes.iter().flat_map(|lane| lane.to(self.operand.dtype).parts());
            let values: Vec<_> = values.map(|value| value.cast(self.memory().ty())).collect();
            self.memory().store(self.index(run, access * width), &values);
        }
    }

    fn in_space(builder: &'b Builder, space: Space, operand: &'b Operand) -> Self {
        // A C `bool` that is neither zero nor one is undefined, and a buffer may hold any byte.
        let ty = if operand.dtype == DType::Bool { Type::U8 } else { ir_type(operand.dtype) };
        let array = |len| builder.array(space, ty, len * operand.dtype.parts());
        Self { operand, memory: operand.memory_len().map(array), guard: None }
    }

    fn width(self, run: Run<'b>) -> usize {
        self.operand.access_width(run.stride, run.count, run.multiple)
    }

    fn index(self, run: Run<'b>, element: usize) -> Value<'b> {
        (run.start + element * run.stride) * self.operand.dtype.parts()
    }
}
