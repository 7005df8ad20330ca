//! From the arguments to what `run`, `explain`, `bench` and `profile` work on.

use kernweave::{Device, ErrorKind};
use kernweave_tools::bench::{Workload, suite};
use kernweave_tools::pipeline::{Input, Job, Pipeline};
use kernweave_tools::{Error, Result};

use crate::args::{Flags, Workloads};
use crate::sources::Sources;

/// Loads a job for `work`, and quotes the pipeline in any error that blames a line of it.
pub fn with_job(
    pipeline: &str,
    inputs: &[String],
    flags: &Flags,
    sources: &Sources,
    work: impl FnOnce(&Job) -> Result<()>,
) -> Result<()> {
    let sizes = flags.sizes()?;
    let inputs = Input::parse_sized(inputs, &sizes)?;
    let pipeline = Pipeline::open(pipeline)?;
    with_device(flags, sources, |device| {
        let job = Job::load_sized(pipeline, device, &inputs, &sizes)?;
        work(&job).map_err(|error| job.pipeline().quote(error))
    })
}

/// Opens the device for `work`, and saves the bundle if that succeeds.
fn with_device(
    flags: &Flags,
    sources: &Sources,
    work: impl FnOnce(&Device) -> Result<()>,
) -> Result<()> {
    let device = flags.open_device()?;
    work(&device)?;
    Ok(sources.new_bundle.iter().try_for_each(|file| file.write(device.bundle_bytes()?))?)
}

/// Builds one workload at a time for `work`, so that only one takes up memory.
pub fn each_workload(
    workloads: &Workloads,
    flags: &Flags,
    sources: &Sources,
    mut work: impl FnMut(Workload<'_>) -> Result<()>,
) -> Result<()> {
    match (workloads.suite, workloads.arguments.as_slice()) {
        (true, names) => {
            let names = suite(names)?;
            with_device(flags, sources, |device| {
                names.into_iter().try_for_each(|name| work(Workload::of_suite(name, device)?))
            })
        }
        (false, [pipeline, inputs @ ..]) => with_job(pipeline, inputs, flags, sources, |job| {
            work(Workload::of_pipeline(pipeline, job)?)
        }),
        (false, []) => Err(Error::new(ErrorKind::Argument, "there is nothing to measure")
            .with_help("give a pipeline and its inputs, or --suite")
            .bad_usage()),
    }
}
