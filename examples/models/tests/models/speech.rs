//! A Whisper of two layers with random weights, which hears a second at a time.

use std::fs;
use std::path::Path;

use anyhow::Result;
use hound::{Sample, SampleFormat, WavSpec, WavWriter};
use kernweave::prelude::*;
use kernweave_models::Target;
use kernweave_models::speech::{Listener, Recording, Reference};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::{assert_refused, device, model};

// These are built in, since the tests also run where the repository is not.
const WEIGHTS: &[u8] = include_bytes!("../../fixtures/toy_whisper.safetensors");
const STATES: &str = include_str!("../../fixtures/toy_states.json");
const SOUND: &[u8] = include_bytes!("../../fixtures/vowel.wav");

/// One object serves as both configurations, since their keys differ.
fn toy_whisper(dtype: DType, changes: Value) -> Result<Listener> {
    let mut config = serde_json::from_str::<Value>(STATES)?["config"].take();
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let folder = tempdir()?;
    fs::write(folder.path().join("model.safetensors"), WEIGHTS)?;
    for name in ["config.json", "preprocessor_config.json"] {
        fs::write(folder.path().join(name), config.to_string())?;
    }
    Listener::load(&model(&folder), &Target::new(device(), dtype)?)
}

fn open(bytes: &[u8]) -> Result<Recording> {
    let folder = tempdir()?;
    fs::write(folder.path().join("a.wav"), bytes)?;
    Recording::open(&folder.path().join("a.wav"))
}

fn saved<S: Sample + Copy>(
    sample_format: SampleFormat,
    bits_per_sample: u16,
    channels: u16,
    samples: &[S],
) -> Result<Recording> {
    let spec = WavSpec { channels, sample_rate: 16_000, bits_per_sample, sample_format };
    let mut bytes = std::io::Cursor::new(Vec::new());
    let mut writer = WavWriter::new(&mut bytes, spec)?;
    samples.iter().try_for_each(|&sample| writer.write_sample(sample))?;
    writer.finalize()?;
    open(bytes.get_ref())
}

#[test]
fn a_sound_of_a_chunk_and_a_half_has_the_states_that_transformers_gives() {
    let (reference, sound): (Reference, _) =
        (serde_json::from_str(STATES).unwrap(), open(SOUND).unwrap());
    for (dtype, tolerance) in [(DType::F32, 1e-4), (DType::F16, 1e-2)] {
        let mut listener = toy_whisper(dtype, json!({})).unwrap();
        reference.check(&listener.encode(&sound).unwrap(), tolerance).unwrap();

        let late = Recording { samples: [&[0.0; 40], &sound.samples[..]].concat(), ..sound };
        let states = listener.encode(&late).unwrap();
        assert_refused(reference.check(&states, tolerance), "relative error");
        assert_refused(listener.encode(&Recording { rate: 44_100, ..late }), "44100 Hz");
    }
}

#[test]
fn a_foreign_model_or_a_front_end_that_does_not_fit_is_refused() {
    for (changes, problem) in [
        (json!({ "model_type": "bert" }), "not a Whisper"),
        (json!({ "encoder_attention_heads": 0 }), "0 heads"),
        (json!({ "encoder_layers": 3 }), "has no `model.encoder.layers.2."),
        (json!({ "feature_size": 128 }), "80 bands of 100 frames"),
        (json!({ "hop_length": 0 }), "80 bands of 100 frames"),
    ] {
        assert_refused(toy_whisper(DType::F32, changes), problem);
    }
}

#[test]
fn integers_of_any_width_and_floats_become_the_mean_of_their_channels() {
    for bits in [8, 16, 24, 32] {
        let eighths = [-8, 0, 1, 3].map(|eighths: i32| eighths << (bits - 4));
        assert_eq!(saved(SampleFormat::Int, bits, 2, &eighths).unwrap().samples, [-0.5, 0.25]);
    }
    let floats = [0.25_f32, -1.0, 0.0];
    assert_eq!(saved(SampleFormat::Float, 32, 1, &floats).unwrap().samples, floats);
    assert_eq!(saved(SampleFormat::Float, 32, 3, &floats).unwrap().samples, [-0.25]);
}

#[test]
fn a_missing_truncated_or_empty_recording_is_refused() {
    assert_refused(Recording::open(Path::new("absent.wav")), "absent.wav");
    for len in [0, 3, 30, SOUND.len() / 2] {
        assert_refused(open(&SOUND[..len]), "a.wav");
    }
    assert_refused(saved::<i16>(SampleFormat::Int, 16, 1, &[]), "no sound");
    assert_refused(saved(SampleFormat::Float, 32, 1, &[0.0, f32::NAN]), "NaN");
}
