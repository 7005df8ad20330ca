//! Step 7: let the threads of a group work together, with shared memory, barriers and atomics.
//!
//! ```text
//! cargo run --release -p kernweave-tutorial --example histogram
//! ```

use anyhow::ensure;
use kernweave::prelude::*;
use kernweave_tutorial::{normal, print_time};

const VALUES: usize = 1_000_000;
const BINS: usize = 256;

/// Bins are 1/32 wide and centred on zero. The first and the last also take what lies beyond them.
#[device]
fn bin_of(value: f32) -> usize {
    // As in any Rust, the cast turns a negative number into 0.
    (((value + 4.0) * 32.0) as usize).min(BINS - 1)
}

/// Each group counts in its own memory first, so that few additions contend for `counts`.
#[kernel]
fn histogram(values: &View<f32>, counts: &mut View<u32>, group: Group) {
    let mut own_counts = group.shared::<u32, 1>([BINS]);
    for bin in (group.thread()..BINS).step_by(group.size()) {
        own_counts[bin] = 0;
    }
    group.barrier();

    // Striding by the whole grid covers any length, and neighbours read neighbouring values.
    for at in (group.global()..values.len()).step_by(group.count() * group.size()) {
        own_counts.atomic_add(bin_of(values[at]), 1);
    }
    group.barrier();

    for bin in (group.thread()..BINS).step_by(group.size()) {
        counts.atomic_add(bin, own_counts[bin]);
    }
}

fn main() -> anyhow::Result<()> {
    let host_values = normal(VALUES, 1);

    let graph = Graph::new();
    let values = graph.input("values", DType::F32, [VALUES]);
    // Filling is part of the graph, so every run starts from zero.
    let counts = graph.full(DType::U32, [BINS], 0);
    histogram::launch(Grid::linear(128, 256), values, counts);
    graph.output("counts", counts);

    let device = Device::best()?;
    let mut plan = device.compile(&graph)?;
    plan.write("values", &host_values)?;
    plan.bind("counts", &device.upload(&[u32::MAX; BINS], [BINS])?)?;
    plan.run()?;

    let mut expected = [0; BINS];
    host_values.iter().for_each(|&value| expected[bin_of(value)] += 1);
    let counts: Vec<u32> = plan.read("counts")?;
    ensure!(counts == expected, "the counts are {counts:?}, not {expected:?}");
    println!("every count equals the host's");
    print_time(&mut plan)
}
