// SPDX-License-Identifier: MIT OR Apache-2.0

//! What the copiers and the two halves share: the chip, its interrupt and the counts.

use crate::registers::*;
use atomic_waker::AtomicWaker;
use std::future::poll_fn;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};
use std::task::Poll;
use std::time::Duration;
use vsched::irq::Irq;

pub(crate) struct Device {
    pub(crate) registers: Box<dyn Registers>,
    pub(crate) irq: Irq,
    pub(crate) character_time: Duration,
    /// A copy of `INTERRUPT_ENABLE`, of which each copier has one bit.
    enabled: Mutex<u8>,
    /// The transmit copier, whose interrupt the receive copier may clear by accident.
    transmit_copier: AtomicWaker,
    /// Whoever waits for `sent` to grow.
    pub(crate) flusher: AtomicWaker,
    pub(crate) received: AtomicU64,
    pub(crate) sent: AtomicU64,
    pub(crate) overruns: AtomicU64,
    /// What stopped a copier.
    pub(crate) failure: OnceLock<io::Error>,
}

impl Device {
    pub(crate) fn new(registers: Box<dyn Registers>, irq: Irq, baud: u32) -> Self {
        Self {
            registers,
            irq,
            character_time: Duration::from_secs(10) / baud,
            enabled: Mutex::new(0),
            transmit_copier: AtomicWaker::new(),
            flusher: AtomicWaker::new(),
            received: AtomicU64::new(0),
            sent: AtomicU64::new(0),
            overruns: AtomicU64::new(0),
            failure: OnceLock::new(),
        }
    }

    /// Whether `bit` of `LINE_STATUS` is set.
    pub(crate) fn status(&self, bit: u8) -> io::Result<bool> {
        let status = self.registers.read(LINE_STATUS)?;
        if status & OVERRUN != 0 {
            self.overruns.fetch_add(1, Relaxed);
        }
        Ok(status & bit != 0)
    }

    /// Whether `TRIGGER_LEVEL` bytes can be read with no look at the status in between.
    pub(crate) fn has_burst(&self) -> io::Result<bool> {
        let cause = self.registers.read(INTERRUPT_CAUSE)? & CAUSE_MASK;
        if cause == CAUSE_ROOM {
            self.transmit_copier.wake();
        }
        Ok(cause == CAUSE_TRIGGER_LEVEL)
    }

    pub(crate) fn enable(&self, cause: u8, is_on: bool) -> io::Result<()> {
        let mut enabled = self.enabled.lock().expect("nothing panics under this lock");
        if (*enabled & cause != 0) != is_on {
            *enabled ^= cause;
            self.registers.write(INTERRUPT_ENABLE, *enabled)?;
        }
        Ok(())
    }

    /// Sleeps until `bit` of the status is set, whose cause must be enabled.
    ///
    /// Each interrupt masks the line and wakes both copiers. Only one that has to sleep unmasks it.
    pub(crate) async fn interrupt(&self, bit: u8) -> io::Result<()> {
        poll_fn(|context| {
            self.irq.register_waker(context.waker())?;
            if bit == HAS_ROOM {
                self.transmit_copier.register(context.waker());
            }
            if self.status(bit)? {
                return Poll::Ready(Ok(()));
            }
            self.irq.unmask()?;
            Poll::Pending
        })
        .await
    }

    /// Why a ring has closed.
    pub(crate) fn stopped(&self) -> io::Error {
        match self.failure.get() {
            Some(cause) => io::Error::new(cause.kind(), format!("the UART has failed: {cause}")),
            None => io::Error::other("the UART's runtime has shut down"),
        }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // Nobody is left to hear of a failure.
        let _ = self.registers.write(INTERRUPT_ENABLE, 0);
    }
}
