//! The JIT's products of a few rows or columns and a large matrix.

pub mod formats;
pub mod prologues;

use kernweave::prelude::*;

use crate::matmul::{batched_product, scattered};
use crate::support::*;

cases! {
    EVERY: narrow_products_match_f64_in_every_type_and_layout,
        any_strides_and_shared_matrices_are_right, an_infinity_reaches_only_its_own_sums;
    GROUPED: a_long_k_is_split_and_repeatable;
    COMPILED: a_language_models_sizes_are_exact;
}

/// A buffer of small whole numbers, whose sums are exact in any order, and its values.
fn whole<'g>(
    device: &Device,
    graph: &'g Graph,
    random: &mut Random,
    dtype: DType,
    shape: &[usize],
) -> (Tensor<'g>, Vec<f64>) {
    let values = draw(random, DType::I8, shape, 4.0);
    (graph.buffer(&upload(device, dtype, shape, &values)), values)
}

fn transposed(values: &[f64], [rows, columns]: [usize; 2]) -> Vec<f64> {
    (0..rows * columns).map(|at| values[at % rows * columns + at / rows]).collect()
}

/// The number of kernels in a plan's one step.
#[track_caller]
fn kernels(plan: &Plan) -> usize {
    let [task] = &plan.explain().tasks[..] else { panic!("{}", plan.explain()) };
    task.label.split(" + ").count()
}

fn narrow_products_match_f64_in_every_type_and_layout(device: &Device) {
    let dtypes: Vec<_> = DType::ALL.iter().copied().filter(|&dtype| dtype != DType::Bool).collect();
    for seed in seeds(if compiles_slowly(device) { 16 } else { 160 }) {
        let (random, dtype) =
            (&mut random(seed), at_most(device, dtypes[seed as usize % dtypes.len()]));
        let (few, many) = (
            pick(random, &[1, 1, 2, 3, 4, 5, 8, 13, 16]),
            pick(random, &[1, 6, 16, 17, 48, 104, 272]),
        );
        let k = pick(random, &[1, 2, 7, 16, 64, 100, 257, 592, 2080])
            .min(80_000 / few / many / 16 * 16);
        let [m, n] = pick(random, &[[few, many], [many, few]]);
        let batch = if few * many * k < 20_000 { pick(random, &[1, 2, 3]) } else { 1 };

        let graph = Graph::new();
        let mut side = |shape| scattered(device, &graph, random, dtype, shape);
        let (a, b) = (side([batch, m, k]), side([[batch, 1][seed as usize / 16 % 2], k, n]));
        let to =
            if dtype.is_integer() && dtype.size() < 8 { DType::I64 } else { dtype.computed_in() };
        graph.output("y", a.0.matmul_to(b.0, to));
        let mut plan = jit(device, &graph);
        let is_narrow =
            ["_gemv", "_short"].iter().any(|it| plan.explain().tasks[0].label.contains(it));
        if device.name() != "cpu" && !is_narrow {
            // Untimed, tensor cores take more than four rows of the types that they multiply.
            assert!(device.name() != "check" && dtype.size() <= 2, "{}", plan.explain());
            continue;
        }
        let (actual, expected) =
            (run_for_y(&mut plan), batched_product(&a.1, &b.1, dtype, [batch, m, n, k]));
        // Every element on its own, since a norm would hide one wrong column among many.
        let allowed = to.epsilon() * 4.0 * k as f64;
        let wrong =
            actual.iter().zip(&expected).position(|(a, e)| a.is_nan() || (a - e).abs() > allowed);
        assert_eq!(wrong, None, "seed {seed}, {dtype} {:?}: {}", [batch, m, n, k], plan.explain());
    }
}

fn any_strides_and_shared_matrices_are_right(device: &Device) {
    type Views = for<'g> fn(Tensor<'g>, Tensor<'g>) -> [Tensor<'g>; 2];
    let cases: [Views; 7] = [
        |x, w| [x.index(0, 0).step_by(1, 2), w.step_by(0, 2).step_by(1, 3)],
        |x, w| [w.step_by(1, 2), x.index(0, 1).step_by(1, 2).t()],
        |x, w| [x, w.index(0, 0).broadcast([48, 48])],
        |x, w| [x.slice(2, ..1).broadcast([6, 2, 48]), w.index(1, 0).broadcast([48, 48]).t()],
        |x, w| [x.reshape([3, 4, 1, 48]), w.t()],
        |x, w| [x.reshape([3, 4, 1, 48]), w.reshape([4, 48, 12])],
        |x, w| [w, x.reshape([12, 48, 1])],
    ];
    for (nth, views) in cases.into_iter().enumerate() {
        let (graph, random) = (Graph::new(), &mut random(1));
        let [x, w] = [&[6, 2, 48][..], &[48, 48]]
            .map(|shape| whole(device, &graph, random, DType::F32, shape).0);
        let [a, b] = views(x, w);
        let y = a.matmul(b);
        let (shape, k) = (y.shape(), a.shape()[a.shape().len() - 1]);
        let (batch, &[m, n]) = shape.split_last_chunk().unwrap();
        graph.output("y", y);
        graph.output("a", a.broadcast([batch, &[m, k]].concat()));
        graph.output("b", b.broadcast([batch, &[k, n]].concat()));
        let mut plan = jit(device, &graph);
        let actual = run_for_y(&mut plan);
        let [a, b] = ["a", "b"].map(|name| values(plan.output(name).unwrap()));
        assert_same(
            &actual,
            &batched_product(&a, &b, DType::F32, [batch.iter().product(), m, n, k]),
            nth,
        );
    }
}

/// Threads past an edge read the edge again, and must not count it even as a product with zero.
fn an_infinity_reaches_only_its_own_sums(device: &Device) {
    let sizes @ [m, n, k] = [3, 20, 44];
    let (mut x, mut w) = (vec![1.0; m * k], vec![1.0; k * n]);
    (x[m * k - 1], w[k * n - 1], w[0]) = (f64::INFINITY, f64::INFINITY, f64::NAN);
    for by_columns in [false, true] {
        let graph = Graph::new();
        let tensor = |shape: [usize; 2], values: &[f64]| {
            graph.buffer(&upload(device, DType::F32, &shape, values))
        };
        let matrix = if by_columns {
            tensor([n, k], &transposed(&w, [k, n])).t()
        } else {
            tensor([k, n], &w)
        };
        graph.output("y", tensor([m, k], &x).matmul(matrix));
        assert_same(&run_for_y(&mut jit(device, &graph)), &product(&x, &w, sizes), by_columns);
    }
}

fn a_long_k_is_split_and_repeatable(device: &Device) {
    let long = if device.name() == "check" { 90_000 } else { 1_500_000 };
    for (dtype, sizes @ [m, n, k], by_columns) in [
        (DType::F32, [1, 1, long + 1], false),
        (DType::BF16, [2, 3, long], true),
        (DType::F16, [1, 40, long / 8], false),
        (DType::F32, [9, 12, long / 16], false),
    ] {
        let (graph, random) = (Graph::new(), &mut random(2));
        let mut tensor = |shape: &[usize]| {
            let values = draw(random, dtype, shape, 1.0);
            (graph.buffer(&upload(device, dtype, shape, &values)), values)
        };
        let (x, bias, w) =
            (tensor(&[m, k]), tensor(&[n]), tensor(&if by_columns { [n, k] } else { [k, n] }));
        let w = if by_columns { (w.0.t(), transposed(&w.1, [n, k])) } else { w };
        graph.output("y", x.0.abs().matmul(w.0) + bias.0);
        let mut plan = jit(device, &graph);
        // A CPU may have so few cores that the columns alone keep them busy.
        let may_be_whole = n > 1 && device.name() != "check" && !is_gpu(device);
        assert!(
            may_be_whole || plan.explain().tasks[0].label.ends_with("_join"),
            "{}",
            plan.explain()
        );

        let sums = product(&x.1.iter().map(|x| x.abs()).collect::<Vec<_>>(), &w.1, sizes);
        let expected: Vec<_> =
            sums.iter().enumerate().map(|(at, sum)| sum + bias.1[at % n]).collect();
        let first = run_for_y(&mut plan);
        assert_close(&first, &expected, dtype, sizes);
        assert_same(&run_for_y(&mut plan), &first, sizes);
    }

    // Every split repeats a reduction, and only one stores it.
    let scenario: Scenario = |x, w| {
        let row = x - x.max_all();
        vec![row.matmul(w.reshape([4001, 3])), row]
    };
    let plan = assert_fuses_as(device, [1, 3, 4001], scenario, &["max sub matmul"]);
    assert!(kernels(&plan) == 2 && plan.explain().tasks[0].label.ends_with("_join"));
}

fn a_language_models_sizes_are_exact(device: &Device) {
    let large = if is_gpu(device) { [1, 4096, 4096] } else { [2, 96, 4096] };
    let more = [[1, 1536, 576], [4, 49_152, 64], [16, 2048, 2048], [7, 5003, 1000]];
    for sizes @ [m, n, k] in
        [[1, 576, 1536], large].into_iter().chain(more.into_iter().filter(|_| is_gpu(device)))
    {
        let (graph, random) = (Graph::new(), &mut random(3));
        let [x, w] =
            [[m, k], [k, n]].map(|shape| whole(device, &graph, random, DType::BF16, &shape));
        let by_columns =
            graph.buffer(&upload(device, DType::BF16, &[n, k], &transposed(&w.1, [k, n])));
        let forms = [
            x.0.matmul_to(w.0, DType::F32),
            (-x.0).matmul_to(by_columns.t(), DType::F32) * -1.0,
            by_columns.matmul_to(x.0.t(), DType::F32).t(),
        ];
        graph.output("y", forms[0].concat(&forms[1..], 0));
        assert_same(
            &run_for_y(&mut jit(device, &graph)),
            &product(&x.1, &w.1, sizes).repeat(3),
            sizes,
        );
    }
}

/// Adds tasks over the buffers `x` and `w`, and returns tensors to compare.
type Scenario = for<'g> fn(Tensor<'g>, Tensor<'g>) -> Vec<Tensor<'g>>;

/// Checks the steps of a scenario, and that it leaves what its tasks do one by one.
#[track_caller]
fn assert_fuses_as(
    device: &Device,
    [m, n, k]: [usize; 3],
    scenario: Scenario,
    steps: &[&str],
) -> Plan {
    let run = |fuse| {
        let (graph, random) = (Graph::new(), &mut random(4));
        let [x, w] = [[m, k], [n, k]]
            .map(|shape| upload(device, DType::F32, &shape, &draw(random, DType::I8, &shape, 4.0)));
        let results = scenario(graph.buffer(&x), graph.buffer(&w));
        results
            .iter()
            .enumerate()
            .for_each(|(nth, &result)| graph.output(&nth.to_string(), result));
        let mut plan = device.compile_with(&graph, &untimed().provider("jit").fuse(fuse)).unwrap();
        let outputs: Vec<_> =
            (0..results.len()).map(|nth| plan.output(&nth.to_string()).unwrap().clone()).collect();
        outputs.iter().for_each(poison);
        plan.run().unwrap();
        (outputs.iter().chain([&x, &w]).flat_map(values).collect::<Vec<_>>(), plan)
    };
    let ((actual, plan), (expected, _)) = (run(true), run(false));
    assert_same(&actual, &expected, plan.explain());
    assert_eq!(tasks(&plan), steps.iter().map(|step| format!("jit: {step}")).collect::<Vec<_>>());
    plan
}
