// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A lock that is private to one member, and sleeps when contended.

use crate::kernel::Kernel;
use crate::sync::{AtomicU32, Ordering::*, spin_loop};

const FREE: u32 = 0;
const HELD: u32 = 1;
const CONTENDED: u32 = 2;

/// Long enough for an owner on another CPU to finish with a queue.
const SPINS: u32 = if cfg!(loom) { 1 } else { 200 };

/// A carrier takes it only in a section, and so is never parked with it. All zeros is free.
#[derive(Default)]
pub struct RawLock(AtomicU32);

impl RawLock {
    /// A free lock.
    pub const fn new() -> Self {
        Self(AtomicU32::new(FREE))
    }

    /// Takes the lock if it is free.
    #[inline]
    #[must_use]
    pub fn try_lock(&self) -> bool {
        // One instruction where a compare-and-swap is a loop. It keeps `CONTENDED` as it is.
        self.0.fetch_or(HELD, Acquire) == FREE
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
        for _ in 0..SPINS {
            spin_loop();
            if self.0.load(Relaxed) == FREE && self.try_lock() {
                return;
            }
        }
        while self.0.swap(HELD | CONTENDED, Acquire) != FREE {
            K::wait(&self.0, HELD | CONTENDED);
        }
    }

    /// Frees the lock, which the caller must hold.
    #[inline]
    pub fn unlock<K: Kernel>(&self) {
        if self.0.swap(FREE, Release) != HELD {
            K::wake(&self.0);
        }
    }
}
