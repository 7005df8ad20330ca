//! The function of an epilogue that reads its product through views.

use kernweave_provider::fusion::Role::{Core, Load, Store};
use kernweave_provider::{Layout, Task, Value};

use super::{Function, NO_STRIDES, Typed, Writer, as_stored};
use crate::axes::Axes;
use crate::epilogue::Role;
use crate::fused::indexed::{POSITIONS, TENSOR, VALUES};
use crate::fused::views::{Placement, Views};
use crate::fused::{Indexed, Spans};
use crate::in_cuda;

/// Tasks in one index space, which become one device function.
struct Piece<'g> {
    maps: Vec<Task<'g>>,
    puts: Vec<Task<'g>>,
    /// What they get in registers, what they read from memory, and what the `maps` write there.
    at_hand: Vec<Value<'g>>,
    inputs: Vec<Value<'g>>,
    outputs: Vec<Value<'g>>,
}

impl<'g> Piece<'g> {
    fn new(
        tasks: &[Task<'g>],
        outputs: &[Value<'g>],
        is_at_hand: impl Fn(Value<'g>) -> bool,
    ) -> Self {
        let (puts, maps): (Vec<_>, Vec<_>) = tasks.iter().partition(|it| it.operation() == "put");
        let values = puts.iter().map(|put: &Task<'g>| put.inputs()[VALUES]);
        let is_given = |input: &Value<'g>| {
            input.literal().is_none()
                && input.producer().is_none_or(|it| !maps.contains(&it.task()))
        };
        let read =
            maps.iter().flat_map(|task: &Task<'g>| task.inputs()).chain(values).filter(is_given);
        let (at_hand, inputs) = distinct(read).into_iter().partition(|&it| is_at_hand(it));
        let outputs = outputs.iter().copied().filter(|it| maps.contains(&it.task())).collect();
        Self { maps, puts, at_hand, inputs, outputs }
    }
}

impl<'g> Writer<'_, 'g> {
    /// The first tasks, once for each half if there are pairs, hand values to a function for each frame.
    pub(super) fn through_views(mut self, views: &Views<'g>) -> Result<Function<'g>, String> {
        let outputs = self.epilogue.fusion.outputs();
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

        let parts = views.joined.as_ref().map_or(&[][..], |it| &it.parts);
        let part_name = |part: Value<'g>| {
            format!("part{}", parts.iter().take_while(|it| it.id() != part.id()).count())
        };
        for (nth, (frame, tasks)) in views.frames.iter().enumerate() {
            let piece = Piece::new(tasks, &outputs, |input| views.handed_over(input).is_some());
            let own = Vec::from_iter(parts.iter().copied().filter(|it| tasks.contains(&it.task())));
            source += &self.print_piece(&format!("view{nth}"), &piece, &own)?;
            let argument =
                |&input: &Value<'g>| Some(name(views.frame(input)?.1, views.handed_over(input)?));
            let mut arguments = Vec::from_iter(piece.at_hand.iter().filter_map(argument));
            arguments.extend(self.add_piece(&piece, frame.placement())?);
            for part in own {
                body +=
                    &format!("    {} {};\n", in_cuda(part.dtype().computed_in()), part_name(part));
                arguments.push(part_name(part));
            }
            body += &format!("    view{nth}({});\n", arguments.join(", "));
        }
        if let Some(joined) = &views.joined {
            let piece = Piece::new(&joined.tasks, &outputs, |input| input.coincides(joined.whole));
            source += &self.print_piece("after_concat", &piece, &[])?;
            for (&part, placement) in parts.iter().zip(joined.placements(views)) {
                let arguments =
                    [vec![part_name(part)], self.add_piece(&piece, placement)?].concat();
                body += &format!("    after_concat({});\n", arguments.join(", "));
            }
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

    /// After its outputs, the function gives the values of its `put`s, and then these `parts` of a `concat`.
    fn print_piece(
        &self,
        name: &str,
        piece: &Piece<'g>,
        parts: &[Value<'g>],
    ) -> Result<String, String> {
        let values = Vec::from_iter(piece.puts.iter().map(|put| put.inputs()[VALUES]));
        let parameters = [in_registers(&piece.at_hand), as_stored(&piece.inputs)].concat();
        let results = [as_stored(&piece.outputs), as_stored(&values), in_registers(parts)].concat();
        self.print(name, &piece.maps, &parameters, &results)
    }

    /// Lists the operands for one call of that function, and gives the names of those that it takes.
    fn add_piece(
        &mut self,
        piece: &Piece<'g>,
        placement: Placement<'_>,
    ) -> Result<Vec<String>, String> {
        let mut add = |value: Value<'g>, role, layout: &Layout, indexed| {
            let (axes, offset) = placement.axes(layout).ok_or(NO_STRIDES)?;
            let name = self.add(value, role, Some(axes), placement.frame.columns.start)?;
            let (_, operand) = self.operands.last_mut().expect("it was added");
            (operand.offset, operand.indexed) = (offset, indexed);
            Ok::<_, String>(name)
        };
        let mut names = Vec::new();
        for (values, role) in [(&piece.inputs, Role::Input), (&piece.outputs, Role::Output)] {
            for &value in values {
                names.push(add(value, role, value.layout(), None)?);
            }
        }
        for &put in &piece.puts {
            let (indexed, at_zero) = Indexed::of(put, "put").expect("it is one");
            let [target, positions] = [TENSOR, POSITIONS].map(|nth| put.inputs()[nth]);
            names.push(add(put.results()[0], Role::Output, &at_zero, Some(indexed))?);
            add(positions, Role::Positions, positions.layout(), None)?;
            add(target, Role::Kept, &at_zero, None)?;
        }
        Ok(names)
    }

    /// Lists one `half` of an operand of the first tasks, or all of it if there are no pairs.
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
