//! Maps, stencils and reductions over operands in any order, at sizes that reach tiles, clusters and split rows.

use kernweave::prelude::*;
use kernweave::provider::Layout;
use rand::RngExt;
use rand::seq::SliceRandom;

use crate::support::*;

cases! {
    EVERY: operands_in_different_orders_meet, a_stencil_reads_its_neighbours, statistics_are_used_along_any_axes;
}

/// A tensor and its values in row-major order. They are small whole numbers, so every sum is exact.
struct Twin<'g> {
    tensor: Tensor<'g>,
    values: Vec<f64>,
}

/// Its axes lie in a random order, and one may start an element in.
fn shuffled<'g>(
    device: &Device,
    graph: &'g Graph,
    random: &mut Random,
    dtype: DType,
    shape: [usize; 3],
) -> Twin<'g> {
    let (mut order, mut padded, cut) = ([0, 1, 2], shape, random.random_range(0..9));
    order.shuffle(random);
    padded.iter_mut().skip(cut).take(1).for_each(|size| *size += 1);
    let (stored, back) = (
        order.map(|axis| padded[axis]),
        [0, 1, 2].map(|axis| order.iter().position(|&it| it == axis).unwrap()),
    );
    let (data, strides) = (
        draw(random, DType::I8, &stored, 9.0),
        back.map(|nth| Layout::dense(&stored).strides()[nth]),
    );
    let whole = graph.buffer(&upload(device, dtype, &stored, &data)).permute(back);
    let layout =
        Layout::from_axes(shape.into_iter().zip(strides), strides.get(cut).copied().unwrap_or(0));
    let tensor = if cut < 3 { whole.slice(cut, 1..) } else { whole };
    Twin { tensor, values: (0..layout.len()).map(|at| data[layout.position(at)]).collect() }
}

/// One of a little over `len` elements, with short, odd and round sizes in any place.
fn shape_of(random: &mut Random, len: usize) -> [usize; 3] {
    let [a, b] = [(); 2].map(|()| pick(random, &[1, 2, 3, 8, 12, 33, 64, 72]));
    let mut shape = [a, b, len.div_ceil(a * b).next_multiple_of(pick(random, &[1, 8, 8]))];
    shape.shuffle(random);
    shape
}

fn rounds(device: &Device, count: u64) -> std::ops::Range<u64> {
    seeds(if compiles_slowly(device) { count / 4 } else { count })
}

fn operands_in_different_orders_meet(device: &Device) {
    use DType::{BF16, C32, F16, F32, I8, I16, I64};
    for seed in rounds(device, 28) {
        let (graph, random) = (Graph::new(), &mut random(seed));
        let (dtype, shape) = (
            [F32, F16, I8, I64, BF16, I16, C32][seed as usize % 7],
            shape_of(random, 1024 * capabilities(device).units),
        );
        let [a, b] = [(); 2].map(|()| shuffled(device, &graph, random, dtype.real(), shape));
        let c = shuffled(device, &graph, random, I8, shape);
        // The second term is a load, since it is computed in another order than it is read in.
        let turned = (-b.tensor.permute([2, 0, 1])).permute([1, 2, 0]);
        let y = (a.tensor - turned + c.tensor.cast(dtype.real())).cast(dtype);
        let sums = (0..a.values.len()).flat_map(|at| {
            [a.values[at] + b.values[at] + c.values[at], 0.0].into_iter().take(dtype.parts())
        });
        let target = shuffled(device, &graph, random, dtype.real(), shape).tensor;
        graph.output("y", y);
        target.assign(a.tensor);
        graph.output("assigned", target);
        let mut plan = jit(device, &graph);
        assert_same(
            &run_for_y(&mut plan),
            &Vec::from_iter(sums),
            (seed, dtype, shape, plan.explain()),
        );
        assert_same(&output_values(&plan, "assigned"), &a.values, (seed, dtype, shape));
    }
}

fn a_stencil_reads_its_neighbours(device: &Device) {
    for seed in rounds(device, 8) {
        let (graph, random) = (Graph::new(), &mut random(seed));
        let (dtype, inner) = (
            [DType::F32, DType::F16][seed as usize % 2],
            shape_of(random, 1024 * capabilities(device).units),
        );
        let shape = inner.map(|size| size + 2);
        let u = shuffled(device, &graph, random, dtype, shape);
        let corners = [[0, 1, 1], [2, 1, 1], [1, 0, 1], [1, 2, 1], [1, 1, 0], [1, 1, 2]];
        let window = |corner: [usize; 3]| {
            (0..3)
                .fold(u.tensor, |it, axis| it.slice(axis, corner[axis]..corner[axis] + inner[axis]))
        };
        graph.output(
            "y",
            corners.into_iter().fold(window([1; 3]) * -6, |sum, corner| sum + window(corner)),
        );

        let whole = Layout::dense(&shape);
        let inside = Layout::from_axes(inner.into_iter().zip(whole.strides().iter().copied()), 0);
        let at = |nth: usize, [a, b, c]: [usize; 3]| {
            u.values[inside.position(nth) + (a * shape[1] + b) * shape[2] + c]
        };
        let sum = |nth| {
            corners.iter().map(|&corner| at(nth, corner)).sum::<f64>() - 6.0 * at(nth, [1; 3])
        };
        let mut plan = jit(device, &graph);
        assert_same(
            &run_for_y(&mut plan),
            &Vec::from_iter((0..inside.len()).map(sum)),
            (seed, shape, plan.explain()),
        );
    }
}

/// Each stage needs the one before, so a row is swept three times.
fn statistics_are_used_along_any_axes(device: &Device) {
    for seed in rounds(device, 24) {
        let (graph, random) = (Graph::new(), &mut random(seed));
        let len = pick(random, &[3, 10, 20]) * if is_gpu(device) { 25_000 } else { 2000 };
        let (dtype, shape) =
            ([DType::F32, DType::I8, DType::F16][seed as usize % 3], shape_of(random, len));
        let axes = pick(random, &[&[0][..], &[1], &[2], &[0, 2], &[1, 2], &[0, 1, 2]]);
        let kept = [0, 1, 2].map(|axis| if axes.contains(&axis) { 1 } else { shape[axis] });
        let x = shuffled(device, &graph, random, dtype, shape);
        let wide = x.tensor.cast(DType::F32);
        let below = wide - wide.max(axes).reshape(kept);
        let total = below.sum(axes).reshape(kept);
        graph.output("y", below + total);
        graph.output("total", total * 2);
        graph.output("first", below.argmax(axes));

        let row_of = Layout::dense(&kept).broadcast(&shape).unwrap();
        let rows = Vec::from_iter((0..x.values.len()).map(|at| row_of.position(at)));
        let mut by_row = vec![Vec::new(); kept.iter().product()];
        rows.iter().zip(&x.values).for_each(|(&row, &value)| by_row[row].push(value));
        let greatest =
            Vec::from_iter(by_row.iter().map(|row| row.iter().copied().fold(f64::MIN, f64::max)));
        let totals = Vec::from_iter(
            by_row
                .iter()
                .zip(&greatest)
                .map(|(row, most)| row.iter().map(|x| x - most).sum::<f64>()),
        );
        let firsts = by_row
            .iter()
            .zip(&greatest)
            .map(|(row, most)| row.iter().position(|x| x == most).unwrap() as f64);
        let y = rows.iter().zip(&x.values).map(|(&row, x)| x - greatest[row] + totals[row]);
        let mut plan = jit(device, &graph);
        let (actual, context) = (run_for_y(&mut plan), (seed, shape, axes));
        assert_same(&actual, &Vec::from_iter(y), context);
        assert_same(
            &output_values(&plan, "total"),
            &Vec::from_iter(totals.iter().map(|it| 2.0 * it)),
            context,
        );
        assert_same(&output_values(&plan, "first"), &Vec::from_iter(firsts), context);
    }
}
