// SPDX-License-Identifier: MIT OR Apache-2.0

//! `irq` and `irq-slice`: `latency`, with a device's interrupt in place of the
//! timer. The time from the interrupt to the task that waits for it.

use std::fs::File;
use std::os::unix::fs::OpenOptionsExt;
use std::time::Duration;

use tokio::io::{Interest, unix::AsyncFd};
use vsched::irq::Irq;

use super::latency::{JOB_US, beside_busy_members, beside_plain_load};
use super::runtimes::{Drivers, on_tokio};
use crate::Result;
use crate::load::Job;
use crate::measure::{Delays, Figures, now};
use crate::uart::{Uart, read_interrupt};

/// While `arm` says so, a contestant waits for the interrupt and calls `handle`.
struct Handler {
    uart: Uart,
    job: Job,
    delays: Delays,
    due: Option<Duration>,
}

impl Handler {
    fn new() -> Result<Self> {
        Ok(Self {
            uart: Uart::open()?,
            job: Job::calibrate(JOB_US),
            delays: Delays::new(),
            due: None,
        })
    }

    /// Orders the next interrupt and does the job meanwhile, until there have been enough.
    fn arm(&mut self) -> Result<bool> {
        if !self.delays.wants_more() {
            return Ok(false);
        }
        self.due = self.uart.arm()?;
        self.job.run();
        Ok(true)
    }

    fn handle(&mut self) -> Result {
        let ran = now();
        if let Some(due) = self.due {
            self.delays.record(due, ran);
        }
        self.uart.acknowledge()
    }
}

pub fn vsched() -> Result<Figures> {
    beside_busy_members(async {
        let mut handler = Handler::new()?;
        let irq = Irq::open(handler.uart.uio())?;
        while handler.arm()? {
            assert_eq!(irq.wait().await?, 1, "more interrupts than were ordered");
            handler.handle()?;
        }
        Ok(handler.delays.percentiles())
    })
}

pub fn read() -> Result<Figures> {
    beside_plain_load(|| {
        let mut handler = Handler::new()?;
        let uio = File::open(handler.uart.uio())?;
        while handler.arm()? {
            read_interrupt(&uio)?;
            handler.handle()?;
        }
        Ok(handler.delays.percentiles())
    })
}

pub fn tokio() -> Result<Figures> {
    beside_plain_load(|| on_tokio(Drivers::Io, tokio_task()))
}

async fn tokio_task() -> Result<Figures> {
    let mut handler = Handler::new()?;
    let uio = File::options()
        .read(true)
        .custom_flags(libc::O_NONBLOCK)
        .open(handler.uart.uio())?;
    // SAFETY: A `File` keeps its one descriptor open for as long as it lives.
    let uio = unsafe { AsyncFd::register_with_interest(uio, Interest::READABLE) }?;
    while handler.arm()? {
        uio.async_io(Interest::READABLE, read_interrupt).await?;
        handler.handle()?;
    }
    Ok(handler.delays.percentiles())
}
