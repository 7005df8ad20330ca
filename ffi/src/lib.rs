//! The C ABI for plugins, and finding and loading native libraries at run time.
//!
//! This crate is internal to Kernweave and has no stable API.

pub mod abi;
mod bind;
mod headers;
mod library;
mod loader;
pub mod nvidia;
mod os;
pub mod plugin;
mod private;
mod scratch;
mod search;
pub mod store;
mod version;
mod wheels;

pub use bind::MissingFunction;
pub use headers::Headers;
pub use library::{Library, MissingLibrary};
pub use loader::Opened;
pub use private::create_private;
pub use scratch::Scratch;
pub use search::set_python_sites;
pub use version::Version;
