// SPDX-License-Identifier: MIT OR Apache-2.0

//! A task as a standard `Waker`.

use super::RawTask;
use super::state::REFERENCE;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::task::{RawWaker, RawWakerVTable, Waker};

static VTABLE: RawWakerVTable = RawWakerVTable::new(clone, wake, wake_by_ref, release);

/// A waker that holds no reference, for use during `task`'s own turn.
#[inline]
pub(super) fn borrow(task: RawTask) -> ManuallyDrop<Waker> {
    // SAFETY: The functions below keep the contract of a waker, and this one is never dropped.
    ManuallyDrop::new(unsafe { Waker::new(task.address(), &VTABLE) })
}

/// The task that `waker` wakes, if it is one of this library's.
#[inline]
pub(crate) fn task_of(waker: &Waker) -> Option<RawTask> {
    // SAFETY: The table tells what the data is.
    ptr::eq(waker.vtable(), &VTABLE).then(|| unsafe { task(waker.data()) })
}

/// `waker.clone()`, without the call if it is one of this library's.
#[inline]
pub(crate) fn clone_waker(waker: &Waker) -> Waker {
    match task_of(waker) {
        // SAFETY: It is a live waker with our table.
        Some(_) => unsafe { Waker::from_raw(clone(waker.data())) },
        None => waker.clone(),
    }
}

/// # Safety
///
/// Here and below, `data` must be that of a live waker with [`VTABLE`].
#[inline]
unsafe fn task(data: *const ()) -> RawTask {
    // SAFETY: It is a task's address.
    RawTask(unsafe { NonNull::new_unchecked(data.cast_mut().cast()) })
}

#[inline]
unsafe fn clone(data: *const ()) -> RawWaker {
    // SAFETY: `Waker` passes its own data.
    unsafe { task(data) }.header().state.acquire();
    RawWaker::new(data, &VTABLE)
}

unsafe fn wake(data: *const ()) {
    // SAFETY: `Waker` passes its own data, and gives up its reference.
    unsafe {
        task(data).wake();
        release(data);
    }
}

unsafe fn wake_by_ref(data: *const ()) {
    // SAFETY: `Waker` passes its own data.
    unsafe { task(data) }.wake();
}

unsafe fn release(data: *const ()) {
    // SAFETY: `Waker` passes its own data, and gives up its reference.
    unsafe { task(data).release(REFERENCE) }
}
