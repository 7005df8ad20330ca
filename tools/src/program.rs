//! A graph together with the buffers for its inputs, which can be compiled in many ways.

use std::borrow::Borrow;
use std::cell::RefCell;
use std::fmt;
use std::sync::Arc;

use kernweave::{Buffer, DType, Device, Graph, Options, Plan, Sizes, Tensor};
use kernweave_formats::Array;

use crate::Result;
use crate::pipeline::Template;

/// A graph with a buffer for each of its inputs.
// Like a `Graph`, it is built through a shared reference, which its tensors hold.
pub struct Program<G = Graph> {
    pub(crate) device: Device,
    pub(crate) graph: G,
    bindings: RefCell<Bindings>,
    /// The named sizes that the graph and the buffers are for.
    pub(crate) sizes: Sizes,
    /// If some of those are free, plans are compiled from this.
    pub(crate) template: Option<Arc<Template>>,
}

#[derive(Default)]
struct Bindings {
    inputs: Vec<(String, Buffer)>,
    outputs: Vec<Output>,
    /// The buffers that runs change, each with its first contents.
    states: Vec<(Buffer, Vec<u8>)>,
    /// Those of them that count as results, after the outputs.
    observed: Vec<Buffer>,
    /// The input that the only output is written over.
    overwritten: Option<Buffer>,
}

/// One result of a [`Program`].
#[derive(Clone, Debug)]
pub struct Output {
    /// Its name in the pipeline.
    pub name: String,
    /// The type of its elements.
    pub dtype: DType,
    /// The size of each axis.
    pub shape: Vec<usize>,
    /// Its name in the graph.
    pub(crate) port: String,
}

/// An output's name in the graph, which must differ from every input's even after `x = x + 1`.
pub(crate) fn result_port(name: &str) -> String {
    format!("{name} (result)")
}

impl Program {
    pub(crate) fn new(device: &Device) -> Self {
        Self::around(device, device.graph())
    }

    pub(crate) fn input(&self, name: &str, buffer: &Buffer) -> Tensor<'_> {
        self.bind(name, buffer);
        self.graph.input(name, buffer.dtype(), buffer.shape())
    }

    /// A buffer that each run leaves to the next.
    pub(crate) fn state(&self, initial: &Array) -> Result<Tensor<'_>> {
        let buffer = initial.upload(&self.device)?;
        self.bindings.borrow_mut().states.push((buffer.clone(), initial.bytes.clone()));
        Ok(self.graph.buffer(&buffer))
    }

    #[track_caller]
    pub(crate) fn output(&self, name: &str, tensor: Tensor<'_>) {
        let port = result_port(name);
        self.graph.output(&port, tensor);
        let (dtype, shape) = (tensor.dtype(), tensor.shape());
        self.add_output(Output { name: name.to_owned(), dtype, shape, port });
    }

    /// Makes `tensor` the only output, in the memory of an `input` of its type and shape.
    pub(crate) fn output_over(&self, name: &str, tensor: Tensor<'_>, input: &Buffer) {
        self.graph.buffer(input).assign(tensor);
        let (dtype, shape) = (tensor.dtype(), tensor.shape());
        self.add_output(Output { name: name.to_owned(), dtype, shape, port: String::new() });
        self.bindings.borrow_mut().overwritten = Some(input.clone());
    }
}

impl<G: Borrow<Graph>> Program<G> {
    /// Its results, in the order in which they were asked for.
    pub fn outputs(&self) -> Vec<Output> {
        self.bindings.borrow().outputs.clone()
    }

    /// A plan with its inputs bound.
    pub fn compile(&self, options: &Options) -> kernweave::Result<Plan> {
        self.compile_on(&self.device, options)
    }

    /// The results of the last run of one of its plans, in the order of [`outputs`](Self::outputs).
    pub fn read(&self, plan: &Plan) -> Result<Vec<Array>> {
        let Bindings { outputs, observed, overwritten, .. } = &*self.bindings.borrow();
        if let Some(buffer) = overwritten {
            return Ok(vec![Array::download(buffer)?]);
        }
        let outputs = outputs.iter().map(|output| {
            let bytes = plan.read_bytes(&output.port)?;
            Ok(Array { dtype: output.dtype, shape: output.shape.clone(), bytes })
        });
        outputs.chain(observed.iter().map(|buffer| Ok(Array::download(buffer)?))).collect()
    }

    /// Where the runs of one of its plans leave their results, in the order of [`outputs`](Self::outputs).
    pub fn buffers(&self, plan: &Plan) -> Result<Vec<Buffer>> {
        let Bindings { outputs, overwritten, .. } = &*self.bindings.borrow();
        match overwritten {
            Some(buffer) => Ok(vec![buffer.clone()]),
            None => outputs.iter().map(|output| Ok(plan.output(&output.port)?.clone())).collect(),
        }
    }

    /// Nothing of the `graph` is bound yet.
    pub(crate) fn around(device: &Device, graph: G) -> Self {
        let (bindings, sizes, template) = Default::default();
        Self { device: device.clone(), graph, bindings, sizes, template }
    }

    pub(crate) fn map_graph<H>(self, hold: impl FnOnce(G) -> H) -> Program<H> {
        let Self { device, graph, bindings, sizes, template } = self;
        Program { device, graph: hold(graph), bindings, sizes, template }
    }

    pub(crate) fn bind(&self, input: &str, buffer: &Buffer) {
        self.bindings.borrow_mut().inputs.push((input.to_owned(), buffer.clone()));
    }

    pub(crate) fn add_output(&self, output: Output) {
        self.bindings.borrow_mut().outputs.push(output);
    }

    /// Makes a state and a result of a `buffer` that the graph writes.
    pub(crate) fn observe(&self, buffer: &Buffer) -> Result<()> {
        let (contents, mut bindings) = (buffer.read_bytes()?, self.bindings.borrow_mut());
        bindings.states.push((buffer.clone(), contents));
        bindings.observed.push(buffer.clone());
        Ok(())
    }

    /// Undoes what runs have done to the states.
    pub(crate) fn reset(&self) -> kernweave::Result<()> {
        let states = &self.bindings.borrow().states;
        states.iter().try_for_each(|(buffer, initial)| buffer.write_bytes(initial))
    }

    /// As [`compile`](Self::compile), with the providers of another `device` of the same name.
    pub(crate) fn compile_on(&self, device: &Device, options: &Options) -> kernweave::Result<Plan> {
        self.adopt(match &self.template {
            Some(template) => {
                let outputs = self.outputs().into_iter().map(|output| output.name);
                template.compile(device, outputs.collect(), options)?
            }
            None => device.compile_with(self.graph.borrow(), options)?,
        })
    }

    /// Gives its inputs and sizes to a `plan` of its own, or of its template at other sizes.
    pub(crate) fn adopt(&self, mut plan: Plan) -> kernweave::Result<Plan> {
        let inputs = &self.bindings.borrow().inputs;
        inputs.iter().try_for_each(|(name, buffer)| plan.bind(name, buffer))?;
        if self.template.is_some() {
            // No input tells a size that only the pipeline names.
            let free = plan.explain().sizes.clone();
            for (name, value) in self.sizes.iter().filter(|it| free.get(it.0).is_some()) {
                plan.set_size(name, value)?;
            }
            plan.resize()?;
        }
        Ok(plan)
    }
}

impl<G: Borrow<Graph>> fmt::Debug for Program<G> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Program");
        fields
            .field("device", &self.device)
            .field("outputs", &self.outputs())
            .finish_non_exhaustive()
    }
}
