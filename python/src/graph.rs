//! A graph that Python builds, naming its tensors by number.

use std::cell::RefCell;
use std::sync::Arc;

use kernweave::{DType, Error, ErrorKind, Location, Tensor, c64};
use kernweave_tools::bench::{Bench, Workload, page};
use parking_lot::ReentrantMutex;
use pyo3::prelude::*;

use crate::convert::{Operand, Settings, Type, attribute_to_python, attributes};
use crate::detached::Detached;
use crate::device::{Device, Place};
use crate::errors::Result;
use crate::interrupt::interruptible;
use crate::operation::{Bodies, Body};
use crate::plan::{Options, Plan, Port, Ports};

type Tensors<'g> = RefCell<Vec<Tensor<'g>>>;

self_cell::self_cell!(
    struct Built {
        owner: kernweave::Graph,
        #[not_covariant]
        dependent: Tensors,
    }
);

// SAFETY: a graph is `Send`, and the only references to this one move with it.
unsafe impl Send for Built where kernweave::Graph: Send {}

/// A handle, a type's name and a shape.
type Described = (usize, String, Vec<usize>);

/// A name, the least and the most operands, and the attributes with their defaults.
type Signature<'py> = (String, usize, usize, Vec<(String, Option<Bound<'py, PyAny>>)>);

#[pyclass(frozen)]
pub struct Graph {
    device: Device,
    /// A loop's body calls back in, and compiling goes to another thread.
    built: Detached<Arc<ReentrantMutex<Built>>>,
    ports: parking_lot::Mutex<Ports>,
    bodies: Bodies,
}

#[derive(FromPyObject)]
enum Scalar {
    Bool(bool),
    Int(i64),
    Float(f64),
    Complex((f64, f64)),
}

/// One change to a graph.
struct Editor<'a, 'g> {
    graph: &'g kernweave::Graph,
    tensors: &'a Tensors<'g>,
}

impl<'g> Editor<'_, 'g> {
    fn tensor(&self, handle: usize) -> Tensor<'g> {
        self.tensors.borrow()[handle]
    }

    fn operand(&self, operand: Operand) -> kernweave::Operand<'g> {
        match operand {
            Operand::Handle((handle,)) => self.tensor(handle).into(),
            Operand::Literal(number) => number.into(),
        }
    }

    fn keep(&self, tensor: Tensor<'g>) -> Described {
        let mut tensors = self.tensors.borrow_mut();
        tensors.push(tensor);
        (tensors.len() - 1, tensor.dtype().to_string(), tensor.shape())
    }
}

impl Graph {
    fn edit<T>(&self, change: impl FnOnce(Editor<'_, '_>) -> T) -> Result<T> {
        // Waiting could deadlock, since its holder may need the interpreter's lock.
        let built = self.built.try_lock().ok_or_else(|| {
            Error::new(ErrorKind::Access, "two threads are tracing one function")
                .with_help("use its tensors on one thread")
        })?;
        let made = built.with_dependent(|graph, tensors| change(Editor { graph, tensors }));
        built.borrow_owner().mistake().map_or(Ok(made), |mistake| Err(mistake.into()))
    }
}

#[pymethods]
impl Graph {
    #[new]
    fn new(device: &Device) -> Self {
        let built = Built::new(device.0.graph(), |_| Tensors::default());
        let (ports, bodies) = Default::default();
        Self {
            device: device.clone(),
            built: Arc::new(ReentrantMutex::new(built)).into(),
            ports,
            bodies,
        }
    }

    fn operations<'py>(&self, py: Python<'py>) -> Result<Vec<Signature<'py>>> {
        let described = self.edit(|it| it.graph.operations())?.into_iter().map(|signature| {
            let attributes = signature.attributes.into_iter().map(|(name, default)| {
                Ok((name, default.map(|value| attribute_to_python(py, &value)).transpose()?))
            });
            let (least, most) = signature.operands.into_inner();
            Ok((signature.name, least, most, attributes.collect::<PyResult<_>>()?))
        });
        described.collect()
    }

    fn locate(&self, file: &str, line: u32) -> Result<()> {
        self.edit(|it| it.graph.set_location(Some(Location::new(file, line))))
    }

    fn input(
        &self,
        name: &str,
        dtype: Type,
        shape: Vec<usize>,
        strides: Vec<usize>,
        alignment: usize,
    ) -> Result<Described> {
        let dtype = dtype.get();
        let input = self
            .edit(|it| it.keep(it.graph.input_strided(name, dtype, &shape, &strides, alignment)))?;
        let axes = shape.iter().copied().zip(strides);
        let span = kernweave::provider::Layout::from_axes(axes, 0).span().len();
        self.ports.lock().inputs.push(Port::new(name, dtype, vec![span]));
        Ok(input)
    }

    fn scalar(&self, name: &str, value: Scalar, is_argument: bool) -> Result<Described> {
        self.ports.lock().floats.extend(is_argument.then(|| name.to_owned()));
        self.edit(|it| {
            it.keep(match value {
                Scalar::Bool(flag) => it.graph.scalar(name, flag),
                Scalar::Int(integer) => it.graph.scalar(name, integer),
                Scalar::Float(float) => it.graph.scalar(name, float),
                Scalar::Complex((re, im)) => it.graph.scalar(name, c64::new(re, im)),
            })
        })
    }

    fn constant(
        &self,
        py: Python<'_>,
        place: Place,
        dtype: Type,
        shape: Vec<usize>,
        owner: Py<PyAny>,
    ) -> Result<Described> {
        // SAFETY: the package gives a dense copy of its own, which the owner keeps.
        let buffer =
            py.detach(|| unsafe { self.device.buffer_at(place, dtype.get(), &shape, owner) })?;
        self.edit(|it| it.keep(it.graph.constant(&buffer)))
    }

    fn call(
        &self,
        name: &str,
        operands: Vec<Operand>,
        settings: Settings,
    ) -> Result<Vec<Described>> {
        self.edit(|it| {
            let operands = Vec::from_iter(operands.into_iter().map(|operand| it.operand(operand)));
            let results = it.graph.call(name, &operands, attributes(settings));
            results.into_iter().map(|result| it.keep(result)).collect()
        })
    }

    fn assign(&self, target: usize, source: Operand) -> Result<()> {
        self.edit(|it| it.tensor(target).assign(it.operand(source)))
    }

    fn repeat_while(
        &self,
        max_trips: u32,
        condition: &Bound<'_, PyAny>,
        body: &Bound<'_, PyAny>,
    ) -> Result<Described> {
        // The graph's closures cannot fail, so the first exception waits here.
        let raised = RefCell::new(None);
        let call = |function: &Bound<'_, PyAny>| {
            if raised.borrow().is_some() {
                return None;
            }
            let handle = function.call0().and_then(|it| it.extract::<Option<usize>>());
            handle.unwrap_or_else(|error| raised.replace(Some(error)).and(None))
        };
        let trips = self.edit(|it| {
            let stand_in = || it.graph.full(DType::Bool, [], false);
            let test = || call(condition).map_or_else(stand_in, |handle| it.tensor(handle));
            it.keep(it.graph.repeat_while(max_trips, test, || _ = call(body)))
        });
        raised.into_inner().map_or(trips, |error| Err(error.into()))
    }

    fn when(&self, condition: usize, body: &Bound<'_, PyAny>) -> Result<()> {
        let mut raised = None;
        let built =
            self.edit(|it| it.graph.when(it.tensor(condition), || raised = body.call0().err()));
        raised.map_or(built, |error| Err(error.into()))
    }

    fn define(&self, name: &str, key: String, body: Body) -> Result<()> {
        self.edit(|it| self.bodies.define(it.graph, name, key, body))
    }

    fn output(&self, name: &str, handle: usize) -> Result<()> {
        let port = self.edit(|it| {
            let tensor = it.tensor(handle);
            it.graph.output(name, tensor);
            Port::new(name, tensor.dtype(), tensor.shape())
        })?;
        self.ports.lock().outputs.push(port);
        Ok(())
    }

    fn compile(&self, py: Python<'_>, options: &Options) -> Result<Plan> {
        let (device, built, options) = (self.device.clone(), self.built.clone(), options.0.clone());
        let ports = self.ports.lock().clone();
        interruptible(py, move |flag| {
            let plan =
                device.0.compile_with(built.lock().borrow_owner(), &options.cancel_on(flag))?;
            device.save_bundle()?;
            Ok(Plan::new(device, plan, ports))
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
        interruptible(py, move |flag| {
            let built = built.lock();
            let mut workload = Workload::builder(&name, &device.0, built.borrow_owner());
            for (Port { name, dtype, shape, .. }, place) in ports.iter().zip(inputs) {
                // SAFETY: the package gives arrays of the inputs' layouts, which the owner keeps.
                let data = unsafe { device.buffer_at(place, *dtype, shape, owner.clone()) }?;
                workload = workload.input(name, &data);
            }
            let report = Bench::new().options(options.cancel_on(flag)).run(workload.build()?)?;
            Ok((report.to_string(), report.to_json(), page(&[report])?))
        })
    }
}
