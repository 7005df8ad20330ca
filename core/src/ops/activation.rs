//! The activations of neural networks. Each keeps a NaN.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use kernweave_jit::build::{IntoValue, Value};
use kernweave_jit::ir::Function;

use super::Definition;
use super::map::Domain::{Floats, Numbers};

pub(super) fn definitions() -> Vec<Definition> {
    let op = |name, domain, real| Definition::function(name, 1, domain, real);
    vec![
        op("relu", Numbers, |x| relu(x[0])),
        op("gelu", Floats, |x| 0.5 * x[0] * (1.0 + (x[0] * FRAC_1_SQRT_2).apply(Function::Erf))),
        op("gelu_tanh", Floats, |x| gelu_tanh(x[0])),
        op("sigmoid", Floats, |x| 1.0 / one_plus_exp(-x[0])),
        op("silu", Floats, |x| x[0] / one_plus_exp(-x[0])),
        op("hardswish", Floats, |x| x[0] * relu(x[0] + 3.0).at_most(6.0) * (1.0 / 6.0)),
    ]
}

fn relu(x: Value<'_>) -> Value<'_> {
    x.lt(0).select(0.like(x), x)
}

fn one_plus_exp(x: Value<'_>) -> Value<'_> {
    1.0 + x.apply(Function::Exp)
}

/// `(1 + tanh u) / 2` is `sigmoid 2u`, which does not cancel where `u` is negative.
fn gelu_tanh(x: Value<'_>) -> Value<'_> {
    let scale = -2.0 * FRAC_2_PI.sqrt();
    x / one_plus_exp(x * (scale + scale * 0.044715 * x * x))
}
