// SPDX-License-Identifier: GPL-2.0

//! A raw spinlock that turns interrupts off. The scheduler's tracepoints can take no other kind.

use super::sys::helpers::*;
use kernel::bindings;
use kernel::ffi::{c_char, c_ulong};
use kernel::sync::lock::{Backend, Lock};

pub(crate) type RawSpinLock<T> = Lock<T, RawSpinLockBackend>;

pub(crate) struct RawSpinLockBackend;

// SAFETY: A `raw_spinlock_t` has one owner at a time.
unsafe impl Backend for RawSpinLockBackend {
    type State = bindings::raw_spinlock;
    type GuardState = c_ulong;

    unsafe fn init(
        lock: *mut Self::State,
        name: *const c_char,
        key: *mut bindings::lock_class_key,
    ) {
        // SAFETY: The caller vouches for the three pointers.
        unsafe { vsched_raw_lock_init(lock, name, key) }
    }

    #[inline]
    unsafe fn lock(lock: *mut Self::State) -> c_ulong {
        // SAFETY: The caller vouches that the lock is initialised.
        unsafe { vsched_raw_lock(lock) }
    }

    unsafe fn try_lock(lock: *mut Self::State) -> Option<c_ulong> {
        let mut flags = 0;
        // SAFETY: The caller vouches that the lock is initialised.
        unsafe { vsched_raw_trylock(lock, &mut flags) }.then_some(flags)
    }

    #[inline]
    unsafe fn unlock(lock: *mut Self::State, flags: &c_ulong) {
        // SAFETY: The caller holds the lock, and the flags are from taking it.
        unsafe { vsched_raw_unlock(lock, *flags) }
    }

    unsafe fn assert_is_held(lock: *mut Self::State) {
        // SAFETY: The caller vouches that the lock is initialised.
        unsafe { vsched_raw_assert_held(lock) }
    }
}
