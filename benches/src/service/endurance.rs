//! Many threads for a minute, and memory after many runs and plans. Every result is checked.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use kernweave::prelude::*;

use crate::heap;
use crate::resident::resident_kib;

const WIDTH: usize = 64;
const THREADS: usize = 8;
const DURATION: Duration = Duration::from_secs(60);

/// Products, a transform and a scan. With weights of 1/64, a row of `x` becomes `x, 2x, 3x…`.
fn compile(device: &Device, weights: &Buffer, rows: usize, options: &Options) -> Result<Plan> {
    let graph = Graph::new();
    let (x, w) = (graph.input("x", DType::F32, [rows, WIDTH]), graph.constant(weights));
    graph.output("y", x.matmul(w).relu().matmul(w).rfft([1]).irfft([1], WIDTH).cumsum(1));
    Ok(device.compile_with(&graph, options)?)
}

fn weights(device: &Device) -> Result<Buffer> {
    Ok(device.upload(&[1.0 / WIDTH as f32; WIDTH * WIDTH], [WIDTH, WIDTH])?)
}

/// The automatic choice, and the libraries that have handles and workspaces to leak.
fn variants(device: &Device) -> Vec<Options> {
    let is_used = |name: &&str| ["jit", "cpu", "cublas", "cufft"].contains(name);
    let pinned =
        device.providers().into_iter().filter(is_used).map(|it| Options::new().provider(it));
    pinned.chain([Options::new(), Options::new().arena(&device.arena())]).collect()
}

fn run_checked(plan: &mut Plan, serial: usize) -> Result<()> {
    let value = (1 + serial % 1000) as f32;
    plan.write("x", &vec![value; plan.output("y")?.len()])?;
    plan.submit()?;
    let is_right =
        |(at, y): (usize, f32)| (y / (value * (1 + at % WIDTH) as f32) - 1.0).abs() < 1e-5;
    ensure!(plan.read("y")?.into_iter().enumerate().all(is_right), "run {serial} is wrong");
    Ok(())
}

pub fn threads(device: &Device) -> Result<()> {
    let (weights, variants, began) = (weights(device)?, variants(device), Instant::now());
    let (total, graph) = (device.zeros(DType::U64, [])?, Graph::new());
    graph.buffer(&total).assign(graph.buffer(&total) + 1);
    let counter = device.compile(&graph)?;

    let work = |worker: usize, mut counter: Plan| -> Result<u64> {
        let mut rounds = 0;
        while began.elapsed() < DURATION {
            let serial = worker + THREADS * rounds + rounds / 3;
            let plan =
                compile(device, &weights, 1 << (serial % 7), &variants[serial % variants.len()])?;
            let mut plans = [plan.fork()?, plan];
            (0..8).try_for_each(|run| run_checked(&mut plans[run % 2], serial + run))?;
            counter.submit()?;
            rounds += 1;
        }
        Ok(rounds as u64)
    };
    let counters = (0..THREADS).map(|_| counter.fork()).collect::<Result<Vec<_>, _>>()?;
    let rounds = thread::scope(|scope| {
        let start = |(worker, counter)| scope.spawn(move || work(worker, counter));
        let workers = Vec::from_iter(counters.into_iter().enumerate().map(start));
        workers
            .into_iter()
            .map(|it| it.join().expect("a worker does not panic"))
            .sum::<Result<u64>>()
    })?;
    ensure!(total.read::<u64>()? == [rounds], "the shared counter missed a run");
    println!(
        "{THREADS} threads, {DURATION:?}: {rounds} plans and forks, {} runs, all right",
        8 * rounds
    );
    Ok(())
}

/// Each round is 25,000 runs and 250 plans. The first is there to fill the caches.
pub fn memory(device: &Device) -> Result<()> {
    let (weights, variants) = (weights(device)?, variants(device));
    let mut kept = compile(device, &weights, 4, &Options::new())?;
    for round in 0..=4 {
        (0..25_000).try_for_each(|serial| run_checked(&mut kept, serial))?;
        for serial in 0..250 {
            let plan =
                compile(device, &weights, 1 << (serial % 7), &variants[serial % variants.len()])?;
            run_checked(&mut plan.fork()?, serial)?;
        }
        let usage = device.memory()?;
        let free = usage.free.map_or(String::new(), |free| format!(", {free} free on the device"));
        println!(
            "round {round}: {} kB resident, {} bytes on Rust's heap; {} bytes counted{free}",
            resident_kib()?,
            heap::bytes(),
            usage.used
        );
    }
    Ok(())
}
