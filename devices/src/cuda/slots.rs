//! Small pieces of pinned memory. Pinning takes the driver far longer than a run does, and each size of
//! a plan has fault words of its own.

use std::ffi::c_void;
use std::sync::Arc;

use kernweave_core::backend::{Address, Memory};
use kernweave_core::provider::Result;

use super::context::Context;
use super::resources::PinnedMemory;

pub(super) const SLOT_BYTES: usize = 256;
const SLOTS_AT_A_TIME: usize = 256;

/// It goes back to its context once the work that may use it has ended.
pub(super) struct PinnedSlot {
    context: Arc<Context>,
    address: Address,
}

impl PinnedSlot {
    pub fn zeroed(context: &Arc<Context>) -> Result<Self> {
        let mut free = context.free_slots.lock();
        if free.is_empty() {
            let slab = PinnedMemory::zeroed(context, SLOTS_AT_A_TIME * SLOT_BYTES)?;
            free.extend((0..SLOTS_AT_A_TIME).map(|nth| slab.address().plus(nth * SLOT_BYTES)));
            // Like its context, it lives as long as the process.
            std::mem::forget(slab);
        }
        let address = free.pop().expect("there is a free slot");
        // SAFETY: the slot has that many bytes, and nothing else uses it.
        unsafe { address.pointer().cast::<u8>().write_bytes(0, SLOT_BYTES) };
        Ok(Self { context: context.clone(), address })
    }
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
        if self.context.quiesced(|_| Ok(())).is_ok() {
            self.context.free_slots.lock().push(self.address);
        }
    }
}
