//! A large tensor is held once, and a lack of memory is an error.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::Output;

use libtest_mimic::Trial;

use crate::support::{Sandbox, on_linux};

const MIB: u64 = 1 << 20;

pub fn trials() -> Vec<Trial> {
    on_linux![
        a_large_tensor_is_held_once_in_every_format,
        every_cap_on_memory_gives_a_result_or_an_error,
        a_library_that_aborts_under_a_cap_gives_an_error,
        a_result_that_replaces_its_input_is_right,
    ]
}

/// A .npy file of `f64`s that starts with the `first` values and has zeros after them.
fn write_npy(sandbox: &Sandbox, shape: [u64; 2], first: &[f64]) {
    let [rows, columns] = shape;
    let header =
        format!("{{'descr': '<f8', 'fortran_order': False, 'shape': ({rows}, {columns})}}");
    let mut file = File::create(sandbox.path("x.npy")).unwrap();
    file.write_all(b"\x93NUMPY\x01\0\x76\0").unwrap();
    writeln!(file, "{header:<117}").unwrap();
    first.iter().for_each(|value| file.write_all(&value.to_le_bytes()).unwrap());
    file.set_len(128 + rows * columns * 8).unwrap();
}

fn capped(sandbox: &Sandbox, resource: u32, bytes: u64, arguments: &[&str]) -> Output {
    let mut command = sandbox.command(&[&["run"], arguments].concat());
    let limit = libc::rlimit { rlim_cur: bytes, rlim_max: bytes };
    // SAFETY: between fork and exec the child makes one system call, on a valid limit.
    unsafe {
        command.pre_exec(move || match libc::setrlimit(resource as _, &limit) {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        });
    }
    // Each thread's stack counts against the cap.
    command.env("RAYON_NUM_THREADS", "2").output().unwrap()
}

fn a_large_tensor_is_held_once_in_every_format(sandbox: &Sandbox) {
    write_npy(sandbox, [4096, 4096], &[1.0]);
    // A second copy of the 128 MiB would pass the cap.
    let run = |arguments: &[&str]| {
        let output = capped(sandbox, libc::RLIMIT_DATA as _, 250 * MIB, arguments);
        assert!(output.status.success(), "{arguments:?}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    run(&["y = x * 2", "x=x.npy", "--out=y=y.npz"]);
    run(&["y = x * 2", "x=y.npz", "--out=y=y.safetensors"]);
    run(&["y = x * 2", "x=y.safetensors", "--out=y=y.npy"]);
    assert!(run(&["y = sum(x)", "x=y.npy"]).contains("values 8"));
    assert!(run(&["y = x * 2", "x=y.npy"]).contains("min 0, max 16, mean 9.53674e-7"));
}

fn every_cap_on_memory_gives_a_result_or_an_error(sandbox: &Sandbox) {
    write_npy(sandbox, [12_800, 1024], &[]);
    let status = |mib: u64| {
        let output = capped(
            sandbox,
            libc::RLIMIT_AS as _,
            mib * MIB,
            &["y = x * 2", "x=x.npy", "--out=y=y.npy"],
        );
        let message = String::from_utf8_lossy(&output.stderr);
        let is_clear = output.status.code() == Some(1) && message.contains("error: ");
        assert!(output.status.success() || is_clear, "{mib} MiB: {output:?}");
        output.status.success()
    };
    assert!(status(600_000 / 1024));
    // Below some cap, the system cannot load the program at all.
    let loads =
        |mib: &u64| capped(sandbox, libc::RLIMIT_AS as _, mib * MIB, &["--help"]).status.success();
    let least = (8..600).step_by(4).find(loads).unwrap();
    assert!(!status(least));
    assert!((least..600).step_by(4).any(status));
}

fn a_library_that_aborts_under_a_cap_gives_an_error(sandbox: &Sandbox) {
    let source = "#include <signal.h>\n#include <stdlib.h>
        __attribute__((constructor)) void start(void) { signal(SIGABRT, SIG_DFL); abort(); }";
    sandbox.stand_in("libaborts.so", source);
    let arguments = ["y = 1", "--plugin=./libaborts.so"];
    let output = capped(sandbox, libc::RLIMIT_AS as _, 4096 * MIB, &arguments);
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert!(String::from_utf8_lossy(&output.stderr).contains("raise `ulimit -v`"));
    let uncapped = capped(sandbox, libc::RLIMIT_CORE as _, 0, &arguments);
    assert_eq!(uncapped.status.signal(), Some(libc::SIGABRT));
}

fn a_result_that_replaces_its_input_is_right(sandbox: &Sandbox) {
    write_npy(sandbox, [2900, 2900], &[1.0, 2.0]);
    for (pipeline, [first, second, below]) in
        [("y = x + 3 * x.T", [4, 2, 6]), ("y = x - x[0]", [0, 0, -1])]
    {
        sandbox.output(&["run", pipeline, "x=x.npy", "--out=y=y.npy"]);
        let corner = sandbox.y(&["y = x[:2, :2]", "x=y.npy"]).1;
        assert_eq!(corner[..3], [first, second, below].map(f64::from), "{pipeline}");
    }
}
