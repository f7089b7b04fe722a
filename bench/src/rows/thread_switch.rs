// SPDX-License-Identifier: MIT OR Apache-2.0

//! `thread-switch`: two threads wake each other. The cost of a round trip.

use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::*};
use std::thread;

use rustix::thread::futex::Flags;
use vsched::sync::WaitQueue;

use super::runtimes::on_vsched;
use crate::Result;
use crate::futex::Side;
use crate::measure::{Figures, Laps};

const TRIPS: u64 = 10_000;

static ANSWERS: AtomicU64 = AtomicU64::new(0);

/// The second thread calls this once in each of its `TRIPS` turns.
fn answer() {
    ANSWERS.fetch_add(1, Relaxed);
}

/// `round_trip` wakes the second thread and waits to be woken.
fn first_thread(mut round_trip: impl FnMut() -> Result) -> Result<Figures> {
    let mut laps = Laps::new(TRIPS);
    for trip in &mut laps {
        round_trip()?;
        assert_eq!(ANSWERS.load(Relaxed), trip + 1);
    }
    Ok(laps.cost(1))
}

pub fn vsched() -> Result<Figures> {
    static QUEUES: [WaitQueue; 2] = [const { WaitQueue::new() }; 2];
    static TURN: AtomicUsize = AtomicUsize::new(0);
    let wait = |side: usize| QUEUES[side].blocking_wait_until(|| TURN.load(Acquire) == side);
    let pass = |to: usize| {
        TURN.store(to, Release);
        QUEUES[to].notify_one();
    };
    on_vsched(async move {
        let other = vsched::thread::spawn(move || {
            for _ in 0..TRIPS {
                wait(1);
                answer();
                pass(0);
            }
        });
        let figures = vsched::thread::spawn(move || {
            first_thread(|| {
                pass(1);
                wait(0);
                Ok(())
            })
        });
        other.await?;
        figures.await?
    })
}

pub fn futex() -> Result<Figures> {
    static TURN: AtomicU32 = AtomicU32::new(0);
    let [first, second] = Side::pair(&TURN, Flags::PRIVATE);
    let other = thread::spawn(move || {
        (0..TRIPS).try_for_each(|_| {
            second.wait()?;
            answer();
            second.pass()
        })
    });
    let figures = first_thread(|| {
        first.pass()?;
        first.wait()
    })?;
    other.join().expect("the second thread does not panic")?;
    Ok(figures)
}
