//! Random pipelines against the hardware's limits: `cargo bench -p kernweave-benches --bench sweep -- --help`.

mod case;
mod ceiling;
mod draw;
mod families;

use std::num::NonZero;
use std::ops::Range;
use std::sync::Mutex;
use std::{fmt, thread};

use anyhow::{Context, Result, bail, ensure};
use case::{Case, microseconds};
use ceiling::Ceilings;
use clap::Parser;
use families::FAMILIES;
use kernweave::prelude::*;

/// A case is a cliff if it moves more bytes than this, and reaches less than this share of its ceiling.
const CLIFF_BYTES: f64 = 32e6;
const CLIFF_SHARE: f64 = 1.0 / 3.0;
const WORST: usize = 5;
/// Bounds the memory of the plans that wait to be timed.
const COMPILED_AHEAD: usize = 32;

/// Draws pipelines at random, and compares each one's time with what bandwidth and arithmetic allow.
#[derive(Parser)]
struct Arguments {
    /// A case depends only on this, its number and the megabytes
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// Numbers, or ranges of them
    #[arg(long, default_value = "0..200", value_delimiter = ',', value_parser = range)]
    cases: Vec<Range<u64>>,
    /// Keeps only the cases of these families
    #[arg(long, value_delimiter = ',', value_parser = FAMILIES.map(|it| it.0))]
    family: Vec<String>,
    /// The default is the best that there is
    #[arg(long)]
    device: Option<String>,
    /// Pins a provider for the cases
    #[arg(long)]
    provider: Option<String>,
    /// What a typical case moves
    #[arg(long, default_value_t = 128.0)]
    megabytes: f64,
    /// Leaves a slow case as the planner guessed it, and does not tune it
    #[arg(long)]
    untuned: bool,
    /// Prints the cases, and runs none
    #[arg(long)]
    list: bool,
    /// `cargo bench` passes it
    #[arg(long, hide = true)]
    bench: bool,
}

fn range(text: &str) -> Result<Range<u64>> {
    Ok(match text.split_once("..") {
        Some((start, end)) => start.parse()?..end.parse()?,
        None => text.parse().map(|only| only..only + 1)?,
    })
}

struct Outcome {
    case: Case,
    /// The least that the hardware allows, and what it took.
    ceiling_us: f64,
    time_us: f64,
    tasks: String,
}

impl Outcome {
    fn new(case: Case, plan: &mut Plan, ceiling_us: f64) -> Result<Self> {
        let tasks = plan.explain().tasks.iter().map(|it| format!("{} {}", it.provider, it.label));
        let tasks = Vec::from_iter(tasks).join(" | ");
        Ok(Self { case, ceiling_us, time_us: microseconds(plan)?, tasks })
    }

    fn share(&self) -> f64 {
        self.ceiling_us / self.time_us
    }

    fn is_cliff(&self) -> bool {
        self.case.bytes > CLIFF_BYTES && self.share() < CLIFF_SHARE
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { case, ceiling_us, time_us, tasks } = self;
        let (percent, megabytes, gigaflops) =
            (100.0 * self.share(), case.bytes / 1e6, case.flops / 1e9);
        write!(
            f,
            "{}: {percent:.0}% of its ceiling, {time_us:.1} µs for {ceiling_us:.1}, \
             {megabytes:.0} MB, {gigaflops:.1} GFLOP\n    {case}\n    {tasks}",
            case.name,
        )
    }
}

fn main() -> Result<()> {
    let Arguments { seed, cases, family, device, provider, megabytes, untuned, list, .. } =
        Arguments::parse();
    ensure!(megabytes >= 0.01 && megabytes.is_finite(), "--megabytes must be 0.01 or more");
    let cases = cases.into_iter().flatten().filter_map(|number| {
        let (name, forms) = FAMILIES[number as usize % FAMILIES.len()];
        let is_asked = family.is_empty() || family.iter().any(|it| it == name);
        is_asked.then(|| draw::case([seed, number], name, forms, megabytes * 1e6))
    });
    let cases = Vec::from_iter(cases);
    if list {
        cases.iter().for_each(|case| {
            println!(
                "{}: {:.0} MB, {:.1} GFLOP: {case}",
                case.name,
                case.bytes / 1e6,
                case.flops / 1e9
            )
        });
        return Ok(());
    }
    let device = device.map_or_else(Device::best, |name| Device::open(&name))?;
    let ceilings = Ceilings::measure(&device, &cases, megabytes * 1e6)?;
    println!("{device:?}\n{ceilings}\n");

    let options = provider.map_or_else(Options::new, |name| Options::new().provider(&name));
    let (mut outcomes, mut failures) = (Vec::new(), 0);
    for batch in cases.chunks(COMPILED_AHEAD) {
        for (case, plan) in batch.iter().zip(compile_all(&device, batch, &options)) {
            let time =
                |mut plan| Outcome::new(case.clone(), &mut plan, ceilings.microseconds(case));
            // Tuning needs the device to itself, so it is kept for the cases that the guess fails.
            let outcome = plan.and_then(time).and_then(|guessed| match guessed.is_cliff() {
                true if !untuned => time(case.compile(&device, &options)?),
                _ => Ok(guessed),
            });
            match outcome {
                Ok(outcome) => {
                    println!("{outcome}");
                    outcomes.push(outcome);
                }
                Err(error) => {
                    println!("{}: FAILED\n    {case}\n    {error:#}", case.name);
                    failures += 1;
                }
            }
        }
    }
    summarise(outcomes);
    if failures > 0 {
        bail!("{failures} cases failed");
    }
    Ok(())
}

/// Untimed plans, made on every core. Nothing is timed until all are done.
fn compile_all(device: &Device, cases: &[Case], options: &Options) -> Vec<Result<Plan>> {
    let options = &options.clone().tune(Tune::Off);
    let mut plans = Vec::from_iter(cases.iter().map(|_| None));
    let queue = Mutex::new(cases.iter().zip(&mut plans));
    let next = || queue.lock().ok()?.next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, NonZero::get) {
            scope.spawn(|| {
                while let Some((case, plan)) = next() {
                    *plan = Some(case.compile(device, options));
                }
            });
        }
    });
    plans.into_iter().map(|plan| plan.context("it was not compiled")?).collect()
}

fn summarise(mut outcomes: Vec<Outcome>) {
    outcomes.retain(|it| it.case.bytes > CLIFF_BYTES);
    outcomes.sort_by(|a, b| a.share().total_cmp(&b.share()));
    let cliffs = outcomes.iter().take_while(|it| it.is_cliff()).count();
    println!(
        "\n== {cliffs} of the {} cases over {} MB reach under a third of their ceiling",
        outcomes.len(),
        CLIFF_BYTES / 1e6,
    );
    for outcome in &outcomes[..cliffs] {
        println!("{}: {:.0}%", outcome.case.name, 100.0 * outcome.share());
    }
    if let Some(median) = outcomes.get(outcomes.len() / 2) {
        println!("\n== The median reaches {:.0}%, and these are the worst", 100.0 * median.share());
        outcomes.iter().take(WORST).for_each(|outcome| println!("{outcome}"));
    }
}
