// SPDX-License-Identifier: MIT OR Apache-2.0

//! A lock with priority inheritance.
//!
//! The holder is lent the first waiter's priority. If it waits for another mutex, the change wakes
//! it, it queues there again at the new priority, and so lends that on in turn.

use super::gate::{Gate, Resource};
use super::latch::{Latch, Token};
use crate::task::{self, Loan, RawTask, Task};
use crate::{Priority, block_on};
use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::{error, fmt, mem, ptr};

/// A lock whose holder runs at least as urgently as anything that waits for it.
///
/// That carries through any chain of mutexes. The priority goes to the task that locked it, even if
/// the guard is sent elsewhere. A plain thread can hold it, but cannot be lent anything.
///
/// The guard may be held across an `.await`. A panic unlocks it, and does not poison it.
#[derive(Default)]
pub struct Mutex<T: ?Sized> {
    gate: Gate<Option<Holder>>,
    value: UnsafeCell<T>,
}

// SAFETY: Only the holder reaches the value.
unsafe impl<T: ?Sized + Send> Sync for Mutex<T> {}

struct Holder {
    task: Option<Task>,
    loan: Option<(Priority, Loan)>,
}

impl Resource for Option<Holder> {
    type Claim = Option<Task>;
    /// Its loan must last until the next holder is ready to run.
    type Leftover = Self;
    type Bypass = Uncontended;

    #[inline]
    fn has_enough(&self, _: &Option<Task>) -> bool {
        self.is_none()
    }

    #[inline]
    fn take(&mut self, task: &Option<Task>) {
        // It has no holder to drop.
        mem::forget(self.replace(Holder {
            task: task.clone(),
            loan: None,
        }));
    }

    #[inline]
    fn give_back(&mut self, _: &Option<Task>) -> Self {
        Option::take(self)
    }

    #[inline]
    fn note_demand(&mut self, first: Option<Priority>) {
        if let Some(Holder {
            task: Some(task),
            loan,
        }) = self
            && loan.as_ref().map(|(lent, _)| *lent) != first
        {
            *loan = first.map(|priority| (priority, task.lend(priority)));
        }
    }

    #[inline]
    fn close_bypass(&mut self, bypass: &Uncontended) {
        if let Some(token) = bypass.0.shut() {
            // SAFETY: The latch gives each token back once.
            let task = unsafe { Uncontended::redeem(token) };
            // It has no holder to drop, or the latch would have been shut.
            mem::forget(self.replace(Holder { task, loan: None }));
        }
    }

    #[inline]
    fn open_bypass(&self, bypass: &Uncontended) {
        if self.is_none() {
            bypass.0.reopen();
        }
    }
}

/// The lock while nobody waits. Its token is a reference to the holder's task.
struct Uncontended(Latch);

impl Uncontended {
    const PLAIN_THREAD: Token = ptr::without_provenance_mut(2);

    #[inline]
    fn try_lock(&self) -> Result<(), TryLockError> {
        let task = task::try_current();
        let token = task.as_ref().map(|task| task.0.address().cast_mut());
        let is_held = self.0.try_hold(token.unwrap_or(Self::PLAIN_THREAD));
        is_held.then(|| mem::forget(task)).ok_or(TryLockError(()))
    }

    /// Returns false if the gate has the holder.
    #[inline]
    fn try_unlock(&self) -> bool {
        // SAFETY: The latch gives each token back once.
        let redeem = |token| unsafe { Self::redeem(token) };
        self.0.try_free().map(redeem).is_some()
    }

    /// # Safety
    ///
    /// `token` must have come from [`Self::try_lock`], and be the caller's.
    #[inline]
    unsafe fn redeem(token: Token) -> Option<Task> {
        let address = Some(token).filter(|&token| token != Self::PLAIN_THREAD)?;
        // SAFETY: The token's reference has kept the task alive.
        unsafe { RawTask::from_address(address as u64) }.map(Task)
    }
}

impl Drop for Uncontended {
    fn drop(&mut self) {
        // A guard may have been forgotten.
        // SAFETY: The latch gives each token back once.
        drop(self.0.shut().map(|token| unsafe { Self::redeem(token) }));
    }
}

impl Gate<Option<Holder>> {
    const fn unlocked() -> Self {
        Self::new(None, Uncontended(Latch::new()))
    }

    /// Waits behind the holder. The gate never closes.
    #[inline]
    fn lock(&self) -> impl Future {
        self.acquire(task::try_current())
    }

    #[inline(never)]
    fn lock_blocking(&self) {
        block_on(self.lock());
    }

    #[inline]
    fn unlock(&self) {
        if !self.1.try_unlock() {
            self.unlock_slowly();
        }
    }

    #[inline(never)]
    fn unlock_slowly(&self) {
        self.release(&None);
    }
}

impl Default for Gate<Option<Holder>> {
    fn default() -> Self {
        Self::unlocked()
    }
}

impl<T> Mutex<T> {
    /// An unlocked mutex.
    pub const fn new(value: T) -> Self {
        Self {
            gate: Gate::unlocked(),
            value: UnsafeCell::new(value),
        }
    }

    /// Its value.
    pub fn into_inner(self) -> T {
        self.value.into_inner()
    }
}

impl<T: ?Sized> Mutex<T> {
    /// Waits for the lock. A task that already holds it waits for ever.
    #[inline]
    pub async fn lock(&self) -> MutexGuard<'_, T> {
        self.acquire().await;
        MutexGuard(self)
    }

    /// The blocking form of [`lock`](Self::lock).
    #[inline]
    pub fn blocking_lock(&self) -> MutexGuard<'_, T> {
        if self.try_acquire().is_err() {
            self.gate.lock_blocking();
        }
        MutexGuard(self)
    }

    /// Takes the lock if it is free.
    #[inline]
    pub fn try_lock(&self) -> Result<MutexGuard<'_, T>, TryLockError> {
        self.try_acquire().map(|()| MutexGuard(self))
    }

    /// As [`lock`](Self::lock), with a guard that borrows nothing.
    pub async fn lock_owned(self: Arc<Self>) -> OwnedMutexGuard<T> {
        self.acquire().await;
        OwnedMutexGuard(self)
    }

    /// The blocking form of [`lock_owned`](Self::lock_owned).
    pub fn blocking_lock_owned(self: Arc<Self>) -> OwnedMutexGuard<T> {
        block_on(self.lock_owned())
    }

    /// As [`try_lock`](Self::try_lock), with a guard that borrows nothing.
    pub fn try_lock_owned(self: Arc<Self>) -> Result<OwnedMutexGuard<T>, TryLockError> {
        self.try_acquire().map(|()| OwnedMutexGuard(self))
    }

    /// Its value, which nothing else can be using.
    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    #[inline]
    async fn acquire(&self) {
        if self.try_acquire().is_err() {
            self.gate.lock().await;
        }
    }

    #[inline]
    fn try_acquire(&self) -> Result<(), TryLockError> {
        self.gate.1.try_lock()
    }
}

impl<T> From<T> for Mutex<T> {
    fn from(value: T) -> Self {
        Self::new(value)
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for Mutex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.try_lock() {
            Ok(guard) => f.debug_tuple("Mutex").field(&guard).finish(),
            Err(_) => f.write_str("Mutex(<locked>)"),
        }
    }
}

/// The value of a locked [`Mutex`]. Dropping it unlocks.
#[must_use = "the mutex is unlocked when this is dropped"]
pub struct MutexGuard<'a, T: ?Sized>(&'a Mutex<T>);

/// A [`MutexGuard`] that keeps its mutex alive.
#[must_use = "the mutex is unlocked when this is dropped"]
pub struct OwnedMutexGuard<T: ?Sized>(Arc<Mutex<T>>);

impl<'a, T: ?Sized> MutexGuard<'a, T> {
    /// The mutex that `this` holds.
    pub fn mutex(this: &Self) -> &'a Mutex<T> {
        this.0
    }
}

macro_rules! impl_guard {
    ($guard:ty) => {
        // SAFETY: A shared guard shares the value. The automatic bound would be only `Send`.
        unsafe impl<T: ?Sized + Send + Sync> Sync for $guard {}

        impl<T: ?Sized> Deref for $guard {
            type Target = T;

            #[inline]
            fn deref(&self) -> &T {
                // SAFETY: We hold the lock.
                unsafe { &*self.0.value.get() }
            }
        }

        impl<T: ?Sized> DerefMut for $guard {
            #[inline]
            fn deref_mut(&mut self) -> &mut T {
                // SAFETY: We hold the lock.
                unsafe { &mut *self.0.value.get() }
            }
        }

        impl<T: ?Sized> Drop for $guard {
            #[inline]
            fn drop(&mut self) {
                self.0.gate.unlock();
            }
        }

        impl<T: ?Sized + fmt::Debug> fmt::Debug for $guard {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                (**self).fmt(f)
            }
        }
    };
}

impl_guard!(MutexGuard<'_, T>);
impl_guard!(OwnedMutexGuard<T>);

/// The mutex is locked.
#[derive(Debug)]
pub struct TryLockError(());

impl fmt::Display for TryLockError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the mutex is locked")
    }
}

impl error::Error for TryLockError {}
