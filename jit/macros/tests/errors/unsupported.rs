use kernweave_macros::{Data, kernel};

#[kernel]
fn closure(out: &mut Out<f32>, at: Index1) {
    let twice = |x: f32| 2.0 * x;
}

#[kernel]
fn iterator(out: &mut Out<f32>, at: Index1) {
    for value in [1.0, 2.0] {}
}

#[kernel]
fn method(out: &mut Out<f32>, at: Index1) {
    out[at] = 1.0_f32.total_cmp(&2.0) as i32 as f32;
}

#[kernel]
fn heap(out: &mut Out<f32>, at: Index1) {
    let all = vec![1.0];
}

#[kernel]
fn option(out: &mut Out<f32>, at: Index1) {
    let maybe = Some(at);
}

#[kernel]
fn if_let(out: &mut Out<f32>, at: Index1) {
    if let 0 = at {}
}

#[kernel]
fn string(out: &mut Out<f32>, at: Index1) {
    let name = "kernel";
}

#[kernel]
fn format(out: &mut Out<f32>, at: Index1) {
    println!("{:>8}", at);
}

#[kernel]
fn or_binding(out: &mut Out<f32>, at: Index1) {
    match (at, at) {
        (0, n) | (n, 0) => {}
        _ => {}
    }
}

#[kernel]
fn slice(out: &mut [f32], at: Index1) {}

#[kernel]
fn nowhere(out: &mut Out<f32>) {}

#[kernel]
fn returns(x: &View<f32>, at: Index1) -> f32 {
    x[at]
}

#[derive(Clone, Copy, Data)]
enum Side {
    Left,
}

fn main() {}
