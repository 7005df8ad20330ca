//! The ways of running a workload that are set beside the automatic choice.

use std::collections::BTreeSet;
use std::fmt;

use kernweave::provider::DeviceKind;
use kernweave::{Device, ErrorKind, Options, Plan};
use serde::Serialize;

use super::Compile;
use crate::{Error, Result};

pub const JIT: &str = "jit";
pub const KNOWS_NONE: &str = "it knows none of these operations";
/// The name of the automatic choice.
pub const AUTOMATIC: &str = "auto";

#[derive(PartialEq)]
pub struct Path<'a> {
    provider: &'a str,
    fused: bool,
    captured: bool,
}

/// How fast one path is, and how right.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct Measurement {
    /// The time of one run on the device's clock, in microseconds.
    pub median_us: f64,
    /// `‖result − reference‖ / ‖reference‖`, for the worst result.
    pub rel_error: f64,
    /// The most that rounding can explain.
    pub tolerance: f64,
    /// Whether the error is within the tolerance.
    pub correct: bool,
}

pub enum Outcome {
    Measured(Measurement),
    Declined { reason: String },
}

/// The paths of these `names`, or with no name all.
pub fn select<'d>(device: &'d Device, names: &[String]) -> Result<Vec<Path<'d>>> {
    let mut paths = all(device);
    let known = Vec::from_iter(paths.iter().map(Path::to_string).chain([AUTOMATIC.to_owned()]));
    if let Some(name) = names.iter().find(|name| !known.contains(name)) {
        return Err(Error::unknown("path", name, known.iter().map(String::as_str)).bad_usage());
    }
    paths.retain(|path| names.is_empty() || names.contains(&path.to_string()));
    Ok(paths)
}

/// Each provider pinned: fused and not, and where there are graphs, captured and not.
fn all(device: &Device) -> Vec<Path<'_>> {
    let captures: &[bool] =
        if device.kind() == DeviceKind::Cuda { &[true, false] } else { &[true] };
    let mut paths = Vec::new();
    for provider in device.providers() {
        for fused in [true, false] {
            paths.extend(captures.iter().map(|&captured| Path { provider, fused, captured }));
        }
    }
    paths
}

impl Path<'_> {
    /// The path that speed-ups are measured against.
    pub const BASELINE: Path<'static> = Path { provider: JIT, fused: true, captured: true };

    /// Whether it is as a user gets it who only pins the provider.
    pub fn is_plain(&self) -> bool {
        self.fused && self.captured
    }

    /// The plan, or the reason why this path cannot take the program.
    pub fn compile(
        &self,
        compile: &mut Compile<'_>,
        options: &Options,
    ) -> Result<Result<Plan, String>> {
        let options =
            options.clone().provider(self.provider).fuse(self.fused).capture(self.captured);
        match compile(&self.to_string(), &options) {
            Ok(plan) => Ok(self.objection(&plan).map_or(Ok(plan), Err)),
            Err(error) if matches!(error.kind(), ErrorKind::Provider | ErrorKind::OutOfMemory) => {
                Ok(Err(error.problem().to_owned()))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Why timing `plan` would credit this provider with another's work.
    fn objection(&self, plan: &Plan) -> Option<String> {
        if self.provider == JIT {
            let operations = beyond_the_jit(plan);
            return (!operations.is_empty()).then(|| no_decomposition(&operations));
        }
        let takes_part = plan.explain().tasks.iter().any(|task| task.provider == self.provider);
        (!takes_part).then(|| KNOWS_NONE.to_owned())
    }
}

/// The operations that other providers run in a `plan` for which the JIT was pinned.
pub fn beyond_the_jit(plan: &Plan) -> Vec<String> {
    let others = plan.explain().tasks.iter().filter(|task| task.provider != JIT);
    let operations = BTreeSet::from_iter(others.flat_map(|task| &task.ops));
    operations.into_iter().cloned().collect()
}

pub fn no_decomposition(operations: &[String]) -> String {
    format!("the JIT has no decomposition to run for `{}`", operations.join("`, `"))
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unfused = if self.fused { "" } else { " unfused" };
        let uncaptured = if self.captured { "" } else { " uncaptured" };
        // No provider's name has a space or a bracket.
        let distinction = if self.provider == AUTOMATIC { " (provider)" } else { "" };
        write!(f, "{}{distinction}{unfused}{uncaptured}", self.provider)
    }
}
