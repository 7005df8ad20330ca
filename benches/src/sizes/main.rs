//! What sizes and addresses that change cost: `cargo bench -p kernweave-benches --bench sizes -- [PART…]`.

mod addresses;
mod draw;
mod ffn;
mod memory;
mod minilm;
#[path = "../resident.rs"]
mod resident;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Parser, ValueEnum};
use serde_json::{Value, json};

/// Measures plans whose sizes or addresses change, and prints each result as a line of JSON
#[derive(Parser)]
struct Arguments {
    /// The parts to run [default: all]
    parts: Vec<Part>,
    /// Run at tiny sizes, as a CPU can
    #[arg(long)]
    smoke: bool,
    /// Cut the comparison with fixed plans, and the runs of `memory`, short after so long
    #[arg(long, default_value_t = 30)]
    seconds: u64,
    /// Cargo passes it
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    /// A feed-forward block: compiling, new sizes, and the time against fixed plans
    Ffn,
    /// The host's time for a run when buffers take turns
    Addresses,
    /// Requests a second with batch and length both free, as in sizes_peer.py
    Minilm,
    /// Memory over many runs at random sizes from eight threads
    Memory,
}

/// What a part knows of the command line.
struct Setting {
    part: String,
    is_smoke: bool,
    patience: Duration,
}

impl Setting {
    fn size<T>(&self, full: T, tiny: T) -> T {
        if self.is_smoke { tiny } else { full }
    }

    fn print(&self, measure: &str, mut fields: Value) {
        (fields["part"], fields["measure"]) = (json!(self.part), json!(measure));
        println!("{fields}");
    }
}

fn main() -> ExitCode {
    let Arguments { parts, smoke, seconds, .. } = Arguments::parse();
    let mut status = ExitCode::SUCCESS;
    for part in if parts.is_empty() { Part::value_variants() } else { &parts } {
        let (name, patience) = (format!("{part:?}").to_lowercase(), Duration::from_secs(seconds));
        let setting = Setting { part: name, is_smoke: smoke, patience };
        let outcome = match part {
            Part::Ffn => ffn::measure(&setting),
            Part::Addresses => addresses::measure(&setting),
            Part::Minilm => minilm::measure(&setting),
            Part::Memory => memory::measure(&setting),
        };
        // The other parts may still work.
        if let Err(error) = outcome {
            setting.print("failure", json!({ "error": format!("{error:#}") }));
            status = ExitCode::FAILURE;
        }
    }
    status
}

/// What `work` gives, and the seconds that it takes on the host.
fn timed<T, E>(work: impl FnOnce() -> Result<T, E>) -> Result<(T, f64), E> {
    let began = Instant::now();
    work().map(|result| (result, began.elapsed().as_secs_f64()))
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

fn labels(plan: &kernweave::Plan) -> Vec<String> {
    plan.explain().tasks.iter().map(|task| format!("{}: {}", task.provider, task.label)).collect()
}
