// SPDX-License-Identifier: MIT OR Apache-2.0

//! Who waits for a source, and how its news reaches them.

use super::history::{Epoch, History};
use super::place::{ARMED, Place};
use crate::carrier::Section;
use crate::lock::Lock;
use crate::task::task_of;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::*};
use std::task::Waker;
use vsched_uapi::*;

/// Hears a source's news.
pub(crate) trait Watcher: Send + Sync {
    /// Runs under the source's lock, and returns whom to wake. `news` may be 0. `priority` is that
    /// of the event which brought it, or more urgent; without an event it is `VSCHED_PRIORITIES`.
    fn notice(&self, section: &Section, news: u32, priority: u32) -> Option<Waker>;
}

pub(super) struct Waiter {
    pub(super) waker: Waker,
    /// The `VSCHED_READY_*` bits that it waits for, or 0 once it is to be woken.
    pub(super) wanted: u32,
    pub(super) place: Place,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) history: History,
    waiters: Vec<Waiter>,
    pub(super) watcher: Option<Arc<dyn Watcher>>,
}

#[derive(Default)]
pub(super) struct Slot {
    /// It changes under the lock.
    pub(super) epoch: AtomicU64,
    pub(super) state: Lock<State>,
}

/// Tells the module that `source` is the work of `place`, if it has any of the bits `wanted`.
#[inline]
fn arm(source: &vsched_source, place: Place, wanted: u32) {
    vsched_vdso::race::window();
    source.ignored.store(!wanted, Relaxed);
    place.arm(source);
}

impl State {
    pub(super) fn is_awaited(&self) -> bool {
        self.watcher.is_some() || !self.waiters.is_empty()
    }

    /// Adds `waiter`. Returns a waker that is no longer needed, to be dropped outside the lock.
    #[inline(always)]
    pub(super) fn add(&mut self, shared: &vsched_source, waiter: Waiter) -> Option<Waker> {
        if !self.waiters.is_empty() || self.waiters.capacity() == 0 {
            return self.add_among_others(shared, waiter.waker, waiter.wanted, waiter.place);
        }
        let Waiter { wanted, place, .. } = waiter;
        self.waiters.push(waiter);
        arm(shared, place, wanted);
        None
    }

    #[cold]
    fn add_among_others(
        &mut self,
        shared: &vsched_source,
        waker: Waker,
        wanted: u32,
        place: Place,
    ) -> Option<Waker> {
        let is_same = |it: &Waiter| it.wanted == wanted && it.waker.will_wake(&waker);
        // A cancelled wait leaves its waker, which must not keep an ended task for good.
        let has_ended = |it: &Waiter| task_of(&it.waker).is_some_and(|task| task.has_ended());
        let find = |test: &dyn Fn(&Waiter) -> bool| self.waiters.iter().position(test);
        let stale = find(&is_same).or_else(|| find(&has_ended));
        let stale = stale.map(|index| self.waiters.swap_remove(index).waker);
        self.waiters.push(Waiter {
            waker,
            wanted,
            place,
        });
        self.arm(shared);
        stale
    }

    /// Tells the module whose work the source now is. `ready` must be read again afterwards.
    fn arm(&self, shared: &vsched_source) {
        let waiting = || self.waiters.iter().filter(|waiter| waiter.wanted != 0);
        if let Some(best) = waiting().min_by_key(|waiter| waiter.place.priority()) {
            arm(
                shared,
                best.place,
                waiting().fold(0, |all, waiter| all | waiter.wanted),
            );
        }
    }

    /// Takes the source's news, and records it.
    #[inline(always)]
    fn hear(&mut self, shared: &vsched_source, epoch: &AtomicU64) -> u32 {
        let news = shared.ready.swap(0, Acquire);
        if news != 0 {
            let next = epoch.load(Relaxed) + 1;
            epoch.store(next, Release);
            self.history.record(news, Epoch(next));
        }
        news
    }

    /// Marks those who wait for `news` or for any that follows it, and arms the source for the rest.
    #[inline(never)]
    fn mark_due(&mut self, shared: &vsched_source, epoch: &AtomicU64, mut news: u32) {
        loop {
            let due = self.waiters.iter_mut().filter(|it| it.wanted & news != 0);
            due.for_each(|waiter| waiter.wanted = 0);
            self.arm(shared);
            news = self.hear(shared, epoch);
            if news == 0 {
                break;
            }
        }
    }

    fn pop_due(&mut self) -> Option<Waker> {
        let index = self.waiters.iter().rposition(|waiter| waiter.wanted == 0)?;
        Some(self.waiters.swap_remove(index).waker)
    }
}

impl Slot {
    /// Records the source's news, and wakes those who wait for it or for any of `also`.
    #[inline(never)]
    pub(super) fn harvest(&self, section: &Section, shared: &vsched_source, also: u32) {
        self.harvest_event(section, shared, also, VSCHED_PRIORITIES);
    }

    /// The same, for an event of `priority`.
    #[inline(always)]
    pub(super) fn harvest_event(
        &self,
        section: &Section,
        shared: &vsched_source,
        also: u32,
        priority: u32,
    ) {
        let mut has_several = false;
        let due = self.state.within(
            section,
            #[inline(always)]
            |state| {
                if let Some(watcher) = &state.watcher {
                    // We see the module's bits, or it sees our interest.
                    shared.interest.fetch_or(ARMED, SeqCst);
                    return watcher.notice(section, shared.ready.swap(0, SeqCst), priority);
                }
                let news = state.hear(shared, &self.epoch) | also;
                match &state.waiters[..] {
                    [] => {}
                    [only] if only.wanted & news != 0 => return Some(state.waiters.pop()?.waker),
                    _ => {
                        state.mark_due(shared, &self.epoch, news);
                        has_several = true;
                    }
                }
                None
            },
        );
        if let Some(waker) = due {
            match task_of(&waker) {
                Some(task) => task.wake_in(section),
                None => waker.wake(),
            }
        } else if has_several {
            self.wake_due(section);
        }
    }

    #[inline(never)]
    fn wake_due(&self, section: &Section) {
        while let Some(waker) = self.state.within(section, State::pop_due) {
            waker.wake();
        }
    }
}
