// SPDX-License-Identifier: MIT OR Apache-2.0

//! The rows for two CPUs, in wall time. tokio runs its multi-thread runtime.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::thread::sched_getcpu;

use super::runtimes::{on_tokio_workers, on_vsched_task, tokio_workers};
use crate::Result;
use crate::load::compute;
use crate::measure::{Figures, Laps};
use crate::process;

/// Which CPUs have done some of the work.
static USED: [AtomicBool; 2] = [const { AtomicBool::new(false) }; 2];

fn work(rounds: u64) {
    compute(rounds);
    let used = &USED[sched_getcpu()];
    if !used.load(Relaxed) {
        used.store(true, Relaxed);
    }
}

fn check_cpus_used(expected: usize) {
    let used = USED.iter().filter(|used| used.load(Relaxed)).count();
    assert_eq!(used, expected, "the work ran on the wrong number of CPUs");
}

/// `scaling`: independent tasks compute and yield. The cost of one step.
pub fn scaling<const CPUS: usize>() -> Result<Figures> {
    const TASKS: u64 = 16;
    const STEPS: u64 = 500;
    let task = || async {
        for _ in 0..STEPS {
            work(200);
            vsched::yield_now().await;
        }
    };
    process::keep_to(0..CPUS)?;
    on_vsched_task(async move {
        let mut laps = Laps::new(10);
        for _ in &mut laps {
            for task in Vec::from_iter((0..TASKS).map(|_| vsched::spawn(task()))) {
                task.await?;
            }
        }
        check_cpus_used(CPUS);
        Ok(laps.cost(TASKS * STEPS))
    })
}

/// `fan-out`: one task spawns many short ones and joins them. The cost of each.
macro_rules! fan_out {
    ($library:ident) => {
        async {
            const TASKS: u64 = 1_000;
            let mut laps = Laps::new(30);
            for _ in &mut laps {
                let spawn = |number| {
                    $library::spawn(async move {
                        work(100);
                        number
                    })
                };
                for (number, task) in (0..).zip(Vec::from_iter((0..TASKS).map(spawn))) {
                    assert_eq!(task.await?, number);
                }
            }
            check_cpus_used(2);
            Ok(laps.cost(TASKS))
        }
    };
}

pub fn vsched_fan_out() -> Result<Figures> {
    on_vsched_task(fan_out!(vsched))
}

pub fn tokio_fan_out() -> Result<Figures> {
    on_tokio_workers(fan_out!(tokio))
}

/// `steal`: a lopsided tree of tasks grows from one, so that a CPU has work only
/// if it takes some. The cost of a leaf.
macro_rules! steal {
    ($library:ident) => {{
        const DEPTH: u32 = 15;
        const LEAVES: u64 = 987;
        fn tree(depth: u32) -> Pin<Box<dyn Future<Output = u64> + Send>> {
            Box::pin(async move {
                if depth < 2 {
                    work(200);
                    return 1;
                }
                let [left, right] = [1, 2].map(|less| $library::spawn(tree(depth - less)));
                left.await.expect("it ends well") + right.await.expect("it ends well")
            })
        }
        async {
            let mut laps = Laps::new(20);
            for _ in &mut laps {
                assert_eq!(tree(DEPTH).await, LEAVES);
            }
            check_cpus_used(2);
            Ok(laps.cost(LEAVES))
        }
    }};
}

pub fn vsched_steal() -> Result<Figures> {
    on_vsched_task(steal!(vsched))
}

pub fn tokio_steal() -> Result<Figures> {
    on_tokio_workers(steal!(tokio))
}

/// `cross-wake`: the work of `channel`, between a task on each CPU. Gives the two tasks.
macro_rules! cross_wake {
    ($library:ident) => {{
        let (ask, mut questions) = $library::sync::mpsc::channel::<u64>(1);
        let (answer, mut answers) = $library::sync::mpsc::channel(1);
        let asker = async move {
            let mut laps = Laps::new(1_000);
            for trip in &mut laps {
                ask.send(trip).await?;
                assert_eq!(answers.recv().await, Some((trip, 1)));
                assert_eq!(sched_getcpu(), 0);
            }
            Ok(laps.cost(1))
        };
        let answerer = async move {
            while let Some(trip) = questions.recv().await {
                let sent = answer.send((trip, sched_getcpu())).await;
                sent.expect("the asker waits");
            }
        };
        (asker, answerer)
    }};
}

pub fn vsched_cross_wake() -> Result<Figures> {
    let (asker, answerer) = cross_wake!(vsched);
    on_vsched_task(async {
        let _answerer = vsched::Builder::new().cpu(1).spawn(answerer)?;
        vsched::Builder::new().cpu(0).spawn(asker)?.await?
    })
}

/// tokio cannot keep a task to a CPU, so each CPU has a runtime with one worker.
pub fn tokio_cross_wake() -> Result<Figures> {
    let (asker, answerer) = cross_wake!(tokio);
    process::keep_to([1])?;
    let far = tokio_workers()?;
    far.spawn(answerer);
    process::keep_to([0])?;
    on_tokio_workers(asker)
}
