// SPDX-License-Identifier: MIT OR Apache-2.0

//! One control loop beside three busy programs, on vsched and on tokio.

use crate::{Outcome, Program};
use rustix::thread::{CpuSet, sched_setaffinity};
use std::time::{Duration, Instant};
use vsched::{Priority, Runtime};

const PERIOD: Duration = Duration::from_millis(1);
const WORK: Duration = Duration::from_micros(200);
const PERIODS: u32 = 2000;
/// The first periods start threads and touch new pages.
const WARM_UP: usize = 200;

fn join_domain() -> vsched::Result<Runtime> {
    Runtime::builder().domain("demo-control").build()
}

fn tokio() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .build()
}

/// A program whose one task never waits.
pub fn busy(runtime: &str) -> Outcome {
    let spin = async {
        println!("ready");
        loop {
            std::hint::black_box(());
        }
    };
    match runtime {
        "vsched" => join_domain()?.run(spin),
        _ => tokio()?.block_on(spin),
    }
}

/// How late each period has started, least first.
async fn control_loop<F: Future>(sleep_until: impl Fn(Instant) -> F) -> Vec<Duration> {
    let (start, mut delays) = (Instant::now(), Vec::with_capacity(PERIODS as usize));
    for due in (1..=PERIODS).map(|period| start + PERIOD * period) {
        sleep_until(due).await;
        let now = Instant::now();
        delays.push(now - due);
        while now.elapsed() < WORK {}
    }
    let mut delays = delays.split_off(WARM_UP);
    delays.sort();
    delays
}

fn report(runtime: &str, measure: impl FnOnce() -> Outcome<Vec<Duration>>) -> Outcome {
    let _load = (0..3)
        .map(|_| Program::start(&["busy", runtime]))
        .collect::<Outcome<Vec<_>>>()?;
    let delays = measure()?;
    let [p50, p99, max] =
        [50, 99, 100].map(|rank| delays[(delays.len() - 1) * rank / 100].as_micros());
    let missed = delays
        .iter()
        .filter(|&&delay| delay > PERIOD - WORK)
        .count();
    println!(
        "{runtime:<8} {p50:>7} {p99:>7} {max:>7} {missed:>9} of {}",
        delays.len()
    );
    Ok(())
}

pub fn show() -> Outcome {
    let mut cpus = CpuSet::new();
    cpus.set(0);
    sched_setaffinity(None, &cpus)?;
    println!(
        "\nA control loop works for 200 µs of each millisecond, beside three busy programs on CPU 0."
    );
    println!("How late it starts, in µs. An emulator adds its own delays to both.\n");
    println!("runtime      p50     p99     max    missed");
    report("vsched", || {
        Ok(join_domain()?.run(async {
            vsched::task::current().set_priority(Priority::new(10));
            control_loop(vsched::time::sleep_until).await
        }))
    })?;
    report("tokio", || {
        Ok(tokio()?.block_on(control_loop(|due| tokio::time::sleep_until(due.into()))))
    })
}
