//! The CPU's vectorised kernels, at sizes that take several tiles and blocks with ragged edges.

mod functions;

use functions::*;
use kernweave::prelude::*;
use rand::RngExt;
use rand::seq::SliceRandom;

use crate::matmul::{batched_product, scattered};
use crate::support::*;

cases! {
    CPU: functions_keep_their_last_places, functions_of_two_keep_their_last_places,
        sines_are_taken_once_in_place_and_in_sums, operands_in_different_orders_meet,
        softmaxes_in_a_row_match_f64, a_chain_of_softmaxes_takes_code_in_proportion,
        products_of_several_tiles_and_blocks_match_f64, products_with_few_lines_match_f64,
        tiny_bf16_factors_are_not_flushed;
}

/// Small whole numbers of a `shape`, which lie in memory with their axes in a random order.
fn permuted<'g>(
    device: &Device,
    graph: &'g Graph,
    random: &mut Random,
    dtype: DType,
    shape: [usize; 3],
) -> (Tensor<'g>, Vec<f64>) {
    let (mut order, parts) = ([0, 1, 2], count(dtype, &[]));
    order.shuffle(random);
    let logical =
        Vec::from_iter((0..count(dtype, &shape)).map(|_| random.random_range(0..99).into()));
    let mut stored = logical.clone();
    for (at, element) in logical.chunks(parts).enumerate() {
        let index = [at / (shape[1] * shape[2]), at / shape[2] % shape[1], at % shape[2]];
        let place = order.iter().fold(0, |place, &axis| place * shape[axis] + index[axis]);
        stored[place * parts..][..parts].copy_from_slice(element);
    }
    let buffer = upload(device, dtype, &order.map(|axis| shape[axis]), &stored);
    let back = [0, 1, 2].map(|axis| order.iter().position(|&it| it == axis).unwrap());
    (graph.buffer(&buffer).permute(back), logical)
}

fn operands_in_different_orders_meet(device: &Device) {
    use DType::*;
    for seed in seeds(24) {
        let (random, graph) = (&mut random(seed), Graph::new());
        let dtype = [U8, F16, F32, F64, C32, C64][seed as usize % 6];
        let mut shape =
            [[1, 2, 3, 9], [3, 8, 21, 136], [5, 16, 67, 150]].map(|it| pick(random, &it));
        shape.shuffle(random);
        let [a, b, (target, _)] = [(); 3].map(|()| permuted(device, &graph, random, dtype, shape));
        target.assign(a.0 + b.0);
        graph.output("y", target);
        target.assign(0);
        let expected = Vec::from_iter(a.1.iter().zip(&b.1).map(|(a, b)| a + b));
        assert_same(&run_for_y(&mut jit(device, &graph)), &expected, (seed, shape));
    }
}

fn softmaxes(x: Tensor<'_>, axis: usize, count: usize) -> Tensor<'_> {
    (1..=count).fold(x, |x, nth| (x * (40 + nth as i32)).softmax(axis))
}

/// Along rows and across them, with elements that are kept from sweep to sweep and with too many for that.
fn softmaxes_in_a_row_match_f64(device: &Device) {
    for (rows, columns, is_across) in
        [(70, 100, false), (1000, 3, false), (2, 30_001, false), (150, 45, true), (20, 3000, true)]
    {
        let (graph, x) = (Graph::new(), draw(&mut random(33), DType::F64, &[rows, columns], 0.05));
        let tensor = constant(device, &graph, DType::F64, &[rows, columns], &x);
        let y = if is_across {
            let turned = Vec::from_iter((0..x.len()).map(|at| x[at % rows * columns + at / rows]));
            softmaxes(constant(device, &graph, DType::F64, &[columns, rows], &turned), 0, 3).t()
        } else {
            softmaxes(tensor, 1, 3)
        };
        graph.output("y", y);
        let softmax = |row: Vec<f64>, scale: i32| {
            let total: f64 = row.iter().map(|x| (x * f64::from(scale)).exp()).sum();
            row.iter().map(|x| (x * f64::from(scale)).exp() / total).collect()
        };
        let expected = x.chunks(columns).flat_map(|row| (41..=43).fold(row.to_vec(), softmax));
        let actual = run_for_y(&mut jit(device, &graph));
        assert_close(&actual, &Vec::from_iter(expected), DType::F64, (rows, columns));
    }
}

fn a_chain_of_softmaxes_takes_code_in_proportion(device: &Device) {
    let exponentials = |count, columns| {
        let graph = Graph::new();
        graph.output("y", softmaxes(graph.input("x", DType::F32, [64, columns]), 1, count));
        jit(device, &graph).explain().source().matches("= kw_expf(v").count()
    };
    assert_eq!(exponentials(12, 1000), 12);
    // Such rows cannot be kept, and so a kernel takes only a few.
    assert!(exponentials(12, 100_000) <= 4 * 12);
}

fn check_product(device: &Device, seed: u64, dtype: DType, [batch, m, n, k]: [usize; 4]) {
    let (random, graph) = (&mut random(seed), Graph::new());
    let (a, a_values) = scattered(device, &graph, random, dtype, [batch, m, k]);
    let (b, b_values) = scattered(device, &graph, random, dtype, [batch, k, n]);
    graph.output("y", a.matmul(b));
    let expected = match dtype.is_complex() || batch > 1 {
        true => batched_product(&a_values, &b_values, dtype, [batch, m, n, k]),
        false => product(&a_values, &b_values, [m, n, k]),
    };
    assert_close(&run_for_y(&mut jit(device, &graph)), &expected, dtype, (seed, [batch, m, n, k]));
}

const TYPES: [DType; 5] = [DType::BF16, DType::F32, DType::F16, DType::F64, DType::C32];

fn products_of_several_tiles_and_blocks_match_f64(device: &Device) {
    let shapes = [[1, 277, 21, 70], [1, 11, 299, 66], [1, 53, 70, 530], [2, 7, 9, 1301]];
    for seed in seeds(20) {
        check_product(device, seed, TYPES[seed as usize % 5], shapes[seed as usize % 4]);
    }
}

fn products_with_few_lines_match_f64(device: &Device) {
    let shapes = [
        [1, 1, 131, 1100],
        [1, 203, 3, 96],
        [2, 2, 9, 9001],
        [1, 4, 2500, 7],
        [1, 70, 1, 641],
        [3, 4, 4, 4],
    ];
    for seed in seeds(30) {
        check_product(device, seed, TYPES[seed as usize % 5], shapes[seed as usize % 6]);
    }
}

/// The processor's instruction for pairs takes subnormal numbers as zero, and gives none.
fn tiny_bf16_factors_are_not_flushed(device: &Device) {
    for exponents in [[-130, 100], [100, -130], [-66, -66]] {
        let (graph, factors) = (Graph::new(), exponents.map(|it| 2.0_f64.powi(it)));
        let [a, b] = factors.map(|it| graph.constant(&filled(device, DType::BF16, &[8, 8], it)));
        graph.output("y", a.matmul(b));
        let expected = [8.0 * factors[0] * factors[1]; 64];
        assert_same(&run_for_y(&mut jit(device, &graph)), &expected, exponents);
    }
}
