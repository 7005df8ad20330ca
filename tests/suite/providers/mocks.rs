//! Providers that negate on the host, rightly or not.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use kernweave::prelude::*;
use kernweave::provider::{
    Call, Candidate, DeviceKind, GraphView, Layout, Offer, Offers, Prepared, Provider, Setup,
    Target, Task, Value,
};
use kernweave::{Error, ErrorKind, Operation, Result};
use parking_lot::Mutex;

use crate::support::with_provider;

type Axes = Vec<(usize, usize)>;
type Config = (String, Vec<Axes>);

/// Offers to negate the f32 inputs of `tasks` into their results. The configuration has the `label` too.
fn negating(tasks: &[Task], label: &str) -> Result<(Offer, Candidate)> {
    let operands: Vec<Value> =
        tasks.iter().flat_map(|task| [task.inputs()[0], task.results()[0]]).collect();
    let layouts: Vec<Axes> = operands.iter().map(|value| value.layout().axes().collect()).collect();
    Ok((
        Offer::new(tasks.iter().copied()).operands(operands),
        Candidate::new(label, &(label, layouts))?,
    ))
}

struct Negate(Vec<Layout>);

impl Negate {
    fn new(setup: &Setup) -> Result<Self> {
        let (_, layouts): Config = setup.config()?;
        Ok(Self(layouts.into_iter().map(|axes| Layout::from_axes(axes, 0)).collect()))
    }
}

impl Prepared for Negate {
    unsafe fn enqueue(&mut self, call: &Call) -> Result<()> {
        for (nth, pair) in self.0.chunks(2).enumerate() {
            let (from, to) = (call.pointer::<f32>(2 * nth), call.pointer::<f32>(2 * nth + 1));
            // SAFETY: the layouts are those of the operands.
            (0..pair[0].len()).for_each(|at| unsafe {
                *to.add(pair[1].position(at)) = -*from.add(pair[0].position(at))
            });
        }
        Ok(())
    }
}

/// Offers every two `neg` tasks as one step, wherever they are.
pub struct Negations;

// SAFETY: `Negate` keeps to its operands' layouts.
unsafe impl Provider for Negations {
    fn name(&self) -> &str {
        "negations"
    }

    fn serves(&self, kind: DeviceKind) -> bool {
        matches!(kind, DeviceKind::Cpu | DeviceKind::Check)
    }

    fn version(&self) -> Result<String> {
        Ok("1".into())
    }

    fn offer(&self, graph: GraphView, _: &Target, offers: &mut Offers) -> Result<()> {
        let tasks: Vec<_> = graph.tasks_of("neg").collect();
        for (nth, &first) in tasks.iter().enumerate() {
            for &second in &tasks[nth + 1..] {
                let (offer, candidate) = negating(&[first, second], "loop")?;
                offers.push(offer.candidate(candidate));
            }
        }
        Ok(())
    }

    fn prepare(&self, setup: &Setup) -> Result<Box<dyn Prepared>> {
        Ok(Box::new(Negate::new(setup)?))
    }
}

/// A provider that negates, and misbehaves as it is told.
#[derive(Clone, Default)]
pub struct Mock {
    /// The operation that it claims to run. Only `neg` and its own mean negating.
    pub takes: &'static str,
    /// Also takes the next task, and writes only that one's result.
    pub swallows_next: bool,
    /// Offers a second candidate, which does the same.
    pub has_twin: bool,
    /// A call, or the label of a candidate that cannot be prepared.
    pub fails_in: &'static str,
    /// It fails only for an input of this length.
    pub fails_at: Option<usize>,
    pub panics_in: &'static str,
    pub delay: Duration,
    pub compile_cost: Duration,
    pub calls: Arc<[AtomicUsize; 3]>,
    /// The first element of the input of each `enqueue`.
    pub seen: Arc<Mutex<Vec<f32>>>,
}

pub const COMPILES: usize = 0;
pub const ENQUEUES: usize = 1;
pub const PREPARES: usize = 2;

impl Mock {
    pub fn taking(takes: &'static str) -> Self {
        Self { takes, ..Self::default() }
    }

    /// The device with this provider, and an empty cache.
    pub fn on(&self, device: &Device) -> (Device, tempfile::TempDir) {
        let cache = tempfile::tempdir().unwrap();
        (self.with_cache(device, &cache), cache)
    }

    pub fn with_cache(&self, device: &Device, cache: &tempfile::TempDir) -> Device {
        let builder = with_provider(Device::builder().cache(cache.path()), self.clone());
        builder.open(device.name()).unwrap()
    }

    fn enter(&self, call: &str) -> Result<()> {
        if call == self.panics_in {
            // This unwinds as a panic does, without printing.
            std::panic::resume_unwind(Box::new(format!("{call} blew up")));
        }
        if call == self.fails_in {
            Err(Error::new(ErrorKind::Provider, format!("{call} gave up")))
        } else {
            Ok(())
        }
    }
}

pub fn same_type(name: &str) -> Operation {
    Operation::new(name, 1..=1, |operands, _| Ok(operands.to_vec()))
}

// SAFETY: `Negate` keeps to its operands' layouts.
unsafe impl Provider for Mock {
    fn name(&self) -> &str {
        "mock"
    }

    fn serves(&self, _: DeviceKind) -> bool {
        true
    }

    fn version(&self) -> Result<String> {
        self.enter("version").map(|()| "1".into())
    }

    fn describe(&self) -> Vec<Operation> {
        let mirror = same_type("mirror").decomposition(|graph, x, _| {
            let doubled = graph.apply("add", &[x[0], x[0]])?;
            graph.call("sub", &[x[0], doubled], Attributes::new())
        });
        vec![mirror, same_type("opaque"), same_type("log_line").ordered()]
    }

    fn offer(&self, graph: GraphView, _: &Target, offers: &mut Offers) -> Result<()> {
        self.enter("offer")?;
        for task in graph.tasks_of(self.takes) {
            let (mut offer, candidate) = negating(&[task], "loop")?;
            if self.has_twin {
                offer = offer.candidate(negating(&[task], "twin")?.1);
            }
            if self.swallows_next {
                let next = graph.tasks().nth(1).unwrap();
                offer = Offer::new([task, next]).operands([task.inputs()[0], next.results()[0]]);
            }
            match task.inputs()[0].dtype() {
                DType::F32 => {
                    offers.push(offer.candidate(candidate.compile_cost(self.compile_cost)))
                }
                other => offers.decline(task, format!("{other} is not f32")),
            }
        }
        Ok(())
    }

    fn compile(&self, _: &Setup) -> Result<Vec<u8>> {
        self.calls[COMPILES].fetch_add(1, Relaxed);
        self.enter("compile").map(|()| b"code".to_vec())
    }

    fn prepare(&self, setup: &Setup) -> Result<Box<dyn Prepared>> {
        self.calls[PREPARES].fetch_add(1, Relaxed);
        self.enter("prepare")?;
        let negate = Negate::new(setup)?;
        if self.fails_at.is_none_or(|len| len == negate.0[0].len()) {
            self.enter(&setup.config::<Config>()?.0)?;
        }
        assert_eq!(setup.compiled(), b"code");
        Ok(Box::new(MockStep(self.clone(), negate)))
    }
}

struct MockStep(Mock, Negate);

impl Prepared for MockStep {
    unsafe fn enqueue(&mut self, call: &Call) -> Result<()> {
        self.0.enter("enqueue")?;
        self.0.calls[ENQUEUES].fetch_add(1, Relaxed);
        std::thread::sleep(self.0.delay);
        // SAFETY: the caller's promise, and no test has an empty input.
        unsafe {
            self.0.seen.lock().push(*call.pointer(0));
            self.1.enqueue(call)
        }
    }
}

/// Takes `pair`, which means `(-x, x)`, and negates for both results.
pub struct HalfRight;

// SAFETY: `Negate` keeps to its operands' layouts.
unsafe impl Provider for HalfRight {
    fn name(&self) -> &str {
        "half"
    }

    fn serves(&self, _: DeviceKind) -> bool {
        true
    }

    fn version(&self) -> Result<String> {
        Ok("1".into())
    }

    fn describe(&self) -> Vec<Operation> {
        let pair = Operation::new("pair", 1..=1, |x, _| Ok(vec![x[0].clone(); 2]));
        vec![pair.decomposition(|graph, x, _| Ok(vec![graph.apply("neg", x)?, x[0]]))]
    }

    fn offer(&self, graph: GraphView, _: &Target, offers: &mut Offers) -> Result<()> {
        for task in graph.tasks_of("pair") {
            let operands = task.results().into_iter().flat_map(|result| [task.inputs()[0], result]);
            let candidate = Candidate::new("loop", &("loop", vec![[(3, 1)]; 4]))?;
            offers.push(Offer::new([task]).operands(operands).candidate(candidate));
        }
        Ok(())
    }

    fn prepare(&self, setup: &Setup) -> Result<Box<dyn Prepared>> {
        Ok(Box::new(Negate::new(setup)?))
    }
}
