//! Holds a step's results against the [reference](super::reference), on scratch memory.

use std::collections::BTreeSet;

use kernweave_provider::{Error, ErrorKind, Result};

use super::Context;
use super::agreement::{Tolerance, distance};
use super::reference::Reference;
use super::scratch::Data;
use super::trial::Trial;
use crate::graph::{StorageId, TaskId};
use crate::ops::Primitive;
use crate::planner::{Access, Step, Work};

/// One problem with one kind of data, and its right results.
pub(super) struct Check<'a> {
    pub trial: Trial<'a>,
    data: Data,
    reference: String,
    /// Each with what it must hold, and how far from that it may be.
    outputs: Vec<(StorageId, Vec<u8>, f64)>,
    /// The storages to restore before each run, and whether the step reads them.
    overwritten: Vec<(StorageId, bool)>,
}

impl<'a> Check<'a> {
    /// Runs the reference for steps like this one. For an offer's it fails with [`ErrorKind::Fault`]
    /// if that takes indices, and the data holds invalid ones. The JIT's kernels check their own.
    pub fn new(context: &'a Context<'a>, step: &Step, data: Data) -> Result<Self> {
        let Step { tasks, operands, work } = step;
        let (graph, reference) = (context.graph, Reference::new(context, tasks, operands)?);
        let accesses: Vec<_> = operands.iter().cloned().chain(reference.accesses()).collect();
        let written = accesses.iter().filter(|access| access.writes).map(|it| it.view.storage);
        let has = |storage, test: fn(&Access) -> bool| {
            operands.iter().any(|access| access.view.storage == storage && test(access))
        };
        let overwritten =
            BTreeSet::from_iter(written).into_iter().map(|id| (id, has(id, |it| it.reads)));
        let trial = Trial::new(context, accesses.iter(), data)?;
        let mut check = Self {
            trial,
            data,
            reference: reference.name.clone(),
            outputs: Vec::new(),
            overwritten: overwritten.collect(),
        };

        check.restore()?;
        let takes_indices = |&id: &TaskId| {
            matches!(
                graph.task(id).operation.primitive(),
                Some(Primitive::Kernel(_) | Primitive::Positional(_))
            )
        };
        let trusts_indices = matches!(work, Work::Library(_)) && tasks.iter().any(takes_indices);
        if check.trial.run_reference(reference)? && trusts_indices {
            return Err(Error::new(ErrorKind::Fault, "no valid indices could be drawn for it"));
        }
        // A step need not store a result that nothing else reads.
        let results = tasks.iter().flat_map(|&id| {
            let results = graph.task(id).results.iter().enumerate();
            results
                .filter(move |&(nth, _)| graph.used_outside(id, nth, tasks))
                .map(|(_, it)| it.storage)
        });
        let tolerance = Tolerance::new(context, tasks);
        for storage in
            BTreeSet::from_iter(results).into_iter().filter(|&id| has(id, |it| it.writes))
        {
            let allowed = match data {
                Data::Random => tolerance.for_output(storage),
                // Equal terms make ties, which rounding may break either way.
                Data::Level(_) if !graph.storage(storage).ty.dtype().real().is_float() => continue,
                Data::Level(_) => tolerance.for_drift(),
            };
            check.outputs.push((storage, check.trial.scratch.sample(storage)?, allowed));
        }
        Ok(check)
    }

    /// What is wrong with the results of the `step`, if anything is.
    pub fn flaw(&self, step: &Step) -> Result<Option<String>> {
        self.restore()?;
        self.trial.run(step)?;
        let (scratch, unit) = (&self.trial.scratch, self.data.unit());
        for (storage, expected, allowed) in &self.outputs {
            let error =
                distance(scratch.dtype(*storage), &scratch.sample(*storage)?, expected, unit);
            if error.is_nan() || error > *allowed {
                let verb = match self.data {
                    Data::Random => "it disagrees with",
                    Data::Level(_) => "its long sums drift from",
                };
                return Ok(Some(format!(
                    "{verb} {} by {error:.1e}, where {allowed:.1e} is allowed",
                    self.reference
                )));
            }
        }
        Ok(None)
    }

    fn restore(&self) -> Result<()> {
        let scratch = &self.trial.scratch;
        let restore = |&(storage, read): &(_, _)| {
            if read { scratch.fill(storage) } else { scratch.poison(storage) }
        };
        self.overwritten.iter().try_for_each(restore)
    }
}
