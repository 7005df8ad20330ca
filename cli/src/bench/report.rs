//! What was measured for one workload, as text and as JSON.

use std::fmt;

use kernweave::{Device, Explanation, TaskExplanation};
use serde::{Serialize, Serializer};

use super::paths::{Measurement, Outcome, Path};

const AUTOMATIC: &str = "auto";

#[derive(Serialize)]
pub struct Report {
    workload: String,
    device: String,
    description: String,
    #[serde(flatten)]
    automatic: Measurement,
    compile_s: f64,
    /// The automatic choice first.
    paths: Vec<Measured>,
    declined: Vec<Declined>,
    #[serde(flatten, serialize_with = "tasks_and_notes")]
    chosen: Explanation,
    #[serde(skip)]
    baseline_us: Option<f64>,
}

#[derive(Serialize)]
struct Measured {
    name: String,
    #[serde(flatten)]
    measurement: Measurement,
}

#[derive(Serialize)]
struct Declined {
    name: String,
    reason: String,
}

impl Report {
    pub fn new(
        workload: &str,
        device: &Device,
        chosen: Explanation,
        compile_s: f64,
        automatic: Measurement,
    ) -> Self {
        Self {
            workload: workload.to_owned(),
            device: device.name().to_owned(),
            description: device.description().to_owned(),
            automatic,
            compile_s,
            paths: vec![Measured { name: AUTOMATIC.to_owned(), measurement: automatic }],
            declined: Vec::new(),
            chosen,
            baseline_us: None,
        }
    }

    pub fn add(&mut self, path: &Path<'_>, outcome: Outcome) {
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

    pub fn wrong_paths(&self) -> impl Iterator<Item = &str> {
        self.paths.iter().filter(|path| !path.measurement.correct).map(|path| path.name.as_str())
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
            let speed_up = self.baseline_us.map(|baseline| baseline / median_us);
            let speed_up = speed_up.filter(|ratio| ratio.is_finite());
            let speed_up = speed_up.map_or("-".to_owned(), |ratio| format!("{ratio:.2}×"));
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
        let Self { workload, device, description, chosen, compile_s, automatic, .. } = self;
        let (error, tolerance) = (scientific(automatic.rel_error), scientific(automatic.tolerance));
        writeln!(f, "{workload}\non {device}: {description}\n\n{chosen}\n")?;
        writeln!(f, "compiled in {compile_s:.2} s")?;
        writeln!(f, "relative error against f64: {error} ({tolerance} allowed)")?;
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

fn duration(microseconds: f64) -> String {
    match microseconds {
        ..1e4 => format!("{microseconds:.1} µs"),
        _ => format!("{:.1} ms", microseconds / 1e3),
    }
}

fn scientific(value: f64) -> String {
    if value == 0.0 { "0".to_owned() } else { format!("{value:.1e}") }
}
