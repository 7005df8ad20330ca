//! `kernweave explain`.

use kernweave_tools::Result;

use crate::args::Explain;
use crate::jobs::with_job;
use crate::sources::Sources;
use crate::terminal::{compiling, print};
use crate::trace::TraceFile;

pub fn explain(args: &Explain) -> Result<()> {
    let sources = Sources::of(&args.pipeline, &args.inputs, &args.flags)?;
    let trace = TraceFile::claim(&args.flags, &sources)?;
    with_job(&args.pipeline, &args.inputs, &args.flags, &sources, |job| {
        let program = job.program(&job.pipeline().last_names())?;
        let mut plan = compiling(|| program.compile(&args.flags.options()))?;
        let explanation = plan.explain();
        let text = match args {
            Explain { json: true, .. } => explanation.to_json(),
            Explain { dot: true, .. } => explanation.to_dot(),
            Explain { source: true, .. } => explanation.source(),
            _ => explanation.to_string(),
        };
        print(text.trim_end())?;
        trace.write_of(&args.pipeline, &mut plan)
    })
}
