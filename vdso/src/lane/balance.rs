// SPDX-License-Identifier: GPL-2.0 OR MIT

//! How tasks spread over CPUs.

use super::{Lane, Task};
use crate::cpus::CpuMask;
use crate::kernel::Kernel;
use crate::key::Key;
use crate::node::Ptr;
use crate::sync::{AtomicU64, Ordering::Relaxed};
use vsched_uapi::*;

/// How far a thief looks, so that a lane full of pinned tasks costs it little.
const STEAL_WIDTH: usize = 8;
const STEAL_REACH: usize = 64;

impl Lane {
    #[inline]
    fn running(&self, cpu: u32) -> Option<&AtomicU64> {
        // SAFETY: The array has `cpus` elements, and outlives the lane.
        (cpu < self.cpus).then(|| unsafe { &self.all_hints.add(cpu as usize).as_ref().running })
    }

    /// The CPU among `cpus` where work of `priority` would run at once, or else this lane's.
    pub fn place(&self, me: Option<&vsched_carrier>, cpus: &CpuMask, priority: u32) -> u32 {
        let key = Key::new(priority % VSCHED_PRIORITIES, 0);
        let mut here = Key::load(&self.hints.running);
        if let Some(me) = me.filter(|me| self.is_holder(me)) {
            let waiting = Key::load(&self.queue.rival).best(Key::load(&self.shared.key));
            if me.section.load(Relaxed) & VSCHED_SECTION_OPEN != 0 {
                here = waiting;
            } else if key.priority() == here.priority() && key.preempts(waiting) {
                // A waker mostly waits next, which is far sooner than another CPU can start. If it
                // computes on, the tick offers the task to the others.
                return self.cpu;
            }
        }
        let than = if key.preempts(here) { here } else { key };
        let elsewhere = |cpu| self.running(cpu).filter(|_| cpu != self.cpu).map(Key::load);
        let cpu = if here.is_none() {
            None
        } else {
            cpus.least_urgent(than, elsewhere)
        };
        let cpu = cpu.unwrap_or(self.cpu);
        // The next task must not find the same CPU free while this one is on its way.
        if let Some(running) = self
            .running(cpu)
            .filter(|&word| key.preempts(Key::load(word)))
        {
            key.store(running);
        }
        cpu
    }

    /// Takes a task near the front that is `wanted`.
    pub fn steal<K: Kernel>(&self, wanted: impl Fn(Ptr<Task>) -> bool) -> Option<Ptr<Task>> {
        self.give_up::<K>(|| {
            let mut fronts = self.ready.fronts(STEAL_WIDTH).take(STEAL_REACH);
            fronts.find(|&task| wanted(task))
        })
    }

    /// Takes any task, for a lane that is closing.
    pub fn evict<K: Kernel>(&self) -> Option<Ptr<Task>> {
        self.give_up::<K>(|| self.ready.best().or(self.ready.any_held()))
    }

    #[inline]
    fn give_up<K: Kernel>(&self, find: impl FnOnce() -> Option<Ptr<Task>>) -> Option<Ptr<Task>> {
        // The arbiter is not told: a key that is too good costs one spare a needless wake-up.
        self.locked::<K, _>(|| {
            let task = find()?;
            self.ready.remove(task);
            self.ready.publish();
            Some(task)
        })
    }
}
