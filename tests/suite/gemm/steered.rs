//! Stands in for a provider, to reach the candidates that the planner would not pick.

use std::mem::take;
use std::sync::Arc;

use kernweave::provider::host::OfferParts;
use kernweave::provider::{
    DeviceKind, GraphView, Offers, Prepared, Provider, Setup, Target, Version,
};
use kernweave::{Device, Graph, Options, Result};
use kernweave_core::backend::{Codegen, Progress};
use kernweave_core::cache::Cache;
use kernweave_devices::cuda::{Nvrtc, Toolchain};
use parking_lot::Mutex;

use crate::support::*;

pub const NAME: &str = "steered";

/// A bundled provider, or the plugin in its place.
pub fn provider(name: &str) -> Box<dyn Provider> {
    let plugins = kernweave_core::plugin::named_in_environment().into_iter();
    let plugins = plugins.map(|(_, plugin)| Box::new(plugin.unwrap()) as Box<dyn Provider>);
    let linked = kernweave_libraries::providers().into_iter();
    let mut all = plugins.chain(linked).chain([Box::new(kernweave_gemm::TensorCores) as _]);
    all.find(|provider| provider.name() == name).unwrap()
}

pub fn gpu(major: u32, minor: u32) -> Target {
    Target::new(DeviceKind::Cuda, Version::new(major, minor, 0)).with_units(132)
}

/// Sees the offers that a provider makes for a target, and leaves those that the planner is to see.
type Steer = Arc<dyn Fn(&dyn Provider, &Target, &mut Vec<OfferParts>) + Send + Sync>;

struct Steered {
    inner: Box<dyn Provider>,
    /// In place of the device's multiprocessors.
    units: Option<usize>,
    /// Whether to tell it so, whatever the plan has.
    has_free_sizes: bool,
    steer: Steer,
}

/// `device`, with a provider called [`NAME`] that makes the offers of `inner`.
pub fn open(
    device: &Device,
    inner: &str,
    units: Option<usize>,
    steer: impl Fn(&dyn Provider, &Target, &mut Vec<OfferParts>) + Send + Sync + 'static,
) -> Device {
    builder()
        .provider(Steered {
            inner: provider(inner),
            units,
            has_free_sizes: false,
            steer: Arc::new(steer),
        })
        .open(device.name())
        .unwrap()
}

/// As [`open`], with only the `nth` candidate of each offer, counting round and round.
pub fn with_candidate(device: &Device, inner: &str, units: Option<usize>, nth: usize) -> Device {
    open(device, inner, units, move |_, _, offers| {
        for OfferParts { candidates, .. } in offers {
            let mut chosen = candidates.swap_remove(nth % candidates.len());
            chosen.long_shot = false;
            *candidates = vec![chosen];
        }
    })
}

/// What `inner` offers for a graph. The planner sees none of it.
pub fn offers(device: &Device, inner: &str, graph: &Graph, options: &Options) -> Vec<OfferParts> {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let sink = seen.clone();
    let device = open(device, inner, None, move |_, _, offers| *sink.lock() = take(offers));
    device.compile_with(graph, options).unwrap();
    take(&mut seen.lock())
}

/// `device`, and what the JIT would offer for its latest graph if that had free sizes.
pub fn with_free_sizes(device: &Device) -> (Device, Arc<Mutex<Vec<OfferParts>>>) {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let sink = seen.clone();
    let steer: Steer = Arc::new(move |_, _, offers| *sink.lock() = take(offers));
    let steered = Steered { inner: provider("jit"), units: None, has_free_sizes: true, steer };
    (builder().provider(steered).open(device.name()).unwrap(), seen)
}

/// Lends `work` the compilers for a GPU that need not be there.
pub fn with_toolchain<T>(
    target: &Target,
    progress: &Progress,
    work: impl FnOnce(&Toolchain) -> T,
) -> T {
    let codegen = Codegen { fast_math: false, contract: true, line_info: false, flags: Vec::new() };
    let (nvrtc, cache) = (Nvrtc::load(u32::MAX).unwrap(), Cache::open(CACHE.get().unwrap()));
    work(&Toolchain::new(&nvrtc, target, &codegen, &cache, progress))
}

/// Compiles a candidate without a GPU. Returns the result, and what the user was told meanwhile.
pub fn compile(name: &str, target: &Target, config: &[u8]) -> (Vec<u8>, Vec<String>) {
    let told = Arc::new(Mutex::new(Vec::new()));
    let sink = told.clone();
    let progress = move |line: &str| sink.lock().push(line.to_owned());
    let compiled = with_toolchain(target, &progress, |toolchain| {
        provider(name).compile(&Setup::for_compile(config, target).with_compiler(Some(toolchain)))
    });
    (compiled.unwrap_or_else(|error| panic!("{error}")), take(&mut told.lock()))
}

// SAFETY: it prepares what the inner provider does, for that provider's own offers.
unsafe impl Provider for Steered {
    fn name(&self) -> &str {
        NAME
    }

    fn serves(&self, _: DeviceKind) -> bool {
        true
    }

    fn version(&self) -> Result<String> {
        self.inner.version()
    }

    fn offer(&self, graph: GraphView<'_>, target: &Target, offers: &mut Offers) -> Result<()> {
        let target = &target.clone().with_units(self.units.unwrap_or(target.units()));
        let target =
            &target.clone().with_free_sizes(self.has_free_sizes || target.has_free_sizes());
        self.inner.offer(graph, target, offers)?;
        (self.steer)(&*self.inner, target, &mut offers.parts_mut().offers);
        Ok(())
    }

    fn compile(&self, setup: &Setup<'_>) -> Result<Vec<u8>> {
        self.inner.compile(setup)
    }

    fn prepare(&self, setup: &Setup<'_>) -> Result<Box<dyn Prepared>> {
        self.inner.prepare(setup)
    }
}
