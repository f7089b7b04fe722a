// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How a task joins a lane or changes its priority, and who must hear of it.

use super::{Lane, Ready, Task};
use crate::kernel::Kernel;
use crate::key::Key;
use crate::node::Ptr;
use crate::policy;
use crate::sync::{Ordering::*, compiler_fence, fence};
use vsched_uapi::*;

impl Lane {
    /// Queues `task`, which must be in no queue. `event` is the key of the event that woke it.
    #[inline(always)]
    pub fn wake<K: Kernel>(&self, me: Option<&vsched_carrier>, task: Ptr<Task>, event: Key) {
        if event.is_none() {
            self.wake_in_turn::<K>(me, task, Key::NONE, |priority| Some(self.ticket(priority)));
        } else {
            self.wake_for_event::<K>(me, task, event);
        }
    }

    #[cold]
    #[inline(never)]
    fn wake_for_event<K: Kernel>(&self, me: Option<&vsched_carrier>, task: Ptr<Task>, event: Key) {
        self.wake_in_turn::<K>(me, task, event, |priority| {
            let is_last = event.priority() as usize == priority && self.ready.is_behind_all(event);
            is_last.then_some(event)
        });
    }

    /// The common case, which calls nothing and so saves no registers: `last_key` has a key that is
    /// behind all others of the task's priority.
    #[inline(always)]
    fn wake_in_turn<K: Kernel>(
        &self,
        me: Option<&vsched_carrier>,
        task: Ptr<Task>,
        event: Key,
        last_key: impl FnOnce(usize) -> Option<Key>,
    ) {
        // RISC-V loads an atomic signed, and widening it would cost more than CPUs past 127 gain.
        let is_here = i32::from(task.value.cpu.load(Relaxed) as i8) == self.cpu as i32;
        if is_here && self.lock.try_lock() {
            let priority = task.priority();
            let is_in_turn = self.ready.is_in_turn();
            if let Some(key) = is_in_turn.then(|| last_key(priority as usize)).flatten() {
                task.key.set(key);
                // Behind the lane's best task, it changes nothing that the arbiter knows.
                if !self.ready.append(task, priority) {
                    return self.lock.unlock::<K>();
                }
                self.ready.publish_task(task);
                self.lock.unlock::<K>();
                return self.announce::<K>(me, key);
            }
            self.lock.unlock::<K>();
        }
        self.wake_slowly::<K>(me, task, event);
    }

    #[cold]
    #[inline(never)]
    fn wake_slowly<K: Kernel>(&self, me: Option<&vsched_carrier>, task: Ptr<Task>, event: Key) {
        let (key, earlier) = self.locked::<K, _>(|| {
            let keys = (self.enqueue(task, event), Key::load(&self.shared.key));
            // Fair keys can tie, and a task that only ties with the best may still displace it.
            self.ready.publish();
            keys
        });
        if key.before(earlier) {
            self.announce::<K>(me, key);
        }
    }

    /// Gives `task` its key and queues it. The lock must be held.
    #[inline]
    pub(super) fn enqueue(&self, task: Ptr<Task>, event: Key) -> Key {
        if u32::from(task.value.cpu.load(Relaxed)) != self.cpu {
            task.value.cpu.store(self.cpu as u8, Relaxed);
            // Each CPU has clocks of its own.
            task.key.set(Key::NONE);
            // Whoever changes its priority sees this lane, or we see the new priority.
            fence(SeqCst);
        }
        let priority = task.priority();
        let key = if event.priority() == priority && self.policy != policy::Policy::Fair {
            event
        } else {
            self.policy.stamp(&self.hints, priority, task.key.get())
        };
        task.key.set(key);
        self.ready.insert(task);
        key
    }

    /// Sees to it that `key`, just published as this lane's best, runs as soon as it should.
    #[inline]
    fn announce<K: Kernel>(&self, me: Option<&vsched_carrier>, key: Key) {
        // The baton is only ever taken on its own CPU, and the arbiter then reads the lane.
        compiler_fence(SeqCst);
        match me {
            Some(me) if self.is_holder(me) => {
                if key.preempts(Key::load(&me.key)) {
                    me.attention.fetch_or(VSCHED_ATTN_RECHECK, Relaxed);
                }
            }
            _ => self.announce_from_outside::<K>(key),
        }
    }

    #[inline(never)]
    fn announce_from_outside<K: Kernel>(&self, key: Key) {
        crate::race::window();
        // We see that the baton has left this member, or the arbiter sees the key.
        fence(SeqCst);
        let holder = self.shared.holder.load(Relaxed);
        if holder == 0 || key.preempts(Key::load(&self.carrier(holder).key)) {
            self.kick::<K>(0);
        }
    }

    /// Applies a change of `task`'s priority. Returns false if it is no longer of this lane.
    pub fn reprioritize<K: Kernel>(&self, me: Option<&vsched_carrier>, task: Ptr<Task>) -> bool {
        enum Changed<'a> {
            Elsewhere,
            Nothing,
            Lane(Key),
            Carrier(&'a vsched_carrier),
        }

        let changed = self.locked::<K, _>(|| {
            let is_queued = Ready::contains(&task);
            // If another lane has queued it, we then see that lane, as `enqueue` has a fence too.
            fence(Acquire);
            if u32::from(task.value.cpu.load(Relaxed)) != self.cpu {
                return Changed::Elsewhere;
            }
            if is_queued {
                if task.key.get().priority() == task.priority() {
                    return Changed::Nothing;
                }
                self.ready.remove(task);
                self.enqueue(task, Key::NONE);
                self.ready.publish();
                return Changed::Lane(Key::load(&self.shared.key));
            }
            let runner = self.carrier(task.value.place.load(Relaxed).into());
            let old = Key::load(&runner.key);
            let runs_it = runner.task.load(Relaxed) == task.as_raw().as_ptr() as u64;
            if !runs_it || old.priority() == task.priority() {
                return Changed::Nothing;
            }
            let new = self.policy.stamp(&self.hints, task.priority(), old);
            policy::replace_key(runner, old, new);
            Changed::Carrier(runner)
        });

        match changed {
            Changed::Elsewhere => return false,
            Changed::Nothing => {}
            Changed::Lane(key) => self.announce::<K>(me, key),
            Changed::Carrier(runner) => self.announce_key::<K>(me, runner),
        }
        true
    }

    /// Sees to it that a change of `carrier`'s key takes effect.
    pub(super) fn announce_key<K: Kernel>(
        &self,
        me: Option<&vsched_carrier>,
        carrier: &vsched_carrier,
    ) {
        compiler_fence(SeqCst);
        if me.is_some_and(|me| core::ptr::eq(me, carrier)) && self.is_holder(carrier) {
            let key = Key::load(&carrier.key);
            key.store(&self.hints.running);
            if self.best_waiting().preempts(key) {
                carrier.attention.fetch_or(VSCHED_ATTN_RECHECK, Relaxed);
            }
        } else {
            K::kick(
                self.handle,
                carrier.cpu.load(Relaxed),
                carrier.id.load(Relaxed),
            );
        }
    }
}
