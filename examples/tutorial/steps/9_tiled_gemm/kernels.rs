use kernweave::prelude::*;

/// Reads a matrix as if zeros lay beyond its edges.
#[device]
fn padded(matrix: &View<f32, 2>, row: usize, column: usize) -> f32 {
    let [rows, columns] = matrix.shape();
    if row < rows && column < columns { matrix[[row, column]] } else { 0.0 }
}

/// `c = a @ b`. A group has `SIDE × SIDE` threads, and each computes `WORK × WORK` elements. Those
/// lie `SIDE` apart, so that neighbouring threads touch neighbouring memory.
#[kernel]
pub fn gemm<const SIDE: usize, const WORK: usize>(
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
