//! Small matrices that the lanes of a warp hold between them.
//!
//! A fragment has [`SIDE`] lines, and a line has eight runs of neighbouring elements. In a factor a
//! run is one `u32` with its first element in the low bits, and the lines are the rows of the left
//! side or the columns of the right. In a matrix of sums a run is two elements, and the lines are
//! rows. Each lane holds [`RUNS`] runs, at the places that [`place`] gives.

use super::{ArrayId, Type};

/// The lines of a fragment.
pub const SIDE: usize = 16;
/// The runs that a lane holds.
pub const RUNS: usize = 4;
/// The elements in a run of sums.
pub const SUM_RUN: usize = 2;
/// The lanes that share a line.
pub const QUAD: usize = 4;
/// The bytes that each lane addresses in [`WarpOp::LoadRows`].
pub const ROW_BYTES: usize = 16;

/// The elements in a run of a factor.
pub fn factor_run(ty: Type) -> usize {
    size_of::<u32>() / ty.bytes()
}

/// The line of a lane's `nth` element and its place in that line, where runs have `run` elements.
pub fn place(lane: usize, nth: usize, run: usize) -> [usize; 2] {
    let which = nth / run;
    [lane / QUAD + which % 2 * (SIDE / 2), (lane % QUAD + which / 2 * QUAD) * run + nth % run]
}

/// Something that all lanes of a warp do together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum WarpOp {
    /// Takes the runs of a left and a right factor of these types, then a lane's sums, and gives
    /// the sums plus the product. `i32` sums wrap. `f32` sums have no set order or rounding.
    Multiply([Type; 2]),
    /// Takes the index of [`ROW_BYTES`] aligned bytes of a shared array. Those of each eight lanes
    /// are the rows of an 8 × 8 matrix of 16-bit items. Gives one `u32` from each of the four
    /// matrices, or from their transposes: the pair `lane % 4` of the row `lane / 4`.
    LoadRows { array: ArrayId, transposed: bool },
    /// States that each operand is the same in all lanes. Only the interpreter acts on it.
    Agree,
}
