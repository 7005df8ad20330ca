//! Four published models, written against Kernweave's public API. The programs that use them are
//! in `examples/`.

pub mod classification;
pub mod embedding;
pub mod generation;
pub mod speech;

mod affine;
mod files;
mod settings;
mod weights;

pub use files::read_json;
pub use kernweave_hub::Model;
pub use settings::{Settings, Target};
