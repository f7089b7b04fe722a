// SPDX-License-Identifier: MIT OR Apache-2.0

//! `yield` and `green-yield`: 100 tasks yield in turn. The cost of one yield.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use futures_lite::future;

use super::runtimes::{
    Drivers, join_may, on_may, on_smol, on_tokio, on_vsched, spawn_green, spawn_may,
};
use crate::Result;
use crate::measure::{Figures, Laps};

const GREEN_THREADS: u64 = 100;
const LAPS: u64 = 2;

/// For each task and lap: enough to hide the cost of spawning it.
const fn yields(tasks: u64) -> u64 {
    200_000 / tasks
}

/// Counts a task's turn as 1 if another task ran since its last, else as 0.
#[inline]
fn take_turn(task: u64) -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(u64::MAX);
    let switched = LAST.load(Relaxed) != task;
    LAST.store(task, Relaxed);
    switched.into()
}

/// tokio reverses the order of its tasks each round, so one of them runs twice in a row. Under the
/// fair policy, so may one that is behind.
fn check(tasks: u64, switches: u64, is_fair: bool) {
    let least = if is_fair { tasks * 3 / 4 } else { tasks - 1 };
    assert!(
        switches >= least * yields(tasks),
        "yields did not switch tasks"
    );
}

async fn coroutine<const TASKS: u64, F: Future>(task: u64, yield_now: impl Fn() -> F) -> u64 {
    let mut switches = 0;
    for _ in 0..const { yields(TASKS) } {
        yield_now().await;
        switches += take_turn(task);
    }
    switches
}

fn green_thread(task: u64, yield_now: impl Fn()) -> u64 {
    let turn = |_| {
        yield_now();
        take_turn(task)
    };
    (0..yields(GREEN_THREADS)).map(turn).sum()
}

/// `spawn` starts a `coroutine`, and `output` unwraps what awaiting it gives.
async fn coroutines<const TASKS: u64, const IS_FAIR: bool, H: Future>(
    spawn: impl Fn(u64) -> H,
    output: impl Fn(H::Output) -> u64,
) -> Figures {
    let mut laps = Laps::new(LAPS);
    for _ in &mut laps {
        let mut switches = 0;
        for task in (0..TASKS).map(&spawn).collect::<Vec<_>>() {
            let joined = task.await;
            switches += output(joined);
        }
        check(TASKS, switches, IS_FAIR);
    }
    laps.cost(TASKS * yields(TASKS))
}

/// `spawn` starts a `green_thread`.
fn green_threads<H>(spawn: impl Fn(u64) -> H, join: impl Fn(H) -> u64) -> Figures {
    let mut laps = Laps::new(LAPS);
    for _ in &mut laps {
        let tasks: Vec<_> = (0..GREEN_THREADS).map(&spawn).collect();
        check(GREEN_THREADS, tasks.into_iter().map(&join).sum(), false);
    }
    laps.cost(GREEN_THREADS * yields(GREEN_THREADS))
}

pub fn vsched<const TASKS: u64>() -> Result<Figures> {
    let spawn = |task| vsched::spawn(coroutine::<TASKS, _>(task, vsched::yield_now));
    on_vsched(
        async move { Ok(coroutines::<TASKS, false, _>(spawn, |joined| joined.unwrap()).await) },
    )
}

/// `yield-1m`: too many tasks to hide the cost of spawning them, so one round is
/// timed once all have started. They end with the runtime.
macro_rules! million {
    ($library:ident) => {
        async {
            const TASKS: u64 = 1_000_000;
            static STARTED: AtomicU64 = AtomicU64::new(0);
            static SWITCHES: AtomicU64 = AtomicU64::new(0);
            for task in 0..TASKS {
                $library::spawn(async move {
                    STARTED.fetch_add(1, Relaxed);
                    loop {
                        $library::task::yield_now().await;
                        SWITCHES.fetch_add(take_turn(task), Relaxed);
                    }
                });
            }
            while STARTED.load(Relaxed) < TASKS {
                $library::task::yield_now().await;
            }
            let (first, started) = (SWITCHES.load(Relaxed), Instant::now());
            while SWITCHES.load(Relaxed) - first < TASKS {
                $library::task::yield_now().await;
            }
            let (nanos, switches) = (started.elapsed().as_nanos(), SWITCHES.load(Relaxed) - first);
            Ok(Figures::Cost(nanos as f64 / switches as f64))
        }
    };
}

pub fn vsched_million() -> Result<Figures> {
    on_vsched(million!(vsched))
}

pub fn tokio_million() -> Result<Figures> {
    on_tokio(Drivers::None, million!(tokio))
}

pub fn vsched_fair() -> Result<Figures> {
    let spawn = |task| vsched::spawn(coroutine::<100, _>(task, vsched::yield_now));
    let runtime = vsched::Runtime::builder()
        .policy(vsched::Policy::Fair)
        .build()?;
    Ok(runtime.run(coroutines::<100, true, _>(spawn, |joined| joined.unwrap())))
}

pub fn vsched_green() -> Result<Figures> {
    let spawn = |task| spawn_green(move || green_thread(task, vsched::green::yield_now));
    let main = move || green_threads(spawn, |task| task.join().unwrap());
    on_vsched(async move { Ok(spawn_green(main).await?) })
}

pub fn tokio<const TASKS: u64>() -> Result<Figures> {
    let spawn = |task| tokio::spawn(coroutine::<TASKS, _>(task, tokio::task::yield_now));
    on_tokio(Drivers::None, async move {
        Ok(coroutines::<TASKS, false, _>(spawn, |joined| joined.unwrap()).await)
    })
}

pub fn smol<const TASKS: u64>() -> Result<Figures> {
    Ok(on_smol(|executor| {
        coroutines::<TASKS, false, _>(
            |task| executor.spawn(coroutine::<TASKS, _>(task, future::yield_now)),
            |n| n,
        )
    }))
}

pub fn may() -> Result<Figures> {
    let spawn = |task| spawn_may(move || green_thread(task, may::coroutine::yield_now));
    Ok(on_may(move || green_threads(spawn, join_may)))
}
