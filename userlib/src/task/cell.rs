// SPDX-License-Identifier: MIT OR Apache-2.0

//! The part of a task that knows its future's type.
//!
//! A header is followed by the future until the task is complete, and then by the result.

use super::join::{Exit, JoinError, JoinHandle};
use super::raw::{Header, Turn, Vtable};
use super::slab::{GRAIN, MAX_SLOT};
use super::{RawTask, waker};
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::task::{Context, Poll};

/// A future that can be a task.
pub(crate) trait Body: Future<Output: Send + 'static> + Send + 'static {}

impl<F: Future<Output: Send + 'static> + Send + 'static> Body for F {}

pub(super) type Outcome<T> = Result<T, JoinError>;

/// The place of a `T` behind a header. It holds a box if the `T` does not fit in a slab's slot,
/// unless the task `IS_STATIC`.
pub(super) struct Place<T, const IS_STATIC: bool = false>(PhantomData<T>);

impl<T, const IS_STATIC: bool> Place<T, IS_STATIC> {
    pub(super) const IS_BOXED: bool =
        !IS_STATIC && (align_of::<T>() > GRAIN || size_of::<Header>() + size_of::<T>() > MAX_SLOT);
    pub(super) const SIZE: usize = if Self::IS_BOXED {
        size_of::<Box<T>>()
    } else {
        size_of::<T>()
    };

    /// # Safety
    ///
    /// `task` must have room for it, and that must be the caller's and empty.
    #[inline(always)]
    pub(super) unsafe fn put(task: RawTask, value: T) {
        // SAFETY: The caller vouches for the room.
        unsafe {
            if Self::IS_BOXED {
                task.rest::<*mut T>().write(Box::into_raw(Box::new(value)));
            } else {
                task.rest::<T>().write(value);
            }
        }
    }

    /// # Safety
    ///
    /// Here and below, [`Self::put`] must have filled it, and it must be the caller's.
    #[inline(always)]
    unsafe fn get(task: RawTask) -> *mut T {
        if Self::IS_BOXED {
            // SAFETY: `put` has stored the pointer.
            unsafe { task.rest::<*mut T>().read() }
        } else {
            task.rest()
        }
    }

    /// # Safety
    ///
    /// See [`Self::get`]. It is empty afterwards.
    #[inline(always)]
    pub(super) unsafe fn take(task: RawTask) -> T {
        // SAFETY: The value is ours, and is read once.
        unsafe {
            let value = Self::get(task);
            if Self::IS_BOXED {
                *Box::from_raw(value)
            } else {
                value.read()
            }
        }
    }

    /// # Safety
    ///
    /// See [`Self::get`]. It is empty afterwards, even if this panics.
    #[inline(always)]
    unsafe fn clear(task: RawTask) {
        // SAFETY: The value is ours. It may be pinned, so it is dropped where it is.
        unsafe {
            let value = Self::get(task);
            let _memory = Self::IS_BOXED.then(|| Box::from_raw(value.cast::<MaybeUninit<T>>()));
            value.drop_in_place();
        }
    }
}

/// A task whose future is a `B`.
pub(super) struct Cell<B, const IS_STATIC: bool = false>(PhantomData<B>);

impl<B: Body, const IS_STATIC: bool> Cell<B, IS_STATIC> {
    /// The bytes that it takes, with its header.
    pub(super) const SIZE: usize = {
        let (body, result) = (
            Place::<B, IS_STATIC>::SIZE,
            Place::<Outcome<B::Output>>::SIZE,
        );
        size_of::<Header>() + if body > result { body } else { result }.next_multiple_of(GRAIN)
    };

    pub(super) const VTABLE: &'static Vtable = &Vtable {
        poll: Self::poll,
        cancel: Self::cancel,
        drop_result: Place::<Outcome<B::Output>>::clear,
    };

    /// # Safety
    ///
    /// `task` must be new, of this size and with this table. Its handle must be the caller's.
    #[inline(always)]
    pub(super) unsafe fn fill(task: RawTask, body: B) -> JoinHandle<B::Output> {
        // SAFETY: The caller vouches for it.
        unsafe {
            Place::<B, IS_STATIC>::put(task, body);
            JoinHandle::new(task)
        }
    }

    unsafe fn poll(task: RawTask) -> Turn {
        // SAFETY: The task is not complete, we have its turn, and its future never moves.
        let body = unsafe { Pin::new_unchecked(&mut *Place::<B, IS_STATIC>::get(task)) };
        let poll = || body.poll(&mut Context::from_waker(&waker::borrow(task)));
        let result = match catch_unwind(AssertUnwindSafe(poll)) {
            Ok(Poll::Pending) => return Turn::Pending,
            Ok(Poll::Ready(output)) => Ok(output),
            Err(payload) => Exit::outcome(payload),
        };
        // SAFETY: We have its turn.
        unsafe { Self::end(task, result) }
    }

    unsafe fn cancel(task: RawTask) -> Turn {
        // SAFETY: We have its turn.
        unsafe { Self::end(task, Err(JoinError::cancelled())) }
    }

    /// # Safety
    ///
    /// The caller must have the task's turn.
    #[inline(always)]
    unsafe fn end(task: RawTask, mut result: Outcome<B::Output>) -> Turn {
        // SAFETY: The future is dropped once, and the result then takes its place.
        unsafe {
            if let Err(payload) =
                catch_unwind(AssertUnwindSafe(|| Place::<B, IS_STATIC>::clear(task)))
            {
                let earlier = std::mem::replace(&mut result, Exit::outcome(payload));
                drop(catch_unwind(AssertUnwindSafe(|| drop(earlier))));
            }
            Place::<Outcome<B::Output>>::put(task, result);
        }
        Turn::Ended
    }
}
