use kernweave_core::cache::Cache;
use kernweave_core::planner::JIT;
use kernweave_provider::{Error, Result};
use serde::Serialize;

use crate::device::bundled_providers;

/// What works on this machine. For each thing that does not, it says why and the cure.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Doctor {
    /// Every device, best first.
    pub devices: Vec<Finding>,
    /// Every bundled provider.
    pub providers: Vec<Finding>,
    /// The disk cache.
    pub cache: Finding,
}

/// One thing that [`Doctor`] looked at.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// Its name.
    pub name: String,
    /// Whether it can be used.
    pub available: bool,
    /// What was found, or else the problem and what to do about it.
    pub detail: String,
}

impl Finding {
    fn new(name: &str, found: Result<String, String>) -> Self {
        Self {
            name: name.to_owned(),
            available: found.is_ok(),
            detail: found.unwrap_or_else(|problem| problem),
        }
    }
}

impl Doctor {
    /// Opens every device and loads every provider's library.
    pub fn examine() -> Result<Self> {
        let one_line = |error: Error| {
            [error.problem()].into_iter().chain(error.help()).collect::<Vec<_>>().join("; ")
        };
        let device = |name: String| {
            let opened =
                kernweave_devices::open(&name).map(|backend| backend.info().description.clone());
            Finding::new(&name, opened.map_err(one_line))
        };
        let mut providers =
            vec![Finding::new(JIT, Ok(format!("Kernweave {}", env!("CARGO_PKG_VERSION"))))];
        providers.extend(
            bundled_providers()?
                .iter()
                .map(|p| Finding::new(&p.name, p.version().map_err(one_line))),
        );
        let folder =
            Cache::from_environment().folder().map(|folder| folder.display().to_string()).map_err(
                |why| format!("{why}; set KERNWEAVE_CACHE to a folder that only you can write to"),
            );
        let devices = kernweave_devices::names().into_iter().map(device).collect();
        Ok(Self { devices, providers, cache: Finding::new("cache", folder) })
    }
}
