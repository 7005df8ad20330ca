//! A compiled graph, run on the addresses of Python's arrays.

use std::collections::HashMap;

use kernweave::{Buffer, DType, ErrorKind};
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::detached::Detached;
use crate::device::{Device, Place, host_bytes, pointer};
use crate::errors::Result;

/// Dropping an imported buffer waits for the GPU, so a port drops this many at once.
const KEPT_IMPORTS: usize = 64;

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

#[derive(Clone)]
pub struct Port {
    pub name: String,
    pub dtype: DType,
    pub shape: Vec<usize>,
    bound: Option<usize>,
    /// By address. They own nothing, and are used only while an array of the caller's is there.
    imports: HashMap<usize, Buffer>,
}

impl Port {
    pub fn new(name: &str, dtype: DType, shape: Vec<usize>) -> Self {
        Self { name: name.to_owned(), dtype, shape, bound: None, imports: HashMap::new() }
    }

    fn bytes(&self) -> usize {
        self.shape.iter().product::<usize>() * self.dtype.size()
    }

    /// # Safety
    /// The port's elements are at `address` on the device, until the next run has ended.
    unsafe fn bind(
        &mut self,
        device: &Device,
        plan: &mut kernweave::Plan,
        address: usize,
    ) -> Result<()> {
        if self.bound == Some(address) {
            return Ok(());
        }
        if !self.imports.contains_key(&address) {
            if self.imports.len() == KEPT_IMPORTS {
                self.imports.clear();
            }
            // SAFETY: the caller's promise, which it makes anew for each run.
            let buffer = unsafe { device.0.import(pointer(address), self.dtype, &self.shape, ()) }?;
            self.imports.insert(address, buffer);
        }
        plan.bind(&self.name, &self.imports[&address])?;
        self.bound = Some(address);
        Ok(())
    }
}

/// In the order in which a run is given them.
#[derive(Clone, Default)]
pub struct Ports {
    pub inputs: Vec<Port>,
    pub floats: Vec<String>,
    pub outputs: Vec<Port>,
}

struct Bound {
    plan: kernweave::Plan,
    ports: Ports,
    /// The bits of the floats as they were last set.
    floats: Vec<Option<u64>>,
}

#[pyclass(frozen)]
pub struct Plan {
    device: Device,
    /// Locked only while detached, since a provider in Python runs under it.
    bound: Detached<Mutex<Bound>>,
}

impl Plan {
    pub fn new(device: Device, plan: kernweave::Plan, ports: Ports) -> Self {
        let floats = vec![None; ports.floats.len()];
        Self { device, bound: Mutex::new(Bound { plan, ports, floats }).into() }
    }

    fn is_staged(&self, (_, on_host): Place) -> bool {
        on_host && !self.device.is_host()
    }

    /// Gives the plan its arguments, and does `work` with it.
    ///
    /// A run that `is_captured` gets a buffer of its own for each float, which later calls leave alone.
    fn with_arguments<T: Send>(
        &self,
        py: Python<'_>,
        Arguments(inputs, floats, outputs): &Arguments,
        is_captured: bool,
        work: impl FnOnce(&mut Bound) -> Result<T> + Send,
    ) -> Result<T> {
        py.detach(|| {
            let mut bound = self.bound.lock();
            let Bound { plan, ports, floats: known } = &mut *bound;
            // A port that was left out would keep the address of an earlier call's array.
            let wanted = [ports.inputs.len(), ports.floats.len(), ports.outputs.len()];
            assert_eq!([inputs.len(), floats.len(), outputs.len()], wanted);
            for (port, &place) in ports.inputs.iter_mut().zip(inputs) {
                // SAFETY: the package gives live arrays of the layouts that it traced.
                unsafe {
                    match self.is_staged(place) {
                        true => plan.write_bytes(&port.name, host_bytes(place.0, port.bytes()))?,
                        false => port.bind(&self.device, plan, place.0)?,
                    }
                }
            }
            for ((name, known), &value) in ports.floats.iter().zip(known).zip(floats) {
                if is_captured {
                    *known = None;
                    plan.bind(name, &self.device.0.upload(&[value], [])?)?;
                } else if *known != Some(value.to_bits()) {
                    plan.set(name, value)?;
                    *known = Some(value.to_bits());
                }
            }
            for (port, &place) in ports.outputs.iter_mut().zip(outputs) {
                if !self.is_staged(place) {
                    // SAFETY: the package has just allocated it for this output.
                    unsafe { port.bind(&self.device, plan, place.0) }?;
                }
            }
            work(&mut bound)
        })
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
        let is_all_on_host = on_host().all(|it| it);
        // SAFETY: the package gives the current stream of the arrays' library.
        let is_captured =
            !is_all_on_host && unsafe { self.device.0.is_capturing(pointer(stream)) }?;
        if is_captured && on_host().any(|it| it) {
            let problem = "the stream is being captured, and an array is on the host";
            return Err(kernweave::Error::new(ErrorKind::Argument, problem)
                .with_help("move it to the GPU before the capture")
                .into());
        }
        self.with_arguments(py, &arguments, is_captured, |Bound { plan, ports, .. }| {
            if is_all_on_host {
                plan.run()?;
            } else {
                // SAFETY: the package gives the current stream of the arrays' library.
                let submission = unsafe { plan.submit_on(pointer(stream)) }?;
                if !is_captured && (wait || plan.can_fault()) {
                    submission.wait()?;
                }
            }
            for (port, &place) in ports.outputs.iter().zip(&arguments.2) {
                if self.is_staged(place) && port.bytes() > 0 {
                    let bytes = plan.read_bytes(&port.name)?;
                    // SAFETY: the package has just allocated it for this output.
                    unsafe { pointer(place.0).cast::<u8>().copy_from(bytes.as_ptr(), bytes.len()) };
                }
            }
            Ok(())
        })
    }

    /// As a table, as JSON and as a trace.
    fn profile(&self, py: Python<'_>, arguments: Arguments, runs: usize) -> Result<[String; 3]> {
        self.with_arguments(py, &arguments, false, |Bound { plan, .. }| {
            let profile = plan.profile(runs)?;
            Ok([profile.to_string(), profile.to_json(), profile.to_chrome_trace()])
        })
    }

    /// As text, as JSON and as source.
    fn explain(&self, py: Python<'_>) -> [String; 3] {
        py.detach(|| {
            let bound = self.bound.lock();
            let explanation = bound.plan.explain();
            [explanation.to_string(), explanation.to_json(), explanation.source()]
        })
    }
}
