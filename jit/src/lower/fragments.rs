//! Operations on [fragments](crate::ir::fragment), for a device without matrix hardware.

use super::{define, rewrite};
use crate::build::{Builder, Memory, Value, packed};
use crate::ir::fragment::{QUAD, RUNS, SUM_RUN, WarpOp, factor_run};
use crate::ir::{Kernel, Statement, Type, WARP};

/// Builds each operation from shuffles and arithmetic.
pub fn fragments(kernel: &Kernel) -> Option<Kernel> {
    replace(kernel, |_| true)
}

/// The same for all but products, where the device can only multiply.
pub fn row_loads(kernel: &Kernel) -> Option<Kernel> {
    replace(kernel, |op| !matches!(op, WarpOp::Multiply(_)))
}

fn replace(kernel: &Kernel, lacks: fn(WarpOp) -> bool) -> Option<Kernel> {
    if !kernel.contains(|statement| matches!(*statement, Statement::Warp { op, .. } if lacks(op))) {
        return None;
    }
    Some(Builder::rebuild(kernel, |builder, body| {
        let lane = builder.thread_index() % WARP;
        rewrite(builder, body, &mut |statement| {
            let (op, operands, results) = match statement {
                Statement::Warp { op, operands, results } if lacks(op) => (op, operands, results),
                other => return Some(other),
            };
            let operands: Vec<_> = operands.into_iter().map(|it| builder.value(it)).collect();
            let values = match op {
                WarpOp::Multiply(types) => multiply(lane, types, &operands),
                WarpOp::LoadRows { array, transposed } => {
                    load_rows(lane, builder.memory(array), operands[0], transposed)
                }
                WarpOp::Agree => Vec::new(),
            };
            results.into_iter().zip(values).for_each(|(id, value)| define(id, value));
            None
        })
    }))
}

/// A lane fetches its two rows and four columns from the four lanes that hold each.
fn multiply<'b>(lane: Value<'b>, types: [Type; 2], operands: &[Value<'b>]) -> Vec<Value<'b>> {
    let (builder, (factors, sums)) = (lane.builder(), operands.split_at(2 * RUNS));
    let sum_type = sums[0].ty();
    let sums: Vec<_> = sums.iter().map(|&sum| builder.variable(sum)).collect();
    builder.repeat(builder.integer(Type::U32, QUAD), |holder| {
        // The elements of each run of a side, as the holder of this one of the first eight lines has them.
        let fetch = |side: usize, line: Value<'b>| {
            let (runs, from) = (&factors[side * RUNS..][..RUNS], line * QUAD + holder);
            let fetched = runs.iter().map(|run| elements(run.shuffle(from), types[side], sum_type));
            fetched.collect::<Vec<_>>()
        };
        let rows = fetch(0, lane / QUAD);
        let columns = [0, 1].map(|nth| fetch(1, lane % QUAD * SUM_RUN + nth));
        for (nth, sum) in sums.iter().enumerate() {
            // Odd runs are eight lines further on, and the last two are the far half of a line.
            let (row, column) = (nth / SUM_RUN % 2, nth / SUM_RUN / 2);
            let pairs = [0, 2].into_iter().flat_map(|half| {
                rows[row + half].iter().zip(&columns[nth % SUM_RUN][column + half])
            });
            sum.set(pairs.fold(sum.get(), |sum, (&a, &b)| sum + a * b));
        }
    });
    sums.iter().map(|sum| sum.get()).collect()
}

fn elements(run: Value<'_>, ty: Type, sum_type: Type) -> Vec<Value<'_>> {
    (0..factor_run(ty)).map(|nth| run.part(ty, nth).cast(sum_type)).collect()
}

fn load_rows<'b>(
    lane: Value<'b>,
    array: Memory<'b>,
    index: Value<'b>,
    transposed: bool,
) -> Vec<Value<'b>> {
    let (index, in_item) = (index.cast(Type::U32), size_of::<u16>() / array.ty().bytes());
    // The first element of each item. All come before any load, so that the shuffles are together.
    let item = |nth: usize| {
        let (down, across) = (lane / QUAD, lane % QUAD * 2 + nth % 2);
        let (row, column) = if transposed { (across, down) } else { (down, across) };
        index.shuffle(row + nth / 2 * 8) + column * in_item
    };
    let items: Vec<_> = (0..2 * RUNS).map(item).collect();
    let load = |&first: &Value<'b>| (0..in_item).map(move |nth| array.load(first + nth));
    items.chunks(2).map(|pair| packed(&Vec::from_iter(pair.iter().flat_map(load)))).collect()
}
