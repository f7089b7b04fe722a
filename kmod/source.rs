// SPDX-License-Identifier: GPL-2.0

//! Waking a member's tasks from the kernel.

use super::member::Member;
use core::sync::atomic::{Ordering::*, fence};
use vsched_uapi::*;
use vsched_vdso::key::Target;

impl Member {
    /// Adds `ready` to `source` and, if a task waits for it, publishes that task's key.
    ///
    /// It may be called in any context but NMI. The source's page must have been populated.
    #[expect(dead_code)]
    pub(crate) fn fire(&self, source: u32, ready: u32) {
        let Some(shared) = self.sources.get(source) else {
            return;
        };
        shared.ready.fetch_or(ready, Release);
        // The member sees the bits, or we see its interest.
        fence(SeqCst);
        let interest = shared.interest.swap(0, Relaxed);
        let cpu = (interest >> VSCHED_INTEREST_CPU_SHIFT) as u32 % VSCHED_MAX_CPUS;
        let lane = self
            .lanes
            .get(cpu)
            .filter(|_| interest >> VSCHED_INTEREST_ARMED_SHIFT != 0);
        let Some(lane) = lane else { return };
        let word = (source % VSCHED_MAX_SOURCES / 64) as usize;
        lane.sources[word].fetch_or(1 << (source % 64), Release);
        lane.source_groups[word / 64].fetch_or(1 << (word % 64), Release);
        self.post(cpu, VSCHED_EVENT_SOURCE, Target(interest as u32), source);
    }
}
