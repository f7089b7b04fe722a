// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The host's half of firing a source.

use crate::key::{Key, Target};
use crate::node::Ptr;
use crate::sync::{Ordering::*, fence};
use vsched_uapi::*;

const ARMED: u64 = 1 << VSCHED_INTEREST_ARMED_SHIFT;

/// Who waits for a source that has fired.
#[derive(Clone, Copy)]
pub struct Waiter {
    /// The lane to post the event to.
    pub cpu: u32,
    /// Whose work it is.
    pub target: Target,
}

impl Waiter {
    /// Whether `lane` has yet to take an event for its sources that is at least as urgent. It will
    /// then find this source too, and nothing need be posted.
    #[inline]
    pub fn is_covered(&self, lane: &vsched_lane) -> bool {
        // A write, so that the carrier which takes the event sees the bits that `raise` has set.
        lane.events.fetch_or(0, AcqRel) & VSCHED_EVENT_SOURCE != 0
            && Key::load(&lane.event_key).priority() <= self.target.priority()
    }
}

/// Adds `ready` to `shared`, the source `index`. It takes no lock, and the host must then post
/// `VSCHED_EVENT_SOURCE` to the waiter. With a `loan` of a priority, there is one even if the
/// source is disarmed.
#[inline]
pub fn raise(
    shared: &vsched_source,
    index: u32,
    ready: u32,
    loan: Option<u32>,
    lane: impl FnOnce(u32) -> Option<Ptr<vsched_lane>>,
) -> Option<Waiter> {
    shared.ready.fetch_or(ready, Release);
    crate::race::window();
    // The member sees the bits, or we see its interest.
    fence(SeqCst);
    if ready & !shared.ignored.load(Relaxed) == 0 {
        return None;
    }
    let interest = shared.interest.fetch_and(!ARMED, Relaxed);
    let target = Target(interest as u32);
    let target = match loan {
        // Whoever disarmed it may have posted an event that is being starved.
        Some(loan) => Target::new(target.priority().min(loan), target.carrier()),
        None if interest & ARMED != 0 => target,
        None => return None,
    };
    let cpu = (interest >> VSCHED_INTEREST_CPU_SHIFT) as u32 % VSCHED_MAX_CPUS;
    let lane = lane(cpu)?;
    let word = (index % VSCHED_MAX_SOURCES / 64) as usize;
    lane.sources[word].fetch_or(1 << (index % 64), Release);
    crate::race::window();
    lane.source_groups[word / 64].fetch_or(1 << (word % 64), Release);
    Some(Waiter { cpu, target })
}
