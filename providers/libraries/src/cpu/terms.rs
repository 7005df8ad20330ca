//! Converts elements to the two types that running sums are kept in, and back.

use float8::{F8E4M3, F8E5M2};
use half::{bf16, f16};
use kernweave_provider::DType;
use kernweave_provider::host::rounded_to_odd;

use super::lanes::Lane;

/// Fills the terms from a lane, which must have as many elements of the type that it was chosen for.
/// It casts them as `cumsum` does on the way to the given type of result.
pub(super) type Load<S> = unsafe fn(Lane, &mut [S], DType);
/// Rounds sums into a lane that has room for them, and that nothing else touches.
pub(super) type Store<S> = unsafe fn(Lane, &[S]);

/// `f64` for floats. `u64` for integers, since the low bits of a wrapping sum depend on neither its
/// width nor its sign.
pub(super) trait Sum: Copy + Default + Send + Sync + 'static {
    fn plus(self, other: Self) -> Self;
    /// What rounding lost when adding `term` to `self` gave `sum`.
    fn lost(self, term: Self, sum: Self) -> Self;
    fn load(dtype: DType, result: DType) -> Load<Self>;
    fn store(result: DType) -> Store<Self>;
}

macro_rules! load {
    ($element:ty, $convert:expr) => {
        // SAFETY: the promise of whoever calls a `Load`.
        |lane, terms, result| unsafe {
            lane.read::<$element, _>(terms, |_, element| $convert(element, result))
        }
    };
}

macro_rules! store {
    ($convert:expr) => {
        // SAFETY: the promise of whoever calls a `Store`.
        |lane, sums| unsafe { lane.write(sums, $convert) }
    };
}

/// A [`Load`] for any real type, which takes integers through casts and floats through a function.
macro_rules! load_any {
    ($dtype:expr, [$($cast:ty),+], $float:expr) => {
        match $dtype {
            DType::Bool => load!(u8, |x, _| u8::from(x != 0) $(as $cast)+),
            DType::I8 => load!(i8, |x: i8, _| x $(as $cast)+),
            DType::I16 => load!(i16, |x: i16, _| x $(as $cast)+),
            DType::I32 => load!(i32, |x: i32, _| x $(as $cast)+),
            DType::I64 => load!(i64, |x: i64, _| x $(as $cast)+),
            DType::U8 => load!(u8, |x: u8, _| x $(as $cast)+),
            DType::U16 => load!(u16, |x: u16, _| x $(as $cast)+),
            DType::U32 => load!(u32, |x: u32, _| x $(as $cast)+),
            DType::U64 => load!(u64, |x: u64, _| x $(as $cast)+),
            DType::F8E4M3 => load!(u8, |x, to| $float(F8E4M3::from_bits(x).to_f64(), to)),
            DType::F8E5M2 => load!(u8, |x, to| $float(F8E5M2::from_bits(x).to_f64(), to)),
            DType::F16 => load!(f16, |x, to| $float(f64::from(f16::to_f32(x)), to)),
            DType::BF16 => load!(bf16, |x, to| $float(f64::from(bf16::to_f32(x)), to)),
            DType::F32 => load!(f32, |x, to| $float(f64::from(x), to)),
            _ => load!(f64, $float),
        }
    };
}

impl Sum for f64 {
    #[inline]
    fn plus(self, other: Self) -> Self {
        self + other
    }

    #[inline]
    fn lost(self, term: Self, sum: Self) -> Self {
        if sum.is_finite() { term - (sum - self) } else { 0.0 }
    }

    fn load(dtype: DType, result: DType) -> Load<Self> {
        match result {
            DType::F64 => load_any!(dtype, [f64], |x, _| x),
            _ => load_any!(dtype, [f32, f64], |x, _| x),
        }
    }

    fn store(result: DType) -> Store<Self> {
        match result {
            DType::F8E4M3 => store!(|x| F8E4M3::from_f32(rounded_to_odd(x)).to_bits()),
            DType::F8E5M2 => store!(|x| F8E5M2::from_f32(rounded_to_odd(x)).to_bits()),
            DType::F16 => store!(|x| f16::from_f32(rounded_to_odd(x))),
            DType::BF16 => store!(|x| bf16::from_f32(rounded_to_odd(x))),
            DType::F32 => store!(|x| x as f32),
            _ => store!(|x| x),
        }
    }
}

impl Sum for u64 {
    #[inline]
    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }

    #[inline]
    fn lost(self, _: Self, _: Self) -> Self {
        0
    }

    fn load(dtype: DType, _: DType) -> Load<Self> {
        load_any!(dtype, [u64], saturated)
    }

    fn store(result: DType) -> Store<Self> {
        match result.size() {
            1 => store!(|x| x as u8),
            2 => store!(|x| x as u16),
            4 => store!(|x| x as u32),
            _ => store!(|x| x),
        }
    }
}

#[inline]
fn saturated(value: f64, to: DType) -> u64 {
    let unused = 64 - 8 * to.size();
    match to {
        DType::U8 | DType::U16 | DType::U32 | DType::U64 => (value as u64).min(u64::MAX >> unused),
        _ => (value as i64).clamp(i64::MIN >> unused, i64::MAX >> unused) as u64,
    }
}
