//! Joining, indexing at run time, running sums, sorting and random numbers.

use kernweave::ErrorKind::{Access, Fault, Shape, Type};
use kernweave::prelude::*;

use crate::support::*;

cases! {
    EVERY: concat_joins_strided_and_empty_parts, gather_takes_as_numpy_does, the_last_scattered_value_wins,
        a_slice_follows_its_start_between_runs, an_index_out_of_range_fails_the_run, cumsum_carries_across_blocks,
        sorting_is_stable_with_nan_last, uniform_gives_the_same_bits_everywhere, empty_tensors_give_empty_results,
        a_fault_hides_those_that_follow_from_it, a_cache_is_written_in_one_launch_or_not_at_all,
        assign_at_takes_any_strides_and_broadcasts, assign_at_reads_its_operands_first,
        a_range_splits_and_gains_an_axis;
    CHECK: mistakes_name_the_operation_and_its_caller;
}

/// Checks one result, with its shape.
#[track_caller]
fn assert_result(device: &Device, y: Tensor<'_>, shape: &[usize], expected: &[f64]) {
    y.graph().output("y", y);
    assert_same(&evaluate(device, y.graph()), expected, y);
    assert_eq!(y.shape(), shape);
}

fn concat_joins_strided_and_empty_parts(device: &Device) {
    let (graph, x) = (Graph::new(), draw(&mut random(1), DType::F16, &[3, 3], 9.0));
    let a = constant(device, &graph, DType::F16, &[3, 3], &x);
    let row = |r: usize| [x[3 * r], x[3 * r + 1], x[3 * r + 2], x[r], x[6 + r]];
    let joined = a.concat(&[a.slice(1, ..0), a.t().step_by(1, 2)], 1);
    assert_result(device, joined, &[3, 5], &[0, 1, 2].map(row).concat());
}

fn gather_takes_as_numpy_does(device: &Device) {
    for (dtype, index_type) in [(DType::BF16, DType::I8), (DType::C32, DType::I64)] {
        let (graph, x) = (Graph::new(), draw(&mut random(2), dtype, &[3, 5, 2], 9.0));
        let table = constant(device, &graph, dtype, &[3, 5, 2], &x).permute([2, 1, 0]);
        let indices = constant(device, &graph, index_type, &[2, 2], &[4.0, -2.0, 0.0, 4.0]).t();
        let elements: Vec<_> = x.chunks(count(dtype, &[])).collect();
        let element = |at: usize| elements[at % 3 * 10 + [4, 0, 3, 4][at / 3 % 4] * 2 + at / 12];
        let expected: Vec<_> = (0..24).flat_map(element).copied().collect();
        assert_result(device, table.gather(indices, 1), &[2, 2, 2, 3], &expected);
    }
}

fn the_last_scattered_value_wins(device: &Device) {
    let (graph, random) = (Graph::new(), &mut random(3));
    let [mut x, at, new] = [(60, 99.0), (40, 30.0), (80, 99.0)]
        .map(|(len, scale)| draw(random, DType::I32, &[len], scale));
    let tensor = |shape: &[usize], values| constant(device, &graph, DType::I32, shape, values);
    let y = tensor(&[2, 30], &x).scatter(tensor(&[5, 8], &at), tensor(&[2, 5, 8], &new), 1);
    for (index, &value) in new.iter().enumerate() {
        x[index / 40 * 30 + at[index % 40].rem_euclid(30.0) as usize] = value;
    }
    (x[0], x[30]) = (7.0, 7.0);
    assert_result(device, y.scatter(graph.scalar("at", 0_u8), 7, 1), &[2, 30], &x);
}

fn a_slice_follows_its_start_between_runs(device: &Device) {
    let (graph, x) = (Graph::new(), (0..16).map(f64::from).collect::<Vec<_>>());
    let tensor = constant(device, &graph, DType::F32, &[16], &x);
    graph.output("y", tensor.slice_at(graph.scalar("start", 0), 0, 4));
    for mut plan in plans(device, &graph) {
        for start in [-1, 13] {
            plan.set("start", start).unwrap();
            assert_blames(plan.run(), "slice_at", "the slice is out of range");
        }
        for start in [12, 0, 4, 8] {
            plan.set("start", start).unwrap();
            assert_eq!(run_for_y(&mut plan), x[start as usize..][..4]);
        }
    }
}

fn a_cache_is_written_in_one_launch_or_not_at_all(device: &Device) {
    for start_type in [DType::I32, DType::I64] {
        let (graph, cache) = (Graph::new(), device.zeros(DType::BF16, [2, 3, 6, 2]).unwrap());
        let new: Vec<_> = (1..=24).map(f64::from).collect();
        let by_token = constant(device, &graph, DType::BF16, &[2, 2, 3, 2], &new);
        let start = graph.input("start", start_type, []);
        graph.buffer(&cache).assign_at(start, 2, by_token.permute([0, 2, 1, 3]));
        let mut plan = device.compile(&graph).unwrap();
        assert_eq!(plan.explain().tasks.len(), 1, "{}", plan.explain());

        let mut expected = [0.0; 72];
        for start in [5.0, 4.0, -1.0, 0.0, f64::MAX, 1.0] {
            plan.write_bytes("start", &start_type.encode([start])).unwrap();
            if (0.0..=4.0).contains(&start) {
                plan.run().unwrap();
                for (at, &value) in new.iter().enumerate() {
                    let (row, token) = (at / 12 * 3 + at / 2 % 3, start as usize + at / 6 % 2);
                    expected[(row * 6 + token) * 2 + at % 2] = value;
                }
            } else {
                assert_blames(plan.run(), "assign_at", "the slice is out of range");
            }
            assert_eq!(DType::BF16.decode(&cache.read_bytes().unwrap()), expected, "at {start}");
        }
    }
}

fn assign_at_takes_any_strides_and_broadcasts(device: &Device) {
    // The second view has more axes that strides keep apart than the kernel has.
    let views: [fn(Tensor<'_>) -> Tensor<'_>; 2] =
        [|x| x.reshape([18, 18]).step_by(1, 2).t(), |x| x.permute([4, 2, 0, 3, 1]).slice(0, 1..)];
    for (view, dtype) in views.into_iter().zip([DType::C32, DType::I16]) {
        let (graph, shape) = (Graph::new(), [3, 3, 3, 3, 4]);
        let x = constant(device, &graph, dtype, &shape, &draw(&mut random(6), dtype, &shape, 99.0));
        let (moving, fixed, start) = (x.copy(), x.copy(), graph.scalar("start", 1_u8));
        let rank = view(x).shape().len();
        for axis in [0, rank - 1] {
            let source = view(x).slice(axis, ..2).slice(rank - 1 - axis, ..1);
            view(moving).assign_at(start, axis, source);
            view(fixed).slice(axis, 1..3).assign(source);
        }
        view(moving).assign_at(start, 1, 7);
        view(fixed).slice(1, 1..2).assign(7);
        graph.output("y", moving.concat(&[fixed], 0));
        let y = evaluate(device, &graph);
        assert_eq!(y[..y.len() / 2], y[y.len() / 2..]);
    }
}

fn assign_at_reads_its_operands_first(device: &Device) {
    let graph = Graph::new();
    let x = graph.arange(6);
    x.assign_at(x.index(0, 1), 0, x.slice(0, ..4));
    x.assign_at(x.index(0, 5), 0, x.slice(0, ..0));
    assert_result(device, x, &[6], &[0.0, 0.0, 1.0, 2.0, 3.0, 5.0]);
}

fn a_range_splits_and_gains_an_axis(device: &Device) {
    let graph = Graph::new();
    let [rows, none, columns] = graph.arange(5).split(0, [2, 0, 3]);
    assert!(none.is_empty());
    let sums = rows.insert_axis(1) * 10 + columns;
    assert_result(device, sums, &[2, 3], &[2.0, 3.0, 4.0, 12.0, 13.0, 14.0]);
}

fn an_index_out_of_range_fails_the_run(device: &Device) {
    for (dtype, index, scatters) in
        [(DType::I32, 4.0, false), (DType::I32, -5.0, true), (DType::U64, f64::MAX, false)]
    {
        let graph = Graph::new();
        let (x, at) =
            (graph.full(DType::F32, [4], 1), constant(device, &graph, dtype, &[1], &[index]));
        graph.output("y", if scatters { x.scatter(at, 0, 0) } else { x.gather(at, 0) });
        let call = if scatters { "scatter" } else { "gather" };
        assert_blames(device.compile(&graph).unwrap().run(), call, "an index is out of range");
    }
}

/// The fault names the `call` in this file, and nothing of the kernels behind it.
#[track_caller]
fn assert_blames(run: kernweave::Result<()>, call: &str, problem: &str) {
    let error = assert_error(run, Fault, problem);
    assert!(error.to_string().starts_with(&format!("{call} at {}:", file!())), "{error}");
    assert!(error.problem().starts_with(problem), "{error}");
}

#[kernel]
fn insist(values: &View<f32>, out: &mut Out<f32>, at: Index1) {
    assert!(values[at] == 2.0, "not a two");
    out[at] = values[at];
}

fn a_fault_hides_those_that_follow_from_it(device: &Device) {
    let graph = Graph::new();
    let (x, y) =
        (constant(device, &graph, DType::F32, &[2], &[1.0, 2.0]), graph.empty(DType::F32, [1]));
    insist::launch(1, x.slice_at(graph.scalar("start", 2), 0, 1), y);
    graph.output("y", y);
    let mut plan = device.compile(&graph).unwrap();
    assert_blames(plan.run(), "slice_at", "the slice is out of range");
    plan.set("start", 1).unwrap();
    assert_eq!(run_for_y(&mut plan), [2.0]);
}

fn cumsum_carries_across_blocks(device: &Device) {
    for (dtype, size) in [(DType::I32, 4200), (DType::BF16, 130), (DType::F64, 64)] {
        if !has_type(device, dtype) {
            continue;
        }
        // Sums of small integers are exact in any order.
        let (graph, mut x) = (Graph::new(), draw(&mut random(4), DType::I8, &[size, 2], 100.0));
        let y = constant(device, &graph, dtype, &[size, 2], &x).t().cumsum(1).t();
        (2..x.len()).for_each(|at| x[at] += x[at - 2]);
        let expected = rounded(dtype, x);
        assert_result(device, y, &[size, 2], &expected);
        assert_same(&run_for_y(&mut jit(device, &graph)), &expected, dtype);
    }
}

fn sorting_is_stable_with_nan_last(device: &Device) {
    for (dtype, size) in [(DType::F32, 77), (DType::I16, 8), (DType::U64, 1)] {
        let mut x = draw(&mut random(5), DType::I8, &[size, 2], 9.0);
        if dtype.is_float() {
            x[..8].copy_from_slice(&[
                f64::NAN,
                0.0,
                f64::INFINITY,
                -0.0,
                -f64::NAN,
                0.0,
                0.5,
                f64::NEG_INFINITY,
            ]);
        }
        let (graph, x, k) = (Graph::new(), rounded(dtype, x), size.min(5));
        let tensor = constant(device, &graph, dtype, &[size, 2], &x).t();
        let (best, places) = tensor.top_k(k, 1);
        let wide = at_most(device, DType::F64);
        let others = [tensor.argsort(1), best, places].map(|part| part.cast(wide));
        let y = tensor.sort(1).cast(wide).concat(&others, 1);

        let mut expected = Vec::new();
        for row in 0..2 {
            let value = |at: &usize| x[2 * at + row];
            let compare = |a: f64, b: f64| a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()));
            let (mut up, mut down): (Vec<_>, Vec<_>) = (0..size).map(|at| (at, at)).unzip();
            up.sort_by(|a, b| compare(value(a), value(b)));
            down.sort_by(|a, b| compare(value(b), value(a)));
            for order in [&up[..], &down[..k]] {
                expected.extend(order.iter().map(value).chain(order.iter().map(|&at| at as f64)));
            }
        }
        assert_result(device, y, &[2, 2 * (size + k)], &expected);
        assert_same(&run_for_y(&mut jit(device, &graph)), &expected, dtype);
    }
}

fn uniform_gives_the_same_bits_everywhere(device: &Device) {
    fn split_mix(state: &mut u64) -> u64 {
        *state = state.wrapping_add(0x9e3779b97f4a7c15);
        let bits = (*state ^ (*state >> 30)).wrapping_mul(0xbf58476d1ce4e5b9);
        let bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d049bb133111eb);
        bits ^ (bits >> 31)
    }
    let stream = |mut seed: u64| {
        let mut state = split_mix(&mut seed);
        [(); 60].map(|()| (split_mix(&mut state) >> 40) as f64 / f64::from(1 << 24))
    };
    let graph = Graph::new();
    let varying = graph.uniform([6, 10], graph.scalar("seed", 0_u64));
    graph.output("y", graph.uniform([6, 10], 7).concat(&[varying], 0));
    let mut plan = device.compile(&graph).unwrap();
    for seed in [0, u64::MAX] {
        plan.set("seed", seed).unwrap();
        assert_eq!(run_for_y(&mut plan), [stream(7), stream(seed)].concat());
    }
}

fn empty_tensors_give_empty_results(device: &Device) {
    let graph = Graph::new();
    let (none, some) = (graph.full(DType::I64, [2, 0], 0), graph.full(DType::I64, [2], 1));
    let empties = [
        none.cumsum(0),
        none.cumsum(1),
        none.sort(0),
        none.argsort(1),
        none.top_k(1, 0).1,
        some.top_k(0, 0).0,
        none.gather(some, 0),
        some.gather(none, 0),
        none.scatter(some, 1, 0),
        some.slice_at(some.index(0, 0), 0, 0),
        graph.uniform([0], 1).cast(DType::I64),
    ];
    assert_result(
        device,
        some.scatter(none, 5, 0).concat(&empties.map(Tensor::flatten), 0),
        &[2],
        &[1.0; 2],
    );
}

fn mistakes_name_the_operation_and_its_caller(device: &Device) {
    let check = |name: &str, kind, text, build: fn(Tensor<'_>) -> Tensor<'_>| {
        let graph = Graph::new();
        _ = build(graph.input("x", DType::F32, [2, 3]));
        let error = assert_error(device.compile(&graph).map(drop), kind, text).to_string();
        assert!(error.starts_with(&format!("{name} at {}", file!())), "{error}");
    };
    check("concat", Shape, "do not join", |x| x.concat(&[x.t()], 0));
    check("concat", Type, "types differ", |x| x.concat(&[x.cast(DType::I8)], 0));
    check("gather", Type, "integer type", |x| x.gather(x, 0));
    check("scatter", Shape, "does not broadcast", |x| x.scatter(x.argsort(0), x.t(), 0));
    check("slice_at", Shape, "no axes", |x| x.slice_at(x.argsort(0), 0, 1));
    fn written<'g>(target: Tensor<'g>, source: Tensor<'g>) -> Tensor<'g> {
        target.assign_at(target.graph().scalar("start", 0), 0, source);
        target
    }
    check("assign_at", Access, "read-only", |x| written(x, x));
    check("assign_at", Access, "broadcast", |x| written(x.copy().broadcast([2, 2, 3]), x));
    check("assign_at", Shape, "longer than axis 0", |x| written(x.copy(), x.t()));
    check("assign_at", Shape, "does not broadcast", |x| written(x.t().copy(), x));
    check("assign_at", Type, "types differ", |x| written(x.copy(), x.cast(DType::F16)));
    check("split", Shape, "splits into [1, 1]", |x| x.split(1, [1, 1])[0]);
    check("insert_axis", Shape, "an axis 3", |x| x.insert_axis(3));
    check("arange", Shape, "", |x| x.graph().arange(usize::MAX));
    check("cumsum", Shape, "no axis 2", |x| x.cumsum(2));
    check("cumsum", Type, "not c32", |x| x.cast(DType::C32).cumsum(0));
    check("sort", Type, "real types", |x| x.cast(DType::C32).sort(0));
    check("top_k", Shape, "`k` is 4", |x| x.top_k(4, 1).1);
    check("uniform", Shape, "", |x| x.graph().uniform([usize::MAX; 2], 0));
}
