// SPDX-License-Identifier: MIT OR Apache-2.0

//! `latency`, `latency-rt` and `latency-slice`: a task has 200 µs of work every
//! millisecond, beside three busy processes. How late each period starts.
//!
//! No period is skipped, so a long stall counts against every one that it delays.

use std::num::NonZeroU64;
use std::time::{Duration, Instant};

use rustix::thread::{ClockId, clock_nanosleep_absolute, set_current_timer_slack};

use super::runtimes::{Drivers, on_tokio, on_vsched};
use crate::Result;
use crate::load::{Job, Load};
use crate::measure::{Delays, Figures, now};

pub const BUSY_PROCESSES: usize = 3;
pub const JOB_US: u64 = 200;
pub const PERIOD: Duration = Duration::from_millis(1);
pub const URGENT: vsched::Priority = vsched::Priority::new(10);

/// A contestant sleeps until each `deadline`, then calls `tick`.
struct ControlLoop {
    job: Job,
    delays: Delays,
    due: Duration,
}

impl ControlLoop {
    fn start() -> Self {
        let (job, delays) = (Job::calibrate(JOB_US), Delays::new());
        Self {
            job,
            delays,
            due: now() + PERIOD,
        }
    }

    /// The next deadline on the clock of `now`, until there have been enough.
    fn deadline(&self) -> Option<Duration> {
        self.delays.wants_more().then_some(self.due)
    }

    fn tick(&mut self) {
        self.delays.record(self.due, now());
        self.job.run();
        self.due += PERIOD;
    }
}

/// Starts ordinary busy processes, and makes our timers exact.
pub fn plain_load() -> Result<Load> {
    let load = Load::plain(BUSY_PROCESSES)?;
    set_current_timer_slack(Some(NonZeroU64::MIN))?;
    Ok(load)
}

/// Starts busy members, which are less urgent than `URGENT`.
pub fn busy_members() -> Result<Load> {
    Load::start(BUSY_PROCESSES, |spinner| {
        on_vsched(async { spinner.spin() })
    })
}

/// Runs a peer beside `plain_load`.
pub fn beside_plain_load(measure: impl FnOnce() -> Result<Figures>) -> Result<Figures> {
    let load = plain_load()?;
    let figures = measure()?;
    load.finish()?;
    Ok(figures)
}

/// Runs `main` as a coroutine that is more urgent than three busy members.
pub fn beside_busy_members(main: impl Future<Output = Result<Figures>> + Send) -> Result<Figures> {
    let load = busy_members()?;
    let figures = on_vsched(async {
        vsched::task::current().set_priority(URGENT);
        main.await
    })?;
    load.finish()?;
    Ok(figures)
}

pub fn vsched() -> Result<Figures> {
    beside_busy_members(async {
        let mut control = ControlLoop::start();
        let (clock, instant) = (now(), Instant::now());
        while let Some(deadline) = control.deadline() {
            vsched::time::sleep_until(instant + deadline - clock).await;
            control.tick();
        }
        Ok(control.delays.percentiles())
    })
}

pub fn thread() -> Result<Figures> {
    beside_plain_load(sleep_in_thread)
}

fn sleep_in_thread() -> Result<Figures> {
    let mut control = ControlLoop::start();
    while let Some(deadline) = control.deadline() {
        clock_nanosleep_absolute(ClockId::Monotonic, &deadline.try_into()?)?;
        control.tick();
    }
    Ok(control.delays.percentiles())
}

pub fn tokio() -> Result<Figures> {
    beside_plain_load(|| {
        on_tokio(Drivers::Time, async {
            let mut control = ControlLoop::start();
            let (clock, instant) = (now(), Instant::now());
            while let Some(deadline) = control.deadline() {
                tokio::time::sleep_until((instant + deadline - clock).into()).await;
                control.tick();
            }
            Ok(control.delays.percentiles())
        })
    })
}
