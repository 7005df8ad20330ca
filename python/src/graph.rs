//! A graph that Python builds, naming its tensors by number.

use std::cell::RefCell;
use std::mem;
use std::sync::Arc;

use kernweave::{Error, ErrorKind, Location};
use kernweave_tools::bench::{Bench, Workload, page};
use parking_lot::{Mutex, ReentrantMutex};
use pyo3::prelude::*;

use crate::convert::{Operand, Settings, Type, attribute_to_python, attributes};
use crate::detached::Detached;
use crate::device::{Constant, Device, Place};
use crate::edits::{Described, Edit, Editor, Nested, Part};
use crate::errors::Result;
use crate::interrupt::interruptible;
use crate::operation::{Body, Recorded};
use crate::plan::{Options, Plan, Shared};
use crate::ports::{Port, Ports, Scalar, ScalarPort};

self_cell::self_cell!(
    struct Built {
        owner: kernweave::Graph,
        #[not_covariant]
        dependent: Editor,
    }
);

// SAFETY: a graph is `Send`, and the only references to this one move with it.
unsafe impl Send for Built where kernweave::Graph: Send {}

/// A name, the least and the most operands, and the attributes with their defaults.
type Signature<'py> = (String, usize, usize, Vec<(String, Option<Bound<'py, PyAny>>)>);

#[pyclass(frozen)]
pub struct Graph {
    pub device: Device,
    /// A loop's body calls back in, and compiling goes to another thread.
    built: Detached<Arc<ReentrantMutex<Built>>>,
    /// Those of the innermost body that is being built.
    edits: Detached<Mutex<Vec<Edit>>>,
    ports: Mutex<Ports>,
}

impl Graph {
    pub fn ports(&self) -> Ports {
        self.ports.lock().clone()
    }

    pub fn edits(&self) -> Arc<[Edit]> {
        self.edits.lock().as_slice().into()
    }

    fn with_editor<T>(&self, work: impl FnOnce(&Editor<'_>) -> T) -> Result<T> {
        // Waiting could deadlock, since its holder may need the interpreter's lock.
        let built = self.built.try_lock().ok_or_else(|| {
            Error::new(ErrorKind::Access, "two threads are tracing one function")
                .with_help("use its tensors on one thread")
        })?;
        let made = built.with_dependent(|_, editor| work(editor));
        built.borrow_owner().mistake().map_or(Ok(made), |mistake| Err(mistake.into()))
    }

    /// Makes a change, and keeps it.
    fn edit<T>(&self, change: impl Fn(&Editor<'_>) -> T + Send + Sync + 'static) -> Result<T> {
        let made = self.with_editor(&change)?;
        self.edits.lock().push(Arc::new(move |editor| _ = change(editor)));
        Ok(made)
    }

    fn describe(&self, handle: usize) -> Result<Described> {
        self.with_editor(|it| it.describe(handle))
    }

    fn nest<'py>(
        &self,
        nested: Nested,
        build: impl Fn(Part) -> PyResult<Bound<'py, PyAny>>,
    ) -> Result<Option<usize>> {
        // The graph's closures cannot fail, so the first exception waits here.
        let (raised, parts) = (RefCell::new(None), RefCell::new(Vec::new()));
        let record = |part| {
            if raised.borrow().is_some() {
                return None;
            }
            let (is_condition, outer) =
                (matches!(part, Part::Condition), mem::take(&mut *self.edits.lock()));
            let handle = build(part).and_then(|it| is_condition.then(|| it.extract()).transpose());
            let handle = handle.unwrap_or_else(|error| raised.replace(Some(error)).and(None));
            parts.borrow_mut().push((mem::replace(&mut *self.edits.lock(), outer), handle));
            handle
        };
        let made = self.with_editor(|it| it.nest(nested, record));
        self.edits.lock().push(nested.edit(parts.into_inner()));
        raised.into_inner().map_or(made, |error| Err(error.into()))
    }
}

#[pymethods]
impl Graph {
    #[new]
    fn new(device: &Device) -> Self {
        let built = Built::new(device.0.graph(), |graph| Editor::new(graph));
        Self {
            device: device.clone(),
            built: Arc::new(ReentrantMutex::new(built)).into(),
            edits: Mutex::default().into(),
            ports: Mutex::default(),
        }
    }

    fn signature(&self) -> String {
        self.ports.lock().signature()
    }

    fn operations<'py>(&self, py: Python<'py>) -> Result<Vec<Signature<'py>>> {
        let described =
            self.with_editor(|it| it.graph.operations())?.into_iter().map(|signature| {
                let attributes = signature.attributes.into_iter().map(|(name, default)| {
                    Ok((name, default.map(|value| attribute_to_python(py, &value)).transpose()?))
                });
                let (least, most) = signature.operands.into_inner();
                Ok((signature.name, least, most, attributes.collect::<PyResult<_>>()?))
            });
        described.collect()
    }

    fn locate(&self, file: &str, line: u32) -> Result<()> {
        let location = Location::new(file, line);
        self.edit(move |it| it.graph.set_location(Some(location.clone())))
    }

    fn input(
        &self,
        name: String,
        dtype: Type,
        shape: Vec<usize>,
        strides: Vec<usize>,
        alignment: usize,
    ) -> Result<Described> {
        let axes = Vec::from_iter(shape.iter().copied().zip(strides.iter().copied()));
        let (dtype, port) = (dtype.get(), name.clone());
        let input = self.edit(move |it| {
            it.keep(it.graph.input_strided(&name, dtype, &shape, &strides, alignment))
        })?;
        let span = kernweave::provider::Layout::from_axes(axes, 0).span().len();
        self.ports.lock().inputs.push(Port { name: port, dtype, shape: vec![span] });
        self.describe(input)
    }

    fn scalar(&self, name: String, value: Scalar, is_argument: bool) -> Result<Described> {
        self.ports.lock().scalars.push(ScalarPort { name: name.clone(), value, is_argument });
        self.describe(self.edit(move |it| it.keep(value.add_to(it.graph, &name)))?)
    }

    fn constant(&self, constant: &Constant) -> Result<Described> {
        let buffer = constant.0.clone();
        self.describe(self.edit(move |it| it.keep(it.graph.constant(&buffer)))?)
    }

    fn call(
        &self,
        name: String,
        operands: Vec<Operand>,
        settings: Settings,
    ) -> Result<Vec<Described>> {
        let attributes = attributes(settings);
        let results = self.edit(move |it| {
            let operands = Vec::from_iter(operands.iter().map(|&operand| it.operand(operand)));
            let results = it.graph.call(&name, &operands, attributes.clone());
            Vec::from_iter(results.into_iter().map(|result| it.keep(result)))
        })?;
        results.into_iter().map(|handle| self.describe(handle)).collect()
    }

    fn assign(&self, target: usize, source: Operand) -> Result<()> {
        self.edit(move |it| it.tensor(target).assign(it.operand(source)))
    }

    fn repeat_while<'py>(
        &self,
        max_trips: u32,
        condition: &Bound<'py, PyAny>,
        body: &Bound<'py, PyAny>,
    ) -> Result<Described> {
        let trips = self.nest(Nested::Loop { max_trips }, |part| match part {
            Part::Condition => condition.call0(),
            Part::Body => body.call0(),
        })?;
        self.describe(trips.expect("a loop counts its trips"))
    }

    fn when(&self, condition: usize, body: &Bound<'_, PyAny>) -> Result<()> {
        self.nest(Nested::Branch { condition }, |_| body.call0()).map(drop)
    }

    fn define(&self, name: String, key: String, body: Body) -> Result<()> {
        let body = Arc::new(Recorded::from(body));
        self.edit(move |it| it.bodies.define(it.graph, &name, key.clone(), body.clone()))
    }

    fn output(&self, name: String, handle: usize) -> Result<()> {
        let port = self.edit(move |it| {
            let tensor = it.tensor(handle);
            it.graph.output(&name, tensor);
            Port { name: name.clone(), dtype: tensor.dtype(), shape: tensor.shape() }
        })?;
        self.ports.lock().outputs.push(port);
        Ok(())
    }

    fn compile(&self, py: Python<'_>, options: &Options) -> Result<Plan> {
        let (device, built, options) = (self.device.clone(), self.built.clone(), options.0.clone());
        let ports = self.ports();
        interruptible(py, move |flag, _| {
            let plan =
                device.0.compile_with(built.lock().borrow_owner(), &options.cancel_on(flag))?;
            device.save_bundle()?;
            Ok(Plan::new(Shared::new(device, plan, &ports), ports, None))
        })
    }

    /// The report as text, as JSON and as a page.
    fn bench(
        &self,
        py: Python<'_>,
        name: String,
        options: &Options,
        inputs: Vec<Place>,
        owner: Py<PyAny>,
    ) -> Result<(String, String, String)> {
        let (device, built, options) = (self.device.clone(), self.built.clone(), options.0.clone());
        let (ports, owner) = (self.ports.lock().inputs.clone(), Arc::new(owner));
        interruptible(py, move |flag, _| {
            let built = built.lock();
            let mut workload = Workload::builder(&name, &device.0, built.borrow_owner());
            for (Port { name, dtype, shape }, place) in ports.iter().zip(inputs) {
                // SAFETY: the package gives arrays of the inputs' layouts, which the owner keeps.
                let data = unsafe { device.buffer_at(place, *dtype, shape, owner.clone()) }?;
                workload = workload.input(name, &data);
            }
            let report = Bench::new().options(options.cancel_on(flag)).run(workload.build()?)?;
            Ok((report.to_string(), report.to_json(), page(&[report])?))
        })
    }
}
