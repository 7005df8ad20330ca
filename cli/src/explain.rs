//! `kernweave explain`.

use crate::args::Explain;
use crate::failure::Result;
use crate::job::Job;
use crate::terminal::print;

pub fn explain(args: &Explain) -> Result<()> {
    Job::with(&args.pipeline, &args.inputs, &args.flags, |job| {
        let plan = job.program(&job.pipeline.last_names())?.compile(&args.flags.options())?;
        let explanation = plan.explain();
        let text = match args {
            Explain { json: true, .. } => explanation.to_json(),
            Explain { dot: true, .. } => explanation.to_dot(),
            Explain { source: true, .. } => explanation.source(),
            _ => explanation.to_string(),
        };
        print(text.trim_end())
    })
}
