//! What each command prints, writes and refuses.

use std::f64::consts::SQRT_2;
use std::{fs, io};

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::support::{Sandbox, read_floats, trial};

const LAYER: [&str; 4] = ["y = gelu_tanh(x @ w.T + b)", "x=f32:24x32", "w=f32:16x32", "b=f32:16"];

pub fn trials() -> Vec<Trial> {
    macro_rules! on_the_cpu {
        ($($test:ident),* $(,)?) => { vec![$(trial(stringify!($test), &[], $test)),*] };
    }
    let mut trials = on_the_cpu![
        doctor_lists_devices_and_providers,
        run_summarises_the_last_name,
        results_come_back_from_both_formats,
        literals_keep_the_precision_of_f64,
        a_whole_number_suits_every_tensor,
        whole_numbers_are_not_rounded,
        a_type_that_the_file_cannot_hold_is_refused,
        a_fault_names_its_line_and_writes_nothing,
        explain_has_four_forms,
        flags_reach_the_planner,
        bad_usage_is_status_2,
        a_failure_is_status_1,
        a_closed_pipe_is_no_failure,
        a_provider_that_declines_is_a_row,
        bench_runs_only_the_paths_that_are_named,
        bench_does_not_take_rounding_for_a_wrong_result,
        bench_keeps_explicit_casts_in_its_reference,
        bench_has_a_reference_for_layers,
    ];
    for (device, provider, ways) in [("cpu", "cpu", 2), ("cuda", "cublas", 4)] {
        let test =
            move |sandbox: &Sandbox| bench_checks_every_path(sandbox, device, provider, ways);
        trials.push(trial(&format!("bench_checks_every_path_on_{device}"), &[device], test));
    }
    trials
}

fn column<'a>(rows: &'a Value, key: &str) -> Vec<&'a str> {
    rows.as_array().unwrap().iter().map(|row| row[key].as_str().unwrap()).collect()
}

fn doctor_lists_devices_and_providers(sandbox: &Sandbox) {
    let report = sandbox.json(&["doctor"]);
    assert!(column(&report["devices"], "name").contains(&"cpu"));
    assert!(column(&report["providers"], "name").contains(&"jit"));
    assert!(sandbox.output(&["doctor"]).contains("cublas"));
}

fn run_summarises_the_last_name(sandbox: &Sandbox) {
    let output = sandbox.output(&["run", "h = x * 0; x = h + s", "x=f16:3x3", "s=2.5"]);
    let values = "2.5, ".repeat(8);
    assert_eq!(output, format!("x: f16[3, 3]\n  min 2.5, max 2.5, mean 2.5\n  values {values}…\n"));
}

fn results_come_back_from_both_formats(sandbox: &Sandbox) {
    let outs = ["--out=x=all.safetensors", "--out=t=./all.safetensors", "--out=t=t.npy"];
    sandbox.output(&[&["run", "t = x.T", "x=f32:2x3"], &outs[..]].concat());
    let original = read_floats(sandbox.path("all.safetensors"), "x");
    for input in ["t=t.npy", "t=all.safetensors:t"] {
        assert_eq!(sandbox.y(&["y = t.T", input]), original);
    }
}

fn literals_keep_the_precision_of_f64(sandbox: &Sandbox) {
    let y = |pipeline| sandbox.y(&[pipeline, "x=f64:", "n=3"]).1[0];
    let x = y("y = x");
    assert_eq!(y("y = x * (1/3)"), x * (1.0 / 3.0));
    assert_eq!(y("k = 1/n; y = x * k"), x * (1.0 / 3.0));
    assert_eq!(y("y = x * sqrt(2)"), x * SQRT_2);
}

fn a_whole_number_suits_every_tensor(sandbox: &Sandbox) {
    for dtype in ["i8", "u8", "u64", "bf16"] {
        let output = sandbox.output(&["run", "y = x * 0 + n", &format!("x={dtype}:1"), "n=2"]);
        assert_eq!(output, format!("y: {dtype}[1]\n  values 2\n"));
    }
}

fn whole_numbers_are_not_rounded(sandbox: &Sandbox) {
    for (pipeline, dtype, value) in [
        ("y = n", "i64", "1700000000000000001"),
        ("y = cast(n, to=i64)", "i64", "1700000000000000001"),
        ("y = cast(10 * n, to=u64)", "u64", "17000000000000000010"),
        ("y = cast(n < n + 1, to=u8)", "u8", "1"),
        ("y = cast(-1, to=u32)", "u32", "4294967295"),
        ("y = cast(300, to=u8)", "u8", "44"),
        ("y = cast(n, to=i64) + maximum(and(5, 3), rem(-7, 2))", "i64", "1700000000000000002"),
    ] {
        let output = sandbox.output(&["run", pipeline, "n=1700000000000000001"]);
        assert_eq!(output, format!("y: {dtype}[]\n  values {value}\n"), "{pipeline}");
    }
}

fn a_type_that_the_file_cannot_hold_is_refused(sandbox: &Sandbox) {
    sandbox.refuses(1, &["run", "y = x", "x=bf16:2", "--out=y=y.npy"], "write a .safetensors file");
    sandbox.refuses(1, &["run", "y = x", "x=c64:2", "--out=y=y.safetensors"], "write a .npy file");
}

fn a_fault_names_its_line_and_writes_nothing(sandbox: &Sandbox) {
    fs::write(sandbox.path("p.kw"), "\u{feff}zero = x - x\r\ny = x / zero\r\n").unwrap();
    let arguments = ["run", "p.kw", "x=i32:4", "--out=y=y.npy"];
    sandbox.refuses(1, &arguments, "at p.kw:2: ");
    sandbox.refuses(1, &arguments, "2 | y = x / zero\n     | ^^^^^^^^^^^^\n");
    assert!(!sandbox.path("y.npy").exists());
}

fn explain_has_four_forms(sandbox: &Sandbox) {
    let arguments = ["explain", "h = x + 1\ny = relu(h)", "x=f32:8"];
    let form = |flags: &[&str]| sandbox.output(&[&arguments, flags].concat());
    assert!(form(&[]).contains("jit: add, relu") && form(&[]).contains("at pipeline:1"));
    assert!(form(&["--dot"]).starts_with("digraph"));
    assert!(form(&["--source"]).contains("add_relu"));
    let plan = sandbox.json(&arguments);
    assert_eq!(plan["tasks"][0]["ops"], json!(["add", "relu"]));
    assert_eq!(plan["arena_bytes"], 0);
}

fn flags_reach_the_planner(sandbox: &Sandbox) {
    let with = |flags: &[&'static str]| [&["explain", "--tune=off"], &LAYER[..], flags].concat();
    let plan = sandbox.json(&with(&["--provider=cpu", "--no-fuse", "--device=check"]));
    assert_eq!(column(&plan["tasks"], "provider"), ["cpu", "jit", "jit"]);
    assert_eq!(plan["device"], "check");
    sandbox.refuses(1, &with(&["--memory-limit=1KB"]), "1000");
}

fn bad_usage_is_status_2(sandbox: &Sandbox) {
    for (arguments, words) in [
        (&["run"][..], "PIPELINE"),
        (&["bench"], "--suite"),
        (&["bench", "--suite", "gemm"], "gemm_gelu"),
        (&["explain", "y = 1", "--json", "--dot"], "cannot be used"),
        (&["run", "y = 1", "--tune=hard"], "thorough"),
        (&["run", "y = 1", "--memory-limit=lots"], "GiB"),
        (&["run", "y = x", "x=f31:2"], "no type `f31`"),
        (&["run", "y = x", "x=1", "x=2"], "given twice"),
        (&["run", "y = 1", "--out=y.npy"], "NAME=FILE"),
        (&["run", "y = 1", "--out=y=y.csv"], ".safetensors"),
        (&["run", "x = 1; y = 2", "--out=x=y.npy", "--out=y=y.npy"], "holds one result"),
    ] {
        sandbox.refuses(2, arguments, words);
    }
}

fn a_failure_is_status_1(sandbox: &Sandbox) {
    for (arguments, words) in [
        (&["run", "absent.kw"][..], "absent.kw: "),
        (&["run", "y = x", "x=absent.npy"], "input `x`: absent.npy: "),
        (&["run", "y = x", "x=f32:99999999999x99999999999"], "no room"),
        (&["run", "y = x +", "x=1"], "pipeline:1: expected"),
        (&["run", "y = a + b", "a=f32:2", "b=f16:2"], "add at pipeline:1: types differ"),
        (&["run", "y = 1", "--out=z=z.npy"], "no result `z`"),
        (&["run", "y = 1", "--out=y=absent/y.npy"], "absent: "),
        (&["run", "y = 1", "--device=tpu"], "no device `tpu`"),
        (&["bench", "y = 1", "--provider=blas"], "no provider `blas`"),
        (&["bench", "y = 1", "--provider=mpi"], "or load the plugin that has it"),
    ] {
        sandbox.refuses(1, arguments, words);
    }
}

fn a_closed_pipe_is_no_failure(sandbox: &Sandbox) {
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let output = sandbox.command(&["doctor"]).stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

fn bench_checks_every_path(sandbox: &Sandbox, device: &str, provider: &str, ways: usize) {
    let report = sandbox.json(&[&["bench", "--device", device], &LAYER[..]].concat());
    let names = column(&report["paths"], "name");
    for provider in ["jit", provider] {
        assert_eq!(
            names.iter().filter(|name| name.starts_with(provider)).count(),
            ways,
            "{report}"
        );
    }
    for path in report["paths"].as_array().unwrap() {
        assert!((1e-9..1e-4).contains(&path["rel_error"].as_f64().unwrap()), "{path}");
    }
    assert_eq!((names[0], &report["median_us"]), ("auto", &report["paths"][0]["median_us"]));
    assert!(report["compile_s"].is_f64() && report["tasks"].is_array(), "{report}");
    assert_eq!(report["workload"], LAYER[0]);
}

fn bench_runs_only_the_paths_that_are_named(sandbox: &Sandbox) {
    let report = sandbox.json(&[&["bench", "--paths", "auto,cpu unfused"], &LAYER[..]].concat());
    assert_eq!(column(&report["paths"], "name"), ["auto", "cpu unfused"]);
    let alone = sandbox.output(&[&["bench", "--paths", "auto"], &LAYER[..]].concat());
    assert!(alone.contains("auto") && !alone.contains("unfused"), "{alone}");
    sandbox.refuses(2, &[&["bench", "--paths", "git"], &LAYER[..]].concat(), "no path `git`");
}

fn a_provider_that_declines_is_a_row(sandbox: &Sandbox) {
    let output = sandbox.output(&["bench", "y = x @ x", "x=i32:4x4"]);
    assert!(output.contains("declined: ") && output.contains("no i32 product"), "{output}");
    let report = sandbox.json(&["bench", "y = -x", "x=f32:4"]);
    assert!(column(&report["declined"], "name").is_empty(), "{report}");
    let named = sandbox.json(&["bench", "y = -x", "x=f32:4", "--paths", "cpu"]);
    assert_eq!(column(&named["declined"], "name"), ["cpu"]);
}

fn bench_does_not_take_rounding_for_a_wrong_result(sandbox: &Sandbox) {
    for (pipeline, input) in [
        ("y = (x + 100) - 100", "x=bf16:64"),
        ("y = x * 60000 / 60000", "x=f16:64"),
        ("y = x * x > 1", "x=bf16:4096"),
        ("y = x > 0.3", "x=f8e4m3:4096"),
        ("y = bitcast(x * x, to=bf16)", "x=f16:64"),
        ("q, s = quantize(x, to=i8, bits=4); y = dequantize(q, s, bits=4)", "x=bf16:4x64"),
    ] {
        sandbox.output(&["bench", pipeline, input]);
    }
}

fn bench_has_a_reference_for_layers(sandbox: &Sandbox) {
    let images =
        "y = max_pool2d(relu(conv2d(permute(x, axes=[0, 3, 1, 2]), w, pad=[1, 1])), window=[2, 2])";
    for arguments in [
        [images, "x=f16:1x6x6x8", "w=f16:8x8x3x3"],
        ["y = attention(q, k, k, causal=true)", "q=bf16:1x2x8x8", "k=bf16:1x1x8x8"],
    ] {
        let report = sandbox.json(&[&["bench"], &arguments[..]].concat());
        assert!((1e-5..1e-2).contains(&report["rel_error"].as_f64().unwrap()), "{report}");
    }
}

fn bench_keeps_explicit_casts_in_its_reference(sandbox: &Sandbox) {
    let report = sandbox.json(&["bench", "y = cast(cast(x, to=bf16), to=f32)", "x=f32:64"]);
    assert_eq!(report["rel_error"], 0.0);
}
