// SPDX-License-Identifier: MIT OR Apache-2.0

//! Where a carrier may be parked, and how it parks.

use super::Carrier;
use crate::runtime::{Lane, Member};
use rustix::io::Errno;
use std::ptr::NonNull;
use std::sync::atomic::{Ordering::*, compiler_fence};
use vsched_uapi::*;
use vsched_vdso::key::Key;

/// A stretch of the runtime's own code, in which the calling carrier, if any, is not parked.
pub(crate) struct Section(Option<NonNull<Carrier>>);

/// Only the carrier's own CPU acts on the word, so keeping the compiler in order is enough.
#[inline(always)]
fn set_section(seat: &vsched_carrier, section: u32) {
    compiler_fence(SeqCst);
    seat.section.store(section, Relaxed);
    compiler_fence(SeqCst);
}

impl Section {
    #[inline]
    pub(crate) fn enter() -> Self {
        Carrier::current().map_or(Self(None), Self::on)
    }

    /// The same, for a caller that has found its carrier.
    #[inline]
    pub(crate) fn on(me: &Carrier) -> Self {
        set_section(me.shared(), me.section() + 1);
        Self(Some(me.into()))
    }

    /// The section that `me` is already in, as it is between tasks.
    #[inline]
    pub(super) fn while_open(me: &Carrier) -> std::mem::ManuallyDrop<Self> {
        std::mem::ManuallyDrop::new(Self(Some(me.into())))
    }

    #[inline]
    pub(crate) fn carrier(&self) -> Option<&Carrier> {
        // SAFETY: A section stays on its thread, and is never held across an await.
        self.0.map(|me| unsafe { me.as_ref() })
    }

    /// The calling thread's carrier, if that is one of `member`'s.
    #[inline]
    pub(crate) fn carrier_of(&self, member: &Member) -> Option<&Carrier> {
        self.carrier().filter(|me| me.belongs_to(member))
    }

    /// Ends it without giving way, for a task that is about to wait. If the task runs on instead, more
    /// urgent work waits for the end of its next section, or for the next tick.
    #[inline]
    pub(crate) fn end_before_waiting(self) {
        if let Some(me) = std::mem::ManuallyDrop::new(self).carrier() {
            set_section(me.shared(), me.section() - 1);
        }
    }

    /// Ends it, and runs `work`, which calls a foreign waker. On a carrier that nests it ends
    /// afterwards, since two such calls must not run one on top of the other.
    #[inline]
    pub(crate) fn end_with(self, work: impl FnOnce()) {
        let _kept = self
            .carrier()
            .is_some_and(|me| me.post.role.nests())
            .then_some(self);
        work();
    }

    /// Has the arbiter read `lane` before work of `priority` could be kept waiting.
    pub(crate) fn sync(&self, member: &Member, lane: &Lane, priority: u32) {
        match self
            .carrier_of(member)
            .filter(|me| me.lane().cpu == lane.cpu)
        {
            Some(me) => me.sync(priority),
            None => member.kick(lane, 0),
        }
    }
}

impl Drop for Section {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(me) = self.carrier() {
            let shared = me.shared();
            set_section(shared, me.section() - 1);
            if shared.attention.load(Relaxed) & VSCHED_ATTN_RECHECK != 0 {
                me.attend_slowly();
            }
        }
    }
}

impl Carrier {
    #[inline]
    pub(super) fn section(&self) -> u32 {
        self.shared().section.load(Relaxed)
    }

    #[inline]
    pub(super) fn open(&self) {
        set_section(self.shared(), VSCHED_SECTION_OPEN);
    }

    #[inline]
    pub(super) fn close(&self) {
        self.close_at(self.shared());
    }

    #[inline(always)]
    fn close_at(&self, seat: &vsched_carrier) {
        set_section(seat, 0);
        if seat.attention.load(Relaxed) != 0 {
            self.attend_slowly();
        }
    }

    /// From between tasks, runs `work`, which must not unwind, as the code of the task in hand.
    #[inline(always)]
    pub(crate) fn as_task<R>(&self, work: impl FnOnce() -> R) -> R {
        self.as_task_at(self.shared(), work)
    }

    /// The same, for a loop that keeps this carrier's `seat` in a register.
    #[inline(always)]
    pub(super) fn as_task_at<R>(&self, seat: &vsched_carrier, work: impl FnOnce() -> R) -> R {
        self.close_at(seat);
        let result = work();
        set_section(seat, VSCHED_SECTION_OPEN);
        result
    }

    /// Hands off before the next task, or at once if `priority` preempts the present one.
    #[inline]
    pub(crate) fn sync(&self, priority: u32) {
        let is_urgent = priority < Key::load(&self.shared().key).priority();
        let now = if is_urgent { VSCHED_ATTN_RECHECK } else { 0 };
        self.shared()
            .attention
            .fetch_or(VSCHED_ATTN_SYNC | now, Relaxed);
    }

    #[inline]
    fn needs_attention(&self) -> bool {
        self.shared().attention.load(Relaxed) & VSCHED_ATTN_RECHECK != 0
    }

    /// Lets more urgent work run, if there is any, unless a section or a guard defers that.
    #[cold]
    fn attend_slowly(&self) {
        if self.section() | self.shared().guards.load(Relaxed) == 0 {
            self.give_way();
        }
    }

    /// Returns once its task holds the baton again. This is async-signal-safe.
    pub(super) fn give_way(&self) {
        while self.needs_attention() {
            set_section(self.shared(), 1);
            if self.post.role.nests() {
                crate::unwind::abort_on_unwind(|| self.run_above());
            }
            self.offer(true);
            // After a move it only needs the new CPU's baton: the next pick does the rest.
            if self.needs_attention() && self.hand_off(0) == Err(Errno::NOTCONN) {
                self.shared().attention.store(0, Relaxed);
            }
            self.offer(false);
            set_section(self.shared(), 0);
        }
    }

    /// Returns `Ok` once it holds the baton.
    #[inline]
    pub(super) fn hand_off(&self, timeout_ms: u32) -> Result<(), Errno> {
        let shared = self.shared();
        if shared.attention.load(Relaxed) & VSCHED_ATTN_SYNC != 0 {
            shared.attention.fetch_and(!VSCHED_ATTN_SYNC, Relaxed);
        }
        // SAFETY: This is our own seat, and we are in a section.
        match unsafe { (self.member.calls.hand_off)(self.lane().core(), shared, timeout_ms) } {
            0 => Ok(()),
            error => Err(Errno::from_raw_os_error(-error)),
        }
    }
}
