//! Operations among ranks. A test starts itself again as the ranks of a job on this machine.

use std::cmp::Ordering;
use std::env;
use std::path::Path;
use std::process::{Command, Output};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use kernweave::ErrorKind::{Argument, Fault, Provider, Shape, Type};
use kernweave::prelude::*;
use kernweave::provider::host::{FaultWords, Reporter};
use kernweave::provider::{
    self, Call, Candidate, DeviceKind, GraphView, Offer, Offers, Prepared, Setup, Target,
};
use kernweave::{Error, Plugin, Result, World};

use crate::support::*;

cases! {
    MPI: three_ranks_exchange_every_type, ranks_that_disagree_or_end_give_errors,
        a_fault_in_a_loop_or_a_branch_fails_every_rank;
    MPI_ON_CPU: a_rank_that_never_starts_mpi_fails_the_others, a_rank_that_ends_mpi_early_fails_the_others,
        a_rank_that_stalls_fails_the_others, a_late_rank_gets_no_result_from_one_that_gave_up,
        a_fault_in_a_last_trip_mixes_no_later_runs;
    HOST: a_report_from_the_device_ends_a_loop_and_fails_the_run;
    EVERY: a_collective_needs_a_provider;
    CHECK: a_wrong_collective_is_a_mistake;
}

const PLUGIN: &str = "KERNWEAVE_TEST_MPI_PLUGIN";
pub const TIME_LIMIT: &str = "KERNWEAVE_RANK_TIMEOUT";

/// Builds the plugin, and runs the `test` on so many `ranks`. A hang ends as a failure.
fn run_job(device: &Device, test: &str, ranks: usize) -> Output {
    run_job_with_limit(device, test, ranks, "")
}

fn run_job_with_limit(device: &Device, test: &str, ranks: usize, seconds: &str) -> Output {
    let sources = [
        ("kernweave.h", include_str!("../../../ffi/include/kernweave.h")),
        ("plugin.c", include_str!("../../../providers/mpi/plugin.c")),
    ];
    let folder = build_library("mpicc", &sources, &["plugin.c"], "mpi.so");

    let kind = device.name().split(':').next().unwrap();
    let mut job = Command::new("mpirun");
    job.args([
        "--allow-run-as-root",
        "--oversubscribe",
        "--timeout",
        "240",
        "-n",
        &ranks.to_string(),
    ]);
    job.args([
        "--mca",
        "pml",
        "ob1",
        "--mca",
        "btl",
        "self,tcp",
        "--mca",
        "btl_tcp_if_include",
        "lo",
    ]);
    job.arg(env::current_exe().unwrap()).arg(format!("{kind}::service::collectives::{test}"));
    job.arg("--include-ignored").env(TIME_LIMIT, seconds);
    job.env(PLUGIN, folder.path().join("mpi.so")).output().unwrap()
}

/// In a rank of [`run_job`]: the device with the plugin.
fn as_rank(device: &Device) -> Option<Device> {
    // SAFETY: the test built the file.
    let plugin = unsafe { Plugin::load(Path::new(&env::var_os(PLUGIN)?)) }.unwrap();
    Some(builder().plugin(plugin).open(device.name()).unwrap())
}

/// Waits until both ranks of a job are here, so that neither is late for what follows.
pub fn meet(folder: &Path, rank: usize) {
    std::fs::write(folder.join(format!("rank {rank}")), "").unwrap();
    let has_come = |_| {
        std::thread::sleep(Duration::from_millis(10));
        folder.join(format!("rank {}", 1 - rank)).exists()
    };
    assert!((0..20_000).any(has_come));
}

pub fn summing(device: &Device, len: usize) -> Plan {
    let graph = Graph::new();
    graph.output("y", graph.arange(len).all_reduce());
    device.compile(&graph).unwrap()
}

/// Every collective, on a transposed operand of each type, among kernels and in a loop.
pub fn exchange_every_type(device: &Device) -> Vec<Plan> {
    let World { rank, ranks, .. } = device.world().unwrap();
    let dtypes =
        [DType::I8, DType::U32, DType::I64, DType::BF16, DType::F32, DType::F64, DType::C32];
    let exchange = |dtype| {
        let shape = [2 * ranks, 3];
        let part = |rank| (0..count(dtype, &shape)).map(move |at| (at + 5 * rank) as f64);
        let mine = upload(device, dtype, &shape, &Vec::from_iter(part(rank)));
        let graph = Graph::new();
        let x = graph.buffer(&mine).t().reshape([3 * 2 * ranks]).reshape([3, 2 * ranks]).t();
        graph.output("sum", x.all_reduce());
        graph.output("share", x.reduce_scatter(ranks));
        graph.output("all", x.all_gather(ranks));
        graph.output("last", x.broadcast_from(ranks - 1));
        graph.output("none", x.slice(1, ..0).all_reduce());
        let mut plan = device.compile(&graph).unwrap();

        let total = |at| (ranks * at + 5 * ranks * (ranks - 1) / 2) as f64;
        let sum = Vec::from_iter((0..count(dtype, &shape)).map(total));
        let share = sum.chunks(sum.len() / ranks).nth(rank).unwrap().to_vec();
        let (all, last) = ((0..ranks).flat_map(part).collect(), part(ranks - 1).collect());
        let expected =
            [("sum", sum), ("share", share), ("all", all), ("last", last), ("none", vec![])];
        for _ in 0..2 {
            expected.iter().for_each(|(name, _)| poison(plan.output(name).unwrap()));
            plan.run().unwrap();
            for (name, expected) in &expected {
                assert_same(&values(plan.output(name).unwrap()), expected, (name, dtype));
            }
        }
        plan
    };
    let mut plans = Vec::from(dtypes.map(|dtype| exchange(at_most(device, dtype))));

    let graph = Graph::new();
    let y = graph.full(DType::I32, [5000], 1);
    _ = graph.repeat_while(3, || y.index(0, 0).gt(0), || y.assign((y + y).all_reduce()));
    graph.when(y.index(0, 0).gt(0), || y.assign(y.all_reduce()));
    graph.when(y.index(0, 0).lt(0), || y.assign(y.all_reduce()));
    graph.output("y", y);
    plans.push(device.compile(&graph).unwrap());
    assert_eq!(run_for_y(plans.last_mut().unwrap()), [((2 * ranks).pow(3) * ranks) as f64; 5000]);

    let [miscounted, rootless] = [(); 2].map(|()| Graph::new());
    miscounted.output("y", miscounted.arange(4).all_gather(ranks + 1));
    rootless.output("y", rootless.arange(4).broadcast_from(ranks));
    for graph in [miscounted, rootless] {
        let error = device.compile(&graph).unwrap_err().to_string();
        assert!(error.contains(&format!("and the job has {ranks}")), "{error}");
    }
    plans
}

fn three_ranks_exchange_every_type(device: &Device) {
    let Some(device) = as_rank(device) else {
        let job = run_job(device, "three_ranks_exchange_every_type", 3);
        let passes = String::from_utf8_lossy(&job.stdout).matches("1 passed").count();
        return assert!(job.status.success() && passes == 3, "{job:?}");
    };
    assert_eq!(device.world().unwrap().ranks, 3);
    exchange_every_type(&device);
}

fn ranks_that_disagree_or_end_give_errors(device: &Device) {
    let Some(device) = as_rank(device) else {
        let job = run_job(device, "ranks_that_disagree_or_end_give_errors", 2);
        let printed = String::from_utf8_lossy(&job.stdout);
        return assert!(job.status.code() == Some(7) && printed.contains("1 passed"), "{job:?}");
    };
    let rank = device.world().unwrap().rank;
    let summing = |len| summing(&device, len);
    let told = format!("rank {rank} calls all_reduce on {} elements, and rank", 4 + rank);
    assert_error(summing(4 + rank).run(), Argument, &told);
    assert_eq!(run_for_y(&mut summing(3)), [0.0, 2.0, 4.0]);
    let graph = Graph::new();
    graph.output("y", graph.arange(3).gather(graph.arange(2) + 2 * rank as i64, 0).all_reduce());
    let told = ["a kernel of rank 1 has failed", "out of range"][rank];
    assert_error(device.compile(&graph).unwrap().run(), Fault, told);
    assert_eq!(run_for_y(&mut summing(3)), [0.0, 2.0, 4.0]);
    if rank == 1 {
        std::process::exit(7);
    }
    for _ in 0..2 {
        assert_error(summing(3).run(), Provider, "rank 1 has ended");
    }
}

/// Rank 1 divides by zero: before a collective, after one in a loop, and in a branch's condition.
pub fn fault_on_one_rank(device: &Device, options: &Options) {
    let World { rank, ranks, .. } = device.world().unwrap();
    type Build = for<'g> fn(&'g Graph, Tensor<'g>, Tensor<'g>);
    let cases: [(Build, u32); 3] = [
        (|_, y, divisor| y.assign((y / divisor).all_reduce().all_reduce()), 2),
        (
            |graph, y, divisor| {
                _ = graph.repeat_while(3, || y.gt(0), || y.assign(y.all_reduce() / divisor))
            },
            3,
        ),
        (|graph, y, divisor| graph.when((y / divisor).eq(7), || y.assign(y.all_reduce())), 1),
    ];
    for (build, sums) in cases {
        let graph = Graph::new();
        let y = graph.full(DType::I32, [], 7);
        build(&graph, y, graph.scalar("divisor", i32::from(rank != 1)));
        graph.output("y", y);
        let mut plan = device.compile_with(&graph, options).unwrap();
        let error = assert_error(plan.run(), Fault, "collectives.rs").to_string();
        assert_eq!(error.contains("a kernel of rank 1 has failed"), rank != 1, "{error}");
        plan.set("divisor", 1).unwrap();
        assert_eq!(run_for_y(&mut plan), [(7 * ranks.pow(sums)) as f64]);
    }
}

fn a_fault_in_a_loop_or_a_branch_fails_every_rank(device: &Device) {
    let Some(device) = as_rank(device) else {
        let job = run_job(device, "a_fault_in_a_loop_or_a_branch_fails_every_rank", 2);
        let passes = String::from_utf8_lossy(&job.stdout).matches("1 passed").count();
        return assert!(job.status.success() && passes == 2, "{job:?}");
    };
    fault_on_one_rank(&device, &Options::new());
}

fn a_fault_in_a_last_trip_mixes_no_later_runs(device: &Device) {
    let Some(device) = as_rank(device) else {
        let job = run_job(device, "a_fault_in_a_last_trip_mixes_no_later_runs", 2);
        let passes = String::from_utf8_lossy(&job.stdout).matches("1 passed").count();
        return assert!(job.status.success() && passes == 2, "{job:?}");
    };
    let rank = device.world().unwrap().rank;
    let graph = Graph::new();
    let (y, divisor) = (graph.scalar("batch", 1).copy(), graph.scalar("divisor", 1));
    _ = graph.repeat_while(9, || y.gt(0), || y.assign(-y.all_reduce() / divisor));
    graph.output("y", y);
    let mut plan = device.compile(&graph).unwrap();
    // Rank 1 is still in its second run when rank 0 hears of that in its third.
    for batch in 1..=5 {
        plan.set("batch", batch).unwrap();
        plan.set("divisor", i32::from((rank, batch) != (1, 2))).unwrap();
        match (batch + rank as i32).cmp(&3) {
            Ordering::Less => assert_eq!(run_for_y(&mut plan), [f64::from(-2 * batch)]),
            Ordering::Equal => _ = assert_error(plan.run(), Fault, "collectives.rs"),
            Ordering::Greater => _ = assert_error(plan.run(), Provider, "out of step"),
        }
    }
}

/// In a job of two with a short time limit, gives `work` each rank. Rank 0 must pass, and the job end.
fn with_impatient_ranks(device: &Device, test: &str, work: impl FnOnce(&Device, usize)) {
    let Some(device) = as_rank(device) else {
        let job = run_job_with_limit(device, test, 2, "5");
        let has_passed = String::from_utf8_lossy(&job.stdout).contains("1 passed");
        return assert!(
            has_passed && !String::from_utf8_lossy(&job.stderr).contains("time limit"),
            "{job:?}"
        );
    };
    let rank = env::var("OMPI_COMM_WORLD_RANK").unwrap().parse().unwrap();
    meet(Path::new(&env::var_os(PLUGIN).unwrap()).parent().unwrap(), rank);
    work(&device, rank);
}

fn a_rank_that_never_starts_mpi_fails_the_others(device: &Device) {
    with_impatient_ranks(
        device,
        "a_rank_that_never_starts_mpi_fails_the_others",
        |device, rank| {
            if rank == 1 {
                std::process::exit(0);
            }
            // If another rank had started MPI by then, `mpirun` would end the job itself.
            std::thread::sleep(Duration::from_secs(3));
            for _ in 0..2 {
                let error = device.world().unwrap_err().to_string();
                assert!(error.contains("did not start MPI within 5 s"), "{error}");
            }
        },
    );
}

/// Starts MPI before the `work` and ends it afterwards, as a program that uses it itself does.
fn within_own_mpi(work: impl FnOnce()) {
    const SERIALIZED: i32 = 2;
    // SAFETY: the plugin is loaded already, and these are the signatures of MPI's functions.
    unsafe {
        let mpi = libloading::Library::new(env::var_os(PLUGIN).unwrap()).unwrap();
        let start = mpi.get::<extern "C" fn(usize, usize, i32, &mut i32) -> i32>("MPI_Init_thread");
        assert_eq!(start.unwrap()(0, 0, SERIALIZED, &mut 0), 0);
        work();
        assert_eq!(mpi.get::<extern "C" fn() -> i32>("MPI_Finalize").unwrap()(), 0);
    }
}

fn a_late_rank_gets_no_result_from_one_that_gave_up(device: &Device) {
    let Some(device) = as_rank(device) else {
        let test = "a_late_rank_gets_no_result_from_one_that_gave_up";
        let job = run_job_with_limit(device, test, 2, "5");
        let printed = String::from_utf8_lossy(&job.stderr);
        return assert!(printed.contains("did not finish a collective within 5 s"), "{job:?}");
    };
    let folder = Path::new(&env::var_os(PLUGIN).unwrap()).parent().unwrap().to_owned();
    within_own_mpi(|| {
        let rank = device.world().unwrap().rank;
        // As long as what the ranks send to compare their calls, so that MPI could confuse the two.
        let mut plan = summing(&device, 7);
        if rank == 0 {
            assert_error(plan.run(), Provider, "did not reach a collective");
        }
        meet(&folder, rank);
        if rank == 1 {
            panic!("the run has ended with {:?}", plan.run().and_then(|()| plan.read::<i64>("y")));
        }
    });
}

fn a_rank_that_ends_mpi_early_fails_the_others(device: &Device) {
    with_impatient_ranks(device, "a_rank_that_ends_mpi_early_fails_the_others", |device, rank| {
        within_own_mpi(|| {
            if rank == 0 {
                let error = device.world().unwrap_err().to_string();
                assert!(error.contains("did not compile its first collective"), "{error}");
            }
        });
        if rank == 1 {
            std::process::exit(0);
        }
    });
}

fn a_rank_that_stalls_fails_the_others(device: &Device) {
    with_impatient_ranks(device, "a_rank_that_stalls_fails_the_others", |device, rank| {
        let mut plan = summing(device, 3);
        if rank == 1 {
            loop {
                std::thread::park();
            }
        }
        for _ in 0..2 {
            assert_error(plan.run(), Provider, "did not reach a collective within 5 s");
        }
    });
}

/// Runs `all_reduce` as `nccl` does, which learns of a failure only in the step's own work. The
/// other rank faults in the third call, and is gone from the sixth.
#[derive(Clone, Default)]
struct Scripted(Arc<AtomicU32>);

// SAFETY: it touches no operand.
unsafe impl provider::Provider for Scripted {
    fn name(&self) -> &str {
        "scripted"
    }

    fn serves(&self, _: DeviceKind) -> bool {
        true
    }

    fn version(&self) -> Result<String> {
        Ok("1".into())
    }

    fn offer(&self, graph: GraphView, _: &Target, offers: &mut Offers) -> Result<()> {
        for task in graph.tasks().filter(|task| task.operation() == "all_reduce") {
            let operands = task.inputs().into_iter().chain(task.results());
            offers
                .push(Offer::new([task]).operands(operands).candidate(Candidate::new("sum", &())?));
        }
        Ok(())
    }

    fn prepare(&self, _: &Setup) -> Result<Box<dyn Prepared>> {
        Ok(Box::new(self.clone()))
    }
}

impl Prepared for Scripted {
    fn reporter(&self) -> Option<Arc<dyn Reporter>> {
        Some(Arc::new(self.clone()))
    }

    unsafe fn enqueue(&mut self, call: &Call) -> Result<()> {
        let FaultWords { first, count, own } = call.fault_words().unwrap();
        // SAFETY: on the host, the words are the host's.
        let words = unsafe { std::slice::from_raw_parts_mut(first, count) };
        if self.0.fetch_add(1, Relaxed) == 2 {
            words[own] = 9;
        } else if words.iter().any(|&word| word != 0) {
            words[own] = FaultWords::ECHO;
        }
        Ok(())
    }
}

impl Reporter for Scripted {
    fn check(&self) -> Result<()> {
        if self.0.load(Relaxed) < 5 { Ok(()) } else { Err(Error::new(Provider, "it is gone")) }
    }

    fn explain(&self, report: u32) -> Error {
        Error::new(Fault, format!("report {report}"))
    }
}

fn a_report_from_the_device_ends_a_loop_and_fails_the_run(device: &Device) {
    let Scripted(calls) = Scripted::default();
    let device = builder().provider(Scripted(calls.clone())).open(device.name()).unwrap();
    let graph = Graph::new();
    let (y, divisor) = (graph.full(DType::I32, [], 7), graph.scalar("divisor", 1));
    _ = graph.repeat_while(100, || divisor.ge(0), || y.assign(y.all_reduce() / divisor));
    graph.output("y", y);
    let mut plan = device.compile(&graph).unwrap();
    assert_error(plan.run(), Fault, "report 9");
    assert_eq!(calls.load(Relaxed), 3);

    // This rank's own fault takes one more trip to tell, and is what its run fails with.
    plan.set("divisor", 0).unwrap();
    assert_error(plan.run(), Fault, "zero");
    assert_error(plan.run(), Provider, "it is gone");
    assert_eq!(calls.load(Relaxed), 5);
}

fn a_collective_needs_a_provider(device: &Device) {
    let error = device.world().unwrap_err().to_string();
    assert!(error.contains("collectives.rs") && error.contains("`mpi` plugin"), "{error}");
}

fn a_wrong_collective_is_a_mistake(device: &Device) {
    let compile = |call: for<'g> fn(Tensor<'g>) -> Tensor<'g>| {
        let graph = Graph::new();
        graph.output("y", call(graph.input("x", DType::F32, [5])));
        device.compile(&graph)
    };
    assert_error(compile(|x| x.reduce_scatter(2)), Shape, "does not split among 2 ranks");
    assert_error(compile(|x| x.all_gather(0)), Argument, "`ranks` is 0");
    assert_error(compile(|x| x.gt(0.0).all_reduce()), Type, "bool");
}
