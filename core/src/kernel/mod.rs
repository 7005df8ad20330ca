//! Brings kernels and device functions written in Rust into a graph.

mod extent;
mod foreign;
mod launch;
mod map;
mod sensitivity;

pub use extent::{Extent, Grid};
pub use foreign::{ForeignArgument, ForeignKernel};
use kernweave_jit::lang::Data;
use kernweave_jit::lang::trace::{Mistake, parts_of};
use kernweave_provider::{DType, Error, ErrorKind, Location};
pub use launch::{KernelArgument, KernelCall, UserKernel};
pub use map::MapCall;
pub(crate) use map::UserFunction;

use crate::ops::ir_type;

/// The tensor type behind a `T`, and the size of the extra axis that it needs if it is no element.
/// `None` if its scalars differ in type.
fn element_of<T: Data>() -> Option<(DType, Option<usize>)> {
    let parts = parts_of::<T>();
    let ty =
        parts.first().map(|part| part.ty).filter(|&ty| parts.iter().all(|part| part.ty == ty))?;
    let dtype = |complex| {
        DType::ALL
            .iter()
            .copied()
            .find(|&dtype| ir_type(dtype) == ty && dtype.is_complex() == complex)
    };
    match dtype(true).filter(|_| T::COMPLEX) {
        Some(complex) => Some((complex, None)),
        None => Some((dtype(false)?, (parts.len() > 1).then_some(parts.len()))),
    }
}

/// A mistake in the function `name`, at its own line.
fn traced_error(name: &str, mistake: Mistake) -> Error {
    let location = Location::new(mistake.site.file(), mistake.site.line());
    Error::new(ErrorKind::Compile, mistake.problem).with_help(mistake.help).at(name, &location)
}
