// SPDX-License-Identifier: MIT OR Apache-2.0

//! Threads: closures on Linux threads of their own, in the domain's order.
//!
//! Any code may run in one. [`Builder::spawn_thread`] gives it a name, a priority or a stack size.

use crate::task::{RawTask, block_on, started, yield_blocking};
use crate::{Builder, JoinHandle, time};
use std::time::{Duration, Instant};

/// Starts `work` as a thread, at the priority of the calling task.
///
/// # Panics
///
/// Outside a runtime, or at a limit. [`Builder::spawn_thread`] returns an error instead.
#[track_caller]
pub fn spawn<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    started(Builder::new().spawn_thread(work))
}

/// Lets every ready task of the same priority run first, in any member.
#[inline(always)]
pub fn yield_now() {
    yield_blocking();
}

/// Blocks the calling task or thread for at least `duration`.
pub fn sleep(duration: Duration) {
    sleep_until(time::after(duration));
}

/// Blocks the calling task or thread until `deadline`.
pub fn sleep_until(deadline: Instant) {
    if RawTask::current().is_some() {
        block_on(time::sleep_until(deadline));
    } else {
        std::thread::sleep(deadline.saturating_duration_since(Instant::now()));
    }
}
