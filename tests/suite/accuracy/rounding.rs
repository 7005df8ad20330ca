//! Where a rounding decides the answer, fusion does not change it, and it happens once.

use kernweave::Pool2d;
use kernweave::prelude::*;
use rand::RngExt;

use super::vector;
use crate::support::*;

cases! {
    EVERY: a_narrow_value_equals_its_own_maximum, a_narrow_float_equals_the_number_that_it_was_made_from,
        comparisons_and_orders_are_the_same_fused_or_not, a_narrow_product_is_rounded_before_it_is_compared,
        equal_products_cancel, equal_products_cancel_in_rust_and_in_complex_numbers,
        arithmetic_in_f32_has_the_same_bits_fused_or_not, a_cast_rounds_once,
        an_expression_that_is_written_twice_has_one_value, what_a_body_writes_is_rounded_for_later_comparisons,
        fusion_keeps_its_range_where_no_last_bit_decides, a_kernel_compares_rounded_values;
}

const NARROW: [DType; 3] = [DType::F16, DType::BF16, DType::F8E4M3];

fn fused_and_not(device: &Device, graph: &Graph) -> [Vec<f64>; 2] {
    [true, false].map(|fuse| run_for_y(&mut compiled(device, graph, &untimed().fuse(fuse))))
}

fn assert_always(device: &Device, graph: &Graph, expected: &[f64], context: impl std::fmt::Debug) {
    fused_and_not(device, graph).iter().for_each(|y| assert_same(y, expected, &context));
}

fn a_narrow_value_equals_its_own_maximum(device: &Device) {
    for dtype in NARROW {
        let graph = Graph::new();
        let x = vector(device, &graph, dtype, &[1.0, 7.0]);
        let greatest = [(x * 0.3).top_k(1, 0).0, (x * 0.3).max_all()];
        let [selected, reduced] = greatest.map(|greatest| (x * 0.3).eq(greatest));
        graph.output("y", selected.concat(&[reduced], 0));
        assert_always(device, &graph, &[0.0, 1.0, 0.0, 1.0], dtype);
    }
}

fn a_narrow_float_equals_the_number_that_it_was_made_from(device: &Device) {
    for dtype in NARROW {
        let graph = Graph::new();
        let (x, tenth) = (vector(device, &graph, dtype, &[0.1]), graph.scalar("tenth", 0.1_f32));
        let equal =
            [x.eq(tenth), x.maximum(0.1).eq(x), x.minimum(0.1).eq(x), x.le(0.1) & x.ge(0.1)];
        graph.output("y", x.eq(0.1).concat(&equal, 0));
        assert_always(device, &graph, &[1.0; 5], dtype);
    }
    // A number that the type cannot come near is not taken for its zero, its infinity or its greatest.
    for (dtype, greatest) in [(DType::F16, f64::INFINITY), (DType::F8E4M3, 448.0)] {
        let graph = Graph::new();
        let (x, large) =
            (vector(device, &graph, dtype, &[0.0, greatest]), graph.scalar("large", 1e6_f32));
        graph.output("y", x.eq(1e6) | x.eq(large) | x.eq(1e-20));
        assert_always(device, &graph, &[0.0; 2], dtype);
    }
}

fn comparisons_and_orders_are_the_same_fused_or_not(device: &Device) {
    #[device]
    fn is_over(x: f32, limit: f32) -> bool {
        x > limit
    }
    type Decision = for<'g> fn(Tensor<'g>, Tensor<'g>) -> Tensor<'g>;
    let decisions: [Decision; 10] = [
        |x, y| x.eq(y) | x.gt(1.0),
        |x, y| x.lt(y).select(x, y),
        |x, y| is_over::map(x, y),
        |x, y| (x - y).signum(),
        |x, _| {
            x.reshape([1, 1, 32, 16]).max_pool2d(Pool2d::new([1, 16])).flatten().eq(x.index(1, 0))
        },
        |x, _| x.argmax([1]),
        |x, _| x.argsort(1),
        |x, _| x.cast(DType::F32).top_k(3, 1).1,
        |x, _| (x * 8.0).floor(),
        |x, _| (x * 100.0).cast(DType::I32),
    ];
    for seed in seeds(10) {
        let (graph, mut random) = (Graph::new(), random(seed));
        let (dtype, decide) = (NARROW[seed as usize % 3], decisions[seed as usize % 10]);
        // Close values, so that rounding makes many ties.
        let values = Vec::from_iter(
            (0..512).map(|_| 1.0 + random.random_range(0.0..16.0) * dtype.epsilon()),
        );
        let x = vector(device, &graph, dtype, &values).reshape([32, 16]);
        let y = (x * 0.3 + 0.7).sqrt();
        graph.output("y", decide(y, (x * 0.1 + 0.9) * 1.001));
        let [fused, unfused] = fused_and_not(device, &graph);
        assert_same(&fused, &unfused, seed);
    }
}

fn a_kernel_compares_rounded_values(device: &Device) {
    #[kernel]
    fn are_equal(x: &View<f32>, y: &View<f32>, equal: &mut Out<i64>, at: Index1) {
        equal[at] = (x[at] == y[at]) as i64;
    }
    for dtype in NARROW {
        let graph = Graph::new();
        let tenths = || graph.arange(5).cast(dtype) / 10;
        graph.output("y", tenths().searchsorted_right(0.1));
        assert_always(device, &graph, &[2.0], dtype);

        let graph = Graph::new();
        let [x, y] = [[1.0, 3.0], [0.1, 0.3]].map(|it| vector(device, &graph, dtype, &it));
        let equal = graph.empty(DType::I64, [2]);
        are_equal::launch(2, (x / 10).cast(DType::F32), y.cast(DType::F32), equal);
        graph.output("y", equal);
        assert_always(device, &graph, &[1.0; 2], dtype);
    }
}

fn an_expression_that_is_written_twice_has_one_value(device: &Device) {
    for dtype in [DType::F16, DType::BF16] {
        let graph = Graph::new();
        let x =
            vector(device, &graph, dtype, &[7.0, 59_904.0, 11.0]).reshape([3, 1]).broadcast([3, 2]);
        let gaps = [(x * 0.3).max([1]).reshape([3, 1]), (x * 0.3).top_k(1, 1).0]
            .map(|peak| (peak - x * 0.3).sqrt());
        graph.output("y", gaps[0].concat(&gaps[1..], 0));
        assert_always(device, &graph, &[0.0; 12], dtype);
    }
}

fn what_a_body_writes_is_rounded_for_later_comparisons(device: &Device) {
    let graph = Graph::new();
    let x = vector(device, &graph, DType::F16, &draw(&mut random(0), DType::F16, &[64], 1.0));
    let ([once, state, steps], always) = ([(); 3].map(|()| x.copy()), graph.scalar("always", true));
    graph.when(always, || once.assign(x * 0.3 * 0.7));
    let trip = || {
        steps.assign((state * 1000.0).floor());
        state.assign(state * 0.3 * 3.1);
    };
    _ = graph.repeat_while(2, || always, trip);
    graph.output("y", once.eq(x * 0.3 * 0.7) & steps.eq((x * 0.3 * 3.1 * 1000.0).floor()));
    assert_always(device, &graph, &[1.0; 64], "after a branch and in a loop");
}

fn fusion_keeps_its_range_where_no_last_bit_decides(device: &Device) {
    let graph = Graph::new();
    let [x, z] = [300.0, 299.0].map(|it| vector(device, &graph, DType::F16, &[it, 1.0]));
    graph.output("y", (x * x - z * z).concat(&[(x * x / 1000.0).max_all().flatten()], 0));
    assert_eq!(run_for_y(&mut jit(device, &graph)), [599.0, 0.0, 90.0]);
}

fn a_narrow_product_is_rounded_before_it_is_compared(device: &Device) {
    let graph = Graph::new();
    // Each sum is 257, which bf16 rounds to 256. With one added to that it is 256 again.
    let x = graph.full(DType::BF16, [64, 64], 4.0);
    x.slice(1, ..1).assign(5.0);
    let (w, bias) = (graph.full(DType::BF16, [64, 64], 1.0), graph.full(DType::BF16, [64], 1.0));
    graph.output("y", (x.matmul(w.t()) + bias).eq(256.0));
    assert_every_product_gives(device, &graph, &[1.0; 64 * 64]);
}

fn equal_products_cancel(device: &Device) {
    for dtype in [DType::F32, at_most(device, DType::F64), DType::F16] {
        let graph = Graph::new();
        let [a, b] = [(); 2].map(|()| vector(device, &graph, dtype, &[0.1; 4]));
        // The smaller product has a kernel of its own, and comes from memory.
        let one = b.slice(0, ..1);
        let zeros = [a * a - one * one, a * 0.3 + b * -0.3, (a * 0.3).sin() - (b * 0.3).sin()];
        graph.output("y", (a * a - b * b).sqrt().concat(&zeros, 0));
        assert_always(device, &graph, &[0.0; 16], dtype);
    }
}

fn equal_products_cancel_in_rust_and_in_complex_numbers(device: &Device) {
    #[device]
    fn determinants(a: f32, b: f32, c: f32, d: f32) -> f32 {
        (a * d - b * c).abs() + (-(a * d) + b * c).abs()
    }
    let graph = Graph::new();
    let values = draw(&mut random(0), DType::F32, &[16], 1.0);
    let [a, b, c, d] = [(); 4].map(|()| vector(device, &graph, DType::F32, &values));
    let [z, w] = [(); 2].map(|()| vector(device, &graph, DType::C32, &values));
    let zeros = [(z * w.conj()).imag(), (z / w).real() - 1.0];
    graph.output("y", determinants::map(a, b, c, d).concat(&zeros, 0));
    assert_always(device, &graph, &[0.0; 32], "in Rust");
}

fn arithmetic_in_f32_has_the_same_bits_fused_or_not(device: &Device) {
    let (graph, mut random) = (Graph::new(), random(0));
    let [a, b] = [(); 2]
        .map(|()| vector(device, &graph, DType::F32, &draw(&mut random, DType::F32, &[256], 4.0)));
    graph.output("y", ((a * b + 0.3) * a).fract() + (a.gelu() - b).to_degrees() + b);
    let [fused, unfused] = fused_and_not(device, &graph);
    assert_same(&fused, &unfused, "fused");
}

fn a_cast_rounds_once(device: &Device) {
    use DType::{BF16, F8E4M3, F16, F64, I32, I64, U32, U64};
    let two = |exponent| 2_f64.powi(exponent);
    // Each lies so near a tie that `f32` would make it one, which then goes the other way.
    for (from, value, to, expected) in [
        (F64, 65519.999, F16, 65504.0),
        (F64, -1.0 - two(-11) - two(-40), F16, -1.0 - two(-10)),
        (F64, two(-25) + two(-60), F16, two(-24)),
        (F64, 1.0 + two(-8) + two(-40), BF16, 1.0 + two(-7)),
        (F64, 1.0625 + two(-40), F8E4M3, 1.125),
        (F64, 1e300, BF16, f64::INFINITY),
        (I32, -two(30) - two(22) - 1.0, BF16, -two(30) - two(23)),
        (I32, -two(31), BF16, -two(31)),
        (U32, two(31) + two(24) + two(23) - 1.0, BF16, two(31) + two(24)),
        (I64, two(40) + two(32) + 1.0, BF16, two(40) + two(33)),
        (U64, two(50) + two(42), BF16, two(50)),
        (I64, 257.0, BF16, 256.0),
    ] {
        assert_eq!(rounded(to, [value]), [expected], "on the host");
        if has_type(device, from) {
            let graph = Graph::new();
            let literal = if expected.is_finite() {
                graph.full(to, [1], value)
            } else {
                graph.full(to, [1], expected)
            };
            graph
                .output("y", vector(device, &graph, from, &[value]).cast(to).concat(&[literal], 0));
            assert_same(&run_for_y(&mut jit(device, &graph)), &[expected; 2], (from, value, to));
        }
    }
}
