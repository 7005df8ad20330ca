//! Embeds sentences, and prints each one's nearest neighbour or all the vectors.
//!
//! ```text
//! cargo run --release -p kernweave-models --example embed -- 'A cat sleeps.' 'A kitten naps.' 'Rates rose.'
//! ```

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use kernweave_models::embedding::Embedder;
use kernweave_models::{Model, Settings, read_json};
use serde::Deserialize;

const MIN_COSINE: f32 = 0.999;

/// Embeds sentences, and prints the nearest neighbour of each
#[derive(Parser)]
struct Arguments {
    /// The sentences. With none, each line of standard input is one
    texts: Vec<String>,
    /// A name on Hugging Face, or a folder
    #[arg(long, default_value = "sentence-transformers/all-MiniLM-L6-v2")]
    model: Model,
    /// Print each vector as a line of JSON
    #[arg(long)]
    json: bool,
    /// Compare with a file that references.py has written
    #[arg(long, value_name = "FILE", conflicts_with_all = ["texts", "json"])]
    check: Option<PathBuf>,
    #[command(flatten)]
    settings: Settings,
}

#[derive(Deserialize)]
struct Reference {
    texts: Vec<String>,
    embeddings: Vec<Vec<f32>>,
}

fn main() -> Result<()> {
    let Arguments { mut texts, model, json, check, settings } = Arguments::parse();
    let mut embedder = Embedder::load(&model, &settings.target()?)?;
    if let Some(file) = check {
        return compare(&mut embedder, &file).and_then(|()| settings.report([embedder.plan()]));
    }
    if texts.is_empty() {
        texts = io::stdin().lines().collect::<io::Result<_>>().context("cannot read the input")?;
    }
    ensure!(json || texts.len() > 1, "give two or more sentences to compare, or --json");

    let (embeddings, mut out) = (embedder.embed(&texts)?, io::stdout().lock());
    for (at, embedding) in embeddings.iter().enumerate() {
        if json {
            writeln!(out, "{}", serde_json::to_string(embedding)?)?;
            continue;
        }
        let others = (0..texts.len()).filter(|&other| other != at);
        let cosines = others.map(|other| (dot(embedding, &embeddings[other]), &texts[other]));
        if let Some((cosine, nearest)) = cosines.max_by(|a, b| a.0.total_cmp(&b.0)) {
            writeln!(out, "{cosine:6.3}  {:?} is nearest to {nearest:?}", texts[at])?;
        }
    }
    // With no text, the plan has had no input.
    settings.report((!texts.is_empty()).then(|| embedder.plan()))
}

fn compare(embedder: &mut Embedder, file: &Path) -> Result<()> {
    let Reference { texts, embeddings: expected } = read_json(file)?;
    ensure!(!texts.is_empty() && texts.len() == expected.len(), "each text needs an embedding");
    let (began, mut least) = (Instant::now(), f32::INFINITY);
    for ((text, actual), expected) in texts.iter().zip(embedder.embed(&texts)?).zip(expected) {
        // Ours is not scaled here, so that a wrong length shows too.
        let cosine = dot(&actual, &expected) / dot(&expected, &expected).sqrt();
        ensure!((cosine - 1.0).abs() <= 1.0 - MIN_COSINE, "the cosine is {cosine} for {text:?}");
        least = least.min(cosine);
    }
    println!("{} embeddings agree: the least cosine is {least:.6}", texts.len());
    eprintln!("embedding took {:.1?}", began.elapsed());
    Ok(())
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
