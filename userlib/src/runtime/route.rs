// SPDX-License-Identifier: MIT OR Apache-2.0

//! Which lane a ready task joins.

use super::{Lane, Member};
use crate::carrier::{Carrier, Role, Section, is_usable};
use crate::task::{Kind, RawTask};
use std::sync::atomic::Ordering::*;
use vsched_vdso::cpus::CpuMask;
use vsched_vdso::key::Key;

impl Member {
    /// Queues `task`, which the caller has made active or taken from a queue.
    ///
    /// The task may end at once, so something else must keep the member alive.
    #[inline]
    pub(crate) fn schedule(&self, section: &Section, task: RawTask) {
        match section.carrier_of(self) {
            Some(me) => me.schedule(section, task),
            None => self.schedule_anywhere(section, None, task),
        }
    }

    #[inline(never)]
    pub(crate) fn schedule_anywhere(&self, section: &Section, me: Option<&Carrier>, task: RawTask) {
        if me.is_none() && self.host.is_inherited() {
            return;
        }
        let lane = self.route(me, task);
        self.enqueue(lane, me, task);
        if !lane.is_open() {
            self.evacuate(section, lane);
        }
    }

    #[inline]
    pub(crate) fn enqueue(&self, lane: &Lane, me: Option<&Carrier>, task: RawTask) {
        let event = me.map_or(Key::NONE, |me| me.take_event_key(lane));
        // SAFETY: The caller owns the task and is in a section. An active task is never freed.
        unsafe { (self.calls.wake)(lane.core(), me.map(Carrier::shared), task.node(), event) }
    }

    fn route(&self, me: Option<&Carrier>, task: RawTask) -> &Lane {
        let bound = task.node().carrier();
        if bound == 0 {
            let last = task.node().value.cpu.load(Relaxed).into();
            return self.place(me, me.map_or(last, |me| me.lane().cpu), task);
        }
        let home = || self.lane(self.seat(bound).cpu.load(Relaxed));
        let lane = home();
        if !lane.is_open() || task.kind() == Kind::Thread && self.spreads() {
            let better = self.place(me, lane.cpu, task);
            if better.cpu != lane.cpu {
                self.move_carrier(bound, better);
                return home();
            }
        }
        lane
    }

    /// The lane where `task` would run soonest, or else that of `near`.
    fn place(&self, me: Option<&Carrier>, near: u32, task: RawTask) -> &Lane {
        self.place_among(me, near, &self.cpus_for(task), task.node().priority())
    }

    pub(crate) fn place_among(
        &self,
        me: Option<&Carrier>,
        near: u32,
        cpus: &CpuMask,
        priority: u32,
    ) -> &Lane {
        let near = if cpus.contains(near) {
            near
        } else {
            cpus.iter().next().unwrap_or(near)
        };
        // SAFETY: `near` is among `cpus`, and the call only reads and writes hints.
        self.lane(unsafe {
            (self.calls.place)(
                self.lane(near).core(),
                me.map(Carrier::shared),
                cpus,
                priority,
            )
        })
    }

    /// Where `task` may run. If all the CPUs of its affinity have gone, that is anywhere.
    pub(crate) fn cpus_for(&self, task: RawTask) -> CpuMask {
        let open = self.open_cpus();
        match task.affinity().map(|affinity| affinity.and(&open)) {
            Some(cpus) if cpus != CpuMask::default() => return cpus,
            Some(_) if task.mark_displaced() => drop(self.displaced.fetch_add(1, Relaxed)),
            _ => {}
        }
        open
    }

    /// A lane has closed. A task that follows its carrier is never placed, which would count it.
    #[cold]
    pub(crate) fn count_displaced(&self) {
        for task in self.tasks() {
            self.cpus_for(task.0);
        }
    }

    /// Brings the carrier of the thread `task` within its affinity.
    pub(crate) fn confine(&self, task: RawTask) {
        let (cpus, bound) = (self.cpus_for(task), task.node().carrier());
        let crew = self.crew.lock();
        // Once the task has ended, its carrier's id may be another's.
        let now = self.seat(bound).cpu.load(Relaxed);
        if !task.has_ended() && !cpus.contains(now) {
            self.move_within(
                &crew,
                bound,
                self.place_among(None, now, &cpus, task.node().priority()),
            );
        }
    }

    /// Opens again those of `cpus` that were lost to hotplug or a cpuset and have come back.
    pub(crate) fn reopen(&self, cpus: &CpuMask) {
        for lane in cpus
            .iter()
            .map(|cpu| self.lane(cpu))
            .filter(|lane| !lane.is_open())
        {
            if is_usable(lane.cpu) && self.start_carrier(Role::General, lane, None, None).is_ok() {
                self.set_open(lane, true);
            }
        }
    }

    /// Opens or closes `lane`. The last open lane stays open.
    pub(crate) fn set_open(&self, lane: &Lane, is_open: bool) {
        let _crew = self.crew.lock();
        let mut open = self.open_cpus();
        open.set(lane.cpu, is_open);
        if open == CpuMask::default() {
            return;
        }
        self.spreads.fetch_or(open.iter().nth(1).is_some(), SeqCst);
        // Those who find a lane closed go by the mask, so it must never be empty or behind.
        lane.is_open.fetch_or(is_open, SeqCst);
        open.store(&self.open);
        lane.is_open.store(is_open, SeqCst);
        for cpu in open.iter() {
            let mut others = open;
            others.set(cpu, false);
            others.store(&self.lane(cpu).shared().roam);
        }
    }

    /// Moves all that waits in the closed `lane` to the others.
    #[cold]
    pub(crate) fn evacuate(&self, section: &Section, lane: &Lane) {
        // SAFETY: We are in a section, and own each task that this takes.
        let evict = || unsafe { (self.calls.steal)(lane.core(), None, 0) };
        let tasks: Vec<_> = std::iter::from_fn(evict).collect();
        let me = section.carrier_of(self);
        for task in tasks.into_iter().map(RawTask::from_node) {
            // One whose carrier cannot be sent anywhere comes back here, until that runs and moves.
            let (bound, to) = (task.node().carrier(), self.route(me, task));
            self.enqueue(to, me, task);
            // If it has moved meanwhile, it may have looked here too soon.
            let is_left_behind = || bound != 0 && self.seat(bound).cpu.load(Relaxed) != to.cpu;
            if !to.is_open() && (to.cpu != lane.cpu || is_left_behind()) {
                self.evacuate(section, to);
            }
        }
    }
}
