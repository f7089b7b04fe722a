// SPDX-License-Identifier: MIT OR Apache-2.0

//! `CALLER/OPERATION`: each in-process operation, from each kind of caller.
//!
//! An operation that needs another task gets one of its caller's kind. The figures are CPU time, so
//! that a sleep costs only its work.

/// The cost of `$work`, which must give the number of its lap.
macro_rules! time {
    ($total:expr, |$lap:ident| $work:expr) => {{
        let mut laps = crate::measure::Laps::busy($total);
        for $lap in &mut laps {
            assert_eq!($work, $lap);
        }
        laps.cost(1)
    }};
}

/// The cost of a lap in which two tasks each do `$work`, as `$side` 0 and 1. They must interleave.
macro_rules! in_pair {
    ($start:ident, $side:ident, $shared:ident = $value:expr => $work:expr) => {{
        use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
        static PARTNER_LAPS: AtomicU64 = AtomicU64::new(0);
        let $shared = &*Box::leak(Box::new($value));
        $start!(for lap in 1..=LAPS {
            let $side = 1;
            $work;
            PARTNER_LAPS.store(lap, Relaxed);
        });
        let $side = 0;
        let figures = time!(LAPS, |lap| ($work, lap).1);
        assert!(PARTNER_LAPS.load(Relaxed) > LAPS / 2, "one ran alone");
        figures
    }};
}

mod awaiting;
mod blocking;

use std::sync::OnceLock;
use std::time::Duration;

use vsched::{Builder, JoinHandle, Policy, Runtime};

use super::runtimes::spawn_green;
use super::{Row, Setting, beside};
use crate::Result;
use crate::measure::Figures;

const LAPS: u64 = 4_000;
/// For the operations that wait for `PAUSE`, or may start a thread.
const SLOW_LAPS: u64 = 100;
const PAUSE: Duration = Duration::from_millis(1);

/// Gives 0, 1, 2 and so on.
fn count(counter: &mut u64) -> u64 {
    std::mem::replace(counter, *counter + 1)
}

#[derive(Clone, Copy)]
enum Caller {
    Coroutine,
    Named,
    /// A coroutine under the fair policy.
    Fair,
    Nested,
    Thread,
    Green,
}

static CALLER: OnceLock<Caller> = OnceLock::new();

fn start<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    match CALLER.get() {
        Some(Caller::Named) => Builder::new().name("task").spawn(task).unwrap(),
        // SAFETY: None runs on top of another, since none is woken while a less urgent one runs.
        Some(Caller::Nested) => unsafe { vsched::nested::spawn(task) },
        _ => vsched::spawn(task),
    }
}

fn start_blocking<T: Send + 'static>(task: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    match CALLER.get() {
        Some(Caller::Thread) => vsched::thread::spawn(task),
        Some(Caller::Green) => spawn_green(task),
        _ => vsched::spawn(async { task() }),
    }
}

fn run(caller: Caller, main: fn() -> JoinHandle<Figures>) -> Result<Figures> {
    let builder = match CALLER.get_or_init(|| caller) {
        Caller::Fair => Runtime::builder().policy(Policy::Fair),
        _ => Runtime::builder(),
    };
    Ok(builder.build()?.run(async move { main().await })?)
}

/// A row for each caller and operation. After `:` comes the peer's nearest, if it has another name.
macro_rules! rows {
    ($form:ident $operations:tt from $($name:literal $caller:ident),*) => {
        &[$(rows!(@of $form $name $caller $operations)),*]
    };
    (@of $form:ident $name:literal $caller:ident [$($ours:ident $(: $theirs:ident)?),*]) => {
        &[$(rows!(@$form concat!($name, "/", stringify!($ours)), $caller $ours $($theirs)? $ours)),*]
    };
    (@awaiting $name:expr, $caller:ident $ours:ident $theirs:ident $($_:ident)?) => {
        beside(
            $name,
            None,
            Setting::InProcess,
            || run(Caller::$caller, || start(awaiting::ours::$ours())),
            &[("tokio", || awaiting::on_peer(stringify!($theirs), awaiting::peer::$theirs()))],
        )
    };
    (@blocking $name:expr, $caller:ident $ours:ident $theirs:ident $($_:ident)?) => {
        beside(
            $name,
            None,
            Setting::InProcess,
            || run(Caller::$caller, || start_blocking(blocking::ours::$ours)),
            &[("std", || Ok(blocking::peer::$theirs()))],
        )
    };
}

const AWAITING: &[&[Row]] = rows!(
    awaiting [
        yield_now, yield_alone, join, join_static: join, abort, spawn_blocking, set_priority: yield_now,
        sleep, interval, timeout, mutex, mutex_wait, semaphore, semaphore_wait, wait_queue,
        condvar: wait_queue, channel, oneshot
    ] from "coroutine" Coroutine, "named" Named, "fair" Fair, "nested" Nested
);

const BLOCKING: &[&[Row]] = rows!(
    blocking [
        yield_now, join, abort: join, block_on, set_priority, sleep, interval: sleep, mutex,
        mutex_wait, semaphore: mutex, wait_queue: condvar, condvar, channel, oneshot
    ] from "blocking" Coroutine, "thread" Thread, "green" Green
);

pub fn all() -> impl Iterator<Item = &'static Row> {
    AWAITING.iter().chain(BLOCKING).copied().flatten()
}
