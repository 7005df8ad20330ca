use std::fmt;
use std::str::FromStr;

use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};
use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind};

/// The type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum DType {
    /// One byte: zero is false, anything else true.
    Bool,
    /// `i8`.
    I8,
    /// `i16`.
    I16,
    /// `i32`.
    I32,
    /// `i64`.
    I64,
    /// `u8`.
    U8,
    /// `u16`.
    U16,
    /// `u32`.
    U32,
    /// `u64`.
    U64,
    /// An 8-bit float with 4 exponent bits and no infinity. Casts saturate at ±448.
    F8E4M3,
    /// An 8-bit float with 5 exponent bits. Casts saturate at ±57,344.
    F8E5M2,
    /// IEEE half precision.
    F16,
    /// The upper half of an `f32`.
    BF16,
    /// `f32`.
    F32,
    /// `f64`.
    F64,
    /// A complex number: a pair of `f32`.
    C32,
    /// A complex number: a pair of `f64`.
    C64,
}

use DType::{BF16, Bool, C32, C64, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};

impl DType {
    /// Every type.
    #[rustfmt::skip]
    pub const ALL: &[DType] = &[
        Bool, I8, I16, I32, I64, U8, U16, U32, U64,
        Self::F8E4M3, Self::F8E5M2, F16, BF16, F32, F64, C32, C64,
    ];

    /// The bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            Bool | I8 | U8 | Self::F8E4M3 | Self::F8E5M2 => 1,
            I16 | U16 | F16 | BF16 => 2,
            I32 | U32 | F32 => 4,
            I64 | U64 | F64 | C32 => 8,
            C64 => 16,
        }
    }

    /// Whether this is a signed or unsigned integer.
    pub const fn is_integer(self) -> bool {
        matches!(self, I8 | I16 | I32 | I64 | U8 | U16 | U32 | U64)
    }

    /// Whether this is a real floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F8E4M3 | Self::F8E5M2 | F16 | BF16 | F32 | F64)
    }

    /// Whether this is a complex type.
    pub const fn is_complex(self) -> bool {
        matches!(self, C32 | C64)
    }

    /// The type of a complex number's parts. Any other type is its own.
    pub const fn real(self) -> Self {
        match self {
            C32 => F32,
            C64 => F64,
            other => other,
        }
    }

    /// The real numbers that make one element: two if it is complex.
    #[doc(hidden)]
    pub const fn parts(self) -> usize {
        if self.is_complex() { 2 } else { 1 }
    }

    /// The type that arithmetic on this one is done in: `f32` for the narrower floats.
    pub const fn computed_in(self) -> Self {
        if self.is_float() && self.size() < 4 { F32 } else { self }
    }

    /// The distance from 1 to the next larger number, or 0 for exact types.
    pub const fn epsilon(self) -> f64 {
        match self {
            Self::F8E4M3 => 0.125,
            Self::F8E5M2 => 0.25,
            F16 => 1.0 / 1024.0,
            BF16 => 1.0 / 128.0,
            F32 | C32 => f32::EPSILON as f64,
            F64 | C64 => f64::EPSILON,
            _ => 0.0,
        }
    }

    /// Converts `values` to elements of this type, in the machine's byte order, as a cast would.
    /// A complex element takes two values.
    pub fn encode(self, values: impl IntoIterator<Item = f64>) -> Vec<u8> {
        self.encode_each(&mut values.into_iter())
    }

    /// Not generic, or each caller would compile a loop for each type.
    fn encode_each(self, values: &mut dyn Iterator<Item = f64>) -> Vec<u8> {
        macro_rules! each {
            ($convert:expr) => {
                values.flat_map(|value| $convert(value).to_ne_bytes()).collect()
            };
        }
        match self {
            Bool => each!(|x| u8::from(x != 0.0)),
            I8 => each!(|x| x as i8),
            I16 => each!(|x| x as i16),
            I32 => each!(|x| x as i32),
            I64 => each!(|x| x as i64),
            U8 => each!(|x| x as u8),
            U16 => each!(|x| x as u16),
            U32 => each!(|x| x as u32),
            U64 => each!(|x| x as u64),
            Self::F8E4M3 => each!(|x| F8E4M3::from_f32(rounded_to_odd(x)).to_bits()),
            Self::F8E5M2 => each!(|x| F8E5M2::from_f32(rounded_to_odd(x)).to_bits()),
            F16 => each!(|x| f16::from_f32(rounded_to_odd(x))),
            BF16 => each!(|x| bf16::from_f32(rounded_to_odd(x))),
            F32 | C32 => each!(|x| x as f32),
            F64 | C64 => each!(|x: f64| x),
        }
    }

    /// The reverse of [`encode`](Self::encode). It is exact, except for integers beyond 2⁵³.
    pub fn decode(self, bytes: &[u8]) -> Vec<f64> {
        macro_rules! each {
            ($ty:ty, $convert:expr) => {
                bytes.as_chunks().0.iter().map(|raw| $convert(<$ty>::from_ne_bytes(*raw))).collect()
            };
        }
        match self {
            Bool => each!(u8, |x| f64::from(x != 0)),
            I8 => each!(i8, f64::from),
            I16 => each!(i16, f64::from),
            I32 => each!(i32, f64::from),
            I64 => each!(i64, |x| x as f64),
            U8 => each!(u8, f64::from),
            U16 => each!(u16, f64::from),
            U32 => each!(u32, f64::from),
            U64 => each!(u64, |x| x as f64),
            Self::F8E4M3 => each!(u8, |x| F8E4M3::from_bits(x).to_f64()),
            Self::F8E5M2 => each!(u8, |x| F8E5M2::from_bits(x).to_f64()),
            F16 => each!(f16, |x: f16| x.to_f64_const()),
            BF16 => each!(bf16, |x: bf16| f64::from(x.to_f32())),
            F32 | C32 => each!(f32, f64::from),
            F64 | C64 => each!(f64, f64::from),
        }
    }
}

/// The `f32` that rounds to a narrower float as `value` itself would: a tie only if that is one.
#[inline]
pub fn rounded_to_odd(value: f64) -> f32 {
    let nearest = value as f32;
    let truncated = nearest.to_bits() - u32::from(f64::from(nearest).abs() > value.abs());
    f32::from_bits(truncated | u32::from(f64::from(nearest) != value))
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl FromStr for DType {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.iter().copied().find(|dtype| dtype.to_string() == name).ok_or_else(|| {
            let known: Vec<_> = Self::ALL.iter().map(Self::to_string).collect();
            Error::new(ErrorKind::Type, format!("there is no type `{name}`"))
                .with_help(format!("use one of {}", known.join(", ")))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::DType;

    #[test]
    fn every_type_round_trips_its_name_and_small_values() {
        for &dtype in DType::ALL {
            assert_eq!(dtype.to_string().parse::<DType>().unwrap(), dtype);
            let bytes = dtype.encode([1.0, 0.0]);
            assert_eq!(bytes.len(), 2 * dtype.real().size());
            assert_eq!(dtype.decode(&bytes), [1.0, 0.0]);
        }
    }
}
