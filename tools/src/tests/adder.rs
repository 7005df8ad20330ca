//! A sound linked provider of the `sum` of all of a tensor.

use std::slice;

use kernweave::provider::{
    Call, Candidate, DeviceKind, GraphView, Offer, Offers, Prepared, Provider, Setup, Target,
};
use kernweave::{DType, Result};

pub struct Adder;

struct Step {
    len: usize,
}

// SAFETY: it takes dense f32 alone, keeps to their length, and writes one result.
unsafe impl Provider for Adder {
    fn name(&self) -> &str {
        "adder"
    }

    fn serves(&self, kind: DeviceKind) -> bool {
        kind == DeviceKind::Cpu
    }

    fn version(&self) -> Result<String> {
        Ok("1".to_owned())
    }

    fn offer(&self, graph: GraphView<'_>, _: &Target, offers: &mut Offers) -> Result<()> {
        for task in graph.tasks_of("sum") {
            let (x, y) = (task.inputs()[0], task.results()[0]);
            let is_f32 = [x, y].iter().all(|it| it.dtype() == DType::F32);
            if is_f32 && x.layout().is_dense() && y.layout().len() == 1 {
                let candidate = Candidate::new("loop", &x.layout().len())?;
                offers.push(Offer::new([task]).operands([x, y]).candidate(candidate));
            }
        }
        Ok(())
    }

    fn prepare(&self, setup: &Setup<'_>) -> Result<Box<dyn Prepared>> {
        Ok(Box::new(Step { len: setup.config()? }))
    }
}

impl Prepared for Step {
    unsafe fn enqueue(&mut self, call: &Call<'_>) -> Result<()> {
        // SAFETY: these are the offer's operands.
        unsafe {
            let terms = slice::from_raw_parts(call.pointer::<f32>(0), self.len);
            let sum: f64 = terms.iter().copied().map(f64::from).sum();
            call.pointer::<f32>(1).write(sum as f32);
        }
        Ok(())
    }
}
