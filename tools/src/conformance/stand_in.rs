//! The provider that the planner sees in place of the one under test.

use std::sync::Arc;

use kernweave::provider::{
    DeviceKind, GraphView, Offers, Operation, Prepared, Provider, Setup, Target,
};
use kernweave::{Device, Options, Result};

use super::subject::Subject;

/// Not the provider's, which may be that of a bundled provider.
const NAME: &str = "checked";

/// What the stand-in does, besides defining the provider's operations.
pub trait Role: Send + Sync + 'static {
    fn offer(&self, graph: GraphView<'_>, target: &Target, offers: &mut Offers) -> Result<()>;

    /// The step for a configuration that is the role's own and not the provider's.
    fn step(self: Arc<Self>, _config: &[u8]) -> Option<Box<dyn Prepared>> {
        None
    }
}

/// Leaves everything to the JIT.
pub struct Silent;

impl Role for Silent {
    fn offer(&self, _: GraphView<'_>, _: &Target, _: &mut Offers) -> Result<()> {
        Ok(())
    }
}

struct StandIn {
    provider: Arc<dyn Provider>,
    version: String,
    role: Arc<dyn Role>,
}

pub fn open(subject: &Subject, role: Arc<dyn Role>) -> Result<Device> {
    let provider = subject.provider.clone();
    // It keys the cache, where every stand-in has one name.
    let version = format!("{} {}", provider.name(), subject.version);
    Device::builder().provider(StandIn { provider, version, role }).open(subject.device_name())
}

/// Under these the planner takes the stand-in's offers, and calls its steps only in a run.
pub fn options() -> Options {
    Options::new().provider(NAME).without_trials().capture(false)
}

/// A planner's `problem`, less the pin, which is none of the author's doing.
pub fn without_pin(problem: &str) -> &str {
    let pin = format!("the pinned provider `{NAME}` cannot run this: ");
    problem.strip_prefix(&pin).unwrap_or(problem)
}

// SAFETY: a step is the provider's, which makes the same promise, or a proxy, which keeps to its operands.
unsafe impl Provider for StandIn {
    fn name(&self) -> &str {
        NAME
    }

    fn serves(&self, _: DeviceKind) -> bool {
        true
    }

    fn version(&self) -> Result<String> {
        Ok(self.version.clone())
    }

    fn describe(&self) -> Vec<Operation> {
        self.provider.describe()
    }

    fn offer(&self, graph: GraphView<'_>, target: &Target, offers: &mut Offers) -> Result<()> {
        self.role.offer(graph, target, offers)
    }

    fn compile(&self, setup: &Setup<'_>) -> Result<Vec<u8>> {
        let is_own = self.role.clone().step(setup.0.config).is_some();
        if is_own { Ok(Vec::new()) } else { self.provider.compile(setup) }
    }

    fn prepare(&self, setup: &Setup<'_>) -> Result<Box<dyn Prepared>> {
        self.role.clone().step(setup.0.config).map_or_else(|| self.provider.prepare(setup), Ok)
    }
}
