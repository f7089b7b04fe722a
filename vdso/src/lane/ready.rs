// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A lane's tasks, sorted by key.
//!
//! Nearly every task is ready later than all others of its priority, and joins that priority's
//! ring in constant time. The few that belong in the middle of a ring wait in one heap.

use super::Task;
use crate::bitmap::Levels;
use crate::heap::Heap;
use crate::key::Key;
use crate::node::Ptr;
use crate::ring::Ring;
use crate::sync::Ordering::Relaxed;
use core::cell::Cell;
use vsched_uapi::{VSCHED_MAX_CARRIERS, VSCHED_PRIORITIES, vsched_lane};

type Tasks = Ring<Key, super::TaskInfo>;

/// Where a queued task is. All are above every carrier's id.
const IN_RING: u16 = VSCHED_MAX_CARRIERS as u16;
const IN_HEAP: u16 = IN_RING + 1;
const HELD: u16 = IN_RING + 2;

/// Tasks whose virtual runtimes are this close take turns as they come, which needs no sorting. Each
/// keeps its own runtime, so one that falls further behind is still made good.
const FAIR_SLACK: i64 = 25 * crate::arch::CYCLES_PER_US;

/// Where the best task is. A yield tests both halves in one comparison.
#[repr(C, align(8))]
struct Head {
    /// The most urgent priority whose ring has tasks, or `VSCHED_PRIORITIES`. The bitmap has only
    /// the others, so that a lane with one priority never touches it.
    first: Cell<u32>,
    /// 1 if the best task may not be the front of the first ring, or a turn needs more than a
    /// ticket: that is, if the heap has tasks or the policy is fair. Otherwise 0.
    is_irregular: Cell<u32>,
}

const _: () = assert!(cfg!(target_endian = "little"));

/// The lane's lock guards all of it.
#[repr(C)]
pub(super) struct Ready {
    shared: Ptr<vsched_lane>,
    head: Head,
    /// Under the fair policy, how far a key may be before that of a ring's last task and still queue
    /// behind it. Otherwise 0.
    slack: i64,
    out_of_turn: Heap<Key, super::TaskInfo>,
    /// Tasks whose carrier is busy. They must not hide the tasks behind them.
    held: Tasks,
    /// The last is always empty, so that `first` can always be looked up.
    rings: [Tasks; VSCHED_PRIORITIES as usize + 1],
}

impl Ready {
    /// Completes a zeroed queue.
    pub(super) fn init(&mut self, shared: Ptr<vsched_lane>, is_fair: bool) {
        self.slack = if is_fair { FAIR_SLACK } else { 0 };
        self.head.is_irregular.set(is_fair.into());
        self.shared = shared;
        self.head.first.set(VSCHED_PRIORITIES);
    }

    #[inline]
    fn ring(&self, priority: u32) -> &Tasks {
        &self.rings[(priority % VSCHED_PRIORITIES) as usize]
    }

    #[inline]
    fn first_ring(&self) -> &Tasks {
        // SAFETY: `first` is a priority or `VSCHED_PRIORITIES`, and each of those has a ring.
        unsafe { self.rings.get_unchecked(self.first()) }
    }

    #[inline]
    pub(super) fn contains(task: &Task) -> bool {
        task.value.place.load(Relaxed) >= IN_RING
    }

    /// The task with the best key.
    #[inline]
    pub(super) fn best(&self) -> Option<Ptr<Task>> {
        match (self.first_ring().front(), self.out_of_turn.top()) {
            (Some(front), Some(top)) if !top.key.get().before(front.key.get()) => Some(front),
            (front, top) => top.or(front),
        }
    }

    /// The most urgent priority whose ring has tasks, or `VSCHED_PRIORITIES`.
    #[inline]
    pub(super) fn first(&self) -> usize {
        self.head.first.get() as usize
    }

    /// Whether the best task is [`Self::front`], and tickets alone decide the order.
    #[inline]
    pub(super) fn is_in_turn(&self) -> bool {
        self.head.is_irregular.get() == 0
    }

    #[inline]
    pub(super) fn front(&self) -> Option<Ptr<Task>> {
        self.first_ring().front()
    }

    /// The ring of `priority`, if its front is the best task.
    #[inline(always)]
    pub(super) fn ring_in_turn(&self, priority: i16) -> Option<&Tasks> {
        // SAFETY: It is as large and as aligned as that, and has no padding.
        let both = unsafe { core::ptr::from_ref(&self.head).cast::<u64>().read() } as usize;
        // SAFETY: No `i16` widens to a high half of 1, so this is then `first`, which has a ring.
        (both == priority as usize).then(|| unsafe { self.rings.get_unchecked(both) })
    }

    /// Whether the best task is [`Self::front`], under any policy.
    #[inline]
    pub(super) fn is_in_rings(&self) -> bool {
        self.out_of_turn.top().is_none()
    }

    /// The first ring, if a task with `key` belongs at its back.
    #[inline(always)]
    pub(super) fn ring_behind(&self, key: Key) -> Option<&Tasks> {
        let ring = (self.head.first.get() == key.priority()).then(|| self.first_ring())?;
        (!self.overtakes(key, ring)).then_some(ring)
    }

    #[inline(always)]
    fn overtakes(&self, key: Key, ring: &Tasks) -> bool {
        ring.back()
            .is_some_and(|back| back.key.get().lead(key) > self.slack)
    }

    /// Takes `front`, which is the best task, and publishes the next. The caller sets its place.
    #[inline(always)]
    pub(super) fn pop(&self, front: Ptr<Task>) {
        match self.first_ring().pop(front).or_else(|| self.advance()) {
            Some(next) => self.publish_task(next),
            None => Key::NONE.store(&self.shared.key),
        }
    }

    /// Queues `task`, whose key is the latest of `priority`. Returns whether it is now the front.
    #[inline(always)]
    pub(super) fn append(&self, task: Ptr<Task>, priority: u32) -> bool {
        task.value.place.store(IN_RING, Relaxed);
        let ring = self.ring(priority);
        let has_equals = ring.front().is_some();
        ring.push_back(task);
        if has_equals {
            return false;
        }
        let first = self.first();
        if first != VSCHED_PRIORITIES as usize {
            Levels(&self.shared).insert(priority.max(first as u32));
            if first < priority as usize {
                return false;
            }
        }
        self.head.first.set(priority);
        true
    }

    /// The first ring has become empty. Returns the front of the next.
    #[inline(always)]
    fn advance(&self) -> Option<Ptr<Task>> {
        let levels = Levels(&self.shared);
        let Some(next) = levels.first() else {
            self.head.first.set(VSCHED_PRIORITIES);
            return None;
        };
        levels.remove(next);
        self.head.first.set(next);
        self.front()
    }

    /// Takes `best`, the front of the `ring` in turn, and queues `last` behind its equals.
    #[inline(always)]
    pub(super) fn cycle(shared: &vsched_lane, ring: &Tasks, best: Ptr<Task>, last: Ptr<Task>) {
        last.value.place.store(IN_RING, Relaxed);
        publish_to(shared, ring.cycle(best, last));
    }

    /// Queues `task` by its key.
    #[inline]
    pub(super) fn insert(&self, task: Ptr<Task>) {
        let key = task.key.get();
        let priority = key.priority() % VSCHED_PRIORITIES;
        if self.is_behind_all(key) {
            self.append(task, priority);
        } else {
            self.insert_out_of_turn(task);
        }
    }

    /// Whether no task in the ring of its priority has a later key than `key`, by more than the slack.
    #[inline(always)]
    pub(super) fn is_behind_all(&self, key: Key) -> bool {
        !self.overtakes(key, self.ring(key.priority()))
    }

    #[cold]
    fn insert_out_of_turn(&self, task: Ptr<Task>) {
        let ring = self.ring(task.key.get().priority());
        let is_ahead = |front: Ptr<Task>| task.key.get().before(front.key.get());
        if ring.front().is_some_and(is_ahead) {
            ring.push_front(task);
            task.value.place.store(IN_RING, Relaxed);
        } else {
            self.out_of_turn.push(task);
            self.head.is_irregular.set(1);
            task.value.place.store(IN_HEAP, Relaxed);
        }
    }

    /// Takes out `task`, which must be queued here.
    #[inline]
    pub(super) fn remove(&self, task: Ptr<Task>) {
        if task.value.place.load(Relaxed) != IN_RING {
            return self.remove_out_of_turn(task);
        }
        task.value.place.store(0, Relaxed);
        let priority = task.key.get().priority();
        let ring = self.ring(priority);
        ring.remove(task);
        if ring.front().is_some() {
            return;
        }
        if priority as usize == self.first() {
            self.advance();
        } else {
            Levels(&self.shared).remove(priority);
        }
    }

    #[cold]
    fn remove_out_of_turn(&self, task: Ptr<Task>) {
        match task.value.place.load(Relaxed) {
            IN_HEAP => self.out_of_turn.remove(task),
            _ => self.held.remove(task),
        }
        self.head
            .is_irregular
            .set((self.slack != 0 || !self.is_in_rings()).into());
        task.value.place.store(0, Relaxed);
    }

    /// Sets the queued `task` aside until [`Self::release`].
    pub(super) fn hold(&self, task: Ptr<Task>) {
        self.remove(task);
        self.held.push_back(task);
        task.value.place.store(HELD, Relaxed);
    }

    /// Queues again the tasks that were held for `carrier`.
    pub(super) fn release(&self, carrier: u32) {
        for task in self.held.iter().filter(|task| task.carrier() == carrier) {
            self.held.remove(task);
            self.insert(task);
        }
    }

    /// A task that is set aside.
    pub(super) fn any_held(&self) -> Option<Ptr<Task>> {
        self.held.front()
    }

    /// The first task of the next priority that is less urgent than `priority`.
    pub(super) fn first_after(&self, priority: u32) -> Option<Ptr<Task>> {
        if self.first() > priority as usize {
            return self.front();
        }
        self.ring(Levels(&self.shared).first_after(priority)?)
            .front()
    }

    /// The best task and then, at most `width` from each priority, those behind it.
    pub(super) fn fronts(&self, width: usize) -> impl Iterator<Item = Ptr<Task>> + '_ {
        let levels = Levels(&self.shared);
        let priorities =
            core::iter::successors(self.front().map(|_| self.first() as u32), move |&at| {
                levels.first_after(at)
            });
        let fronts = priorities.flat_map(move |priority| self.ring(priority).iter().take(width));
        self.best().into_iter().chain(fronts)
    }

    /// Tells the arbiter of the best task. Every change ends with this.
    #[inline]
    pub(super) fn publish(&self) {
        match self.best() {
            Some(task) => self.publish_task(task),
            None => Key::NONE.store(&self.shared.key),
        }
    }

    #[inline]
    pub(super) fn publish_task(&self, best: Ptr<Task>) {
        publish_to(&self.shared, best);
    }
}

#[inline(always)]
fn publish_to(shared: &vsched_lane, best: Ptr<Task>) {
    shared.next.store(best.carrier(), Relaxed);
    shared.key.store(best.key.get().0, Relaxed);
}
