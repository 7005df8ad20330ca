//! Whisper's encoder.

use anyhow::{Result, ensure};
use kernweave::prelude::*;
use serde::Deserialize;

use crate::affine::Affine;
use crate::weights::Weights;

/// PyTorch's default. The configuration has none.
const NORM_EPS: f64 = 1e-5;
const TAPS: usize = 3;
const FRAMES_PER_STATE: usize = 2;

/// What matters of `config.json`.
#[derive(Deserialize)]
pub struct Config {
    pub d_model: usize,
    model_type: String,
    activation_function: String,
    encoder_attention_heads: usize,
    encoder_ffn_dim: usize,
    encoder_layers: usize,
    max_source_positions: usize,
    num_mel_bins: usize,
}

pub struct Whisper {
    pub config: Config,
    convolutions: [Affine; 2],
    positions: Buffer,
    layers: Vec<Layer>,
    norm: Affine,
}

struct Layer {
    attention_norm: Affine,
    query: Affine,
    /// It has no bias, which the softmax would cancel.
    key: Buffer,
    value: Affine,
    output: Affine,
    mlp_norm: Affine,
    up: Affine,
    down: Affine,
}

impl Whisper {
    pub fn load(config: Config, weights: &Weights<'_>) -> Result<Self> {
        let (width, heads) = (config.d_model, config.encoder_attention_heads);
        ensure!(
            config.model_type == "whisper" && config.activation_function == "gelu",
            "the model is not a Whisper with `gelu`"
        );
        ensure!(width > 0 && width.is_multiple_of(heads), "{heads} heads cannot share {width}");
        let path = |name: &str| format!("model.encoder.{name}");
        let one = |name, row: &[usize]| Affine::load(weights, &[path(name)], width, row);
        let positions = [config.max_source_positions, width];
        let layers = (0..config.encoder_layers).map(|at| Layer::load(&config, weights, at));
        Ok(Self {
            convolutions: [
                one("conv1", &[config.num_mel_bins, TAPS])?,
                one("conv2", &[width, TAPS])?,
            ],
            positions: weights.upload(&path("embed_positions.weight"), &positions)?,
            layers: layers.collect::<Result<_>>()?,
            norm: one("layer_norm", &[])?,
            config,
        })
    }

    /// The bands and the frames that it takes.
    pub fn spectrogram_shape(&self) -> [usize; 2] {
        [self.config.num_mel_bins, self.config.max_source_positions * FRAMES_PER_STATE]
    }

    /// The last layer's states, one in each row.
    pub fn encode<'g>(&self, spectrogram: Tensor<'g>) -> Tensor<'g> {
        let ([first, second], padded) = (&self.convolutions, Conv::new().pad([TAPS / 2]));
        let x = first.conv1d(spectrogram.insert_axis(0), padded).gelu();
        let x = second.conv1d(x, padded.stride([FRAMES_PER_STATE])).gelu();
        let x = x.index(0, 0).t() + x.graph().constant(&self.positions);
        let x = self.layers.iter().fold(x, |x, layer| layer.apply(x, &self.config));
        self.norm.layer_norm(x, NORM_EPS)
    }
}

impl Layer {
    fn load(config: &Config, weights: &Weights<'_>, index: usize) -> Result<Self> {
        let (width, hidden) = (config.d_model, config.encoder_ffn_dim);
        let path = |name: &str| format!("model.encoder.layers.{index}.{name}");
        let one = |name, rows, row: &[usize]| Affine::load(weights, &[path(name)], rows, row);
        Ok(Self {
            attention_norm: one("self_attn_layer_norm", width, &[])?,
            query: one("self_attn.q_proj", width, &[width])?,
            key: weights.upload(&path("self_attn.k_proj.weight"), &[width, width])?,
            value: one("self_attn.v_proj", width, &[width])?,
            output: one("self_attn.out_proj", width, &[width])?,
            mlp_norm: one("final_layer_norm", width, &[])?,
            up: one("fc1", hidden, &[width])?,
            down: one("fc2", width, &[hidden])?,
        })
    }

    fn apply<'g>(&self, x: Tensor<'g>, config: &Config) -> Tensor<'g> {
        let x = x + self.attend(self.attention_norm.layer_norm(x, NORM_EPS), config);
        x + self.down.linear(self.up.linear(self.mlp_norm.layer_norm(x, NORM_EPS)).gelu())
    }

    fn attend<'g>(&self, x: Tensor<'g>, config: &Config) -> Tensor<'g> {
        const BY_HEAD: [usize; 4] = [0, 2, 1, 3];
        let heads = config.encoder_attention_heads;
        let split = [1, config.max_source_positions, heads, config.d_model / heads];
        let keys = x.matmul(x.graph().constant(&self.key).t());
        let [q, k, v] = [self.query.linear(x), keys, self.value.linear(x)]
            .map(|projected| projected.reshape(split).permute(BY_HEAD));
        self.output.linear(q.attention(k, v, Attention::new()).permute(BY_HEAD).reshape(x.shape()))
    }
}
