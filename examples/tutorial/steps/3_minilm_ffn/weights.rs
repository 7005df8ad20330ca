//! Reads the block's four tensors from a safetensors file.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use safetensors::{Dtype, SafeTensors};

pub const HIDDEN: usize = 384;
const INTERMEDIATE: usize = 1536;

pub struct FeedForward {
    pub expand: Linear,
    pub project: Linear,
}

/// `x @ weight.T + bias`, with a row of `weight` for each output.
pub struct Linear {
    pub inputs: usize,
    pub outputs: usize,
    pub weight: Vec<f32>,
    pub bias: Vec<f32>,
}

impl FeedForward {
    pub fn read(file: &Path) -> Result<Self> {
        let read = || -> Result<_> { Self::parse(&fs::read(file)?) };
        read().with_context(|| format!("cannot read the weights from {}", file.display()))
    }

    fn parse(bytes: &[u8]) -> Result<Self> {
        let tensors = SafeTensors::deserialize(bytes)?;
        let layer = |name: &str, inputs, outputs| -> Result<_> {
            let prefix = format!("encoder.layer.0.{name}.dense");
            let weight = floats(&tensors, &format!("{prefix}.weight"), &[outputs, inputs])?;
            let bias = floats(&tensors, &format!("{prefix}.bias"), &[outputs])?;
            Ok(Linear { inputs, outputs, weight, bias })
        };
        Ok(Self {
            expand: layer("intermediate", HIDDEN, INTERMEDIATE)?,
            project: layer("output", INTERMEDIATE, HIDDEN)?,
        })
    }
}

fn floats(tensors: &SafeTensors<'_>, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
    let tensor = tensors.tensor(name)?;
    ensure!(
        tensor.dtype() == Dtype::F32 && tensor.shape() == shape,
        "`{name}` is {}{:?}, not F32{shape:?}",
        tensor.dtype(),
        tensor.shape()
    );
    Ok(tensor.data().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect())
}
