//! One pipeline with its inputs, and how to time it.

use std::fmt;

use anyhow::Result;
use kernweave::prelude::*;
use kernweave_tools::pipeline::{Data, Job, Pipeline};

#[derive(Clone, Default)]
pub struct Case {
    pub name: String,
    /// It computes `y`.
    pub pipeline: String,
    pub inputs: Vec<(&'static str, DType, Vec<usize>)>,
    /// What no implementation can avoid moving and multiplying.
    pub bytes: f64,
    pub flops: f64,
    /// The type whose products bound those flops.
    pub multiplies: Option<DType>,
}

impl Case {
    /// A plan with random inputs bound.
    pub fn compile(&self, device: &Device, options: &Options) -> Result<Plan> {
        let job = Job::new(Pipeline::parse(&self.pipeline)?, device, self.random_inputs(device)?);
        Ok(job.program(&["y"])?.compile(options)?)
    }

    /// They are made on the device, and spread about as widely as those that the command draws.
    fn random_inputs(&self, device: &Device) -> Result<Vec<(&str, Data)>> {
        let graph = Graph::new();
        for (seed, (name, dtype, shape)) in (0..).zip(&self.inputs) {
            let uniform = graph.uniform(shape.as_slice(), seed);
            let values = match dtype {
                DType::U8 => uniform * 10.0,
                _ => (uniform - 0.5) * if dtype.is_integer() { 10.0 } else { 3.5 },
            };
            graph.output(name, values.cast(*dtype));
        }
        let mut plan = device.compile_with(&graph, &Options::new().tune(Tune::Off))?;
        plan.run()?;
        self.inputs.iter().map(|it| Ok((it.0, Data::Buffer(plan.output(it.0)?.clone())))).collect()
    }
}

/// As the arguments of `kernweave profile`.
impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "'{}'", self.pipeline)?;
        self.inputs.iter().try_for_each(|(name, dtype, shape)| {
            let sizes = Vec::from_iter(shape.iter().map(usize::to_string));
            write!(f, " {name}={dtype}:{}", sizes.join("x"))
        })
    }
}

/// The median time of a run, over a few batches of them.
pub fn microseconds(plan: &mut Plan) -> Result<f64> {
    const BATCHES: usize = 5;
    const BATCH_US: f64 = 1500.0;
    plan.run()?;
    let mut batch = |runs| anyhow::Ok(plan.time(runs)?.as_secs_f64() * 1e6 / runs as f64);
    let runs = ((BATCH_US / batch(1)?) as usize).clamp(1, 100);
    let mut samples = (0..BATCHES).map(|_| batch(runs)).collect::<Result<Vec<_>>>()?;
    samples.sort_by(f64::total_cmp);
    Ok(samples[BATCHES / 2])
}
