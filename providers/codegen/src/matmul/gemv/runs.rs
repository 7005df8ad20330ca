//! How long a run of a load suits the tensors behind it.

use kernweave_jit::ir::fragment::QUAD;

use super::accumulators::DEPTH;
use super::axes::Axes;
use crate::addressing::common_multiple;
use crate::operand::{Digit, Kind, Operand, WIDEST_ACCESS};
use crate::region::Region;

/// The most elements that a lane decodes at once, and that a quad takes so as to span a `concat`.
const LONGEST_RUN: usize = 64;
const LONGEST_PERIOD: usize = 256;

pub(super) struct Runs {
    /// The axis of the matrix that they lie along: K (0) or a row (1).
    pub along: usize,
    /// The elements for a lane to take at once.
    pub len: usize,
    /// If a quad takes a multiple of this, each of its runs is on a side of a `concat` that is known
    /// as the kernel is built. Bytes that serve both sides are then loaded once.
    pub period: usize,
    /// The matrix takes less memory than its elements would.
    pub is_compressed: bool,
}

impl Runs {
    pub fn new(region: &Region, axes: &Axes) -> Self {
        let matrix = &region.operands[axes.wide];
        // A lane has its columns in twos.
        let along = if axes.columns.is_multiple_of(2) { axes.closest_axis(matrix) } else { 0 };
        let outermost_digit = |operand: &Operand, along: usize| {
            let counts = |it: &&Digit| axes.stride(&region.operands[it.operand], along) == 1;
            operand.offset()?.digits.iter().filter(counts).max_by_key(|it| it.unit).copied()
        };
        // The weights that one element of the largest tensor holds, along K and along a row.
        let largest = &region.operands[region.largest_part(axes.wide)];
        let packed = [0, 1].map(|axis| {
            outermost_digit(largest, axis).map_or(1, |it| (it.unit / it.stride).max(1))
        });
        let in_access = (WIDEST_ACCESS / largest.dtype.size()) << packed[along].ilog2();
        let is_compressed = largest.dtype.size() < packed[0] * packed[1] * matrix.dtype.size();

        let mut runs = Self { along, len: in_access.min(LONGEST_RUN), period: 1, is_compressed };
        let bounds = region.parts_of(axes.wide).flat_map(|id| match &region.operands[id].kind {
            Kind::Select { bounds, .. } if along == 0 => &bounds[..],
            _ => &[],
        });
        for bound in bounds {
            let Some(Digit { unit, size, .. }) =
                outermost_digit(&region.operands[bound.operand], 0)
            else {
                continue;
            };
            // A cursor deals with a shorter period by itself.
            let (period, side) =
                (unit * size, unit * common_multiple([bound.range.start, bound.range.end]));
            let is_spanned =
                (runs.len + 1..=LONGEST_PERIOD).contains(&period) && period.is_power_of_two();
            if is_spanned && side >= QUAD * DEPTH {
                (runs.len, runs.period) = (runs.len.min(side / QUAD), runs.period.max(period));
            }
        }
        runs
    }
}
