//! Tests a provider for its author: its results, the memory that it touches, capture and release.
//!
//! ```no_run
//! use kernweave::provider::Provider;
//! use kernweave_tools::conformance::Conformance;
//!
//! # fn my_provider() -> kernweave::Plugin { unreachable!() }
//! # /*
//! #[test]
//! # */
//! fn my_provider_conforms() -> kernweave_tools::Result<()> {
//!     Conformance::new().test(my_provider)
//! }
//! ```
//!
//! The provider runs only in a child process, so a crash or a hang is a finding, and the other
//! cases still run.

// The `supervisor` starts a `child`, which tells of all that it does in a `journal`. A case is a
// `computation` in one `arrangement` of memory. The `survey` collects the provider's offers for it.
// A `proxy_plan` stands in for each offer, so that the `checks` can run every candidate outside the
// plan, in `guarded_memory`.

mod arrangement;
mod capture;
mod case;
mod catalogue;
mod checks;
mod child;
mod computation;
mod cuda;
mod fault;
mod guarded_memory;
mod harness;
mod journal;
mod leak_counter;
mod leaks;
mod operand;
mod probes;
mod proxy_plan;
mod raw_memory;
mod related;
mod report;
mod stand_in;
mod subject;
mod supervisor;
mod survey;

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use computation::Computation;
pub use fault::Check;
use harness::Process;
use journal::Journal;
use kernweave::provider::Provider;
use kernweave::{Device, ErrorKind, Plugin};
pub use report::{Finding, Report};
use subject::Loaded;
use supervisor::Afterwards;

use crate::pipeline::{Input, Pipeline};
use crate::{Error, Result};

/// What to check a provider on.
#[derive(Clone, Debug)]
#[must_use]
pub struct Conformance {
    device: Option<String>,
    target: Option<String>,
    /// With none, the built-in ones are taken.
    cases: Vec<Computation>,
    timeout: Duration,
}

impl Default for Conformance {
    fn default() -> Self {
        Self { device: None, target: None, cases: Vec::new(), timeout: Duration::from_secs(120) }
    }
}

impl Conformance {
    /// The built-in cases and the provider's own operations, on the best device that it serves.
    pub fn new() -> Self {
        Self::default()
    }

    /// Checks on `cuda`, `cuda:N`, `cpu` or `check`.
    pub fn device(self, name: &str) -> Self {
        Self { device: Some(name.to_owned()), ..self }
    }

    /// Holds the GPU to an older [target](kernweave::DeviceBuilder::target), such as `sm_80`.
    pub fn target(self, name: &str) -> Self {
        Self { target: Some(name.to_owned()), ..self }
    }

    /// Adds a [pipeline](Pipeline::open) with its [inputs](Input), to check in every arrangement of
    /// memory. Cases of your own take the place of the built-in ones.
    pub fn case(
        mut self,
        pipeline: &str,
        inputs: impl IntoIterator<Item = impl Into<String>>,
    ) -> Self {
        self.cases.push(Computation::new(pipeline, inputs.into_iter().map(Into::into).collect()));
        self
    }

    /// Sets how long one call of the provider may take before it counts as hung. The default is 120 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Checks the provider that `make` gives, from within a `#[test]`. Unless it passes, the error
    /// holds the report with every finding.
    ///
    /// The child process is the same test, run again alone. So the test must reach this call in the
    /// same way each time, and on its own thread. In the child, the call returns `Ok`.
    pub fn test<P: Provider>(&self, make: impl Fn() -> P) -> Result<()> {
        self.test_with(make, |report| {
            let help = match report.findings() {
                _ if report.passed() => return Ok(()),
                [] => "it ran no case: give it one that it takes, with `Conformance::case`",
                _ => "to check one case again, give its pipeline and inputs to `Conformance::case`",
            };
            let problem = format!("the provider did not pass\n{report:#}");
            Err(Error::new(ErrorKind::Provider, problem).with_help(help))
        })
    }

    /// As [`test`](Self::test), with the verdict left to `inspect`, which the child does not call.
    pub fn test_with<P: Provider>(
        &self,
        make: impl Fn() -> P,
        inspect: impl FnOnce(Report) -> Result<()>,
    ) -> Result<()> {
        match Process::current()? {
            Process::Parent(test) => {
                inspect(self.run(&|journal| test.again(journal), Afterwards::FinishesItsTest)?)
            }
            Process::Child(journal) => child::work(self, &journal, |journal| {
                let made = || (Arc::new(make()), Device::builder().provider(make()));
                let (provider, builder) = journal.during("its constructor", made);
                Ok(Loaded { provider, builder })
            }),
            Process::ChildOfAnotherCall => Ok(()),
        }
    }

    /// Checks a plugin from a program that is no test. `child` gives the command for a process that
    /// calls [`check_plugin`](Self::check_plugin), with these settings and the path that it is given.
    /// Another is started after each crash.
    pub fn supervise(&self, child: impl Fn(&Path) -> Result<Command>) -> Result<Report> {
        self.run(&child, Afterwards::Exits)
    }

    /// The child's part of [`supervise`](Self::supervise). What it finds goes to the `journal`. If
    /// the plugin loses the device, it ends the process.
    ///
    /// # Safety
    /// As for [`Plugin::load`].
    pub unsafe fn check_plugin(&self, file: &Path, journal: &Path) -> Result<()> {
        child::work(self, journal, |journal: &Journal| {
            // SAFETY: the caller's promise.
            let plugin = journal.during("`kernweave_plugin`", || unsafe { Plugin::load(file) })?;
            Ok(Loaded {
                builder: Device::builder().plugin(plugin.clone()),
                provider: Arc::new(plugin),
            })
        })
    }

    fn run(
        &self,
        child: &dyn Fn(&Path) -> Result<Command>,
        afterwards: Afterwards,
    ) -> Result<Report> {
        for Computation { pipeline, inputs, .. } in &self.cases {
            Input::parse_all(inputs)?;
            Pipeline::open(pipeline)?;
        }
        supervisor::supervise(child, afterwards, self.timeout)
    }
}
