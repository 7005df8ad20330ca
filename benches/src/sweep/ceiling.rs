//! What the device can do at best: a copy's bandwidth, and a large product's rate in each type.

use std::fmt;

use anyhow::Result;
use kernweave::prelude::*;

use crate::case::{Case, microseconds};
use crate::compile_all;

pub struct Ceilings {
    /// In bytes, and in flops, for each microsecond.
    bandwidth: f64,
    rates: Vec<(DType, f64)>,
}

impl Ceilings {
    /// For the types of the `cases`, which typically move so many `bytes`.
    pub fn measure(device: &Device, cases: &[Case], bytes: f64) -> Result<Self> {
        let mut types = Vec::from_iter(cases.iter().filter_map(|case| case.multiplies));
        types.sort_by_key(DType::to_string);
        types.dedup();
        // The copy is far larger than any cache, and the products as large as the largest cases.
        let (len, side) = (bytes as usize, ((bytes / 8.0).sqrt() as usize).next_multiple_of(256));
        let probe =
            |pipeline: &str, inputs| Case { pipeline: pipeline.into(), inputs, ..Case::default() };
        let product = |&dtype| {
            let inputs = ["x", "w"].map(|name| (name, dtype, vec![side; 2])).into();
            let is_narrow = DType::size(dtype) == 1;
            probe(if is_narrow { "y = cast(x @ w.T, to=bf16)" } else { "y = x @ w.T" }, inputs)
        };
        let copy = probe("y = -x", vec![("x", DType::F32, vec![len])]);
        let probes = Vec::from_iter([copy].into_iter().chain(types.iter().map(product)));
        let times = compile_all(device, &probes, &Options::new())
            .into_iter()
            .map(|plan| microseconds(&mut plan?));
        let times = times.collect::<Result<Vec<_>>>()?;
        let rates = times[1..].iter().map(|time| 2.0 * (side as f64).powi(3) / time);
        Ok(Self {
            bandwidth: 8.0 * len as f64 / times[0],
            rates: types.into_iter().zip(rates).collect(),
        })
    }

    /// The time of whichever binds.
    pub fn microseconds(&self, case: &Case) -> f64 {
        let rate = self.rates.iter().find(|it| Some(it.0) == case.multiplies);
        (case.bytes / self.bandwidth).max(rate.map_or(0.0, |it| case.flops / it.1))
    }
}

impl fmt::Display for Ceilings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ceilings: {:.0} GB/s", self.bandwidth / 1e3)?;
        self.rates
            .iter()
            .try_for_each(|(dtype, rate)| write!(f, ", {dtype} {:.2} TFLOP/s", rate / 1e6))
    }
}
