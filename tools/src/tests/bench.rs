use kernweave::prelude::*;
use kernweave::{ErrorKind, Operation};
use serde_json::Value;
use tempfile::TempDir;

use super::doubler::Doubler;
use crate::Result;
use crate::bench::{Bench, Report, Workload, WorkloadBuilder, page};

#[device]
fn soft_cap(x: f32) -> f32 {
    3.0 * (x / 3.0).tanh()
}

/// With the folder of its cache.
fn open(name: &str, doubler: Doubler) -> (Device, TempDir) {
    let cache = TempDir::new().unwrap();
    (Device::builder().cache(cache.path()).provider(doubler).open(name).unwrap(), cache)
}

fn measure(workload: WorkloadBuilder<'_>) -> Report {
    Bench::new().run(workload.build().unwrap()).unwrap()
}

fn twice(graph: &Graph) -> Tensor<'_> {
    graph.call("twice", &[graph.input("x", DType::F32, [8, 8]).into()], Attributes::new())[0]
}

#[test]
fn a_graph_with_a_device_function_runs_on_a_linked_provider() -> Result<()> {
    let (device, _cache) = open("cpu", Doubler::Sound);
    let graph = device.graph();
    graph.output("y", soft_cap::map(twice(&graph)));
    let report = measure(Workload::builder("capped", &device, &graph));

    let names = Vec::from_iter(report.paths.iter().map(|path| &path.name));
    assert_eq!(names, ["auto", "jit", "jit unfused", "doubler", "doubler unfused"]);
    assert_eq!(report.wrong_paths().count(), 0);
    let table = report.to_string();
    assert!(table.contains("against the unfused JIT") && table.contains("over jit"), "{table}");
    let json: Value = serde_json::from_str(&report.to_json()).unwrap();
    assert!(json["workload"] == "capped" && json["reference"]["kind"] == "own_types", "{json}");
    assert!(json["tolerance"] == 2e-4 && json["paths"][3]["median_us"].is_f64(), "{json}");
    let html = page(&[report])?;
    assert!(html.contains("soft_cap") && html.contains("doubler unfused"), "{html}");
    Ok(())
}

#[test]
fn a_wrong_provider_is_marked_whether_it_writes_an_output_or_a_buffer() {
    let (device, _cache) = open("cpu", Doubler::IsSlightlyWrong);
    let buffer = device.zeros(DType::F32, [8, 8]).unwrap();
    for writes_a_buffer in [false, true] {
        let graph = device.graph();
        match writes_a_buffer {
            false => graph.output("y", twice(&graph)),
            true => graph.buffer(&buffer).assign(twice(&graph)),
        }
        // The tuner would find the provider wrong, and refuse the pin.
        let bench = Bench::new().options(Options::new().tune(Tune::Off)).paths(["jit", "doubler"]);
        let report = bench.run(Workload::builder("w", &device, &graph).build().unwrap()).unwrap();
        let wrong = Vec::from_iter(report.wrong_paths());
        assert!(wrong.contains(&"doubler") && !wrong.contains(&"jit"), "{report}");
    }
}

#[test]
fn each_path_starts_from_the_same_buffers_which_are_restored() {
    let (device, _cache) = open("check", Doubler::Sound);
    let (counter, graph) = (device.upload(&[5_i32], [1]).unwrap(), Graph::new());
    let count = graph.buffer(&counter);
    _ = graph.repeat_while(3, || count.index(0, 0).gt(0), || count.assign(count + 1));
    let report = measure(Workload::builder("counting", &device, &graph));
    assert!(report.paths.len() == 3 && report.wrong_paths().count() == 0, "{report}");
    assert_eq!(counter.read::<i32>().unwrap(), [5]);
}

#[test]
fn a_result_that_differs_from_the_given_values_is_marked_wrong() {
    let (device, _cache) = open("check", Doubler::Sound);
    let (one, graph) = (device.upload(&[1.0_f32], [1]).unwrap(), Graph::new());
    graph.output("y", -graph.input("x", DType::F32, [1]));
    let off =
        || Workload::builder("negation", &device, &graph).input("x", &one).expect("y", [-1.001]);

    let report = measure(off());
    assert_eq!(Vec::from_iter(report.wrong_paths()), ["auto", "jit", "jit unfused"]);
    assert_eq!(report.to_string().matches("WRONG").count(), 3);
    assert!(report.to_json().contains(r#""reference":{"kind":"given"}"#));
    assert_eq!(page(&[report]).unwrap().matches("✗ WRONG").count(), 3);
    assert_eq!(measure(off().tolerance(2e-3)).wrong_paths().count(), 0);

    // The JIT gives the reference for the other output alone.
    graph.output("z", graph.full(DType::F32, [1], 2.0));
    assert_eq!(measure(off()).wrong_paths().count(), 3);
    assert_eq!(measure(off().expect("y", [-1.0])).wrong_paths().count(), 0);
}

#[test]
fn the_tolerance_follows_the_types_and_steps_that_the_user_wrote() {
    let (device, _cache) = open("check", Doubler::Sound);
    let tolerance = |options: Options, build: for<'g> fn(Tensor<'g>) -> Tensor<'g>| {
        let graph = Graph::new();
        graph.output("y", build(graph.input("x", DType::F32, [1, 1, 4, 4])));
        let bench = Bench::new().options(options).paths(["auto"]).profiled(false);
        let report = bench.run(Workload::builder("w", &device, &graph).build().unwrap());
        report.unwrap().automatic.tolerance
    };
    let strict = |build| tolerance(Options::new(), build);
    assert_eq!(strict(|x| x.matmul(x).relu().gelu().silu().softmax(3)), 2e-4);
    assert_eq!(
        strict(|x| x.layer_norm(x.index(2, 0).flatten(), x.index(2, 1).flatten(), 1e-5)),
        2e-4
    );
    assert_eq!(strict(|x| x.attention(x, x, Attention::new().causal(true))), 2e-4);
    assert_eq!(strict(|x| x.cast(DType::F16).cast(DType::F32)), 4.0 * DType::F16.epsilon());
    assert_eq!(strict(|x| x.floor()), 2e-2);
    assert_eq!(strict(|x| x.gt(0.5).select(x, 0.0)), 2e-2);
    assert_eq!(tolerance(Options::new().tf32(true), |x| x.matmul(x)), 4.0 * DType::F16.epsilon());
}

#[test]
fn a_tolerance_that_checks_little_is_pointed_out() {
    let (device, _cache) = open("check", Doubler::Sound);
    for (dtype, is_weak) in [(DType::F32, false), (DType::BF16, true)] {
        let graph = Graph::new();
        graph.output("y", graph.input("x", dtype, [8]) * 100 % 1.0);
        let report = measure(Workload::builder("w", &device, &graph));
        assert!(report.to_json().contains(&format!(r#""weak_check":{is_weak}"#)));
        for text in [report.to_string(), page(&[report]).unwrap()] {
            assert_eq!(text.contains("the check is weak"), is_weak, "{text}");
        }
    }
}

#[test]
fn an_operations_name_stays_text_in_the_page() {
    const NAME: &str = "\"><img>";
    let ((device, _cache), graph) = (open("check", Doubler::Sound), Graph::new());
    let negation = Operation::new(NAME, 1..=1, |operands, _| Ok(operands.to_vec()));
    graph.define(negation.decomposition(|graph, x, _| graph.call("neg", x, Attributes::new())));
    let x = graph.input("x", DType::F32, [1]);
    graph.output("y", graph.call(NAME, &[x.into()], Attributes::new())[0]);
    let page = page(&[measure(Workload::builder("negation", &device, &graph))]).unwrap();
    assert!(page.contains("&quot;&gt;&lt;img&gt;") && !page.contains("<img"), "{page}");
}

#[test]
fn mistakes_say_what_to_do() {
    let ((device, _cache), graph) = (open("check", Doubler::Sound), Graph::new());
    let builder = || Workload::builder("w", &device, &graph);
    let refuses = |builder: WorkloadBuilder<'_>, words: &str| {
        let error = builder.build().and_then(|it| Bench::new().run(it)).unwrap_err();
        assert!(error.to_string().contains(words) && error.help().is_some(), "{error}");
    };
    let x = graph.input("x", DType::F32, [2, 3]);
    refuses(builder(), "no result to measure");
    graph.output("y", -x);
    let other = device.zeros(DType::F32, [3]).unwrap();
    refuses(builder().input("z", &other), "no input `z`\nhelp: use one of: x");
    refuses(builder().input("x", &other), "`x` is f32[2, 3], and the buffer is f32[3]");
    refuses(builder().expect("x", []), "no output `x`");
    refuses(builder().expect("y", [1.0]), "help: give 6");

    let unprofiled = Bench::new().profiled(false).run(builder().build().unwrap()).unwrap();
    assert_eq!(page(&[unprofiled]).unwrap_err().kind(), ErrorKind::NotReady);

    graph.set_location(Some(kernweave::Location::new("src/main.rs", 14)));
    _ = x.matmul(x);
    refuses(builder(), "matmul at src/main.rs:14: inner sizes differ");
}
