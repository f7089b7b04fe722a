// SPDX-License-Identifier: MIT OR Apache-2.0

//! Green threads: closures on pooled, guarded stacks, switched in user space.
//!
//! Those of one CPU and priority share a Linux thread, which they never leave, and take turns when
//! they yield or wait. More urgent work preempts them as it does any task.

mod fiber;
mod overflow;
mod stack;

use crate::carrier::{Carrier, Role};
use crate::task::{Kind, inherited, spawn_here, started};
use crate::{Builder, JoinHandle};

#[doc(no_inline)]
pub use crate::thread::{sleep, sleep_until, yield_now};
pub(crate) use fiber::{Fiber, Frame, Green, Pause};
pub(crate) use stack::{SignalStack, StackPool};

/// The size of a stack, unless [`Builder::stack_size`] gives another.
pub const DEFAULT_STACK_SIZE: usize = 256 << 10;

/// Starts `work` as a green thread, at the priority of the calling task.
///
/// # Safety
///
/// It shares the thread-locals and the identity of a Linux thread with other tasks. So whenever it
/// yields or waits, it must hold no borrow of a thread-local and no lock of `std` or of the system.
/// It may also run while a coroutine of its priority blocks on that thread, so it deadlocks on such a
/// lock that the coroutine holds across the call. The floating-point rounding mode is that thread's
/// too, so C code that changes it must set it back before the green thread yields or waits.
///
/// ```compile_fail,E0133
/// vsched::green::spawn(|| {});
/// ```
///
/// # Panics
///
/// Outside a runtime, or at a limit. [`Builder::spawn_green`] returns an error instead.
#[inline]
#[track_caller]
pub unsafe fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let is_home =
        |me: &&Carrier| !me.member.spreads() && me.post.role == Role::Green(inherited(Some(me)));
    // SAFETY: The caller has made the promises, and the task keeps the member alive.
    started(unsafe {
        match Carrier::current().filter(is_home) {
            Some(me) => Green::new(&me.member, DEFAULT_STACK_SIZE, work)
                .and_then(|green| spawn_here(me, Kind::Green, inherited(Some(me)), green)),
            None => Builder::new().spawn_green(work),
        }
    })
}
