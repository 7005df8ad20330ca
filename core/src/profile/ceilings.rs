//! The rates of a large copy and of a large matrix product, measured once for a device.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use kernweave_provider::{DType, Result};

use super::{Ceiling, Cost};
use crate::cache::Digest;
use crate::{Buffer, Graph, Options, Plan, Planner, Tune};

/// Sizes grow until the work takes this long, so that a slow device is not kept for minutes.
const LONG_ENOUGH: Duration = Duration::from_millis(15);
/// Arithmetic that beats its ceiling by more than this casts doubt on the ceiling.
const PLAUSIBLE_SHARE: f64 = 1.1;
const COPIED_ELEMENTS: &[usize] = &[1 << 14, 1 << 20, 1 << 26];
const MATRIX_SIDES: &[usize] = &[128, 384, 1024, 4096];

pub(crate) struct Ceilings<'a> {
    planner: &'a Arc<Planner>,
    options: Options,
    /// By the type of the product, or by none for the copy.
    rates: HashMap<Option<DType>, Option<f64>>,
}

impl<'a> Ceilings<'a> {
    /// For a plan with these options.
    pub fn new(planner: &'a Arc<Planner>, options: &Options) -> Self {
        let tf32 = options.target(&planner.runtime.backend.info().target).tf32();
        Self { planner, options: Options::new().tune(Tune::Off).tf32(tf32), rates: HashMap::new() }
    }

    /// Measures again each ceiling that some `work`, of a cost and a time, has beaten: the machine
    /// may have been busy the first time. The higher rate is kept.
    pub fn challenge(&mut self, work: impl Iterator<Item = (Cost, f64)>) {
        let mut doubted = HashSet::new();
        for (cost, time_us) in work.filter(|(cost, time_us)| cost.flops > 0.0 && *time_us > 0.0) {
            let product = cost.arithmetic;
            let Some(known) = product.and_then(|_| self.rate(product)) else { continue };
            if cost.flops / (time_us / 1e6) > PLAUSIBLE_SHARE * known && doubted.insert(product) {
                let rate = self.measure(product).map_or(known, |rate| rate.max(known));
                self.planner.runtime.cache.put(self.key(product), rate.to_string().as_bytes());
                self.rates.insert(product, Some(rate));
            }
        }
    }

    /// The limit that work of this cost and time comes nearest to.
    pub fn nearest(&mut self, cost: Cost, time_us: f64) -> Option<Ceiling> {
        let arithmetic = cost.arithmetic.map(|dtype| (Some(dtype), cost.flops));
        let amounts = [(None, cost.bytes)].into_iter().chain(arithmetic);
        let ceilings = amounts.filter(|&(_, amount)| amount > 0.0 && time_us > 0.0);
        let ceiling = |(product, amount): (Option<DType>, f64)| {
            let per_second = self.rate(product)?;
            let name = product.map_or("memory".to_owned(), |dtype| dtype.to_string());
            Some(Ceiling { name, per_second, share: amount / (time_us / 1e6) / per_second })
        };
        ceilings.filter_map(ceiling).max_by(|a, b| a.share.total_cmp(&b.share))
    }

    /// `None` if the device has no room to measure it.
    fn rate(&mut self, product: Option<DType>) -> Option<f64> {
        if let Some(&known) = self.rates.get(&product) {
            return known;
        }
        let rate =
            self.planner.runtime.cache.remember(self.key(product), || self.measure(product)).ok();
        *self.rates.entry(product).or_insert(rate)
    }

    fn key(&self, product: Option<DType>) -> Digest {
        let device = self.planner.runtime.backend.info();
        // A library that was installed since may be faster.
        let serving = self
            .planner
            .runtime
            .providers
            .iter()
            .filter(|it| it.serves(device.target.kind()).unwrap_or(false));
        let providers = Vec::from_iter(serving.map(|it| (&it.name, it.version().ok())));
        // By the card's own name, since a bundle also serves others of its generation.
        Digest::of(&("ceiling", &device.description, providers, product, self.options.tf32))
    }

    fn measure(&self, product: Option<DType>) -> Result<f64> {
        let mut rate = 0.0;
        for &size in if product.is_some() { MATRIX_SIDES } else { COPIED_ELEMENTS } {
            let graph = Graph::new();
            let shape = if product.is_some() { vec![size; 2] } else { vec![size] };
            let (data, drawing) = self.random(product.unwrap_or(DType::F32), &shape)?;
            let x = graph.buffer(&data);
            graph.output("y", if product.is_some() { x.matmul(x.t()) } else { x });
            let amount = if product.is_some() { 2 * size.pow(3) } else { 2 * 4 * size };

            let mut plan = self.planner.compile(&graph, &self.options)?;
            let best = best_time(&mut plan, 5)?;
            rate = amount as f64 / best.as_secs_f64().max(1e-9);
            if best + drawing > LONG_ENOUGH {
                break;
            }
        }
        Ok(rate)
    }

    /// Zeros would flatter a GPU, which then draws less power. Also returns the time taken.
    fn random(&self, dtype: DType, shape: &[usize]) -> Result<(Buffer, Duration)> {
        let graph = Graph::new();
        graph.output("y", (graph.uniform(shape, 0) - 0.5).cast(dtype));
        let mut plan = self.planner.compile(&graph, &self.options)?;
        let time = best_time(&mut plan, 3)?;
        Ok((plan.output("y")?.clone(), time))
    }
}

/// Whatever else the machine is doing can only make a run slower.
fn best_time(plan: &mut Plan, runs: usize) -> Result<Duration> {
    (0..runs).try_fold(Duration::MAX, |best, _| Ok(best.min(plan.time(1)?)))
}
