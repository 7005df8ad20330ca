//! Step 8: give a kernel structs, and stage them through shared memory a tile at a time.
//!
//! ```text
//! cargo run --release -p kernweave-tutorial --example nbody
//! ```

use kernweave::prelude::*;
use kernweave_tutorial::{check, print_time, uniform};

const BODIES: usize = 2000;
const TILE: usize = 128;
/// Added to each squared distance. It keeps close pairs finite, and a body's pull on itself zero.
const SOFTENING: f32 = 1e-3;

/// A `View<Body>` takes a tensor whose last axis holds these four numbers.
#[derive(Clone, Copy, Data)]
struct Body {
    position: [f32; 3],
    mass: f32,
}

/// The acceleration that `source` gives to a body at `position`.
#[device]
fn pull(source: Body, position: [f32; 3]) -> [f32; 3] {
    let x = source.position[0] - position[0];
    let y = source.position[1] - position[1];
    let z = source.position[2] - position[2];
    let strength = source.mass * (x * x + y * y + z * z + SOFTENING).rsqrt().powi(3);
    [strength * x, strength * y, strength * z]
}

/// A thread for each body. A group loads each source once, and all of its threads use it.
#[kernel]
fn gravity(bodies: &View<Body>, accelerations: &mut Out<[f32; 3]>, group: Group) {
    let mut tile = group.shared::<Body, 1>([group.size()]);
    // Threads past the last body cannot return early: they load tiles, and the barriers need them.
    let last = bodies.len() - 1;
    let position = bodies[group.global().min(last)].position;

    let mut total = [0.0_f32; 3];
    for first in (0..bodies.len()).step_by(group.size()) {
        tile[group.thread()] = bodies[(first + group.thread()).min(last)];
        group.barrier();
        for source in 0..group.size().min(bodies.len() - first) {
            let acceleration = pull(tile[source], position);
            for axis in 0..3 {
                total[axis] += acceleration[axis];
            }
        }
        // No thread may load the next tile while another still reads this one.
        group.barrier();
    }
    if group.global() <= last {
        accelerations[group.global()] = total;
    }
}

fn main() -> anyhow::Result<()> {
    let host_bodies = uniform(BODIES * 4, 0.0..1.0, 1);

    let graph = Graph::new();
    let bodies = graph.input("bodies", DType::F32, [BODIES, 4]);
    let accelerations = graph.empty(DType::F32, [BODIES, 3]);
    gravity::launch(Grid::linear(BODIES.div_ceil(TILE), TILE), bodies, accelerations);
    graph.output("accelerations", accelerations);

    let device = Device::best()?;
    let mut plan = device.compile(&graph)?;
    plan.write("bodies", &host_bodies)?;
    plan.bind("accelerations", &device.upload(&[f32::NAN; BODIES * 3], [BODIES, 3])?)?;
    plan.run()?;

    check("accelerations", &plan.read::<f32>("accelerations")?, &reference(&host_bodies), 1e-5)?;
    print_time(&mut plan)
}

fn reference(bodies: &[f32]) -> Vec<f64> {
    let bodies: Vec<_> = bodies.as_chunks::<4>().0.iter().map(|body| body.map(f64::from)).collect();
    let acceleration = |body: &[f64; 4]| {
        bodies.iter().fold([0.0; 3], |total, source| {
            let offset = [0, 1, 2].map(|axis| source[axis] - body[axis]);
            let square = offset.iter().map(|x| x * x).sum::<f64>() + f64::from(SOFTENING);
            let strength = source[3] / (square * square.sqrt());
            [0, 1, 2].map(|axis| total[axis] + strength * offset[axis])
        })
    };
    bodies.iter().flat_map(acceleration).collect()
}
