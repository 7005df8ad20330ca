//! How operands' types and shapes combine.

use kernweave_provider::{DType, Error, ErrorKind, Number, Result};

use super::ir_type;
use crate::graph::Argument;

/// The type that `arguments` are computed in.
///
/// Tensors must agree, except for a real type with its complex. Scalars and literals follow the
/// tensors, as long as that changes nothing but their precision.
pub(crate) fn common_type(arguments: &[Argument]) -> Result<DType> {
    let dtypes = |weak| {
        let chosen = arguments.iter().filter(move |argument| argument.is_weak() == weak);
        chosen.filter_map(Argument::view).map(|view| view.dtype)
    };
    let literals = || {
        arguments.iter().filter_map(|argument| match argument {
            Argument::Literal(number) => Some(*number),
            Argument::Tensor { .. } => None,
        })
    };
    let mut strong = dtypes(false);
    let mut common = match strong.next() {
        Some(first) => strong.try_fold(first, unify)?,
        None => most_general(dtypes(true)).unwrap_or_else(|| {
            let flags = literals().all(|number| matches!(number, Number::Bool(_)));
            if flags { DType::Bool } else { DType::F32 }
        }),
    };
    for scalar in dtypes(true) {
        common = adapt(common, scalar)?;
    }
    literals().try_for_each(|number| check_literal(number, common))?;
    Ok(common)
}

fn unify(a: DType, b: DType) -> Result<DType> {
    if a.real() != b.real() {
        return Err(mismatch(a, b));
    }
    Ok(if a.is_complex() { a } else { b })
}

pub(crate) fn mismatch(a: DType, b: DType) -> Error {
    Error::new(ErrorKind::Type, format!("types differ: {a} and {b}"))
        .with_help("types never mix silently; `cast` one side to the other's type")
}

pub(crate) fn most_general(dtypes: impl Iterator<Item = DType>) -> Option<DType> {
    dtypes.max_by_key(|&dtype| (generality(dtype), dtype.size()))
}

/// Orders types by the kinds of number that they hold.
fn generality(dtype: DType) -> u8 {
    match dtype {
        DType::Bool => 0,
        _ if dtype.is_integer() => 1,
        _ if dtype.is_float() => 2,
        _ => 3,
    }
}

fn adapt(tensor: DType, scalar: DType) -> Result<DType> {
    let fits = if tensor.is_integer() && scalar.is_integer() {
        let (ours, theirs) = (ir_type(tensor).range(), ir_type(scalar).range());
        ours.0 <= theirs.0 && theirs.1 <= ours.1
    } else {
        generality(scalar) <= generality(tensor)
    };
    match tensor {
        _ if fits => Ok(tensor),
        DType::F32 if scalar.is_complex() => Ok(DType::C32),
        DType::F64 if scalar.is_complex() => Ok(DType::C64),
        _ => {
            Err(Error::new(ErrorKind::Type, format!("{tensor} cannot hold every {scalar} scalar"))
                .with_help(format!("make the scalar {tensor}, or `cast` the tensor")))
        }
    }
}

fn check_literal(number: Number, dtype: DType) -> Result<()> {
    let fits = match dtype {
        DType::Bool => matches!(number, Number::Bool(_)),
        _ if dtype.is_integer() => {
            let (least, greatest) = ir_type(dtype).range();
            number.to_integer().is_some_and(|value| (least..=greatest).contains(&value))
        }
        _ => true,
    };
    if fits {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Type, format!("{dtype} cannot hold the literal {number}"))
        .with_help("a literal never changes its tensor's type; `cast` the tensor first"))
}

/// The shape that all of `shapes` broadcast to by NumPy's rules.
pub(crate) fn broadcast_shape<'a>(shapes: impl Iterator<Item = &'a [usize]>) -> Option<Vec<usize>> {
    let mut reversed = Vec::new();
    for shape in shapes {
        reversed.resize(reversed.len().max(shape.len()), 1);
        for (common, &size) in reversed.iter_mut().zip(shape.iter().rev()) {
            match *common {
                1 => *common = size,
                other if size == other || size == 1 => {}
                _ => return None,
            }
        }
    }
    reversed.reverse();
    Some(reversed)
}

pub(crate) fn describe(argument: &Argument) -> String {
    match argument {
        Argument::Tensor { view, .. } => view.tensor_type().to_string(),
        Argument::Literal(number) => number.to_string(),
    }
}
