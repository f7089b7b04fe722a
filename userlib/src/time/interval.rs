// SPDX-License-Identifier: MIT OR Apache-2.0

//! Periodic work.

use super::{Duration, Instant, later, sleep_until};
use crate::carrier::Carrier;

/// Ticks now, and then every `period`.
///
/// # Panics
///
/// If `period` is zero.
#[track_caller]
pub fn interval(period: Duration) -> Interval {
    interval_at(Instant::now(), period)
}

/// Ticks at `start`, and then every `period`. It panics as [`interval`] does.
#[track_caller]
pub fn interval_at(start: Instant, period: Duration) -> Interval {
    assert!(!period.is_zero(), "an interval needs a period above zero");
    Interval {
        next: start,
        period,
        behavior: MissedTickBehavior::default(),
        has_ticked: false,
        overruns: 0,
    }
}

/// What an [`Interval`] does once its task has fallen behind.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum MissedTickBehavior {
    /// Gives every tick, without waiting, until it has caught up.
    #[default]
    Burst,
    /// Ticks now, and counts the periods from now.
    Delay,
    /// Ticks now for the latest tick that is due, and drops those before it.
    Skip,
}

/// Ticks on a grid, so that lateness never adds up.
#[derive(Debug)]
pub struct Interval {
    next: Instant,
    period: Duration,
    behavior: MissedTickBehavior,
    has_ticked: bool,
    overruns: u64,
}

impl Interval {
    /// Waits for the next tick, and returns the time that it was due. This is cancel-safe.
    ///
    /// If the tick is overdue it yields, so that a task that never keeps up still lets its equals run.
    pub async fn tick(&mut self) -> Instant {
        let (mut due, now) = (self.next, Instant::now());
        let mut start = due;
        if now <= due || !self.has_ticked {
            sleep_until(due).await;
        } else {
            crate::yield_now().await;
            let mut overruns = 1;
            match self.behavior {
                MissedTickBehavior::Burst => {}
                MissedTickBehavior::Delay => start = now,
                MissedTickBehavior::Skip => {
                    let (late, period) = ((now - due).as_nanos(), self.period.as_nanos());
                    overruns += (late / period) as u64;
                    due = now - Duration::from_nanos((late % period) as u64);
                    start = due;
                }
            }
            self.overruns += overruns;
            if let Some(account) = Carrier::current().and_then(Carrier::account) {
                account.count_overruns(overruns);
            }
        }
        self.has_ticked = true;
        self.next = later(start, self.period);
        due
    }

    /// The blocking form of [`Self::tick`].
    pub fn blocking_tick(&mut self) -> Instant {
        crate::block_on(self.tick())
    }

    /// The ticks that were overdue when the task asked for them, and those that were skipped.
    pub fn overruns(&self) -> u64 {
        self.overruns
    }

    /// Its period.
    pub fn period(&self) -> Duration {
        self.period
    }

    /// Has the next tick come one period from now.
    pub fn reset(&mut self) {
        self.next = later(Instant::now(), self.period);
    }

    /// What it does about missed ticks.
    pub fn missed_tick_behavior(&self) -> MissedTickBehavior {
        self.behavior
    }

    /// Sets what it does about missed ticks.
    pub fn set_missed_tick_behavior(&mut self, behavior: MissedTickBehavior) {
        self.behavior = behavior;
    }
}
