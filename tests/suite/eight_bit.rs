//! Products of FP8 and int8 matrices: what they mean, and how much of them cuBLASLt takes.

use std::sync::Arc;

use kernweave::DType::{BF16, F8E4M3, F8E5M2, F16, F32, I8, I32};
use kernweave::prelude::*;
use kernweave::provider::{
    DeviceKind, GraphView, Offers, Prepared, Provider, Setup, Target, Version,
};
use kernweave::{ErrorKind, Result};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::gemm::steered;
use crate::support::*;

cases! {
    EVERY: the_two_8_bit_floats_multiply_each_other, a_narrowing_cast_rounds_before_what_follows;
    CHECK: scales_and_a_last_cast_join_the_offer, an_epilogue_ends_where_cublas_cannot_follow,
        each_refusal_says_what_to_change, scales_for_rows_and_blocks_are_offered_on_hopper;
    CUBLAS: fp8_products_match_f64, device_scales_change_between_runs, fp8_epilogues_match_f64,
        int8_products_are_exact, scales_for_rows_and_blocks_match_f64;
}

/// `a @ b.T` of random matrices, for each of a batch, and its value in f64.
fn random_product<'g>(
    device: &Device,
    graph: &'g Graph,
    [left, right, to]: [DType; 3],
    [batch, m, n, k]: [usize; 4],
) -> (Tensor<'g>, Vec<f64>) {
    let (mut random, scale) = (random(31), if left == I8 { 128.0 } else { 2.0 });
    let [(a, a_values), (b, b_values)] = [(left, m), (right, n)].map(|(dtype, rows)| {
        let values = draw(&mut random, dtype, &[batch, rows, k], scale);
        (graph.buffer(&upload(device, dtype, &[batch, rows, k], &values)), values)
    });
    let sum = |at: usize| {
        let (row, column) = (at / n, at / (m * n) * n + at % n);
        (0..k).map(|i| a_values[row * k + i] * b_values[column * k + i]).sum()
    };
    (a.matmul_to(b.t(), to), (0..batch * m * n).map(sum).collect())
}

fn pinned(device: &Device, graph: &Graph) -> Plan {
    device.compile_with(graph, &untimed().provider("cublas")).unwrap()
}

/// FP8 tensor cores keep about 14 bits of a sum between its moves into f32.
#[track_caller]
fn assert_close_for_fp8(plan: &mut Plan, expected: &[f64], dtype: DType) {
    let error = relative_error(&run_for_y(plan), expected);
    assert!(error <= dtype.epsilon().max(1e-3), "{error:e} in {dtype}: {}", plan.explain());
}

fn the_two_8_bit_floats_multiply_each_other(device: &Device) {
    for types in [[F8E4M3, F8E5M2, F32], [F8E5M2, F8E4M3, BF16]] {
        let graph = Graph::new();
        let (y, expected) = random_product(device, &graph, types, [2, 9, 20, 35]);
        graph.output("y", y);
        assert_close(&evaluate(device, &graph), &expected, types[2], types);
    }
    let graph = Graph::new();
    let x = graph.input("x", F8E4M3, [4, 4]);
    assert_eq!(x.matmul(x.cast(F8E5M2)).dtype(), F32);
    _ = x.matmul(x.cast(F16));
    assert_error(device.compile(&graph), ErrorKind::Type, "types differ: f8e4m3 and f16");
}

fn a_narrowing_cast_rounds_before_what_follows(device: &Device) {
    // Each sum is 257, which bf16 rounds to 256.
    let row = [&[16.0, 1.0][..], &[0.0; 14]].concat().repeat(16);
    for (dtype, tripled) in [(F32, false), (BF16, false), (BF16, true)] {
        let graph = Graph::new();
        let x = graph.buffer(&upload(device, dtype, &[16, 16], &row));
        let rounded = x.matmul_to(x.t(), F32).cast(BF16);
        graph.output("y", if tripled { rounded * 3.0 } else { rounded.cast(F32) });
        assert_gives(device, &graph, &[if tripled { 768.0 } else { 256.0 }; 256]);
    }
}

/// What `cublas` answers about a graph.
#[derive(Default)]
struct Answers {
    /// The tasks and operands that the longest offer has, and its first candidate's problem.
    longest: Option<(usize, usize, Value)>,
    declined: Vec<String>,
}

/// Asks `cublas` on behalf of a GPU, which takes neither one nor the library, and offers nothing.
struct Proxy(Version, Arc<Mutex<Answers>>);

// SAFETY: it makes no offers.
unsafe impl Provider for Proxy {
    fn name(&self) -> &str {
        "proxy"
    }

    fn serves(&self, _: DeviceKind) -> bool {
        true
    }

    fn version(&self) -> Result<String> {
        Ok("1".into())
    }

    fn offer(&self, graph: GraphView, _: &Target, _: &mut Offers) -> Result<()> {
        let (cublas, mut offers) = (steered::provider("cublas"), Offers::default());
        cublas.offer(graph, &Target::new(DeviceKind::Cuda, self.0), &mut offers)?;
        let parts = offers.into_parts();
        let longest = parts.offers.last().map(|offer| {
            let config: Value = serde_json::from_slice(&offer.candidates[0].config).unwrap();
            (offer.tasks.len(), offer.operands.len(), config["Product"][0].clone())
        });
        let declined = parts.declined.into_iter().map(|(_, reason)| reason).collect();
        *self.1.lock() = Answers { longest, declined };
        Ok(())
    }

    fn prepare(&self, _: &Setup) -> Result<Box<dyn Prepared>> {
        unreachable!("it makes no offers")
    }
}

/// A function of an f8e4m3 `[32, 32]` matrix and an f32 scalar.
type Build = for<'g> fn(Tensor<'g>, Tensor<'g>) -> Tensor<'g>;

fn ask(major: u32, build: Build) -> Answers {
    let (graph, answers) = (Graph::new(), Arc::default());
    graph.output("y", build(graph.input("x", F8E4M3, [32, 32]), graph.scalar("s", 2.0_f32)));
    let proxy = Proxy(Version::new(major, 0, 0), Arc::clone(&answers));
    builder().provider(proxy).open("check").unwrap().compile_with(&graph, &untimed()).unwrap();
    std::mem::take(&mut answers.lock())
}

fn input<'g>(beside: Tensor<'g>, dtype: DType, shape: &[usize]) -> Tensor<'g> {
    beside.graph().input(&format!("{dtype} {shape:?}"), dtype, shape)
}

fn scales_and_a_last_cast_join_the_offer(_: &Device) {
    let offered = |build| {
        let (tasks, operands, problem) = ask(9, build).longest.unwrap();
        let scales = problem["scales"].as_array().unwrap().iter().map(|it| &it["index"]);
        let facts = json!([problem["alpha"], problem["bias"], Vec::from_iter(scales)]);
        json!([tasks, operands, facts, problem["d"]["dtype"]])
    };
    assert_eq!(
        offered(|x, s| (x.matmul(x.t()) * s * input(x, F32, &[])).cast(BF16)),
        json!([4, 5, [1.0, null, [3, 4]], "bf16"])
    );
    assert_eq!(
        offered(|x, s| 0.5 * (s * x.matmul_to(x.cast(F8E5M2).t(), F16)) * 3.0),
        json!([4, 4, [1.5, null, [3]], "f16"])
    );
    assert_eq!(
        offered(|x, s| {
            x.matmul_to(x.t(), BF16) * s + input(x, BF16, &[32]) + input(x, BF16, &[32, 32])
        }),
        json!([4, 6, [1.0, 4, [5]], "bf16"])
    );
}

fn scales_for_rows_and_blocks_are_offered_on_hopper(_: &Device) {
    fn side<'g>(beside: Tensor<'g>, rows: usize, block: [usize; 2]) -> Tensor<'g> {
        let scales = input(beside, F32, &[rows / block[0], 512 / block[1]]);
        input(beside, F8E4M3, &[rows, 512]).dequantize_to(
            scales,
            BF16,
            Quantization::new().block(block),
        )
    }
    let cases: [(Build, Value); 5] = [
        (
            |x, _| side(x, 128, [1, 128]).matmul(side(x, 256, [128, 128]).t()),
            json!(["EachTile", "EachBlock"]),
        ),
        (
            |x, _| side(x, 128, [1, 512]).matmul(side(x, 256, [1, 512]).t()),
            json!(["EachLine", "EachLine"]),
        ),
        (
            |x, _| x.matmul(x.t()) * input(x, F32, &[32]) * input(x, F32, &[32, 1]),
            json!(["EachLine", "EachLine"]),
        ),
        (|x, _| side(x, 128, [128, 128]).matmul(side(x, 256, [128, 128]).t()), json!([])),
        (|x, _| side(x, 128, [1, 64]).matmul(side(x, 256, [1, 128]).t()), json!([])),
    ];
    for (build, expected) in cases {
        let scalings = |major| {
            let (_, _, problem) = ask(major, build).longest.unwrap();
            Value::from_iter(
                problem["scales"].as_array().unwrap().iter().map(|it| it["scaling"].clone()),
            )
        };
        assert_eq!([scalings(9), scalings(10)], [expected, json!([])]);
    }
}

fn scales_for_rows_and_blocks_match_f64(device: &Device) {
    if device.target().architecture().major() != 9 {
        ignore("the GPU or its target is no Hopper");
    }
    let [m, n] = [132, 400];
    let blocks = [[[1, 128], [128, 128]], [[128, 128], [1, 128]], [[1, 128]; 2], [[1, 1024]; 2]];
    for (seed, blocks) in (0..10).zip(blocks.iter().cycle()) {
        // The last two multiply the result. Scales lie either way, and in a tile's layout or not.
        let (random, graph, k) =
            (&mut random(seed), Graph::new(), [384, 512][seed as usize / 4 % 2]);
        let blocks = if seed < 8 { *blocks } else { [[1, 1024]; 2] };
        let [left, right] =
            [(m, blocks[0]), (n, blocks[1])].map(|(rows, block): (usize, [usize; 2])| {
                let [down, across] = [rows.div_ceil(block[0]), usize::div_ceil(k, block[1])];
                let (codes, factors) = (
                    draw(random, F8E4M3, &[rows, k], 2.0),
                    draw(random, F32, &[down, across], 1.0),
                );
                let lies_down = seed % 3 == 0;
                let factor = |row: usize, block: usize| {
                    factors[if lies_down { block * down + row } else { row * across + block }]
                };
                let values = (0..rows * k)
                    .map(|at| codes[at] * factor(at / k / block[0], at % k / block[1]));
                let scales = match lies_down {
                    true => graph.buffer(&upload(device, F32, &[across, down], &factors)).t(),
                    false => graph.buffer(&upload(device, F32, &[down, across], &factors)),
                };
                let tensor = graph.buffer(&upload(device, F8E4M3, &[rows, k], &codes));
                let format = Quantization::new().block([block[0], block[1].min(k)]);
                (tensor, scales, tensor.dequantize_to(scales, BF16, format), Vec::from_iter(values))
            });
        let y = match seed {
            ..8 => left.2.matmul(right.2.t()),
            8 => left.0.matmul(right.0.t()) * left.1 * right.1.t(),
            _ => (right.1.t() * left.0.matmul(right.0.t()) * left.1).cast(F16),
        };
        graph.output("y", y);
        let sum =
            |at: usize| (0..k).map(|i| left.3[at / n * k + i] * right.3[at % n * k + i]).sum();
        let mut plan = pinned(device, &graph);
        assert_eq!(tasks(&plan).len(), 1, "{}", plan.explain());
        assert_close_for_fp8(&mut plan, &Vec::from_iter((0..m * n).map(sum)), y.dtype());
    }
}

fn an_epilogue_ends_where_cublas_cannot_follow(_: &Device) {
    let cases: [(&str, usize, Build); 10] = [
        ("a third scale", 3, |x, s| x.matmul(x.t()) * s * s * s),
        ("a scale after a cast", 2, |x, s| x.matmul(x.t()).cast(BF16) * s),
        ("a cast after a cast", 2, |x, _| x.matmul(x.t()).cast(F16).cast(F32)),
        ("a scale after a sum", 2, |x, s| (x.matmul(x.t()) + input(x, F32, &[32, 32])) * s),
        ("a scale for each column", 1, |x, _| x.matmul(x.t()) * input(x, F32, &[32])),
        ("an f64 scale", 1, |x, _| x.matmul(x.t()) * x.graph().scalar("wide", 2.0_f64)),
        ("a misaligned scale", 1, |x, _| x.matmul(x.t()) * input(x, F32, &[2]).index(0, 1)),
        ("an f32 bias", 1, |x, _| x.matmul(x.t()) + input(x, F32, &[32])),
        ("a scale of f16", 1, |x, s| x.cast(F16).matmul(x.cast(F16)) * s),
        ("a multiple of i8", 1, |x, _| x.cast(I8).matmul_to(x.cast(I8).t(), I32) * 2),
    ];
    for (what, tasks, build) in cases {
        assert_eq!(ask(9, build).longest.unwrap().0, tasks, "{what}");
    }
}

fn each_refusal_says_what_to_change(_: &Device) {
    let cases: [(u32, &str, Build); 10] = [
        (8, "need compute capability 8.9", |x, _| x.matmul(x.t())),
        (9, "write `a.matmul(b.t())`", |x, _| x.matmul(x)),
        (9, "write `a.matmul(b.t())`", |x, _| x.t().matmul(x.t())),
        (9, "make one operand f8e4m3", |x, _| x.cast(F8E5M2).matmul(x.cast(F8E5M2).t())),
        (9, "ask for f32, bf16 or f16", |x, _| x.matmul_to(x.t(), F8E4M3)),
        (9, "the inner size is 24", |x, _| x.slice(1, ..24).matmul(x.slice(1, ..24).t())),
        (9, "the result's width is 12", |x, _| x.matmul_to(x.slice(0, ..12).t(), F16)),
        (9, "`copy()` the slice", |x, _| x.slice(1, 8..24).matmul(x.slice(1, ..16).t())),
        (9, "use `matmul_to` with i32", |x, _| x.cast(I8).matmul(x.cast(I8).t())),
        (9, "a multiple of 4 for i8", |x, _| {
            let x = input(x, I8, &[8, 6]);
            x.matmul_to(x.t(), I32)
        }),
    ];
    for (major, reason, build) in cases {
        let Answers { longest, declined } = ask(major, build);
        assert!(longest.is_none() && declined[0].contains(reason), "{reason}: {declined:?}");
    }
}

fn fp8_products_match_f64(device: &Device) {
    ignore_before(device, 8, 9);
    for [left, right] in [[F8E4M3, F8E4M3], [F8E4M3, F8E5M2], [F8E5M2, F8E4M3]] {
        for (to, sizes) in [
            (F32, [1, 64, 48, 4096]),
            (BF16, [1, 37, 80, 144]),
            (F16, [3, 32, 16, 64]),
            (BF16, [1, 1, 64, 32]),
        ] {
            let graph = Graph::new();
            let (y, expected) = random_product(device, &graph, [left, right, to], sizes);
            graph.output("y", y);
            let mut plan = pinned(device, &graph);
            assert_eq!(tasks(&plan), ["cublas: matmul"]);
            assert_close_for_fp8(&mut plan, &expected, to);
        }
    }
}

fn device_scales_change_between_runs(device: &Device) {
    ignore_before(device, 8, 9);
    for (sums, to, expected_task) in [
        (F32, BF16, "cublas: matmul mul mul mul cast"),
        (F32, F16, "cublas: matmul mul mul mul cast"),
        (BF16, BF16, "cublas: matmul mul mul mul"),
        (F32, F32, "cublas: matmul mul mul mul"),
    ] {
        let (graph, second) = (Graph::new(), filled(device, F32, &[], 1.0));
        let (y, product) = random_product(device, &graph, [F8E4M3, F8E5M2, sums], [1, 40, 64, 96]);
        // A tensor with no axes keeps its type, so only an f32 product can meet it.
        let other = if sums == F32 { graph.buffer(&second) } else { graph.scalar("b", 1.0_f32) };
        let y = y * graph.scalar("a", 1.0_f32) * 0.5 * other;
        graph.output("y", if to == sums { y } else { y.cast(to) });
        let mut plan = pinned(device, &graph);
        assert_eq!(tasks(&plan), [expected_task], "{}", plan.explain());
        for [a, b] in [[0.3_f32, 7.0], [-1.7, 0.11]] {
            plan.set("a", a).unwrap();
            if sums == F32 { second.write(&[b]) } else { plan.set("b", b) }.unwrap();
            let factor = f64::from(a) * 0.5 * f64::from(b);
            let expected: Vec<_> = product.iter().map(|sum| sum * factor).collect();
            assert_close_for_fp8(&mut plan, &expected, to);
        }
    }
}

fn fp8_epilogues_match_f64(device: &Device) {
    ignore_before(device, 8, 9);
    let [m, n] = [48, 64];
    for (to, has_residual) in [(BF16, false), (BF16, true), (F16, true), (F32, true)] {
        let graph = Graph::new();
        let (y, sums) = random_product(device, &graph, [F8E4M3, F8E4M3, to], [1, m, n, 32]);
        let [(bias, bias_values), (residual, residual_values)] = [1, m].map(|rows| {
            let values = draw(&mut random(rows as u64), to, &[rows, n], 2.0);
            (graph.buffer(&upload(device, to, &[rows, n], &values)), values)
        });
        let y = y * graph.scalar("scale", 0.25_f32);
        graph.output("y", (if has_residual { y + residual } else { y } + bias).relu());
        let element = |at: usize| {
            let residual = if has_residual { residual_values[at] } else { 0.0 };
            (0.25 * sums[at] + residual + bias_values[at % n]).max(0.0)
        };
        let mut plan = pinned(device, &graph);
        assert!(tasks(&plan)[0].starts_with("cublas: matmul mul add"), "{}", plan.explain());
        assert_close_for_fp8(&mut plan, &(0..m * n).map(element).collect::<Vec<_>>(), to);
    }
}

fn int8_products_are_exact(device: &Device) {
    for sizes in [[1, 64, 48, 2048], [3, 32, 16, 64], [1, 37, 20, 36], [1, 1, 64, 32]] {
        let graph = Graph::new();
        let (y, expected) = random_product(device, &graph, [I8, I8, I32], sizes);
        graph.output("y", y);
        match device.compile_with(&graph, &untimed().provider("cublas")) {
            Ok(plan) => {
                assert_eq!(tasks(&plan), ["cublas: matmul"]);
                assert_gives(device, &graph, &expected);
            }
            // Some releases have a known issue with batches.
            Err(error) => {
                assert!(sizes[0] > 1 && error.to_string().contains("5541380"), "{error}");
                assert_eq!(evaluate(device, &graph), expected);
            }
        }
    }
}
