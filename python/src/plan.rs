//! A compiled graph, run on the addresses of Python's arrays.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use kernweave::ErrorKind;
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::detached::Detached;
use crate::device::{Device, Place, host_bytes, pointer};
use crate::errors::Result;
use crate::family::Size;
use crate::ports::{Imports, Ports, Scalar};

/// For each port of a plan whose sizes are fixed, and of one whose sizes are free.
const KEPT_IMPORTS: [usize; 2] = [64, 4096];

#[pyclass(frozen)]
pub struct Options(pub Detached<kernweave::Options>);

#[pymethods]
impl Options {
    /// Its plans share an arena.
    #[new]
    #[pyo3(signature = (device, *, tune, profile, fuse, capture, tf32, pin, memory_limit))]
    #[expect(clippy::too_many_arguments, reason = "they are given by name")]
    fn new(
        device: &Device,
        tune: &str,
        profile: &str,
        fuse: bool,
        capture: bool,
        tf32: bool,
        pin: Option<&str>,
        memory_limit: Option<usize>,
    ) -> Result<Self> {
        let mut options = kernweave::Options::new().arena(&device.0.arena());
        options = options.tune(tune.parse()?).profile(profile.parse()?);
        options = options.fuse(fuse).capture(capture).tf32(tf32);
        options = pin.into_iter().fold(options, kernweave::Options::provider);
        Ok(Self(memory_limit.into_iter().fold(options, kernweave::Options::memory_limit).into()))
    }
}

struct Bound {
    plan: kernweave::Plan,
    inputs: Vec<Imports>,
    outputs: Vec<Imports>,
    /// As they were last set.
    scalars: Vec<Option<[u8; 16]>>,
    /// The `id` of the [`Plan`] whose size it has.
    sized_for: Option<u64>,
}

/// What the sizes of a plan have in common.
pub struct Shared {
    device: Device,
    /// Locked only while detached, since a provider in Python runs under it.
    bound: Mutex<Bound>,
}

impl Shared {
    pub fn new(device: Device, plan: kernweave::Plan, ports: &Ports) -> Arc<Self> {
        let imports = Imports::new(KEPT_IMPORTS[usize::from(!plan.explain().sizes.is_empty())]);
        let bound = Bound {
            plan,
            inputs: vec![imports.clone(); ports.inputs.len()],
            outputs: vec![imports; ports.outputs.len()],
            scalars: ports.scalars.iter().map(|it| Some(it.value.bytes())).collect(),
            sized_for: None,
        };
        Arc::new(Self { device, bound: Mutex::new(bound) })
    }

    /// Does `work` that may compile while no run does, and brings the bundle up to date.
    pub fn with_plan(
        &self,
        work: impl FnOnce(&mut kernweave::Plan) -> kernweave::Result<()>,
    ) -> kernweave::Result<()> {
        work(&mut self.bound.lock().plan)?;
        self.device.save_bundle()
    }
}

/// A plan at one size.
#[pyclass(frozen)]
pub struct Plan {
    id: u64,
    shared: Detached<Arc<Shared>>,
    ports: Ports,
    size: Option<Detached<Size>>,
}

impl Plan {
    pub fn new(shared: Arc<Shared>, ports: Ports, size: Option<Size>) -> Self {
        static MADE: AtomicU64 = AtomicU64::new(0);
        let id = MADE.fetch_add(1, Ordering::Relaxed);
        Self { id, shared: shared.into(), ports, size: size.map(Detached::from) }
    }

    fn is_staged(&self, (_, on_host): Place) -> bool {
        on_host && !self.shared.device.is_host()
    }

    /// Gives the plan its arguments and its size, and does `work` with it.
    fn with_arguments<T: Send>(
        &self,
        py: Python<'_>,
        arguments: Option<&Arguments>,
        is_captured: bool,
        work: impl FnOnce(&mut kernweave::Plan) -> Result<T> + Send,
    ) -> Result<T> {
        py.detach(|| {
            let bound = &mut *self.shared.bound.lock();
            let new_size = self.size.as_ref().filter(|_| bound.sized_for != Some(self.id));
            if let Some(size) = new_size {
                bound.sized_for = None;
                size.select(&mut bound.plan)?;
            }
            arguments.map_or(Ok(()), |it| self.give(bound, it, is_captured))?;
            if new_size.is_some() {
                bound.plan.resize()?;
                bound.sized_for = Some(self.id);
            }
            work(&mut bound.plan)
        })
    }

    /// A run that `is_captured` gets a buffer of its own for each scalar, which later calls leave alone.
    fn give(&self, bound: &mut Bound, arguments: &Arguments, is_captured: bool) -> Result<()> {
        let (Arguments(inputs, floats, outputs), ports) = (arguments, &self.ports);
        let (device, plan) = (&self.shared.device, &mut bound.plan);
        // A port that was left out would keep the address of an earlier call's array.
        let float_ports = ports.scalars.iter().filter(|it| it.is_argument).count();
        let wanted = [ports.inputs.len(), float_ports, ports.outputs.len()];
        assert_eq!([inputs.len(), floats.len(), outputs.len()], wanted);
        for ((port, imports), &place) in ports.inputs.iter().zip(&mut bound.inputs).zip(inputs) {
            // SAFETY: the package gives live arrays of the layouts that it traced.
            unsafe {
                match self.is_staged(place) {
                    true => plan.write_bytes(&port.name, host_bytes(place.0, port.bytes()))?,
                    false => imports.bind(device, plan, port, place.0)?,
                }
            }
        }
        let mut floats = floats.iter().copied().map(Scalar::Float);
        for (port, known) in ports.scalars.iter().zip(&mut bound.scalars) {
            let value = port.is_argument.then(|| floats.next()).flatten().unwrap_or(port.value);
            let (dtype, padded) = (value.dtype(), value.bytes());
            let bytes = &padded[..dtype.size()];
            if is_captured {
                *known = None;
                plan.bind(&port.name, &device.0.upload_bytes(bytes, dtype, [])?)?;
            } else if *known != Some(padded) {
                plan.write_bytes(&port.name, bytes)?;
                *known = Some(padded);
            }
        }
        for ((port, imports), &place) in ports.outputs.iter().zip(&mut bound.outputs).zip(outputs) {
            if !self.is_staged(place) {
                // SAFETY: the package has just allocated it for this output.
                unsafe { imports.bind(device, plan, port, place.0) }?;
            }
        }
        Ok(())
    }
}

/// The inputs, the floats and the outputs. Each is on the host in every call, or in none.
#[derive(FromPyObject)]
struct Arguments(Vec<Place>, Vec<f64>, Vec<Place>);

#[pymethods]
impl Plan {
    /// On arrays of a GPU it only queues the run, unless it must `wait` or could fail on its data.
    fn run(&self, py: Python<'_>, arguments: Arguments, stream: usize, wait: bool) -> Result<()> {
        let on_host = || arguments.0.iter().chain(&arguments.2).map(|&(_, on_host)| on_host);
        let (is_all_on_host, is_any_on_host) = (on_host().all(|it| it), on_host().any(|it| it));
        // SAFETY: the package gives the current stream of the arrays' library.
        let is_capturing = || unsafe { self.shared.device.0.is_capturing(pointer(stream)) };
        // The driver is asked only where its answer matters.
        let has_copies = !is_all_on_host && (is_any_on_host || !self.ports.scalars.is_empty());
        let captures_copies = has_copies && is_capturing()?;
        if captures_copies && is_any_on_host {
            let problem = "the stream is being captured, and an array is on the host";
            return Err(kernweave::Error::new(ErrorKind::Argument, problem)
                .with_help("move it to the GPU before the capture")
                .into());
        }
        self.with_arguments(py, Some(&arguments), captures_copies, |plan| {
            if is_all_on_host {
                plan.run()?;
            } else {
                // SAFETY: the package gives the current stream of the arrays' library.
                let submission = unsafe { plan.submit_on(pointer(stream)) }?;
                if (wait || plan.can_fault()) && !is_capturing()? {
                    submission.wait()?;
                }
            }
            for (port, &place) in self.ports.outputs.iter().zip(&arguments.2) {
                if self.is_staged(place) && port.bytes() > 0 {
                    let bytes = plan.read_bytes(&port.name)?;
                    // Where sizes are free, the plan's graph may be an earlier trace than the ports'.
                    assert_eq!(bytes.len(), port.bytes());
                    // SAFETY: the package has just allocated it for this output.
                    unsafe { pointer(place.0).cast::<u8>().copy_from(bytes.as_ptr(), bytes.len()) };
                }
            }
            Ok(())
        })
    }

    /// Plans its size, and fails as a run on these arguments would before it began.
    fn prepare(&self, py: Python<'_>, arguments: Option<Arguments>) -> Result<()> {
        let save = |_: &mut _| Ok(self.shared.device.save_bundle()?);
        self.with_arguments(py, arguments.as_ref(), false, save)
    }

    /// As a table, as JSON and as a trace.
    fn profile(&self, py: Python<'_>, arguments: Arguments, runs: usize) -> Result<[String; 3]> {
        self.with_arguments(py, Some(&arguments), false, |plan| {
            let profile = plan.profile(runs)?;
            Ok([profile.to_string(), profile.to_json(), profile.to_chrome_trace()])
        })
    }

    /// As text, as JSON and as source. Without `arguments`, it is for the size that the plan has now.
    fn explain(&self, py: Python<'_>, arguments: Option<Arguments>) -> Result<[String; 3]> {
        let explain = |plan: &mut kernweave::Plan| {
            let explanation = plan.explain();
            Ok([explanation.to_string(), explanation.to_json(), explanation.source()])
        };
        match arguments {
            Some(arguments) => self.with_arguments(py, Some(&arguments), false, explain),
            None => py.detach(|| explain(&mut self.shared.bound.lock().plan)),
        }
    }
}
