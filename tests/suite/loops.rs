//! `repeat_while` and `when`.

use kernweave::ErrorKind;
use kernweave::prelude::*;
use kernweave::provider::DeviceKind;
use rand::RngExt;

use crate::support::*;

cases! {
    EVERY: a_loop_tests_first_and_stops_at_its_limit, a_one_byte_condition_is_read_as_one,
        library_calls_repeat_in_a_body, nested_bodies_follow_the_data, a_loop_follows_a_new_binding,
        a_fault_in_a_body_fails_the_run, random_nests_match_plain_rust,
        a_vector_is_updated_and_summed_in_one_step, a_fault_ends_the_loops_around_it,
        the_condition_is_computed_after_the_last_trip, a_body_yields_to_the_memory_limit,
        a_body_gives_up_its_libraries_to_the_memory_limit;
    CHECK: mistakes_with_bodies_are_explained, an_unobserved_loop_is_dropped, a_reshaped_copy_never_misses_a_write,
        a_body_adds_no_noise_to_an_explanation;
}

fn a_loop_tests_first_and_stops_at_its_limit(device: &Device) {
    for max_trips in [0, 1, 10] {
        let graph = Graph::new();
        let (x, goal) = (graph.full(DType::F32, [3], 1.0), graph.scalar("goal", 0.0_f32));
        let trips = graph.repeat_while(max_trips, || x.index(0, 2).lt(goal), || x.assign(x * 2.0));
        graph.output("y", x);
        graph.output("trips", trips);
        for mut plan in plans(device, &graph) {
            for (goal, needed) in [(100.0_f32, 7), (1.0, 0), (1e9, 30), (2.0, 1)] {
                let trips = max_trips.min(needed);
                plan.set("goal", goal).unwrap();
                poison(plan.output("trips").unwrap());
                assert_eq!(run_for_y(&mut plan), [f64::from(1 << trips); 3], "{}", plan.explain());
                assert_eq!(plan.read::<u32>("trips").unwrap(), [trips]);
            }
        }
    }
}

fn a_one_byte_condition_is_read_as_one(device: &Device) {
    let graph = Graph::new();
    let flags = graph.buffer(&upload(device, DType::Bool, &[4], &[0.0, 1.0, 1.0, 1.0]));
    let (first, y) = (flags.index(0, 0), graph.full(DType::I32, [2], 0));
    graph.when(first, || y.index(0, 0).assign(1));
    graph.when(!first, || y.index(0, 1).assign(1));
    graph.output("y", y);
    assert_gives(device, &graph, &[0.0, 1.0]);
}

/// Power iteration, with a product, a transform and a norm in each trip.
fn library_calls_repeat_in_a_body(device: &Device) {
    const N: usize = 32;
    let (mut random, dtype) = (random(1), at_most(device, DType::F64));
    let [a, start] = [(); 2].map(|()| draw(&mut random, dtype, &[N, N], 1.0));
    let graph = Graph::new();
    let matrix = graph.constant(&upload(device, dtype, &[N, N], &a));
    let x = graph.buffer(&upload(device, dtype, &[N, N], &start)).copy();
    let always = graph.scalar("always", true);
    let step = || {
        let next = matrix.matmul(x).rfft([1]).irfft([1], N);
        x.assign(next / next.norm());
    };
    _ = graph.repeat_while(5, || always, step);
    graph.output("y", x);

    let expected = (0..5).fold(start, |x, _| {
        let next = product(&a, &x, [N; 3]);
        let norm = next.iter().map(|x| x * x).sum::<f64>().sqrt();
        next.iter().map(|x| x / norm).collect()
    });
    for mut plan in plans(device, &graph) {
        assert_close(&run_for_y(&mut plan), &expected, dtype, plan.explain());
    }

    let library = match device.kind() {
        DeviceKind::Cuda => "cublas",
        DeviceKind::Cpu | DeviceKind::Check => "cpu",
        _ => "jit",
    };
    let mut plan = device.compile_with(&graph, &untimed().provider(library)).unwrap();
    plan.run().unwrap();
    let tasks = &plan.explain().tasks;
    let repeat = tasks.iter().position(|task| task.ops == ["repeat_while"]).unwrap();
    assert!(tasks.iter().any(|task| task.provider == library && task.within == Some(repeat)));
    let expected = match device.kind() {
        DeviceKind::Cuda => ("conditional node", 1),
        _ => ("driven by the host", 0),
    };
    assert_eq!((&*tasks[repeat].label, plan.graphs_launched()), expected);
}

/// Counts the Collatz steps of each number up to `last`, with branches in a loop in a loop.
fn nested_bodies_follow_the_data(device: &Device) {
    let graph = Graph::new();
    let last = graph.scalar("last", 7_i32);
    let [start, steps] = [1, 0].map(|value| graph.full(DType::I32, [], value));
    let each_start = || {
        let n = start.copy();
        let step = || {
            let is_odd = (n / 2 * 2).ne(n);
            let is_even = !is_odd;
            graph.when(is_odd, || n.assign(n * 3 + 1));
            graph.when(is_even, || n.assign(n / 2));
        };
        steps.assign(steps + graph.repeat_while(1000, || n.gt(1), step).cast(DType::I32));
        start.assign(start + 1);
    };
    _ = graph.repeat_while(1000, || start.le(last), each_start);
    graph.output("y", steps);
    for mut plan in plans(device, &graph) {
        assert_eq!(run_for_y(&mut plan), [f64::from(1 + 7 + 2 + 5 + 8 + 16)]);
        plan.set("last", 3_i32).unwrap();
        assert_eq!(run_for_y(&mut plan), [f64::from(1 + 7)]);
    }
}

fn a_loop_follows_a_new_binding(device: &Device) {
    let (graph, total) = (Graph::new(), filled(device, DType::F32, &[2], 0.0));
    let always = graph.scalar("always", true);
    // Named inside the body, and of the whole graph all the same.
    let add =
        || graph.buffer(&total).assign(graph.buffer(&total) + graph.input("x", DType::F32, [2]));
    _ = graph.repeat_while(3, || always, add);
    let mut plan = device.compile(&graph).unwrap();
    for (x, expected) in [(1.0, 3.0), (10.0, 33.0)] {
        plan.bind("x", &filled(device, DType::F32, &[2], x)).unwrap();
        plan.run().unwrap();
        assert_eq!(values(&total), [expected; 2]);
    }
}

fn a_fault_in_a_body_fails_the_run(device: &Device) {
    let graph = Graph::new();
    let (left, y) = (graph.scalar("left", 3_i32).copy(), graph.full(DType::I32, [], 600));
    let always = graph.scalar("always", true);
    let line = line!() + 2;
    let divide = || {
        y.assign(y / left);
        left.assign(left - 1);
    };
    _ = graph.repeat_while(4, || always, divide);
    graph.output("y", y);
    let mut plan = device.compile(&graph).unwrap();
    assert_error(plan.run(), ErrorKind::Fault, &format!("loops.rs:{line}"));
    plan.set("left", 5_i32).unwrap();
    assert_eq!(run_for_y(&mut plan), [5.0]);
}

fn a_fault_ends_the_loops_around_it(device: &Device) {
    let (graph, counter) = (Graph::new(), device.zeros(DType::I32, []).unwrap());
    let (at, y) = (graph.buffer(&counter), graph.full(DType::F32, [], 0.0));
    let (table, goal) = (graph.full(DType::F32, [4], 1.0), graph.scalar("goal", 0));
    let step = || {
        y.assign(y + table.gather(at, 0));
        at.assign(at + 1);
    };
    _ = graph.repeat_while(30, || at.lt(goal), || _ = graph.repeat_while(30, || at.lt(goal), step));
    graph.output("y", y);
    for options in [untimed(), untimed().capture(false)] {
        let mut plan = device.compile_with(&graph, &options).unwrap();
        counter.write(&[0]).unwrap();
        plan.set("goal", 1000).unwrap();
        assert_error(plan.run(), ErrorKind::Fault, "an index is out of range");
        // The fifth trip faults, perhaps before it is counted, and each of the two loops may make one more.
        let trips = values(&counter)[0];
        assert!((4.0..=7.0).contains(&trips), "{trips} trips were counted");

        counter.write(&[0]).unwrap();
        plan.set("goal", 4).unwrap();
        assert_eq!(run_for_y(&mut plan), [4.0]);
    }
}

fn the_condition_is_computed_after_the_last_trip(device: &Device) {
    let graph = Graph::new();
    let (at, last) = (graph.full(DType::I32, [], 0), graph.scalar("last", 3));
    let flags = graph.full(DType::Bool, [4], true);
    graph.output(
        "y",
        graph.repeat_while(4, || flags.gather(at.minimum(last), 0), || at.assign(at + 1)),
    );
    let mut plan = device.compile(&graph).unwrap();
    assert_eq!(run_for_y(&mut plan), [4.0]);
    plan.set("last", 4).unwrap();
    assert_error(plan.run(), ErrorKind::Fault, "an index is out of range");
}

fn a_body_yields_to_the_memory_limit(device: &Device) {
    let graph = Graph::new();
    let (y, always) = (graph.full(DType::F32, [4, 256], 1.0), graph.scalar("always", true));
    let line = line!() + 2;
    let branch = |row| {
        let wide = graph.full(DType::F32, [8, 256], y.index(0, row));
        y.index(0, row).assign(wide.sum([0]));
    };
    _ = graph.repeat_while(2, || always, || graph.when(always, || (0..4).for_each(branch)));
    graph.output("y", y);

    let within =
        |kib: usize| device.compile_with(&graph, &untimed().fuse(false).memory_limit(kib << 10));
    // The output takes 4 KiB, and one branch 9. The conditions and the counts take a little more.
    for kib in (15..48).step_by(2) {
        let mut plan = within(kib).unwrap();
        assert!(plan.explain().arena_bytes <= (kib - 4) << 10, "{}", plan.explain());
        assert_eq!(run_for_y(&mut plan), [64.0; 1024]);
    }
    let named = format!("8192 bytes: f32[8, 256] from full at {}:{line}", file!());
    let error = assert_error(within(12), ErrorKind::OutOfMemory, &named);
    assert!(!error.problem().contains("workspace"), "{error}");
}

fn a_body_gives_up_its_libraries_to_the_memory_limit(device: &Device) {
    let graph = Graph::new();
    let (x, y) = (graph.full(DType::F32, [32, 32], 1.0), graph.full(DType::F32, [32, 32], 0.0));
    graph.when(graph.scalar("always", true), || y.assign(x.matmul(x).abs()));
    graph.output("y", y);
    // `x` and `y` take 8 KiB, which leaves no room for the product.
    let mut plan = device.compile_with(&graph, &untimed().memory_limit(10 << 10)).unwrap();
    let is_fused = |task: &String| task.ends_with(": matmul abs copy");
    assert!(tasks(&plan).iter().any(is_fused), "{}", plan.explain());
    assert_eq!(run_for_y(&mut plan), [32.0; 1024]);
}

fn a_body_adds_no_noise_to_an_explanation(device: &Device) {
    let graph = Graph::new();
    let (y, always) = (graph.full(DType::F32, [], 1.0), graph.scalar("always", true));
    graph.when(always, || graph.when(always, || y.assign(y * 2.0)));
    graph.output("y", y);
    let plan = device.compile_with(&graph, &Options::new().fuse(false)).unwrap();
    let expected =
        ["jit: copy", "jit: copy", "jit: when", "jit: copy", "jit: when", "jit: mul", "jit: copy"];
    assert_eq!(tasks(&plan), expected);
    let waits = Vec::from_iter(plan.explain().tasks.iter().map(|task| &task.after[..]));
    assert_eq!(waits, [&[][..], &[], &[0, 1], &[], &[3], &[], &[5]]);
}

const ROWS: usize = 5;

/// A step of a program over the rows of a matrix of integers.
#[derive(Debug)]
enum Statement {
    /// `rows[0] = rows[1] * 3 + the sum of rows[2]`
    Mix([usize; 3]),
    /// Repeats, or with no limit branches, on whether the row starts with a positive number.
    Nest(usize, Option<u32>, Vec<Statement>),
}

fn random_program(random: &mut Random, depth: usize) -> Vec<Statement> {
    let len = random.random_range(0..5);
    let statement = |_| {
        let rows = [(); 3].map(|()| random.random_range(0..ROWS));
        if depth == 3 || random.random_bool(0.6) {
            return Statement::Mix(rows);
        }
        let limit = random.random_bool(0.6).then(|| random.random_range(0..5));
        Statement::Nest(rows[0], limit, random_program(random, depth + 1))
    };
    (0..len).map(statement).collect()
}

fn build(program: &[Statement], rows: &[Tensor<'_>]) {
    let graph = rows[0].graph();
    for statement in program {
        match statement {
            &Statement::Mix([to, a, b]) => rows[to].assign(rows[a] * 3 + rows[b].sum_all()),
            Statement::Nest(row, limit, body) => {
                let (holds, body) = (|| rows[*row].index(0, 0).gt(0), || build(body, rows));
                match limit {
                    Some(limit) => _ = graph.repeat_while(*limit, holds, body),
                    None => graph.when(holds(), body),
                }
            }
        }
    }
}

fn interpret(program: &[Statement], rows: &mut [[i32; 4]]) {
    for statement in program {
        match statement {
            &Statement::Mix([to, a, b]) => {
                let sum = rows[b].into_iter().fold(0, i32::wrapping_add);
                rows[to] = rows[a].map(|x| x.wrapping_mul(3).wrapping_add(sum));
            }
            Statement::Nest(row, limit, body) => {
                for _ in 0..limit.unwrap_or(1) {
                    if rows[*row][0] > 0 {
                        interpret(body, rows);
                    }
                }
            }
        }
    }
}

fn random_nests_match_plain_rust(device: &Device) {
    for seed in seeds(if device.name() == "check" { 300 } else { 8 }) {
        let mut random = random(seed);
        let program = [(); 2].map(|()| random_program(&mut random, 0));
        let mut expected: [[i32; 4]; ROWS] = random.random();
        let graph = Graph::new();
        let matrix =
            graph.buffer(&device.upload(expected.as_flattened(), [ROWS, 4]).unwrap()).copy();
        // Some rows are views of one tensor, and some are tensors of their own.
        let row = |nth| if nth < 3 { matrix.index(0, nth) } else { matrix.index(0, nth).copy() };
        let rows = Vec::from_iter((0..ROWS).map(row));
        for program in &program {
            build(program, &rows);
            interpret(program, &mut expected);
        }
        (3..ROWS).for_each(|nth| matrix.index(0, nth).assign(rows[nth]));
        graph.output("y", matrix);
        let expected = Vec::from_iter(expected.as_flattened().iter().map(|&x| f64::from(x)));
        for options in [untimed(), untimed().capture(false)] {
            let mut plan = device.compile_with(&graph, &options).unwrap();
            assert_same(&run_for_y(&mut plan), &expected, (seed, &program));
        }
    }
}

/// What solvers do in each trip. The longest row is split, and must still be updated only once.
fn a_vector_is_updated_and_summed_in_one_step(device: &Device) {
    let dtype = at_most(device, DType::F64);
    for len in [37, 4099, 70_001] {
        let start = draw(&mut random(2), dtype, &[len], 1.0);
        let (graph, buffer) = (Graph::new(), upload(device, dtype, &[len], &start));
        let r = graph.buffer(&buffer);
        r.assign(r * 0.5 + 1.0);
        graph.output("y", r / r.dot(r));
        let mut plan = jit(device, &graph);
        assert_eq!(tasks(&plan), ["jit: mul add copy dot div"]);
        let updated = rounded(dtype, start.iter().map(|x| x * 0.5 + 1.0));
        let total: f64 = updated.iter().map(|x| x * x).sum();
        let scaled = Vec::from_iter(updated.iter().map(|x| x / total));
        assert_close(&run_for_y(&mut plan), &scaled, dtype, len);
        assert_same(&values(&buffer), &updated, len);
    }
}

fn mistakes_with_bodies_are_explained(device: &Device) {
    type Build = for<'g> fn(&'g Graph, Tensor<'g>, Tensor<'g>);
    let cases: &[(Build, ErrorKind, &str)] = &[
        (|graph, x, _| graph.when(x.sum_all(), || ()), ErrorKind::Type, "one bool, not f32[]"),
        (|graph, x, _| graph.when(x.gt(0.0), || ()), ErrorKind::Shape, "one bool, not bool[4]"),
        (
            |graph, x, yes| {
                let mut conditions = [yes, x].into_iter();
                _ = graph.repeat_while(2, || conditions.next().unwrap(), || ());
            },
            ErrorKind::Type,
            "one bool, not f32[4]",
        ),
        (
            |graph, x, yes| graph.when(yes, || graph.output("y", x)),
            ErrorKind::Access,
            "an output cannot be made inside",
        ),
        (
            |graph, x, yes| {
                let mut last = x;
                _ = graph.repeat_while(2, || yes, || last += 1.0);
                graph.output("y", last);
            },
            ErrorKind::Access,
            "outside the body that computes it",
        ),
        (
            |graph, x, yes| {
                let mut inner = x;
                graph.when(yes, || inner = x.copy());
                inner.assign(x);
            },
            ErrorKind::Access,
            "outside the body that computes it",
        ),
        (
            |graph, _, yes| {
                fn nest(graph: &Graph, yes: Tensor<'_>, depth: usize) {
                    graph.when(yes, || (0..depth.min(1)).for_each(|_| nest(graph, yes, depth - 1)));
                }
                nest(graph, yes, 16);
            },
            ErrorKind::Argument,
            "nest over 16 deep",
        ),
    ];
    for (build, kind, text) in cases {
        let graph = Graph::new();
        build(&graph, graph.input("x", DType::F32, [4]), graph.scalar("yes", true));
        let error = assert_error(device.compile(&graph), *kind, text);
        assert!(error.to_string().contains("loops.rs"), "{error}");
    }
    let graph = Graph::new();
    graph.when(graph.scalar("yes", true), || {
        assert_error(device.compile(&graph), ErrorKind::Access, "cannot be compiled inside");
    });
}

fn an_unobserved_loop_is_dropped(device: &Device) {
    let graph = Graph::new();
    let x = graph.full(DType::F32, [], 1.0);
    graph.output("y", x);
    _ = graph.repeat_while(u32::MAX, || x.gt(0.0), || x.assign(x + 1.0));
    let mut plan = device.compile(&graph).unwrap();
    assert_eq!(plan.explain().tasks.len(), 1);
    assert_eq!(run_for_y(&mut plan), [1.0]);
}

/// Work on a channels-last image gives one too, which cannot be flattened where it lies.
fn a_reshaped_copy_never_misses_a_write(device: &Device) {
    type Build = for<'g> fn(Tensor<'g>, Tensor<'g>);
    let stale: [Build; 3] = [
        |y, flat| {
            y.assign(7.0);
            y.graph().output("y", flat.reshape([4, 6]).t().flatten());
        },
        |y, flat| _ = y.graph().repeat_while(9, || flat.sum_all().lt(40.0), || y.assign(y + 1.0)),
        |y, flat| {
            _ = y.graph().repeat_while(
                9,
                || y.sum_all().lt(40.0),
                || y.assign(flat.max_all() + 1.0),
            )
        },
    ];
    for build in stale {
        let graph = Graph::new();
        let y = graph.input("x", DType::F32, [1, 2, 3, 4]).permute([0, 3, 1, 2]) + 1.0;
        build(y, y.flatten());
        assert_error(device.compile(&graph), ErrorKind::Access, "misses a later write");
    }
}
