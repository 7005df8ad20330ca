//! A schedule with its own memory and prepared library calls: all but the outside addresses.

use std::ops::Range;
use std::sync::Arc;

use kernweave_jit::ir::Fault;
use kernweave_provider::{Error, ErrorKind, Location, Result};

use super::faults::Faults;
use crate::backend::{Action, Address, Backend, Command, Function, KernelLaunch, Memory, Origin};
use crate::graph::StorageId;
use crate::planner::{Ordered, Schedule, Slot, Work};
use crate::registered::LibraryCall;

pub(crate) struct Executable {
    steps: Vec<ReadyStep>,
    arena: Box<dyn Memory>,
    /// `None` if no kernel can fault.
    pub faults: Option<Arc<Faults>>,
}

struct ReadyStep {
    code: Code,
    operands: Vec<Slot>,
    /// Its range in the arena.
    workspace: Range<usize>,
    after: Vec<usize>,
    origin: Origin,
}

enum Code {
    /// Each kernel's function and fault word.
    Kernels(Vec<(Function, Option<usize>)>),
    Library(Arc<LibraryCall>),
}

impl Executable {
    pub fn new(backend: &Arc<dyn Backend>, graph: &Ordered, schedule: &Schedule) -> Result<Self> {
        let arena = backend.allocate(schedule.arena.bytes)?;
        let (mut steps, mut fault_words) = (Vec::new(), Vec::new());
        for (entry, workspace) in schedule.entries.iter().zip(&schedule.arena.workspaces) {
            let origin = graph.task(entry.step.tasks[0]).origin();
            let code = match &entry.step.work {
                Work::Generated(generated) => {
                    let functions = generated.functions.get().expect("chosen steps are loaded");
                    let meaning = |fault: &Fault| {
                        let task = graph.task(entry.step.tasks[fault.origin]);
                        let mut origin = task.origin();
                        if let Some(site) = fault.site.filter(|_| task.operation.is_users_rust) {
                            origin.location = Location::new(site.file(), site.line());
                        }
                        (fault.message, origin)
                    };
                    let kernels = functions.iter().enumerate().map(|(nth, function)| {
                        let faults = generated
                            .program
                            .kernels
                            .get(nth)
                            .map_or(&[][..], |kernel| &kernel.faults);
                        let word = (!faults.is_empty()).then_some(fault_words.len());
                        fault_words.extend(word.map(|_| faults.iter().map(meaning).collect()));
                        (function.clone(), word)
                    });
                    Code::Kernels(kernels.collect())
                }
                Work::Library(library) => {
                    let call = library.prepare(backend, graph, &entry.step.operands);
                    let call =
                        call.and_then(|call| within_workspace(call, library.workspace_bytes));
                    Code::Library(Arc::new(call.map_err(|e| origin.blame(e))?))
                }
            };
            let (operands, after) = (entry.operands.clone(), entry.after.clone());
            steps.push(ReadyStep { code, operands, workspace: workspace.clone(), after, origin });
        }
        let faults = (!fault_words.is_empty()).then(|| Faults::new(backend, fault_words));
        Ok(Self { steps, arena, faults: faults.transpose()?.map(Arc::new) })
    }

    /// `outside` gives the address of a byte of a storage that is not in the arena.
    pub fn commands(&self, outside: impl Fn(StorageId, usize) -> Address) -> Vec<Command> {
        let arena = self.arena.address();
        let address = |slot: &Slot| match *slot {
            Slot::Arena(offset) => arena.plus(offset),
            Slot::Outside(storage, offset) => outside(storage, offset),
        };
        let command = |step: &ReadyStep| {
            let operands = step.operands.iter().map(address);
            let workspace = arena.plus(step.workspace.start);
            let launch = |(function, word): &(Function, Option<usize>)| {
                let workspace = (!step.workspace.is_empty()).then_some(workspace);
                let word =
                    word.zip(self.faults.as_ref()).map(|(word, faults)| faults.address(word));
                let arguments = operands.clone().chain(workspace).chain(word).collect();
                KernelLaunch { function: function.clone(), arguments }
            };
            let action = match &step.code {
                Code::Kernels(kernels) => Action::Kernels(kernels.iter().map(launch).collect()),
                Code::Library(call) => Action::Library {
                    call: call.clone(),
                    operands: operands.clone().collect(),
                    workspace,
                },
            };
            Command { action, after: step.after.clone(), origin: step.origin.clone() }
        };
        self.steps.iter().map(command).collect()
    }
}

fn within_workspace(call: LibraryCall, planned: usize) -> Result<LibraryCall> {
    if call.workspace_bytes <= planned {
        return Ok(call);
    }
    let problem =
        format!("the provider's workspace grew from {planned} to {} bytes", call.workspace_bytes);
    Err(Error::new(ErrorKind::Provider, problem)
        .with_help("a provider must state the same workspace each time for one configuration"))
}
