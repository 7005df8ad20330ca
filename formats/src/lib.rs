//! Reads and writes tensors as NumPy's .npy and .npz, safetensors and Matrix Market files.
//!
//! ```
//! use kernweave::Device;
//! use kernweave_formats::{Array, npy, safetensors};
//!
//! # fn main() -> kernweave::Result<()> {
//! # let folder = tempfile::tempdir().unwrap();
//! # let [x_npy, model] = ["x.npy", "model.safetensors"].map(|name| folder.path().join(name));
//! npy::write(&x_npy, &Array::new(&[1.0_f32, 2.0, 3.0, 4.0], [2, 2])?)?;
//! let buffer = npy::read(&x_npy)?.upload(&Device::best()?)?;
//!
//! safetensors::write(&model, &[("fc.weight", &Array::download(&buffer)?)])?;
//! assert_eq!(safetensors::read(&model, "fc.weight")?.to_vec::<f32>()?, [1.0, 2.0, 3.0, 4.0]);
//! # Ok(())
//! # }
//! ```
//!
//! A size that a file declares is checked against the file before it is believed. Every file is
//! written as a [`WholeFile`], and [`Destinations`] writes several together.

mod array;
mod binary;
mod destinations;
mod draft;
#[doc(hidden)]
pub mod errors;
mod keys;
pub mod matrix_market;
pub mod npy;
pub mod npz;
mod pieces;
pub mod safetensors;
mod shards;
mod stored;
#[cfg(test)]
mod tests;
mod unpacking;
mod whole;

pub use array::Array;
pub use destinations::{Destinations, Format};
pub use whole::WholeFile;

/// Whether `path` ends in `extension`, in any letter case.
fn has_extension(path: &std::path::Path, extension: &str) -> bool {
    path.extension().is_some_and(|last| last.eq_ignore_ascii_case(extension))
}
