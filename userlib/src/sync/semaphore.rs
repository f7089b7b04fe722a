// SPDX-License-Identifier: MIT OR Apache-2.0

//! Counting permits.

use super::gate::{Gate, Refusal, Resource};
use crate::block_on;
use std::ops::Deref;
use std::sync::Arc;
use std::{error, fmt};

/// A number of permits, which tasks wait for.
///
/// A waiter that asks for many holds up all that are behind it, so it is never starved by its
/// equals. Holders are lent no priority: for that, use a [`Mutex`](super::Mutex).
pub struct Semaphore(Gate<Permits>);

struct Permits(usize);

impl Resource for Permits {
    type Claim = usize;
    type Leftover = ();
    type Bypass = ();

    #[inline]
    fn has_enough(&self, count: &usize) -> bool {
        self.0 >= *count
    }

    #[inline]
    fn take(&mut self, count: &usize) {
        self.0 -= count;
    }

    #[inline]
    fn give_back(&mut self, count: &usize) {
        self.0 = self.0.saturating_add(*count);
    }
}

impl Semaphore {
    /// The most permits that can be available.
    pub const MAX_PERMITS: usize = usize::MAX >> 3;

    /// # Panics
    ///
    /// If `permits` is above [`MAX_PERMITS`](Self::MAX_PERMITS).
    #[track_caller]
    pub const fn new(permits: usize) -> Self {
        assert!(
            permits <= Self::MAX_PERMITS,
            "a semaphore has at most Semaphore::MAX_PERMITS"
        );
        Self(Gate::new(Permits(permits), ()))
    }

    /// How many permits are free.
    pub fn available_permits(&self) -> usize {
        self.0.0.lock().resource.0
    }

    /// Adds `count` permits.
    ///
    /// # Panics
    ///
    /// If more than [`MAX_PERMITS`](Self::MAX_PERMITS) would be available.
    #[track_caller]
    pub fn add_permits(&self, count: usize) {
        let fits = self.0.change(|state| {
            let fits = state.resource.0.saturating_add(count) <= Self::MAX_PERMITS;
            if fits {
                state.resource.0 += count;
            }
            fits
        });
        assert!(fits, "a semaphore has at most Semaphore::MAX_PERMITS");
    }

    /// Removes up to `count` free permits. Returns how many it removed.
    pub fn forget_permits(&self, count: usize) -> usize {
        let permits = &mut self.0.0.lock().resource;
        let count = count.min(permits.0);
        permits.take(&count);
        count
    }

    /// Waits for a permit.
    #[inline]
    pub async fn acquire(&self) -> Result<SemaphorePermit<'_>, AcquireError> {
        Permit::acquire(self, 1).await
    }

    /// Waits for `count` permits, and takes them all at once.
    pub async fn acquire_many(&self, count: u32) -> Result<SemaphorePermit<'_>, AcquireError> {
        Permit::acquire(self, count).await
    }

    /// The blocking form of [`acquire`](Self::acquire).
    #[inline]
    pub fn blocking_acquire(&self) -> Result<SemaphorePermit<'_>, AcquireError> {
        self.blocking_acquire_many(1)
    }

    /// The blocking form of [`acquire_many`](Self::acquire_many).
    pub fn blocking_acquire_many(&self, count: u32) -> Result<SemaphorePermit<'_>, AcquireError> {
        self.try_acquire_many(count)
            .or_else(|_| block_on(self.acquire_many(count)))
    }

    /// Takes a permit if that needs no wait.
    #[inline]
    pub fn try_acquire(&self) -> Result<SemaphorePermit<'_>, TryAcquireError> {
        Permit::try_acquire(self, 1)
    }

    /// Takes `count` permits if that needs no wait.
    pub fn try_acquire_many(&self, count: u32) -> Result<SemaphorePermit<'_>, TryAcquireError> {
        Permit::try_acquire(self, count)
    }

    /// As [`acquire`](Self::acquire), with a permit that borrows nothing.
    pub async fn acquire_owned(self: Arc<Self>) -> Result<OwnedSemaphorePermit, AcquireError> {
        Permit::acquire(self, 1).await
    }

    /// As [`acquire_many`](Self::acquire_many), with a permit that borrows nothing.
    pub async fn acquire_many_owned(
        self: Arc<Self>,
        count: u32,
    ) -> Result<OwnedSemaphorePermit, AcquireError> {
        Permit::acquire(self, count).await
    }

    /// As [`try_acquire`](Self::try_acquire), with a permit that borrows nothing.
    pub fn try_acquire_owned(self: Arc<Self>) -> Result<OwnedSemaphorePermit, TryAcquireError> {
        Permit::try_acquire(self, 1)
    }

    /// Makes every wait fail, now and from now on.
    pub fn close(&self) {
        self.0.change(|state| state.is_closed = true);
    }

    /// Whether it has been closed.
    pub fn is_closed(&self) -> bool {
        self.0.0.lock().is_closed
    }
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Semaphore")
            .field("permits", &self.available_permits())
            .finish()
    }
}

/// Permits that borrow their [`Semaphore`].
pub type SemaphorePermit<'a> = Permit<&'a Semaphore>;

/// Permits that keep their [`Semaphore`] alive.
pub type OwnedSemaphorePermit = Permit<Arc<Semaphore>>;

/// Permits, which go back to their [`Semaphore`] when this is dropped.
#[must_use = "the permits go back when this is dropped"]
#[derive(Debug)]
pub struct Permit<S: Deref<Target = Semaphore>> {
    semaphore: S,
    count: usize,
}

impl<S: Deref<Target = Semaphore>> Permit<S> {
    #[inline]
    async fn acquire(semaphore: S, count: u32) -> Result<Self, AcquireError> {
        let (gate, count) = (&semaphore.0, count as usize);
        if gate.try_acquire(&count).is_ok() || gate.acquire(count).await {
            Ok(Self { semaphore, count })
        } else {
            Err(AcquireError(()))
        }
    }

    #[inline]
    fn try_acquire(semaphore: S, count: u32) -> Result<Self, TryAcquireError> {
        let count = count as usize;
        match semaphore.0.try_acquire(&count) {
            Ok(()) => Ok(Self { semaphore, count }),
            Err(Refusal::Busy) => Err(TryAcquireError::NoPermits),
            Err(Refusal::Closed) => Err(TryAcquireError::Closed),
        }
    }

    /// How many permits this is.
    pub fn num_permits(&self) -> usize {
        self.count
    }

    /// Uses the permits up.
    pub fn forget(mut self) {
        self.count = 0;
    }
}

impl<S: Deref<Target = Semaphore>> Drop for Permit<S> {
    #[inline]
    fn drop(&mut self) {
        if self.count != 0 {
            self.semaphore.0.release(&self.count);
        }
    }
}

/// The semaphore is closed.
#[derive(Debug, Eq, PartialEq)]
pub struct AcquireError(());

impl fmt::Display for AcquireError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        TryAcquireError::Closed.fmt(f)
    }
}

impl error::Error for AcquireError {}

/// Why no permit could be had at once.
#[derive(Debug, Eq, PartialEq)]
pub enum TryAcquireError {
    /// The semaphore is closed.
    Closed,
    /// Too few are free, or others are first in line for them.
    NoPermits,
}

impl fmt::Display for TryAcquireError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Closed => "the semaphore is closed",
            Self::NoPermits => "the semaphore has too few free permits",
        })
    }
}

impl error::Error for TryAcquireError {}
