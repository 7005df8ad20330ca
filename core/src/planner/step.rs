//! A step: the tasks that one provider runs together.

use std::fmt;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use kernweave_jit::ir::Kernel;
use kernweave_provider::host::{CandidateParts, DeviceAccess, SetupParts};
use kernweave_provider::{DeviceKind, Result, Setup, Target};
use parking_lot::Mutex;

use super::sized::Images;
use super::{Access, Body, JIT, Ordered, Program};
use crate::Heap;
use crate::backend::{Address, Backend, Function, Memory, SizedLaunch};
use crate::cache::Digest;
use crate::graph::TaskId;
use crate::registered::{Lent, LibraryCall, Registered};
use crate::runtime::staging::Footprint;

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
    /// A loop or a branch.
    Repeat(Rc<Body>),
}

pub(crate) struct Generated {
    /// Covers the source and the launch sizes, so that it outdates timings when the JIT changes.
    pub digest: Digest,
    pub program: Program,
    /// One for each kernel, once something needs to run them.
    pub loaded: OnceLock<Vec<Loaded>>,
}

#[derive(Clone)]
pub(crate) struct Loaded {
    pub function: Function,
    /// Where that serves many sizes: its code, and what makes it the kernel for this one.
    pub general: Option<(Arc<Kernel>, Arc<SizedLaunch>)>,
    /// That launch's numbers, for a device that reads them from memory.
    pub numbers: Option<Arc<dyn Memory>>,
}

impl Generated {
    /// Those that run: general ones, where they stand for the program's.
    pub fn kernels(&self) -> impl Iterator<Item = &Arc<Kernel>> {
        let general = |nth: usize| Some(&self.loaded.get()?[nth].general.as_ref()?.0);
        self.program
            .kernels
            .iter()
            .enumerate()
            .map(move |(nth, exact)| general(nth).unwrap_or(exact))
    }
}

impl Loaded {
    pub fn exact(function: Function) -> Self {
        Self { function, general: None, numbers: None }
    }
}

/// A provider's candidate, compiled.
pub(crate) struct Library {
    pub digest: Digest,
    pub provider: Arc<Registered>,
    pub candidate: CandidateParts,
    pub target: Target,
    pub compiled: Vec<u8>,
    pub workspace_bytes: usize,
    /// The last call prepared, and its constants. Preparing may take a second, so checking, timing
    /// and then the plan take turns with one call.
    pub spare: Mutex<Option<(Constants, Arc<LibraryCall>)>>,
    /// Where it is one step of a graph with free sizes. The plans of all sizes then share its call, as
    /// forks do.
    pub images: Option<Arc<Images>>,
}

type Constants = Vec<Option<Address>>;

/// A provider may use the device as it prepares. The JIT's offers only load their code, so they
/// tell their workspaces even where there is no device.
pub(super) fn is_prepared(provider: &str, backend: &dyn Backend) -> bool {
    provider == JIT || !backend.is_offline()
}

impl Library {
    /// One that is not compiled yet.
    pub fn new(
        digest: Digest,
        provider: &Arc<Registered>,
        candidate: &CandidateParts,
        target: &Target,
    ) -> Self {
        let (provider, candidate, target) = (provider.clone(), candidate.clone(), target.clone());
        let (compiled, workspace_bytes, spare, images) = Default::default();
        Self { digest, provider, candidate, target, compiled, workspace_bytes, spare, images }
    }

    /// The same with a stateless `call` that was prepared for it, so that it needs no code.
    pub fn with_call(self, call: Arc<LibraryCall>) -> Self {
        let (compiled, workspace_bytes) = (Vec::new(), call.workspace_bytes);
        Self { compiled, workspace_bytes, spare: Mutex::new(Some((Vec::new(), call))), ..self }
    }

    /// Enough to give its source, and nothing that holds the device.
    pub fn uncompiled(&self) -> Self {
        Self::new(self.digest, &self.provider, &self.candidate, &self.target)
    }

    pub fn source(&self) -> String {
        let source =
            self.provider.source(&Setup::for_compile(&self.candidate.config, &self.target));
        source.unwrap_or_else(|error| format!("// {}\n", error.problem().escape_debug()))
    }

    pub fn prepare(
        &self,
        heap: &Arc<Heap>,
        graph: &Ordered,
        operands: &[Access],
    ) -> Result<Arc<LibraryCall>> {
        let constant = |Access { view, .. }: &Access| {
            Some(graph.storage(view.storage).constant()?.address().plus(view.byte_offset()))
        };
        let (constants, mut spare) =
            (Vec::from_iter(operands.iter().map(constant)), self.spare.lock());
        let is_free = |(known, call): &&(_, Arc<LibraryCall>)| {
            let is_for_this_step = self.images.is_some() || Arc::strong_count(call) == 1;
            call.is_stateless || (*known == constants && is_for_this_step)
        };
        if let Some((_, call)) = spare.as_ref().filter(is_free) {
            return Ok(call.clone());
        }
        let backend = &heap.backend;
        if !is_prepared(&self.provider.name, &**backend) {
            return Ok(Arc::new(self.provider.unprepared(backend, self.candidate.capturable)));
        }
        let is_host = matches!(self.target.kind(), DeviceKind::Cpu | DeviceKind::Check);
        let staged = (self.candidate.on_host && !is_host)
            .then(|| Vec::from_iter(operands.iter().map(footprint)));
        let staged = staged.as_deref();
        let pointer = |constant: &Option<Address>| {
            constant.filter(|_| staged.is_none()).map(|it| it.pointer().cast_const())
        };
        let pointers: Vec<_> = constants.iter().map(pointer).collect();
        let (lent, sharing) = (Lent(heap), self.images.as_ref().map(|it| it.lend(heap)));
        let setup = Setup(SetupParts {
            config: &self.candidate.config,
            target: &self.target,
            compiler: None,
            device: Some(sharing.as_ref().map_or(&lent, |it| it as &dyn DeviceAccess)),
            ordinal: backend.info().ordinal,
            compiled: &self.compiled,
            constants: &pointers,
        });
        let call = self.provider.prepare(backend, &setup, self.candidate.capturable, staged)?;
        Ok(spare.insert((constants, Arc::new(call))).1.clone())
    }
}

fn footprint(&Access { ref view, reads, writes }: &Access) -> Footprint {
    let bytes = view.byte_offset()..view.layout.span().end * view.dtype.size();
    Footprint { storage: view.storage, bytes, has_gaps: !view.layout.is_dense(), reads, writes }
}

impl Work {
    pub fn digest(&self) -> Digest {
        match self {
            Self::Generated(generated) => generated.digest,
            Self::Library(library) => library.digest,
            Self::Repeat(body) => {
                let works = body.schedule.entries.iter().map(|entry| entry.step.work.digest());
                Digest::of(&(body.max_trips, Vec::from_iter(works)))
            }
        }
    }

    pub fn provider(&self) -> &str {
        match self {
            Self::Generated(_) | Self::Repeat(_) => JIT,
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
            Self::Repeat(body) => body.label().to_owned(),
        }
    }

    pub fn rank(&self) -> i32 {
        match self {
            Self::Generated(_) | Self::Repeat(_) => 0,
            Self::Library(library) => library.candidate.rank,
        }
    }

    pub fn workspace_bytes(&self) -> usize {
        match self {
            Self::Generated(generated) => generated.program.workspace_bytes,
            Self::Library(library) => library.workspace_bytes,
            Self::Repeat(body) => body.schedule.arena.bytes,
        }
    }
}

impl Step {
    /// Whether it only makes a temporary, and launches nothing.
    pub fn is_idle(&self, graph: &Ordered) -> bool {
        let is_empty = |&id| graph.task(id).only_allocates();
        self.tasks.iter().all(is_empty)
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} for tasks {:?}", self.work.provider(), self.work.label(), self.tasks)
    }
}
