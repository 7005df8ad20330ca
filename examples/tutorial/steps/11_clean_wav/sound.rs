//! Reads, writes and synthesises recordings.

use std::f64::consts::TAU;
use std::path::Path;

use anyhow::{Result, ensure};
use hound::{SampleFormat, WavReader, WavSpec, WavWriter};
use kernweave_tutorial::normal;

const RATE: u32 = 44_100;
const SECONDS: u32 = 2;

pub struct Sound {
    /// Frames in a second.
    pub rate: u32,
    pub channels: usize,
    /// From -1 to 1, frame by frame.
    pub samples: Vec<f32>,
}

impl Sound {
    pub fn frames(&self) -> usize {
        self.samples.len() / self.channels
    }

    pub fn read(path: &Path) -> Result<Self> {
        let reader = WavReader::open(path)?;
        let spec = reader.spec();
        let samples: Result<Vec<f32>, _> = match spec.sample_format {
            SampleFormat::Float => reader.into_samples().collect(),
            SampleFormat::Int => {
                let full = 2.0_f32.powi(i32::from(spec.bits_per_sample) - 1);
                reader
                    .into_samples::<i32>()
                    .map(|sample| sample.map(|it| it as f32 / full))
                    .collect()
            }
        };
        let sound =
            Self { rate: spec.sample_rate, channels: spec.channels.into(), samples: samples? };
        ensure!(sound.frames() > 0, "it holds no sound");
        Ok(sound)
    }

    /// With 16 bits a sample.
    pub fn write(&self, path: &Path) -> Result<()> {
        let spec = WavSpec {
            channels: self.channels.try_into()?,
            sample_rate: self.rate,
            bits_per_sample: 16,
            sample_format: SampleFormat::Int,
        };
        let mut writer = WavWriter::create(path, spec)?;
        self.samples
            .iter()
            .try_for_each(|sample| writer.write_sample((sample * 32_768.0) as i16))?;
        Ok(writer.finalize()?)
    }

    /// A major chord, in one channel.
    pub fn chord() -> Vec<f64> {
        tones(&[(440.0, 0.15), (554.0, 0.15), (659.0, 0.15)])
    }

    /// The [chord](Self::chord), under hum, a whistle and hiss.
    pub fn noisy_chord() -> Self {
        let (chord, tones) = (Self::chord(), tones(&[(50.0, 0.2), (100.0, 0.1), (9000.0, 0.1)]));
        let hiss = normal(chord.len(), 0);
        let sample = |at: usize| (chord[at] + tones[at]) as f32 + 0.03 * hiss[at];
        Self { rate: RATE, channels: 1, samples: (0..chord.len()).map(sample).collect() }
    }
}

/// The sum of sine waves, each with its frequency and amplitude.
fn tones(waves: &[(f64, f64)]) -> Vec<f64> {
    let at = |time: f64| waves.iter().map(|(hertz, size)| size * (TAU * hertz * time).sin()).sum();
    (0..RATE * SECONDS).map(|frame| at(f64::from(frame) / f64::from(RATE))).collect()
}
