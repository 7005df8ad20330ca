//! Turns recordings into the hidden states of Whisper's encoder.
//!
//! ```text
//! cargo run --release -p kernweave-models --example listen -- examples/models/fixtures/vowel.wav
//! ```

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result};
use clap::Parser;
use kernweave::DType;
use kernweave_models::speech::{Listener, Recording, Reference};
use kernweave_models::{Model, Settings, read_json};

/// Encodes each recording, and prints how many states it has
#[derive(Parser)]
struct Arguments {
    /// WAV files, sampled at 16 kHz
    #[arg(required_unless_present = "check")]
    recordings: Vec<PathBuf>,
    /// A name on Hugging Face, or a folder
    #[arg(long, default_value = "openai/whisper-tiny")]
    model: Model,
    /// Print the states, as one line of JSON for each recording
    #[arg(long)]
    json: bool,
    /// Compare with a file that references.py has written
    #[arg(long, value_name = "FILE", conflicts_with_all = ["recordings", "json"])]
    check: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
}

fn main() -> Result<()> {
    let Arguments { recordings, model, json, check, settings } = Arguments::parse();
    let target = settings.target()?;
    let mut listener = Listener::load(&model, &target)?;
    for path in recordings {
        let (began, mut out) = (Instant::now(), io::stdout().lock());
        let states = encode(&mut listener, &path)?;
        if json {
            writeln!(out, "{}", serde_json::to_string(&states)?)?;
        } else {
            let (path, count, width) = (path.display(), states.len(), states[0].len());
            writeln!(out, "{path}: {count} states of {width} numbers ({:.1?})", began.elapsed())?;
        }
    }
    if let Some(file) = check {
        let reference: Reference = read_json(&file)?;
        let states = encode(&mut listener, &file.with_file_name(&reference.sound))?;
        let error = reference.check(&states, tolerance(target.dtype()))?;
        println!("the states agree, with a relative error of at most {error:.1e}");
    }
    settings.report([listener.plan()])
}

fn encode(listener: &mut Listener, path: &Path) -> Result<Vec<Vec<f32>>> {
    let recording = Recording::open(path)?;
    listener.encode(&recording).with_context(|| format!("cannot encode {}", path.display()))
}

/// Of a state's relative error, which grows with the rounding of each layer.
fn tolerance(dtype: DType) -> f32 {
    match dtype {
        DType::F32 => 1e-4,
        DType::F16 => 0.02,
        _ => 0.15,
    }
}
