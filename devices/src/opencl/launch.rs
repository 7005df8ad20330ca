//! Loaded kernels, and their launches.

use std::ptr::null;
use std::sync::Arc;

use kernweave_core::backend::{Address, KernelLaunch};
use kernweave_core::provider::Result;
use opencl3::command_queue::enqueue_nd_range_kernel;
use opencl3::kernel::set_kernel_arg;

use super::api::{Owned, check};
use super::printing::Printing;
use super::queue::{Event, Queue, buffer_of};

/// All of a kernel's launch but its addresses.
pub(super) struct OpenClLaunch {
    pub kernel: Owned,
    pub groups: usize,
    pub threads: usize,
    pub printing: Option<Printing>,
}

impl OpenClLaunch {
    /// Queues the kernel. If it prints, this waits for it.
    ///
    /// # Safety
    /// The `arguments` are valid for the kernel.
    pub unsafe fn run(&self, queue: &Arc<Queue>, launch: &KernelLaunch) -> Result<()> {
        let (arguments, groups) =
            (&launch.arguments, launch.groups().map_or(self.groups, |it| it as usize));
        // SAFETY: the caller's promise, and the log is the kernel's own.
        let enqueue =
            |arguments: &[Address]| unsafe { self.enqueue(queue, groups, arguments) }.map(drop);
        match &self.printing {
            _ if groups == 0 => Ok(()),
            Some(printing) => printing.around(queue, arguments, enqueue),
            None => enqueue(arguments),
        }
    }

    /// # Safety
    /// The `arguments` are valid for the kernel, and include its log if it has one.
    pub unsafe fn enqueue(
        &self,
        queue: &Arc<Queue>,
        groups: usize,
        arguments: &[Address],
    ) -> Result<Event> {
        // Plans share kernels, and a kernel holds its arguments until it is queued.
        let _turn = queue.turn()?;
        for (&address, first) in arguments.iter().zip((0..).step_by(2)) {
            // SAFETY: the caller's promise, and the dialect takes a buffer and then an offset.
            unsafe {
                self.set(first, &buffer_of(address))?;
                self.set(first + 1, &(address.offset as u64))?;
            }
        }
        let (kernel, all, group) = (self.kernel.raw(), groups * self.threads, self.threads);
        // SAFETY: the caller's promise, and the sizes are those that the kernel was built for.
        unsafe {
            queue.enqueue("clEnqueueNDRangeKernel", |queue| {
                enqueue_nd_range_kernel(queue, kernel, 1, null(), &all, &group, 0, null())
            })
        }
    }

    /// # Safety
    /// The parameter is a `T`, and it is this thread's turn.
    unsafe fn set<T>(&self, index: u32, value: &T) -> Result<()> {
        let value = std::ptr::from_ref(value).cast();
        // SAFETY: the caller's promise. The driver copies the value.
        check("clSetKernelArg", unsafe {
            set_kernel_arg(self.kernel.raw(), index, size_of::<T>(), value)
        })
    }
}
