//! Takes tensors from safetensors files to a device, in the type that the model runs in.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use kernweave::prelude::*;
use kernweave_formats::{Array, safetensors};
use rayon::prelude::*;

use crate::{Model, Target};

/// Elements are converted through `f64`, this many at a time.
const BLOCK: usize = 1 << 14;

pub struct Weights<'t> {
    pub target: &'t Target,
    path: PathBuf,
    keys: Vec<String>,
}

impl<'t> Weights<'t> {
    pub fn read(model: &Model, target: &'t Target) -> Result<Self> {
        let path = model.weights()?;
        Ok(Self { target, keys: safetensors::keys(&path)?, path })
    }

    pub fn contains(&self, name: &str) -> bool {
        self.keys.iter().any(|key| key == name)
    }

    pub fn values(&self, name: &str, shape: &[usize]) -> Result<Vec<f64>> {
        Ok(self.stored(name, shape)?.values())
    }

    pub fn upload(&self, name: &str, shape: &[usize]) -> Result<Buffer> {
        self.upload_stacked(&[(name.to_owned(), shape[0])], &shape[1..])
    }

    /// Joins tensors, each with its number of rows, along their first axis. Projections of one
    /// input so become one product.
    pub fn upload_stacked(&self, parts: &[(String, usize)], row: &[usize]) -> Result<Buffer> {
        let Target { device, dtype, .. } = self.target;
        let (mut joined, mut all_rows) = (Vec::new(), 0);
        for (name, rows) in parts {
            let Array { dtype: stored, bytes, .. } =
                self.stored(name, &[&[*rows], row].concat())?;
            if stored == *dtype {
                joined.extend(bytes);
            } else {
                let blocks = bytes.par_chunks(BLOCK * stored.size());
                let blocks: Vec<_> =
                    blocks.map(|block| dtype.encode(stored.decode(block))).collect();
                blocks.into_iter().for_each(|block| joined.extend(block));
            }
            all_rows += rows;
        }
        Ok(device.upload_bytes(&joined, *dtype, [&[all_rows], row].concat())?)
    }

    fn stored(&self, name: &str, shape: &[usize]) -> Result<Array> {
        let path = self.path.display();
        ensure!(self.contains(name), "{path} has no `{name}`");
        let array = safetensors::read(&self.path, name)?;
        ensure!(array.shape == shape, "`{name}` in {path} is {:?}, not {shape:?}", array.shape);
        let is_taken = matches!(array.dtype, DType::F32 | DType::F16 | DType::BF16);
        ensure!(is_taken, "`{name}` in {path} is {}, not f32, f16 or bf16", array.dtype);
        Ok(array)
    }
}
