//! Step 9: tile a matrix product over groups and registers, with the sizes as const generics.
//! It shows the technique. For a product in your own program, use `matmul`.
//!
//! ```text
//! cargo run --release -p kernweave-tutorial --example tiled_gemm
//! ```

use kernweave::prelude::*;
use kernweave_tutorial::{check, linear, normal, print_time};

// None is a multiple of a tile's size, so that every edge is met.
const ROWS: usize = 250;
const INNER: usize = 200;
const COLUMNS: usize = 300;

/// Reads a matrix as if zeros lay beyond its edges.
#[device]
fn padded(matrix: &View<f32, 2>, row: usize, column: usize) -> f32 {
    let [rows, columns] = matrix.shape();
    if row < rows && column < columns { matrix[[row, column]] } else { 0.0 }
}

/// `c = a @ b`. A group has `SIDE × SIDE` threads, and each computes `WORK × WORK` elements. Those
/// lie `SIDE` apart, so that neighbouring threads touch neighbouring memory.
#[kernel]
#[allow(clippy::needless_range_loop, reason = "kernels loop only over ranges")]
fn gemm<const SIDE: usize, const WORK: usize>(
    a: &View<f32, 2>,
    b: &View<f32, 2>,
    c: &mut Out<f32, 2>,
    group: Group<2>,
) {
    let mut a_tile = group.shared::<f32, 2>([SIDE * WORK, SIDE]);
    let mut b_tile = group.shared::<f32, 2>([SIDE, SIDE * WORK]);
    let [y, x] = group.thread_at();
    let [tile_row, tile_column] = group.index_at();
    let (top, left) = (tile_row * SIDE * WORK + y, tile_column * SIDE * WORK + x);

    // A local array can live in registers, since the loops that index it have constant bounds.
    let mut sums = [[0.0_f32; WORK]; WORK];
    for first in (0..a.shape()[1]).step_by(SIDE) {
        for part in 0..WORK {
            a_tile[[y + part * SIDE, x]] = padded(a, top + part * SIDE, first + x);
            b_tile[[y, x + part * SIDE]] = padded(b, first + y, left + part * SIDE);
        }
        group.barrier();
        for k in 0..SIDE {
            for i in 0..WORK {
                for j in 0..WORK {
                    sums[i][j] += a_tile[[y + i * SIDE, k]] * b_tile[[k, x + j * SIDE]];
                }
            }
        }
        group.barrier();
    }

    let [rows, columns] = c.shape();
    for i in 0..WORK {
        for j in 0..WORK {
            let (row, column) = (top + i * SIDE, left + j * SIDE);
            if row < rows && column < columns {
                c[[row, column]] = sums[i][j];
            }
        }
    }
}

fn main() -> anyhow::Result<()> {
    let device = Device::best()?;
    try_tiling::<16, 1>(&device)?;
    try_tiling::<16, 4>(&device)
}

fn try_tiling<const SIDE: usize, const WORK: usize>(device: &Device) -> anyhow::Result<()> {
    let (host_x, host_weight) = (normal(ROWS * INNER, 1), normal(COLUMNS * INNER, 2));

    let graph = Graph::new();
    let x = graph.input("x", DType::F32, [ROWS, INNER]);
    let weight = graph.constant(&device.upload(&host_weight, [COLUMNS, INNER])?);
    let y = graph.empty(DType::F32, [ROWS, COLUMNS]);
    let grid = Grid::new([ROWS, COLUMNS].map(|size| size.div_ceil(SIDE * WORK)), [SIDE, SIDE]);
    // A kernel is compiled for the strides that it is given, so transposing copies nothing.
    gemm::launch::<SIDE, WORK>(grid, x, weight.t(), y);
    graph.output("y", y);

    let mut plan = device.compile(&graph)?;
    plan.write("x", &host_x)?;
    plan.bind("y", &device.upload(&vec![f32::NAN; ROWS * COLUMNS], [ROWS, COLUMNS])?)?;
    plan.run()?;

    let expected = linear(&host_x, &host_weight, &[0.0; COLUMNS]);
    let what = format!("y with {WORK} × {WORK} elements for each thread");
    check(&what, &plan.read::<f32>("y")?, &expected, 1e-5)?;
    print_time(&mut plan)
}
