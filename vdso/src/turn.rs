// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Where the time of a named task's turn goes. Only the arbiter sees all of it.

use crate::arch::cycles;
use crate::sync::Ordering::*;
use vsched_uapi::*;

/// Whether `carrier` is in the turn of a named task.
#[inline]
pub fn is_counted(carrier: &vsched_carrier) -> bool {
    carrier.account.load(Relaxed) != 0
}

/// The cycles in which `carrier`'s turn has run and been queued, if it has spent those that are
/// not yet counted in `state`.
#[inline]
pub fn totals(carrier: &vsched_carrier, state: u32, now: u64) -> (u64, u64) {
    let spent = now.saturating_sub(carrier.counted.load(Relaxed));
    let (ran, queued) = (carrier.ran.load(Relaxed), carrier.queued.load(Relaxed));
    match state {
        VSCHED_CARRIER_HOLDER => (ran.saturating_add(spent), queued),
        VSCHED_CARRIER_BLOCKED => (ran, queued),
        _ => (ran, queued.saturating_add(spent)),
    }
}

/// Counts the time up to now as spent in `state`, and returns now.
pub(crate) fn count(carrier: &vsched_carrier, state: u32) -> u64 {
    let now = cycles();
    let (ran, queued) = totals(carrier, state, now);
    carrier.counted.store(now, Relaxed);
    carrier.ran.store(ran, Relaxed);
    carrier.queued.store(queued, Relaxed);
    now
}

/// The carrier `id` is about to enter `state`.
#[cold]
pub(crate) fn change(
    queue: &vsched_queue,
    lane: &vsched_lane,
    carrier: &vsched_carrier,
    id: u32,
    state: u32,
) {
    let now = count(carrier, carrier.state.load(Relaxed));
    if now < queue.traced_until.load(Relaxed) {
        let change = u64::from(id << VSCHED_CHANGE_CARRIER_SHIFT | state);
        let count = lane.change_count.load(Relaxed);
        lane.changes[count as usize % lane.changes.len()]
            .store(now << VSCHED_CHANGE_TIME_SHIFT | change, Release);
        lane.change_count.store(count.wrapping_add(1), Release);
    }
}
