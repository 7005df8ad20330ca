//! `--target`: plans for a GPU that is absent, or older than the one present.

use libtest_mimic::Trial;
use serde_json::Value;

use crate::support::{Sandbox, on_linux, trial};

const PRODUCT: [&str; 3] = ["y = relu(x @ w.T)", "x=f16:512x256", "w=f16:512x256"];
/// With 128 GiB of inputs, which an absent GPU does not need.
const HUGE: [&str; 3] = [PRODUCT[0], "x=f16:4194304x16384", "w=f16:4096x16384"];

pub fn trials() -> Vec<Trial> {
    let mut trials = on_linux![
        explain_shows_each_targets_plan_without_a_gpu,
        explain_shows_a_targets_source_without_a_gpu,
        a_target_without_a_gpu_runs_nothing,
        a_target_that_is_unknown_or_on_another_device_is_refused,
    ];
    trials.push(trial("a_gpu_is_held_to_an_older_target", &["cuda"], a_gpu_is_held));
    trials
}

/// The status and all that is printed, on a machine whose driver has no GPU.
fn without_a_gpu(sandbox: &Sandbox, arguments: &[&[&str]]) -> (Option<i32>, String) {
    if !sandbox.path("driver").exists() {
        sandbox.driver(13000);
    }
    let output = sandbox.isolated(&arguments.concat(), &["driver"]).output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn explain_shows_each_targets_plan_without_a_gpu(sandbox: &Sandbox) {
    for target in ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"] {
        let (_, text) =
            without_a_gpu(sandbox, &[&["explain", "--target", target, "--json"], &PRODUCT]);
        let plan: Value = serde_json::from_str(&text).expect(&text);
        assert!(plan["device"] == target && plan["tasks"][0]["time_us"].is_null(), "{plan:#}");
        assert!(plan["notes"].to_string().contains("ranks decide"), "{plan:#}");
    }
}

fn explain_shows_a_targets_source_without_a_gpu(sandbox: &Sandbox) {
    for (target, instruction) in [("sm_80", "mma.sync"), ("sm_90", "wgmma.mma_async")] {
        let flags = ["--target", target, "--provider=jit", "--source"];
        let (status, source) = without_a_gpu(sandbox, &[&["explain"], &HUGE, &flags]);
        assert!(status == Some(0) && source.contains(instruction), "{source}");
        assert_eq!(source.contains("wgmma.mma_async"), target == "sm_90", "{source}");
    }
}

fn a_target_without_a_gpu_runs_nothing(sandbox: &Sandbox) {
    for command in ["run", "bench", "profile"] {
        let (status, text) = without_a_gpu(sandbox, &[&[command, "--target=sm_80"], &PRODUCT]);
        assert!(status == Some(1) && text.contains("only planned for"), "{command}: {text}");
        assert!(text.contains("\nhelp: ") && !text.contains(".rs:"), "{command}: {text}");
    }
}

fn a_target_that_is_unknown_or_on_another_device_is_refused(sandbox: &Sandbox) {
    let (status, text) = without_a_gpu(sandbox, &[&["explain", "--target=sm_81"], &PRODUCT]);
    assert!(status == Some(1) && text.contains("sm_81") && text.contains("sm_86"), "{text}");
    let (status, text) =
        without_a_gpu(sandbox, &[&["explain", "--target=sm_80", "--device=cpu"], &PRODUCT]);
    assert!(status == Some(1) && text.contains("cpu") && text.contains("\nhelp: "), "{text}");
}

fn a_gpu_is_held(sandbox: &Sandbox) {
    let flags = ["--device=cuda", "--target=sm_75", "--paths=jit"];
    let report = sandbox.json(&[&["bench"], &PRODUCT[..], &flags].concat());
    assert!(report["device"].as_str().unwrap().ends_with("@sm_75"), "{report:#}");
    assert!(report["correct"] == true && report["paths"][1]["correct"] == true, "{report:#}");
}
