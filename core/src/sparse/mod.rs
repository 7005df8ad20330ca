//! Sparse matrices: on the host, in files, and on a device.

mod csr;
mod market;
mod matrix;
mod room;
mod spans;

pub use csr::{Csr, SparseElement};
pub use market::MatrixMarket;
pub use matrix::SparseMatrix;
pub(crate) use matrix::Stored;
pub use spans::{LONGEST_SPAN, RowLengths};
