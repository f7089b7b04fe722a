// SPDX-License-Identifier: MIT OR Apache-2.0

//! Nested tasks: coroutines that preempt one another by a call on one stack.
//!
//! A member's nested tasks on one CPU share one Linux thread. A more urgent one runs on top of the
//! frames of the one that it preempts, from a signal handler if need be, and returning resumes
//! those. No other thread has to run, which makes this the fastest way to preempt.

use crate::task::started;
use crate::{Builder, JoinHandle};

/// Starts `future` as a nested task, at the priority of the calling task.
///
/// It must wait with `.await`: a call that would block, such as `join`, panics.
///
/// # Safety
///
/// Any nested task of the member may run between any two instructions of a less urgent one, on the
/// same thread. So all that the future does, and the dropping of it and of an unwanted result, must
/// be async-signal-safe: no allocation, no panic, no `std` lock or output, and no thread-local that
/// another nested task uses. This library's timers, yields and wakes are safe there, and so is
/// spawning into a [`StaticTask`](crate::task::StaticTask).
///
/// ```compile_fail,E0133
/// vsched::nested::spawn(async {});
/// ```
///
/// # Panics
///
/// Outside a runtime, or at a limit. [`Builder::spawn_nested`] returns an error instead.
#[track_caller]
pub unsafe fn spawn<F>(future: F) -> JoinHandle<F::Output>
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    // SAFETY: The caller has made the promises.
    started(unsafe { Builder::new().spawn_nested(future) })
}
