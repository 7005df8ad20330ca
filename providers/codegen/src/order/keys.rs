//! Unsigned keys that ascend in the order that is wanted.
//!
//! Equal keys can stand for different bits, as for -0 and 0. So kernels move an element's own bits,
//! and make its key where they need it.

use kernweave_jit::build::{Builder, IntoValue, Value};
use kernweave_jit::ir::{Scalar, Type};

/// The bits that a pass of a radix sort orders by, and the values that they can have.
pub(super) const DIGIT_BITS: usize = 8;
pub(super) const RADIX: usize = 1 << DIGIT_BITS;

#[derive(Clone, Copy)]
pub(super) struct Keys {
    ty: Type,
    bits: usize,
    is_signed: bool,
    descending: bool,
}

impl Keys {
    pub fn new(ty: Type, descending: bool) -> Self {
        Self { ty, bits: 8 * ty.bytes(), is_signed: ty.is_signed(), descending }
    }

    /// For integers that are known to lie in `0..end`.
    pub fn below(self, end: usize) -> Self {
        let bits = end.max(2).next_power_of_two().ilog2() as usize;
        if bits < self.bits { Self { bits, is_signed: false, ..self } } else { self }
    }

    /// For what [`key`](Self::key) gives.
    pub fn of_keys(self) -> Self {
        Self { ty: self.word(), is_signed: false, descending: false, ..self }
    }

    pub fn bits(self) -> usize {
        self.bits
    }

    pub fn digits(self) -> usize {
        self.bits.div_ceil(DIGIT_BITS)
    }

    /// The type of keys, and of elements' bits.
    pub fn word(self) -> Type {
        if self.bits > 32 { Type::U64 } else { Type::U32 }
    }

    pub fn bits_of(self, element: Value<'_>) -> Value<'_> {
        let bits =
            if self.ty == Type::Bool { element } else { element.bitcast(self.ty.unsigned()) };
        let word = bits.cast(self.word());
        // The tuner times a kernel on numbers that keep to no bound.
        if self.bits < 8 * self.ty.bytes() { word & self.mask() } else { word }
    }

    pub fn element(self, bits: Value<'_>) -> Value<'_> {
        if self.ty == Type::Bool {
            bits.ne(0)
        } else {
            bits.cast(self.ty.unsigned()).bitcast(self.ty)
        }
    }

    pub fn key(self, bits: Value<'_>) -> Value<'_> {
        let (sign, all) = (self.sign().like(bits), self.mask().like(bits));
        let (negative, flipped) = (bits.ge(sign), if self.descending { all } else { 0.like(bits) });
        if !self.ty.is_float() {
            return bits ^ if self.is_signed { sign ^ flipped } else { flipped };
        }
        // Magnitudes count from the middle, up or down, so both zeros have the same key.
        let magnitude = bits & (self.sign() - 1);
        let is_below = if self.descending { bits.lt(sign) } else { negative };
        let key = is_below.select(sign - magnitude, sign + magnitude);
        magnitude.gt(self.greatest_magnitude()).select(all ^ flipped, key)
    }

    /// Whether any key stands for different bits.
    pub fn can_be_shared(self) -> bool {
        self.ty.is_float()
    }

    /// Whether these are the bits of -0 or of a NaN.
    pub fn shares_its_key(self, bits: Value<'_>) -> Value<'_> {
        if !self.can_be_shared() {
            return bits.builder().constant(false.into());
        }
        bits.eq(self.sign()) | (bits & (self.sign() - 1)).gt(self.greatest_magnitude())
    }

    /// A key that [the bits come back from](Self::bits_of_distinct). It has the right order among
    /// those that share no key, and [the last](Self::last).
    pub fn distinct(self, bits: Value<'_>) -> Value<'_> {
        if !self.can_be_shared() {
            return self.key(bits);
        }
        bits ^ self.flips(bits.ge(self.sign()))
    }

    pub fn bits_of_distinct(self, key: Value<'_>) -> Value<'_> {
        if !self.can_be_shared() {
            return self.key(key);
        }
        key ^ self.flips(if self.descending { key.ge(self.sign()) } else { key.lt(self.sign()) })
    }

    /// The bits in which a float differs from its distinct key.
    fn flips(self, is_negative: Value<'_>) -> Value<'_> {
        let flipped = if self.descending { self.mask() } else { 0 };
        let of_negative = is_negative.builder().integer(self.word(), self.mask() ^ flipped);
        is_negative.select(of_negative, self.sign() ^ flipped)
    }

    /// One of a key's digits, from the least significant.
    pub fn digit<'b>(self, bits: Value<'b>, nth: Value<'b>) -> Value<'b> {
        let shift = nth.cast(self.word()) * DIGIT_BITS;
        (self.key(bits) >> shift).cast(Type::U32) % RADIX
    }

    /// The bits of an element that no other comes after.
    pub fn last(self, builder: &Builder) -> Value<'_> {
        let bits = match (self.descending, self.ty.is_float(), self.is_signed) {
            (false, false, false) => self.mask(),
            (false, ..) => self.sign() - 1,
            (true, false, false) => 0,
            (true, false, true) => self.sign(),
            (true, true, _) => self.sign() | self.greatest_magnitude(),
        };
        builder.integer(self.word(), bits)
    }

    fn sign(self) -> usize {
        1 << (self.bits - 1)
    }

    fn mask(self) -> usize {
        usize::MAX >> (usize::BITS as usize - self.bits)
    }

    /// The bits above which a float is a NaN. They are the next after the greatest finite value, but E4M3 has no infinity.
    fn greatest_magnitude(self) -> usize {
        let finite = Scalar::from_float(self.ty, self.ty.greatest_float()).bits() as usize;
        finite + usize::from(self.ty != Type::F8E4M3)
    }
}
