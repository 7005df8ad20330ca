//! A provider that is a Python object, as `kernweave/providers.py` makes them.

use kernweave::provider::{
    Call, Candidate, GraphView, Offer, Offers, Prepared, Provider, Setup, Target, Task, Value,
};
use kernweave::{DeviceKind, Result};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;

use crate::convert::{attributes_to_python, dtype_to_python, number_to_python};
use crate::errors::raised;

#[derive(FromPyObject)]
pub struct PythonProvider {
    name: String,
    version: String,
    operation: String,
    on_cuda: bool,
    capture: bool,
    /// From a task to the text that identifies its problem, and any reason to decline.
    consider: Py<PyAny>,
    /// From that text to a function of the operands' addresses, the stream and the GPU's number.
    prepare: Py<PyAny>,
}

struct Launch {
    function: Py<PyAny>,
    ordinal: usize,
}

fn in_python<T>(work: impl FnOnce(Python<'_>) -> PyResult<T>) -> Result<T> {
    Python::attach(|py| work(py).map_err(|error| raised(py, &error)))
}

/// A literal's number, or a tensor's type, shape and strides.
fn describe<'py>(py: Python<'py>, values: Vec<Value<'_>>) -> PyResult<Vec<Bound<'py, PyAny>>> {
    let described = values.into_iter().map(|value| match (value.literal(), value.layout()) {
        (Some(number), _) => number_to_python(py, number),
        (None, layout) => (dtype_to_python(py, value.dtype())?, layout.shape(), layout.strides())
            .into_bound_py_any(py),
    });
    described.collect()
}

impl PythonProvider {
    fn consider(&self, task: Task<'_>) -> Result<(String, Option<String>)> {
        in_python(|py| {
            let (inputs, results) = (describe(py, task.inputs())?, describe(py, task.results())?);
            let attributes = attributes_to_python(py, task.attributes())?;
            self.consider.bind(py).call1((inputs, results, attributes))?.extract()
        })
    }
}

// SAFETY: the function is given arrays of exactly its operands' layouts. One that goes beyond them
// through a pointer is the user's unsafe code, as a plugin is.
unsafe impl Provider for PythonProvider {
    fn name(&self) -> &str {
        &self.name
    }

    fn serves(&self, kind: DeviceKind) -> bool {
        kind == if self.on_cuda { DeviceKind::Cuda } else { DeviceKind::Cpu }
    }

    fn version(&self) -> Result<String> {
        Ok(self.version.clone())
    }

    fn offer(&self, graph: GraphView<'_>, _: &Target, offers: &mut Offers) -> Result<()> {
        for task in graph.tasks_of(&self.operation) {
            let (problem, refusal) = self.consider(task)?;
            if let Some(reason) = refusal {
                offers.decline(task, reason);
                continue;
            }
            let mut candidate = Candidate::new("Python", &problem)?;
            if !self.capture {
                candidate = candidate.not_capturable();
            }
            let tensors = task.inputs().into_iter().filter(|input| input.literal().is_none());
            offers.push(
                Offer::new([task]).operands(tensors.chain(task.results())).candidate(candidate),
            );
        }
        Ok(())
    }

    fn prepare(&self, setup: &Setup<'_>) -> Result<Box<dyn Prepared>> {
        let problem: String = setup.config()?;
        let function = in_python(|py| self.prepare.call1(py, (problem,)))?;
        Ok(Box::new(Launch { function, ordinal: setup.device_ordinal() }))
    }
}

impl Prepared for Launch {
    unsafe fn enqueue(&mut self, call: &Call<'_>) -> Result<()> {
        let addresses = Vec::from_iter(call.pointers().iter().map(|it| it.expose_provenance()));
        let stream = call.stream().expose_provenance();
        in_python(|py| self.function.call1(py, (addresses, stream, self.ordinal)).map(drop))
    }
}
