//! Text generation with a Llama model. One plan takes a token at any position and picks the next;
//! another reads any number of a prompt's tokens. They share the weights and the cache.

mod chat;
mod config;
mod llama;
mod sampling;

use std::iter;
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
pub use chat::Chat;
use config::Config;
use kernweave::prelude::*;
use llama::Llama;
pub use sampling::Sampling;

use crate::weights::Weights;
use crate::{Model, Target};

/// The most tokens that one run reads. More would take longer to tune.
const MAX_READ: usize = 64;
/// A cache is a power of two and at least this long, so that most runs find their code compiled.
const MIN_CACHE: usize = 256;

/// A language model on a device, with the cache of one text.
pub struct Generator {
    llama: Arc<Llama>,
    context: usize,
    reader: Plan,
    stepper: Plan,
    /// The latest token and its position. Each step replaces both, without the host.
    token: Buffer,
    position: Buffer,
}

impl Generator {
    /// Loads and compiles a model for a `context` of so many tokens, prompt and answer together,
    /// or for the model's own limit if that is less.
    pub fn load(
        model: &Model,
        target: &Target,
        context: usize,
        sampling: Sampling,
    ) -> Result<Self> {
        let config = Config::read(model)?;
        let context = context.min(config.max_position_embeddings);
        let Some(cache) = context.max(MIN_CACHE).checked_next_power_of_two() else {
            bail!("a context of {context} tokens is too long");
        };
        let llama = Arc::new(Llama::load(config, &Weights::read(model, target)?, cache)?);
        let token = target.device.zeros(DType::U32, [1])?;
        let position = target.device.zeros(DType::I32, [])?;

        let graph = Graph::new();
        let (latest, at) = (graph.buffer(&token), graph.buffer(&position));
        let logits = llama.logits(llama.read(latest, at));
        latest.assign(sampling.pick(logits.flatten(), at)?.cast(DType::U32));
        at.assign(at + 1);
        let stepper = target.compile(&graph)?;

        // Only the cache is kept, so the planner drops all that follows the last layer's write.
        let shared = llama.clone();
        let reader = target.compile_sized(&[("count", 1..=MAX_READ)], move |graph, sizes| {
            let tokens = graph.input("tokens", DType::U32, [sizes["count"]]);
            _ = shared.read(tokens, graph.scalar("position", 0_i32));
        })?;
        Ok(Self { llama, context, reader, stepper, token, position })
    }

    /// Reads `prompt`, and gives the tokens that follow it. They stop after the model's end token,
    /// or when the context is full.
    pub fn generate(&mut self, prompt: &[u32]) -> Result<impl Iterator<Item = Result<u32>>> {
        let Some((&last, earlier)) = prompt.split_last() else { bail!("the prompt is empty") };
        let (len, context, words) = (prompt.len(), self.context, self.llama.config.vocab_size);
        ensure!(
            len < context,
            "the prompt has {len} tokens, and a context of {context} has no room to answer"
        );
        if let Some(token) = prompt.iter().find(|&&token| token as usize >= words) {
            bail!("the prompt has token {token}, and the model only {words} words");
        }
        for (index, tokens) in earlier.chunks(MAX_READ).enumerate() {
            self.reader.write("tokens", tokens)?;
            self.reader.set("position", i32::try_from(index * MAX_READ)?)?;
            self.reader.run()?;
        }
        self.token.write(&[last])?;
        self.position.write(&[i32::try_from(earlier.len())?])?;

        let mut room = context - len;
        Ok(iter::from_fn(move || {
            room = room.checked_sub(1)?;
            let token = self.step();
            if !token.as_ref().is_ok_and(|&token| !self.llama.config.ends_text(token)) {
                room = 0;
            }
            Some(token)
        }))
    }

    /// The plan that makes one token, moved back to the first position so that it has room to run.
    pub fn rewound_stepper(&mut self) -> Result<&mut Plan> {
        self.position.write(&[0])?;
        Ok(&mut self.stepper)
    }

    fn step(&mut self) -> Result<u32> {
        self.stepper.run()?;
        Ok(self.token.read()?[0])
    }
}
