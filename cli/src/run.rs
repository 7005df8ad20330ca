//! `kernweave run`.

use crate::args::Run;
use crate::failure::Result;
use crate::files::Destinations;
use crate::job::Job;
use crate::summary::summary;
use crate::terminal::print;

pub fn run(args: &Run) -> Result<()> {
    let destinations = Destinations::parse(&args.out)?;
    let summarise = args.out.is_empty();
    Job::with(&args.pipeline, &args.inputs, &args.flags, |job| {
        let names = if summarise { job.pipeline.last_names() } else { destinations.names() };
        let program = job.program(&names)?;
        for output in program.outputs().iter() {
            destinations.check(&output.name, output.dtype)?;
        }

        let mut plan = program.compile(&args.flags.options())?;
        plan.run()?;
        let results: Vec<_> = names.into_iter().zip(program.read(&plan)?).collect();
        match summarise {
            true => results.iter().try_for_each(|(name, array)| print(summary(name, array))),
            false => destinations.write(&results),
        }
    })
}
