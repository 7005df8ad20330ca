//! `kernweave setup`, with a stand-in for pip. `.ci/run` has it install the real wheels.

use std::fs;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use libtest_mimic::Trial;

use crate::support::{Sandbox, library, on_linux};

const NVRTC: &[&str] = &["setup", "nvrtc"];
const ENTRY: &str = "cache/libraries/cu13/nvrtc";

pub fn trials() -> Vec<Trial> {
    on_linux![
        doctor_finds_what_setup_installed_and_a_second_setup_needs_no_python,
        setup_pins_what_the_driver_supports,
        setup_says_that_it_built_no_kernels_without_a_gpu,
        a_failed_setup_says_why_and_leaves_what_was_there,
        a_killed_setup_installs_nothing_and_the_next_clears_up,
        any_command_clears_up_after_a_killed_setup,
        two_setups_at_once_install_once,
        setup_names_what_it_lacks,
        setup_installs_nccl_as_doctor_advises,
    ]
}

/// Gives the sandbox a pip, and a driver for CUDA 13.
fn prepare(sandbox: &Sandbox) {
    sandbox.driver(13_000);
    sandbox.write("wheels/file", "");
    sandbox.write("bin/file", "");
    // A child writes it: a file that this process has open for writing cannot be run while
    // another thread forks.
    let mut install = Command::new("install");
    install.arg(sandbox.write("pip.sh", include_str!("pip.sh"))).arg(sandbox.path("bin/python3"));
    assert!(install.status().unwrap().success());
}

/// All that a command which ends with `status` says.
#[track_caller]
fn said(sandbox: &Sandbox, status: i32, arguments: &[&str]) -> String {
    let output = sandbox.isolated(arguments, &["driver"]).output().unwrap();
    assert_eq!(output.status.code(), Some(status), "{output:?}");
    String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
}

fn installations(sandbox: &Sandbox) -> Vec<String> {
    fs::read_to_string(sandbox.path("log")).unwrap_or_default().lines().map(String::from).collect()
}

fn stages(sandbox: &Sandbox) -> usize {
    fs::read_dir(sandbox.path("cache/libraries/stages")).map_or(0, Iterator::count)
}

/// A setup whose pip has written its files, and waits for the file `hold` to go.
fn held(sandbox: &Sandbox) -> Child {
    sandbox.write("hold", "");
    let child = sandbox.isolated(NVRTC, &["driver"]).stdout(Stdio::null()).spawn().unwrap();
    let deadline = Instant::now() + Duration::from_secs(60);
    while installations(sandbox).is_empty() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
    child
}

fn doctor_finds_what_setup_installed_and_a_second_setup_needs_no_python(sandbox: &Sandbox) {
    prepare(sandbox);
    sandbox.stand_in(
        "wheels/nvidia/cu13/lib/libnvrtc.so.13",
        "int nvrtcVersion(int *major, int *minor) { *major = 13; *minor = 98; return 0; }
         void nvrtcGetCUBIN(void) {}",
    );
    let mut setup = sandbox.isolated(NVRTC, &["driver"]);
    assert!(setup.env_remove("KERNWEAVE_CACHE").output().unwrap().status.success());
    // Another cache for compiled code does not hide what is in the user's.
    let found = library(&mut sandbox.isolated(&["doctor", "--json"], &["driver"]), "nvrtc");
    assert_eq!(found["version"], "13.98");
    assert!(found["path"].as_str().unwrap().contains("home/.cache/kernweave/libraries"), "{found}");

    fs::remove_file(sandbox.path("bin/python3")).unwrap();
    let again = setup.output().unwrap();
    assert!(again.status.success(), "{again:?}");
    assert!(String::from_utf8(again.stdout).unwrap().contains("nvrtc: already installed"));
}

fn setup_installs_nccl_as_doctor_advises(sandbox: &Sandbox) {
    prepare(sandbox);
    sandbox.stand_in(
        "wheels/nvidia/nccl/lib/libnccl.so.2",
        "int ncclGetVersion(int *code) { *code = 29807; return 0; }
         void ncclCommInitRankConfig(void) {}",
    );
    let found = || library(&mut sandbox.isolated(&["doctor", "--json"], &["driver"]), "nccl");
    let before = found();
    let advises = before["detail"].as_str().unwrap().contains("`kernweave setup nccl`");
    // The system may have an NCCL of its own.
    assert!(advises || before["available"] == true, "{before}");
    said(sandbox, 0, &["setup", "nccl"]);
    assert!(installations(sandbox)[1].starts_with("nvidia-nccl-cu13=="));
    assert_eq!(found()["version"], "2.98.7");
}

fn setup_pins_what_the_driver_supports(sandbox: &Sandbox) {
    prepare(sandbox);
    sandbox.driver(12_020);
    assert!(said(sandbox, 1, &["setup"]).contains("12.2, which is too old"));
    sandbox.driver(12_060);
    said(sandbox, 0, &["setup"]);
    let installed = installations(sandbox);
    assert_eq!(installed.len(), 8);
    for wheel in installed.iter().flat_map(|line| line.split(' ')) {
        assert!(wheel.contains("-cu12==") || wheel.starts_with("nvidia-cutlass=="), "{wheel}");
    }
    assert!(sandbox.path("cache/libraries/cu12/cudnn/file").exists());
}

fn setup_says_that_it_built_no_kernels_without_a_gpu(sandbox: &Sandbox) {
    prepare(sandbox);
    let said = said(sandbox, 0, &["setup", "cutlass"]);
    assert!(said.contains("headers are installed. Its kernels were not built"), "{said}");
    assert!(sandbox.path(ENTRY).exists());
}

fn a_failed_setup_says_why_and_leaves_what_was_there(sandbox: &Sandbox) {
    prepare(sandbox);
    said(sandbox, 0, NVRTC);
    let record = sandbox.write(&format!("{ENTRY}/wheels.txt"), "an-earlier-pin==1\n");
    let unreachable = "WARNING: Retrying after connection broken by 'NewConnectionError'\n\
                       ERROR: No matching distribution found";
    for (error, reason) in [
        (unreachable, "cannot reach its package index"),
        ("ERROR: No matching distribution found", "no such wheel"),
        ("OSError: [Errno 28] No space left on device", "the disk is full"),
        ("something new", "pip failed"),
    ] {
        sandbox.write("error", error);
        let said = said(sandbox, 1, NVRTC);
        assert!([error, reason, "\nhelp: "].iter().all(|words| said.contains(words)), "{said}");
        assert_eq!(fs::read_to_string(&record).unwrap(), "an-earlier-pin==1\n");
        assert_eq!(stages(sandbox), 0);
    }
    fs::remove_file(sandbox.path("error")).unwrap();
    said(sandbox, 0, NVRTC);
    assert!(fs::read_to_string(&record).unwrap().starts_with("nvidia-cuda-nvrtc==13."));
}

fn a_killed_setup_installs_nothing_and_the_next_clears_up(sandbox: &Sandbox) {
    prepare(sandbox);
    let mut setup = held(sandbox);
    setup.kill().and_then(|()| setup.wait()).unwrap();
    fs::remove_file(sandbox.path("hold")).unwrap();
    assert_eq!((sandbox.path(ENTRY).exists(), stages(sandbox)), (false, 1));
    said(sandbox, 0, NVRTC);
    assert_eq!((sandbox.path(ENTRY).exists(), stages(sandbox)), (true, 0));
}

fn any_command_clears_up_after_a_killed_setup(sandbox: &Sandbox) {
    prepare(sandbox);
    let mut setup = held(sandbox);
    said(sandbox, 0, &["doctor"]);
    assert_eq!(stages(sandbox), 1);
    setup.kill().and_then(|()| setup.wait()).unwrap();
    said(sandbox, 0, &["doctor"]);
    assert_eq!(stages(sandbox), 0);
}

fn two_setups_at_once_install_once(sandbox: &Sandbox) {
    prepare(sandbox);
    let mut first = held(sandbox);
    let mut second = sandbox.isolated(NVRTC, &["driver"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(second.stdout.take().unwrap()).lines();
    let opening = lines.next().unwrap().unwrap();
    fs::remove_file(sandbox.path("hold")).unwrap();
    assert!(first.wait().unwrap().success() && second.wait().unwrap().success());
    assert!(opening.starts_with("Waiting for another"), "{opening}");
    assert_eq!(installations(sandbox).len(), 1);
}

fn setup_names_what_it_lacks(sandbox: &Sandbox) {
    assert!(said(sandbox, 2, &["setup", "nvrtc", "cublass"]).contains("use one of: cublas,"));
    assert!(!sandbox.path("cache").exists());
    assert!(said(sandbox, 1, NVRTC).contains("there is no Python"));
    prepare(sandbox);
    sandbox.write("no-pip", "");
    assert!(said(sandbox, 1, NVRTC).contains("python3 has no pip"));
    fs::remove_dir_all(sandbox.path("cache")).unwrap();
    sandbox.write("cache", "a file");
    assert!(said(sandbox, 1, NVRTC).contains("set KERNWEAVE_CACHE"));
}
