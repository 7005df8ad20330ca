//! Graphs, operations, the planner and plans. Nothing here names a vendor.
//!
//! This crate is internal to Kernweave and has no stable API; use `kernweave`.

#[allow(missing_docs)]
pub mod backend;
mod buffer;
#[allow(missing_docs)]
pub mod cache;
mod element;
mod explain;
#[allow(missing_docs)]
pub mod graph;
mod names;
#[allow(missing_docs)]
pub mod ops;
mod options;
mod plan;
#[allow(missing_docs)]
pub mod planner;
#[allow(missing_docs)]
pub mod registered;
#[allow(missing_docs)]
mod runtime;
mod tensor;

pub use buffer::Buffer;
pub use element::Element;
pub use explain::{Explanation, Rival, TaskExplanation};
pub use graph::Graph;
pub use kernweave_provider as provider;
pub use names::unknown_name;
pub use options::{Options, Profile, Tune};
pub use plan::{Plan, Submission};
pub use runtime::Runtime;
pub use tensor::{Operand, Tensor};
