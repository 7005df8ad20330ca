//! The function of an epilogue that reads its product through views.
//!
//! The first tasks make one device function, and each later task another. `epilogue` calls each once
//! for each of its parts, and hands their results on in variables.

use kernweave_provider::fusion::Role::{Core, Load, Store};
use kernweave_provider::{Layout, Task, Value};

use super::{Function, NO_STRIDES, Typed, Writer, as_stored};
use crate::epilogue::{EpilogueOperand, Role};
use crate::fused::indexed::{POSITIONS, TENSOR, VALUES};
use crate::fused::part::Part;
use crate::fused::views::{Source, Viewer, Views};
use crate::fused::{Indexed, Spans};
use crate::in_cuda;

/// The source so far.
struct Calls<'g> {
    /// The epilogue's, and the results that later tasks read.
    outputs: Vec<Value<'g>>,
    handed_on: Vec<Value<'g>>,
    functions: String,
    body: String,
}

/// What a function's tasks read from memory, write there, and hand on.
struct Tensors<'g> {
    inputs: Vec<Value<'g>>,
    outputs: Vec<Value<'g>>,
    handed_on: Vec<Value<'g>>,
}

impl<'g> Calls<'g> {
    fn tensors(&self, inputs: Vec<Value<'g>>, tasks: &[Task<'g>]) -> Tensors<'g> {
        let own = |all: &[Value<'g>]| {
            all.iter().copied().filter(|it| tasks.contains(&it.task())).collect()
        };
        Tensors { inputs, outputs: own(&self.outputs), handed_on: own(&self.handed_on) }
    }

    fn variable(&self, (result, part): Source<'g>) -> String {
        format!(
            "result{}_{part}",
            self.handed_on.iter().take_while(|it| it.id() != result.id()).count()
        )
    }

    /// Calls the function `name` for the `nth` part of its tasks, with variables for what it hands on.
    fn call(&mut self, name: &str, mut arguments: Vec<String>, tensors: &Tensors<'g>, nth: usize) {
        self.body += "    ";
        for (result, dtype) in in_registers(&tensors.handed_on) {
            arguments.push(self.variable((result, nth)));
            self.body += &format!("{} {}; ", in_cuda(dtype), self.variable((result, nth)));
        }
        self.body += &format!("{name}({});\n", arguments.join(", "));
    }
}

impl<'g> Tensors<'g> {
    fn results(&self) -> Vec<Typed<'g>> {
        [as_stored(&self.outputs), in_registers(&self.handed_on)].concat()
    }
}

impl<'g> Writer<'_, 'g> {
    pub(super) fn through_views(mut self, views: &Views<'g>) -> Result<Function<'g>, String> {
        let sources = views.viewers.iter().flat_map(|it| &it.at_hand).flat_map(|it| &it.1);
        let mut calls = Calls {
            outputs: self.epilogue.fusion.outputs(),
            handed_on: distinct(sources.map(|it| it.0)),
            functions: String::new(),
            body: String::new(),
        };
        let sums = self.call_first(&mut calls, views)?;
        for (nth, viewer) in views.viewers.iter().enumerate() {
            let call = if viewer.is_put() { Self::call_put } else { Self::call_map };
            call(&mut self, &mut calls, &format!("view{nth}"), viewer)?;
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
        let Calls { functions, body, .. } = calls;
        let source =
            format!("{functions}KW_INLINE void epilogue({}) {{\n{body}}}\n", parameters.join(", "));
        Ok(Function { source, operands: self.operands, spans: Spans::default() })
    }

    /// Gives the number of accumulators that they take.
    fn call_first(&mut self, calls: &mut Calls<'g>, views: &Views<'g>) -> Result<usize, String> {
        let mut tasks = Vec::from_iter(views.first.tasks());
        let tensors = calls.tensors(views.first.inputs(&[Load, Store]), &tasks);
        tasks.retain(|&it| views.first.role(it) != Some(Core));
        let (name, products) = ("before_views", self.epilogue.products.len());
        calls.functions += &self.print(
            name,
            &tasks,
            &self.first_parameters(&tensors.inputs),
            &tensors.results(),
        )?;
        for (nth, half) in views.halves.iter().enumerate() {
            let sums = (nth * products..).take(products).map(|it| format!("sum{it}"));
            calls.call(
                name,
                sums.chain(self.add_tensors(&tensors, half)?).collect(),
                &tensors,
                nth,
            );
        }
        Ok(products * views.halves.len())
    }

    fn call_map(
        &mut self,
        calls: &mut Calls<'g>,
        name: &str,
        viewer: &Viewer<'g>,
    ) -> Result<(), String> {
        let read = distinct(viewer.task.inputs().into_iter().filter(|it| it.literal().is_none()));
        let (at_hand, inputs): (Vec<_>, _) =
            read.into_iter().partition(|&it| viewer.has_at_hand(it));
        let tensors = calls.tensors(inputs, &[viewer.task]);
        let parameters = [in_registers(&at_hand), as_stored(&tensors.inputs)].concat();
        calls.functions += &self.print(name, &[viewer.task], &parameters, &tensors.results())?;
        for (nth, part) in viewer.parts.iter().enumerate() {
            let given =
                viewer.at_hand.iter().filter(|it| at_hand.iter().any(|own| own.id() == it.0.id()));
            let variables = given.map(|(_, sources)| calls.variable(sources[nth]));
            let arguments = variables.chain(self.add_tensors(&tensors, part)?).collect();
            calls.call(name, arguments, &tensors, nth);
        }
        Ok(())
    }

    /// Its function only rounds the values to their type.
    fn call_put(
        &mut self,
        calls: &mut Calls<'g>,
        name: &str,
        viewer: &Viewer<'g>,
    ) -> Result<(), String> {
        let (indexed, at_zero) = Indexed::of(viewer.task, "put").expect("it is one");
        let [target, positions, values] =
            [TENSOR, POSITIONS, VALUES].map(|nth| viewer.task.inputs()[nth]);
        calls.functions +=
            &self.print(name, &[], &in_registers(&[values]), &as_stored(&[values]))?;
        for (part, &source) in viewer.parts.iter().zip(&viewer.at_hand[0].1) {
            let output = self.add_part(viewer.task.results()[0], Role::Output, &at_zero, part)?;
            self.operands.last_mut().expect("it was added").1.indexed = Some(indexed);
            self.add_part(positions, Role::Positions, positions.layout(), part)?;
            calls.body += &format!("    {name}({}, {output});\n", calls.variable(source));
        }
        self.add_part(target, Role::Kept, &at_zero, &viewer.parts[0]).map(drop)
    }

    /// Lists the operands of one call, and gives their names.
    fn add_tensors(&mut self, tensors: &Tensors<'g>, part: &Part) -> Result<Vec<String>, String> {
        let inputs = tensors.inputs.iter().map(|&it| (it, Role::Input));
        let all = inputs.chain(tensors.outputs.iter().map(|&it| (it, Role::Output)));
        all.map(|(value, role)| self.add_part(value, role, value.layout(), part)).collect()
    }

    /// Lists a `part` of a `value` that has this `layout` over its task, unless that is an input already.
    fn add_part(
        &mut self,
        value: Value<'g>,
        role: Role,
        layout: &Layout,
        part: &Part,
    ) -> Result<String, String> {
        let (axes, offset) = part.axes(layout).ok_or(NO_STRIDES)?;
        let operand = EpilogueOperand {
            offset,
            ..EpilogueOperand::new(value, role, axes, part.columns.start)
        };
        let is_same = |it: &(Value<'g>, EpilogueOperand)| {
            role == Role::Input && it.1 == operand && it.0.coincides(value)
        };
        let known = self.operands.iter().position(is_same);
        self.operands.extend(known.is_none().then_some((value, operand)));
        Ok(format!("operand{}", known.unwrap_or(self.operands.len() - 1)))
    }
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
