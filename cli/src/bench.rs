//! `kernweave bench`.

use kernweave::ErrorKind;
use kernweave_tools::bench::{Bench, Report, page};
use kernweave_tools::pipeline::Size;
use kernweave_tools::{Error, Result};

use crate::args;
use crate::jobs::{each_workload, with_job};
use crate::sources::Sources;
use crate::terminal::{print, tell_progress};
use crate::trace::TraceFile;

pub fn bench(args: &args::Bench) -> Result<()> {
    let sources = Sources::of_workloads(&args.workloads, &args.flags)?;
    let mut trace = TraceFile::claim(&args.flags, &sources)?;
    let html = sources.claim("--html", args.html.as_deref())?;
    html.iter().try_for_each(|file| trace.keep_apart("--html", file))?;

    let bench = Bench::new()
        .options(args.flags.options())
        .paths(&args.paths)
        .profiled(html.is_some() || trace.is_wanted())
        .progress(|step| tell_progress(step));
    let (mut reports, mut curves) = (Vec::new(), None);
    let is_sweep = args.flags.sizes()?.iter().any(Size::is_swept);
    match args.workloads.arguments.split_first().filter(|_| is_sweep) {
        Some((pipeline, inputs)) => with_job(pipeline, inputs, &args.flags, &sources, |job| {
            let line = |report: &Report| if args.json { print(report.to_json()) } else { Ok(()) };
            let sweep = bench.sweep(pipeline, job, line)?;
            if !args.json {
                print(&sweep)?;
            }
            curves = html.is_some().then(|| sweep.page());
            reports = sweep.reports;
            Ok(())
        }),
        None => each_workload(&args.workloads, &args.flags, &sources, |workload| {
            let report = bench.run(workload)?;
            let gap = if reports.is_empty() { "" } else { "\n" };
            if args.json { print(report.to_json()) } else { print(format_args!("{gap}{report}")) }?;
            reports.push(report);
            Ok(())
        }),
    }?;
    for report in &reports {
        report.profile.iter().for_each(|profile| trace.add(&report.title(), profile));
    }
    trace.write()?;
    if let Some(file) = html {
        file.write(curves.unwrap_or_else(|| page(&reports))?)?;
    }

    let mut wrong = Vec::new();
    for report in &reports {
        wrong.extend(report.wrong_paths().map(|path| format!("`{path}` on `{}`", report.title())));
    }
    if wrong.is_empty() {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Provider, format!("wrong results from {}", wrong.join(", ")))
        .with_help("pin a path that is right with --provider, and report this output as a bug"))
}
