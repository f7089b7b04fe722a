// SPDX-License-Identifier: MIT OR Apache-2.0

//! Whose turn each slot of a ring is, between one writer and one reader who do not trust each other.
//!
//! The two sides are alike. Each counts the slots that it is done with, and may go as far as the
//! other's count plus a lead: the capacity for the writer, and 0 for the reader. A side keeps its
//! own count privately, so the worst that its peer can do is offer a slot too early.

#[cfg(loom)]
use loom::sync::atomic::{AtomicU64, fence};
use std::ptr::NonNull;
use std::sync::atomic::Ordering::*;
#[cfg(not(loom))]
use std::sync::atomic::{AtomicU64, fence};

/// What one side shows the other.
#[derive(Default)]
#[repr(C, align(64))]
pub(super) struct Progress {
    count: AtomicU64,
    /// Not 0 if the other side wants its bell rung when `count` next changes.
    is_awaited: AtomicU64,
}

/// The peer's count is one that it cannot have reached.
#[derive(Debug)]
pub(super) struct Corrupt;

/// One side of a ring.
pub(super) struct Cursor {
    mine: NonNull<Progress>,
    theirs: NonNull<Progress>,
    count: u64,
    /// How far `count` may go, as last seen.
    limit: u64,
    lead: u64,
    capacity: u64,
}

// SAFETY: The pointers lead to atomics.
unsafe impl Send for Cursor {}
// SAFETY: As above.
unsafe impl Sync for Cursor {}

impl Cursor {
    /// # Safety
    ///
    /// `ring` must outlive the result.
    pub(super) unsafe fn new(ring: &[Progress; 2], capacity: u64, writes: bool) -> Self {
        Self {
            mine: NonNull::from(&ring[usize::from(writes)]),
            theirs: NonNull::from(&ring[usize::from(!writes)]),
            count: 0,
            limit: 0,
            lead: if writes { capacity } else { 0 },
            capacity,
        }
    }

    #[inline]
    fn sides(&self) -> (&Progress, &Progress) {
        // SAFETY: By the contract of `new`.
        unsafe { (self.mine.as_ref(), self.theirs.as_ref()) }
    }

    /// How many slots are this side's. It asks the peer only when it knows of none.
    #[inline]
    pub(super) fn available(&mut self) -> Result<u64, Corrupt> {
        if self.limit == self.count {
            let limit = self.sides().1.count.load(Acquire).wrapping_add(self.lead);
            if limit.wrapping_sub(self.count) > self.capacity {
                return Err(Corrupt);
            }
            self.limit = limit;
        }
        Ok(self.limit.wrapping_sub(self.count))
    }

    /// Like [`Self::available`], and if that is 0, the peer's next step will ring the bell.
    #[inline]
    pub(super) fn available_or_ask(&mut self) -> Result<u64, Corrupt> {
        vsched_vdso::race::window();
        self.sides().1.is_awaited.swap(1, Relaxed);
        // We see its count, or it sees that we wait.
        fence(SeqCst);
        self.available()
    }

    /// Gives the peer `slots` of those available.
    #[inline]
    pub(super) fn pass(&mut self, slots: u64) {
        self.count = self.count.wrapping_add(slots);
        self.sides().0.count.store(self.count, Release);
    }

    /// The same, and returns whether it has asked for its bell.
    #[inline]
    #[must_use]
    pub(super) fn advance(&mut self, slots: u64) -> bool {
        self.pass(slots);
        let (mine, _) = self.sides();
        fence(SeqCst);
        vsched_vdso::race::window();
        mine.is_awaited.load(Relaxed) != 0 && mine.is_awaited.swap(0, Relaxed) != 0
    }
}

#[cfg(all(test, loom))]
mod loom_tests {
    use super::*;
    use loom::cell::UnsafeCell;
    use loom::sync::{Arc, Condvar, Mutex};

    #[derive(Default)]
    struct Model {
        ring: [Progress; 2],
        slots: [UnsafeCell<u64>; 2],
        bells: [(Mutex<bool>, Condvar); 2],
    }

    impl Model {
        /// Takes one side through three messages. A lost ring is a deadlock.
        fn run(&self, capacity: u64, writes: bool) {
            // SAFETY: The cursor ends with this call.
            let mut cursor = unsafe { Cursor::new(&self.ring, capacity, writes) };
            let (mine, theirs) = (
                &self.bells[usize::from(writes)],
                &self.bells[usize::from(!writes)],
            );
            for number in 1..=3 {
                while cursor.available().unwrap() == 0 && cursor.available_or_ask().unwrap() == 0 {
                    let mut has_rung = mine.0.lock().unwrap();
                    while !std::mem::take(&mut *has_rung) {
                        has_rung = mine.1.wait(has_rung).unwrap();
                    }
                }
                // SAFETY: loom fails the test if two accesses to the cell overlap.
                self.slots[(number % capacity) as usize].with_mut(|slot| unsafe {
                    if writes {
                        *slot = number;
                    }
                    assert_eq!(*slot, number);
                });
                if cursor.advance(1) {
                    *theirs.0.lock().unwrap() = true;
                    theirs.1.notify_one();
                }
            }
        }
    }

    #[test]
    fn no_message_or_bell_is_lost() {
        for capacity in [1, 2] {
            let mut builder = loom::model::Builder::new();
            builder.preemption_bound = Some(3);
            builder.check(move || {
                let model = Arc::new(Model::default());
                let theirs = model.clone();
                let writer = loom::thread::spawn(move || theirs.run(capacity, true));
                model.run(capacity, false);
                writer.join().unwrap();
            });
        }
    }
}
