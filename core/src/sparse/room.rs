//! Vectors as large as a matrix. One that the host cannot hold is an error, and no abort.

use kernweave_provider::{Error, ErrorKind, Result};

/// An empty vector with room for `len` items.
pub(super) fn reserved<T>(len: usize) -> Result<Vec<T>> {
    let mut items = Vec::new();
    items.try_reserve_exact(len).map_err(|_| no_room::<T>(len))?;
    Ok(items)
}

/// Makes room for `more` items.
pub(super) fn grow<T>(items: &mut Vec<T>, more: usize) -> Result<()> {
    items.try_reserve(more).map_err(|_| no_room::<T>(items.len().saturating_mul(2)))
}

fn no_room<T>(len: usize) -> Error {
    let bytes = len.saturating_mul(size_of::<T>());
    Error::new(ErrorKind::OutOfMemory, format!("the host has no room for {bytes} bytes"))
        .with_help("free some of its memory, or use a smaller matrix")
}
