//! A pipeline whose inputs have named sizes, from which a job or a graph is made for any values of them.

use std::ops::RangeInclusive;
use std::sync::Arc;

use kernweave::{DType, Device, Graph, Number, Options, Plan, Sizes};

use super::input::draw;
use super::shape::Shape;
use super::{AsWritten, Data, Evaluator, Input, Pipeline, Size, Value, mistake};
use crate::Result;
use crate::program::result_port;

#[derive(Debug)]
pub struct Template {
    pub pipeline: Arc<Pipeline>,
    pub sizes: Vec<Size>,
    inputs: Vec<(String, Supply)>,
}

#[derive(Debug)]
enum Supply {
    /// The same at all sizes.
    Loaded(Data),
    Drawn(DType, Shape),
}

impl Template {
    pub fn load(
        pipeline: Pipeline,
        device: &Device,
        inputs: &[Input<'_>],
        sizes: &[Size],
    ) -> Result<Self> {
        sizes.iter().try_for_each(|size| check_use(size.name(), &pipeline, inputs))?;
        let supply = |input: &Input<'_>| {
            let supply = match input.with_named_axes() {
                Some((dtype, shape)) => Supply::Drawn(dtype, shape.clone()),
                None => Supply::Loaded(input.load(device)?),
            };
            Ok((input.name().to_owned(), supply))
        };
        let inputs = inputs.iter().map(supply).collect::<Result<_>>()?;
        Ok(Self { pipeline: Arc::new(pipeline), sizes: sizes.to_vec(), inputs })
    }

    /// The data for each name that the pipeline may read, the sizes included.
    pub fn data(&self, device: &Device, values: &Sizes) -> Result<Vec<(String, Data)>> {
        let inputs = self.inputs.iter().map(|(name, supply)| {
            let data = match supply {
                Supply::Loaded(data) => data.clone(),
                Supply::Drawn(dtype, shape) => draw(name, *dtype, &shape.at(values)?, device)
                    .map(Data::Buffer)
                    .map_err(|error| error.within(format!("input `{name}`")))?,
            };
            Ok((name.clone(), data))
        });
        let sizes = literals(values).map(|(name, it)| Ok((name.to_owned(), Data::Number(it))));
        inputs.chain(sizes).collect()
    }

    /// Adds the pipeline to `graph` as a [`Program`](super::Program) has it, and needs no data.
    pub fn build(&self, graph: &Graph, outputs: &[impl AsRef<str>], values: &Sizes) -> Result<()> {
        let inputs = self.inputs.iter().map(|(name, supply)| {
            let value = match supply {
                Supply::Loaded(data) => {
                    data.value(name, graph, |it| Ok(graph.input(name, it.dtype(), it.shape())))?
                }
                Supply::Drawn(dtype, shape) => {
                    Value::Tensor(graph.input(name, *dtype, shape.at(values)?))
                }
            };
            Ok((name.as_str(), value))
        });
        let sizes = literals(values).map(|(name, it)| Ok((name, Value::Literal(it))));
        let (inputs, semantics) = (inputs.chain(sizes).collect::<Result<_>>()?, &mut AsWritten);
        let mut evaluator = Evaluator::new(&self.pipeline, graph, inputs, semantics);
        evaluator.evaluate()?;
        for name in outputs.iter().map(AsRef::as_ref) {
            graph.output(&result_port(name), evaluator.result(name)?);
        }
        Ok(())
    }

    pub fn free_sizes(&self) -> impl Iterator<Item = (&str, RangeInclusive<usize>)> {
        self.sizes.iter().filter_map(|size| Some((size.name(), size.free_bounds()?)))
    }

    /// One plan for all values of the free sizes.
    pub fn compile(
        self: &Arc<Self>,
        device: &Device,
        outputs: Vec<String>,
        options: &Options,
    ) -> kernweave::Result<Plan> {
        let (template, asked) = (self.clone(), Size::asked(&self.sizes));
        device.compile_sized(&Vec::from_iter(self.free_sizes()), options, move |graph, free| {
            let built = template.build(graph, &outputs, &asked.changed(free.iter()));
            built.map_err(|error| error.into_library())
        })
    }
}

fn literals(values: &Sizes) -> impl Iterator<Item = (&str, Number)> {
    values.iter().map(|(name, value)| (name, Number::Int(value as i128)))
}

fn check_use(size: &str, pipeline: &Pipeline, inputs: &[Input<'_>]) -> Result<()> {
    let mut axes = inputs.iter().filter_map(Input::with_named_axes).flat_map(|it| it.1.names());
    let error = if inputs.iter().any(|input| input.name() == size) {
        mistake(format!("`{size}` is both a size and an input")).with_help("rename one")
    } else if axes.any(|axis| axis == size) || pipeline.reads(size) {
        return Ok(());
    } else {
        mistake(format!("nothing uses the size `{size}`"))
            .with_help(format!("name an axis of a random input with it, as in x=f32:{size}x64"))
    };
    Err(error.bad_usage())
}
