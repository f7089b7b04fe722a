// SPDX-License-Identifier: GPL-2.0

//! The hand-off that stays runnable.
//!
//! Sleeping and being woken costs half as much again as yielding. So when two carriers pass the
//! baton back and forth, the giver *lingers*: it yields, and sleeps only if Linux runs it again
//! before the baton is back. But each yield forfeits a time slice to any third thread, so this is
//! done only while the two have the CPU to themselves, or are real-time threads, which forfeit
//! nothing.

use super::sys;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use vsched_uapi::VSCHED_MAX_CPUS;

/// The most hand-offs that sleep before lingering is tried again.
const MAX_PENALTY: u32 = 1 << 14;

/// Lingering hand-offs in a row after which past failures are forgotten.
const FORGIVEN_AFTER: u32 = 256;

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

/// How the last grant reached its carrier.
#[derive(Clone, Copy, Default)]
enum Grant {
    #[default]
    Woken,
    /// Woken where a yield would have forfeited nothing.
    WokenAlone,
    Resumed,
}

/// The state of lingering on one run queue, under its lock. Threads are known by their ids.
#[derive(Default)]
pub(crate) struct Linger {
    /// The thread that lingers now, or 0.
    thread: usize,
    /// The thread that made the last hand-off.
    giver: usize,
    grant: Grant,
    disturbances: u32,
    streak: u32,
    penalty: u32,
    /// Hand-offs that must still sleep.
    pause: u32,
    /// Sleeping hand-offs since the last disturbance, and the time of the first that read the clock.
    calm: u32,
    calm_since: u64,
    is_calm: bool,
}

impl Linger {
    /// `thread` is being granted the baton. Returns whether it lingers, and so needs no waking.
    #[inline]
    pub(crate) fn resume(&mut self, thread: usize) -> bool {
        let lingers = self.thread == thread;
        self.grant = if lingers {
            self.thread = 0;
            Grant::Resumed
        } else if self.pause == 0 && (self.is_calm || sys::yields_freely()) {
            Grant::WokenAlone
        } else {
            Grant::Woken
        };
        lingers
    }

    /// `giver` has just handed the baton to `taker`, on `cpu`. Returns whether it is to linger.
    #[inline]
    pub(crate) fn begin(&mut self, giver: usize, taker: usize, cpu: u32) -> bool {
        let is_return = core::mem::replace(&mut self.giver, giver) == taker;
        let disturbances = disturbances(cpu).load(Relaxed);
        match core::mem::take(&mut self.grant) {
            Grant::Resumed if disturbances == self.disturbances => {
                self.streak = self.streak.saturating_add(1);
            }
            Grant::Resumed => return self.back_off(),
            Grant::WokenAlone if is_return && self.thread == 0 => {
                self.disturbances = disturbances;
                self.streak = 0;
                (self.calm, self.is_calm) = (0, false);
            }
            _ => {
                self.pause = self.pause.saturating_sub(1);
                self.note_sleep(disturbances);
                return false;
            }
        }
        self.thread = giver;
        true
    }

    #[inline]
    fn note_sleep(&mut self, disturbances: u32) {
        if core::mem::replace(&mut self.disturbances, disturbances) != disturbances {
            (self.calm, self.is_calm) = (0, false);
        }
        self.calm = self.calm.wrapping_add(1);
        if self.calm == CALM_STRIDE {
            self.calm_since = sys::now();
        } else if self.calm % CALM_STRIDE == 0 {
            self.is_calm = sys::now() - self.calm_since >= CALM_NS;
        }
    }

    /// `thread` lingered in vain, and goes to sleep.
    pub(crate) fn give_up(&mut self, thread: usize) {
        if self.thread == thread {
            self.thread = 0;
            self.back_off();
        }
    }

    #[cold]
    fn back_off(&mut self) -> bool {
        let penalty = if self.streak >= FORGIVEN_AFTER {
            0
        } else {
            self.penalty
        };
        self.penalty = (penalty * 2).clamp(2, MAX_PENALTY);
        self.pause = self.penalty;
        false
    }
}
