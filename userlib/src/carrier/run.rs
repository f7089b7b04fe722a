// SPDX-License-Identifier: MIT OR Apache-2.0

//! Picking tasks, and waiting for them.

use super::turn::SLEEPER;
use super::{Carrier, Role, Section};
use crate::task::RawTask;
use rustix::io::Errno;
use std::sync::atomic::Ordering::*;
use vsched_uapi::*;
use vsched_vdso::calls::Picked;
use vsched_vdso::key::Key;
use vsched_vdso::lane::{Lane as Core, Pick, Task};
use vsched_vdso::node::Ptr;

/// `__vsched_pick`, or what stands for it.
pub(super) type PickCall =
    unsafe extern "C" fn(&Core, &vsched_carrier, Option<Ptr<Task>>) -> Picked;

/// The pick of a carrier that nests, which can change lanes beneath a task. The others' yields then
/// have nothing to test.
///
/// # Safety
///
/// See `__vsched_pick`. The caller must be a carrier.
pub(super) unsafe extern "C" fn pick_nesting(
    core: &Core,
    seat: &vsched_carrier,
    yielded: Option<Ptr<Task>>,
) -> Picked {
    let me = Carrier::current().expect("only a carrier picks");
    let has_moved = |task: &Ptr<Task>| u32::from(task.value.cpu.load(Relaxed)) != me.lane().cpu;
    // SAFETY: The caller vouches for it.
    unsafe {
        let Some(task) = yielded.filter(has_moved) else {
            return (me.member.calls.pick)(core, seat, yielded);
        };
        me.charge(RawTask::from_node(task));
        (me.member.calls.pick_above)(core, seat, yielded, Key::NONE)
    }
}

impl Carrier {
    /// Queues `yielded`, and says what to do next.
    #[inline(always)]
    pub(super) fn pick(&self, yielded: Option<RawTask>) -> Picked {
        // SAFETY: This is our own seat, we are open, and `yielded` is ours to queue.
        unsafe { (self.pick)(self.core(), self.shared(), yielded.map(RawTask::node)) }
    }

    /// Follows `picked` until there is a task to run. Returns `None` if there will be no more.
    #[inline(always)]
    pub(super) fn wait_for_task(&self, picked: Picked, may_retire: bool) -> Option<RawTask> {
        match picked.into() {
            Pick::Task(task) => Some(RawTask::from_node(task)),
            _ => self.wait_slowly(picked, may_retire),
        }
    }

    #[inline(never)]
    fn wait_slowly(&self, mut picked: Picked, may_retire: bool) -> Option<RawTask> {
        loop {
            picked = match picked.into() {
                Pick::Task(task) => return Some(RawTask::from_node(task)),
                Pick::Events => self.take_events(|| self.pick(None)),
                Pick::Misplaced => {
                    self.reroute();
                    self.pick(None)
                }
                Pick::HandOff => {
                    let has_stolen = self.member.spreads() && self.steal();
                    if !has_stolen && !self.rest(may_retire) {
                        return None;
                    }
                    self.pick(None)
                }
            };
        }
    }

    /// Hands off with no task. Returns false if the carrier is to end.
    #[inline]
    fn rest(&self, may_retire: bool) -> bool {
        let reserve = may_retire.then(|| self.join_reserve()).flatten();
        let is_surplus = may_retire && reserve.is_none() && self.is_vacant();
        if is_surplus && self.post.role == Role::Thread {
            return false;
        }
        let timeout_ms = if is_surplus { self.keep_alive_ms() } else { 0 };
        vsched_vdso::race::window();
        self.post.mark_resting();
        let outcome = self.hand_off(timeout_ms);
        reserve.inspect(|count| _ = count.fetch_sub(1, Relaxed));
        match outcome {
            Ok(()) if self.post.role == Role::General => self.keep_a_spare(),
            Err(Errno::NOTCONN) => return false,
            Err(Errno::TIMEDOUT) => return !self.retire(),
            Err(Errno::XDEV) => self.follow(),
            _ => {}
        }
        true
    }

    /// Wakes what the lane's events are for, and returns what `pick` then says.
    fn take_events(&self, pick: impl FnOnce() -> Picked) -> Picked {
        let lane = self.lane();
        let section = Section::while_open(self);
        self.event_key.set(Key::load(&self.shared().key));
        let events = lane.shared().events.swap(0, Acquire);
        let mut unwatched = None;
        if events & VSCHED_EVENT_TIMER != 0 {
            unwatched = crate::time::fire(&section, lane);
        }
        if events & VSCHED_EVENT_SOURCE != 0 {
            crate::source::drain(&section, &self.member, lane);
        }
        self.event_key.set(Key::NONE);
        if events & VSCHED_EVENT_BALANCE != 0 {
            self.balance();
        }
        let pick = pick();
        // Only now, so that the task which the event was for does not wait for a system call.
        if let Some(priority) = unwatched {
            self.sync(priority);
        }
        pick
    }

    /// Sends the task that the last pick found misplaced to where it belongs.
    #[cold]
    pub(super) fn reroute(&self) {
        if let Some(task) = self.task() {
            self.shared().task.store(0, Relaxed);
            self.member
                .schedule_anywhere(&Section::while_open(self), Some(self), task);
        }
    }

    /// Runs the tasks that preempt the interrupted one, as calls on top of it.
    #[inline(never)]
    pub(super) fn run_above(&self) {
        let shared = self.shared();
        let (task, below) = (shared.task.load(Relaxed), Key::load(&shared.key));
        let (sleeper, guards) = (
            SLEEPER.replace(std::ptr::null()),
            shared.guards.swap(0, Relaxed),
        );
        let account = self.end_turn(VSCHED_ACCOUNT_READY);
        let pick_above = |yielded: Option<RawTask>| {
            let yielded = yielded
                .inspect(|&task| self.charge(task))
                .map(RawTask::node);
            // SAFETY: This is our own seat, we are in a section, and `yielded` is ours to queue.
            unsafe { (self.member.calls.pick_above)(self.core(), shared, yielded, below) }
        };
        if shared.attention.load(Relaxed) & VSCHED_ATTN_MOVED != 0 {
            self.follow();
        }
        let mut picked = pick_above(None);
        loop {
            picked = match picked.into() {
                Pick::Task(task) => pick_above(self.run(RawTask::from_node(task))),
                Pick::Events => self.take_events(|| pick_above(None)),
                Pick::Misplaced => {
                    self.reroute();
                    pick_above(None)
                }
                Pick::HandOff => break,
            };
        }
        // It has a task again, so it must not seem open.
        shared.section.store(1, Relaxed);
        shared.task.store(task, Relaxed);
        shared.guards.store(guards, Relaxed);
        SLEEPER.set(sleeper);
        account.inspect(|account| account.resume_turn(self));
    }
}
