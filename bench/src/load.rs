// SPDX-License-Identifier: MIT OR Apache-2.0

//! Work for the CPU: busy processes, and the job of an urgent task.

use std::hint::black_box;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use crate::Result;
use crate::process::{self, Child};

/// Processes that never sleep.
pub struct Load(Vec<Busy>);

struct Busy {
    _process: Child,
    progress: &'static AtomicU64,
    at_start: u64,
}

/// What a busy process must run, in whatever kind of task it likes.
pub struct Spinner(&'static AtomicU64);

impl Spinner {
    pub fn spin(self) -> ! {
        loop {
            compute(100);
            self.0.fetch_add(1, Relaxed);
        }
    }
}

impl Load {
    /// Starts ordinary busy processes.
    pub fn plain(count: usize) -> Result<Self> {
        Self::start(count, |spinner| spinner.spin())
    }

    /// Runs `main` in `count` `SCHED_OTHER` processes, and waits until each spins.
    pub fn start(count: usize, main: fn(Spinner) -> Result) -> Result<Self> {
        let mut all = Vec::new();
        for _ in 0..count {
            let progress: &AtomicU64 = process::shared()?;
            let _process = Child::fork(|| {
                process::enter_normal_class(0)?;
                main(Spinner(progress))
            })?;
            while progress.load(Relaxed) == 0 {
                thread::sleep(Duration::from_millis(1));
            }
            all.push(Busy {
                _process,
                progress,
                at_start: 0,
            });
        }
        for busy in &mut all {
            busy.at_start = busy.progress.load(Relaxed);
        }
        Ok(Self(all))
    }

    /// The batches of arithmetic that they have done between them.
    pub fn progress(&self) -> u64 {
        self.0.iter().map(|busy| busy.progress.load(Relaxed)).sum()
    }

    /// Ends the processes, and checks that each of them ran meanwhile.
    pub fn finish(self) -> Result {
        if self
            .0
            .iter()
            .any(|busy| busy.progress.load(Relaxed) == busy.at_start)
        {
            return Err("a busy process never ran during the measurement".into());
        }
        Ok(())
    }
}

/// A computation that takes a set time of the CPU, however often it is preempted.
#[derive(Clone, Copy)]
pub struct Job {
    rounds: u64,
}

impl Job {
    /// Sizes the job for this CPU, from the quickest of several trials.
    pub fn calibrate(micros: u64) -> Self {
        const ROUNDS: u64 = 2_000;
        let trial = |_| {
            let started = Instant::now();
            compute(ROUNDS);
            started.elapsed().as_nanos() as u64
        };
        let nanos = (0..5).map(trial).fold(u64::MAX, u64::min);
        Self {
            rounds: ROUNDS * micros * 1_000 / nanos,
        }
    }

    pub fn run(self) {
        compute(self.rounds);
    }
}

/// Long runs of arithmetic, which an emulator gets through fastest.
#[inline(never)]
pub fn compute(rounds: u64) {
    let mut state = black_box(1_u64);
    for _ in 0..rounds {
        for _ in 0..16 {
            state ^= state << 7;
            state ^= state >> 9;
        }
    }
    black_box(state);
}
