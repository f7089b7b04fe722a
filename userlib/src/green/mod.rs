// SPDX-License-Identifier: MIT OR Apache-2.0

//! Green threads: closures on pooled, guarded stacks, switched in user space.
//!
//! Those of one CPU and priority share a Linux thread, which they never leave, and take turns when
//! they yield or wait. More urgent work preempts them as it does any task.

mod overflow;
mod stack;

use crate::carrier::Carrier;
use crate::runtime::Member;
use crate::task::{Body, started};
use crate::{Builder, JoinHandle, Result};
use corosensei::{Coroutine, CoroutineResult, Yielder};
use stack::{Extent, Stack};
use std::pin::Pin;
use std::ptr::{self, NonNull};
use std::task::{Context, Poll};

#[doc(no_inline)]
pub use crate::thread::{sleep, sleep_until, yield_now};
pub(crate) use stack::{SignalStack, StackPool};

/// The size of a stack, unless [`Builder::stack_size`] gives another.
pub const DEFAULT_STACK_SIZE: usize = 256 << 10;

/// Starts `work` as a green thread, at the priority of the calling task.
///
/// # Safety
///
/// It shares the thread-locals and the identity of a Linux thread with other tasks. So whenever it
/// yields or waits, it must hold no borrow of a thread-local and no lock of `std` or of the system.
///
/// ```compile_fail,E0133
/// vsched::green::spawn(|| {});
/// ```
///
/// # Panics
///
/// Outside a runtime, or at a limit. [`Builder::spawn_green`] returns an error instead.
#[track_caller]
pub unsafe fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    // SAFETY: The caller has made the promises.
    started(unsafe { Builder::new().spawn_green(work) })
}

/// What each resumption passes in: the `Option` that holds the closure.
type Work = *mut ();

/// The bottom frame of a green thread.
pub(crate) struct Frame {
    yielder: NonNull<Yielder<Work, ()>>,
    stack: Extent,
}

impl Drop for Frame {
    fn drop(&mut self) {
        Carrier::current().inspect(|me| me.green.set(ptr::null()));
    }
}

/// The body of a green thread's task.
pub(crate) struct Green<F, T> {
    /// Kept here until it starts, since it may be too large to pass to a new stack.
    work: Option<F>,
    coroutine: Coroutine<Work, (), T, Stack>,
}

// SAFETY: Until it starts it holds only `F`. From then on it is bound to one carrier.
unsafe impl<F: Send, T> Send for Green<F, T> {}

impl<F: FnOnce() -> T + Send + 'static, T: 'static> Green<F, T> {
    /// # Safety
    ///
    /// See [`spawn`]. `member` must outlive the result, which must be polled on one carrier only.
    #[inline]
    pub(crate) unsafe fn new(member: &Member, stack_size: Option<usize>, work: F) -> Result<Self> {
        // SAFETY: The caller vouches for the member.
        let stack = unsafe { Stack::new(member, stack_size.unwrap_or(DEFAULT_STACK_SIZE)) }?;
        let extent = stack.extent();
        let coroutine =
            Coroutine::with_stack(stack, move |yielder: &Yielder<Work, ()>, work: Work| {
                let frame = Frame {
                    yielder: yielder.into(),
                    stack: extent,
                };
                Carrier::current().inspect(|me| me.green.set(&frame));
                // SAFETY: `poll` passes its own field.
                let work = unsafe { (*work.cast::<Option<F>>()).take() };
                work.expect("it starts once")()
            });
        Ok(Self {
            work: Some(work),
            coroutine,
        })
    }
}

impl<F: Send + 'static, T: Send + 'static> Body for Green<F, T> {
    type Output = T;

    #[inline]
    fn poll(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<T> {
        // SAFETY: Neither field cares where it is.
        let this = unsafe { self.get_unchecked_mut() };
        match this.coroutine.resume((&raw mut this.work).cast()) {
            CoroutineResult::Yield(()) => Poll::Pending,
            CoroutineResult::Return(output) => Poll::Ready(output),
        }
    }

    #[inline]
    fn can_drop(&self) -> bool {
        self.work.is_some()
    }
}

/// Ends the turn of the green thread that `me` runs, and returns in its next.
#[inline(always)]
pub(crate) fn suspend(me: &Carrier) {
    let frame = me.green.replace(ptr::null());
    // SAFETY: The callers have seen that it is not null, so it is a frame below ours.
    me.suspended(|| _ = unsafe { (*frame).yielder.as_ref() }.suspend(()));
    me.green.set(frame);
}
