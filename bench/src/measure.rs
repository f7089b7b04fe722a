// SPDX-License-Identifier: MIT OR Apache-2.0

//! The two stopwatches: `Laps` for cost and `Delays` for lateness.

use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// What one measurement found, in nanoseconds.
#[derive(Debug, PartialEq)]
pub enum Figures {
    /// The mean for one operation.
    Cost(f64),
    Lateness(Lateness),
    Workload {
        lateness: Lateness,
        /// The number of deadlines missed.
        missed: usize,
        /// The time that passed for each batch of bulk work done.
        bulk_cost: f64,
    },
}

#[derive(Debug, PartialEq)]
pub struct Lateness {
    pub p50: u64,
    pub p99: u64,
    pub max: u64,
}

/// The monotonic clock, as the kernel's absolute timers take it.
pub fn now() -> Duration {
    read(ClockId::Monotonic)
}

#[inline(never)]
fn read(clock: ClockId) -> Duration {
    let time = clock_gettime(clock);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Counts laps from 0, and times all but the first few, which warm up.
///
/// It is an iterator so that blocking and async code use it alike.
pub struct Laps {
    next: u64,
    warm_up: u64,
    total: u64,
    clock: ClockId,
    started: Duration,
    elapsed: Option<Duration>,
}

impl Laps {
    /// The first tenth of `total` is the warm-up.
    pub fn new(total: u64) -> Self {
        Self {
            next: 0,
            warm_up: total.div_ceil(10),
            total,
            clock: ClockId::Monotonic,
            started: Duration::ZERO,
            elapsed: None,
        }
    }

    /// The same, by the CPU time of this process.
    pub fn busy(total: u64) -> Self {
        Self {
            clock: ClockId::ProcessCPUTime,
            ..Self::new(total)
        }
    }

    /// The cost of an operation, of which each lap did `per_lap`.
    pub fn cost(self, per_lap: u64) -> Figures {
        let elapsed = self.elapsed.expect("every lap has run");
        let operations = (self.total - self.warm_up) * per_lap;
        Figures::Cost(elapsed.as_nanos() as f64 / operations as f64)
    }
}

impl Iterator for Laps {
    type Item = u64;

    #[inline(always)]
    fn next(&mut self) -> Option<u64> {
        let lap = self.next;
        if lap == self.total {
            mark::<STOP>();
            self.elapsed = Some(read(self.clock) - self.started);
            return None;
        }
        if lap == self.warm_up {
            self.started = read(self.clock);
            mark::<START>();
        }
        self.next += 1;
        Some(lap)
    }
}

/// Gathers how late a task ran, after a warm-up.
pub struct Delays {
    nanos: Vec<u64>,
}

impl Delays {
    pub const WARM_UP: usize = 50;
    pub const TOTAL: usize = Self::WARM_UP + 2_000;

    pub fn new() -> Self {
        // Filled first, so that recording never takes a page fault.
        let mut nanos = vec![u64::MAX; Self::TOTAL];
        std::hint::black_box(&mut nanos).clear();
        Self { nanos }
    }

    pub fn wants_more(&self) -> bool {
        self.nanos.len() < Self::TOTAL
    }

    /// Records that something due at `due` ran at `ran`.
    pub fn record(&mut self, due: Duration, ran: Duration) {
        let delay = ran.checked_sub(due).expect("no task runs before it is due");
        self.nanos.push(delay.as_nanos() as u64);
        match self.nanos.len() {
            Self::WARM_UP => mark::<START>(),
            Self::TOTAL => mark::<STOP>(),
            _ => {}
        }
    }

    pub fn longer_than(&self, limit: Duration) -> usize {
        let late = |nanos: &&u64| Duration::from_nanos(**nanos) > limit;
        self.nanos[Self::WARM_UP..].iter().filter(late).count()
    }

    pub fn percentiles(mut self) -> Figures {
        Figures::Lateness(self.lateness())
    }

    pub fn lateness(&mut self) -> Lateness {
        assert!(!self.wants_more(), "the measurement ended early");
        let nanos = &mut self.nanos[Self::WARM_UP..];
        nanos.sort_unstable();
        let [p50, p99, max] = [50, 99, 100].map(|p| nanos[(nanos.len() * p).div_ceil(100) - 1]);
        Lateness { p50, p99, max }
    }
}

/// The markers between which `tools/profile` counts.
const START: u8 = 1;
const STOP: u8 = 2;

#[inline(always)]
fn mark<const MARKER: u8>() {
    #[cfg(target_arch = "riscv64")]
    // SAFETY: A write to `zero` is a hint, and does nothing.
    unsafe {
        std::arch::asm!("slti zero, zero, {}", const MARKER, options(nostack));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_leave_out_the_warm_up() {
        let mut delays = Delays::new();
        for nanos in [9_999; Delays::WARM_UP]
            .into_iter()
            .chain((1..=2_000).rev())
        {
            delays.record(Duration::ZERO, Duration::from_nanos(nanos));
        }
        let (p50, p99, max) = (1_000, 1_980, 2_000);
        assert_eq!(delays.lateness(), Lateness { p50, p99, max });
        assert_eq!(delays.longer_than(Duration::from_nanos(1_990)), 10);
    }
}
