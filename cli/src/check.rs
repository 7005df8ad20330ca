//! `kernweave check-provider`.

use std::ffi::OsString;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use kernweave::ErrorKind;
use kernweave_tools::conformance::{Conformance, Report};
use kernweave_tools::{Error, Result};

use crate::args::CheckProvider;
use crate::terminal::print;

pub fn check_provider(
    args: &CheckProvider,
    launcher: &[OsString],
    arguments: &[OsString],
) -> Result<()> {
    let mut conformance = Conformance::new().timeout(Duration::from_secs(args.timeout));
    if let Some(device) = &args.device {
        conformance = conformance.device(device);
    }
    if let Some(target) = &args.target {
        conformance = conformance.target(target);
    }
    if let Some(pipeline) = &args.pipeline {
        conformance = conformance.case(pipeline, &args.inputs);
    }
    if let Some(journal) = &args.journal {
        // SAFETY: by naming the file, the user vouches for it.
        return unsafe { conformance.check_plugin(&args.file, journal) };
    }
    let report = conformance.supervise(|journal| {
        let mut command = Command::new(&launcher[0]);
        command.args(&launcher[1..]).arg(&arguments[0]).arg("--journal").arg(journal);
        command.args(&arguments[1..]);
        Ok(command)
    })?;
    if args.json { print(report.to_json()) } else { print(&report) }?;
    verdict(&report, &args.file)
}

fn verdict(report: &Report, file: &Path) -> Result<()> {
    let file = file.display();
    let example = format!("kernweave check-provider {file} 'y = x @ w' x=f32:37x53 w=f32:53x29");
    match report.findings().len() {
        _ if report.passed() => Ok(()),
        0 => Err(Error::new(ErrorKind::Provider, "the plugin ran no case, so nothing was checked")
            .with_help(format!("give it a pipeline that it takes, as in: {example}"))),
        count => {
            Err(Error::new(ErrorKind::Provider, format!("the plugin failed; findings: {count}"))
                .with_help("to check one case again, give its pipeline and inputs after the file"))
        }
    }
}
