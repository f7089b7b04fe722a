// SPDX-License-Identifier: MIT OR Apache-2.0

//! Waking code that polls by hand.

use crate::lock::Lock;
use std::task::Waker;
use std::{fmt, mem};

/// A set of wakers, for `poll_*` functions, which have no future to keep a place in a queue.
///
/// Register, then check the state again before returning `Pending`. Dropping the set wakes it.
/// Registering searches the set, so for hundreds of waiters use a [`WaitQueue`](super::WaitQueue).
#[derive(Default)]
pub struct PollSet(Lock<Vec<Waker>>);

impl PollSet {
    /// An empty set.
    pub const fn new() -> Self {
        Self(Lock::new(Vec::new()))
    }

    /// Adds `waker`, unless it is there already.
    pub fn register(&self, waker: &Waker) {
        let waker = waker.clone();
        let mut wakers = self.0.lock();
        if !wakers.iter().any(|known| known.will_wake(&waker)) {
            wakers.push(waker);
        }
    }

    /// Empties the set and wakes all that were in it. Returns how many there were.
    pub fn wake(&self) -> usize {
        // The first to be woken must not keep us from waking a more urgent one.
        let _guard = crate::task::defer_preemption();
        let mut woken = mem::take(&mut *self.0.lock());
        let count = woken.drain(..).map(Waker::wake).count();
        // The memory goes back, so that a set in steady use allocates nothing.
        let mut wakers = self.0.lock();
        if wakers.capacity() == 0 {
            mem::swap(&mut *wakers, &mut woken);
        }
        drop(wakers);
        count
    }
}

impl Drop for PollSet {
    fn drop(&mut self) {
        self.wake();
    }
}

impl fmt::Debug for PollSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let len = self.0.lock().len();
        f.debug_struct("PollSet").field("len", &len).finish()
    }
}
