//! Step 20: fit a Gaussian process to noisy samples of a function, and predict it elsewhere, with
//! a variance for each prediction. Generated kernels feed a library's factorisation in one graph.
//!
//! ```text
//! cargo run --release -p kernweave-tutorial --example tutorial -- gaussian_process
//! ```

use kernweave::prelude::*;
use kernweave_tutorial::{check, normal, print_time, uniform};

const POINTS: usize = 2048;
const QUERIES: usize = 1024;
const FEATURES: usize = 8;
/// The variance of a sample's error.
const NOISE: f64 = 0.01;
/// Plain Rust is slow, so it predicts only the first queries.
const CHECKED: usize = 32;

/// How alike the function is at each row of `a` and each of `b`. The differences are never stored.
fn covariance<'g>(a: Tensor<'g>, b: Tensor<'g>) -> Tensor<'g> {
    let apart = a.insert_axis(1) - b;
    (-0.5 * (apart * apart).sum([2])).exp()
}

pub fn main() -> anyhow::Result<()> {
    let host_x = uniform(POINTS * FEATURES, -1.0..1.0, 1);
    let host_queries = uniform(QUERIES * FEATURES, -1.0..1.0, 2);
    let sample =
        |(x, error): (&[f32], f32)| x.iter().sum::<f32>().sin() + NOISE.sqrt() as f32 * error;
    let host_y = Vec::from_iter(host_x.chunks(FEATURES).zip(normal(POINTS, 3)).map(sample));

    let graph = Graph::new();
    let x = graph.input("x", DType::F32, [POINTS, FEATURES]);
    let y = graph.input("y", DType::F32, [POINTS]);
    let queries = graph.input("queries", DType::F32, [QUERIES, FEATURES]);

    // With K = L Lᵀ, the mean kᵀ K⁻¹ y is (L⁻¹ k) · (L⁻¹ y), and the variance is 1 - |L⁻¹ k|².
    let l = (covariance(x, x) + NOISE * graph.eye(DType::F32, POINTS)).cholesky();
    let v = l.solve_triangular(covariance(x, queries), Triangle::Lower);
    graph.output("mean", l.solve_triangular(y, Triangle::Lower).matmul(v));
    graph.output("variance", 1.0 - (v * v).sum([0]));

    let mut plan = Device::best()?.compile(&graph)?;
    println!("{}", plan.explain());
    plan.write("x", &host_x)?;
    plan.write("y", &host_y)?;
    plan.write("queries", &host_queries)?;
    plan.run()?;

    let (means, variances) = predict(&host_x, &host_y, &host_queries[..CHECKED * FEATURES]);
    check("mean", &plan.read::<f32>("mean")?[..CHECKED], &means, 1e-3)?;
    check("variance", &plan.read::<f32>("variance")?[..CHECKED], &variances, 1e-3)?;
    print_time(&mut plan)
}

/// The same in plain Rust.
fn predict(x: &[f32], y: &[f32], queries: &[f32]) -> (Vec<f64>, Vec<f64>) {
    let covariances = |a: &[f32]| {
        let square = |(a, b): (&f32, &f32)| f64::from(a - b).powi(2);
        let with = |b: &[f32]| (-0.5 * a.iter().zip(b).map(square).sum::<f64>()).exp();
        Vec::from_iter(x.chunks(FEATURES).map(with))
    };
    // Each row of L solves a system with the rows above it.
    let mut l = Vec::new();
    for point in x.chunks(FEATURES) {
        let mut row = substitute(&l, covariances(point));
        row.push((1.0 + NOISE - dot(&row, &row)).sqrt());
        l.push(row);
    }
    let z = substitute(&l, y.iter().copied().map(f64::from));
    let solved = queries.chunks(FEATURES).map(|query| substitute(&l, covariances(query)));
    solved.map(|v| (dot(&z, &v), 1.0 - dot(&v, &v))).unzip()
}

/// L⁻¹ b, where each row of `l` ends at the diagonal.
fn substitute(l: &[Vec<f64>], b: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut solution = Vec::new();
    for (row, b) in l.iter().zip(b) {
        solution.push((b - dot(row, &solution)) / row[solution.len()]);
    }
    solution
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
