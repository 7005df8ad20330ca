//! Evaluates loads and stores at one run of elements.
//!
//! A core says where that run lies in any layout, and needs to know nothing else about its operands.
//! A run stays one access wherever its positions and bounds are the same all along it.

use kernweave_core::ops::Lane;
use kernweave_core::provider::DType;
use kernweave_jit::build::{IntoValue, Value};
use kernweave_jit::ir::Type;

use crate::addressing::{Argument, Picked, Run, common_multiple};
use crate::emit::Emitter;
use crate::operand::{Bound, Digit, Kind, Offset, Operand};
use crate::region::{Node, Source};

/// Where the run lies in the operand of this number.
pub(crate) type Locate<'a, 'b> = &'a dyn Fn(usize, &Operand) -> Run<'b>;

/// Stands between a load and memory. It is told which access is due, and given a function that makes it.
pub(crate) type Reader<'a, 'b> = &'a dyn Fn(Access, &dyn Fn() -> Vec<Lane<'b>>) -> Vec<Lane<'b>>;

/// Tells apart the accesses for one run of a load.
#[derive(PartialEq, Eq)]
pub(crate) struct Access {
    operand: usize,
    elements: Vec<usize>,
}

/// A clone is for a nested block, whose values do not outlive it.
#[derive(Clone)]
pub(crate) struct Cursor<'a, 'b> {
    emitter: &'a Emitter<'b>,
    locate: Locate<'a, 'b>,
    reader: Option<Reader<'a, 'b>>,
    /// The elements of the core's run that it takes.
    elements: Vec<usize>,
    /// By operand: what has been emitted already.
    runs: Vec<Option<Run<'b>>>,
    lanes: Vec<Option<Vec<Lane<'b>>>>,
}

impl<'a, 'b> Cursor<'a, 'b> {
    pub fn new(emitter: &'a Emitter<'b>, count: usize, locate: Locate<'a, 'b>) -> Self {
        let operands = emitter.arguments.len();
        Self {
            emitter,
            locate,
            reader: None,
            elements: (0..count).collect(),
            runs: vec![None; operands],
            lanes: vec![None; operands],
        }
    }

    pub fn reading_by(self, reader: Reader<'a, 'b>) -> Self {
        Self { reader: Some(reader), ..self }
    }

    pub fn load(&mut self, operand: usize) -> Vec<Lane<'b>> {
        if let Some(known) = &self.lanes[operand] {
            return known.clone();
        }
        let lanes = self.load_together(operand).unwrap_or_else(|| {
            // These accesses are too many for a reader to hold.
            let one = |nth| Self { reader: None, ..self.part(&[nth]) }.load(operand);
            (0..self.count()).flat_map(one).collect()
        });
        self.lanes[operand].insert(lanes).clone()
    }

    pub fn store(&mut self, operand: usize, lanes: &[Lane<'b>]) {
        let argument = self.emitter.arguments[operand];
        let Kind::Shifted { offset, bounds, .. } = &argument.operand.kind else {
            return argument.store(self.run(operand), lanes);
        };
        match self.holds(bounds).zip(self.moved(operand, offset).and_then(Picked::into_run)) {
            Some((holds, run)) => self.emitter.builder.when(holds, || argument.store(run, lanes)),
            None => (0..self.count())
                .for_each(|nth| self.part(&[nth]).store(operand, &lanes[nth..=nth])),
        }
    }

    /// `None` if the elements must be taken one by one.
    fn load_together(&mut self, operand: usize) -> Option<Vec<Lane<'b>>> {
        let argument = self.emitter.arguments[operand];
        Some(match &argument.operand.kind {
            Kind::Memory => self.read(argument, operand, &Offset::default())?,
            Kind::Shifted { offset, .. } => self.read(argument, operand, offset)?,
            Kind::Again { first, offset } => self.read(
                self.emitter.arguments[*first].seen_as(argument.operand),
                operand,
                offset,
            )?,
            Kind::Position(offset) => {
                self.moved(operand, offset)?.of(|Run { start, stride, count, .. }| {
                    let number =
                        |nth: usize| Lane::Real(start + nth * stride).to(argument.operand.dtype);
                    (0..count).map(number).collect()
                })
            }
            Kind::Map(node) => self.map(node),
            Kind::Take { positions, element } => {
                self.load(*positions);
                self.load(*element)
            }
            &Kind::Select { ref bounds, inside, outside } => {
                let (sides, dtype) = ([Some(inside), outside], argument.operand.dtype);
                match self.holds(bounds) {
                    Some(holds) => self.either(holds, sides, dtype),
                    None => self.interleaved(bounds, sides, dtype)?,
                }
            }
            Kind::Load(whole) => self.load(*whole),
        })
    }

    fn read(
        &mut self,
        argument: Argument<'b>,
        operand: usize,
        offset: &Offset,
    ) -> Option<Vec<Lane<'b>>> {
        Some(self.moved(operand, offset)?.of(|run| match self.reader {
            Some(reader) => {
                reader(Access { operand, elements: self.elements.clone() }, &|| argument.load(run))
            }
            None => argument.load(run),
        }))
    }

    /// The first of two `sides` where a condition `holds`, and the second or zero elsewhere.
    fn either(
        &mut self,
        holds: Value<'b>,
        sides: [Option<usize>; 2],
        dtype: DType,
    ) -> Vec<Lane<'b>> {
        let builder = self.emitter.builder;
        let zero = Lane::Real(builder.integer(Type::U32, 0)).to(dtype);
        let side = |cursor: &mut Self, nth: usize| match sides[nth] {
            Some(side) => cursor.load(side).into_iter().map(|it| it.to(dtype)).collect(),
            None => vec![zero; cursor.count()],
        };
        if let Some(known) = holds.known() {
            return side(self, usize::from(known == 0));
        }
        let zeros = zero.parts().repeat(self.count());
        let variables = Vec::from_iter(zeros.into_iter().map(|it| builder.variable(it)));
        let take = |nth: usize| {
            let values = side(&mut self.clone(), nth).into_iter().flat_map(Lane::parts);
            variables.iter().zip(values).for_each(|(variable, value)| variable.set(value));
        };
        builder.branch(holds, || take(0), || take(1));
        let values = Vec::from_iter(variables.iter().map(|variable| variable.get()));
        values.chunks(dtype.parts()).map(Lane::from_parts).collect()
    }

    /// The same for a run that spans both sides, if it is known now which elements are within the `bounds`.
    fn interleaved(
        &mut self,
        bounds: &[Bound],
        sides: [Option<usize>; 2],
        dtype: DType,
    ) -> Option<Vec<Lane<'b>>> {
        let is_inside = |nth| Some(self.part(&[nth]).holds(bounds)?.known()? != 0);
        let inside = (0..self.count()).map(is_inside).collect::<Option<Vec<_>>>()?;
        let mut lanes = [false, true].map(|holds| {
            let some = Vec::from_iter((0..self.count()).filter(|&nth| inside[nth] == holds));
            let holds = self.emitter.builder.constant(holds.into());
            let lanes = (!some.is_empty()).then(|| self.part(&some).either(holds, sides, dtype));
            lanes.into_iter().flatten()
        });
        inside.iter().map(|&holds| lanes[usize::from(holds)].next()).collect()
    }

    fn map(&mut self, node: &'b Node) -> Vec<Lane<'b>> {
        let builder = self.emitter.builder;
        let input = |(nth, source): (usize, &Source)| match *source {
            Source::Literal(number) => vec![node.literal(builder, nth, number); self.count()],
            Source::Operand(operand) => self.load(operand),
            Source::Node(_) => unreachable!("a load reads no store"),
        };
        let mut inputs: Vec<_> = node.inputs.iter().enumerate().map(input).collect();
        if inputs.iter().all(|lanes| is_uniform(lanes)) {
            inputs.iter_mut().for_each(|lanes| lanes.truncate(1));
        }
        // It gives what memory would have held.
        let lanes = Vec::from_iter(
            node.apply(builder, &inputs).into_iter().map(|it| it.to(node.result_type)),
        );
        lanes.repeat(self.count() / lanes.len())
    }

    fn run(&mut self, operand: usize) -> Run<'b> {
        let locate = || (self.locate)(operand, self.emitter.arguments[operand].operand);
        let run = *self.runs[operand].get_or_insert_with(locate);
        match self.elements[..] {
            [nth] => Run::single(run.start + nth * run.stride),
            _ => run,
        }
    }

    /// The run with its `offset`, if its elements then still lie close together, in a way that is known now.
    fn moved(&mut self, operand: usize, offset: &Offset) -> Option<Picked<'b>> {
        let run = self.run(operand);
        let Run { mut start, mut multiple, .. } = run;
        let places = if run.count == 1 { vec![0] } else { self.elements.clone() };
        let mut steps = Vec::from_iter(places.iter().map(|nth| nth * run.stride));
        for &Digit { operand, unit, size, stride } in &offset.digits {
            let along = self.run(operand);
            // A run of 8 nibbles starts at a multiple of 8, so its bytes are `start / 8 * 4` and then the
            // steps 0, 0, 1, 1, 2, 2, 3, 3. Only the part above the `span` of a run is computed at run time.
            let (span, period) = (if along.stride == 0 { 1 } else { along.count }, unit * size);
            let nests = |it: usize| it.is_multiple_of(span) || span.is_multiple_of(it);
            let is_aligned = along.stride <= 1 && along.start.multiple().is_multiple_of(span);
            (is_aligned && nests(unit) && nests(period)).then_some(())?;
            let shared = unit.max(span);
            if period > shared {
                let stride = shared / unit * stride;
                start = start + along.start % period / shared * stride;
                multiple = common_multiple([multiple, stride]);
            }
            for (nth, step) in places.iter().zip(&mut steps) {
                *step += nth * along.stride / unit % size * stride;
            }
        }
        for axis in &offset.indexed {
            // A thread goes on after a fault, and must still stay within its memory.
            let steps = self.number(axis.operand)?.at_most(axis.size - 1);
            start = start + steps.cast(start.ty()) * axis.stride;
        }
        let least = *steps.iter().min()?;
        steps.iter_mut().for_each(|step| *step -= least);
        let fixed = offset.fixed + least as isize;
        let distance = fixed.unsigned_abs();
        let start = if fixed < 0 { start - distance } else { start + distance };
        Picked::new(start, common_multiple([multiple, distance]), &steps)
    }

    /// Whether the `bounds` hold, if that is the same for each element.
    fn holds(&mut self, bounds: &[Bound]) -> Option<Value<'b>> {
        let mut holds = self.emitter.builder.constant(true.into());
        for Bound { operand, range } in bounds {
            let value = match &self.emitter.arguments[*operand].operand.kind {
                Kind::Position(offset) => {
                    let Run { start, stride, count, .. } =
                        self.moved(*operand, offset)?.into_run()?;
                    let edges = [start.multiple(), range.start, range.end];
                    let is_on_one_side =
                        stride == 1 && edges.iter().all(|it| it.is_multiple_of(count));
                    (count == 1 || stride == 0 || is_on_one_side).then_some(start)?
                }
                _ => self.number(*operand)?,
            };
            holds = holds & value.ge(range.start.like(value)) & value.lt(range.end);
        }
        Some(holds)
    }

    /// An integer operand's value, if it is the same for each element. A negative one is huge.
    fn number(&mut self, operand: usize) -> Option<Value<'b>> {
        let lanes = self.load(operand);
        is_uniform(&lanes).then(|| lanes[0].parts()[0].cast(Type::U64))
    }

    fn count(&self) -> usize {
        self.elements.len()
    }

    /// A cursor for `some` of its elements.
    fn part(&self, some: &[usize]) -> Self {
        let picked = |lanes: &Vec<Lane<'b>>| some.iter().map(|&nth| lanes[nth]).collect();
        let lanes = self.lanes.iter().map(|lanes| lanes.as_ref().map(picked)).collect();
        let elements = some.iter().map(|&nth| self.elements[nth]).collect();
        Self { elements, runs: self.runs.clone(), lanes, ..*self }
    }
}

fn is_uniform(lanes: &[Lane<'_>]) -> bool {
    let registers = |lane: &Lane<'_>| Vec::from_iter(lane.parts().into_iter().map(Value::operand));
    lanes.iter().all(|lane| registers(lane) == registers(&lanes[0]))
}
