//! From the arguments to what `run`, `explain`, `bench` and `profile` work on.

use kernweave::ErrorKind;
use kernweave_tools::bench::{Workload, suite};
use kernweave_tools::pipeline::{Input, Job, Pipeline};
use kernweave_tools::{Error, Result};

use crate::args::{Flags, Workloads};

/// Loads a job for `work`, and quotes the pipeline in any error that blames a line of it.
pub fn with_job(
    pipeline: &str,
    inputs: &[String],
    flags: &Flags,
    work: impl FnOnce(&Job) -> Result<()>,
) -> Result<()> {
    let sizes = flags.sizes()?;
    let inputs = Input::parse_sized(inputs, &sizes)?;
    let job = Job::load_sized(Pipeline::open(pipeline)?, &flags.open_device()?, &inputs, &sizes)?;
    work(&job).map_err(|error| job.pipeline().quote(error))
}

/// Builds one workload at a time for `work`, so that only one takes up memory.
pub fn each_workload(
    workloads: &Workloads,
    flags: &Flags,
    mut work: impl FnMut(Workload<'_>) -> Result<()>,
) -> Result<()> {
    match (workloads.suite, workloads.arguments.as_slice()) {
        (true, names) => {
            let (names, device) = (suite(names)?, flags.open_device()?);
            names.into_iter().try_for_each(|name| work(Workload::of_suite(name, &device)?))
        }
        (false, [pipeline, inputs @ ..]) => {
            with_job(pipeline, inputs, flags, |job| work(Workload::of_pipeline(pipeline, job)?))
        }
        (false, []) => Err(Error::new(ErrorKind::Argument, "there is nothing to measure")
            .with_help("give a pipeline and its inputs, or --suite")
            .bad_usage()),
    }
}
