//! Random numbers that `sizes_peer.py` draws too, so that both sides get the same work.

use std::ops::RangeInclusive;

use kernweave::{Buffer, DType, Device, Result};
use rayon::prelude::*;

/// The number at place `at` of the sequence `seed`.
fn bits(seed: usize, at: usize) -> u32 {
    let mix = |x: u32| (x ^ (x >> 16)).wrapping_mul(0x045d_9f3b);
    let mixed = mix(mix(mix(seed as u32).wrapping_add(at as u32)));
    mixed ^ (mixed >> 16)
}

pub fn within(range: RangeInclusive<usize>, seed: usize, at: usize) -> usize {
    range.start() + bits(seed, at) as usize % (range.end() - range.start() + 1)
}

/// Values that are spread evenly over `-reach..reach`.
pub fn uniform(
    device: &Device,
    dtype: DType,
    shape: &[usize],
    reach: f64,
    seed: usize,
) -> Result<Buffer> {
    let value = |at| reach * (f64::from(bits(seed, at)) / f64::from(1_u32 << 31) - 1.0);
    let values: Vec<_> = (0..shape.iter().product()).into_par_iter().map(value).collect();
    device.upload_bytes(&dtype.encode(values), dtype, shape)
}
