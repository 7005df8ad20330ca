//! Programmatic dependent launches within a provider's call.
//!
//! The provider knows which of its kernels wait on the device, and the capture knows whether they may start
//! early. The call that lies between the two runs on one thread, and so they meet in that thread's state.

use std::cell::RefCell;

use cudarc::driver::sys::CUfunction;

thread_local!(static CALL: RefCell<Option<Call>> = const { RefCell::new(None) });

struct Call {
    may_start_early: bool,
    waiting: Vec<CUfunction>,
}

/// Makes a `call`, and gives the kernels that it launched which wait on the device.
pub(super) fn within<T>(may_start_early: bool, call: impl FnOnce() -> T) -> (T, Vec<CUfunction>) {
    let outer = CALL.replace(Some(Call { may_start_early, waiting: Vec::new() }));
    let result = call();
    (result, CALL.replace(outer).map(|it| it.waiting).unwrap_or_default())
}

/// Notes the launch of a `kernel` that waits on the device, and tells whether it may start early.
pub(super) fn admit(kernel: CUfunction) -> bool {
    CALL.with_borrow_mut(|call| {
        call.as_mut().is_some_and(|call| {
            call.waiting.push(kernel);
            call.may_start_early
        })
    })
}
