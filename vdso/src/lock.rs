// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A lock that is private to one member, and sleeps when contended.
//!
//! Taking it is one atomic update, and freeing it is a plain store, since on a real CPU such updates
//! are most of what a turn costs. The price is that the holder may look for sleepers before other
//! CPUs see that store. So a waiter raises its flag, and spins again before it sleeps, which gives
//! the store time to arrive. If even that is too short, the sleep times out.

use crate::kernel::Kernel;
use crate::sync::{AtomicU32, Ordering, Ordering::*, compiler_fence, fence, spin_loop};

/// Long enough for an owner on another CPU to finish with a queue.
const SPINS: u32 = if cfg!(loom) { 1 } else { 100 };

/// A carrier takes it only in a section, and so is never parked with it. All zeros is free.
#[derive(Default)]
pub struct RawLock {
    is_held: AtomicU32,
    /// Waiters sleep on it. Whoever clears it wakes them all.
    is_wanted: AtomicU32,
}

impl RawLock {
    /// A free lock.
    pub const fn new() -> Self {
        Self {
            is_held: AtomicU32::new(0),
            is_wanted: AtomicU32::new(0),
        }
    }

    /// Takes the lock if it is free.
    #[inline]
    #[must_use]
    pub fn try_lock(&self) -> bool {
        self.is_held.swap(1, Acquire) == 0
    }

    /// Takes the lock.
    #[inline]
    pub fn lock<K: Kernel>(&self) {
        if !self.try_lock() {
            self.lock_contended::<K>();
        }
    }

    #[cold]
    #[inline(never)]
    fn lock_contended<K: Kernel>(&self) {
        loop {
            for _ in 0..SPINS {
                if self.is_held.load(Relaxed) == 0 && self.try_lock() {
                    return;
                }
                spin_loop();
            }
            // If another waiter has raised it, that one looks at the lock again on behalf of both.
            if self.is_wanted.swap(1, Relaxed) == 1 {
                K::wait(&self.is_wanted, 1);
            }
            fence(SeqCst);
        }
    }

    /// Frees the lock, which the caller must hold. Its memory must outlast the call.
    #[inline]
    pub fn unlock<K: Kernel>(&self) {
        self.unlock_around::<K>(|| compiler_fence(SeqCst));
    }

    /// A model passes a real fence as `barrier`, to stand for a store that arrives in time.
    #[inline(always)]
    pub(crate) fn unlock_around<K: Kernel>(&self, barrier: impl FnOnce()) {
        clear(&self.is_held, Release);
        barrier();
        if self.is_wanted.load(Relaxed) != 0 {
            clear(&self.is_wanted, Relaxed);
            K::wake(&self.is_wanted);
        }
    }
}

#[inline(always)]
fn clear(word: &AtomicU32, order: Ordering) {
    if cfg!(loom) {
        // loom would let a store come between another thread's swap and the value that it read.
        word.swap(0, order);
    } else {
        word.store(0, order);
    }
}
