//! Whisper's front end, from samples to a log-mel spectrogram.

use std::f64::consts::TAU;

use anyhow::{Result, ensure};
use kernweave::prelude::*;
use serde::Deserialize;

/// The filters end here at any sampling rate.
const TOP_HERTZ: f64 = 8000.0;
/// Slaney's mel scale is linear up to this point, and logarithmic above it.
const KNEE_HERTZ: f64 = 1000.0;
const KNEE_MELS: f64 = 15.0;

/// What matters of `preprocessor_config.json`. Its sizes are narrow, so that no product overflows.
#[derive(Deserialize)]
pub struct Config {
    pub sampling_rate: u16,
    /// In seconds.
    chunk_length: u16,
    feature_size: u16,
    hop_length: u16,
    n_fft: u16,
}

impl Config {
    /// How many the model hears at once.
    pub fn samples(&self) -> usize {
        usize::from(self.chunk_length) * usize::from(self.sampling_rate)
    }
}

pub struct Mel {
    pub config: Config,
    window: Buffer,
    /// By band and bin.
    filters: Buffer,
}

impl Mel {
    /// For a model that takes a spectrogram of this shape.
    pub fn new(config: Config, [bands, frames]: [usize; 2], device: &Device) -> Result<Self> {
        let len = usize::from(config.n_fft);
        ensure!(
            usize::from(config.feature_size) == bands
                && config.samples().checked_div(config.hop_length.into()) == Some(frames),
            "preprocessor_config.json does not give the model's {bands} bands of {frames} frames"
        );
        let hann = |at| (0.5 - 0.5 * (TAU * at as f64 / len as f64).cos()) as f32;
        let bin_hertz = |bin| bin as f64 * f64::from(config.sampling_rate) / len as f64;
        let bins = Vec::from_iter((0..=len / 2).map(bin_hertz));
        Ok(Self {
            window: device.upload(&Vec::from_iter((0..len).map(hann)), [len])?,
            filters: device.upload(&triangles(bands, &bins), [bands, bins.len()])?,
            config,
        })
    }

    /// Indexed by band and frame. It is in f32 for every model, since the powers span more than f16.
    pub fn spectrogram<'g>(&self, samples: Tensor<'g>) -> Tensor<'g> {
        let (graph, len) = (samples.graph(), self.config.n_fft.into());
        let hop = self.config.hop_length.into();
        // Each frame is centred on a multiple of the hop. Whisper drops the one on the very end.
        let frames = (samples.pad([[len / 2; 2]], Padding::Reflect))
            .sliding_window_view([len], [0])
            .step_by(0, hop)
            .slice(0, ..samples.len() / hop);
        let magnitudes = (frames * graph.constant(&self.window)).rfft([1]).abs();
        let powers = graph.constant(&self.filters).matmul((magnitudes * magnitudes).t());
        let bels = powers.maximum(1e-10).log10();
        // The model was trained on a range of 80 dB, brought to about -1..1.
        (bels.maximum(bels.max_all() - 8.0) + 4.0) / 4.0
    }
}

/// Filters of unit area, evenly spaced in mels, at the frequencies of the `bins`.
fn triangles(bands: usize, bins: &[f64]) -> Vec<f32> {
    let mels_per_log = 27.0 / 6.4_f64.ln();
    let top_mels = KNEE_MELS + (TOP_HERTZ / KNEE_HERTZ).ln() * mels_per_log;
    let corner = |at: usize| match top_mels * at as f64 / (bands + 1) as f64 {
        mels @ ..KNEE_MELS => KNEE_HERTZ * mels / KNEE_MELS,
        mels => KNEE_HERTZ * ((mels - KNEE_MELS) / mels_per_log).exp(),
    };
    let triangle = |band| {
        let [low, peak, high] = [band, band + 1, band + 2].map(corner);
        bins.iter().map(move |hertz| {
            let height = f64::min((hertz - low) / (peak - low), (high - hertz) / (high - peak));
            (height.max(0.0) * 2.0 / (high - low)) as f32
        })
    };
    (0..bands).flat_map(triangle).collect()
}
