//! `--save-bundle`, `--bundle` and `--no-compile`, with a machine that has no compiler to start on.

use std::fs;

use libtest_mimic::Trial;

use crate::support::{Sandbox, on_linux, trial};

const LAYER: [&str; 3] = ["y = softmax(x @ w.T) * 2", "x=bf16:96x64", "w=bf16:80x64"];
const SAVE: [&str; 2] = ["--save-bundle", "layer.kwb"];
const LOAD: [&str; 2] = ["--bundle", "layer.kwb"];
const JIT: [&str; 2] = ["--provider", "jit"];

pub fn trials() -> Vec<Trial> {
    let mut trials = on_linux![
        a_cpu_with_no_compiler_runs_a_bundle,
        a_damaged_bundle_is_reported_and_saved_again,
        a_bundle_shares_its_file_with_nothing_else,
    ];
    let (absent, present) = ("a_bundle_for_a_target_needs_no_nvrtc", "a_gpu_runs_a_bundle");
    trials.push(trial(absent, &["linux", "nvrtc"], a_bundle_for_a_target_needs_no_nvrtc));
    trials.push(trial(present, &["linux", "cuda"], a_gpu_runs_a_bundle));
    trials
}

/// Whether it succeeds and all that it prints, with an empty cache and no way to a compiler.
fn afresh(sandbox: &Sandbox, arguments: &[&[&str]]) -> (bool, String) {
    _ = fs::remove_dir_all(sandbox.path("cache"));
    let mut command = sandbox.isolated(&arguments.concat(), &[]);
    // The driver may lie there, and the CPU's plans depend on its threads.
    let kept = ["LD_LIBRARY_PATH", "RAYON_NUM_THREADS"];
    command.envs(std::env::vars().filter(|(name, _)| kept.contains(&name.as_str())));
    let output = command.output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn a_cpu_with_no_compiler_runs_a_bundle(sandbox: &Sandbox) {
    let (cpu, strictly) = (["--device", "cpu"], ["--no-compile"]);
    let expected = sandbox.output(&[&["run"][..], &LAYER, &JIT, &SAVE].concat());
    let run = afresh(sandbox, &[&["run"], &LAYER, &JIT, &cpu, &LOAD, &strictly]);
    assert_eq!(run, (true, expected));
    let (_, held) = afresh(sandbox, &[&["explain"], &LAYER, &JIT, &cpu, &LOAD]);
    assert!(held.contains("a bundle's") && !held.contains("interpreted"), "{held}");

    let (ran, lacking) = afresh(sandbox, &[&["explain"], &LAYER, &cpu, &LOAD]);
    assert!(ran && lacking.contains("no plan") && lacking.contains("interpreted"), "{lacking}");
    let sized = ["explain", "y = x * 3", "x=f32:M", "--size", "M=1..4"];
    let (ran, lacking) = afresh(sandbox, &[&sized, &cpu, &LOAD]);
    assert!(ran && lacking.contains("no plan") && lacking.contains("interpreted"), "{lacking}");
    let (ran, said) = afresh(sandbox, &[&["run"], &LAYER, &cpu, &LOAD, &strictly]);
    assert!(!ran && said.contains("compiling is forbidden"), "{said}");
    let (ran, said) = afresh(sandbox, &[&["run"], &LAYER, &cpu, &SAVE]);
    assert!(!ran && said.contains("without a compiler"), "{said}");

    // It can save again what the bundle holds, and does not replace that by choices with no code.
    assert!(afresh(sandbox, &[&["run"], &LAYER, &JIT, &cpu, &LOAD, &SAVE]).0);
    let (ran, said) = afresh(sandbox, &[&["run"], &LAYER, &cpu, &LOAD, &SAVE]);
    assert!(!ran && said.contains("without a compiler"), "{said}");
    assert_eq!(afresh(sandbox, &[&["run"], &LAYER, &JIT, &cpu, &LOAD, &strictly]), run);
}

fn a_damaged_bundle_is_reported_and_saved_again(sandbox: &Sandbox) {
    sandbox.write("layer.kwb", "PK");
    let strictly = [&["run", "--no-compile"][..], &LAYER, &LOAD].concat();
    sandbox.refuses(1, &strictly, "layer.kwb cannot be used: it is damaged");
    let mended = sandbox.command(&[&["run"][..], &LAYER, &LOAD, &SAVE].concat()).output().unwrap();
    assert!(String::from_utf8_lossy(&mended.stderr).contains("compiled afresh"), "{mended:?}");
    assert_eq!(sandbox.output(&strictly).as_bytes(), mended.stdout);
}

fn a_bundle_shares_its_file_with_nothing_else(sandbox: &Sandbox) {
    let file = sandbox.write("layer.kwb", "kept");
    let refuses = |status, flags: &[&[&str]], words| {
        sandbox.refuses(status, &[&["run"][..], &LAYER, &flags.concat()].concat(), words);
    };
    refuses(2, &[&LOAD, &["--trace", "layer.kwb"]], "the file of the bundle");
    refuses(2, &[&["--save-bundle", "y.npy", "--out", "y=y.npy"]], "the file of --save-bundle");
    refuses(2, &[&["--no-compile"]], "--bundle");
    refuses(1, &[&SAVE, &["--provider", "none"]], "none");
    assert_eq!(fs::read_to_string(file).unwrap(), "kept");
}

/// Saves with this machine's libraries, wherever `setup` has put them.
fn save_with_libraries(sandbox: &Sandbox, arguments: &[&[&str]]) -> String {
    let mut command = sandbox.command(&[&arguments.concat()[..], &LAYER, &JIT, &SAVE].concat());
    let saved = command.env("KERNWEAVE_LIBRARY_PATH", nvrtc_folder().unwrap()).output().unwrap();
    assert!(saved.status.success(), "{saved:?}");
    String::from_utf8(saved.stdout).unwrap()
}

/// Where this process finds NVRTC.
pub fn nvrtc_folder() -> Option<std::path::PathBuf> {
    let mut libraries = kernweave::Doctor::examine().unwrap().libraries.into_iter();
    let nvrtc = libraries.find(|it| it.finding.name.eq_ignore_ascii_case("nvrtc"))?;
    Some(std::path::Path::new(&nvrtc.path?).parent()?.to_owned())
}

fn a_bundle_for_a_target_needs_no_nvrtc(sandbox: &Sandbox) {
    let explain = |target| ["explain", "--device", target];
    save_with_libraries(sandbox, &[&explain("sm_90")]);
    let load =
        |target| afresh(sandbox, &[&explain(target), &LAYER, &JIT, &LOAD, &["--no-compile"]]);
    let (ran, said) = load("sm_90");
    assert!(ran && said.contains("a bundle's") && !said.contains("afresh"), "{said}");
    let (ran, said) = load("sm_80");
    assert!(!ran && said.contains("for another device"), "{said}");
}

fn a_gpu_runs_a_bundle(sandbox: &Sandbox) {
    let run = ["run", "--device", "cuda"];
    let expected = save_with_libraries(sandbox, &[&run]);
    assert_eq!(afresh(sandbox, &[&run, &LAYER, &JIT, &LOAD, &["--no-compile"]]), (true, expected));
}
