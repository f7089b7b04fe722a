// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a carrier runs next.

use super::{Lane, Ready, Task, is_available};
use crate::calls::Picked;
use crate::kernel::Kernel;
use crate::key::Key;
use crate::node::Ptr;
use crate::policy::{self, Policy};
use crate::ring::Ring;
use crate::sync::Ordering::*;
use vsched_uapi::*;

/// What a carrier is to do.
#[must_use]
pub enum Pick {
    /// Run this task.
    Task(Ptr<Task>),
    /// Wake the task that the carrier's `task` word names in the lane where it belongs.
    Misplaced,
    /// Take the lane's events, and pick again.
    Events,
    /// Hand off: another carrier must run, or none.
    HandOff,
}

/// A step of the slow path.
enum Step {
    Done(Pick),
    /// A task was held back, and this carrier now has its key.
    Lent(u32),
}

#[inline(always)]
fn accepts(me: &vsched_carrier, task: &Task) -> bool {
    // Ids and priorities are small, and RISC-V loads an atomic signed.
    let bound = i32::from(task.value.carrier.load(Relaxed) as i16);
    if bound != 0 {
        return bound == me.id.load(Relaxed) as i32;
    }
    let accepts = me.accepts.load(Relaxed) as i32;
    accepts < 0 || accepts == task.raw_priority() as i32
}

/// A task taken before the post is rung might only be parked, and keep this carrier.
#[inline(always)]
fn must_ring(me: &vsched_carrier, attention: u32) -> bool {
    attention & VSCHED_ATTN_SYNC != 0 && me.post.load(Relaxed) != 0
}

#[cold]
fn misplaced(me: &vsched_carrier, task: Ptr<Task>) -> Pick {
    me.task.store(task.as_raw().as_ptr() as u64, Relaxed);
    Pick::Misplaced
}

impl Lane {
    /// Queues `yielded`, and says what `me` is to do.
    #[inline(always)]
    pub fn pick<K: Kernel>(&self, me: &vsched_carrier, yielded: Option<Ptr<Task>>) -> Picked {
        // The common cases call nothing, and so save no registers.
        let shared = self.shared;
        let news = me.attention.load(Relaxed) | shared.events.load(Relaxed);
        if news == 0 && self.lock.try_lock() {
            if let Some(task) = yielded {
                let priority = task.raw_priority();
                let ring = self.ready.ring_in_turn(priority as i16);
                let next = ring
                    .and_then(Ring::front)
                    .filter(|next| self.is_due(me, next, priority));
                if let (Some(ring), Some(next)) = (ring, next) {
                    task.key.set(self.ticket(priority));
                    Ready::cycle(&shared, ring, next, task);
                    return self.leave_with::<K>(me, next);
                }
                if self.ready.is_in_turn() && self.is_alone(me, &task, priority) {
                    task.key.set(self.ticket(priority));
                    return self.leave_with::<K>(me, task);
                }
            } else if self.ready.is_in_turn() {
                return self.pick_front::<K>(me, |_| {});
            }
            self.lock.unlock::<K>();
        }
        self.pick_after_news::<K>(me, yielded)
    }

    /// The same under the fair policy, where it first charges `yielded`.
    #[inline(always)]
    pub fn pick_fair<K: Kernel>(&self, me: &vsched_carrier, yielded: Option<Ptr<Task>>) -> Picked {
        // The carrier's own key is about to be replaced.
        yielded.inspect(|task| task.key.set(policy::spend(me).1));
        let shared = self.shared;
        let news = me.attention.load(Relaxed) | shared.events.load(Relaxed);
        if news == 0 && self.lock.try_lock() {
            match yielded {
                _ if !self.ready.is_in_rings() => {}
                None => return self.pick_front::<K>(me, |next| self.start_fair(me, next)),
                Some(task) if task.key.get().priority() as usize == task.raw_priority() => {
                    let priority = task.raw_priority();
                    let ring = self.ready.ring_behind(task.key.get());
                    let next = ring
                        .and_then(Ring::front)
                        .filter(|next| self.is_due(me, next, priority));
                    let next = match (ring, next) {
                        (Some(ring), Some(next)) => {
                            Ready::cycle(&shared, ring, next, task);
                            Some(next)
                        }
                        _ => self.is_alone(me, &task, priority).then_some(task),
                    };
                    if let Some(next) = next {
                        policy::follow(&self.hints, next.key.get());
                        me.nice.store(next.value.nice.load(Relaxed).into(), Relaxed);
                        return self.leave_with::<K>(me, next);
                    }
                }
                Some(_) => {}
            }
            self.lock.unlock::<K>();
        }
        self.pick_after_news::<K>(me, yielded)
    }

    /// The two halves of a hand-off that a bell rides on, which need not look at the tasks.
    #[cold]
    #[inline(never)]
    fn pick_after_news<K: Kernel>(
        &self,
        me: &vsched_carrier,
        yielded: Option<Ptr<Task>>,
    ) -> Picked {
        let attention = me.attention.load(Relaxed);
        if yielded.is_some() {
            return self.pick_slowly::<K>(me, yielded);
        } else if attention == 0 {
            // The grant gave it the event's key, and anything better since would have raised a flag.
            let event = self.event_key();
            if !event.is_none() && event == Key::load(&me.key) && me.task.load(Relaxed) == 0 {
                return Pick::Events.into();
            }
        } else if attention & VSCHED_ATTN_HELD == 0
            && must_ring(me, attention)
            && self.lock.try_lock()
        {
            let pick = self.stand_down(me, Key::NONE);
            self.lock.unlock::<K>();
            return pick.into();
        }
        self.pick_slowly::<K>(me, None)
    }

    /// Picks and unlocks, when no task has yielded and the best is the front of the first ring.
    #[inline(always)]
    fn pick_front<K: Kernel>(&self, me: &vsched_carrier, start: impl FnOnce(&Task)) -> Picked {
        match self.ready.front() {
            Some(next) if self.is_due(me, &next, self.ready.first()) => {
                self.ready.pop(next);
                next.key.get().store(&self.hints.running);
                start(&next);
                self.leave_with::<K>(me, next)
            }
            // Since we last looked, a task may have been held for us and lent us its key.
            front
                if front.is_some_and(|next| self.is_in_the_way(me, &next))
                    || me.attention.load(Relaxed) != 0 =>
            {
                self.lock.unlock::<K>();
                self.pick_slowly::<K>(me, None)
            }
            _ => {
                let pick = self.stand_down(me, Key::NONE);
                self.lock.unlock::<K>();
                pick.into()
            }
        }
    }

    #[inline(always)]
    fn start_fair(&self, me: &vsched_carrier, task: &Task) {
        me.nice.store(task.value.nice.load(Relaxed).into(), Relaxed);
        policy::start(&self.hints, me, task.key.get());
    }

    #[inline(always)]
    fn leave_with<K: Kernel>(&self, me: &vsched_carrier, task: Ptr<Task>) -> Picked {
        self.run(me, task);
        self.lock.unlock::<K>();
        Pick::Task(task).into()
    }

    #[cold]
    #[inline(never)]
    fn pick_slowly<K: Kernel>(&self, me: &vsched_carrier, yielded: Option<Ptr<Task>>) -> Picked {
        self.pick_above::<K>(me, yielded, Key::NONE).into()
    }

    /// Whether `me` is to run `task`, the front of the first ring, which is that of `priority`.
    #[inline(always)]
    fn is_due(&self, me: &vsched_carrier, task: &Task, priority: usize) -> bool {
        let rival = Key::load(&self.queue.rival);
        let level = rival.priority() as usize;
        let is_ahead = level > priority || level == priority && rival.lead(task.key.get()) >= 0;
        is_ahead && accepts(me, task)
    }

    /// Whether `task`, which has yielded, runs on because no ring and no rival is as urgent.
    #[inline(always)]
    fn is_alone(&self, me: &vsched_carrier, task: &Task, priority: usize) -> bool {
        let rival = Key::load(&self.queue.rival).priority() as usize;
        priority < self.ready.first() && priority < rival && accepts(me, task)
    }

    /// [`Self::pick`] in full, among the tasks that preempt `below`.
    #[inline(never)]
    pub fn pick_above<K: Kernel>(
        &self,
        me: &vsched_carrier,
        mut yielded: Option<Ptr<Task>>,
        below: Key,
    ) -> Pick {
        if let Some(task) = yielded.filter(|_| me.cpu.load(Relaxed) != self.cpu) {
            return misplaced(me, task);
        }
        loop {
            let step = self.locked::<K, _>(|| {
                if let Some(task) = yielded.take() {
                    self.enqueue(task, Key::NONE);
                    self.ready.publish();
                }
                self.step(me, below)
            });
            match step {
                Step::Done(pick) => return pick,
                Step::Lent(carrier) => self.kick::<K>(carrier),
            };
        }
    }

    #[inline]
    fn step(&self, me: &vsched_carrier, below: Key) -> Step {
        // Cleared before the words are read, so that a later change raises it again.
        const SEEN: u32 = VSCHED_ATTN_RECHECK | VSCHED_ATTN_ASKED | VSCHED_ATTN_HELD;
        let attention = me.attention.fetch_and(!SEEN, Acquire);
        if attention & VSCHED_ATTN_HELD != 0 {
            self.ready.release(me.id.load(Relaxed));
            self.ready.publish();
        }
        if attention & VSCHED_ATTN_MOVED != 0 || !self.is_holder(me) || must_ring(me, attention) {
            me.attention.fetch_or(VSCHED_ATTN_RECHECK, Relaxed);
            return Step::Done(self.stand_down(me, below));
        }

        let is_shared = attention & VSCHED_ATTN_SHARE != 0 && below.is_none();
        loop {
            let (rival, event) = (Key::load(&self.queue.rival), self.event_key());
            let best = self.ready.best();
            let key = best.map_or(Key::NONE, |task| task.key.get());
            let is_event_due = is_shared || event.before(key) && !rival.before(event);
            if is_event_due && event.preempts(below) {
                event.store(&me.key);
                me.task.store(0, Relaxed);
                return Step::Done(Pick::Events);
            }
            let due = if is_shared {
                self.starved(me)
            } else {
                best.filter(|_| !rival.before(key) && key.preempts(below))
            };
            let Some(task) = due else { break };

            let owner = self.carrier(task.carrier());
            if task.carrier() != 0 && owner.cpu.load(Relaxed) != self.cpu {
                self.ready.remove(task);
                self.ready.publish();
                return Step::Done(misplaced(me, task));
            }
            if accepts(me, &task) {
                if attention & VSCHED_ATTN_SYNC != 0 {
                    me.attention.fetch_or(VSCHED_ATTN_RECHECK, Relaxed);
                }
                return Step::Done(self.take(me, task));
            }
            // A share is one carrier's. Another can get the next only by waiting with a key.
            if task.carrier() == 0 || !is_shared && is_available(owner, task.key.get()) {
                break;
            }
            if self.hold(task, owner) {
                return Step::Lent(task.carrier());
            }
        }

        let pick = self.stand_down(me, below);
        if attention & VSCHED_ATTN_SYNC != 0 || self.best_waiting().preempts(below) {
            me.attention.fetch_or(VSCHED_ATTN_RECHECK, Relaxed);
        }
        Step::Done(pick)
    }

    /// Whether `task` is bound to a carrier that will not come for it.
    #[inline]
    fn is_in_the_way(&self, me: &vsched_carrier, task: &Task) -> bool {
        let owner = self.carrier(task.carrier());
        task.carrier() != 0
            && !core::ptr::eq(owner, me)
            && (owner.cpu.load(Relaxed) != self.cpu || !is_available(owner, task.key.get()))
    }

    /// Sets `task` aside until `owner` next picks. Returns whether that improved `owner`'s key.
    #[cold]
    fn hold(&self, task: Ptr<Task>, owner: &vsched_carrier) -> bool {
        self.ready.hold(task);
        self.ready.publish();
        owner.attention.fetch_or(VSCHED_ATTN_HELD, Relaxed);
        let lends = task.key.get().preempts(Key::load(&owner.key));
        if lends {
            task.key.get().store(&owner.key);
        }
        lends
    }

    /// The task to give a share to: the starved priorities take turns.
    #[cold]
    fn starved(&self, me: &vsched_carrier) -> Option<Ptr<Task>> {
        let floor = me.share_floor.load(Relaxed);
        if self.best_waiting().priority() < floor {
            return None;
        }
        let task = self.ready.first_after(self.shared_last.get().max(floor));
        let task = task.or_else(|| self.ready.first_after(floor))?;
        self.shared_last.set(task.key.get().priority());
        Some(task)
    }

    #[inline]
    fn take(&self, me: &vsched_carrier, task: Ptr<Task>) -> Pick {
        self.ready.remove(task);
        self.ready.publish();
        self.run(me, task);
        task.key.get().store(&self.hints.running);
        if self.policy == Policy::Fair {
            self.start_fair(me, &task);
        }
        Pick::Task(task)
    }

    #[inline]
    fn run(&self, me: &vsched_carrier, task: Ptr<Task>) {
        task.value.place.store(me.id.load(Relaxed) as u16, Relaxed);
        me.task.store(task.as_raw().as_ptr() as u64, Relaxed);
        task.key.get().store(&me.key);
    }

    #[inline]
    fn stand_down(&self, me: &vsched_carrier, key: Key) -> Pick {
        me.task.store(0, Relaxed);
        key.store(&me.key);
        Pick::HandOff
    }
}
