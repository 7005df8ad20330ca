//! What the planner makes of a graph, as `explain` shows it.

use kernweave::ErrorKind::OutOfMemory;
use kernweave::prelude::*;

use crate::support::*;

cases! {
    EVERY: an_epilogue_fuses_into_its_product, a_chain_reuses_its_temporaries,
        a_plan_over_its_limit_says_what_is_large, a_limit_that_only_the_jit_meets_is_met,
        an_unused_result_counts_against_no_provider;
    CONCURRENT: branches_stay_independent_until_the_limit_forbids, disjoint_views_of_a_buffer_are_independent;
    CHECK: unobserved_tasks_are_dropped, explanations_come_as_json_dot_and_source, every_stage_prints,
        a_hundred_thousand_tasks_plan_and_run, an_offer_that_would_move_much_of_the_graph_is_refused,
        one_plans_constants_rule_no_provider_out_for_another;
    COMPILED: a_damaged_cache_changes_no_result;
}

fn an_epilogue_fuses_into_its_product(device: &Device) {
    let graph = Graph::new();
    let (x, row) = (graph.input("x", DType::BF16, [16, 16]), graph.input("row", DType::BF16, [16]));
    let hidden = x.matmul(x.t()) + row;
    graph.output("hidden", hidden);
    graph.output("y", (x + row * hidden.silu()).flatten().cast(DType::F32));
    let plan = jit(device, &graph);
    assert_eq!(tasks(&plan), ["jit: matmul add silu mul add cast"]);
    assert_eq!(plan.explain().arena_bytes, 0);
}

fn unobserved_tasks_are_dropped(device: &Device) {
    let graph = Graph::new();
    let x = graph.input("x", DType::F32, [4, 4]);
    let overwritten = x.matmul(x).exp();
    overwritten.assign(x.sin());
    graph.output("y", overwritten);
    overwritten.cos().assign(1);
    assert_eq!(tasks(&jit(device, &graph)), ["jit: sin copy"]);
}

fn a_chain_reuses_its_temporaries(device: &Device) {
    let graph = Graph::new();
    graph.output("y", (0..100).fold(graph.full(DType::F32, [256], 0), |x, _| x + 1.0));
    let mut plan = device.compile_with(&graph, &untimed().fuse(false)).unwrap();
    assert_eq!(plan.explain().arena_bytes, 2 * 1024);
    assert_eq!(run_for_y(&mut plan), [100.0; 256]);
}

fn branches(graph: &Graph) {
    let x = graph.full(DType::F32, [256], 1);
    for name in ["y", "z", "w"] {
        graph.output(name, (x + 1.0) * 2.0 - 3.0);
    }
}

fn branches_stay_independent_until_the_limit_forbids(device: &Device) {
    let graph = Graph::new();
    branches(&graph);
    let waits = |plan: &Plan| {
        plan.explain().tasks.iter().map(|task| task.after.clone()).collect::<Vec<_>>().concat()
    };
    let free = device.compile_with(&graph, &untimed().fuse(false)).unwrap();
    assert_eq!(waits(&free), [0, 1, 2, 0, 4, 5, 0, 7, 8]);

    let mut tight =
        device.compile_with(&graph, &untimed().fuse(false).memory_limit(6 * 1024)).unwrap();
    assert_eq!((free.explain().arena_bytes, tight.explain().arena_bytes), (7 * 1024, 3 * 1024));
    assert!(tight.explain().to_string().contains("one at a time"));
    assert_eq!(run_for_y(&mut tight), [1.0; 256]);
}

fn a_plan_over_its_limit_says_what_is_large(device: &Device) {
    let graph = Graph::new();
    branches(&graph);
    let compiled = device.compile_with(&graph, &untimed().fuse(false).memory_limit(5000));
    let error =
        assert_error(compiled, OutOfMemory, "the plan needs 6144 bytes, and 5000 are allowed");
    assert!(
        error.problem().contains("1024 bytes: f32[256] from full at") && error.help().is_some(),
        "{error}"
    );

    // Fused, the outputs alone are too much.
    for options in variants(device) {
        let refused = device.compile_with(&graph, &options.memory_limit(2000));
        let error = assert_error(refused, OutOfMemory, "bytes, and 2000 are allowed");
        assert!(error.problem().contains("1024 bytes: f32[256] from"), "{error}");
        assert!(error.help().unwrap().contains("smaller batches"), "{error}");
    }
}

fn disjoint_views_of_a_buffer_are_independent(device: &Device) {
    let graph = Graph::new();
    let x = graph.buffer(&device.zeros(DType::F32, [4, 8]).unwrap());
    x.slice(1, ..4).assign(1);
    x.slice(1, 4..).assign(2);
    graph.output("y", x.index(0, 0));
    let mut plan = device.compile_with(&graph, &untimed().fuse(false)).unwrap();
    let waits: Vec<_> = plan.explain().tasks.iter().map(|task| task.after.clone()).collect();
    assert_eq!(waits, [vec![], vec![], vec![0, 1]]);
    assert_eq!(run_for_y(&mut plan), [1.0, 1.0, 1.0, 1.0, 2.0, 2.0, 2.0, 2.0]);
}

fn two_steps(graph: &Graph) {
    let x = graph.input("x", DType::BF16, [64, 64]);
    graph.output("y", x.exp().matmul(x));
}

fn explanations_come_as_json_dot_and_source(device: &Device) {
    let graph = Graph::new();
    two_steps(&graph);
    let plan = jit(device, &graph);
    let json: serde_json::Value = serde_json::from_str(&plan.explain().to_json()).unwrap();
    assert_eq!(json["arena_bytes"], 64 * 64 * 2);
    assert_eq!(json["tasks"][1]["provider"], "jit");
    assert_eq!(json["tasks"][1]["ops"], serde_json::json!(["matmul"]));
    assert!(plan.explain().to_dot().contains("  0 -> 1;\n"));
    assert!(
        plan.explain().source().contains("= load_lanes<8>(in0 + "),
        "bf16 is read 16 bytes at a time"
    );
    assert_eq!(plan.explain().source(), jit(device, &graph).explain().source());
}

fn every_stage_prints(device: &Device) {
    let graph = Graph::new();
    two_steps(&graph);
    let stages = device.stages(&graph, &untimed().provider("jit")).unwrap();
    for line in [
        "%1 bf16[64, 64] = exp(%0 bf16[64, 64])",
        "for tasks [1] after 0",
        "%1 at 0..8192",
        "(arena+0, %0+0, %3+0) after 0",
    ] {
        assert!(stages.contains(line), "{stages}");
    }
}

fn a_hundred_thousand_tasks_plan_and_run(device: &Device) {
    let graph = Graph::new();
    graph.output("y", (0..100_000).fold(graph.full(DType::I32, [1], 0), |x, _| x + 1));
    assert_eq!(evaluate(device, &graph), [100_000.0]);
}

fn a_damaged_cache_changes_no_result(device: &Device) {
    let folder = tempfile::tempdir().unwrap();
    let device = Device::builder().cache(folder.path()).open(device.name()).unwrap();
    let graph = Graph::new();
    let x = graph.buffer(&filled(&device, DType::F32, &[8, 8], 1.0));
    graph.output("y", x.matmul(x) - 1.0);
    let first = device.compile(&graph).unwrap().explain().to_string();
    assert_eq!(
        device.compile(&graph).unwrap().explain().to_string(),
        first,
        "timings are cached too"
    );

    let entries: Vec<_> = folder
        .path()
        .join("entries")
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_file())
        .collect();
    assert!(!entries.is_empty());
    for path in entries {
        let mut bytes = std::fs::read(&path).unwrap();
        bytes.iter_mut().skip(33).step_by(7).for_each(|byte| *byte ^= 0x55);
        std::fs::write(path, bytes).unwrap();
    }
    assert_eq!(evaluate(&device, &graph), [7.0; 64]);
}

fn a_limit_that_only_the_jit_meets_is_met(device: &Device) {
    let graph = Graph::new();
    let x = graph.buffer(&filled(device, DType::F32, &[32, 32], 1.0));
    graph.output("y", x.matmul(x).abs());
    let mut plan = device.compile_with(&graph, &Options::new().memory_limit(32 * 32 * 4)).unwrap();
    // `metal` fuses as much as the JIT does.
    assert_eq!(tasks(&plan).concat().replace("metal:", "jit:"), "jit: matmul abs");
    assert_eq!(run_for_y(&mut plan), [32.0; 32 * 32]);
}

fn an_unused_result_counts_against_no_provider(device: &Device) {
    let graph = Graph::new();
    let both = kernweave::Operation::new("both", 2..=2, |operands, _| Ok(operands.to_vec()));
    graph.define(
        both.decomposition(|graph, x, _| {
            Ok(vec![graph.apply("matmul", x)?, graph.apply("add", x)?])
        }),
    );
    let x = graph.buffer(&filled(device, DType::F32, &[16, 16], 1.0));
    graph.output("y", graph.call("both", &[x.into(), x.into()], Attributes::new())[1]);
    assert_gives(device, &graph, &[2.0; 256]);
}

fn an_offer_that_would_move_much_of_the_graph_is_refused(device: &Device) {
    let (graph, steps) = (Graph::new(), 1000);
    let (state, collected) =
        (graph.full(DType::F32, [1, 1], 0), graph.full(DType::F32, [steps, 1, 1], 0));
    let squares: Vec<_> =
        (0..steps).map(|_| state.matmul(state)).inspect(|_| state.assign(state + 1.0)).collect();
    squares
        .into_iter()
        .enumerate()
        .for_each(|(nth, square)| collected.index(0, nth).assign(square));
    graph.output("y", collected);
    let mut plan = device.compile_with(&graph, &untimed().provider("cpu")).unwrap();
    assert!(plan.explain().to_string().contains("too many other steps"));
    assert_eq!(run_for_y(&mut plan), (0..steps).map(|nth| (nth * nth) as f64).collect::<Vec<_>>());
}

fn one_plans_constants_rule_no_provider_out_for_another(device: &Device) {
    // A candidate whose time is cached is not checked again.
    let cache = tempfile::tempdir().unwrap();
    let device = &Device::builder().cache(cache.path()).open(device.name()).unwrap();
    let compile = |weight| {
        let graph = Graph::new();
        let weights = graph.constant(&filled(device, DType::F32, &[2000, 3], weight));
        graph.output("y", graph.input("x", DType::F32, [9, 2000]).matmul(weights));
        device.compile_with(&graph, &Options::new().provider("cpu"))
    };
    // Sums this large overflow or not, depending on their order.
    assert_error(compile(2e37), kernweave::ErrorKind::Provider, "disagrees");
    assert_eq!(tasks(&compile(0.5).unwrap()), ["cpu: matmul"]);
}
