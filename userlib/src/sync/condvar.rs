// SPDX-License-Identifier: MIT OR Apache-2.0

//! Waiting for the value in a mutex to change.

use super::waiters::priority_of;
use super::{Mutex, MutexGuard, WaitQueue};
use crate::block_on;
use crate::task::RawTask;
use crate::time::{Duration, Elapsed, timeout};
use std::future::poll_fn;
use std::mem;
use std::pin::pin;

/// A condition variable, for use with a [`Mutex`].
///
/// A wait can end with no notification of its own, so test the value again, as
/// [`wait_while`](Self::wait_while) does. One that is dropped leaves the mutex unlocked, and passes
/// any notification on.
#[derive(Debug, Default)]
pub struct Condvar(WaitQueue);

impl Condvar {
    /// One with no waiters.
    pub const fn new() -> Self {
        Self(WaitQueue::new())
    }

    /// Unlocks the mutex, waits to be notified, and locks it again.
    pub async fn wait<'a, T: ?Sized>(&self, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        let mutex = MutexGuard::mutex(&guard);
        self.notified(guard).await;
        self.lock_again(mutex).await
    }

    /// Waits for as long as `condition` holds.
    pub async fn wait_while<'a, T: ?Sized>(
        &self,
        mut guard: MutexGuard<'a, T>,
        mut condition: impl FnMut(&mut T) -> bool,
    ) -> MutexGuard<'a, T> {
        while condition(&mut guard) {
            guard = self.wait(guard).await;
        }
        guard
    }

    /// As [`wait`](Self::wait), but gives up after `duration`. It locks the mutex again either way.
    ///
    /// # Panics
    ///
    /// Outside a runtime.
    pub async fn wait_timeout<'a, T: ?Sized>(
        &self,
        guard: MutexGuard<'a, T>,
        duration: Duration,
    ) -> (MutexGuard<'a, T>, Result<(), Elapsed>) {
        let mutex = MutexGuard::mutex(&guard);
        let outcome = timeout(duration, self.notified(guard)).await;
        (self.lock_again(mutex).await, outcome)
    }

    /// The blocking form of [`wait`](Self::wait).
    pub fn blocking_wait<'a, T: ?Sized>(&self, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        block_on(self.wait(guard))
    }

    /// The blocking form of [`wait_while`](Self::wait_while).
    pub fn blocking_wait_while<'a, T: ?Sized>(
        &self,
        guard: MutexGuard<'a, T>,
        condition: impl FnMut(&mut T) -> bool,
    ) -> MutexGuard<'a, T> {
        block_on(self.wait_while(guard, condition))
    }

    /// The blocking form of [`wait_timeout`](Self::wait_timeout).
    pub fn blocking_wait_timeout<'a, T: ?Sized>(
        &self,
        guard: MutexGuard<'a, T>,
        duration: Duration,
    ) -> (MutexGuard<'a, T>, Result<(), Elapsed>) {
        block_on(self.wait_timeout(guard, duration))
    }

    /// Wakes the most urgent waiter, if there is any.
    pub fn notify_one(&self) {
        self.0.notify_one();
    }

    /// Wakes all that wait now.
    pub fn notify_all(&self) {
        self.0.notify_all();
    }

    async fn notified<T: ?Sized>(&self, guard: MutexGuard<'_, T>) {
        let mut wait = pin!(self.0.wait());
        let mut guard = Some(guard);
        // The first poll joins the queue.
        poll_fn(|context| {
            let priority = priority_of(RawTask::current());
            let poll = wait.as_mut().poll(context);
            drop(guard.take());
            // Unlocking may have ended a loan, which must not keep it ahead in the queue.
            if poll.is_pending() && priority != priority_of(RawTask::current()) {
                return wait.as_mut().poll(context);
            }
            poll
        })
        .await;
    }

    /// If this is dropped, the notification goes to the next waiter.
    async fn lock_again<'a, T: ?Sized>(&self, mutex: &'a Mutex<T>) -> MutexGuard<'a, T> {
        struct PassOn<'a>(&'a Condvar);

        impl Drop for PassOn<'_> {
            fn drop(&mut self) {
                self.0.notify_one();
            }
        }

        let pass_on = PassOn(self);
        let guard = mutex.lock().await;
        mem::forget(pass_on);
        guard
    }
}
