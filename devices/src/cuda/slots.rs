//! Small pieces of pinned memory. Pinning takes the driver far longer than a run does, and each size of
//! a plan has fault words of its own.

use std::ffi::c_void;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use kernweave_core::backend::{Address, Memory};
use kernweave_core::provider::Result;

use super::context::Context;
use super::resources::PinnedMemory;

pub(super) const SLOT_BYTES: usize = 256;
const SLOTS_AT_A_TIME: usize = 256;

#[derive(Default)]
pub(super) struct Slots {
    free: Vec<Address>,
    /// Queued work may still write to these. They are freed many at a time, since that waits for it.
    retired: Vec<Address>,
}

pub(super) struct PinnedSlot {
    context: Arc<Context>,
    address: Address,
}

impl PinnedSlot {
    pub fn zeroed(context: &Arc<Context>) -> Result<Self> {
        let address = loop {
            let mut slots = context.slots.lock();
            if let Some(address) = slots.free.pop() {
                break address;
            }
            let are_many = slots.retired.len() >= SLOTS_AT_A_TIME;
            let retired = are_many.then(|| std::mem::take(&mut slots.retired));
            drop(slots);
            let more = match retired {
                Some(retired) => context.quiesced(|_| Ok(retired))?,
                None => pin_more(context)?,
            };
            context.slots.lock().free.extend(more);
        };
        // SAFETY: the slot has that many bytes, and nothing else uses it.
        unsafe { address.pointer().cast::<u8>().write_bytes(0, SLOT_BYTES) };
        Ok(Self { context: context.clone(), address })
    }
}

fn pin_more(context: &Arc<Context>) -> Result<Vec<Address>> {
    // Like its context, it lives as long as the process.
    let slab = ManuallyDrop::new(PinnedMemory::zeroed(context, SLOTS_AT_A_TIME * SLOT_BYTES)?);
    Ok((0..SLOTS_AT_A_TIME).map(|nth| slab.address().plus(nth * SLOT_BYTES)).collect())
}

impl Memory for PinnedSlot {
    fn address(&self) -> Address {
        self.address
    }

    fn on_host(&self) -> Option<*mut c_void> {
        Some(self.address.pointer())
    }
}

impl Drop for PinnedSlot {
    fn drop(&mut self) {
        self.context.slots.lock().retired.push(self.address);
    }
}
