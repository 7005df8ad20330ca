//! A pipeline, with its inputs on a device.

use kernweave::{Buffer, Device, Number, Tensor};

use super::{AsWritten, Data, Evaluator, Input, Pipeline, Semantics, Value};
use crate::Result;
use crate::program::Program;

/// Below this an output of its own costs little, and the plan is the one that `explain` shows.
const IN_PLACE_BYTES: usize = 64 << 20;

/// A pipeline, with its inputs on a device.
#[derive(Debug)]
pub struct Job {
    pipeline: Pipeline,
    pub(crate) device: Device,
    pub(crate) inputs: Vec<(String, Data)>,
}

impl Job {
    /// The `inputs` are the data for each name that the pipeline reads.
    pub fn new(
        pipeline: Pipeline,
        device: &Device,
        inputs: impl IntoIterator<Item = (impl Into<String>, Data)>,
    ) -> Self {
        let inputs = inputs.into_iter().map(|(name, data)| (name.into(), data)).collect();
        Self { pipeline, device: device.clone(), inputs }
    }

    /// As [`new`](Self::new), with the data that INPUT arguments name.
    pub fn load(pipeline: Pipeline, device: &Device, inputs: &[Input<'_>]) -> Result<Self> {
        let inputs = inputs.iter().map(|input| Ok((input.name(), input.load(device)?)));
        Ok(Self::new(pipeline, device, inputs.collect::<Result<Vec<_>>>()?))
    }

    /// What it computes.
    pub fn pipeline(&self) -> &Pipeline {
        &self.pipeline
    }

    /// The program that computes the names in `outputs`. Statements that they do not need are
    /// checked, and never run.
    pub fn program(&self, outputs: &[&str]) -> Result<Program> {
        self.program_with(outputs, &mut AsWritten)
    }

    /// As [`program`](Self::program), for a single run after which the inputs are not needed. The
    /// one result of an element-wise pipeline is written over an input of its type and shape, if
    /// that has 64 MiB or more. No other input may share that one's memory.
    pub fn program_in_place(&self, outputs: &[&str]) -> Result<Program> {
        let apart = self.program(outputs)?;
        let [output] = &apart.outputs()[..] else { return Ok(apart) };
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
            let value = match *data {
                Data::Buffer(ref data) => Value::Tensor(semantics.input(place(name, data)?)),
                Data::Sparse(ref matrix) => Value::Sparse(program.graph.sparse(matrix)),
                Data::Number(Number::Float(x)) => Value::Tensor(program.graph.scalar(name, x)),
                // No one type of scalar suits `i8`, `u8` and float tensors alike. A literal does.
                Data::Number(whole) => Value::Literal(whole),
            };
            Ok((name.as_str(), value))
        });
        let inputs = inputs.collect::<Result<_>>()?;
        let mut evaluator = Evaluator::new(&self.pipeline, &program.graph, inputs, semantics);
        evaluator.evaluate()?;
        Ok(evaluator)
    }
}
