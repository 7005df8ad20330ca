//! Checks and times every way of running a workload: the automatic choice, and each provider
//! pinned, fused and not.
//!
//! ```
//! use kernweave::prelude::*;
//! use kernweave_tools::bench::{self, Bench, Workload};
//!
//! #[device]
//! fn soft_cap(x: f32) -> f32 {
//!     30.0 * (x / 30.0).tanh()
//! }
//!
//! # fn main() -> kernweave_tools::Result<()> {
//! let (device, graph) = (Device::best()?, Graph::new());
//! let x = graph.input("x", DType::F32, [64, 64]);
//! graph.output("y", soft_cap::map(x.matmul(x)));
//!
//! let workload = Workload::builder("capped", &device, &graph).build()?;
//! let report = Bench::new().paths(["jit"]).run(workload)?;
//! let (table, json) = (report.to_string(), report.to_json());
//! let html = bench::page(&[report])?;
//! assert!([table, json, html].iter().all(|text| text.contains("soft_cap")));
//! # Ok(())
//! # }
//! ```

mod graph;
mod page;
mod paths;
pub(crate) mod reference;
mod report;
mod suite;
mod sweep;
mod timing;
pub(crate) mod widened;
mod workload;

use std::fmt;
use std::time::Instant;

pub use graph::WorkloadBuilder;
use kernweave::{Options, Plan};
use kernweave_formats::Array;
pub use page::page;
pub use paths::Measurement;
use paths::{Outcome, Path};
use reference::{POISON, Reference};
pub use report::{Declined, Measured, Report};
pub use suite::suite;
pub use sweep::Sweep;
pub use workload::Workload;
use workload::{ComputeReference, Subject};

use crate::{Result, profile};

/// Gives a plan for the path of a name, which has these options.
type Compile<'a> = dyn FnMut(&str, &Options) -> kernweave::Result<Plan> + 'a;

/// How workloads are measured.
#[must_use]
pub struct Bench {
    options: Options,
    paths: Vec<String>,
    profiled: bool,
    progress: Box<dyn Fn(&str) + Send + Sync>,
}

impl Default for Bench {
    fn default() -> Self {
        let progress = Box::new(|_: &str| ());
        Self { options: Options::new(), paths: Vec::new(), profiled: true, progress }
    }
}

impl Bench {
    /// Every path, with the default options and a profile.
    pub fn new() -> Self {
        Self::default()
    }

    /// Compiles with `options`. Their provider, fusion and capture apply only to the automatic choice.
    pub fn options(self, options: Options) -> Self {
        Self { options, ..self }
    }

    /// Runs only these paths beside the automatic choice, as the table names them.
    pub fn paths(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { paths: names.into_iter().map(Into::into).collect(), ..self }
    }

    /// With `false`, saves the time of profiling the automatic choice. The [`page`] needs the profile.
    pub fn profiled(self, profiled: bool) -> Self {
        Self { profiled, ..self }
    }

    /// Gives `report` a line as each path starts.
    pub fn progress(self, report: impl Fn(&str) + Send + Sync + 'static) -> Self {
        Self { progress: Box::new(report), ..self }
    }

    /// Measures `workload`. A wrong result is no error: [the report](Report::wrong_paths) has it.
    /// Buffers that the graph writes get their contents back.
    pub fn run(&self, workload: Workload<'_>) -> Result<Report> {
        let Workload { name, program, reference } = workload;
        let paths = paths::select(&program.device, &self.paths)?;
        let mut compile = |_: &str, options: &Options| program.compile(options);
        let report = self.compare(&name, &program, reference, &paths, self.profiled, &mut compile);
        let restored = program.reset();
        report.and_then(|report| Ok(restored.map(|()| report)?))
    }

    fn compare(
        &self,
        name: &str,
        program: &Subject<'_>,
        reference: ComputeReference<'_>,
        paths: &[Path<'_>],
        profiled: bool,
        compile: &mut Compile<'_>,
    ) -> Result<Report> {
        let title = report::title(name, &program.sizes);
        let tell = |step: &dyn fmt::Display| (self.progress)(&format!("measuring {title}: {step}"));
        tell(&paths::AUTOMATIC);
        let began = Instant::now();
        let mut plan = compile(paths::AUTOMATIC, &self.options)?;
        let compile_s = began.elapsed().as_secs_f64();
        let chosen = plan.explain().clone();
        let (results, median_us) = exercise(program, &mut plan)?;
        let profile = profiled.then(|| profile::measure(&mut plan)).transpose()?;
        // The other paths may need its memory.
        drop(plan);

        tell(&"the reference");
        let reference = reference(program, self.options.allows_tf32());
        let reference = reference.map_err(|error| error.within("the reference"))?;
        let (automatic, basis) = (reference.assess(&results, median_us), reference.basis.clone());
        let mut report = Report::new(name, &program.device, chosen, compile_s, automatic, basis);
        (report.profile, report.sizes) = (profile, program.sizes.clone());
        for path in paths {
            tell(path);
            let outcome = self.try_path(program, path, &reference, compile);
            match outcome.map_err(|error| error.within(format!("path `{path}`")))? {
                Outcome::Declined { reason }
                    if reason == paths::KNOWS_NONE && self.paths.is_empty() => {}
                outcome => report.add(path, outcome),
            }
        }
        Ok(report)
    }

    fn try_path(
        &self,
        program: &Subject<'_>,
        path: &Path<'_>,
        reference: &Reference,
        compile: &mut Compile<'_>,
    ) -> Result<Outcome> {
        Ok(match path.compile(compile, &self.options)? {
            Err(reason) => Outcome::Declined { reason },
            Ok(mut plan) => {
                let (results, median_us) = exercise(program, &mut plan)?;
                Outcome::Measured(reference.assess(&results, median_us))
            }
        })
    }
}

/// The results of one run into poisoned outputs, and the median time of many more.
fn exercise(program: &Subject<'_>, plan: &mut Plan) -> Result<(Vec<Array>, f64)> {
    for output in program.outputs() {
        let poisoned = Array::filled(output.dtype, &output.shape, POISON)?;
        plan.bind(&output.port, &poisoned.upload(&program.device)?)?;
    }
    program.reset()?;
    plan.run()?;
    Ok((program.read(plan)?, timing::median_us(|runs| plan.time(runs))?))
}

impl fmt::Debug for Bench {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Bench")
            .field("options", &self.options)
            .field("paths", &self.paths)
            .field("profiled", &self.profiled)
            .finish_non_exhaustive()
    }
}
