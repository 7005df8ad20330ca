//! `pow`, which a pipeline writes as `**`.

use kernweave_provider::{Attributes, DType, Error, ErrorKind, Number, Result};

use super::Definition;
use super::operands::{argument, call, wrong_type};
use crate::graph::Argument;
use crate::{Graph, Tensor};

pub(super) fn definitions() -> Vec<Definition> {
    vec![Definition::written("pow", 2..=2, pow).mixing(|_, _, _| false)]
}

fn pow<'g>(graph: &'g Graph, operands: &[Tensor<'g>], _: &Attributes) -> Result<Vec<Tensor<'g>>> {
    let (x, base) = (operands[0], argument(operands[0])?);
    let whole = match argument(operands[1])? {
        Argument::Literal(Number::Int(exponent)) => u128::try_from(exponent).ok(),
        _ => None,
    };
    if base.view().is_some_and(|view| view.dtype == DType::Bool) {
        return Err(wrong_type("numbers", DType::Bool));
    }
    let is_float = base.view().is_none_or(|view| view.dtype.is_float());
    Ok(vec![match whole {
        Some(2) => x * x,
        _ if is_float => call("powf", operands, Attributes::new())?,
        Some(0) => graph.full(x.dtype(), x.shape(), 1),
        Some(exponent) => (0..exponent.ilog2()).rev().fold(x.copy(), |power, bit| {
            if exponent >> bit & 1 == 1 { power * power * x } else { power * power }
        }),
        None => {
            let problem = format!("{x:?} takes only a whole literal from 0 up as its exponent");
            return Err(Error::new(ErrorKind::Type, problem).with_help("`cast` it to floats"));
        }
    }])
}
