use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use kernweave_provider::{Error, ErrorKind, Target};

use super::sized::Sizing;
use crate::backend::{Codegen, Replay};
use crate::{Arena, unknown_name};

/// How hard compiling looks for the fastest way to run a graph.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Tune {
    /// Times nothing, and goes by the providers' own ranks.
    Off,
    /// Checks and times each offer. One that is slow to compile takes part only once cached.
    #[default]
    Quick,
    /// Compiles every offer, and times each for longer.
    Thorough,
}

/// A set of choices about arithmetic and debugging.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Profile {
    /// `f32` means `f32`. A multiplication and an addition may be contracted.
    #[default]
    Default,
    /// Allows approximate functions and TF32.
    Fast,
    /// Compiles with line information, and waits after each task so that an error names it.
    Debug,
    /// No contraction and no timing: the same bits for the same device and libraries.
    Repro,
}

/// Settings for compiling a graph.
///
/// ```
/// # use kernweave::prelude::*;
/// # let device = Device::best()?;
/// # let graph = Graph::new();
/// # let x = graph.input("x", DType::F32, [8, 8]);
/// # graph.output("y", x.matmul(x).relu());
/// let options = Options::new().provider("jit").profile(Profile::Repro);
/// let plan = device.compile_with(&graph, &options)?;
/// assert!(plan.explain().tasks.iter().all(|task| task.provider == "jit"));
/// # kernweave::Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Options {
    pub(crate) tune: Tune,
    pub(crate) profile: Profile,
    pub(crate) fuse: bool,
    pub(crate) capture: bool,
    pub(crate) tf32: bool,
    pub(crate) provider: Option<String>,
    pub(crate) memory_limit: Option<usize>,
    pub(crate) arena: Option<Arena>,
    pub(crate) checks_drift: bool,
    pub(super) sizing: Option<Sizing>,
    compiler_flags: Vec<String>,
    is_cancelled: Arc<AtomicBool>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            tune: Tune::default(),
            profile: Profile::default(),
            fuse: true,
            capture: true,
            tf32: false,
            provider: None,
            memory_limit: None,
            arena: None,
            checks_drift: true,
            sizing: None,
            compiler_flags: Vec::new(),
            is_cancelled: Arc::default(),
        }
    }
}

impl Options {
    /// The defaults: quick tuning, fused, captured, strict arithmetic, no pin and no limit.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how hard to look for the fastest plan.
    pub fn tune(self, tune: Tune) -> Self {
        Self { tune, ..self }
    }

    /// Sets the profile.
    pub fn profile(self, profile: Profile) -> Self {
        Self { profile, ..self }
    }

    /// With `false`, every task runs on its own.
    pub fn fuse(self, fuse: bool) -> Self {
        Self { fuse, ..self }
    }

    /// With `false`, tasks are launched one by one and not as a CUDA graph.
    pub fn capture(self, capture: bool) -> Self {
        Self { capture, ..self }
    }

    /// Lets `f32` matrix products round their operands to TF32, which has 10 bits of mantissa.
    pub fn tf32(self, tf32: bool) -> Self {
        Self { tf32, ..self }
    }

    /// Pins a provider: it takes every operation of a kind that it knows, or compiling fails with
    /// its reason. Generated code runs the rest.
    pub fn provider(self, name: &str) -> Self {
        Self { provider: Some(name.to_owned()), ..self }
    }

    /// Limits the device memory for the plan's temporaries, workspaces and outputs.
    pub fn memory_limit(self, bytes: usize) -> Self {
        Self { memory_limit: Some(bytes), ..self }
    }

    /// Keeps the plan's temporaries and workspaces in an arena that other plans share.
    pub fn arena(self, arena: &Arena) -> Self {
        Self { arena: Some(arena.clone()), ..self }
    }

    /// Once another thread sets `flag`, compiling fails before it tries its next offer.
    pub fn cancel_on(self, flag: &Arc<AtomicBool>) -> Self {
        Self { is_cancelled: flag.clone(), ..self }
    }

    /// Passes one more flag to the device's compiler. Metal's takes only `-D` flags.
    ///
    /// # Safety
    /// The flag leaves kernels their meaning. One that lets the compiler drop a check does not.
    pub unsafe fn compiler_flag(mut self, flag: &str) -> Self {
        self.compiler_flags.push(flag.to_owned());
        self
    }

    /// For `kernweave-tools`, whose tolerances depend on it.
    #[doc(hidden)]
    pub fn allows_tf32(&self) -> bool {
        self.tf32 || self.profile == Profile::Fast
    }

    /// For `kernweave-tools`, whose stand-ins for a provider's steps compute nothing.
    #[doc(hidden)]
    pub fn without_trials(self) -> Self {
        Self { tune: Tune::Off, checks_drift: false, ..self }
    }

    pub(crate) fn check_cancelled(&self) -> Result<(), Error> {
        match self.is_cancelled.load(Ordering::Relaxed) {
            true => Err(Error::new(ErrorKind::Compile, "compiling was cancelled")),
            false => Ok(()),
        }
    }

    pub(crate) fn timed(&self) -> bool {
        self.tune != Tune::Off && self.profile != Profile::Repro
    }

    pub(crate) fn target(&self, device: &Target) -> Target {
        let fast = self.profile == Profile::Fast;
        let target = device.clone().with_repeatable(self.profile == Profile::Repro);
        target
            .with_tf32(self.tf32 || fast)
            .with_fast_math(fast)
            .with_free_sizes(self.sizing.is_some())
    }

    pub(crate) fn codegen(&self) -> Codegen {
        Codegen {
            fast_math: self.profile == Profile::Fast,
            contract: self.profile != Profile::Repro,
            line_info: self.profile == Profile::Debug,
            flags: self.compiler_flags.clone(),
        }
    }

    pub(crate) fn replay(&self) -> Replay {
        match (self.profile, self.capture) {
            (Profile::Debug, _) => Replay::Stepwise,
            (_, true) => Replay::Captured,
            (_, false) => Replay::Direct,
        }
    }
}

fn parse<T: Copy>(kind: &str, name: &str, choices: &[(&str, T)]) -> Result<T, Error> {
    let found = choices.iter().find(|(known, _)| *known == name).map(|&(_, choice)| choice);
    found.ok_or_else(|| unknown_name(kind, name, choices.iter().map(|(known, _)| *known)))
}

impl FromStr for Tune {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let choices = [("off", Self::Off), ("quick", Self::Quick), ("thorough", Self::Thorough)];
        parse("tuning level", name, &choices)
    }
}

impl FromStr for Profile {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        use Profile::{Debug, Default, Fast, Repro};
        let choices = [("default", Default), ("fast", Fast), ("debug", Debug), ("repro", Repro)];
        parse("profile", name, &choices)
    }
}
