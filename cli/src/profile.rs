//! `kernweave profile`.

use kernweave::{RunProfile, Sizes};
use kernweave_tools::Result;
use kernweave_tools::profile::measure;
use serde::Serialize;

use crate::args::Profiling;
use crate::jobs::each_workload;
use crate::sources::Sources;
use crate::terminal::{compiling, print, print_json};
use crate::trace::TraceFile;

#[derive(Serialize)]
struct Line<'a> {
    workload: &'a str,
    #[serde(skip_serializing_if = "Sizes::is_empty")]
    sizes: &'a Sizes,
    #[serde(flatten)]
    profile: &'a RunProfile,
}

pub fn profile(args: &Profiling) -> Result<()> {
    let sources = Sources::of_workloads(&args.workloads, &args.flags)?;
    let (mut trace, mut gap) = (TraceFile::claim(&args.flags, &sources)?, "");
    each_workload(&args.workloads, &args.flags, &sources, |workload| {
        let (name, sizes, title) = (workload.name(), workload.sizes(), workload.title());
        let profile = measure(&mut compiling(|| workload.compile(&args.flags.options()))?)?;
        match args.json {
            true => print_json(&Line { workload: name, sizes, profile: &profile })?,
            false => print(format_args!("{gap}{title}\n{profile}"))?,
        }
        gap = "\n";
        trace.add(&title, &profile);
        Ok(())
    })?;
    trace.write()
}
