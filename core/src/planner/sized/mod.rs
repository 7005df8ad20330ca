//! What the plans of one graph at many sizes share, so that a new size compiles and tunes nothing.
//!
//! Each size is planned anew, with exact shapes. Providers are chosen once for each range of sizes,
//! and [replayed](super::choose::replay). The JIT's kernels run as [general ones](kernels), and the
//! providers' code comes from [memory](images). A [survey](survey) of the sizes finds what to compile.

mod calls;
mod choices;
mod images;
mod kernels;
mod survey;

use std::fmt;
use std::sync::Arc;

use calls::StatelessCalls;
pub(super) use choices::{Choice, OfferKey, OfferKeys, Others, Way};
pub(crate) use choices::{Choices, SavedChoices};
pub(super) use images::Images;
use kernels::GeneralKernels;
use kernweave_provider::DeviceKind;
pub(crate) use survey::Survey;

use crate::Options;
use crate::backend::DeviceInfo;

#[derive(Default)]
pub(crate) struct SharedCode {
    pub(super) kernels: GeneralKernels,
    pub(super) images: Arc<Images>,
    pub(super) calls: StatelessCalls,
}

/// The checking device compiles nothing, and holds each access to the exact kernel's bounds.
pub(super) fn runs_general_kernels(device: &DeviceInfo) -> bool {
    device.target.kind() != DeviceKind::Check
}

/// Where a graph lies among the bodies of loops and branches: for each level, which of them it is.
pub(super) type BodyPath = Vec<usize>;

/// The part of the [`Options`] that makes a plan one of many sizes.
#[derive(Clone)]
pub(crate) struct Sizing {
    pub(super) choices: Arc<Choices>,
    /// There is none while the choices are being made, on exact kernels.
    pub(super) code: Option<Arc<SharedCode>>,
    pub(super) path: BodyPath,
}

impl Options {
    /// For the plan that makes a range's `choices`.
    pub(crate) fn choosing(&self, choices: &Arc<Choices>) -> Self {
        self.sized(Some(Sizing { choices: choices.clone(), code: None, path: Vec::new() }))
    }

    /// For the other plans of that range.
    pub(crate) fn replaying(&self, choices: &Arc<Choices>, code: &Arc<SharedCode>) -> Self {
        let code = Some(code.clone());
        self.sized(Some(Sizing { choices: choices.clone(), code, path: Vec::new() }))
    }

    /// For the `nth` body of the graph that these are for.
    pub(super) fn for_body(&self, nth: usize) -> Self {
        let within = |it: &Sizing| Sizing { path: [&it.path[..], &[nth]].concat(), ..it.clone() };
        self.sized(self.sizing.as_ref().map(within))
    }

    pub(super) fn shared_code(&self) -> Option<&Arc<SharedCode>> {
        self.sizing.as_ref()?.code.as_ref()
    }

    fn sized(&self, sizing: Option<Sizing>) -> Self {
        let mut options = self.clone();
        options.sizing = sizing;
        options
    }
}

impl fmt::Debug for Sizing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sizing").finish_non_exhaustive()
    }
}
