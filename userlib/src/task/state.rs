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
/// It has an affinity.
pub(super) const PINNED: u64 = 1 << 4;
/// Its affinity has changed since its turn began.
pub(super) const REPINNED: u64 = 1 << 5;
/// It has had to run outside its affinity.
pub(super) const DISPLACED: u64 = 1 << 6;
/// It has an account in the ledger.
pub(super) const ACCOUNTED: u64 = 1 << 7;
/// It is a green thread.
pub(super) const GREEN: u64 = 1 << 8;

// Each of the rest keeps its memory.

/// The runtime has not finished with it.
pub(super) const OWNED: u64 = 1 << 9;
/// Its end needs an answer: its joiner's waker is stored, and only read while this is set, or it has
/// no handle to take its result. Once it is complete, this share is its runner's.
pub(super) const DELIVERY: u64 = 1 << 10;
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
        // It is active, and x86-64 subtracts in one step where it would loop to clear a bit.
        let is_asleep = self.0.fetch_sub(ACTIVE, Release) & NOTIFIED == 0;
        if !is_asleep {
            vsched_vdso::race::window();
            self.0.fetch_or(ACTIVE, Relaxed);
        }
        is_asleep
    }

    /// Its result is stored, and its runner gives up `OWNED`. Returns the earlier word.
    #[inline]
    pub(super) fn complete(&self) -> u64 {
        self.0.fetch_sub(OWNED - COMPLETE, AcqRel)
    }

    /// Clears and sets flags, unless the task is complete.
    #[inline]
    pub(super) fn change_unless_complete(&self, clear: u64, set: u64) -> bool {
        let change = |state| (state & COMPLETE == 0).then_some(state & !clear | set);
        self.0.try_update(AcqRel, Acquire, change).is_ok()
    }

    #[inline]
    pub(super) fn acquire(&self) {
        self.0.fetch_add(REFERENCE, Relaxed);
    }

    /// Takes a reference to a task that the runtime has not finished with.
    pub(super) fn acquire_if_owned(&self) -> bool {
        let acquired = |state| (state & OWNED != 0).then_some(state + REFERENCE);
        self.0.try_update(Acquire, Relaxed, acquired).is_ok()
    }

    /// Gives up any share but `OWNED`. Returns whether the caller must free the task.
    #[inline]
    pub(super) fn release(&self, share: u64) -> bool {
        // A handle mostly goes last, and nobody can take a share who has none.
        share == HANDLE && self.load() < HANDLE + OWNED
            || self.0.fetch_sub(share, AcqRel) - share < OWNED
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
        handle_against_the_end(|state| state.change_unless_complete(HANDLE, DELIVERY));
        handle_against_the_end(|state| {
            state.change_unless_complete(0, DELIVERY);
            while state.load() & COMPLETE == 0 {
                thread::yield_now();
            }
            false
        });
    }

    /// `detaches` says whether the handle has gone without the result. A waker goes meanwhile.
    fn handle_against_the_end(detaches: fn(&State) -> bool) {
        loom::model(move || {
            let shared = Arc::new((State::spawned(REFERENCE), UnsafeCell::new(0)));
            let release = |(state, result): &(State, UnsafeCell<u32>), share| {
                let frees = state.release(share);
                if frees {
                    result.with_mut(|result| assert_eq!(*as_mut(result), 11));
                }
                frees
            };
            let (for_handle, for_waker) = (shared.clone(), shared.clone());
            let handle = thread::spawn(move || {
                !detaches(&for_handle.0) && {
                    for_handle.1.with_mut(|result| *as_mut(result) += 1);
                    release(&for_handle, HANDLE)
                }
            });
            let waker = thread::spawn(move || release(&for_waker, REFERENCE));
            shared.1.with_mut(|result| *as_mut(result) = 10);
            let earlier = shared.0.complete();
            if earlier & HANDLE == 0 {
                shared.1.with_mut(|result| *as_mut(result) += 1);
            }
            let runner = earlier & DELIVERY != 0 && release(&shared, DELIVERY);
            let frees = [runner, handle.join().unwrap(), waker.join().unwrap()];
            assert_eq!(frees.iter().filter(|&&frees| frees).count(), 1);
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
                    let has_joiner = shared.0.complete() & DELIVERY != 0;
                    has_joiner.then(|| shared.1.with_mut(|waker| *as_mut(waker)))
                }
            });
            let waits = [1, 2].into_iter().all(|waker| {
                state.change_unless_complete(DELIVERY, 0) && {
                    joiner.with_mut(|slot| *as_mut(slot) = waker);
                    state.change_unless_complete(0, DELIVERY)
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
