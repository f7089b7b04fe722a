// SPDX-License-Identifier: MIT OR Apache-2.0

//! The slots of one direction of a link. Each is a length and then the bytes.

use super::message::{Draft, Message, View};
use super::ring::{Corrupt, Cursor};
use crate::Result;
use std::ptr::NonNull;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// In place of a length: the server dropped the request.
const UNANSWERED: u64 = u64::MAX;
const LENGTH: usize = size_of::<u64>();

/// The size of a slot for a `T`.
pub(super) const fn stride<T: Message>() -> usize {
    (T::MAX / LENGTH + 1 + (T::MAX % LENGTH != 0) as usize).saturating_mul(LENGTH)
}

/// One direction of a link, as one end sees it.
pub(super) struct Half {
    pub(super) cursor: Cursor,
    /// The slot that the cursor is at, from `first` and below `end`.
    slot: NonNull<u8>,
    first: NonNull<u8>,
    end: NonNull<u8>,
    stride: usize,
}

// SAFETY: The slots are used only as atomics are.
unsafe impl Send for Half {}
// SAFETY: As above.
unsafe impl Sync for Half {}

impl Half {
    /// # Safety
    ///
    /// `capacity` aligned slots from `first`, which are used only as atomics are, must outlive it.
    pub(super) unsafe fn new(
        cursor: Cursor,
        first: NonNull<u8>,
        capacity: usize,
        stride: usize,
    ) -> Self {
        Self {
            cursor,
            slot: first,
            first,
            // SAFETY: The caller vouches for the slots.
            end: unsafe { first.add(capacity * stride) },
            stride,
        }
    }

    /// The present slot's length, and its room for a `T`.
    #[inline]
    fn parts<T: Message>(&self) -> (&AtomicU64, NonNull<u8>) {
        assert!(self.stride == const { stride::<T>() });
        // SAFETY: The slot is aligned and within the mapping, which the link keeps.
        unsafe { (self.slot.cast().as_ref(), self.slot.add(LENGTH)) }
    }

    /// The message in the present slot, or `None` if that marks a dropped request.
    #[inline]
    pub(super) fn view<T: Message>(&self) -> Result<Option<View<'_>>, Corrupt> {
        let (length, start) = self.parts::<T>();
        match length.load(Relaxed) {
            length if (T::MIN as u64..=T::MAX as u64).contains(&length) => {
                // SAFETY: The slot has room for `T::MAX`.
                Ok(Some(unsafe { View::new(start, length as usize) }))
            }
            UNANSWERED => Ok(None),
            _ => Err(Corrupt),
        }
    }

    /// Has `write` fill the present slot.
    #[inline]
    pub(super) fn fill<T: Message>(
        &mut self,
        write: impl FnOnce(&mut Draft<'_>) -> Result<()>,
    ) -> Result<()> {
        let (length, start) = self.parts::<T>();
        // SAFETY: The slot has room for `T::MAX`.
        let mut draft = Draft::new(unsafe { View::new(start, T::MAX) }, T::MIN);
        write(&mut draft)?;
        length.store(draft.written() as u64, Relaxed);
        Ok(())
    }

    pub(super) fn mark_unanswered<T: Message>(&mut self) {
        self.parts::<T>().0.store(UNANSWERED, Relaxed);
    }

    /// Gives the peer the present slot. Returns whether it has asked for its bell.
    #[inline]
    pub(super) fn step(&mut self) -> bool {
        // SAFETY: The result is at most `end`.
        let next = unsafe { self.slot.add(self.stride) };
        self.slot = if next == self.end { self.first } else { next };
        self.cursor.advance(1)
    }

    /// The same in a ring of one slot, whose ends never ask.
    #[inline]
    pub(super) fn pass(&mut self) {
        self.cursor.pass(1);
    }
}
