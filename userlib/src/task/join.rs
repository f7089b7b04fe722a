// SPDX-License-Identifier: MIT OR Apache-2.0

//! Waiting for a task's result.

use super::cell::{Outcome, Place};
use super::state::{COMPLETE, DELIVERY, HANDLE};
use super::{RawTask, Task};
use crate::ledger::{Wait, note_wait};
use std::any::{Any, type_name};
use std::fmt;
use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::panic::resume_unwind;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

type Payload = Box<dyn Any + Send>;

/// The right to a task's result. Any kind of task can `.await` it or [`join`](Self::join) it.
///
/// Dropping it lets the task run on.
pub struct JoinHandle<T> {
    /// It holds the task's `HANDLE`, and no reference.
    task: ManuallyDrop<Task>,
    is_taken: bool,
    result: PhantomData<fn() -> T>,
}

impl<T> JoinHandle<T> {
    /// # Safety
    ///
    /// The caller must own the `HANDLE` of `task`, whose output must be `T`.
    #[inline]
    pub(super) unsafe fn new(task: RawTask) -> Self {
        Self {
            task: ManuallyDrop::new(Task(task)),
            is_taken: false,
            result: PhantomData,
        }
    }

    /// Blocks the calling task or thread until the task has ended.
    #[inline]
    pub fn join(mut self) -> Result<T, JoinError> {
        self.try_take().unwrap_or_else(|| self.block())
    }

    #[inline(never)]
    fn block(&mut self) -> Result<T, JoinError> {
        super::block_on(self)
    }

    /// The task, for its name and its priority.
    pub fn task(&self) -> &Task {
        &self.task
    }

    /// See [`Task::abort`].
    pub fn abort(&self) {
        self.task.abort();
    }

    /// Whether the task has ended.
    pub fn is_finished(&self) -> bool {
        self.task.is_finished()
    }

    #[inline]
    fn try_take(&mut self) -> Option<Result<T, JoinError>> {
        let task = self.task.0;
        task.is(COMPLETE).then(|| {
            assert!(
                !self.is_taken,
                "a JoinHandle was polled after it had given its result"
            );
            self.is_taken = true;
            // SAFETY: The result is stored, is ours, and has this type.
            unsafe { Place::<Outcome<T>>::take(task) }
        })
    }

    /// # Safety
    ///
    /// The task's result and its `HANDLE` must be the caller's.
    #[inline(never)]
    unsafe fn discard(task: RawTask) {
        // SAFETY: The caller vouches for both. The result goes last, since dropping it may panic.
        unsafe {
            let _result = Place::<Outcome<T>>::take(task);
            task.release(HANDLE);
        }
    }

    /// Gives up the result of a task that may not have ended. Returns false if it has.
    #[inline(never)]
    fn detach(task: RawTask) -> bool {
        let header = task.header();
        // A waker left behind could be that of a task which holds this one's last reference.
        if header.state.change_unless_complete(DELIVERY, 0) {
            // SAFETY: `DELIVERY` is clear.
            drop(unsafe { (*header.joiner.get()).take() });
        }
        header.state.change_unless_complete(HANDLE, DELIVERY)
    }

    /// Has `waker` woken when the task ends. Returns false if it has ended.
    fn register(task: RawTask, waker: &Waker) -> bool {
        let header = task.header();
        let joiner = header.joiner.get();
        // SAFETY: Only we write the waker, and the task reads it only while `DELIVERY` is set.
        unsafe {
            if header.state.load() & DELIVERY != 0 {
                if (*joiner).as_ref().is_some_and(|it| it.will_wake(waker)) {
                    return true;
                }
                if !header.state.change_unless_complete(DELIVERY, 0) {
                    return false;
                }
            }
            *joiner = Some(waker.clone());
        }
        header.state.change_unless_complete(0, DELIVERY)
    }

    /// Gives `Ok` once the task has ended.
    #[inline(never)]
    fn poll_end(task: RawTask, waker: &Waker) -> Poll<Result<(), JoinError>> {
        if task.member().host.is_inherited() {
            return Poll::Ready(Err(JoinError(Some(Box::new(Box::new(Forked))))));
        }
        if !Self::register(task, waker) {
            return Poll::Ready(Ok(()));
        }
        note_wait(|| Wait::Join(task.account()));
        Poll::Pending
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, JoinError>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        loop {
            if let Some(result) = self.try_take() {
                return Poll::Ready(result);
            }
            std::task::ready!(Self::poll_end(self.task.0, context.waker()))?;
        }
    }
}

impl<T> Drop for JoinHandle<T> {
    #[inline(always)]
    fn drop(&mut self) {
        let task = self.task.0;
        // SAFETY: This is our share. A task that cannot be detached has stored its result.
        unsafe {
            if self.is_taken {
                task.release(HANDLE);
            } else if !Self::detach(task) {
                Self::discard(task);
            }
        }
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JoinHandle").field(self.task()).finish()
    }
}

/// Why a task has no result: it was aborted, or it panicked.
pub struct JoinError(Option<Box<Payload>>);

// SAFETY: Through a shared reference the payload is read only as a string, which is `Sync`.
unsafe impl Sync for JoinError {}

/// The payload that stands for a task of the parent process.
struct Forked;

impl JoinError {
    pub(super) fn cancelled() -> Self {
        Self(None)
    }

    /// Whether it was aborted, by a call or by a shutdown, or is lost to this forked child.
    pub fn is_cancelled(&self) -> bool {
        self.0.as_ref().is_none_or(|payload| payload.is::<Forked>())
    }

    /// Whether it panicked.
    pub fn is_panic(&self) -> bool {
        !self.is_cancelled()
    }

    /// What it panicked with, for [`resume_unwind`].
    pub fn try_into_panic(self) -> Result<Box<dyn Any + Send>, Self> {
        match self.0 {
            Some(payload) if !payload.is::<Forked>() => Ok(*payload),
            _ => Err(self),
        }
    }

    /// Like [`Self::try_into_panic`].
    ///
    /// # Panics
    ///
    /// If the task did not panic.
    #[track_caller]
    pub fn into_panic(self) -> Box<dyn Any + Send> {
        self.try_into_panic().expect("the task did not panic")
    }
}

impl fmt::Display for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(payload) = self.0.as_deref() else {
            return f.write_str("the task was aborted");
        };
        let text = payload.downcast_ref::<String>().map(String::as_str);
        match text.or(payload.downcast_ref::<&str>().copied()) {
            Some(text) => write!(f, "the task panicked: {text}"),
            None if payload.is::<Forked>() => {
                f.write_str("the task belongs to the parent process: join it there")
            }
            None => f.write_str("the task panicked"),
        }
    }
}

impl fmt::Debug for JoinError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for JoinError {}

/// What a task unwinds with to end early: its output, or `None` if it has been aborted.
pub(super) struct Exit(Option<Payload>);

impl Exit {
    #[cold]
    pub(super) fn abort() -> ! {
        resume_unwind(Box::new(Self(None)))
    }

    /// The result of a task that has unwound with `payload`.
    #[cold]
    pub(super) fn outcome<T: 'static>(payload: Payload) -> Result<T, JoinError> {
        let payload = match payload.downcast::<Self>().map(|exit| exit.0) {
            Ok(None) => return Err(JoinError::cancelled()),
            Ok(Some(output)) => match output.downcast() {
                Ok(output) => return Ok(*output),
                Err(_) => Box::new(format!(
                    "task::exit needs a value of the task's type, {}",
                    type_name::<T>()
                )),
            },
            Err(payload) => payload,
        };
        Err(JoinError(Some(Box::new(payload))))
    }
}

/// Ends the calling task with `output`, from any depth of calls.
///
/// It unwinds, so destructors run, and a `std::sync::Mutex` that is held is poisoned. If `T` is not
/// the task's output type, the joiner sees a panic that says so.
///
/// # Panics
///
/// Outside a task. In a program built with `panic = "abort"`, it ends the process.
#[track_caller]
pub fn exit<T: Send + 'static>(output: T) -> ! {
    assert!(
        RawTask::current().is_some(),
        "task::exit was called outside any vsched task"
    );
    resume_unwind(Box::new(Exit(Some(Box::new(output)))))
}
