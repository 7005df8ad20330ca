//! Puts the candidates of one offer through the checks. A candidate's first fault ends its turn.

use kernweave::provider::abi::guarded;
use kernweave::provider::host::{CandidateParts, SetupParts};
use kernweave::provider::{Prepared, Setup};
use kernweave_formats::Array;

use super::capture;
use super::fault::{Check, Checked, Fault};
use super::guarded_memory::{Filling, GuardedMemory};
use super::leaks;
use super::operand::{Elements, StepOperand};
use super::subject::Subject;
use crate::bench::reference::{POISON, Reference, allowance};

pub struct Checks<'a> {
    pub subject: &'a Subject,
    pub memories: [GuardedMemory<'a>; 2],
    operands: &'a [StepOperand],
    /// For each kind of [`Data`].
    inputs: [Elements; 2],
}

#[derive(Clone, Copy)]
pub enum Data {
    Given,
    Changed,
}

/// A candidate with its code.
pub struct Compiled<'a> {
    pub candidate: &'a CandidateParts,
    pub code: &'a [u8],
}

/// A prepared step, whose release goes in the journal.
pub struct Step<'a> {
    subject: &'a Subject,
    /// Empty only while being dropped.
    prepared: Option<Box<dyn Prepared>>,
}

impl Step<'_> {
    pub fn prepared(&mut self) -> &mut dyn Prepared {
        self.prepared.as_deref_mut().expect("a step is prepared until it is dropped")
    }
}

impl Drop for Step<'_> {
    fn drop(&mut self) {
        self.subject.leave_if_lost();
        self.subject.journal.during("`release`", || self.prepared = None);
    }
}

impl<'a> Checks<'a> {
    pub fn new(
        subject: &'a Subject,
        operands: &'a [StepOperand],
        inputs: Elements,
    ) -> Checked<Self> {
        let first = GuardedMemory::new(subject, operands, None)?;
        let second = GuardedMemory::new(subject, operands, Some(&first))?;
        let changed = changed(operands, &inputs);
        Ok(Self { subject, memories: [first, second], operands, inputs: [inputs, changed] })
    }

    pub fn load(&mut self, memory: usize, data: Data, filling: Filling) -> Checked {
        Ok(self.memories[memory].load(&self.inputs[data as usize], filling)?)
    }

    /// The candidate's first step, or why it rules itself out.
    pub fn admit(&mut self, compiled: &Compiled<'_>) -> kernweave::Result<Step<'a>> {
        // `prepare` may read the constants.
        self.memories[0].load(&self.inputs[0], Filling::POISONED)?;
        let prepared = self.prepare(compiled)?;
        Ok(Step { subject: self.subject, prepared: Some(prepared) })
    }

    /// Every check but those for leaks. `verify` says whether outputs are the right ones.
    pub fn run(
        &mut self,
        compiled: &Compiled<'_>,
        mut step: Step<'a>,
        verify: impl FnOnce(&Elements) -> Checked,
    ) -> Checked {
        let (subject, bytes) = (self.subject, step.prepared().workspace_bytes());
        self.memories.iter_mut().try_for_each(|it| it.make_room_for(subject, step.prepared()))?;
        // First, since a plan may capture a step that has never run. Its faults wait for the
        // plainer ones below.
        let gpu = subject.gpu.as_ref().filter(|_| compiled.candidate.capturable);
        let replays = gpu.map(|gpu| capture::replay(self, gpu, &mut step));
        if replays.is_some() {
            drop(step);
            step = self.another_step(compiled, bytes)?;
        }

        let given = self.check_first_runs(&mut step, verify)?;
        if bytes > 0 {
            self.check_dirty_workspace(&mut step, &given)?;
        }
        self.check_other_addresses(&mut step, &given)?;
        let mut fresh = self.another_step(compiled, bytes)?;
        let changed = self.once(&mut fresh, 0, Data::Changed, Filling::POISONED, "`enqueue`")?;
        drop(fresh);
        let call = "`enqueue`, after the release of another step";
        let used = self.once(&mut step, 0, Data::Changed, Filling::POISONED, call)?;
        if !self.agree(&changed, &used) {
            return Err(Check::Replay.fault(
                "with new data, a step that has run before differs from a fresh one",
                "read every input that is not a constant in each `enqueue`",
            ));
        }

        let expected = [given, changed];
        for replay in replays.transpose()?.into_iter().flatten() {
            if !self.agree(&expected[replay.data as usize], &replay.outputs) {
                return Err(Check::Replay.fault(
                    format!("{} differs from a direct call", replay.what),
                    "do all of the work on the call's stream, from no host memory that changes",
                ));
            }
        }
        Ok(())
    }

    /// For a candidate that has just passed [`run`](Self::run).
    pub fn check_leaks(&mut self, compiled: &Compiled<'_>) -> Checked {
        let (subject, memory) = (self.subject, &self.memories[0]);
        let prepare = || {
            let prepared = self.prepare(compiled).map_err(|error| Fault::failed("prepare", &error));
            prepared.map(|prepared| Step { subject, prepared: Some(prepared) })
        };
        let enqueue = |step: &mut Step<'_>| self.enqueue(memory, step, "`enqueue`");
        let mut step = prepare()?;
        if let Some(leak) = leaks::leak(subject, || enqueue(&mut step))? {
            return Err(Check::Enqueue.fault(
                format!("each `enqueue` allocates and keeps {leak}"),
                "allocate in `prepare`, or use the workspace",
            ));
        }
        drop(step);
        match leaks::leak(subject, || enqueue(&mut prepare()?))? {
            None => Ok(()),
            Some(leak) => Err(Check::Release.fault(
                format!("each `prepare` and `release` leaves behind {leak}"),
                "have `release` give back all that the step took",
            )),
        }
    }

    fn check_first_runs(
        &mut self,
        step: &mut Step<'_>,
        verify: impl FnOnce(&Elements) -> Checked,
    ) -> Checked<Elements> {
        let first = self.once(step, 0, Data::Given, Filling::POISONED, "`enqueue`")?;
        let second = self.once(step, 0, Data::Given, Filling::PLAIN, "`enqueue`, called again")?;
        for (at, pair) in first.iter().zip(&second).enumerate() {
            let (Some(first), Some(second)) = pair else { continue };
            if let Some(element) = first_unwritten(first, second) {
                return Err(Check::Results.fault(
                    format!("it never wrote element {element} of {} in operand {at}", first.len()),
                    "write every element of each output, the last of an odd size too",
                ));
            }
        }
        verify(&first)?;
        if !self.agree(&first, &second) {
            return Err(Check::Replay.fault(
                "a second call on the same inputs gives other results",
                "carry nothing from call to call, and read only the inputs' elements",
            ));
        }
        Ok(first)
    }

    fn check_dirty_workspace(&mut self, step: &mut Step<'_>, expected: &Elements) -> Checked {
        let call = "`enqueue`, with a workspace that was not zeroed";
        for workspace in [POISON, Filling::PLAIN.outputs] {
            let filling = Filling { workspace, ..Filling::POISONED };
            let outputs = self.once(step, 0, Data::Given, filling, call)?;
            if !self.agree(expected, &outputs) {
                return Err(Check::Workspace.fault(
                    "its results depend on what the workspace held before the call",
                    "write each part of the workspace before reading it, in every `enqueue`",
                ));
            }
        }
        Ok(())
    }

    fn check_other_addresses(&mut self, step: &mut Step<'_>, expected: &Elements) -> Checked {
        self.load(0, Data::Changed, Filling::POISONED)?;
        let call = "`enqueue`, at other addresses";
        let outputs = self.once(step, 1, Data::Given, Filling::POISONED, call)?;
        if self.agree(expected, &outputs) && self.memories[0].is_untouched()? {
            return Ok(());
        }
        Err(Check::Replay.fault(
            "called with other addresses, it still uses those of an earlier call",
            "take the operands and the workspace from each call anew",
        ))
    }

    fn prepare(&self, compiled: &Compiled<'_>) -> kernweave::Result<Box<dyn Prepared>> {
        let Subject { provider, journal, leak_counter, .. } = self.subject;
        let setup = Setup(SetupParts {
            config: &compiled.candidate.config,
            target: self.subject.target(),
            compiler: None,
            device: Some(leak_counter),
            ordinal: leak_counter.backend().info().ordinal,
            compiled: compiled.code,
            constants: &self.memories[0].constants(),
        });
        journal.during("`prepare`", || guarded(provider.name(), || provider.prepare(&setup)))
    }

    fn another_step(&mut self, compiled: &Compiled<'_>, first_bytes: usize) -> Checked<Step<'a>> {
        let mut step = self.admit(compiled).map_err(|error| Fault::failed("prepare", &error))?;
        match step.prepared().workspace_bytes() {
            bytes if bytes == first_bytes => Ok(step),
            bytes => Err(Check::Workspace.fault(
                format!(
                    "its size changes from {first_bytes} to {bytes} bytes for one configuration"
                ),
                "work `workspace_bytes` out from the configuration alone",
            )),
        }
    }

    /// The outputs of one direct call.
    fn once(
        &mut self,
        step: &mut Step<'_>,
        memory: usize,
        data: Data,
        filling: Filling,
        call: &str,
    ) -> Checked<Elements> {
        self.load(memory, data, filling)?;
        self.enqueue(&self.memories[memory], step, call)?;
        self.memories[memory].outputs()
    }

    fn enqueue(&self, memory: &GuardedMemory<'_>, step: &mut Step<'_>, call: &str) -> Checked {
        let subject = self.subject;
        let done = subject.journal.during(call, || {
            memory.enqueue(step.prepared(), subject.stream()).and_then(|()| subject.raw.wait())
        });
        done.map_err(|error| {
            let help = "allocate in `prepare`, and fail there if the step cannot run";
            Check::Enqueue.fault(format!("{call} failed: {}", error.problem()), help)
        })
    }

    /// Not bit for bit, since atomics may add in any order.
    fn agree(&self, expected: &Elements, actual: &Elements) -> bool {
        if expected == actual {
            return true;
        }
        let [expected, actual] = [expected, actual].map(|it| it.iter().flatten().cloned());
        let reference = Reference::to(&Vec::from_iter(expected), tolerance(self.operands));
        reference.error(&Vec::from_iter(actual)) <= reference.tolerance
    }
}

/// How far apart two right results of a step may be.
pub fn tolerance(operands: &[StepOperand]) -> f64 {
    let outputs = operands.iter().filter(|operand| operand.is_output);
    outputs.map(|output| 2.0 * allowance(output.dtype, false)).fold(0.0, f64::max)
}

/// An element that kept the filling in two runs with different ones.
fn first_unwritten(poisoned: &Array, plain: &Array) -> Option<usize> {
    let size = poisoned.dtype.size();
    poisoned.bytes.chunks(size).zip(plain.bytes.chunks(size)).position(|(poisoned, plain)| {
        poisoned.iter().all(|&byte| byte == Filling::POISONED.outputs)
            && plain.iter().all(|&byte| byte == Filling::PLAIN.outputs)
    })
}

/// Other inputs that are as valid. Halving floats keeps their signs and their order. Integers may be
/// indices or offsets, so they are only reversed, and only if there is no float to change.
fn changed(operands: &[StepOperand], inputs: &Elements) -> Elements {
    let varies = |operand: &StepOperand| !operand.is_output && !operand.is_constant;
    let has_floats = operands.iter().any(|it| varies(it) && it.dtype.real().is_float());
    let change = |(operand, input): (&StepOperand, &Option<Array>)| {
        let mut input = input.clone()?;
        let dtype = input.dtype;
        if varies(operand) && dtype.real().is_float() {
            input.bytes = dtype.encode(input.values().into_iter().map(|value| value / 2.0));
        } else if varies(operand) && !has_floats {
            input.bytes = input.bytes.rchunks(dtype.size()).flatten().copied().collect();
        }
        Some(input)
    };
    operands.iter().zip(inputs).map(change).collect()
}
