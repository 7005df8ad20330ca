//! Plans that threads share.

use std::thread;

use kernweave::ErrorKind::{Access, Fault, NotReady};
use kernweave::prelude::*;

use crate::support::*;

cases! {
    EVERY: a_fork_shares_weights_and_owns_its_inputs_and_outputs, a_fault_stays_with_its_fork;
    COMPILED: eight_threads_compile_fork_run_and_drop;
}

/// `y = relu(x @ w) + shift`, for `x` of so many `rows`.
fn layer(weights: &Buffer, rows: usize) -> Graph {
    let graph = Graph::new();
    let x = graph.input("x", DType::F32, [rows, weights.shape()[0]]);
    graph.output(
        "y",
        x.matmul(graph.constant(weights)).relu().cumsum(1) + graph.scalar("shift", 0.0_f32),
    );
    graph
}

fn a_fork_shares_weights_and_owns_its_inputs_and_outputs(device: &Device) {
    let weights = filled(device, DType::F32, &[64, 2], 1.0);
    for mut plan in plans(device, &layer(&weights, 1)) {
        assert_error(plan.fork().unwrap().run(), NotReady, "`x`");
        plan.write("x", &[1.0_f32; 64]).unwrap();
        plan.set("shift", 0.5_f32).unwrap();
        plan.run().unwrap();
        let before = device.memory().unwrap().used;
        let mut fork = plan.fork().unwrap();
        assert_eq!(device.memory().unwrap().used - before, 4 * (64 + 1 + 2));
        assert_error(fork.read::<f32>("y"), NotReady, "has not run");
        assert_eq!(run_for_y(&mut fork), [64.5, 128.5]);

        fork.write("x", &[2.0_f32; 64]).unwrap();
        fork.set("shift", 0.0_f32).unwrap();
        assert_eq!(run_for_y(&mut fork), [128.0, 256.0]);
        assert_eq!(plan.read::<f32>("y").unwrap(), [64.5, 128.5]);
        assert_eq!(run_for_y(&mut plan), [64.5, 128.5]);
        drop(plan);
        assert_error(weights.write(&[0.0_f32; 128]), Access, "constant");
        assert_eq!(run_for_y(&mut fork), [128.0, 256.0]);
    }
    assert!(!weights.is_read_only());
}

fn a_fault_stays_with_its_fork(device: &Device) {
    let graph = Graph::new();
    let y = graph.full(DType::I32, [2], 64);
    let divisor = graph.scalar("divisor", 2);
    _ = graph.repeat_while(3, || y.index(0, 0).gt(0), || y.assign(y / divisor));
    graph.output("y", y);
    let mut sound = device.compile(&graph).unwrap();
    let mut faulty = sound.fork().unwrap();
    faulty.set("divisor", 0).unwrap();
    let (failed, passed) = (faulty.submit().unwrap(), sound.submit().unwrap());
    passed.wait().unwrap();
    assert_error(failed.wait(), Fault, "forks.rs");
    assert_eq!(sound.read::<i32>("y").unwrap(), [8, 8]);
}

fn eight_threads_compile_fork_run_and_drop(device: &Device) {
    const WIDTH: usize = 16;
    let (weights, arena) = (filled(device, DType::F32, &[WIDTH, WIDTH], 1.0), device.arena());
    let runs = device.zeros(DType::I32, []).unwrap();
    let counting = Graph::new();
    counting.buffer(&runs).assign(counting.buffer(&runs) + 1);
    let counter = device.compile(&counting).unwrap();
    let serve = |worker: usize, mut counter: Plan| {
        for round in 0..12 {
            let rows = 1 + (worker + round) % 4 * 20;
            let options = if round % 2 == 0 { untimed().arena(&arena) } else { Options::new() };
            let mut fork =
                device.compile_with(&layer(&weights, rows), &options).unwrap().fork().unwrap();
            let value = (100 * worker + round) as f32;
            fork.write("x", &vec![value; rows * WIDTH]).unwrap();
            let row = (1..=WIDTH).map(|nth| f64::from(value) * (nth * WIDTH) as f64);
            assert_eq!(run_for_y(&mut fork), Vec::from_iter(row).repeat(rows));
            counter.submit().unwrap();
        }
    };
    thread::scope(|scope| {
        for worker in 0..8 {
            let counter = counter.fork().unwrap();
            scope.spawn(move || serve(worker, counter));
        }
    });
    assert_eq!(runs.read::<i32>().unwrap(), [8 * 12]);
}
