//! `kernweave._native`, on which the Python package is built. It deals in handles and addresses,
//! and trusts the package with both. `kernweave/_native.pyi` describes it.

mod convert;
mod detached;
mod device;
mod dlpack;
mod edits;
mod errors;
mod family;
mod graph;
mod interrupt;
mod operation;
mod plan;
mod ports;
mod provider;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        device::Device,
        dlpack::{Exported, describe},
        family::Family,
        graph::Graph,
        plan::{Options, Plan},
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// An environment that is not activated has NVIDIA's wheels where no variable points.
    #[pymodule_init]
    fn find_own_wheels(module: &Bound<'_, PyModule>) -> PyResult<()> {
        let sites = module.py().import("sys")?.getattr("path")?;
        let sites = sites.try_iter()?.filter_map(|site| site.ok()?.extract().ok());
        kernweave_ffi::set_python_sites(sites.collect());
        Ok(())
    }

    #[pyfunction]
    fn command(py: Python<'_>, launcher: Vec<OsString>, arguments: Vec<OsString>) -> u8 {
        py.detach(|| kernweave_cli::main(&launcher, &arguments))
    }
}
