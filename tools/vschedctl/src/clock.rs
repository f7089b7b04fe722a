// SPDX-License-Identifier: MIT OR Apache-2.0

//! The cycle counter, in which members keep time.

use rustix::time::{ClockId, clock_gettime};
use std::thread;
use std::time::Duration;
use vsched_vdso::arch::cycles;

/// Long enough to know the counter's rate within a thousandth.
const CALIBRATION: Duration = Duration::from_millis(10);

/// One moment, on the cycle counter and on `CLOCK_MONOTONIC`.
#[derive(Clone, Copy)]
pub struct Moment {
    pub cycles: u64,
    pub ns: u64,
}

impl Moment {
    /// The best of a few tries, since any one may be interrupted.
    pub fn now() -> Self {
        let bracketed = |_| {
            let before = cycles();
            let time = clock_gettime(ClockId::Monotonic);
            let width = cycles().saturating_sub(before);
            let ns = time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64;
            let cycles = before + width / 2;
            (width, Self { cycles, ns })
        };
        let best = (0..4).map(bracketed).min_by_key(|(width, _)| *width);
        best.expect("there are four").1
    }
}

/// Nanoseconds in a cycle.
#[derive(Clone, Copy)]
pub struct Rate(f64);

impl Rate {
    pub fn measure() -> Self {
        let start = Moment::now();
        thread::sleep(CALIBRATION);
        Self::since(start)
    }

    pub fn since(start: Moment) -> Self {
        let end = Moment::now();
        Self((end.ns - start.ns) as f64 / end.cycles.saturating_sub(start.cycles).max(1) as f64)
    }

    pub fn ns(self, cycles: u64) -> u64 {
        (cycles as f64 * self.0) as u64
    }

    pub fn cycles(self, time: Duration) -> u64 {
        (time.as_nanos() as f64 / self.0) as u64
    }
}

/// Reads a command line's `1.5s`, `20ms` or `250us`. A bare number is seconds.
pub fn parse(text: &str) -> Result<Duration, String> {
    let (number, seconds) = [("us", 1e-6), ("µs", 1e-6), ("ms", 1e-3), ("s", 1.0)]
        .into_iter()
        .find_map(|(unit, seconds)| Some((text.strip_suffix(unit)?, seconds)))
        .unwrap_or((text, 1.0));
    let time = number.parse().map(|number: f64| number * seconds).ok();
    time.filter(|seconds| (0.0..=86_400.0).contains(seconds))
        .map(Duration::from_secs_f64)
        .ok_or_else(|| "give a time of at most a day, such as 2s, 20ms or 250us".into())
}
