//! A pipeline, with its inputs on a device.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kernweave::{Buffer, Device, Sizes, Tensor};

use super::{AsWritten, Data, Evaluator, Input, Pipeline, Semantics, Size, Template};
use crate::Result;
use crate::program::Program;

/// Below this an output of its own costs little, and the plan is the one that `explain` shows.
const IN_PLACE_BYTES: usize = 64 << 20;

/// A pipeline, with its inputs on a device.
#[derive(Clone, Debug)]
pub struct Job {
    pipeline: Arc<Pipeline>,
    pub(crate) device: Device,
    pub(crate) inputs: Vec<(String, Data)>,
    sizes: Sizes,
    /// What it is at other sizes, if some are free.
    template: Option<Arc<Template>>,
}

impl Job {
    /// The `inputs` are the data for each name that the pipeline reads.
    pub fn new(
        pipeline: Pipeline,
        device: &Device,
        inputs: impl IntoIterator<Item = (impl Into<String>, Data)>,
    ) -> Self {
        let inputs = inputs.into_iter().map(|(name, data)| (name.into(), data)).collect();
        let (pipeline, sizes) = (Arc::new(pipeline), Sizes::default());
        Self { pipeline, device: device.clone(), inputs, sizes, template: None }
    }

    /// As [`new`](Self::new), with the data that INPUT arguments name.
    pub fn load(pipeline: Pipeline, device: &Device, inputs: &[Input<'_>]) -> Result<Self> {
        Self::load_sized(pipeline, device, inputs, &[])
    }

    /// As [`load`](Self::load), with `sizes` that [the inputs](Input::parse_sized) and the pipeline
    /// may name. The data is for each size's value, or else its largest. Plans serve the whole ranges.
    pub fn load_sized(
        pipeline: Pipeline,
        device: &Device,
        inputs: &[Input<'_>],
        sizes: &[Size],
    ) -> Result<Self> {
        let template = Arc::new(Template::load(pipeline, device, inputs, sizes)?);
        Self::of(&template, device, &Size::asked(sizes))
    }

    /// The sizes that its data is for.
    pub fn sizes(&self) -> &Sizes {
        &self.sizes
    }

    /// The sizes that have a range and no one value, with their bounds.
    pub(crate) fn swept_sizes(&self) -> impl Iterator<Item = (&str, RangeInclusive<usize>)> {
        let sizes = self.template.iter().flat_map(|template| &template.sizes);
        sizes.filter_map(|size| Some((size.name(), size.swept_bounds()?)))
    }

    /// What it computes.
    pub fn pipeline(&self) -> &Pipeline {
        &self.pipeline
    }

    /// The program that computes the names in `outputs`. Statements that they do not need are
    /// checked, and never run.
    pub fn program(&self, outputs: &[&str]) -> Result<Program> {
        let mut program = self.program_with(outputs, &mut AsWritten)?;
        (program.sizes, program.template) = (self.sizes.clone(), self.template.clone());
        Ok(program)
    }

    /// As [`program`](Self::program), for a single run after which the inputs are not needed. The
    /// one result of an element-wise pipeline is written over an input of its type and shape, if
    /// that has 64 MiB or more. No other input may share that one's memory.
    /// Where sizes are free, nothing is written over.
    pub fn program_in_place(&self, outputs: &[&str]) -> Result<Program> {
        let apart = self.program(outputs)?;
        let ([output], None) = (&apart.outputs()[..], &self.template) else { return Ok(apart) };
        let spare = self.inputs.iter().find_map(|(name, data)| match data {
            Data::Buffer(buffer)
                if (buffer.dtype(), buffer.shape()) == (output.dtype, &output.shape)
                    && buffer.len() * buffer.dtype().size() >= IN_PLACE_BYTES
                    && !buffer.is_read_only() =>
            {
                Some((name, buffer))
            }
            _ => None,
        });
        let Some((spare, buffer)) = spare.filter(|_| apart.graph.is_element_wise()) else {
            return Ok(apart);
        };
        let program = Program::new(&self.device);
        let place = |name: &str, data: &Buffer| {
            Ok(if name == spare { program.graph.buffer(data) } else { program.input(name, data) })
        };
        let result = self.evaluate(&program, &mut AsWritten, place)?.result(&output.name)?;
        program.output_over(&output.name, result, buffer);
        Ok(program)
    }

    /// The same with data for other values of its free sizes.
    pub(crate) fn at(&self, sizes: &Sizes) -> Result<Self> {
        match &self.template {
            Some(template) if *sizes != self.sizes => Self::of(template, &self.device, sizes),
            _ => Ok(self.clone()),
        }
    }

    /// Fails if the pipeline is a mistake at those values. It needs no data for them.
    pub(crate) fn check_at(&self, sizes: &Sizes) -> Result<()> {
        let outputs = self.pipeline.last_names();
        self.template.iter().try_for_each(|it| it.build(&self.device.graph(), &outputs, sizes))
    }

    fn of(template: &Arc<Template>, device: &Device, sizes: &Sizes) -> Result<Self> {
        Ok(Self {
            pipeline: template.pipeline.clone(),
            device: device.clone(),
            inputs: template.data(device, sizes)?,
            sizes: sizes.clone(),
            template: template.free_sizes().next().map(|_| template.clone()),
        })
    }

    pub(crate) fn program_with(
        &self,
        outputs: &[&str],
        semantics: &mut dyn Semantics,
    ) -> Result<Program> {
        let program = Program::new(&self.device);
        let place = |name: &str, data: &Buffer| Ok(program.input(name, data));
        self.build(&program, outputs, semantics, place, |result| result)?;
        Ok(program)
    }

    /// Adds the pipeline to `program`. Each buffer enters through `place`, and each output leaves
    /// through `deliver`.
    pub(crate) fn build<'g>(
        &self,
        program: &'g Program,
        outputs: &[&str],
        semantics: &mut dyn Semantics,
        place: impl FnMut(&str, &Buffer) -> Result<Tensor<'g>>,
        mut deliver: impl FnMut(Tensor<'g>) -> Tensor<'g>,
    ) -> Result<()> {
        let mut evaluator = self.evaluate(program, semantics, place)?;
        for name in outputs {
            program.output(name, deliver(evaluator.result(name)?));
        }
        Ok(())
    }

    fn evaluate<'a, 'g>(
        &'a self,
        program: &'g Program,
        semantics: &'a mut dyn Semantics,
        mut place: impl FnMut(&str, &Buffer) -> Result<Tensor<'g>>,
    ) -> Result<Evaluator<'a, 'g>> {
        let inputs = self.inputs.iter().map(|(name, data)| {
            let value =
                data.value(name, &program.graph, |it| Ok(semantics.input(place(name, it)?)))?;
            Ok((name.as_str(), value))
        });
        let inputs = inputs.collect::<Result<_>>()?;
        let mut evaluator = Evaluator::new(&self.pipeline, &program.graph, inputs, semantics);
        evaluator.evaluate()?;
        Ok(evaluator)
    }
}
