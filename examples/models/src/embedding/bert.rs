//! BERT's encoder.

use anyhow::{Result, ensure};
use kernweave::prelude::*;
use serde::Deserialize;

use crate::affine::Affine;
use crate::weights::Weights;

/// What matters of `config.json`.
#[derive(Deserialize)]
pub struct Config {
    pub hidden_size: usize,
    pub max_position_embeddings: usize,
    model_type: String,
    hidden_act: String,
    position_embedding_type: Option<String>,
    intermediate_size: usize,
    layer_norm_eps: f64,
    num_attention_heads: usize,
    num_hidden_layers: usize,
    type_vocab_size: usize,
    vocab_size: usize,
}

pub struct Bert {
    pub config: Config,
    words: Buffer,
    positions: Buffer,
    segments: Buffer,
    norm: Affine,
    layers: Vec<Layer>,
}

struct Layer {
    query_key_value: Affine,
    output: Affine,
    attention_norm: Affine,
    up: Affine,
    down: Affine,
    final_norm: Affine,
}

impl Bert {
    pub fn load(config: Config, weights: &Weights<'_>) -> Result<Self> {
        let (width, heads) = (config.hidden_size, config.num_attention_heads);
        ensure!(
            config.model_type == "bert"
                && config.hidden_act == "gelu"
                && config.position_embedding_type.as_ref().is_none_or(|kind| kind == "absolute"),
            "the model is not a BERT with `gelu` and absolute positions"
        );
        ensure!(width > 0 && width.is_multiple_of(heads), "{heads} heads cannot share {width}");
        let table = |name, rows| {
            weights.upload(&format!("embeddings.{name}_embeddings.weight"), &[rows, width])
        };
        let layers = (0..config.num_hidden_layers).map(|at| Layer::load(&config, weights, at));
        Ok(Self {
            words: table("word", config.vocab_size)?,
            positions: table("position", config.max_position_embeddings)?,
            segments: table("token_type", config.type_vocab_size)?,
            norm: Affine::load(weights, &["embeddings.LayerNorm".into()], width, &[])?,
            layers: layers.collect::<Result<_>>()?,
            config,
        })
    }

    /// The last layer's state of each of `ids`, which is indexed by sentence and token. The tokens
    /// past a sentence's length change no other.
    pub fn encode<'g>(&self, ids: Tensor<'g>, lengths: Tensor<'g>) -> Tensor<'g> {
        let graph = ids.graph();
        let embedded = graph.constant(&self.words).gather(ids, 0)
            + graph.constant(&self.segments).index(0, 0)
            + graph.constant(&self.positions).slice(0, ..ids.shape()[1]);
        let first = self.norm.layer_norm(embedded, self.config.layer_norm_eps);
        self.layers.iter().fold(first, |x, layer| layer.apply(x, lengths, &self.config))
    }
}

impl Layer {
    fn load(config: &Config, weights: &Weights<'_>, index: usize) -> Result<Self> {
        let (width, hidden) = (config.hidden_size, config.intermediate_size);
        let path = |name: &str| format!("encoder.layer.{index}.{name}");
        let one = |name, rows, row| Affine::load(weights, &[path(name)], rows, row);
        let merged = ["query", "key", "value"].map(|name| path(&format!("attention.self.{name}")));
        let (from_width, from_hidden) = (&[width], &[hidden]);
        Ok(Self {
            query_key_value: Affine::load(weights, &merged, width, from_width)?,
            output: one("attention.output.dense", width, from_width)?,
            attention_norm: one("attention.output.LayerNorm", width, &[])?,
            up: one("intermediate.dense", hidden, from_width)?,
            down: one("output.dense", width, from_hidden)?,
            final_norm: one("output.LayerNorm", width, &[])?,
        })
    }

    fn apply<'g>(&self, x: Tensor<'g>, lengths: Tensor<'g>, config: &Config) -> Tensor<'g> {
        const BY_HEAD: [usize; 4] = [0, 2, 1, 3];
        let (shape, heads) = (x.shape(), config.num_attention_heads);
        let [q, k, v] = (self.query_key_value.linear(x))
            .reshape([shape[0], shape[1], 3 * heads, config.hidden_size / heads])
            .permute(BY_HEAD)
            .split(1, [heads; 3]);
        let seen = q.attention(k, v, Attention::new().key_len(lengths));
        let seen = seen.permute(BY_HEAD).reshape(shape);
        let eps = config.layer_norm_eps;
        let x = self.attention_norm.layer_norm(self.output.linear(seen) + x, eps);
        self.final_norm.layer_norm(self.down.linear(self.up.linear(x).gelu()) + x, eps)
    }
}
