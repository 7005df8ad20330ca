//! Measures a pipeline over the ranges of its free sizes, with one plan for each path.

mod points;
mod series;
mod table;

use std::collections::HashMap;

use kernweave::{Options, Plan, Sizes};
pub(super) use series::{Crossover, Series};

use super::paths::{self, Path};
use super::{Bench, Report, Workload};
use crate::Result;
use crate::pipeline::Job;

/// What was measured at each size. `Display` gives a table for each size that was swept.
#[derive(Debug)]
pub struct Sweep {
    /// In the order in which they were measured. There is at least one.
    pub reports: Vec<Report>,
    /// The sizes that were varied, one at a time.
    swept: Vec<String>,
    /// What the others were meanwhile.
    held: Sizes,
}

impl Bench {
    /// Measures the last statement of a [job with sizes](Job::load_sized) over the range of each size
    /// in turn, and gives `each` report as it is made. Unless [`paths`](Self::paths) names others,
    /// each provider runs only fused and captured. Only the job's own sizes get a profile.
    pub fn sweep(
        &self,
        name: &str,
        job: &Job,
        mut each: impl FnMut(&Report) -> Result<()>,
    ) -> Result<Sweep> {
        let mut paths = paths::select(&job.device, &self.paths)?;
        paths.retain(|path| !self.paths.is_empty() || Path::is_plain(path));
        let points = points::of(job);
        let at = |sizes: &Sizes, error: crate::Error| error.within(format!("at {sizes}"));
        points
            .iter()
            .try_for_each(|sizes| job.check_at(sizes).map_err(|error| at(sizes, error)))?;

        let whole = job.program(&job.pipeline().last_names())?;
        let mut plans = HashMap::<String, kernweave::Result<Plan>>::new();
        let mut measure = |sizes: &Sizes| {
            let job_there = job.at(sizes)?;
            let Workload { program, reference, .. } = Workload::of_pipeline(name, &job_there)?;
            let mut fork = |path: &str, options: &Options| {
                let plan = plans.entry(path.to_owned()).or_insert_with(|| whole.compile(options));
                program.adopt(plan.as_ref().map_err(Clone::clone)?.fork()?)
            };
            let profiled = self.profiled && sizes == job.sizes();
            self.compare(name, &program, reference, &paths, profiled, &mut fork)
        };
        let mut reports = Vec::<Report>::new();
        for sizes in &points {
            let mut report = measure(sizes).map_err(|error| at(sizes, error))?;
            report.compile_s = reports.first().unwrap_or(&report).compile_s;
            each(&report)?;
            reports.push(report);
        }
        let swept = job.swept_sizes().map(|(name, _)| name.to_owned()).collect();
        Ok(Sweep { reports, swept, held: job.sizes().clone() })
    }
}

impl Sweep {
    /// The report at the job's own sizes: the largest of those that were swept.
    pub fn largest(&self) -> &Report {
        let largest = self.reports.iter().find(|report| report.sizes == self.held);
        largest.expect("every sweep ends there")
    }

    pub(super) fn series(&self) -> impl Iterator<Item = Series<'_>> {
        self.swept.iter().map(|size| Series::new(size, &self.held, &self.reports))
    }
}
