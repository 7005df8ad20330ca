//! The cores of dense linear algebra, named after the routines of LAPACK and BLAS that do their work.
//!
//! `cholesky`, `solve`, `svd` and their kin are made of these and of element-wise tasks, which check the
//! results and fix their signs. So a provider gives what its library gives, and never fails on the data.

use serde::{Deserialize, Serialize};

use crate::{Attributes, DType, GraphView, Offer, Task, TensorType};

/// What a core computes for each matrix. An `info` is an `i32`, which is zero unless the routine failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Routine {
    /// From the lower triangle of `a`: a matrix with Cholesky's factor in that triangle, and `info`.
    Potrf,
    /// A matrix that holds L and U, and for each step the `i32` row, counted from 1, that it swapped in.
    /// A singular matrix must leave a zero on U's diagonal.
    Getrf,
    /// From a triangle of `a`, and `b`: the `x` of `a @ x = b`.
    Trsm {
        /// Which triangle is read.
        upper: bool,
        /// The diagonal is not read, and is all ones.
        unit_diagonal: bool,
        /// `a` alone is stored row by row.
        by_rows: bool,
    },
    /// A matrix with R in its upper triangle, and the reduced Q.
    Geqr,
    /// From the lower triangle of `a`: the ascending eigenvalues, the vectors as columns, and `info`.
    Heev,
    /// For a matrix that is not wide: the reduced U, the descending singular values, V, and `info`.
    Gesvd,
}

impl Routine {
    #[doc(hidden)]
    pub fn operation(self) -> (&'static str, Attributes) {
        let none = Attributes::new();
        match self {
            Self::Potrf => ("kernweave::potrf", none),
            Self::Getrf => ("kernweave::getrf", none),
            Self::Trsm { upper, unit_diagonal, by_rows } => {
                let flags = none.with("upper", upper).with("unit_diagonal", unit_diagonal);
                ("kernweave::trsm", flags.with("by_rows", by_rows))
            }
            Self::Geqr => ("kernweave::geqr", none),
            Self::Heev => ("kernweave::heev", none),
            Self::Gesvd => ("kernweave::gesvd", none),
        }
    }

    fn of(task: Task<'_>) -> Option<Self> {
        let flag = |name| task.attributes().flag(name).ok();
        Some(match task.operation().strip_prefix("kernweave::")? {
            "potrf" => Self::Potrf,
            "getrf" => Self::Getrf,
            "trsm" => Self::Trsm {
                upper: flag("upper")?,
                unit_diagonal: flag("unit_diagonal")?,
                by_rows: flag("by_rows")?,
            },
            "geqr" => Self::Geqr,
            "heev" => Self::Heev,
            "gesvd" => Self::Gesvd,
            _ => return None,
        })
    }
}

/// One core. Every operand is dense and has the batch as its first axis, and each matrix is stored column
/// by column. No size is zero. For all but `Potrf`, `Getrf` and `Trsm`, the elements are finite and their parts below 2.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DenseProblem {
    /// What is computed.
    pub routine: Routine,
    /// f32, f64, c32 or c64.
    pub dtype: DType,
    /// The number of matrices.
    pub batch: usize,
    /// The rows of `a`.
    pub rows: usize,
    /// The columns of `a`, or for `Trsm` those of `b`.
    pub columns: usize,
}

impl DenseProblem {
    /// The most elements of a matrix that one thread of the JIT's kernels holds.
    const SMALL: usize = 256;

    /// For a last input of this `shape`: the batch, the rows and the columns.
    #[doc(hidden)]
    pub fn new(routine: Routine, dtype: DType, [batch, rows, columns]: [usize; 3]) -> Self {
        Self { routine, dtype, batch, rows, columns }
    }

    /// The problem of `task`, if it is one of these cores.
    pub fn of(task: Task<'_>) -> Option<Self> {
        let (routine, last) = (Routine::of(task)?, task.inputs().pop()?);
        let [batch, columns, rows] = last.layout().shape().try_into().ok()?;
        Some(Self { routine, dtype: last.dtype(), batch, rows, columns })
    }

    /// Each core of a `graph`, with an offer for it whose operands are its inputs and then its results.
    pub fn all(graph: GraphView<'_>) -> impl Iterator<Item = (Self, Task<'_>, Offer)> {
        graph.tasks().filter_map(|task| {
            let offer = || Offer::new([task]).operands(task.inputs()).operands(task.results());
            Self::of(task).map(|problem| (problem, task, offer()))
        })
    }

    /// The fewer of the rows and the columns.
    pub fn steps(self) -> usize {
        self.rows.min(self.columns)
    }

    /// Those of each `a`.
    pub fn elements(self) -> usize {
        let is_square = matches!(self.routine, Routine::Trsm { .. });
        self.rows.saturating_mul(if is_square { self.rows } else { self.columns })
    }

    /// The types of its results. A matrix's shape has its columns before its rows.
    pub fn results(self) -> Vec<TensorType> {
        let Self { dtype, batch, rows, columns, .. } = self;
        let matrix = |rows, columns| TensorType::new(dtype, [batch, columns, rows]);
        let list = |dtype| TensorType::new(dtype, [batch, self.steps()]);
        let (same, basis) = (matrix(rows, columns), matrix(rows, self.steps()));
        let info = TensorType::new(DType::I32, [batch]);
        match self.routine {
            Routine::Potrf => vec![same, info],
            Routine::Getrf => vec![same, list(DType::I32)],
            Routine::Trsm { .. } => vec![same],
            Routine::Geqr => vec![same, basis],
            Routine::Heev => vec![list(dtype.real()), basis, info],
            Routine::Gesvd => {
                vec![basis, list(dtype.real()), matrix(columns, columns), info]
            }
        }
    }

    /// Whether the JIT has a kernel for it. No core can be tried on random data, so ranks decide: a
    /// library's candidate for such a problem should have one below zero.
    pub fn is_small(self) -> bool {
        self.elements() <= Self::SMALL
    }
}
