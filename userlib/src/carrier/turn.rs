// SPDX-License-Identifier: MIT OR Apache-2.0

//! A task's turn on its carrier.

use super::{Carrier, Section};
use crate::green::{Fiber, Frame, Pause};
use crate::task::{Care, Kind, RawTask, Turn};
use crate::unwind::abort_on_unwind;
use std::cell::Cell;
use std::ptr;
use std::sync::atomic::Ordering::*;
use vsched_uapi::*;
use vsched_vdso::calls::Picked;
use vsched_vdso::lane::Pick;

thread_local! {
    /// The task that is being polled, for as long as it is to sleep when that poll returns.
    pub(super) static SLEEPER: Cell<*const ()> = const { Cell::new(ptr::null()) };
}

/// Has the task at `address` queued behind its equals when its poll returns, as a wake would but
/// for less. Returns false unless this thread is polling it.
#[inline(always)]
pub(crate) fn keep_ready(address: *const ()) -> bool {
    let is_polled = SLEEPER.get() == address;
    if is_polled {
        SLEEPER.set(ptr::null());
    }
    is_polled
}

impl Carrier {
    /// Runs tasks until this carrier is no longer needed.
    pub(super) fn serve(&self) {
        // In registers, since the compiler cannot know that no task changes them.
        let (seat, pick) = (self.shared(), self.pick);
        let mut picked = self.pick(None);
        while let Some(task) = self.wait_for_task(picked, true) {
            picked = match task.begin() {
                None => {
                    let yielded = self.finish(task, self.poll(seat, task));
                    // SAFETY: As in `Self::pick`.
                    unsafe { pick(self.core(), seat, yielded.map(RawTask::node)) }
                }
                Some(care) if care.is_only_green() => self.run_green_threads(task),
                Some(care) => self.pick(self.run_with_care(task, care)),
            };
        }
    }

    /// Gives `task` a turn. Returns it if it is still ready.
    #[inline]
    pub(super) fn run(&self, task: RawTask) -> Option<RawTask> {
        self.run_with_care(task, task.begin().unwrap_or_default())
    }

    /// A switch of stacks keeps no register, so one call saves them for a whole run of turns.
    #[inline(never)]
    fn run_green_threads(&self, mut task: RawTask) -> Picked {
        loop {
            self.close();
            // SAFETY: We picked it.
            let pause = unsafe { Fiber::resume(task, false) };
            self.open();
            let yielded = if pause == Pause::YIELD {
                Some(task)
            } else {
                self.after_pause(task, pause)
            };
            let picked = self.pick(yielded);
            match picked.into() {
                Pick::Task(next) if RawTask::from_node(next).needs_only_green() => {
                    task = RawTask::from_node(next)
                }
                _ => {
                    Frame::leave();
                    return picked;
                }
            }
        }
    }

    /// Returns the green thread `task`, which has not yielded, if it is still ready.
    #[inline(never)]
    fn after_pause(&self, task: RawTask, pause: Pause) -> Option<RawTask> {
        Frame::leave();
        if pause == Pause::WAIT {
            return self.suspend_accounted(task, false);
        }
        // What is dropped from here on cannot wait as this task, whose stack is gone.
        self.shared().task.store(0, Relaxed);
        // SAFETY: It has given its result. Its poll only moves that, and so may run while we are open.
        unsafe {
            Fiber::set_end(task, pause);
            task.poll();
        }
        self.end_turn(VSCHED_ACCOUNT_ENDED);
        self.finish(task, Turn::Ended)
    }

    /// The turn of any task.
    #[inline(never)]
    fn run_with_care(&self, task: RawTask, care: Care) -> Option<RawTask> {
        if care.is_repinned() && self.must_move(task) {
            self.reroute();
            return None;
        }
        self.begin_turn(task);
        if task.kind() == Kind::Green {
            return self.run_green_thread(task, care.is_aborted());
        }
        let turn = if care.is_aborted() {
            // SAFETY: We picked it.
            self.as_task(|| unsafe { task.cancel() })
        } else {
            self.poll(self.shared(), task)
        };
        match turn {
            Turn::Pending => self.suspend_accounted(task, SLEEPER.replace(ptr::null()).is_null()),
            Turn::Ended => {
                self.end_turn(VSCHED_ACCOUNT_ENDED);
                self.finish(task, turn)
            }
        }
    }

    #[inline(never)]
    fn run_green_thread(&self, task: RawTask, is_aborted: bool) -> Option<RawTask> {
        // SAFETY: We picked it.
        match self.as_task(|| unsafe { Fiber::resume(task, is_aborted) }) {
            Pause::YIELD => {
                Frame::leave();
                self.suspend_accounted(task, true)
            }
            pause => self.after_pause(task, pause),
        }
    }

    #[cold]
    fn must_move(&self, task: RawTask) -> bool {
        task.node().carrier() == 0 && !self.member.cpus_for(task).contains(self.lane().cpu)
    }

    #[inline(always)]
    fn poll(&self, seat: &vsched_carrier, task: RawTask) -> Turn {
        SLEEPER.set(task.address());
        // SAFETY: We picked it.
        self.as_task_at(seat, || unsafe { task.poll() })
    }

    /// Returns `task` if it is still ready.
    #[inline(always)]
    fn finish(&self, task: RawTask, turn: Turn) -> Option<RawTask> {
        if matches!(turn, Turn::Pending) && SLEEPER.get().is_null() {
            return Some(task);
        }
        SLEEPER.set(ptr::null());
        match turn {
            Turn::Pending => self.suspend(task),
            Turn::Ended => {
                // SAFETY: We picked it, and it has stored its result.
                unsafe { task.complete(self, &Section::while_open(self)) };
                None
            }
        }
    }

    /// Lets `task` sleep. Returns it if it has been woken meanwhile.
    #[inline(always)]
    fn suspend(&self, task: RawTask) -> Option<RawTask> {
        self.charge(task);
        (!task.try_sleep()).then_some(task)
    }

    /// Under the fair policy, adds its turn to the key of `task`, which is still ours.
    #[inline(always)]
    pub(super) fn charge(&self, task: RawTask) {
        if self.member.is_fair {
            // SAFETY: This is our own seat, and we are in a section.
            unsafe { (self.member.calls.charge)(self.shared(), task.node()) };
        }
    }

    /// The same for a task that may have an account, and may have yielded.
    #[inline(always)]
    fn suspend_accounted(&self, task: RawTask, has_yielded: bool) -> Option<RawTask> {
        if has_yielded {
            self.end_turn(VSCHED_ACCOUNT_READY);
            return Some(task);
        }
        // Once it sleeps, the account is its waker's.
        let account = self.end_turn(VSCHED_ACCOUNT_WAITING);
        self.suspend(task)
            .inspect(|_| _ = account.inspect(|account| account.wake(Some(self))))
    }

    /// Keeps this carrier for `task`, its own, during `work`, so that it can [`Self::block`].
    #[inline]
    pub(crate) fn with_bound<R>(&self, task: RawTask, work: impl FnOnce() -> R) -> R {
        // A yield inside `work` is not one of the poll that this is part of.
        let sleeper = SLEEPER.replace(ptr::null());
        let _binding = (task.node().carrier() == 0).then(|| Binding::new(self, task, sleeper));
        work()
    }

    /// Suspends `task`, which runs here and is bound here, in the middle of a call.
    #[inline]
    pub(crate) fn block(&self, task: RawTask, has_yielded: bool) {
        assert!(
            !self.post.role.nests(),
            "a nested task cannot block, since the tasks beneath it could never run: use .await"
        );
        // A waker's panic must not reach the task, which is queued or asleep by then.
        self.suspended(|| {
            abort_on_unwind(|| {
                self.open();
                let mut yielded = self.suspend_accounted(task, has_yielded);
                loop {
                    match self.wait_for_task(self.pick(yielded), false) {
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
                    self.begin_turn(task);
                }
            })
        });
        self.close();
    }
}

/// A coroutine's hold on its carrier, while it may block in the middle of a call.
struct Binding<'a> {
    me: &'a Carrier,
    task: RawTask,
    sleeper: *const (),
    suspensions: usize,
}

impl<'a> Binding<'a> {
    fn new(me: &'a Carrier, task: RawTask, sleeper: *const ()) -> Self {
        task.bind(me.id());
        me.shared().accepts.store(VSCHED_ACCEPTS_NONE, Relaxed);
        me.post.is_kept.store(true, Relaxed);
        let binding = Self {
            me,
            task,
            sleeper,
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
        me.post.is_kept.store(false, Relaxed);
        me.shared().accepts.store(me.post.role.accepts(), Relaxed);
        self.task.bind(0);
        if me.suspensions.get() == self.suspensions {
            SLEEPER.set(self.sleeper);
        } else {
            // It is polled again, since it may have used up a wake that was meant for its future.
            // It may also have been given an affinity that it could not follow.
            self.task.recheck_affinity();
        }
    }
}
