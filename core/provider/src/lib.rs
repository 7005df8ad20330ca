//! Everything needed to write a provider for Kernweave.
//!
//! A [`Provider`] reads a graph through a [`GraphView`] and makes [`Offer`]s to run sets of its
//! tasks. The planner checks each offer against generated code, times it, and keeps the fastest.
//! A provider may also define new [`Operation`]s, and [`export_plugin!`] makes it a file that is
//! loaded at run time. The bundled library providers use this interface and nothing else.

#[doc(hidden)]
pub mod abi;
mod attributes;
mod dtype;
mod error;
#[doc(hidden)]
pub mod export;
pub mod fusion;
mod graph;
#[doc(hidden)]
pub mod host;
mod layout;
pub mod linalg;
pub mod matmul;
pub mod network;
mod number;
mod offer;
mod operation;
mod overlap;
mod provider;
mod reindex;
pub mod services;
mod target;

pub use attributes::{Attribute, Attributes};
pub use dtype::DType;
pub use error::{Error, ErrorKind, Location, Result};
pub use graph::{GraphView, Task, Value};
pub use kernweave_ffi::{Headers, Library, MissingFunction, MissingLibrary, Version, bind};
pub use layout::{Layout, TensorType};
pub use number::Number;
pub use offer::{Candidate, Offer, Offers};
pub use operation::{Decomposer, Operation, Term};
pub use provider::{Call, Prepared, Provider, Setup};
pub use target::{DeviceKind, Target};
