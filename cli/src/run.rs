//! `kernweave run`.

use std::path::Path;

use kernweave::ErrorKind;
use kernweave_formats::{Destinations, Format, WholeFile};
use kernweave_tools::{Error, Result};

use crate::args::Run;
use crate::jobs::with_job;
use crate::sources::Sources;
use crate::summary::summary;
use crate::terminal::{compiling, print, tell_progress};
use crate::trace::TraceFile;

pub fn run(args: &Run) -> Result<()> {
    let sources = Sources::of(&args.pipeline, &args.inputs, &args.flags)?;
    let mut destinations = Destinations::new().compressed(args.compress).on_wait(|folder| {
        tell_progress(format_args!("waiting for another process's lock on {}", folder.display()));
    });
    args.out.iter().try_for_each(|argument| add_out(&mut destinations, argument, &sources))?;
    let trace = TraceFile::claim(&args.flags, &sources)?;
    destinations.files().try_for_each(|file| trace.keep_apart("--out", file))?;
    if args.compress && destinations.files().all(|it| Format::of(it.path()) != Some(Format::Npz)) {
        return Err(Error::new(
            ErrorKind::Argument,
            "--compress is for .npz files, and none is written",
        )
        .with_help("add --out NAME=FILE.npz")
        .bad_usage());
    }
    let summarise = args.out.is_empty();
    with_job(&args.pipeline, &args.inputs, &args.flags, &sources, |job| {
        let names = if summarise { job.pipeline().last_names() } else { destinations.names() };
        // A trace runs the plan again.
        let program =
            if trace.is_wanted() { job.program(&names) } else { job.program_in_place(&names) }?;
        for output in program.outputs() {
            destinations.check(&output.name, output.dtype)?;
        }

        let mut plan = compiling(|| program.compile(&args.flags.options()))?;
        plan.run()?;
        let buffers = program.buffers(&plan)?;
        let results = Vec::from_iter(names.into_iter().zip(&buffers));
        if !job.sizes().is_empty() {
            print(format_args!("at {}", job.sizes()))?;
        }
        match summarise {
            true => results.iter().try_for_each(|(name, buffer)| print(summary(name, buffer)?))?,
            false => destinations.write_buffers(&results)?,
        }
        // Last, so that the results are those of one run, even from a plugin that keeps state.
        trace.write_of(&args.pipeline, &mut plan)
    })
}

/// Takes one `--out NAME=FILE`.
fn add_out(destinations: &mut Destinations, argument: &str, sources: &Sources) -> Result<()> {
    let label = format!("--out {argument}");
    let blame = |error: Error| match error.kind() {
        ErrorKind::Argument => error.within(&label).bad_usage(),
        _ => error.within(&label),
    };
    let refusal = |problem, help| blame(Error::new(ErrorKind::Argument, problem).with_help(help));
    let (name, path) = argument
        .split_once('=')
        .ok_or_else(|| refusal("no result is named", "write NAME=FILE, as in y=y.npy"))?;
    let format = Format::of(path).ok_or_else(|| {
        refusal("the format is unknown", "end the path in .npy, .npz or .safetensors")
    })?;
    let file = WholeFile::claim_as(Path::new(path), &label)?;
    sources.spare(&file, Some(format)).map_err(blame)?;
    destinations.add(name, file, format).map_err(|error| blame(error.into()))
}
