//! What was measured for one workload, as text and as JSON.

use std::fmt;

use kernweave::{Device, Explanation, RunProfile, Sizes, TaskExplanation};
use serde::{Serialize, Serializer};

use super::paths::{AUTOMATIC, Measurement, Outcome, Path};
use super::reference::Basis;

/// From this tolerance on, a result could be wrong in its first digit and pass.
const WEAK_TOLERANCE: f64 = 0.1;

/// What was measured for one workload. `Display` gives the plan and the table.
#[derive(Debug, Serialize)]
pub struct Report {
    /// The workload's name.
    pub workload: String,
    /// The named sizes that it was measured at, if it has any.
    #[serde(skip_serializing_if = "Sizes::is_empty")]
    pub sizes: Sizes,
    /// The device's name.
    pub device: String,
    /// Its hardware.
    pub description: String,
    /// That of the automatic choice.
    #[serde(flatten)]
    pub automatic: Measurement,
    /// The seconds that compiling the automatic choice took, with tuning.
    pub compile_s: f64,
    pub(super) reference: Basis,
    /// Whether the tolerance is so wide that a wrong result may pass.
    pub weak_check: bool,
    /// The paths that ran, the automatic choice first.
    pub paths: Vec<Measured>,
    /// Those that did not.
    pub declined: Vec<Declined>,
    /// The plan of the automatic choice.
    #[serde(flatten, serialize_with = "tasks_and_notes")]
    pub chosen: Explanation,
    /// Its profile, unless that was [turned off](super::Bench::profiled).
    #[serde(skip)]
    pub profile: Option<RunProfile>,
    #[serde(skip)]
    pub(super) baseline_us: Option<f64>,
}

/// A path that ran.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Measured {
    /// `auto`, or a provider's name with `unfused` or `uncaptured` where those apply.
    pub name: String,
    /// Its time and error.
    #[serde(flatten)]
    pub measurement: Measurement,
}

/// A path whose provider refused the work or knows none of it, or that does not fit in memory.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Declined {
    /// As that of a path that ran.
    pub name: String,
    /// Why it did not run.
    pub reason: String,
}

impl Report {
    /// The paths whose error is over the tolerance.
    pub fn wrong_paths(&self) -> impl Iterator<Item = &str> {
        self.paths.iter().filter(|path| !path.measurement.correct).map(|path| path.name.as_str())
    }

    /// The workload's name, and its sizes if it has any.
    pub fn title(&self) -> String {
        title(&self.workload, &self.sizes)
    }

    /// One line, as `kernweave bench --json` prints it.
    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("every key is a string")
    }

    pub(super) fn new(
        workload: &str,
        device: &Device,
        chosen: Explanation,
        compile_s: f64,
        automatic: Measurement,
        reference: Basis,
    ) -> Self {
        Self {
            workload: workload.to_owned(),
            sizes: Sizes::default(),
            device: device.name().to_owned(),
            description: device.description().to_owned(),
            automatic,
            compile_s,
            paths: vec![Measured { name: AUTOMATIC.to_owned(), measurement: automatic }],
            declined: Vec::new(),
            chosen,
            reference,
            weak_check: automatic.tolerance >= WEAK_TOLERANCE,
            profile: None,
            baseline_us: None,
        }
    }

    pub(super) fn add(&mut self, path: &Path<'_>, outcome: Outcome) {
        let name = path.to_string();
        match outcome {
            Outcome::Declined { reason } => self.declined.push(Declined { name, reason }),
            Outcome::Measured(measurement) => {
                if *path == Path::BASELINE {
                    self.baseline_us = Some(measurement.median_us);
                }
                self.paths.push(Measured { name, measurement });
            }
        }
    }

    /// That of the `path` of this name, if it ran.
    pub(super) fn measurement(&self, path: &str) -> Option<Measurement> {
        self.paths.iter().find(|it| it.name == path).map(|it| it.measurement)
    }

    /// How many times as fast as the JIT a path is that takes `median_us`.
    pub(super) fn speed_up(&self, median_us: f64) -> Option<String> {
        let ratio = self.baseline_us? / median_us;
        ratio.is_finite().then(|| format!("{ratio:.2}×"))
    }

    /// What a reader must know before trusting the errors.
    pub(super) fn caveats(&self) -> Vec<String> {
        let weak = self.weak_check.then(|| {
            let allowed = scientific(self.automatic.tolerance);
            format!(
                "the check is weak: with an error of {allowed} allowed, a wrong result may pass"
            )
        });
        self.reference.caveat().into_iter().chain(weak).collect()
    }

    fn table(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = self.paths.iter().map(|path| &path.name);
        let names = names.chain(self.declined.iter().map(|path| &path.name));
        let width = names.map(String::len).max().unwrap_or(0);
        let mut row = |name: &str, time: &str, speed_up: &str, error: &str| {
            write!(f, "\n{name:<width$}  {time:>10}  {speed_up:>8}  {error:>8}")
        };
        row("path", "time", "over jit", "error")?;
        for Measured { name, measurement } in &self.paths {
            let Measurement { median_us, rel_error, correct, .. } = *measurement;
            let speed_up = self.speed_up(median_us).unwrap_or("-".to_owned());
            let error =
                format!("{:>8}{}", scientific(rel_error), if correct { "" } else { "  WRONG" });
            row(name, &duration(median_us), &speed_up, &error)?;
        }
        for Declined { name, reason } in &self.declined {
            write!(f, "\n{name:<width$}  declined: {}", reason.replace('\n', " "))?;
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { device, description, chosen, compile_s, automatic, .. } = self;
        let (error, tolerance) = (scientific(automatic.rel_error), scientific(automatic.tolerance));
        writeln!(f, "{}\non {device}: {description}\n\n{chosen}\n", self.title())?;
        writeln!(f, "compiled in {compile_s:.2} s")?;
        let reference = self.reference.name();
        writeln!(f, "relative error against {reference}: {error} ({tolerance} allowed)")?;
        self.caveats().iter().try_for_each(|caveat| writeln!(f, "note: {caveat}"))?;
        self.table(f)
    }
}

fn tasks_and_notes<S: Serializer>(plan: &Explanation, serializer: S) -> Result<S::Ok, S::Error> {
    #[derive(Serialize)]
    struct Fields<'a> {
        tasks: &'a [TaskExplanation],
        notes: &'a [String],
    }
    Fields { tasks: &plan.tasks, notes: &plan.notes }.serialize(serializer)
}

pub fn title(workload: &str, sizes: &Sizes) -> String {
    if sizes.is_empty() { workload.to_owned() } else { format!("{workload} at {sizes}") }
}

pub fn duration(microseconds: f64) -> String {
    match microseconds {
        ..1e4 => format!("{microseconds:.1} µs"),
        _ => format!("{:.1} ms", microseconds / 1e3),
    }
}

pub fn scientific(value: f64) -> String {
    if value == 0.0 { "0".to_owned() } else { format!("{value:.1e}") }
}
