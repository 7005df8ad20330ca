//! What the checking device knows of a step, so that it can tell a defect in the user's terms.

use std::ops::Range;
use std::sync::Arc;

use kernweave_jit::interpret::{self, Blanks, Defect};
use kernweave_jit::ir::Kernel;
use kernweave_provider::{Error, ErrorKind, Result};

use super::{Address, Origin};
use crate::runtime::faults::Faults;

#[derive(Clone)]
pub struct Checker {
    pub(crate) step: Arc<CheckedStep>,
    pub(crate) faults: Option<Arc<Faults>>,
}

/// Tensors are told apart by number and not by address, since they take turns with the arena.
pub(crate) struct CheckedStep {
    /// Each task's call, and the tensors that it reads.
    pub tasks: Vec<(Origin, Vec<usize>)>,
    /// The tensor that each operand lies in, and its bytes there.
    pub operands: Vec<(CheckedTensor, Range<usize>)>,
    /// The bytes that it leaves unwritten (true), or writes without a kernel (false).
    pub marks: Vec<(usize, Range<usize>, bool)>,
}

#[derive(Clone)]
pub(crate) struct CheckedTensor {
    /// No other tensor of the plan has it, in a body or outside.
    pub number: usize,
    pub element_bytes: usize,
    pub origin: Origin,
}

impl Checker {
    /// Brings the run's `blanks` up to the start of the step.
    pub fn start(&self, blanks: &mut Blanks) {
        let CheckedStep { operands, marks, .. } = &*self.step;
        for (tensor, bytes, is_blank) in marks {
            blanks.mark(*tensor, bytes.clone(), *is_blank);
        }
        blanks.arguments = operands.iter().map(|(it, bytes)| (it.number, bytes.clone())).collect();
    }

    /// Interprets one of the step's kernels.
    ///
    /// # Safety
    /// The arguments are the host's and valid for the kernel, and nothing else uses them meanwhile.
    pub unsafe fn run(
        &self,
        kernel: &Kernel,
        arguments: &[Address],
        blanks: &mut Blanks,
    ) -> Result<()> {
        let pointers = Vec::from_iter(arguments.iter().map(|address| address.pointer().cast()));
        // SAFETY: the caller's promise.
        let indices = unsafe { interpret::check(kernel, &pointers, blanks) }
            .map_err(|defect| self.step.explain(kernel, &defect))?;
        if let (Some(faults), Some(&word)) = (&self.faults, arguments.last())
            && !indices.is_empty()
        {
            faults.note_indices(word, indices);
        }
        Ok(())
    }
}

impl CheckedStep {
    fn explain(&self, kernel: &Kernel, defect: &Defect) -> Error {
        let suspects = match defect.culprit().part {
            Some(part) => kernel.parts[usize::from(part.nth)].origins.clone(),
            None => Vec::from_iter(0..self.tasks.len()),
        };
        let plain = || Error::new(ErrorKind::Fault, defect.to_string());
        let (task, error) = match *defect {
            Defect::Panic { origin, .. } => (Some(origin), plain()),
            Defect::Blank { by, tensor, byte } => {
                let mut tensors = self.operands.iter().map(|(tensor, _)| tensor);
                let CheckedTensor { element_bytes, origin, .. } =
                    tensors.find(|it| it.number == tensor).expect("a kernel reads its operands");
                let (element, Origin { operation, location }) = (byte / element_bytes, origin);
                let problem = format!(
                    "{by} uses element {element} of the `{operation}` at {location}, which \
                     nothing has written"
                );
                let help = "write each element of an `empty` tensor before it or a copy of it is \
                            used, or start from `full`";
                let reads = |&task: &usize| self.tasks[task].1.contains(&tensor);
                let reader = suspects.iter().copied().find(reads);
                (reader, Error::new(ErrorKind::Fault, problem).with_help(help))
            }
            _ => (None, plain()),
        };
        self.tasks[task.unwrap_or(suspects[0])].0.blame(error)
    }
}
