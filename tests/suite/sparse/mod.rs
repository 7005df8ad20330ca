//! Sparse products, on every device and with every provider.

#[cfg(all(feature = "cublas", feature = "cusparse", feature = "cutlass"))]
pub mod cusparse;
pub mod fusion;
pub mod host;
mod problem;

use kernweave::prelude::*;
use kernweave::{Csr, ErrorKind, Operation};
use problem::{Entries, Problem};

use crate::support::*;

cases! {
    EVERY: random_products_match_the_reference, entries_in_column_order_are_sorted,
        an_output_full_of_nan_is_only_written, empty_matrices_and_rows_give_zeros,
        only_stored_entries_meet_the_right_side, values_may_come_from_a_tensor,
        one_row_may_hold_half_of_all_entries, repro_gives_the_same_bits;
    COMPILED: a_row_of_millions_is_summed_in_levels, a_large_product_after_a_small_one_is_captured;
    CHECK: a_mistaken_product_says_why, unchecked_indices_have_no_way_in;
}

/// The automatic choice; each provider, fused and not; and without capture.
fn sparse_plans(device: &Device, graph: &Graph, with_cusparse: bool) -> Vec<Plan> {
    let is_wanted = |name: &&str| *name == "jit" || (with_cusparse && *name == "cusparse");
    let mut options = vec![Options::new()];
    for provider in device.providers().into_iter().filter(is_wanted) {
        let pinned = untimed().provider(provider);
        options.extend([pinned.clone(), pinned.clone().fuse(false), pinned.capture(false)]);
    }
    if device.kind() != kernweave::provider::DeviceKind::Cuda {
        // There the first and the last are the same plan as the second.
        options = options.drain(1..3).collect();
    }
    let plans = options.iter().map(|options| device.compile_with(graph, options).unwrap());
    plans.inspect(assert_no_candidate_failed).collect()
}

#[track_caller]
fn assert_all_give(device: &Device, graph: &Graph, expected: &[f64]) {
    for mut plan in sparse_plans(device, graph, true) {
        assert_same(&run_for_y(&mut plan), expected, plan.explain());
    }
}

/// `y = entries @ right`, for a right side of the entries' type.
fn product_graph(device: &Device, entries: &Entries, shape: &[usize], right: &[f64]) -> Graph {
    let graph = Graph::new();
    let x = graph.buffer(&upload(device, at_most(device, entries.dtype), shape, right));
    graph.output("y", graph.sparse(&entries.upload(device, DType::I32)).matmul(x));
    graph
}

fn random_products_match_the_reference(device: &Device) {
    for problem in
        seeds(if device.name().starts_with("cuda") { 48 } else { 24 }).map(Problem::random)
    {
        if !has_type(device, problem.dtype) {
            continue;
        }
        let (graph, expected) = problem.build(device);
        let plans = match is_tried_unfused(device, problem.seed as usize) {
            true => sparse_plans(device, &graph, problem.suits_cusparse()),
            false => vec![jit(device, &graph)],
        };
        for mut plan in plans {
            assert_close(
                &run_for_y(&mut plan),
                &expected,
                problem.dtype,
                (&problem, plan.explain()),
            );
        }
    }
}

fn entries_in_column_order_are_sorted(device: &Device) {
    let lower = Entries::ones([3, 3], [[0, 0], [1, 0], [2, 0], [1, 1], [2, 1], [2, 2]]);
    assert_all_give(device, &product_graph(device, &lower, &[3], &[1.0; 3]), &[1.0, 2.0, 3.0]);
}

fn an_output_full_of_nan_is_only_written(device: &Device) {
    let ones = Entries::ones([33, 17], (0..33 * 17).map(|at| [at / 17, at % 17]));
    for width in [1, 5] {
        let graph = product_graph(device, &ones, &[17, width], &vec![1.0; 17 * width]);
        assert_all_give(device, &graph, &vec![17.0; 33 * width]);
    }
}

fn empty_matrices_and_rows_give_zeros(device: &Device) {
    for ([rows, columns], width) in [([3, 2], 2), ([3, 0], 2), ([0, 2], 2), ([3, 2], 0)] {
        let (empty, right) = (Entries::ones([rows, columns], []), vec![1.0; columns * width]);
        let graph = product_graph(device, &empty, &[columns, width], &right);
        assert_all_give(device, &graph, &vec![0.0; rows * width]);
    }
    let middle = Entries::ones([5, 2], [[2, 1]]);
    let graph = product_graph(device, &middle, &[2], &[3.0, 4.0]);
    assert_all_give(device, &graph, &[0.0, 0.0, 4.0, 0.0, 0.0]);
}

/// A thread that is past its row's end loads the first entry, and must not let that count.
fn only_stored_entries_meet_the_right_side(device: &Device) {
    let mut entries = Entries::ones([4, 3], [[0, 0], [1, 1], [1, 2], [2, 1], [3, 0]]);
    entries.list[4].1 = 0.0.into();
    let graph = product_graph(device, &entries, &[3], &[f64::INFINITY, 2.0, 3.0]);
    assert_all_give(device, &graph, &[f64::INFINITY, 5.0, 2.0, f64::NAN]);
}

fn values_may_come_from_a_tensor(device: &Device) {
    let matrix = Entries::ones([2, 3], [[0, 1], [0, 2], [1, 0]]).upload(device, DType::I32);
    let (graph, dtype) = (Graph::new(), at_most(device, DType::F64));
    let values = graph.input("values", dtype, [3, 2]).index(1, 0);
    let (a, x) =
        (graph.sparse(&matrix), constant(device, &graph, dtype, &[3], &[1.0, 10.0, 100.0]));
    let a = a.with_values(values);
    graph.output("y", a.t().matmul(a.matmul(x)));
    for mut plan in sparse_plans(device, &graph, true) {
        for (values, expected) in
            [([1.0, 2.0, 3.0], [9.0, 210.0, 420.0]), ([0.0, 1.0, 2.0], [4.0, 0.0, 100.0])]
        {
            let padded = values.into_iter().flat_map(|value| [value, f64::NAN]);
            plan.write_bytes("values", &dtype.encode(padded)).unwrap();
            assert_same(&run_for_y(&mut plan), &expected, plan.explain());
        }
    }
}

/// Short rows, and one with as many entries as all of those.
fn lopsided(dtype: DType, rows: usize, len: usize) -> Entries {
    let mut lengths = vec![len; rows];
    lengths[rows / 3] = rows * len;
    Entries::with_lengths(&mut random(1), dtype, rows * len, &lengths)
}

#[track_caller]
fn assert_multiplies(device: &Device, entries: &Entries, width: usize) {
    let shape = [entries.shape[1], width];
    let right = draw(&mut random(2), entries.dtype, &shape, 1.0);
    let expected = entries.times(entries.dtype, &right);
    for mut plan in sparse_plans(device, &product_graph(device, entries, &shape, &right), true) {
        assert_close(&run_for_y(&mut plan), &expected, entries.dtype, plan.explain());
    }
}

fn one_row_may_hold_half_of_all_entries(device: &Device) {
    assert_multiplies(device, &lopsided(at_most(device, DType::F64), 700, 3), 1);
    assert_multiplies(device, &lopsided(DType::C32, 400, 3), 6);
}

fn a_row_of_millions_is_summed_in_levels(device: &Device) {
    let entries = lopsided(DType::F32, 220_000, 5);
    assert_multiplies(device, &entries, 1);
    let graph = product_graph(device, &entries, &[1_100_000], &vec![0.0; 1_100_000]);
    let plan = jit(device, &graph);
    assert!(plan.explain().tasks[0].label.contains("_spans2"), "{}", plan.explain());
}

/// Scaling the large result by its own maximum keeps it in the arena, fused or not.
fn a_large_product_after_a_small_one_is_captured(device: &Device) {
    let cache = tempfile::tempdir().unwrap();
    let device = &Device::builder().cache(cache.path()).open(device.name()).unwrap();
    let (dtype, rows, graph) = (at_most(device, DType::F64), 40_000, Graph::new());
    let (small, shape) = (lopsided(dtype, 8, 2), [16, 256 / dtype.size()]);
    let large = Entries::with_lengths(&mut random(3), dtype, 8, &vec![6; rows]);
    let right = draw(&mut random(4), dtype, &shape, 1.0);
    let x = graph.buffer(&upload(device, dtype, &shape, &right));
    let multiply =
        |x, entries: &Entries| graph.sparse(&entries.upload(device, DType::I32)).matmul(x);
    let product = multiply(multiply(x, &small), &large);
    graph.output("y", product * product.max_all());

    let sums = large.times(dtype, &small.times(dtype, &right));
    let greatest = sums.iter().copied().fold(f64::MIN, f64::max);
    let expected = Vec::from_iter(sums.iter().map(|sum| sum * greatest));
    for mut plan in sparse_plans(device, &graph, true) {
        assert!(plan.explain().arena_bytes > 8 << 20, "{}", plan.explain());
        assert_close(&run_for_y(&mut plan), &expected, dtype, plan.explain());
    }
}

fn repro_gives_the_same_bits(device: &Device) {
    let entries = lopsided(DType::F32, 600, 4);
    for width in [1, 2] {
        let right = draw(&mut random(5), DType::F32, &[2400, width], 1.0);
        let graph = product_graph(device, &entries, &[2400, width], &right);
        let pins = device
            .providers()
            .into_iter()
            .filter(|&it| it == "jit" || (it == "cusparse" && width == 1));
        for provider in pins.map(Some).chain([None]) {
            let options = provider
                .into_iter()
                .fold(Options::new().profile(Profile::Repro), Options::provider);
            let run = || run_for_y(&mut device.compile_with(&graph, &options).unwrap());
            let first = run();
            assert_close(&first, &entries.times(DType::F32, &right), DType::F32, provider);
            (0..2).for_each(|_| assert_same(&run(), &first, provider));
        }
    }
}

fn a_mistaken_product_says_why(device: &Device) {
    let matrix = Entries::ones([2, 3], [[0, 1]]).upload(device, DType::I32);
    for (dtype, shape, kind, text) in [
        (DType::F64, &[2][..], ErrorKind::Shape, "inner sizes differ: sparse f64[2, 3] @ f64[2]"),
        (DType::F64, &[], ErrorKind::Shape, "no vector or matrix"),
        (DType::F64, &[3, 3, 3], ErrorKind::Shape, "no vector or matrix"),
        (DType::C32, &[3], ErrorKind::Type, "`cast` the right side to f64"),
    ] {
        let graph = Graph::new();
        _ = graph.sparse(&matrix).matmul(graph.input("x", dtype, shape));
        let error = assert_error(device.compile(&graph), kind, text);
        assert_eq!(error.location().unwrap().file(), file!());
    }
    let graph = Graph::new();
    graph.sparse(&matrix).with_values(graph.input("values", DType::F64, [2]));
    assert_error(device.compile(&graph), ErrorKind::Shape, "must be f64[1], not f64[2]");

    let graph = Graph::new();
    graph.output("y", graph.sparse(&matrix).matmul(graph.input("x", DType::F64, [3])));
    assert_error(
        builder().open("cpu").unwrap().compile(&graph),
        ErrorKind::Access,
        "make a buffer there",
    );

    let wide = Csr::from_coo([1, 1 << 31], &[0_u64], &[(1 << 31) - 1], &[1.0_f32]).unwrap();
    assert_eq!(device.upload_sparse(&wide).unwrap().index_type(), DType::I64);
    assert_error(device.upload_sparse_with(&wide, DType::I32), ErrorKind::Type, "cannot count to");
    assert_error(
        device.upload_sparse_with(&wide, DType::U8),
        ErrorKind::Type,
        "i32 or i64, not u8",
    );
}

fn unchecked_indices_have_no_way_in(device: &Device) {
    let graph = Graph::new();
    let (indices, x) = (graph.input("i", DType::I32, [2]), graph.input("x", DType::F32, [2]));
    graph.call("sparse_matmul", &[indices, indices, x, x].map(Into::into), Attributes::new());
    assert_error(device.compile(&graph), ErrorKind::Argument, "cannot be called by name");

    let graph = Graph::new();
    graph.define(Operation::new("sparse_matmul", 4..=4, |operands, _| {
        Ok(vec![operands[3].clone()])
    }));
    assert_error(device.compile(&graph), ErrorKind::Name, "already an operation");
}
