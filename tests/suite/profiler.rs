//! The profiler. No test says how long anything takes, only how the figures hang together.

use std::fmt::Debug;
use std::sync::Arc;

use kernweave::prelude::*;
use kernweave::{ErrorKind, RunProfile};
use parking_lot::Mutex;
use serde_json::Value;
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Metadata, Subscriber};

use crate::support::*;

cases! {
    EVERY: each_task_has_its_time_and_its_cost, a_loop_counts_its_trips, branches_have_their_own_tracks,
        a_profile_fails_as_a_run_does;
    CHECK: a_write_at_a_position_counts_its_slice, layers_count_their_arithmetic, spans_and_ranges_name_the_tasks;
}

fn ones<'g>(graph: &'g Graph, device: &Device, shape: &[usize]) -> Tensor<'g> {
    graph.buffer(&filled(device, DType::F32, shape, 1.0))
}

fn profile(device: &Device, graph: &Graph) -> RunProfile {
    device.compile_with(graph, &untimed().provider("jit").fuse(false)).unwrap().profile(1).unwrap()
}

fn each_task_has_its_time_and_its_cost(device: &Device) {
    let graph = Graph::new();
    let x = graph.input("x", DType::F32, [40, 30]);
    let product = x.matmul(ones(&graph, device, &[30, 20]));
    graph.output("y", product + ones(&graph, device, &[20]));
    for capture in [true, false] {
        let mut plan =
            device.compile_with(&graph, &untimed().fuse(false).capture(capture)).unwrap();
        plan.write("x", &[2.0_f32; 1200]).unwrap();
        let profile = plan.profile(3).unwrap();
        assert_eq!(plan.read::<f32>("y").unwrap(), [61.0; 800]);

        let [matmul, add] = &profile.tasks[..] else { panic!("{profile}") };
        assert_eq!((matmul.bytes, matmul.flops), (4.0 * 2600.0, 2.0 * 24_000.0));
        assert_eq!((add.bytes, add.flops, add.name()), (4.0 * 1620.0, 800.0, "jit: add".into()));
        assert!(matmul.time_us > 0.0 && matmul.time_us == matmul.first_us, "{profile}");
        assert!(matmul.start_us == 0.0 && add.start_us >= matmul.time_us, "{profile}");
        let ceiling = matmul.ceiling.as_ref().unwrap();
        let amount = if ceiling.name == "f32" { matmul.flops } else { matmul.bytes };
        let rate = amount / matmul.time_us * 1e6;
        assert_close(&[ceiling.share * ceiling.per_second], &[rate], DType::F64, &profile);

        assert_eq!((profile.upload.bytes, profile.download.bytes), (4800, 3200));
        assert_eq!(profile.peak_bytes - profile.arena_bytes, 4 * (1200 + 600 + 20 + 800));
        assert!(profile.run_us > 0.0 && profile.compile_s > 0.0 && profile.tune_s == 0.0);
        let json: Value = serde_json::from_str(&profile.to_json()).unwrap();
        assert_eq!(json["tasks"][1]["flops"], 800.0);
        assert!(profile.to_string().contains("6.48 kB"), "{profile}");
    }
}

fn a_loop_counts_its_trips(device: &Device) {
    let state = filled(device, DType::F32, &[100], 0.0);
    let graph = Graph::new();
    let (x, count) = (graph.buffer(&state), graph.full(DType::I32, [], 0));
    let step = || {
        x.assign(x + 1);
        count.assign(count + 1);
    };
    _ = graph.repeat_while(9, || count.lt(7), step);
    graph.when(count.lt(0), || x.assign(x.exp()));
    let profile = profile(device, &graph);
    assert_eq!(values(&state), [14.0; 100]);

    let in_bodies = || profile.tasks.iter().filter(|task| task.within.is_some());
    let update = in_bodies().find(|task| task.bytes == 7.0 * 800.0).expect("the sum for x");
    let outer = &profile.tasks[update.within.unwrap()];
    assert_eq!((update.count, update.flops, outer.count, outer.bytes), (7, 700.0, 1, 0.0));
    assert!(outer.start_us <= update.start_us && update.time_us <= outer.time_us, "{profile}");
    let skipped = in_bodies().find(|task| task.ops == ["exp"]).unwrap();
    assert_eq!((skipped.count, skipped.time_us), (0, 0.0));
}

fn branches_have_their_own_tracks(device: &Device) {
    let graph = Graph::new();
    let x = ones(&graph, device, &[8]);
    let name = "a \"quoted\" </name>";
    graph.define(
        kernweave::Operation::new(name, 1..=1, |x, _| Ok(x.to_vec()))
            .decomposition(|graph, x, _| graph.call("neg", x, kernweave::Attributes::new())),
    );
    let left = graph.call(name, &[x.exp().into()], kernweave::Attributes::new())[0];
    graph.output("y", left + x.sin().cos());
    let profile = profile(device, &graph);
    assert_eq!(Vec::from_iter(profile.tasks.iter().map(|task| task.track)), [0, 0, 1, 1, 0]);

    let trace: Value = serde_json::from_str(&profile.to_chrome_trace()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let slices: Vec<_> = events.iter().filter(|event| event["ph"] == "X").collect();
    assert_eq!((slices.len(), &slices[1]["name"]), (5, &Value::from(format!("jit: {name}"))));
    assert_eq!(
        (&slices[2]["tid"], &slices[2]["ts"]),
        (&2.into(), &profile.tasks[2].start_us.into())
    );
}

fn a_profile_fails_as_a_run_does(device: &Device) {
    let graph = Graph::new();
    let at = graph.input("at", DType::I32, [2]);
    graph.output("y", ones(&graph, device, &[1000, 4]).gather(at, 0));
    let mut plan = device.compile(&graph).unwrap();
    assert_error(plan.profile(1), ErrorKind::NotReady, "the input `at` is not set");
    plan.write("at", &[0, 1000]).unwrap();
    assert_error(plan.profile(1), ErrorKind::Fault, "gather");
    plan.write("at", &[0, 999]).unwrap();
    assert_error(plan.profile(0), ErrorKind::Argument, "no runs");
    let bytes: f64 = plan.profile(1).unwrap().tasks.iter().map(|task| task.bytes).sum();
    assert!(bytes < 1000.0, "the whole table is counted: {bytes}");
}

fn a_write_at_a_position_counts_its_slice(device: &Device) {
    let graph = Graph::new();
    let cache = graph.buffer(&device.zeros(DType::F32, [1000, 4]).unwrap());
    cache.assign_at(graph.scalar("at", 7), 0, ones(&graph, device, &[1, 4]));
    let bytes: f64 = profile(device, &graph).tasks.iter().map(|task| task.bytes).sum();
    assert!((32.0..100.0).contains(&bytes), "{bytes}");
}

fn layers_count_their_arithmetic(device: &Device) {
    let graph = Graph::new();
    let ones = |shape: &[usize]| ones(&graph, device, shape);
    graph.output("conv", ones(&[1, 4, 5, 5]).conv2d(ones(&[6, 2, 3, 3]), Conv2d::new().groups(2)));
    graph.output("pool", ones(&[1, 1, 4, 4]).max_pool2d(Pool2d::new([2, 3])));
    let (keys, values) = (ones(&[1, 1, 7, 4]), ones(&[1, 1, 7, 5]));
    graph.output("attention", ones(&[1, 2, 3, 4]).attention(keys, values, Attention::new()));
    graph.output("rfft", ones(&[3, 8]).rfft([1]));
    let flops =
        Vec::from_iter(profile(device, &graph).tasks.iter().map(|task| task.flops as usize));
    assert_eq!(flops, [54 * 2 * 18, 6 * 6, 2 * (2 * 3 * 7) * (4 + 5), 5 * 24 * 3 / 2]);
}

/// Keeps the name and the fields of each span.
struct Spans(Arc<Mutex<Vec<String>>>);

impl Subscriber for Spans {
    fn enabled(&self, _: &Metadata) -> bool {
        true
    }

    fn new_span(&self, span: &Attributes) -> Id {
        let mut text = span.metadata().name().to_owned();
        span.record(&mut |_: &Field, value: &dyn Debug| text += &format!(" {value:?}"));
        self.0.lock().push(text);
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn event(&self, _: &Event) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

const PRINTING_NVTX: &str = r#"
#include <stdio.h>
int nvtxRangePushA(const char *name) { printf("push %s\n", name); return fflush(stdout); }
int nvtxRangePop(void) { puts("pop"); return fflush(stdout); }
"#;

fn spans_and_ranges_name_the_tasks(device: &Device) {
    if in_child() {
        let (graph, spans) = (Graph::new(), Arc::<Mutex<Vec<_>>>::default());
        tracing::subscriber::set_global_default(Spans(spans.clone())).unwrap();
        graph.output("y", ones(&graph, device, &[3]).exp().sin());
        device.compile_with(&graph, &untimed()).unwrap().run().unwrap();
        let task = format!("task \"jit: exp, sin\" {}:{}", file!(), line!() - 2);
        return assert_eq!(*spans.lock(), ["compile \"check\"", "run", &task]);
    }
    let folder =
        build_library("cc", &[("nvtx.c", PRINTING_NVTX)], &["nvtx.c"], "libnvtx3interop.so.1");
    let test = "check::profiler::spans_and_ranges_name_the_tasks";
    let path = ("KERNWEAVE_LIBRARY_PATH", folder.path().as_os_str());
    let listening = output_of_child_with(test, &[path, ("NVTX_INJECTION64_PATH", "tool".as_ref())]);
    assert!(listening.contains("push jit: exp, sin\npop\n"), "{listening}");
    assert!(!output_of_child_with(test, &[path]).contains("push"));
}
