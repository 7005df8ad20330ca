//! Prints a load as a device function, for a kernel that is not generated here.

use kernweave_core::graph::View;
use kernweave_core::planner::{Access, Ordered};
use kernweave_core::provider::fusion::{LoadFunction, LoadRequest, Role};
use kernweave_core::provider::{Layout, Value};
use kernweave_jit::build::IntoValue;
use kernweave_jit::ir::{Space, Type};
use kernweave_jit::print::print_array_function;

use super::Lowering;
use super::loads::Demand;
use super::placement::Placement;
use crate::addressing::{Argument, Run, common_multiple};
use crate::cover::Group;
use crate::emit;
use crate::frame::Frame;
use crate::matmul::matrix_run;
use crate::operand::{Operand, WIDEST_ACCESS};
use crate::region::Region;

/// Any number above one, since a lone thread would be given a CPU's 64-bit positions.
const THREADS: usize = 32;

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

    let (sizes, strides) = (*shape.last_chunk::<2>()?, region.operands[load].layout.strides());
    let is_contiguous = |axis: &&usize| strides[shape.len() - 2 + **axis] == 1;
    let axis = *request.axes.iter().find(is_contiguous).unwrap_or(&request.axes[0]);
    let run = common_multiple([wanted_run(&region, request), sizes[axis]]);

    let result = Operand::scratch(input.dtype(), Layout::dense(&[run]));
    let kernel = emit::launch(&region, 1, THREADS, |emitter| {
        let builder = emitter.builder;
        let given = builder.array(Space::Argument { writable: false }, Type::U32, 3);
        let coordinate = |nth: usize, size: usize, step: usize| {
            let given = given.load(builder.integer(Type::U32, nth)).cast(emitter.index);
            (given / step).at_most(size / step - 1) * step
        };
        let matrix = coordinate(0, input.layout().len() / (sizes[0] * sizes[1]), 1);
        let at = [0, 1].map(|it| coordinate(1 + it, sizes[it], if it == axis { run } else { 1 }));
        let lanes = emitter.load(load, run, &|_, it| matrix_run(it, matrix, at, axis, run));
        let whole = Run { start: 0.like(matrix), stride: 1, count: run, multiple: run };
        Argument::declare(builder, &result).store(whole, &lanes);
    });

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
    Some(LoadFunction { source: print_array_function(name, &kernel), operands, axis, run })
}

/// Enough elements to fill a wide access to the largest tensor, which may hold several in a byte.
fn wanted_run(region: &Region, request: &LoadRequest<'_, '_>) -> usize {
    let bytes = |it: &&Operand| it.memory_len().unwrap_or(0) * it.dtype.size();
    match region.operands.iter().max_by_key(bytes).map(|largest| largest.dtype) {
        Some(codes) if codes.is_integer() || codes.size() == 1 => request.longest_run,
        _ => request.longest_run.min(WIDEST_ACCESS / request.input.dtype().size()),
    }
}

fn contains(whole: &View, part: &View) -> bool {
    let [ours, theirs] = [whole, part].map(|it| it.layout.span());
    (whole.storage, whole.dtype) == (part.storage, part.dtype)
        && ours.start <= theirs.start
        && theirs.end <= ours.end
}
