// SPDX-License-Identifier: MIT OR Apache-2.0

//! The scheduler core of vsched with no operating system. `expected.log` is what it prints.
//!
//! Two of the tasks spin and never yield, so it ends only if timer interrupts preempt them.

#![no_std]
#![no_main]

mod board;
mod executor;
mod host;

use atomic_waker::AtomicWaker;
use core::future::poll_fn;
use core::sync::atomic::{AtomicBool, Ordering::*};
use core::task::Poll;
use executor::{StaticTask, sleep_until, yield_now};
use log::info;

const MS: u64 = 1_000_000;

static BRAKE: StaticTask<4> = StaticTask::new(0);
static CONTROL: StaticTask<8> = StaticTask::new(100);
static FILTER: StaticTask<8> = StaticTask::new(200);
static REPORT: StaticTask<8> = StaticTask::new(300);
static BULK_A: StaticTask<16> = StaticTask::new(400);
static BULK_B: StaticTask<16> = StaticTask::new(400);

static FILTERED: Flag = Flag::new();
static PULLED: Flag = Flag::new();

#[riscv_rt::entry]
fn main() -> ! {
    board::init();
    let start = board::now();
    BULK_A.spawn(bulk("bulk-a", start));
    BULK_B.spawn(bulk("bulk-b", start));
    REPORT.spawn(report(start));
    FILTER.spawn(filter(start));
    CONTROL.spawn(control(start));
    BRAKE.spawn(brake());
    executor::run()
}

async fn bulk(name: &str, start: u64) {
    sleep_until(start + 5 * MS).await;
    info!(target: name, "5 ms: yields");
    yield_now().await;
    info!(target: name, "spins until filter is done");
    FILTERED.spin();
    info!(target: name, "done");
}

async fn filter(start: u64) {
    sleep_until(start + 10 * MS).await;
    info!(target: "filter", "10 ms: spins until the brake is pulled");
    PULLED.spin();
    FILTERED.raise();
    info!(target: "filter", "done");
}

async fn report(start: u64) {
    sleep_until(start + 15 * MS).await;
    info!(target: "report", "15 ms: had to wait for filter");
}

async fn control(start: u64) {
    sleep_until(start + 20 * MS).await;
    info!(target: "control", "20 ms: pulls the brake");
    PULLED.raise();
    info!(target: "control", "done");
}

async fn brake() {
    PULLED.wait().await;
    info!(target: "brake", "preempts its waker");
}

/// Raised once. One task may wait for it, and any may spin.
struct Flag {
    is_raised: AtomicBool,
    waiter: AtomicWaker,
}

impl Flag {
    const fn new() -> Self {
        Self {
            is_raised: AtomicBool::new(false),
            waiter: AtomicWaker::new(),
        }
    }

    fn raise(&self) {
        self.is_raised.store(true, Release);
        self.waiter.wake();
    }

    fn spin(&self) {
        while !self.is_raised.load(Acquire) {
            // Not `spin_loop`: QEMU is slow to emulate `pause`.
            riscv::asm::nop();
        }
    }

    async fn wait(&self) {
        poll_fn(|context| {
            self.waiter.register(context.waker());
            match self.is_raised.load(Acquire) {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        })
        .await;
    }
}
