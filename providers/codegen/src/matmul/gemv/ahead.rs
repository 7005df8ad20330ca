//! Carries what a load reads from one trip of a loop to the next, so that the memory's latency
//! passes while the trip before is decoded.
//!
//! The load is evaluated twice. The first time only its accesses count, and the rest is dead code.
//! The second time, they come from registers.

use std::cell::RefCell;

use kernweave_core::ops::Lane;
use kernweave_jit::build::{Builder, Value, Variable, packed};
use kernweave_jit::ir::Type;

use crate::cursor::Access;

#[derive(Default)]
pub(super) struct Ahead<'b>(RefCell<Vec<Slot<'b>>>);

/// Which of a trip's runs of the load it is.
type RunId = [usize; 2];

/// The elements of one access.
struct Slot<'b> {
    run: RunId,
    access: Access,
    /// The type of its values, the values in each element, and those in each register.
    ty: Type,
    parts: usize,
    in_register: usize,
    next: Vec<Variable<'b>>,
    current: Vec<Value<'b>>,
}

impl<'b> Ahead<'b> {
    /// Declares the registers before the loop that `build` adds.
    pub fn around(builder: &'b Builder, build: impl FnOnce(&Self)) {
        let ahead = Self::default();
        let statements = builder.capture(|| build(&ahead));
        for variable in ahead.0.into_inner().into_iter().flat_map(|slot| slot.next) {
            builder.declare(variable, builder.integer(variable.ty(), 0));
        }
        builder.extend(statements);
    }

    /// Takes what the last trip fetched, and lets this one `fetch`.
    pub fn advance(&self, builder: &'b Builder, fetch: impl FnOnce()) {
        let statements = builder.capture(fetch);
        for slot in self.0.borrow_mut().iter_mut() {
            slot.current = slot.next.iter().map(|variable| variable.get()).collect();
        }
        builder.extend(statements);
    }

    /// Keeps the `lanes` of an access for the next trip, and gives them back.
    pub fn put(&self, run: RunId, access: Access, lanes: Vec<Lane<'b>>) -> Vec<Lane<'b>> {
        let values = Vec::from_iter(lanes.iter().flat_map(|lane| lane.parts()));
        let (builder, ty) = (values[0].builder(), values[0].ty());
        let in_word = size_of::<u32>() / ty.bytes();
        let packs = ty != Type::Bool && in_word > 1 && values.len().is_multiple_of(in_word);
        let (parts, in_register) = (values.len() / lanes.len(), if packs { in_word } else { 1 });
        let words = if packs { values.chunks(in_word).map(packed).collect() } else { values };

        let mut slots = self.0.borrow_mut();
        let known = slots.iter().position(|slot| slot.run == run && slot.access == access);
        let slot = known.unwrap_or_else(|| {
            let next = words.iter().map(|word| builder.undeclared(word.ty())).collect();
            slots.push(Slot { run, access, ty, parts, in_register, next, current: Vec::new() });
            slots.len() - 1
        });
        slots[slot].next.iter().zip(words).for_each(|(variable, word)| variable.set(word));
        lanes
    }

    /// The lanes that the last trip kept, if it made that access.
    pub fn take(&self, run: RunId, access: &Access) -> Option<Vec<Lane<'b>>> {
        let slots = self.0.borrow();
        let slot = slots.iter().find(|slot| slot.run == run && slot.access == *access)?;
        let unpacked = |&word: &Value<'b>| match slot.in_register {
            1 => vec![word],
            count => (0..count).map(|nth| word.part(slot.ty, nth)).collect(),
        };
        let values = Vec::from_iter(slot.current.iter().flat_map(unpacked));
        Some(values.chunks(slot.parts).map(Lane::from_parts).collect())
    }
}
