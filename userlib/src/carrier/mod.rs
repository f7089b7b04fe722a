// SPDX-License-Identifier: MIT OR Apache-2.0

//! The Linux threads that run tasks.
//!
//! A carrier is *open* while it is between tasks: it is then in a section, so it is never parked,
//! and the arbiter knows that it will pick. It closes to run a task's own code.

mod balance;
mod crew;
mod home;
mod run;
mod section;
mod signal;
mod start;
mod turn;

use crate::runtime::{Lane, Member};
use crate::task::RawTask;
use std::cell::Cell;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use vsched_uapi::*;
use vsched_vdso::key::{Key, Target};
use vsched_vdso::lane::Lane as Core;

pub(crate) use crew::{Crew, Post, Role, is_usable, set_affinity};
pub(crate) use home::Homes;
pub(crate) use section::Section;
pub(crate) use signal::{Chained, install as install_signal};
pub(crate) use start::{set_fifo, thread_error};
pub(crate) use turn::keep_ready;

thread_local! {
    static CURRENT: Cell<*const Carrier> = const { Cell::new(ptr::null()) };
}

/// What only a carrier's own thread uses. It lives on that thread's stack, below every task.
pub(crate) struct Carrier {
    shared: NonNull<vsched_carrier>,
    lane: Cell<NonNull<Lane>>,
    /// Copies from the lane and the member, which save each pick two loads.
    core: Cell<NonNull<Core>>,
    pick: run::PickCall,
    pub(crate) member: Arc<Member>,
    pub(crate) post: Arc<Post>,
    /// How often its tasks have been suspended mid-call.
    pub(crate) suspensions: Cell<usize>,
    /// The key of the event that it is handling, until a task has taken it.
    event_key: Cell<Key>,
}

impl Carrier {
    /// The calling thread's carrier. The borrow must not outlast the calling task's turn on it.
    #[inline]
    pub(crate) fn current<'a>() -> Option<&'a Self> {
        // SAFETY: A carrier is in `CURRENT` only while it is alive, and is neither `Send` nor
        // `Sync`, so the borrow stays on its thread.
        unsafe { CURRENT.get().as_ref() }
    }

    /// The calling thread's carrier, if that is one of `member`'s.
    #[inline]
    pub(crate) fn of(member: &Member) -> Option<&Self> {
        Self::current().filter(|me| me.belongs_to(member))
    }

    #[inline]
    fn belongs_to(&self, member: &Member) -> bool {
        ptr::eq(&*self.member, member)
    }

    #[inline]
    pub(crate) fn shared(&self) -> &vsched_carrier {
        // SAFETY: It lives as long as the member.
        unsafe { self.shared.as_ref() }
    }

    #[inline]
    pub(crate) fn id(&self) -> u32 {
        self.shared().id.load(Relaxed)
    }

    /// The lane that it picks from.
    #[inline]
    pub(crate) fn lane(&self) -> &Lane {
        // SAFETY: It lives as long as the member.
        unsafe { self.lane.get().as_ref() }
    }

    #[inline]
    fn core(&self) -> &Core {
        // SAFETY: It lives as long as the member.
        unsafe { self.core.get().as_ref() }
    }

    fn set_lane(&self, lane: &Lane) {
        self.lane.set(lane.into());
        self.core.set(lane.core().into());
    }

    /// Queues `task`, which is of its member, and which the caller has made active.
    #[inline(always)]
    pub(crate) fn schedule(&self, _: &Section, task: RawTask) {
        if self.member.spreads() {
            return self.schedule_anywhere(task);
        }
        let event = self.event_key.replace(Key::NONE);
        // SAFETY: The caller owns the task and is in a section. An active task is never freed.
        unsafe { (self.member.calls.wake)(self.core(), Some(self.shared()), task.node(), event) }
    }

    #[inline(never)]
    fn schedule_anywhere(&self, task: RawTask) {
        self.member
            .schedule_anywhere(&Section::while_open(self), Some(self), task);
    }

    /// The task that it runs, or `None` while it handles events.
    #[inline]
    pub(crate) fn task(&self) -> Option<RawTask> {
        // SAFETY: The vDSO stores there the task that it gave us, which lives until we release it.
        unsafe { RawTask::from_address(self.shared().task.load(Relaxed)) }
    }

    /// Runs `switch`, which suspends its task mid-call. The task's guards are not the next one's.
    #[inline(always)]
    pub(crate) fn suspended(&self, switch: impl FnOnce()) {
        self.suspensions.set(self.suspensions.get().wrapping_add(1));
        let guards = &self.shared().guards;
        let held = guards.load(Relaxed);
        guards.store(0, Relaxed);
        crate::green::Frame::keeping_blame(switch);
        guards.store(held, Relaxed);
    }

    /// Whose work an event is that the calling code is about to wait for.
    #[inline]
    pub(crate) fn target(me: Option<&Self>) -> Target {
        match me.and_then(Self::task) {
            Some(task) => Target::new(task.node().priority(), task.node().carrier()),
            None => Target::new(crate::Priority::DEFAULT.get().into(), 0),
        }
    }

    /// Whether it is handling an event that has woken no task yet.
    #[inline]
    pub(crate) fn has_event_key(&self) -> bool {
        self.event_key.get() != Key::NONE
    }

    #[inline]
    pub(crate) fn take_event_key(&self, lane: &Lane) -> Key {
        let key = self.event_key.get();
        if key == Key::NONE || !ptr::eq(lane, self.lane()) {
            return Key::NONE;
        }
        self.event_key.replace(Key::NONE)
    }
}

/// In a forked child: the calling thread is no carrier, and may use all its runtime's CPUs.
pub(crate) fn disown() {
    if let Some(me) = Carrier::current() {
        CURRENT.set(ptr::null());
        let _ = crew::set_affinity(None, me.member.cpus.iter());
    }
}
