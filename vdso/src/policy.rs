// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The tie-break among tasks of one priority.
//!
//! Each priority has a clock that the whole domain shares. Under FIFO and round-robin it hands out
//! tickets. Under the fair policy it follows the least virtual runtime, and is where newcomers
//! start, so that sleeping earns no credit.

use crate::arch;
use crate::key::Key;
use crate::sync::{AtomicU64, Ordering::Relaxed, increment};
use vsched_uapi::*;

/// How tasks of equal priority take turns.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
#[repr(u32)]
pub enum Policy {
    /// In the order that they became ready, each until it yields or waits.
    Fifo = VSCHED_POLICY_FIFO,
    /// The same, but one that uses up its time slice goes to the back.
    #[default]
    RoundRobin = VSCHED_POLICY_ROUND_ROBIN,
    /// By virtual runtime, so that each gets CPU time by the weight of its nice value.
    Fair = VSCHED_POLICY_FAIR,
}

/// The clocks of one CPU, by priority.
pub(crate) type Clocks = [AtomicU64; VSCHED_PRIORITIES as usize];

/// The stored form of nice 0.
pub const NICE_BIAS: u8 = 20;

/// A task that seems further ahead of its clock than this has slept through a wrap.
const MAX_LEAD: i64 = 1 << 40;

/// What a cycle costs at each nice value, in 1024ths: a quarter more each step, as in Linux.
const COSTS: [u32; 40] = {
    let mut costs = [0; 40];
    let mut exact: u64 = 1 << 32;
    let mut step = 0;
    while step < NICE_BIAS {
        exact = exact * 4 / 5;
        step += 1;
    }
    let mut nice = 0;
    while nice < costs.len() {
        costs[nice] = ((exact + (1 << 21)) >> 22) as u32;
        exact = exact * 5 / 4;
        nice += 1;
    }
    costs
};

#[inline]
fn clock(hints: &vsched_hints, priority: u32) -> &AtomicU64 {
    &hints.clocks[(priority % VSCHED_PRIORITIES) as usize]
}

impl Policy {
    /// From a `VSCHED_POLICY_*` value.
    #[inline]
    pub const fn from_raw(raw: u32) -> Option<Self> {
        match raw {
            VSCHED_POLICY_FIFO => Some(Self::Fifo),
            VSCHED_POLICY_ROUND_ROBIN => Some(Self::RoundRobin),
            VSCHED_POLICY_FAIR => Some(Self::Fair),
            _ => None,
        }
    }

    /// The key of work that becomes ready now, and last ran on this CPU with the key `last`.
    #[inline]
    pub fn stamp(self, hints: &vsched_hints, priority: u32, last: Key) -> Key {
        if self != Self::Fair {
            return ticket(hints, priority);
        }
        let floor = Key::new(priority, clock(hints, priority).load(Relaxed));
        if last.priority() == priority && (0..MAX_LEAD).contains(&last.lead(floor)) {
            last
        } else {
            floor
        }
    }
}

/// The next place in the line of `priority`.
#[inline]
pub fn ticket(hints: &vsched_hints, priority: u32) -> Key {
    take_ticket(clock(hints, priority), priority)
}

#[inline(always)]
pub(crate) fn take_ticket(clock: &AtomicU64, priority: u32) -> Key {
    // A clock keeps its priority above the count, so that a ticket is a key as it comes.
    // Two CPUs that draw at the same moment may tie, which only blurs the order among equals.
    let ticket = Key(increment(clock));
    if ticket.priority() == priority {
        ticket
    } else {
        relabel(clock, ticket, priority)
    }
}

/// The clock is new, has wrapped or has been overwritten. If two mend it at once, the next does again.
#[cold]
#[inline(always)]
fn relabel(clock: &AtomicU64, ticket: Key, priority: u32) -> Key {
    let key = Key::new(priority, ticket.0);
    clock.fetch_add(key.0.wrapping_sub(ticket.0), Relaxed);
    key
}

/// Under the fair policy: `key` is the best of its priority, and `carrier` starts to run it.
#[inline]
pub fn start(hints: &vsched_hints, carrier: &vsched_carrier, key: Key) {
    follow(hints, key);
    carrier.since.store(arch::cycles(), Relaxed);
}

/// The part of [`start`] that is left for a carrier which has just been charged.
#[inline]
pub(crate) fn follow(hints: &vsched_hints, key: Key) {
    let clock = clock(hints, key.priority());
    if key.lead(Key::load(clock)) > 0 {
        key.store(clock);
    }
}

/// Under the fair policy: adds the time since the last charge to `carrier`'s key.
#[inline]
pub fn charge(carrier: &vsched_carrier) -> Key {
    let (old, new) = spend(carrier);
    replace_key(carrier, old, new);
    new
}

/// `carrier`'s key without the time since the last charge, and with it.
#[inline]
pub(crate) fn spend(carrier: &vsched_carrier) -> (Key, Key) {
    let now = arch::cycles();
    let cycles = now.wrapping_sub(carrier.since.load(Relaxed));
    carrier.since.store(now, Relaxed);
    let nice = (carrier.nice.load(Relaxed) as usize).min(COSTS.len() - 1);
    // Counters are coarse, and a run too short to measure must still cost its turn.
    let cost = cycles.min(u32::MAX.into()) * u64::from(COSTS[nice]) / 1024 + 1;
    let old = Key::load(&carrier.key);
    (old, old.advanced(cost))
}

/// Changes `carrier`'s key, unless another CPU has just changed its priority.
#[inline]
pub fn replace_key(carrier: &vsched_carrier, old: Key, new: Key) {
    if !old.is_none() {
        let _ = carrier.key.compare_exchange(old.0, new.0, Relaxed, Relaxed);
    }
}
