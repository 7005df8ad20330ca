use kernweave_jit::lang::View;
use kernweave_macros::{device, kernel};

#[kernel]
fn chained(x: &View<f32, 2>, out: &mut Out<f32>, i: Index1) {
    out[i] = x[i][0];
}

#[kernel]
fn shared(out: &mut Out<f32>, group: Group) {
    let mut tile = group.shared::<f32, 2>([8, 8]);
    tile[group.thread()][0] = 1.0;
}

#[kernel]
fn too_many(out: &mut Out<f32>, i: Index1) {
    out[[i, 0]] = 1.0;
}

#[device]
fn in_a_function(x: &View<f32, 3>, i: usize) -> f32 {
    x[i][0][1]
}

fn main() {}
