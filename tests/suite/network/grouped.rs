//! `grouped_matmul`.

use kernweave::ErrorKind::{Fault, Shape, Type};
use kernweave::prelude::*;
use rand::RngExt;

use super::TYPES;
use crate::support::*;

cases! {
    EVERY: random_groups_match_f64, sizes_are_read_on_each_run, rows_are_gathered_and_scattered;
    CHECK: mistakes_say_what_to_do;
}

fn random_groups_match_f64(device: &Device) {
    for seed in seeds(if compiles_slowly(device) { 4 } else { 12 }) {
        let (random, graph) = (&mut random(seed), Graph::new());
        let dtype = at_most(device, TYPES[seed as usize % TYPES.len()]);
        let sizes = Vec::from_iter(
            (0..random.random_range(1..7))
                .map(|_| pick(random, &[0.0, 0.0, 1.0, 5.0, 16.0, 33.0, 210.0])),
        );
        let m = sizes.iter().sum::<f64>() as usize + pick(random, &[0, 0, 1, 70]);
        let (groups, n, k) = (sizes.len(), pick(random, &[1, 12, 67]), pick(random, &[1, 19, 48]));
        let shapes = [&[m, k][..], &[groups, k, n], &[n]];
        let [x, w, bias] = shapes.map(|shape| draw(random, dtype, shape, 1.0));

        // Either side may lie by columns.
        let mut operand = |shape: &[usize], values: &[f64]| {
            if random.random_bool(0.5) {
                return constant(device, &graph, dtype, shape, values);
            }
            let (batch, &[rows, columns]) = shape.split_last_chunk().unwrap();
            let len = rows * columns;
            let turned = |at: usize| values[at / len * len + at % rows * columns + at % len / rows];
            let values = Vec::from_iter((0..values.len()).map(turned));
            constant(device, &graph, dtype, &[batch, &[columns, rows]].concat(), &values).t()
        };
        let (left, right) = (operand(shapes[0], &x), operand(shapes[1], &w));
        let counts = constant(
            device,
            &graph,
            pick(random, &[DType::U8, DType::I32, DType::I64]),
            &[groups],
            &sizes,
        );
        graph.output(
            "y",
            left.grouped_matmul(right, counts) + constant(device, &graph, dtype, &[n], &bias),
        );

        let sums = grouped_product(&x, &w, &sizes, [m, n, k]);
        let expected =
            Vec::from_iter(sums.iter().zip(bias.iter().cycle()).map(|(sum, bias)| sum + bias));
        assert_close(&evaluate(device, &graph), &expected, dtype, (seed, &sizes, [m, n, k]));
    }
}

fn sizes_are_read_on_each_run(device: &Device) {
    let (random, graph, shape @ [m, n, k]) = (&mut random(1), Graph::new(), [9, 5, 4]);
    let (x, w) =
        (draw(random, DType::F32, &[m, k], 1.0), draw(random, DType::F32, &[3, k, n], 1.0));
    let right = constant(device, &graph, DType::F32, &[3, k, n], &w);
    let left = constant(device, &graph, DType::F32, &[m, k], &x);
    graph.output("y", left.grouped_matmul(right, graph.input("sizes", DType::I64, [3])));
    let mut plan = jit(device, &graph);
    for wrong in [[4, 4, 2], [5, -1, 5], [i64::MAX, i64::MAX, 2], [1 << 32, 0, 0]] {
        plan.write("sizes", &wrong).unwrap();
        let error = assert_error(plan.run(), Fault, "more rows than there are");
        assert!(error.to_string().contains("grouped_matmul"), "{error}");
    }
    for sizes in [[3, 3, 3], [0, 0, 9], [1, 0, 2]] {
        plan.write::<i64>("sizes", &sizes).unwrap();
        let expected = grouped_product(&x, &w, &sizes.map(|size| size as f64), shape);
        assert_close(&run_for_y(&mut plan), &expected, DType::F32, sizes);
    }
    plan.write("sizes", &[0_i64; 3]).unwrap();
    assert_eq!(run_for_y(&mut plan), vec![0.0; m * n]);
}

fn rows_are_gathered_and_scattered(device: &Device) {
    let (random, graph, shape @ [m, n, k]) = (&mut random(2), Graph::new(), [40, 24, 32]);
    let (x, w) =
        (draw(random, DType::F32, &[m, k], 1.0), draw(random, DType::F32, &[2, k, n], 1.0));
    let (order, sizes) = (Vec::from_iter((0..m).map(|row| row * 7 % m)), [29.0, 11.0]);
    let indices = constant(
        device,
        &graph,
        DType::I32,
        &[m],
        &Vec::from_iter(order.iter().map(|&it| it as f64)),
    );
    let sorted = constant(device, &graph, DType::F32, &[m, k], &x).gather(indices, 0);
    let right = constant(device, &graph, DType::F32, &[2, k, n], &w);
    let results = sorted.grouped_matmul(right, constant(device, &graph, DType::I32, &[2], &sizes));
    graph.output("y", graph.full(DType::F32, [m, n], 0).scatter(indices, results.relu(), 0));

    let sorted = Vec::from_iter(order.iter().flat_map(|row| &x[row * k..][..k]).copied());
    let mut expected = vec![0.0; m * n];
    for (at, sum) in grouped_product(&sorted, &w, &sizes, shape).into_iter().enumerate() {
        expected[order[at / n] * n + at % n] = sum.max(0.0);
    }
    let mut plan = jit(device, &graph);
    assert_close(&run_for_y(&mut plan), &expected, DType::F32, plan.explain());
    if capabilities(device).thread_groups {
        assert!(plan.explain().arena_bytes < m * n * 4, "{}", plan.explain());
    }
}

fn mistakes_say_what_to_do(device: &Device) {
    let check = |right: &[usize], sizes: (DType, &[usize]), kind, text| {
        let graph = Graph::new();
        let (x, w) = (graph.input("x", DType::F16, [6, 4]), graph.input("w", DType::F16, right));
        graph.output("y", x.grouped_matmul(w, graph.input("sizes", sizes.0, sizes.1)));
        assert_error(device.compile(&graph), kind, text);
    };
    check(&[2, 5, 4], (DType::I32, &[2]), Shape, "transpose the right sides");
    check(&[2, 5, 3], (DType::I32, &[2]), Shape, "as many columns");
    check(&[2, 4, 5], (DType::I32, &[3]), Shape, "one size for each");
    check(&[4, 5], (DType::I32, &[1]), Shape, "[groups, k, n]");
    check(&[2, 4, 5], (DType::F32, &[2]), Type, "integer type, not f32");
}
