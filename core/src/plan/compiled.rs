//! A graph of exact sizes, planned: what a plan and its forks have in common.

use std::sync::Arc;
use std::time::{Duration, Instant};

use kernweave_provider::{Error, ErrorKind, Result};

use super::ports::Interface;
use crate::graph::Role;
use crate::planner::Executable;
use crate::profile::{Cost, costs};
use crate::runtime::buffer::ConstantHold;
use crate::{Explanation, Graph, Options, Planner};

pub(super) struct Compiled {
    pub planner: Arc<Planner>,
    pub options: Options,
    pub executable: Executable,
    pub interface: Arc<Interface>,
    pub explanation: Explanation,
    pub costs: Vec<Option<Cost>>,
    /// The first includes the second.
    pub compile_time: Duration,
    pub tune_time: Duration,
    _constants: Vec<ConstantHold>,
}

impl Compiled {
    pub fn new(planner: &Arc<Planner>, graph: &Graph, options: &Options) -> Result<Self> {
        Self::with_ports(planner, graph, options, |_| Ok(())).map(|(compiled, ())| compiled)
    }

    /// With what `allocate` gives for its inputs and outputs. If that runs out of memory, the error can
    /// still say what else takes it.
    pub fn with_ports<T>(
        planner: &Arc<Planner>,
        graph: &Graph,
        options: &Options,
        allocate: impl FnOnce(&Arc<Interface>) -> Result<T>,
    ) -> Result<(Self, T)> {
        let (runtime, began) = (&planner.runtime, Instant::now());
        let _span = tracing::info_span!("compile", device = runtime.backend.info().name).entered();
        let arena = options.arena.clone().unwrap_or_else(|| runtime.arena());
        arena.check_device(&runtime.heap)?;
        let _constants = hold_constants(planner, graph)?;
        let (ordered, schedule) = planner.plan(graph, options)?;
        let with_sizes = |error: Error| match error.kind() {
            ErrorKind::OutOfMemory => {
                schedule.arena.out_of_memory(&ordered, schedule.steps(), error.problem())
            }
            _ => error,
        };
        let executable =
            Executable::new(&runtime.heap, arena, &ordered, &schedule).map_err(with_sizes)?;
        let interface = Arc::new(Interface::of(ordered.storages()));
        let ports = allocate(&interface).map_err(with_sizes)?;
        let compiled = Self {
            planner: planner.clone(),
            options: options.clone(),
            executable,
            interface,
            explanation: Explanation::new(runtime, &ordered, &schedule),
            costs: costs(&ordered, &schedule),
            compile_time: began.elapsed(),
            tune_time: schedule.tune_time(),
            _constants,
        };
        Ok((compiled, ports))
    }
}

/// To be held before planning, since providers may read a constant as they prepare.
pub(super) fn hold_constants(planner: &Planner, graph: &Graph) -> Result<Vec<ConstantHold>> {
    let mut constants = Vec::new();
    for storage in &graph.finished()?.storages {
        if let Role::Buffer { buffer, constant, .. } = &storage.role {
            let checked = buffer.check_device(&planner.runtime.backend);
            checked.map_err(|error| storage.origin.blame(error))?;
            constants.extend(constant.then(|| buffer.hold_constant()));
        }
    }
    Ok(constants)
}
