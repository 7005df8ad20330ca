//! Other code's pointers and streams, in the same primary context.

use std::any::Any;
use std::ffi::c_void;
use std::sync::Arc;

use cudarc::driver::sys::CUpointer_attribute::{
    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
};
use cudarc::driver::sys::{CUmemorytype, CUstreamCaptureStatus};
use kernweave_core::backend::{Address, Command, Interop, Memory};
use kernweave_core::provider::{Error, ErrorKind, Result};

use super::Cuda;
use super::capture::Capture;
use super::commands::extend;
use super::context::{Context, cu};
use super::lent::lend;
use super::recording::is_capturable;
use super::resources::Event;

struct Adopted {
    context: Arc<Context>,
    start: usize,
}

impl Memory for Adopted {
    fn address(&self) -> Address {
        Address { base: self.start, offset: 0 }
    }
}

impl Drop for Adopted {
    fn drop(&mut self) {
        // A lost device runs nothing more.
        let _ = self.context.quiesced(|current| current.forget(self.start));
    }
}

impl Cuda {
    /// Whether the byte at `address` is in this device's memory.
    fn holds(&self, address: usize) -> Result<bool> {
        let (mut kind, mut ordinal) = (0_u32, -1_i32);
        let mut asked = [CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL];
        let mut answers = [(&raw mut kind).cast(), (&raw mut ordinal).cast()];
        // SAFETY: each answer has its attribute's size. An unknown address gives zeros, not an error.
        unsafe {
            cu!(
                self.context.enter()?,
                cuPointerGetAttributes(2, asked.as_mut_ptr(), answers.as_mut_ptr(), address as u64)
            )
        }?;
        Ok(kind == CUmemorytype::CU_MEMORYTYPE_DEVICE as u32 && ordinal == self.info.ordinal as i32)
    }
}

impl Interop for Cuda {
    fn adopt(&self, start: *mut c_void, bytes: usize) -> Result<Box<dyn Memory>> {
        if self.holds(start.addr())? && self.holds(start.addr() + bytes - 1)? {
            let start = start.expose_provenance();
            return Ok(Box::new(Adopted { context: self.context.clone(), start }));
        }
        let problem =
            format!("the {bytes} bytes at {start:p} are not memory of {}", self.info.name);
        Err(Error::new(ErrorKind::Access, problem)
            .with_help("check the device and the shape; `upload` takes the host's memory"))
    }

    unsafe fn on_stream(
        &self,
        stream: *mut c_void,
        submit: &mut dyn FnMut() -> Result<()>,
    ) -> Result<()> {
        let (context, _current, stream) = (&self.context, self.context.enter()?, stream.cast());
        Event::after(context, stream)?.hold_up(context.queue)?;
        // A run that fails may have queued a part of itself.
        let submitted = submit();
        submitted.and(Event::after(context, context.queue).and_then(|end| end.hold_up(stream)))
    }

    unsafe fn is_capturing(&self, stream: *mut c_void) -> Result<bool> {
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: the caller's promise, and the out-pointer is to a local.
        unsafe { cu!(self.context.enter()?, cuStreamIsCapturing(stream.cast(), &mut status)) }?;
        Ok(status != CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE)
    }

    unsafe fn capture(
        &self,
        stream: *mut c_void,
        commands: Vec<Command>,
        owners: Box<dyn Any + Send>,
    ) -> Result<()> {
        if let Some(command) = commands.iter().find(|command| !is_capturable(command)) {
            let problem =
                format!("the stream is being captured, and the host runs `{}`", command.name);
            return Err(command.origin.blame(Error::new(ErrorKind::Argument, problem).with_help(
                "submit this plan between your graphs, or pin a provider that can be captured",
            )));
        }
        // The graph cannot wait for our streams, which may still be filling its constants.
        self.context.quiesced(|_| Ok(()))?;
        let current = self.context.enter()?;
        // SAFETY: the caller's promise. The graph holds all that its nodes use before it has any.
        unsafe {
            let capture = Capture::join(&current, stream.cast())?;
            lend(&current, capture.graph, Box::new((commands.clone(), owners)))?;
            extend(&capture, &commands)
        }
    }
}
