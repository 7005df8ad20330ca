//! The compiled code of the providers' candidates. Each is compiled once, and kept on disk.

use std::collections::HashMap;
use std::time::Duration;

use kernweave_provider::host::CandidateParts;
use kernweave_provider::{Error, ErrorKind, Result, Setup};
use rayon::prelude::*;

use super::Context;
use super::offers::ValidatedOffer;
use crate::Tune;
use crate::cache::Digest;

/// Quick tuning does not wait longer than this for a candidate to compile.
const QUICK_COMPILE: Duration = Duration::from_secs(2);

pub(super) struct Binaries<'a> {
    context: &'a Context<'a>,
    /// All that compiled code and its speed depend on, apart from the candidate and the device.
    pub toolchain: Digest,
    compiled: HashMap<Digest, Result<Vec<u8>>>,
}

impl<'a> Binaries<'a> {
    pub fn new(context: &'a Context<'a>) -> Self {
        let device = context.runtime.backend.info();
        let toolchain =
            Digest::of(&(device.dialect.prelude, &context.target, context.options.codegen()));
        Self { context, toolchain, compiled: HashMap::new() }
    }

    /// A candidate's code, or why it has none. One that is `needed` is compiled however long that takes.
    pub fn get(
        &mut self,
        offer: &ValidatedOffer,
        candidate: &CandidateParts,
        needed: bool,
    ) -> Result<Vec<u8>> {
        if !self.admits(offer, candidate, needed) {
            let seconds = candidate.compile_cost.as_secs();
            let cure = if self.context.options.timed() {
                "tune `thorough` to build and cache it"
            } else {
                "pin its provider to use it"
            };
            let problem = format!("it takes up to {seconds} s to compile; {cure}");
            return Err(Error::new(ErrorKind::Provider, problem));
        }
        self.compile([(offer, candidate)]);
        self.compiled[&self.code_key(offer, candidate)].clone()
    }

    /// Compiles, in parallel, those of the `candidates` that the cache does not hold.
    pub fn compile<'b>(
        &mut self,
        candidates: impl IntoIterator<Item = (&'b ValidatedOffer, &'b CandidateParts)>,
    ) {
        let Context { runtime, target, options, .. } = self.context;
        let keyed = candidates
            .into_iter()
            .map(|(offer, c)| (self.code_key(offer, c), (&offer.provider, &c.config)));
        let missing: HashMap<_, _> =
            keyed.filter(|(key, _)| !self.compiled.contains_key(key)).collect();
        let codegen = options.codegen();
        let compiler = runtime.backend.compiler(&codegen, &runtime.cache, &runtime.progress);
        let compiler = compiler.as_deref();
        if compiler.is_none() && runtime.backend.is_offline() {
            return self.compiled.extend(missing.into_keys().map(|key| (key, Ok(Vec::new()))));
        }
        let compiled = missing.into_par_iter().map(|(key, (provider, config))| {
            let code = runtime.cache.get(key).map(Ok).unwrap_or_else(|| {
                let code =
                    provider.compile(&Setup::for_compile(config, target).with_compiler(compiler));
                code.inspect(|code| {
                    if !code.is_empty() {
                        runtime.cache.put(key, code)
                    }
                })
            });
            (key, code)
        });
        self.compiled.par_extend(compiled);
    }

    /// Whether a candidate is worth compiling. Where ranks decide, the cache has no say:
    /// the same graph must get the same plan.
    pub fn admits(&self, offer: &ValidatedOffer, candidate: &CandidateParts, needed: bool) -> bool {
        let Context { runtime, options, .. } = self.context;
        let cached = || runtime.cache.get(self.code_key(offer, candidate)).is_some();
        needed
            || candidate.compile_cost <= QUICK_COMPILE
            || (options.timed() && (options.tune == Tune::Thorough || cached()))
    }

    fn code_key(&self, offer: &ValidatedOffer, candidate: &CandidateParts) -> Digest {
        let provider = (&offer.provider.name, offer.provider.version().ok());
        Digest::of(&(provider, self.toolchain, &candidate.config))
    }
}
