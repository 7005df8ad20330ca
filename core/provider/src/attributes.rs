use std::collections::BTreeMap;
use std::fmt;

use crate::{DType, Error, ErrorKind, Number, Result};

/// A setting of an operation that is fixed when the graph is built.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Attribute {
    /// A number or a flag.
    Number(Number),
    /// A list of integers, such as a shape or axes.
    List(Vec<i64>),
    /// An element type.
    DType(DType),
    /// A word or an equation.
    Text(String),
}

impl<T: Into<Number>> From<T> for Attribute {
    fn from(value: T) -> Self {
        Self::Number(value.into())
    }
}

impl From<Vec<i64>> for Attribute {
    fn from(list: Vec<i64>) -> Self {
        Self::List(list)
    }
}

impl<const N: usize> From<[i64; N]> for Attribute {
    fn from(list: [i64; N]) -> Self {
        Self::List(list.into())
    }
}

impl From<DType> for Attribute {
    fn from(dtype: DType) -> Self {
        Self::DType(dtype)
    }
}

impl From<&str> for Attribute {
    fn from(text: &str) -> Self {
        Self::Text(text.to_owned())
    }
}

impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => write!(f, "{number}"),
            Self::List(list) => write!(f, "{list:?}"),
            Self::DType(dtype) => write!(f, "{dtype}"),
            Self::Text(text) => write!(f, "{text:?}"),
        }
    }
}

/// The named attributes of one call. The typed getters fail with a message fit for the user.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[must_use]
pub struct Attributes(BTreeMap<String, Attribute>);

impl Attributes {
    /// No attributes.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets `name`, replacing an earlier value.
    pub fn with(mut self, name: &str, value: impl Into<Attribute>) -> Self {
        self.0.insert(name.to_owned(), value.into());
        self
    }

    /// The attribute `name`, if it is set.
    pub fn get(&self, name: &str) -> Option<&Attribute> {
        self.0.get(name)
    }

    /// Every attribute, in order of name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Attribute)> {
        self.0.iter().map(|(name, value)| (name.as_str(), value))
    }

    /// The flag `name`.
    pub fn flag(&self, name: &str) -> Result<bool> {
        self.typed(name, "true or false", |value| match value {
            Attribute::Number(Number::Bool(flag)) => Some(*flag),
            _ => None,
        })
    }

    /// The integer `name`.
    pub fn integer(&self, name: &str) -> Result<i64> {
        self.typed(name, "an integer", |value| match value {
            Attribute::Number(Number::Int(integer)) => i64::try_from(*integer).ok(),
            _ => None,
        })
    }

    /// The real number `name`.
    pub fn float(&self, name: &str) -> Result<f64> {
        self.typed(name, "a number", |value| match value {
            Attribute::Number(Number::Bool(_)) => None,
            Attribute::Number(number) => Some(number.to_f64()),
            _ => None,
        })
    }

    /// The number or flag `name`, exactly.
    pub fn number(&self, name: &str) -> Result<Number> {
        self.typed(name, "a number", |value| match value {
            Attribute::Number(number) => Some(*number),
            _ => None,
        })
    }

    /// The text `name`.
    pub fn text(&self, name: &str) -> Result<&str> {
        self.typed(name, "a text in quotes", |value| match value {
            Attribute::Text(text) => Some(text.as_str()),
            _ => None,
        })
    }

    /// The list `name`.
    pub fn list(&self, name: &str) -> Result<&[i64]> {
        self.typed(name, "a list of integers, such as [2, 3]", |value| match value {
            Attribute::List(list) => Some(list.as_slice()),
            _ => None,
        })
    }

    /// The element type `name`.
    pub fn dtype(&self, name: &str) -> Result<DType> {
        self.typed(name, "a type, such as f16", |value| match value {
            Attribute::DType(dtype) => Some(*dtype),
            _ => None,
        })
    }

    fn typed<'a, T>(
        &'a self,
        name: &str,
        expected: &str,
        read: impl FnOnce(&'a Attribute) -> Option<T>,
    ) -> Result<T> {
        let value = self.get(name);
        value.and_then(read).ok_or_else(|| {
            let state = value.map_or("is missing".to_owned(), |value| format!("cannot be {value}"));
            Error::new(ErrorKind::Argument, format!("the attribute `{name}` {state}"))
                .with_help(format!("set `{name}` to {expected}"))
        })
    }
}
