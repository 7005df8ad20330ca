use kernweave::prelude::*;
use kernweave::{Accumulator, LeftFragment, RightFragment};

/// A group computes a square of the result with this side.
pub const TILE: usize = 128;
/// Eight warps, in two rows of four.
pub const THREADS: usize = 256;
/// The fragments that each warp has, down and across.
const DOWN: usize = 4;
const ACROSS: usize = 2;
/// How much of the inner axis is in shared memory at a time.
const SLAB: usize = 32;
/// Sixteen bytes, which is the most that one instruction copies.
const PIECE: usize = 8;

/// Starts this thread's share of the copy of a slab, whose first element is at `[top, left]`.
#[device]
fn fetch(
    slabs: &mut View<f16, 3>,
    stage: usize,
    matrix: &View<f16, 2>,
    [top, left]: [usize; 2],
    group: Group<2>,
) {
    for pass in 0..TILE * SLAB / PIECE / THREADS {
        let piece = pass * THREADS + group.thread();
        let (row, column) = (piece / (SLAB / PIECE), piece % (SLAB / PIECE) * PIECE);
        group.copy_async_padded(
            slabs,
            [stage, row, column],
            matrix,
            [top + row, left + column],
            PIECE,
        );
    }
}

/// `y = x @ weight.T`. While the tensor cores multiply one slab, the next is on its way.
#[kernel]
pub fn gemm(x: &View<f16, 2>, weight: &View<f16, 2>, y: &mut Out<f32, 2>, group: Group<2>) {
    // The padding puts the rows of a fragment in different banks, and keeps them aligned.
    let mut x_slabs = group.shared::<f16, 3>([2, TILE, SLAB + PIECE]);
    let mut weight_slabs = group.shared::<f16, 3>([2, TILE, SLAB + PIECE]);
    let [tile_row, tile_column] = group.index_at();
    let (top, left) = (tile_row * TILE, tile_column * TILE);
    let (warp_top, warp_left) = (group.warp() / 4 * DOWN * 16, group.warp() % 4 * ACROSS * 16);

    fetch(&mut x_slabs, 0, x, [top, 0], group);
    fetch(&mut weight_slabs, 0, weight, [left, 0], group);
    group.commit_copies();

    let mut sums = [[Accumulator::<f32>::ZERO; ACROSS]; DOWN];
    for slab in 0..x.shape()[1].div_ceil(SLAB) {
        // Past the last slab this copies zeros, so every pass commits one batch.
        let (stage, next) = (slab % 2, (slab + 1) * SLAB);
        fetch(&mut x_slabs, 1 - stage, x, [top, next], group);
        fetch(&mut weight_slabs, 1 - stage, weight, [left, next], group);
        group.commit_copies();
        // A thread waits for its own copies. The barrier shows it those of the others.
        group.wait_copies(1);
        group.barrier();

        for k in (0..SLAB).step_by(LeftFragment::<f16>::DEPTH) {
            let mut columns = [RightFragment::<f16>::ZERO; ACROSS];
            for j in 0..ACROSS {
                columns[j] =
                    group.load_fragment_transposed(&weight_slabs, [stage, warp_left + j * 16, k]);
            }
            for i in 0..DOWN {
                let rows = group.load_fragment(&x_slabs, [stage, warp_top + i * 16, k]);
                for j in 0..ACROSS {
                    sums[i][j] = group.mma(rows, columns[j], sums[i][j]);
                }
            }
        }
        // The next pass copies over this slab.
        group.barrier();
    }

    for i in 0..DOWN {
        for j in 0..ACROSS {
            store_clipped(
                y,
                [top + warp_top + i * 16, left + warp_left + j * 16],
                sums[i][j],
                group,
            );
        }
    }
}

/// Stores as much of a fragment as lies inside `y`.
#[device]
fn store_clipped(
    y: &mut Out<f32, 2>,
    [top, left]: [usize; 2],
    sums: Accumulator<f32>,
    group: Group<2>,
) {
    let [rows, columns] = y.shape();
    if top + 16 <= rows && left + 16 <= columns {
        return group.store_fragment(y, [top, left], sums);
    }
    for nth in 0..sums.len() {
        let [row, column] = group.accumulator_at(nth);
        if top + row < rows && left + column < columns {
            y[[top + row, left + column]] = sums[nth];
        }
    }
}
