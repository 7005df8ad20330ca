//! Speech as Whisper's encoder hears it: one graph from samples to hidden states.

mod mel;
mod recording;
mod reference;
mod whisper;

use anyhow::{Result, ensure};
use kernweave::prelude::*;
use mel::Mel;
pub use recording::Recording;
pub use reference::Reference;
use whisper::Whisper;

use crate::weights::Weights;
use crate::{Model, Target, read_json};

/// A speech encoder on a device.
pub struct Listener {
    plan: Plan,
    rate: u32,
    chunk_samples: usize,
    width: usize,
}

impl Listener {
    /// Loads and compiles the encoder of a Whisper.
    pub fn load(model: &Model, target: &Target) -> Result<Self> {
        let config = read_json(&model.file("config.json")?)?;
        let front_end = read_json(&model.file("preprocessor_config.json")?)?;
        let whisper = Whisper::load(config, &Weights::read(model, target)?)?;
        let mel = Mel::new(front_end, whisper.spectrogram_shape(), &target.device)?;

        let graph = Graph::new();
        let samples = graph.input("samples", DType::F32, [mel.config.samples()]);
        let states = whisper.encode(mel.spectrogram(samples).cast(target.dtype));
        graph.output("states", states.cast(DType::F32));
        Ok(Self {
            plan: target.compile(&graph)?,
            rate: mel.config.sampling_rate.into(),
            chunk_samples: mel.config.samples(),
            width: whisper.config.d_model,
        })
    }

    /// Its one plan.
    pub fn plan(&mut self) -> &mut Plan {
        &mut self.plan
    }

    /// A state for every 20 ms. The model hears chunks of 30 s apart, and silence fills the last.
    pub fn encode(&mut self, recording: &Recording) -> Result<Vec<Vec<f32>>> {
        let (given, rate) = (recording.rate, self.rate);
        ensure!(
            given == rate,
            "the sound is sampled at {given} Hz, and the model takes {rate} Hz; \
             convert it, as with `ffmpeg -i IN.wav -ar {rate} OUT.wav`"
        );
        let mut states = Vec::new();
        for chunk in recording.samples.chunks(self.chunk_samples) {
            let mut samples = chunk.to_vec();
            samples.resize(self.chunk_samples, 0.0);
            self.plan.write("samples", &samples)?;
            self.plan.run()?;
            states.extend(self.plan.read("states")?.chunks(self.width).map(<[f32]>::to_vec));
        }
        Ok(states)
    }
}
