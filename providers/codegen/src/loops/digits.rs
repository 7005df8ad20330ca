//! Goes along a line of a load whose positions have [digits](Digit), as those of quantised weights do.
//!
//! No compiler vectorises their divisions. So a trip takes all the elements over which the short digits go
//! round, such as a byte's two nibbles, and a loop ends before a long one changes, such as a scale's. Within
//! that loop every operand moves by a fixed step.

use kernweave_core::ops::Lane;
use kernweave_jit::build::{IntoValue, Value};

use super::Line;
use crate::addressing::{Run, common_multiple};
use crate::operand::{Digit, Operand};
use crate::region::Region;

/// The most elements in a trip, and the fewest in a loop that is worth having.
const LONGEST_TRIP: usize = 4;
const SHORTEST_LOOP: usize = 16;

/// Whether a [`Walk`] is quick over a digit that starts or goes round after so many elements.
pub(crate) fn is_walkable(edge: usize) -> bool {
    LONGEST_TRIP.is_multiple_of(edge) || edge.is_multiple_of(SHORTEST_LOOP)
}

/// The digits of an `operand` and of all its parts.
pub(super) fn digits_in(region: &Region, operand: usize) -> impl Iterator<Item = &Digit> {
    region.parts_of(operand).flat_map(|part| digits_of(&region.operands[part]))
}

fn digits_of(operand: &Operand) -> impl Iterator<Item = &Digit> {
    operand.offset().into_iter().flat_map(|offset| &offset.digits)
}

pub(super) struct Walk<'l, 'a, 'b> {
    line: &'l Line<'a, 'b>,
    /// The operands that give the digits which change along the line. Nothing else reads them.
    coordinates: Vec<usize>,
    /// The elements in a trip, and in the loop. Both are powers of two.
    trip: usize,
    span: usize,
}

impl<'l, 'a, 'b> Walk<'l, 'a, 'b> {
    /// Over `len` elements. `None` if no digit changes along the line, or if its ends are ragged.
    pub fn new(line: &'l Line<'a, 'b>, len: Value<'b>) -> Option<Self> {
        let (region, mut coordinates) = (line.emitter.region, Vec::new());
        let (mut trip, mut ends) = (1, vec![len.multiple()]);
        for &Digit { operand, unit, size, .. } in digits_in(region, line.operand) {
            let along = (line.locate)(&region.operands[operand]).0;
            if along.stride > 0 {
                (along.stride == 1).then_some(())?;
                coordinates.push(operand);
                ends.push(along.start.multiple());
                for edge in [unit, unit * size] {
                    if LONGEST_TRIP.is_multiple_of(edge) {
                        trip = trip.max(edge);
                    } else {
                        ends.push(edge);
                    }
                }
            }
        }
        let span = common_multiple(ends);
        (!coordinates.is_empty() && span > trip).then_some(Self { line, coordinates, trip, span })
    }

    /// Gives each element, with its place among the `len`.
    pub fn each(&self, len: Value<'b>, body: impl Fn(Value<'b>, Lane<'b>)) {
        let Self { line: &Line { emitter, operand, locate }, trip, span, .. } = *self;
        emitter.builder.repeat(len / span, |nth| {
            let first = nth * span;
            emitter.builder.repeat_simd((span / trip).like(len), |nth| {
                let locate = |id: usize, part: &Operand| {
                    let Run { start, stride, .. } = locate(part).0;
                    let start = start + first * stride + nth * self.step(id, part, stride);
                    Run { start, stride, count: trip, multiple: 1 }
                };
                for (lane, element) in emitter.load(operand, trip, &locate).into_iter().enumerate()
                {
                    body(first + nth * trip + lane, element);
                }
            });
        });
    }

    /// How far a trip moves a `part` with this `stride`. The coordinates stay at the loop's start, since the
    /// step has what their digits would add.
    fn step(&self, id: usize, part: &Operand, stride: usize) -> usize {
        let moves = |digit: &&Digit| {
            self.coordinates.contains(&digit.operand)
                && digit.unit <= self.trip
                && digit.unit * digit.size > self.trip
        };
        let by_digits = digits_of(part).filter(moves).map(|it| self.trip / it.unit * it.stride);
        if self.coordinates.contains(&id) {
            0
        } else {
            self.trip * stride + by_digits.sum::<usize>()
        }
    }
}
