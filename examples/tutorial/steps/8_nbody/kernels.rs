use kernweave::prelude::*;

/// Added to each squared distance. It keeps close pairs finite, and a body's pull on itself zero.
pub const SOFTENING: f32 = 1e-3;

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
pub fn gravity(bodies: &View<Body>, accelerations: &mut Out<[f32; 3]>, group: Group) {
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
