//! Writes an epilogue's tasks as the device function `epilogue`, and lists its operands.

mod viewed;

use kernweave_provider::fusion::Role::{Core, Load, Store};
use kernweave_provider::{DType, GraphView, Task, Value};

use super::Spans;
use super::growth::{Epilogue, combine_of};
use crate::axes::Axes;
use crate::epilogue::{Combine, EpilogueOperand, MAX_EPILOGUE_OPERANDS, Role};

const NO_STRIDES: &str = "strides cannot express the result's rows";

/// It takes each product's accumulator, then the inputs, the outputs and what the totals combine.
pub(super) struct Function<'g> {
    pub source: String,
    pub operands: Vec<(Value<'g>, EpilogueOperand)>,
    pub spans: Spans,
}

type Typed<'g> = (Value<'g>, DType);

impl<'g> Epilogue<'g> {
    pub fn function(&self, graph: GraphView<'g>, sum_type: DType) -> Result<Function<'g>, String> {
        let writer = Writer { graph, epilogue: self, sum_type, operands: Vec::new() };
        let function = match &self.views {
            None => writer.in_one_frame(),
            Some(views) => writer.through_views(views),
        }?;
        let fits = function.operands.len() <= MAX_EPILOGUE_OPERANDS;
        fits.then_some(function).ok_or_else(|| "the epilogue has too many operands".to_owned())
    }
}

struct Writer<'a, 'g> {
    graph: GraphView<'g>,
    epilogue: &'a Epilogue<'g>,
    sum_type: DType,
    operands: Vec<(Value<'g>, EpilogueOperand)>,
}

impl<'g> Writer<'_, 'g> {
    fn in_one_frame(mut self) -> Result<Function<'g>, String> {
        let Epilogue { fusion, rescaled, span, .. } = self.epilogue;
        let reductions = Vec::from_iter(fusion.tasks().filter(|&task| combine_of(task).is_some()));
        let (totals, of_spans) =
            if span.is_some() { (vec![], reductions) } else { (reductions, vec![]) };
        let is_total = |task: &Task<'g>| totals.contains(task) || rescaled.concat().contains(task);
        let is_map = |task: &Task<'g>| {
            fusion.role(*task) != Some(Core) && !is_total(task) && !of_spans.contains(task)
        };
        let maps = Vec::from_iter(fusion.tasks().filter(is_map));
        let (mut inputs, mut outputs) = (fusion.inputs(&[Load, Store]), fusion.outputs());
        // What a span's result is broadcast to is no exact read of it.
        inputs.retain(|input| input.writers().iter().all(|it| fusion.role(it.task()).is_none()));
        outputs.retain(|output| !is_total(&output.task()));
        for (values, role) in [(&inputs, Role::Input), (&outputs, Role::Output)] {
            for &value in values {
                self.add(value, role, self.epilogue.axes(value))?;
            }
        }

        let mut results = as_stored(&outputs);
        let mut add_total = |task: Task<'g>, of: Task<'g>| {
            let (combine, over) = self.epilogue.total(task).expect("it is a total");
            results.push((of.inputs()[0], DType::F32));
            task.results().into_iter().zip([combine, Combine::Positions]).try_for_each(
                |(result, combine)| {
                    self.add(result, Role::Total(combine, over), Some(Default::default()))
                },
            )
        };
        for &task in totals.iter().filter(|task| !rescaled.concat().contains(task)) {
            add_total(task, task)?;
        }
        for &[max, .., sum] in rescaled {
            add_total(sum, max)?;
            add_total(max, max)?;
        }
        let mut parameters = self.first_parameters(&inputs);
        parameters.extend(of_spans.iter().map(|task| (task.results()[0], DType::F32)));
        results.extend(of_spans.iter().map(|task| (task.inputs()[0], DType::F32)));
        let source = self.print("epilogue", &maps, &parameters, &results)?;
        let combines = of_spans.into_iter().filter_map(combine_of).collect();
        Ok(Function {
            source,
            operands: self.operands,
            spans: Spans { columns: span.unwrap_or(0), combines },
        })
    }

    fn add(&mut self, value: Value<'g>, role: Role, axes: Option<[Axes; 2]>) -> Result<(), String> {
        self.operands.push((value, EpilogueOperand::new(value, role, axes.ok_or(NO_STRIDES)?, 0)));
        Ok(())
    }

    fn first_parameters(&self, inputs: &[Value<'g>]) -> Vec<Typed<'g>> {
        let sums =
            self.epilogue.products.iter().map(|product| (product.results()[0], self.sum_type));
        sums.chain(as_stored(inputs)).collect()
    }

    fn print(
        &self,
        name: &str,
        tasks: &[Task<'g>],
        parameters: &[Typed<'g>],
        results: &[Typed<'g>],
    ) -> Result<String, String> {
        let graph =
            if self.epilogue.span.is_some() { self.graph.through_views() } else { self.graph };
        graph
            .device_function(name, tasks, parameters, results)
            .map_err(|error| error.problem().to_owned())
    }
}

fn as_stored<'g>(values: &[Value<'g>]) -> Vec<Typed<'g>> {
    values.iter().map(|&value| (value, value.dtype())).collect()
}
