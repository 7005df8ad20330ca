//! Writes an epilogue's tasks as the device function `epilogue`, and lists its operands.

use kernweave_provider::fusion::Role::{Core, Load, Store};
use kernweave_provider::{DType, GraphView, Layout, Task, Value};

use super::Spans;
use super::growth::{Epilogue, combine_of};
use super::views::Views;
use crate::axes::Axes;
use crate::epilogue::{Combine, EpilogueOperand, MAX_EPILOGUE_OPERANDS, Role};
use crate::{WIDEST_ACCESS, in_cuda};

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
                self.add(value, role, self.epilogue.axes(value), 0)?;
            }
        }

        let mut results = as_stored(&outputs);
        let mut add_total = |task: Task<'g>, of: Task<'g>| {
            let (combine, over) = self.epilogue.total(task).expect("it is a total");
            results.push((of.inputs()[0], DType::F32));
            task.results().into_iter().zip([combine, Combine::Positions]).try_for_each(
                |(result, combine)| {
                    self.add(result, Role::Total(combine, over), Some(Default::default()), 0)
                        .map(drop)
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

    /// The first tasks, once for each half if there are pairs, hand values to a function for each frame.
    fn through_views(mut self, views: &Views<'g>) -> Result<Function<'g>, String> {
        let (fusion, outputs) = (&self.epilogue.fusion, self.epilogue.fusion.outputs());
        let outputs_of = |tasks: &[Task<'g>]| {
            Vec::from_iter(outputs.iter().copied().filter(|it| tasks.contains(&it.task())))
        };
        let later = views.frames.iter().flat_map(|(_, tasks)| tasks).flat_map(|task| task.inputs());
        let handed = distinct(later.filter_map(|input| views.handed_over(input)));
        let name = |half: usize, result: Value<'g>| {
            format!("half{half}_{}", handed.iter().take_while(|it| !it.coincides(result)).count())
        };
        let (inputs, first) =
            (views.first.inputs(&[Load, Store]), Vec::from_iter(views.first.tasks()));
        let results = [as_stored(&outputs_of(&first)), in_registers(&handed)].concat();
        let maps =
            Vec::from_iter(views.first.tasks().filter(|&it| views.first.role(it) != Some(Core)));
        let mut source =
            self.print("before_views", &maps, &self.first_parameters(&inputs), &results)?;

        let sums = self.epilogue.products.len() * if views.paired.is_some() { 2 } else { 1 };
        let mut body = String::new();
        for half in 0..=usize::from(views.paired.is_some()) {
            let own = if views.paired.is_some() { half..half + 1 } else { 0..sums };
            let mut arguments = Vec::from_iter(own.map(|nth| format!("sum{nth}")));
            for (values, role) in [(&inputs, Role::Input), (&outputs_of(&first), Role::Output)] {
                for &value in values {
                    arguments.push(self.add_half(views, value, role, half)?);
                }
            }
            for (result, dtype) in in_registers(&handed) {
                body += &format!("    {} {};\n", in_cuda(dtype), name(half, result));
                arguments.push(name(half, result));
            }
            body += &format!("    before_views({});\n", arguments.join(", "));
        }

        for (nth, (frame, tasks)) in views.frames.iter().enumerate() {
            let read = distinct(tasks.iter().flat_map(|task| task.inputs()));
            let (at_hand, mut inputs): (Vec<_>, Vec<_>) =
                read.into_iter().partition(|&input| views.handed_over(input).is_some());
            inputs.retain(|&input| input.literal().is_none() && !fusion.computes(input));
            let argument =
                |&input: &Value<'g>| Some(name(views.frame(input)?.1, views.handed_over(input)?));
            let mut arguments = Vec::from_iter(at_hand.iter().filter_map(argument));
            for (values, role) in [(&inputs, Role::Input), (&outputs_of(tasks), Role::Output)] {
                for &value in values {
                    arguments.push(self.add(
                        value,
                        role,
                        views.axes(frame, value),
                        frame.columns.start,
                    )?);
                }
            }
            let (called, parameters) =
                (format!("view{nth}"), [in_registers(&at_hand), as_stored(&inputs)]);
            source += &self.print(
                &called,
                tasks,
                &parameters.concat(),
                &as_stored(&outputs_of(tasks)),
            )?;
            body += &format!("    {called}({});\n", arguments.join(", "));
        }

        let mut parameters =
            Vec::from_iter((0..sums).map(|nth| format!("{} sum{nth}", self.sum_type)));
        for (role, reference) in [(Role::Input, ""), (Role::Output, "&")] {
            let operands = self.operands.iter().enumerate().filter(|(_, it)| it.1.role == role);
            parameters.extend(
                operands
                    .map(|(nth, it)| format!("{} {reference}operand{nth}", in_cuda(it.1.dtype))),
            );
        }
        source += &format!("KW_INLINE void epilogue({}) {{\n{body}}}\n", parameters.join(", "));
        Ok(Function { source, operands: self.operands, spans: Spans::default() })
    }

    /// Lists an operand whose columns start at the product's `first`, and gives its parameter's name.
    fn add(
        &mut self,
        value: Value<'g>,
        role: Role,
        axes: Option<[Axes; 2]>,
        first: usize,
    ) -> Result<String, String> {
        let ([rows, columns], alignment) =
            (axes.ok_or(NO_STRIDES)?, value.alignment().min(WIDEST_ACCESS));
        let dtype = value.dtype();
        let operand = EpilogueOperand { role, dtype, rows, columns, first, offset: 0, alignment };
        self.operands.push((value, operand));
        Ok(format!("operand{}", self.operands.len() - 1))
    }

    /// The same for one `half` of an operand of the first tasks, or for all of it if there are no pairs.
    fn add_half(
        &mut self,
        views: &Views<'g>,
        value: Value<'g>,
        role: Role,
        half: usize,
    ) -> Result<String, String> {
        let Some(run) = views.paired else {
            return self.add(value, role, self.epilogue.axes(value), 0);
        };
        let size @ [rows, columns] = self.epilogue.size();
        let whole = Layout::dense(&size);
        let layout = views.half(run, half).through(&whole, value.layout()).ok_or(NO_STRIDES)?;
        let name = self.add(value, role, Axes::split(&layout, [rows, columns / 2]), 0)?;
        self.operands.last_mut().expect("it was added").1.offset =
            layout.offset() - value.layout().offset();
        Ok(name)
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

fn in_registers<'g>(values: &[Value<'g>]) -> Vec<Typed<'g>> {
    values.iter().map(|&value| (value, value.dtype().computed_in())).collect()
}

fn distinct<'g>(values: impl Iterator<Item = Value<'g>>) -> Vec<Value<'g>> {
    values.fold(Vec::new(), |mut found, value| {
        found.extend(found.iter().all(|known| !known.coincides(value)).then_some(value));
        found
    })
}
