// SPDX-License-Identifier: MIT OR Apache-2.0

//! Where a source's events go.

use crate::carrier::Carrier;
use crate::runtime::Member;
use std::sync::atomic::{Ordering::*, fence};
use vsched_uapi::*;
use vsched_vdso::key::Target;

pub(super) const ARMED: u64 = 1 << VSCHED_INTEREST_ARMED_SHIFT;

/// Whose work a source is, and on which CPU.
#[derive(Clone, Copy, Eq, PartialEq)]
pub(crate) struct Place(u64);

impl Place {
    /// That of the calling code, were it to wait now.
    #[inline]
    pub(crate) fn here(member: &Member) -> Self {
        let me = Carrier::of(member);
        Self::new(member.lane_near(me).cpu, Carrier::target(me))
    }

    #[inline]
    pub(super) fn new(cpu: u32, target: Target) -> Self {
        Self(ARMED | u64::from(cpu) << VSCHED_INTEREST_CPU_SHIFT | u64::from(target.0))
    }

    /// Has the next event of `source` posted here. Its `ready` must be read again afterwards.
    #[inline]
    pub(super) fn arm(self, source: &vsched_source) {
        source.interest.store(self.0, Release);
        // We see the module's bits, or it sees our interest.
        fence(SeqCst);
    }

    #[inline]
    pub(crate) fn cpu(self) -> u32 {
        (self.0 >> VSCHED_INTEREST_CPU_SHIFT) as u32 % VSCHED_MAX_CPUS
    }

    #[inline]
    pub(crate) fn priority(self) -> u32 {
        Target(self.0 as u32).priority()
    }
}
