// SPDX-License-Identifier: GPL-2.0

//! The hand-off that stays runnable.
//!
//! Sleeping and being woken costs half as much again as yielding. So a giver that will soon have
//! the baton back *lingers*: it yields, and sleeps only if Linux runs it again too early. But each
//! yield forfeits a time slice to any other thread, so this is done only while the carriers have
//! the CPU to themselves, or are real-time threads, which forfeit nothing.
//!
//! A pair lingers from its first exchange. More linger only in a *line*: a long run of hand-offs at
//! one priority. Linux must then be told which of them to run, and they could get in the way of
//! more urgent work, so any such work ends the line.

use super::sys;
use core::mem::{replace, take};
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use vsched_uapi::VSCHED_MAX_CPUS;

/// The most hand-offs that sleep before lingering is tried again.
const MAX_PENALTY: u32 = 1 << 14;

/// The credit that makes up for a disturbance, and for past failures.
const FULL_CREDIT: u32 = 256;

/// The credit that a needless switch uses up.
const DETOUR_COST: u32 = 2;

/// Hand-offs at one priority that make a line.
const LINE_TURNS: u32 = 4096;

/// The most needless switches in one wait. They have then cost about as much as a new line does.
pub(crate) const MAX_DETOURS: u32 = LINE_TURNS;

/// Any other runnable thread would have run in this long. Linux still counts one that has gone to
/// sleep until it has served its lag, and a pair's own sleeper can stay in that state for good.
const CALM_NS: u64 = 10_000_000;

/// Sleeping hand-offs between two looks at the clock.
const CALM_STRIDE: u32 = 64;

#[repr(align(64))]
struct Counter(AtomicU32);

/// By CPU, the calls of `schedule()` that were not hand-offs.
static DISTURBANCES: [Counter; VSCHED_MAX_CPUS as usize] =
    [const { Counter(AtomicU32::new(0)) }; VSCHED_MAX_CPUS as usize];

#[inline]
fn disturbances(cpu: u32) -> &'static AtomicU32 {
    &DISTURBANCES[(cpu % VSCHED_MAX_CPUS) as usize].0
}

/// Notes that `cpu`, the current one, schedules for a reason other than a hand-off.
#[inline]
pub(crate) fn disturb(cpu: u32) {
    let count = disturbances(cpu);
    count.store(count.load(Relaxed).wrapping_add(1), Relaxed);
}

/// Whether a carrier lingers. It changes under the lock of that carrier's run queue.
#[derive(Default)]
pub(crate) struct Lingers(AtomicBool);

impl Lingers {
    #[inline]
    fn take(&self) -> bool {
        let lingers = self.0.load(Relaxed);
        self.0.store(false, Relaxed);
        lingers
    }
}

/// How a giver leaves the CPU.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) enum Exit {
    Sleep,
    Yield,
    /// Others linger too.
    YieldToHolder,
}

/// How the last grant reached its carrier.
#[derive(Clone, Copy, Default, Eq, PartialEq)]
enum Grant {
    #[default]
    Woken,
    /// Woken where a yield would have forfeited nothing.
    WokenAlone,
    Resumed,
}

/// The state of lingering on one run queue, under its lock.
#[derive(Default)]
pub(crate) struct Linger {
    /// The carriers that linger now.
    count: u32,
    grant: Grant,
    disturbances: u32,
    /// One for each hand-off that has lingered, up to [`FULL_CREDIT`].
    credit: u32,
    penalty: u32,
    /// Hand-offs that must still sleep.
    pause: u32,
    /// The id of the thread that last handed off by waking another.
    waker: usize,
    /// The priority of the line, and how many hand-offs in a row have been at it.
    priority: u32,
    turns: u32,
    /// Sleeping hand-offs since the last disturbance, and the time of the first that read the clock.
    calm: u32,
    calm_since: u64,
    is_calm: bool,
}

impl Linger {
    /// A carrier is being granted the baton. Returns whether it lingers, and so needs no waking.
    #[inline(always)]
    pub(crate) fn resume(&mut self, taker: &Lingers) -> bool {
        let lingers = taker.take();
        self.grant = if lingers {
            self.count = self.count.wrapping_sub(1);
            Grant::Resumed
        } else if self.pause == 0 && (self.is_calm || sys::yields_freely()) {
            Grant::WokenAlone
        } else {
            Grant::Woken
        };
        lingers
    }

    /// The baton has just passed between two `threads` on `cpu`, for work of `priority`.
    #[inline(always)]
    pub(crate) fn begin(
        &mut self,
        giver: &Lingers,
        threads: (usize, usize),
        priority: u32,
        cpu: u32,
    ) -> Exit {
        let grant = take(&mut self.grant);
        let disturbances = disturbances(cpu).load(Relaxed);
        if disturbances != self.disturbances {
            self.note_disturbance(disturbances, grant);
        }
        let exit = match grant {
            Grant::Resumed if self.count | self.pause == 0 => Exit::Yield,
            _ => self.choose(grant, threads, priority),
        };
        if exit != Exit::Sleep {
            self.count = self.count.wrapping_add(1);
            self.credit += u32::from(self.credit < FULL_CREDIT);
            giver.0.store(true, Relaxed);
        }
        exit
    }

    fn choose(&mut self, grant: Grant, (giver, taker): (usize, usize), priority: u32) -> Exit {
        let is_return = replace(&mut self.waker, giver) == taker;
        if priority < self.priority && self.count > 1 {
            // It must not wait for all of them to go to sleep.
            self.turns = 0;
            return Exit::YieldToHolder;
        }
        let is_level = replace(&mut self.priority, priority) == priority;
        self.turns = if is_level {
            self.turns.saturating_add(1)
        } else {
            0
        };

        let may_start = grant == Grant::WokenAlone && self.count == 0;
        if may_start {
            self.credit = 0;
        }
        if self.pause != 0 {
            self.pause -= 1;
        } else if may_start && is_return {
            return Exit::Yield;
        } else if self.turns >= LINE_TURNS && (may_start || self.count != 0) {
            return Exit::YieldToHolder;
        }
        self.note_sleep();
        Exit::Sleep
    }

    #[cold]
    fn note_disturbance(&mut self, disturbances: u32, grant: Grant) {
        self.disturbances = disturbances;
        (self.calm, self.is_calm) = (0, false);
        if grant != Grant::Resumed && self.count == 0 {
            return;
        }
        if self.credit == FULL_CREDIT {
            // One alone is mostly a kernel thread, which is asleep again.
            (self.credit, self.penalty) = (0, 0);
        } else {
            self.back_off();
        }
    }

    #[inline]
    fn note_sleep(&mut self) {
        self.calm = self.calm.wrapping_add(1);
        if self.calm == CALM_STRIDE {
            self.calm_since = sys::now();
        } else if self.calm % CALM_STRIDE == 0 {
            self.is_calm = sys::now() - self.calm_since >= CALM_NS;
        }
    }

    /// Linux has run `carrier` ahead of the holder. Returns whether it is to yield once more.
    pub(crate) fn persists(&mut self, carrier: &Lingers) -> bool {
        let persists = carrier.0.load(Relaxed) && self.count > 1 && self.credit >= DETOUR_COST;
        if persists {
            self.credit -= DETOUR_COST;
        }
        persists
    }

    /// `carrier` may have lingered in vain, and goes to sleep.
    pub(crate) fn give_up(&mut self, carrier: &Lingers) {
        if carrier.take() {
            self.count = self.count.wrapping_sub(1);
            self.back_off();
        }
    }

    #[cold]
    fn back_off(&mut self) {
        if take(&mut self.credit) == FULL_CREDIT {
            self.penalty = 0;
        }
        self.turns = 0;
        // The others of a line fail for the same cause.
        if self.pause == 0 {
            self.penalty = (self.penalty * 2).clamp(2, MAX_PENALTY);
            self.pause = self.penalty;
        }
    }
}
