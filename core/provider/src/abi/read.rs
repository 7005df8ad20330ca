//! Reads what the other side lends. Whatever can be checked is checked.
//!
//! The functions here are safe to call where each pointer is null, misaligned, or valid for its
//! count.

#![allow(clippy::missing_safety_doc)]

use std::ffi::{CStr, c_char};
use std::mem::MaybeUninit;

use super::*;
use crate::{Attribute, Attributes, DType, Number, TensorType};

/// No struct is larger, so a `size` above this was never set.
const MAX_STRUCT_BYTES: usize = 4096;
/// Likewise for the count of a list, and for that of plain bytes.
const MAX_ITEMS: usize = 1 << 20;
const MAX_BYTES: usize = 1 << 30;

/// A struct that starts with its size, and in which zero is every member's default.
///
/// # Safety
/// Every member is an integer, a float, a raw pointer or an optional function.
pub unsafe trait Growing: Copy {
    const NAME: &str;
}

macro_rules! growing {
    ($($name:ident),*) => {$(
        // SAFETY: the header has no other kind of member.
        unsafe impl Growing for $name {
            const NAME: &str = stringify!($name);
        }
    )*};
}

growing!(kw_plugin, kw_operation, kw_offer, kw_candidate, kw_function, kw_policy);
growing!(kw_source, kw_launch, kw_tiling);

pub fn malformed(problem: impl Into<String>) -> Error {
    Error::new(ErrorKind::Provider, problem).with_help("correct the plugin by kernweave.h")
}

/// A copy of a struct from any minor version. The members that it lacks are zero.
pub unsafe fn read<T: Growing>(pointer: *const T) -> Result<T> {
    // SAFETY: the caller's promise.
    unsafe { read_all(pointer, 1) }.map(|all| all[0])
}

/// As `read`, for an array.
pub unsafe fn read_all<T: Growing>(first: *const T, count: usize) -> Result<Vec<T>> {
    check_list(first, count, MAX_ITEMS, T::NAME)?;
    let (mut copies, mut stride) = (Vec::new(), 0);
    for index in 0..count {
        // SAFETY: the caller's promise, and each struct starts with its size.
        let (start, size) = unsafe {
            let start = first.byte_add(index * stride);
            (start, start.cast::<usize>().read())
        };
        let is_possible = (1..=MAX_STRUCT_BYTES).contains(&size) && size % align_of::<T>() == 0;
        if !is_possible || (index > 0 && size != stride) {
            return Err(malformed(format!("a {} gives its size as {size}", T::NAME))
                .with_help(format!("set its `size` to sizeof({})", T::NAME)));
        }
        stride = size;
        let mut copy = MaybeUninit::<T>::zeroed();
        // SAFETY: both hold the bytes that are copied, and any bytes make a `Growing`.
        copies.push(unsafe {
            copy.as_mut_ptr().cast::<u8>().copy_from(start.cast(), size.min(size_of::<T>()));
            copy.assume_init()
        });
    }
    Ok(copies)
}

/// Errors call the items `what`.
pub unsafe fn slice<'a, T>(first: *const T, count: usize, what: &str) -> Result<&'a [T]> {
    check_list(first, count, if size_of::<T>() == 1 { MAX_BYTES } else { MAX_ITEMS }, what)?;
    // SAFETY: the caller's promise.
    Ok(if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(first, count) } })
}

pub unsafe fn bytes<'a>(bytes: kw_bytes, what: &str) -> Result<&'a [u8]> {
    // SAFETY: the caller's promise.
    unsafe { slice(bytes.data.cast(), bytes.count, what) }
}

fn check_list<T>(first: *const T, count: usize, most: usize, what: &str) -> Result<()> {
    if count > most {
        Err(malformed(format!("the count for {what} is {count}")))
    } else if count > 0 && (first.is_null() || !first.is_aligned()) {
        Err(malformed(format!("the pointer to {what} is {first:?}")))
    } else {
        Ok(())
    }
}

pub unsafe fn optional_text(text: *const c_char) -> Option<String> {
    // SAFETY: the caller's promise.
    (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}

pub unsafe fn text(text: *const c_char, what: &str) -> Result<String> {
    // SAFETY: the caller's promise.
    unsafe { optional_text(text) }.ok_or_else(|| malformed(format!("{what} is NULL")))
}

impl TensorType {
    #[doc(hidden)]
    pub unsafe fn from_abi(ty: &kw_type) -> Result<Self> {
        // SAFETY: the caller's promise.
        Ok(Self::new(DType::from_code(ty.dtype)?, unsafe { slice(ty.shape, ty.rank, "axes") }?))
    }
}

impl Attribute {
    #[doc(hidden)]
    pub unsafe fn from_abi(datum: &kw_datum) -> Result<Option<Self>> {
        Ok(Some(match datum.kind {
            KW_DATUM_NONE => return Ok(None),
            KW_DATUM_FLAG => (datum.integer != 0).into(),
            KW_DATUM_INTEGER => datum.integer.into(),
            KW_DATUM_UNSIGNED => datum.integer.cast_unsigned().into(),
            KW_DATUM_REAL => datum.real.into(),
            KW_DATUM_DTYPE => DType::from_code(datum.integer.try_into().unwrap_or(0))?.into(),
            // SAFETY: the caller's promise.
            KW_DATUM_LIST => unsafe {
                Self::List(slice(datum.items.cast(), datum.count, "a list's items")?.to_vec())
            },
            // SAFETY: the caller's promise.
            KW_DATUM_TEXT => unsafe {
                (&*String::from_utf8_lossy(slice(datum.items.cast(), datum.count, "a text")?))
                    .into()
            },
            other => return Err(malformed(format!("{other} is no kw_datum_kind"))),
        }))
    }
}

impl Number {
    #[doc(hidden)]
    pub unsafe fn from_abi(datum: &kw_datum) -> Result<Option<Self>> {
        // SAFETY: the caller's promise.
        match unsafe { Attribute::from_abi(datum) }? {
            None => Ok(None),
            Some(Attribute::Number(number)) => Ok(Some(number)),
            Some(other) => Err(malformed(format!("the literal {other} is no number"))),
        }
    }
}

impl Attributes {
    /// Each name, with its value if it has one.
    #[doc(hidden)]
    pub unsafe fn declared(attributes: kw_attributes) -> Result<Vec<(String, Option<Attribute>)>> {
        // SAFETY: the caller's promise.
        unsafe {
            let one = |attribute: &kw_attribute| {
                let name = text(attribute.name, "an attribute's name")?;
                Ok((name, Attribute::from_abi(&attribute.value)?))
            };
            slice(attributes.items, attributes.count, "attributes")?.iter().map(one).collect()
        }
    }

    #[doc(hidden)]
    pub unsafe fn from_abi(attributes: kw_attributes) -> Result<Self> {
        // SAFETY: the caller's promise.
        let declared = unsafe { Self::declared(attributes) }?;
        let set = declared.into_iter().filter_map(|(name, value)| Some((name, value?)));
        Ok(set.fold(Self::new(), |all, (name, value)| all.with(&name, value)))
    }
}
