// SPDX-License-Identifier: MIT OR Apache-2.0

//! `spawn` and `green-spawn`: spawn 100 tasks, then join them. The cost of one task.

use super::runtimes::{
    Drivers, join_may, on_may, on_smol, on_static_smol, on_tokio, on_vsched, spawn_green, spawn_may,
};
use crate::Result;
use crate::measure::{Figures, Laps};

const TASKS: u64 = 100;
const LAPS: u64 = 500;
/// Each task returns its own number.
const SUM: u64 = TASKS * (TASKS - 1) / 2;

/// `output` unwraps what awaiting a task gives.
async fn coroutines<H: Future>(
    spawn: impl Fn(u64) -> H,
    output: impl Fn(H::Output) -> u64,
) -> Figures {
    let mut tasks = Vec::new();
    let mut laps = Laps::new(LAPS);
    for _ in &mut laps {
        tasks.extend((0..TASKS).map(&spawn));
        let mut sum = 0;
        for task in tasks.drain(..) {
            let joined = task.await;
            sum += output(joined);
        }
        assert_eq!(sum, SUM);
    }
    laps.cost(TASKS)
}

fn green_threads<H>(spawn: impl Fn(u64) -> H, join: impl Fn(H) -> u64) -> Figures {
    let mut tasks = Vec::new();
    let mut laps = Laps::new(LAPS);
    for _ in &mut laps {
        tasks.extend((0..TASKS).map(&spawn));
        assert_eq!(tasks.drain(..).map(&join).sum::<u64>(), SUM);
    }
    laps.cost(TASKS)
}

pub fn vsched() -> Result<Figures> {
    let spawn = |task| vsched::spawn(async move { task });
    on_vsched(async move { Ok(coroutines(spawn, |joined| joined.unwrap()).await) })
}

/// The tasks are spread over all the priorities that are less urgent than their parent's.
pub fn vsched_priorities() -> Result<Figures> {
    let spawn = |task: u64| {
        let priority = vsched::Priority::new(1 + (task * 2_477 % 4_095) as u16);
        vsched::Builder::new()
            .priority(priority)
            .spawn(async move { task })
            .unwrap()
    };
    on_vsched(async move {
        let parent = vsched::Builder::new().priority(vsched::Priority::MOST_URGENT);
        Ok(parent
            .spawn(coroutines(spawn, |joined| joined.unwrap()))?
            .await?)
    })
}

pub fn vsched_green() -> Result<Figures> {
    let main = || {
        green_threads(
            |task| spawn_green(move || task),
            |task| task.join().unwrap(),
        )
    };
    on_vsched(async move { Ok(spawn_green(main).await?) })
}

pub fn tokio() -> Result<Figures> {
    let spawn = |task| tokio::spawn(async move { task });
    on_tokio(Drivers::None, async move {
        Ok(coroutines(spawn, |joined| joined.unwrap()).await)
    })
}

pub fn smol() -> Result<Figures> {
    Ok(on_smol(|executor| {
        coroutines(|task| executor.spawn(async move { task }), |n| n)
    }))
}

pub fn smol_static() -> Result<Figures> {
    Ok(on_static_smol(|executor| {
        coroutines(|task| executor.spawn(async move { task }), |n| n)
    }))
}

pub fn may() -> Result<Figures> {
    Ok(on_may(|| {
        green_threads(|task| spawn_may(move || task), join_may)
    }))
}
