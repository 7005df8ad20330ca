//! Narrow products whose matrix is decoded as it is loaded.

use kernweave::DType::*;
use kernweave::prelude::*;
use rand::RngExt;

use super::transposed;
use crate::support::*;

cases! {
    EVERY: every_format_multiplies_in_one_step, a_non_finite_scale_reaches_only_its_own_column,
        every_byte_is_decoded_exactly, gathered_experts_are_decoded_too, words_packed_across_rows_and_codebooks_multiply;
    CPU: few_rows_decode_groups_as_they_go, blocks_of_scales_are_walked_either_way_round;
    GROUPED: prologues_and_a_long_k_go_with_decoding;
    GPU: a_language_models_layers_are_right;
}

/// The tensors that a format is given. Codes are `[n, k]` before they are packed.
#[derive(Clone, Copy)]
struct Packed<'g> {
    bytes: Tensor<'g>,
    /// `[n, groups]`.
    scales: Tensor<'g>,
    zeros: Tensor<'g>,
    shape: [usize; 2],
    group: usize,
}

impl<'g> Packed<'g> {
    /// The bytes as `[n, groups, …]`.
    fn in_groups(self, last: &[usize]) -> Tensor<'g> {
        self.bytes.reshape([&self.scales.shape(), last].concat())
    }

    /// `values` of the shape `[n, groups, group]`, times the scales.
    fn scaled(self, values: Tensor<'g>) -> Tensor<'g> {
        (values * self.scales.insert_axis(2)).reshape(self.shape)
    }

    fn settings(self) -> Quantization<'g> {
        Quantization::new().group(self.group)
    }
}

struct Format {
    name: &'static str,
    bits: usize,
    decode: for<'g> fn(Packed<'g>) -> Tensor<'g>,
    /// A weight before its scale, from the bytes of its group, its place there, and its zero point.
    value: fn(&[u8], usize, f64) -> f64,
}

const LEVELS: [f32; 16] = [
    -1.0, -0.7, -0.53, -0.39, -0.28, -0.18, -0.09, 0.0, 0.08, 0.16, 0.25, 0.34, 0.44, 0.56, 0.72,
    1.0,
];

#[device]
fn looked_up(byte: u8, place: i64) -> f32 {
    LEVELS[((byte >> (4 * place)) & 15) as usize]
}

fn field(bytes: &[u8], place: usize, bits: usize) -> u8 {
    bytes[place * bits / 8] >> (place * bits % 8) & ((1 << bits) - 1)
}

const FORMATS: [Format; 10] = [
    Format {
        name: "u4",
        bits: 4,
        decode: |it| it.bytes.dequantize(it.scales, it.settings().bits(4).zero_points(8)),
        value: |bytes, place, _| f64::from(field(bytes, place, 4)) - 8.0,
    },
    Format {
        name: "i4",
        bits: 4,
        decode: |it| it.bytes.bitcast(I8).dequantize(it.scales, it.settings().bits(4)),
        value: |bytes, place, _| f64::from((field(bytes, place, 4) << 4) as i8 >> 4),
    },
    Format {
        name: "u4 with zero points",
        bits: 4,
        decode: |it| it.bytes.dequantize(it.scales, it.settings().bits(4).zero_points(it.zeros)),
        value: |bytes, place, zero| f64::from(field(bytes, place, 4)) - zero,
    },
    Format {
        name: "i8",
        bits: 8,
        decode: |it| it.bytes.bitcast(I8).dequantize(it.scales, it.settings()),
        value: |bytes, place, _| f64::from(bytes[place] as i8),
    },
    Format {
        name: "u8 with zero points",
        bits: 8,
        decode: |it| it.bytes.dequantize(it.scales, it.settings().zero_points(it.zeros)),
        value: |bytes, place, zero| f64::from(bytes[place]) - zero,
    },
    Format {
        name: "f8",
        bits: 8,
        decode: |it| (it.bytes & 0xbf).bitcast(F8E4M3).dequantize(it.scales, it.settings()),
        value: |bytes, place, _| F8E4M3.decode(&[bytes[place] & 0xbf])[0],
    },
    Format {
        name: "low nibbles, then high ones",
        bits: 4,
        decode: |it| {
            let bytes = it.in_groups(&[it.group / 2]);
            it.scaled((bytes & 15).concat(&[bytes / 16], 2).cast(it.scales.dtype()) - 8)
        },
        value: |bytes, place, _| {
            f64::from(bytes[place % bytes.len()] >> (place / bytes.len() * 4) & 15) - 8.0
        },
    },
    Format {
        name: "stacked nibbles",
        bits: 4,
        decode: |it| {
            let bytes = it.in_groups(&[it.group / 2, 1]);
            let codes = (bytes >> 4).concat(&[bytes & 15], 3).reshape([
                it.shape[0],
                it.shape[1] / it.group,
                it.group,
            ]);
            it.scaled(codes.cast(it.scales.dtype()))
        },
        value: |bytes, place, _| field(bytes, place ^ 1, 4).into(),
    },
    Format {
        name: "two bits",
        bits: 2,
        decode: |it| {
            let shifts = (it.bytes.graph().arange(4) * 2).cast(U8);
            let codes = ((it.in_groups(&[it.group / 4, 1]) >> shifts) & 3).cast(I8) - 1;
            it.scaled(
                codes
                    .reshape([it.shape[0], it.shape[1] / it.group, it.group])
                    .cast(it.scales.dtype()),
            )
        },
        value: |bytes, place, _| f64::from(field(bytes, place, 2)) - 1.0,
    },
    Format {
        name: "a table",
        bits: 4,
        decode: |it| {
            let levels =
                looked_up::map(it.in_groups(&[it.group / 2, 1]), it.bytes.graph().arange(2));
            let levels = levels.reshape([it.shape[0], it.shape[1] / it.group, it.group]);
            (levels * it.scales.insert_axis(2).broadcast(levels.shape()).cast(F32))
                .cast(it.scales.dtype())
                .reshape(it.shape)
        },
        value: |bytes, place, _| LEVELS[usize::from(field(bytes, place, 4))].into(),
    },
];

impl Format {
    /// A random `[n, k]` matrix with these `scales`, in the graph and on the host.
    fn matrix<'g>(
        &self,
        device: &Device,
        graph: &'g Graph,
        random: &mut Random,
        shape @ [n, k]: [usize; 2],
        (dtype, scales): (DType, &[f64]),
    ) -> (Tensor<'g>, Vec<f64>) {
        let (group, mut bytes) = (n * k / scales.len(), vec![0_u8; n * k * self.bits / 8]);
        random.fill(&mut bytes[..]);
        let zeros = Vec::from_iter(scales.iter().map(|_| f64::from(random.random::<u8>())));
        let tensor = (self.decode)(Packed {
            bytes: graph.constant(&device.upload(&bytes, [n, k * self.bits / 8]).unwrap()),
            scales: constant(device, graph, dtype, &[n, k / group], scales),
            zeros: constant(device, graph, U8, &[n, k / group], &zeros),
            shape,
            group,
        });
        let groups = bytes.chunks(group * self.bits / 8).zip(scales.iter().zip(zeros));
        let weights = groups.flat_map(|(bytes, (scale, zero))| {
            (0..group).map(move |place| (self.value)(bytes, place, zero) * scale)
        });
        (tensor, rounded(dtype, rounded(F32, weights)))
    }

    /// Checks a product of these sizes, with a bias, and gives its plan. The `seed` also picks the narrow side.
    fn check(
        &self,
        device: &Device,
        seed: u64,
        dtype: DType,
        [m, n, k]: [usize; 3],
        group: usize,
    ) -> Plan {
        let (graph, random) = (Graph::new(), &mut random(seed));
        let scales = draw(random, dtype, &[n, k / group], 0.1);
        let (w, weights) = self.matrix(device, &graph, random, [n, k], (dtype, &scales));
        let [x, bias] = [m * k, n].map(|len| draw(random, dtype, &[len], 1.0));
        let (rows, added) = (
            constant(device, &graph, dtype, &[m, k], &x),
            constant(device, &graph, F32, &[n], &bias),
        );
        let y = match seed % 3 {
            0 => (w.matmul_to(rows.t(), F32) + added.insert_axis(1)).t(),
            _ => rows.matmul_to(w.t(), F32) + added,
        };
        graph.output("y", y);
        let mut plan = jit(device, &graph);
        let context = format!(
            "{}, seed {seed}, {dtype} {:?} by {group}\n{}",
            self.name,
            [m, n, k],
            plan.explain()
        );
        // Untimed, tensor cores may take more than four rows of a decoded matrix.
        if device.name() == "check" || (device.name() != "cpu" && m <= 4) {
            let [task] = &plan.explain().tasks[..] else { panic!("{context}") };
            assert!(task.label.contains("_gemv"), "{context}");
        }
        let sums = product(&x, &transposed(&weights, [n, k]), [m, n, k]);
        let expected =
            Vec::from_iter(sums.iter().zip(bias.iter().cycle()).map(|(sum, bias)| sum + bias));
        let actual = run_for_y(&mut plan);
        // This is far less than rounding the weights in another way would cause.
        assert_close(&actual, &expected, F32, &context);
        assert_same(&run_for_y(&mut plan), &actual, &context);
        plan
    }
}

fn every_format_multiplies_in_one_step(device: &Device) {
    for seed in seeds(if compiles_slowly(device) { 10 } else { 30 }) {
        let random = &mut random(seed);
        let (m, dtype) = (
            pick(random, &[1, 1, 2, 4, 8, 9, 16, 19, 32, 41, 64, 77, 96]),
            pick(random, &[BF16, F16]),
        );
        let (n, group) =
            (m + pick(random, &[1, 6, 16, 23]), pick(random, &[4, 12, 32, 64, 128, 256]));
        let k = group * pick(random, &[1, 2, 3, 5, 8]).min(512 / group);
        FORMATS[seed as usize % FORMATS.len()].check(device, seed, dtype, [m, n, k], group);
    }
}

fn few_rows_decode_groups_as_they_go(device: &Device) {
    // A CPU does not take a `concat` as a load.
    let formats = [0, 1, 2, 3, 4, 5, 8, 9];
    for seed in seeds(8) {
        let random = &mut random(seed);
        let (m, dtype) = (random.random_range(1..=4), pick(random, &[BF16, F16, F32]));
        let (n, group) = (pick(random, &[5, 70]), pick(random, &[16, 32, 96, 128, 1024]));
        let sizes = [m, n, group * pick(random, &[2, 7, 11])];
        let plan = FORMATS[formats[seed as usize % 8]].check(device, seed, dtype, sizes, group);
        assert!(plan.explain().tasks[0].label.starts_with("matmul"), "{}", plan.explain());
    }
}

/// The nibbles and the scales then change along K, or along the columns.
fn blocks_of_scales_are_walked_either_way_round(device: &Device) {
    let (random, shape @ [rows, columns], block) = (&mut random(5), [96, 160], [48, 32]);
    let bytes = Vec::from_iter((0..rows * columns / 2).map(|_| random.random::<u8>()));
    let scales = draw(random, F32, &[2, 5], 1.0);
    let scale = |at: usize| scales[at / columns / block[0] * 5 + at % columns / block[1]];
    let weight = |at| f64::from(field(&bytes, at, 4)) * scale(at);
    let weights = Vec::from_iter((0..rows * columns).map(weight));
    for [n, k] in [shape, [columns, rows]] {
        let (graph, x) = (Graph::new(), draw(random, F32, &[2, k], 1.0));
        let packed = graph.constant(&device.upload(&bytes, [rows, columns / 2]).unwrap());
        let settings = Quantization::new().bits(4).block(block);
        let w = packed.dequantize(constant(device, &graph, F32, &[2, 5], &scales), settings);
        let (w, weights) =
            if k == rows { (w, weights.clone()) } else { (w.t(), transposed(&weights, shape)) };
        graph.output("y", constant(device, &graph, F32, &[2, k], &x).matmul(w));
        let mut plan = jit(device, &graph);
        assert_eq!(plan.explain().tasks.len(), 1, "{}", plan.explain());
        assert_close(&run_for_y(&mut plan), &product(&x, &weights, [2, n, k]), F32, k);
    }
}

fn a_language_models_layers_are_right(device: &Device) {
    let sizes =
        [[1, 2304, 2048], [3, 520, 5632], [16, 600, 2816], [32, 300, 4096], [64, 256, 1536]];
    for (nth, sizes) in sizes.into_iter().enumerate() {
        FORMATS[[0, 9, 3, 6, 2][nth]].check(device, nth as u64, BF16, sizes, 128);
    }
}

/// Lanes past the end of K decode the last group again, and must not count it even as a product with zero.
fn a_non_finite_scale_reaches_only_its_own_column(device: &Device) {
    let (graph, random, sizes @ [m, n, k]) = (Graph::new(), &mut random(1), [3, 6, 96]);
    let mut scales = vec![0.5; n * 3];
    (scales[2], scales[4], scales[17]) = (f64::INFINITY, f64::NAN, f64::NEG_INFINITY);
    let bytes = graph.constant(&device.upload(&vec![0x9a_u8; n * k / 2], [n, k / 2]).unwrap());
    let settings = Quantization::new().bits(4).group(32).zero_points(8);
    let w = bytes.dequantize(constant(device, &graph, BF16, &[n, 3], &scales), settings);
    let mut x = Vec::from_iter((0..m * k).map(|_| f64::from(random.random_range(1..4))));
    x[m * k - 1] = f64::INFINITY;
    graph.output("y", constant(device, &graph, BF16, &[m, k], &x).matmul_to(w.t(), F32));
    let weights = Vec::from_iter((0..n * k).map(|at| [2.0, 1.0][at % 2] * scales[at / 32]));
    let expected = product(&x, &transposed(&weights, [n, k]), sizes);
    assert_same(&run_for_y(&mut jit(device, &graph)), &expected, sizes);
}

/// Each column repeats one byte.
fn every_byte_is_decoded_exactly(device: &Device) {
    let (graph, bytes) = (Graph::new(), Vec::from_iter(0..=u8::MAX));
    let matrix = Vec::from_iter(bytes.iter().flat_map(|&byte| [byte; 16]));
    let (mut results, mut expected) = (Vec::new(), Vec::new());
    for (stored, dtype) in
        [I8, U8, F8E4M3, F8E5M2].into_iter().flat_map(|it| [(it, F16), (it, BF16)])
    {
        let w = graph.constant(&device.upload_bytes(&matrix, stored, [256, 16]).unwrap());
        results.push(
            graph
                .constant(&filled(device, dtype, &[1, 16], 0.0625))
                .matmul_to(w.cast(dtype).t(), F32),
        );
        expected.extend(stored.decode(&bytes));
    }
    graph.output("y", results[0].concat(&results[1..], 0));
    assert_same(&run_for_y(&mut jit(device, &graph)), &expected, "by type");
}

/// With the matrices stored either way round.
fn gathered_experts_are_decoded_too(device: &Device) {
    let (picks, [m, n, k]) = ([2.0, 0.0, 2.0, 1.0], [2, 48, 72]);
    for by_columns in [true, false] {
        let (graph, random) = (Graph::new(), &mut random(2));
        let [x, w] = [4 * m * k, 3 * n * k].map(|len| draw(random, I8, &[len], 100.0));
        let shape = if by_columns { [3, n, k] } else { [3, k, n] };
        let picked = constant(device, &graph, I8, &shape, &w)
            .gather(constant(device, &graph, I64, &[4], &picks), 0)
            .cast(F16);
        let rows = constant(device, &graph, F16, &[4, m, k], &x);
        graph.output("y", rows.matmul_to(if by_columns { picked.t() } else { picked }, F32));
        let expected = x.chunks(m * k).zip(picks).flat_map(|(x, pick)| {
            let w = &w[pick as usize * n * k..][..n * k];
            product(x, &if by_columns { transposed(w, [n, k]) } else { w.to_vec() }, [m, n, k])
        });
        assert_same(&run_for_y(&mut jit(device, &graph)), &Vec::from_iter(expected), by_columns);
    }
}

/// Eight weights of a column in each `u32` of a `[k / 8, n]` matrix, and a table that is a tensor.
fn words_packed_across_rows_and_codebooks_multiply(device: &Device) {
    let (graph, random, sizes @ [m, n, k]) = (Graph::new(), &mut random(4), [3, 40, 192]);
    let words = Vec::from_iter((0..k / 8 * n).map(|_| random.random::<u32>()));
    let [x, levels] = [m * k, 16].map(|len| draw(random, I8, &[len], 50.0));
    let code = |at: usize| words[at / n / 8 * n + at % n] >> (at / n % 8 * 4) & 15;
    let (plain, looked_up): (Vec<_>, Vec<_>) =
        (0..k * n).map(|at| (f64::from(code(at)), levels[code(at) as usize])).unzip();

    let shifts = (graph.arange(8) * 4).cast(U32).insert_axis(1);
    let codes = || {
        ((graph.constant(&device.upload(&words, [k / 8, 1, n]).unwrap()) >> shifts) & 15)
            .reshape([k, n])
    };
    let matrices =
        [codes().cast(F16), constant(device, &graph, F16, &[16], &levels).gather(codes(), 0)];
    let [first, second] =
        matrices.map(|w| constant(device, &graph, F16, &[m, k], &x).matmul_to(w, F32));
    graph.output("y", first.concat(&[second], 0));
    let expected = [plain, looked_up].map(|w| product(&x, &w, sizes)).concat();
    assert_same(&run_for_y(&mut jit(device, &graph)), &expected, sizes);
}

/// A gate is computed a slab at a time, and a reduction whole. Few columns have K split.
fn prologues_and_a_long_k_go_with_decoding(device: &Device) {
    for (sizes @ [m, n, k], reduces) in
        [([2, 20, 640], true), ([3, 20, 640], false), ([4, 8, 24_576], false)]
    {
        let (graph, random) = (Graph::new(), &mut random(3));
        let scales = draw(random, BF16, &[n, k / 128], 0.1);
        let (w, weights) = FORMATS[0].matrix(device, &graph, random, [n, k], (BF16, &scales));
        let x = draw(random, I8, &[m, k], 8.0);
        let given = constant(device, &graph, BF16, &[m, k], &x);
        let (rows, expected) = match reduces {
            true => (given - given.max_all(), Vec::from_iter(x.iter().map(|it| it - 7.0))),
            false => (given * given / 4.0, Vec::from_iter(x.iter().map(|it| it * it / 4.0))),
        };
        graph.output("y", rows.matmul_to(w.t(), F32));
        let mut plan = jit(device, &graph);
        assert_eq!(tasks(&plan).len(), 1, "{}", plan.explain());
        assert_close(
            &run_for_y(&mut plan),
            &product(&expected, &transposed(&weights, [n, k]), sizes),
            F32,
            plan.explain(),
        );
    }
}
