// SPDX-License-Identifier: MIT OR Apache-2.0

//! What [`main`](macro@crate::main) and [`test`](macro@crate::test) expand to. It is no stable API.

use crate::runtime::main_output;
use crate::{Builder, Priority, Result, Runtime, RuntimeBuilder, block_on};
use std::process::{self, ExitCode, Termination};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use vsched_uapi::VSCHED_MAX_CPUS;

pub fn main<F: Future<Output: Termination> + 'static>(
    builder: RuntimeBuilder,
    body: fn() -> F,
) -> ExitCode {
    run(builder, body).report()
}

#[track_caller]
pub fn test<F: Future<Output: Termination> + 'static>(
    builder: RuntimeBuilder,
    body: fn() -> F,
) -> ExitCode {
    match run(builder, body) {
        Ok(code) => code,
        Err(error) => panic!("{error}"),
    }
}

/// Tests run side by side, so each gets its own domain, and the CPU that Linux has put it on.
pub fn test_builder() -> RuntimeBuilder {
    static TESTS: AtomicU32 = AtomicU32::new(0);
    let domain = format!("test-{}-{}", process::id(), TESTS.fetch_add(1, Relaxed));
    let builder = Runtime::builder().domain(domain);
    match rustix::thread::sched_getcpu() {
        cpu if cpu < VSCHED_MAX_CPUS as usize => builder.cpus([cpu]),
        _ => builder,
    }
}

/// Neither the future nor its output leaves the thread, so neither need be `Send`.
fn run<F: Future<Output: Termination> + 'static>(
    builder: RuntimeBuilder,
    body: fn() -> F,
) -> Result<ExitCode> {
    let runtime = builder.build()?;
    let task = Builder::new()
        .runtime(runtime.handle())
        .name("main")
        .priority(Priority::DEFAULT);
    let task = task.spawn_thread(move || block_on(body()).report())?;
    Ok(main_output(task.join()))
}
