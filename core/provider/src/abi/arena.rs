//! Rust's values in the ABI's form.

use std::ffi::c_char;
use std::ptr::null;

use bumpalo::Bump;

use super::*;
use crate::{Attribute, Attributes, DType, Number};

/// Holds what is lent to the other side. Each pointer from it lasts as long as it does.
#[derive(Default)]
pub struct Arena(Bump);

impl Arena {
    pub fn one<T: Copy>(&self, value: T) -> *const T {
        self.0.alloc(value)
    }

    pub fn all<T: Copy>(&self, items: impl IntoIterator<Item = T>) -> &[T] {
        self.0.alloc_slice_copy(&Vec::from_iter(items))
    }

    pub fn text(&self, text: &str) -> *const c_char {
        self.0.alloc_str(&(text.replace('\0', "\\0") + "\0")).as_ptr().cast()
    }

    pub fn strings(&self, texts: &[String]) -> kw_strings {
        let items = self.all(texts.iter().map(|text| self.text(text)));
        kw_strings { items: items.as_ptr(), count: items.len() }
    }

    /// A copy that is aligned for any scalar type.
    pub fn bytes(&self, bytes: &[u8]) -> kw_bytes {
        let words = self.0.alloc_slice_fill_copy(bytes.len().div_ceil(16), 0_u128).as_mut_ptr();
        // SAFETY: the words are new, and hold at least as many bytes.
        unsafe { words.cast::<u8>().copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        kw_bytes { data: words.cast(), count: bytes.len() }
    }

    pub fn ids(&self, ids: impl IntoIterator<Item = usize>) -> kw_ids {
        let items = self.all(ids);
        kw_ids { items: items.as_ptr(), count: items.len() }
    }

    pub fn tensor_type(&self, dtype: DType, shape: &[usize]) -> kw_type {
        let copy = self.0.alloc_slice_copy(shape);
        kw_type { dtype: dtype.code(), rank: copy.len(), shape: copy.as_ptr() }
    }

    pub fn datum(&self, value: Option<&Attribute>) -> kw_datum {
        let none = kw_datum { kind: KW_DATUM_NONE, integer: 0, real: 0.0, items: null(), count: 0 };
        match value {
            None => none,
            Some(&Attribute::Number(number)) => {
                let (kind, integer) = match number {
                    Number::Bool(flag) => (KW_DATUM_FLAG, flag.into()),
                    Number::Int(n) if i64::try_from(n).is_ok() => (KW_DATUM_INTEGER, n as i64),
                    Number::Int(n) if u64::try_from(n).is_ok() => (KW_DATUM_UNSIGNED, n as i64),
                    // Only a float tensor can meet a larger integer.
                    Number::Int(_) | Number::Float(_) => (KW_DATUM_REAL, 0),
                };
                kw_datum { kind, integer, real: number.to_f64(), ..none }
            }
            Some(Attribute::DType(dtype)) => {
                kw_datum { kind: KW_DATUM_DTYPE, integer: dtype.code().into(), ..none }
            }
            Some(Attribute::Text(text)) => {
                let kw_bytes { data, count } = self.bytes(text.as_bytes());
                kw_datum { kind: KW_DATUM_TEXT, items: data.cast(), count, ..none }
            }
            Some(Attribute::List(list)) => {
                let items = self.0.alloc_slice_copy(list).as_ptr().cast();
                kw_datum { kind: KW_DATUM_LIST, items, count: list.len(), ..none }
            }
        }
    }

    /// Attributes that may lack a value, as those of a definition do.
    pub fn declarations<'a>(
        &self,
        attributes: impl Iterator<Item = (&'a str, Option<&'a Attribute>)>,
    ) -> kw_attributes {
        let one = |(name, value)| kw_attribute { name: self.text(name), value: self.datum(value) };
        let items = self.all(attributes.map(one));
        kw_attributes { items: items.as_ptr(), count: items.len() }
    }

    pub fn attributes(&self, attributes: &Attributes) -> kw_attributes {
        self.declarations(attributes.iter().map(|(name, value)| (name, Some(value))))
    }
}
