//! The host's part in loading a side.

use std::ffi::c_void;
use std::ptr::null_mut;

use kernweave_provider::services::{Memory, Module, Tiling};
use kernweave_provider::{Call, Result, Setup};

use super::pack::Packer;
use super::{Packing, Side};
use crate::arguments::Arguments;
use crate::fused::Prologue;
use crate::numbers::Numbers;

pub(crate) struct LoadedSide {
    /// Which of a sibling's operands each of its pointers is, and the bytes to add to that.
    pointers: Vec<(usize, usize)>,
    /// What the first pointer is replaced by.
    packed: Option<Packed>,
    /// Where TMA loads it.
    tiling: Option<Tiling>,
    numbers: Numbers,
}

enum Packed {
    EachRun { packer: Packer, in_workspace: usize },
    Once(Memory),
}

impl LoadedSide {
    /// A `side` whose operands start at the `first`.
    pub fn new(side: Side<'_>, first: usize, tiling: Option<Tiling>) -> Self {
        let offsets = match side.prologue() {
            Prologue::Computed(load) => load.operands.iter().map(|it| it.1).collect(),
            Prologue::Gathered(gather) => gather.offsets.into(),
            Prologue::Scaled(scales) => vec![0, scales.offset],
            Prologue::None => vec![0],
        };
        Self {
            pointers: (first..).zip(offsets).collect(),
            packed: None,
            tiling,
            numbers: side.numbers(),
        }
    }

    /// Has it read a packed copy. `reserve` gives so many bytes a place in the workspace.
    pub fn pack(
        &mut self,
        numbered @ (_, side): (usize, Side<'_>),
        packing: Packing,
        (setup, module): (&Setup<'_>, &Module),
        reserve: impl FnOnce(usize) -> usize,
    ) -> Result<()> {
        self.packed = match packing {
            Packing::Never => None,
            Packing::EachRun => Some(Packed::EachRun {
                packer: Packer::new(numbered, module)?,
                in_workspace: reserve(side.packed_bytes()),
            }),
            Packing::Once => {
                let make = |from| {
                    let memory = setup.allocate(side.packed_bytes())?;
                    // SAFETY: the constant is the side, and the memory was made for it.
                    unsafe {
                        Packer::new(numbered, module)?.enqueue(null_mut(), [from, memory.pointer()])
                    }?;
                    module.read("packed").map(|_| memory)
                };
                Some(Packed::Once(setup.repacked(self.pointers[0].0, &side.packing_key(), make)?))
            }
        };
        Ok(())
    }

    pub fn is_packed_once(&self) -> bool {
        matches!(self.packed, Some(Packed::Once(_)))
    }

    /// Enqueues any packing, and gives the `Source` of the sibling whose operands start at the `first`.
    ///
    /// # Safety
    /// As for `Prepared::enqueue`.
    pub unsafe fn source(
        &self,
        module: &Module,
        call: &Call<'_>,
        first: usize,
    ) -> Result<Arguments> {
        let pointer = |&(nth, bytes): &(usize, usize)| {
            call.pointer::<c_void>(first + nth).wrapping_byte_add(bytes).cast_const()
        };
        let elements = match &self.packed {
            None => pointer(&self.pointers[0]),
            Some(Packed::Once(memory)) => memory.pointer(),
            Some(Packed::EachRun { packer, in_workspace }) => {
                let to = call.workspace().wrapping_byte_add(*in_workspace).cast_const();
                // SAFETY: the caller's promise, and that much of the workspace is reserved.
                unsafe { packer.enqueue(call.stream(), [pointer(&self.pointers[0]), to]) }?;
                to
            }
        };
        let elements = match &self.tiling {
            Some(tiling) => Arguments::tensor_map(module.tensor_map(tiling, elements)?),
            None => Arguments::pointer(elements),
        };
        let others = self.pointers[1..].iter().map(pointer).map(Arguments::pointer);
        Ok(Arguments::new([elements].into_iter().chain(others).chain(self.numbers.arguments())))
    }
}
