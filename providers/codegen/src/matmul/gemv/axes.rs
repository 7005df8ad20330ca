//! A narrow product seen as `[batch, rows, k] @ [batch, k, columns]`, whichever side is narrow.

use kernweave_core::provider::DType;
use kernweave_jit::build::Value;

use crate::addressing::{Run, common_multiple, position};
use crate::operand::Operand;
use crate::region::{Product, Region};

pub(super) struct Axes {
    /// The operands that hold the rows and the matrix.
    pub narrow: usize,
    pub wide: usize,
    pub batch: usize,
    pub rows: usize,
    pub k: usize,
    pub columns: usize,
    pub sum_type: DType,
    /// The right side is the narrow one.
    transposed: bool,
    /// By batch axis: the matrix is the same all along it, so it counts among the rows.
    folded: Vec<bool>,
}

/// Sizes and strides.
type List = Vec<(usize, usize)>;

impl Axes {
    pub fn new(region: &Region, product: &Product, side: usize, most_rows: usize) -> Self {
        let Product { sides, m, n, k, sum_type, .. } = *product;
        let (narrow, wide) = (sides[side], sides[1 - side]);
        let (mut rows, columns) = ([m, n][side], [n, m][side]);
        let mut folded = Vec::new();
        for (size, stride) in region.operands[wide].layout.axes().take(region.shape.len() - 2) {
            let folds = stride == 0 && rows * size <= most_rows;
            rows *= if folds { size } else { 1 };
            folded.push(folds);
        }
        let batch = region.len() / (rows * columns);
        Self { narrow, wide, batch, rows, k, columns, sum_type, transposed: side == 1, folded }
    }

    /// `count` elements of the narrow side or of a result, from a batch, a row and a place in the
    /// row that is a multiple of `count`.
    pub fn along_row<'b>(&self, operand: &Operand, at: [Value<'b>; 3], count: usize) -> Run<'b> {
        let (batch, mut rows, [down, (_, stride)]) = self.split(operand);
        rows.push(down);
        let start = position(&batch, at[0]) + position(&rows, at[1]) + at[2] * stride;
        Run { start, stride, count, multiple: multiple(batch.iter().chain(&rows), count) }
    }

    /// `count` elements of the matrix, from a batch, a `k` and a column, `along` K (0) or a row (1).
    pub fn in_matrix<'b>(
        &self,
        wide: &Operand,
        at: [Value<'b>; 3],
        along: usize,
        count: usize,
    ) -> Run<'b> {
        let (batch, _, matrix) = self.split(wide);
        let start = position(&batch, at[0]) + at[1] * matrix[0].1 + at[2] * matrix[1].1;
        let multiple = multiple(batch.iter().chain([&matrix[1 - along]]), count);
        Run { start, stride: matrix[along].1, count, multiple }
    }

    /// The most elements, up to `most`, that every access `along` an operand's matrices can take.
    pub fn access_width(&self, operand: &Operand, along: usize, most: usize) -> usize {
        let (batch, rows, matrix) = self.split(operand);
        let (others, (size, stride)) =
            (batch.iter().chain(&rows).chain([&matrix[1 - along]]), matrix[along]);
        operand.access_width(stride, common_multiple([size, most]), multiple(others, most))
    }

    /// The axis of the matrix on which its elements lie closest together: K (0) or a row (1).
    pub fn closest_axis(&self, wide: &Operand) -> usize {
        let gap = |(size, stride)| if size == 1 || stride == 0 { usize::MAX } else { stride };
        let [down, across] = self.split(wide).2.map(gap);
        usize::from(across < down)
    }

    /// An operand's stride `along` K (0) or a row (1).
    pub fn stride(&self, operand: &Operand, along: usize) -> usize {
        self.split(operand).2[along].1
    }

    /// An operand's batch axes, those that count among the rows, and the two of a matrix.
    fn split(&self, operand: &Operand) -> (List, List, [(usize, usize); 2]) {
        let axes: List = operand.layout.axes().collect();
        let mut matrix = [axes[axes.len() - 2], axes[axes.len() - 1]];
        matrix.rotate_left(usize::from(self.transposed));
        let those = |wanted: bool| {
            let marked = axes.iter().zip(&self.folded);
            marked.filter(|(_, folded)| **folded == wanted).map(|(&axis, _)| axis).collect()
        };
        (those(false), those(true), matrix)
    }
}

/// What a position is a multiple of, if it is made of steps of `count` and along these `axes`.
fn multiple<'a>(axes: impl Iterator<Item = &'a (usize, usize)>, count: usize) -> usize {
    common_multiple(axes.filter(|(size, _)| *size > 1).map(|&(_, stride)| stride).chain([count]))
}
