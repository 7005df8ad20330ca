//! Maps elements to unsigned keys of the same width and order, so that code depends on width alone.

use kernweave_provider::DType;
use num_traits::PrimInt;

/// An unsigned integer: an element's bits, a key, or a key above a position.
pub(super) trait Word: PrimInt + Send + Sync + 'static {
    /// The low bits of `value`.
    fn low(value: u128) -> Self;
    fn wide(self) -> u128;
}

macro_rules! words {
    ($($word:ty),+) => {$(
        impl Word for $word {
            #[inline(always)]
            fn low(value: u128) -> Self {
                value as Self
            }

            #[inline(always)]
            fn wide(self) -> u128 {
                self as u128
            }
        }
    )+};
}
words!(u8, u16, u32, u64, u128);

/// The bits that a position has in the low half of the word `W`.
pub(super) const fn position_bits<W>() -> usize {
    4 * size_of::<W>()
}

/// A word that compares by `key`, and then by `position`. No two of a lane are equal, so any sort
/// of them is stable.
#[inline]
pub(super) fn ranked<K: Word, W: Word>(key: K, position: usize) -> W {
    W::low(key.wide() << position_bits::<W>() | position as u128)
}

#[inline]
pub(super) fn key_of<K: Word, W: Word>(ranked: W) -> K {
    K::low(ranked.wide() >> position_bits::<W>())
}

#[inline]
pub(super) fn position_of<W: Word>(ranked: W) -> usize {
    (ranked & (W::max_value() >> position_bits::<W>())).wide() as usize
}

/// The order of one type, as masks. A mask is zero for the types that it does not apply to.
#[derive(Clone, Copy)]
pub(super) struct Keys<K> {
    integer_sign: K,
    float_sign: K,
    magnitude: K,
    /// Greater magnitudes tie for the last place: every NaN, or every byte that means `true`.
    greatest: K,
}

impl<K: Word> Keys<K> {
    pub fn of(dtype: DType) -> Self {
        let sign = 1 << (8 * dtype.size() - 1);
        let float = |greatest| [0, sign, sign - 1, greatest];
        let masks = match dtype {
            DType::Bool => [0, 0, 0xff, 0],
            DType::I8 | DType::I16 | DType::I32 | DType::I64 => [sign, 0, 0, 0],
            DType::F8E4M3 => float(0x7e),
            DType::F8E5M2 => float(0x7c),
            DType::F16 => float(half::f16::INFINITY.to_bits().into()),
            DType::BF16 => float(half::bf16::INFINITY.to_bits().into()),
            DType::F32 => float(f32::INFINITY.to_bits().into()),
            DType::F64 => float(f64::INFINITY.to_bits().into()),
            _ => [0; 4],
        };
        let [integer_sign, float_sign, magnitude, greatest] = masks.map(K::low);
        Self { integer_sign, float_sign, magnitude, greatest }
    }

    /// Both zeros have one key.
    #[inline]
    pub fn key(self, bits: K) -> K {
        let magnitude = bits & self.magnitude;
        let is_negative = (bits & self.float_sign != K::zero()) & (magnitude != K::zero());
        let key = if is_negative { !bits } else { (bits ^ self.integer_sign) | self.float_sign };
        if magnitude > self.greatest { K::max_value() } else { key }
    }

    /// An element that has this `key`.
    #[inline]
    pub fn bits(self, key: K) -> K {
        let is_negative = !key & self.float_sign != K::zero();
        if is_negative { !key } else { key ^ self.integer_sign ^ self.float_sign }
    }

    /// The keys that elements with different bits share.
    pub fn shared(self) -> impl Iterator<Item = K> {
        let zero = (self.float_sign != K::zero()).then_some(self.float_sign);
        zero.into_iter().chain((self.magnitude != K::zero()).then(K::max_value))
    }
}
