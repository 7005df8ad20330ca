//! The files that a command reads, which what it writes must not destroy.

use std::path::{Path, PathBuf};

use kernweave::ErrorKind;
use kernweave_formats::{Format, WholeFile};
use kernweave_tools::pipeline::{Input, Pipeline};
use kernweave_tools::{Error, Result};

use crate::args::{Flags, Workloads};

pub struct Sources {
    files: Vec<Source>,
    /// That of `--save-bundle`. It may replace the bundle that is read, and nothing else may be it.
    pub new_bundle: Option<WholeFile>,
}

struct Source {
    path: PathBuf,
    /// What a message calls it.
    role: String,
    /// Set if a result could be written to it.
    format: Option<Format>,
}

impl Sources {
    pub fn of(pipeline: &str, inputs: &[String], flags: &Flags) -> Result<Self> {
        let source = |path: &Path, role, format| Source { path: path.to_owned(), role, format };
        let inputs = Input::parse_sized(inputs, &flags.sizes()?)?;
        let mut files = Vec::new();
        for input in &inputs {
            let role = || format!("the input `{}`", input.name());
            files.extend(input.file().map(|(path, format)| source(path, role(), format)));
            let shards = input.shards()?;
            files.extend(shards.iter().map(|path| source(path, role(), Some(Format::Safetensors))));
        }
        let plugins = flags.plugins.files.iter().map(|file| source(file, "a plugin".into(), None));
        let pipeline =
            Pipeline::file(pipeline).map(|file| source(file, "the pipeline".into(), None));
        let files = files.into_iter().chain(plugins).chain(pipeline).collect();
        let mut sources = Self { files, new_bundle: None };
        sources.new_bundle = sources.claim("--save-bundle", flags.save_bundle.as_deref())?;
        sources.files.extend(flags.bundle.iter().map(|it| source(it, "the bundle".into(), None)));
        Ok(sources)
    }

    pub fn of_workloads(workloads: &Workloads, flags: &Flags) -> Result<Self> {
        match workloads.arguments.split_first().filter(|_| !workloads.suite) {
            Some((pipeline, inputs)) => Self::of(pipeline, inputs, flags),
            None => Self::of("", &[], flags),
        }
    }

    /// The file for the value of an optional `flag` that names a report.
    pub fn claim(&self, flag: &str, path: Option<&Path>) -> Result<Option<WholeFile>> {
        let claim = |path: &Path| {
            let label = format!("{flag} {}", path.display());
            let file = WholeFile::claim_as(path, &label)?;
            self.spare(&file, None).map_err(|error| error.within(label))?;
            Ok(file)
        };
        path.map(claim).transpose()
    }

    /// Fails if `file` is one of them, unless results update it in the `format` that it has.
    pub fn spare(&self, file: &WholeFile, format: Option<Format>) -> Result<()> {
        let is_lost =
            |it: &&Source| file.is_at(&it.path) && (format.is_none() || it.format != format);
        let saved = self.new_bundle.as_ref().filter(|it| it.is(file)).map(|_| "--save-bundle");
        self.files.iter().find(is_lost).map(|it| &*it.role).or(saved).map_or(Ok(()), |role| {
            Err(Error::new(ErrorKind::Argument, format!("this would replace the file of {role}"))
                .with_help("name another file")
                .bad_usage())
        })
    }
}
