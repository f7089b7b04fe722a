// SPDX-License-Identifier: MIT OR Apache-2.0

//! Other operations, and what the main rows hold fixed.

use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::task::Poll;
use std::thread;
use std::time::{Duration, Instant};

use futures_lite::future::block_on;
use zerocopy::FromZeros;

use super::runtimes::{Drivers, on_tokio, on_vsched, on_vsched_task, tokio_workers};
use crate::Result;
use crate::measure::{Figures, Laps};
use crate::process::{self, Child};

async fn start<F: Future>(mut timer: Pin<&mut F>) {
    assert!(poll_fn(|context| Poll::Ready(timer.as_mut().poll(context).is_pending())).await);
}

/// `timer`: a timer is started and cancelled, among `PENDING` others with scattered deadlines.
async fn timers<const PENDING: u64, F: Future>(
    sleep_until: impl Fn(Instant) -> F,
) -> Result<Figures> {
    let soon = Instant::now() + Duration::from_secs(1000);
    let deadline = |number: u64| soon + Duration::from_micros(number * 7_919_993 % 1_000_000_000);
    let mut others =
        Vec::from_iter((0..PENDING).map(|number| Box::pin(sleep_until(deadline(number)))));
    for other in &mut others {
        start(other.as_mut()).await;
    }
    let mut laps = Laps::new(20_000);
    for lap in &mut laps {
        start(pin!(sleep_until(deadline(lap)))).await;
    }
    std::mem::forget(others);
    Ok(laps.cost(1))
}

pub fn vsched_timer<const PENDING: u64>() -> Result<Figures> {
    on_vsched(timers::<PENDING, _>(vsched::time::sleep_until))
}

pub fn tokio_timer<const PENDING: u64>() -> Result<Figures> {
    let sleep_until = |deadline: Instant| tokio::time::sleep_until(deadline.into());
    // Or its budget would end the polls early, with no timer started.
    on_tokio(
        Drivers::Time,
        tokio::task::unconstrained(timers::<PENDING, _>(sleep_until)),
    )
}

/// `mutex`: a free mutex is locked and unlocked.
pub fn vsched_mutex() -> Result<Figures> {
    on_vsched(async {
        let (mutex, mut laps) = (vsched::sync::Mutex::new(0), Laps::new(LOCKS));
        for _ in &mut laps {
            *mutex.lock().await += 1;
        }
        assert_eq!(mutex.into_inner(), LOCKS);
        Ok(laps.cost(1))
    })
}

const LOCKS: u64 = 100_000;

pub fn tokio_mutex() -> Result<Figures> {
    on_tokio(Drivers::None, async {
        let (mutex, mut laps) = (tokio::sync::Mutex::new(0), Laps::new(LOCKS));
        for _ in &mut laps {
            *mutex.lock().await += 1;
        }
        assert_eq!(mutex.into_inner(), LOCKS);
        Ok(laps.cost(1))
    })
}

/// The cost of one call of `operation`, which must return the number of its lap.
fn repeat(times: u64, operation: impl Fn(u64) -> u64) -> Result<Figures> {
    let mut laps = Laps::new(times);
    (&mut laps).for_each(|lap| assert_eq!(operation(lap), lap));
    Ok(laps.cost(1))
}

/// `thread-spawn`: a thread is spawned and joined.
pub fn vsched_thread() -> Result<Figures> {
    let spawn = |lap| vsched::thread::spawn(move || lap).join().unwrap();
    on_vsched(async { vsched::thread::spawn(move || repeat(200, spawn)).await? })
}

pub fn std_thread() -> Result<Figures> {
    repeat(200, |lap| thread::spawn(move || lap).join().unwrap())
}

/// `attach`: a runtime is started in a domain that exists. The cost of starting it alone.
fn starts<R>(start: impl Fn() -> R) -> Result<Figures> {
    let mut laps = Laps::new(50);
    let _runtimes = Vec::from_iter((&mut laps).map(|_| start()));
    Ok(laps.cost(1))
}

pub fn vsched_attach() -> Result<Figures> {
    starts(|| {
        let runtime = vsched::Runtime::new().unwrap();
        runtime.spawn(async {}).join().unwrap();
        runtime
    })
}

pub fn tokio_attach() -> Result<Figures> {
    starts(|| {
        let runtime = tokio_workers().unwrap();
        runtime.block_on(runtime.spawn(async {})).unwrap();
        runtime
    })
}

const TURNS: u64 = 20_000;

/// What the processes of `members` share.
#[derive(FromZeros)]
struct Turns {
    started: AtomicU64,
    /// The process that had the last turn.
    last: AtomicU32,
    switches: AtomicU64,
}

impl Turns {
    /// Yields until `done`. A yield that comes straight back is not a switch.
    async fn take<F: Future>(&self, yield_now: impl Fn() -> F, done: impl Fn() -> bool) {
        let me = std::process::id();
        while !done() {
            yield_now().await;
            let switched = self.last.swap(me, Relaxed) != me;
            self.switches.fetch_add(switched.into(), Relaxed);
        }
    }

    /// Times the switches, once all `count` processes have started.
    async fn member<F: Future>(&self, count: u64, yield_now: impl Fn() -> F) -> Result<Figures> {
        self.started.fetch_add(1, Relaxed);
        self.take(&yield_now, || self.started.load(Relaxed) == count)
            .await;
        let (first, started) = (self.switches.load(Relaxed), Instant::now());
        let switches = || self.switches.load(Relaxed) - first;
        self.take(&yield_now, || switches() >= TURNS).await;
        Ok(Figures::Cost(
            started.elapsed().as_nanos() as f64 / switches() as f64,
        ))
    }

    async fn forever<F: Future>(&self, yield_now: impl Fn() -> F) -> Result {
        self.started.fetch_add(1, Relaxed);
        self.take(yield_now, || false).await;
        Ok(())
    }
}

/// `members`: processes yield in turn. The cost of a switch from one to the next.
fn processes(
    count: u64,
    other: fn(&'static Turns) -> Result,
    measure: fn(&'static Turns) -> Result<Figures>,
) -> Result<Figures> {
    let turns: &Turns = process::shared()?;
    let _others = (1..count)
        .map(|_| Child::fork(|| other(turns)))
        .collect::<Result<Vec<_>>>()?;
    measure(turns)
}

pub fn vsched_members<const COUNT: u64>() -> Result<Figures> {
    processes(
        COUNT,
        |turns| on_vsched_task(turns.forever(vsched::yield_now)),
        |turns| on_vsched_task(turns.member(COUNT, vsched::yield_now)),
    )
}

pub fn linux_members<const COUNT: u64>() -> Result<Figures> {
    async fn sched_yield() {
        thread::yield_now();
    }
    processes(
        COUNT,
        |turns| block_on(turns.forever(sched_yield)),
        |turns| block_on(turns.member(COUNT, sched_yield)),
    )
}

/// `outsider`: the pipe of `call`, while a member's presence keeps the module's probes in place.
pub fn pipe_beside_member() -> Result<Figures> {
    let joined: &AtomicU32 = process::shared()?;
    let _member = Child::fork(|| {
        on_vsched(async {
            joined.store(1, Relaxed);
            pending().await
        })
    })?;
    while joined.load(Relaxed) == 0 {
        thread::sleep(Duration::from_millis(10));
    }
    super::call::pipe()
}
