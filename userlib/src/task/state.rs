// SPDX-License-Identifier: MIT OR Apache-2.0

//! The one word on which a task's wakers, its runner and its handle agree.

#[cfg(loom)]
use loom::sync::atomic::AtomicU64;
#[cfg(not(loom))]
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::*;

/// It is queued, runs or has ended.
pub(super) const ACTIVE: u64 = 1;
/// It has been woken since its turn began.
pub(super) const NOTIFIED: u64 = 1 << 1;
/// With neither flag it is asleep, and whoever then sets one must queue it.
pub(super) const AWAKE: u64 = ACTIVE | NOTIFIED;
/// Its result is stored, and belongs to its handle if it has one.
pub(super) const COMPLETE: u64 = 1 << 2;
pub(super) const ABORTED: u64 = 1 << 3;
/// Its joiner's waker is stored, and only read while this is set.
pub(super) const JOINER: u64 = 1 << 4;
/// It has an affinity.
pub(super) const PINNED: u64 = 1 << 5;
/// Its affinity has changed since its turn began.
pub(super) const REPINNED: u64 = 1 << 6;
/// It has had to run outside its affinity.
pub(super) const DISPLACED: u64 = 1 << 7;
/// It has an account in the ledger.
pub(super) const ACCOUNTED: u64 = 1 << 8;
/// It is a green thread.
pub(super) const GREEN: u64 = 1 << 9;

// Each of the rest keeps its memory.

/// The runtime has not finished with it.
pub(super) const OWNED: u64 = 1 << 10;
/// Its `JoinHandle` exists.
pub(super) const HANDLE: u64 = 1 << 11;
/// One waker or `Task`. The count cannot overflow in a machine's lifetime.
pub(super) const REFERENCE: u64 = 1 << 12;

/// Flags, and above them a count of references. It is below `OWNED` only in free memory.
pub(super) struct State(AtomicU64);

impl State {
    #[inline]
    pub(super) fn spawned(flags: u64) -> Self {
        Self(AtomicU64::new(ACTIVE | OWNED | HANDLE | flags))
    }

    #[inline]
    pub(super) fn load(&self) -> u64 {
        self.0.load(Acquire)
    }

    /// Sets `flags`, and returns the earlier word.
    #[inline]
    pub(super) fn set(&self, flags: u64) -> u64 {
        self.0.fetch_or(flags, AcqRel)
    }

    /// Returns the earlier word. Unless that is `AWAKE`, the caller must queue the task.
    #[inline]
    pub(super) fn wake(&self) -> u64 {
        // One that was asleep gets no mark, which its next turn would have to clear.
        match self.set(ACTIVE) {
            earlier if earlier & AWAKE == 0 => earlier,
            _ => self.set(AWAKE),
        }
    }

    /// For its runner, whom the lane's lock has shown all that came before the task was queued.
    #[inline]
    pub(super) fn peek(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// It is about to be polled. Returns the earlier word.
    #[inline]
    pub(super) fn take_news(&self) -> u64 {
        self.0.fetch_and(!(NOTIFIED | REPINNED), Acquire)
    }

    /// A turn ends. Returns false if the task has been woken, and so stays active.
    #[inline]
    pub(super) fn try_sleep(&self) -> bool {
        let is_asleep = self.0.fetch_and(!ACTIVE, Release) & NOTIFIED == 0;
        if !is_asleep {
            vsched_vdso::race::window();
            self.0.fetch_or(ACTIVE, Relaxed);
        }
        is_asleep
    }

    /// Clears and sets flags, unless the task is complete.
    #[inline]
    pub(super) fn change_unless_complete(&self, clear: u64, set: u64) -> bool {
        let change = |state| (state & COMPLETE == 0).then_some(state & !clear | set);
        self.0.fetch_update(AcqRel, Acquire, change).is_ok()
    }

    #[inline]
    pub(super) fn acquire(&self) {
        self.0.fetch_add(REFERENCE, Relaxed);
    }

    /// Takes a reference to a task that the runtime has not finished with.
    pub(super) fn acquire_if_owned(&self) -> bool {
        let acquired = |state| (state & OWNED != 0).then_some(state + REFERENCE);
        self.0.fetch_update(Acquire, Relaxed, acquired).is_ok()
    }

    /// Gives up `OWNED`, `HANDLE` or a `REFERENCE`. Returns whether the caller must free the task.
    #[inline]
    pub(super) fn release(&self, share: u64) -> bool {
        self.0.fetch_sub(share, AcqRel) - share < OWNED
    }
}

#[cfg(all(test, loom))]
mod loom_tests {
    use super::*;
    use loom::cell::UnsafeCell;
    use loom::sync::Arc;
    use loom::thread;

    #[test]
    fn a_wake_is_never_lost_and_queues_once() {
        loom::model(|| {
            let shared = Arc::new((
                State::spawned(0),
                loom::sync::atomic::AtomicBool::new(false),
            ));
            let waker = |shared: Arc<(State, loom::sync::atomic::AtomicBool)>| {
                thread::spawn(move || {
                    shared.1.store(true, Relaxed);
                    shared.0.wake() & AWAKE == 0
                })
            };
            let wakers = [waker(shared.clone()), waker(shared.clone())];
            shared.0.take_news();
            let saw_news = shared.1.load(Relaxed);
            let stays = !shared.0.try_sleep();
            let queued = wakers
                .map(|it| u32::from(it.join().unwrap()))
                .iter()
                .sum::<u32>()
                + u32::from(stays);
            assert!(queued == 1 || queued == 0 && saw_news);
        });
    }

    #[test]
    fn one_side_gets_the_result_and_one_frees() {
        loom::model(|| {
            let shared = Arc::new((State::spawned(0), UnsafeCell::new(0)));
            let handle = thread::spawn({
                let shared = shared.clone();
                move || {
                    if shared.0.change_unless_complete(HANDLE | JOINER, 0) {
                        return false;
                    }
                    shared.1.with_mut(|result| *as_mut(result) += 1);
                    shared.0.release(HANDLE)
                }
            });
            shared.1.with_mut(|result| *as_mut(result) = 10);
            if shared.0.set(COMPLETE) & HANDLE == 0 {
                shared.1.with_mut(|result| *as_mut(result) += 1);
            }
            assert_ne!(shared.0.release(OWNED), handle.join().unwrap());
            shared.1.with_mut(|result| assert_eq!(*as_mut(result), 11));
        });
    }

    #[test]
    fn the_latest_joiner_is_woken_or_sees_the_end() {
        loom::model(|| {
            let shared = Arc::new((State::spawned(0), UnsafeCell::new(0)));
            let (state, joiner) = &*shared;
            let task = thread::spawn({
                let shared = shared.clone();
                move || {
                    let has_joiner = shared.0.set(COMPLETE) & JOINER != 0;
                    has_joiner.then(|| shared.1.with_mut(|waker| *as_mut(waker)))
                }
            });
            let waits = [1, 2].into_iter().all(|waker| {
                state.change_unless_complete(JOINER, 0) && {
                    joiner.with_mut(|slot| *as_mut(slot) = waker);
                    state.change_unless_complete(0, JOINER)
                }
            });
            assert_eq!(task.join().unwrap() == Some(2), waits);
        });
    }

    fn as_mut<'a>(cell: *mut u32) -> &'a mut u32 {
        // SAFETY: loom fails the test if two accesses to the cell overlap.
        unsafe { &mut *cell }
    }
}
