//! What other code's graphs use of ours. The driver tells when a graph no longer does.

use std::any::Any;
use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::driver::sys::{CUgraph, CUuserObject_flags};
use kernweave_core::provider::Result;
use parking_lot::Mutex;

use super::context::{Current, cu};

type Lent = Box<dyn Any + Send>;

/// The driver's callback may not call the driver, as dropping these does.
static RETURNED: Mutex<Vec<Lent>> = Mutex::new(Vec::new());

/// Keeps `value` until `graph`, all that was instantiated from it, and their launches are gone.
///
/// # Safety
/// The graph is live.
pub(super) unsafe fn lend(current: &Current<'_>, graph: CUgraph, value: Lent) -> Result<()> {
    unsafe extern "C" fn give_back(value: *mut c_void) {
        // SAFETY: it is the box below, and the driver calls this once.
        RETURNED.lock().push(*unsafe { Box::from_raw(value.cast::<Lent>()) });
    }

    let (value, mut object) = (Box::into_raw(Box::new(value)), null_mut());
    let flags = CUuserObject_flags::CU_USER_OBJECT_NO_DESTRUCTOR_SYNC as u32;
    // SAFETY: the caller's promise. The box is the object's once that exists, and the graph takes a
    // reference of its own to the object.
    unsafe {
        cu!(current, cuUserObjectCreate(&mut object, value.cast(), Some(give_back), 1, flags))
            .inspect_err(|_| drop(Box::from_raw(value)))?;
        let retained = cu!(current, cuGraphRetainUserObject(graph, object, 1, 0));
        retained.and(cu!(current, cuUserObjectRelease(object, 1)))
    }
}

/// Drops what graphs have given back, which may wait for the queue.
pub(super) fn drop_returned() {
    // Unlocked first, since dropping may come here again.
    let returned = std::mem::take(&mut *RETURNED.lock());
    drop(returned);
}
