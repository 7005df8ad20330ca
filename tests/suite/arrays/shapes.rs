//! Padding, turning, repeating, picking and counting.

use kernweave::DType::{BF16, Bool, F16, F32, F64, I8, I32, I64, U8};
use kernweave::prelude::*;

use super::{Array, Trial, places, with};
use crate::support::*;

pub fn elements_go_where_numpy_puts_them(device: &Device) {
    Trial::sweep(device, 18, |trial, seed| {
        let (dtype, shape) = (
            [F32, I8, BF16, F64, Bool, I64][seed as usize % 6],
            trial.sizes::<3>(&[1, 2, 3, 5, 8]),
        );
        let (axis, [count, shift]) = (trial.below(3), trial.sizes(&[0, 1, 2, 3, 19]));
        let (shape, size) =
            (with(&shape, (axis + 1) % 3, if seed % 9 == 8 { 0 } else { 3 }), shape[axis]);
        let ((x, a), (other, b)) = (trial.tensor(dtype, &shape), trial.tensor(dtype, &shape));
        let along = |len, source: &dyn Fn(usize) -> usize| {
            Array::from_fn(&with(&shape, axis, len), |at| a.beside(at, axis, source(at[axis])))
        };

        let (mut widths, len) = ([[0; 2]; 3], count + size + shift);
        widths[axis] = [count, shift];
        let mirrored = Vec::from_iter((0..size).chain((1..size - 1).rev()));
        let cyclic =
            |cycle: &[usize], at: usize| cycle[(at + 19 * cycle.len() - count) % cycle.len()];
        trial.expect(
            "edge",
            x.pad(widths, Padding::Edge),
            along(len, &|at| at.saturating_sub(count).min(size - 1)),
        );
        trial.expect(
            "wrap",
            x.pad(widths, Padding::Wrap),
            along(len, &|at| cyclic(&Vec::from_iter(0..size), at)),
        );
        trial.expect(
            "reflect",
            x.pad(widths, Padding::Reflect),
            along(len, &|at| cyclic(&mirrored, at)),
        );
        let inside =
            |at: &[usize]| at.iter().zip(&shape).all(|(at, size)| (1..=*size).contains(at));
        let framed = |at: &[usize]| {
            if inside(at) { a.at(&Vec::from_iter(at.iter().map(|it| it - 1))) } else { 1.0 }
        };
        trial.expect(
            "constant",
            x.pad([[1, 2]], 1),
            Array::from_fn(&Vec::from_iter(shape.iter().map(|it| it + 3)), framed),
        );

        trial.expect("flip", x.flip([axis]), along(size, &|at| size - 1 - at));
        trial.expect("roll", x.roll(-(shift as i64), axis), along(size, &|at| (at + shift) % size));
        trial.expect("repeat", x.repeat(count, axis), along(size * count, &|at| at / count));
        trial.expect(
            "tile",
            x.tile(&with(&[1; 3], axis, count)[axis..]),
            along(size * count, &|at| at % size),
        );
        let stacked = |at: &[usize]| [&a, &b][at[1]].at(&[at[0], at[2], at[3]]);
        trial.expect(
            "stack",
            x.stack(&[other], 1),
            Array::from_fn(&[shape[0], 2, shape[1], shape[2]], stacked),
        );
        let width = 1 + count % size;
        let windows = [with(&shape, axis, size - width + 1), vec![width]].concat();
        let tap = |at: &[usize]| a.beside(&at[..3], axis, at[axis] + at[3]);
        trial.expect(
            "windows",
            x.sliding_window_view([width], [axis]),
            Array::from_fn(&windows, tap),
        );

        let k = trial.below(7) as i64 - 3;
        let triangle = |sign: i64| {
            Array::from_fn(&shape, |at| {
                if sign * (at[2] as i64 - at[1] as i64 - k) >= 0 { a.at(at) } else { 0.0 }
            })
        };
        trial.expect("tril", x.tril(k), triangle(-1));
        trial.expect("triu", x.triu(k), triangle(1));
        let on_it = Vec::from_iter(
            places(&[shape[2], shape[0]]).filter(|at| at[1] as i64 - at[0] as i64 == k),
        );
        let diagonal = |at: &[usize]| a.at(&[on_it[at[1]][1], at[0], on_it[at[1]][0]]);
        trial.expect(
            "diagonal",
            x.diagonal(k, [2, 0]),
            Array::from_fn(&[shape[1], on_it.len()], diagonal),
        );
        trial.expect(
            "eye",
            trial.graph.eye(x.dtype(), size),
            Array::from_fn(&[size; 2], |at| (at[0] == at[1]).into()),
        );
    });
}

pub fn padding_is_zero_of_any_type_and_a_new_tensor(device: &Device) {
    let graph = Graph::new();
    let x = graph.full(Bool, [1], true);
    x.pad([[0, 0]], Padding::Edge).assign(false);
    graph.output("y", graph.call("pad", &[x.into()], Attributes::new().with("pad_width", 1))[0]);
    assert_gives(device, &graph, &[0.0, 1.0, 0.0]);
}

pub fn indices_pick_count_and_add(device: &Device) {
    Trial::sweep(device, 6, |trial, seed| {
        let (dtype, shape, axis) = (
            [F32, I32, F16, F64, I64, BF16][seed as usize % 6],
            trial.sizes::<3>(&[1, 2, 5]),
            trial.below(3),
        );
        let (size, len) = (shape[axis], [75, 1, 0, 6][seed as usize % 4]);
        let ((x, a), (values, b)) =
            (trial.tensor(dtype, &shape), trial.tensor(dtype, &with(&shape, axis, len)));
        let each = Array::from_fn(&b.shape, |_| trial.below(2 * size) as f64 - size as f64);
        let list = Array::from_fn(&[len], |_| trial.below(size) as f64);
        let (indices, listed) = (trial.holding(I8, &each), trial.holding(U8, &list));
        let position = |index: f64| index.rem_euclid(size as f64) as usize;

        let taken = Array::from_fn(&b.shape, |at| a.beside(at, axis, position(each.at(at))));
        trial.expect("take_along_axis", x.take_along_axis(indices, axis), taken);
        let added = |index: &dyn Fn(&[usize]) -> f64| {
            Array::from_fn(&shape, |at| {
                let sources = (0..len)
                    .map(|it| with(at, axis, it))
                    .filter(|it| position(index(it)) == at[axis]);
                a.at(at) + sources.map(|it| b.at(&it)).sum::<f64>()
            })
        };
        trial.expect("each", x.scatter_add(indices, values, axis), added(&|at| each.at(at)));
        trial.expect(
            "listed",
            x.scatter_add(listed, values, axis),
            added(&|at| list.values[at[axis]]),
        );
        let is_class = |nth: usize, class: usize| f64::from(list.values[nth] == class as f64);
        trial.expect(
            "one_hot",
            listed.one_hot(size),
            Array::from_fn(&[len, size], |at| is_class(at[0], at[1])),
        );
        let (weights, w) = trial.tensor(F32, &[len]);
        let counted = |weight: &dyn Fn(usize) -> f64| {
            Array::from_fn(&[size + 1], |at| {
                (0..len).map(|it| weight(it) * is_class(it, at[0])).sum()
            })
        };
        trial.expect("bincount", listed.bincount(None, size + 1), counted(&|_| 1.0));
        trial.expect(
            "weighted",
            listed.bincount(Some(weights), size + 1),
            counted(&|it| w.values[it]),
        );

        let sorted = values.flatten().concat(&[x.flatten()], 0).sort(0);
        let rank = |counts: fn(&f64, &f64) -> bool| {
            Array::from_fn(&shape, |at| {
                b.values.iter().chain(&a.values).filter(|it| counts(it, &a.at(at))).count() as f64
            })
        };
        trial.expect("left", sorted.searchsorted(x), rank(f64::lt));
        trial.expect("right", sorted.searchsorted_right(x), rank(f64::le));
    });
}

/// Segments of every length meet each level of the tree of blocks, at every offset.
pub fn uneven_segments_are_each_added_once(device: &Device) {
    let (len, places, random) = (5000, 40, &mut crate::support::random(3));
    let indices = draw(random, F32, &[len], 1.0).into_iter().map(|it| (it.powi(6) * 39.0).floor());
    let indices = Vec::from_iter(indices);
    for width in [3, 8] {
        let terms = draw(random, I8, &[len, width], 100.0);
        let mut expected = vec![1.0; places * width];
        for (at, term) in terms.iter().enumerate() {
            expected[indices[at / width] as usize * width + at % width] += term;
        }
        let graph = Graph::new();
        let given = |dtype, shape: &[usize], values| constant(device, &graph, dtype, shape, values);
        let (indices, terms) = (given(U8, &[len], &indices), given(F32, &[len, width], &terms));
        graph.output("y", graph.full(F32, [places, width], 1).scatter_add(indices, terms, 0));
        assert_eq!(evaluate(device, &graph), expected);
    }
}

/// Added one by one in f32, a million tenths are off by one in a hundred. An infinity spoils only its own bin.
pub fn long_segments_keep_their_precision(device: &Device) {
    let (graph, len) =
        (Graph::new(), if is_gpu(device) || device.name() == "cpu" { 3_000_000 } else { 4500 });
    let weights = graph.arange(len).eq(1).select(f64::INFINITY, graph.full(F32, [len], 0.1));
    graph.output("y", (graph.arange(len) % 3).bincount(Some(weights), 3));
    let sums = evaluate(device, &graph);
    assert!(
        sums[1] == f64::INFINITY
            && relative_error(&[sums[0], sums[2]], &[len as f64 / 30.0; 2]) < 1e-6,
        "{sums:?}"
    );
}

pub fn rolls_and_windows_leave_no_temporary(device: &Device) {
    let builds: [for<'g> fn(Tensor<'g>) -> Tensor<'g>; 7] = [
        |u| u.roll(1, 0) + u.roll(-1, 0) + u.roll(1, 1) + u.roll(-1, 1) - u * 4.0,
        |u| u.pad([[1, 1]], 0).sliding_window_view([3, 3], [0, 1]).sum([2, 3]),
        |u| u.pad([[1, 1]], Padding::Edge).sliding_window_view([3, 3], [0, 1]).sum([2, 3]),
        |u| u.pad([[1, 1]], Padding::Wrap).sliding_window_view([3, 3], [0, 1]).sum([2, 3]),
        |u| u.pad([[1, 1]], Padding::Reflect).sliding_window_view([3, 3], [0, 1]).sum([2, 3]),
        |u| u.flip([0, 1]).sliding_window_view([3, 3], [0, 1]).sum([2, 3]),
        |u| u.flip([1]).tril(0).logsumexp([1]),
    ];
    for build in builds {
        let graph = Graph::new();
        graph.output("y", build(graph.input("u", F32, [1000, 1024])));
        let plan = jit(device, &graph);
        assert_eq!((tasks(&plan).len(), plan.explain().arena_bytes), (1, 0), "{}", plan.explain());
    }
}
