//! Fails a run on a matrix that has no answer.

use kernweave_jit::build::Value;
use kernweave_provider::{DType, Result};

use super::batch::sizes;
use crate::Tensor;
use crate::ops::indexing::computed;
use crate::ops::map::RealFn;
use crate::ops::take::counting;

#[derive(Clone, Copy)]
pub(super) enum Failure {
    Indefinite,
    Singular,
    NotFinite,
    Unconverged,
}

/// `x`, unless `failed` holds somewhere. Both have the batch as their first axis, and broadcast. The check
/// is element-wise, so it runs in the kernel that next reads `x`.
pub(super) fn unless<'g>(
    failed: Tensor<'g>,
    failure: Failure,
    x: Tensor<'g>,
) -> Result<Tensor<'g>> {
    fn check<'b>(x: &[Value<'b>], message: &'static str) -> Value<'b> {
        let batch = x[2].range().1.try_into().unwrap_or(u32::MAX);
        x[0].builder().numbered_fault_if(x[0].ne(0), message, x[1], batch);
        x[0]
    }
    let (name, function): (_, RealFn) = match failure {
        Failure::Indefinite => ("kernweave::check_definite", |x| {
            check(x, "matrix {} of the batch is not positive definite")
        }),
        Failure::Singular => {
            ("kernweave::check_regular", |x| check(x, "matrix {} of the batch is singular"))
        }
        Failure::NotFinite => ("kernweave::check_finite", |x| {
            check(x, "matrix {} of the batch has an infinity or a NaN")
        }),
        Failure::Unconverged => {
            ("kernweave::check_converged", |x| check(x, "matrix {} of the batch did not converge"))
        }
    };
    let shape = x.shape();
    let leading = |it: Tensor<'g>| (it.shape().len()..shape.len()).fold(it, Tensor::insert_axis);
    let operands = [failed.cast(DType::I64), counting(x.graph(), shape[0])].map(leading);
    Ok(computed(name, &operands, &shape[..1], function)?.ne(0).select(0, x))
}

/// `a` over a power of two that leaves its greatest part along some `axes` from 1 to 2, and that power.
/// Squares then stay in range. What is not finite fails the run, and
/// never reaches a library.
pub(super) fn scaled<'g>(a: Tensor<'g>, axes: &[usize]) -> Result<[Tensor<'g>; 2]> {
    let (real, mut kept) = (a.dtype().real(), sizes(a)?);
    axes.iter().for_each(|&axis| kept[axis] = 1);
    if a.is_empty() {
        return Ok([a, a.graph().full(real, kept, 1)]);
    }
    let (bits, exponent) = match real {
        DType::F32 => (DType::U32, f32::INFINITY.to_bits().into()),
        _ => (DType::U64, f64::INFINITY.to_bits()),
    };
    let size = |x: Tensor<'g>| {
        if x.dtype() == real { x.abs() } else { x.real().abs().maximum(x.imag().abs()) }
    };
    let greatest = size(a).max(axes).reshape(kept);
    let scale = (greatest.bitcast(bits) & exponent).bitcast(real).maximum(least_normal(real));
    // Iterations stall on what has no square, and reflections lose their length.
    let flushed = size(a / scale).lt(least_normal(real).sqrt()).select(0, a / scale);
    Ok([unless(scale.is_infinite(), Failure::NotFinite, flushed)?, scale])
}

pub(super) fn least_normal(dtype: DType) -> f64 {
    if dtype.real() == DType::F32 { f32::MIN_POSITIVE.into() } else { f64::MIN_POSITIVE }
}
