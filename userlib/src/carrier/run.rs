// SPDX-License-Identifier: MIT OR Apache-2.0

//! Picking tasks and running them.

use super::{BLOCKED, Carrier, Role, Section};
use crate::task::{RawTask, Turn};
use rustix::io::Errno;
use std::sync::atomic::Ordering::*;
use vsched_uapi::*;
use vsched_vdso::key::Key;
use vsched_vdso::lane::Pick;

impl Carrier {
    /// Runs tasks until this carrier is no longer needed.
    pub(super) fn serve(&self) {
        let mut yielded = None;
        while let Some(task) = self.next(yielded, true) {
            yielded = self.run(task);
        }
    }

    /// Queues `yielded`, and waits for a task to run. Returns `None` if there will be no more.
    #[inline(always)]
    fn next(&self, yielded: Option<RawTask>, may_retire: bool) -> Option<RawTask> {
        match self.pick(yielded) {
            Pick::Task(task) => Some(RawTask::from_node(task)),
            pick => self.wait_for_task(pick, may_retire),
        }
    }

    #[inline(always)]
    pub(super) fn pick(&self, yielded: Option<RawTask>) -> Pick {
        let yielded = yielded.map(RawTask::node);
        // SAFETY: This is our own seat, we are open, and `yielded` is ours to queue.
        unsafe { (self.member.calls.pick)(self.lane().core(), self.shared(), yielded) }.into()
    }

    #[inline(never)]
    fn wait_for_task(&self, mut pick: Pick, may_retire: bool) -> Option<RawTask> {
        loop {
            pick = match pick {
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
        let is_surplus = may_retire && self.is_surplus();
        if is_surplus && self.post.role == Role::Thread {
            return false;
        }
        let timeout_ms = if is_surplus { self.keep_alive_ms() } else { 0 };
        self.post.mark_resting();
        match self.hand_off(timeout_ms) {
            Ok(()) if self.post.role == Role::General => self.keep_a_spare(),
            Err(Errno::NOTCONN) => return false,
            Err(Errno::TIMEDOUT) => return !self.retire(),
            Err(Errno::XDEV) => self.follow(),
            _ => {}
        }
        true
    }

    /// Wakes what the lane's events are for, and returns what `pick` then says.
    fn take_events(&self, pick: impl FnOnce() -> Pick) -> Pick {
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
    fn reroute(&self) {
        if let Some(task) = self.task() {
            self.shared().task.store(0, Relaxed);
            self.member
                .schedule_anywhere(&Section::while_open(self), Some(self), task);
        }
    }

    /// Gives `task` a turn. Returns it if it is still ready.
    #[inline(always)]
    fn run(&self, task: RawTask) -> Option<RawTask> {
        match task.begin() {
            None => self.finish(task, self.poll(task)),
            Some(is_repinned) => self.run_with_care(task, is_repinned),
        }
    }

    /// The same for a task that has an account, or may no longer be allowed on this CPU.
    #[inline(never)]
    fn run_with_care(&self, task: RawTask, is_repinned: bool) -> Option<RawTask> {
        if is_repinned && self.must_move(task) {
            self.reroute();
            return None;
        }
        task.account().inspect(|account| account.begin_turn(self));
        match self.poll(task) {
            Turn::Pending => self.suspend_accounted(task),
            Turn::Ended => {
                self.end_turn(VSCHED_ACCOUNT_ENDED);
                self.finish(task, Turn::Ended)
            }
        }
    }

    #[inline(always)]
    fn poll(&self, task: RawTask) -> Turn {
        self.close();
        // SAFETY: We picked it.
        let turn = unsafe { task.poll() };
        self.open();
        turn
    }

    #[inline(always)]
    fn finish(&self, task: RawTask, turn: Turn) -> Option<RawTask> {
        match turn {
            Turn::Pending => self.suspend(task),
            Turn::Ended => {
                self.requeue.set(0);
                // SAFETY: We picked it, and it has stored its result.
                unsafe { task.complete(self, &Section::while_open(self)) };
                None
            }
        }
    }

    #[cold]
    fn must_move(&self, task: RawTask) -> bool {
        task.node().carrier() == 0 && !self.member.cpus_for(task).contains(self.lane().cpu)
    }

    /// Ends the turn of `task`, which is not done. Returns it if it is still ready.
    #[inline(always)]
    fn suspend(&self, task: RawTask) -> Option<RawTask> {
        if self.member.is_fair {
            // SAFETY: This is our own seat, we are open, and we still own the task.
            unsafe { (self.member.calls.charge)(self.shared(), task.node()) };
        }
        (self.requeue.replace(0) != 0 || !task.try_sleep()).then_some(task)
    }

    /// The same for a task that may have an account.
    #[inline(always)]
    fn suspend_accounted(&self, task: RawTask) -> Option<RawTask> {
        if self.requeue.get() != 0 {
            self.end_turn(VSCHED_ACCOUNT_READY);
            return self.suspend(task);
        }
        // Once it sleeps, the account is its waker's.
        let account = self.end_turn(VSCHED_ACCOUNT_WAITING);
        self.suspend(task)
            .inspect(|_| _ = account.inspect(|account| account.wake(Some(self))))
    }

    /// Keeps this carrier for `task`, its own, during `work`, so that it can [`Self::block`].
    #[inline]
    pub(crate) fn with_bound<R>(&self, task: RawTask, work: impl FnOnce() -> R) -> R {
        let _binding = (task.node().carrier() == 0).then(|| Binding::new(self, task));
        work()
    }

    /// Suspends `task`, which runs here and is bound here, in the middle of a call.
    #[inline]
    pub(crate) fn block(&self, task: RawTask) {
        assert!(
            !self.post.role.nests(),
            "a nested task cannot block, since the tasks beneath it could never run: use .await"
        );
        self.suspended(|| {
            self.open();
            let mut yielded = self.suspend_accounted(task);
            loop {
                match self.next(yielded, false) {
                    Some(next) if next == task => break,
                    // The green threads whose home this is.
                    Some(next) => yielded = self.run(next),
                    // It has outlasted a shutdown, and nothing can wake it now.
                    None => loop {
                        std::thread::park();
                    },
                }
            }
            if task.begin().is_some() {
                task.account().inspect(|account| account.begin_turn(self));
            }
        });
        self.close();
    }

    /// Runs the tasks that preempt the interrupted one, as calls on top of it.
    #[inline(never)]
    pub(super) fn run_above(&self) {
        let shared = self.shared();
        let (task, below) = (shared.task.load(Relaxed), Key::load(&shared.key));
        let (requeue, guards) = (self.requeue.replace(0), shared.guards.swap(0, Relaxed));
        let account = self.end_turn(VSCHED_ACCOUNT_READY);
        let pick_above = |yielded: Option<RawTask>| {
            let (core, yielded) = (self.lane().core(), yielded.map(RawTask::node));
            // SAFETY: This is our own seat, we are in a section, and `yielded` is ours to queue.
            Pick::from(unsafe { (self.member.calls.pick_above)(core, shared, yielded, below) })
        };
        if shared.attention.load(Relaxed) & VSCHED_ATTN_MOVED != 0 {
            self.follow();
        }
        let mut pick = pick_above(None);
        loop {
            pick = match pick {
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
        self.requeue.set(requeue);
        account.inspect(|account| account.resume_turn(self));
    }
}

/// A coroutine's hold on its carrier, while it may block in the middle of a call.
struct Binding<'a> {
    me: &'a Carrier,
    task: RawTask,
    requeue: u8,
    suspensions: usize,
}

impl<'a> Binding<'a> {
    fn new(me: &'a Carrier, task: RawTask) -> Self {
        task.bind(me.id());
        me.shared().accepts.store(VSCHED_ACCEPTS_NONE, Relaxed);
        me.post.is_kept.store(true, Relaxed);
        let binding = Self {
            me,
            task,
            requeue: me.requeue.replace(0),
            suspensions: me.suspensions.get(),
        };
        if me.lane().shared().spares.load(Relaxed) == 0 {
            // With no carrier left for the others, what it waits for might never run.
            let spare = me.member.add_spare(me.lane());
            spare.unwrap_or_else(|error| panic!("a coroutine cannot block: {error}"));
        }
        binding
    }
}

impl Drop for Binding<'_> {
    fn drop(&mut self) {
        let me = self.me;
        let has_blocked = me.suspensions.get() != self.suspensions;
        me.requeue
            .set(if has_blocked { BLOCKED } else { self.requeue });
        me.post.is_kept.store(false, Relaxed);
        me.shared().accepts.store(me.post.role.accepts(), Relaxed);
        self.task.bind(0);
        if has_blocked {
            // It may have been given an affinity that it could not follow.
            self.task.recheck_affinity();
        }
    }
}
