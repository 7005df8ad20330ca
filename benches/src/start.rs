//! How soon a fresh machine has its first result from a bundle:
//! `cargo bench -p kernweave-benches --bench start -- [WORKLOAD] [OUTPUT]`.
//!
//! It tunes the workload and saves a bundle. Then it starts itself with an empty cache, no `PATH`, and
//! only those libraries that are no compilers. The system's folders are still searched, so each start
//! says whether it found NVRTC. The target for `decode` is 0.5 s.

use std::env;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Result, ensure};
use kernweave::{Device, Doctor, Options, Plan};
use kernweave_tools::bench::Workload;

const STARTS: usize = 2;
/// Makes this process one of the starts.
const BUNDLE: &str = "KERNWEAVE_BENCH_BUNDLE";

fn main() -> Result<()> {
    let mut arguments = env::args().skip(1).filter(|it| it != "--bench");
    let [name, output] = ["decode", "logits"].map(|usual| arguments.next().unwrap_or(usual.into()));
    if let Some(bundle) = env::var_os(BUNDLE) {
        return start(bundle.as_ref(), &name, &output);
    }

    let (folder, device) = (tempfile::tempdir()?, Device::builder().collect_bundle().best()?);
    let [bundle, libraries] = ["bundle", "libraries"].map(|it| folder.path().join(it));
    let workload = Workload::of_suite(&name, &device)?;
    let began = Instant::now();
    let mut plan = workload.compile(&Options::new())?;
    println!("{name} on {device:?}: compiled in {:.2?}", began.elapsed());
    let expected = first_result(&mut plan, &output)?;
    device.save_bundle(&bundle)?;
    let mut winners = Vec::from_iter(plan.explain().tasks.iter().map(|task| &task.provider));
    winners.sort();
    winners.dedup();
    println!("the bundle has {} bytes, and steps of {winners:?}", bundle.metadata()?.len());

    link_libraries(&libraries)?;
    for _ in 0..STARTS {
        let (empty, mut child) = (tempfile::tempdir()?, Command::new(env::current_exe()?));
        let is_kept = |name: &str| name.starts_with("CUDA_VISIBLE") || name == "RAYON_NUM_THREADS";
        child.args([&name, &output]).env_clear().envs(env::vars().filter(|it| is_kept(&it.0)));
        child.envs(["HOME", "KERNWEAVE_CACHE", "PATH"].map(|name| (name, empty.path())));
        child.env("KERNWEAVE_LIBRARY_PATH", &libraries).env("KERNWEAVE_DEVICE", device.name());
        let ended = child.env(BUNDLE, &bundle).output()?;
        let printed = String::from_utf8([ended.stdout, ended.stderr].concat())?;
        print!("{printed}");
        ensure!(printed.contains(&expected), "the start did not give the result {expected}");
    }
    Ok(())
}

fn start(bundle: &Path, name: &str, output: &str) -> Result<()> {
    let mut last = Instant::now();
    let mut lap = || std::mem::replace(&mut last, Instant::now()).elapsed().as_secs_f64();
    // SAFETY: the process that started this one has just saved it.
    let builder = unsafe { Device::builder().bundle(bundle) }.forbid_compiling();
    let read = lap();
    let device = builder.best()?;
    let open = lap();
    let workload = Workload::of_suite(name, &device)?;
    device.synchronize()?;
    let draw = lap();
    let mut plan = workload.compile(&Options::new())?;
    let compile = lap();
    let result = first_result(&mut plan, output)?;
    let run = lap();
    println!(
        "{:.3} s: {read:.3} to read the bundle, {open:.3} to open the device, {compile:.3} to plan and \
         {run:.3} to run\n  beside {draw:.3} s to draw and upload the weights; result {result} on {device:?}",
        read + open + compile + run
    );
    Ok(())
}

/// A digest of it.
fn first_result(plan: &mut Plan, output: &str) -> Result<String> {
    let mut digest = DefaultHasher::new();
    plan.run()?;
    plan.read_bytes(&format!("{output} (result)"))?.hash(&mut digest);
    Ok(format!("{:016x}", digest.finish()))
}

/// Fills `folder` with links to NVIDIA's driver and libraries, apart from NVRTC.
fn link_libraries(folder: &Path) -> Result<()> {
    std::fs::create_dir(folder)?;
    let found = Doctor::examine()?.libraries.into_iter().filter_map(|library| library.path);
    for file in found.filter(|file| Path::new(file).is_file()) {
        for sibling in Path::new(&file).with_file_name("").read_dir()? {
            let (path, name) = sibling.map(|it| (it.path(), it.file_name()))?;
            let starts = |prefix| name.to_string_lossy().starts_with(prefix);
            if (starts("libcu") || starts("libnv")) && !starts("libnvrtc") {
                // The first of a name stays.
                #[cfg(unix)]
                let _ = std::os::unix::fs::symlink(path, folder.join(&name));
            }
        }
    }
    Ok(())
}
