//! A result in a few lines.

use kernweave::{Buffer, DType, Result};
use kernweave_formats::Array;

const SHOWN: usize = 8;
/// Elements are widened this many at a time, which stay in the cache.
const BLOCK: usize = 1 << 12;

/// The type, the shape, the range and mean, and the first values.
pub fn summary(name: &str, buffer: &Buffer) -> Result<String> {
    let (dtype, len) = (buffer.dtype(), buffer.len());
    let mut text = format!("{name}: {dtype}{:?}", buffer.shape());
    if len > 1 {
        text += &format!("\n  {}", statistics(buffer)?);
    }
    if len > 0 {
        let bytes = buffer.region(..len.min(SHOWN)).read_bytes()?;
        let first: Vec<_> = bytes.chunks(dtype.size()).map(|bytes| element(dtype, bytes)).collect();
        let rest = if len > SHOWN { ", …" } else { "" };
        text += &format!("\n  values {}{rest}", first.join(", "));
    }
    Ok(text)
}

fn statistics(buffer: &Buffer) -> Result<String> {
    let dtype = buffer.dtype();
    let (mut min, mut max, mut sum, mut nans) = (f64::INFINITY, f64::NEG_INFINITY, 0.0, 0);
    for piece in Array::pieces_of(buffer) {
        for block in piece?.bytes.chunks(BLOCK * dtype.size()) {
            let mut values = dtype.decode(block);
            if dtype.is_complex() {
                values = values.chunks(2).map(|parts| parts[0].hypot(parts[1])).collect();
            }
            for value in values {
                if value.is_nan() {
                    nans += 1;
                } else {
                    (min, max, sum) = (min.min(value), max.max(value), sum + value);
                }
            }
        }
    }
    let count = buffer.len() - nans;
    let [min, max, mean] =
        if count > 0 { [min, max, sum / count as f64] } else { [f64::NAN; 3] }.map(number);
    let of = if dtype.is_complex() { " (of the magnitudes)" } else { "" };
    let apart = if nans > 0 { format!(", apart from {nans} NaN") } else { String::new() };
    Ok(format!("min {min}, max {max}, mean {mean}{of}{apart}"))
}

fn element(dtype: DType, bytes: &[u8]) -> String {
    let parts = dtype.decode(bytes);
    // An `f64` cannot hold every 64-bit integer.
    match (dtype, bytes.try_into()) {
        (DType::I64, Ok(bytes)) => i64::from_ne_bytes(bytes).to_string(),
        (DType::U64, Ok(bytes)) => u64::from_ne_bytes(bytes).to_string(),
        (DType::Bool, _) => (parts[0] != 0.0).to_string(),
        (DType::C32 | DType::C64, _) => {
            let sign = if parts[1] < 0.0 { '-' } else { '+' };
            format!("{}{sign}{}i", number(parts[0]), number(parts[1].abs()))
        }
        _ => number(parts[0]),
    }
}

/// Whole numbers in full, and others to six significant digits.
fn number(value: f64) -> String {
    if value.fract() == 0.0 && value.abs() < 1e15 {
        return value.to_string();
    }
    let rounded: f64 = format!("{value:.5e}").parse().unwrap_or(value);
    if (1e-4..1e6).contains(&rounded.abs()) { rounded.to_string() } else { format!("{rounded:e}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(dtype: DType, shape: &[usize], values: &[f64]) -> String {
        let cache = tempfile::tempdir().unwrap();
        let device = kernweave::Device::builder().cache(cache.path()).open("check").unwrap();
        let array = Array::from_values(dtype, shape, values.to_vec());
        summary("y", &array.upload(&device).unwrap()).unwrap()
    }

    #[test]
    fn nans_are_counted_and_not_hidden() {
        assert_eq!(
            of(DType::F32, &[3], &[0.1, f64::NAN, 2.0]),
            "y: f32[3]\n  min 0.1, max 2, mean 1.05, apart from 1 NaN\n  values 0.1, NaN, 2"
        );
    }

    #[test]
    fn empty_and_single_results_have_no_statistics() {
        assert_eq!(of(DType::F32, &[0, 3], &[]), "y: f32[0, 3]");
        assert_eq!(of(DType::C32, &[], &[1.0, -2e-7]), "y: c32[]\n  values 1-2e-7i");
    }
}
