//! `x[a:b, ..., i]`, by NumPy's rules. It becomes calls of `slice`, `flip`, `index`, `gather`, `reshape` and `permute`.

use std::ops::Range;

use kernweave::{Attributes, Number, Tensor};

use super::evaluate::{Evaluator, Value};
use super::{Call, mistake};
use crate::Result;

/// What stands between two commas. `T` is the value of an expression.
#[derive(Clone, Copy)]
pub enum Subscript<T> {
    At(T),
    /// A start, an end and a step.
    Range([Option<T>; 3]),
    Ellipsis,
    NewAxis,
}

impl Subscript<()> {
    /// With its values, which come last first.
    pub fn filled<T>(self, mut pop: impl FnMut() -> T) -> Subscript<T> {
        match self {
            Self::At(()) => Subscript::At(pop()),
            Self::Range([start, end, step]) => {
                let [step, end, start] = [step, end, start].map(|given| given.map(|()| pop()));
                Subscript::Range([start, end, step])
            }
            Self::Ellipsis => Subscript::Ellipsis,
            Self::NewAxis => Subscript::NewAxis,
        }
    }
}

impl<'g> Evaluator<'_, 'g> {
    pub(super) fn subscripted(
        &mut self,
        value: Value<'g>,
        subscripts: &[Subscript<Value<'g>>],
    ) -> Result<Value<'g>> {
        let Value::Tensor(mut x) = value else {
            return Err(mistake("only a dense tensor takes subscripts").with_help("remove them"));
        };
        let count = |is: fn(&Subscript<_>) -> bool| subscripts.iter().filter(|it| is(it)).count();
        let (named, rank) =
            (count(|it| matches!(it, Subscript::At(_) | Subscript::Range(_))), x.shape().len());
        if named > rank {
            return Err(mistake(format!(
                "{x:?} has {rank} axes, and there are {named} subscripts"
            ))
            .with_help("remove some"));
        } else if count(|it| matches!(it, Subscript::Ellipsis)) > 1 {
            return Err(
                mistake("there may be only one `...`").with_help("write `:` for each other axis")
            );
        } else if count(|it| matches!(it, Subscript::At(Value::Tensor(_)))) > 1 {
            return Err(
                mistake("only one subscript may be a tensor").with_help("use `take_along_axis`")
            );
        }
        let (mut axis, mut gathered) = (0, 0..0);
        for subscript in subscripts {
            let (mut shape, along) = (x.shape(), Attributes::new().with("axis", axis as i64));
            (x, axis) = match *subscript {
                Subscript::Ellipsis => (x, axis + rank - named),
                Subscript::NewAxis => {
                    shape.insert(axis, 1);
                    let shape = Vec::from_iter(shape.into_iter().map(|size| size as i64));
                    (
                        self.applied("reshape", &[x], Attributes::new().with("shape", shape))?,
                        axis + 1,
                    )
                }
                Subscript::At(Value::Tensor(indices)) => {
                    gathered = axis..axis + indices.shape().len();
                    (self.applied("gather", &[x, indices], along)?, gathered.end)
                }
                Subscript::At(position) => {
                    (self.applied("index", &[x], along.with("at", whole(position)?))?, axis)
                }
                Subscript::Range(bounds) => {
                    let [start, end, step] = bounds.map(|bound| bound.map(whole).transpose());
                    let (range, step) = ascending([start?, end?, step?], shape[axis] as i64)?;
                    let slice = along.clone().with("start", range.start).with("end", range.end);
                    let part =
                        self.applied("slice", &[x], slice.with("step", step.saturating_abs()))?;
                    (if step < 0 { self.applied("flip", &[part], along)? } else { part }, axis + 1)
                }
            };
        }
        // Beside a tensor, NumPy takes numbers for indices too. If they stand apart, their axes come first.
        let runs = subscripts.split(|it| !matches!(it, Subscript::At(_)));
        if gathered.start > 0 && runs.filter(|run| !run.is_empty()).count() > 1 {
            let others = (0..x.shape().len()).filter(|axis| !gathered.contains(axis));
            let axes = Vec::from_iter(gathered.clone().chain(others).map(|axis| axis as i64));
            x = self.applied("permute", &[x], Attributes::new().with("axes", axes))?;
        }
        Ok(Value::Tensor(x))
    }

    fn applied(
        &mut self,
        operation: &str,
        tensors: &[Tensor<'g>],
        attributes: Attributes,
    ) -> Result<Tensor<'g>> {
        let call = Call::new(operation, tensors.len(), attributes);
        match self.call(&call, &Vec::from_iter(tensors.iter().copied().map(Value::Tensor)))?[..] {
            [Value::Tensor(result)] => Ok(result),
            _ => unreachable!("each of these gives a tensor"),
        }
    }
}

fn whole(value: Value<'_>) -> Result<i64> {
    match value {
        Value::Literal(Number::Int(integer)) => {
            Ok(integer.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
        }
        Value::Literal(other) => Err(mistake(format!("the subscript {other} is no whole number"))
            .with_help("write an integer; `/` gives a float")),
        _ => Err(mistake("a range's bounds must be literals")
            .with_help("`slice_at` takes a start that is a tensor")),
    }
}

/// The elements of a range along an axis of this `size`, from the lowest, and its step.
pub(super) fn ascending(
    [start, end, step]: [Option<i64>; 3],
    size: i64,
) -> Result<(Range<i64>, i64)> {
    let step = step.unwrap_or(1);
    if step == 0 {
        return Err(mistake("a range's step is 0").with_help("use a positive or a negative one"));
    }
    let (least, most) = if step > 0 { (0, size) } else { (-1, size - 1) };
    let within = |bound: i64| if bound < 0 { bound + size } else { bound }.clamp(least, most);
    if step > 0 {
        let start = start.map_or(least, within);
        return Ok((start..end.map_or(most, within).max(start), step));
    }
    let (last, before) = (start.map_or(most, within), end.map_or(least, within));
    Ok((if last > before { before + 1 + (last - before - 1) % step..last + 1 } else { 0..0 }, step))
}
