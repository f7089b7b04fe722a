// SPDX-License-Identifier: MIT OR Apache-2.0

//! Timers, at the kernel's own resolution. They are never early.
//!
//! A deadline carries its task's priority, so it preempts less urgent work in any member. Threads
//! and green threads use [`thread::sleep`](crate::thread::sleep), or [`block_on`](crate::block_on).

mod interval;
mod sleep;
mod store;
mod timeout;

use std::sync::LazyLock;

pub use interval::{Interval, MissedTickBehavior, interval, interval_at};
pub use sleep::{Sleep, sleep, sleep_until};
#[doc(no_inline)]
pub use std::time::{Duration, Instant};
pub(crate) use store::{Timers, evacuate, fire};
pub use timeout::{Elapsed, Timeout, timeout, timeout_at};

/// The instant at which `CLOCK_MONOTONIC` was 0, or a few nanoseconds sooner.
static BOOT: LazyLock<Instant> = LazyLock::new(|| {
    let estimate = |_| {
        let now = Instant::now();
        let since = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
        now - Duration::new(since.tv_sec as u64, since.tv_nsec as u32)
    };
    (0..4).map(estimate).max().expect("there are four")
});

/// Makes sure that no later call, which may be in a signal handler, has to.
pub(crate) fn calibrate() {
    LazyLock::force(&BOOT);
}

/// `instant` as the module counts time. It is never 0 or `u64::MAX`.
#[inline]
pub(crate) fn nanoseconds(instant: Instant) -> u64 {
    let since = instant.saturating_duration_since(*BOOT).as_nanos();
    since.clamp(1, i64::MAX as u128) as u64
}

/// `duration` after `start`, or for one that `Instant` cannot hold, in a century.
#[inline]
fn later(start: Instant, duration: Duration) -> Instant {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 86_400);
    start + duration.min(CENTURY)
}

#[inline]
pub(crate) fn after(duration: Duration) -> Instant {
    later(Instant::now(), duration)
}
