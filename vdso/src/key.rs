// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A task's place in the order.

use crate::heap::Rank;
use crate::sync::{AtomicU64, Ordering::Relaxed};
use vsched_uapi::{VSCHED_PRIORITIES, VSCHED_TARGET_CARRIER_SHIFT, VSCHED_TIE_BITS};

const TIE_MASK: u64 = (1 << VSCHED_TIE_BITS) - 1;

// A key is negative exactly if its priority is out of range.
const _: () = assert!((VSCHED_PRIORITIES as u64) << VSCHED_TIE_BITS == 1 << 63);

/// A priority, then a tie-break that may wrap.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[repr(transparent)]
pub struct Key(pub u64);

impl Key {
    /// No work: behind every task.
    pub const NONE: Self = Self(u64::MAX);

    /// `priority` must be below [`VSCHED_PRIORITIES`]; `tie` wraps.
    #[inline]
    pub const fn new(priority: u32, tie: u64) -> Self {
        Self((priority as u64) << VSCHED_TIE_BITS | tie & TIE_MASK)
    }

    /// Reads a shared word.
    #[inline]
    pub fn load(word: &AtomicU64) -> Self {
        Self(word.load(Relaxed))
    }

    /// Writes a shared word.
    #[inline]
    pub fn store(self, word: &AtomicU64) {
        word.store(self.0, Relaxed);
    }

    /// Whether this stands for no work.
    #[inline]
    pub const fn is_none(self) -> bool {
        (self.0 as i64) < 0
    }

    /// At least [`VSCHED_PRIORITIES`] if there is no work.
    #[inline]
    pub const fn priority(self) -> u32 {
        (self.0 >> VSCHED_TIE_BITS) as u32
    }

    /// The same priority, `amount` later.
    #[inline]
    pub const fn advanced(self, amount: u64) -> Self {
        Self::new(self.priority(), self.0.wrapping_add(amount))
    }

    /// How far this tie-break is past `other`'s, taking the short way round.
    #[inline]
    pub const fn lead(self, other: Self) -> i64 {
        const SPARE_BITS: u32 = u64::BITS - VSCHED_TIE_BITS;
        (self.0.wrapping_sub(other.0) << SPARE_BITS) as i64 >> SPARE_BITS
    }

    /// Whether this runs before `other`.
    #[inline]
    pub const fn before(self, other: Self) -> bool {
        if self.priority() == other.priority() {
            self.lead(other) < 0
        } else {
            self.0 < other.0
        }
    }

    /// Whether this preempts `other`, which a tie-break never does.
    #[inline]
    pub const fn preempts(self, other: Self) -> bool {
        self.priority() < other.priority()
    }

    /// Whichever runs first.
    #[inline]
    pub const fn best(self, other: Self) -> Self {
        if other.before(self) { other } else { self }
    }
}

impl Rank for Key {
    #[inline]
    fn before(self, other: Self) -> bool {
        self.before(other)
    }
}

/// Whose work an event is. Every bit pattern is valid.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub struct Target(pub u32);

impl Target {
    /// `carrier` is the one that the waiting task is bound to, or 0.
    #[inline]
    pub const fn new(priority: u32, carrier: u32) -> Self {
        Self(carrier << VSCHED_TARGET_CARRIER_SHIFT | priority)
    }

    /// The waiting task's priority.
    #[inline]
    pub const fn priority(self) -> u32 {
        self.0 % VSCHED_PRIORITIES
    }

    /// The carrier to wake for it, or 0 for any.
    #[inline]
    pub const fn carrier(self) -> u32 {
        self.0 >> VSCHED_TARGET_CARRIER_SHIFT
    }
}
