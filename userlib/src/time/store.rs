// SPDX-License-Identifier: MIT OR Apache-2.0

//! A lane's pending timers, and the few deadlines of them that the module watches.
//!
//! A timer that is no sooner and no more urgent than another needs no watching until that one has
//! fired. So the module gets the earliest deadline, the earliest that is more urgent, and so on.

use super::{Instant, nanoseconds};
use crate::Result;
use crate::carrier::Section;
use crate::pages::Pages;
use crate::runtime::Lane;
use std::cell::Cell;
use std::sync::atomic::{AtomicU8, Ordering::*};
use std::task::Waker;
use vsched_uapi::*;
use vsched_vdso::heap::Heap;
use vsched_vdso::key::{Key, Target};
use vsched_vdso::node::{Node, Ptr};

const LEVELS: usize = VSCHED_PRIORITIES as usize;
const SLOTS: usize = VSCHED_LANE_TIMERS as usize;

/// The most timers that one event fires, and the most that are less urgent than the event.
const BATCH: usize = 64;
const BYSTANDERS: usize = 4;

pub(super) const IDLE: u8 = 0;
pub(super) const PENDING: u8 = 1;
pub(super) const FIRED: u8 = 2;

/// A deadline in nanoseconds, and who waits for it.
pub(super) type Timer = Node<u64, Waiter>;

/// While it is `PENDING`, the lock of its lane's timers guards its cells and its node's.
#[derive(Default)]
pub(super) struct Waiter {
    pub(super) waker: Cell<Option<Waker>>,
    pub(super) target: Cell<Target>,
    pub(super) state: AtomicU8,
}

/// All zeros is empty, so that a priority without timers costs no memory.
struct Levels {
    heaps: [Heap<u64, Waiter>; LEVELS],
    /// A tournament over the priorities: the earliest deadline below each node, inverted.
    soonest: [u64; 2 * LEVELS],
}

pub(crate) struct Timers {
    levels: Pages,
    /// What the module watches, in one of the two. The other has what it watched before.
    fronts: [Front; 2],
    is_second: bool,
}

/// Deadlines, each later and more urgent than the one before.
#[derive(Default)]
struct Front {
    slots: [(u64, Target); SLOTS],
    len: usize,
}

impl Front {
    #[inline]
    fn slots(&self) -> &[(u64, Target)] {
        &self.slots[..self.len]
    }

    #[inline]
    fn fill(&mut self, levels: &Levels) {
        let mut deadline = !levels.soonest[1];
        self.len = 0;
        while deadline != u64::MAX && self.len < SLOTS {
            // The last slot stands for all the rest.
            let time = if self.len + 1 < SLOTS { deadline } else { EVER };
            let Some(timer) = levels.due(time) else { break };
            self.slots[self.len] = (deadline, timer.value.target.get());
            self.len += 1;
            deadline = levels.earliest_above(level(&timer));
        }
    }
}

impl Levels {
    #[inline]
    fn update(&mut self, level: usize) {
        let mut best = self.heaps[level].top().map_or(0, |timer| !timer.key.get());
        let mut node = LEVELS + level;
        while node != 0 && self.soonest[node] != best {
            self.soonest[node] = best;
            best = best.max(self.soonest[node ^ 1]);
            node /= 2;
        }
    }

    /// The first timer of the most urgent priority that has one due at `time`.
    #[inline]
    fn due(&self, time: u64) -> Option<Ptr<Timer>> {
        let mut node = (self.soonest[1] >= !time).then_some(1)?;
        while node < LEVELS {
            node = 2 * node + usize::from(self.soonest[2 * node] < !time);
        }
        self.heaps[node - LEVELS].top()
    }

    /// The earliest deadline of the priorities more urgent than `level`, or `u64::MAX`.
    fn earliest_above(&self, level: usize) -> u64 {
        let (mut node, mut best) = (LEVELS + level, 0);
        while node > 1 {
            // The subtree just left of the nearest ancestor that is a right child.
            node >>= node.trailing_zeros();
            best = best.max(self.soonest[node - 1]);
            node -= 1;
        }
        !best
    }
}

fn level(timer: &Timer) -> usize {
    timer.value.target.get().priority() as usize
}

/// Later than any deadline, and sooner than none.
const EVER: u64 = u64::MAX - 1;

impl Timers {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self {
            levels: Pages::new(size_of::<Levels>())?,
            fronts: Default::default(),
            is_second: false,
        })
    }

    #[inline]
    fn levels(&mut self) -> &mut Levels {
        // SAFETY: The pages are ours, and started as zeros.
        unsafe { self.levels.start().as_mut() }
    }

    /// Adds `timer`. Returns whether the module must read the lane.
    pub(super) fn insert(&mut self, timer: Ptr<Timer>, lane: &Lane) -> bool {
        let (levels, level) = (self.levels(), level(&timer));
        timer.value.state.store(PENDING, Relaxed);
        levels.heaps[level].push(timer);
        levels.update(level);
        let watched = self.fronts[usize::from(self.is_second)].slots();
        let is_covered = watched.iter().any(|&(deadline, target)| {
            deadline <= timer.key.get() && target.priority() as usize <= level
        });
        !is_covered && self.publish(lane, 0).is_some()
    }

    /// Takes out `timer`, which is pending here. The module may still watch its deadline: one
    /// needless event costs less than a system call for each timeout that is not reached.
    pub(super) fn remove(&mut self, timer: Ptr<Timer>, state: u8) -> Option<Waker> {
        let (levels, level) = (self.levels(), level(&timer));
        levels.heaps[level].remove(timer);
        levels.update(level);
        let waker = timer.value.waker.take();
        // Its owner may free it from here on.
        timer.value.state.store(state, Release);
        waker
    }

    /// Returns the most urgent priority among the deadlines that the module is not watching yet,
    /// which those up to `now` are no longer.
    fn publish(&mut self, lane: &Lane, now: u64) -> Option<u32> {
        // SAFETY: As in `levels`.
        let levels = unsafe { self.levels.start().as_ref() };
        self.is_second ^= true;
        let (front, earlier) = match &mut self.fronts {
            [earlier, front] if self.is_second => (front, earlier.slots()),
            [front, earlier] => (front, earlier.slots()),
        };
        front.fill(levels);

        let (shared, mut unwatched) = (lane.shared(), None);
        for (slot, shared) in front.slots().iter().zip(&shared.timers) {
            shared.deadline.store(slot.0, Relaxed);
            shared.target.store(slot.1.0, Relaxed);
            if slot.0 <= now || !earlier.contains(slot) {
                unwatched = Some(slot.1.priority());
            }
        }
        for unused in shared.timers.iter().take(earlier.len()).skip(front.len) {
            unused.deadline.store(0, Relaxed);
        }
        shared.timers_changed.store(1, Release);
        unwatched
    }
}

/// Wakes the most urgent of `lane`'s timers that are due. The rest cause another event.
///
/// Returns the most urgent priority that has a deadline of which the module does not know.
pub(crate) fn fire(section: &Section, lane: &Lane) -> Option<u32> {
    let now = nanoseconds(Instant::now());
    let event = section
        .carrier()
        .map_or(0, |me| Key::load(&me.shared().key).priority()) as usize;
    for fired in 0.. {
        let step = lane.timers.within(section, |timers| {
            let is_wanted = |timer: &Ptr<Timer>| {
                fired
                    < if level(timer) <= event {
                        BATCH
                    } else {
                        BYSTANDERS
                    }
            };
            match timers.levels().due(now).filter(is_wanted) {
                Some(timer) => Ok(timers.remove(timer, FIRED)),
                None => Err(timers.publish(lane, now)),
            }
        });
        match step {
            Ok(waker) => waker.into_iter().for_each(Waker::wake),
            Err(unwatched) => return unwatched,
        }
    }
    unreachable!()
}

/// Wakes all that wait in the closed `lane`, so that they wait in another.
pub(crate) fn evacuate(section: &Section, lane: &Lane) {
    let take = |timers: &mut Timers| {
        timers
            .levels()
            .due(EVER)
            .map(|timer| timers.remove(timer, IDLE))
    };
    while let Some(waker) = lane.timers.within(section, take) {
        waker.into_iter().for_each(Waker::wake);
    }
}
