//! The providers that a device's plans choose among.

use std::collections::HashMap;
use std::sync::Arc;

use kernweave_provider::{Error, ErrorKind, Provider, Result};

use super::{Generator, JIT};
use crate::registered::Registered;
use crate::{Graph, Runtime, ops};

/// A runtime with the JIT that completes its providers: the inside of a `Device`.
pub struct Planner {
    pub runtime: Runtime,
    pub(super) generator: Box<dyn Generator>,
    /// The JIT's offers, which compete like those of any provider.
    pub(super) jit_offers: Arc<Registered>,
}

impl Planner {
    /// `jit_offers` is also called [`JIT`], and has kernels that beat the `generator`'s where they apply.
    pub fn new(
        runtime: Runtime,
        generator: Box<dyn Generator>,
        jit_offers: Box<dyn Provider>,
    ) -> Result<Arc<Self>> {
        check_names(&runtime.providers)?;
        let jit_offers = Arc::new(Registered::new(jit_offers)?);
        Ok(Arc::new(Self { runtime, generator, jit_offers }))
    }

    /// Why the provider of this `name` cannot be used, if it cannot.
    pub(crate) fn why_absent(&self, name: &str) -> Option<String> {
        let mut providers = self.runtime.providers.iter().chain([&self.jit_offers]);
        match providers.find(|provider| provider.name == name) {
            None => Some("there is no such provider".to_owned()),
            Some(provider) => provider.version().err().map(|error| error.problem().to_owned()),
        }
    }

    /// An empty graph that also knows the providers' operations.
    #[track_caller]
    pub fn graph(&self) -> Graph {
        let graph = Graph::new();
        for provider in &self.runtime.providers {
            graph.define_all(provider.describe(), Some(&provider.name));
        }
        graph
    }
}

/// No two providers may share a name, nor may two operations.
fn check_names(providers: &[Arc<Registered>]) -> Result<()> {
    let mut definers = HashMap::new();
    for (index, provider) in providers.iter().enumerate() {
        let name = &provider.name;
        if name == JIT || providers[..index].iter().any(|other| other.name == *name) {
            return Err(Error::new(ErrorKind::Name, format!("two providers are called `{name}`"))
                .with_help("give each provider a name of its own"));
        }
        for operation in provider.describe()? {
            let operation = operation.name();
            let problem = match definers.insert(operation.to_owned(), name) {
                Some(other) => {
                    format!("`{name}` defines `{operation}`, which `{other}` has defined")
                }
                None if ops::standard().contains_key(operation) => {
                    format!("`{name}` defines `{operation}`, which is a standard operation")
                }
                None => continue,
            };
            return Err(Error::new(ErrorKind::Name, problem)
                .with_help("choose another name; to take over an operation, make offers for it"));
        }
    }
    Ok(())
}
