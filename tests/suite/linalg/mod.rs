//! Dense linear algebra: broadcasting, failures, mistakes, and who runs it.

mod matrix;
pub(crate) mod sweep;

use kernweave::prelude::*;
use kernweave::provider::DeviceKind;
use kernweave::{Attributes, ErrorKind, Plan, Tensor};

use crate::support::{
    assert_close, assert_error, compiled, constant, draw, is_slow_host, random, run_for_y, untimed,
    upload,
};

cases! {
    EVERY: a_matrix_with_no_answer_fails_the_run_and_is_named, leading_axes_broadcast_in_a_solve,
        factors_follow_their_input_in_a_loop;
    CHECK: bad_operands_and_attributes_are_refused, upper_cholesky_reads_the_upper_triangle,
        the_greatest_numbers_are_scaled_first, unused_vectors_are_not_completed;
    CPU: a_late_matrix_of_a_long_batch_is_named;
    NVRTC: the_kernels_for_small_matrices_compile;
    CUSOLVER: the_jit_takes_small_matrices_and_cusolver_the_rest, a_batch_may_take_several_calls;
}

/// The automatic choice, each library for every size, and no fusion.
fn plans<'a>(device: &'a Device, graph: &'a Graph) -> impl Iterator<Item = Plan> + 'a {
    let has_cusolver = device.kind() == DeviceKind::Cuda && crate::absence("cusolver").is_none();
    let pins = ["faer"].into_iter().chain(has_cusolver.then_some("cusolver"));
    let unfused = (device.kind() == DeviceKind::Check).then(|| untimed().fuse(false));
    let first = if is_slow_host(device) { untimed() } else { Options::new() };
    let all = [first].into_iter().chain(pins.map(|it| untimed().provider(it))).chain(unfused);
    all.map(|options| compiled(device, graph, &options))
}

/// So many identity matrices of `n` rows.
fn identities(count: usize, n: usize) -> Vec<f32> {
    (0..count * n * n).map(|at| f32::from((at % (n * n)).is_multiple_of(n + 1))).collect()
}

fn a_matrix_with_no_answer_fails_the_run_and_is_named(device: &Device) {
    type Operation = for<'g> fn(Tensor<'g>) -> Tensor<'g>;
    let rows: [(&str, Operation, &[f32], &str); 7] = [
        ("cholesky", |a| a.cholesky(), &[-1.0, 0.0, f32::NAN], "is not positive definite"),
        ("solve", |a| a.solve(a + 1), &[0.0], "is singular"),
        ("lu", |a| a.lu().1, &[0.0], "is singular"),
        ("solve_triangular", |a| a.solve_triangular(a, Triangle::Upper), &[0.0], "is singular"),
        ("qr", |a| a.qr().0, &[f32::INFINITY], "has an infinity or a NaN"),
        ("eigh", |a| a.eigh().0, &[f32::NAN], "has an infinity or a NaN"),
        ("svd", |a| a.svd().1, &[f32::NEG_INFINITY, f32::NAN], "has an infinity or a NaN"),
    ];
    let sizes: &[usize] = if is_slow_host(device) { &[3] } else { &[3, 19] };
    for (&n, (name, operation, spoilers, reason)) in
        sizes.iter().flat_map(|n| rows.map(|it| (n, it)))
    {
        let graph = Graph::new();
        graph.output("y", operation(graph.input("a", DType::F32, [2, 3, n, n])));
        for mut plan in plans(device, &graph) {
            for &spoiler in spoilers {
                let mut a = identities(6, n);
                plan.write("a", &a).unwrap();
                plan.run().unwrap();
                a[4 * n * n + n + 1] = spoiler;
                plan.write("a", &a).unwrap();
                let error = assert_error(
                    plan.run(),
                    ErrorKind::Fault,
                    &format!("matrix 4 of the batch {reason}"),
                );
                assert!(error.to_string().contains(name), "{error}");
            }
        }
    }
}

fn a_late_matrix_of_a_long_batch_is_named(device: &Device) {
    let graph = Graph::new();
    let a = graph.arange(70_001).ne(69_999).cast(DType::F32).reshape([70_001, 1, 1]);
    graph.output("y", a.cholesky());
    assert_error(device.compile(&graph).unwrap().run(), ErrorKind::Fault, "matrix 69999 of");
}

fn leading_axes_broadcast_in_a_solve(device: &Device) {
    let shapes: [[&[usize]; 3]; 4] = [
        [&[3, 3], &[3], &[3]],
        [&[4, 3, 3], &[3], &[4, 3]],
        [&[18, 18], &[2, 5, 18, 2], &[2, 5, 18, 2]],
        [&[2, 1, 3, 3], &[4, 1, 5, 3, 2], &[4, 2, 5, 3, 2]],
    ];
    for [of_a, of_b, of_x] in shapes {
        let (graph, random, n) = (Graph::new(), &mut random(1), of_a[of_a.len() - 1]);
        let [a, b] = [of_a, of_b].map(|shape| draw(random, DType::F32, shape, 1.0));
        let a = constant(device, &graph, DType::F32, of_a, &a) + graph.eye(DType::F32, n) * n;
        let x = a.solve(constant(device, &graph, DType::F32, of_b, &b));
        assert_eq!(x.shape(), of_x);
        let product = if of_b.len() == 1 {
            a.matmul(x.insert_axis(of_x.len())).reshape(of_x)
        } else {
            a.matmul(x)
        };
        graph.output("y", product);
        let expected = Graph::new();
        expected.output("y", constant(device, &expected, DType::F32, of_b, &b).broadcast(of_x));
        let expected = run_for_y(&mut compiled(device, &expected, &untimed()));
        for mut plan in plans(device, &graph) {
            assert_close(&run_for_y(&mut plan), &expected, DType::F32, of_x);
        }
    }
}

/// Each trip takes the roots of a diagonal, once by each routine that can be captured.
fn factors_follow_their_input_in_a_loop(device: &Device) {
    for shape in [[5, 2, 2], [1, 150, 150], [4, 20, 20], [1, 1500, 1500]]
        .into_iter()
        .take(if device.kind() == DeviceKind::Cuda { 4 } else { 1 })
    {
        let (graph, ones) = (
            Graph::new(),
            Vec::from_iter(identities(shape[0], shape[1]).into_iter().map(f64::from)),
        );
        let a = graph.buffer(&upload(device, DType::F32, &shape, &ones)) * 65_536.0;
        _ = graph.repeat_while(
            3,
            || graph.full(DType::Bool, [], true),
            || a.assign(a.cholesky().solve(a).qr().1),
        );
        graph.output("y", a);
        for mut plan in plans(device, &graph) {
            let expected = Vec::from_iter(ones.iter().map(|one| 4.0 * one));
            (0..2).for_each(|_| assert_close(&run_for_y(&mut plan), &expected, DType::F32, shape));
        }
    }
}

fn upper_cholesky_reads_the_upper_triangle(device: &Device) {
    let graph = Graph::new();
    let a = constant(
        device,
        &graph,
        DType::C64,
        &[2, 2],
        &[4.0, 7.0, 2.0, 4.0, f64::NAN, 0.0, 14.0, 0.0],
    );
    graph
        .output("y", graph.call("cholesky", &[a.into()], Attributes::new().with("upper", true))[0]);
    for mut plan in plans(device, &graph) {
        assert_eq!(run_for_y(&mut plan), [2.0, 0.0, 1.0, 2.0, 0.0, 0.0, 3.0, 0.0]);
    }
}

fn the_greatest_numbers_are_scaled_first(device: &Device) {
    let graph = Graph::new();
    let x = graph.full(DType::F32, [4, 1], 2e38).lstsq(graph.full(DType::F32, [4], 1e30));
    let q = constant(device, &graph, DType::C32, &[1, 1], &[3e38, 3e38]).qr().0;
    graph.output("y", (x * 2e8).concat(&[q.flatten().imag().pow(2) * 2], 0));
    plans(device, &graph)
        .for_each(|mut plan| assert_close(&run_for_y(&mut plan), &[1.0; 2], DType::F32, ()));
}

fn unused_vectors_are_not_completed(device: &Device) {
    let graph = Graph::new();
    graph.output("y", graph.input("a", DType::F32, [200_000, 3]).svd().1);
    let explanation = compiled(device, &graph, &untimed()).explain().clone();
    assert!(explanation.arena_bytes < 20 << 20, "{explanation}");
}

fn bad_operands_and_attributes_are_refused(device: &Device) {
    let (none, square): (_, &[usize]) = (Attributes::new, &[3, 3]);
    type Operands<'a> = &'a [(DType, &'a [usize])];
    let rows: [(&str, Operands<'_>, Attributes, &str); 10] = [
        ("cholesky", &[(DType::F32, &[3, 4])], none(), "is not square"),
        ("svd", &[(DType::F32, &[3])], none(), "is no matrix"),
        ("eigh", &[(DType::F16, square)], none(), "it takes f32, f64, c32 and c64, not f16"),
        ("lu", &[(DType::I32, square)], none(), "not i32"),
        ("qr", &[(DType::F32, square)], none().with("mode", "raw"), "`mode` cannot be \"raw\""),
        ("solve", &[(DType::F32, &[5, 3, 3]), (DType::F32, &[5, 3])], none(), "a batch of vectors"),
        ("solve", &[(DType::F32, &[5, 3, 3]), (DType::F32, &[2, 3, 1])], none(), "no right side"),
        ("solve", &[(DType::F32, square), (DType::F64, square)], none(), "f64"),
        ("solve_triangular", &[(DType::F32, square), (DType::F32, square)], none(), "`upper`"),
        (
            "lstsq",
            &[(DType::F32, square), (DType::F32, square)],
            none().with("rcond", -1),
            "`rcond` is -1",
        ),
    ];
    for (name, operands, attributes, text) in rows {
        let graph = Graph::new();
        let operands = Vec::from_iter(
            operands.iter().map(|&(dtype, shape)| graph.full(dtype, shape, 1).into()),
        );
        graph.output("y", graph.call(name, &operands, attributes)[0]);
        let error = device.compile(&graph).unwrap_err().to_string();
        assert!(error.contains(text) && error.contains(name), "{error}");
    }
}

fn the_kernels_for_small_matrices_compile(device: &Device) {
    let graph = Graph::new();
    for (dtype, n) in [(DType::F32, 8), (DType::C64, 13)] {
        let a = graph.input(&format!("{dtype}"), dtype, [100, n, n]);
        graph.output(&format!("{dtype} x"), a.cholesky().solve(a.qr().0).lstsq(a.eigh().1));
    }
    let source = compiled(device, &graph, &untimed().provider("jit")).explain().source();
    assert!(source.contains("gesvd_"), "{source}");
    crate::support::assert_compiles(&source, "sm_90a", &[]);
}

fn the_jit_takes_small_matrices_and_cusolver_the_rest(device: &Device) {
    for (n, takes) in [(16, false), (17, true)] {
        let graph = Graph::new();
        let a = graph.input("a", DType::F64, [8, n, n]);
        graph.output("y", a.cholesky().solve(a.qr().0));
        let plan = device.compile(&graph).unwrap();
        let used = |name| plan.explain().tasks.iter().filter(|it| it.provider == name).count();
        assert_eq!(
            [used("cusolver"), used("faer")],
            [5 * usize::from(takes), 0],
            "{}",
            plan.explain()
        );
    }
}

fn a_batch_may_take_several_calls(device: &Device) {
    type Operation = for<'g> fn(Tensor<'g>) -> Tensor<'g>;
    let rows: [(usize, Operation); 4] = [
        (32_769, |a| a.cholesky().diagonal(0, [1, 2]).pow(2)),
        (32_770, |a| a.solve(a * a).diagonal(0, [1, 2])),
        (32_769, |a| a.svd().1),
        (513, |a| a.eigh().0),
    ];
    for (count, operation) in rows {
        let graph = Graph::new();
        let values = (graph.arange(count) + 1).cast(DType::F32).reshape([count, 1, 1]);
        graph.output("y", operation(graph.eye(DType::F32, 17) * values) / values.index(2, 0));
        let mut plan = compiled(device, &graph, &untimed().provider("cusolver"));
        assert!(
            run_for_y(&mut plan).iter().all(|it| (it - 1.0).abs() < 1e-5),
            "{}",
            plan.explain()
        );
    }
}
