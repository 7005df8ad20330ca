//! Prints a load as device functions, for a kernel that is not generated here.

use std::cell::RefCell;
use std::ops::Range;

use kernweave_core::graph::View;
use kernweave_core::ops::Lane;
use kernweave_core::planner::{Access, Ordered};
use kernweave_core::provider::fusion::{LoadFunction, LoadRequest, Role};
use kernweave_core::provider::{Layout, Value};
use kernweave_jit::build::{Memory, packed};
use kernweave_jit::ir::{Space, Type};
use kernweave_jit::print::print_array_function;

use super::Lowering;
use super::loads::Demand;
use super::placement::Placement;
use crate::addressing::{Argument, Run, common_multiple};
use crate::cover::Group;
use crate::cursor::{self, Cursor, Reader};
use crate::emit::{self, Emitter};
use crate::frame::Frame;
use crate::matmul::matrix_run;
use crate::operand::{Operand, WIDEST_ACCESS};
use crate::region::Region;

/// Any number above one, since a lone thread would be given a CPU's 64-bit positions.
const THREADS: usize = 32;
/// What a run may keep in registers between its two functions.
const MOST_WORDS: usize = 64;

pub(crate) fn load_function<'g>(
    graph: &'g Ordered,
    request: &LoadRequest<'_, 'g>,
) -> Option<LoadFunction<'g>> {
    let LoadRequest { name, fusion, input, .. } = *request;
    let group = Group {
        graph,
        fusion: fusion.clone(),
        stages: Vec::new(),
        needs_simd: false,
        has_fragments: true,
    };
    let (tasks, shape) = (Vec::from_iter(group.tasks()), input.layout().shape());
    let mut lowering = Lowering::new(&group, &tasks, shape);
    // How often its caller repeats it is for the tuner to weigh.
    let load = lowering.load(input, &Placement::of(Frame::Product(shape)), Demand::Once)?;
    let (accesses, region) = lowering.finish(&tasks)?;

    let strides = region.operands[load].layout.strides();
    let is_contiguous = |axis: &&usize| strides[shape.len() - 2 + **axis] == 1;
    let axis = *request.axes.iter().find(is_contiguous).unwrap_or(&request.axes[0]);
    let run = common_multiple([wanted_run(&region, load, request), shape[shape.len() - 2 + axis]]);
    let printer = RunPrinter { region: &region, load, axis, run, slots: RefCell::default() };
    let source =
        printer.fetch(&format!("fetch_{name}")) + &printer.decode(&format!("decode_{name}"));

    let inputs = fusion.inputs(&[Role::Load, Role::Core]);
    let within_an_input = |Access { view, .. }: Access| {
        let holds = |it: &Value<'g>| {
            let input = graph.task(it.task().id()).inputs[it.index()].view();
            input.is_some_and(|input| contains(input, &view))
        };
        let input = inputs.iter().copied().find(holds)?;
        Some((input, view.layout.offset() - input.layout().offset()))
    };
    let operands = accesses.into_iter().flatten().map(within_an_input).collect::<Option<_>>()?;
    Some(LoadFunction { source, operands, axis, run, words: printer.words() })
}

/// Evaluates a load twice: for its accesses alone, and then with those in registers.
struct RunPrinter<'r> {
    region: &'r Region,
    load: usize,
    axis: usize,
    run: usize,
    slots: RefCell<Vec<Slot>>,
}

/// The words that hold the `len` elements of one access.
struct Slot {
    access: cursor::Access,
    ty: Type,
    len: usize,
    words: Range<usize>,
}

impl RunPrinter<'_> {
    fn fetch(&self, name: &str) -> String {
        self.function(name, true, |emitter, words, evaluate| {
            evaluate(&|access, read| {
                let lanes = read();
                let values = Vec::from_iter(lanes.iter().flat_map(|lane| lane.parts()));
                let (ty, len, first) = (values[0].ty(), values.len(), self.words());
                let end = first + (len * ty.bytes()).div_ceil(4);
                if ty != Type::Bool && ty.bytes() <= 4 && len == lanes.len() && end <= MOST_WORDS {
                    for (nth, part) in (first..).zip(values.chunks(4 / ty.bytes())) {
                        words.store(emitter.builder.integer(Type::U32, nth), &[packed(part)]);
                    }
                    self.slots.borrow_mut().push(Slot { access, ty, len, words: first..end });
                }
                lanes
            });
        })
    }

    fn decode(&self, name: &str) -> String {
        let result =
            Operand::scratch(self.region.operands[self.load].dtype, Layout::dense(&[self.run]));
        self.function(name, false, |emitter, words, evaluate| {
            let number = |it| emitter.builder.integer(Type::U32, it);
            let lanes = evaluate(&|access, read| {
                let slots = self.slots.borrow();
                let Some(Slot { ty, len, words: own, .. }) =
                    slots.iter().find(|it| it.access == access)
                else {
                    return read();
                };
                let (own, in_word) = (
                    Vec::from_iter(own.clone().map(|nth| words.load(number(nth)))),
                    4 / ty.bytes(),
                );
                (0..*len)
                    .map(|nth| Lane::Real(own[nth / in_word].part(*ty, nth % in_word)))
                    .collect()
            });
            let whole = Run { start: number(0), stride: 1, count: self.run, multiple: self.run };
            Argument::declare(emitter.builder, &result).store(whole, &lanes);
        })
    }

    /// Its `body` is given the words, and a way to evaluate the run at the coordinates.
    fn function(
        &self,
        name: &str,
        fills_words: bool,
        body: impl for<'b> FnOnce(&Emitter<'b>, Memory<'b>, &dyn Fn(Reader<'_, 'b>) -> Vec<Lane<'b>>),
    ) -> String {
        let Self { region, axis, run, .. } = *self;
        let (batch, sizes) = region.shape.split_at(region.shape.len() - 2);
        let kernel = emit::launch(region, 1, THREADS, |emitter| {
            let builder = emitter.builder;
            let given = builder.array(Space::Argument { writable: false }, Type::U32, 3);
            let words =
                builder.array(Space::Argument { writable: fills_words }, Type::U32, MOST_WORDS);
            let coordinate = |nth: usize, size: usize, step: usize| {
                let given = given.load(builder.integer(Type::U32, nth)).cast(emitter.index);
                (given / step).at_most(size / step - 1) * step
            };
            let matrix = coordinate(0, batch.iter().product(), 1);
            let at =
                [0, 1].map(|it| coordinate(1 + it, sizes[it], if it == axis { run } else { 1 }));
            let locate = |_, operand: &Operand| matrix_run(operand, matrix, at, axis, run);
            body(emitter, words, &|reader| {
                Cursor::new(emitter, run, &locate).reading_by(reader).load(self.load)
            });
        });
        print_array_function(name, &kernel)
    }

    fn words(&self) -> usize {
        self.slots.borrow().last().map_or(0, |slot| slot.words.end)
    }
}

/// Enough elements to fill a wide access to the largest tensor, which may hold several in a byte.
fn wanted_run(region: &Region, load: usize, request: &LoadRequest<'_, '_>) -> usize {
    match region.operands[region.largest_part(load)].dtype {
        codes if codes.is_integer() || codes.size() == 1 => request.longest_run,
        _ => request.longest_run.min(WIDEST_ACCESS / request.input.dtype().size()),
    }
}

fn contains(whole: &View, part: &View) -> bool {
    let [ours, theirs] = [whole, part].map(|it| it.layout.span());
    (whole.storage, whole.dtype) == (part.storage, part.dtype)
        && ours.start <= theirs.start
        && theirs.end <= ours.end
}
