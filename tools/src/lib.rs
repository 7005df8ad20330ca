//! What the `kernweave` command does, for programs and tests. Nothing here prints.
//!
//! ```
//! use kernweave::prelude::*;
//! use kernweave_tools::bench::{Bench, Workload};
//!
//! # fn main() -> kernweave_tools::Result<()> {
//! let (device, graph) = (Device::best()?, Graph::new());
//! let x = graph.input("x", DType::F32, [64, 64]);
//! graph.output("y", x.matmul(x).relu());
//!
//! let report = Bench::new().run(Workload::builder("square", &device, &graph).build()?)?;
//! println!("{report}");
//! assert_eq!(report.wrong_paths().count(), 0);
//! # Ok(())
//! # }
//! ```
//!
//! | To | Start at |
//! | --- | --- |
//! | Check and time a graph on every provider | [`mod@bench`] |
//! | Test a provider | [`conformance`] |
//! | Build a graph from text | [`pipeline`] |
//! | Write the timelines of several plans as one trace | [`profile`] |

pub mod bench;
pub mod conformance;
mod error;
#[cfg(test)]
mod fuzz;
pub mod pipeline;
pub mod profile;
mod program;
mod random;
#[cfg(test)]
mod tests;

pub use error::{Error, Result};

/// Makes a test of each example in these pages of the manual, and names it after its page.
#[cfg(doctest)]
macro_rules! tested {
    ($($name:ident $file:literal,)*) => {$(
        #[doc = include_str!(concat!("../../docs/", $file))]
        mod $name {}
    )*};
}

#[cfg(doctest)]
tested! {
    manual_bench "bench.md",
    manual_conformance "conformance.md",
    manual_files "files.md",
    manual_guide "guide.md",
    manual_operations "operations.md",
    manual_pipelines "pipelines.md",
    manual_providers "providers.md",
}
