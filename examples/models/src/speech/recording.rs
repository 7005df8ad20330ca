//! Reads a WAV file as one channel of samples.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use hound::{SampleFormat, WavReader};

/// A sound in one channel.
pub struct Recording {
    /// Samples in a second.
    pub rate: u32,
    /// Full scale is from -1 to 1.
    pub samples: Vec<f32>,
}

impl Recording {
    /// Reads a WAV file of integers or floats, and takes the mean of its channels.
    pub fn open(path: &Path) -> Result<Self> {
        Self::decode(path).with_context(|| format!("cannot read {}", path.display()))
    }

    fn decode(path: &Path) -> Result<Self> {
        let reader = WavReader::open(path)?;
        let spec = reader.spec();
        let interleaved: Vec<f32> = match spec.sample_format {
            SampleFormat::Float => reader.into_samples().collect::<Result<_, _>>()?,
            SampleFormat::Int => {
                let full_scale = 2.0_f32.powi(i32::from(spec.bits_per_sample) - 1);
                let scaled = |sample: i32| sample as f32 / full_scale;
                reader.into_samples().map(|it| it.map(scaled)).collect::<Result<_, _>>()?
            }
        };
        ensure!(!interleaved.is_empty(), "it holds no sound");
        ensure!(interleaved.iter().all(|it| it.is_finite()), "it holds a NaN or an infinity");
        let mean = |frame: &[f32]| frame.iter().sum::<f32>() / f32::from(spec.channels);
        let samples = interleaved.chunks(spec.channels.into()).map(mean).collect();
        Ok(Self { rate: spec.sample_rate, samples })
    }
}
