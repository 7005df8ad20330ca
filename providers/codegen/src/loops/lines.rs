//! Reads a row or a column of an operand in whichever way vectorises best.

use kernweave_core::ops::Lane;
use kernweave_core::provider::DType;
use kernweave_jit::build::{IntoValue, Rows, Value};

use super::Buffer;
use super::digits::{Walk, digits_in};
use crate::addressing::Run;
use crate::emit::Emitter;
use crate::operand::Operand;
use crate::region::Region;

/// Where a line lies in any operand, and whether it is there, if it may be zeros that memory does not hold.
type Locate<'a, 'b> = dyn Fn(&Operand) -> (Run<'b>, Option<Value<'b>>) + 'a;

/// Elements of an operand that lie at even steps. The operand may be a load.
pub(crate) struct Line<'a, 'b> {
    pub emitter: &'a Emitter<'b>,
    pub operand: usize,
    pub locate: &'a Locate<'a, 'b>,
}

impl<'b> Line<'_, 'b> {
    /// Whether an `operand` is [copied](Self::copy_to) to a buffer of `dtype` so much quicker than a loop
    /// [reads](Self::reader) it that the copy pays.
    pub fn is_better_copied(region: &Region, operand: usize, dtype: DType) -> bool {
        is_widened_in_bulk(&region.operands[operand], dtype)
            || digits_in(region, operand).next().is_some()
    }

    /// Gives the `nth` element.
    pub fn reader(&self) -> impl Fn(Value<'b>) -> Lane<'b> + use<'b, '_> {
        let Self { emitter, operand, locate } = *self;
        let argument = emitter.arguments[operand];
        let own = argument.operand.is_plain().then(|| locate(argument.operand));
        move |nth| match own {
            Some((run, present)) => argument.load_or_zero(run.element(nth), present)[0],
            None => emitter.load(operand, 1, &|_, part| locate(part).0.element(nth))[0],
        }
    }

    /// Copies `len` elements to neighbouring places of a `buffer` of `dtype`.
    pub fn copy_to(&self, (buffer, dtype): (&Buffer<'b>, DType), start: Value<'b>, len: Value<'b>) {
        let Self { emitter, operand, locate } = *self;
        let (builder, argument) = (emitter.builder, emitter.arguments[operand]);
        if is_widened_in_bulk(argument.operand, dtype)
            && let (run @ Run { stride: 1, .. }, present) = locate(argument.operand)
        {
            let from = Rows { memory: argument.memory(), start: run.start, stride: 0 };
            return builder.branch(
                present.unwrap_or(builder.constant(true.into())),
                || buffer.rows(0, start, 0).widen_from(from, len),
                || builder.repeat_simd(len, |nth| buffer.store(start + nth, &[0.like(nth)])),
            );
        }
        let store = |nth, element: Lane<'b>| buffer.store(start + nth, &element.to(dtype).parts());
        if let Some(walk) = Walk::new(self, len) {
            return walk.each(len, store);
        }
        let read = self.reader();
        builder.repeat_simd(len, |nth| store(nth, read(nth)));
    }
}

fn is_widened_in_bulk(operand: &Operand, dtype: DType) -> bool {
    operand.is_plain() && (operand.dtype, dtype) == (DType::F16, DType::F32)
}
