//! Numbers, types and attributes, between Python and Rust.

use std::collections::BTreeMap;

use kernweave::{Attribute, Attributes, DType, Number};
use pyo3::prelude::*;
use pyo3::{IntoPyObjectExt, types::PyDict};

use crate::errors::Failure;

/// A `kernweave.DType`.
#[derive(FromPyObject)]
pub struct Type {
    #[pyo3(from_py_with = parse_dtype)]
    name: DType,
}

fn parse_dtype(name: &Bound<'_, PyAny>) -> PyResult<DType> {
    Ok(name.extract::<String>()?.parse().map_err(Failure::from)?)
}

impl Type {
    pub fn get(&self) -> DType {
        self.name
    }
}

pub fn dtype_to_python(py: Python<'_>, dtype: DType) -> PyResult<Bound<'_, PyAny>> {
    py.import("kernweave.dtypes")?.getattr("BY_NAME")?.get_item(dtype.to_string())
}

#[derive(Clone, Copy, FromPyObject)]
pub enum Literal {
    Bool(bool),
    Int(i128),
    Float(f64),
}

impl From<Literal> for Number {
    fn from(literal: Literal) -> Self {
        match literal {
            Literal::Bool(flag) => flag.into(),
            Literal::Int(integer) => integer.into(),
            Literal::Float(float) => float.into(),
        }
    }
}

pub fn number_to_python(py: Python<'_>, number: Number) -> PyResult<Bound<'_, PyAny>> {
    match number {
        Number::Bool(flag) => flag.into_bound_py_any(py),
        Number::Int(integer) => integer.into_bound_py_any(py),
        _ => number.to_f64().into_bound_py_any(py),
    }
}

/// A tensor's handle, in a tuple of one, or a number.
#[derive(Clone, Copy, FromPyObject)]
pub enum Operand {
    Handle((usize,)),
    Literal(Literal),
}

#[derive(FromPyObject)]
pub enum Setting {
    Number(Literal),
    Text(String),
    List(Vec<i64>),
    DType(Type),
}

pub type Settings = BTreeMap<String, Setting>;

pub fn attributes(settings: Settings) -> Attributes {
    settings.into_iter().fold(Attributes::new(), |all, (name, setting)| match setting {
        Setting::Number(number) => all.with(&name, number),
        Setting::Text(text) => all.with(&name, text.as_str()),
        Setting::List(list) => all.with(&name, list),
        Setting::DType(dtype) => all.with(&name, dtype.get()),
    })
}

pub fn attribute_to_python<'py>(py: Python<'py>, value: &Attribute) -> PyResult<Bound<'py, PyAny>> {
    match value {
        Attribute::Number(number) => number_to_python(py, *number),
        Attribute::List(list) => list.into_bound_py_any(py),
        Attribute::DType(dtype) => dtype_to_python(py, *dtype),
        Attribute::Text(text) => text.into_bound_py_any(py),
        other => other.to_string().into_bound_py_any(py),
    }
}

pub fn attributes_to_python<'py>(
    py: Python<'py>,
    all: &Attributes,
) -> PyResult<Bound<'py, PyDict>> {
    let dict = PyDict::new(py);
    all.iter()
        .try_for_each(|(name, value)| dict.set_item(name, attribute_to_python(py, value)?))?;
    Ok(dict)
}
