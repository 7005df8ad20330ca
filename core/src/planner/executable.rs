//! A schedule with its arena and its prepared library calls: all but the addresses.

use std::ops::Range;
use std::sync::Arc;

use kernweave_jit::ir::Fault;
use kernweave_provider::{DeviceKind, Error, ErrorKind, Location, Result};

use crate::backend::{
    Action, Address, Backend, CheckedStep, CheckedTensor, Checker, Command, Function, KernelLaunch,
    Origin, Repeat,
};
use crate::graph::{Nested, StorageId};
use crate::planner::{Loaded, Ordered, Schedule, Slot, Step, Work, checked};
use crate::registered::{Invocation, LibraryCall};
use crate::runtime::arena::Bases;
use crate::runtime::faults::{Faults, Meaning};
use crate::{Arena, Heap};

pub(crate) struct Executable {
    steps: Vec<ReadyStep>,
    pub arena: Arena,
    /// What each fault word means. Each plan has words of its own, so that its faults do not fail a fork's runs.
    fault_words: Arc<[Meaning]>,
}

struct ReadyStep {
    code: Code,
    operands: Vec<Slot>,
    /// Its range in the arena.
    workspace: Range<usize>,
    after: Vec<usize>,
    name: Arc<str>,
    origin: Origin,
    checked: Option<Arc<CheckedStep>>,
}

enum Code {
    /// Each with its fault word.
    Kernels(Vec<(Loaded, Option<usize>)>),
    Library {
        call: Arc<LibraryCall>,
        fault_word: Option<usize>,
        first_counter: usize,
    },
    Repeat {
        body: Vec<ReadyStep>,
        max_trips: u32,
        deciders: Vec<usize>,
        fault_words: Range<usize>,
        test: Option<Function>,
        collectives: Vec<Arc<LibraryCall>>,
    },
}

/// Makes steps ready, and numbers their fault words and their counters.
struct Preparer<'a> {
    heap: &'a Arc<Heap>,
    fault_words: Vec<Meaning>,
    counters: usize,
    collectives: Vec<Arc<LibraryCall>>,
    /// Those that have been numbered for the checking device.
    tensor_count: usize,
}

impl Executable {
    pub fn new(
        heap: &Arc<Heap>,
        arena: Arena,
        graph: &Ordered,
        schedule: &Schedule,
    ) -> Result<Self> {
        let (fault_words, counters, collectives, tensor_count) = Default::default();
        let mut preparer = Preparer { heap, fault_words, counters, collectives, tensor_count };
        let steps = preparer.steps(graph, schedule, Vec::new())?;
        arena.reserve(schedule.arena.bytes, preparer.counters)?;
        Ok(Self { steps, arena, fault_words: preparer.fault_words.into() })
    }

    /// New words for its steps to report in, if any step can fault.
    pub fn faults(&self, backend: &Arc<dyn Backend>) -> Result<Option<Arc<Faults>>> {
        let new = || Faults::new(backend, self.fault_words.clone()).map(Arc::new);
        (!self.fault_words.is_empty()).then(new).transpose()
    }

    /// `outside` gives the address of a byte of a storage that is not in the `arena`.
    pub fn commands(
        &self,
        arena: Bases,
        faults: Option<&Arc<Faults>>,
        outside: impl Fn(StorageId, usize) -> Address,
    ) -> Vec<Command> {
        self.steps.iter().map(|step| step.command(arena, faults, &outside)).collect()
    }
}

impl ReadyStep {
    fn command(
        &self,
        arena: Bases,
        faults: Option<&Arc<Faults>>,
        outside: &dyn Fn(StorageId, usize) -> Address,
    ) -> Command {
        let address = |slot: &Slot| match *slot {
            Slot::Arena(offset) => arena.temporaries.plus(offset),
            Slot::Outside(storage, offset) => outside(storage, offset),
        };
        let operands: Vec<_> = self.operands.iter().map(address).collect();
        let workspace = arena.temporaries.plus(self.workspace.start);
        let launch = |(loaded, word): &(Loaded, Option<usize>)| {
            let workspace = (!self.workspace.is_empty()).then_some(workspace);
            let word = word.zip(faults).map(|(word, faults)| faults.address(word));
            let numbers = loaded.numbers.as_ref().map(|numbers| numbers.address());
            let others = [workspace, numbers, word].into_iter().flatten();
            KernelLaunch {
                function: loaded.function.clone(),
                arguments: operands.iter().copied().chain(others).collect(),
                sized: loaded.general.as_ref().map(|(_, sized)| sized.clone()),
            }
        };
        let action = match &self.code {
            Code::Kernels(kernels) => Action::Kernels(kernels.iter().map(launch).collect()),
            Code::Library { call, fault_word, first_counter } => {
                let counters = arena.counters.filter(|_| call.counters > 0);
                let counters = counters.map(|it| it.plus(first_counter * size_of::<u32>()));
                let call = Invocation::new(call, faults, *fault_word, counters);
                Action::Library { call, operands, workspace }
            }
            Code::Repeat { body, max_trips, deciders, fault_words, test, collectives } => {
                let watched = faults.filter(|_| !fault_words.is_empty());
                let carried = |storage: StorageId, offset| operands[storage].plus(offset);
                let within = Bases { temporaries: workspace, ..arena };
                Action::Repeat(Repeat {
                    condition: operands[Nested::CONDITION],
                    trips: operands[Nested::TRIPS],
                    max_trips: *max_trips,
                    body: body.iter().map(|step| step.command(within, faults, &carried)).collect(),
                    deciders: deciders.clone(),
                    fault_words: watched
                        .map(|it| (it.address(fault_words.start), fault_words.len())),
                    test: test.clone(),
                    collectives: collectives.clone(),
                    faults: faults.cloned(),
                })
            }
        };
        let (after, name) = (self.after.clone(), self.name.clone());
        let checker = self.checked.clone().map(|step| Checker { step, faults: faults.cloned() });
        Command { action, after, name, origin: self.origin.clone(), checker }
    }
}

impl Preparer<'_> {
    fn steps(
        &mut self,
        graph: &Ordered,
        schedule: &Schedule,
        carried: Vec<CheckedTensor>,
    ) -> Result<Vec<ReadyStep>> {
        let is_checked = self.heap.backend.info().target.kind() == DeviceKind::Check;
        let tensors = is_checked.then(|| checked::tensors(graph, carried, &mut self.tensor_count));
        let mut steps = Vec::new();
        for (entry, workspace) in schedule.entries.iter().zip(&schedule.arena.workspaces) {
            let origin = graph.task(entry.step.tasks[0]).origin();
            let checked =
                tensors.as_ref().map(|it| Arc::new(checked::step(graph, &entry.step, it)));
            let code = self
                .code(graph, &entry.step, checked.as_deref())
                .map_err(|error| origin.blame(error))?;
            let (operands, after) = (entry.operands.clone(), entry.after.clone());
            let (workspace, ops) = (workspace.clone(), graph.operation_names(&entry.step.tasks));
            let name = task_name(entry.step.work.provider(), &ops).into();
            steps.push(ReadyStep { code, operands, workspace, after, name, origin, checked });
        }
        Ok(steps)
    }

    fn code(
        &mut self,
        graph: &Ordered,
        step: &Step,
        checked: Option<&CheckedStep>,
    ) -> Result<Code> {
        Ok(match &step.work {
            Work::Generated(generated) => {
                let functions = generated.loaded.get().expect("chosen steps are loaded");
                let meaning = |fault: &Fault| {
                    let task = graph.task(step.tasks[fault.origin]);
                    let mut origin = task.origin();
                    if let Some(site) = fault.site.filter(|_| task.operation.is_users_rust) {
                        origin.location = Location::new(site.file(), site.line());
                    }
                    (fault.clone(), origin)
                };
                let kernels = functions.iter().enumerate().map(|(nth, function)| {
                    let kernel = generated.program.kernels.get(nth);
                    let faults = kernel.map_or(&[][..], |kernel| &kernel.faults);
                    let word = (!faults.is_empty()).then_some(self.fault_words.len());
                    self.fault_words.extend(
                        word.map(|_| Meaning::Kernel(faults.iter().map(meaning).collect())),
                    );
                    (function.clone(), word)
                });
                Code::Kernels(kernels.collect())
            }
            Work::Library(library) => {
                let call = library.prepare(self.heap, graph, &step.operands)?;
                let is_collective = graph.task(step.tasks[0]).operation.has_collective();
                let fault_word = call.reporter.clone().map(|reporter| {
                    let mut tasks = step.tasks.iter().map(|&id| graph.task(id));
                    let core = tasks.find(|task| !task.is_element_wise());
                    let origin = core.unwrap_or(graph.task(step.tasks[0])).origin();
                    self.fault_words.push(Meaning::Step { reporter, origin, is_collective });
                    self.fault_words.len() - 1
                });
                if is_collective {
                    self.collectives.push(call.clone());
                }
                let first_counter = self.counters;
                self.counters += call.counters;
                let call = within_workspace(call, library.workspace_bytes)?;
                Code::Library { call, fault_word, first_counter }
            }
            Work::Repeat(body) => {
                let (first_word, first_collective) =
                    (self.fault_words.len(), self.collectives.len());
                let operands = checked.iter().flat_map(|step| &step.operands);
                let carried = operands.map(|(tensor, _)| tensor.clone()).collect();
                let steps = self.steps(&body.graph, &body.schedule, carried)?;
                Code::Repeat {
                    body: steps,
                    fault_words: first_word..self.fault_words.len(),
                    max_trips: body.max_trips,
                    deciders: body.deciders(),
                    test: body.test.clone().ok(),
                    collectives: self.collectives[first_collective..].to_vec(),
                }
            }
        })
    }
}

/// What profilers call a step.
pub(crate) fn task_name(provider: &str, ops: &[String]) -> String {
    format!("{provider}: {}", ops.join(", "))
}

fn within_workspace(call: Arc<LibraryCall>, planned: usize) -> Result<Arc<LibraryCall>> {
    if call.workspace_bytes <= planned {
        return Ok(call);
    }
    let problem =
        format!("the provider's workspace grew from {planned} to {} bytes", call.workspace_bytes);
    Err(Error::new(ErrorKind::Provider, problem)
        .with_help("a provider must state the same workspace each time for one configuration"))
}
