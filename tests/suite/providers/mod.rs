//! What the planner promises to providers, and how it holds them to their side.

pub mod mocks;

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use kernweave::prelude::*;
use kernweave::{ErrorKind, Operation};
use mocks::{COMPILES, ENQUEUES, HalfRight, Mock, Negations, PREPARES, same_type};

use crate::support::*;

cases! {
    EVERY: a_decomposition_runs_and_fuses_without_a_provider;
    HOST: a_wrong_candidate_loses_and_is_reported, a_pin_holds_a_provider_to_its_kind,
        a_provider_takes_a_decomposed_operation_whole,
        a_provider_takes_any_standard_operation_by_name, a_standard_operation_is_checked,
        a_pass_says_nothing_of_a_result_that_was_not_read,
        an_operation_without_a_decomposition_needs_a_provider;
    CHECK: the_faster_side_wins_and_is_timed_once, timing_writes_only_scratch_memory,
        a_failing_or_panicking_provider_gives_an_error, a_slow_compile_waits_for_thorough_tuning,
        an_offer_that_drops_a_needed_result_is_refused, an_offer_that_closes_a_cycle_is_refused,
        ordered_tasks_keep_their_order_and_run_once, faulty_definitions_are_refused,
        a_provider_is_never_given_a_namesake_of_its_operation, each_candidate_is_prepared_once,
        a_cached_choice_that_cannot_be_prepared_falls_back, a_note_that_bodies_share_is_given_once;
}

fn call<'g>(name: &str, x: Tensor<'g>) -> Tensor<'g> {
    x.graph().call(name, &[x.into()], Attributes::new())[0]
}

/// A graph whose `y` is the operation `name` of `[1, 2, 3]`.
fn graph_of(device: &Device, name: &str, dtype: DType) -> Graph {
    let graph = device.graph();
    graph.output("y", call(name, graph.buffer(&upload(device, dtype, &[3], &[1.0, 2.0, 3.0]))));
    graph
}

fn a_decomposition_runs_and_fuses_without_a_provider(device: &Device) {
    let graph = Graph::new();
    let rule = |operands: &[_], _: &_| Ok(vec![Clone::clone(&operands[0]); 2]);
    graph.define(Operation::new("around", 1..=1, rule).attribute_or("by", 1.0).decomposition(
        |graph, x, attributes| {
            let by = graph.literal(attributes.float("by")?.into());
            Ok(vec![graph.apply("sub", &[x[0], by])?, x[0]])
        },
    ));
    let x = graph.buffer(&upload(device, DType::F32, &[2], &[10.0, 20.0]));
    let results = graph.call("around", &[x.into()], Attributes::new().with("by", 3));
    // A result is a new temporary, even where the decomposition returned its operand.
    results[1].assign(results[1] * results[0]);
    graph.output("y", results[1] + x);
    assert_eq!(tasks(&device.compile(&graph).unwrap()), ["jit: around mul copy add"]);
    assert_gives(device, &graph, &[80.0, 360.0]);
}

fn a_wrong_candidate_loses_and_is_reported(device: &Device) {
    let (device, _cache) = Mock::taking("abs").on(device);
    let graph = Graph::new();
    graph.output("y", graph.buffer(&filled(&device, DType::F32, &[64], 2.0)).abs());
    let mut plan = device.compile(&graph).unwrap();
    assert_eq!(run_for_y(&mut plan), [2.0; 64]);
    assert!(
        plan.explain().tasks[0].rivals[0]
            .reason
            .as_ref()
            .unwrap()
            .contains("disagrees with the unfused JIT")
    );
    assert_error(
        device.compile_with(&graph, &Options::new().provider("mock")),
        ErrorKind::Provider,
        "disagrees",
    );
}

fn a_pin_holds_a_provider_to_its_kind(device: &Device) {
    let (device, _cache) = Mock::taking("neg").on(device);
    let pinned = Options::new().provider("mock");
    let graph = Graph::new();
    graph.output("y", (-graph.full(DType::F32, [3], 2)).exp());
    assert_eq!(
        tasks(&device.compile_with(&graph, &pinned).unwrap()),
        ["jit: copy", "mock: neg", "jit: exp"]
    );

    let graph = graph_of(&device, "neg", DType::F64);
    assert_error(
        device.compile_with(&graph, &pinned),
        ErrorKind::Provider,
        "`mock` cannot run this: f64 is not f32",
    );
    assert!(
        device
            .compile(&graph)
            .unwrap()
            .explain()
            .to_string()
            .contains("not mock: neg: f64 is not f32")
    );

    let graph = Graph::new();
    let x = graph.input("x", DType::F32, [3]);
    graph.output("y", (-(-x).pin_provider("jit")).pin_provider("mock"));
    assert_eq!(tasks(&device.compile_with(&graph, &untimed()).unwrap()), ["jit: neg", "mock: neg"]);
    graph.output("z", x.exp().pin_provider("mock"));
    assert_error(device.compile(&graph), ErrorKind::Provider, "exp at");
}

fn a_provider_takes_a_decomposed_operation_whole(device: &Device) {
    let (device, _cache) = Mock::taking("mirror").on(device);
    let graph = graph_of(&device, "mirror", DType::F32);
    for provider in ["mock", "jit"] {
        let mut plan = device.compile_with(&graph, &Options::new().provider(provider)).unwrap();
        assert_eq!(tasks(&plan), [format!("{provider}: mirror")]);
        assert_eq!(run_for_y(&mut plan), [-1.0, -2.0, -3.0]);
    }
}

/// The mock negates, so its result shows that it ran, and that what follows waited for it.
fn a_provider_takes_any_standard_operation_by_name(device: &Device) {
    type Build = for<'g> fn(Tensor<'g>, Tensor<'g>) -> Tensor<'g>;
    let calls: [(_, Build); 6] = [
        ("cumsum", |x, _| x.cumsum(0)),
        ("sort", |x, _| x.sort(0)),
        ("top_k", |x, _| x.top_k(3, 0).0),
        ("gather", |x, order| x.gather(order, 0)),
        ("scatter", |x, order| x.scatter(order, x, 0)),
        ("concat", |x, _| x.concat(&[x], 0)),
    ];
    for (name, build) in calls {
        let (device, _cache) = Mock::taking(name).on(device);
        let graph = Graph::new();
        let x = graph.buffer(&upload(&device, DType::F32, &[3], &[1.0, 3.0, 2.0]));
        let order = graph.buffer(&upload(&device, DType::I32, &[3], &[2.0, 0.0, 1.0]));
        graph.output("y", build(x, order).slice(0, ..3) * 2);
        let mut plan = device.compile_with(&graph, &untimed().provider("mock")).unwrap();
        assert_eq!(tasks(&plan), [format!("mock: {name}"), "jit: mul".to_owned()]);
        assert_eq!(run_for_y(&mut plan), [-2.0, -6.0, -4.0]);
    }
}

fn a_standard_operation_is_checked(device: &Device) {
    for name in ["cumsum", "sort"] {
        let (device, _cache) = Mock::taking(name).on(device);
        let plan = device.compile(&graph_of(&device, name, DType::F32)).unwrap();
        let refusal = format!("not mock: {name} (loop): it disagrees");
        assert!(plan.explain().to_string().contains(&refusal), "{}", plan.explain());
    }
}

fn a_pass_says_nothing_of_a_result_that_was_not_read(device: &Device) {
    let cache = tempfile::tempdir().unwrap();
    let builder = with_provider(Device::builder().cache(cache.path()), HalfRight);
    let device = builder.open(device.name()).unwrap();
    let reading = |nth: usize| {
        let graph = device.graph();
        let x = graph.input("x", DType::F32, [3]);
        graph.output("y", graph.call("pair", &[x.into()], Attributes::new())[nth]);
        device.compile_with(&graph, &Options::new().provider("half"))
    };
    assert_eq!(tasks(&reading(0).unwrap()), ["half: pair"]);
    assert_error(reading(1), ErrorKind::Provider, "pair at");
}

fn an_operation_without_a_decomposition_needs_a_provider(device: &Device) {
    let (with_mock, _cache) = Mock::taking("opaque").on(device);
    let graph = graph_of(&with_mock, "opaque", DType::F32);
    assert_gives(&with_mock, &graph, &[-1.0, -2.0, -3.0]);
    assert_error(device.compile(&graph), ErrorKind::Provider, "no offer was made for it");
    assert_error(
        with_mock.compile(&graph_of(&with_mock, "opaque", DType::I8)),
        ErrorKind::Provider,
        "i8 is not f32",
    );
}

fn the_faster_side_wins_and_is_timed_once(device: &Device) {
    // The interpreter takes microseconds for three elements, and the mock is told to take far longer.
    let mock = Mock { delay: Duration::from_millis(60), ..Mock::taking("neg") };
    let (device, _cache) = mock.on(device);
    let graph = graph_of(&device, "neg", DType::F32);
    let plan = device.compile(&graph).unwrap();
    let (chosen, trials) = (&plan.explain().tasks[0], mock.calls[ENQUEUES].load(Relaxed));
    assert_eq!(chosen.provider == "jit", chosen.rivals[0].provider == "mock");
    assert!(chosen.time_us.unwrap() <= chosen.rivals[0].time_us.unwrap() && trials > 0);

    device.compile(&graph_of(&device, "neg", DType::F32)).unwrap();
    assert_eq!([COMPILES, ENQUEUES].map(|call| mock.calls[call].load(Relaxed)), [1, trials]);
    assert_eq!(tasks(&device.compile_with(&graph, &untimed()).unwrap()), ["mock: neg"]);
}

fn each_candidate_is_prepared_once(device: &Device) {
    let mock = Mock { has_twin: true, ..Mock::taking("neg") };
    let (device, _cache) = mock.on(device);
    let graph = graph_of(&device, "neg", DType::F32);
    // Checking, timing and the plan share a call. With a warm cache, only the winner is prepared.
    for expected in [2, 1] {
        let mut plan = device.compile_with(&graph, &Options::new().provider("mock")).unwrap();
        assert_eq!(run_for_y(&mut plan), [-1.0, -2.0, -3.0]);
        assert_eq!(mock.calls[PREPARES].swap(0, Relaxed), expected);
    }
}

fn a_cached_choice_that_cannot_be_prepared_falls_back(device: &Device) {
    let cache = tempfile::tempdir().unwrap();
    let compile = |fails_in| {
        let mock = Mock { has_twin: true, fails_in, ..Mock::taking("neg") };
        let device = mock.with_cache(device, &cache);
        device.compile_with(&graph_of(&device, "neg", DType::F32), &Options::new().provider("mock"))
    };
    let twin_won = compile("").unwrap().explain().tasks[0].label == "twin";
    let [winner, loser] = if twin_won { ["twin", "loop"] } else { ["loop", "twin"] };

    let mut plan = compile(winner).unwrap();
    assert_eq!(run_for_y(&mut plan), [-1.0, -2.0, -3.0]);
    assert_eq!(plan.explain().tasks[0].label, loser);
    let reported = format!("not mock: neg ({winner}): {winner} gave up");
    assert!(plan.explain().to_string().contains(&reported), "{}", plan.explain());
    assert_error(compile("prepare"), ErrorKind::Provider, "prepare gave up");
}

fn a_note_that_bodies_share_is_given_once(device: &Device) {
    let (device, _cache) = Mock { fails_in: "offer", ..Mock::taking("neg") }.on(device);
    let graph = Graph::new();
    let (y, always) = (graph.full(DType::F32, [], 1.0), graph.scalar("always", true));
    (0..2).for_each(|_| graph.when(always, || y.assign(-y)));
    graph.output("y", y);
    let plan = device.compile(&graph).unwrap();
    let notes = plan.explain().notes.iter().filter(|note| note.contains("`mock`"));
    assert_eq!(Vec::from_iter(notes), ["`mock` made no offers: offer gave up"]);
}

fn timing_writes_only_scratch_memory(device: &Device) {
    let mock = Mock::taking("neg");
    let (device, _cache) = mock.on(device);
    let [state, constant] = [5.0, 42.0].map(|value| filled(&device, DType::F32, &[3], value));
    let graph = Graph::new();
    graph.buffer(&state).assign(-graph.constant(&constant) + graph.buffer(&state));
    let mut plan = device.compile(&graph).unwrap();
    assert_eq!((values(&state), mock.seen.lock()[0]), (vec![5.0; 3], 42.0));
    plan.run().unwrap();
    assert_eq!(values(&state), [-37.0; 3]);
}

fn a_failing_or_panicking_provider_gives_an_error(device: &Device) {
    for call in ["version", "offer", "compile", "prepare", "enqueue"] {
        let failing = (Mock { fails_in: call, ..Mock::taking("neg") }, format!("{call} gave up"));
        let panicking = (
            Mock { panics_in: call, ..Mock::taking("neg") },
            format!("`mock` panicked: {call} blew up"),
        );
        for (mock, reason) in [failing, panicking] {
            let (device, _cache) = mock.on(device);
            let graph = graph_of(&device, "neg", DType::F32);
            let pinned =
                device.compile_with(&graph, &untimed().provider("mock")).and_then(|mut plan| {
                    plan.run().inspect_err(|_| {
                        _ = assert_error(
                            plan.read::<f32>("y"),
                            ErrorKind::NotReady,
                            "the last run failed",
                        )
                    })
                });
            assert_error(pinned, ErrorKind::Provider, &reason);

            let mut plan = device.compile(&graph).unwrap();
            assert!(plan.explain().to_string().contains(&reason), "{}", plan.explain());
            assert_eq!(run_for_y(&mut plan), [-1.0, -2.0, -3.0]);
        }
    }
}

fn a_slow_compile_waits_for_thorough_tuning(device: &Device) {
    let mock = Mock { compile_cost: Duration::from_secs(50), ..Mock::taking("neg") };
    let (device, _cache) = mock.on(device);
    let graph = graph_of(&device, "neg", DType::F32);
    let skipped = |tune| {
        device
            .compile_with(&graph, &Options::new().tune(tune))
            .unwrap()
            .explain()
            .to_string()
            .contains("up to 50 s")
    };
    assert_eq!([Tune::Quick, Tune::Thorough, Tune::Quick].map(skipped), [true, false, false]);
    assert_eq!(mock.calls[COMPILES].load(Relaxed), 1);
}

fn an_offer_that_drops_a_needed_result_is_refused(device: &Device) {
    let (device, _cache) = Mock { swallows_next: true, ..Mock::taking("neg") }.on(device);
    let graph = Graph::new();
    let negated = -graph.input("x", DType::F32, [3]);
    graph.output("y", negated.copy());
    assert_eq!(tasks(&device.compile_with(&graph, &untimed()).unwrap()), ["mock: neg copy"]);
    graph.output("z", negated.exp());
    let plan = device.compile_with(&graph, &untimed()).unwrap();
    assert!(
        plan.explain().to_string().contains("the result of neg is used elsewhere"),
        "{}",
        plan.explain()
    );
}

fn an_offer_that_closes_a_cycle_is_refused(device: &Device) {
    let device = with_provider(builder(), Negations).open(device.name()).unwrap();
    let graph = Graph::new();
    let x = graph.input("x", DType::F32, [3]);
    graph.output("y", -(-x).exp());
    let plan = device.compile_with(&graph, &untimed()).unwrap();
    assert!(
        plan.explain().to_string().contains("another step must run between"),
        "{}",
        plan.explain()
    );

    graph.output("z", -x.sin());
    let plan = device.compile_with(&graph, &untimed()).unwrap();
    assert_eq!(tasks(&plan), ["jit: sin", "negations: neg neg", "jit: exp neg"]);
}

fn ordered_tasks_keep_their_order_and_run_once(device: &Device) {
    let mock = Mock::taking("log_line");
    let (device, _cache) = mock.on(device);
    let graph = device.graph();
    (1..=4).for_each(|line| _ = call("log_line", graph.full(DType::F32, [1], line)));
    device.compile(&graph).unwrap().run().unwrap();
    assert_eq!(*mock.seen.lock(), [1.0, 2.0, 3.0, 4.0]);
}

fn faulty_definitions_are_refused(device: &Device) {
    let compile = |operation: Operation| {
        let (graph, name) = (Graph::new(), operation.name().to_owned());
        graph.define(operation);
        _ = call(&name, graph.input("x", DType::F32, [2]));
        device.compile(&graph)
    };
    let calling = |inner: &'static str| {
        same_type("mine").decomposition(move |graph, x, _| graph.call(inner, x, Attributes::new()))
    };
    assert_error(compile(same_type("exp")), ErrorKind::Name, "`exp` is already an operation");
    assert_error(compile(calling("mine")), ErrorKind::Argument, "decomposed into itself");
    assert_error(
        compile(calling("is_nan")),
        ErrorKind::Type,
        "decomposes to (bool[2]), and its shape rule gives (f32[2])",
    );
    assert_error(
        compile(calling("exp").ordered()),
        ErrorKind::Argument,
        "ordered and has a decomposition",
    );
    assert_error(
        builder().provider(Negations).provider(Negations).open("check"),
        ErrorKind::Name,
        "two providers",
    );
}

fn a_provider_is_never_given_a_namesake_of_its_operation(device: &Device) {
    let (device, _cache) = Mock::taking("opaque").on(device);
    let graph = Graph::new();
    graph.define(Operation::new("opaque", 1..=1, |_, _| {
        Ok(vec![kernweave::provider::TensorType::new(DType::F32, [1])])
    }));
    graph.output("y", call("opaque", graph.input("x", DType::F32, [1024])));
    assert_error(
        device.compile(&graph),
        ErrorKind::Name,
        "`mock` has another operation of this name",
    );
}
