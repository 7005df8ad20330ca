//! A region's elements as rows, each of which is reduced, scanned or ordered on its own.

use std::cmp::Reverse;

use kernweave_core::backend::Capabilities;
use kernweave_core::provider::Layout;
use kernweave_jit::build::Value;

use super::Team;
use crate::addressing::{Run, common_multiple, gcd, position};
use crate::operand::{LINE_BYTES, Operand, SECTOR_BYTES, WIDEST_ACCESS};
use crate::region::Region;

pub(crate) struct Matrix {
    pub rows: usize,
    pub columns: usize,
    /// The elements that a thread takes together: a piece.
    pub lanes: usize,
    /// The teams that work side by side, where memory runs from row to row. A piece then lies across rows.
    abreast: Option<usize>,
    /// By operand: its axes from row to row, and along a row.
    axes: Vec<[Layout; 2]>,
}

/// Which axes make a row, and what a kernel may do about their order in memory.
pub(crate) struct RowAxes {
    pub is_along: Vec<bool>,
    /// A row's elements may be taken in any order.
    pub commute: bool,
    pub may_go_across: bool,
}

impl RowAxes {
    pub fn one(axis: usize, rank: usize) -> Self {
        Self {
            is_along: (0..rank).map(|it| it == axis).collect(),
            commute: false,
            may_go_across: true,
        }
    }
}

impl Matrix {
    /// The rows of this `shape`. Its pieces suit the operands that have that shape.
    pub fn new(
        region: &Region,
        shape: &[usize],
        row: &RowAxes,
        capabilities: Capabilities,
    ) -> Self {
        let suited =
            || (region.operands.iter().enumerate()).filter(|it| it.1.layout.shape() == shape);
        let most = suited().map(|(_, operand)| operand.streamed_bytes()).max().unwrap_or(0);
        let large = || suited().filter(|(_, operand)| operand.streamed_bytes() >= most / 4);
        // Going across serves an operand that lies along better than the reverse does.
        let lies_across = |Operand { layout, .. }: &Operand| {
            let moving =
                (0..shape.len()).filter(|&axis| shape[axis] > 1 && layout.strides()[axis] > 0);
            moving
                .min_by_key(|&axis| layout.strides()[axis])
                .is_some_and(|axis| !row.is_along[axis])
        };
        let leader = large()
            .max_by_key(|(_, it)| (row.may_go_across && lies_across(it), it.streamed_bytes()));
        let (leader, largest) = leader.expect("a core has an operand");
        let [across, along] = [false, true].map(|side| {
            let mut axes = Vec::from_iter((0..shape.len()).filter(|&it| row.is_along[it] == side));
            if !side || row.commute {
                // A stride of zero comes out as the greatest.
                axes.sort_by_key(|&it| Reverse(largest.layout.strides()[it].wrapping_sub(1)));
            }
            axes
        });
        let split = |Operand { layout, .. }: &Operand| {
            let axis = |&nth: &usize| (layout.shape()[nth], layout.strides()[nth]);
            [&across, &along].map(|axes| Layout::from_axes(axes.iter().map(axis), 0).merged())
        };
        let [rows, columns] =
            [&across, &along].map(|it| it.iter().map(|&axis| shape[axis]).product());
        let axes = Vec::from_iter(region.operands.iter().map(split));
        let size = largest.dtype.size();
        let goes_across = row.may_go_across && runs_across(&axes[leader], size);
        let mut matrix = Self { rows, columns, lanes: 1, abreast: goes_across.then_some(1), axes };

        let inner = suited().filter_map(|(index, _)| matrix.piece_axes(index).shape().last());
        let run = inner.copied().fold(if goes_across { rows } else { columns }, gcd);
        let widest = |(index, operand): (usize, &Operand)| {
            let most = WIDEST_ACCESS / operand.dtype.size();
            operand.access_width(matrix.step(index), most, matrix.start_multiple(index))
        };
        // A CPU keeps a sum for each lane, which lets its compiler vectorise them.
        let wanted = match capabilities.thread_groups {
            true => large().map(widest).max().unwrap_or(1).min(8),
            false => 16,
        };
        matrix.lanes = common_multiple([run, wanted]);
        matrix.abreast = goes_across.then(|| (LINE_BYTES / (matrix.lanes * size)).clamp(8, 32));
        matrix
    }

    pub fn goes_across(&self) -> bool {
        self.abreast.is_some()
    }

    /// The rows in a piece.
    pub fn width(&self) -> usize {
        if self.goes_across() { self.lanes } else { 1 }
    }

    /// The columns in a piece.
    pub fn depth(&self) -> usize {
        self.lanes / self.width()
    }

    /// The sets of rows that share their pieces. A team takes one.
    pub fn strips(&self) -> usize {
        self.rows / self.width()
    }

    /// In a strip.
    pub fn pieces(&self) -> usize {
        self.columns / self.depth()
    }

    /// The pieces that a thread must load at once to keep memory busy.
    pub fn least_batch(&self) -> usize {
        (16 / self.lanes).max(4)
    }

    /// A GPU's team for strips that have work for this many threads.
    pub fn team(&self, wanted: usize, capabilities: Capabilities) -> Team {
        match self.abreast {
            Some(abreast) => Team::abreast(wanted, self.strips().min(abreast)),
            None => Team::of_threads(wanted, self.strips(), capabilities),
        }
    }

    /// Where the piece that starts at this `row` and `column` lies in an operand.
    pub fn piece<'b>(&self, operand: usize, row: Value<'b>, column: Value<'b>) -> Run<'b> {
        let multiple = common_multiple([self.lanes, self.start_multiple(operand)]);
        let Run { start, .. } = self.element(operand, row, column);
        Run { start, stride: self.step(operand), count: self.lanes, multiple }
    }

    /// Whether an operand's rows are contiguous.
    pub fn lies_along(&self, operand: usize) -> bool {
        self.axes[operand][1].strides() == [1]
    }

    /// `count` elements of a row that has one axis, from a `column` that is a multiple of `count`.
    pub fn stretch<'b>(
        &self,
        operand: usize,
        row: Value<'b>,
        column: Value<'b>,
        count: usize,
    ) -> Run<'b> {
        let ([across, along], start) =
            (&self.axes[operand], self.element(operand, row, column).start);
        let multiple = common_multiple(across.strides().iter().copied().chain([count]));
        Run { start, stride: along.strides().last().copied().unwrap_or(0), count, multiple }
    }

    pub fn element<'b>(&self, operand: usize, row: Value<'b>, column: Value<'b>) -> Run<'b> {
        let [across, along] = self.axes[operand].each_ref().map(|it| Vec::from_iter(it.axes()));
        Run::single(position(&across, row) + position(&along, column))
    }

    /// Those on the innermost of which a piece lies.
    fn piece_axes(&self, operand: usize) -> &Layout {
        &self.axes[operand][usize::from(!self.goes_across())]
    }

    fn step(&self, operand: usize) -> usize {
        self.piece_axes(operand).strides().last().copied().unwrap_or(0)
    }

    /// What this operand's position is a multiple of, wherever a run of unit stride starts.
    fn start_multiple(&self, operand: usize) -> usize {
        let others = self.axes[operand][usize::from(self.goes_across())].strides().iter();
        common_multiple(
            others.chain(self.piece_axes(operand).strides().iter().rev().skip(1)).copied(),
        )
    }
}

/// Whether the next row is nearer than the next sector of a row, for elements of this `size`.
fn runs_across([across, along]: &[Layout; 2], size: usize) -> bool {
    let is_within_a_sector =
        |&(len, stride): &(usize, usize)| stride == 1 && len * size < SECTOR_BYTES;
    let onward = along.axes().rev().find(|axis| !is_within_a_sector(axis));
    across
        .strides()
        .last()
        .zip(onward)
        .is_some_and(|(next, (_, stride))| (1..stride).contains(next))
}
