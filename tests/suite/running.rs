//! The rules for inputs, outputs, constants and failed runs.

use kernweave::ErrorKind::{Access, Fault, Name, NotReady, OutOfMemory, Shape, Type};
use kernweave::prelude::*;

use crate::support::*;

cases! {
    EVERY: a_scalar_changes_between_queued_runs, ports_check_what_they_are_given,
        one_plans_output_is_anothers_input, ports_may_exchange_buffers_but_not_share_a_written_one,
        writing_an_input_leaves_a_bound_buffer_alone, a_constant_cannot_be_written_while_it_is_held,
        a_fault_fails_the_run_and_the_plan_runs_again, threads_share_a_buffer_in_submission_order,
        every_profile_computes_the_same_function, the_repro_profile_contracts_nothing;
    COMPILED: a_compiler_flag_reaches_the_compiler;
    CUDA: running_out_of_memory_leaves_the_device_usable;
}

fn doubling(device: &Device) -> Plan {
    let graph = Graph::new();
    graph.output("y", graph.input("x", DType::F32, [2]) * 2.0);
    device.compile(&graph).unwrap()
}

fn a_scalar_changes_between_queued_runs(device: &Device) {
    let (graph, total) = (Graph::new(), device.zeros(DType::F32, [2]).unwrap());
    graph.buffer(&total).assign(graph.buffer(&total) * 10.0 + graph.scalar("digit", 1.0_f32));
    let mut plan = device.compile(&graph).unwrap();
    for next in [2.0_f32, 3.0, 4.0] {
        drop(plan.submit().unwrap());
        plan.set("digit", next).unwrap();
    }
    assert_eq!(values(&total), [123.0; 2]);
}

fn ports_check_what_they_are_given(device: &Device) {
    let mut plan = doubling(device);
    assert_error(plan.read::<f32>("y"), NotReady, "has not run");
    let (error, line) = (assert_error(plan.run(), NotReady, "the input `x` is not set"), line!());
    assert_eq!(error.location().unwrap().line(), line);
    assert_error(plan.write("y", &[0.0_f32; 2]), Name, "use one of: x");
    assert_error(plan.write("x", &[0.0_f64; 2]), Type, "the host's type is f64");
    assert_error(plan.write("x", &[0.0_f32; 3]), Shape, "the data has 3");
    assert_error(
        plan.bind("x", &device.zeros(DType::F32, [1, 2]).unwrap()),
        Shape,
        "the buffer is f32[1, 2]",
    );
    assert_error(
        plan.bind("y", &device.zeros(DType::I32, [2]).unwrap()),
        Type,
        "the buffer is i32[2]",
    );
    assert_error(plan.run(), NotReady, "not set");

    plan.write("x", &[1.0_f32, 2.0]).unwrap();
    assert_eq!(run_for_y(&mut plan), [2.0, 4.0]);
    assert_error(plan.read::<f32>("x"), Name, "there is no output `x`");
    plan.bind("y", &device.zeros(DType::F32, [2]).unwrap()).unwrap();
    assert_error(plan.read::<f32>("y"), NotReady, "since `y` was bound");
}

fn one_plans_output_is_anothers_input(device: &Device) {
    // A second `Device` of the same name has the same memory.
    let (mut first, mut second) =
        (doubling(device), doubling(&builder().open(device.name()).unwrap()));
    second.bind("x", first.output("y").unwrap()).unwrap();
    first.write("x", &[1.0_f32, 2.0]).unwrap();
    let _unwaited = first.submit().unwrap();
    second.submit().unwrap().wait().unwrap();
    assert_eq!(second.read::<f32>("y").unwrap(), [4.0, 8.0]);
}

fn ports_may_exchange_buffers_but_not_share_a_written_one(device: &Device) {
    let (mut plan, buffers) =
        (doubling(device), [1.0, 0.0].map(|value| filled(device, DType::F32, &[2], value)));
    for round in 0..4 {
        plan.bind("x", &buffers[round % 2])
            .and_then(|()| plan.bind("y", &buffers[1 - round % 2]))
            .unwrap();
        plan.run().unwrap();
    }
    plan.bind("x", &buffers[0]).unwrap();
    assert_error(plan.run(), Access, "`y` is written, and is the same memory as `x`");
    assert_eq!(values(&buffers[0]), [16.0; 2]);

    let graph = Graph::new();
    graph.buffer(&buffers[0]).assign(graph.input("x", DType::F32, [2]));
    let mut plan = device.compile(&graph).unwrap();
    plan.bind("x", &buffers[0]).unwrap();
    assert_error(plan.run(), Access, "a buffer of the graph is written");
}

fn writing_an_input_leaves_a_bound_buffer_alone(device: &Device) {
    let (mut plan, bound) = (doubling(device), filled(device, DType::F32, &[2], 5.0));
    plan.bind("x", &bound).unwrap();
    assert_eq!(run_for_y(&mut plan), [10.0; 2]);
    plan.write("x", &[1.0_f32; 2]).unwrap();
    assert_eq!((run_for_y(&mut plan), values(&bound)), (vec![2.0; 2], vec![5.0; 2]));
}

fn a_constant_cannot_be_written_while_it_is_held(device: &Device) {
    let (weights, mut writer) = (filled(device, DType::F32, &[2], 3.0), doubling(device));
    writer.write("x", &[1.0_f32; 2]).and_then(|()| writer.bind("y", &weights)).unwrap();
    let graph = Graph::new();
    graph.output("y", graph.constant(&weights));
    let mut holder = device.compile(&graph).unwrap();
    assert_error(weights.write(&[0.0_f32; 2]), Access, "holds it as a constant");
    assert_error(writer.run(), Access, "holds it as a constant");
    assert_eq!(run_for_y(&mut holder), [3.0; 2]);
    drop(holder);
    assert_eq!(run_for_y(&mut writer), [2.0; 2]);
}

fn a_fault_fails_the_run_and_the_plan_runs_again(device: &Device) {
    let graph = Graph::new();
    let (x, divisor) = (graph.input("x", DType::I32, [2]), graph.scalar("divisor", 0));
    let (quotient, line) = ((x + 0) / divisor, line!());
    graph.output("y", quotient + 1);
    for mut plan in plans(device, &graph) {
        plan.write("x", &[7, i32::MIN]).unwrap();
        assert_error(
            plan.run(),
            Fault,
            &format!("div at {}:{line}: integer division by zero", file!()),
        );
        assert_error(plan.read::<i32>("y"), Fault, "by zero");

        plan.set("divisor", 2).unwrap();
        let sound = plan.submit().unwrap();
        plan.set("divisor", -1).unwrap();
        let faulty = plan.submit().unwrap();
        // Whether or not the earlier run hears of the fault, the one that caused it does.
        let _ = sound.wait();
        assert_error(faulty.wait(), Fault, "integer division overflows");

        plan.set("divisor", -2).unwrap();
        assert_eq!(run_for_y(&mut plan), [-2.0, 1073741825.0]);
    }
}

fn threads_share_a_buffer_in_submission_order(device: &Device) {
    let counter = device.zeros(DType::I32, [64]).unwrap();
    std::thread::scope(|scope| {
        for capture in [true, false, true, false] {
            let graph = Graph::new();
            graph.buffer(&counter).assign(graph.buffer(&counter) + 1);
            // Unfused, a run is a read and then a write, which another run must not come between.
            let mut plan =
                device.compile_with(&graph, &untimed().fuse(false).capture(capture)).unwrap();
            scope.spawn(move || (0..200).for_each(|_| drop(plan.submit().unwrap())));
        }
    });
    assert_eq!(counter.read::<i32>().unwrap(), [800; 64]);
}

fn every_profile_computes_the_same_function(device: &Device) {
    let (graph, x) = (Graph::new(), draw(&mut random(10), DType::F32, &[32, 32], 0.5));
    let tensor = graph.buffer(&upload(device, DType::F32, &[32, 32], &x));
    graph.output("y", tensor.matmul(tensor).tanh());
    let expected: Vec<_> = product(&x, &x, [32; 3]).into_iter().map(f64::tanh).collect();
    for (profile, like) in
        [(Profile::Debug, DType::F32), (Profile::Repro, DType::F32), (Profile::Fast, DType::F16)]
    {
        let mut plan = device.compile_with(&graph, &Options::new().profile(profile)).unwrap();
        assert_close(&run_for_y(&mut plan), &expected, like, profile);
    }
}

fn the_repro_profile_contracts_nothing(device: &Device) {
    let (graph, x) = (Graph::new(), 1.0 + f32::EPSILON);
    let [a, b] =
        [x, x * x].map(|value| graph.buffer(&filled(device, DType::F32, &[4], value.into())));
    graph.output("y", a * a - b);
    let mut plan = device.compile_with(&graph, &Options::new().profile(Profile::Repro)).unwrap();
    assert_eq!(run_for_y(&mut plan), [0.0; 4]);
}

fn running_out_of_memory_leaves_the_device_usable(device: &Device) {
    assert_error(
        device.zeros(DType::U8, [1 << 44]),
        OutOfMemory,
        "17592186044416 bytes are needed",
    );
    let graph = Graph::new();
    graph.output("y", graph.full(DType::F32, [1 << 20, 1 << 20], 1));
    assert_error(device.compile(&graph), OutOfMemory, "f32[1048576, 1048576] from output");
    let mut plan = doubling(device);
    plan.write("x", &[1.0_f32; 2]).unwrap();
    assert_eq!(run_for_y(&mut plan), [2.0; 2]);
}

fn a_compiler_flag_reaches_the_compiler(device: &Device) {
    let graph = Graph::new();
    graph.output("y", graph.full(DType::F32, [2], 3));
    // SAFETY: one flag defines a name that no kernel uses, and the compiler refuses the other.
    let [harmless, unknown] =
        ["-DUNUSED", "--no-such-flag"].map(|flag| unsafe { Options::new().compiler_flag(flag) });
    assert_eq!(run_for_y(&mut device.compile_with(&graph, &harmless).unwrap()), [3.0; 2]);
    assert_error(
        device.compile_with(&graph, &unknown),
        kernweave::ErrorKind::Compile,
        "no-such-flag",
    );
}
