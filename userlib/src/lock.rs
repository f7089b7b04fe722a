// SPDX-License-Identifier: MIT OR Apache-2.0

//! The runtime's own lock.

use crate::carrier::Section;
use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use vsched_vdso::kernel::Linux;
use vsched_vdso::lock::RawLock;

/// A mutex whose holder is never parked, so that it causes no priority inversion.
///
/// Hold it briefly. Run no user code under it, which includes waking or dropping a `Waker`.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Lock<T> {
    raw: RawLock,
    value: UnsafeCell<T>,
}

// SAFETY: Only the holder reaches the value.
unsafe impl<T: Send> Sync for Lock<T> {}

pub(crate) struct Locked<'a, T> {
    lock: &'a Lock<T>,
    /// Ends after the lock is freed.
    _section: Section,
}

impl<T> Lock<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self {
            raw: RawLock::new(),
            value: UnsafeCell::new(value),
        }
    }

    #[inline]
    pub(crate) fn lock(&self) -> Locked<'_, T> {
        let section = Section::enter();
        self.raw.lock::<Linux>();
        Locked {
            lock: self,
            _section: section,
        }
    }

    #[inline]
    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    /// Runs `work`, which must not panic, under the lock. The caller's section covers it.
    #[inline(always)]
    pub(crate) fn within<R>(&self, _: &Section, work: impl FnOnce(&mut T) -> R) -> R {
        self.raw.lock::<Linux>();
        // SAFETY: We hold the lock.
        let result = work(unsafe { &mut *self.value.get() });
        self.raw.unlock::<Linux>();
        result
    }
}

impl<T> Locked<'_, T> {
    /// Frees the lock, but stays in its section.
    #[inline]
    pub(crate) fn unlock(self) -> Section {
        let this = std::mem::ManuallyDrop::new(self);
        this.lock.raw.unlock::<Linux>();
        // SAFETY: `this` is not used or dropped again.
        unsafe { std::ptr::read(&this._section) }
    }

    #[inline]
    pub(crate) fn section(&self) -> &Section {
        &self._section
    }
}

impl<T> Deref for Locked<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: We hold the lock.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Locked<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: We hold the lock.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Locked<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.lock.raw.unlock::<Linux>();
    }
}
