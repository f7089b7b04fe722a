// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Catching the carriers that run without the baton.

use super::{Arbiter, Host, NEVER, TICK_NS};
use crate::key::Key;
use crate::sync::Ordering::*;
use vsched_uapi::*;

/// The first wait for a stray to come back to user space. Each further one is a quarter longer.
const FIRST_RETRY_NS: u64 = 25_000;

/// Strays that one attempt looks at.
pub(super) const STRAYS_PER_CHASE: usize = 32;

/// The threads to send `SIGURG` to, once the lock is dropped. 0 ends the list.
pub type Victims = [usize; 4];

pub(super) struct Chase {
    is_due: bool,
    pub(super) retry_at: u64,
    retry_after: u64,
    /// The work that a holder which nests is chased for.
    pub(super) nested_key: Key,
}

impl Default for Chase {
    fn default() -> Self {
        Self {
            is_due: false,
            retry_at: NEVER,
            retry_after: FIRST_RETRY_NS,
            nested_key: Key::NONE,
        }
    }
}

impl Chase {
    /// There is a new stray.
    #[inline]
    pub(super) fn begin(&mut self) {
        self.is_due = true;
        self.retry_at = NEVER;
        self.retry_after = FIRST_RETRY_NS;
    }

    pub(super) fn alarm(&mut self, now: u64) {
        self.is_due = true;
        if self.retry_at <= now {
            self.retry_at = NEVER;
        }
    }
}

impl Arbiter {
    /// Whether the host should call [`Self::chase`].
    #[inline]
    pub fn has_strays_to_chase(&self) -> bool {
        self.strays.front().is_some() && self.chase.is_due
    }

    /// A stray has been given the CPU, and may now leave its system call.
    pub fn resume_chase(&mut self) {
        self.chase.begin();
    }

    /// Chooses the strays that can be signalled now, and sets the alarm for the others.
    #[must_use]
    pub fn chase(&mut self, host: &mut impl Host) -> Victims {
        let mut victims = Victims::default();
        if host.delegate() {
            return victims;
        }
        self.chase.is_due = false;
        let mut slots = victims.iter_mut();
        let mut must_retry = false;
        let last = self.strays.back();
        for left in (0..STRAYS_PER_CHASE).rev() {
            let Some(node) = self.strays.rotate() else {
                break;
            };
            let Some(seat) = node.value.get() else { break };
            if self.holder == Some(seat) && !seat.is_asked() {
                // It has gone to the nested task by itself.
                self.unlink(seat);
            } else if seat.shared.attention.load(Relaxed) & VSCHED_ATTN_SIGNALLED == 0
                // At the end of a section, it hands off by itself.
                && seat.shared.section.load(Relaxed) == 0
                // It may well have the baton back before it next runs.
                && host.may_be_running(&seat)
            {
                match host.can_interrupt(&seat).then(|| slots.next()) {
                    Some(Some(slot)) => {
                        seat.shared
                            .attention
                            .fetch_or(VSCHED_ATTN_SIGNALLED, Relaxed);
                        *slot = seat.thread();
                    }
                    _ => must_retry = true,
                }
            }
            if Some(node) == last {
                break;
            }
            // The one that runs may be further back.
            must_retry |= left == 0;
        }

        // From a tick's length on, the tick itself does the retrying.
        if must_retry && self.chase.retry_at == NEVER && self.chase.retry_after < TICK_NS {
            self.chase.retry_at = host.now() + self.chase.retry_after;
            self.chase.retry_after += self.chase.retry_after / 4;
            self.clock.is_stale = true;
            self.arm(host);
        }
        victims
    }
}
