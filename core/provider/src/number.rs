use std::fmt;
use std::hash::{Hash, Hasher};

/// A literal. It has no type of its own, and takes that of the tensor that it meets.
///
/// Two floats are equal when their bits are, so that literals can key a cache.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Number {
    /// `true` or `false`.
    Bool(bool),
    /// Any signed or unsigned integer.
    Int(i128),
    /// Any real number.
    Float(f64),
}

impl Number {
    /// The nearest `f64`.
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Bool(value) => value.into(),
            Self::Int(value) => value as f64,
            Self::Float(value) => value,
        }
    }

    /// The value as an integer, if it is a whole number.
    pub fn to_integer(self) -> Option<i128> {
        match self {
            Self::Bool(value) => Some(value.into()),
            Self::Int(value) => Some(value),
            Self::Float(value) => (value.fract() == 0.0).then_some(value as i128),
        }
    }

    fn bits(self) -> (u8, i128) {
        match self {
            Self::Bool(value) => (0, value.into()),
            Self::Int(value) => (1, value),
            Self::Float(value) => (2, value.to_bits().into()),
        }
    }
}

impl PartialEq for Number {
    fn eq(&self, other: &Self) -> bool {
        self.bits() == other.bits()
    }
}

impl Eq for Number {}

impl Hash for Number {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.bits().hash(state);
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => write!(f, "{value}"),
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
        }
    }
}

macro_rules! number_from {
    ($variant:ident as $held:ty: $($ty:ty),*) => {$(
        impl From<$ty> for Number {
            fn from(value: $ty) -> Self {
                Self::$variant(value as $held)
            }
        }
    )*};
}

number_from!(Bool as bool: bool);
number_from!(Int as i128: i8, i16, i32, i64, i128, isize, u8, u16, u32, u64, usize);
number_from!(Float as f64: f32, f64);
