// SPDX-License-Identifier: MIT OR Apache-2.0

//! Yielding and blocking, for each kind of task.

use super::join::Exit;
use super::{RawTask, state, waker};
use crate::carrier::{Carrier, keep_ready};
use crate::green::{Frame, Pause};
use std::cell::Cell;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::*, compiler_fence};
use std::task::{Context, Poll, Wake};
use std::thread::{self, Thread};

/// Lets every ready task of the same priority run first, in any member.
#[inline]
pub fn yield_now() -> impl Future<Output = ()> {
    let mut has_yielded = false;
    poll_fn(move |context| {
        if has_yielded {
            return Poll::Ready(());
        }
        has_yielded = true;
        let waker = context.waker();
        if !waker::task_of(waker).is_some_and(|task| keep_ready(task.address())) {
            waker.wake_by_ref();
        }
        Poll::Pending
    })
}

/// The blocking form of [`yield_now`].
#[inline(always)]
pub(crate) fn yield_blocking() {
    match Frame::current() {
        Some(frame) => frame.pause(Pause::YIELD),
        None => yield_carrier(),
    }
}

#[inline(never)]
fn yield_carrier() {
    let Some((me, task)) = Carrier::current().and_then(|me| Some((me, me.task()?))) else {
        return thread::yield_now();
    };
    me.with_bound(task, || me.block(task, true));
    task.unwind_if_aborted();
}

/// Waits for `future`, from any kind of task or from a plain thread.
///
/// A task gives up the CPU meanwhile, and stays on its Linux thread. If it is aborted, this unwinds.
///
/// # Panics
///
/// In a nested task, if the future is not ready.
pub fn block_on<F: IntoFuture>(future: F) -> F::Output {
    let future = pin!(future.into_future());
    let Some((me, task)) = Carrier::current().and_then(|me| Some((me, me.task()?))) else {
        return block_thread_on(future);
    };
    let Some(frame) = Frame::current() else {
        return me.with_bound(task, || task.drive(me, future, || me.block(task, false)));
    };
    task.drive(me, future, || pause_green(me, frame, task))
}

/// Apart, since a switch of stacks has its caller save the floating-point registers. Restoring them
/// would have Linux save them again at each of a thread's hand-offs.
#[inline(never)]
fn pause_green(me: &Carrier, frame: &Frame, task: RawTask) {
    me.suspended(|| frame.pause(Pause::WAIT));
    task.header().state.take_news();
}

/// Waits for `future` in Linux, as a plain thread does.
pub(crate) fn block_thread_on<F: Future>(mut future: Pin<&mut F>) -> F::Output {
    struct Unpark(Thread, AtomicBool);

    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.1.store(true, Release);
            self.0.unpark();
        }
    }

    thread_local!(static SPARE: Cell<Option<Arc<Unpark>>> = const { Cell::new(None) });

    // A flag of our own, since a wait inside the future could use up the thread's token.
    let signal = SPARE.try_with(Cell::take).ok().flatten();
    let signal =
        signal.unwrap_or_else(|| Arc::new(Unpark(thread::current(), AtomicBool::new(false))));
    let waker = signal.clone().into();
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            _ = SPARE.try_with(|spare| spare.set(Some(signal)));
            return output;
        }
        while !signal.1.swap(false, Acquire) {
            thread::park();
        }
    }
}

impl RawTask {
    /// Polls `future` on behalf of this task, which `me` runs, with `wait` in between.
    #[inline(always)]
    fn drive<F: Future>(self, me: &Carrier, mut future: Pin<&mut F>, wait: impl Fn()) -> F::Output {
        let waker = waker::borrow(self);
        loop {
            let suspensions = me.suspensions.get();
            if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return output;
            }
            self.unwind_if_aborted();
            // A wait inside the future may have used up a wake that was meant for the rest of it.
            if me.suspensions.get() == suspensions {
                wait();
                self.unwind_if_aborted();
            }
        }
    }

    #[inline]
    fn unwind_if_aborted(self) {
        if self.is(state::ABORTED) {
            unwind_aborted();
        }
    }
}

/// Unwinds the calling task, which has been aborted, if it can.
#[cold]
pub(crate) fn unwind_aborted() {
    // A destructor may still wait. Where unwinding would end the process, the task runs on.
    let is_unwinding =
        Frame::current().map_or_else(thread::panicking, Frame::is_unwinding_or_begins);
    if cfg!(panic = "unwind") && !is_unwinding {
        Exit::abort();
    }
}

/// Defers preemption of the calling task while it lives. See [`defer_preemption`].
#[must_use = "preemption is deferred only until this is dropped"]
#[derive(Debug)]
pub struct PreemptionGuard(PhantomData<*const ()>);

/// Keeps more urgent work waiting until the guard is dropped, for at most the domain's grace time.
///
/// It costs no system call. It is a hint and not a lock: other CPUs run on, and so does this one if
/// the task waits.
#[inline]
pub fn defer_preemption() -> PreemptionGuard {
    if let Some(me) = Carrier::current() {
        let guards = &me.shared().guards;
        guards.store(guards.load(Relaxed).wrapping_add(1), Relaxed);
    }
    compiler_fence(SeqCst);
    PreemptionGuard(PhantomData)
}

impl Drop for PreemptionGuard {
    #[inline]
    fn drop(&mut self) {
        compiler_fence(SeqCst);
        if let Some(me) = Carrier::current() {
            let guards = &me.shared().guards;
            guards.store(guards.load(Relaxed).saturating_sub(1), Relaxed);
        }
        // The end of a section is where a carrier gives way.
        drop(crate::carrier::Section::enter());
    }
}
