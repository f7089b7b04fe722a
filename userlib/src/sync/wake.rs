// SPDX-License-Identifier: MIT OR Apache-2.0

//! Wakers and locks. A foreign waker is user code, so it is never cloned, woken or dropped under one.

use crate::carrier::Section;
use crate::ledger::{Wait, note_wait};
use crate::lock::Lock;
use crate::task::{Task, clone_waker, task_of};
use std::mem::{self, ManuallyDrop};
use std::task::{Poll, Waker};

/// Runs `work`, which must not panic, under `lock`, and then wakes the waker that it returns.
#[inline(always)]
pub(super) fn wake_after<S, R>(
    lock: &Lock<S>,
    work: impl FnOnce(&mut S) -> (R, Option<Waker>),
) -> R {
    let section = Section::enter();
    let (result, waker) = lock.within(&section, work);
    wake(section, waker);
    result
}

/// Ends `section`, and wakes `waker`.
#[inline(always)]
pub(super) fn wake(section: Section, waker: Option<Waker>) {
    let Some(waker) = waker else { return };
    if let Some(task) = task_of(&waker) {
        // Still in the section: parked here, we would keep an urgent task waiting behind others.
        task.wake_in(&section);
        drop(section);
        mem::forget(waker);
        drop(Task(task));
    } else {
        section.end_with(|| waker.wake());
    }
}

/// Wakes what `next` returns under `lock`, until that is `None`.
#[inline(never)]
pub(super) fn wake_each<S>(lock: &Lock<S>, mut next: impl FnMut(&mut S) -> Option<Waker>) {
    // The first to be woken must not keep us from waking the second.
    let _guard = crate::task::defer_preemption();
    while wake_after(lock, |state| {
        let waker = next(state);
        (waker.is_some(), waker)
    }) {}
}

/// A waker that may have to be stored under a lock. Make it before locking, and drop it after.
pub(super) struct Registration<'a> {
    waker: &'a Waker,
    /// First the clone of a foreign waker, and then the waker that was replaced.
    spare: Option<Waker>,
}

impl<'a> Registration<'a> {
    #[inline]
    pub(super) fn new(waker: &'a Waker) -> Self {
        let spare = task_of(waker).is_none().then(|| waker.clone());
        Self { waker, spare }
    }

    /// It may be called once.
    #[inline]
    pub(super) fn store(&mut self, slot: &mut Option<Waker>) {
        let waker = self.spare.take().unwrap_or_else(|| clone_waker(self.waker));
        self.spare = slot.replace(waker);
    }
}

/// Passes `waker` to the out-of-line `work` in registers, so that a task which needs its `Context`
/// for nothing else never builds one.
#[inline(always)]
pub(super) fn with_waker<R>(waker: &Waker, work: impl FnOnce(&Waker) -> R) -> R {
    #[inline(never)]
    fn call<R>(waker: ManuallyDrop<Waker>, work: impl FnOnce(&Waker) -> R) -> R {
        work(&waker)
    }
    // SAFETY: The copy is only borrowed, and for no longer than the original.
    call(ManuallyDrop::new(unsafe { std::ptr::read(waker) }), work)
}

/// Tells tools that the calling task waits for the other end of a channel.
#[inline]
pub(super) fn pending_on_channel<T>() -> Poll<T> {
    note_wait(|| Wait::Other(vsched_uapi::VSCHED_WAIT_CHANNEL));
    Poll::Pending
}
