//! A step: the tasks that one provider runs together.

use std::fmt;
use std::sync::{Arc, OnceLock};

use kernweave_provider::host::CandidateParts;
use kernweave_provider::{Result, Setup, Target};

use super::{Access, JIT, Ordered, Program};
use crate::backend::{Backend, Function};
use crate::cache::Digest;
use crate::graph::TaskId;
use crate::registered::{LibraryCall, Registered};

#[derive(Clone)]
pub(crate) struct Step {
    /// In the graph's order.
    pub tasks: Vec<TaskId>,
    pub operands: Vec<Access>,
    pub work: Work,
}

/// What a step runs. Steps with identical problems share it.
#[derive(Clone)]
pub(crate) enum Work {
    Generated(Arc<Generated>),
    Library(Arc<Library>),
}

pub(crate) struct Generated {
    /// Covers the source and the launch sizes, so that it outdates timings when the JIT changes.
    pub digest: Digest,
    pub program: Program,
    /// One for each kernel, once something needs to run them.
    pub functions: OnceLock<Vec<Function>>,
}

/// A provider's candidate, compiled.
pub(crate) struct Library {
    pub digest: Digest,
    pub provider: Arc<Registered>,
    pub candidate: CandidateParts,
    pub target: Target,
    pub compiled: Vec<u8>,
    pub workspace_bytes: usize,
}

impl Library {
    pub fn source(&self) -> String {
        let source =
            self.provider.source(&Setup::for_compile(&self.candidate.config, &self.target));
        source.unwrap_or_else(|error| format!("// {}\n", error.problem().escape_debug()))
    }

    pub fn prepare(
        &self,
        backend: &Arc<dyn Backend>,
        graph: &Ordered,
        operands: &[Access],
    ) -> Result<LibraryCall> {
        let constant = |Access { view, .. }: &Access| {
            let buffer = graph.storage(view.storage).constant()?;
            Some(buffer.address().plus(view.byte_offset()).pointer().cast_const())
        };
        let constants: Vec<_> = operands.iter().map(constant).collect();
        let setup = Setup::for_compile(&self.candidate.config, &self.target);
        let loader = |image: &[u8]| backend.load_image(image);
        let setup = setup.on_device(&self.compiled, backend.info().ordinal, &constants, &loader);
        self.provider.prepare(backend, &setup, self.candidate.capturable)
    }
}

impl Work {
    pub fn digest(&self) -> Digest {
        match self {
            Self::Generated(generated) => generated.digest,
            Self::Library(library) => library.digest,
        }
    }

    pub fn provider(&self) -> &str {
        match self {
            Self::Generated(_) => JIT,
            Self::Library(library) => &library.provider.name,
        }
    }

    pub fn label(&self) -> String {
        match self {
            Self::Generated(generated) => {
                let Program { kernels, foreign, .. } = &generated.program;
                let names = kernels
                    .iter()
                    .map(|kernel| &*kernel.name)
                    .chain(foreign.iter().map(|launch| &*launch.name));
                names
                    .map(str::to_owned)
                    .reduce(|a, b| format!("{a} + {b}"))
                    .unwrap_or("nothing to launch".to_owned())
            }
            Self::Library(library) => library.candidate.label.clone(),
        }
    }

    pub fn rank(&self) -> i32 {
        match self {
            Self::Generated(_) => 0,
            Self::Library(library) => library.candidate.rank,
        }
    }

    pub fn workspace_bytes(&self) -> usize {
        match self {
            Self::Generated(generated) => generated.program.workspace_bytes,
            Self::Library(library) => library.workspace_bytes,
        }
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} for tasks {:?}", self.work.provider(), self.work.label(), self.tasks)
    }
}
