//! A softmax that takes its scores a few at a time.

use std::f64::consts::LOG2_E;

use kernweave_jit::build::{Builder, IntoValue, Value, Variable};
use kernweave_jit::ir::{Function, Type};

/// The greatest score so far, and the total of the weights, which are relative to it.
pub(super) struct Softmax<'b> {
    pub peak: Variable<'b>,
    pub total: Variable<'b>,
}

impl<'b> Softmax<'b> {
    pub fn new(builder: &'b Builder, ty: Type) -> Self {
        let [peak, total] =
            [f64::NEG_INFINITY, 0.0].map(|it| builder.variable(builder.float(ty, it)));
        Self { peak, total }
    }

    /// Takes in `scores`, of which none is above `peak`. Gives the factor by which all earlier
    /// weights shrink, and the new ones.
    pub fn advance(&self, peak: Value<'b>, scores: &[Value<'b>]) -> (Value<'b>, Vec<Value<'b>>) {
        let (old, new) = (self.peak.get(), greatest([self.peak.get(), peak]));
        let base = base(new);
        let (shrink, weights) = (exp(old - base), scores.iter().map(|&score| exp(score - base)));
        let weights: Vec<_> = weights.collect();
        self.peak.set(new);
        self.total
            .set(weights.iter().fold(self.total.get() * shrink, |total, &weight| total + weight));
        (shrink, weights)
    }

    /// Moves the total of a `chain` of keys into this one, as [`LongSums`] does. Gives the function
    /// that does the same with a total and a sum of weighted values.
    ///
    /// [`LongSums`]: kernweave_jit::build::LongSums
    pub fn carry(
        &self,
        chain: &Self,
    ) -> impl Fn(Value<'b>, Value<'b>) -> (Value<'b>, Value<'b>) + use<'b> {
        let shrink = exp(self.peak.get() - base(chain.peak.get()));
        let carry = move |total: Value<'b>, sum| (total * shrink).carry(sum);
        let (total, rest) = carry(self.total.get(), chain.total.get());
        self.peak.set(chain.peak.get());
        self.total.set(total);
        chain.total.set(rest);
        carry
    }
}

/// What some of a query's keys give for one element of its result.
#[derive(Clone, Copy)]
pub(super) struct Partial<'b> {
    pub peak: Value<'b>,
    pub total: Value<'b>,
    pub sum: Value<'b>,
}

impl<'b> Partial<'b> {
    /// What all of `count` parts give together.
    pub fn join(count: Value<'b>, ty: Type, part: impl Fn(Value<'b>) -> Self) -> Self {
        let builder = count.builder();
        let (Softmax { peak, total }, sum) =
            (Softmax::new(builder, ty), builder.variable(builder.float(ty, 0.0)));
        builder.repeat_unrolled(count, |nth| peak.set(greatest([peak.get(), part(nth).peak])));
        let base = base(peak.get());
        builder.repeat_unrolled(count, |nth| {
            let part = part(nth);
            let shrink = exp(part.peak - base);
            total.set(total.get() + part.total * shrink);
            sum.set(sum.get() + part.sum * shrink);
        });
        Self { peak: peak.get(), total: total.get(), sum: sum.get() }
    }
}

/// Turns weighted sums into means. Where no key was seen, they are zero.
pub(super) fn normalizer<'b>(total: Value<'b>) -> impl Fn(Value<'b>) -> Value<'b> {
    let (is_empty, factor) = (total.eq(0.0), total.recip());
    move |sum| is_empty.select(0.0.like(sum), sum * factor)
}

/// It passes over a NaN, which reaches the result through its weight.
pub(super) fn greatest<'b>(scores: impl IntoIterator<Item = Value<'b>>) -> Value<'b> {
    scores.into_iter().reduce(|a, b| a.call(Function::Fmax, &[b])).expect("there is a score")
}

/// What is taken from each score. Until a key is seen, the peak would make every weight NaN.
pub(super) fn base(peak: Value<'_>) -> Value<'_> {
    peak.eq(f64::NEG_INFINITY).select(0.0.like(peak), peak)
}

fn exp(x: Value<'_>) -> Value<'_> {
    if x.ty() == Type::F32 {
        (x * LOG2_E).apply(Function::RoughExp2)
    } else {
        x.apply(Function::Exp)
    }
}
