//! A plan with free sizes, whose graphs are traces of a Python function.

use std::mem;
use std::ops::RangeInclusive;
use std::sync::Arc;

use kernweave::{Error, ErrorKind};
use parking_lot::Mutex;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::detached::Detached;
use crate::edits::{Edit, Editor};
use crate::errors::Result;
use crate::graph::Graph;
use crate::interrupt::{Caller, STACK_BYTES, interruptible};
use crate::plan::{Options, Plan, Shared};

/// A name, the least and the most.
type Bounds = (String, usize, usize);

/// Where the planner gets the graph for a size.
enum Source {
    /// While compiling or planning ahead: from the function, on the caller's thread, whose locks and
    /// modes it may need.
    Tracing(Caller, Arc<Py<PyAny>>),
    /// Afterwards the package traces each size before it runs, so a run never enters Python.
    Traced(Arc<[Edit]>),
}

/// One size of a family.
pub struct Size {
    values: Vec<(String, usize)>,
    edits: Arc<[Edit]>,
    source: Arc<Mutex<Source>>,
}

impl Size {
    /// Has the plan's next run or `resize` take on this size.
    pub fn select(&self, plan: &mut kernweave::Plan) -> kernweave::Result<()> {
        *self.source.lock() = Source::Traced(self.edits.clone());
        self.values.iter().try_for_each(|(name, value)| plan.set_size(name, *value))
    }
}

#[pyclass(frozen)]
pub struct Family {
    shared: Arc<Shared>,
    names: Vec<String>,
    signature: String,
    source: Detached<Arc<Mutex<Source>>>,
}

#[pymethods]
impl Family {
    /// `trace` is given a value for each size, and gives a graph like the `largest`, or `None`.
    #[new]
    fn new(
        py: Python<'_>,
        bounds: Vec<Bounds>,
        options: &Options,
        largest: &Graph,
        trace: Py<PyAny>,
    ) -> Result<Self> {
        let (device, options) = (largest.device.clone(), options.0.clone());
        let (ports, largest) = (largest.ports(), largest.edits());
        let most = Vec::from_iter(bounds.iter().map(|it| it.2));
        interruptible(py, move |flag, caller| {
            let source = Arc::new(Mutex::new(Source::Tracing(caller, Arc::new(trace))));
            let (graphs, first) = (source.clone(), largest.clone());
            let build = move |graph: &kernweave::Graph, sizes: &kernweave::Sizes| {
                let values = Vec::from_iter(sizes.iter().map(|(_, value)| value));
                let edits = if values == most { first.clone() } else { edits(&graphs, values)? };
                Editor::new(graph).replay(&edits);
                Ok(())
            };
            let (sizes, options) = (ranges(&bounds), options.cancel_on(flag));
            let plan = own_pool()?.install(|| device.0.compile_sized(&sizes, &options, build))?;
            *source.lock() = Source::Traced(largest);
            device.save_bundle()?;
            Ok(Self {
                shared: Shared::new(device, plan, &ports),
                names: bounds.into_iter().map(|it| it.0).collect(),
                signature: ports.signature(),
                source: source.into(),
            })
        })
    }

    /// The plan at these sizes, which the `graph` was traced for.
    fn at(&self, values: Vec<usize>, graph: &Graph) -> Plan {
        let ports = graph.ports();
        assert_eq!((ports.signature(), values.len()), (self.signature.clone(), self.names.len()));
        let values = self.names.iter().cloned().zip(values).collect();
        let size = Size { values, edits: graph.edits(), source: self.source.clone() };
        Plan::new(self.shared.clone(), ports, Some(size))
    }

    /// Plans the sizes `within` these bounds, and keeps them. `trace` is as for `new`.
    fn plan_ahead(&self, py: Python<'_>, within: Vec<Bounds>, trace: Py<PyAny>) -> Result<()> {
        let (shared, source) = (self.shared.clone(), self.source.clone());
        interruptible(py, move |_, caller| {
            let (pool, within) = (own_pool()?, ranges(&within));
            // Runs wait meanwhile, since they would change the source.
            Ok(shared.with_plan(|plan| {
                let tracing = Source::Tracing(caller, Arc::new(trace));
                let traced = mem::replace(&mut *source.lock(), tracing);
                let planned = pool.install(move || plan.plan_ahead(&within));
                *source.lock() = traced;
                planned
            })?)
        })
    }
}

fn ranges(bounds: &[Bounds]) -> Vec<(&str, RangeInclusive<usize>)> {
    bounds.iter().map(|(name, least, most)| (&**name, *least..=*most)).collect()
}

/// Its threads wait for traces, and a trace may itself need the global pool.
fn own_pool() -> PyResult<ThreadPool> {
    let pool = ThreadPoolBuilder::new().stack_size(STACK_BYTES).build();
    pool.map_err(|error| PyRuntimeError::new_err(error.to_string()))
}

fn edits(source: &Mutex<Source>, values: Vec<usize>) -> kernweave::Result<Arc<[Edit]>> {
    let (caller, trace) = match &*source.lock() {
        Source::Traced(edits) => return Ok(edits.clone()),
        Source::Tracing(caller, trace) => (caller.clone(), trace.clone()),
    };
    let traced = caller.ask(move |py| {
        let graph = trace.bind(py).call1((values,))?;
        Ok(graph.cast::<Graph>().ok().map(|graph| graph.get().edits()))
    });
    traced.flatten().ok_or_else(|| {
        Error::new(ErrorKind::Shape, "the function cannot be traced at a size where it could be")
            .with_help("have it depend only on its arguments")
    })
}
