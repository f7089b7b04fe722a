// SPDX-License-Identifier: MIT OR Apache-2.0

//! Switching to a green thread's stack, and back.

use super::stack::{Extent, Stack};
use crate::Result;
use crate::runtime::Member;
use crate::task::{RawTask, unwind_aborted};
use corosensei::{Coroutine, CoroutineResult, Yielder};
use std::cell::Cell;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::pin::Pin;
use std::ptr::{self, NonNull};
use std::task::{Context, Poll};
use std::thread;

/// corosensei copies a closure to the new stack only if it is small.
const MAX_UNBOXED: usize = 512;

thread_local! {
    static RUNNING: Running = const {
        Running {
            frame: Cell::new(ptr::null()),
            is_aborted: Cell::new(false),
        }
    };
    /// The task that waits in the middle of unwinding, for which `std` blames the whole thread.
    static UNWINDER: Cell<*const Frame> = const { Cell::new(ptr::null()) };
}

/// The green thread whose turn it is. One thread-local has one address to find.
struct Running {
    frame: Cell<*const Frame>,
    /// Only from its resumption until it looks. As an argument, corosensei would pass it in memory.
    is_aborted: Cell<bool>,
}

/// Why a green thread has switched back: one of the constants, or the address of its result.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) struct Pause(*mut ());

impl Pause {
    pub(crate) const YIELD: Self = Self(ptr::null_mut());
    pub(crate) const WAIT: Self = Self(ptr::dangling_mut());
}

/// The bottom frame of a green thread.
pub(crate) struct Frame {
    yielder: NonNull<Yielder<(), Pause>>,
    pub(super) stack: Extent,
    is_aborting: Cell<bool>,
}

impl Frame {
    /// That of the green thread which the calling code is part of.
    #[inline(always)]
    pub(crate) fn current<'a>() -> Option<&'a Self> {
        // SAFETY: It is below the caller's frames, on the same stack.
        unsafe { RUNNING.with(|running| running.frame.get()).as_ref() }
    }

    /// A carrier must call this between resuming a green thread and running other code.
    #[inline(always)]
    pub(crate) fn leave() {
        RUNNING.with(|running| running.frame.set(ptr::null()));
    }

    /// Whether this green thread may be unwinding. If not, it is about to, for an abort.
    pub(crate) fn is_unwinding_or_begins(&self) -> bool {
        let is_another = !UNWINDER.get().is_null() && !ptr::eq(UNWINDER.get(), self);
        let was_aborting = self.is_aborting.replace(true);
        thread::panicking() && (was_aborting || !is_another)
    }

    /// Runs `switch`, which suspends the calling task of any kind while green threads may run.
    #[inline(always)]
    pub(crate) fn keeping_blame(switch: impl FnOnce()) {
        let is_first = thread::panicking() && UNWINDER.get().is_null();
        if is_first {
            UNWINDER.set(Self::current().map_or(ptr::dangling(), ptr::from_ref));
        }
        switch();
        if is_first {
            UNWINDER.set(ptr::null());
        }
    }

    /// Ends the calling green thread's turn, and returns in its next unless it is aborted.
    #[inline(always)]
    pub(crate) fn pause(&self, why: Pause) {
        // SAFETY: It is below this frame, on the same stack.
        unsafe { self.yielder.as_ref() }.suspend(why);
        self.enter();
        unwind_if_aborted();
    }

    #[inline(always)]
    fn enter(&self) {
        RUNNING.with(|running| running.frame.set(self));
    }
}

#[inline(always)]
fn unwind_if_aborted() {
    if RUNNING.with(|running| running.is_aborted.get()) {
        RUNNING.with(|running| running.is_aborted.set(false));
        unwind_aborted();
    }
}

/// What carriers see of a green thread, whatever its types.
pub(crate) struct Fiber {
    coroutine: Coroutine<(), Pause, (), Stack>,
    end: Pause,
}

impl Fiber {
    /// Gives the green thread `task` a turn.
    ///
    /// # Safety
    ///
    /// The caller must be its home, and have picked it.
    #[inline(always)]
    pub(crate) unsafe fn resume(task: RawTask, is_aborted: bool) -> Pause {
        if is_aborted {
            RUNNING.with(|running| running.is_aborted.set(true));
        }
        // SAFETY: Its future starts with its fiber, and is never boxed. It never returns, and is
        // not resumed after it has given its result.
        unsafe {
            let coroutine = &mut (*task.rest::<Self>()).coroutine;
            std::hint::assert_unchecked(!coroutine.done());
            match coroutine.resume(()) {
                CoroutineResult::Yield(pause) => pause,
                CoroutineResult::Return(()) => std::hint::unreachable_unchecked(),
            }
        }
    }

    /// Makes `task` ready to be polled, which ends it.
    ///
    /// # Safety
    ///
    /// `end` must be what [`Self::resume`] has just returned for it, and neither constant.
    #[inline(always)]
    pub(crate) unsafe fn set_end(task: RawTask, end: Pause) {
        // SAFETY: As in `resume`.
        unsafe { (*task.rest::<Self>()).end = end };
    }
}

/// The future of a green thread's task. It is polled once, when the closure has ended.
#[repr(transparent)]
pub(crate) struct Green<T>(Fiber, PhantomData<fn() -> T>);

// SAFETY: Until it starts it holds a closure that is `Send`. From then on it stays on one carrier.
unsafe impl<T: Send> Send for Green<T> {}

impl<T: Send + 'static> Green<T> {
    /// # Safety
    ///
    /// See [`spawn`](super::spawn). `member` must outlive the result.
    #[inline(always)]
    pub(crate) unsafe fn new<F>(member: &Member, stack_size: usize, work: F) -> Result<Self>
    where
        F: FnOnce() -> T + Send + 'static,
    {
        // SAFETY: The caller vouches for the member.
        let stack = unsafe { Stack::new(member, stack_size) }?;
        Ok(if size_of::<F>() <= MAX_UNBOXED && align_of::<F>() <= 16 {
            Self::on(stack, work)
        } else {
            Self::on(stack, Box::new(work))
        })
    }

    #[inline(always)]
    fn on(stack: Stack, work: impl FnOnce() -> T + 'static) -> Self {
        let extent = stack.extent();
        let coroutine = Coroutine::with_stack(stack, move |yielder: &Yielder<(), Pause>, ()| {
            let frame = Frame {
                yielder: yielder.into(),
                stack: extent,
                is_aborting: Cell::new(false),
            };
            frame.enter();
            let mut result = ManuallyDrop::new(catch_unwind(AssertUnwindSafe(|| {
                unwind_if_aborted();
                work()
            })));
            yielder.suspend(Pause((&raw mut result).cast()));
        });
        Self(
            Fiber {
                coroutine,
                end: Pause::WAIT,
            },
            PhantomData,
        )
    }
}

impl<T> Future for Green<T> {
    type Output = T;

    #[inline]
    fn poll(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<T> {
        // SAFETY: `end` is the address of the result, on the suspended stack. That has nothing else
        // to drop, and nothing refers to it.
        let result = unsafe {
            let fiber = &mut self.get_unchecked_mut().0;
            let result = fiber.end.0.cast::<thread::Result<T>>().read();
            fiber.coroutine.force_reset();
            result
        };
        Poll::Ready(result.unwrap_or_else(|payload| resume_unwind(payload)))
    }
}
