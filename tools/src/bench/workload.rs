//! What is measured: a program, and the way to its expected results.

use std::borrow::Borrow;
use std::fmt;

use kernweave::{Device, Graph, Sizes};

use super::reference::Reference;
use super::report::title;
use super::{WorkloadBuilder, suite, widened};
use crate::Result;
use crate::pipeline::Job;
use crate::program::Program;

/// A graph with its inputs on a device, and what its results should be.
pub struct Workload<'a> {
    pub(super) name: String,
    pub(super) program: Subject<'a>,
    /// Called once the automatic choice is timed, so that it warms no cache and no chip for it.
    pub(super) reference: ComputeReference<'a>,
}

/// Takes the program, and whether the paths may use TF32.
pub(super) type ComputeReference<'a> =
    Box<dyn FnOnce(&Subject<'_>, bool) -> Result<Reference> + 'a>;

pub(super) type Subject<'a> = Program<HeldGraph<'a>>;

pub(super) enum HeldGraph<'a> {
    Owned(Box<Graph>),
    Borrowed(&'a Graph),
}

impl<'a> Workload<'a> {
    /// Starts a workload of your own `graph`. Every provider of the `device` takes part.
    pub fn builder(name: &str, device: &Device, graph: &'a Graph) -> WorkloadBuilder<'a> {
        WorkloadBuilder::new(name, device, graph)
    }

    /// The last statement of a pipeline. It is checked against the same pipeline in `f64`.
    pub fn of_pipeline(name: &str, job: &'a Job) -> Result<Self> {
        let program = job.program(&job.pipeline().last_names())?;
        Ok(Self::new(name, program, |tf32| widened::widest_reference(job, tf32)))
    }

    /// One of the [built-in ones](suite()). It is checked against `f64` code on the host.
    pub fn of_suite(name: &str, device: &Device) -> Result<Self> {
        suite::build(name, device)
    }

    /// What reports call it.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The named sizes that its data is for, if it has any.
    pub fn sizes(&self) -> &Sizes {
        &self.program.sizes
    }

    /// Its name, and those sizes.
    pub fn title(&self) -> String {
        title(&self.name, self.sizes())
    }

    /// A plan of it with its inputs bound, to profile or explain.
    pub fn compile(&self, options: &kernweave::Options) -> Result<kernweave::Plan> {
        Ok(self.program.compile(options)?)
    }

    pub(super) fn new(
        name: &str,
        program: Program,
        reference: impl FnOnce(bool) -> Result<Reference> + 'a,
    ) -> Self {
        Self {
            name: name.to_owned(),
            program: program.map_graph(|graph| HeldGraph::Owned(Box::new(graph))),
            reference: Box::new(|_, tf32| reference(tf32)),
        }
    }
}

impl Borrow<Graph> for HeldGraph<'_> {
    fn borrow(&self) -> &Graph {
        match self {
            Self::Owned(graph) => graph,
            Self::Borrowed(graph) => graph,
        }
    }
}

impl fmt::Debug for Workload<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Workload");
        fields.field("name", &self.name).field("program", &self.program).finish_non_exhaustive()
    }
}
