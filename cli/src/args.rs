//! The commands and their flags. The comments on the items are the text of `--help`.

use std::path::PathBuf;

use clap::{Args, Parser};
use kernweave::{Device, DeviceBuilder, Options, Plugin, Profile, Tune};
use kernweave_tools::Result;
use kernweave_tools::pipeline::Size;

const FORMS: &str = "\
A PIPELINE is text such as 'h = x @ w.T + b; y = relu(h)', or a path ending in .kw.

An INPUT is one of:
  name=file.npy
  name=file.npz:KEY          a file of one tensor needs no :KEY
  name=file.safetensors:KEY  or model.safetensors.index.json:KEY
  name=file.mtx              or file.mtx.gz
  name=2.5                   a number
  name=bf16:8192x1024        random data, the same on every run
  name=bf16:Mx1024           the same with an axis that --size M=1..4096 or --size M=777 sets";

/// Runs tensor pipelines as one graph of generated kernels and native-library calls
#[derive(Parser)]
#[command(name = "kernweave", version, after_help = FORMS)]
pub enum Command {
    /// List devices, providers and libraries; for each one missing, why and the cure
    Doctor {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        plugins: Plugins,
    },
    /// Install NVIDIA's libraries and headers in your cache folder, through pip
    Setup {
        /// nvrtc, cublas, cudnn, cufft, cusparse, cusolver, cutlass or nccl [default: all]
        #[arg(value_name = "NAME")]
        names: Vec<String>,
    },
    /// Run a pipeline, and write or summarise its results
    Run(Run),
    /// Show what runs where, and why
    Explain(Explain),
    /// Check and time every provider against the JIT, fused and not
    Bench(Bench),
    /// Show where the time of a run goes, task by task
    Profile(Profiling),
    /// Test a provider plugin: its results, the memory that it touches, capture and release
    CheckProvider(CheckProvider),
    /// Print a script that completes commands and flags in a shell
    Completions {
        /// The shell that is to read it
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
#[command(after_help = FORMS)]
pub struct Run {
    /// What to compute
    pub pipeline: String,
    /// The data for each name that the pipeline reads
    #[arg(value_name = "INPUT")]
    pub inputs: Vec<String>,
    /// Write a result to a .npy, .npz or .safetensors file [default: summarise the last name]
    #[arg(long, value_name = "NAME=FILE")]
    pub out: Vec<String>,
    /// Compress the results that go to .npz files
    #[arg(long)]
    pub compress: bool,
    #[command(flatten)]
    pub flags: Flags,
}

#[derive(Args)]
#[command(after_help = FORMS)]
pub struct Explain {
    /// What to compute
    pub pipeline: String,
    /// The data for each name that the pipeline reads
    #[arg(value_name = "INPUT")]
    pub inputs: Vec<String>,
    /// Print one JSON object
    #[arg(long, group = "format")]
    pub json: bool,
    /// Print a Graphviz graph
    #[arg(long, group = "format")]
    pub dot: bool,
    /// Print the generated kernels
    #[arg(long, group = "format")]
    pub source: bool,
    #[command(flatten)]
    pub flags: Flags,
}

#[derive(Args)]
#[command(after_help = FORMS, override_usage = "\
kernweave bench [OPTIONS] <PIPELINE> [INPUT]...
       kernweave bench [OPTIONS] --suite [NAME]...")]
pub struct Bench {
    #[command(flatten)]
    pub workloads: Workloads,
    /// Print one line of JSON for each workload, or for each size that is tried
    #[arg(long)]
    pub json: bool,
    /// Run only these paths beside the automatic choice, as the table names them: auto,jit
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    pub paths: Vec<String>,
    /// Also write one self-contained page: the paths as bars, the graph and the timeline
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    pub html: Option<PathBuf>,
    #[command(flatten)]
    pub flags: Flags,
}

#[derive(Args)]
#[command(after_help = FORMS, override_usage = "\
kernweave profile [OPTIONS] <PIPELINE> [INPUT]...
       kernweave profile [OPTIONS] --suite [NAME]...")]
pub struct Profiling {
    #[command(flatten)]
    pub workloads: Workloads,
    /// Print one line of JSON for each workload
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub flags: Flags,
}

#[derive(Args)]
#[command(after_help = FORMS)]
pub struct CheckProvider {
    /// The plugin's shared library
    pub file: PathBuf,
    /// A case of your own [default: the built-in cases]
    pub pipeline: Option<String>,
    /// The data for each name that the pipeline reads
    #[arg(value_name = "INPUT")]
    pub inputs: Vec<String>,
    /// cuda, cuda:N, cpu or check [default: the best one that the plugin serves]
    #[arg(long, value_name = "D")]
    pub device: Option<String>,
    /// Hold the GPU to an older one's features: sm_75, sm_80, sm_86, sm_89, sm_90, sm_100 or sm_120
    #[arg(long, value_name = "SM")]
    pub target: Option<String>,
    /// How long one call of the plugin may take before it counts as hung
    #[arg(long, value_name = "SECONDS", default_value_t = 120)]
    #[arg(value_parser = clap::value_parser!(u64).range(1..))]
    pub timeout: u64,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    /// Makes this process the child
    #[arg(long, hide = true)]
    pub journal: Option<PathBuf>,
}

#[derive(Args)]
pub struct Workloads {
    /// A pipeline and its inputs, or with --suite the names of workloads [default: all]
    #[arg(value_name = "ARGUMENT")]
    pub arguments: Vec<String>,
    /// Measure the built-in workloads
    #[arg(long, conflicts_with = "sizes")]
    pub suite: bool,
}

#[derive(Args)]
#[command(next_help_heading = "Planning")]
pub struct Flags {
    /// cuda, cuda:N, opencl, opencl:N, metal, cpu or check, where N is a number or a part of a name [default: KERNWEAVE_DEVICE, or else the best one present]
    #[arg(long, value_name = "D")]
    device: Option<String>,
    /// Plan for sm_75, sm_80, sm_86, sm_89, sm_90, sm_100 or sm_120: on a GPU that can run its code, or for `explain` with none
    #[arg(long, value_name = "SM")]
    target: Option<String>,
    /// Name a size: NAME=LEAST..MOST compiles one plan for that range, ends included, and NAME=N is the value to run at [default: bench sweeps the range, and the others take its largest]
    #[arg(long = "size", value_name = "NAME=RANGE")]
    sizes: Vec<String>,
    /// Pin a provider: it takes every operation of a kind that it knows
    #[arg(long, value_name = "NAME")]
    provider: Option<String>,
    #[command(flatten)]
    pub plugins: Plugins,
    /// default, fast, debug or repro
    #[arg(long, value_name = "P", default_value = "default")]
    profile: Profile,
    /// off, quick or thorough
    #[arg(long, value_name = "T", default_value = "quick")]
    tune: Tune,
    /// Run every operation on its own
    #[arg(long)]
    no_fuse: bool,
    /// Launch tasks one by one, and not as a CUDA graph
    #[arg(long)]
    no_capture: bool,
    /// Limit the plan's device memory: bytes, or a number with KB, MB, GB, KiB, MiB or GiB
    #[arg(long, value_name = "SIZE", value_parser = kernweave_core::size::parse)]
    memory_limit: Option<usize>,
    /// Take kernels and choices from a bundle, which holds code and so must be trusted
    #[arg(long, value_name = "FILE")]
    pub bundle: Option<PathBuf>,
    /// Write the kernels and choices that were used as a bundle
    #[arg(long, value_name = "FILE")]
    pub save_bundle: Option<PathBuf>,
    /// Fail rather than compile or tune what the bundle lacks
    #[arg(long, requires = "bundle")]
    no_compile: bool,
    /// Profile the plan, and write its timeline for Perfetto or chrome://tracing
    #[arg(long, value_name = "FILE", help_heading = None)]
    pub trace: Option<PathBuf>,
}

#[derive(Args)]
pub struct Plugins {
    /// Load a provider plugin, besides those in KERNWEAVE_PLUGINS
    #[arg(long = "plugin", value_name = "FILE")]
    pub files: Vec<PathBuf>,
}

impl Plugins {
    pub fn load(&self) -> Result<Vec<Plugin>> {
        // SAFETY: by naming a file, the user vouches for it.
        self.files.iter().map(|file| Ok(unsafe { Plugin::load(file) }?)).collect()
    }
}

impl Flags {
    pub fn open_device(&self) -> Result<Device> {
        let builder =
            self.plugins.load()?.into_iter().fold(Device::builder(), DeviceBuilder::plugin);
        let mut builder = self.target.as_deref().into_iter().fold(builder, DeviceBuilder::target);
        if let Some(file) = &self.bundle {
            // SAFETY: by naming the file, the user vouches for it.
            builder = unsafe { builder.bundle(file) };
        }
        if self.save_bundle.is_some() {
            builder = builder.collect_bundle();
        }
        if self.no_compile {
            builder = builder.forbid_compiling();
        }
        Ok(match &self.device {
            Some(name) => builder.open(name)?,
            None => builder.best()?,
        })
    }

    pub fn sizes(&self) -> Result<Vec<Size>> {
        Size::parse_all(&self.sizes)
    }

    pub fn options(&self) -> Options {
        let mut options = Options::new()
            .profile(self.profile)
            .tune(self.tune)
            .fuse(!self.no_fuse)
            .capture(!self.no_capture);
        if let Some(provider) = &self.provider {
            options = options.provider(provider);
        }
        if let Some(bytes) = self.memory_limit {
            options = options.memory_limit(bytes);
        }
        options
    }
}
