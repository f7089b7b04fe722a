// SPDX-License-Identifier: MIT OR Apache-2.0

//! The part of a task that knows its future's type.

use super::join::{Exit, JoinError, JoinHandle};
use super::raw::{Header, Turn, Vtable};
use super::slab::{self, GRAIN, MAX_SLOT};
use super::{RawTask, state, waker};
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::Pin;
use std::ptr;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

/// What a task runs: a future, which may have a stack that an abort must unwind.
pub(crate) trait Body: Send + 'static {
    type Output: Send + 'static;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output>;

    /// Whether an abort can simply drop it. If not, it is polled and unwinds itself.
    fn can_drop(&self) -> bool;
}

impl<F: Future<Output: Send + 'static> + Send + 'static> Body for F {
    type Output = F::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<F::Output> {
        Future::poll(self, context)
    }

    #[inline]
    fn can_drop(&self) -> bool {
        true
    }
}

type Outcome<B> = Result<<B as Body>::Output, JoinError>;

/// The body until the task is complete, and then the result until that is taken.
#[repr(C)]
pub(super) union Stage<B: Body> {
    body: ManuallyDrop<B>,
    result: ManuallyDrop<Outcome<B>>,
}

/// Where a task's memory comes from. Its header is followed by a stage, or a pointer to one.
pub(super) trait Storage<B: Body> {
    const SIZE: usize;

    /// # Safety
    ///
    /// `task` must be of this storage and body.
    unsafe fn stage(task: RawTask) -> *mut Stage<B>;

    /// # Safety
    ///
    /// As above, and nothing may refer to `task`.
    unsafe fn free(task: RawTask);
}

/// A slot of a lane's slab. A stage that does not fit is boxed.
pub(super) struct InSlab<B>(PhantomData<B>);

impl<B: Body> InSlab<B> {
    const FITS: bool =
        align_of::<Stage<B>>() <= GRAIN && size_of::<Header>() + size_of::<Stage<B>>() <= MAX_SLOT;

    /// # Safety
    ///
    /// `task` must be a new slot of [`Self::SIZE`], whose handle is the caller's.
    #[inline]
    pub(super) unsafe fn fill(task: RawTask, body: B) -> JoinHandle<B::Output> {
        let stage = Stage {
            body: ManuallyDrop::new(body),
        };
        // SAFETY: The slot has room for this after its header.
        unsafe {
            if Self::FITS {
                task.0.add(1).cast().write(stage);
            } else {
                task.0.add(1).cast().write(Box::into_raw(Box::new(stage)));
            }
            JoinHandle::new(task)
        }
    }
}

impl<B: Body> Storage<B> for InSlab<B> {
    const SIZE: usize = size_of::<Header>()
        + if Self::FITS {
            size_of::<Stage<B>>().next_multiple_of(GRAIN)
        } else {
            size_of::<usize>()
        };

    #[inline]
    unsafe fn stage(task: RawTask) -> *mut Stage<B> {
        // SAFETY: `fill` put it there.
        unsafe {
            let rest = task.0.add(1);
            if Self::FITS {
                rest.cast().as_ptr()
            } else {
                rest.cast().read()
            }
        }
    }

    unsafe fn free(task: RawTask) {
        // SAFETY: These came from `Box` and `Slab::insert`. A stage drops none of its fields.
        unsafe {
            if !Self::FITS {
                drop(Box::from_raw(Self::stage(task)));
            }
            let extras = task.header().extras.load(Relaxed);
            if !extras.is_null() {
                drop(Box::from_raw(extras));
            }
            slab::free(task, Self::SIZE);
        }
    }
}

pub(super) const fn vtable<B: Body, S: Storage<B>>() -> &'static Vtable {
    &const {
        Vtable {
            poll: poll::<B, S>,
            drop_result: drop_result::<B, S>,
            take_result: take_result::<B, S>,
            free: S::free,
            size: S::SIZE,
        }
    }
}

unsafe fn poll<B: Body, S: Storage<B>>(task: RawTask) -> Turn {
    // SAFETY: The table is this task's.
    let stage = unsafe { S::stage(task) };
    let turn = catch_unwind(AssertUnwindSafe(|| {
        // SAFETY: The task is not complete, we have its turn, and the body never moves.
        let body = unsafe { Pin::new_unchecked(&mut *stage.cast::<B>()) };
        if task.is(state::ABORTED) && body.can_drop() {
            return Poll::Ready(Err(JoinError::cancelled()));
        }
        body.poll(&mut Context::from_waker(&waker::borrow(task)))
            .map(Ok)
    }));
    let result = match turn {
        Ok(Poll::Pending) => return Turn::Pending,
        Ok(Poll::Ready(result)) => result,
        Err(payload) => Exit::outcome(payload),
    };
    let mut result = Some(result);
    // SAFETY: The body is dropped once, and the result then takes its place.
    unsafe {
        if let Err(payload) =
            catch_unwind(AssertUnwindSafe(|| ptr::drop_in_place(stage.cast::<B>())))
        {
            let earlier = result.replace(Exit::outcome(payload));
            drop(catch_unwind(AssertUnwindSafe(|| drop(earlier))));
        }
        stage.cast::<Outcome<B>>().write(result.unwrap_unchecked());
    }
    Turn::Ended
}

unsafe fn drop_result<B: Body, S: Storage<B>>(task: RawTask) {
    // SAFETY: The caller owns the result.
    unsafe { ptr::drop_in_place(S::stage(task).cast::<Outcome<B>>()) }
}

unsafe fn take_result<B: Body, S: Storage<B>>(task: RawTask, to: *mut ()) {
    // SAFETY: The caller owns the result, and has room for it.
    unsafe {
        to.cast::<Outcome<B>>()
            .write(S::stage(task).cast::<Outcome<B>>().read())
    }
}
