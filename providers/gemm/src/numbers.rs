//! The extents, strides and counts that a kernel needs: compiled in, or else passed as arguments.
//!
//! Each is a member of a struct among the kernel's arguments, and is `static constexpr` unless it is
//! free. Device code reads both kinds alike. One [`Numbers`] gives the members and their bytes, so
//! those cannot disagree.

use std::fmt::{Display, Write};
use std::ops::Mul;

use crate::arguments::Arguments;

/// Must precede the members.
pub(crate) const DIVISOR: &str = include_str!("numbers.cuh");

#[derive(Clone, Copy)]
pub(crate) struct Number {
    pub value: usize,
    /// Whether it may change with a plan's free sizes.
    pub is_free: bool,
}

impl Number {
    pub fn new(value: usize, is_free: bool) -> Self {
        Self { value, is_free }
    }

    pub fn fixed(value: usize) -> Self {
        Self::new(value, false)
    }

    pub fn map(self, function: impl FnOnce(usize) -> usize) -> Self {
        Self::new(function(self.value), self.is_free)
    }

    pub fn div_ceil(self, by: usize) -> Self {
        self.map(|it| it.div_ceil(by))
    }

    /// What the compiler may know it to be a multiple of.
    pub fn factor(self) -> usize {
        if self.is_free { 1 } else { self.value }
    }
}

impl Mul for Number {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Self::new(self.value * other.value, self.is_free || other.is_free)
    }
}

/// The last members of a struct.
#[derive(Clone, Default)]
pub(crate) struct Numbers {
    members: String,
    values: Vec<Arguments>,
}

impl Numbers {
    /// An `int` where that holds it, so that a product with it is one instruction. Widen the other factor.
    pub fn signed(&mut self, name: &str, Number { value, is_free }: Number) -> &mut Self {
        match i32::try_from(value) {
            Ok(_) => self.add("int", name, value, is_free.then(|| (value as u32).into())),
            Err(_) => self.add("i64", name, value, is_free.then(|| (value as u64).into())),
        }
    }

    /// Likewise a `u32`.
    pub fn unsigned(&mut self, name: &str, Number { value, is_free }: Number) -> &mut Self {
        match u32::try_from(value) {
            Ok(narrow) => self.add("u32", name, value, is_free.then(|| narrow.into())),
            Err(_) => self.add("u64", name, value, is_free.then(|| (value as u64).into())),
        }
    }

    /// A `u32` from 1 to 2³¹ that is quick to divide by.
    pub fn divisor(&mut self, name: &str, number: Number) -> &mut Self {
        if !number.is_free {
            return self.unsigned(name, number);
        }
        // Granlund and Montgomery's multiplier, without its bit 32.
        let value = number.value as u64;
        let shift = value.next_power_of_two().ilog2();
        let multiplier = (((1 << shift) - value) << 32) / value + 1;
        let words = [value as u32, multiplier as u32, shift].map(Arguments::from);
        self.add("Divisor", name, value, Some(Arguments::new(words)))
    }

    pub fn float(&mut self, name: &str, value: f32, is_free: bool) -> &mut Self {
        self.add("f32", name, value, is_free.then(|| value.to_bits().into()))
    }

    /// A `u64` expression for a `number` with no name, where the struct is called `owner`.
    pub fn spell(&mut self, owner: &str, number: Number) -> String {
        if !number.is_free {
            return format!("{}ull", number.value);
        }
        let name = self.unused_name();
        self.unsigned(&name, number);
        format!("(u64){owner}.{name}")
    }

    /// The same for a [divisor](Self::divisor).
    pub fn spell_divisor(&mut self, owner: &str, number: Number) -> String {
        if !number.is_free {
            return format!("{}u", number.value);
        }
        let name = self.unused_name();
        self.divisor(&name, number);
        format!("{owner}.{name}")
    }

    /// Their declarations, on one line.
    pub fn members(&self) -> &str {
        &self.members
    }

    /// Those that are free, in order.
    pub fn arguments(&self) -> impl Iterator<Item = Arguments> {
        self.values.iter().cloned()
    }

    fn unused_name(&self) -> String {
        format!("number{}", self.values.len())
    }

    fn add(
        &mut self,
        ty: &str,
        name: &str,
        value: impl Display,
        argument: Option<Arguments>,
    ) -> &mut Self {
        _ = match argument {
            Some(_) => write!(self.members, " {ty} {name};"),
            None => write!(self.members, " static constexpr {ty} {name} = {value};"),
        };
        self.values.extend(argument);
        self
    }
}
