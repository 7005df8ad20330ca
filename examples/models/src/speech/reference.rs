//! Compares an encoder's states with those that references.py took from transformers.

use anyhow::{Result, ensure};
use serde::Deserialize;

/// Some of the states of one sound.
#[derive(Deserialize)]
pub struct Reference {
    /// The name of a file beside the reference.
    pub sound: String,
    count: usize,
    positions: Vec<usize>,
    states: Vec<Vec<f32>>,
}

impl Reference {
    /// The largest relative error of a state, which must be within `tolerance`.
    pub fn check(&self, states: &[Vec<f32>], tolerance: f32) -> Result<f32> {
        ensure!(states.len() == self.count, "expected {} states, not {}", self.count, states.len());
        ensure!(
            !self.states.is_empty() && self.states.len() == self.positions.len(),
            "the reference lacks states"
        );
        let mut largest = 0.0;
        for (&at, expected) in self.positions.iter().zip(&self.states) {
            let ours = states.get(at).map_or(&[][..], Vec::as_slice);
            ensure!(ours.len() == expected.len(), "expected {} numbers at {at}", expected.len());
            let distance = ours.iter().zip(expected).map(|(a, b)| a - b).fold(0.0, f32::hypot);
            let error = distance / expected.iter().copied().fold(0.0, f32::hypot);
            ensure!(error <= tolerance, "state {at} has a relative error of {error:.1e}");
            largest = error.max(largest);
        }
        Ok(largest)
    }
}
