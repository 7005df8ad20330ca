//! Where and in what type a model runs.

use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use kernweave::Sizes;
use kernweave::prelude::*;

const PROFILED_RUNS: usize = 3;

/// The options that all the programs take.
#[derive(clap::Args)]
pub struct Settings {
    /// The type to compute in, whatever the weights are stored in: f32, f16 or bf16
    #[arg(long, default_value = "f32")]
    dtype: DType,
    /// Print each plan's tasks to standard error
    #[arg(long)]
    explain: bool,
    /// Print where each plan's time goes to standard error, at the end
    #[arg(long)]
    profile: bool,
}

/// A device, with the type that a model has on it.
#[derive(Clone)]
pub struct Target {
    pub(crate) device: Device,
    pub(crate) dtype: DType,
    explains: bool,
}

impl Settings {
    /// The best device, or the one that `KERNWEAVE_DEVICE` names.
    pub fn target(&self) -> Result<Target> {
        Ok(Target { explains: self.explain, ..Target::new(Device::best()?, self.dtype)? })
    }

    /// Runs each of the `plans` a few more times and prints its profile, if that was asked for.
    pub fn report<'p>(&self, plans: impl IntoIterator<Item = &'p mut Plan>) -> Result<()> {
        for plan in plans.into_iter().filter(|_| self.profile) {
            eprintln!("{}", plan.profile(PROFILED_RUNS)?);
        }
        Ok(())
    }
}

impl Target {
    /// `dtype` is f32, f16 or bf16.
    pub fn new(device: Device, dtype: DType) -> Result<Self> {
        let is_known = matches!(dtype, DType::F32 | DType::F16 | DType::BF16);
        ensure!(is_known, "a model runs in f32, f16 or bf16, not in {dtype}");
        Ok(Self { device, dtype, explains: false })
    }

    /// The type that a model computes in.
    pub fn dtype(&self) -> DType {
        self.dtype
    }

    pub(crate) fn compile(&self, graph: &Graph) -> Result<Plan> {
        Ok(self.explained(self.device.compile(graph)?))
    }

    pub(crate) fn compile_sized(
        &self,
        sizes: &[(&str, RangeInclusive<usize>)],
        build: impl Fn(&Graph, &Sizes) + Send + Sync + 'static,
    ) -> Result<Plan> {
        let plan = self.device.compile_sized(sizes, &Options::new(), move |graph, sizes| {
            build(graph, sizes);
            Ok(())
        });
        Ok(self.explained(plan?))
    }

    fn explained(&self, plan: Plan) -> Plan {
        if self.explains {
            eprintln!("{}", plan.explain());
        }
        plan
    }

    /// A buffer of the model's type.
    pub(crate) fn upload(&self, values: Vec<f64>, shape: &[usize]) -> Result<Buffer> {
        Ok(self.device.upload_bytes(&self.dtype.encode(values), self.dtype, shape)?)
    }
}
