//! A plan in which one offer's step hands its inputs out, and takes in outputs computed elsewhere.
//! The JIT runs the rest of the program, so one plan serves all of the offer's candidates.

use std::sync::Arc;
use std::time::Duration;

use kernweave::provider::host::{CandidateParts, OfferParts};
use kernweave::provider::{Call, GraphView, Offers, Prepared, Target};
use kernweave::{Error, ErrorKind, Plan, Result};
use kernweave_formats::Array;
use parking_lot::Mutex;

use super::operand::{Elements, StepOperand};
use super::raw_memory::RawMemory;
use super::stand_in::{self, Role};
use super::subject::Subject;
use super::survey::Offered;
use crate::program::Program;

const CONFIG: &[u8] = b"the proxy step of the conformance checks";

pub struct ProxyPlan<'p> {
    program: &'p Program,
    plan: Plan,
    exchange: Arc<Exchange>,
}

struct Exchange {
    offered: Offered,
    raw: RawMemory,
    inputs: Mutex<Option<Elements>>,
    outputs: Mutex<Option<Elements>>,
}

struct Step(Arc<Exchange>);

impl<'p> ProxyPlan<'p> {
    /// Fails if the planner refuses the offer.
    pub fn new(subject: &Subject, program: &'p Program, offered: &Offered) -> Result<Self> {
        let (inputs, outputs) = Default::default();
        let exchange =
            Arc::new(Exchange { offered: offered.clone(), raw: subject.raw, inputs, outputs });
        let device = stand_in::open(subject, exchange.clone())?;
        Ok(Self { program, plan: program.compile_on(&device, &stand_in::options())?, exchange })
    }

    /// What the offer's step is given to read.
    pub fn inputs(&mut self) -> Result<Elements> {
        // The step writes nothing yet, so the tasks after it may well fail.
        let run = self.plan.run();
        let unreached = || Error::new(ErrorKind::Provider, "the plan does without it");
        self.exchange.inputs.lock().take().ok_or_else(|| run.err().unwrap_or_else(unreached))
    }

    /// The program's results, if the step writes `outputs`.
    pub fn results(&mut self, outputs: &Elements) -> crate::Result<Vec<Array>> {
        *self.exchange.outputs.lock() = Some(outputs.clone());
        self.plan.run()?;
        self.program.read(&self.plan)
    }
}

impl Role for Exchange {
    fn offer(&self, _: GraphView<'_>, _: &Target, offers: &mut Offers) -> Result<()> {
        let candidate = CandidateParts {
            label: "proxy".to_owned(),
            config: CONFIG.to_vec(),
            rank: i32::MAX,
            compile_cost: Duration::ZERO,
            capturable: false,
            on_host: false,
            long_shot: false,
            slow_to_prepare: false,
        };
        let (offers, parts) = (&mut offers.parts_mut().offers, self.offered.parts.clone());
        offers.push(OfferParts { candidates: vec![candidate], last_resort: false, ..parts });
        offers.extend(self.offered.support.iter().cloned());
        Ok(())
    }

    fn step(self: Arc<Self>, config: &[u8]) -> Option<Box<dyn Prepared>> {
        (config == CONFIG).then(|| Box::new(Step(self)) as _)
    }
}

impl Prepared for Step {
    unsafe fn enqueue(&mut self, call: &Call<'_>) -> Result<()> {
        let Exchange { offered, raw, inputs, outputs } = &*self.0;
        let operands = offered.operands.iter().zip(call.pointers());
        // SAFETY: an operand's span lies in one allocation, and each access waits for earlier steps.
        let read =
            |operand: &StepOperand, pointer| unsafe { raw.read(pointer, operand.span_bytes()) };
        let Some(outputs) = outputs.lock().take() else {
            let elements = operands.map(|(operand, &pointer)| {
                let elements = || Ok(operand.gather(&read(operand, pointer)?));
                (!operand.is_output).then(elements).transpose()
            });
            *inputs.lock() = Some(elements.collect::<Result<_>>()?);
            return Ok(());
        };
        for ((operand, &pointer), elements) in operands.zip(&outputs) {
            let Some(elements) = elements else { continue };
            let mut span = read(operand, pointer)?;
            operand.scatter(elements, &mut span);
            // SAFETY: as for reading. The gaps get what they held, and no other step is running.
            unsafe { raw.write(pointer, &span) }?;
        }
        Ok(())
    }
}
