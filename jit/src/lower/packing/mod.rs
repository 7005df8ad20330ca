//! Decodes narrow numbers in few instructions, for CUDA from Ampere on. No result changes.
//!
//! Code that is written for one element at a time extracts each from its byte, converts it in a slow
//! pipe, and rounds it on its own. This follows each bit back to the word that it was loaded in. A
//! field then becomes a float by being put under an exponent, and where two 16-bit floats end in one
//! word, they are computed in one. A 4-bit weight with a scale takes about two instructions.

mod bits;
mod codes;
mod float_bytes;
mod pairs;
#[cfg(test)]
mod tests;

use bits::Origins;
use pairs::Pairs;

use super::unused::remove_unused;
use super::{define, rewrite};
use crate::build::{Builder, Value};
use crate::ir::{BinaryOp, Expression, Kernel, Operand, RegisterId, Space, Statement, Type};

pub fn packing(kernel: &Kernel) -> Kernel {
    let kernel = load_words(kernel);
    let origins = Origins::of(&kernel);
    let mut packed = Builder::rebuild(&kernel, |builder, body| {
        rewrite(builder, body, &mut |mut statement| {
            if let Statement::Store { lanes, .. } = &mut statement {
                lanes.as_chunks_mut().0.iter_mut().for_each(|two| as_pair(builder, &origins, two));
            }
            let Statement::Let(id, ref expression) = statement else { return Some(statement) };
            let Some(value) = cheaper(builder, &origins, id, expression) else {
                return Some(statement);
            };
            define(id, value);
            None
        })
    });
    remove_unused(&mut packed);
    packed
}

/// Has each wide load of narrow elements give words, from which the elements are then taken.
fn load_words(kernel: &Kernel) -> Kernel {
    Builder::rebuild(kernel, |builder, body| {
        rewrite(builder, body, &mut |statement| {
            let Statement::LoadLanes { ref lanes, array, index } = statement else {
                return Some(statement);
            };
            let memory = builder.memory(array);
            let in_word = size_of::<u32>() / memory.ty().bytes();
            if in_word < 2 || lanes.len() < in_word || memory.space() == Space::Private {
                return Some(statement);
            }
            let words = memory.load_words(builder.value(index), lanes.len() / in_word);
            for (nth, &id) in lanes.iter().enumerate() {
                define(id, words[nth / in_word].part(memory.ty(), nth % in_word));
            }
            None
        })
    })
}

/// Has `two` values that are stored side by side come from one word, if they are 16-bit floats.
fn as_pair(builder: &Builder, origins: &Origins<'_>, two: &mut [Operand; 2]) {
    let ty = builder.value(two[0]).ty();
    if matches!(ty, Type::F16 | Type::BF16) {
        let pair = Pairs::new(builder, origins, ty).of(*two);
        *two = [0, 1].map(|nth| pair.part(ty, nth).operand());
    }
}

/// Another way to the register `id`, straight from the words that its bits come from.
fn cheaper<'b>(
    builder: &'b Builder,
    origins: &Origins<'_>,
    id: RegisterId,
    expression: &Expression,
) -> Option<Value<'b>> {
    use BinaryOp::{And, Div, Or, Shr};
    let value = Operand::Register(id);
    match (builder.value(value).ty(), expression) {
        (_, Expression::Copy(_)) => None,
        (ty, &Expression::Load(table, index)) => {
            Some(builder.memory(table).load(origins.code(index)?.as_index(ty.bytes(), builder)?))
        }
        (Type::F32, _) if let Some(byte) = origins.widened_byte(value) => {
            Some(byte.pair(builder).part(Type::F16, byte.nth % 2).cast(Type::F32))
        }
        _ if !origins.is_traced(id) => None,
        (Type::F32, _) => Some(origins.code(value)?.as_f32(builder)),
        (Type::U32, Expression::Binary(Or, ..)) => match origins.halves(value) {
            Some((ty, halves)) => Some(Pairs::new(builder, origins, ty).of(halves)),
            None => bits::permuted(builder, &origins.bits(value)),
        },
        (ty, Expression::Binary(And | Div | Shr, ..) | Expression::Cast(_)) if ty.is_integer() => {
            Some(origins.code(value)?.as_integer(builder)?.cast(ty))
        }
        _ => None,
    }
}
