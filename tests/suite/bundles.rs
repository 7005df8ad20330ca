//! Bundles: saved from one cache, and started from with another. The command's tests hide the compilers.

use std::fs;
use std::io::{Cursor, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use kernweave::prelude::*;
use kernweave::provider::{DeviceKind, GraphView, Offers, Prepared, Provider, Setup, Target};
use kernweave::{DeviceBuilder, ErrorKind, Result};
use parking_lot::Mutex;
use tempfile::{TempDir, tempdir};

use crate::support::*;

cases! {
    EVERY: a_bundle_gives_the_same_plan_and_result_with_no_compiling, a_bundle_serves_every_free_size;
    CPU: a_provider_that_lost_is_not_asked, a_winner_that_no_longer_offers_is_reported,
        what_a_bundle_lacks_is_compiled_unless_that_is_forbidden,
        a_bundle_that_cannot_be_used_is_reported_or_refused, no_damage_reaches_a_plan,
        a_save_that_fails_leaves_nothing_behind, graphs_that_meet_at_their_greatest_size_are_told_apart;
    SM_90_AND_NVRTC: a_bundle_is_made_for_an_absent_gpu;
    CUDA: a_gpu_runs_a_bundle_that_was_made_without_it;
}

#[device]
fn bend(x: f32) -> f32 {
    x * x - 0.5
}

/// Products, a function of the user's, small steps that merge, and a loop.
fn model(device: &Device, rows: usize) -> Graph {
    let (graph, dtype) = (Graph::new(), DType::F16);
    let drawn = |seed, shape: &[usize]| {
        upload(device, dtype, shape, &draw(&mut random(seed), dtype, shape, 0.2))
    };
    let (x, w) = (graph.buffer(&drawn(1, &[rows, 64])), graph.constant(&drawn(2, &[64, 64])));
    let hidden = x.matmul(w.t()).relu().matmul(w).cast(DType::F32);
    let y = bend::map(hidden).softmax(1).max([0]);
    _ = graph.repeat_while(4, || y.sum([0]).lt(1e6), || y.assign(y * 2.0));
    graph.output("y", y);
    graph
}

/// A folder with a bundle and its own caches.
struct Machine(TempDir);

impl Machine {
    fn new() -> Self {
        Self(tempdir().unwrap())
    }

    fn file(&self) -> PathBuf {
        self.0.path().join("model.kwb")
    }

    /// Saves the bundle of the model, and returns its plan.
    fn save(&self, builder: DeviceBuilder, device: &str, options: &Options) -> Plan {
        let device = builder.collect_bundle().open(device).unwrap();
        let plan = device.compile_with(&model(&device, 48), options).unwrap();
        device.save_bundle(self.file()).unwrap();
        plan
    }

    /// With the bundle and a cache of its own, and the lines that it reports.
    fn builder(&self) -> (DeviceBuilder, Arc<Mutex<String>>) {
        let reported = Arc::new(Mutex::new(String::new()));
        let lines = reported.clone();
        let builder = Device::builder().cache(self.0.path().join("cache"));
        let builder = builder.progress(move |line| lines.lock().push_str(line));
        // SAFETY: the tests' files are their own bundles, damaged at worst.
        (unsafe { builder.bundle(self.file()) }, reported)
    }

    fn strictly(&self, device: &str, options: &Options) -> Result<Plan> {
        let device = self.builder().0.forbid_compiling().open(device)?;
        device.compile_with(&model(&device, 48), options)
    }
}

fn steps(plan: &Plan) -> Vec<String> {
    let tasks = plan.explain().tasks.iter();
    tasks.map(|it| format!("{} {} {:?} {:?}", it.provider, it.label, it.ops, it.after)).collect()
}

fn notes(plan: &Plan) -> String {
    plan.explain().notes.join("\n")
}

fn a_bundle_serves_every_free_size(device: &Device) {
    let build = |graph: &Graph, sizes: &kernweave::Sizes| {
        let x = graph.input("x", DType::F16, [sizes["n"], 16]);
        graph.output(
            "y",
            x.matmul(graph.input("w", DType::F16, [16, 16])).cast(DType::F32).sum([0]),
        );
        Ok(())
    };
    let machine = Machine::new();
    let saving = builder().collect_bundle().open(device.name()).unwrap();
    saving.compile_sized(&[("n", 70..=80)], &Options::new(), build).unwrap();
    saving.save_bundle(machine.file()).unwrap();

    let deployed = machine.builder().0.forbid_compiling().open(device.name()).unwrap();
    let mut plan = deployed.compile_sized(&[("n", 70..=80)], &Options::new(), build).unwrap();
    plan.write("w", &[f16::ONE; 256]).unwrap();
    for rows in 70..=80 {
        plan.write("x", &vec![f16::ONE; rows * 16]).unwrap();
        assert_eq!(run_for_y(&mut plan), [16.0 * rows as f64; 16]);
    }
    let wider = deployed.compile_sized(&[("n", 70..=81)], &Options::new(), build);
    assert_error(wider, ErrorKind::Compile, "no plan for this graph with these sizes");
}

fn graphs_that_meet_at_their_greatest_size_are_told_apart(device: &Device) {
    let compile = |device: &Device, free_axis: usize| {
        device.compile_sized(&[("n", 1..=8)], &untimed(), move |graph, sizes| {
            let shape = [0, 1].map(|axis| if axis == free_axis { sizes["n"] } else { 8 });
            graph.output("y", graph.input("x", DType::F32, shape).sum([1]));
            Ok(())
        })
    };
    let machine = Machine::new();
    let deployed = || machine.builder().0.forbid_compiling().open(device.name()).unwrap();
    let saving = builder().collect_bundle().open(device.name()).unwrap();
    compile(&saving, 0).unwrap();
    saving.save_bundle(machine.file()).unwrap();
    assert_error(compile(&deployed(), 1), ErrorKind::Compile, "no plan for this graph");

    compile(&saving, 1).unwrap();
    saving.save_bundle(machine.file()).unwrap();
    for (free_axis, expected) in [(0, &[8.0; 3][..]), (1, &[3.0; 8])] {
        let mut plan = compile(&deployed(), free_axis).unwrap();
        plan.write("x", &[1.0_f32; 24]).unwrap();
        assert_eq!(run_for_y(&mut plan), expected);
    }
}

fn a_bundle_gives_the_same_plan_and_result_with_no_compiling(device: &Device) {
    for options in variants(device) {
        let machine = Machine::new();
        let mut saved = machine.save(builder(), device.name(), &options);
        let mut loaded = machine.strictly(device.name(), &options).unwrap();
        assert_eq!(steps(&loaded), steps(&saved));
        assert_same(&run_for_y(&mut loaded), &run_for_y(&mut saved), loaded.explain());
        assert!(notes(&loaded).contains("a bundle's") && !notes(&loaded).contains("afresh"));
    }
}

/// Offers nothing, and counts how often it is asked.
struct Idle(&'static str, Arc<AtomicUsize>);

// SAFETY: it prepares nothing.
unsafe impl Provider for Idle {
    fn name(&self) -> &str {
        self.0
    }

    fn serves(&self, _: DeviceKind) -> bool {
        true
    }

    fn version(&self) -> Result<String> {
        self.1.fetch_add(1, Relaxed);
        Ok("1".into())
    }

    fn offer(&self, _: GraphView, _: &Target, _: &mut Offers) -> Result<()> {
        self.version().map(drop)
    }

    fn prepare(&self, _: &Setup) -> Result<Box<dyn Prepared>> {
        unreachable!("it makes no offer")
    }
}

fn a_provider_that_lost_is_not_asked(device: &Device) {
    let (machine, calls) = (Machine::new(), Arc::new(AtomicUsize::new(0)));
    machine.save(builder().provider(Idle("idle", calls.clone())), device.name(), &untimed());
    assert!(calls.swap(0, Relaxed) > 0);
    let device =
        machine.builder().0.provider(Idle("idle", calls.clone())).open(device.name()).unwrap();
    // How hard the bundle's maker tuned need not be repeated.
    device.compile(&model(&device, 48)).unwrap();
    assert_eq!(calls.load(Relaxed), 0);
}

/// The bundled `cpu` provider under another name.
struct Renamed(Box<dyn Provider>);

impl Renamed {
    fn new() -> Self {
        Self(kernweave_libraries::providers().into_iter().find(|it| it.name() == "cpu").unwrap())
    }
}

// SAFETY: it is the other provider.
unsafe impl Provider for Renamed {
    fn name(&self) -> &str {
        "renamed"
    }

    fn serves(&self, kind: DeviceKind) -> bool {
        self.0.serves(kind)
    }

    fn version(&self) -> Result<String> {
        self.0.version()
    }

    fn offer(&self, graph: GraphView, target: &Target, offers: &mut Offers) -> Result<()> {
        self.0.offer(graph, target, offers)
    }

    fn prepare(&self, setup: &Setup) -> Result<Box<dyn Prepared>> {
        self.0.prepare(setup)
    }
}

fn a_winner_that_no_longer_offers_is_reported(device: &Device) {
    let (machine, graph) = (Machine::new(), Graph::new());
    let x = graph.input("x", DType::F32, [8, 8]);
    graph.output("y", x.matmul(x));
    let saving = builder().provider(Renamed::new()).collect_bundle().open(device.name()).unwrap();
    let options = untimed().provider("renamed");
    saving.compile_with(&graph, &options).unwrap();
    saving.save_bundle(machine.file()).unwrap();
    let strictly = |builder: DeviceBuilder| {
        builder.forbid_compiling().open(device.name()).unwrap().compile_with(&graph, &options)
    };
    let builder = || machine.builder().0;
    assert_eq!(tasks(&strictly(builder().provider(Renamed::new())).unwrap()), ["renamed: matmul"]);
    let silent = strictly(builder().provider(Idle("renamed", Arc::default())));
    assert_error(
        silent,
        ErrorKind::Compile,
        "`renamed` run matmul, and it no longer makes that offer",
    );
}

fn what_a_bundle_lacks_is_compiled_unless_that_is_forbidden(device: &Device) {
    let machine = Machine::new();
    machine.save(builder(), device.name(), &untimed());
    let strict = machine.builder().0.forbid_compiling().open(device.name()).unwrap();
    assert_error(strict.compile(&model(&strict, 47)), ErrorKind::Compile, "no plan for this graph");
    let unfused = machine.strictly(device.name(), &untimed().fuse(false));
    assert_error(unfused, ErrorKind::Compile, "compiling is forbidden");
    let bare = builder().forbid_compiling().open(device.name()).unwrap();
    assert_error(bare.compile(&model(&bare, 48)), ErrorKind::Compile, "there is no bundle");

    // A bundle that is saved again holds both what it gave and what it lacked.
    let (builder, reported) = machine.builder();
    let lenient = builder.collect_bundle().open(device.name()).unwrap();
    let [held, lacking] =
        [48, 47].map(|rows| lenient.compile_with(&model(&lenient, rows), &untimed()));
    assert!(
        !notes(&held.unwrap()).contains("afresh") && notes(&lacking.unwrap()).contains("afresh")
    );
    assert!(reported.lock().contains("no plan for this graph"));
    lenient.save_bundle(machine.file()).unwrap();
    fs::remove_dir_all(machine.0.path().join("cache")).unwrap();
    let strict = machine.builder().0.forbid_compiling().open(device.name()).unwrap();
    [48, 47].into_iter().for_each(|rows| _ = strict.compile(&model(&strict, rows)).unwrap());
}

/// The archive in `file`, with each member as `edit` leaves it.
fn repacked(file: &Path, edit: impl Fn(&str, Vec<u8>) -> Vec<u8>) -> Vec<u8> {
    let mut old = zip::ZipArchive::new(fs::File::open(file).unwrap()).unwrap();
    let mut new = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for at in 0..old.len() {
        let (mut member, mut bytes) = (old.by_index(at).unwrap(), Vec::new());
        member.read_to_end(&mut bytes).unwrap();
        let name = member.name().unwrap().into_owned();
        new.start_file(&name, zip::write::SimpleFileOptions::default()).unwrap();
        new.write_all(&edit(&name, bytes)).unwrap();
    }
    new.finish().unwrap().into_inner()
}

fn a_bundle_that_cannot_be_used_is_reported_or_refused(device: &Device) {
    let (machine, other) = (Machine::new(), Machine::new());
    let expected = run_for_y(&mut machine.save(builder(), device.name(), &untimed()));
    other.save(builder(), "check", &untimed());
    let whole = fs::read(machine.file()).unwrap();
    let with_manifest = |old: &str, new: &str| {
        repacked(&machine.file(), |name, bytes| match name {
            "manifest.json" => String::from_utf8(bytes).unwrap().replace(old, new).into(),
            _ => bytes,
        })
    };
    let swapped = |name: &str, bytes| if name.ends_with("json") { bytes } else { b"other".into() };
    // The unpacked size, in the last record of the archive's directory.
    let size_at = whole.windows(4).rposition(|it| it == b"PK\x01\x02").unwrap() + 24;
    let stating =
        |size: u32| [&whole[..size_at], &size.to_le_bytes(), &whole[size_at + 4..]].concat();
    let files = [
        (Some(stating(1 << 30)), "more than 1 GiB"),
        (Some(stating(1)), "damaged"),
        (None, "cannot be read"),
        (Some(Vec::new()), "damaged"),
        (Some(whole[..whole.len() / 2].to_vec()), "damaged"),
        (Some(repacked(&machine.file(), swapped)), "does not match its digest"),
        (Some(with_manifest(env!("CARGO_PKG_VERSION"), "0.0.9")), "is for Kernweave 0.0.9"),
        (Some(with_manifest(std::env::consts::ARCH, "vax")), "on vax"),
        (Some(fs::read(other.file()).unwrap()), "for another device"),
    ];
    for (contents, why) in files {
        contents
            .map_or_else(|| fs::remove_file(machine.file()), |it| fs::write(machine.file(), it))
            .unwrap();
        assert_error(machine.strictly(device.name(), &untimed()), ErrorKind::File, why);
        let (builder, reported) = machine.builder();
        let device = builder.open(device.name()).unwrap();
        let mut plan = device.compile_with(&model(&device, 48), &untimed()).unwrap();
        assert!(reported.lock().contains(why) && notes(&plan).contains(why), "{}", notes(&plan));
        assert_same(&run_for_y(&mut plan), &expected, why);
    }
}

fn no_damage_reaches_a_plan(device: &Device) {
    let machine = Machine::new();
    let expected = run_for_y(&mut machine.save(builder(), device.name(), &untimed()));
    let (whole, mut refused) = (fs::read(machine.file()).unwrap(), 0);
    // The archive's directory, at its end, has fields that no checksum covers.
    for at in (0..whole.len())
        .step_by(whole.len() / 50)
        .chain((whole.len() - 300..whole.len()).step_by(3))
    {
        let mut damaged = whole.clone();
        damaged[at] ^= 1 << (at % 8);
        fs::write(machine.file(), damaged).unwrap();
        match machine.strictly(device.name(), &untimed()) {
            Ok(mut plan) => assert_same(&run_for_y(&mut plan), &expected, at),
            Err(error) => refused += usize::from(error.kind() == ErrorKind::File),
        }
    }
    assert!(refused > 50, "{refused}");
}

fn a_save_that_fails_leaves_nothing_behind(device: &Device) {
    let machine = Machine::new();
    assert_error(device.save_bundle(machine.file()), ErrorKind::NotReady, "collect_bundle");
    let device = builder().collect_bundle().open(device.name()).unwrap();
    for file in [machine.0.path(), &machine.file().join("within")] {
        assert_error(device.save_bundle(file), ErrorKind::File, "cannot be written");
    }
    assert_eq!(fs::read_dir(machine.0.path()).unwrap().count(), 0);
}

fn a_bundle_is_made_for_an_absent_gpu(device: &Device) {
    let (machine, options) = (Machine::new(), Options::new().provider("jit"));
    let saved = machine.save(builder(), device.name(), &options);
    assert!(steps(&saved).iter().any(|step| step.contains("mma")), "{}", saved.explain());
    assert_eq!(steps(&machine.strictly(device.name(), &options).unwrap()), steps(&saved));
    assert_error(machine.strictly("sm_80", &options), ErrorKind::File, "for another device");
}

fn a_gpu_runs_a_bundle_that_was_made_without_it(device: &Device) {
    let (machine, options) = (Machine::new(), untimed().provider("jit"));
    let hardware = device.target().hardware();
    let absent = builder().open(&format!("sm_{}{}", hardware.major(), hardware.minor()));
    let Some(absent) = absent.ok().filter(|it| it.target() == device.target()) else {
        ignore("no target stands for this GPU");
    };
    machine.save(builder(), absent.name(), &options);
    let expected = run_for_y(&mut compiled(device, &model(device, 48), &options));
    let mut plan = machine.strictly(device.name(), &options).unwrap();
    assert_same(&run_for_y(&mut plan), &expected, plan.explain());
}
