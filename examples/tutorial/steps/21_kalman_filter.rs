//! Step 21: follow many moving objects at once, each with a Kalman filter of its own. The code is
//! the textbook's for one object, and a leading axis makes it a batch.
//!
//! ```text
//! cargo run --release -p kernweave-tutorial --example tutorial -- kalman_filter
//! ```

use kernweave::prelude::*;
use kernweave_tutorial::{check, linear, normal, print_time};

const TRACKS: usize = 16_384;
const STEPS: usize = 10;
/// A state is a position in the plane and a velocity, which each step adds to the position.
const MOTION: [[f32; 4]; 4] =
    [[1.0, 0.0, 1.0, 0.0], [0.0, 1.0, 0.0, 1.0], [0.0, 0.0, 1.0, 0.0], [0.0, 0.0, 0.0, 1.0]];
/// The standard deviation of the random push that each step gives a state.
const PUSH: f32 = 0.2;

pub fn main() -> anyhow::Result<()> {
    let (device, graph) = (Device::best()?, Graph::new());
    let z = graph.input("sightings", DType::F32, [STEPS, TRACKS, 2, 1]);
    // A sensor sees only the position, and its error is its own `blur` times standard noise.
    let blur = graph.input("blur", DType::F32, [TRACKS, 2, 2]);
    let one = graph.eye(DType::F32, 4);
    let (f, q) =
        (graph.constant(&device.upload(MOTION.as_flattened(), [4, 4])?), one * PUSH * PUSH);
    let (h, r) = (one.slice(0, ..2), blur.matmul(blur.t()));

    // The estimates, and the covariances of their errors.
    let (mut x, mut p) =
        (graph.full(DType::F32, [TRACKS, 4, 1], 0.0), one.broadcast([TRACKS, 4, 4]));
    for step in 0..STEPS {
        // Predict.
        x = f.matmul(x);
        p = f.matmul(p).matmul(f.t()) + q;
        // Correct, with the gain P Hᵀ (H P Hᵀ + R)⁻¹.
        let hp = h.matmul(p);
        let gain = (hp.matmul(h.t()) + r).solve(hp).t();
        x += gain.matmul(z.index(0, step) - h.matmul(x));
        p -= gain.matmul(hp);
    }
    graph.output("estimates", x);
    graph.output("mean covariance", p.mean([0]));

    let mut plan = device.compile(&graph)?;
    let host_blur = normal(TRACKS * 4, 0);
    let (sightings, states) = simulate(&host_blur);
    plan.write("sightings", &sightings)?;
    plan.write("blur", &host_blur)?;
    plan.run()?;

    // A right filter knows how wrong it is. So many tracks measure that to about 2%.
    let measured = error_covariance(&plan.read("estimates")?, &states);
    check(
        "claimed against measured covariance",
        &plan.read::<f32>("mean covariance")?,
        &measured,
        0.04,
    )?;
    print_time(&mut plan)
}

/// What the sensors see at each step, and the true states after the last.
fn simulate(blur: &[f32]) -> (Vec<f32>, Vec<f32>) {
    let (mut sightings, mut states) = (Vec::new(), normal(TRACKS * 4, 1));
    for step in 1..=STEPS as u64 {
        let (pushes, noise) = (normal(TRACKS * 4, 2 * step), normal(TRACKS * 2, 2 * step + 1));
        let moved = linear(&states, MOTION.as_flattened(), &[0.0; 4]);
        states = moved.iter().zip(pushes).map(|(&it, push)| it as f32 + PUSH * push).collect();
        for ((state, blur), noise) in states.chunks(4).zip(blur.chunks(4)).zip(noise.chunks(2)) {
            sightings.extend(linear(noise, blur, &state[..2]).into_iter().map(|it| it as f32));
        }
    }
    (sightings, states)
}

fn error_covariance(estimates: &[f32], states: &[f32]) -> Vec<f64> {
    let errors = Vec::from_iter(estimates.iter().zip(states).map(|(a, b)| f64::from(a - b)));
    let sum = |i, j| errors.chunks(4).map(|error: &[f64]| error[i] * error[j]).sum::<f64>();
    (0..16_usize).map(|at| sum(at / 4, at % 4) / TRACKS as f64).collect()
}
