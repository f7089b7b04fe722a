// SPDX-License-Identifier: MIT OR Apache-2.0

//! Three programs whose threads and coroutines take turns in one priority order.

use crate::{Outcome, Program};
use std::io;
use std::time::{Duration, Instant};
use vsched::task::{self, Kind};
use vsched::{Builder, Policy, Priority, Runtime};

/// A task's name, kind and priority.
type Plan = (&'static str, Kind, u16);

const PROGRAMS: [(&str, &[Plan]); 3] = [
    (
        "sensor",
        &[
            ("sample", Kind::Coroutine, 10),
            ("calibrate", Kind::Green, 300),
        ],
    ),
    (
        "control",
        &[("steer", Kind::Thread, 10), ("plan", Kind::Coroutine, 200)],
    ),
    (
        "logger",
        &[("flush", Kind::Green, 200), ("compress", Kind::Thread, 300)],
    ),
];
const STEPS: u32 = 3;

fn join_domain() -> vsched::Result<Runtime> {
    Runtime::builder()
        .domain("demo")
        .policy(Policy::Fifo)
        .starved_share(0)
        .cpus([0])
        .build()
}

/// Microseconds on a clock that all processes share.
fn clock() -> u64 {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000 + now.tv_nsec as u64 / 1000
}

/// The times of its steps. It starts at `start`, as every other task does.
async fn work(start: Instant) -> Vec<u64> {
    let mut steps = Vec::with_capacity(STEPS as usize);
    vsched::time::sleep_until(start).await;
    for _ in 0..STEPS {
        steps.push(clock());
        task::yield_now().await;
    }
    steps
}

/// One of the programs. It prints a line for each step of each task.
pub fn program(name: &str) -> Outcome {
    let (_, tasks) = PROGRAMS
        .iter()
        .find(|it| it.0 == name)
        .ok_or("there is no such program")?;
    let runtime = join_domain()?;
    println!("ready");
    let start: u64 = io::stdin()
        .lines()
        .next()
        .ok_or("no start time")??
        .parse()?;
    let start = Instant::now() + Duration::from_micros(start.saturating_sub(clock()));

    let mut handles = Vec::new();
    for &(name, kind, priority) in *tasks {
        let builder = Builder::new()
            .runtime(runtime.handle())
            .name(name)
            .priority(Priority::new(priority));
        handles.push(match kind {
            Kind::Thread => builder.spawn_thread(move || vsched::block_on(work(start))),
            // SAFETY: It holds no thread-local and no lock when it waits.
            Kind::Green => unsafe { builder.spawn_green(move || vsched::block_on(work(start))) },
            _ => builder.spawn(work(start)),
        }?);
    }
    let finished: Vec<_> = handles
        .into_iter()
        .map(|handle| (handle.task().clone(), handle.join()))
        .collect();
    for (task, steps) in finished {
        let (pid, task_name) = (std::process::id(), task.name().unwrap_or_default());
        for (step, time) in (1..).zip(steps?) {
            println!(
                "{time} {name:<8} {pid:>5}  {task_name:<10} {:<10} {:>8} {step:>5}",
                task.kind(),
                task.priority()
            );
        }
    }
    Ok(())
}

pub fn show() -> Outcome {
    let programs = PROGRAMS
        .iter()
        .map(|(name, _)| Program::start(&["timeline", name]));
    let mut programs = programs.collect::<Outcome<Vec<_>>>()?;
    let start = clock() + 500_000;
    programs
        .iter_mut()
        .try_for_each(|program| program.tell(start))?;
    let mut steps = Vec::new();
    for program in programs {
        for line in program.finish()? {
            let (time, rest) = line.split_once(' ').ok_or("a step has no time")?;
            steps.push((time.parse::<u64>()?, rest.to_owned()));
        }
    }
    steps.sort();

    println!(
        "Three programs share CPU 0. All their tasks wake at once, and yield after each step.\n"
    );
    println!("     µs  process    pid  task       kind       priority  step");
    for (time, rest) in steps {
        println!("{:>7}  {rest}", time.saturating_sub(start));
    }
    Ok(())
}
