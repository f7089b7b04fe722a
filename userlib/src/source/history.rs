// SPDX-License-Identifier: MIT OR Apache-2.0

//! What has happened to a source, and when.

use super::ones;
use vsched_uapi::VSCHED_READY_GONE;

const BITS: usize = VSCHED_READY_GONE.ilog2() as usize + 1;

/// A point in a source's history. The default is before all of it.
#[derive(Clone, Copy, Debug, Default, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) struct Epoch(pub(crate) u64);

/// When each bit was last seen. A source mostly repeats its news, which then costs one store.
#[derive(Default)]
pub(super) struct History {
    latest: u32,
    latest_at: Epoch,
    /// For the bits that are not in `latest`.
    earlier: [Epoch; BITS],
    /// The greatest of those.
    earlier_at: Epoch,
}

impl History {
    #[inline]
    pub(super) fn record(&mut self, news: u32, epoch: Epoch) {
        for bit in ones((self.latest & !news).into()) {
            (self.earlier[bit % BITS], self.earlier_at) = (self.latest_at, self.latest_at);
        }
        (self.latest, self.latest_at) = (news, epoch);
    }

    /// Those of `bits` that have come after `since`.
    #[inline]
    pub(super) fn since(&self, bits: u32, since: Epoch) -> u32 {
        let latest = if self.latest_at > since {
            self.latest & bits
        } else {
            0
        };
        if self.earlier_at <= since {
            return latest;
        }
        let earlier = ones(bits.into()).filter(|&bit| self.earlier[bit % BITS] > since);
        earlier.fold(latest, |all, bit| all | 1 << bit)
    }

    /// The bits that have ever come.
    pub(super) fn all(&self) -> u32 {
        self.since((1 << BITS) - 1, Epoch::default())
    }
}
