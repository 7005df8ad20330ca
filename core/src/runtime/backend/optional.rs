//! What only some devices provide.

use std::any::Any;
use std::ffi::c_void;

use kernweave_provider::Result;

use super::{Address, Command, Fence, Memory};

/// DMA: copies between the device and the host while the queue computes.
///
/// Copies, and the queue's work, still take effect on each allocation in the order submitted.
pub trait Dma {
    /// Zeroed host memory for these copies. Its address is a pointer of the host's.
    fn allocate_pinned(&self, bytes: usize) -> Result<Box<dyn Memory>>;

    /// # Safety
    /// The range lies in a live allocation of this device. The source is pinned, and stays as it is
    /// until the fence has passed.
    unsafe fn start_write(
        &self,
        to: Address,
        from: *const u8,
        bytes: usize,
    ) -> Result<Box<dyn Fence>>;

    /// # Safety
    /// The range lies in a live allocation of this device. The target is pinned, and is left alone
    /// until the fence has passed.
    unsafe fn start_read(&self, from: Address, to: *mut u8, bytes: usize)
    -> Result<Box<dyn Fence>>;
}

/// The border to other code in the process, for a device whose addresses are plain pointers.
pub trait Interop {
    /// Memory that someone else allocated. Dropping it waits for the queued work, and frees nothing.
    /// It fails where the device can tell that the range is not its own.
    fn adopt(&self, start: *mut c_void, bytes: usize) -> Result<Box<dyn Memory>>;

    /// Orders what `submit` queues after the work on `stream`, and before that stream's later work.
    ///
    /// # Safety
    /// `stream` is a live stream of this device, where the device has streams, and is not being captured.
    unsafe fn on_stream(
        &self,
        stream: *mut c_void,
        submit: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()>;

    /// Whether other code is capturing `stream` into a graph of its own.
    ///
    /// # Safety
    /// `stream` is a live stream of this device, where the device has streams.
    unsafe fn is_capturing(&self, _stream: *mut c_void) -> Result<bool> {
        Ok(false)
    }

    /// Waits for the work queued so far, and adds `commands` to that graph. It keeps them and their
    /// `owners` for as long as it can be launched. A command that the host runs is refused before
    /// any is added.
    ///
    /// # Safety
    /// `stream` [is being captured](Self::is_capturing), and the `owners` keep every address valid.
    unsafe fn capture(
        &self,
        _stream: *mut c_void,
        _commands: Vec<Command>,
        _owners: Box<dyn Any + Send>,
    ) -> Result<()> {
        unreachable!("no stream of this device is ever captured")
    }
}
